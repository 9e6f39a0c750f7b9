"""Straight-line code has the bits of the kernels, for one run and for one in each lane."""

from collections.abc import Callable

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from diffsl_lab.analysis import analyse
from diffsl_lab.kernels.straight import TooLongError, Tracer
from diffsl_lab.native import Binding, Floats, Lanes, build_all, native
from diffsl_lab.runtime import CompiledModel
from diffsl_lab.runtime.linking import SERIES, SETUP
from diffsl_lab.runtime.straight import StraightPrograms
from diffsl_lab.syntax import parse
from random_models.generator import point_model

ONE: Binding[Callable[[Floats, float, Floats, Floats], None]] = Binding("one")
FOUR: Binding[Callable[[Floats, Lanes, Floats, Floats], None]] = Binding("four")

# Sums in lanes that end in a part of a vector, a ragged sum, a table and a kink.
SUMS = """in { k = 2 } w_i { (0:19): 0.1 } X_i { 0, 0.3, 2 } Y_i { 1, -1, 5 }
A_ij { (0..19, 0..19): k, (0..18, 1..19): 0.3, (5, 0): 7 } u_i { (0:19): w_i * k }
s { sin(u_i) * w_i } B_ij { (0:2, 0:19): 0.7 } b { B_ij * u_j }
a_i { A_ij * u_j } F_i { a_i + s * interp1d(X_k, Y_k, u_i) + max(b, t) }"""


@native
def call_one(frame: Floats, t: Floats, x: Floats, y: Floats) -> None:
    ONE.value(frame, t[0], x, y)


@native
def call_four(frame: Floats, t: Floats, x: Floats, y: Floats) -> None:
    FOUR.value(frame, t.load(0), x, y)


def compiled(text, data=None):
    return CompiledModel(analyse(parse(text, data=data)), 1, "llvm")


def check(model, entries, width, level):
    linked, straight = model.link(entries), StraightPrograms(model.programs, entries, 20_000)
    random, n = np.random.default_rng(0), model.n_params
    frames, frame = np.zeros((width, linked.frame_size)), np.zeros((straight.frame_size, width))
    for slot in ("params", "param_tangent"):
        values = random.uniform(0.5, 2, (width, n))
        frames[:, getattr(linked.slots, slot) :][:, :n] = values
        frame[getattr(straight.slots, slot) :][:n] = values.T
    for entry in [SETUP, *entries]:
        given, size = model.programs.sizes(*entry)
        t, x = random.random(width), random.uniform(0.1, 1.5, (width, given))
        expected, y = np.empty((width, size)), np.empty((size, width))
        for lane in range(width):
            linked.call(entry, frames[lane], t[lane], x[lane], expected[lane])
        caller, binding = (call_one, ONE) if width == 1 else (call_four, FOUR)
        (code,) = build_all([caller], {binding: straight.function(entry, width)}, level=level)
        code(*map(Floats, (frame.reshape(-1), t, x.T.flatten(), y.reshape(-1))))
        assert_array_equal(y.T, expected, err_msg=str(entry))
        assert_array_equal(np.signbit(y.T[expected == 0]), np.signbit(expected[expected == 0]))
        if entry[1] == "vjp":
            by_inputs = frames[:, linked.slots.param_cotangent :][:, :n]
            assert_array_equal(frame[straight.slots.param_cotangent :][:n].T, by_inputs)


def entries_of(functions):
    entries = [(f, op) for f in functions for op in ("value", "linearize", "jvp", "vjp")]
    return [*entries, ("rhs", "jacobian"), ("rhs", "param_jacobian")]


def test_sums_keep_their_shapes():
    check(compiled(SUMS), entries_of(["rhs"]), 4, level=0)


@pytest.mark.parametrize(
    "seed", [501, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(502, 530))]
)
def test_random_models_have_the_bits_of_their_kernels(seed):
    random = point_model(seed)
    model = compiled(random.source, random.data)
    check(model, entries_of(model.defined), 4 if seed % 2 else 1, level=2 if seed % 8 > 5 else 0)


def test_dead_and_repeated_work_is_dropped():
    model = compiled("in { k = 1 } u_i { x = 1, y = 2 } a { x * y } F_i { a * k, x * y + 1 }")
    tracer = Tracer(model.programs)
    first, second = tracer.call("rhs", "value")
    operations = [instr.op for instr in tracer.line([first, second]).body if instr.args]
    assert sorted(operations) == ["add", "mul", "mul"]
    assert len(tracer.line([first]).loads()) == 3
    assert len(tracer.line([second]).loads()) == 2


@pytest.mark.parametrize("size", [60, 100_000])
def test_a_long_program_is_refused(size):
    model = compiled(f"u_i {{ (0:{size}): 1 }} F_i {{ -u_i * u_i }}")
    with pytest.raises(TooLongError, match="over 100 operations"):
        StraightPrograms(model.programs, [("rhs", "value")], limit=100)
    assert (model.write_out([("rhs", "value")]) is None) == (size > 60)


def test_a_model_that_shows_a_tensor_writes_out_its_own_output():
    model = compiled("u_i { x = 1, y = 2 } a { x * y } F_i { -x, a } out_i { x, y, t }")
    entries = [("out", "value")]
    showing = model.with_output(model.checked.symbols["a"].tensor)
    lines = [each.write_out(entries).lines["out", "value"] for each in (model, showing)]
    assert [len(line.results) for line in lines] == [3, 1]


def test_a_series_carries_its_tables_with_it():
    # Where x is between 1 and 2 the rate is 1 - 2 x, so the series is that of 0.5 + exp(-2 t).
    model = compiled("X_i { 0, 1, 2 } Y_i { 0, 1, 3 } u { x = 1.5 } F { -interp1d(X_k, Y_k, x) }")
    straight = StraightPrograms(model.programs, [SERIES])
    (code,) = build_all([call_one], {ONE: straight.function(SERIES, 1)}, level=0)
    order_and_state, y = np.array([4.0, 0, 0, 0, 1.5, 0]), np.zeros(6)
    code(*map(Floats, (np.zeros(straight.frame_size), np.zeros(1), order_and_state, y)))
    assert_allclose(y[:5], [1.5, -2, 2, -4 / 3, 2 / 3], rtol=1e-15)
