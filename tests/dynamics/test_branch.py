"""Branches and their bifurcations, against closed forms and published values."""

import functools
import pickle

import numpy as np
import pytest
from scipy.optimize import brentq

import diffsl_lab as dl
from benchmarks import bratu
from diffsl_lab.dynamics import tracing

compiled = functools.cache(dl.compile)

BRUSSELATOR = (
    "in_i { a = 1.5, b = 1 } u_i { x = 1, y = 1 } F_i { a - (b+1) * x + x^2 * y, b * x - x^2 * y }"
)
CUBIC = "in_i { r = 0, a = 1 } u { x = -2 } square { x^2 } F { r + a * x - x^3 }"
LORENZ = """
    in { rho = 28 } u_i { x = 1, y = 1, z = 1 }
    F_i { 10 * (y - x), x * (rho - z) - y, x * y - 8/3 * z }
"""
NEURON = """
    in { I = 0 } u_i { v = -1, w = 1 } F_i { v - v^3 / 3 - w + I, 0.08 * (v + 0.7 - 0.8 * w) }
"""
FOLD = 2 / 27**0.5


def points(branch):
    return [(point.kind, pytest.approx(point.value, abs=1e-8)) for point in branch.points]


def lines(ax, style):
    return [line for line in ax.get_lines() if line.get_linestyle() == style]


@pytest.mark.parametrize("a", [0.5, 1.5])
@pytest.mark.parametrize("span", [(1, 5), (5, 1)], ids=["from rest", "from a cycle"])
def test_the_brusselator_has_its_hopf_point(a, span):
    branch = compiled(BRUSSELATOR).branch("b", span, {"a": a})
    assert points(branch) == [("hopf", 1 + a**2)]
    assert branch.points[0].period == pytest.approx(2 * np.pi / a)
    assert (branch.values[0], branch.values[-1]) == span
    assert branch["y"] == pytest.approx(branch.values / a, rel=1e-9)
    assert list(branch.stable) == list(branch.values < 1 + a**2 - 1e-7)


@pytest.mark.parametrize("a", [1, 1e-3])
def test_both_folds_are_rounded_however_close(a):
    branch = compiled(CUBIC).branch("r", (-1, 1), {"a": a})
    assert points(branch) == [("fold", FOLD * a**1.5), ("fold", -FOLD * a**1.5)]
    assert [point["x"] for point in branch.points] == pytest.approx(np.sqrt(a / 3) * np.r_[-1, 1])
    assert branch.values == pytest.approx(branch["x"] ** 3 - a * branch["x"], abs=1e-9)
    assert list(branch.stable) == list(branch["square"] > a / 3 * (1 + 1e-6))


def test_lorenz_has_a_pitchfork_and_then_hopf_points():
    model = compiled(LORENZ)
    origin = model.branch("rho", (0, 30))
    assert points(origin) == [("branch", 1)]
    (rolls,) = origin.others
    assert points(rolls) == [("hopf", 470 / 19), ("branch", 1), ("hopf", 470 / 19)]
    assert rolls["x"] ** 2 == pytest.approx(8 / 3 * (rolls.values - 1), abs=1e-7)
    assert points(model.branch("rho", (2, 30))) == [("hopf", 470 / 19)]
    assert points(model.branch("rho", (2, 0)))[0] == ("branch", 1)


def test_fitzhugh_nagumo_fires_between_two_hopf_points():
    v = np.sqrt(1 - 0.08 * 0.8) * np.r_[-1, 1]
    currents = (v + 0.7) / 0.8 - v + v**3 / 3
    assert points(compiled(NEURON).branch("I", (0, 2))) == [("hopf", each) for each in currents]


def test_a_narrow_window_of_oscillation_is_not_stepped_over():
    text = "in { p = 0 } u_i { x = 0, y = 0 } g { 1e-5 - (p - 0.513)^2 } F_i { g*x - y, x + g*y }"
    window = [("hopf", 0.513 + side * 1e-5**0.5) for side in (-1, 1)]
    assert points(compiled(text).branch("p", (0, 1))) == window


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("u { x = -2 } F { r - x + 2 * max(-0.5, min(0.5, x)) }", [("fold", 0.5), ("fold", -0.5)]),
        ("u_i { x = 0, v = 0 } F_i { v, r + 1 - 1.5 * sin(x) }", [("fold", 0.5)]),
        ("u { x = 1 } F { (r - 0.2) * (x - r) - (x - r)^2 }", [("branch", 0.2)]),
        (
            "u_i { x = -2, z = 0 } dudt_i { dx = 0, dz = 0 } M_i { 3 * dx, 0 }"
            "F_i { r + x - z, z - x^3 }",
            [("fold", FOLD), ("fold", -FOLD)],
        ),
        (
            "u { x = -2e-9 } F { 1e-15 * (r + 1e9 * x - (1e9 * x)^3) }",
            [("fold", FOLD), ("fold", -FOLD)],
        ),
        ("u_i { x = 0, y = 0 } F_i { r * x - x^3, r * y - y^3 }", [("branch", 0)]),
    ],
    ids=["corners", "undamped", "transcritical", "DAE", "tiny", "double"],
)
def test_bifurcations_of_awkward_models(text, expected):
    assert points(compiled(f"in {{ r = 0 }} {text}").branch("r", (-1, 1))) == expected


def test_a_given_start_may_be_unstable():
    model = compiled(CUBIC)
    middle = model.equilibria({"x": (-0.5, 0.5)})[0]
    branch = model.branch("r", (0, 1), u0=middle)
    assert (points(branch), branch.stable[0], branch.values[-1]) == ([("fold", FOLD)], False, 0)
    assert model.solve([1.0], {"r": FOLD}, u0=branch.points[0]).y[0] == pytest.approx(-(3**-0.5))


def test_totals_follow_the_input():
    model = compiled("""
        in_i { V = 2, dose = 1, k = 1 } u_i { a = dose, b = 0 }
        r { k * a - 2 * b } F_i { -r / V, r / 0.37 }
    """)
    for name, span in ("V", (0.1, 3)), ("dose", (1e-3, 1e3)), ("k", (0, 5)):
        branch = model.branch(name, span)
        V, dose, k = ({**model.params, name: branch.values}).values()
        assert branch["a"] == pytest.approx(V * dose / (V + 0.37 * k / 2), rel=1e-8)
        assert branch.stable.all() and branch.values[-1] == span[1]


def test_the_bratu_fold_on_a_fine_grid():
    branch = dl.compile(bratu.SOURCE, data={"n": bratu.CELLS}).branch("k", (3, 4))
    assert points(branch) == [("fold", bratu.FOLD)]
    assert branch.stable[0] and not branch.stable[-1]


@pytest.mark.slow
def test_a_fast_oscillation_is_seen_behind_many_slow_modes():
    n = 300
    model = dl.compile(
        """
        in { p = 0 }
        A_ij { (0..{{n}}, 0..{{n}}): -2, (1..{{n}}, 0..{{n-1}}): 1, (0..{{n-1}}, 1..{{n}}): 1 }
        u_i { (0:{{n}}): c = 0, x = 0, y = 0 }
        spread_i { A_ij * c_j }
        F_i { spread_i + x, (p - 0.4) * x - 50 * y, 50 * x + (p - 0.4) * y }
        """,
        data={"n": n},
    )
    assert points(model.branch("p", (0.2, 0.7))) == [("hopf", 0.4)]


def test_a_branch_that_ends_early_says_why():
    runaway = compiled("in { k = 1 } u { x = 0 } F { 1 - k * x }").branch("k", (1, -1))
    assert "grow without bound" in runaway.notes[0] and runaway["x"][-1] > 1e4
    jump = compiled("in { k = 1 } u { x = 0 } F { heaviside(k - 0.5) - x }").branch("k", (0, 1))
    assert "ends at k = 0.5" in jump.notes[0]


def test_ctrl_c_returns_what_is_done(monkeypatch):
    real = tracing.find_crossings

    def interrupted(tracer, here, there):
        if here.value > 4:
            raise KeyboardInterrupt
        return real(tracer, here, there)

    monkeypatch.setattr(tracing, "find_crossings", interrupted)
    branch = compiled(BRUSSELATOR).branch("b", (1, 5))
    assert points(branch) == [("hopf", 3.25)] and "interrupted" in branch.notes[0]
    assert 4 < branch.values[-1] < 4.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("rr", (0, 1)), "did you mean 'r'"),
        (("r", (1, 1)), "two different finite numbers"),
        (("r", (0, np.inf)), "two different finite numbers"),
        (("in", (0, 1)), "has 2 entries: choose one"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        compiled(CUBIC).branch(*arguments)


def test_a_curve_of_equilibria_has_no_branch():
    model = compiled("in { b = 2 } u_i { S = 0.9, I = 0.1 } F_i { -b * S * I, b * S * I - I }")
    with pytest.raises(ValueError, match="one of a curve"):
        model.branch("b", (1, 2))


def test_a_branch_prints_pickles_and_gives_a_table():
    branch = compiled(LORENZ).branch("rho", (0, 3))
    again = pickle.loads(pickle.dumps(branch))
    assert repr(again) == repr(branch) and "branch" in repr(branch).splitlines()[3]
    assert points(again.others[0]) == [("branch", 1)]
    assert repr(pickle.loads(pickle.dumps(branch.points))) == "[<Bifurcation: branch at 1>]"
    table = branch.to_dataframe()
    assert list(table) == ["rho", "x", "y", "z", "stable", "point"]
    assert table[table["point"] == "branch"]["rho"].item() == pytest.approx(1)


def test_the_diagram_dashes_what_is_unstable_and_draws_the_other_branch():
    ax = compiled("in { r = 0 } u { x = 0 } F { r * x + x^3 - x^5 }").branch("r", (-1, 1)).plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("r", "x")
    assert (len(lines(ax, "-")), len(lines(ax, "--"))) == (3, 2)
    for style, sign in ("-", -1), ("--", 1):
        for line in lines(ax, style):
            r, x = line.get_data()
            assert (sign * (r + 3 * x**2 - 5 * x**4) > -1e-7).all()


def test_the_diagram_shades_the_cycle_at_its_true_size():
    model = compiled("""
        in { p = 0 } u_i { x = 0, y = 0 } s { x^2 + y^2 } g { p + s - s^2 } twice { 2 * x }
        F_i { g * x - y, x + g * y }
    """)
    ax = model.branch("p", (-0.5, 0.5)).plot("twice")
    values, highs = lines(ax, "-")[-1].get_data()
    radii = [brentq(lambda r, p=p: p + r**2 - r**4, 0.5**0.5, 2) for p in values]
    assert highs == pytest.approx(2 * np.array(radii), rel=5e-3)
    assert values.min() < -0.2  # Beside this subcritical point, it lasts until -0.25.


def test_a_centre_that_becomes_a_saddle_is_no_hopf_point():
    hoop = compiled("in { g = 1 } u_i { x = 0, y = 0 } F_i { y, sin(x) * (g * cos(x) - 1) }")
    branch = hoop.branch("g", (0, 3))
    assert points(branch) == [("branch", 1)]
    (other,) = branch.others
    assert np.cos(other["x"]) * other.values == pytest.approx(1, abs=1e-7)


@pytest.mark.parametrize(
    ("source", "note"),
    [
        ("u { x = 0 } F { a * sin(t) - x }", "goes on changing with `t`"),
        ("u { x = 0 } F { a - x } stop { x - 1 } reset { 0 }", "has changed sign by a = 1"),
        ("u_i { x = 1, y = 0 } F_i { y - x + a * (t < 2), x - y }", "is held as at a = 0"),
        ("u { x = 1 } F { a - x^2 }", "it starts at a = 0.0002"),
    ],
)
def test_a_branch_says_what_it_leaves_out(source, note):
    (only,) = compiled("in { a = 0 } " + source).branch("a", (0, 2)).notes
    assert note in only
