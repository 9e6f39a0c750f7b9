"""Solve for each row of a table of inputs."""

from __future__ import annotations

import math
import queue
import warnings
from concurrent import futures
from contextlib import suppress
from typing import Any

import numpy as np

from diffsl_lab import arguments, solver
from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.errors import ModelWarning
from diffsl_lab.progress import Progress
from diffsl_lab.request import Problem, pose
from diffsl_lab.simd import LANES
from diffsl_lab.solver.actions import ROUNDING, Action, BadAction
from diffsl_lab.study.executors import Chunk, Workers, hire
from diffsl_lab.study.runs import INTERRUPTED, Runs
from diffsl_lab.study.variations import looks_like_one_each, read_runs, split_tables

_DEFAULT_TIMES = 101
_MOST_DOSE_TIMES = 20_000_000
"""The output times that a sweep may add for its doses, multiplied by the number of runs."""
_UNSEEN = (
    "{} fall between the 101 even times of this sweep, so it may miss their peaks. "
    "Give it a list of times, with some just after each."
)
_ONE_TABLE = (
    "`doses` is read as one table, so every run gets all its rows, added up. "
    "To give each run one row, put each in a list of its own: [[row] for row in doses]."
)
_SHORTEST_CHUNK, _FIRST_CHUNKS, _LONGEST_CHUNK = 1e-3, 1e-2, 0.1
"""In seconds. Handing out a chunk costs 0.1 ms. The first are short, as they are sized by the pace
of an earlier sweep, which may have been far easier."""
_CHUNKS_PER_REMOTE_WORKER = 16
_MOST_CHUNK_ENTRIES = 4_000_000
"""Of the results, which an executor sends back in one piece."""
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 0.2


def sweep(
    core: Core,
    t: Any,
    table: Any,
    params: Any,
    executor: Any,
    options: dict[str, Any],
    device: str = "cpu",
) -> Runs:
    arguments.choice(device, "device", ("cpu", "cuda"))
    if device == "cuda":
        from diffsl_lab.study.device import options_on_gpu, sweep_on_gpu

        options = options_on_gpu(options, executor)
    given = options.get("doses")
    options, by_run = split_tables(core, options)
    problem = pose(core, t, params, options, keep_states=False)
    every = read_runs(problem, table, params is not None, by_run)
    if looks_like_one_each(given, len(every.table)):
        warnings.warn(_ONE_TABLE, ModelWarning, stacklevel=3)
    chooses_times, varied = isinstance(problem.times, float), problem.options.sensitivities
    times = _choose_times(problem, every) if chooses_times else np.array(problem.times, ndmin=1)
    entries = core.outputs.count * len(times) * (1 + len(varied))
    arguments.result_size(len(every.table) * entries, "use fewer runs or times, or a shorter `out`")
    runs = Runs(core, times, every.table, varied, every.u0)
    saw_events = False

    def on_cpu(some: Chunk, results: Runs) -> bool:
        nonlocal saw_events
        with hire(problem._replace(times=times), executor) as workers:
            gatherer = _Gatherer(results, some, workers, _MOST_CHUNK_ENTRIES // entries)
            was_interrupted, saw_events = gatherer.gather(), gatherer.saw_events
        return was_interrupted

    was_interrupted = (
        sweep_on_gpu(problem, every, runs, on_cpu) if device == "cuda" else on_cpu(every, runs)
    )
    if was_interrupted:
        finished = len(runs) - list(runs.reasons.values()).count(INTERRUPTED)
        message = f"the sweep was interrupted: {finished:,} of {len(runs):,} runs had finished"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    if chooses_times and saw_events and core.compiled.size("reset"):
        warnings.warn(_UNSEEN.format("Events"), ModelWarning, stacklevel=3)
    return runs


def _choose_times(problem: Problem, every: Chunk) -> FloatArray:
    """Return even times up to the final one, with both sides of every dose and change."""
    t0, end, shared = problem.options.t0, problem.end, problem.options.schedule
    times = np.linspace(t0, end, _DEFAULT_TIMES)
    if shared is None:
        return times
    is_same = every.schedules is None and shared.is_fixed
    jumps, others = set[float](), set[float]()
    for run, params in enumerate(every.table[:1] if is_same else every.table):
        with suppress(BadAction):  # That run will say so.
            actions = (every.schedules[run] if every.schedules else shared).actions(params, ())
            is_jump = np.isin(actions.kind, (Action.BOLUS, Action.CHANGE))
            jumps.update(actions.t[is_jump & (actions.t < end)].tolist())
            others.update(actions.t[~is_jump & (actions.t < end)].tolist())
        if (len(jumps) + len(others)) * len(every.table) > _MOST_DOSE_TIMES:
            warnings.warn(_UNSEEN.format("Too many doses"), ModelWarning, stacklevel=4)
            return times
    before = np.array(list(jumps))
    after = before + np.maximum(4 * ROUNDING * np.abs(before), 1e-12 * (end - t0))
    return np.unique(np.concatenate([times, list(others), before, after[after < end]]))


class _Gatherer:
    """Hands out chunks of runs, and files their results in `runs` as they come."""

    def __init__(self, runs: Runs, every: Chunk, workers: Workers, longest_chunk: int) -> None:
        self._every, self.saw_events = every, False
        self._runs, self._workers, self._longest_chunk = runs, workers, longest_chunk
        self._pending: dict[futures.Future[solver.BatchResult], tuple[int, int]] = {}
        self._done: queue.SimpleQueue[futures.Future[solver.BatchResult]] = queue.SimpleQueue()
        self._errors: list[BaseException] = []
        self._is_settled = np.zeros(len(runs), bool)
        self._sent = self._returned = 0

    def gather(self) -> bool:
        """Return whether the sweep was interrupted."""
        runs, progress = self._runs, Progress("sweeping", is_even=True)
        try:
            while self._returned < len(runs):
                self._hand_out()
                progress(self._returned / len(runs))
                with suppress(queue.Empty):
                    self._file(self._done.get(timeout=_POLL_SECONDS))
        except KeyboardInterrupt:
            pass
        finally:
            self._workers.stop.set()
            running = [future for future in self._pending if not future.cancel()]
            progress.close()
        done, late = futures.wait(running, _GRACE_SECONDS)
        for future in done:
            self._file(future)
        if self._errors and not runs.ok.any():
            raise self._errors[0]
        if late and self._workers.is_local:  # They may yet write.
            runs.y, runs.sens = runs.y.copy(), None if runs.sens is None else runs.sens.copy()
        runs.reasons = dict(sorted(runs.reasons.items()))
        if unfinished := np.flatnonzero(~self._is_settled).tolist():
            runs._leave_unsolved(unfinished, INTERRUPTED)
        runs.notes = dict(sorted(runs.notes.items()))
        return bool(unfinished)

    def _hand_out(self) -> None:
        """Keep local workers just busy. An executor gets all at once, as it may grow to suit."""
        workers, runs, total = self._workers, self._runs, len(self._runs)
        while self._sent < total and not (
            workers.is_local and len(self._pending) >= 2 * workers.size
        ):
            start, stop = self._sent, min(self._sent + self._chunk_length(), total)
            into = runs.y[start:stop], None if runs.sens is None else runs.sens[start:stop]
            future = workers.submit(self._every.part(start, stop), into)
            self._pending[future], self._sent = (start, stop), stop
            future.add_done_callback(self._done.put)

    def _chunk_length(self) -> int:
        workers, total = self._workers, len(self._runs)
        if tier := workers.tier:
            # Short enough for the progress bar to move, and for all workers to end together.
            pace, longest = tier.pace, _LONGEST_CHUNK if self._returned else _FIRST_CHUNKS
            share = (total - self._sent) / (2 * workers.size)
            shortest = min(pace * _SHORTEST_CHUNK, total / (2 * workers.size))
            length = min(max(share, shortest), pace * longest)
            if tier.code is not None:
                length = max(length, min(2 * LANES, total / workers.size))
        else:
            length = total / (_CHUNKS_PER_REMOTE_WORKER * workers.size)
        return max(1, min(math.ceil(length), self._longest_chunk))

    def _file(self, future: futures.Future[solver.BatchResult]) -> None:
        runs, (start, stop) = self._runs, self._pending[future]
        error = futures.CancelledError() if future.cancelled() else future.exception()
        if error is None:
            chunk = future.result()
            count, place = chunk.finished, slice(start, start + chunk.finished)
            runs.ok[place] = True
            if not self._workers.is_local:
                runs.y[place] = chunk.y[:count]
                if runs.sens is not None and chunk.sens is not None:
                    runs.sens[place] = chunk.sens[:count]
            runs.notes.update({start + run: notes for run, notes in chunk.notes.items()})
            self.saw_events |= bool(chunk.events.any())
            for run, reason in chunk.reasons.items():
                runs.ok[start + run], runs.reasons[start + run] = False, reason
            self._is_settled[place] = True
        elif not isinstance(error, KeyboardInterrupt):
            self._errors.append(error)
            lost = range(start, stop)
            runs._leave_unsolved(lost, f"The executor lost this run: {error!r}")
            self._is_settled[lost] = True
        self._returned += stop - start
        del self._pending[future]
