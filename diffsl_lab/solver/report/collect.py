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
    stopped, is_pending, noteworthy, *counts, tracing = _TALLY.unpack_from(scene.run.memory)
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
    return Trajectory(
        rows[0],
        y,
        states,
        rows[1],
        sens,
        state_sens,
        _events(scene) if scene.has_stops else (),
        put_notes_in_words(scene) if noteworthy else (),
        _stats(scene, counts),
        stopped != 0,
        None if whole or status == Status.PAUSED else explain_failure(scene, status),
        not whole and status == Status.PAUSED,
        _trace(scene) if tracing else None,
        is_pending=is_pending != 0,
    )


def _events(scene: Scene) -> tuple[Event, ...]:
    table = scene.run.tables.events
    if not table.count:
        return ()
    rows = rows_of(table)
    moves = rows[:, EVENT_FIELDS:].copy() if scene.columns > 1 else [None] * len(rows)
    return tuple(map(Event, rows[:, 0].tolist(), map(int, rows[:, 1].tolist()), moves))


def _stats(scene: Scene, counts: list[int]) -> Stats:
    stats = Stats._make(counts)
    if len(scene.members) == 1:
        stats.methods = {scene.method: counts[0]}
    elif counts[0]:
        shares = zip(scene.members, scene.own.steps.numpy.tolist(), strict=False)
        stats.methods = {name: steps for name, steps in shares if steps}
    return stats


def _trace(scene: Scene) -> Trace:
    t, step, order, accepted, method = rows_of(scene.run.tables.trace).T.copy()
    orders, methods = order.astype(np.int64), method.astype(np.int64)
    return Trace(t, step, orders, accepted != 0, methods, scene.members)
