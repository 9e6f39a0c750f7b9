"""Shares are measured, so each bound here is far wider than a busy machine moves them."""

import pickle

import numpy as np
import pytest

import diffsl_lab as dl
from diffsl_lab import inspection
from diffsl_lab.profiling.marks import MarkedCode, _with_marks
from diffsl_lab.solver import Options
from diffsl_lab.solver.host.observed import ObservedSolver

SINES = """\
u_i { (0:100): a = 1 }
one_i { sin(a_i) }
eight_i { sin(2 * a_i) + sin(3 * a_i) + sin(4 * a_i) + sin(5 * a_i)
  + sin(6 * a_i) + sin(7 * a_i) + sin(8 * a_i) + sin(9 * a_i) }
unused { 3 }
F_i { -a_i - 0.01 * (one_i + eight_i) }
"""
ALIKE = "u_i { a = 1, b = 1, (2:100): c = 1 }\nF_i {\n -2 * a,\n -3 * b,\n -4 * c_i }"
ENDS = np.array([0.0, 20.0])


@pytest.fixture(scope="module")
def sines():
    return dl.compile(SINES).profile(ENDS, rtol=1e-10)


@pytest.mark.slow
def test_a_line_with_four_times_the_work_has_about_four_times_the_share():
    # Every term is alike, and long: the processor hides much of a short line behind its neighbours.
    model = dl.compile(SINES.replace("sin(a_i)", "sin(10 * a_i)").replace("sin(", "erf("))
    # On a busy machine, one profile's share of a small line can be out by half.
    profiles = [model.profile(ENDS, rtol=1e-10).lines for _ in range(5)]
    shares = {line: np.median([each[line] for each in profiles]) for line in profiles[0]}
    for line in (3, 4):
        assert 2 < shares[line] / shares[2] < 8
    assert shares[6] < shares[3] / 2


def test_the_shares_add_up(sines):
    assert sorted(sines.lines) == [1, 2, 3, 4, 6]
    assert sum(sines.parts.values()) == pytest.approx(1)
    assert sum(sines.lines.values()) == pytest.approx(sines.parts["model"])
    assert sines.parts["stepper"] > 0
    assert sines.parts["derivatives"] == sines.parts["bounds"] == 0


def test_a_profile_shows_as_a_table_and_can_be_stored(sines):
    assert "line 2: one_i { sin(a_i) }" in repr(sines)
    assert f"{sines._samples:,} times" in sines.method
    assert pickle.loads(pickle.dumps(sines)) == sines


@pytest.mark.slow
def test_a_model_that_fills_in_spends_its_time_on_linear_algebra():
    random = np.random.default_rng(0)
    matrix = (random.random((500, 500)) < 0.01) - 20 * np.eye(500)
    rows = ", ".join(f"({i}, {j}): {matrix[i, j]}" for i, j in zip(*matrix.nonzero(), strict=True))
    model = dl.compile(f"A_ij {{ {rows} }} u_i {{ (0:500): 1 }} F_i {{ A_ij * u_j }}", threads=1)
    parts = model.profile(ENDS).parts
    assert max(parts, key=parts.get) == "linear algebra"


def test_the_observed_solve_is_the_very_same_solve():
    model = dl.compile(SINES)
    solver, arguments = ObservedSolver(model._core.compiled), (ENDS, np.zeros(0), Options())
    first = solver.solve(*arguments)
    marked = MarkedCode(model._core.compiled, solver.entries)
    solver.divert(marked.pointers)
    for result in (first, solver.solve(*arguments)):
        assert result.y.tobytes() == model.solve(ENDS).y.tobytes()


def test_lines_that_share_a_loop_share_its_time_by_their_entries():
    profile = dl.compile(ALIKE).profile(ENDS)
    assert profile.lines[3] == profile.lines[4] == pytest.approx(profile.lines[5] / 98)
    assert "3 lines, from line 3 on, share loops" in profile.notes[0]


def test_a_loop_keeps_the_mark_that_its_first_instruction_needs():
    lines = ["  br label %l", "l:", "  a", "  b", "  br i1 %m, label %l, label %e", "  ret void"]

    def stores(marks):
        return [line.split()[3] if "store" in line else "." for line in _with_marks(lines, marks)]

    assert "".join(stores([None, None, 1, 1, None, None])) == "1,.....0,."
    assert "".join(stores([None, None, 1, 2, None, None])) == "1,...2,.1,.0,."


@pytest.mark.slow
def test_a_solve_that_fails_or_is_cut_short_is_profiled_with_a_note():
    model = dl.compile(SINES)
    assert "failed" in model.profile(ENDS, max_steps=20).notes[0]
    long = {"max_step": 1e-6, "max_steps": 10**9}
    cut = inspection.time_profile(model, ENDS, None, lambda done: None, 0, **long)
    assert "cut short" in cut.notes[0]


def test_ctrl_c_ends_a_profile():
    def press(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        inspection.time_profile(dl.compile(SINES), ENDS, None, press, 99, max_step=1e-6)


def test_the_interpreter_has_no_profile():
    with pytest.raises(ValueError, match="machine code"):
        dl.compile(SINES, backend="interpreter").profile(1)
