"""Reading the results of a solve out of its workspace."""

from __future__ import annotations

import math

import numpy as np

from diffsl_lab.solver.core.driver import UNRESOLVED
from diffsl_lab.solver.core.events import EVENT_FIELDS
from diffsl_lab.solver.core.output import ROW_FIELDS
from diffsl_lab.solver.core.state import Run, Status
from diffsl_lab.solver.explain import explain_failure
from diffsl_lab.solver.results import Doubt, Event, FloatArray, Stats, Trace, Trajectory
from diffsl_lab.solver.workspace import DONE, Workspace, rows_of

_MOST_NOTES_OF_A_KIND = 5
_TALLY = Run.packing("stopped", "noteworthy", *Stats._fields)


def collect(ws: Workspace, status: int) -> Trajectory:
    """Copy out everything so far. The status PAUSED stands for an interruption."""
    rows, n_out, block = ws.results(), ws.n_out, ws.block
    tally = _TALLY.unpack_from(ws.run.memory)
    stopped, noteworthy = tally[0] != 0, tally[1]
    states: FloatArray | None
    y = states = rows[ROW_FIELDS : ROW_FIELDS + (n_out or block)]
    if n_out:
        states = rows[ROW_FIELDS + n_out : ROW_FIELDS + block] if block > n_out else None
    sens = state_sens = None
    if ws.columns > 1:
        sens = state_sens = rows[ROW_FIELDS + block :].reshape(ws.columns - 1, block, rows.shape[1])
        if n_out:
            sens, state_sens = sens[:, :n_out], sens[:, n_out:] if block > n_out else None
    whole = status == DONE
    return Trajectory(
        rows[0],
        y,
        states,
        rows[1],
        sens,
        state_sens,
        _events(ws) if ws.has_stops else (),
        _notes(ws) if noteworthy else (),
        tuple.__new__(Stats, tally[2:]),
        stopped,
        None if whole or status == Status.PAUSED else explain_failure(ws, status),
        not whole and status == Status.PAUSED,
        _trace(rows_of(ws.run.trace)) if ws.tracing else None,
    )


def _events(ws: Workspace) -> tuple[Event, ...]:
    if not ws.events.count:
        return ()
    rows = rows_of(ws.events)
    moves = rows[:, EVENT_FIELDS:].copy() if ws.columns > 1 else [None] * len(rows)
    return tuple(map(Event, rows[:, 0].tolist(), map(int, rows[:, 1].tolist()), moves))


def _trace(rows: FloatArray) -> Trace:
    t, step, order, accepted = rows.T.copy()
    return Trace(t, step, order.astype(np.int64), accepted != 0)


def _notes(ws: Workspace) -> tuple[str, ...]:
    s, events = ws.run, rows_of(ws.events)
    notes = _limited(
        [
            f"stop[{index}] is zero at the start, so it does not fire there. "
            "Put what should happen at the start into the initial values."
            for index in np.flatnonzero(s.zero_at_start.numpy)
        ]
    )
    notes += _limited(
        [
            f"stop[{index:.0f}] and stop[{other:.0f}] both reach zero at t = {t:.9g}. "
            f"That is one event, with index {index:.0f}."
            for t, index, other in events[events[:, 2] >= 0, :EVENT_FIELDS]
        ]
    )
    if not math.isnan(s.blind_at):
        doubt = Doubt(
            f"At t = {s.blind_at:.9g} a condition jumps across zero or only grazes it, so that "
            "time has no derivative. It is treated as fixed, which is wrong if an input moves it."
        )
        notes.append(doubt)
    if not math.isnan(s.nan_stop_at):
        notes.append(
            f"An entry of `stop` is NaN at t = {s.nan_stop_at:.6g}. It cannot fire while it is."
        )
    if not math.isnan(s.nan_out_at):
        point = (float(s.nan_out_at), s.nan_out_state.numpy, ws.params, int(s.nan_out_mode))
        where = ws.system.explain_nonfinite("out", *point) or ""
        notes.append(f"An output is NaN, first at t = {s.nan_out_at:.6g}.\n{where}".rstrip())
    if not math.isnan(s.lifted_at):
        notes.append(
            f"`{ws.system.state_names[s.lifted]}` strayed below zero although its rate at zero was "
            f"not negative, and was put back to zero, first at t = {s.lifted_at:.6g}. If values "
            "as small as `atol` matter to the model, lower it."
        )
    if 0.0 < s.peak < UNRESOLVED and ws.request.rtol < 0.01:
        notes.append(
            "All states stay within about ten times `atol` of zero, so they may have no correct "
            "digits. Pass an `atol` well below the size of the states."
        )
    if not math.isnan(s.stiff_at):
        notes.append(
            f"The model is stiff from about t = {s.stiff_at:.3g}: stability, not accuracy, limits "
            'the steps of tsit5. method="bdf" is likely to be faster.'
        )
    return tuple(notes)


def _limited(notes: list[str]) -> list[str]:
    extra = len(notes) - _MOST_NOTES_OF_A_KIND
    return [*notes[:_MOST_NOTES_OF_A_KIND], f"Likewise {extra} more."] if extra > 0 else notes
