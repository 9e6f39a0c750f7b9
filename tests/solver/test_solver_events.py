"""Events, switches in time, and the rows of a solve at its own steps."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from diffsl_lab.runtime import compile_system
from diffsl_lab.solver import Options, Solver
from diffsl_lab.solver.host import workspace

BALL = "in { e = 0.8 } u_i { h = 10, v = 0 } F_i { v, -10 } stop { h } reset_i { %s, -e * v }"


@pytest.fixture(params=["bdf", "tsit5"])
def method(request):
    return request.param


def event_times(solution):
    return np.array([event.t for event in solution.events])


@pytest.mark.parametrize("height", ["h", "0"])
@pytest.mark.parametrize("restitution", [0.02, 0.5, 0.9])
def test_a_ball_bounces_until_its_events_pile_up(method, height, restitution):
    with pytest.raises(dl.SolveError, match="pile up") as caught:
        dl.compile(BALL % height).solve(50, [restitution], method=method)
    solution = caught.value.solution
    flights = 2 * math.sqrt(2) * restitution ** np.arange(len(solution.events))
    assert_allclose(event_times(solution), np.cumsum(flights) - math.sqrt(2), rtol=1e-9)
    assert solution.y[0].min() > -1e-9


@pytest.mark.parametrize("restitution", [1e-4, 0.5])
def test_a_ball_does_not_fall_through_a_floor_above_zero(method, restitution):
    model = dl.compile((BALL % "h").replace("stop { h }", "stop { h - 1 }"))
    with pytest.raises(dl.SolveError, match="pile up"):
        model.solve(50, [restitution], method=method)


@pytest.mark.parametrize(
    ("rate", "stop", "time"),
    [("-1", "log(x) + 5", 1 - math.exp(-5)), ("-sqrt(x)", "x", 2)],
)
def test_a_root_at_the_edge_of_a_domain_is_found(method, rate, stop, time):
    solution = dl.compile(f"u {{ x = 1 }} F {{ {rate} }} stop {{ {stop} }}").solve(3, method=method)
    assert solution.t[-1] == pytest.approx(time, rel=1e-3)


def test_the_first_of_many_fast_events_are_not_lost():
    model = dl.compile("u { n = 0 } F { 0 } stop { cos(1000 * t) } reset { n + 1 }")
    assert model.solve([10]).y[0, 0] == 3183


def test_an_event_at_the_final_time_is_shown_from_before():
    model = dl.compile("u { x = 1 } F { 0 } stop { t - 2 } reset { x + 1 }")
    for times in (2.0, [2.0]):
        solution = model.solve(times)
        assert (solution.t[-1], solution.y[0, -1], len(solution.events)) == (2, 1, 1)


def test_an_algebraic_state_at_the_time_of_a_switch_meets_its_constraint():
    model = dl.compile(
        "u_i { x = 0, z = 0 } dudt_i { a = 0, b = 0 } M_i { a, 0 }"
        "F_i { z, z - heaviside(t - 1) * heaviside(2 - t) - heaviside(t - 3) } out { z }"
    )
    assert model.solve([0.5, 1, 2, 2.5, 3]).y.tolist() == [[0, 1, 1, 0, 1]]


def test_every_root_of_a_function_faster_than_the_state_is_found(method):
    model = dl.compile(
        "u_i { s = 0, n = 0 } F_i { 1, 0 } stop { sin(s) - 0.999 } reset_i { s, n + 1 }"
    )
    solution = model.solve([200 * math.pi], method=method)
    assert solution.y[1, 0] == 200


def test_an_entry_that_reaches_zero_and_stays_fires_when_it_gets_there():
    solution = dl.compile("u { x = 1 } F { -1 } stop { max(x, 0) }").solve(5)
    assert solution.t[-1] == pytest.approx(1, abs=1e-12)


def test_an_entry_that_jumps_fires_each_time():
    model = dl.compile("u { n = 0 } F { 0 } stop { heaviside(sin(t + 1)) - 0.5 } reset { n + 1 }")
    assert_allclose(event_times(model.solve(10)), np.pi * np.arange(1, 4) - 1)


def test_roots_that_coincide_within_rounding_are_one_noted_event():
    model = dl.compile(
        "u { x = 0 } F { 0.1 } stop_i { t - 3, x - 0.3, t - 3 * 0.1 * 10 } reset { x }"
    )
    solution = model.solve(4)
    assert [event.index for event in solution.events] == [0]
    assert "stop[0] and stop[1]" in solution.notes[0]


def test_samples_at_the_times_of_doses_come_before_them(method):
    model = dl.compile(
        "u_i { x = 0, clock = 0 } F_i { -0.1 * x, 1 } stop { clock - 0.7 } reset_i { x + 1, 0 }"
    )
    doses = np.arange(1, 101)
    kept = math.exp(-0.07)
    solution = model.solve(0.7 * doses, method=method, rtol=1e-9)
    assert_allclose(solution.y[0], kept * (1 - kept ** (doses - 1)) / (1 - kept), rtol=1e-6)


def test_an_event_on_an_algebraic_state_fires_once():
    model = dl.compile(
        "u_i { x = 0, z = 1, n = 0 } dudt_i { a = 0, b = 0, c = 0 } M_i { a, 0, c }"
        "F_i { cos(t), log(z) - x, 0 } stop { z - 1.5 } reset_i { x, z, n + 1 }"
    )
    for rtol in (1e-3, 1e-5, 1e-8):
        assert model.solve([20 * math.pi], rtol=rtol).y[2, 0] == 20


def test_events_and_switches_backwards_in_time(method):
    model = dl.compile("u { x = 0 } F { heaviside(t - 2) + 1 } stop { x + 3 } reset { 5 }")
    solution = model.solve([2, 0], t0=3, method=method)
    assert_allclose(solution.y, [[-2, 4]])
    assert_allclose(event_times(solution), [1])


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        ("heaviside(sin(t) - 0.9999)", 16 * (math.pi - 2 * math.asin(0.9999))),
        ("heaviside(0.01 - (t - floor(t)))", 1.0),
        ("heaviside(pow(sin(pi * t), 8) - 0.5)", 200 / math.pi * math.acos(0.5**0.125)),
        ("heaviside(-t)", 0.0),
        ("heaviside(t - 100)", 0.0),
        ("piecewise(1 - t, 5, 2 - t, 7, 0)", 12.0),
        ("heaviside(t - 10 - 20 * heaviside(t - 15))", 75.0),
        ("heaviside(t - 0.3) - heaviside(t - 3 * 0.1) + heaviside(t - 99)", 1.0),
    ],
)
def test_switches_are_integrated_exactly(method, rate, expected):
    solution = dl.compile(f"u {{ x = 0 }} F {{ {rate} }}").solve([100], method=method)
    assert solution.y[0, 0] == pytest.approx(expected, abs=1e-9)
    assert not solution.events


def test_a_switch_found_again_after_an_event_does_not_slow_the_search(monkeypatch):
    monkeypatch.setattr(workspace, "_FIRST_SLICE_WORK", 10**6)
    source = "u { x = 0 } F { heaviside(t * t - 0.7701) } stop { t - 0.877 } reset { x }"
    pauses = []
    result = Solver(compile_system(source)).solve(3.0, np.zeros(0), Options(progress=pauses.append))
    assert result.y[0, -1] == pytest.approx(3 - math.sqrt(0.7701))
    assert not pauses  # Each sample counts towards a pause.


def test_a_switch_that_depends_on_the_mode():
    model = dl.compile(
        "u { x = 0 } F { heaviside(t - 4 + 2 * N) } stop_i { t - 9, t - 1 } reset { x }"
    )
    assert_allclose(model.solve([5]).y, [[3]])


def test_a_stop_that_a_switch_carries_across_zero_fires():
    model = dl.compile(
        "u_i { x = 0, z = 0 } dudt_i { a = 0, b = 0 } M_i { a, 0 }"
        "F_i { 1, z - heaviside(t - 2) } stop { z - 0.5 }"
    )
    assert model.solve(5).t[-1] == pytest.approx(2)


def test_a_mode_that_indexes_out_of_range_is_an_error():
    model = dl.compile(
        "g_i { 1, 2 } u { x = 0 } F { g_i[N] } stop_i { t - 9, t - 8, t - 1 } reset { x }"
    )
    with pytest.raises(dl.SolveError, match="out of range") as caught:
        model.solve(2)
    assert caught.value.t == 1


def test_own_steps_show_both_sides_of_an_event_and_a_smooth_curve(method):
    solution = dl.compile(BALL % "h").solve(3, method=method)
    (twice,) = np.flatnonzero(np.diff(solution.t) == 0)
    assert_allclose(solution.y[1, twice : twice + 2], np.array([-10, 8]) * math.sqrt(2))
    assert (solution.t[0], solution.t[-1]) == (0, 3)
    assert np.diff(solution.t).max() < 3 / 200


def test_a_solve_that_stops_early_is_smooth_too():
    solution = dl.compile("u_i { h = 10, v = 0 } F_i { v, -10 } stop { h }").solve(1e6)
    assert np.diff(solution.t).max() < math.sqrt(2) / 100
    assert_allclose(solution.y[0], 10 - 5 * solution.t**2, atol=1e-8)


def test_own_steps_are_thinned_out_when_they_would_fill_the_memory(monkeypatch):
    monkeypatch.setattr(workspace, "MOST_ROW_BYTES", 50_000)
    solution = dl.compile("u_i { x = 1, y = 0 } F_i { y, -x }").solve(1000, rtol=1e-9)
    assert 300 < len(solution.t) < solution.stats.steps / 5
    assert solution.t[-1] == 1000
    assert_allclose(solution.y[0], np.cos(solution.t), atol=1e-4)


def test_output_times_do_not_change_the_steps(method):
    model = dl.compile(BALL % "h")
    own = model.solve(6, method=method)
    for times in ([6], np.linspace(0, 6, 1000)):
        solution = model.solve(times, method=method)
        assert solution.stats == own.stats
        assert (solution.y[:, -1] == own.y[:, -1]).all()
