"""How likely measurements are, given a mean and a scale for each.

Each measurement's negative log-likelihood is modelled by two squares, one for its mean and one for
its scale, whose slope is exact and whose curvature is Fisher's information. Steps of least squares
on those *working residuals* are then the method of scoring.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from diffsl_lab.arrays import FloatArray, Mask

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_LEAST_DEVIATION = 1e-6
"""Within this many scales of its mean, the corner of Laplace's density is rounded off."""


class Terms(NamedTuple):
    """For each measurement: its share of the cost, and two working residuals with their slopes."""

    nllh: FloatArray
    first: FloatArray
    """The working residual for the mean. Under normal noise, (mean − measured) / scale."""
    first_by_mean: FloatArray
    first_by_scale: FloatArray
    second: FloatArray
    """The working residual for the scale."""
    second_by_scale: FloatArray

    @property
    def by_mean(self) -> FloatArray:
        return self.first * self.first_by_mean

    @property
    def by_scale(self) -> FloatArray:
        return self.first * self.first_by_scale + self.second * self.second_by_scale


class Measurements(NamedTuple):
    values: FloatArray
    log_base: FloatArray
    """ln b where the noise adds to the logarithm to base b; 0 where it adds to the value."""
    is_laplace: Mask
    sides: FloatArray
    """−1 where the measurement is only known to lie below its value, 1 above, and otherwise 0."""

    @classmethod
    def normal(cls, values: FloatArray) -> Measurements:
        count = len(values)
        return cls(values, np.zeros(count), np.zeros(count, bool), np.zeros(count))

    def terms(self, mean: FloatArray, scale: FloatArray, *, expected: bool = False) -> Terms:
        """Return each measurement's share. Outside the domain, some of it is NaN or infinite.

        Far from a fit the expected curvature is far too small, so unless `expected` is set it is
        raised to suit the deviation that was found.
        """
        gap, by_mean, spread = mean - self.values, 1 / scale, scale
        if self.log_base.any():
            gap = np.where(self.log_base, np.log(mean / self.values) / self.log_base, gap)
            by_mean = np.where(self.log_base, by_mean / (mean * self.log_base), by_mean)
            spread = np.where(self.log_base, scale * self.values * self.log_base, scale)
        deviation = gap / scale
        penalty = deviation * deviation
        nllh = np.log(spread) + 0.5 * penalty + _LOG_ROOT_TWO_PI
        first, first_by_scale = deviation, np.zeros(len(mean))
        curvature = np.full(len(mean), 2.0) if expected else 1 + penalty
        if self.is_laplace.any():
            size, where = np.abs(deviation), self.is_laplace
            root = 1.0 if expected else np.maximum(size, _LEAST_DEVIATION) ** -0.5
            slope = (deviation / _LEAST_DEVIATION).clip(-1, 1)
            nllh = np.where(where, np.log(2 * spread) + size, nllh)
            first = np.where(where, slope / root, first)
            by_mean = np.where(where, by_mean * root, by_mean)
            penalty = np.where(where, size, penalty)
            curvature = np.where(where, 1.0 if expected else (1 + size) / 2, curvature)
        root = np.sqrt(curvature)
        terms = Terms(nllh, first, by_mean, first_by_scale, (1 - penalty) / root, root / scale)
        if len(at := np.flatnonzero(self.sides)):
            censored = _censored(self.sides[at], deviation[at], by_mean[at], scale[at])
            for whole, part in zip(terms, censored, strict=True):
                whole[at] = part
        return terms


def _censored(
    sides: FloatArray, deviation: FloatArray, by_mean: FloatArray, scale: FloatArray
) -> Terms:
    """The likelihood is Φ(w), where the mean lies w scales on the right side of the limit."""
    # A mean of 0 or less, on a log scale, is as far below a limit as can be.
    w = np.where(np.isnan(deviation) & (sides < 0), np.inf, sides * deviation).clip(max=30)
    nllh = -log_ndtr(w)
    # Far on the wrong side, the ratio of density to probability is lost to rounding.
    hazard = np.where(w < -1e3, -w, np.exp(nllh - w * w / 2 - _LOG_ROOT_TWO_PI))
    root = np.sqrt(np.where(w < -1e3, 1, hazard * (hazard + w)))
    by_mean = np.where(w < 30, root * sides * by_mean, 0)
    return Terms(nllh, -hazard / root, by_mean, -root * w / scale, 0 * w, 0 * w)
