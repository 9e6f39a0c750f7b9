"""Sharing the runs of a sweep between the small stepper and the full solver."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.solver.host.batches import INTERRUPTED, RunTable, run_batch
from diffsl_lab.solver.host.lanes import LaneTier
from diffsl_lab.solver.host.pool import Pool, kind_of
from diffsl_lab.solver.results import BatchResult
from diffsl_lab.solver.status import Status


class Sweep:
    """The full solver works until the small stepper is ready, and redoes what that hands back."""

    def __init__(
        self,
        pool: Pool,
        tier: LaneTier,
        runs: RunTable,
        cancelled: Callable[[], bool],
        into: tuple[FloatArray, FloatArray | None] | None,
    ) -> None:
        self._pool, self._tier, self._runs, self._cancelled = pool, tier, runs, cancelled
        count, varied = len(runs.table), len(runs.options.sensitivities)
        shape = pool.system.size("out") or pool.system.n_states, len(runs.times)
        y, sens = into or (
            np.empty((count, *shape)),
            np.empty((count, varied, *shape)) if varied else None,
        )
        self._result = BatchResult(y, np.zeros(count, bool), {}, 0, sens, {}, np.zeros(count, "i8"))
        self._kind = kind_of(runs.options, keep_states=False)
        self._finished = 0

    def run(self) -> BatchResult:
        result, count, began = self._result, len(self._runs.table), perf_counter()
        with suppress(KeyboardInterrupt):
            if self._tier.code is None:
                self._until_lanes_are_ready()
            if self._finished < count and not self._cancelled():
                self._on_lanes()
        if count:
            self._tier.pace = self._finished / (perf_counter() - began + 1e-6)
        result.ok[: self._finished] = True
        result.ok[list(result.reasons)] = False
        result.y[self._finished :] = math.nan
        if result.sens is not None:
            result.sens[self._finished :] = math.nan
        return result._replace(finished=self._finished)

    def _until_lanes_are_ready(self) -> None:
        tier = self._tier
        last_pause: float | None = None  # The first follows compiling, which is not to count.

        def pause() -> bool:
            nonlocal last_pause
            before, last_pause = last_pause, perf_counter()
            if before is not None and not self._pool.overrides:
                tier.account(last_pause - before)
            return self._cancelled() or tier.code is not None

        self._in_full(np.arange(len(self._runs.table)), len(self._runs.table), pause)

    def _on_lanes(self) -> None:
        from diffsl_lab.solver.host.ensembles import Cancellation, make_job, read_notes

        assert self._tier.code is not None
        job, void = make_job(self._runs, self._result, self._pool.system.n_states)
        cancellation = Cancellation(self._cancelled)
        job.is_cancelled = cancellation.address
        count, is_done = len(self._runs.table), job.results.finished.numpy
        try:
            while (first := self._finished) < count and not self._cancelled():
                end = self._tier.code.raw(job.address, first, count)
                cancellation.raise_error()
                is_done[void] = 0
                if (left := np.flatnonzero(is_done[first:end] == 0)).size:
                    self._in_full(first + left, end, self._cancelled)
                else:
                    self._finished = end
        finally:
            is_done[self._finished :] = 0
            self._result.notes.update(read_notes(job, self._tier.method.name))

    def _in_full(self, rows: IntArray, end: int, pause: Callable[[], bool]) -> None:
        """Solve the runs that are missing before `end`."""
        ws = self._pool.take(self._kind, solves=len(rows))
        pause()
        solved, status = run_batch(ws, self._runs, rows, self._result, pause)
        self._finished = int(rows[solved]) if solved < len(rows) else end
        if status == INTERRUPTED:
            raise KeyboardInterrupt
        self._pool.give_back(self._kind, ws, status)
        if status != Status.PAUSED:
            pause()
