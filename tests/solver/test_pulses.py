"""However a short pulse in time is written, the solver does not step over it."""

import math
import re

import numpy as np
import pytest

import diffsl_lab as dl
from diffsl_lab.runtime import compile_system


@pytest.mark.parametrize(
    ("rate", "area"),
    [
        ("max(0, 1 - 20 * abs(t - 7))", 0.05),
        ("max(0, min(t - 7, 7.1 - t))", 0.0025),
        ("interp1d(X_k, Y_k, t)", 0.03),
        ("sign(t - 7) - sign(t - 7.01)", 0.02),
        ("copysign(1, t - 7) - copysign(1, t - 7.01)", 0.02),
        ("piecewise(t - 7.01, 0, t - 7, 3, 0)", 0.03),
        ("sign(max(0, t - 99))", 1),
    ],
)
@pytest.mark.parametrize("method", ["bdf", "tsit5"])
def test_a_pulse_is_integrated(rate, area, method):
    tables = "X_i { 0, 7, 7.01, 7.02, 50 } Y_i { 0, 0, 3, 0, 0 }"
    model = dl.compile(f"{tables} u {{ x = 0 }} F {{ {rate} }}")
    assert model.solve([100], method=method).y[0, 0] == pytest.approx(area, rel=1e-4)


@pytest.mark.parametrize(
    "train", ["b { a * a } c { b * b } d { c * c } F { d * d }", "F { pow(pow(a, 4), 4) }"]
)
@pytest.mark.parametrize("method", ["bdf", "tsit5", pytest.param("auto", marks=pytest.mark.slow)])
def test_a_product_of_waves_is_a_train_of_pulses(train, method):
    model = dl.compile(f"u {{ x = 1 }} a {{ 0.5 - 0.5 * cos(t) }} {train}")
    ends = 2 * np.pi * np.array([20, 50, 300])
    means = [(model.solve([end], method=method).y[0, 0] - 1) / end for end in ends]
    assert means == pytest.approx([math.comb(32, 16) / 4**16] * 3, rel=1e-3)


def test_a_long_record_stops_the_solver_wherever_it_bends():
    text = "X_i { {{X}} } Y_i { {{Y}} } u { x = 0 } F { interp1d(X_k, Y_k, t) }"
    days = np.arange(50_001)
    model = dl.compile(text, data={"X": days, "Y": 2.0 * (days == 31_000)})
    assert model.solve([50_000]).y[0, 0] == pytest.approx(2, rel=1e-4)
    zigzag = dl.compile(text, data={"X": days, "Y": days % 2})
    assert zigzag.solve([50_000], max_steps=200_000).y[0, 0] == pytest.approx(25_000, rel=1e-9)


def test_a_threshold_that_jumps_in_time_sets_the_time_of_its_event():
    text = "in { d = 1 } u { x = 0 } F { 1 } stop { x - 5 + 4.5 * heaviside(t - d) }"
    (event,) = dl.compile(text).solve([10], sensitivities=True).events
    assert (event.t, *event.dt_dp) == pytest.approx((1, 1))


def test_a_short_window_in_stop_is_not_stepped_over():
    text = "u { x = 0 } F { 1 } stop { heaviside(t - 700) * heaviside(700.01 - t) - 0.5 }"
    assert dl.compile(text).solve([1000]).t[-1] == pytest.approx(700)


def test_an_input_that_moves_a_sign_change_has_its_jump_in_the_sensitivity():
    model = dl.compile("in { d = 2 } u { x = 0 } F { sign(d - t) }")
    assert model.solve([3], sensitivities=True).sens[0, 0, 0] == pytest.approx(2)


@pytest.mark.parametrize("method", ["bdf", "tsit5"])
def test_a_repeated_infusion_gives_every_dose_and_its_derivatives(method):
    rate = "heaviside(D - (t - T * floor(t / T)))"
    model = dl.compile(f"in {{ T = 24, D = 0.1 }} u {{ x = 0 }} F {{ {rate} }} out {{ x }}")
    sol = model.solve([1000], method=method, sensitivities=True)
    assert sol.y[0, 0] == pytest.approx(4.2)
    assert sol.sens[:, 0, 0] == pytest.approx([0, 42], abs=1e-6)


@pytest.mark.parametrize(
    ("rate", "end", "area", "slope"),
    [
        ("floor(a * t)", 5.5, 12.5, 15),
        ("ceil(a * t)", 5.5, 18, 15),
        ("floor(-a * t)", 5.5, -18, -15),
        ("floor(a * t)", -2.5, 4.5, 3),
    ],
)
def test_steps_of_floor_and_ceil_move_with_an_input(rate, end, area, slope):
    model = dl.compile(f"in {{ a = 1 }} u {{ x = 0 }} F {{ {rate} }}")
    sol = model.solve([end], sensitivities=True)
    assert (sol.y[0, 0], sol.sens[0, 0, 0]) == pytest.approx((area, slope))
    assert model.gradient([end], lambda y: (y.sum(), np.ones_like(y)))[1] == pytest.approx([slope])


@pytest.mark.parametrize("backend", ["llvm", "interpreter"])
def test_floor_and_ceil_of_time_keep_their_values(backend):
    model = dl.compile("u_i { 0, 0 } F_i { floor(t), ceil(t) }", backend=backend)
    for t in [
        0,
        0.5,
        -0.5,
        3,
        -3,
        1e-300,
        -1e-300,
        2**31 - 0.5,
        -(2**31),
        2**31 + 0.5,
        -1e15 - 0.5,
    ]:
        assert model.rhs(t, [0, 0]).tolist() == [np.floor(t), np.ceil(t)]


ROOT_PI = np.sqrt(np.pi)
SHAPES = {
    "exp(-(z - c) * (z - c) / w^2)": ROOT_PI,
    "exp(-(z * z - 2 * c * z + c * c) / w^2)": ROOT_PI,
    "(z / c * exp(1 - z / c))^((c / w)^2)": np.sqrt(2 * np.pi),
    "tanh(10 * (z - c) / w) - tanh(10 * (z - c - w) / w)": 2,
    "1 / cosh((z - c) / w)^2": 2,
    "(1 + ((z - c) / w)^2)^-3": 3 * np.pi / 8,
    "max(0, (z - c) * (c + w - z)) / w^2": 1 / 6,
    "(abs(z - c) + abs(z - c - 2 * w) - 2 * abs(z - c - w)) / w": 2,
}
CLOCKS = {
    "time": "u_i { s = 0, r = 0, x = 0 } z { t }",
    "a state": "u_i { z = 0, r = 0, x = 0 }",
    "a sum of states": "u_i { (0:2): s = 0, x = 0 } k_i { 3, -2 } z { k_i * s_i }",
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_smooth_pulse_is_found_however_it_is_written(clock):
    centres = np.linspace(61.7, 933.3, len(SHAPES))
    terms = [
        re.sub(r"\bc\b", str(c), f"({shape})") for shape, c in zip(SHAPES, centres, strict=True)
    ]
    total = " + ".join(terms)
    model = dl.compile(f"w {{ 0.03 }} {CLOCKS[clock]} F_i {{ 1, 1, ({total}) / w }} out {{ x }}")
    for method in ("bdf", "tsit5"):
        found = np.diff(model.solve(centres + 60, method=method).y[0], prepend=0)
        assert found == pytest.approx([*SHAPES.values()], rel=2e-3)


def test_no_step_takes_in_the_flank_of_a_pulse_beyond_its_tolerance():
    model = dl.compile("in_i { c = 1, w = 1 } u { x = 200 } F { exp(-((t - c) / w)^2) / w }")
    random = np.random.default_rng(0)
    table = {"c": random.uniform(1, 90, 500), "w": 10 ** random.uniform(-3, -1, 500)}
    ends = model.sweep([100], table, method="tsit5").y
    assert abs(ends - 200 - ROOT_PI).max() < 20 * 200e-6  # Some twenty steps lie in a pulse.


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("u { x = 0 } F { (1 - x) / (1.0001 - x) }", 1),
        (
            "u_i { c = 1, r = 1 } dudt_i { dc = 0, dr = 0 } M_i { dc, 0 }"
            "F_i { -r, r - c / (1e-7 + c) }",
            0,
        ),
        (
            "u_i { (0:2): c = 1, (2:4): r = 1 } dudt_i { (0:2): dc = 0, (2:4): dr = 0 }"
            "M_i { dc_i, (2:4): 0 } F_i { -r_i, r_i - c_i / (1e-4 + c_i) }",
            0,
        ),
    ],
)
def test_a_rate_that_saturates_is_not_carried_past_its_pole(source, limit):
    model = dl.compile(source)
    for rtol in (1e-2, 1e-3, 1e-6):
        assert model.solve([5], rtol=rtol).y[0, 0] == pytest.approx(limit, abs=1e-5)


def test_a_sensitivity_crosses_a_steep_ramp_wherever_that_lies_in_a_step():
    ramp = "min(max((x - 1) / 1e-7, 0), 1)"
    model = dl.compile(f"in {{ k = 1 }} u {{ x = 0 }} F {{ k * (1 + {ramp}) }}")
    for rtol in np.logspace(-4, -8, 60):
        sol = model.solve([1.4], rtol=rtol, atol=1e-3 * rtol, sensitivities=True)
        assert sol.sens.item() == pytest.approx(2.8, abs=0.02), rtol  # x is 2 k t - 1.


def test_a_window_between_two_steep_hill_functions_is_found():
    rate = "1 / (1 + (50 / s)^400) - 1 / (1 + (50.5 / s)^400)"
    model = dl.compile(f"u_i {{ s = 10, x = 0 }} F_i {{ 1, {rate} }} out {{ x }}")
    assert model.solve([1000], method="tsit5").y[0, 0] == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize(
    "rate",
    [
        "sin(x - y) / (2 - cos(x - y)^2)",
        "(x - 1) / ((x - 1)^2 + y^2)^1.5",
        "x * y / ((k + x) * (1 + y))",
        "x * (1 - x / k) / (1 + y^k)",
        "(25 - x) / (exp((25 - x) / 10) - 1)",
        "exp(-k / x) * max(y, 0)",
    ],
)
def test_the_usual_smooth_rates_are_not_searched_for_pulses(rate):
    text = f"in {{ k = 2 }} u_i {{ x = 1, y = 1 }} F_i {{ {rate}, 0 }}"
    assert compile_system(text, backend="interpreter").size("pulse") == 0
