"""What sliding along m surfaces adds to the Newton matrix, by the Woodbury identity.

With the symbols of `events/sliding.py`, the Jacobian is J - B A⁻¹ (C J + Ġ). Write N = M - c J,
W = N⁻¹ B and H = G + c Ġ. Since C M = G, the solution for a right-hand side r is then

    d - W (H W)⁻¹ (H d - C r),  where d = N⁻¹ r.
"""

from typing import Annotated

from diffsl_lab.native import LANES, Floats, Record, native
from diffsl_lab.solver.stepping.vectors import combine, dot

Rows = Annotated[Floats, "most_sliding * stride"]
Square = Annotated[Floats, "most_sliding * most_sliding"]
Short = Annotated[Floats, "most_sliding"]
_DEPENDENT = 1e-10


class SurfaceGeometry(Record):
    """One row for each surface, at one point."""

    jumps: Rows
    """B"""
    normals: Rows
    """G"""
    turns: Rows
    """Ġ"""
    gauges: Rows
    """C"""


class LowRank(SurfaceGeometry):
    count: int
    stride: int
    tilted: Rows
    """H"""
    solved: Rows
    """W"""
    inverse: Square
    """Of H W."""
    given: Short
    found: Short


@native(inline=False)
def invert(matrix: Floats, size: int, diagonal: Floats) -> None:
    """Invert in place, and keep the old `diagonal`. An unknown that is not determined is left at 0.

    Surfaces that attract give a matrix whose principal minors have one sign, so rows stay in order.
    """
    for k in range(size):
        diagonal[k] = matrix[k * size + k]
    for k in range(size):
        row = matrix[k * size :]
        scale = 0.0 if abs(row[k]) <= _DEPENDENT * abs(diagonal[k]) else 1.0 / row[k]
        row[k] = 1.0
        for j in range(size):
            row[j] *= scale
        for i in range(size):
            other = matrix[i * size :]
            factor = other[k]
            if i != k and factor != 0.0:
                other[k] = 0.0
                for j in range(size):
                    other[j] -= factor * row[j]


@native(inline=False, rolled=True)
def multiply(matrix: Floats, size: int, is_transposed: bool, x: Floats, y: Floats) -> None:
    down, across = (1, size) if is_transposed else (size, 1)
    for i in range(size):
        total = 0.0
        for j in range(size):
            total += matrix[i * down + j * across] * x[j]
        y[i] = total


@native(inline=False, rolled=True)
def add_dots(rows: Floats, count: int, stride: int, factor: float, x: Floats, y: Floats) -> None:
    """Add to `y` the product of each row with `x`, times `factor`."""
    first, last = 0, stride  # Most conditions read few states.
    while first < last and x[first] == 0.0:
        first += 1
    while first < last and x[last - 1] == 0.0:
        last -= 1
    first -= first % LANES
    for k in range(count):
        y[k] += factor * dot(rows[k * stride + first :], x[first:], last - first)


@native(inline=False, rolled=True)
def add_rows(rows: Floats, count: int, stride: int, factor: float, x: Floats, y: Floats) -> None:
    """Add to `y` each row times its entry of `x`, times `factor`."""
    for k in range(count):
        combine(y, y, factor * x[k], rows[k * stride :], stride)
