"""Building code beside the caller, who goes on with what it has."""

import os
import threading
from collections.abc import Callable

_MOST_AT_ONCE = 3
_turns = threading.Semaphore(_MOST_AT_ONCE)
_this_thread = threading.local()


class Aside:
    """Runs `work` in a thread, for which `load` compiles in another process.

    That process holds neither the GIL nor LLVM's lock, and it fills the cache even if ours ends
    first.
    """

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._runs: dict[int, threading.Event] = {}  # By process: a fork leaves threads behind.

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
            with _turns:
                self._work()
        finally:
            _this_thread.is_aside = False
            done.set()


def is_aside() -> bool:
    """Tell whether this thread is doing the work of an `Aside`."""
    return getattr(_this_thread, "is_aside", False)


def _forget_turns() -> None:
    global _turns
    _turns = threading.Semaphore(_MOST_AT_ONCE)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_turns)
