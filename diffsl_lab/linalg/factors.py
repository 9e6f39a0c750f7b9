"""What the ways of factorising have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from diffsl_lab.native import (
    Address,
    Floats,
    MemoryBlock,
    Record,
    build_all,
    is_built,
    isfinite,
    native,
)
from diffsl_lab.native.definitions import NO_SETTINGS, Settings

OK: Final = 0
SINGULAR: Final = 1
"""The matrix is singular, or holds NaN or infinity."""
NEEDS_MEMORY: Final = 2
"""Call `grow` from Python, then `factor` with the same values. Long work also pauses this way."""
DOUBTFUL: Final = 3
"""From a method with fixed pivots, in place of SINGULAR: its factors may be inaccurate, or NaN."""

WORK_BETWEEN_PAUSES = 200_000_000  # Multiplications: a fraction of a second.
_TRUSTED_GROWTH = 1e3
_FUNCTIONS = ("reset", "factor", "solve", "solve_transposed")


class SchemeTables(Record):
    """The base of `fixed.Scheme`, for records that only point at one."""


class Factors(Record):
    """The start of a record that holds factors. Its functions take that record's address."""

    reset: Callable[[Address, Address], None]
    factor: Callable[[Address, Floats], int]
    solve: Callable[[Address, Floats], None]
    solve_transposed: Callable[[Address, Floats], None]


class Factorizer:
    """The memory of one solve at a time, and the four `functions` of `Factors` that use it."""

    def __init__(
        self,
        factors: Factors,
        *functions: Callable[..., Any],
        settings: Settings = NO_SETTINGS,
        block: MemoryBlock | None = None,
    ) -> None:
        self.factors, self._block = factors, block
        self._functions, self._settings = functions, settings
        self._code: list[object] = []

    def compile(self, level: int) -> None:
        """Supply the method's code, optimised at least to `level`."""
        if level < 2 and is_built(self._functions[0], self._settings, level=2):
            level = 2
        code = build_all(self._functions, self._settings, level=level)
        self._code.append(code)  # The caller may still hold the addresses of older code.
        for name, function in zip(_FUNCTIONS, code, strict=True):
            setattr(self.factors, name, function)

    def optimise(self) -> None:
        """Switch to the fastest code, between any two calls. It gives the same bits."""
        self.compile(2)

    def grow(self) -> None:
        """Supply what `factor` lacked when it returned `NEEDS_MEMORY`. Most methods only pause."""


@native
def judge_pivots(least: float, total: float) -> int:
    """Return OK or DOUBTFUL, given the least and the sum of |diagonal entry / its pivot|.

    A pivot that is too small makes a later one grow. Unlike the size of a multiplier, that growth
    depends on the units of neither the equations nor the unknowns. The patterns factorised are
    symmetric, so NaN or infinity anywhere reaches a pivot too.
    """
    return OK if least * _TRUSTED_GROWTH >= 1.0 and isfinite(total) else DOUBTFUL
