"""The free inputs of a fit, and the variables that the optimiser sees in their place."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.core import Core


class Unknowns:
    """Each variable z starts at 1, and a unit step in it is about the input's own size.

    An input p that starts at p₀ is p₀·exp(z − 1) on a log scale, and otherwise p₀ + |p₀|·(z − 1).
    """

    def __init__(self, core: Core, base: FloatArray, free: Any, bounds: Any, log: Any) -> None:
        inputs = core.inputs
        self._inputs, self._base = inputs, base
        self.positions = list(range(inputs.count)) if free is None else self._select(free, "free")
        if not self.positions:
            raise ValueError("there is nothing to fit: no input is free")
        self.names = [inputs.names[at] for at in self.positions]
        self.start = base[self.positions]
        self.is_log = np.full(len(self.names), log is True)
        if not isinstance(log, bool | None):
            self.is_log = np.isin(self.positions, self._select(log, "log"))
        self.low, self.high = self._read_bounds({} if bounds is None else bounds)
        self._check_start()
        span = np.where(np.isfinite(self.high - self.low), self.high - self.low, 1.0)
        self._unit = np.where(self.start == 0, span, np.abs(self.start))

    def values(self, z: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            growth = np.exp(np.where(self.is_log, z - 1, 0))
            values = np.where(self.is_log, self.start * growth, self.start + self._unit * (z - 1))
        return np.asarray(np.clip(values, self.low, self.high))

    def params(self, z: FloatArray) -> FloatArray:
        """Return the whole parameter vector."""
        params = self._base.copy()
        params[self.positions] = self.values(z)
        return params

    def slopes(self, z: FloatArray) -> FloatArray:
        """Return dp/dz."""
        return np.where(self.is_log, self.values(z), self._unit)

    def variables(self, values: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore"):
            logs = np.log(np.maximum(values, 0) / self._unit)
        return 1 + np.where(self.is_log, logs, (values - self.start) / self._unit)

    def _select(self, names: Any, argument: str) -> list[int]:
        if not isinstance(names, Iterable):
            raise TypeError(f"{argument} must be a list of inputs' names, not {names!r}")
        return self._inputs.select(names)

    def _read_bounds(self, bounds: Any) -> tuple[FloatArray, FloatArray]:
        if not hasattr(bounds, "items"):
            raise TypeError("bounds must map names to pairs, as in {'k': (0, 10)}")
        sides = np.full(len(self._base), -np.inf), np.full(len(self._base), np.inf)
        for name, pair in bounds.items():
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise ValueError(f"bounds[{name!r}] must be a pair (low, high), not {pair!r}")
            self._inputs.positions(name)
            for side, bound in zip(sides, pair, strict=True):
                if bound is not None:
                    self._inputs.assign(side, name, bound, "bounds")
        return sides[0][self.positions], sides[1][self.positions]

    def _check_start(self) -> None:
        for at, name in enumerate(self.names):
            low, high = self.low[at], self.high[at]
            start = arguments.number(self.start[at], f"the start of {name!r}")
            if not low < high:
                raise ValueError(f"the bounds of {name!r}, {low:g} and {high:g}, leave no room")
            if not low <= start <= high:
                raise ValueError(
                    f"{name!r} starts at {start:g}, outside its bounds {low:g} to {high:g}: "
                    "give another start in `params`"
                )
            if self.is_log[at] and start <= 0:
                raise ValueError(f"{name!r} starts at {start:g}, so it cannot have a log scale")
