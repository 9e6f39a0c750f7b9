"""A program written against a release keeps working, and what a release stored still opens."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import diffsl_lab as dl
from diffsl_lab import stored

HERE = Path(__file__).parent


def test_the_released_program_passes_unedited():
    done = subprocess.run([sys.executable, HERE / "program.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module", params=["as released", "stored again"])
def more(request):
    opened = pickle.loads((HERE / "more.pickle").read_bytes())
    return opened if request.param == "as released" else pickle.loads(pickle.dumps(opened))


def test_a_model_keeps_its_files_and_sparse_data(more):
    np.testing.assert_allclose(more["read"].solve([1]).y[:, 0], np.exp([-1.5, -2.5]), rtol=1e-4)


def test_errors_keep_what_they_carry(more):
    failure = more["failure"]
    assert failure.t == pytest.approx(1, abs=1e-3)
    assert failure.solution(0.5)[0] == pytest.approx(2, rel=1e-4)
    assert "`y`" in str(more["refusal"]) and more["refusal"].line == 1


def test_a_solution_keeps_its_events_and_notes(more):
    solution = more["noted"]
    assert solution.events[0].t == solution.t[-1] == pytest.approx(1.5, rel=1e-4)
    assert len(solution.notes) == 1 and solution.stats.steps > 0
    assert solution(0.5)[0] == pytest.approx(0.5) and solution["N"][0] == 0


def test_a_sweep_keeps_its_reasons(more):
    runs = more["failed runs"]
    assert runs.ok.tolist() == [True, False] and list(runs.reasons) == [1] and runs.notes == {}
    assert len(runs.to_dataframe()) == 202


def test_a_fit_opens_whatever_the_defaults_of_its_inputs_use(more):
    params = more["every form"].params
    assert (params["k"], params["c"]) == pytest.approx((0.5, 2), rel=0.02)
    np.testing.assert_array_equal(params["rest"], [-0.5, -2])


def test_a_fit_keeps_its_estimates_and_data(more):
    fit = more["fit"]
    assert fit.params == pytest.approx({"k": 0.5, "c": 2}, rel=0.02)
    assert np.isnan(fit.residuals["x"][2]) and fit.dof == 5 and "interval" in repr(fit)
    fit.plot()


def test_new_pickles_name_nothing_of_ours_but_one_function():
    named = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    released = pickle.loads((HERE / "stored.pickle").read_bytes())
    Listing(io.BytesIO(pickle.dumps(released))).load()
    ours = {each for each in named if each[0].startswith("diffsl_lab")}
    assert ours == {("diffsl_lab.stored", "restore")}


def test_a_pickle_from_a_later_release_says_so(monkeypatch):
    monkeypatch.setattr(stored, "FORMAT", stored.FORMAT + 1)
    later = pickle.dumps(dl.compile("u { 1 } F { -u }"))
    monkeypatch.undo()
    with pytest.raises(ValueError, match="newer diffsl-lab"):
        pickle.loads(later)
