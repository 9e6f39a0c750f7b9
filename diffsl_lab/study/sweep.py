"""Solve for each row of a table, in chunks, on threads or on somebody's executor."""

from __future__ import annotations

import pickle
import queue
import threading
import warnings
import zlib
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.entries import is_by_name
from diffsl_lab.progress import Progress
from diffsl_lab.solver import Options
from diffsl_lab.study.columns import named_columns, numbers
from diffsl_lab.study.runs import Runs
from diffsl_lab.threads import available_cores

_DEFAULT_TIMES = 101
_CHUNKS_PER_THREAD = 24
_CHUNKS_PER_WORKER = 8
_MOST_CHUNK_RUNS = 2048
_MOST_CHUNK_ENTRIES = 4_000_000
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 0.2
_INTERRUPTED = "The sweep was interrupted before this run finished."


class Chunk(NamedTuple):
    """The results of some consecutive runs, up to any interruption."""

    y: FloatArray
    sens: FloatArray | None
    reasons: dict[int, str]


@dataclass(frozen=True)
class Job:
    """What all runs share."""

    times: FloatArray
    options: Options
    u0: dict[str, Any] | None
    """Initial values by name. The states that they leave out depend on each run's inputs."""

    def solve(self, core: Core, table: FloatArray, cancelled: Callable[[], bool]) -> Chunk:
        if self.options.sensitivities or self.u0 is not None:
            return self._solve_singly(core, table, cancelled)
        runs = core.solver.sweep(self.times, table, self.options, cancelled)
        return Chunk(runs.y[: runs.finished], None, runs.reasons)

    def _solve_singly(self, core: Core, table: FloatArray, cancelled: Callable[[], bool]) -> Chunk:
        def stop_if_cancelled(_fraction: float) -> None:
            if cancelled():
                raise KeyboardInterrupt

        options = self.options._replace(progress=stop_if_cancelled, keep_states=False)
        shape = core.outputs.count, len(self.times)
        y = np.full((len(table), *shape), np.nan)
        sens = np.full((len(table), len(options.sensitivities), *shape), np.nan)
        reasons, finished = {}, 0
        for run, params in enumerate(table):
            if self.u0 is not None:
                start = core.initial_state(params, options.t0)
                for name, value in self.u0.items():
                    core.states.assign(start, name, value, "u0")
                options = options._replace(u0=start)
            if (
                cancelled()
                or (result := core.solver.solve(self.times, params, options)).interrupted
            ):
                break
            count = len(result.t)
            if result.stopped and result.t[-1] != self.times[min(count, len(self.times)) - 1]:
                count -= 1  # That column is at the event, and not at one of the times.
            count = min(count, len(self.times))
            y[run, :, :count] = result.y[:, :count]
            if result.sens is not None:
                sens[run, ..., :count] = result.sens[..., :count]
            if result.failure:
                reasons[run] = result.failure.message
            finished += 1
        return Chunk(y[:finished], sens[:finished] if options.sensitivities else None, reasons)


def sweep(
    core: Core, t: Any, table: Any, params: Any, executor: Any, options: dict[str, Any]
) -> Runs:
    base = core.params(params)
    checked = core.options(base, **options)
    times = arguments.output_times(t, checked.t0)
    if isinstance(times, float):
        times = np.linspace(checked.t0, times, _DEFAULT_TIMES)
    rows = _read_table(core, table, base, has_params=params is not None)
    entries = core.outputs.count * len(times) * (1 + len(checked.sensitivities))
    arguments.result_size(len(rows) * entries, "use fewer runs or times, or a shorter `out`")
    u0: Any = options.get("u0")
    job = Job(times, checked, dict(u0) if is_by_name(u0) else None)
    runs = Runs(core, times, rows, checked.sensitivities)
    with _workers(core, job, executor) as (submit, chunk_count):
        size = min(-(-len(rows) // chunk_count), _MOST_CHUNK_RUNS, _MOST_CHUNK_ENTRIES // entries)
        was_interrupted = _Gatherer(runs, max(size, 1)).gather(submit)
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


class _Submitter(NamedTuple):
    submit: Callable[[FloatArray], futures.Future[Chunk]]
    cancel: Callable[[], None]
    """Asks the chunks that are running to return what they have."""


@contextmanager
def _workers(core: Core, job: Job, executor: Any) -> Iterator[tuple[_Submitter, int]]:
    """Provide a way to start a chunk, and the number of chunks that suits it."""
    stop, cores = threading.Event(), available_cores()
    if executor is None or isinstance(executor, futures.ThreadPoolExecutor):
        # Compile here, once, where Ctrl-C can reach it.
        core.solver.sweep(job.times, np.zeros((0, core.inputs.count)), job.options)
        threads = min(cores, int(core.recipe.threads or cores))
        pool: Any = executor or futures.ThreadPoolExecutor(threads, "diffsl-lab-sweep")
        submit = partial(pool.submit, job.solve, core, cancelled=stop.is_set)
        try:
            yield _Submitter(submit, stop.set), threads * _CHUNKS_PER_THREAD
        finally:
            stop.set()
            if executor is None:
                pool.shutdown(wait=False, cancel_futures=True)
        return
    if hasattr(executor, "get_executor"):
        cores = max(cores, sum(executor.nthreads().values()))
        executor = executor.get_executor(pure=False)
    elif hasattr(executor, "submit"):
        cores = max(cores, getattr(executor, "_max_workers", 0))
    else:
        kind = type(executor).__name__
        raise TypeError(
            f"executor must be a concurrent.futures executor or a Dask client, not {kind}"
        )
    recipe = zlib.compress(pickle.dumps(replace(core.recipe, threads=1)), 1)
    submit = partial(executor.submit, _solve_remotely, recipe, job)
    yield _Submitter(submit, stop.set), cores * _CHUNKS_PER_WORKER


_compiling = threading.Lock()


@lru_cache(maxsize=4)
def _compile_in_worker(recipe: bytes) -> Core:
    """A worker gets the model's text, so that it compiles for its own processor."""
    return Core(pickle.loads(zlib.decompress(recipe)))


def _solve_remotely(recipe: bytes, job: Job, table: FloatArray) -> Chunk:
    with _compiling:
        core = _compile_in_worker(recipe)
    return job.solve(core, table, lambda: False)


class _Gatherer:
    """Starts every chunk, and files their results in `runs` as they come."""

    def __init__(self, runs: Runs, size: int) -> None:
        self._runs, self._size = runs, size
        self._pending: dict[futures.Future[Chunk], int] = {}
        self._errors: list[BaseException] = []
        self._is_settled = np.zeros(len(runs), bool)

    def gather(self, workers: _Submitter) -> bool:
        """Return whether the sweep was interrupted."""
        runs = self._runs
        try:
            self._wait_for_all(workers)
        except KeyboardInterrupt:
            pass
        finally:
            workers.cancel()
            running = [future for future in self._pending if not future.cancel()]
        for future in futures.wait(running, _GRACE_SECONDS).done:
            self._file(future)
        if self._errors and not runs.ok.any():
            raise self._errors[0]
        unfinished = np.flatnonzero(~self._is_settled).tolist()
        runs.ok[unfinished] = False
        runs.reasons = dict(sorted(runs.reasons.items())) | dict.fromkeys(unfinished, _INTERRUPTED)
        return bool(unfinished)

    def _wait_for_all(self, workers: _Submitter) -> None:
        done: queue.SimpleQueue[futures.Future[Chunk]] = queue.SimpleQueue()
        starts, progress = range(0, len(self._runs), self._size), Progress("sweeping")
        for start in starts:
            future = workers.submit(self._runs.table[start : start + self._size])
            self._pending[future] = start
            future.add_done_callback(done.put)
        try:
            while self._pending:
                progress(1 - len(self._pending) / len(starts))
                try:
                    self._file(done.get(timeout=_POLL_SECONDS))
                except queue.Empty:
                    continue
        finally:
            progress.close()

    def _file(self, future: futures.Future[Chunk]) -> None:
        runs, start = self._runs, self._pending[future]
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
            lost = range(start, min(start + self._size, len(runs)))
            runs.reasons.update(dict.fromkeys(lost, f"The executor lost this run: {error!r}"))
            self._is_settled[lost] = True
        del self._pending[future]
