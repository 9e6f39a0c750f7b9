"""Steady states against closed forms."""

import functools
import pickle
import warnings

import numpy as np
import pytest
from scipy.special import lambertw

import diffsl_lab as dl
from diffsl_lab.dynamics import jumps
from diffsl_lab.dynamics.derivatives import derivatives
from diffsl_lab.dynamics.equilibrium import pose_rest
from diffsl_lab.dynamics.rest import find_rest

compiled = functools.cache(dl.compile)

BINDING = """
    in_i { kon = 2, koff = 0.5, a0 = 1, b0 = 3 }
    u_i { a = a0, b = b0, c = 0 }
    r { kon * a * b - koff * c }
    bound { c / a0 }
    F_i { -r, -r, r }
"""
EPIDEMIC = """
    in_i { beta = 2, gamma = 1 }
    u_i { S = 0.99, I = 0.01, R = 0 }
    F_i { -beta * S * I, beta * S * I - gamma * I, gamma * I }
"""
BRUSSELATOR = "in { b = 3 } u_i { x = 1, y = 1 } F_i { 1 - (b + 1) * x + x*x*y, b * x - x*x*y }"
PAIR = "u_i { x = 1, y = 0 } dudt_i { dx = 0, dy = 0 }"
THERMOSTAT = """
    in { heat = 2 } power_i { heat, 0 } u { T = 18 }
    F { power[N] - 0.1 * (T - 10) } stop_i { T - 19, T - 21 } reset { T }
"""


def complex_of(kon, koff, a0, b0):
    half = (a0 + b0 + koff / kon) / 2
    return a0 * b0 / (half + np.sqrt(half**2 - a0 * b0))


def by_complex_step(function, values, name):
    return function(**{**values, name: values[name] * (1 + 1e-30j)}).imag / (1e-30 * values[name])


@pytest.mark.parametrize(
    "values",
    [
        {"kon": 2.0, "koff": 0.5, "a0": 1.0, "b0": 3.0},
        {"kon": 2e15, "koff": 0.5, "a0": 1e-15, "b0": 3e-15},
        {"kon": 1e3, "koff": 1e5, "a0": 1e-9, "b0": 1e3},
        {"kon": 1e-13, "koff": 1e-12, "a0": 1.0, "b0": 3.0},
    ],
    ids=["plain", "femtomolar", "scarce", "slow"],
)
def test_binding_has_the_closed_form_and_its_derivatives(values):
    rest = compiled(BINDING).steady_state(values)
    assert rest["c"] == pytest.approx(complex_of(**values), rel=1e-12, abs=0)
    assert rest["a"] + rest["c"] == pytest.approx(values["a0"], rel=1e-13, abs=0)
    for name in values:
        exact = by_complex_step(complex_of, values, name)
        assert rest.sensitivity("c", name) == pytest.approx(exact, rel=1e-9, abs=0)
    rate = values["kon"] * (rest["a"] + rest["b"]) + values["koff"]
    assert rest.eigenvalues == pytest.approx([-rate], rel=1e-10, abs=0)
    assert rest.stable


def test_any_tensor_is_read_and_differentiated():
    model = compiled(BINDING)
    rest = model.steady_state()
    assert rest["bound"] == pytest.approx(rest["c"])
    assert rest.sensitivity("bound", "a0") == pytest.approx(rest.sensitivity("c", "a0") - rest["c"])
    assert rest.sensitivity("u", "in").shape == (4, 3)
    with pytest.raises(KeyError, match="did you mean 'bound'"):
        rest["bond"]
    with pytest.raises(TypeError, match="no option for an equilibrium 'sensitivities'"):
        model.steady_state(sensitivities=True)


def test_a_given_start_sets_the_totals_and_a_solve_stays_there():
    model = compiled(BINDING)
    rest = model.steady_state(u0={"a": 2})
    assert rest["c"] == pytest.approx(complex_of(2, 0.5, 2, 3), rel=1e-12)
    assert rest.sensitivity("c", "a0") == 0
    assert model.solve([50.0], u0=rest).y[:, 0] == pytest.approx(rest.u, rel=1e-12)
    assert model.steady_state(u0=rest).u == pytest.approx(rest.u, rel=1e-14)


def test_the_derivative_of_a_given_start_is_chained():
    core = compiled(BINDING)._core
    first = find_rest(pose_rest(core, None, {}))
    second = find_rest(pose_rest(core, {"kon": 7.0}, {"u0": first.u}))
    chained = derivatives(second, [2], derivatives(first, [2]))
    values = {"kon": 7.0, "koff": 0.5, "a0": 1.0, "b0": 3.0}
    assert chained[2, 0] == pytest.approx(by_complex_step(complex_of, values, "a0"), rel=1e-12)


def test_an_equilibrium_prints_pickles_and_gives_a_table():
    rest = compiled(BINDING).steady_state()
    again = pickle.loads(pickle.dumps(rest))
    assert repr(again) == repr(rest)
    assert repr(rest).startswith("Stable node; eigenvalues: -4.924\nstate")
    assert again.sensitivity("c", "a0") == rest.sensitivity("c", "a0")
    assert rest.to_dataframe()["value"].to_dict() == dict(zip("abc", rest.u, strict=True))
    assert list(rest.to_dataframe(["bound", "c"]).index) == ["bound", "c"]


@pytest.mark.parametrize(
    "dynamics",
    ["F_i { -r / V, r / W }", "dudt_i { da = 0, db = 0 } M_i { V * da, W * db } F_i { -r, r }"],
    ids=["in F", "in M"],
)
def test_the_weights_of_a_total_may_be_inputs(dynamics):
    rest = compiled(
        f"in_i {{ V = 2, W = 0.37 }} u_i {{ a = 1, b = 0 }} r {{ a - 2 * b }} {dynamics}"
    ).steady_state()
    assert rest["b"] == pytest.approx(2 / 4.37, rel=1e-13)
    assert rest.sensitivity("b", "V") == pytest.approx(0.37 / 4.37**2, rel=1e-8)
    assert rest.eigenvalues == pytest.approx([-1 / 2 - 2 / 0.37])


def test_on_a_curve_of_equilibria_the_way_there_decides():
    def spared(beta, gamma, start=0.99):
        ratio = beta / gamma
        return -lambertw(-start * ratio * np.exp(-ratio * (start + 0.01))).real / ratio

    rest = compiled(EPIDEMIC).steady_state()
    assert rest.u == pytest.approx([spared(2, 1), 0, 1 - spared(2, 1)], rel=1e-7, abs=0)
    slope = (spared(2 + 1e-5, 1) - spared(2 - 1e-5, 1)) / 2e-5
    assert rest.sensitivity("S", "beta") == pytest.approx(slope, rel=1e-6)
    assert rest.eigenvalues == pytest.approx([0, 2 * spared(2, 1) - 1], rel=1e-6)
    assert (rest.kind, rest.stable) == ("degenerate", True)

    given = find_rest(pose_rest(rest._field.core, None, {"u0": [0.99, 0.01, 0]}))
    by_start = (spared(2, 1, 0.99 + 1e-5) - spared(2, 1, 0.99 - 1e-5)) / 2e-5
    chained = derivatives(given, [0], np.array([[1.0], [0], [0]]))
    assert chained[0, 0] == pytest.approx(slope + by_start, rel=1e-5)


def test_a_tiny_seed_grows_but_none_at_all_stays():
    model = compiled(EPIDEMIC)
    outbreak = model.steady_state(u0=[1, 1e-25, 0])
    assert outbreak["S"] == pytest.approx(-lambertw(-2 * np.exp(-2)).real / 2, rel=1e-5)
    healthy = model.steady_state(u0=[1, 0, 0])
    assert (list(healthy.u), healthy.stable) == ([1, 0, 0], False)
    assert "least disturbance" in healthy.notes[0]


@pytest.mark.parametrize(
    ("text", "state", "eigenvalues"),
    [
        ("u_i { x = 0, y = 0 } F_i { 1e6 * (y - x), 1e-12 * (1 - y) }", [1, 1], [-1e-12, -1e6]),
        ("u { x = -1 } F { (1e-10 + x * x) * (2 - x) }", [2], [-4]),
        ("u { x = 1 } F { -x * x * x }", [0], [0]),
        ("u { x = 1 + 1e-11 } F { (x - 1) * (3 - x) }", [3], [-2]),
        ("u { x = 1 } F { 2 + exp(-t) - x }", [2], [-1]),
        (
            "u_i { x = 1, y = 0 } F_i { heaviside(t - 5e3) * heaviside(5001 - t) - x, x }",
            [0, 2],
            [-1],
        ),
        (
            "u_i { a = 1, b = 0 } F_i { b - a, a - b } stop { t - 1e3 } reset_i { a + 2, b }",
            [1.5, 1.5],
            [-2],
        ),
        (f"{PAIR} M_i {{ dx, 0 }} F_i {{ 1 - y, x - 2*y*y*y - y }}", [3, 1], [-1 / 7]),
        (f"{PAIR} M_i {{ dx + dy, 0 }} F_i {{ 3 - y, y - 2 * x }}", [1.5, 3], [-2 / 3]),
    ],
    ids=[
        "slow mode",
        "bottleneck",
        "flat",
        "repelled",
        "fading",
        "late pulse",
        "dose",
        "DAE",
        "mass",
    ],
)
def test_the_motion_is_followed_to_its_end(text, state, eigenvalues):
    rest = compiled(text).steady_state()
    assert rest.u == pytest.approx(state, rel=1e-9, abs=1e-15)
    assert rest.eigenvalues == pytest.approx(eigenvalues, rel=1e-8, abs=0)


def test_stiff_kinetics_with_an_algebraic_tail():
    rest = compiled("""
        u_i { x = 1, y = 0, z = 0 }
        F_i { 1e4 * y * z - 0.04 * x, 0.04 * x - 1e4 * y * z - 3e7 * y * y, 3e7 * y * y }
    """).steady_state()
    assert rest.u == pytest.approx([0, 0, 1], abs=1e-11)


def test_the_last_mode_holds():
    rest = compiled(THERMOSTAT).steady_state({"heat": 1})
    assert (rest["T"], rest.sensitivity("T", "heat")) == pytest.approx((20, 10))


def test_a_relay_holds_its_set_point_while_the_rest_settles():
    rest = compiled("""
        in { wanted = 20 } u_i { T = 10, wall = 0 }
        F_i { 5 * (T < wanted) - 0.1 * (T - 10), 1e-6 * (T / 2 - wall) }
    """).steady_state()
    rest = pickle.loads(pickle.dumps(rest))
    assert rest.u == pytest.approx([20, 10], rel=1e-12)
    assert rest.sensitivity("u", "wanted") == pytest.approx([1, 0.5])
    assert rest.eigenvalues == pytest.approx([-1e-6]) and "held on a jump" in rest.notes[0]


@pytest.mark.parametrize(
    ("rate", "state", "slope"),
    [
        ("5 * (x < a + (t > 300)) - x", 2, 1),
        ("(5 + exp(-t)) * (x < a) - x", 1, 1),
        ("(5 - 4.5 * (t > 300)) * (x < a) - x", 0.5, 0),
    ],
    ids=["the set point moves", "the power fades", "it becomes too weak"],
)
def test_a_relay_comes_to_rest_in_a_model_that_reads_the_time(rate, state, slope):
    rest = compiled(f"in {{ a = 1 }} u {{ x = 0 }} F {{ {rate} }}").steady_state()
    assert (rest["x"], rest.sensitivity("x", "a")) == pytest.approx((state, slope), abs=1e-9)


CELLS = 250
ROD = """
    in { wanted = 2 }
    A_ij { (0..{{n}}, 0..{{n}}): -2, (1..{{n}}, 0..{{n-1}}): 1, (0..{{n-1}}, 1..{{n}}): 1 }
    u_i { (0:{{n}}): c = 0 }
    loss_i { 100 * A_ij * c_j }
    first_i { 1, (1:{{n}}): 0 }
    sensor { first_i * c_i }
    total { c_i }
"""
HEATED_END = "F_i { loss_i - c_i + 900 * first_i * (sensor < wanted) }"
LOSSES = 100 * (np.eye(CELLS, k=1) + np.eye(CELLS, k=-1)) - 201 * np.eye(CELLS)


@pytest.mark.parametrize("mass", [1, 4])
def test_a_relay_holds_the_end_of_a_long_rod(mass):
    weighed = "dudt_i { (0:{{n}}): dc = 0 } M_i { 4 * dc_i }" if mass > 1 else ""
    model = dl.compile(ROD + weighed + HEATED_END, data={"n": CELLS})
    rest, free = model.steady_state(), LOSSES[1:, 1:]
    shape = np.append(1, np.linalg.solve(free, -LOSSES[1:, 0]))
    assert rest.u == pytest.approx(2 * shape, rel=1e-9) and "held on a jump" in rest.notes[0]
    assert rest.sensitivity("c", "wanted") == pytest.approx(shape, rel=1e-9)
    assert rest.eigenvalues == pytest.approx(np.linalg.eigvalsh(free)[:-7:-1] / mass, rel=1e-8)


def test_a_relay_holds_the_mean_of_a_long_rod():
    heated = "F_i { loss_i - c_i + 9 * (total < {{n}} * wanted) }"
    shape = np.linalg.solve(LOSSES, np.ones(CELLS))
    rest = dl.compile(ROD + heated, data={"n": CELLS}).steady_state()
    assert rest.u == pytest.approx(2 * shape / shape.mean(), rel=1e-9) and rest.stable


def test_jumps_too_large_to_analyse_are_not_mistaken_for_motion(monkeypatch):
    monkeypatch.setattr(jumps, "_MOST_COUPLINGS", 0)
    with pytest.raises(dl.SolveError, match=r"hardly moved.*held on a jump") as caught:
        dl.compile(ROD + HEATED_END, data={"n": CELLS}).steady_state()
    assert caught.value.solution["c"][0, -1] == pytest.approx(2)


def test_dry_friction_stops_a_spring_short_of_the_middle():
    text = "in { f = 0.3 } u_i { x = 2, v = 0 } F_i { v, -x - f * sign(v) }"
    rest = compiled(text).steady_state()
    assert rest.u == pytest.approx([-(2 - 6 * 0.3), 0], abs=1e-6)  # Each swing loses 2 f.
    assert rest.sensitivity("x", "f") == pytest.approx(6, rel=1e-5)


def test_a_weakly_damped_focus_is_no_oscillation():
    rest = compiled(BRUSSELATOR).steady_state({"b": 1.999})
    assert rest.u == pytest.approx([1, 1.999], rel=1e-13)
    assert (rest.kind, rest.eigenvalues[0].real) == ("focus", pytest.approx(-5e-4))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (BRUSSELATOR, r"it oscillates\. `y` swings between 0\.85.* period of 7\.15"),
        ("u_i { x = 1, y = 0 } F_i { y, -x }", r"it oscillates.* period of 6\.283"),
        ("u_i { x = 1, y = 0 } F_i { -x, 1e-9 }", r"it drifts\. `y`.* rises by 1e-09"),
        ("u { x = 1 } F { sin(t) - x }", r"forced in time.* period of 6\.283"),
        ("u { x = 1 } F { t - x }", "forced in time"),
        ("u { x = 1 } F { x * x }", r"t = (1|0\.9999).*blows up"),
        ("u { x = 1 } F { -x } stop { x - 0.5 }", r"`stop` ends the solve first, at t = 0\.693"),
        (THERMOSTAT, "events keep firing"),
    ],
    ids=["cycle", "centre", "drift", "forcing", "ramp", "blow-up", "stop", "events"],
)
def test_a_model_that_does_not_rest_says_why(text, reason):
    with pytest.raises(dl.SolveError, match=reason) as caught:
        compiled(text).steady_state(max_steps=200_000)
    assert len(caught.value.solution.t)


@pytest.mark.parametrize("steps", [1, 50])
@pytest.mark.parametrize("rate", ["-x", "exp(-t) - x"])
def test_too_few_steps_are_not_blamed_on_the_model(rate, steps):
    with pytest.raises(dl.SolveError, match=r"within `max_steps`.*aise `max_steps`") as caught:
        compiled(f"u {{ x = 1 }} F {{ {rate} }}").steady_state(max_steps=steps)
    assert "drifts" not in str(caught.value)


@pytest.mark.parametrize("rates", ["a * sin(t) + y - x, x - y", "y - x - a * x, x - y"])
def test_an_input_that_would_end_the_rest_has_no_derivative(rates):
    rest = compiled(f"in {{ a = 0 }} u_i {{ x = 1, y = 0 }} F_i {{ {rates} }}").steady_state()
    assert rest.u == pytest.approx([0.5, 0.5])
    with pytest.raises(ValueError, match="no derivative by 'a'"):
        rest.sensitivity("x", "a")


def test_absent_states_that_feed_each_other_leave_the_derivatives_alone():
    text = "in { k = 2 } u_i { x = 0, gene = 0, protein = 0 } F_i { k - x, 0, gene }"
    assert compiled(text).steady_state().sensitivity("u", "k") == pytest.approx([1, 0, 0])


def test_a_large_insulated_rod_keeps_its_heat():
    n = 2000
    text = """
        in { heat = 1 }
        A_ij { (0..{{n}}, 0..{{n}}): -2, (1..{{n}}, 0..{{n-1}}): 1, (0..{{n-1}}, 1..{{n}}): 1,
               (0, 0): -1, ({{n-1}}, {{n-1}}): -1 }
        shape_i { (0:{{n}}): {{shape}} }
        u_i { c = heat * shape_i }
        F_i { {{n * n}} * A_ij * c_j }
    """
    with warnings.catch_warnings(action="ignore", category=dl.ModelWarning):
        rest = dl.compile(text, data={"n": n, "shape": np.linspace(0, 1, n)}).steady_state()
    assert rest.u == pytest.approx(0.5, rel=1e-9)
    assert rest.sensitivity("c", "heat") == pytest.approx(0.5, rel=1e-9)
    modes = -((2 * n * np.sin(np.arange(1, 7) * np.pi / (2 * n))) ** 2)
    assert rest.eigenvalues == pytest.approx(modes, rel=1e-8)


def test_a_pulse_or_a_step_of_size_zero_has_a_derivative():
    rest = compiled("""
        in_i { pulse = 0, step = 0 } u_i { x = 1, y = 0, z = 1 }
        F_i { y - x + pulse * (t > 500) * (t < 502), x - y, step * (t > 7000) - z }
    """).steady_state()
    assert rest.sensitivity("x", "pulse") == pytest.approx(1, rel=1e-7)
    assert rest.sensitivity("z", "step") == pytest.approx(1, rel=1e-12)


def test_critical_damping_is_a_node():
    model = compiled("in { w = 1 } u_i { x = 1, y = 1 } F_i { y, -w * w * x - 2 * w * y }")
    assert {model.steady_state({"w": w}).kind for w in (0.1, 0.2, 0.4, 0.8)} == {"node"}


def test_an_output_that_goes_on_changing_gets_a_note():
    rest = compiled("u { x = 2 } F { 1 - x } out_i { y = x * t }").steady_state()
    assert "an output goes on changing with `t`" in rest.notes[0]


def test_an_end_that_magnifies_errors_is_followed_more_closely():
    # x all but blows up before y has gone: 1/x = 1/x0 - 1 + y throughout.
    model = compiled("in { x0 = 0.99999 } u_i { x = x0, y = 1 } F_i { x * x * y, -y }")
    rest = model.steady_state()
    assert rest["x"] == pytest.approx(99999, rel=1e-6)
    assert "still moved it by" in model.steady_state({"x0": 1 - 1e-7}).notes[0]


def test_it_starts_another_model_by_name():
    rest = compiled(BINDING).steady_state()
    other = dl.compile("u_i { c = 0, extra = 7, b = 0, a = 0 } F_i { -c, -extra, -b, -a }")
    assert other.solve([0], u0=rest).y[:, 0].tolist() == [rest["c"], 7, rest["b"], rest["a"]]
    with pytest.raises(ValueError, match="no state 'a'"):
        compiled(EPIDEMIC).solve(1, u0=rest)
