"""Reading the results of a solve out of its workspace."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.solver.report.remarks import put_notes_in_words
from diffsl_lab.solver.report.scene import RowLayout, Scene
from diffsl_lab.solver.report.tables import ENTRY, EVENT_FIELDS, ROW_FIELDS, rows_of
from diffsl_lab.solver.results import Event, Stats, Trace, Trajectory
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.status import DONE, Status

_TALLY = Run.packing(
    "notes.noteworthy", *(f"counts.{name}" for name in Stats._fields), "request.tracing"
)
_ENDING = Run.packing("course.stopped", "course.is_pending", "tables.events.count")


class _Collected(Trajectory):
    """Makes most parts only when they are read: all would take as long as a small solve."""

    _rows: FloatArray
    _layout: RowLayout
    _work: list[int]
    _methods: dict[str, int]
    _events: tuple[FloatArray, int] | None = None
    """Their table, and how many rows that has."""

    @cached_property
    def events(self) -> tuple[Event, ...]:  # type: ignore[override]
        if self._events is None:
            return ()
        rows = self._events[0].reshape(self._events[1], -1)
        times, entries = rows[:, 0].tolist(), map(int, rows[:, ENTRY].tolist())
        if rows.shape[1] == EVENT_FIELDS:
            return tuple(map(Event, times, entries))
        return tuple(map(Event, times, entries, rows[:, EVENT_FIELDS:]))

    @cached_property
    def states(self) -> FloatArray | None:  # type: ignore[override]
        return None if self._layout.states is None else self._rows[self._layout.states]

    @cached_property
    def modes(self) -> FloatArray:  # type: ignore[override]
        return np.asarray(self._rows[1])

    @cached_property
    def sens(self) -> FloatArray | None:  # type: ignore[override]
        return self._derivatives(self._layout.y)

    @cached_property
    def state_sens(self) -> FloatArray | None:  # type: ignore[override]
        return self._derivatives(self._layout.states)

    @cached_property
    def stats(self) -> Stats:  # type: ignore[override]
        stats = Stats(*self._work)
        stats.methods = self._methods
        return stats

    def _derivatives(self, of: slice | None) -> FloatArray | None:
        block = self._layout.block
        rest = self._rows[ROW_FIELDS + block :]
        if of is None or not len(rest):
            return None
        blocks = rest.reshape(len(rest) // block, block, rest.shape[1])
        return blocks[:, of.start - ROW_FIELDS : of.stop - ROW_FIELDS]


def collect(scene: Scene, rows: FloatArray, status: int) -> Trajectory:
    """Gather everything so far, given a copy of the output table, transposed.

    The status PAUSED stands for an interruption.
    """
    noteworthy, *work, tracing = _TALLY.unpack_from(scene.run.memory)
    result = object.__new__(_Collected)  # Spares the call of `Trajectory.__new__`.
    result.t, result.y = rows[0], rows[scene.row_layout.y]
    result._rows, result._layout, result._work = rows, scene.row_layout, work
    steps = work[0]
    result._methods = _shares(scene, steps) if len(scene.members) > 1 else {scene.method: steps}
    if scene.has_stops:
        stopped, is_pending, count = _ENDING.unpack_from(scene.run.memory)
        result.stopped, result.is_pending = stopped != 0, is_pending != 0
        if count:
            result._events = scene.events.data.numpy[: count * scene.event_width].copy(), count
    if scene.has_surfaces:
        result.has_slid = bool(scene.run.sliding.has_slid)
    if noteworthy:
        result.notes = put_notes_in_words(scene)
    if tracing:
        result.trace = _trace(scene)
    if status != DONE:
        from diffsl_lab.solver.report.explain import explain_failure

        result.interrupted = status == Status.PAUSED
        result.failure = None if result.interrupted else explain_failure(scene, status)
    return result


def _shares(scene: Scene, total: int) -> dict[str, int]:
    """Return each member's steps. Before the first step, those are still the last solve's."""
    shares = zip(scene.members, scene.member_steps.tolist(), strict=False)
    return {name: steps for name, steps in shares if steps and total}


def _trace(scene: Scene) -> Trace:
    t, step, order, accepted, method = rows_of(scene.run.tables.trace).T.copy()
    orders, methods = order.astype(np.int64), method.astype(np.int64)
    return Trace(t, step, orders, accepted != 0, methods, scene.members)
