"""Sine, cosine and tangent: x = k·π/2 + r, and a polynomial in r for each of the first two."""

import math
from typing import NamedTuple

from diffsl_lab.codegen.maths.angles import scaled_arctan
from diffsl_lab.codegen.maths.builder import (
    Bits,
    ConstantTable,
    Real,
    add_any_exactly,
    add_exactly,
    floor,
    fma,
    polynomial,
    require,
    where,
)
from diffsl_lab.codegen.maths.constants import COS_TAIL, HALF_PI, ROUNDER, SIN_TAIL

_LIMIT_BITS = 20  # Below 2²⁰, k times the second part of π/2 is exact.


class _Angle(NamedTuple):
    """k·π/2 + `r` + `low`, where k ends as `quadrant` does."""

    quadrant: Bits
    r: Real
    low: Real


def _reduce(x: Real) -> _Angle:
    require(abs(x) < 2.0**_LIMIT_BITS)
    rounded = fma(x, 1 / HALF_PI[0], ROUNDER)
    k = rounded - ROUNDER
    rough = fma(k, -HALF_PI[0], x)  # Exact.
    r = fma(k, -HALF_PI[1], rough)
    return _Angle(rounded.bits(), r, fma(k, -HALF_PI[2], fma(k, -HALF_PI[1], rough - r)))


def _table_rows() -> list[list[float]]:
    """Return 2^(32·(j - 1))·2/π less a multiple of 4, for each j, as four runs of its bits."""
    bits, rows = 1300, []
    one = 1 << bits
    two_by_pi = one * one // (2 * scaled_arctan(1, 1, one))
    for j in range(32):
        rest, row = ((two_by_pi << 32 * j >> 32) + 2 * one) % (4 * one) - 2 * one, []
        for places in (50, 103, 156, 209):
            digits = (rest + (one >> places + 1)) >> bits - places
            row.append(digits / 2**places)
            rest -= digits << bits - places
        rows.append(row)
    return rows


_TABLE = ConstantTable("quarter_turns_table", 4, _table_rows)


def _reduce_far(x: Real) -> _Angle:
    """Multiply by just those bits of 2/π that do not give whole turns.

    Method: Payne & Hanek (1983), "Radian reduction for trigonometric functions", SIGNUM Newsletter
    18(1), 19-24. No double is within 2⁻⁶² of a multiple of π/2, so 120 bits of fraction are enough.
    """

    def in_a_turn(quarters: Real) -> Real:
        return fma(floor(fma(quarters, 0.25, 0.5)), -4.0, quarters)  # Exact.

    row = ((x.bits() >> 52) - (1023 + _LIMIT_BITS) >> 5) & 31
    whole = (x.bits() - (row - 1 << 5 + 52)).real()  # An integer of up to 84 bits.
    parts = x.function.look_up(_TABLE, row)
    products = [whole * part for part in parts]
    errors = [fma(whole, part, -product) for part, product in zip(parts, products, strict=True)]
    first = in_a_turn(products[0]) + in_a_turn(errors[0])  # Exact.
    high, error = add_any_exactly(first, in_a_turn(products[1]))
    rounded = high + ROUNDER
    high, low = high - (rounded - ROUNDER), errors[2] + products[3]
    for term in (error, errors[1], products[2]):
        high, error = add_any_exactly(high, term)
        low = low + error
    high, low = add_any_exactly(high, low)
    r = high * HALF_PI[0]
    low = fma(low, HALF_PI[0], fma(high, HALF_PI[1], fma(high, HALF_PI[0], -r)))
    return _Angle(rounded.bits(), where(abs(x) < math.inf, r, math.nan), low)


def _series(angle: _Angle) -> tuple[tuple[Real, Real], tuple[Real, Real]]:
    """Return the sine and the cosine of `r` + `low`, each as a large part and a small one."""
    _, r, low = angle
    square, half = r * r, r * -0.5
    head = fma(half, r, 1.0)
    error = fma(-r, low, fma(half, r, 1.0 - head))
    return (
        (r, fma(square * r, polynomial(square, SIN_TAIL), low * head)),
        (head, fma(square * square, polynomial(square, COS_TAIL), error)),
    )


def _sine(angle: _Angle, quarter_turns: int) -> Real:
    """Return sin(`angle` + `quarter_turns`·π/2)."""
    sine, cosine = (large + small for large, small in _series(angle))
    quadrant = angle.quadrant + quarter_turns if quarter_turns else angle.quadrant
    return (where(quadrant & 1 < 1, sine, cosine).bits() ^ (quadrant >> 1 << 63)).real()


def _tangent(angle: _Angle) -> Real:
    sine, cosine = (add_exactly(*parts) for parts in _series(angle))
    is_even = angle.quadrant & 1 < 1
    above, above_error = (where(is_even, s, -c) for s, c in zip(sine, cosine, strict=True))
    below, below_error = (where(is_even, c, s) for s, c in zip(sine, cosine, strict=True))
    inverse = 1.0 / below
    q = above * inverse
    return fma(fma(-q, below_error, fma(-q, below, above) + above_error), inverse, q)


def sin(x: Real) -> Real:
    return where(x.equals(0.0), x, _sine(_reduce(x), 0))  # Keeps the sign of zero.


def cos(x: Real) -> Real:
    return _sine(_reduce(x), 1)


def tan(x: Real) -> Real:
    return where(x.equals(0.0), x, _tangent(_reduce(x)))


def far_sin(x: Real) -> Real:
    return _sine(_reduce_far(x), 0)


def far_cos(x: Real) -> Real:
    return _sine(_reduce_far(x), 1)


def far_tan(x: Real) -> Real:
    return _tangent(_reduce_far(x))
