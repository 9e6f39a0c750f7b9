"""The optimised solver is built beside the solves, in another process."""

import math
import os
import subprocess
import sys
import threading
import time
import uuid

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import diffsl_lab as dl
from diffsl_lab import jit
from diffsl_lab.jit import disk, loader
from diffsl_lab.solver.host import program


def load(key):
    return jit.load([key], lambda _: f"define void @{key}() {{ ret void }}", level=2)


@pytest.fixture
def key():
    return f"f{uuid.uuid4().hex}"


def test_work_aside_is_compiled_elsewhere_and_cached(monkeypatch, key):
    disk.folder().mkdir(parents=True, exist_ok=True)
    monkeypatch.delattr(loader, "translate")
    assert jit.Aside(lambda: load(key)).is_done(wait=120)
    assert load(key)[key].reused
    assert disk.read(key, 2)


def test_a_cache_that_cannot_be_written_loses_nothing(monkeypatch, tmp_path, key):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DIFFSL_LAB_CACHE", str(tmp_path / "file"))
    monkeypatch.delattr(loader, "translate")
    assert jit.Aside(lambda: load(key)).is_done(wait=120)
    assert load(key)[key].reused


def test_without_a_second_process_the_thread_compiles(monkeypatch, tmp_path, key):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python-that-is-missing"))
    assert jit.Aside(lambda: load(key)).is_done(wait=120)
    assert load(key)[key].reused


def test_an_application_that_embeds_python_is_not_started_again(monkeypatch, key):
    started = []
    monkeypatch.setattr(sys, "executable", "/opt/maps/bin/qgis")
    monkeypatch.setattr(subprocess, "Popen", lambda command, **_: started.append(command))
    assert jit.Aside(lambda: load(key)).is_done(wait=120)
    assert (started, load(key)[key].reused) == ([], True)


def test_what_python_prints_as_it_starts_stays_out_of_the_code(monkeypatch, tmp_path, key):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome to the cluster', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delattr(loader, "translate")
    assert jit.Aside(lambda: load(key)).is_done(wait=120)
    assert load(key)[key].reused
    assert jit.render("define void @f() { ret void }", "object", 0, "aarch64")[:4] == b"\x7fELF"


def test_without_a_second_thread_the_caller_does_the_work(monkeypatch, key):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(loader, "LONG_MODULE", 0)
    assert jit.Aside(lambda: load(key)).is_done()
    assert load(key)[key].reused


def test_a_build_outlives_the_script_that_began_it(monkeypatch, tmp_path, key):
    monkeypatch.setenv("DIFFSL_LAB_CACHE", str(tmp_path))
    disk.folder().mkdir()
    script = f"""
import pickle, threading
from diffsl_lab import jit
handed_over = threading.Event()
pickle.load = lambda _: (handed_over.set(), threading.Event().wait())
ir = "define void @{key}() {{ ret void }}"
jit.Aside(lambda: jit.load(["{key}"], lambda _: ir, level=2)).is_done()
handed_over.wait()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
    deadline = time.monotonic() + 120
    while not disk.read(key, 2):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_starts_the_work_again(monkeypatch):
    monkeypatch.setattr(jit.aside, "_LONGEST_WAIT_TO_FORK", 0.0)
    parent, may_end = os.getpid(), threading.Event()
    aside = jit.Aside(lambda: os.getpid() != parent or may_end.wait(120))
    assert not aside.is_done()
    if not (child := os.fork()):
        os._exit(0 if aside.is_done(wait=60) else 1)
    may_end.set()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_does_not_copy_work_half_done(monkeypatch):
    monkeypatch.setattr(jit.aside, "_LONGEST_WAIT_TO_FORK", 120.0)
    began, ended = threading.Event(), threading.Event()
    jit.Aside(lambda: (began.set(), time.sleep(0.2), ended.set())).is_done()
    began.wait()
    if not (child := os.fork()):
        os._exit(0 if ended.is_set() else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_solves_go_on_until_the_optimised_solver_is_there(monkeypatch):
    may_build = threading.Event()
    monkeypatch.setattr(program._Part, "is_optimised", lambda _: False)
    monkeypatch.setattr(
        program,
        "_build_aside",
        lambda part: jit.Aside(lambda: may_build.wait(300) and part.compile(2)),
    )
    model, times = dl.compile("u { 1 } F { -u * u }"), np.linspace(0, 1, 5)
    before = [model.solve(times) for _ in range(5)]
    (built,) = model._core.solver._pool._programs.values()
    slow = built.code.functions["step"].address
    assert built._builds
    assert not built.optimised
    may_build.set()
    built.account(math.inf)
    assert built.optimised
    assert built.code.functions["step"].address != slow
    assert_array_equal(model.solve(times).y, before[-1].y)
