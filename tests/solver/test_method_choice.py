"""What the methods beyond BDF are for, and what `"auto"` makes of them."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from diffsl_lab.runtime import compile_system
from diffsl_lab.solver import METHODS, Options, Solver
from diffsl_lab.solver.methods import table

# x follows cos(t), and is held to it stiffly only from about t = 10 to t = 20.
SPELL = """
in { a = 1 }
rate { 1e6 * sigmoid(20 * (t - 10)) * sigmoid(20 * (20 - t)) }
u_i { x = a, y = 0 } F_i { -rate * (x - a * cos(t)) - a * sin(t), x }
"""
KEPLER = """
u_i { x = 0.5, y = 0, vx = 0, vy = sqrt(3) }
r2 { x * x + y * y } pull { -1 / (r2 * sqrt(r2)) }
F_i { vx, vy, pull * x, pull * y }
"""
CONSTRAINED = """
u_i { x = 0, z = 0 } dudt_i { dx = 0, dz = 0 } M_i { 2 * dx, 0 } F_i { 1, z - sin(t) }
"""


def test_vern9_follows_a_thousand_orbits():
    end = [2000 * np.pi]
    sol = dl.compile(KEPLER).solve(end, method="vern9", rtol=1e-13, atol=1e-13)
    assert_allclose(sol.y[:, 0], [0.5, 0, 0, np.sqrt(3)], atol=1e-5)
    assert sol.stats.steps < 100_000
    assert sol.stats.rhs_calls < 16.1 * (sol.stats.steps + sol.stats.rejected)


def test_the_steps_of_vern9_do_not_depend_on_the_output_times():
    model, times = dl.compile(KEPLER), np.linspace(0, 7, 200)
    few, many = (
        model.solve(t, method="vern9", rtol=1e-10, atol=1e-12) for t in (times[-1:], times)
    )
    assert np.array_equal(few.y[:, -1], many.y[:, -1])
    x, y, vx, vy = many.y
    assert_allclose(x * vy - y * vx, np.sqrt(3) / 2, rtol=1e-8)


@pytest.mark.parametrize("rtol", [1e-4, 1e-8])
def test_rodas5p_interpolates_a_constraint_that_no_step_gets_wrong(rtol):
    times = np.linspace(0, 300, 4001)
    sol = dl.compile(CONSTRAINED).solve(times, method="rodas5p", rtol=rtol, atol=rtol)
    assert_allclose(sol.y, [times / 2, np.sin(times)], atol=30 * rtol)


def test_rodas5p_starts_where_a_derivative_is_infinite():
    model = dl.compile("u_i { x = 0, y = 0 } F_i { 1, sqrt(x) + sqrt(t) }")
    assert model.solve([4], method="rodas5p").y[1, 0] == pytest.approx(32 / 3, rel=1e-5)


def test_rodas5p_hands_derivatives_and_a_moving_mass_to_bdf():
    model = dl.compile(SPELL)
    assert list(model.solve([1], method="rodas5p").stats.methods) == ["rodas5p"]
    assert list(model.solve([1], method="rodas5p", sensitivities=True).stats.methods) == ["bdf"]
    model = dl.compile("u { x = 1 } dudt { dx = 0 } M { (1 + t) * dx } F { -x }")
    sol = model.solve([3], method="rodas5p")
    assert list(sol.stats.methods) == ["bdf"]
    assert sol.y[0, 0] == pytest.approx(0.25, rel=1e-4)


@pytest.mark.parametrize(
    ("rtol", "members"),
    [
        (1e-6, ("taylor", "rodas5p")),
        (1e-9, ("taylor", "bdf")),
        (1e-6, ("tsit5", "rodas5p")),
        (1e-9, ("vern9", "bdf")),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_auto_changes_method_when_stiffness_comes_and_goes(rtol, members, direction, monkeypatch):
    if "taylor" not in members:
        monkeypatch.setattr(table, "_COSTLIEST_AUTOMATIC_SERIES", 0)
    source = SPELL if direction > 0 else SPELL.replace("(t - 10)", "(-t - 10)")
    source = source.replace("(20 - t)", f"(20 - {direction} * t)").replace("1e6", f"{direction}e6")
    times = direction * np.linspace(0, 80, 81)
    options = Options(method="auto", rtol=rtol, atol=rtol, trace=True)
    result = Solver(compile_system(source)).solve(times, np.ones(1), options)
    # y adds up the error of x, some ten tolerances, over sixty units of time.
    assert_allclose(result.y, [np.cos(times), np.sin(times)], atol=600 * rtol)
    trace, stats = result.trace, result.stats
    assert tuple(stats.methods) == members
    assert Counter(trace.methods[k] for k in trace.method[trace.accepted]) == stats.methods
    changes = abs(trace.t[1:][np.diff(trace.method) != 0])
    assert len(changes) == 2
    assert 9 < changes[0] < 10
    assert 20 < changes[1] < 50
    assert not result.notes


@pytest.mark.parametrize("rtol", [1e-6, 1e-9])
def test_derivatives_pass_through_changes_of_method(rtol):
    model, times = dl.compile(SPELL), np.linspace(0, 60, 13)
    exact, options = np.array([np.cos(times), np.sin(times)]), {"rtol": rtol, "atol": rtol}
    sol = model.solve(times, method="auto", sensitivities=True, **options)
    assert len(sol.stats.methods) == 2
    assert_allclose(sol.sens[0], exact, atol=600 * rtol)
    _, gradient = model.gradient(times, lambda y: (0.0, exact), method="auto", **options)
    assert gradient[0] == pytest.approx(len(times), rel=200 * rtol)


@pytest.mark.parametrize("rtol", [1e-4, 1e-6, 1e-8])
def test_auto_notices_a_stiff_kink(rtol):
    model = dl.compile("in { tau = 5 } u { v = 0 } F { 1e8 * max(sin(t) - v, 0) - v / tau }")
    for tau in np.linspace(5, 40, 8):
        release = np.pi / 2 + np.arctan(1 / tau)
        sol = model.solve([5 + 4 * np.pi], [tau], method="auto", rtol=rtol, atol=1e-3 * rtol)
        assert_allclose(sol.y, np.sin(release) * np.exp((release - 5) / tau), atol=30 * rtol)
        assert sol.stats.steps < 20_000


def test_auto_opens_with_rodas5p_and_hands_a_long_stretch_to_bdf():
    model = dl.compile("u_i { (0:9): x = 1 } F_i { -1e6 * (x_i - cos(t)) - sin(t) }")
    sol = model.solve([300], method="auto", rtol=1e-4)
    assert_allclose(sol.y, np.cos(300), atol=1e-4)
    assert 30 <= sol.stats.methods["rodas5p"] <= 60 < sol.stats.methods["bdf"]


def test_auto_takes_a_short_transient_by_rodas5p_only_at_a_loose_tolerance():
    model = dl.compile("""
        u_i { (0:3): x = 1, (3:6): z = 1 } dudt_i { (0:3): dx = 0, (3:6): dz = 0 }
        M_i { dx_i, (3:6): 0 } F_i { -z_i, z_i - x_i * x_i }
    """)
    for rtol, method in [(1e-5, "rodas5p"), (1e-6, "bdf")]:
        sol = model.solve([30], method="auto", rtol=rtol)  # A little over 30 steps.
        assert_allclose(sol["x"], 1 / 31, rtol=1e-4)
        assert list(sol.stats.methods) == [method]


def test_auto_keeps_to_an_implicit_method_under_constraints():
    assert list(dl.compile(CONSTRAINED).solve([5], method="auto").stats.methods) == ["rodas5p"]


@pytest.mark.parametrize("method", METHODS)
def test_the_statistics_are_five_numbers_and_say_what_ran(method):
    stats = dl.compile(KEPLER).solve([1], method=method).stats
    steps, _, _, _, _ = stats
    assert stats.methods == {"taylor" if method == "auto" else method: steps}
