"""Rates that change abruptly with a state: a reagent that runs out, and a contact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import wrightomega

import diffsl_lab as dl
from diffsl_lab.solver.host.workspace import Workspace
from diffsl_lab.solver.methods.bdf import Bdf

ELIMINATION = "in_i { rate = 1, km = 1e-4, dose = 1000 } u { c = dose } F { -rate * c / (km + c) }"


def eliminated(t, km, dose, rate=1.0):
    """The closed form of Michaelis-Menten elimination (Schnell & Mendoza 1997)."""
    return km * wrightomega(np.log(dose / km) + (dose - rate * t) / km)


@pytest.fixture(scope="module")
def elimination():
    return dl.compile(ELIMINATION)


@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize(("km", "dose"), [(1e-6, 1), (1e-4, 1000), (1e-2, 700), (1, 300)])
def test_saturated_elimination_ends_at_zero(elimination, km, dose, rtol):
    t = np.linspace(0, 2.1 * dose, 12)
    sol = elimination.solve(t, {"km": km, "dose": dose}, rtol=rtol, atol=1e-3 * rtol)
    assert_allclose(sol["c"], eliminated(t, km, dose), rtol=0, atol=20 * rtol * dose)
    assert_allclose(sol["c"][t > 1.2 * dose], 0, atol=1e-2 * rtol)


def test_the_explicit_method_does_not_leap_the_pole_either(elimination):
    t = np.array([0, 500, 1001, 1010])
    sol = elimination.solve(t, {"km": 1e-2}, method="tsit5")
    assert_allclose(sol["c"], eliminated(t, 1e-2, 1000), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("equation", "direction"),
    [
        ("dudt { dc = 0 } M { 2 * dc } F { -2 * c / (1e-4 + c) }", 1),
        ("dudt { dc = 0 } M { -dc } F { c / (1e-4 + c) }", 1),
        ("F { c / (1e-4 + c) }", -1),
    ],
)
def test_the_signs_of_the_mass_and_of_time_count(equation, direction):
    t = np.array([0, 500, 1500, 2000])
    sol = dl.compile("u { c = 1000 } " + equation).solve(direction * t)
    assert_allclose(sol["c"], eliminated(t, 1e-4, 1000), rtol=1e-5, atol=1e-7)


def test_each_dose_is_eliminated_in_turn():
    model = dl.compile("""
        u_i { c = 100, clock = 0 } F_i { -c / (1e-4 + c), 1 }
        stop { clock - 150 } reset_i { c + 100, 0 }
    """)
    sol = model.solve([50, 140, 200, 290, 350, 440])
    assert_allclose(sol["c"], eliminated(np.array([50, 140] * 3), 1e-4, 100), rtol=1e-5, atol=1e-7)


def test_derivatives_vanish_with_the_drug(elimination):
    t, km = np.array([400.0, 900, 1500, 2000]), 1e-4
    c = eliminated(t, km, 1000)
    by_rate, by_dose = -t * c / (km + c), c / (km + c) * (km + 1000) / 1000
    sol = elimination.solve(t, sensitivities=True)
    assert_allclose(sol.sensitivity("c", "rate"), by_rate, rtol=1e-5, atol=1e-6)
    assert_allclose(sol.sensitivity("c", "dose"), by_dose, rtol=1e-5, atol=1e-6)
    _, gradient = elimination.gradient(t, lambda y: (y.sum(), np.ones_like(y)))
    assert_allclose(gradient[[0, 2]], [by_rate.sum(), by_dose.sum()], rtol=1e-5)


@pytest.mark.parametrize("k", [1e4, 1e7, 1e10])
@pytest.mark.parametrize("rtol", [1e-3, 1e-6])
def test_a_titration_passes_its_end_point(k, rtol):
    model = dl.compile("""
        in { k = 1 } u_i { acid = 1, base = 0 } r { k * acid * base } F_i { -r, 1 - r }
    """)
    sol = model.solve([3], {"k": k}, rtol=rtol, atol=1e-3 * rtol)
    assert_allclose(sol.y[:, -1], [0, 2], rtol=10 * rtol, atol=0.05 * rtol)


def test_a_state_that_is_put_back_to_zero_is_named(elimination):
    """With `km` below `atol`, the pole lies within the error that a step may make."""
    sol = elimination.solve([2000], {"km": 1e-9}, atol=1e-3)
    assert abs(sol["c"][0]) < 1e-2
    assert any("`c` strayed below zero" in note for note in sol.notes)


@pytest.mark.parametrize("method", ["bdf", "tsit5"])
@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("u_i { x = 1, v = 0 } F_i { v, -x }", np.cos),
        ("u { x = 0 } F { 1 - 2 * t }", lambda t: t - t * t),
        ("u { x = 1 } F { -x - 1 }", lambda t: 2 * np.exp(-t) - 1),
        (
            "u_i { x = 0, " + ", ".join(f"y{i} = 0" for i in range(6)) + " } "
            "F_i { " + ", ".join(f"y{i}" for i in range(6)) + ", -5040 }",
            lambda t: -(t**7),
        ),
        ("u { x = 1 } F { -abs(sign(x)) }", lambda t: 1 - t),
        ("u { x = -1e-3 } F { x }", lambda t: -1e-3 * np.exp(t)),
    ],
)
def test_states_that_may_be_negative_are_left_alone(text, exact, method):
    t = np.linspace(0, 4, 9)
    sol = dl.compile(text).solve(t, method=method, rtol=1e-8, atol=1e-12)
    assert_allclose(sol["x"], exact(t), rtol=1e-5, atol=1e-6)
    assert not sol.notes


@pytest.mark.parametrize("method", ["bdf", "tsit5"])
def test_a_state_below_its_tolerance_may_drive_a_large_one_through_zero(method):
    circuit = dl.compile("in { peak = 1 } u_i { q = 0, i = peak } F_i { -i, q / 1e-12 }")
    for peak in np.geomspace(1e-4, 3e-2, 30):
        sol = circuit.solve([2e-5], [peak], method=method)
        assert_allclose(sol["i"], peak * np.cos(20), rtol=0, atol=2e-3 * peak)
    sol = dl.compile("u_i { x = 0, y = 1 } F_i { -y, x }").solve([9], atol=[1, 1e-9], method=method)
    assert_allclose(sol["y"], np.cos(9), rtol=1e-3)


def test_noise_in_an_empty_gut_is_no_licence_to_leap():
    model = dl.compile("""
        in { ka = 1 } u_i { gut = 1000, c = 0 } F_i { -ka * gut, ka * gut - c / (1e-4 + c) }
    """)
    for ka in np.geomspace(0.03, 30, 100):
        assert_allclose(model.solve([2000], [ka]).y, 0, atol=1e-7)


@pytest.mark.parametrize("rtol", [1e-8, 1e-10])
def test_a_stiff_floor_is_met_to_the_tolerance(rtol):
    """The truth is taken in pieces: free fall in closed form, and the smooth contact by SciPy."""
    g, k, damping, end = 9.81, 1e6, 0.05, 2.5

    def contact(_, y):
        return [y[1], -g - k * y[0] * (1 - damping * y[1])]

    def leaves(_, y):
        return y[0]

    leaves.terminal, leaves.direction = True, 1
    t, x, v = 0.0, 1.0, 0.0
    while t + (flight := (v + np.sqrt(v * v + 2 * g * x)) / g) < end:
        bounce = solve_ivp(
            contact, (0, 1), [0, v - g * flight], "DOP853", events=leaves, rtol=1e-13, atol=1e-15
        )
        t, x, v = t + flight + bounce.t[-1], 0.0, bounce.y[1, -1]
    model = dl.compile(f"""
        u_i {{ x = 1, v = 0 }} F_i {{ v, -{g} + {k} * max(-x, 0) * (1 - {damping} * v) }}
    """)
    sol = model.solve([end], rtol=rtol, atol=1e-3 * rtol)
    assert_allclose(sol["x"], (v - g * (end - t) / 2) * (end - t), rtol=0, atol=100 * rtol)


LIMITER = """
    in_i { gain = 1e8, top = 1 } u { v = 0 }
    F { 3 * cos(t) - gain * max(v - top, 0) + gain * max(-1 - v, 0) }
"""
LIMITER_TIMES = np.array([1.0, 2, 4, 5.5, 7, 8.5])
LIMITED = np.clip(3 * np.sin(LIMITER_TIMES) + np.array([0, -2, -2, 2, 2, -2]), -1, 1)
"""Between the limits, the state follows the sine from the limit that it last left."""


@pytest.mark.parametrize("gain", [1e6, 1e8, 1e10])
@pytest.mark.parametrize("rtol", [1e-4, 1e-5, 1e-6, 1e-8])
def test_a_stiff_limiter_does_not_make_the_steps_chatter(gain, rtol):
    sol = dl.compile(LIMITER).solve(LIMITER_TIMES, {"gain": gain}, rtol=rtol, atol=1e-3 * rtol)
    assert_allclose(sol["v"], LIMITED, rtol=0, atol=100 * rtol + 10 / gain)
    assert sol.stats.steps < 2000


@pytest.mark.parametrize("gain", [1e6, 1e8, 1e10])
@pytest.mark.parametrize("rtol", [1e-3, 1e-4, 1e-6, 1e-8])
def test_a_diode_lets_go_of_its_capacitor_in_time(gain, rtol):
    model = dl.compile("""
        in_i { gain = 1e8, tau = 20 } u { v = 0 }
        F { gain * max(sin(t) - v, 0) - v / tau }
    """)
    for tau in np.linspace(5, 40, 50):
        release = np.pi / 2 + np.arctan(1 / tau)
        exact = np.sin(release) * np.exp((release - 5) / tau)
        sol = model.solve([5 + 4 * np.pi], [gain, tau], rtol=rtol, atol=1e-3 * rtol)
        assert_allclose(sol["v"], exact, rtol=0, atol=30 * rtol + 1 / gain)


def test_derivatives_pass_through_a_stiff_limiter():
    model, by_top = dl.compile(LIMITER), np.array([1, 1, 0, 0, 1, 1])
    sol = model.solve(LIMITER_TIMES, sensitivities=["top"])
    assert_allclose(sol.sensitivity("v", "top"), by_top, atol=1e-4)
    weights = np.arange(1.0, 7)
    _, gradient = model.gradient(LIMITER_TIMES, lambda y: (y[0] @ weights, weights[None]))
    assert_allclose(gradient[1], by_top @ weights, rtol=1e-4)


def test_many_limiters_engage_at_their_own_times():
    tops = np.linspace(0.2, 2.5, 60)
    text = """
        top_i { {{tops}} } u_i { (0:60): v = 0 }
        F_i { 3 * cos(t) - 1e8 * max(v_i - top_i, 0) }
    """
    sol = dl.compile(text, data={"tops": tops}).solve([1.5, 3])
    assert_allclose(sol.y, np.c_[tops, tops + 3 * (np.sin(3) - 1)], rtol=0, atol=2e-4)
    assert sol.stats.steps < 5000


def test_a_nan_is_still_traced_after_a_limiter():
    model = dl.compile("""
        u_i { v = 0, w = 5, z = 0 } F_i { 3 * cos(t) - 1e8 * max(v - 1, 0), -1, sqrt(w) }
    """)
    with pytest.raises(dl.SolveError, match=r"sqrt\(-.*\) = nan"):
        model.solve([10])


def test_the_full_iteration_resumes_after_asking_for_memory(monkeypatch):
    """Past its kink the constraint needs other pivots, and so larger factors."""
    model = dl.compile("""
        u_i { (0:10): v = 0, (10:20): a = 0, (20:30): b = 0 }
        dudt_i { (0:10): dv = 0, (10:20): da = 0, (20:30): db = 0 } M_i { dv_i, (10:30): 0 }
        F_i { 3 * cos(t) - 1e8 * max(v_i - 1, 0), min(a_i, 1) + b_i - 2 * t, a_i - b_i }
    """)
    serve, iterations = Workspace.serve, []

    def spy(ws, status):
        iterations.append(Bdf.at(ws.run.stepper.own.address).corrector.resume_at)
        return serve(ws, status)

    monkeypatch.setattr(Workspace, "serve", spy)
    first, again = (model.solve([1.5, 3], rtol=1e-4, atol=1e-7) for _ in range(2))
    assert any(iterations)
    assert_allclose(first.y[::10], [[1, 3 * np.sin(3) - 2], [2, 5], [2, 5]], rtol=2e-3)
    assert np.array_equal(first.y, again.y)


@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("k", [0.7, 1, 3.3])
def test_derivatives_jump_at_a_kink_in_a_constraint(k, rtol):
    model = dl.compile("""
        in { k = 1 } u_i { x = 0, a = 0 } dudt_i { dx = 0, da = 0 } M_i { dx, 0 }
        F_i { a, min(a, 1) + a - 2 * k * t }
    """)
    t, options = np.linspace(0.013, 3, 50), {"rtol": rtol, "atol": 1e-3 * rtol}
    exact = np.where(k * t < 1, [t * t / 2, t], [t * t - 0.5 / k**2, 2 * t])
    sol = model.solve(t, [k], sensitivities=True, **options)
    assert_allclose([sol.sensitivity(name, "k") for name in "xa"], exact, rtol=0, atol=10 * rtol)
    _, gradient = model.gradient(t, lambda y: (y.sum(), np.ones_like(y)), [k], **options)
    assert_allclose(gradient, exact.sum(), rtol=10 * rtol)
