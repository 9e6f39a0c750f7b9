"""Solve chunks of a sweep, on threads or on somebody's executor."""

from __future__ import annotations

import pickle
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import solver
from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.request import Problem
from diffsl_lab.request.options import options_from_plain, plain_options
from diffsl_lab.request.schedule import Schedule
from diffsl_lab.solver.host.lanes import LaneTier
from diffsl_lab.study.clusters import remote_executor
from diffsl_lab.threads import available_cores


class Chunk(NamedTuple):
    """Some consecutive runs: what differs between them."""

    table: FloatArray
    u0: FloatArray | None
    schedules: list[Schedule] | None

    def part(self, start: int, stop: int) -> Chunk:
        table, u0, schedules = self
        return Chunk(
            table[start:stop],
            None if u0 is None else u0[start:stop],
            None if schedules is None else schedules[start:stop],
        )


Results = tuple[FloatArray, FloatArray | None]
"""A chunk's part of `y` and `sens`."""


class Workers(NamedTuple):
    submit: Callable[[Chunk, Results], futures.Future[solver.BatchResult]]
    """Only local ones write in place."""
    stop: threading.Event
    """Asks local chunks to return what they have."""
    size: int
    tier: LaneTier | None
    """That of local workers, which knows their pace."""

    @property
    def is_local(self) -> bool:
        return self.tier is not None


@contextmanager
def hire(problem: Problem, executor: Any) -> Iterator[Workers]:
    """Provide the workers of `executor`, or else threads of our own."""
    core, times, _, options = problem
    times = np.atleast_1d(times)
    stop, cores = threading.Event(), available_cores()
    if executor is not None and not isinstance(executor, futures.ThreadPoolExecutor):
        executor, size = remote_executor(executor)
        recipe = zlib.compress(pickle.dumps(replace(core.recipe, threads=1)), 1)
        shared = recipe, times, plain_options(options)

        def send(chunk: Chunk, into: Results) -> Any:
            tables = [schedule.plain() for schedule in chunk.schedules or ()]
            return executor.submit(_solve_remotely, *shared, chunk.table, chunk.u0, tables)

        yield Workers(send, stop, max(size, cores), None)
        return
    # Compile here, once, where Ctrl-C can reach it.
    core.solver.sweep(times, np.zeros((0, core.inputs.count)), options)
    threads = core.most_threads
    pool: Any = executor or futures.ThreadPoolExecutor(threads, "diffsl-lab-sweep")

    tier = core.solver.lane_tier(options, has_actions=options.schedule is not None)

    def submit(chunk: Chunk, into: Results) -> Any:
        table, *others = chunk
        return pool.submit(core.solver.sweep, times, table, options, stop.is_set, *others, into)

    try:
        yield Workers(submit, stop, threads if executor is None else cores, tier)
    finally:
        if executor is None:
            pool.shutdown(wait=False, cancel_futures=True)


_compiling = threading.Lock()


@lru_cache(maxsize=4)
def _compile_in_worker(recipe: bytes) -> Core:
    """A worker gets the model's text, so that it compiles for its own processor."""
    return Core(pickle.loads(zlib.decompress(recipe)))


def _solve_remotely(
    recipe: bytes,
    times: FloatArray,
    options: dict[str, Any],
    table: FloatArray,
    u0: FloatArray | None,
    tables: list[dict[str, Any]],
) -> solver.BatchResult:
    with _compiling:
        core = _compile_in_worker(recipe)
    schedules = [Schedule.from_plain(core, each) for each in tables] or None
    return core.solver.sweep(times, table, options_from_plain(core, options), None, u0, schedules)
