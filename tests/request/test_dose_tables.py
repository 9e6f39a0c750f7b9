"""Tables of doses and changes in every form, and a message that names each bad row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffsl_lab as dl

T = np.array([1.0, 5, 13, 30])


@pytest.fixture(scope="module")
def model():
    return dl.compile("""
        in_i { k = 0.3, dose = 100, (2:4): w = 1 }
        u_i { gut = 0, blood = 0, (2:4): tissue = 0 }
        half { dose / 2 }  rate { k * gut }
        F_i { -rate, rate - 0.1 * blood, (2:4): w_i * blood }
    """)


@pytest.fixture(scope="module")
def wanted(model):
    rows = [{"t": t, "to": "gut", "amount": 100} for t in (0, 12, 24)]
    return model.solve(T, doses=[*rows, {"t": 2, "to": "blood", "amount": 30, "duration": 6}]).y


OURS = {
    "t": [2, 0],
    "to": ["blood", "gut"],
    "amount": [30, "dose"],
    "duration": [6, None],
    "every": [None, 12],
    "count": [None, 3],
}
NONMEM = """ID,Time,AMT,cmt,RATE,II,ADDL,EVID,SS,DV,WT
7,0,100,1,.,12,2,1,0,.,70
7,1,.,2,.,.,.,0,.,4.1,70
7,2,30,2,5,0,0,1,.,.,70
7,3,0,.,.,.,.,2,.,.,71
"""


@pytest.mark.parametrize("form", ["mapping", "frame", "indexed", "nonmem frame", "nonmem file"])
def test_every_form_of_a_table_gives_the_same(model, wanted, form, tmp_path):
    (path := tmp_path / "study.csv").write_text(NONMEM)
    table = {
        "mapping": OURS,
        "frame": pd.DataFrame(OURS),
        "indexed": pd.DataFrame(OURS).set_index("t"),
        "nonmem frame": pd.read_csv(path),
        "nonmem file": path,
    }[form]
    assert_array_equal(model.solve(T, doses=table).y, wanted)


@pytest.mark.parametrize(
    "empty", [[], {}, pd.DataFrame(), pd.DataFrame(columns=["t", "to", "amount"])]
)
def test_an_empty_table_does_nothing(model, empty):
    start = {"gut": 1}
    assert_allclose(model.solve(T, u0=start, doses=empty).y, model.solve(T, u0=start).y, 1e-12)


def test_rows_that_nonmem_ignores_give_no_dose(model, wanted, tmp_path):
    header, *rows = NONMEM.splitlines()
    comments = ["C,7,5,999,1,.,.,.,1,1,.,70", "C,id,h,mg,.,.,.,.,.,.,.,kg"]
    lines = [f"C,{header}", *comments, *(f".,{row}" for row in rows)]
    (path := tmp_path / "study.csv").write_text("\n".join(lines))
    assert_array_equal(model.solve(T, doses=path).y, wanted)


def test_a_table_for_each_run_is_not_mixed_up(model):
    def given(doses):
        return model.sweep([1], {"k": [0, 0]}, doses=doses)["gut"].ravel()

    rows = [{"t": 0, "to": "gut", "amount": amount} for amount in (1, 2)]
    with pytest.warns(dl.ModelWarning, match="every run gets all its rows"):
        assert_allclose(given(rows), [3, 3])
    assert_allclose(given([[row] for row in rows]), [1, 2])
    assert_allclose(given([None, {"t": [0, 0.5], "to": "gut", "amount": 2}]), [0, 4])
    with pytest.raises(ValueError, match=r"doses\[1\] has 2 subjects"):
        given([None, {"ID": [1, 2], "TIME": 0, "AMT": 1}])


GOOD = {"t": 0, "to": "gut", "amount": 1}


@pytest.mark.parametrize(
    "row, message",
    [
        ({"t": None}, "row 1 of doses: a dose needs a finite time"),
        ({"to": "bloood"}, "row 1 of doses: there is no state 'bloood': did you mean 'blood'"),
        ({"to": "tissue"}, "row 1 of doses: 'tissue' has 2 entries: name one"),
        ({"to": None}, "row 1 of doses: `to` must name a state"),
        ({"to": 4}, "row 1 of doses: there is no state 4"),
        ({"amount": None}, "row 1 of doses: a dose needs a finite amount"),
        ({"amount": np.inf}, "row 1 of doses: a dose needs a finite amount"),
        ({"amount": "dosee"}, "row 1 of doses: the amount is no number, .* did you mean 'dose'"),
        ({"amount": "rate"}, "row 1 of doses: the amount 'rate' changes during a solve"),
        ({"lag": "w"}, "row 1 of doses: the lag 'w' has 2 entries"),
        ({"duration": -1}, "row 1 of doses: the duration must not be negative"),
        ({"every": 12}, "row 1 of doses: `every` needs a `count`"),
        ({"count": 2}, "row 1 of doses: a repeated dose needs a positive time"),
        ({"count": 2.5, "every": 1}, "row 1 of doses: `count` must be a whole number"),
        ({"count": 3, "every": 1e308}, "row 1 of doses: its last repeat needs a finite time"),
        ({"count": 1e18, "every": 1}, "row 1 of doses: that makes more than 10,000,000 doses"),
        ({"durration": 1}, "no column 'durration': did you mean 'duration'"),
    ],
)
def test_a_bad_dose_is_named(model, row, message):
    with pytest.raises(ValueError, match=message):
        model.solve(T, doses=[GOOD, GOOD | row])


@pytest.mark.parametrize(
    "columns, message",
    [
        ({"ss": [0, 1], "II": 12}, "row 1 of doses: SS"),
        ({"EVID": [1, 4]}, "row 1 of doses: EVID 3 and 4"),
        ({"EVID": [1, 0]}, "row 1 of doses: it has an AMT"),
        ({"RATE": [0, -2]}, "row 1 of doses: a RATE of -1 or -2"),
        ({"CMT": [1, 5]}, "row 1 of doses: CMT is 5"),
        ({"ADDL": [0, 5]}, "row 1 of doses: ADDL needs a positive II"),
        ({"DATE": "1/2/2020"}, "column DATE"),
        ({"ID": [1, 2]}, "2 subjects"),
        ({"to": "blood"}, "has CMT and no 'to'"),
        ({"duration": 2}, "has DUR and no 'duration'"),
        ({"every": 2, "count": 3}, "has II and no 'every'"),
        ({"ADDL": [0, -1], "II": 1}, "row 1 of doses: ADDL must be a whole number"),
        ({"AMT": [1, "."], "RATE": 5}, "row 1 of doses: it has a RATE, but no AMT"),
        ({"RATE": 0.333, "DUR": [3, 10]}, "row 1 of doses: its DUR is not AMT / RATE"),
        ({"ADM": [1, 2]}, "row 1 of doses: ADM"),
        ({"TIME": ["8:00", "9:30"]}, "the column 'TIME' has '8:00'"),
    ],
)
def test_what_we_lack_of_nonmem_is_refused_by_name(model, columns, message):
    with pytest.raises(ValueError, match=message):
        model.solve(T, doses={"TIME": [0, 1], "AMT": 1} | columns)


@pytest.mark.parametrize(
    "table, message",
    [
        ({"k": [1]}, "needs a column 't'"),
        ({"t": [1, None], "k": 1}, "row 1 of changes: a change needs a finite time"),
        ({"t": 1, "kk": 1}, "no input 'kk': did you mean 'k'"),
        ({"t": [1, 1], "k": [1, 2]}, "row 1 of changes: 'k' gets two values at t = 1"),
        ({"t": [1, 2], "k": [1, 2, 3]}, "columns of one length"),
        ([{"t": 1, "w": [1, 2, 3]}], "row 0 of changes: 'w' needs 1 or 2 numbers"),
    ],
)
def test_a_bad_change_is_named(model, table, message):
    with pytest.raises(ValueError, match=message):
        model.solve(T, changes=table)


def test_what_cannot_take_a_dose_says_why(model):
    with pytest.raises(ValueError, match="backwards"):
        model.solve(-1, doses=GOOD)
    with pytest.raises(TypeError, match="doses must be a DataFrame"):
        model.solve(1, doses=np.zeros((2, 3)))
    with pytest.raises(dl.SolveError, match="duration in row 0 of doses is `k`, which is -1"):
        model.solve(1, {"k": -1}, doses=GOOD | {"duration": "k"})
    constrained = dl.compile(
        "u_i { x = 0, z = 0 } dudt_i { dx = 0, dz = 0 } M_i { dx, 0 } F_i { -x, z - x }"
    )
    with pytest.raises(ValueError, match="'z' is algebraic"):
        constrained.solve(1, doses=GOOD | {"to": "z"})


@pytest.mark.parametrize("stop, first", [("x > 0.5", 1), ("t - 1", 0)])
def test_a_dose_at_a_terminal_event_is_given_once(stop, first):
    model = dl.compile(f"u {{ x = 0 }} F {{ 0 }} stop {{ {stop} }}")
    doses = {"t": [1, 2], "amount": 1}
    sol = model.solve(10, doses=doses)
    assert_allclose([sol.t[-1], sol.y[0, -1]], [1, first])
    assert_allclose(model.solve(10, start=sol, doses=doses).y[0, -1], 2)
    assert_allclose(model.solve(10, start=sol, doses={"t": 1, "amount": 5}).y[0, -1], first + 5)
    runs = model.sweep([10], {}, start=sol, doses=[doses, {"t": [1], "amount": 5}])
    assert_allclose(runs.y.ravel(), [2, first + 5])


def test_only_the_very_doses_that_ended_a_solve_count_as_given():
    model = dl.compile("in_i { a = 1, b = 10 } u { x = 0 } F { 0 } stop { x > 0.5 }")
    sol = model.solve(9, doses={"t": 1, "amount": "a"})
    for amounts, total in [(["a"], 1), (["b"], 11), (["a", "a"], 2)]:
        assert_allclose(model.solve([9], start=sol, doses={"t": 1, "amount": amounts}).y, total)


@pytest.mark.filterwarnings("error")
def test_a_dose_that_overflows_fails_only_the_solve_that_reaches_it(model):
    assert not model.solve(T, doses=GOOD | {"t": 1e308, "lag": 1e308}).y.any()
    with pytest.raises(dl.SolveError, match=r"`gut`.* is not finite"):
        model.solve(T, doses=GOOD | {"amount": 1e308, "fraction": 2})


def test_an_infinite_number_among_names_is_refused(model):
    with pytest.raises(ValueError, match="row 1 of doses: a dose needs a finite amount"):
        model.solve(T, doses=GOOD | {"amount": ["dose", -np.inf]})


def test_a_start_with_the_states_in_another_order_is_read_by_name():
    sol = dl.compile("u_i { a = 1, b = 2 } F_i { 0, 0 }").solve(1)
    other = dl.compile("u_i { b = 0, a = 0 } F_i { 0, 0 }")
    assert_allclose(other.solve([2], start=sol).y.ravel(), [2, 1])
