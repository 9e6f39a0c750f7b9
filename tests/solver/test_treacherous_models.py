"""Models on which a solver easily returns a wrong number in silence, against closed forms."""

from math import acos, exp, pi, sqrt

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl

both_methods = pytest.mark.parametrize("method", ["bdf", "tsit5"])
PAIR = "dudt_i { dx = 0, dz = 0 }"


def total(y):
    return y.sum(), np.ones_like(y)


# The rate of x from 0, the final time, and x there.
INTEGRALS = [
    ("heaviside(sin(t) - 0.9999)", 1000, 159 * 2 * acos(0.9999)),
    ("heaviside(0.01 - (t - 24 * floor(t / 24)))", 1000, 0.42),
    ("max(0, sin(t) - 0.9)", 200 * pi, 200 * (sqrt(0.19) - 0.9 * acos(0.9))),
    ("pow(sin(pi * t), 8)", 100, 100 * 35 / 128),
    ("heaviside(pow(sin(0.625 * pi * t + 5.2), 8) - 0.5)", 128, 256 / pi * acos(0.5**0.125)),
]


@both_methods
@pytest.mark.parametrize(("rate", "end", "expected"), INTEGRALS)
def test_no_periodic_pulse_is_lost(method, rate, end, expected):
    model = dl.compile(f"u {{ x = 0 }} F {{ {rate} }}")
    assert_allclose(model.solve([end], method=method).y, expected, rtol=1e-3)


@both_methods
@pytest.mark.parametrize(
    ("stop", "end", "count"),
    [
        ("cos(1000 * t)", 10, 3183),
        ("sin(t) - 0.99", 1000, 318),
        ("cos(t), cos(37 * t + 0.1)", 100, 32 + 1178),
        ("log(1 - t) + 5", 3, 1),
    ],
)
def test_no_event_is_lost_while_the_state_rests(method, stop, end, count):
    model = dl.compile(f"u {{ x = 0 }} F {{ 0 }} stop {{ {stop} }} reset {{ x + 1 }}")
    assert model.solve([end], method=method).y == count


@pytest.mark.parametrize("tolerance", [1e-6, 1e-9])
@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        # x stays at 0 until s = 1, but for the last moments: the integral of a Gaussian.
        ("0.01 - 1e9 * max(1 - s, 0) * x", 0.19 + 0.01 * sqrt(pi / 2e9)),
        # From SciPy's Radau, BDF and LSODA.
        ("1 - 1e10 * sigmoid(200 * (1 - s)) * x", 18.908476),
    ],
)
def test_a_jacobian_does_not_outlive_its_stiffness(rate, expected, tolerance):
    model = dl.compile(f"u_i {{ x = 0, s = 0 }} F_i {{ {rate}, 1 }}")
    solution = model.solve([20], rtol=tolerance, atol=tolerance)
    assert_allclose(solution["x"], expected, rtol=200 * tolerance + 1e-7)


@pytest.mark.parametrize(
    ("stiffness", "tolerance"),
    [
        ("1e6 * exp(-8 * (1 + sin(t)))", 1e-6),
        ("1e4 * sigmoid(20 * (1 - t))", 1e-8),
        ("1e8 * exp(-5 * t)", 1e-4),
    ],
)
def test_stiffness_that_comes_and_goes(stiffness, tolerance):
    model = dl.compile(f"u_i {{ x = 1, y = 0 }} F_i {{ -{stiffness} * (x - cos(t)) - sin(t), x }}")
    times = np.array([5, 10, 20])
    solution = model.solve(times, rtol=tolerance, atol=tolerance)
    assert_allclose(solution.y, [np.cos(times), np.sin(times)], atol=500 * tolerance)


def test_a_fast_oscillation_that_has_died_limits_neither_the_step_nor_the_gradient():
    model = dl.compile(
        "in { a = 1000 } u_i { x = 1, y = 1, z = 1 }"
        "F_i { -10 * x + a * y, -a * x - 10 * y, -0.1 * z }"
    )
    assert model.solve([200]).stats.steps < 3 * model.solve([3]).stats.steps
    assert_allclose(model.gradient([200], total)[1], 0, atol=1e-8)


@pytest.mark.parametrize(
    ("source", "t0", "end", "expected"),
    [
        ("u { y = 0 } F { 1e9 * (heaviside(t - 1e5) - y) }", 0, 1e5 + 1, 1),
        ("u_i { x = 1, y = 0 } F_i { -1e3 * x, 1e3 * x - y }", 1.7e9, 1.7e9 + 1, exp(-1) / 0.999),
    ],
)
def test_a_fast_transient_late_in_time(source, t0, end, expected):
    assert_allclose(dl.compile(source).solve([end], t0=t0)["y"], expected, rtol=1e-3)


# Models with one input, and the derivative of x by it at t = 5.5.
MOVING_SWITCHES = {
    "at the start": ("in { d = 0 } u { x = 0 } F { heaviside(t - d) }", -1),
    "of no length": ("in { d = 0 } u { x = 0 } F { heaviside(t - 1) - heaviside(t - 1 - d) }", 1),
    "nested": ("in { d = 2 } u { x = 0 } F { heaviside(t - 1 - d * heaviside(t - 2)) }", -1),
    "on a reset": (
        "in { d = 2 } u { x = 0 } F { 3 * heaviside(t - d) + 1 } stop { t - d } reset { 2 * x }",
        -2,
    ),
    "stairs": ("in { a = 1 } u { x = 0 } F { floor(a * t) }", 15),
    "repeated": ("in { T = 1 } u { x = 0 } F { heaviside(0.1 - (t - T * floor(t / T))) }", 0),
    "in stop": (
        "in { d = 2 } u { x = 0 } F { 1 } stop { heaviside(t - d) - 0.5 } reset { 0 }",
        -1,
    ),
    "by a state": ("in { k = 1 } u { x = 0 } F { piecewise(x - 1, 3, k) }", 3),
}


@pytest.mark.parametrize("case", MOVING_SWITCHES)
def test_a_derivative_through_a_switch_is_right(case):
    source, expected = MOVING_SWITCHES[case]
    model = dl.compile(source)
    solution = model.solve([5.5], sensitivities=True)
    assert abs(solution.sens.item() - expected) < 1e-4
    gradient = model.gradient([5.5], total)[1]
    assert abs(gradient.item() - expected) < 1e-4


def test_a_switch_across_a_floating_capacitor():
    model = dl.compile(
        f"in_i {{ a = 1, b = 2 }} u_i {{ x = 0, z = 0 }} {PAIR}"
        "M_i { b * (dx - dz), b * (dz - dx) } F_i { heaviside(t - a) - x, -z } out { z }"
    )
    # z = exp(-(t - a) / 2b) / 2
    z = exp(-1 / 4) / 2
    solution = model.solve([2], sensitivities=True)
    assert_allclose([solution.y.item(), *solution.sens.ravel()], [z, z / 4, z / 8], rtol=1e-4)
    assert_allclose(model.gradient([2], total)[1], [z / 4, z / 8], rtol=1e-4)


def test_the_gradient_across_a_bend_with_a_floating_capacitor():
    model = dl.compile(
        f"in_i {{ b = 1.21, d = 0.77 }} u_i {{ x = 1, z = 0 }} {PAIR}"
        "M_i { dx - dz, dz - dx } F_i { abs(t - d) - b * x, -z }"
    )
    params = np.array([1.21, 0.77])
    differences = [
        (model.solve([1], params + h, rtol=1e-10).y - model.solve([1], params - h, rtol=1e-10).y)
        for h in 1e-4 * np.eye(2)
    ]
    assert_allclose(model.gradient([1], total)[1], np.sum(differences, (1, 2)) / 2e-4, rtol=1e-4)


def test_setting_one_initial_value_keeps_the_derivatives_of_the_others():
    model = dl.compile("in { a = 2 } u_i { x = a, y = a } F_i { -x, -y }")
    solution = model.solve([1], u0={"x": 5}, sensitivities=True)
    assert_allclose(solution.sens.ravel(), [0, exp(-1)], rtol=1e-4)
    assert_allclose(model.gradient([1], total, u0={"x": 5})[1], exp(-1), rtol=1e-4)


def test_a_mass_matrix_that_is_singular_only_at_the_start():
    lane_emden = f"u_i {{ x = 1, z = 0 }} {PAIR} M_i {{ dx, t * dz }} F_i {{ z, -2 * z - t * x }}"
    times = np.array([1.0, 3.0])
    assert_allclose(dl.compile(lane_emden).solve(times)["x"], np.sin(times) / times, atol=1e-5)


def test_a_constraint_holds_at_the_time_of_a_switch():
    model = dl.compile(
        f"u_i {{ x = 0, z = 0 }} {PAIR} M_i {{ dx, 0 }}"
        "on { heaviside(t - 1) } F_i { z, z - on }"
    )
    solution = model.solve([1, 2])
    assert_allclose(solution["z"], solution["on"])


def test_an_event_at_the_final_time_ends_the_same_however_that_is_given():
    model = dl.compile("u { x = 1 } F { -x } stop { t - 2 } reset { x + 1 }")
    assert model.solve(2).y[0, -1] == model.solve([2]).y.item() == pytest.approx(exp(-2), 1e-4)


@pytest.mark.parametrize(
    ("source", "says"),
    [("u { x = 1e-12 } F { -x }", "atol"), ("u { x = 1 } F { -1 } out { log(x) }", "log(x)")],
)
def test_a_result_without_meaning_comes_with_a_note(source, says):
    assert says in " ".join(dl.compile(source).solve([0.5, 10]).notes)
