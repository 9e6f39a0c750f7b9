"""What was stored in format 2 opens whole: see store_format2.py."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl
from diffsl_lab import stored

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def opened():
    return pickle.loads((HERE / "format2.pickle").read_bytes())


def test_it_holds_every_kind(monkeypatch):
    kinds, find = set(), stored.kind_named
    monkeypatch.setattr(stored, "kind_named", lambda kind: kinds.add(kind) or find(kind))
    pickle.loads((HERE / "format2.pickle").read_bytes())
    assert kinds == set(stored._MODULES)


def test_everything_shows_itself_and_can_be_stored_again(opened):
    again = pickle.loads(pickle.dumps(opened))
    assert {name: repr(each) for name, each in again.items()} == {
        name: repr(each) for name, each in opened.items()
    }
    for name in ("dosed", "runs", "fit", "profile", "petab fit", "branch"):
        assert opened[name].plot().has_data()


def test_a_solution_keeps_its_doses_changes_and_blends(opened):
    dosed, per_unit = opened["dosed"], np.exp(-2) + np.exp(-1.5)
    assert_allclose(dosed["rate"][-1], 2 * per_unit, rtol=1e-4)
    assert_allclose(dosed.sensitivity("x", "c")[-1], per_unit, rtol=1e-4)
    assert_allclose(dosed(1.5), 2 * (np.exp(-0.75) + np.exp(-0.25)), rtol=1e-4)
    assert_allclose(opened["model"].solve([5], start=dosed).y, 2 * per_unit / np.e, rtol=1e-4)
    assert_allclose(opened["slid"]["push"], [-1, -0.5], rtol=1e-6)


def test_a_sweep_and_the_reports_keep_their_numbers(opened):
    assert_allclose(opened["runs"]["x"][:, 0], [np.exp(-1), 3 * np.exp(-2)], rtol=1e-4)
    assert len(opened["runs"].to_dataframe()) == 2
    assert opened["check"].ok
    assert sum(opened["time profile"].parts.values()) == pytest.approx(1)


def test_a_fit_can_still_be_profiled(opened):
    fit = opened["fit"]
    assert fit.params["c"] == pytest.approx({"a": 2, "b": 5}, rel=0.01)
    low, high = opened["profile"].intervals["k"]
    assert low < 0.5 < high
    assert_allclose(fit.profile("k").intervals["k"], (low, high), rtol=1e-3)


def test_a_petab_problem_gives_the_likelihood_of_its_files(opened):
    problem, fit = opened["petab"], opened["petab fit"]
    fresh = dl.load_petab(HERE.parent / "fitting" / "isomers" / "problem.yaml")
    assert_allclose(problem.objective()[1], fresh.objective()[1], rtol=1e-5)
    assert_allclose(problem.objective(fit.x)[0], fit.nllh, rtol=1e-5)
    assert len(problem.simulate()) == len(fresh.simulate())


def test_equilibria_and_branches_keep_their_derivatives_and_points(opened):
    assert_allclose(opened["equilibrium"].sensitivity("x", "a"), 1 / 4)
    branch, fold = opened["branch"], opened["bifurcation"]
    assert_allclose(branch["x"] ** 2, branch.values, atol=1e-8)
    assert (fold.kind, fold.value) == ("fold", pytest.approx(0, abs=1e-8))
