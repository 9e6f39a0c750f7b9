"""A model, the settings that it is being solved with, and its latest solution."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from diffsl_lab import Model, inspection

_MOST_VALUES_A_STEP = 4000
"""With more than this to store, a solve keeps a grid of times in place of each of its steps."""
_GRID = np.union1d(np.linspace(0, 1, 101), np.geomspace(1e-5, 0.05, 24))


class Session:
    """Raises `TypeError` or `ValueError`, before any solve, if `Model.solve` would."""

    def __init__(
        self,
        model: Model,
        t: Any,
        params: Any,
        options: dict[str, Any],
        name: str = "model",
        previous: Model | None = None,
    ) -> None:
        self.model, self.name, self.previous = model, name, previous
        self.values = inspection.check_arguments(model, t, params, **options)
        self.t, self.options = t, options
        self.missing = inspection.missing_tensors(model)
        self.sizes = inspection.sizes(model)
        self.time_note = ""
        self.seconds = 0.0
        self.run: inspection.Run | None = None

    @property
    def t0(self) -> float:
        return float(self.options.get("t0", 0.0))

    @property
    def end(self) -> float:
        return float(np.ravel(self.t)[-1])

    @property
    def params(self) -> dict[str, Any]:
        """The inputs by name, shaped like `Model.params`."""
        return inspection.named_inputs(self.model, self.values)

    def start(self) -> None:
        """Solve for the first time, if the model is whole."""
        if self.missing:
            return
        if self.t is None:
            self.t, reason = inspection.choose_end_time(self.model, self.values, **self.options)
            because = f", as {reason}" * bool(reason)
            self.time_note = f"No end time was given, so it is {self.t:g}{because}."
        progress = inspection.Progress("solving")
        try:
            if self.solve(progress).interrupted:
                raise KeyboardInterrupt
        finally:
            progress.close()

    def change(self, t: Any = None, params: Any = None, **options: Any) -> None:
        """Take new settings, or none of them if one is wrong."""
        t = self.t if t is None else t
        options = self.options | options
        values = self.values if params is None else params
        self.values = inspection.check_arguments(self.model, t, values, **options)
        if t is not self.t:
            self.time_note = ""
        self.t, self.options, self.run = t, options, None

    def solve(self, progress: Callable[[float], None] | None = None) -> inspection.Run:
        if self.run is None:
            started = perf_counter()
            self.run = self.solve_with(progress)
            self.seconds = perf_counter() - started
        return self.run

    def solve_with(
        self, progress: Callable[[float], None] | None, **options: Any
    ) -> inspection.Run:
        """Solve with some options replaced, and keep nothing."""
        t, columns = self.t, 1 + len(options.get("sensitivities", ()))
        if not np.ndim(t) and columns * self.sizes["states"] > _MOST_VALUES_A_STEP:
            t = np.append(self.t0 + (self.end - self.t0) * _GRID[:-1], self.end)
        return inspection.run(
            self.model, t, self.values, progress=progress, **self.options | options
        )
