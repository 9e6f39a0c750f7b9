"""The angle and the length of a vector, and the inverse trigonometric functions.

For a slope z up to 1, arctan z = arctan c + arctan((z - c) / (1 + c·z)), with c from a table, and a
short series for the rest. Symmetry gives the other octants.
"""

import math

from diffsl_lab.codegen.maths.builder import (
    ConstantTable,
    Real,
    RealLike,
    add_exactly,
    copysign,
    fma,
    polynomial,
    sqrt,
    where,
)
from diffsl_lab.codegen.maths.constants import HALF_PI, ROUNDER

_ROWS = 16
_TAIL = (-1 / 3, 1 / 5, -1 / 7, 1 / 9, -1 / 11)  # Enough for an argument up to 0.04.


def scaled_arctan(p: int, q: int, one: int) -> int:
    """Return arctan(p/q)·`one` by Euler's series, in integers so that every platform agrees."""
    total, n, term = 0, 0, one * p * q // (p * p + q * q)
    while term:
        total, n = total + term, n + 2
        term = term * n * p * p // ((n + 1) * (p * p + q * q))
    return total


def in_two_parts(scaled: int, one: int) -> tuple[float, float]:
    """Return `scaled`/`one`, rounded, and its error."""
    rounded = int(float(scaled))
    return rounded / one, (scaled - rounded) / one


_TABLE = ConstantTable(
    "arctan_table",
    2,
    lambda: [in_two_parts(scaled_arctan(k, _ROWS, 2**120), 2**120) for k in range(_ROWS)],
)


def _angle(y: Real, x: Real, correction: RealLike = 0.0) -> Real:
    """Return the angle of (x, |y|) plus a tiny `correction`."""
    is_steep, is_left = abs(y) > abs(x), copysign(1.0, x) < 0.0
    a, b = abs(where(is_steep, x, y)), abs(where(is_steep, y, x))
    z = where(a.equals(b), where(a > 0.0, 1.0, 0.0), a / b)
    z_low = fma(-z, b, a) / b
    z_low = where(z_low.equals(z_low), z_low, 0.0)  # It is NaN if b is 0 or infinite.
    rounded = fma(z, _ROWS - 0.51, ROUNDER)
    c = (rounded - ROUNDER) * (1 / _ROWS)
    known, known_low = y.function.look_up(_TABLE, rounded.bits() & (_ROWS - 1))
    above, below = z - c, fma(c, z, 1.0)
    inverse = 1.0 / below
    t = above * inverse
    residual = fma(-t, fma(c, z, 1.0 - below), fma(-t, below, above) + z_low)
    tail = fma(t * t * t, polynomial(t * t, _TAIL), fma(residual, inverse, known_low))
    quarters = where(is_steep, 1.0, where(is_left, 2.0, 0.0))
    sign = where(is_steep, -copysign(1.0, x), copysign(1.0, x))
    high, first_error = add_exactly(quarters * HALF_PI[0], sign * known)
    high, second_error = add_exactly(high, sign * t)
    low = fma(quarters, HALF_PI[1], first_error + second_error) + correction
    return high + fma(sign, tail, low)


def arctan2(y: Real, x: Real) -> Real:
    return copysign(_angle(y, x), y)


def arctan(x: Real) -> Real:
    return arctan2(x, Real(x.function, x.function.operand(1.0)))


def _other_side(x: Real) -> tuple[Real, Real]:
    """Return √(1 - x²), and its error."""
    square = fma(-x, x, 1.0)
    root = sqrt(square)
    return root, where(root > 0.0, fma(-root, root, square) / (root + root), 0.0)


def arcsin(x: Real) -> Real:
    root, error = _other_side(x)
    return copysign(_angle(x, root, -abs(x) * error), x)


def arccos(x: Real) -> Real:
    root, error = _other_side(x)
    return _angle(root, x, x * error)


def hypot(x: Real, y: Real) -> Real:
    is_steep = abs(y) > abs(x)
    long, short = abs(where(is_steep, y, x)), abs(where(is_steep, x, y))
    is_huge, is_tiny = long > 1e150, long < 1e-150
    scale = where(is_huge, 2.0**-600, where(is_tiny, 2.0**600, 1.0))
    back = where(is_huge, 2.0**600, where(is_tiny, 2.0**-600, 1.0))
    a, b = long * scale, short * scale
    is_infinite = long.equals(math.inf) | short.equals(math.inf)  # Even beside a NaN.
    return where(is_infinite, math.inf, sqrt(fma(a, a, b * b)) * back)
