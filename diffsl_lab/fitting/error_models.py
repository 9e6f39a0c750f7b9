"""The size of the noise in a user's columns, as it follows from the predictions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray

PARTS = {
    "additive": ("additive",),
    "proportional": ("proportional",),
    "combined": ("additive", "proportional"),
    "log": ("log",),
}
"""The sizes that each error model estimates."""


class Observed(NamedTuple):
    """What an observer makes of its operands: the predictions, and then the unknowns.

    The derivative of the means, and then the scales, by the operands is given by its entries.
    """

    mean: FloatArray
    scale: FloatArray
    rows: IntArray
    operands: IntArray
    slopes: FloatArray


class ErrorModels(NamedTuple):
    """An observer. Each mean f is a prediction, and its scale is factor · √(a² + (b·f)²)."""

    predictions: IntArray
    factors: FloatArray
    additive: IntArray
    """The position of a among the operands, from their end; 0 if there is none."""
    proportional: IntArray
    """Likewise of b. With neither, the scale is just the factor."""

    @classmethod
    def fixed(cls, scales: FloatArray) -> ErrorModels:
        none = np.zeros(len(scales), np.int64)
        return cls(np.arange(len(scales)), scales, none, none)

    def observe(self, operands: FloatArray) -> Observed:
        mean, count = operands[self.predictions], len(self.predictions)
        rows, ones = np.arange(count), np.ones(count)
        if not (self.additive.any() or self.proportional.any()):
            return Observed(mean, self.factors, rows, self.predictions, ones)
        a = np.where(self.additive, operands[self.additive], 0)
        b = np.where(self.proportional, operands[self.proportional], 0)
        size = np.hypot(a, b * mean)
        by_a, by_part = self.factors * a / size, self.factors * b * mean / size
        sources = [self.predictions, self.predictions, self.additive, self.proportional]
        return Observed(
            mean,
            self.factors * size,
            np.concatenate([rows, *[count + rows] * 3]),
            np.concatenate(sources) % len(operands),
            np.concatenate([ones, by_part * b, by_a, by_part * mean]),
        )
