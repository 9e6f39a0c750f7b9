"""L D U of a tridiagonal matrix, eliminating from both ends towards the middle.

Each sweep is a recurrence, so its speed is set by latency and not by arithmetic. Here two of them
run at once, and in registers. Entry k of `lower` and `upper` joins k to its inner neighbour.
"""

from __future__ import annotations

from typing import Annotated

import numpy as np

from diffsl_lab.linalg.factors import Factorizer, Factors, judge_pivots
from diffsl_lab.linalg.pattern import Pattern, narrow
from diffsl_lab.native import (
    Address,
    Embedded,
    Floats,
    Int32s,
    MemoryBlock,
    Record,
    fma,
    footprint,
    native,
    place,
)


class Band(Record):
    size: int
    entries: int
    positions: Int32s
    """Where each entry is stored."""


class Tridiagonal(Factors):
    band: Embedded[Band]
    diagonal: Annotated[Floats, "3 * size"]
    lower: Floats
    upper: Floats


def find_band(pattern: Pattern) -> Band | None:
    """Recognise a pattern whose entries are all within the band, and whose diagonal is full."""
    size, rows, columns = pattern.size, pattern.rows(), pattern.indices
    distance = abs(rows - columns)
    if (distance > 1).any() or np.count_nonzero(distance == 0) < size:
        return None
    is_lower = abs(columns - size // 2) > abs(rows - size // 2)
    positions = narrow(np.where(is_lower, size + columns, rows + 2 * size * distance))
    return Band(size=size, entries=len(positions), positions=positions)


def tridiagonal_factorizer(band: Band) -> Factorizer:
    block = MemoryBlock(footprint(Tridiagonal, band))
    factors = place_tridiagonal(band, block.address)
    return Factorizer(factors, _reset, _factor, _solve, _solve_transposed, block=block)


@native
def place_tridiagonal(band: Band, memory: Address) -> Factors:
    t = place(Tridiagonal, band, memory)
    t.reset, t.factor, t.solve, t.solve_transposed = _reset, _factor, _solve, _solve_transposed
    t.band, t.lower, t.upper = band, t.diagonal[band.size :], t.diagonal[2 * band.size :]
    return t


@native
def _reset(address: Address, team: Address) -> None:
    pass


@native(rolled=True)
def _factor(address: Address, values: Floats) -> int:
    t = Tridiagonal.at(address)
    diagonal, middle = t.diagonal, t.band.size // 2
    for position in range(3 * t.band.size):
        diagonal[position] = 0.0
    for entry in range(t.band.entries):
        diagonal[t.band.positions[entry]] = values[entry]
    top, bottom, least, total = 0.0, 0.0, 1.0, 0.0
    for k in range(middle):
        top, least, total = _eliminate(t, k, top, least, total)
        if t.band.size - 1 - k > middle:
            bottom, least, total = _eliminate(t, t.band.size - 1 - k, bottom, least, total)
    _, least, total = _eliminate(t, middle, top + bottom, least, total)
    return judge_pivots(least, total)


@native(inline=True)
def _eliminate(
    t: Tridiagonal, k: int, update: float, least: float, total: float
) -> tuple[float, float, float]:
    """Return the update to the next pivot, and the two figures for `judge_pivots`."""
    left, reciprocal = t.lower[k], 1.0 / (t.diagonal[k] - update)
    ratio = abs(t.diagonal[k] * reciprocal)
    t.diagonal[k], t.lower[k], t.upper[k] = reciprocal, left * reciprocal, t.upper[k] * reciprocal
    return left * t.upper[k], min(least, ratio), total + ratio


@native
def _solve(address: Address, b: Floats) -> None:
    t = Tridiagonal.at(address)
    _substitute(t.band.size, t.lower, t.diagonal, t.upper, b)


@native
def _solve_transposed(address: Address, b: Floats) -> None:
    t = Tridiagonal.at(address)
    _substitute(t.band.size, t.upper, t.diagonal, t.lower, b)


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
