"""Equilibria in a box, and phase portraits."""

import functools
import itertools
import pickle

import numpy as np
import pytest

import diffsl_lab as dl
from diffsl_lab.dynamics.portrait import portrait

compiled = functools.cache(dl.compile)

PENDULUM = "in { drag = 0 } u_i { x = 1, v = 0 } F_i { v, -sin(x) - drag * v }"
RIVALS = "u_i { x = 0.1, y = 0.2 } F_i { x * (3 - x - 2 * y), y * (2 - x - y) }"
LORENZ = "u_i { x = 1, y = 2, z = 1 } F_i { 10 * (y - x), x * (28 - z) - y, x * y - 8/3 * z }"


def drawn(text, x, y, limits=(None, None), starts=None):
    return portrait(compiled(text)._core, (x, y), None, limits, starts, {})


def finite(path):
    return path[:, np.isfinite(path).all(axis=0)]


def test_each_equilibrium_is_found_and_classified():
    found = compiled(RIVALS).equilibria({"x": (0, 3), "y": (0, 3)})
    assert np.array([each.u for each in found]) == pytest.approx(
        np.array([[0, 0], [0, 2], [1, 1], [3, 0]])
    )
    kinds = [("node", False), ("node", True), ("saddle", False), ("node", True)]
    assert [(each.kind, each.stable) for each in found] == kinds
    assert found[2].eigenvalues == pytest.approx([2**0.5 - 1, -(2**0.5) - 1])
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


@pytest.mark.parametrize(("drag", "kind"), [(0, "centre"), (0.1, "focus"), (3, "node")])
def test_the_pendulum_hangs_and_stands(drag, kind):
    found = compiled(PENDULUM).equilibria({"x": (-1, 7), "v": (-1, 1)}, {"drag": drag})
    assert [each["x"] for each in found] == pytest.approx([0, np.pi, 2 * np.pi])
    assert [each.kind for each in found] == [kind, "saddle", kind]


@pytest.mark.parametrize(
    ("rate", "box", "roots"),
    [
        ("sin(40 * x)", (0, 10), np.arange(128) * np.pi / 40),
        ("(x - 1e-6) * (x - 1e-3) * (1e3 - x)", (0, 1e4), [1e-6, 1e-3, 1e3]),
        ("x^2 + 1e-9", (-3, 3), []),
        ("1 / x - 1", (-3, 3), [1]),
        ("sqrt(x) - x", (-3, 3), [0, 1]),
    ],
    ids=["many", "decades", "near miss", "pole", "edge"],
)
def test_a_box_is_searched_whole(rate, box, roots):
    found = compiled(f"u {{ x = 1 }} F {{ {rate} }}").equilibria({"x": box})
    assert [each["x"] for each in found] == pytest.approx(roots, rel=1e-12, abs=0)
    assert all(a.stable != b.stable for a, b in itertools.pairwise(found))


@pytest.mark.parametrize("rate", ["(x - 1)^2", "x^2 - 2*x + 1", "x^3 - 3*x^2 + 3*x - 1"])
def test_a_multiple_root_is_one_degenerate_equilibrium(rate):
    (only,) = compiled(f"u {{ x = 0 }} F {{ {rate} }}").equilibria({"x": (-3, 3)})
    assert (only["x"], only.kind) == (pytest.approx(1, abs=1e-4), "degenerate")


def test_states_outside_the_box_are_free():
    found = compiled(LORENZ).equilibria({"x": (-30, 30)})
    assert [each["y"] for each in found] == pytest.approx([-(72**0.5), 0, 72**0.5])


def test_totals_are_those_of_the_start():
    model = compiled("""
        in_i { V = 2, dose = 1 } u_i { a = dose, b = 0 } r { a - 2 * b } F_i { -r / V, r / 0.37 }
    """)
    (only,) = model.equilibria({"a": (0, 5)})
    assert (only["b"], only.sensitivity("b", "dose")) == pytest.approx((2 / 4.37, 2 / 4.37))
    assert only.sensitivity("b", "V") == pytest.approx(0.37 / 4.37**2, rel=1e-8)
    assert model.equilibria({"a": (0, 5)}, u0=[2, 0])[0]["b"] == pytest.approx(4 / 4.37)


def test_a_curve_of_equilibria_is_named_as_such():
    model = compiled("u_i { S = 0.9, I = 0.1 } F_i { -2 * S * I, 2 * S * I - I }")
    found = model.equilibria({"S": (0, 1), "I": (0, 1)})
    assert all(each["I"] == 0 and "whole curve" in each.notes[0] for each in found) and found


def test_bad_arguments_are_named():
    model = compiled(RIVALS)
    with pytest.raises(TypeError, match="must map states to ranges"):
        model.equilibria([(0, 1), (0, 1)])
    with pytest.raises(ValueError, match="no state 'z'"):
        model.equilibria({"z": (0, 1)})
    with pytest.raises(ValueError, match="two different states"):
        model.plot_phase("x", "x")
    with pytest.raises(ValueError, match="ylim must be two different"):
        model.plot_phase("x", "y", ylim=3)


@pytest.mark.parametrize("backend", ["llvm", "interpreter"])
def test_rhs_takes_many_states(backend):
    x, v = np.meshgrid(np.linspace(-3, 3, 4), np.linspace(-1, 1, 3))
    rates = dl.compile(PENDULUM, backend=backend).rhs(0, [x, v], {"drag": 0.5})
    assert rates == pytest.approx(np.array([v, -np.sin(x) - 0.5 * v]))


def test_the_pendulum_portrait_has_the_true_curves():
    shown = drawn(PENDULUM, "x", "v", ((-4, 4), (-3, 3)), [(1, 0), {"v": 1.5}])
    x, v, dx, dv = shown.arrows
    assert np.angle((dx + 1j * dv) / (v - 1j * np.sin(x))) == pytest.approx(0, abs=1e-9)
    assert finite(shown.nullclines[0])[1] == pytest.approx(0, abs=1e-12)
    assert np.sin(finite(shown.nullclines[1])[0]) == pytest.approx(0, abs=1e-4)
    assert (len(shown.incoming), len(shown.outgoing)) == (4, 4)
    energies = [1] * 8 + [-np.cos(1), 1.5**2 / 2 - np.cos(1)]
    paths = [*shown.incoming, *shown.outgoing, *shown.trajectories]
    for (x, v), energy in zip(paths, energies, strict=True):
        assert v**2 / 2 - np.cos(x) == pytest.approx(energy, abs=1e-4)


def test_a_pole_is_no_nullcline():
    text = "u_i { x = 1, y = 1 } F_i { 1 / (x - 0.5) - y, x - y }"
    x, y = finite(drawn(text, "x", "y", ((-2, 2), (-2, 2))).nullclines[0])
    assert y * (x - 0.5) == pytest.approx(1, abs=0.01)


def test_algebraic_states_follow_and_the_mass_divides():
    text = """
        u_i { x = 1, y = 0, z = 0 } dudt_i { dx = 0, dy = 0, dz = 0 } M_i { dx, 2 * dy, 0 }
        F_i { y, -z, sinh(z) - x }
    """
    shown = drawn(text, "x", "y")
    x, y, dx, dy = shown.arrows
    assert dy * y == pytest.approx(-np.arcsinh(x) / 2 * dx)
    assert not shown.caption
    with pytest.raises(ValueError, match="'z' is algebraic"):
        compiled(text).plot_phase("x", "z")


def test_the_figure_frames_what_matters_and_says_what_is_held():
    ax = compiled(RIVALS).plot_phase("x", "y")
    assert -0.5 < ax.get_xlim()[0] < 0 and 3 < ax.get_xlim()[1] < 5 and 2 < ax.get_ylim()[1] < 4
    legend = {text.get_text() for text in ax.get_legend().get_texts()}
    assert {"dx/dt = 0", "saddle", "stable node", "into a saddle", "trajectory"} < legend
    assert "hold y = 2" in compiled(LORENZ).plot_phase("x", "z").get_title("left")
    assert "hold y = 8" in compiled(LORENZ).plot_phase("x", "z", u0={"y": 8}).get_title("left")


@pytest.mark.parametrize(
    ("rate", "is_stable", "note"),
    [
        ("2 * sign(x) - x", False, "on one side at most"),
        ("-abs(x)", False, "on one side at most"),
        ("-sign(x) - x", True, "held on a jump"),
        ("-x - max(x, 0)", True, None),
    ],
)
def test_the_slope_of_one_side_does_not_decide_stability(rate, is_stable, note):
    (found,) = dl.compile(f"u {{ x = 1 }} F {{ {rate} }}").equilibria({"x": (-1, 1)})
    assert found.stable == is_stable
    assert note in found.notes[0] if note else not found.notes
