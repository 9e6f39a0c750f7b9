"""Jumps on states: sliding, constraints, crowds, and what cannot be solved."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from diffsl_lab.solver.host import checkpoints

TIGHT = {"rtol": 1e-10, "atol": 1e-10}
PAIR = "dudt_i { dx = 0, dz = 0 }"


def assert_right(source, t, truth, **options):
    """Hold values, sensitivities and the gradient to a closed form in the one input `a`, at 1."""
    model, t = dl.compile("in { a = 1 } " + source), np.array(t, float)
    slope = (np.array(truth(t, 1 + 1e-6)) - truth(t, 1 - 1e-6)) / 2e-6
    sol = model.solve(t, sensitivities=True, **TIGHT, **options)
    assert_allclose(sol.y, truth(t, 1), rtol=0, atol=1e-6)
    assert_allclose(sol.sens[0], slope, rtol=0, atol=1e-5)
    _, gradient = model.gradient(t, lambda y: (0, np.ones_like(y)), **TIGHT, **options)
    assert_allclose(gradient, slope.sum(), rtol=0, atol=1e-5)
    assert not sol.notes


CLOSED_FORMS = {
    "a circle": (
        "u_i { x = 2, y = 0 } r { hypot(x, y) } s { sign(r - a) / r }F_i { -y - s * x, x - s * y }",
        [0.5, 4],
        lambda t, a: np.maximum(2 - t, a) * [np.cos(t), np.sin(t)],
    ),
    "a surface that moves": (
        "u { x = 2 } F { -3 * sign(x - a * sin(t)) }",
        [0.1, 4],
        lambda t, a: [np.maximum(2 - 3 * t, a * np.sin(t))],
    ),
    "a spiral into a corner": (
        "u_i { x = 1, y = 0.3 } F_i { 2 * sign(y) - a * sign(x), -2 * sign(x) - a * sign(y) }",
        [3],
        lambda t, a: [0 * t, 0 * t],
    ),
    "two relays that pull on each other": (
        "u_i { x = 0.2, y = 0 }"
        "F_i { -3 * sign(x) - 2.5 * sign(y) - 2.95 * a, -4 * sign(x) - 5 * sign(y) - 4.1 }",
        [4],
        lambda t, a: [0 * t, 0 * t],
    ),
    "an orifice": (
        "u_i { x = 1, y = 0 } q { a * (x - y) / sqrt(abs(x - y)) } F_i { -q, q } out { x }",
        [0.5, 4],
        lambda t, a: [0.5 + np.maximum(1 - a * t, 0) ** 2 / 2],
    ),
    "a relay that attracts only through another": (
        "u_i { x = 0.1, y = 0.1 }"
        "F_i { 0.04 * sign(x) + sign(y) + 0.1 * a, -sign(x) - 1.4 * sign(y) + 0.2 }",
        [4],
        lambda t, a: [0 * t, 0 * t],
    ),
    "a step of floor": (
        "u { x = 0 } F { 1.5 * a - floor(x) }",
        [1, 9],
        lambda t, a: [np.minimum(1 + (t - 1 / (1.5 * a)) * (1.5 * a - 1), 2)],
    ),
    "strict on both sides": (
        "u { x = 0 } F { a * (x < 1) + 2 * (x > 1) }",
        [2],
        lambda t, a: [1 + 2 * (t - 1 / a)],
    ),
    "a branch that is NaN beyond its side": (
        "u_i { x = 1, y = 0 } F_i { -a, piecewise(x, sqrt(x), -1) } out { y }",
        [2],
        lambda t, a: [2 / 3 / a - (t - 1 / a)],
    ),
    "the duty of a relay": (
        "u { x = 0 } heat { 3 * (x < 1) } F { heat - a * x } out { heat }",
        [0.1, 4],
        lambda t, a: [np.where(t < 0.4, 3, a)],
    ),
    "masses that stick together": (
        f"u_i {{ x = 1, z = 0 }} {PAIR} M_i {{ a * dx, dz }} f {{ sign(x - z) }}"
        "F_i { 0.2 - f, f }",
        [3],
        lambda t, a: [(a + 0.2 * t) / (a + 1)] * 2,
    ),
    "a jump that acts through a constraint": (
        f"u_i {{ x = 1, z = 0 }} {PAIR} M_i {{ dx, 0 }} F_i {{ a * sin(t) / 2 - z, z - sign(x) }}",
        [0.5, 4],
        lambda t, a: [
            np.maximum(1 - t + a * (1 - np.cos(t)) / 2, 0),
            np.where(t < 2, 1, a * np.sin(t) / 2),
        ],
    ),
    "a condition on an algebraic state": (
        f"u_i {{ x = 0, z = 0 }} {PAIR} M_i {{ dx, 0 }}F_i {{ -2 * sign(z - a), z^3 + z - x - t }}",
        [4],
        lambda t, a: [a**3 + a - t, a + 0 * t],
    ),
    "a window in every period of a state": (
        "u_i { s = 0, x = 0 } F_i { a, mod(s, 1) < 0.01 } out { x }",
        [100.5],
        lambda t, a: [1.01 / a + 0 * t],
    ),
    "a pulse on a state": (
        "u_i { s = 0, x = 0 } F_i { a, exp(-(10 * (s - 70))^2) } out { x }",
        [1000],
        lambda t, a: [np.sqrt(np.pi) / 10 / a + 0 * t],
    ),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_values_and_derivatives_match_a_closed_form(name):
    assert_right(*CLOSED_FORMS[name])


def test_sliding_backwards_in_time():
    assert_right(
        "u { x = 1 } F { a * sign(x) + 0.5 }",
        [-0.5, -3],
        lambda t, a: [np.maximum(1 + (a + 0.5) * t, 0)],
    )


def test_a_surface_absorbs_an_infusion_and_a_dose_leaves_it():
    doses = [{"t": 2, "to": "x", "amount": "a", "duration": 4}, {"t": 7, "to": "x", "amount": "a"}]
    source = "u_i { x = 1, y = 0 } f { heaviside(x) } F_i { -f, f } out { y }"
    assert_right(source, [4, 7.5], lambda t, a: [[1 + a / 2, 1.5 + a]], doses=doses)


def test_a_gradient_that_is_replayed_from_checkpoints_slides_the_same(monkeypatch):
    model = dl.compile("in { a = 0.4 } u_i { x = 0, v = 0 } F_i { v, sin(t) - x - a * sign(v) }")
    t = np.linspace(1, 40, 9)
    whole = model.solve(t, sensitivities=True, **TIGHT).sens.sum()
    monkeypatch.setattr(checkpoints, "TAPE_BYTES", 2**14)
    assert_allclose(model.gradient(t, lambda y: (0, np.ones_like(y)), **TIGHT)[1], whole, rtol=1e-5)


def test_friction_sticks_at_a_unix_time():
    model = dl.compile("u_i { x = 1, v = 0 } F_i { v, -x - 0.15 * sign(v) }")
    assert_allclose(model.solve([1.7e9 + 1000], t0=1.7e9, **TIGHT).y[:, 0], [-0.1, 0], atol=1e-6)


def test_a_condition_on_a_large_state_is_located_within_its_tolerance():
    model = dl.compile("u_i { s = 1.7e9, x = 0 } F_i { 1, mod(s, 60) < 1 } out { x }")
    assert_allclose(model.solve([6000]).y, 100, rtol=1e-4)


DIFFUSION = """
    A_ij { (0..{{n}}, 0..{{n}}): -2, (1..{{n}}, 0..{{n - 1}}): 1, (0..{{n - 1}}, 1..{{n}}): 1 }
    u_i { (0:{{n}}): c = {{start}} } d_i { {{n * n}} * A_ij * c_j }
"""


def test_a_front_through_a_thousand_cells_takes_no_restart_for_each():
    data = {"n": 1000, "start": np.sin(np.linspace(0, np.pi, 1000))}
    sol = dl.compile(DIFFUSION + "F_i { d_i - 0.1 * sign(c_i - 0.3) }", data=data).solve([0.2])
    smooth = dl.compile(DIFFUSION + "F_i { d_i - 0.1 * tanh(1e4 * (c_i - 0.3)) }", data=data)
    assert_allclose(sol.y, smooth.solve([0.2], rtol=1e-8).y, atol=1e-4)
    assert sol.stats.steps < 1000


def test_a_dead_core_slides_in_every_cell_that_it_covers():
    text = (
        DIFFUSION + "b_i { (0): {{n * n}}, ({{n - 1}}): 0 } F_i { d_i + b_i - 8 * heaviside(c_i) }"
    )
    sol = dl.compile(text, data={"n": 40, "start": 1.0}).solve([3])
    assert_allclose(sol.y[:, 0], np.maximum(1 - 2 * np.arange(1, 41) / 40, 0) ** 2, atol=1e-3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "u_i { a = 1, b = 2, c = 3 }"
            "F_i { a < b and a < c, b <= a and b < c, c <= a and c <= b }",
            "on line 1 and another surface",
        ),
        (
            f"u_i {{ x = 2, z = 1 }} {PAIR} M_i {{ dx, 0 }} F_i {{ -1, z + sign(z) - x }}",
            r"neither side of `sign\(z\)`",
        ),
    ],
)
def test_sliding_that_is_not_decided_fails_soon_and_names_the_switch(source, message):
    with pytest.raises(dl.SolveError, match=message) as caught:
        dl.compile(source).solve([9])
    assert caught.value.solution.stats.steps < 200


def test_a_tensor_that_is_no_output_is_blended_too():
    model = dl.compile("""
        in { a = 1 } u { x = 0 } heat { 3 * (x < 1) } pair_i { (1): own = 2 * heat, (3): 1 }
        F { heat - a * x } out { x }
    """)
    sol = pickle.loads(pickle.dumps(model.solve(4, sensitivities=True)))
    late = sol.t > 0.41
    assert_allclose(sol["heat"][late], 1, atol=1e-6)
    assert_allclose(sol["heat"][sol.t < 0.4], 3)
    assert_allclose(sol["F"][late], 0, atol=1e-6)
    assert_allclose(sol["pair"][:, -1], [0, 2, 0, 1], atol=1e-6)
    assert_allclose(sol.sensitivity("own", "a")[late], 2, atol=1e-5)


@pytest.mark.parametrize(
    "friction", ["0.15 * v / abs(v)", "abs(v) / v * 0.15", "-(-v / 20) * 3 / sqrt(v^2)"]
)
def test_a_sign_that_is_written_as_a_quotient_slides(friction):
    model = dl.compile(f"u_i {{ x = 1, v = 0 }} F_i {{ v, -x - {friction} }}")
    assert_allclose(model.solve([15], **TIGHT).y[:, 0], [-0.1, 0], atol=1e-6)


def test_friction_in_a_plane_fails_soon_and_names_the_speed():
    model = dl.compile("""u_i { v = 1, w = 0.5 } speed { sqrt(v^2 + w^2) }
        F_i { 0.1 * sin(t) - 0.3 * v / speed, -0.3 * w / speed }""")
    with pytest.raises(dl.SolveError, match=r"sticks where `sqrt\(v\^2 \+ w\^2\)` on") as caught:
        model.solve([20])
    assert caught.value.solution.stats.steps <= 20_000
