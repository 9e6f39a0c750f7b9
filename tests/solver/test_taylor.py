"""The Taylor method: its recurrences against mpmath, and its answers against closed forms."""

import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

import diffsl_lab as dl
from diffsl_lab.kernels.partials import PARTIALS
from diffsl_lab.runtime.linking import SERIES, SETUP
from diffsl_lab.solver.sizes import padded
from diffsl_lab.solver.system import HIGHEST_ORDER
from random_models.generator import RandomModel

slow = pytest.mark.slow

KEPLER = """
in { e = 0.5 }
u_i { x = 1 - e, y = 0, vx = 0, vy = sqrt((1 + e) / (1 - e)) }
pull { -(x^2 + y^2)^-1.5 }
F_i { vx, vy, pull * x, pull * y }
"""
SWING = "u_i { x = 1, v = 0, y = 0 }"

# Each reads alike in Python, where a = 0.3 + sin(t) / 2 and b = exp(-t) vary, and k does not.
PLAIN = "exp expm1 log log10 log1p sqrt sin cos tan sinh cosh tanh sigmoid erf".split()
INVERSES = [f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "tanh")]
FORMULAS = [
    *(f"{name}(a)" for name in PLAIN + INVERSES),
    *("a + b", "a - b", "-a", "a * b", "a * a", "a / b", "k / a", "a / k", "t * a", "k * t"),
    *("(k * (a - b)) * b", "(b - a) * (-b)", "arccosh(1 + b)", "hypot(a, b)", "arctan2(a, b)"),
    *("a**7", "a**-3", "a**-1.5", "a**2.5", "a**0.3", "a**k", "k**a", "a**b", "(-a)**-12"),
    *("abs(-a)", "copysign(a, -b)", "min(a, b)", "max(a, b)", "floor(b) + ceil(b) * a"),
    "a % (b / 7)",
]


def series_of(model, t, order):
    """Return the coefficients, as [order, state]."""
    compiled = model._core.compiled
    linked, stride = compiled.link([("rhs", "value"), SERIES]), padded(compiled.n_states)
    frame, x, y = (
        np.zeros(linked.frame_size),
        np.zeros(4 + 2 * stride),
        np.empty((order + 2, stride)),
    )
    frame[linked.slots.params :][: compiled.n_params] = model._core.defaults
    x[0], x[4 : 4 + compiled.n_states] = order, model.y0()
    for entry in (SETUP, SERIES):
        linked.call(entry, frame, t, x, y)
    return y[: order + 1, : compiled.n_states]


@pytest.fixture(scope="module")
def every_series():
    source = f"""
    in {{ k = 1.7 }}
    u_i {{ a = 0.3 + sin(0.25) / 2, b = exp(-0.25), (2:{2 + len(FORMULAS)}): integrals = 0 }}
    F_i {{ cos(t) / 2, -b, {", ".join(FORMULAS)} }}
    """
    model = dl.compile(source.replace("arctan2", "atan2"))
    return {order: series_of(model, 0.25, order) for order in (2, 3, 12, HIGHEST_ORDER)}


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_recurrence_gives_the_coefficients_that_mpmath_finds(every_series, formula):
    names = vars(mpmath) | {name: getattr(mpmath, name.replace("arc", "a")) for name in INVERSES}
    names |= {"arccosh": mpmath.acosh, "arctan2": mpmath.atan2, "k": mpmath.mpf(1.7)}
    names |= {"copysign": lambda x, y: abs(x) * mpmath.sign(y)}

    def function(t):
        return eval(formula, names, {"t": t, "a": 0.3 + mpmath.sin(t) / 2, "b": mpmath.exp(-t)})

    with mpmath.workdps(30):
        exact = np.array(mpmath.taylor(function, 0.25, 11), float) / np.arange(1, 13)
    got = every_series[12][1:, 2 + FORMULAS.index(formula)]
    # Those of an entire function fall so fast that they keep only their absolute accuracy.
    assert_allclose(got, exact, rtol=1e-11, atol=1e-13)


def test_every_operation_is_among_those_formulas():
    operators = {"add", "sub", "neg", "mul", "fma", "div", "pow", "select", "interp"}
    assert all(f"{name}(" in " ".join(FORMULAS) for name in PARTIALS.keys() - operators)


def test_a_coefficient_does_not_depend_on_the_order(every_series):
    for order, series in every_series.items():
        assert np.array_equal(series, every_series[HIGHEST_ORDER][: order + 1])
    decay = [(-1) ** k * math.exp(-0.25) / math.factorial(k) for k in range(HIGHEST_ORDER + 1)]
    assert_allclose(every_series[HIGHEST_ORDER][:, 1], decay, rtol=1e-14)


def solve(source, t, tolerance, method="taylor", **options):
    options = {"rtol": tolerance, "atol": tolerance} | options
    sol = dl.compile(source).solve(t, method=method, **options)
    assert list(sol.stats.methods) == ["taylor"]
    return sol


def kepler(t, e=0.5):
    anomaly = t.copy()
    for _ in range(60):
        anomaly = t + e * np.sin(anomaly)
    return np.array([np.cos(anomaly) - e, np.sqrt(1 - e * e) * np.sin(anomaly)])


@pytest.mark.parametrize("digits", range(3, 15))
@pytest.mark.parametrize("direction", [1, -1])
def test_the_error_follows_the_tolerance_between_steps_too(digits, direction):
    t, tolerance = direction * np.linspace(0, 2 * np.pi, 200), 10.0**-digits
    sol = solve(KEPLER, t, tolerance)
    assert np.abs(sol.y[:2] - kepler(t)).max() < max(5 * tolerance, 2e-13)
    assert sol.stats.steps < 30


@pytest.mark.parametrize("method", ["taylor", "auto"])
def test_energy_is_kept_over_a_thousand_orbits(method):
    x, y, vx, vy = solve(KEPLER, np.linspace(0, 2000 * np.pi, 1001), 1e-14, method).y
    assert_allclose((vx**2 + vy**2) / 2 - 1 / np.hypot(x, y), -0.5, rtol=1e-11)
    assert_allclose(y, 0, atol=1e-7)  # An error in the energy adds up in the phase.


def test_the_steps_do_not_depend_on_the_output_times():
    few, many = (solve(KEPLER, t, 1e-8) for t in ([20], np.linspace(0, 20, 500)))
    assert few.stats == many.stats
    assert np.array_equal(few.y[:, -1], many.y[:, -1])


def dips(t):
    """Integrate |cos(t) - 0.95|, whose kinks come in close pairs."""
    kinks = [2 * np.pi * i + side * np.arccos(0.95) for i in range(6) for side in (-1, 1)]
    edges = ([0, *(kink for kink in kinks if 0 < kink < end), end] for end in t)
    return [np.abs(np.diff(np.sin(each) - 0.95 * np.array(each))).sum() for each in edges]


def bump(t):
    return [quad(lambda s: (4 * s * (1 - s)) ** 32, 0, end, epsabs=1e-14)[0] for end in t]


AWKWARD = {
    "a high power": ("u { 0 } F { t^20 }", 2, lambda t: t**21 / 21),
    "a product that vanishes to every order used": (
        "a { (4 * t * (1 - t))^4 } b { a^4 } u { 0 } F { b^2 }",
        1,
        bump,
    ),
    "a polynomial": ("u { 1 } F { -sqrt(u) }", 1.99, lambda t: (1 - t / 2) ** 2),
    "a constant": ("u { 1 } F { 0 }", 1e6, np.ones_like),
    "an odd series": ("u { 0 } F { 1 + u * u }", 1.5, np.tan),
    "a series with gaps": ("u { 1 } F { t^4 * u }", 1.5, lambda t: np.exp(t**5 / 5)),
    "rest until a switch": (
        "u { 0 } F { heaviside(t - 50) - u }",
        60,
        lambda t: -np.expm1(np.minimum(50 - t, 0)),
    ),
    "a narrow pulse": (
        "u { 0 } F { exp(-((t - 50) / 0.01)^2) }",
        99,
        lambda t: 0.01 * np.sqrt(np.pi) * (t > 50),
    ),
    "a steep front": (
        "u_i { x = 0, y = 0 } F_i { 1, tanh(1e4 * (x - 1)) }",
        3.1,
        lambda t: abs(t - 1) - 1,
    ),
    "a table of time": (
        "X_i { 0, 1, 2 } Y_i { 0, 1, 0 } u { 0 } F { interp1d(X_i, Y_i, t) }",
        3,
        lambda t: np.where(t < 1, t * t / 2, 1 - np.maximum(2 - t, 0) ** 2 / 2),
    ),
    "a sawtooth": ("u { 0 } F { t % 1 }", 7.7, lambda t: t // 1 / 2 + (t % 1) ** 2 / 2),
    "a root that leaves zero": (
        "u { 0 } F { t^0.1 + sqrt(t) }",
        2,
        lambda t: t**1.1 / 1.1 + t**1.5 / 1.5,
    ),
    "a root that ends at zero": (
        "u { 0 } F { sqrt(1 - t) }",
        1,
        lambda t: (1 - (1 - t) ** 1.5) / 1.5,
    ),
    "a root that stays at zero": (
        "u_i { x = 0, y = 1 } F_i { sqrt(x), x^1.5 + x^y - y }",
        5,
        lambda t: np.exp(-t),
    ),
    "a power through zero": (
        "in { n = 3 } u_i { x = -1, y = 0 } F_i { 1, x^n }",
        5,
        lambda t: ((t - 1) ** 4 - 1) / 4,
    ),
    "kinks under a root": (SWING + "F_i { v, -x, sqrt((x - 0.95)^2) }", 30, dips),
    "kinks under a power": (SWING + "F_i { v, -x, ((x - 0.95)^2)^(2 / 4 + y * 0) }", 30, dips),
    "kinks in a hypotenuse": (SWING + "F_i { v, -x, hypot(x - 0.95, 0) }", 30, dips),
    "coefficients that overflow": (
        "u { 1e290 } F { -1000 * u } out { u / 1e290 }",
        0.01,
        lambda t: np.exp(-1000 * t),
    ),
    "femtoseconds": (
        "u_i { v = 0, x = 1 } F_i { -1e15 * x, 1e15 * v }",
        2e-14,
        lambda t: np.cos(1e15 * t),
    ),
    "aeons": (
        "u_i { v = 0, x = 1 } F_i { -1e-30 * x, 1e-30 * v }",
        2e31,
        lambda t: np.cos(1e-30 * t),
    ),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_a_series_that_misleads_does_no_harm(case):
    source, end, exact = AWKWARD[case]
    t = np.linspace(0, end, 38)[1:]
    for tolerance in (1e-4, 1e-10):
        sol = solve(source, t, tolerance)
        assert_allclose(sol.y[-1], exact(t), rtol=10 * tolerance, atol=10 * tolerance)
        assert sol.stats.steps < 1000
        assert not sol.notes


def test_each_state_has_its_own_tolerance():
    source = "u_i { x = 1e-30, v = 0, z = 1e30 } F_i { v, -x, -z / 100 }"
    t = np.linspace(0, 20, 9)
    sol = solve(source, t, 1e-9, atol={"x": 1e-40, "v": 1e-40})
    assert_allclose(sol["x"], 1e-30 * np.cos(t), atol=1e-38)
    assert_allclose(sol["z"], 1e30 * np.exp(-t / 100), rtol=1e-9)


def test_events_are_found_on_the_series():
    ball = "u_i { h = 1, v = 0 } F_i { v, -2 } stop { h } reset_i { 0, -0.5 * v }"
    assert_allclose([event.t for event in solve(ball, [2.6], 1e-8).events], [1, 2, 2.5])
    grazing = solve(SWING + "F_i { v, -x, 0 } stop { x + 0.9999 }", [10], 1e-10)
    assert grazing.t[-1] == pytest.approx(np.arccos(-0.9999), rel=1e-8)


def test_doses_infusions_and_changes():
    doses = [{"t": 1, "to": "c", "amount": 2}, {"t": 2, "to": "c", "amount": 6, "duration": 2}]
    source, changes = "in { k = 1 } u { c = 0 } F { -k * c }", [{"t": 5, "k": 2}]
    at_4 = 2 * np.exp(-3) + 3 * -np.expm1(-2)
    sol = solve(source, [3, 4, 6], 1e-11, doses=doses, changes=changes)
    assert_allclose(sol.y[0], [2 * np.exp(-2) - 3 * np.expm1(-1), at_4, at_4 * np.exp(-3)], 1e-10)


@pytest.mark.parametrize(
    ("rate", "said", "when"),
    [
        ("u * u", "blows up", 1),
        ("1 / (1 - t)", "singularity", 1),
        ("log(u) - 1", "not finite", 0.596347362),
    ],
)
def test_a_solution_that_ends_says_why(rate, said, when):
    with pytest.raises(dl.SolveError, match=said) as caught:
        solve(f"u {{ 1 }} F {{ {rate} }}", 2, 1e-9)
    assert caught.value.solution.t[-1] == pytest.approx(when, rel=1e-7)


def test_stiffness_is_noted_or_ends_the_solve_or_changes_the_method():
    model = dl.compile("in { k = 1e6 } u { 1 } F { -k * (u - cos(t)) - sin(t) }")
    assert "stiff" in model.solve([20], [1e3], method="taylor").notes[0]
    with pytest.raises(dl.SolveError, match=r'stiff.*method="bdf"'):
        model.solve([20], method="taylor")
    sol = model.solve([20], method="auto", rtol=1e-8)
    assert sol.y[0, 0] == pytest.approx(np.cos(20), abs=1e-7)
    assert sol.stats.methods["taylor"] < 30 < sol.stats.methods["bdf"]


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("u { 1 } F { -abs(u) }", {}),
        ("in { k = 1 } u { 1 } F { -k * u }", {"sensitivities": True}),
        pytest.param("u { 1 } F { -u * heaviside(u + 1) }", {}, marks=slow),
        pytest.param("u { 1 } dudt { 0 } M { 2 * dudt } F { -2 * u }", {}, marks=slow),
        pytest.param("u_i { (0:10000): 1 } F_i { -u_i }", {}, marks=slow),
    ],
    ids=["a kink", "sensitivities", "a condition on a state", "a mass matrix", "many states"],
)
def test_what_has_no_series_goes_to_vern9(source, options):
    sol = dl.compile(source).solve([1], method="taylor", **options)
    assert list(sol.stats.methods) == ["vern9"]
    assert sol.y[0, 0] == pytest.approx(np.exp(-1), rel=1e-6)


def test_the_bits_do_not_depend_on_the_tier_or_on_earlier_solves():
    model = dl.compile(KEPLER)
    first = model.solve(20, method="taylor", rtol=1e-9).y
    model.solve(-3, [0.9], method="taylor", rtol=1e-14)
    for program in model._core.solver._pool._programs.values():
        program.account(math.inf)
    assert np.array_equal(model.solve(20, method="taylor", rtol=1e-9).y, first)


def test_a_number_of_the_model_may_be_any_exponent():
    """A whole one is multiplied out, so its value must be part of what names the code."""
    for exponent in (5, 6, 6.5):
        assert solve(f"u {{ 0 }} F {{ t^{exponent} }}", [1], 1e-9).y == pytest.approx(
            1 / (exponent + 1)
        )


@slow
@pytest.mark.filterwarnings("ignore::diffsl_lab.ModelWarning")
@pytest.mark.parametrize("seed", range(40))
def test_random_models_agree_with_vern9(seed):
    drawn = RandomModel(seed, smooth=True)
    drawn.add_states()
    drawn.add_vector("push", drawn.state_sizes, gaps=False)
    drawn.lines.append("F_i { 0.3 * push_i - u_i - u_i * u_i * u_i }")
    model, t = dl.compile(drawn.source, data=drawn.data), np.linspace(0, 2, 9)
    ours, theirs = (model.solve(t, method=m, rtol=1e-11, atol=1e-11) for m in ("taylor", "vern9"))
    assert_allclose(ours.y, theirs.y, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-9])
def test_auto_leaves_it_once_a_saturated_rate_has_run_out(rtol):
    model = dl.compile("in { km = 1 } u { 1 } F { -u / (km + u) }")
    for km in 10.0 ** -np.arange(4, 14):
        sol = model.solve([0.5, 3], [km], method="auto", rtol=rtol, atol=1e-3 * rtol)
        assert_allclose(sol.y[0], [0.5 + km * np.log(2), 0], atol=10 * rtol)
        assert sol.stats.methods["taylor"] < 300


def test_auto_leaves_it_at_a_diode():
    diode = dl.compile("u { 0 } F { 1 - exp((u - 1) / 1e-4) }")
    sol = diode.solve([3], method="auto", rtol=1e-3, atol=1e-6, max_steps=3000)
    assert sol.y[0, 0] == pytest.approx(1, rel=1e-3)
