"""A progress bar that only appears once the work has taken a while."""

from __future__ import annotations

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
            from tqdm import tqdm

            layout = "{l_bar}{bar}| {remaining} left"
            self._bar = tqdm(
                desc=self._title, total=1, initial=fraction, leave=False, bar_format=layout
            )
        self._bar.update(min(max(fraction, 0), 1) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
