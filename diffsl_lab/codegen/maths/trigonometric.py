"""Sine and cosine: x = k·π/2 + r, and a polynomial in r for each."""

from diffsl_lab.codegen.maths.builder import Real, fma, polynomial, require, where
from diffsl_lab.codegen.maths.constants import COS_TAIL, HALF_PI, ROUNDER, SIN_TAIL

_LIMIT = 2.0**20  # Below this, k times the second part of π/2 is exact.


def _sine(x: Real, quarter_turns: int) -> Real:
    """Return sin(x + `quarter_turns`·π/2)."""
    require(abs(x) < _LIMIT)
    rounded = fma(x, 1 / HALF_PI[0], ROUNDER + quarter_turns)
    k = rounded - (ROUNDER + quarter_turns)
    rough = fma(k, -HALF_PI[0], x)  # Exact.
    r = fma(k, -HALF_PI[1], rough)
    low = fma(k, -HALF_PI[2], fma(k, -HALF_PI[1], rough - r))
    square, half = r * r, r * -0.5
    head = fma(half, r, 1.0)
    sine = r + fma(square * r, polynomial(square, SIN_TAIL), low * head)
    error = fma(-r, low, fma(half, r, 1.0 - head))
    cosine = head + fma(square * square, polynomial(square, COS_TAIL), error)
    quadrant = rounded.bits()
    return (where(quadrant & 1 < 1, sine, cosine).bits() ^ (quadrant >> 1 << 63)).real()


def sin(x: Real) -> Real:
    return where(x.equals(0.0), x, _sine(x, 0))  # Keeps the sign of zero.


def cos(x: Real) -> Real:
    return _sine(x, 1)
