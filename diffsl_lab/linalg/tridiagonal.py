"""L D U of a tridiagonal matrix, eliminating from both ends towards the middle.

Each sweep is a recurrence, so its speed is set by latency and not by arithmetic. Here two of them
run at once, and in registers. Entry k of `lower` and `upper` joins k to its inner neighbour.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.linalg.method import Method, Solver, judge_pivots
from diffsl_lab.linalg.pattern import Pattern, narrow
from diffsl_lab.native import Address, Floats, Int32s, fma, native


class _Tridiagonal(Method):
    size: int
    entries: int
    positions: Int32s
    diagonal: Floats
    lower: Floats
    upper: Floats


def tridiagonal_positions(pattern: Pattern) -> NDArray[np.int32] | None:
    """Return where each entry is stored, if all are within the band and the diagonal is full."""
    size, rows, columns = pattern.size, pattern.rows(), pattern.indices
    distance = abs(rows - columns)
    if (distance > 1).any() or np.count_nonzero(distance == 0) < size:
        return None
    is_lower = abs(columns - size // 2) > abs(rows - size // 2)
    return narrow(np.where(is_lower, size + columns, rows + 2 * size * distance))


def tridiagonal_solver(size: int, positions: NDArray[np.int32]) -> Solver:
    factors = Floats.zeros(3 * size)
    method = _Tridiagonal(
        size=size,
        entries=len(positions),
        positions=positions,
        diagonal=factors,
        lower=factors[size:],
        upper=factors[2 * size :],
    )
    return Solver(method, _reset, _factor, _solve, _solve_transposed)


@native
def _reset(address: Address, team: Address) -> None:
    pass


@native(rolled=True)
def _factor(address: Address, values: Floats) -> int:
    t = _Tridiagonal.at(address)
    diagonal, middle = t.diagonal, t.size // 2
    for position in range(3 * t.size):
        diagonal[position] = 0.0
    for entry in range(t.entries):
        diagonal[t.positions[entry]] = values[entry]
    top, bottom, least, total = 0.0, 0.0, 1.0, 0.0
    for k in range(middle):
        top, least, total = _eliminate(t, k, top, least, total)
        if t.size - 1 - k > middle:
            bottom, least, total = _eliminate(t, t.size - 1 - k, bottom, least, total)
    _, least, total = _eliminate(t, middle, top + bottom, least, total)
    return judge_pivots(least, total)


@native(inline=True)
def _eliminate(
    t: _Tridiagonal, k: int, update: float, least: float, total: float
) -> tuple[float, float, float]:
    """Return the update to the next pivot, and the two figures for `judge_pivots`."""
    left, reciprocal = t.lower[k], 1.0 / (t.diagonal[k] - update)
    ratio = abs(t.diagonal[k] * reciprocal)
    t.diagonal[k], t.lower[k], t.upper[k] = reciprocal, left * reciprocal, t.upper[k] * reciprocal
    return left * t.upper[k], min(least, ratio), total + ratio


@native
def _solve(address: Address, b: Floats) -> None:
    t = _Tridiagonal.at(address)
    _substitute(t.size, t.lower, t.diagonal, t.upper, b)


@native
def _solve_transposed(address: Address, b: Floats) -> None:
    t = _Tridiagonal.at(address)
    _substitute(t.size, t.upper, t.diagonal, t.lower, b)


@native(inline=False, disjoint=True, rolled=True)
def _substitute(size: int, first: Floats, reciprocal: Floats, second: Floats, b: Floats) -> None:
    last, middle = size - 1, size // 2
    extra = 2 * middle - last  # 1 if the top half is the longer.
    top = fma(-first[0], b[0], b[1]) if extra else b[0]
    bottom = b[last]
    if extra:
        b[0] *= reciprocal[0]
    for k in range(extra, middle - 1):
        j = 2 * middle - k
        b[k], b[j] = top * reciprocal[k], bottom * reciprocal[j]
        top, bottom = fma(-first[k], top, b[k + 1]), fma(-first[j], bottom, b[j - 1])
    k, j = middle - 1, middle + 1
    b[k], b[j] = top * reciprocal[k], bottom * reciprocal[j]
    top = bottom = fma(-first[k], top, fma(-first[j], bottom, b[middle])) * reciprocal[middle]
    b[middle] = top
    for k in reversed(range(extra, middle)):
        j = 2 * middle - k
        top, bottom = fma(-second[k], top, b[k]), fma(-second[j], bottom, b[j])
        b[k], b[j] = top, bottom
    if extra:
        b[0] = fma(-second[0], top, b[0])
