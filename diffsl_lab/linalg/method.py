"""What the ways of factorising have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.linalg import OK
from diffsl_lab.native import Address, Floats, Record, build_all, is_built, isfinite, native
from diffsl_lab.native.definitions import NO_SETTINGS, Settings

CACHE_LINE = 8  # Floats.
WORK_BETWEEN_PAUSES = 200_000_000  # Multiplications: a fraction of a second.
DOUBTFUL = 3
"""From a method with fixed pivots, in place of SINGULAR: its factors may be inaccurate, or NaN."""
_TRUSTED_GROWTH = 1e3
_FUNCTIONS = ("reset", "factor", "solve", "solve_transposed")


class Method(Record):
    """The start of a record that holds factors. Its functions take that record's address."""

    reset: Callable[[Address, Address], None]
    factor: Callable[[Address, Floats], int]
    solve: Callable[[Address, Floats], None]
    solve_transposed: Callable[[Address, Floats], None]


class Solver:
    """A method's record, and its four native functions in the order of their fields."""

    def __init__(
        self, method: Method, *functions: Callable[..., Any], settings: Settings = NO_SETTINGS
    ) -> None:
        self.method, self._functions, self._settings = method, functions, settings
        self._code: list[object] = []
        self.address = int(method.address)
        self.reset = self.factor = self.solve = self.solve_transposed = 0

    def compile(self, level: int) -> None:
        """Supply the method's code, optimised at least to `level`."""
        if level < 2 and is_built(self._functions[0], self._settings, level=2):
            level = 2
        code = build_all(self._functions, self._settings, level=level)
        self._code.append(code)  # The caller may still hold the addresses of older code.
        for name, function in zip(_FUNCTIONS, code, strict=True):
            setattr(self.method, name, function)
            setattr(self, name, int(function.address))

    def optimise(self) -> None:
        self.compile(2)

    def grow(self) -> None:
        """Do nothing: most methods have all their memory from the start."""


@native
def judge_pivots(least: float, total: float) -> int:
    """Return OK or DOUBTFUL, given the least and the sum of |diagonal entry / its pivot|.

    A pivot that is too small makes a later one grow. Unlike the size of a multiplier, that growth
    depends on the units of neither the equations nor the unknowns. The patterns factorised are
    symmetric, so NaN or infinity anywhere reaches a pivot too.
    """
    return OK if least * _TRUSTED_GROWTH >= 1.0 and isfinite(total) else DOUBTFUL


def aligned_zeros(length: int, position: int = 0) -> NDArray[np.float64]:
    """Return zeros of which the one at `position` starts a cache line."""
    memory = np.zeros(length + CACHE_LINE)
    skip = -(memory.ctypes.data // memory.itemsize + position) % CACHE_LINE
    return memory[skip : skip + length]
