"""The order of each method, its interpolant, and its steps on awkward models."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffsl_lab.native import LANES
from diffsl_lab.runtime import compile_system
from diffsl_lab.solver import Options, Solver
from diffsl_lab.solver.methods.order import POINTS
from diffsl_lab.solver.status import Status

# Linear, so that one Newton iteration with a fresh matrix is exact. The solution is `exact`.
MODEL = "u { x = 1 } F { cos(t) * x }"
# These end at the same value, by a way that keeps the errors of high orders above rounding.
FASTER = "u { x = 1 } F { (1 + 4 * pi) * cos((1 + 4 * pi) * t) * x }"
CONSTRAINED = """
u_i { x = 1, z = 0 } dudt_i { dx = 0, dz = 0 } M_i { dx, 0 }
F_i { z * x, z * x * x - (1 + 4 * pi) * cos((1 + 4 * pi) * t) * x * x }
"""


def exact(t):
    return np.exp(np.sin(t))


def started(method, source=MODEL):
    """Return a workspace at t = 0, whose tolerance accepts any step.

    Hold on to it: its `run` only points at the model's code and constants.
    """
    solver = Solver(compile_system(source))
    solver.solve(np.zeros(1), np.zeros(0), Options(atol=1e6, method=method))
    ((workspace,),) = solver._pool.idle.values()
    return workspace


def mesh(steps, *, uneven):
    even = np.linspace(0, 1, steps + 1)
    return even + uneven * 0.3 * even * (1 - even)


def bdf_error(order, times):
    workspace = started("bdf")
    s = workspace.run
    # Start from the exact history: a low-order start-up would mask the order under test.
    past = -times[1] * np.arange(order + 1)
    differences = exact(past)
    for j in range(1, order + 1):
        differences[j:] = np.diff(differences[j - 1 :]) / (past[j:] - past[:-j])
    s.history.rows.numpy[: (order + 1) * LANES : LANES] = differences
    s.history.nodes.numpy[:], s.history.degree = times[1] * np.arange(POINTS), order + 1
    for t in times[1:]:
        s.stepper.own.control.order, s.clock.h, s.algebra.has_jacobian = order, 1.0, False
        assert s.stepper.step(s.address, t) == Status.GOING
    return abs(s.work.x[0] - exact(1))


def one_step_error(method, times, source=MODEL):
    workspace = started(method, source)
    s = workspace.run
    for t in times[1:]:
        s.clock.h = 1.0
        assert s.stepper.step(s.address, t) == Status.GOING
    return abs(s.work.x[0] - exact(1))


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("order", [1, 2, 3, 4, 5, 6])
def test_halving_the_step_shows_the_bdf_order(order, uneven):
    steps = 160 if order < 6 else 80  # Any finer, and that one is down to rounding errors.
    coarse, fine = (bdf_error(order, mesh(n, uneven=uneven)) for n in (steps, 2 * steps))
    # The next error term, O(h) relative to the leading one, shifts the estimate by under 0.15.
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize(
    ("method", "source", "order", "steps"),
    [
        ("tsit5", MODEL, 5, 32),
        ("vern9", FASTER, 9, 32),
        ("rodas5p", FASTER, 5, 128),
        ("rodas5p", CONSTRAINED, 5, 128),
    ],
    ids=["tsit5", "vern9", "rodas5p", "rodas5p with a constraint"],
)
def test_halving_the_step_shows_the_order(method, source, order, steps):
    coarse, fine = (one_step_error(method, mesh(k * steps, uneven=False), source) for k in (1, 2))
    # These methods make their leading error terms small, so the next ones fade slowly.
    # Verner's is so small that the next still leads when rounding errors take over.
    assert order - 0.25 < math.log2(coarse / fine) < order + (1.25 if method == "vern9" else 0.25)


@pytest.mark.parametrize(("method", "degree"), [("tsit5", 4), ("vern9", 8), ("rodas5p", 4)])
def test_the_interpolant_is_exact_for_polynomials_of_its_degree(method, degree):
    solver = Solver(compile_system(f"u {{ x = 0 }} F {{ {degree} * pow(t, {degree - 1}) }}"))
    times = np.linspace(0, 2, 999)
    result = solver.solve(times, np.zeros(0), Options(method=method, atol=1e-3))
    assert_allclose(result.y[0], times**degree, rtol=1e-13, atol=1e-12)


@pytest.mark.parametrize("method", ["tsit5", "vern9", "rodas5p"])
def test_an_interpolant_is_as_good_at_any_scale_of_state_and_time(method):
    """Its divided differences, taken as they are, would leave the range of the doubles."""
    solver = Solver(compile_system("in { size = 1, k = 1 } u { size } F { -k * u }"))
    for size, k in [(1e290, 1e3), (1, 1e100), (1, 1e-100)]:
        times, options = np.linspace(0, 10 / k, 38), Options(method=method, rtol=1e-10, atol=1e-14)
        result = solver.solve(times, np.array([size, k]), options)
        assert_allclose(result.y[0], size * np.exp(-k * times), rtol=3e-9)  # 30 tolerances.


@pytest.mark.parametrize("method", ["tsit5", "vern9", "rodas5p"])
def test_the_longest_possible_step_has_an_interpolant(method):
    solver, times = Solver(compile_system("u { 1 } F { 0 }")), np.linspace(0, 1.7e308, 9)
    assert (solver.solve(times, np.zeros(0), Options(method=method)).y == 1).all()


def test_the_trace_has_every_attempt():
    solver = Solver(compile_system("u_i { x = 2, v = 0 } F_i { v, 100 * (1 - x * x) * v - x }"))
    result = solver.solve(200.0, np.zeros(0), Options(rtol=1e-3, trace=True))
    trace = result.trace
    assert (trace.accepted.sum(), (~trace.accepted).sum()) == result.stats[:2]
    assert trace.step[trace.accepted].sum() == pytest.approx(200)
    assert set(trace.order) == {1, 2, 3, 4, 5, 6}
    assert result.stats.jacobians <= result.stats.factorizations < result.stats.steps


def solved(source, end, **options):
    result = Solver(compile_system(source)).solve(np.array([end]), np.zeros(0), Options(**options))
    assert result.failure is None
    return result


@pytest.mark.parametrize("tolerance", [1e-6, 1e-9])
def test_a_state_is_released_when_its_stiffness_vanishes(tolerance):
    source = "u_i { x = 0, s = 0, a = 1, b = 0 }"
    source += "F_i { 1 - 1e10 * sigmoid(200 * (1 - s)) * x, 1, b, -a }"
    released = 1 + (math.log(1e10 / 200) + np.euler_gamma) / 200
    result = solved(source, 20.0, rtol=tolerance, atol=tolerance)
    assert result.y[0, 0] == pytest.approx(20 - released, rel=1e-5)


@pytest.mark.parametrize(
    "stiffness",
    ["1e6 * exp(-8 * (1 + sin(t)))", "1e4 * sigmoid(20 * (1 - t))", "1e8 * heaviside(1 - s)"],
)
def test_an_old_jacobian_does_not_freeze_a_state(stiffness):
    source = f"u_i {{ x = 1, y = 0, s = 0 }} F_i {{ -{stiffness} * (x - cos(t)) - sin(t), x, 1 }}"
    assert solved(source, 10.0, atol=1e-6).y[0, 0] == pytest.approx(math.cos(10), abs=3e-4)


def test_steps_grow_once_a_lightly_damped_oscillation_has_died():
    source = "u_i { x = 1, y = 1, z = 1 } F_i { 1000 * y - 10 * x, -1000 * x - 10 * y, -0.1 * z }"
    assert solved(source, 200.0).stats.steps < 1.1 * solved(source, 3.0).stats.steps


def test_a_transient_too_fast_for_the_resolution_of_time():
    source = "u_i { x = 1, y = 0 } F_i { -1e9 * x, 1e9 * x - y }"
    assert solved(source, 1.7e9 + 1, t0=1.7e9).y[1, 0] == pytest.approx(1 / math.e, rel=1e-4)


def test_a_periodic_forcing_does_not_fall_in_with_the_steps():
    result = solved("u { x = 0 } F { pow(sin(pi * t), 8) }", 100.0)
    assert result.y[0, 0] == pytest.approx(100 * 35 / 128, rel=1e-3)
