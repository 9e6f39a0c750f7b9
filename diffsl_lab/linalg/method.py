"""What the ways of factorising have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.native import Address, Floats, Record, address_of, build_all
from diffsl_lab.native.definitions import NO_SETTINGS, Settings

CACHE_LINE = 8  # Floats.
WORK_BETWEEN_PAUSES = 200_000_000  # Multiplications: a fraction of a second.


class Method(Record):
    """The start of a record that holds factors. Its functions take that record's address."""

    reset: Callable[[Address, Address], None]
    factor: Callable[[Address, Floats], int]
    solve: Callable[[Address, Floats], None]
    solve_transposed: Callable[[Address, Floats], None]


class FixedPivots(Method):
    """A method that never exchanges pivots. Its SINGULAR only means that they will not do."""

    largest: float
    """The largest magnitude in U, whose diagonal is 1."""


class Handle:
    """A method as a `Workspace`."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self.address = int(method.address)
        self.reset = int(address_of(method.reset))
        self.factor = int(address_of(method.factor))
        self.solve = int(address_of(method.solve))
        self.solve_transposed = int(address_of(method.solve_transposed))

    def grow(self) -> None:
        """Do nothing: most methods have all their memory from the start."""


def compile_method(
    *functions: Callable[..., Any], settings: Settings = NO_SETTINGS
) -> dict[str, Any]:
    """Build a method's four functions, given in the order of its fields."""
    names = ("reset", "factor", "solve", "solve_transposed")
    return dict(zip(names, build_all(functions, settings), strict=True))


def aligned_zeros(length: int, position: int = 0) -> NDArray[np.float64]:
    """Return zeros of which the one at `position` starts a cache line."""
    memory = np.zeros(length + CACHE_LINE)
    skip = -(memory.ctypes.data // memory.itemsize + position) % CACHE_LINE
    return memory[skip : skip + length]
