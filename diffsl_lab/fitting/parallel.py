"""Share out experiments, starts and profiles. Only the outermost of those is shared."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from functools import lru_cache, partial
from math import inf
from time import thread_time
from typing import Any, TypeVar

from diffsl_lab.progress import Progress
from diffsl_lab.study.clusters import remote_executor

Item = TypeVar("Item")
Result = TypeVar("Result")

# Python holds the interpreter for some 50 µs of each solve, and starting a thread takes 100 µs.
_SECONDS_WORTH_A_THREAD = 3e-4
_SECONDS_WORTH_A_POOL = 2e-3
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 0.3

_worker = threading.local()


def poll(_fraction: float = 0.0) -> None:
    """Raise in a worker whose caller was interrupted."""
    if (stop := getattr(_worker, "stop", None)) and stop.is_set():
        raise KeyboardInterrupt


def _as_worker(stop: threading.Event, work: Callable[[Item], Result], item: Item) -> Result:
    _worker.stop = stop
    try:
        poll()
        return work(item)
    finally:
        _worker.stop = None


class Crew:
    """Repeats the same round of work, on threads if the last round took long enough for that."""

    def __init__(self, size: int) -> None:
        self.size, self._seconds_each = size, inf

    @property
    def is_worthwhile(self) -> bool:
        return self.size > 1 and self._seconds_each > _SECONDS_WORTH_A_THREAD

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        spent: list[float] = []

        def timed(item: Item) -> Result:
            started, result = thread_time(), work(item)
            spent.append(thread_time() - started)
            return result

        is_long = len(items) > 1 and self._seconds_each * len(items) > _SECONDS_WORTH_A_POOL
        if self.is_worthwhile and is_long and not getattr(_worker, "stop", None):
            stop, pool = threading.Event(), futures.ThreadPoolExecutor(self.size, "diffsl-lab-fit")
            try:
                results = list(pool.map(partial(_as_worker, stop, timed), items))
            finally:
                stop.set()
                pool.shutdown(wait=False, cancel_futures=True)
        else:
            results = [timed(item) for item in items]
        self._seconds_each = sum(spent) / max(len(items), 1)
        return results


def run_tasks(
    work: Callable[[Item], Result], items: Sequence[Item], crew: Crew, executor: Any, title: str
) -> tuple[list[Result | None], bool]:
    """Do long tasks, and return their results and whether Ctrl-C came.

    A task that was lost or never done gives None. An error is raised only if all of them were.
    """
    stop, own = threading.Event(), None
    if executor is None:
        threads = crew.size if crew.is_worthwhile else 1
        executor = own = futures.ThreadPoolExecutor(threads, "diffsl-lab-fit")
    submit: Callable[[Item], futures.Future[Result]]
    if isinstance(executor, futures.ThreadPoolExecutor):
        submit = partial(executor.submit, partial(_as_worker, stop, work))
    else:
        submit = partial(remote_executor(executor)[0].submit, _remotely, pickle.dumps(work))
    progress, was_interrupted = Progress(title), False
    tasks: list[futures.Future[Result]] = []
    try:
        tasks.extend(map(submit, items))
        while pending := futures.wait(tasks, _POLL_SECONDS).not_done:
            progress(1 - len(pending) / len(tasks))
    except KeyboardInterrupt:
        was_interrupted = True
    finally:
        stop.set()
        futures.wait([task for task in tasks if not task.cancel()], _GRACE_SECONDS)
        progress.close()
        if own:
            own.shutdown(wait=False)
    errors = {task: task.exception() for task in tasks if task.done() and not task.cancelled()}
    if errors and all(errors.values()) and not was_interrupted:
        next(iter(errors)).result()
    results = [task.result() if errors.get(task, True) is None else None for task in tasks]
    return results + [None] * (len(items) - len(tasks)), was_interrupted


_unpacking = threading.Lock()
_unpacked = lru_cache(maxsize=4)(pickle.loads)


def _remotely(work: bytes, item: Any) -> Any:
    """A worker compiles the model once, for all its tasks."""
    with _unpacking:
        function = _unpacked(work)
    return _as_worker(threading.Event(), function, item)
