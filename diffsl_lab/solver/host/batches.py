"""Solving for one row of inputs after another, without going back to Python between them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from diffsl_lab.native import Address, Compiled, Floats, Ints, Record, address_of, build, native
from diffsl_lab.solver.actions import ActionSource
from diffsl_lab.solver.host.program import Code
from diffsl_lab.solver.host.workspace import Workspace
from diffsl_lab.solver.report.explain import explain_failure
from diffsl_lab.solver.report.remarks import put_notes_in_words
from diffsl_lab.solver.report.tables import ROW_FIELDS
from diffsl_lab.solver.results import BatchResult, FloatArray
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.clock import slack
from diffsl_lab.solver.stepping.vectors import copy


class Batch(Record):
    run: Run
    advance: Callable[[Address], int]
    table: Floats
    has_u0: bool
    u0: Floats
    y: Floats
    """[run, output, time]"""
    sens: Floats
    """[run, sensitivity, output, time]"""
    events: Ints
    n_runs: int
    finished: int
    planned: int
    """How many runs have had their actions written. The host does that for each in turn."""
    is_reported: bool
    """Set by the host once it has read the notes or the failure of the run in progress."""


def run_batch(
    ws: Workspace,
    table: FloatArray,
    u0: FloatArray | None,
    schedules: Sequence[ActionSource] | None,
    cancelled: Callable[[], bool] | None,
) -> tuple[BatchResult, int]:
    """Run a prepared workspace for each row. The status is PAUSED if that was cut short."""
    sizes, count = ws.run.sizes, len(table)
    y = np.full((count, sizes.block, ws.request.n_times), math.nan)
    sens, events = (
        np.full((count, sizes.columns - 1, *y.shape[1:]), math.nan),
        np.zeros(count, "i8"),
    )
    batch = Batch(run=ws.run, table=np.ascontiguousarray(table), y=y, sens=sens, events=events)
    batch.n_runs, batch.planned = count, count if schedules is None else 0
    if u0 is not None:
        batch.u0, batch.has_u0, ws.request.has_u0 = Floats(np.ascontiguousarray(u0)), True, True
    reasons: dict[int, str] = {}
    notes: dict[int, tuple[str, ...]] = {}

    def enter(code: Code) -> int:
        batch.advance = code.functions["advance"]
        while (status := _row_runner().raw(batch.address)) == Status.NEEDS_ACTIONS:
            assert schedules is not None
            ws.follow(schedules[batch.finished])
            batch.planned += 1
        return status

    try:
        while (status := ws.drive(enter, cancelled and (lambda _: cancelled()))) > Status.PAUSED:
            if ws.run.notes.noteworthy and (words := put_notes_in_words(ws.scene)):
                notes[batch.finished] = words
            if status != Status.HAS_NOTES:
                reasons[batch.finished] = explain_failure(ws.scene, status).message
            batch.is_reported = True
    except KeyboardInterrupt:
        status = Status.PAUSED
    ok = np.arange(count) < batch.finished
    ok[list(reasons)] = False
    runs = BatchResult(
        y, ok, reasons, batch.finished, sens if sizes.columns > 1 else None, notes, events
    )
    return runs, status


@functools.cache
def _row_runner() -> Compiled[[Address], int]:
    return build(run_rows)


@native
def run_rows(address: Address) -> int:
    """Solve until every row is done, or a solve needs its host or has something to tell it."""
    batch = Batch.at(address)
    s = batch.run
    request, sizes = s.request, s.sizes
    while batch.finished < batch.n_runs:
        if request.is_new:
            copy(request.params, batch.table[batch.finished * sizes.params :], sizes.params)
            if batch.has_u0:
                copy(request.u0, batch.u0[batch.finished * sizes.n :], sizes.n)
        if batch.planned == batch.finished:
            return Status.NEEDS_ACTIONS
        if not batch.is_reported:
            status = batch.advance(address_of(s))
            if status != Status.DONE:
                return status
            if s.notes.noteworthy:
                return Status.HAS_NOTES
        _keep_results(s, batch)
        batch.finished += 1
        batch.is_reported, request.is_new = False, True
    return Status.DONE


@native(rolled=True)
def _keep_results(s: Run, batch: Batch) -> None:
    request, sizes, output, count = s.request, s.sizes, s.tables.output, s.cursor.next_time
    if s.course.stopped and count < request.n_times:
        count += abs(request.times[count] - s.clock.t) <= abs(slack(s.clock, s.clock.t))
    length = sizes.block * request.n_times
    y = batch.y[batch.finished * length :]
    sens = batch.sens[batch.finished * (sizes.columns - 1) * length :]
    for time in range(count):
        row = output.data[time * output.width + ROW_FIELDS :]
        for i in range(sizes.block):
            y[i * request.n_times + time] = row[i]
        for i in range((sizes.columns - 1) * sizes.block):
            sens[i * request.n_times + time] = row[sizes.block + i]
    batch.events[batch.finished] = s.tables.events.count
