"""A SIMD vector, as CPython works on it."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.native.kinds import VECTOR, Kind
from diffsl_lab.simd import LANES


class Lanes:
    """Four floats, worked on together."""

    _kind: ClassVar[Kind] = VECTOR
    __array_ufunc__ = None  # Makes a NumPy scalar on the left defer to the methods here.

    def __init__(self, values: Any) -> None:
        self.values: FloatArray = np.full(LANES, values, np.float64)

    def __getitem__(self, lane: int) -> float:
        return self.values[lane]  # type: ignore[no-any-return]

    def __neg__(self) -> Lanes:
        return Lanes(-self.values)

    def __abs__(self) -> Lanes:
        return Lanes(abs(self.values))

    def __add__(self, other: Lanes | float) -> Lanes:
        return Lanes(self.values + lane_values(other))

    def __sub__(self, other: Lanes | float) -> Lanes:
        return Lanes(self.values - lane_values(other))

    def __mul__(self, other: Lanes | float) -> Lanes:
        return Lanes(self.values * lane_values(other))

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return Lanes(self.values / lane_values(other))

    def __radd__(self, other: float) -> Lanes:
        return Lanes(other + self.values)

    def __rsub__(self, other: float) -> Lanes:
        return Lanes(other - self.values)

    def __rmul__(self, other: float) -> Lanes:
        return Lanes(other * self.values)

    def __rtruediv__(self, other: float) -> Lanes:
        return Lanes(other / self.values)


def lane_values(x: Lanes | float) -> FloatArray:
    return x.values if isinstance(x, Lanes) else np.full(LANES, x, np.float64)
