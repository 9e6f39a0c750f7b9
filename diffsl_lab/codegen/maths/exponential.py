"""The functions built on exp: x = k·ln 2 + r, and a polynomial in r. They need no table."""

from typing import NamedTuple

from diffsl_lab.codegen.maths.builder import (
    Real,
    add_exactly,
    bits_of,
    copysign,
    fma,
    polynomial,
    require,
    where,
)
from diffsl_lab.codegen.maths.constants import EXP_TAIL, LN2, ROUNDER

# For |x| below this, exp(x) and half of it are normal numbers.
EXP_LIMIT = 708.0


class Reduced(NamedTuple):
    """An argument as k·ln 2 + r, where r is `high` + `low` and |r| ≤ 0.36."""

    scale: Real  # 2ᵏ
    high: Real
    low: Real
    r: Real  # Rounded, which is good enough for the terms in r² and beyond.


def reduce(x: Real, correction: Real | None = None) -> Reduced:
    """Reduce x, or x + `correction` for a correction below 0.013."""
    rounded = fma(x, 1 / LN2[0], ROUNDER + 1023)  # The 1023 is the bias of a double's exponent.
    k = rounded - (ROUNDER + 1023)
    high = fma(k, -LN2[0], x)  # Exact.
    if correction is None:
        low, r = k * -LN2[1], fma(k, -LN2[1], high)
    else:
        low = fma(k, -LN2[1], correction)
        r = high + low
    return Reduced((rounded.bits() << 52).real(), high, low, r)


def _add_tail(x: Reduced, small: Real) -> Real:
    """Return exp(r) - 1 - r + `small`."""
    square = x.r * x.r
    return fma(square * x.r, polynomial(x.r, EXP_TAIL), fma(square, 0.5, small))


def exp_parts(x: Reduced) -> tuple[Real, Real]:
    """Return two numbers whose sum is exp(r) to within a quarter of an ulp."""
    head, error = add_exactly(1.0, x.high)
    return head, _add_tail(x, error + x.low)


def exp(x: Real) -> Real:
    require(abs(x) < EXP_LIMIT)
    reduced = reduce(x)
    head, tail = exp_parts(reduced)
    return (head + tail) * reduced.scale


def _expm1(x: Real) -> Real:
    reduced = reduce(x)
    # Where cancellation is worst, at k = ±1, the head is exact.
    head = fma(reduced.scale, reduced.high, reduced.scale - 1.0)
    return fma(reduced.scale, _add_tail(reduced, reduced.low), head)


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


def sigmoid(x: Real) -> Real:
    # Steep switches spend their time far out on either side, so that must be fast too.
    vanishes = x < -746.0
    require((x > -EXP_LIMIT) | vanishes)
    reduced = reduce(-where((x > 40.0) | vanishes, 40.0, x))
    head, tail = exp_parts(reduced)
    q = 1.0 / fma(head + tail, reduced.scale, 1.0)
    # A Newton step against the denominator as it was before rounding.
    scaled = -q * reduced.scale
    residual = fma(scaled, tail, fma(scaled, head, 1.0) - q)
    return where(vanishes, 0.0, fma(residual, q, q))


def _hyperbolic(x: Real, *, odd: bool) -> Real:
    """Apply the addition theorem to k·ln 2 + r, which needs no division and barely cancels."""
    require(abs(x) < EXP_LIMIT)
    scale, high, low, r = reduce(x)
    rising = scale * 0.5
    falling = ((scale.bits() ^ -1) + (bits_of(1.0) + bits_of(0.5) + 1)).real()  # 1 / (2·scale)
    sinh_k, cosh_k = rising - falling, rising + falling
    value, slope = (sinh_k, cosh_k) if odd else (cosh_k, sinh_k)
    square = r * r
    cosh_tail = square * fma(square, polynomial(square, EXP_TAIL[1::2]), 0.5)
    sinh_tail = fma(square * r, polynomial(square, EXP_TAIL[::2]), low)
    return fma(slope, high, value) + fma(value, cosh_tail, slope * sinh_tail)


def sinh(x: Real) -> Real:
    return copysign(_hyperbolic(x, odd=True), x)


def cosh(x: Real) -> Real:
    return _hyperbolic(x, odd=False)
