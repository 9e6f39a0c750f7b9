"""exp and sigmoid: x = (k + j/128)·ln 2 + r, with 2^(j/128) from a table, and a series in r.

Method: Tang (1989), "Table-driven implementation of the exponential function in IEEE
floating-point arithmetic", ACM TOMS 15(2), 144-157.
"""

import math

from diffsl_lab.codegen.maths.builder import (
    ConstantTable,
    Real,
    bits_of,
    copysign,
    fma,
    polynomial,
    require,
    where,
)
from diffsl_lab.codegen.maths.constants import EXP_LIMIT, LN2, ROUNDER

_ROW_BITS = 7
_ROWS = 2**_ROW_BITS


def _table_rows() -> list[tuple[float, float]]:
    """Return 2^(j/128), rounded, and the relative error to add to it, for each j."""
    one = 2**100  # Working in integers gives every platform the same table.
    step = 2 * one
    for _ in range(_ROW_BITS):
        step = math.isqrt(step * one)
    rows, exact = [], one
    for _ in range(_ROWS):
        rounded = int(float(exact))
        rows.append((rounded / one, (exact - rounded) / rounded))
        exact = exact * step // one
    return rows


_TABLE = ConstantTable("exponential_table", 2, _table_rows)


def exp_parts(x: Real, correction: Real | None = None) -> tuple[Real, Real]:
    """Return s and a small p such that exp(x + `correction`) = s·(1 + p), to 60 bits or so."""
    rounded = fma(x if correction is None else x + correction, _ROWS / LN2[0], ROUNDER)
    n = rounded - ROUNDER
    r = fma(n, -LN2[0] / _ROWS, x)
    low = -LN2[1] / _ROWS
    r = fma(n, low, r) if correction is None else r + fma(n, low, correction)
    power, error = x.function.look_up(_TABLE, rounded.bits() & (_ROWS - 1))
    scale = (power.bits() + (rounded.bits() >> _ROW_BITS << 52)).real()
    square = r * r
    quadratic = fma(square, fma(r, 1 / 6, 1 / 2), r + error)
    return scale, fma(square * square, polynomial(r, (1 / 24, 1 / 120)), quadratic)


def exp(x: Real) -> Real:
    require(abs(x) < EXP_LIMIT)
    scale, p = exp_parts(x)
    return fma(scale, p, scale)


def far_exp(x: Real, correction: Real | None = None, factor: float = 1.0) -> Real:
    """Return exp(x + `correction`) times a power of two, also where that over- or underflows."""
    beyond = abs(x) > 800.0
    if correction is not None:
        correction = where(beyond, 0.0, correction)
    scale, p = exp_parts(where(beyond, copysign(800.0, x), x), correction)
    last = where(x > 0.0, 2.0**512, 2.0**-512)
    scale = (scale.bits() - last.bits() + bits_of(factor)).real()
    return fma(scale, p, scale) * last


def sigmoid(x: Real) -> Real:
    # Steep switches spend their time far out on either side, so that must be fast too.
    vanishes = x < -746.0
    require((x > -EXP_LIMIT) | vanishes)
    scale, p = exp_parts(-where((x > 40.0) | vanishes, 40.0, x))
    q = 1.0 / fma(scale, p, scale + 1.0)
    # A Newton step against the denominator as it was before rounding.
    residual = fma(-q, scale * p, fma(-q, scale, 1.0) - q)
    return where(vanishes, 0.0, fma(residual, q, q))
