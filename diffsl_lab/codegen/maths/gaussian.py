"""erf: Taylor's series about the nearest eighth, where a table has its value and its slope."""

import math

from diffsl_lab.codegen.maths.angles import in_two_parts, scaled_arctan
from diffsl_lab.codegen.maths.builder import ConstantTable, Real, copysign, fma, where
from diffsl_lab.codegen.maths.constants import ROUNDER

_STEPS = 8
_LIMIT = 6  # From here on, erf rounds to 1.
_TERMS = 11


def _table_rows() -> list[tuple[float, float, float, float]]:
    one, rows = 2**200, []
    root_pi = math.isqrt(4 * scaled_arctan(1, 1, one) * one)
    for k in range(_STEPS * _LIMIT + 1):
        value, slope, n, term = 0, 0, 0, 2 * one * one // root_pi
        while term:  # 2/√π·c²ⁿ/n!
            slope += (-1) ** n * term
            value += (-1) ** n * term * k // (_STEPS * (2 * n + 1))
            n += 1
            term = term * k * k // (_STEPS**2 * n)
        rows.append((*in_two_parts(value, one), *in_two_parts(slope, one)))
    return rows


_TABLE = ConstantTable("erf_table", 4, _table_rows)


def erf(x: Real) -> Real:
    a = where(abs(x) < float(_LIMIT), abs(x), float(_LIMIT))
    rounded = fma(a, float(_STEPS), ROUNDER)
    c = (rounded - ROUNDER) * (1 / _STEPS)
    d = a - c  # Exact.
    value, value_low, slope, slope_low = x.function.look_up(_TABLE, rounded.bits() & 63)
    # The terms of exp(-2·c·d - d²) follow Hermite's recurrence. Here the nth is times n!.
    linear, square = c * d * -2.0, d * d * -2.0
    terms = [linear, fma(linear, linear, square)]
    for n in range(2, _TERMS):
        terms.append(fma(linear, terms[-1], square * float(n) * terms[-2]))
    tail = terms[-1] * (1 / math.factorial(_TERMS + 1))
    for n in reversed(range(1, _TERMS)):
        tail = fma(terms[n - 1], 1 / math.factorial(n + 1), tail)
    head = fma(slope, d, value)
    low = fma(fma(slope, tail, slope_low), d, fma(slope, d, value - head) + value_low)
    return where(x.equals(x), copysign(head + low, x), x)
