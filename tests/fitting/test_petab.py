"""A PEtab problem of our own, against its closed form and SciPy's densities."""

import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import diffsl_lab as dl
from diffsl_lab.dynamics import rest
from diffsl_lab.fitting import experiments
from diffsl_lab.importing.sbml.library import libsbml

FOLDER = Path(__file__).with_name("isomers")
DATA = pd.read_csv(FOLDER / "measurements.tsv", sep="\t").fillna("")
NAMES = ["k_off", "k_dark", "k_bright", "cis_0", "spike", "gain", "spread"]
NOMINAL = np.array([np.log10(0.4), np.log(0.1), np.log10(2), 3, 1.5, np.log10(1.3), np.log10(0.05)])
AWAY = NOMINAL + np.array([0.1, -0.2, 0.15, 0.3, -0.2, 0.05, 0.2])


@pytest.fixture(scope="module")
def problem():
    return dl.load_petab(FOLDER / "problem.yaml")


@pytest.fixture
def edited(tmp_path):
    def load(name, old, new):
        path = shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True) / name
        text = path.read_text(encoding="utf-8")
        assert old in text
        path.write_text(text.replace(old, new, 1), encoding="utf-8")
        return dl.load_petab(tmp_path / "problem.yaml")

    return load


def simulations(x):
    k_off, k_on = 10 ** x[0], {"dark": np.exp(x[1]), "dim": 0.7, "bright": 10 ** x[2]}

    def after(cis, trans, condition, t):
        rate = k_on[condition] + k_off
        end = (cis + trans) * k_off / rate
        now = end + (cis - end) * np.exp(-rate * t)
        return now, cis + trans - now

    for name, before, condition, t, *_ in DATA.to_numpy():
        cis, trans = after(x[3], 0.5, before, np.inf) if before else (x[3], 0.5)
        cis, trans = after(cis, x[4] if condition == "bright" else trans, condition, t)
        signal = 0.2 + (10 ** x[5] if before else 1) * cis
        yield {"signal": signal, "share": trans / (cis + trans), "amount": 2 * trans}[name]


def known_nllh(x):
    y, data, names = np.array([*simulations(x)]), DATA.measurement, DATA.observableId
    scale = pd.to_numeric(DATA.noiseParameters, errors="coerce") * np.log(10)
    densities = {
        "signal": stats.norm.logpdf(data, y, np.hypot(0.02, 10 ** x[6] * y)),
        "share": stats.loglaplace.logpdf(data, 1 / scale, scale=y),
        "amount": stats.lognorm.logpdf(data, 0.05, scale=y),
    }
    return -sum(each[names == name].sum() for name, each in densities.items())


def slopes(function, x, h=1e-6):
    return [(function(x + step) - function(x - step)) / (2 * h) for step in h * np.eye(len(x))]


def test_parameters_are_on_their_own_scales(problem):
    assert problem.names == NAMES
    assert_allclose(problem.nominal, NOMINAL)
    assert_allclose(
        problem.bounds[:4], [[-2, 1], np.log([0.01, 10]), [-1, np.log10(30)], [0.1, 10]]
    )


def test_simulations_follow_conditions_preequilibration_and_steady_states(problem):
    assert_allclose(problem.simulate().simulation, [*simulations(NOMINAL)], rtol=1e-6)
    table = problem.simulate(dict(zip(NAMES, AWAY, strict=True)))
    assert_allclose(table.simulation, [*simulations(AWAY)], rtol=1e-6)
    assert list(table) == [name.replace("measurement", "simulation") for name in DATA]


@pytest.mark.parametrize("few_inputs", [0, 100], ids=["adjoint", "forward"])
def test_the_likelihood_and_its_gradient_are_those_of_the_closed_form(
    problem, few_inputs, monkeypatch
):
    monkeypatch.setattr(experiments, "_FEW_INPUTS", few_inputs)
    monkeypatch.setattr(experiments, "_TAPES_AT_ONCE", 1)
    nllh, gradient = pickle.loads(pickle.dumps(problem)).objective(AWAY, rtol=1e-10)
    assert nllh == pytest.approx(known_nllh(AWAY), rel=1e-7)
    assert_allclose(gradient, slopes(known_nllh, AWAY), rtol=1e-5)


@pytest.fixture(scope="module")
def near_extinction(tmp_path_factory):
    """`cis` falls by e^-20 and recovers, while time is counted by `trans`, which runs out."""
    folder = shutil.copytree(FOLDER, tmp_path_factory.mktemp("petab"), dirs_exist_ok=True)
    rules = {"cis": "160 * cis * trans * (1 - 4 * trans)", "trans": "-trans"}
    rules = "".join(
        f'<rateRule variable="{name}">'
        + libsbml.writeMathMLToString(libsbml.parseL3Formula(rate)).split("?>")[1]
        + "</rateRule>"
        for name, rate in rules.items()
    )
    text = (FOLDER / "model.xml").read_text(encoding="utf-8")
    text = re.sub("(?s)<listOfReactions>.*Reactions>", f"<listOfRules>{rules}</listOfRules>", text)
    (folder / "model.xml").write_text(text, encoding="utf-8")
    rows = DATA[(DATA.time == np.inf) & (DATA.observableId == "signal")][:1]
    rows.to_csv(folder / "measurements.tsv", sep="\t", index=False)
    return dl.load_petab(folder / "problem.yaml")


def test_a_steady_state_that_hangs_on_the_way_there_is_followed_closely(near_extinction):
    # ln(cis) changes by the integral of 160 (1 - 4 trans) from 0 to 1/2, which is 0.
    assert near_extinction.simulate().simulation[0] == pytest.approx(0.2 + 3, rel=1e-5)


def test_a_steady_state_that_stays_in_doubt_says_so(near_extinction, monkeypatch):
    monkeypatch.setattr(rest, "_TIGHTEST", 1e-10)
    for call in (near_extinction.simulate, near_extinction.objective):
        with pytest.warns(dl.ModelWarning, match="At the steady state.*tighter tolerances"):
            call()


def test_a_failure_gives_an_infinite_objective_and_says_why(problem):
    with pytest.warns(dl.ModelWarning, match="With dark"):
        nllh, gradient = problem.objective(max_steps=2)
    assert nllh == np.inf and np.isnan(gradient).all()
    assert problem.objective()[0] == pytest.approx(known_nllh(NOMINAL), rel=1e-6)


@pytest.mark.slow
def test_random_starts_find_the_most_likely_parameters(problem):
    fit = pickle.loads(pickle.dumps(problem.fit(starts=4, seed=0)))
    assert fit.success and len(fit.starts) == 4 and fit.nllh == pytest.approx(known_nllh(fit.x))
    options = {"xatol": 1e-6, "fatol": 1e-6, "maxfev": 300}
    polished = optimize.minimize(known_nllh, fit.x, method="Nelder-Mead", options=options)
    assert polished.fun > fit.nllh - 1e-3 and fit.nllh < known_nllh(NOMINAL)
    assert all(
        abs(fit.params[n] - x) < 4 * fit.stderr[n] for n, x in zip(NAMES, NOMINAL, strict=True)
    )
    assert "log10 k_off" in repr(fit) and "log k_dark" in repr(fit)
    signal = fit.plot().get_lines()[0].get_ydata()
    assert_allclose(signal, DATA.measurement[:3])


@pytest.mark.slow
def test_a_profile_is_on_the_scale_of_its_parameter(problem):
    fit = problem.fit()
    low, high = fit.profile("gain").intervals["gain"]
    assert (low, high) == pytest.approx(fit.intervals["gain"], abs=0.2 * (high - low))


LAWS = {
    "normal\t1;0.05": stats.norm(1, 0.05).logpdf,
    "laplace\t1;0.05": stats.laplace(1, 0.05).logpdf,
    "logNormal\t0.1;0.5": stats.lognorm(0.5, scale=np.exp(0.1)).logpdf,
    "logLaplace\t0.1;0.5": stats.loglaplace(2, scale=np.exp(0.1)).logpdf,
    "parameterScaleNormal\t0;0.02": lambda x: stats.norm(0, 0.02).logpdf(np.log10(x)),
    "parameterScaleLaplace\t0;0.02": lambda x: stats.laplace(0, 0.02).logpdf(np.log10(x)),
}


@pytest.mark.parametrize("law", LAWS)
def test_a_prior_adds_its_density(edited, law):
    priors = edited("parameters.tsv", "1.3\t1\t\t", f"1.3\t1\t{law}")._parameters.priors
    cost, residuals, by_value = priors.terms(np.full(7, 1.4))
    assert cost == pytest.approx(-LAWS[law](1.4))
    assert_allclose(-residuals * by_value, slopes(LAWS[law], np.array([1.4]))[0], rtol=1e-6)


def test_a_fit_uses_priors_and_the_objective_does_not(edited):
    problem = edited("parameters.tsv", "1.3\t1\t\t", "1.3\t1\tparameterScaleNormal\t0;0.001")
    fit = problem.fit()
    assert abs(fit.params["gain"]) < 0.002 and fit.stderr["gain"] < 0.001
    assert problem.objective(fit.x)[0] == pytest.approx(known_nllh(fit.x), abs=1e-4)
    assert fit.nllh == pytest.approx(known_nllh(fit.x), abs=1e-4)
    bounded = edited("parameters.tsv", "1.3\t1\t\t", "1.3\t1\tuniform\t1;100")
    assert_allclose(bounded.bounds[5], [0, 1])


@pytest.mark.parametrize(
    "formula",
    [
        "log(exp(cell * trans))",
        "log(8, 2) * log2(4) * trans / 3",
        "-offset^2 * -trans * 50",
        "sign(gain) * piecewise(2 * trans, time >= 0, 0)",
    ],
)
def test_formulas_mean_what_they_do_in_petab(edited, formula):
    table = edited("observables.tsv", "cell * trans", formula).simulate()
    assert_allclose(table.simulation, [*simulations(NOMINAL)], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("problem.yaml", "version: 1", "version: 2.0.0", "PEtab version 2.0.0"),
        ("problem.yaml", "[model.xml]", "[model.xml", "no YAML file"),
        ("problem.yaml", "model.xml", "file://model.xml", "is not fetched"),
        ("problem.yaml", "[model.xml]", "[model.xml, model.xml]", "several models"),
        ("conditions.tsv", "k_on", "k_onn", "sets 'k_onn', which the model lacks"),
        ("conditions.tsv", "k_on", "k_off", "'k_off' is set by both"),
        ("conditions.tsv", "spike\n", "spoke\n", "'bright' needs 'spoke'"),
        ("conditions.tsv", "\ndim", "\ndark", "has 'dark' twice"),
        ("observables.tsv", "cell * trans", "cell * tran", "needs 'tran'"),
        ("observables.tsv", "cell * trans", "cell * (", "observableFormula of 'amount' cannot be"),
        ("observables.tsv", "cell * trans", "open(trans)", "of 'amount', .*`open`"),
        ("observables.tsv", "cell * trans", "cell^2^trans", "power of a power"),
        ("observables.tsv", "laplace", "cauchy", "noiseDistribution 'cauchy'"),
        ("measurements.tsv", "\tdark\t1", "\tnight\t1", "measurement 1 has the condition 'night'"),
        ("measurements.tsv", "1;offset", "1", "has 1 observableParameters, but 'signal' takes 2"),
        ("measurements.tsv", "\tdark\t1", "\tdark\t-1", "has the time -1"),
        ("measurements.tsv", "\ttime", "\tTime", "has no column 'time'"),
        ("parameters.tsv", "0.01\t10", "20\t10", "'k_off' needs room"),
        ("parameters.tsv", "1.3\t1\t\t", "1.3\t1\tnormal\t1", "needs `location;scale`"),
    ],
)
def test_a_faulty_problem_is_refused_by_its_cause(edited, name, old, new, message):
    with pytest.raises(ValueError, match=message):
        edited(name, old, new)


def test_bad_arguments_are_refused(problem):
    with pytest.raises(ValueError, match="x has length 2, but the number of parameters is 7"):
        problem.objective([1, 2])
    with pytest.raises(ValueError, match="did you mean 'gain'"):
        problem.simulate({"gian": 1})
    with pytest.raises(TypeError, match="takes no `u0`"):
        problem.objective(u0=[1, 1])
