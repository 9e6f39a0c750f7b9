"""Reading the results of a solve out of its workspace."""

from __future__ import annotations

import math

import numpy as np

from diffsl_lab.solver.core.driver import UNRESOLVED
from diffsl_lab.solver.core.events import EVENT_FIELDS
from diffsl_lab.solver.core.output import ROW_FIELDS
from diffsl_lab.solver.core.state import Status
from diffsl_lab.solver.explain import explain_failure
from diffsl_lab.solver.results import Event, FloatArray, Stats, Trace, Trajectory
from diffsl_lab.solver.workspace import Workspace, rows_of

_MOST_NOTES_OF_A_KIND = 5


def collect(ws: Workspace, status: int) -> Trajectory:
    """Copy out everything so far. The status PAUSED stands for an interruption."""
    s, n_out, block = ws.run, ws.n_out, ws.block
    rows = rows_of(ws.output).T.copy()
    outputs = slice(0, n_out or block)
    first = rows[ROW_FIELDS : ROW_FIELDS + block]
    has_states = block > n_out
    sens = state_sens = None
    if ws.columns > 1:
        others = rows[ROW_FIELDS + block :].reshape(ws.columns - 1, block, -1 if rows.size else 0)
        sens, state_sens = others[:, outputs], others[:, n_out:] if has_states else None
    events = _events(ws) if ws.events.count else ()
    return Trajectory(
        rows[0],
        first[outputs],
        first[n_out:] if has_states else None,
        rows[1],
        sens,
        state_sens,
        events,
        _notes(ws) if s.noteworthy else (),
        Stats(s.steps, s.rejected, s.rhs_calls, s.jacobians, s.factorizations),
        s.stopped,
        explain_failure(ws, status) if status > Status.PAUSED else None,
        status == Status.PAUSED,
        _trace(rows_of(s.trace)) if ws.request.tracing else None,
    )


def _events(ws: Workspace) -> tuple[Event, ...]:
    rows = rows_of(ws.events)
    moves = list(rows[:, EVENT_FIELDS:].copy()) if ws.columns > 1 else [None] * len(rows)
    return tuple([Event(row[0], int(row[1]), dt) for row, dt in zip(rows.tolist(), moves)])  # noqa: B905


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
        notes.append(
            f"At t = {s.blind_at:.9g} a condition jumps across zero or only grazes it, so that "
            "time has no derivative. It is treated as fixed, which is wrong if an input moves it."
        )
    if not math.isnan(s.nan_stop_at):
        notes.append(
            f"An entry of `stop` is NaN at t = {s.nan_stop_at:.6g}. It cannot fire while it is."
        )
    if not math.isnan(s.nan_out_at):
        point = (float(s.nan_out_at), s.nan_out_state.numpy, ws.params, int(s.nan_out_mode))
        where = ws.system.explain_nonfinite("out", *point) or ""
        notes.append(f"An output is NaN, first at t = {s.nan_out_at:.6g}.\n{where}".rstrip())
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
