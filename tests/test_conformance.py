"""The language's conformance corpus: values at a point, solves, events and rejections."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl

# Some cases are legal but odd on purpose, such as overlapping blocks.
pytestmark = pytest.mark.filterwarnings("ignore::diffsl_lab.errors.ModelWarning")

CASES = {
    f"{path.stem}-{case['name']}": case
    for path in sorted(Path(__file__).with_name("conformance").glob("*.json"))
    for case in json.loads(path.read_text(encoding="utf-8"))
}
POINT = {"rtol": 1e-10, "atol": 1e-12}
SOLVE = {"rtol": 1e-10, "atol": 1e-10}


def cases_with(section, key=None):
    names = [n for n, c in CASES.items() if section in c and (key is None or key in c[section])]
    return pytest.mark.parametrize("case", names, indirect=True)


@pytest.fixture
def case(request, tmp_path, monkeypatch):
    """The case, with its files written below the working directory."""
    case = CASES[request.param]
    monkeypatch.chdir(tmp_path)
    for name, text in case.get("files", {}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
    return case


def assert_same(got, expected, what, **tolerances):
    expected = np.array(expected, dtype=float)
    assert np.shape(got) == expected.shape, what
    assert_allclose(got, expected, err_msg=what, equal_nan=False, **tolerances)


@pytest.mark.parametrize("backend", ["llvm", "interpreter"])
@cases_with("expect")
def test_point(case, backend):
    model = dl.compile(case["source"], backend=backend)
    t, u, v, params, expect = (case[key] for key in ("t", "u", "v", "params", "expect"))
    assert_same(model.y0(params), expect["y0"], "y0", **POINT)
    assert_same(model.rhs(t, u, params), expect["rhs"], "rhs", **POINT)
    assert_same(model.jvp(t, u, v, params), expect["jvp"], "jvp", **POINT)
    for name, values in expect.get("tensors", {}).items():
        assert_same(model.tensor(name, t, u, params), values, name, **POINT)

    units = np.eye(len(u))
    by_columns = np.column_stack([model.jvp(t, u, unit, params) for unit in units])
    assert_same(model.jacobian(t, u, params).toarray(), by_columns, "jacobian", **POINT)
    assert_same([model.vjp(t, u, unit, params) for unit in units], by_columns, "vjp", **POINT)


@cases_with("error")
def test_rejection(case):
    with pytest.raises(dl.CompileError) as caught:
        dl.compile(case["source"])
    assert caught.value.line == case["error"]["line"]
    for word in case["error"]["mentions"]:
        assert word in caught.value.diagnostics[0].message


def solve(case, times, **options):
    return dl.compile(case["source"]).solve(times, case["params"], **SOLVE, **options)


def assert_expected(got, case, key):
    tolerance = case["solve"]["tol"]
    assert_same(got, case["solve"][key], key, rtol=tolerance, atol=tolerance)


@cases_with("solve")
def test_solve(case):
    times = case["solve"]["t_eval"]
    solution = solve(case, times)
    assert solution.t.tolist() == times
    assert_expected(solution.y, case, "expect_y")


@cases_with("solve", "expect_event_times")
def test_events(case):
    times, expected = case["solve"]["t_eval"], case["solve"]["expect_event_times"]
    is_terminal = bool(expected) and expected[-1] > times[-1]
    solution = solve(case, [*times, expected[-1] + 1] if is_terminal else times)
    assert_expected([event.t for event in solution.events], case, "expect_event_times")
    if is_terminal:
        assert solution.t.tolist() == [*times, solution.events[-1].t]


@cases_with("solve", "expect_sens")
def test_sensitivities(case):
    solution = solve(case, case["solve"]["t_eval"], sensitivities=True)
    assert_expected(solution.y, case, "expect_y")
    assert_expected(solution.sens, case, "expect_sens")
