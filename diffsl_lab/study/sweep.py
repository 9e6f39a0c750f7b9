"""Solve for each row of a table of inputs."""

from __future__ import annotations

import math
import queue
import warnings
from concurrent import futures
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.progress import Progress
from diffsl_lab.request import pose
from diffsl_lab.study.runs import Runs
from diffsl_lab.study.workers import Chunk, Job, Workers, hire
from diffsl_lab.tables import named_columns, numbers

_DEFAULT_TIMES = 101
_LOCAL_CHUNK_SECONDS = 0.1
_CHUNKS_PER_REMOTE_WORKER = 16
_MOST_CHUNK_ENTRIES = 4_000_000
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 0.2
_INTERRUPTED = "The sweep was interrupted before this run finished."


def sweep(
    core: Core, t: Any, table: Any, params: Any, executor: Any, options: dict[str, Any]
) -> Runs:
    _, times, base, checked = pose(core, t, params, options, keep_states=False)
    if isinstance(times, float):
        times = np.linspace(checked.t0, times, _DEFAULT_TIMES)
    rows = _read_table(core, table, base, has_params=params is not None)
    entries = core.outputs.count * len(times) * (1 + len(checked.sensitivities))
    arguments.result_size(len(rows) * entries, "use fewer runs or times, or a shorter `out`")
    job = Job(times, checked)
    runs = Runs(core, times, rows, checked.sensitivities)
    with hire(core, job, executor) as workers:
        was_interrupted = _Gatherer(runs, workers, _MOST_CHUNK_ENTRIES // entries).gather()
    if was_interrupted:
        finished = len(runs) - list(runs.reasons.values()).count(_INTERRUPTED)
        message = f"the sweep was interrupted: {finished:,} of {len(runs):,} runs had finished"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return runs


def _read_table(core: Core, table: Any, base: FloatArray, has_params: bool) -> FloatArray:
    """Return `[run, parameter]`."""
    inputs, columns = core.inputs, named_columns(table)
    if columns is None:
        rows = numbers(table, "table")
        rows = rows[:, None] if rows.ndim == 1 and inputs.count == 1 else rows
        if rows.ndim != 2 or rows.shape[1] != inputs.count:
            raise ValueError(
                f"table has shape {rows.shape}, but needs a row for each run and a column for each "
                f"of the {inputs.count} inputs; to vary only some, give columns by name"
            )
        if has_params:
            raise ValueError("table gives every input, so `params` would be ignored")
    else:
        rows = _fill_columns(core, columns, base)
    if np.isnan(rows).any():
        run, at = np.argwhere(np.isnan(rows))[0]
        raise ValueError(f"table is NaN for the input {inputs.names[at]!r} in run {run}")
    return np.ascontiguousarray(rows)


def _fill_columns(core: Core, columns: list[tuple[Any, Any]], base: FloatArray) -> FloatArray:
    values = [numbers(column, f"the column {name!r}") for name, column in columns]
    lengths = {name: len(v) for (name, _), v in zip(columns, values, strict=True) if v.ndim}
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise ValueError(f"table needs columns of one length, but {found or 'it has none'}")
    arguments.result_size(len(base) * max(lengths.values()), "use fewer runs")
    rows, is_given = np.tile(base, (max(lengths.values()), 1)), np.zeros(len(base), bool)
    for (name, _), column in zip(columns, values, strict=True):
        positions = core.inputs.positions(name)
        if column.shape[1:] not in ((), positions.shape, (positions.size,)):
            wanted = (len(rows), *positions.shape)
            raise ValueError(f"the column {name!r} has shape {column.shape}, but needs {wanted}")
        if is_given[positions].any():
            raise ValueError(f"the column {name!r} repeats an input that another column gives")
        is_given[positions] = True
        width = positions.size if column.ndim > 1 else 1
        rows[:, positions.ravel()] = column.reshape(len(rows), width) if column.ndim else column
    return rows


class _Gatherer:
    """Hands out chunks of runs, and files their results in `runs` as they come."""

    def __init__(self, runs: Runs, workers: Workers, longest_chunk: int) -> None:
        self._runs, self._workers, self._longest_chunk = runs, workers, longest_chunk
        self._pending: dict[futures.Future[Chunk], tuple[int, int]] = {}
        self._done: queue.SimpleQueue[futures.Future[Chunk]] = queue.SimpleQueue()
        self._errors: list[BaseException] = []
        self._is_settled = np.zeros(len(runs), bool)
        self._sent, self._returned, self._started = 0, 0, perf_counter()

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
        for future in futures.wait(running, _GRACE_SECONDS).done:
            self._file(future)
        if self._errors and not runs.ok.any():
            raise self._errors[0]
        unfinished = np.flatnonzero(~self._is_settled).tolist()
        runs.ok[unfinished] = False
        runs.reasons = dict(sorted(runs.reasons.items())) | dict.fromkeys(unfinished, _INTERRUPTED)
        return bool(unfinished)

    def _hand_out(self) -> None:
        """Keep local workers just busy. An executor gets all at once, as it may grow to suit."""
        workers, total = self._workers, len(self._runs)
        while self._sent < total and not (
            workers.is_local and len(self._pending) >= 3 * workers.size
        ):
            start, stop = self._sent, min(self._sent + self._chunk_length(), total)
            future = workers.submit(self._runs.table[start:stop])
            self._pending[future], self._sent = (start, stop), stop
            future.add_done_callback(self._done.put)

    def _chunk_length(self) -> int:
        workers, total = self._workers, len(self._runs)
        if workers.is_local:
            # Short enough for the progress bar to move, and for all workers to end together.
            pace = self._returned / (perf_counter() - self._started + 1e-6) / workers.size
            length = min(pace * _LOCAL_CHUNK_SECONDS, (total - self._sent) / (4 * workers.size))
        else:
            length = total / (_CHUNKS_PER_REMOTE_WORKER * workers.size)
        return max(1, min(math.ceil(length), self._longest_chunk))

    def _file(self, future: futures.Future[Chunk]) -> None:
        runs, (start, stop) = self._runs, self._pending[future]
        error = futures.CancelledError() if future.cancelled() else future.exception()
        if error is None:
            chunk = future.result()
            place = slice(start, start + len(chunk.y))
            runs.y[place], runs.ok[place] = chunk.y, True
            if runs.sens is not None:
                runs.sens[place] = chunk.sens
            for run, reason in chunk.reasons.items():
                runs.ok[start + run], runs.reasons[start + run] = False, reason
            self._is_settled[place] = True
        elif not isinstance(error, KeyboardInterrupt):
            self._errors.append(error)
            lost = range(start, stop)
            runs.reasons.update(dict.fromkeys(lost, f"The executor lost this run: {error!r}"))
            self._is_settled[lost] = True
        self._returned += stop - start
        del self._pending[future]
