"""Fits in which experiments differ by their doses, or by inputs that change."""

import pickle

import numpy as np
import pandas as pd
import pytest

import diffsl_lab as dl

TRUTH = {"k": 0.3, "v": 30}
T = np.array([0.5, 1, 2, 4, 7, 9, 13.0])
DOSES = pd.DataFrame({"id": ["a", "b", "b"], "t": [0, 0, 6], "amount": [100, 50, 80]})


@pytest.fixture(scope="module")
def model():
    return dl.compile("""
        in_i { k = 0.5, v = 20, feed = 0, delay = 0.1 }
        u { x = 0 }
        F { feed - k * x }
        out { conc = x / v }
    """)


def concentrations(subject, delay=0):
    own = DOSES[DOSES.id == subject]
    since = T[:, None] - own.t.to_numpy() - delay
    return (own.amount.to_numpy() * np.exp(-0.3 * since) * (since > 0)).sum(axis=1) / 30


def samples(delay=0):
    parts = [pd.DataFrame({"id": s, "t": T, "conc": concentrations(s, delay)}) for s in "ab"]
    return pd.concat(parts, ignore_index=True)


def nonmem():
    """Dose rows hold 0 for DV, as NONMEM's often do, and one sample is marked as missing."""
    doses = DOSES.rename(columns={"amount": "AMT"}).assign(DV=0.0, EVID=1, CMT=1, MDV=1)
    rows = samples().rename(columns={"conc": "DV"}).assign(EVID=0, CMT=1, MDV=0)
    rows.loc[3, ["DV", "MDV"]] = 99, 1
    return pd.concat([doses, rows]).sort_values(["id", "t"])


@pytest.mark.parametrize(
    ("observed", "doses"),
    [
        (samples(), DOSES),
        (samples(), DOSES.set_index("id")),
        (samples(), {subject: rows.drop(columns="id") for subject, rows in DOSES.groupby("id")}),
        (samples().query("id == 'a'"), {"t": 0, "amount": 100}),
        (pd.concat([DOSES.assign(to="x"), samples()]), None),
        (nonmem(), None),
    ],
)
def test_doses_may_differ_by_experiment(model, observed, doses):
    fit = model.fit("t", observed, free=TRUTH, by="id", doses=doses, rtol=1e-8)
    assert fit.success and {name: fit.params[name] for name in TRUTH} == pytest.approx(TRUTH, 1e-5)


def test_a_nonmem_file_is_fitted_as_it_stands(model, tmp_path):
    table = nonmem().rename(columns={"t": "TIME", "id": "ID"})
    table.to_csv(path := tmp_path / "study.csv", index=False, na_rep=".")
    fit = pickle.loads(pickle.dumps(model.fit("TIME", path, free=TRUTH, by="ID", error="log")))
    assert fit.params["v"] == pytest.approx(30, rel=1e-4) and fit.dof == 11
    curve = max(fit.plot().get_lines(), key=lambda line: line.get_ydata().max())
    assert curve.get_ydata().max() == pytest.approx(100 / 30, rel=1e-3)
    table.assign(SS=1).to_csv(path, index=False, na_rep=".")
    with pytest.raises(ValueError, match=r"with ID = a, line 2 of study\.csv .*steady state"):
        model.fit("TIME", path, by="ID")


def test_the_lag_of_a_dose_can_be_estimated(model):
    doses, options = DOSES.assign(lag="delay"), {"free": ["k", "delay"], "by": "id"}
    fit = model.fit("t", samples(0.3), {"v": 30}, doses=doses, **options)
    assert fit.params == pytest.approx(TRUTH | {"feed": 0, "delay": 0.3}, rel=1e-4)


def test_a_column_that_varies_acts_as_changes(model):
    def step(at):
        return (1 - np.exp(-0.3 * np.maximum(T - at, 0))) / 0.3 / 30

    table = {"t": T, "feed": [10, 10, 4, None, 4, 0, 0], "conc": 10 * step(0) - 6 * step(2)}
    table["conc"] += 5 * step(10) - 4 * step(9)
    fit = model.fit("t", table, free=TRUTH, changes=[{"t": 10, "feed": 5}], rtol=1e-8)
    assert {name: fit.params[name] for name in TRUTH} == pytest.approx(TRUTH, rel=1e-5)


@pytest.mark.parametrize(
    ("observed", "doses", "message"),
    [
        (samples(), DOSES.replace({"id": {"b": "c"}}), "doses has rows for 'c'"),
        (samples(), DOSES.assign(amount=[1, 2, "lots"]), "with id = b, row 2 of doses"),
        (nonmem(), DOSES, "keep one of them"),
        (nonmem().assign(CMT=lambda rows: 1 + (rows.t == 4)), None, "several CMT"),
    ],
)
def test_doses_that_do_not_suit_the_data_are_refused(model, observed, doses, message):
    with pytest.raises(ValueError, match=message):
        model.fit("t", observed, by="id", doses=doses)
