"""Doses and changes, and the derivatives through them, against closed forms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffsl_lab as dl

TIGHT = {"rtol": 1e-10, "atol": 1e-12}
INPUTS = "in_i { k = 0.3, dose = 100, delay = 0.7, span = 2.5, f = 0.8, v = 4 } scaled { dose * v }"
FORMS = {
    "plain": "u { x = 0 } F { -k * x }",
    "mass": "u { x = 0 } dudt { dx = 0 } M { v * dx } F { -k * v * x }",
    "constrained": "u_i { x = 0, z = 0 } dudt_i { dx = 0, dz = 0 } M_i { v * dx, 0 }"
    " F_i { -z, z - k * v * x } out { x }",
}
DOSES = [
    {"t": 0, "to": "x", "amount": "dose", "fraction": "f", "every": 6, "count": 2},
    {"t": 1, "to": "x", "amount": "scaled", "lag": "delay", "duration": "span"},
    {"t": 2, "to": "x", "amount": 50, "duration": 3},
    {"t": 5.3, "to": "x", "amount": 20, "lag": "delay"},
]
T = np.array([0, 0.5, 1.9, 3, 4.6, 5.5, 7, 9])


@pytest.fixture(scope="module")
def plain():
    return dl.compile(INPUTS + FORMS["plain"])


def exact(p, t=T):
    """The sum of each dose's own response."""
    k, dose, delay, span, f, v = p

    def bolus(at, amount):
        return np.where(t > at, amount * np.exp(-k * (t - at)), 0)

    def infusion(at, amount, length):
        given = np.clip(t - at, 0, length)
        return (
            amount
            / length
            / k
            * -np.expm1(-k * given)
            * np.exp(-k * np.maximum(t - at - length, 0))
        )

    pills = bolus(0, dose * f) + bolus(6, dose * f) + bolus(5.3 + delay, 20)
    return pills + infusion(1 + delay, dose * v, span) + infusion(2, 50, 3)


def slopes(function, p):
    steps = 1e-6 * np.eye(len(p))
    return np.array([(function(p + step) - function(p - step)) / 2e-6 for step in steps])


def assert_derivatives(model, t, truth, **options):
    p = np.array(list(model.params.values()))
    sol = model.solve(t, sensitivities=True, **options, **TIGHT)
    assert_allclose(sol.y[0], truth(p), rtol=1e-7, atol=1e-9)
    assert_allclose(sol.sens[:, 0], slopes(truth, p), rtol=1e-5, atol=1e-5)
    weights = np.cos(np.arange(len(t)))
    _, grad = model.gradient(t, lambda y: (y[0] @ weights, weights), **options, **TIGHT)
    assert_allclose(grad, slopes(truth, p) @ weights, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "form, method", [("plain", "bdf"), ("plain", "tsit5"), ("mass", "bdf"), ("constrained", "bdf")]
)
def test_doses_and_their_derivatives(form, method):
    assert_derivatives(dl.compile(INPUTS + FORMS[form]), T, exact, doses=DOSES, method=method)


def test_a_changed_input_no_longer_counts(plain):
    t = np.array([1.0, 3, 5, 7])

    def truth(p):
        decayed = p[0] * np.minimum(t, 2) + 0.1 * np.maximum(t - 2, 0)
        later = np.where(t > 4, 10 * p[5] * np.exp(-0.1 * (t - 4)), 0)
        return p[1] * p[5] * np.exp(-decayed) + later

    changes = [{"t": 3, "dose": 10}, {"t": 2, "k": 0.1}]
    doses = {"t": [0, 4], "amount": "scaled"}
    assert_derivatives(plain, t, truth, doses=doses, changes=changes)


def test_tensors_follow_the_changes():
    model = dl.compile("in { k = 1 } u { x = k } rate { k * x } F { -rate }")
    changes = {"t": [0, 1], "k": [2, 3]}
    sol = model.solve([0, 1, 2], changes=changes, sensitivities=True, **TIGHT)
    assert_allclose(sol["rate"], [4, 4 * np.exp(-2), 6 * np.exp(-5)], 1e-7)
    assert_array_equal(sol.sensitivity("rate", "k"), 0)
    steps = model.solve(2, changes=changes)
    assert steps["k"][steps.t == 1].tolist() == [2, 3]


def test_a_lag_of_zero_has_its_derivative(plain):
    doses = {"t": 0, "amount": 1, "lag": "delay"}
    sol = plain.solve([2], {"delay": 0}, doses=doses, sensitivities=["delay"], **TIGHT)
    assert_allclose([sol.y[0, 0], sol.sens[0, 0, 0]], np.exp(-0.6) * np.array([1, 0.3]), 1e-7)


def test_an_output_at_a_dose_sees_the_state_before_it(plain):
    doses = {"t": 0, "amount": 1, "every": 0.1, "count": 100}
    sol = plain.solve(np.arange(101) / 10, {"k": 0}, doses=doses)
    assert_allclose(sol.y[0], np.arange(101), atol=1e-9)
    steps = plain.solve(1, {"k": 0}, doses={"t": [0, 0.5, 0.5], "amount": [1, 2, 4]})
    assert steps.y[0, steps.t == 0].tolist() == [0, 1]
    assert steps.y[0, steps.t == 0.5].tolist() == [1, 7]


def test_doses_at_a_unix_time_are_given_whole(plain):
    t0 = 1.7e9
    doses = {"t": [t0 + 1, t0 + 1.0001, t0 + 2], "amount": [1, 10, 100], "duration": [0, 0, 1e-3]}
    sol = plain.solve([t0 + 3], {"k": 0}, t0=t0, doses=doses)
    assert_allclose(sol.y[0], 111, 1e-6)


def test_a_dose_before_the_start_gets_a_note(plain):
    doses = {"t": [-1, -1], "amount": [5, 4], "duration": [0, 2]}
    sol = plain.solve([2], {"k": 0}, doses=doses)
    assert_allclose(sol.y[0], 2, 1e-6)
    assert "2 doses start before t0" in sol.notes[0]
    with pytest.warns(dl.ModelWarning, match="before t0"):
        plain.gradient([2], lambda y: (y.sum(), np.ones_like(y)), doses=doses)


def test_doses_and_events_work_together():
    model = dl.compile("""
        in_i { k = 1, dose = 2 } u_i { x = 0, count = 0 } F_i { -k * x, 0 }
        stop { x - 0.5 } reset_i { x, count + t } out { count }
    """)

    def truth(p):
        return np.array([1 + np.log(2 * (0.7 * np.exp(-p[0] / 5) + p[1])) / p[0]])

    doses = {"t": 1, "to": "x", "amount": "dose"}
    assert_derivatives(model, [5], truth, doses=doses, t0=0.8, u0={"x": 0.7})


def test_a_solution_with_doses_can_be_stored_and_read_anywhere(plain):
    sol = pickle.loads(pickle.dumps(plain.solve(9, doses=DOSES, **TIGHT)))
    assert_allclose(sol(T)[0], exact(list(plain.params.values())), rtol=1e-7)


def test_the_work_is_linear_in_the_doses(plain):
    few, many = (
        plain.solve([count], doses={"t": 0, "amount": 1, "every": 1, "count": count}).stats
        for count in (100, 1000)
    )
    assert many.rhs_calls <= 11 * few.rhs_calls


def test_a_sweep_takes_one_table_or_one_for_each_run(plain):
    table = {"delay": [0.7, 0.1, 1.2], "span": [2.5, 1, -1]}
    runs = plain.sweep(T, table, doses=DOSES, sensitivities=["delay"])
    for run in (0, 1):
        sol = plain.solve(T, runs.table[run], doses=DOSES, sensitivities=["delay"])
        assert_array_equal(runs.y[run], sol.y)
        assert_array_equal(runs.sens[run], sol.sens)
    assert "`span`, which is -1" in runs.reasons[2]

    each = [{"t": [0], "amount": [1]}, [], [{"t": 1, "amount": 3}]]
    runs = plain.sweep([2], {"k": [0, 0, 0]}, doses=each)
    assert_allclose(runs["x"][:, 0], [1, 0, 3])
    subjects = {"ID": ["b", "a", "b"], "TIME": [0, 0, 1], "AMT": [1, 2, 4]}
    assert_allclose(plain.sweep([2], {"k": [0, 0]}, doses=subjects)["x"][:, 0], [5, 2])
    with pytest.raises(ValueError, match="3 tables, but there are 2 runs"):
        plain.sweep([2], {"k": [0, 0]}, doses=each)


def test_a_sweep_to_a_final_time_shows_each_peak(plain):
    runs = plain.sweep(
        48, {"k": [5, 9], "delay": [0, 0.013]}, doses={"t": 0.1, "amount": 100, "lag": "delay"}
    )
    assert_allclose(runs["x"].max(axis=1), 100, 1e-6)
