"""Building code beside the caller, who goes on with what it has."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from diffsl_lab.jit import pipeline  # noqa: F401  # For its fork hook: see the end.

_MOST_AT_ONCE = 3
_LONGEST_WAIT_TO_FORK = 3.0
_this_thread = threading.local()


class _Builders:
    """Counts the threads of this process that are busy with the work of an `Aside`.

    A fork waits until none is: a module that one was importing would stay locked in the copy, and
    a garbage collector that one had paused would stay paused.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.turns, self._changed = threading.Semaphore(_MOST_AT_ONCE), threading.Condition()
        self._busy = 0

    @contextmanager
    def counted(self, change: int) -> Iterator[None]:
        """Count this thread in (1) or out (-1) for a while."""
        self._add(change)
        try:
            yield
        finally:
            self._add(-change)

    def _add(self, change: int) -> None:
        with self._changed:
            self._busy += change
            self._changed.notify_all()

    def hold(self) -> None:
        self._changed.acquire()
        self._changed.wait_for(lambda: not self._busy, _LONGEST_WAIT_TO_FORK)

    def release(self) -> None:
        self._changed.release()


_builders = _Builders()


class Aside:
    """Runs `work` in a thread, for which `load` compiles in another process.

    That process holds neither the GIL nor LLVM's lock, and it fills the cache even if ours ends
    first.
    """

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        # By process, since a fork leaves our thread behind and must start the work again.
        self._runs: dict[int, threading.Event] = {}

    def is_done(self, wait: float = 0.0) -> bool:
        """Start the work unless that has been done, and give it up to `wait` seconds to end."""
        new = threading.Event()
        done = self._runs.setdefault(os.getpid(), new)
        if done is new:
            name = "diffsl-lab-optimise"
            try:
                threading.Thread(target=self._run, args=(done,), name=name, daemon=True).start()
            except RuntimeError:  # The system allows no more threads.
                self._run(done)
        while wait > 0 and not done.wait(min(wait, 0.1)):  # Not every system lets Ctrl-C end it.
            wait -= 0.1
        return done.is_set()

    def _run(self, done: threading.Event) -> None:
        _this_thread.is_aside = True
        try:
            with _builders.turns, _builders.counted(1):
                self._work()
        finally:
            _this_thread.is_aside = False
            done.set()


def is_aside() -> bool:
    """Tell whether this thread is doing the work of an `Aside`."""
    return getattr(_this_thread, "is_aside", False)


def waiting_for_a_child() -> AbstractContextManager[None]:
    """Let forks go ahead while this thread does nothing but wait for LLVM's process."""
    return _builders.counted(-1)


# The hook registered last runs first, and the builders may need the lock that `pipeline` takes.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_builders.hold, after_in_parent=_builders.release, after_in_child=_builders.reset
    )
