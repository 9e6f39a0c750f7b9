"""Use fixed pivots while they are stable, and exchange them when they are not.

The growth of a pivot can be harmless, so factors in doubt get a second chance: to solve a trial
system with a small residual.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from diffsl_lab.linalg.factors import DOUBTFUL, NEEDS_MEMORY, OK, SINGULAR, Factorizer, Factors
from diffsl_lab.native import (
    Address,
    Embedded,
    Floats,
    Int32s,
    MemoryBlock,
    Record,
    address_of,
    fma,
    footprint,
    isfinite,
    native,
    place,
)

_TRUSTED_RESIDUAL = 1e-11
_LONGEST_REST = 16


class NativePattern(Record):
    """A `Pattern`, for native code."""

    size: int
    indptr: Int32s
    indices: Int32s


class Guard(Factors):
    pattern: Embedded[NativePattern]
    fixed: Factors
    pivoting: Factors
    is_hosted: bool
    """Whether `NEEDS_MEMORY` will be served. If not, `pivoting` is there from the start."""
    can_pivot: bool
    """Whether `pivoting` exists. It is built when first needed, which for most models is never."""
    active: Factors
    failures: int
    """How many times in a row the fixed pivots have failed."""
    rest: int
    """How many more factorisations should not try them."""
    trial: Annotated[Floats, "size"]


@native
def place_guard(pattern: NativePattern, fixed: Factors, memory: Address) -> Guard:
    guard = place(Guard, pattern, memory)
    guard.reset, guard.factor = _reset, _factor
    guard.solve, guard.solve_transposed = _solve, _solve_transposed
    guard.pattern, guard.fixed = pattern, fixed
    return guard


class GuardedFactorizer(Factorizer):
    def __init__(
        self, pattern: NativePattern, fixed: Factorizer, fallback: Callable[[], Factorizer]
    ) -> None:
        self._fixed, self._make_pivoting, self._level = fixed, fallback, 2
        self._pivoting: Factorizer | None = None
        block = MemoryBlock(footprint(Guard, pattern))
        self._guard = place_guard(pattern, fixed.factors, block.address)
        self._guard.is_hosted = True
        super().__init__(self._guard, _reset, _factor, _solve, _solve_transposed, block=block)

    def compile(self, level: int) -> None:
        super().compile(level)
        self._fixed.compile(level)
        if self._pivoting is not None:
            self._pivoting.compile(level)
        self._level = level

    def grow(self) -> None:
        if self._pivoting is not None:
            self._pivoting.grow()
        elif self._guard.rest:  # Otherwise the fixed pivots have only paused.
            pivoting = self._make_pivoting()
            pivoting.compile(self._level)
            self._guard.pivoting, self._guard.can_pivot = pivoting.factors, True
            self._pivoting = pivoting


@native
def _reset(address: Address, team: Address) -> None:
    guard = Guard.at(address)
    guard.fixed.reset(address_of(guard.fixed), team)
    if guard.can_pivot:
        guard.pivoting.reset(address_of(guard.pivoting), team)
    guard.failures, guard.rest = 0, 0


@native
def _factor(address: Address, values: Floats) -> int:
    guard = Guard.at(address)
    if guard.rest == 0:
        fixed = guard.fixed
        guard.active = fixed
        status = fixed.factor(address_of(fixed), values)
        while status == NEEDS_MEMORY:
            if guard.is_hosted:
                return status
            status = fixed.factor(address_of(fixed), values)  # It has only paused.
        if status != DOUBTFUL or _passes_trial(guard, values):
            guard.failures = 0
            return OK
        entries = guard.pattern.indptr[guard.pattern.size]
        if not _all_finite(values, entries):
            return SINGULAR
        guard.failures += 1
        guard.rest = min(guard.failures * guard.failures, _LONGEST_REST)
    if not guard.can_pivot:
        return NEEDS_MEMORY
    guard.active = guard.pivoting
    status = guard.pivoting.factor(address_of(guard.pivoting), values)
    if status != NEEDS_MEMORY:
        guard.rest -= 1
    return status


@native(rolled=True)
def _all_finite(values: Floats, count: int) -> bool:
    for entry in range(count):  # noqa: SIM110
        if not isfinite(values[entry]):
            return False
    return True


@native(inline=False, rolled=True)
def _passes_trial(guard: Guard, values: Floats) -> bool:
    """Solve for a known vector, and compare each row's residual with the size of its terms."""
    x, indptr, indices = guard.trial, guard.pattern.indptr, guard.pattern.indices
    for row in range(guard.pattern.size):
        b = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            b = fma(values[entry], _known(indices[entry]), b)
        x[row] = b
    guard.fixed.solve(address_of(guard.fixed), x)
    for row in range(guard.pattern.size):
        residual, size = 0.0, 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            column = indices[entry]
            residual = fma(values[entry], x[column] - _known(column), residual)
            size += abs(values[entry])
        if not (abs(residual) < _TRUSTED_RESIDUAL * size and isfinite(x[row])):
            return False
    return True


@native
def _known(position: int) -> float:
    """Return a number from 1 to 2 that follows no pattern and has few trailing zero bits."""
    return 1.0 + (position * 2654435761 & 0xFFFF) * (1.0 / 65537.0)


@native
def _solve(address: Address, b: Floats) -> None:
    active = Guard.at(address).active
    active.solve(address_of(active), b)


@native
def _solve_transposed(address: Address, b: Floats) -> None:
    active = Guard.at(address).active
    active.solve_transposed(address_of(active), b)
