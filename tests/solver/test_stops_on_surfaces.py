"""An entry of `stop` whose root is slid along fires when it should, whatever the tolerance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import diffsl_lab as dl

TOLERANCES = np.geomspace(1e-5, 1e-11, 40)


def circle(entry, start=2, pull="sign(r - 1)", speed=1):
    """The radius moves to 1 at the given speed, and stays until it is pushed inwards at t = 10."""
    return f"""
        u_i {{ x = {start}, y = 0 }} r {{ hypot(x, y) }}
        s {{ ({speed} * {pull} + 1.1 * (t >= 10)) / r }}
        F_i {{ -y - s * x, x - s * y }} stop {{ {entry} }} reset_i {{ x, y }}
    """


def constrained(entry):
    """z³ + z = x + t = 3 t, until z sticks at 1."""
    return f"""
        u_i {{ x = 0, z = 0 }} dudt_i {{ dx = 0, dz = 0 }} M_i {{ dx, 0 }}
        F_i {{ -2 * sign(z - 1), z^3 + z - x - t }} stop {{ {entry} }} reset_i {{ x, z }}
    """


CASES = {
    "arriving": (circle("r - 1"), [1]),
    "arriving from within": (circle("r - 1", start=0.75), [0.25]),
    "written another way": (circle("x * x + y * y - 1"), [1]),
    "slowly": (circle("r - 1", 1.05, "sign(x * x + y * y - 1)", speed=0.05), [1]),
    "becoming true": (circle("r <= 1"), [1]),
    "staying true": (circle("r >= 1"), []),
    "true only on leaving": (circle("r < 1"), [10]),
    "starting there": (circle("r - 1", start=1), []),
    "starting there, true": (circle("r <= 1", start=1), []),
    "starting there, false": (circle("r < 1", start=1), [10]),
    "a block that starts at rest": (
        "u_i { x = 1, v = 0 } F_i { v, -x - 0.15 * sign(v) } stop { v > 0 } reset_i { x, v }",
        [np.pi],
    ),
    "true on both sides": (circle("abs(r - 1) > 0"), [10]),
    "drifting far": (
        "u { x = 2 } F { -3 * sign(x - sin(t)) } stop { x - sin(t) } reset { x }",
        [brentq(lambda t: 2 - 3 * t - np.sin(t), 0, 1)],
    ),
    "an algebraic state": (constrained("z - 1"), [2 / 3]),
    "an algebraic state, never true": (constrained("z > 1"), []),
    "through a constraint": (constrained("x + t - 2"), [2 / 3]),
}


@pytest.mark.parametrize("name", CASES)
def test_noise_neither_fires_an_entry_nor_hides_it(name):
    source, times = CASES[name]
    model = dl.compile(source)
    for method in ["bdf"] if "dudt" in source else ["bdf", "tsit5"]:
        for rtol in TOLERANCES:
            sol = model.solve([10.5], rtol=rtol, atol=0.01 * rtol, method=method)
            # Leaving is seen once it exceeds the drift, some tens of tolerances, at a speed of 0.1.
            close = pytest.approx(times, abs=2000 * rtol)
            assert [event.t for event in sol.events] == close, (method, rtol)


def test_the_time_of_arriving_has_its_derivative():
    text = circle("r - 1", "a", "sign(x * x + y * y - 1)", speed=0.05)
    model = dl.compile("in { a = 1.05 }" + text)
    for rtol in TOLERANCES[10:]:
        (event,) = model.solve([3], rtol=rtol, atol=0.01 * rtol, sensitivities=True).events
        assert_allclose(event.dt_dp, 20, rtol=0.01, err_msg=f"{rtol}")


@pytest.mark.parametrize(
    ("entry", "times"),
    [
        ("t > 2 + 9 * (on > 0)", [2]),
        ("t - 9 * sign(on) > 2", [2]),
        ("t > 2 + 9 * (x > 1)", [2]),
        ("cos(2 * t) >= 3 * ceil(on)", [0.75 * np.pi]),
        ("sin(2 * t) - 3 * (on > 0)", [0.5 * np.pi, np.pi]),
    ],
)
def test_a_jump_in_an_entry_is_not_taken_for_its_noise(entry, times):
    model = dl.compile(f"""
        u_i {{ x = 2, on = 0 }} F_i {{ -1 - (x < 1), 0 }} stop {{ {entry} }} reset_i {{ x, on }}
    """)
    assert [event.t for event in model.solve([4]).events] == pytest.approx(times)


def test_nor_is_one_at_the_surface_that_is_slid_along():
    model = dl.compile(constrained("t >= 1.5 + 9 * (z > 1.000001)"))
    assert [event.t for event in model.solve([2]).events] == pytest.approx([1.5])


MEANINGLESS_BEYOND = {
    "no solution": "dudt_i { dx = 0, dz = 0 } M_i { dx, 0 } F_i { a * z, z * z - 1 + 5 * (x > b) }",
    "no finite rate": "F_i { a * z, 1 - sqrt(1 - 2 * (x > b)) }",
}


@pytest.mark.parametrize("name", MEANINGLESS_BEYOND)
def test_a_strict_entry_guards_a_branch_that_has_no_meaning(name):
    head = "in_i { a = 2, b = 1 } u_i { x = 0, z = 1 }"
    text = f"{head} {MEANINGLESS_BEYOND[name]} stop {{ x > b }}"
    assert_allclose(dl.compile(text).solve([0.2, 2]).t, [0.2, 0.5])

    sawtooth = dl.compile(text + "reset_i { 0, z }")  # x = a t - 2 b, at t = 1.2.
    sol = sawtooth.solve([1.2], sensitivities=True)
    assert_allclose([event.t for event in sol.events], [0.5, 1])
    assert_allclose([event.dt_dp for event in sol.events], [[-0.25, 0.5], [-0.5, 1]], rtol=1e-6)
    assert_allclose(sol.y[:, 0], [0.4, 1], rtol=1e-6)
    _, grad = sawtooth.gradient([1.2], lambda y: (y[0, 0], np.array([[1.0], [0.0]])))
    assert_allclose(grad, [1.2, -2], rtol=1e-6)
