"""A solve in pieces, each started from the last, gives what one whole solve does."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl

TIGHT = {"rtol": 1e-10, "atol": 1e-12}
DOSING = """in_i { absorption = 1.2, elimination = 0.15, dose = 100 }
u_i { gut = dose, blood = 0, clock = 0 }
F_i { -absorption * gut, absorption * gut - elimination * blood, 1 }
stop { clock - 12 } reset_i { gut + dose, blood, 0 }"""
THERMOSTAT = """u { T = 19 } heat_i { 4, 0 } F { heat[N] - 0.1 * (T - 10) }
stop_i { T - 18, T - 22 } reset { T }"""
BALL = "u_i { h = 4.9, v = 0 } F_i { v, -9.8 } stop { h } reset_i { h, -v }"
TIMED = """u { x = 0 } F { -0.1 * x } T_i { 6, 12, 13 } d_i { 1, 2, 4 }
stop_i { t - T_i } reset { x + d[N] }"""


def in_pieces(model, ends, **options):
    pieces = [None]
    for end in ends:
        pieces.append(model.solve(end, start=pieces[-1], **options, **TIGHT))
    return pieces[1:]


@pytest.mark.parametrize("method", ["bdf", "tsit5"])
@pytest.mark.parametrize(
    "text, step, count",
    [(DOSING, 1, 49), (DOSING, 12, 4), (THERMOSTAT, 0.7, 30), (BALL, 0.5, 13), (TIMED, 1, 15)],
    ids=["dosing", "dosing at the ends", "thermostat", "ball", "timed"],
)
def test_pieces_lose_no_event_and_no_mode(text, step, count, method):
    model, ends = dl.compile(text), step * np.arange(1, count + 1) + 0.0
    ends[-1] += 0.1 * step
    pieces, whole = in_pieces(model, ends, method=method), model.solve(ends, **TIGHT)
    assert_allclose(pieces[-1].y[:, -1], whole.y[:, -1], rtol=1e-6, atol=1e-7)
    events = [(event.t, event.index) for piece in pieces for event in piece.events]
    assert_allclose(events, [(event.t, event.index) for event in whole.events], 1e-6)
    assert pieces[-1]["N"][-1] == whole["N"][-1] and not any(piece.notes for piece in pieces)


def test_a_pending_reset_survives_a_pickle_and_a_solve_of_no_length():
    model = dl.compile(TIMED)
    first = model.solve(6)
    assert first.y[0, -1] == 0
    still = model.solve(6, start=pickle.loads(pickle.dumps(first)))
    assert_allclose(model.solve([6, 7], start=still).y[0], [0, np.exp(-0.1)], 1e-5)


def test_a_pending_reset_has_its_derivative_by_the_new_inputs():
    model = dl.compile("in { d = 1 } u { x = 0 } F { -x } stop { t - 1 } reset { x + d }")
    first = model.solve(1)
    sol = model.solve([2], {"d": 3}, start=first, sensitivities=True)
    assert_allclose([sol.y[0, 0], sol.sens[0, 0, 0]], [3 / np.e, 1 / np.e], 1e-4)
    _, grad = model.gradient([2], lambda y: (y.sum(), np.ones_like(y)), start=first)
    assert_allclose(grad, 1 / np.e, 1e-4)
    assert_allclose(
        model.sweep([2], {"d": [1, 2]}, start=first).y.ravel(), [1 / np.e, 2 / np.e], 1e-4
    )


def test_one_table_of_doses_and_changes_serves_every_piece():
    model = dl.compile("in { k = 0.2 } u { x = 0 } F { -k * x }")
    tables = {
        "doses": [
            {"t": 0, "amount": 1, "every": 0.3, "count": 9},
            {"t": 0.25, "amount": 5, "duration": 1.1},
        ],
        "changes": {"t": [0.5, 1.23], "k": [1, 0.1]},
    }
    pieces = in_pieces(model, np.cumsum(np.full(31, 0.1)), **tables)
    assert_allclose(pieces[-1].y[0, -1], model.solve([3.1], **tables, **TIGHT).y[0, 0], 1e-7)
    assert not any(piece.notes for piece in pieces)


def test_a_wrong_start_says_why():
    model = dl.compile(BALL)
    with pytest.raises(TypeError, match="start must be a solution"):
        model.solve(1, start=[1, 0])
    with pytest.raises(ValueError, match="leave t0 out"):
        model.solve(2, start=model.solve(0.5), t0=1)
    with pytest.raises(ValueError, match="a model with 1 states"):
        model.solve(2, start=dl.compile(THERMOSTAT).solve(1))
