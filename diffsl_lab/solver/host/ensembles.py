"""Writing a job for the small stepper, and answering it when it asks whether to go on."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from diffsl_lab.native import Floats, Ints
from diffsl_lab.solver.ensemble.job import EnsembleJob, RunResults
from diffsl_lab.solver.events.agenda import IS_LAST
from diffsl_lab.solver.host.agendas import action_rows
from diffsl_lab.solver.host.batches import RunTable
from diffsl_lab.solver.report.sentences import say
from diffsl_lab.solver.results import BatchResult
from diffsl_lab.solver.stepping.tolerances import LEAST_ATOL

MOST_ATTEMPTS = 1_000_000
"""A longer run is the full solver's: the other lanes, or a whole GPU, would wait for it."""
_ATTEMPTS_IN_A_SLICE = 50_000


class Cancellation:
    """`cancelled` as a C function. No exception can pass through machine code, so one is kept."""

    def __init__(self, cancelled: Callable[[], bool]) -> None:
        self._errors: list[BaseException] = []
        answers = _answers(cancelled, self._errors)
        next(answers)
        self._code = ctypes.CFUNCTYPE(ctypes.c_bool)(answers.__next__)
        self.address: Any = ctypes.cast(self._code, ctypes.c_void_p).value
        """For `EnsembleJob.is_cancelled`, while this object lives."""

    def raise_error(self) -> None:
        if self._errors:
            raise self._errors.pop()


def _answers(cancelled: Callable[[], bool], errors: list[BaseException]) -> Iterator[bool]:
    """A function would meet Ctrl-C on entry, before its `try`. A generator resumes inside it."""
    try:
        yield False
        while True:
            yield cancelled()
    except GeneratorExit:
        raise
    except BaseException as error:
        errors.append(error)
    yield True


def make_job(runs: RunTable, result: BatchResult, n: int) -> tuple[EnsembleJob, list[int]]:
    """Return a job that fills `result.y` and `result.sens`, and the runs whose results are void."""
    options, y, sens = runs.options, result.y, result.sens
    varied, u0 = options.sensitivities, options.u0 if runs.u0 is None else runs.u0
    job = EnsembleJob(
        t0=options.t0,
        t_end=runs.times[-1],
        rtol=options.rtol,
        max_step=options.max_step,
        mode=options.mode,
        budget=_ATTEMPTS_IN_A_SLICE,
        most_attempts=min(options.max_steps, MOST_ATTEMPTS),
        n_times=len(runs.times),
        times=np.ascontiguousarray(runs.times),
        params=runs.table,
        varied=np.array(varied, np.int64),
        atols=np.maximum(np.full(n, options.atol), LEAST_ATOL),
        results=RunResults(
            y=y,
            y_per_run=math.prod(y.shape[1:]),
            per_output=y.shape[2],
            per_time=1,
            finished=np.zeros(len(y), np.int64),
            stiff_at=np.empty(len(y)),
        ),
    )
    if sens is not None:
        job.results.sens, job.results.per_column = Floats(sens), job.results.y_per_run
        job.results.sens_per_run = len(varied) * job.results.per_column
    if u0 is not None:
        given = np.zeros((len(varied), n)) if options.u0_sens is None else options.u0_sens
        job.u0, job.u0_sens = (Floats(np.ascontiguousarray(each)) for each in (u0, given))
        job.has_u0, job.u0_per_run = True, 0 if runs.u0 is None else n
    return job, _write_actions(job, runs) if runs.has_actions else []


def read_notes(job: EnsembleJob, method: str) -> dict[int, tuple[str, ...]]:
    """Return those of the runs that it has finished."""
    times = job.results.stiff_at.numpy
    noted = np.flatnonzero((job.results.finished.numpy != 0) & ~np.isnan(times)).tolist()
    return {run: (say("stiff_at", t=times[run], method=method),) for run in noted}


def _write_actions(job: EnsembleJob, runs: RunTable) -> list[int]:
    """Return the runs whose actions make no sense, or come with a note."""
    varied, count = runs.options.sensitivities, len(runs.table)
    schedules: Any = runs.schedules or [runs.options.schedule]
    actions, owners, void = schedules[0].of_runs(schedules, runs.table[: len(schedules)], varied)
    rows = action_rows(actions, np.eye(len(varied)))
    rows[:-1, IS_LAST] += owners[1:] != owners[:-1]
    ends = np.searchsorted(owners, np.arange(len(schedules) + 1)) * rows.shape[1]
    spans = np.broadcast_to(np.column_stack([ends[:-1], ends[1:]]), (count, 2))
    job.actions, job.action_spans = Floats(rows.ravel()), Ints(spans.astype(np.int64, order="C"))
    return list(range(count)) if len(void) and not runs.schedules else list(void)
