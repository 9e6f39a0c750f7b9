"""The Python side of a team: a pool of parked threads, lent out for the length of a `with`."""

import ctypes
import functools
import os
import threading
from queue import SimpleQueue
from typing import Self

from diffsl_lab.native import Address, Compiled, Ints, build
from diffsl_lab.threads.cores import available_cores
from diffsl_lab.threads.sharing import CLAIMS, LINE, MAX_SIZE, SESSION, SIZE, serve


class Team:
    """Up to `size` threads, the caller among them, for `run_parallel` to share loops among.

    `size` fixes how a loop is cut. Workers help only inside the `with`, and only as many as there
    are cores that no other team is using; the caller runs whatever shares they do not. A team may
    be entered again, and its `address`, which is 0 for a size of 1, is good while it is alive.
    """

    address = Address(0)

    def __init__(self, size: int) -> None:
        if size < 1:
            raise ValueError(f"a team needs at least one thread, not {size}")
        self.size = min(size, MAX_SIZE)
        if size > 1:
            block = (ctypes.c_int64 * (CLAIMS + (self.size + 1) * LINE))()
            skip = -ctypes.addressof(block) % (8 * LINE)  # So that the words start on a line.
            self._words = memoryview(block).cast("B")[skip:].cast("q")
            self._words[SIZE] = self.size
            self.address = Address(ctypes.addressof(block) + skip)

    def __enter__(self) -> Self:
        if not self.address:
            return self
        try:
            threads = _pool.reserve(self.address, self.size)
            for worker in range(1, threads):
                arguments = (self.address, self._words[SESSION], worker * self.size // threads)
                _pool.calls.put((_server(), arguments, self._words))
        except BaseException:  # Ctrl-C, after which `__exit__` will not be called.
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if self.address:
            # There is no need to wait: a worker keeps the words alive until it has left.
            self._words[SESSION] += 1
            _pool.reserved.pop(self.address, None)

    __del__ = __exit__  # In case Ctrl-C cut that short.


_Server = Compiled[[Ints, int, int], None]


@functools.cache
def _server() -> _Server:
    return build(serve)


class _Pool:
    """Worker threads, started as they are needed. An idle one is blocked on `calls`."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start with no threads, as a forked child does."""
        self.calls: SimpleQueue[tuple[_Server, tuple[int, ...], memoryview]] = SimpleQueue()
        self.reserved: dict[Address, int] = {}  # Each open team's threads, with its caller.
        self._lock = threading.Lock()
        self._started = 0

    def reserve(self, team: Address, size: int) -> int:
        """Return how many threads, counting its caller, a team can have."""
        with self._lock:
            others = list(self.reserved.values())
            threads = self.reserved[team] = max(1, min(size, available_cores() - sum(others)))
            while self._started < threads - 1 + sum(others) - len(others):
                try:
                    threading.Thread(target=self._work, name="diffsl-lab", daemon=True).start()
                except RuntimeError:  # The system allows no more, so the caller does their work.
                    break
                self._started += 1
            return min(threads, 1 + self._started)

    def _work(self) -> None:
        while True:
            server, arguments, _words = self.calls.get()
            server.raw(*arguments)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)
