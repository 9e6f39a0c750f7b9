"""Solving for one row of inputs after another, without going back to Python between them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.native import Address, Compiled, Floats, Ints, Record, address_of, build, native
from diffsl_lab.solver.actions import ActionSource
from diffsl_lab.solver.host.program import Code
from diffsl_lab.solver.host.workspace import Workspace
from diffsl_lab.solver.report.explain import explain_failure
from diffsl_lab.solver.report.remarks import put_notes_in_words
from diffsl_lab.solver.report.tables import ROW_FIELDS
from diffsl_lab.solver.results import BatchResult, Options
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.clock import slack
from diffsl_lab.solver.stepping.vectors import copy

INTERRUPTED = -1


class RunTable(NamedTuple):
    """What a sweep is asked for. `u0` and `schedules`, if any, stand in for those of `options`."""

    times: FloatArray
    table: FloatArray
    options: Options
    u0: FloatArray | None
    schedules: Sequence[ActionSource] | None

    @classmethod
    def of(
        cls,
        times: FloatArray,
        table: FloatArray,
        options: Options,
        u0: FloatArray | None,
        schedules: Sequence[ActionSource] | None,
    ) -> RunTable:
        """Make the arrays contiguous, and give each run a schedule if its actions may differ."""
        if schedules is None and options.schedule is not None and not options.schedule.is_fixed:
            schedules = [options.schedule] * len(table)
        starts = None if u0 is None else np.ascontiguousarray(u0)
        return cls(times, np.ascontiguousarray(table), options, starts, schedules)

    @property
    def has_actions(self) -> bool:
        return bool(self.schedules or self.options.schedule)


class Batch(Record):
    run: Run
    advance: Callable[[Address], int]
    rows: Ints
    """Which of the runs to solve."""
    table: Floats
    has_u0: bool
    u0: Floats
    y: Floats
    """[run, output, time]"""
    sens: Floats
    """[run, sensitivity, output, time]"""
    events: Ints
    n_rows: int
    finished: int
    planned: int
    """How many runs have had their actions written. The host does that for each in turn."""
    is_reported: bool
    """Set by the host once it has read the notes or the failure of the run in progress."""


def run_batch(
    ws: Workspace,
    runs: RunTable,
    rows: IntArray,
    result: BatchResult,
    pause: Callable[[], bool],
) -> tuple[int, int]:
    """Solve some of the runs into `result`. Return how many, and DONE, PAUSED or INTERRUPTED."""
    times, table, options, u0, schedules = runs
    ws.prepare(
        times, options._replace(trace=False, schedule=None if schedules else options.schedule)
    )
    batch = Batch(run=ws.run, rows=rows, table=table, y=result.y, events=result.events)
    batch.n_rows, batch.planned = len(rows), 0 if schedules else len(rows)
    if result.sens is not None:
        batch.sens = Floats(result.sens)
    if u0 is not None:
        batch.u0, batch.has_u0, ws.request.has_u0 = Floats(u0), True, True

    def enter(code: Code) -> int:
        batch.advance = code.functions["advance"]
        while (status := _row_runner().raw(batch.address)) == Status.NEEDS_ACTIONS:
            assert schedules is not None
            ws.agenda.write(schedules[rows[batch.finished]])
            batch.planned += 1
        return status

    try:
        while (status := ws.drive(enter, lambda _: pause())) > Status.PAUSED:
            run = int(rows[batch.finished])
            if ws.run.notes.noteworthy and (words := put_notes_in_words(ws.scene)):
                result.notes[run] = words
            if status != Status.HAS_NOTES:
                result.reasons[run] = explain_failure(ws.scene, status).message
            batch.is_reported = True
    except KeyboardInterrupt:
        status = INTERRUPTED
    return batch.finished, status


@functools.cache
def _row_runner() -> Compiled[[Address], int]:
    return build(_run_rows)


@native
def _run_rows(address: Address) -> int:
    """Solve until every row is done, or a solve needs its host or has something to tell it."""
    batch = Batch.at(address)
    s = batch.run
    request, sizes = s.request, s.sizes
    while batch.finished < batch.n_rows:
        run = batch.rows[batch.finished]
        if request.is_new:
            copy(request.params, batch.table[run * sizes.params :], sizes.params)
            if batch.has_u0:
                copy(request.u0, batch.u0[run * sizes.n :], sizes.n)
        if batch.planned == batch.finished:
            return Status.NEEDS_ACTIONS
        if not batch.is_reported:
            status = batch.advance(address_of(s))
            if status != Status.DONE:
                return status
            if s.notes.noteworthy:
                return Status.HAS_NOTES
        _keep_results(s, batch, run)
        batch.finished += 1
        batch.is_reported, request.is_new = False, True
    return Status.DONE


@native(rolled=True)
def _keep_results(s: Run, batch: Batch, run: int) -> None:
    request, sizes, output, count = s.request, s.sizes, s.tables.output, s.cursor.next_time
    is_cut_short, near = s.course.stopped and count < request.n_times, slack(s.clock, s.clock.t)
    if is_cut_short and abs(request.times[count] - s.clock.t) <= abs(near):
        count += 1  # The row of a terminal event that falls on an output time.
    length = sizes.block * request.n_times
    y = batch.y[run * length :]
    sens = batch.sens[run * (sizes.columns - 1) * length :]
    for time in range(request.n_times):
        row = output.data[time * output.width + ROW_FIELDS :]
        for i in range(sizes.block):
            y[i * request.n_times + time] = row[i] if time < count else math.nan
        for i in range((sizes.columns - 1) * sizes.block):
            sens[i * request.n_times + time] = row[sizes.block + i] if time < count else math.nan
    batch.events[run] = s.tables.events.count
