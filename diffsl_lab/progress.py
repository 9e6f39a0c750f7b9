"""A progress bar that only appears once the work has taken a while."""

from __future__ import annotations

import sys
import threading
from functools import cache
from time import perf_counter
from typing import Any

_QUIET_SECONDS = 2.0


class Progress:
    """Call it with the fraction that is done, and close it at the end.

    The time left is shown only for work that `is_even`. A stiff solve is not: it may spend most of
    its steps on a millionth of its span.
    """

    __slots__ = ("_bar", "_is_even", "_started", "_title")

    def __init__(self, title: str, *, is_even: bool = False) -> None:
        self._title, self._is_even, self._started = title, is_even, perf_counter()
        self._bar: Any = None

    def __call__(self, fraction: float) -> None:
        if self._bar is None:
            if perf_counter() - self._started < _QUIET_SECONDS or not _is_watched():
                return
            layout = "{l_bar}{bar}| " + ("{remaining} left" if self._is_even else "{elapsed}")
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


def _is_watched() -> bool:
    """Tell a terminal or a notebook from a pipe or a file, which a bar would only litter."""
    stream = sys.stderr
    return stream is not None and (hasattr(stream, "parent_header") or stream.isatty())


@cache
def _bar_class() -> Any:
    """Return tqdm without its thread, and without the lock that would start multiprocessing."""
    from tqdm import tqdm

    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    return bar
