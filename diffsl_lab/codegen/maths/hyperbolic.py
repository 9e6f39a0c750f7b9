"""expm1 and the hyperbolic functions: x = k·ln 2 + r, and a long polynomial in r.

These cancel near zero, where the rounded entries of the table that exp uses would show.
"""

from typing import NamedTuple

from diffsl_lab.codegen.maths.builder import Real, copysign, fma, polynomial, require, where
from diffsl_lab.codegen.maths.constants import EXP_LIMIT, EXP_TAIL, LN2, ROUNDER
from diffsl_lab.codegen.maths.exponential import far_exp


class _Reduced(NamedTuple):
    """An argument as k·ln 2 + r, where r is `high` + `low`."""

    scale: Real  # 2ᵏ
    high: Real
    low: Real
    r: Real  # Rounded, which is good enough for the terms in r² and beyond.


def _reduce(x: Real) -> _Reduced:
    rounded = fma(x, 1 / LN2[0], ROUNDER + 1023)  # The 1023 is the bias of a double's exponent.
    k = rounded - (ROUNDER + 1023)
    high = fma(k, -LN2[0], x)  # Exact.
    return _Reduced((rounded.bits() << 52).real(), high, k * -LN2[1], fma(k, -LN2[1], high))


def _expm1(x: Real) -> Real:
    scale, high, low, r = _reduce(x)
    square = r * r
    tail = fma(square * r, polynomial(r, EXP_TAIL), fma(square, 0.5, low))
    # Where cancellation is worst, at k = ±1, the inner sum is exact.
    return fma(scale, tail, fma(scale, high, scale - 1.0))


def expm1(x: Real) -> Real:
    require(x < EXP_LIMIT)
    return copysign(_expm1(where(x < -40.0, -40.0, x)), x)


def tanh(x: Real) -> Real:
    twice = abs(x + x)
    e = _expm1(where(twice > 40.0, 40.0, twice))
    inverse = 1.0 / (e + 2.0)
    q = e * inverse
    # Those three roundings can cost over 2 ulp. A Newton step on q·(e + 2) = e wins them back.
    return copysign(fma(fma(-q, e, fma(q, -2.0, e)), inverse, q), x)


def _add_angles(x: Real, *, odd: bool) -> Real:
    """Apply the addition theorem to k·ln 2 + r, which needs no division and barely cancels."""
    require(abs(x) < EXP_LIMIT)
    scale, high, low, r = _reduce(x)
    rising = scale * 0.5
    falling = ((scale.bits() ^ (2047 << 52)) - (2 << 52)).real()  # 1 / (2·scale)
    sinh_k, cosh_k = rising - falling, rising + falling
    value, slope = (sinh_k, cosh_k) if odd else (cosh_k, sinh_k)
    square = r * r
    cosh_tail = square * fma(square, polynomial(square, EXP_TAIL[1::2]), 0.5)
    sinh_tail = fma(square * r, polynomial(square, EXP_TAIL[::2]), low)
    return fma(slope, high, value) + fma(value, cosh_tail, slope * sinh_tail)


def sinh(x: Real) -> Real:
    return copysign(_add_angles(x, odd=True), x)


def cosh(x: Real) -> Real:
    return _add_angles(x, odd=False)


def far_sinh(x: Real) -> Real:
    return copysign(far_cosh(x), x)


def far_cosh(x: Real) -> Real:
    return far_exp(abs(x), factor=0.5)
