"""Solve chunks of a sweep, on threads or on somebody's executor."""

from __future__ import annotations

import pickle
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.solver import Options
from diffsl_lab.threads import available_cores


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

    def solve(self, core: Core, table: FloatArray, cancelled: Callable[[], bool]) -> Chunk:
        if self.options.sensitivities:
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
        return Chunk(y[:finished], sens[:finished], reasons)


class Workers(NamedTuple):
    submit: Callable[[FloatArray], futures.Future[Chunk]]
    stop: threading.Event
    """Asks local chunks to return what they have."""
    size: int
    is_local: bool


@contextmanager
def hire(core: Core, job: Job, executor: Any) -> Iterator[Workers]:
    """Provide the workers of `executor`, or else threads of our own."""
    stop, cores = threading.Event(), available_cores()
    if executor is not None and not isinstance(executor, futures.ThreadPoolExecutor):
        executor, size = remote_executor(executor)
        recipe = zlib.compress(pickle.dumps(replace(core.recipe, threads=1)), 1)
        submit = partial(executor.submit, _solve_remotely, recipe, job)
        yield Workers(submit, stop, max(size, cores), is_local=False)
        return
    # Compile here, once, where Ctrl-C can reach it.
    core.solver.sweep(job.times, np.zeros((0, core.inputs.count)), job.options)
    threads = min(cores, int(core.recipe.threads or cores))
    pool: Any = executor or futures.ThreadPoolExecutor(threads, "diffsl-lab-sweep")
    submit = partial(pool.submit, job.solve, core, cancelled=stop.is_set)
    try:
        yield Workers(submit, stop, threads if executor is None else cores, is_local=True)
    finally:
        if executor is None:
            pool.shutdown(wait=False, cancel_futures=True)


def remote_executor(given: Any) -> tuple[Any, int]:
    """Return something with `submit`, and its number of workers if that can be told."""
    if hasattr(given, "get_executor"):
        return given.get_executor(pure=False), sum(given.nthreads().values())
    if hasattr(given, "submit"):
        return given, getattr(given, "_max_workers", 0)
    kind = type(given).__name__
    raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, not {kind}")


_compiling = threading.Lock()


@lru_cache(maxsize=4)
def _compile_in_worker(recipe: bytes) -> Core:
    """A worker gets the model's text, so that it compiles for its own processor."""
    return Core(pickle.loads(zlib.decompress(recipe)))


def _solve_remotely(recipe: bytes, job: Job, table: FloatArray) -> Chunk:
    with _compiling:
        core = _compile_in_worker(recipe)
    return job.solve(core, table, lambda: False)
