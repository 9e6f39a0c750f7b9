"""A model, the settings that it is being solved with, and its latest solution."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import closing
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffsl_lab import Model, Solution, inspection
from diffsl_lab.inspection import counted

_MOST_VALUES_A_STEP = 4000
"""With more than this to store, a solve keeps a grid of times in place of each of its steps."""
_GRID = np.union1d(np.linspace(0, 1, 101), np.geomspace(1e-5, 0.05, 24))

ReportProgress = Callable[[float], None]
"""Takes the share of the work that is done, and may raise `KeyboardInterrupt` to end it."""


class Session:
    """What all the views of one workbench share. `previous` is the model of the cell's last run.

    Making one raises `TypeError` or `ValueError`, before any solve, if `Model.solve` would.
    """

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
        self.values, self.t0 = inspection.check_arguments(model, t, params, **options)
        self.t, self.options = t, options
        self.missing = inspection.missing_tensors(model)
        self.sizes = inspection.sizes(model)
        self.time_note = ""
        """Says which end time was chosen and why, if none was given."""
        self.seconds = 0.0
        self.revision = 0
        """Counts the changes of the settings."""
        self.run: inspection.ShownRun | None = None

    @property
    def end(self) -> float:
        return float(np.ravel(self.t)[-1])

    @property
    def summary(self) -> str:
        """The model's size in words. The extension's `saved.js` knows a workbench by them."""
        if self.missing:
            tensors = counted(len(self.model.ast.definitions), "tensor")
            return f"{tensors}, and no {' or '.join(self.missing)} yet"
        return ", ".join(counted(n, kind.removesuffix("s")) for kind, n in self.sizes.items())

    @property
    def is_cut_short(self) -> bool:
        return bool(self.run and self.run.interrupted)

    @property
    def params(self) -> dict[str, Any]:
        """The inputs by name, shaped like `Model.params`."""
        return inspection.named_inputs(self.model, self.values)

    def start(self) -> None:
        """Solve for the first time, if the model is whole. Ctrl-C leaves the solution so far."""
        if self.missing:
            return
        if self.t is None:
            self.t, reason = inspection.choose_end_time(self.model, self.values, **self.options)
            because = f", as {reason}" if reason else ""
            self.time_note = f"No end time was given, so it is {self.t:g}{because}."
        self._solve_in_a_cell()

    def solution(self) -> Solution:
        """Return the solution, to the end or to a failure. Ctrl-C raises, as in `Model.solve`."""
        if self.is_cut_short:
            self.run = None
        run = self._solve_in_a_cell()
        if run.interrupted:
            interrupt = KeyboardInterrupt("the solution so far is this exception's `solution`")
            interrupt.solution = run.solution  # type: ignore[attr-defined]
            raise interrupt
        return run.solution

    def change(self, t: Any = None, params: Any = None, **options: Any) -> None:
        """Take new settings, or none of them if one is wrong."""
        t = self.t if t is None else t
        options = self.options | options
        values = self.values if params is None else params
        self.values, self.t0 = inspection.check_arguments(self.model, t, values, **options)
        if t is not self.t:
            self.time_note = ""
        self.t, self.options, self.run = t, options, None
        self.revision += 1

    def solve(
        self, progress: ReportProgress | None = None, patience: float = math.inf
    ) -> inspection.ShownRun:
        """Return the run for the present settings, which is kept until they change."""
        if self.run is None:
            started = perf_counter()
            self.run = self.solve_with(progress, patience)
            self.seconds = perf_counter() - started
        return self.run

    def solve_with(
        self, progress: ReportProgress | None, patience: float, params: Any = None, **options: Any
    ) -> inspection.ShownRun:
        """Solve with other inputs or options, for at most `patience` seconds, and keep nothing.

        The `failure` of a run that was cut short says who cut it.
        """
        t, deadline, gave_up = self.t, perf_counter() + patience, False
        if (grid := self.grid(len(options.get("sensitivities", ())))) is not None:
            t = np.append(self.t0 + (self.end - self.t0) * grid[:-1], self.end)

        def watch(done: float) -> None:
            nonlocal gave_up
            if gave_up := perf_counter() > deadline:
                raise KeyboardInterrupt
            if progress:
                progress(done)

        values = self.values if params is None else params
        run = inspection.run(self.model, t, values, progress=watch, **self.options | options)
        if gave_up:
            return run._replace(
                failure=f"The solve was cut short, as the workbench waits at most {patience:.0f} s."
                " `solve` from Python has no such limit."
            )
        if run.interrupted:
            return run._replace(failure="The solve was interrupted. This is the solution so far.")
        return run

    def gaps(self, sensitivities: int = 0) -> list[str]:
        """Say if the solution is known at only some times, between which a chart draws lines."""
        if self.grid(sensitivities) is not None:
            return [f"To save memory, the solution is kept at only {len(_GRID)} times."]
        if np.ndim(self.t):
            return [f"The solution is shown at only the times given, {np.size(self.t):,} in all."]
        return []

    def grid(self, sensitivities: int) -> NDArray[np.float64] | None:
        """Return the shares of the span at which a solve is kept, unless each step is."""
        values = (1 + sensitivities) * self.sizes["states"]
        return _GRID if not np.ndim(self.t) and values > _MOST_VALUES_A_STEP else None

    def _solve_in_a_cell(self) -> inspection.ShownRun:
        with closing(inspection.Progress("solving")) as progress:
            return self.solve(progress)
