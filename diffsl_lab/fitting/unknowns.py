"""What a fit estimates, and the variables that the optimiser sees in its place."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray, Mask

_SCATTER = 10.0
"""Without bounds, random starts lie within this factor of the given one."""


class Unknowns(NamedTuple):
    """Each variable z starts at 1, and a unit step in it is about the unknown's own size.

    An unknown that starts at p₀ is p₀·exp(z − 1) on a log scale, and otherwise p₀ + unit·(z − 1).
    """

    names: list[str]
    start: FloatArray
    low: FloatArray
    high: FloatArray
    is_log: Mask
    unit: FloatArray
    log_base: FloatArray
    """ln b for an unknown that users see as its logarithm to base b, as in PEtab; otherwise 0."""

    @classmethod
    def make(
        cls,
        names: list[str],
        start: FloatArray,
        low: FloatArray,
        high: FloatArray,
        is_log: Mask,
    ) -> Unknowns:
        span = np.where(np.isfinite(high - low), high - low, 1.0)
        unit = np.where(start == 0, span, np.abs(start))
        return cls(names, start, low, high, is_log, unit, np.zeros(len(names)))

    def starting_at(self, values: FloatArray) -> Unknowns:
        return self._replace(start=values, unit=np.maximum(self.unit, np.abs(values)))

    def joined(self, other: Unknowns) -> Unknowns:
        arrays: Any = map(np.concatenate, zip(self[1:], other[1:], strict=True))
        return Unknowns([*self.names, *other.names], *arrays)

    def values(self, z: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            growth = np.exp(np.where(self.is_log, z - 1, 0))
            values = np.where(self.is_log, self.start * growth, self.start + self.unit * (z - 1))
        return np.asarray(np.clip(values, self.low, self.high))

    def variables(self, values: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            logs = np.log(np.maximum(values, 0) / self.start)
        return 1 + np.where(self.is_log, logs, (values - self.start) / self.unit)

    def slopes(self, values: FloatArray) -> FloatArray:
        """Return dp/dz."""
        return np.where(self.is_log, values, self.unit)

    def caption(self, at: int) -> str:
        """Name an unknown as users see it."""
        if not (base := self.log_base[at]):
            return self.names[at]
        return f"{'log' if base == 1 else 'log10'} {self.names[at]}"

    def shown(self, values: FloatArray) -> FloatArray:
        """Return values as users see them."""
        with np.errstate(all="ignore"):
            return np.where(self.log_base, np.log(values) / self.log_base, values)

    def from_shown(self, shown: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            return np.where(self.log_base, np.exp(shown * self.log_base), shown)

    def slopes_by_shown(self, values: FloatArray) -> FloatArray:
        return np.where(self.log_base, values * self.log_base, 1.0)

    def scattered(self, count: int, random: np.random.Generator) -> FloatArray:
        """Return `values[start, unknown]`, as a Latin hypercube.

        An unknown is even in z between two bounds. Otherwise it keeps its sign, and its size is
        even in the logarithm; or if it starts at 0, it is even within a unit of that.
        """
        strata = random.permuted(np.tile(np.arange(count), (len(self.names), 1)), axis=1).T
        shares = (strata + random.random(strata.shape)) / count
        ends = self.variables(self.low), self.variables(self.high)
        is_boxed = np.isfinite(ends[1] - ends[0])
        near = np.sort([self.start / _SCATTER, self.start * _SCATTER], axis=0)
        near = np.where(self.start == 0, [-self.unit, self.unit], near)
        low, high = np.where(is_boxed, [self.low, self.high], near.clip(self.low, self.high))
        by_ratio = np.where(is_boxed, self.is_log, self.start != 0)
        with np.errstate(all="ignore"):
            drawn = np.where(by_ratio, low * (high / low) ** shares, low + (high - low) * shares)
        return np.asarray(drawn.clip(self.low, self.high))


def generator(seed: Any) -> np.random.Generator:
    if seed is None or isinstance(seed, np.random.Generator):
        return np.random.default_rng(seed)
    return np.random.default_rng(arguments.whole(seed, "seed", 0))
