"""What was believed of the unknowns before the data."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.fitting.noise import Measurements


class Priors(NamedTuple):
    """Normal or Laplace distributions, each of an unknown or of its logarithm."""

    unknowns: IntArray
    location: FloatArray
    scale: FloatArray
    is_laplace: Mask
    log_base: FloatArray
    """ln b for a distribution of the logarithm to base b; otherwise 0."""
    is_per_value: Mask
    """Whether that of a logarithm counts as a density of the value, as a log-normal does."""

    @np.errstate(all="ignore")
    def terms(
        self, values: FloatArray, *, expected: bool = False
    ) -> tuple[float, FloatArray, FloatArray]:
        """Return the negative log-density, the working residuals and their slopes."""
        own = values[self.unknowns]
        logs = np.log(own)
        beliefs = Measurements.normal(self.location)._replace(is_laplace=self.is_laplace)
        on_scale = np.where(self.log_base, logs / self.log_base, own)
        terms = beliefs.terms(on_scale, self.scale, expected=expected)
        cost = terms.nllh.sum() + logs[self.is_per_value].sum()
        residuals = terms.first + self.is_per_value / terms.first_by_mean
        slopes = terms.first_by_mean / np.where(self.log_base, own * self.log_base, 1)
        return float(cost), residuals, slopes
