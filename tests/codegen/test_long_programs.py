"""A long expression neither takes LLVM quadratic time nor keeps a solve waiting."""

import math
import os
import threading
from itertools import groupby

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import diffsl_lab as dl
from diffsl_lab import jit
from diffsl_lab.codegen import functions
from diffsl_lab.kernels.fusion import fuse
from diffsl_lab.runtime import linking

VALUE = ("rhs", "value")


def test_a_long_sum_of_windows_is_cut_into_short_blocks():
    windows = " + ".join(f"{i} * heaviside(t - {i}.25) * heaviside({i}.75 - t)" for i in range(80))
    model = dl.compile(f"u {{ 0 }} F {{ {windows} }}")
    linked = model._core.compiled.link([VALUE])
    fused = fuse(linked.loops[VALUE], linked.programs.results(*VALUE))
    for function in (functions.program(fused, linked.layout), *map(functions.kernel, fused)):
        blocks = groupby(function.lines, lambda line: line.endswith(":"))
        assert len(function.lines) > 1500
        assert max(len(list(lines)) for _, lines in blocks) < 500

    def rates():
        return [model.rhs(t, [0.0])[0] for t in (0.5, 7.0, 7.5, 79.5)]

    assert rates() == [0, 0, 7, 79]
    assert all(each.account(math.inf) for each in model._core.compiled._linked.values())
    assert rates() == [0, 0, 7, 79]


def test_solves_go_on_beside_a_long_build(monkeypatch):
    may_build, optimise = threading.Event(), linking.NativePrograms.optimise
    monkeypatch.setattr(linking, "_PATIENCE", 0.0)
    monkeypatch.setattr(linking, "_LONGEST_WAIT", 0.0)
    monkeypatch.setattr(
        linking.NativePrograms, "optimise", lambda self: may_build.wait(60) and optimise(self)
    )
    model, times = dl.compile("u { 1 } F { -u * u }"), np.linspace(0, 1, 5)
    before = model.solve(times)
    (linked,) = model._core.compiled._linked.values()
    slow = linked.pointers(VALUE)
    assert not linked._builder.is_done()
    may_build.set()
    assert linked._builder.is_done(wait=60)
    model.solve(times)
    assert_array_equal(model.solve(times).y, before.y)
    ((workspace,),) = model._core.solver._pool.idle.values()
    assert linked.pointers(VALUE) != slow
    assert linked.pointers(VALUE)[0] in workspace.run.model.entries.numpy


def test_every_method_takes_up_the_code_that_another_had_optimised(monkeypatch):
    monkeypatch.setattr(linking, "_PATIENCE", 1e9)
    model = dl.compile("u { 1 } F { -u * u }")
    for method in ("tsit5", "vern9"):
        model.solve(1.0, method=method)
    first, second = model._core.solver._pool._programs.values()
    assert first.linked is second.linked
    assert first.linked.account(math.inf)
    for program in (first, second):
        program.account(0.0)
        assert first.linked.pointers(VALUE)[0] in program.code.entries.numpy


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_in_the_middle_of_a_long_build_gets_the_optimised_code_too(monkeypatch):
    parent, began, may_end = os.getpid(), threading.Event(), threading.Event()

    def fuse_slowly(*arguments):
        if os.getpid() == parent:
            began.set()
            may_end.wait(120)
        return fuse(*arguments)

    linked = dl.compile("u { 1 } F { -u * u }")._core.compiled.link([VALUE])
    slow = linked.pointers(VALUE)
    monkeypatch.setattr(linking, "fuse", fuse_slowly)
    monkeypatch.setattr(linking, "_LONGEST_WAIT", 0.0)
    monkeypatch.setattr(jit.aside, "_LONGEST_WAIT_TO_FORK", 0.0)
    assert not linked.account(1e9)
    assert began.wait(120)
    if not (child := os.fork()):
        os._exit(0 if linked.account(math.inf) and linked.pointers(VALUE) != slow else 1)
    may_end.set()
    assert os.waitpid(child, 0)[1] == 0
    assert linked.account(math.inf)
