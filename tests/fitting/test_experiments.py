"""Fits over several experiments, from tables as people have them.

theophylline.csv is R. Upton's study, as reported by Boeckmann, Sheiner and Beal (1994), NONMEM
Users Guide V. The values expected of it are those of least squares on the closed form.
"""

import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import diffsl_lab as dl
from diffsl_lab.fitting import optimiser, parallel

TABLE = pd.read_csv(Path(__file__).with_name("theophylline.csv")).drop(columns="Wt")
POOLED = {"ka": 1.4907, "CL": 0.038842, "V": 0.48480, "Dose": 4}
FIRST = TABLE[TABLE.Subject == 1].drop(columns="Subject")


@pytest.fixture(scope="module")
def oral():
    return dl.compile("""
        in_i { ka = 1, CL = 0.05, V = 0.5, Dose = 4 }
        u_i { gut = Dose, central = 0 }
        F_i { -ka * gut, ka * gut - CL / V * central }
        out { conc = central / V }
    """)


@pytest.fixture(scope="module")
def pooled(oral):
    return oral.fit("Time", TABLE, by="Subject")


def closed_form(t, ka, CL, V, Dose):
    return Dose * ka / (V * ka - CL) * (np.exp(-CL / V * t) - np.exp(-ka * t))


def test_the_theophylline_study_is_fitted_as_it_stands(pooled):
    assert pooled.success and not pooled.notes and pooled.names == ["ka", "CL", "V"]
    assert pooled.params == pytest.approx(POOLED, rel=5e-5)
    assert pooled.experiments[9]["Dose"] == 3.1 and pooled.solutions[9].t[-1] == 24.43
    predicted = closed_form(TABLE.Time, **pooled.params | {"Dose": TABLE.Dose})
    assert_allclose(pooled.residuals["conc"], TABLE.conc - predicted, atol=1e-4)
    assert pooled.nllh == pytest.approx(66 * np.log(2 * np.pi * np.e * pooled.rss / 132))
    assert pooled.aic == pytest.approx(2 * pooled.nllh + 8)
    with pytest.raises(AttributeError, match=r"fit.solutions\[1\]"):
        _ = pooled.solution


def test_the_profile_interval_is_that_of_the_closed_form(pooled):
    profile = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(pooled)).profile("ka")))
    assert profile.intervals == {"ka": pytest.approx((1.197, 1.861), abs=1e-3)}
    assert profile.identifiable["ka"] and profile.to_dataframe().loc["ka", "low"] < 1.2
    curve = profile.plot().get_lines()[0].get_xydata()
    assert_allclose(curve.T, profile.curves["ka"])
    with pytest.raises(ValueError, match="no free input 'Dose'"):
        pooled.profile("Dose")


@pytest.mark.filterwarnings("ignore:The data can")
def test_a_profile_shows_what_cannot_be_identified(oral):
    profile = oral.fit("Time", FIRST.drop(columns="Dose"), log=True).profile(["ka", "V"])
    assert profile.identifiable == {"ka": True, "V": False}
    assert profile.intervals["V"] == (0, np.inf) and "flat" in repr(profile)
    assert profile.intervals["ka"] == pytest.approx(
        oral.fit("Time", FIRST).profile("ka").intervals["ka"], rel=2e-3
    )
    late = oral.fit("Time", FIRST[FIRST.Time > 2], log=True).profile("ka")
    assert 0 < late.intervals["ka"][0] < late.intervals["ka"][1] == np.inf
    assert "no upper limit" in repr(late) and "cover only" in repr(late)


def test_each_experiment_may_have_an_input_of_its_own(oral):
    fit = oral.fit("Time", TABLE, by="Subject", each=["CL"], log=True, rtol=1e-8)

    def gaps(x):
        return closed_form(TABLE.Time, x[0], x[TABLE.Subject], x[13], TABLE.Dose) - TABLE.conc

    known = optimize.least_squares(gaps, [1, *[0.05] * 12, 0.5], xtol=1e-13, ftol=1e-13).x
    assert fit.names == ["ka", *(f"CL[{subject}]" for subject in range(1, 13)), "V"]
    assert_allclose(fit.to_dataframe().estimate, known, rtol=1e-4)
    assert fit.params["CL"][3] == fit.experiments[3]["CL"] == pytest.approx(known[3], rel=1e-4)
    again = oral.fit("Time", TABLE, fit.params, by="Subject", each="CL", rtol=1e-8)
    assert again.rss == pytest.approx(fit.rss)
    assert len(fit.plot().figure.legends[1].get_texts()) == 12


def saved(folder, name, write):
    write(folder / name)
    return folder / name


@pytest.mark.parametrize(
    "table",
    [
        lambda _: TABLE.sample(frac=1, random_state=0),
        lambda _: TABLE.set_index(["Subject", "Time"]),
        lambda _: TABLE.set_index(["Subject", "Dose", "Time"]).conc,
        lambda _: TABLE.to_dict("records"),
        lambda _: {name: TABLE[name].sample(frac=1, random_state=len(name)) for name in TABLE},
        lambda _: TABLE.assign(Dose=TABLE.Dose.where(TABLE.Time == 0)),
        lambda _: TABLE.assign(Subject="no. " + TABLE.Subject.astype(str)),
        lambda folder: saved(folder, "a.csv", TABLE.to_csv),
        lambda folder: str(saved(folder, "a.txt", lambda p: TABLE.to_csv(p, sep=";", decimal=","))),
        lambda folder: saved(
            folder, "a.xlsx", lambda p: TABLE.to_excel(p, startrow=2, index=False)
        ),
    ],
)
def test_the_table_in_any_form_gives_the_same_fit(oral, pooled, table, tmp_path):
    fit = oral.fit("Time", table(tmp_path), by="Subject")
    assert fit.params == pytest.approx(pooled.params, rel=1e-6)


def test_series_are_paired_by_their_index(oral):
    weights, known = 1 / (1 + FIRST.conc), oral.fit("Time", FIRST, weights=1 / (1 + FIRST.conc))
    observed = {"conc": FIRST.conc[::-1], "Dose": 4.02}
    fit = oral.fit(FIRST.Time, observed, weights=weights.sample(frac=1, random_state=0))
    assert fit.params == pytest.approx(known.params, rel=1e-6)


@pytest.mark.parametrize(
    ("t", "observed", "options", "message"),
    [
        (FIRST.Time, {"conc": TABLE.conc[11:22]}, {}, "different indexes"),
        (np.arange(11), {"conc": FIRST.conc, "gut": FIRST.conc[::-1]}, {}, "different orders"),
        (FIRST.Time.to_numpy(), FIRST.set_index("Time").conc[::-1], {}, "indexed by the times"),
        ("Time", FIRST.assign(conc="<20"), {"error": "log"}, "only a limit"),
        ("Time", TABLE.reset_index(names="Unnamed: 0"), {}, "had no header.*index_col=0"),
        ("Time", TABLE, {}, "'Dose' is both 4.02 and 4.4 at t = 0.*by="),
        ("Time", TABLE.drop(columns="Dose"), {}, "'Subject' names no output.*by="),
        ("Time", TABLE, {"by": "subject"}, "did you mean 'Subject'"),
        ("Time", TABLE.replace({"Subject": {2: np.nan}}), {"by": "Subject"}, "row 11 has no 'Subj"),
        ("Time", TABLE, {"by": "Subject", "free": ["Dose"]}, "the column 'Dose' sets 'Dose'"),
        ("Time", FIRST, {"each": ["ka"]}, "each needs experiments"),
        ("Time", TABLE, {"by": "Subject", "params": {"V": {13: 1}}}, "13, but no such experiment"),
        ("Time", FIRST, {"starts": 0}, "starts must be at least 1"),
        ("Time", FIRST, {"starts": 2, "executor": 4}, "executor must be"),
    ],
)
def test_what_is_unclear_is_refused_by_its_cause(oral, t, observed, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        oral.fit(t, observed, **options)


def test_a_failure_names_its_experiment(oral):
    with pytest.raises(dl.SolveError, match=r"cannot start.*With Subject = 1"):
        oral.fit("Time", TABLE, by="Subject", max_steps=3)


def test_experiments_on_threads_give_the_same_bits(oral, pooled, monkeypatch):
    monkeypatch.setattr(parallel, "_SECONDS_WORTH_A_THREAD", 0)
    monkeypatch.setattr(parallel, "_SECONDS_WORTH_A_POOL", 0)
    assert oral.fit("Time", TABLE, by="Subject").params == pooled.params
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(parallel.Crew(2).map(lambda _: meeting.wait(), range(2))) == [0, 1]


WAVE = "in { w = 1 } u_i { x = 0, v = 1 } F_i { w * v, -w * x }"
TIMES = np.linspace(0.1, 10, 40)
SINE = {"x": np.sin(3 * TIMES) + np.random.default_rng(0).normal(0, 0.05, 40)}


def test_several_starts_find_what_one_misses():
    model, options = dl.compile(WAVE), {"bounds": {"w": (0.5, 5)}, "starts": 12}
    local = model.fit(TIMES, SINE)
    assert abs(local.params["w"] - 3) > 1
    fit = model.fit(TIMES, SINE, seed=1, **options)
    assert fit.params["w"] == pytest.approx(3, abs=0.01)
    assert fit.starts[0] == pytest.approx(local.nllh) and fit.starts.min() == fit.nllh
    assert "of 12 starts" in repr(fit)
    with ThreadPoolExecutor(2) as executor:
        assert (
            model.fit(TIMES, SINE, seed=1, executor=executor, **options).starts == fit.starts
        ).all()
    assert (model.fit(TIMES, SINE, seed=2, **options).starts != fit.starts).any()


@pytest.mark.slow
def test_starts_and_profiles_run_in_other_processes():
    model, options = (
        dl.compile(WAVE),
        {"bounds": {"w": (0.5, 5)}, "starts": 12, "error": "additive"},
    )
    here = model.fit(TIMES, SINE, **options)
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        there = model.fit(TIMES, SINE, executor=executor, **options)
        assert there.params == here.params
        assert there.profile(executor=executor).intervals == here.profile().intervals


def test_an_interrupt_keeps_the_starts_that_are_done(oral, monkeypatch):
    def interrupt(self, fraction):
        if fraction > 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(parallel.Progress, "__call__", interrupt)
    with pytest.warns(dl.ModelWarning, match="interrupted"):
        fit = oral.fit("Time", TABLE, by="Subject", starts=2000)
    assert not fit.success and np.isinf(fit.starts).any() and fit.starts.min() == fit.nllh


@pytest.mark.slow
def test_many_inputs_are_approached_by_the_adjoint(monkeypatch):
    text = "in_i { (0:120): k = 1 } u_i { (0:120): x = 1 } F_i { -k_i * x_i }"
    model = dl.compile(text, threads=1.0)  # A whole float will do, and counts the tapes.
    rates, t, calls = np.linspace(0.5, 2, 120), np.array([0.5, 1]), []
    for name in ("gradient", "trial"):
        method = getattr(optimiser.Likelihood, name)
        counted = lambda *args, name=name, method=method: calls.append(name) or method(*args)  # noqa: E731
        monkeypatch.setattr(optimiser.Likelihood, name, counted)
    fit = model.fit(t, {"x": np.exp(-np.outer(rates, t))})
    assert_allclose(fit.params["k"], rates, rtol=1e-4)
    assert calls.count("gradient") > calls.count("trial")


def test_the_notes_of_the_solver_come_with_their_experiment():
    model = dl.compile(
        "in_i { k = 1, at = 1 } u { x = 1 } F { -k * x } stop { t - at } reset { 1 }"
    )
    table = {"t": [1, 2, 1, 2], "at": [0, 0, 5, 5], "x": [0.5, 0.26, 0.49, 0.25]}
    (note,) = model.solve(2, {"at": 0}).notes
    with pytest.warns(dl.ModelWarning, match="With at = 0"):
        assert model.fit("t", table, by="at").notes == (f"With at = 0: {note}",)


def test_an_experiment_without_a_value_in_an_input_column_gets_a_note(oral):
    table = TABLE.assign(Dose=TABLE.Dose.where(TABLE.Subject != 5))
    with pytest.warns(dl.ModelWarning, match="'Dose' is empty with Subject = 5. The input keeps"):
        assert oral.fit("Time", table, by="Subject").experiments[5]["Dose"] == 4


def test_series_in_a_list_are_paired_by_their_index(oral):
    free = ["ka", "CL", "V"]
    plain = oral.fit(FIRST.Time, {"conc": FIRST.conc}, free=free)
    shuffled = oral.fit(FIRST.Time, [FIRST.conc.sample(frac=1, random_state=0)], free=free)
    assert shuffled.params == pytest.approx(plain.params)


def test_relative_errors_of_predictions_below_atol_get_a_note(oral):
    t = np.linspace(1, 30, 12)
    gut = {"gut": 4 * np.exp(-1.2 * t) * np.random.default_rng(0).lognormal(0, 0.02, len(t))}
    with pytest.warns(dl.ModelWarning) as warned:
        oral.fit(t[:9], {"gut": gut["gut"][:9]}, free=["ka"], error="proportional")
    assert any("changes with `atol`" in str(each.message) for each in warned)
    fine = oral.fit(t, gut, free=["ka"], error="proportional", atol=1e-22)
    assert not fine.notes
    assert fine.params["ka"] == pytest.approx(1.2, rel=2e-3)


def test_a_check_of_atol_that_fails_says_why(oral):
    t = np.linspace(1, 30, 12)
    gut = {"gut": 4 * np.exp(-t) * np.random.default_rng(0).lognormal(0, 0.02, len(t))}
    # The decay is followed down to `atol`, so a smaller one takes more steps than are allowed.
    steps = [oral.solve(t, sensitivities=["ka"], atol=a).stats.steps for a in (1e-15, 1e-19)]
    options = {"free": ["ka"], "error": "log", "atol": 1e-15, "max_steps": sum(steps) // 2}
    with pytest.warns(dl.ModelWarning, match="too small for `atol`.*no value: .*steps"):
        assert oral.fit(t, gut, **options).params["ka"] == pytest.approx(1, rel=2e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,Time,conc\n1.1,1,5\n1.1,2,6\n1.10,3,4\n1.10,4,3\n", "both '1.1' and '1.10'"),
        ("id Time conc Dose\n1 1 5 4\n1 2  4\n1 3 4 4\n", "line 3 .* has 3 values for 4 headers"),
    ],
)
def test_a_file_that_can_be_read_in_two_ways_is_refused(oral, tmp_path, text, message):
    (path := tmp_path / "data.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        oral.fit("Time", path, by="id", free=["ka"])


def test_a_constant_column_of_a_state_gets_a_note(oral):
    with pytest.warns(dl.ModelWarning) as warned:
        oral.fit("Time", FIRST.assign(gut=4), free=["V"])
    assert any("'gut' never changes" in str(each.message) for each in warned)
