"""Means and scales that are formulas of the predictions and the unknowns, as in PEtab."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.core import Core
from diffsl_lab.fitting.error_models import Observed
from diffsl_lab.runtime.points import Point


class Formulas(NamedTuple):
    """An observer that is itself a small model, so that the compiler gives its derivatives.

    Its states are the arguments of every formula, one set for each measurement, and its outputs
    are the means and the scales. Each argument counts towards one output only.
    """

    core: Core
    constants: FloatArray
    """The arguments, of which those that are `varying` get replaced."""
    varying: IntArray
    operands: IntArray
    """The operand that each varying argument takes."""
    rows: IntArray
    """The mean, or past those the scale, that each varying argument counts towards."""
    order: IntArray
    """The output that holds each mean, and then each scale."""

    def observe(self, operands: FloatArray) -> Observed:
        arguments = self.constants.copy()
        arguments[self.varying] = operands[self.operands]
        points, point = self.core.points, Point(0.0, arguments, self.core.defaults, 0)
        mean, scale = points.value("out", point)[self.order].reshape(2, -1)
        slopes = points.vjp("out", point, np.ones(len(self.order)))[self.varying]
        return Observed(mean, scale, self.rows, self.operands, slopes)
