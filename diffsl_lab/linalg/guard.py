"""Use fixed pivots while they are stable, and exchange them when they are not.

The growth of a pivot can be harmless, so factors in doubt get a second chance: to solve a trial
system with a small residual.
"""

from __future__ import annotations

from collections.abc import Callable

from diffsl_lab.linalg import NEEDS_MEMORY, OK, SINGULAR
from diffsl_lab.linalg.method import DOUBTFUL, Method, Solver
from diffsl_lab.linalg.pattern import Pattern
from diffsl_lab.native import Address, Floats, Int32s, address_of, fma, isfinite, native

_TRUSTED_RESIDUAL = 1e-11
_LONGEST_REST = 16


class _Guard(Method):
    size: int
    indptr: Int32s
    indices: Int32s
    fixed: Method
    pivoting: Method
    can_pivot: bool
    """Whether `pivoting` exists. It is built when first needed, which for most models is never."""
    active: Method
    failures: int
    """How many times in a row the fixed pivots have failed."""
    rest: int
    """How many more factorisations should not try them."""
    trial: Floats


class GuardedSolver(Solver):
    def __init__(self, pattern: Pattern, fixed: Solver, fallback: Callable[[], Solver]) -> None:
        self._fixed, self._make_pivoting, self._level = fixed, fallback, 2
        self._pivoting: Solver | None = None
        self._guard = _Guard(
            size=pattern.size,
            indptr=pattern.indptr,
            indices=pattern.indices,
            fixed=fixed.method,
            trial=Floats.zeros(pattern.size),
        )
        super().__init__(self._guard, _reset, _factor, _solve, _solve_transposed)

    def compile(self, level: int) -> None:
        super().compile(level)
        self._fixed.compile(level)
        if self._pivoting is not None:
            self._pivoting.compile(level)
        self._level = level

    def grow(self) -> None:
        if self._pivoting is not None:
            self._pivoting.grow()
        elif self._guard.rest:
            pivoting = self._make_pivoting()
            pivoting.compile(self._level)
            self._guard.pivoting, self._guard.can_pivot = pivoting.method, True
            self._pivoting = pivoting


@native
def _reset(address: Address, team: Address) -> None:
    guard = _Guard.at(address)
    guard.fixed.reset(address_of(guard.fixed), team)
    if guard.can_pivot:
        guard.pivoting.reset(address_of(guard.pivoting), team)
    guard.failures, guard.rest = 0, 0


@native
def _factor(address: Address, values: Floats) -> int:
    guard = _Guard.at(address)
    if guard.rest == 0:
        fixed = guard.fixed
        guard.active = fixed
        status = fixed.factor(address_of(fixed), values)
        if status == NEEDS_MEMORY:
            return status
        if status != DOUBTFUL or _passes_trial(guard, values):
            guard.failures = 0
            return OK
        if not _all_finite(values, guard.indptr[guard.size]):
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
def _passes_trial(guard: _Guard, values: Floats) -> bool:
    """Solve for a known vector, and compare each row's residual with the size of its terms."""
    x, indptr, indices = guard.trial, guard.indptr, guard.indices
    for row in range(guard.size):
        b = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            b = fma(values[entry], _known(indices[entry]), b)
        x[row] = b
    guard.fixed.solve(address_of(guard.fixed), x)
    for row in range(guard.size):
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
    active = _Guard.at(address).active
    active.solve(address_of(active), b)


@native
def _solve_transposed(address: Address, b: Floats) -> None:
    active = _Guard.at(address).active
    active.solve_transposed(address_of(active), b)
