"""Fits, against closed forms, linear regression and their own intervals' promise."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import diffsl_lab as dl

ORAL = """
in_i { ka = 1.1, cl = 4, vc = 25, q = 7, vp = 60, dose = 100 }
u_i { gut = dose, central = 0, tissue = 0, clock = 0 }
flow { q * (central / vc - tissue / vp) }
F_i { -ka * gut, ka * gut - cl * central / vc - flow, flow, 1 }
stop { clock - 12 }
reset_i { gut + dose, central, tissue, 0 }
out { conc = central / vc }
"""
TRUTH = {"ka": 1.1, "cl": 4, "vc": 25, "q": 7, "vp": 60}
START = {"ka": 2, "cl": 2, "vc": 40, "q": 3, "vp": 30}
SAMPLES = np.add.outer([0, 12, 24, 36], [0.25, 0.5, 1, 2, 3, 5, 8, 12]).ravel()
LINE = "in_i { a = 1, b = 1 } u { x = a } slope { b } F { b } out_i { y = x, 2 * x }"
T = np.array([3, 0, 1, 1, 5, 2, 4, 4.0])
Y = 2 - 0.7 * T + np.random.default_rng(0).normal(0, 0.1, len(T))


@pytest.fixture(scope="module")
def oral():
    return dl.compile(ORAL)


@pytest.fixture(scope="module")
def line():
    return dl.compile(LINE)


def concentrations(times, ka, cl, vc, q, vp):
    """Add up the doses, each by the matrix exponential."""
    rates = np.array([[-ka, 0, 0], [ka, -(cl + q) / vc, q / vp], [0, q / vc, -q / vp]])
    doses = [[linalg.expm(rates * (t - at))[1, 0] for at in np.arange(0, t, 12)] for t in times]
    return 100 / vc * np.array([sum(each) for each in doses])


def test_repeated_doses_recover_their_inputs(oral):
    exact = concentrations(SAMPLES, **TRUTH)
    fit = oral.fit(SAMPLES, {"conc": exact}, START, free=TRUTH, log=True, rtol=1e-9)
    assert fit.success and not fit.notes
    assert fit.params == pytest.approx({**TRUTH, "dose": 100}, rel=1e-5)


def test_intervals_cover_the_truth_as_often_as_they_promise(oral):
    exact, covered = concentrations(SAMPLES, **TRUTH), []
    for seed in range(200):
        noisy = exact * np.random.default_rng(seed).normal(1, 0.02, len(exact))
        fit = oral.fit(SAMPLES, {"conc": noisy}, START, free=TRUTH, log=True, weights=exact**-2)
        covered.append([low < TRUTH[name] < high for name, (low, high) in fit.intervals.items()])
    # The share of 200 has a standard deviation of 0.015; these bounds lie near three of them.
    assert (np.mean(covered, axis=0) >= 0.905).all() and (np.mean(covered, axis=0) <= 0.99).all()
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def test_a_straight_line_agrees_with_linear_regression(line):
    fit, known = line.fit(T, {"y": Y}, level=0.9), stats.linregress(T, Y)
    assert fit.params == pytest.approx({"a": known.intercept, "b": known.slope}, rel=1e-6)
    assert fit.stderr == pytest.approx({"a": known.intercept_stderr, "b": known.stderr}, rel=1e-6)
    assert fit.intervals["b"] == pytest.approx(stats.t.interval(0.9, 6, known.slope, known.stderr))
    assert fit.correlation[0, 1] == pytest.approx(-T.mean() / np.sqrt((T**2).mean()))
    assert_allclose(fit.residuals["y"], Y - known.intercept - known.slope * T, atol=1e-6)
    assert fit.to_dataframe().loc["b", "stderr"] == fit.stderr["b"]
    assert pickle.loads(pickle.dumps(fit)).params == fit.params


def test_weights_and_gaps_agree_with_polyfit(line):
    weights, gappy = np.array([1, 4, 0, 2, 9, 1, 3, np.nan]), np.append(Y[:-1], np.nan)
    fit, used = line.fit(T, {"y": gappy}, weights={"y": weights}), weights > 0
    best, covariance = np.polyfit(T[used], Y[used], 1, w=np.sqrt(weights[used]), cov=True)
    assert_allclose([fit.params["b"], fit.params["a"]], best, rtol=1e-6)
    assert_allclose(fit.covariance[::-1, ::-1], covariance, rtol=1e-5)
    assert fit.dof == 4 and np.isnan(fit.residuals["y"][~used]).all()


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_units_of_the_data_do_not_matter(line, unit):
    fit = line.fit(T, {"y": unit * Y}, [unit, unit], atol=1e-9 * unit)
    assert fit.params["b"] == pytest.approx(unit * np.polyfit(T, Y, 1)[0], rel=1e-6, abs=0)


@pytest.mark.parametrize(
    "data",
    [
        lambda: (T, {"x": Y}),
        lambda: (T, {"2*x": 2 * Y}),
        lambda: (T, {"out[1]": list(2 * Y)}),
        lambda: (T, [Y, np.full(8, np.nan)]),
        lambda: (T, pd.Series(Y, name="y")),
        lambda: (T, {"t": T, "y": [f" {y} " for y in Y]}),
        lambda: ("hour", pd.DataFrame({"\ufeffhour": T, " y ": Y, "Unnamed: 2": np.nan})),
        lambda: ("t", pd.DataFrame({"y": Y}, pd.Index(T, name="t"))),
        lambda: ((table := pd.DataFrame({"hour": T, "y": Y}))["hour"], table),
        lambda: ([*T, 9, None], {"y": pd.array([*Y, pd.NA, None], "Float64")}),
        lambda: ([*T, 9, 9], {"y": [*Y, "NA", None]}),
    ],
)
def test_data_in_any_form_gives_the_same_fit(line, data):
    assert line.fit(*data()).params["b"] == pytest.approx(np.polyfit(T, Y, 1)[0], rel=1e-6)


def test_any_tensor_can_be_observed_and_time_may_run_backwards(line):
    fit = line.fit([-2, -1, -3], {"slope": [3, None, 3], "y": [None, 2, -4]})
    assert fit.params == pytest.approx({"a": 5, "b": 3})


@pytest.mark.parametrize(
    ("csv", "message"),
    [
        ("t,y (mg/L)\n0,1\n1,2", r"column 'y \(mg/L\)' names no output.*did you mean 'y'"),
        ("t,Y\n0,1\n1,2", "column 'Y' names no output.*did you mean 'y'"),
        ("t,y,subject\n0,1,A\n1,2,B", "column 'subject' names no output"),
        ("t,y\n0,1\n1,<LOQ", "column 'y' has '<LOQ' in row 1"),
        ('t,y\n0,"1,5"\n1,2', "column 'y' has '1,5' in row 0.*decimal"),
        ("t,y\nh,mg\n1,2", "column 't' has 'h' in row 0"),
        ("t,y\n0,1\n,2", "row 1 has a value for 'y', but t is nan"),
        ("t,y\n0,1\n1,inf", "column 'y' is infinite in row 1"),
        ("t,y\n-1,1\n1,2", "t = -1, before t0 = 0"),
        ("t;y\n0;1", "no column 't'"),
        ("t,y\n0,\n1,", "nothing to fit"),
    ],
)
def test_bad_data_gets_a_message_that_names_the_column(line, csv, message):
    with pytest.raises(ValueError, match=message):
        line.fit("t", pd.read_csv(io.StringIO(csv)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observed": {"y": Y[1:]}}, r"'y' has shape \(7,\), but 8 times"),
        ({"t": pd.to_timedelta(T, "h")}, "dates or durations"),
        ({"free": ["aa"]}, "did you mean 'a'"),
        ({"free": []}, "no input is free"),
        ({"weights": -np.ones(8)}, "weight of 'y' in row 0 is -1"),
        ({"weights": {"x": 2}}, "no observed column 'x'"),
        ({"bounds": {"a": (2, None)}}, "'a' starts at 1, outside its bounds"),
        ({"bounds": {"a": (3, 0)}}, "leave no room"),
        ({"params": {"b": -1}, "log": ["b"]}, "'b' starts at -1"),
        ({"level": 95}, "level must lie between 0 and 1"),
    ],
)
def test_bad_options_are_refused_by_name(line, options, message):
    with pytest.raises(ValueError, match=message):
        line.fit(**{"t": T, "observed": {"y": Y}, **options})


def test_a_bound_holds_and_is_reported(line):
    with pytest.warns(dl.ModelWarning, match="on a bound of `b`"):
        fit = line.fit(T, {"y": Y}, bounds={"b": (0, None)})
    assert fit.success and fit.params == pytest.approx({"a": Y.mean(), "b": 0}, abs=1e-6)
    assert fit.intervals["b"][0] == 0


def test_a_trial_that_fails_does_not_end_the_fit():
    model, times = dl.compile("in { k = 0.5 } u { x = 1 } F { k * x * x }"), np.linspace(0, 1, 9)
    fit = model.fit(times, {"x": 1 / (1 - 0.95 * times)}, log=True)
    assert fit._failures > 0
    assert fit.success and fit.params["k"] == pytest.approx(0.95, rel=1e-4)
    with pytest.raises(dl.SolveError, match="cannot start"):
        model.fit(times, {"x": times}, {"k": 2})


def test_a_fit_held_back_by_failures_says_that_it_did_not_converge():
    model = dl.compile("in { b = 1 } u { x = 0 } F { b } stop { x - 10 }")
    with pytest.warns(dl.ModelWarning, match="did not converge.*failed"):
        assert not model.fit(T, {"x": 3 * T}).success


def test_inputs_that_the_data_cannot_tell_apart_are_named():
    model = dl.compile(
        "in_i { a = 1, b = 2, c = 1, idle = 1 } u_i { x = c, z = 0 } F_i { -a * b * x, idle }"
    )
    data = 3 * np.exp(-T / 2) + (Y - 2 + 0.7 * T) / 10
    with pytest.warns(dl.ModelWarning) as caught:
        fit = model.fit(T, {"x": data})
    assert "depends on `idle`" in str(caught[0].message)
    assert "cannot tell `a` and `b` apart" in str(caught[1].message)
    assert [np.isinf(error) for error in fit.stderr.values()] == [True, True, False, True]
    reduced = model.fit(T, {"x": data}, free=["a", "c"])
    assert fit.intervals["c"] == pytest.approx(reduced.intervals["c"], rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_estimates_do_not_drift_where_the_data_are_blind(oral, seed):
    noisy = concentrations(SAMPLES, **TRUTH) * np.random.default_rng(seed).normal(1, 0.05, 32)
    with pytest.warns(dl.ModelWarning, match="cannot tell .* and `dose` apart"):
        fit = oral.fit(SAMPLES, {"conc": noisy}, START, log=True)
    assert fit.success and 30 < fit.params["dose"] < 300
    assert fit.rss == pytest.approx(oral.fit(SAMPLES, {"conc": noisy}, free=TRUTH).rss, rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_estimates_do_not_drift_under_an_error_model(oral, seed):
    noisy = concentrations(SAMPLES, **TRUTH) * np.random.default_rng(seed).normal(1, 0.05, 32)
    with pytest.warns(dl.ModelWarning, match="cannot tell .* and `dose` apart"):
        fit = oral.fit(SAMPLES, {"conc": noisy}, START, log=True, error="log")
    assert fit.success and 30 < fit.params["dose"] < 300


def test_inputs_that_are_barely_told_apart_are_named(line):
    with pytest.warns(dl.ModelWarning, match="hardly tell `a` and `b` apart"):
        line.fit([100, 100.1, 100.2, 100.3], {"y": [5.1, 4.8, 5.2, 4.95]})


def test_too_few_observations_give_no_intervals(line):
    with pytest.warns(dl.ModelWarning, match="too few observations"):
        fit = line.fit([1, 2], {"y": [3, 5]})
    assert fit.success and np.isnan(fit.intervals["a"]).all()
    assert fit.plot().get_ylabel() == "y"


def test_table_and_plot(line):
    fit = line.fit(T, {"y": Y})
    for shown in (repr(fit), fit._repr_html_()):
        assert "95% interval" in shown and f"{fit.params['b']:.6g}" in shown
    top, bottom = fit.plot().figure.axes
    assert_allclose(top.get_lines()[0].get_xydata(), np.c_[T, Y])
    assert_allclose(bottom.get_lines()[1].get_ydata(), fit.residuals["y"] / fit.sigma)
    band = top.collections[0].get_paths()[0].vertices
    assert_allclose(np.unique(band[band[:, 0] == 0, 1]), fit.intervals["a"])
