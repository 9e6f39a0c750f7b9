"""Error models, against likelihoods written with SciPy, and against simulated studies."""

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from numpy.testing import assert_allclose
from scipy import optimize, stats

import diffsl_lab as dl
from diffsl_lab.fitting.noise import Measurements

T = np.tile([0.25, 0.5, 1, 2, 4, 6, 8, 12, 18, 24], 4)
TRUTH = {"ka": 1.2, "cl": 3.0, "v": 20.0}
START = {"ka": 2.5, "cl": 1.5, "v": 35}
SIZES = {"additive": (0.2,), "proportional": (0.25,), "combined": (0.1, 0.15), "log": (0.3,)}


@pytest.fixture(scope="module")
def oral():
    return dl.compile("""
        in_i { ka = 1.2, cl = 3, v = 20 }
        u_i { gut = 100, central = 0 }
        F_i { -ka * gut, ka * gut - cl / v * central }
        out { conc = central / v }
    """)


def law(error, ka, cl, v, *sizes):
    mean = 100 * ka / (v * ka - cl) * (np.exp(-cl / v * T) - np.exp(-ka * T))
    if error == "log":
        return stats.lognorm(sizes[0], scale=mean)
    a, b = {"additive": (*sizes, 0), "proportional": (0, *sizes)}.get(error, sizes)
    return stats.norm(mean, np.hypot(a, b * mean))


def sample(error, seed):
    return law(error, *TRUTH.values(), *SIZES[error]).rvs(random_state=seed)


def censored(values, low, high):
    return [f"<{low}" if x < low else f"> {high}" if x > high else x for x in values]


@pytest.mark.parametrize("limits", [(-np.inf, np.inf), (0.5, 4.0)])
@pytest.mark.parametrize("error", SIZES)
def test_the_fit_is_the_maximum_of_the_likelihood(oral, error, limits):
    data, (low, high) = sample(error, 1), limits

    def nllh(logs):
        own = law(error, *np.exp(logs))
        tails = [own.logcdf(low), own.logsf(high)]
        return -np.select([data < low, data > high], tails, own.logpdf(data)).sum()

    known = optimize.minimize(nllh, np.log([*TRUTH.values(), *SIZES[error]]))
    fit = oral.fit(T, {"conc": censored(data, *limits)}, START, error=error, rtol=1e-8)
    assert fit.success and fit.nllh == pytest.approx(known.fun, abs=1e-5)
    assert fit.aic == pytest.approx(2 * known.fun + 2 * len(known.x), abs=1e-4)
    assert_allclose(list(fit.params.values()), np.exp(known.x[:3]), rtol=1e-3)
    sizes = np.exp(known.x[3:]) * (40 / 37) ** 0.5
    assert_allclose(list(fit.noise["conc"].values()), sizes, rtol=5e-3, atol=1e-3)
    assert (np.isnan(fit.residuals["conc"]) == ((data < low) | (data > high))).all()
    marks = {line.get_label(): len(line.get_xdata()) for line in fit.plot().get_lines()}
    assert marks.get("below a limit", 0) == (data < low).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "limit"), [*((error, -np.inf) for error in SIZES), ("additive", 0.6), ("log", 0.6)]
)
def test_estimates_are_unbiased_and_intervals_cover(oral, error, limit):
    errors, covered, studies = [], [], 400
    for seed in range(studies):
        data = {"conc": censored(sample(error, seed), limit, np.inf)}
        fit = oral.fit(T, data, START, error=error, log=True)
        errors.append([np.log(fit.params[name] / x) for name, x in TRUTH.items()])
        covered.append([low < TRUTH[name] < high for name, (low, high) in fit.intervals.items()])
    # Three standard errors of the simulation, and for the bias a twentieth of one study's.
    assert (abs(np.mean(errors, 0)) < (3 / studies**0.5 + 0.05) * np.std(errors, 0)).all()
    assert np.mean(covered, 0) == pytest.approx(0.95, abs=3 * (0.95 * 0.05 / studies) ** 0.5)


def test_additive_errors_in_one_column_are_least_squares(oral):
    data, weights = {"conc": sample("additive", 0)}, 1 + T
    plain, fit = (oral.fit(T, data, weights=weights, error=e) for e in (None, "additive"))
    for name in ("params", "stderr", "nllh", "aic", "sigma", "rss", "dof"):
        assert getattr(fit, name) == pytest.approx(getattr(plain, name), rel=1e-4)


def test_each_column_has_its_own_noise(oral):
    gut = 100 * np.exp(-1.2 * T) + np.random.default_rng(0).normal(0, 3, len(T))
    fit = oral.fit(T, {"conc": sample("log", 0), "gut": gut}, START, error={"conc": "log"})
    assert fit.noise == {
        "conc": {"log": pytest.approx(0.3, rel=0.3)},
        "gut": {"additive": pytest.approx(3, rel=0.3)},
    }
    assert fit.params == pytest.approx(TRUTH, rel=0.15)


@pytest.mark.parametrize("error", SIZES)
def test_exact_data_are_fitted_exactly(oral, error):
    fit = oral.fit(T, {"conc": law("additive", *TRUTH.values(), 1).mean()}, START, error=error)
    assert fit.success and fit.params == pytest.approx(TRUTH, rel=1e-4)


@pytest.mark.parametrize("error", ["proportional", "log", "combined"])
def test_a_sample_before_the_dose_does_no_harm(oral, error):
    t, data = [0, 0, *T], list(sample(error, 1))
    known = oral.fit(T, {"conc": data}, error=error).params
    assert oral.fit(t, {"conc": [0, 0, *data]}, error=error).params == pytest.approx(known, 1e-4)
    if error != "combined":
        with pytest.warns(dl.ModelWarning, match="1 of its values are not 0 where the prediction"):
            oral.fit(t, {"conc": [0.1, "<0.1", *data]}, error=error)


@pytest.mark.parametrize(
    ("first", "error", "message"),
    [
        ("<0.5", None, "has '<0.5' in row 0: such a limit needs a model of the noise"),
        ("BLQ", "log", "has 'BLQ' in row 0.*as `<0.5`"),
        (0, "log", '"log" errors, but holds 0'),
        (1, "relative", "error must be 'additive' or"),
        (1, {"cnc": "log"}, "in error, there is no observed column 'cnc'"),
    ],
)
def test_data_that_contradict_the_error_model_are_refused(oral, first, error, message):
    with pytest.raises(ValueError, match=message):
        oral.fit(T, {"conc": [first, *sample("log", 0)[1:]]}, error=error)


@pytest.mark.parametrize("expected", [False, True])
@pytest.mark.parametrize(("laplace", "side"), [(True, 0), (False, 0), (False, -1), (False, 1)])
@pytest.mark.parametrize("base", [0, 1, np.log(10)])
def test_working_residuals_have_the_slopes_of_the_likelihood(base, laplace, side, expected):
    mean, scale = np.array([0.2, 1.9, 2.3, 9]), np.array([0.3, 1, 0.05, 2])
    data = Measurements(*(np.full(4, x) for x in (2.0, base, laplace, side)))
    terms, h = data.terms(mean, scale, expected=expected), 1e-6
    by_mean = (data.terms(mean + h, scale).nllh - data.terms(mean - h, scale).nllh) / (2 * h)
    by_scale = (data.terms(mean, scale + h).nllh - data.terms(mean, scale - h).nllh) / (2 * h)
    assert_allclose([terms.by_mean, terms.by_scale], [by_mean, by_scale], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("before", "shown"), [("", ["warning"]), ("warnings.simplefilter('ignore')", ["table"])]
)
def test_a_note_shows_once_under_a_cell(oral, before, shown):
    shell = InteractiveShell.instance()
    shell.push({"oral": oral, "t": T, "data": {"conc": sample("additive", 0)}})
    cell = f"""
import warnings
places = []
with warnings.catch_warnings(action="always"):
    warnings.showwarning = lambda *_: places.append("warning")
    {before}
    fit = oral.fit(t, data, {{"v": 30}}, bounds={{"v": (25, 99)}})
places += ["table"] * ("on a bound" in fit._repr_html_())
"""
    assert shell.run_cell(cell).success and shell.user_ns["places"] == shown
    assert shell.run_cell(
        "assert 'on a bound' in fit._repr_html_() and 'bound' in str(fit)"
    ).success
