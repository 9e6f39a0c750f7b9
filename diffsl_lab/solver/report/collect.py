"""Reading the results of a solve out of its workspace."""

from __future__ import annotations

import numpy as np

from diffsl_lab.solver.report.explain import explain_failure
from diffsl_lab.solver.report.remarks import put_notes_in_words
from diffsl_lab.solver.report.scene import Scene
from diffsl_lab.solver.report.tables import EVENT_FIELDS, ROW_FIELDS, rows_of
from diffsl_lab.solver.results import Event, FloatArray, Stats, Trace, Trajectory
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.status import DONE, Status

_TALLY = Run.packing(
    "course.stopped",
    "course.is_pending",
    "notes.noteworthy",
    *(f"counts.{name}" for name in Stats._fields),
    "request.tracing",
)


def collect(scene: Scene, rows: FloatArray, status: int) -> Trajectory:
    """Gather everything so far, given a copy of the output table, transposed.

    The status PAUSED stands for an interruption.
    """
    n_out, block = scene.n_out, scene.block
    tally = _TALLY.unpack_from(scene.run.memory)
    stopped, is_pending, noteworthy, tracing = tally[0], tally[1], tally[2], tally[-1]
    states: FloatArray | None
    y = states = rows[ROW_FIELDS : ROW_FIELDS + (n_out or block)]
    if n_out:
        states = rows[ROW_FIELDS + n_out : ROW_FIELDS + block] if block > n_out else None
    sens = state_sens = None
    if scene.columns > 1:
        sens = state_sens = rows[ROW_FIELDS + block :].reshape(
            scene.columns - 1, block, rows.shape[1]
        )
        if n_out:
            sens, state_sens = sens[:, :n_out], sens[:, n_out:] if block > n_out else None
    whole = status == DONE
    fields = (
        rows[0],
        y,
        states,
        rows[1],
        sens,
        state_sens,
        _events(scene) if scene.has_stops else (),
        put_notes_in_words(scene) if noteworthy else (),
        _stats(scene, tally[3:-1]),
        stopped != 0,
        None if whole or status == Status.PAUSED else explain_failure(scene, status),
        not whole and status == Status.PAUSED,
        _trace(scene) if tracing else None,
        is_pending != 0,
    )
    return tuple.__new__(Trajectory, fields)  # The constructor's time shows in a small solve.


def _events(scene: Scene) -> tuple[Event, ...]:
    table = scene.events
    if not (count := table.count):
        return ()
    width = table.width
    flat = table.data.numpy[: count * width]
    times, entries = flat[::width].tolist(), map(int, flat[1::width].tolist())
    if scene.columns == 1:
        return tuple(map(Event, times, entries))
    return tuple(map(Event, times, entries, flat.reshape(-1, width)[:, EVENT_FIELDS:].copy()))


def _stats(scene: Scene, counts: tuple[int, ...]) -> Stats:
    stats = tuple.__new__(Stats, counts)
    if len(scene.members) == 1:
        stats.methods = {scene.method: counts[0]}
    elif counts[0]:
        shares = zip(scene.members, scene.member_steps.tolist(), strict=False)
        stats.methods = {name: steps for name, steps in shares if steps}
    return stats


def _trace(scene: Scene) -> Trace:
    t, step, order, accepted, method = rows_of(scene.run.tables.trace).T.copy()
    orders, methods = order.astype(np.int64), method.astype(np.int64)
    return Trace(t, step, orders, accepted != 0, methods, scene.members)
