"""A progress bar that only appears once the work has taken a while."""

from __future__ import annotations

import threading
from functools import cache
from time import perf_counter
from typing import Any

_QUIET_SECONDS = 2.0


class Progress:
    """Call it with the fraction that is done, and close it at the end."""

    __slots__ = ("_bar", "_started", "_title")

    def __init__(self, title: str) -> None:
        self._title, self._started = title, perf_counter()
        self._bar: Any = None

    def __call__(self, fraction: float) -> None:
        if self._bar is None:
            if perf_counter() - self._started < _QUIET_SECONDS:
                return
            layout = "{l_bar}{bar}| {remaining} left"
            self._bar = _bar_class()(
                desc=self._title,
                total=1,
                initial=fraction,
                leave=False,
                miniters=0,
                bar_format=layout,
            )
        self._bar.update(min(max(fraction, 0), 1) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@cache
def _bar_class() -> Any:
    """Return tqdm without its thread, and without the lock that would start multiprocessing."""
    from tqdm import tqdm

    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    return bar
