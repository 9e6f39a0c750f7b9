"""The functions built on log: x = 2ᵏ·(1 + r)/c, with c from a table, and a polynomial in r.

Method: Tang (1990), "Table-driven implementation of the logarithm function in IEEE floating-point
arithmetic", ACM TOMS 16(4), 378-400. Each c has just 8 bits, so that one fma gives r exactly.
"""

import math
import sys
from typing import NamedTuple

from diffsl_lab.codegen.maths.builder import (
    ConstantTable,
    Real,
    RealLike,
    add_exactly,
    bits_of,
    copysign,
    floor,
    fma,
    polynomial,
    require,
    sqrt,
    where,
)
from diffsl_lab.codegen.maths.constants import EXP_LIMIT, LN2, LOG10_E, LOG_TAIL, ROUNDER
from diffsl_lab.codegen.maths.exponential import exp_parts, far_exp

# The doubles from about √½ to √2 fall into 128 equal runs. 1 is in the middle of a run whose c is
# 1, so that nothing cancels where the logarithm is small.
_ROWS = 128
_ROW_SHIFT = 45
_ROW_OF_ONE = 75
_START = bits_of(1.0) - ((2 * _ROW_OF_ONE + 1) << (_ROW_SHIFT - 1))

# With leading parts on this grid, k·ln 2 - log c is exact.
_GRID = 2**42
_LN2_HIGH = round(LN2[0] * _GRID) / _GRID
_LN2_LOW = (LN2[0] - _LN2_HIGH) + LN2[1]

_HUGE = 1e150  # Squares below this one's are far from overflow.


def _table_rows() -> list[tuple[float, float, float]]:
    """Return c, and -log c in two parts, for each run."""
    one, rows = 2**100, []
    for row in range(_ROWS):
        steps = row - _ROW_OF_ONE
        middle = 1 + steps / (_ROWS if steps > 0 else 2 * _ROWS)
        n = round(256 / middle) if steps > 0 else 2 * round(128 / middle)  # c = n/256
        # -log c = 2 artanh(p/q), summed in integers so that every platform gets the same table.
        p, q = 256 - n, 256 + n
        logarithm = sum(2 * one * p**j // (j * q**j) for j in range(1, 32, 2))
        high = round(logarithm * _GRID / one)
        rows.append((n / 256, high / _GRID, (logarithm - high * one // _GRID) / one))
    return rows


_TABLE = ConstantTable("logarithm_table", 3, _table_rows)


class _Logarithm(NamedTuple):
    """A logarithm as `high` + `low` + (log(1 + r) - r)."""

    high: Real
    low: Real
    r: Real


def _reduce(x: Real, doublings: RealLike = 0.0) -> _Logarithm:
    """Reduce x·2^`doublings`, for a positive, normal, finite x."""
    bits = x.bits()
    offset = bits + (bits_of(1.0) - _START)  # Its exponent is k.
    c, log_high, log_low = x.function.look_up(_TABLE, (offset >> _ROW_SHIFT) & (_ROWS - 1))
    k = ((offset >> 52) ^ bits_of(ROUNDER)).real() - (ROUNDER + 1023 - doublings)
    r = fma(((offset & (2**52 - 1)) + _START).real(), c, -1.0)
    high, error = add_exactly(fma(k, _LN2_HIGH, log_high), r)
    return _Logarithm(high, error + fma(k, _LN2_LOW, log_low), r)


def _reduce_subnormal_too(x: Real) -> _Logarithm:
    is_tiny = x < sys.float_info.min
    return _reduce(where(is_tiny, x * 2.0**64, x), where(is_tiny, -64.0, 0.0))


def _log_parts(reduced: _Logarithm, correction: Real | None = None) -> tuple[Real, Real]:
    """Return two numbers whose sum is the logarithm plus `correction`, to 60 bits or so."""
    high, low, r = reduced
    if correction is not None:
        low = low + correction
    return high, fma(r * r, polynomial(r, (-0.5, *LOG_TAIL)), low)


def _log(reduced: _Logarithm, correction: Real | None = None) -> Real:
    high, low = _log_parts(reduced, correction)
    return high + low


def _log10(reduced: _Logarithm) -> Real:
    high, low = _log_parts(reduced)
    return fma(high, LOG10_E[0], fma(low, LOG10_E[0], high * LOG10_E[1]))


def _with_limits(x: Real, logarithm: RealLike) -> Real:
    """Return `logarithm` if x is positive and finite, and otherwise what any logarithm of x is."""
    beyond = where(x.equals(0.0), -math.inf, where(x > 0.0, x, math.nan))
    return where((x > 0.0) & (x < math.inf), logarithm, beyond)


def _require_normal(x: Real) -> None:
    smallest = bits_of(sys.float_info.min)
    require(x.bits() - smallest < bits_of(math.inf) - smallest)


def log(x: Real) -> Real:
    _require_normal(x)
    return _log(_reduce(x))


def rare_log(x: Real) -> Real:
    return _with_limits(x, _log(_reduce_subnormal_too(x)))


def log10(x: Real) -> Real:
    _require_normal(x)
    return _log10(_reduce(x))


def rare_log10(x: Real) -> Real:
    return _with_limits(x, _log10(_reduce_subnormal_too(x)))


def log1p(x: Real) -> Real:
    require((x > -1.0) & (x < math.inf))
    u, error = add_exactly(where(x > 1.0, x, 1.0), where(x < 1.0, x, 1.0))
    return copysign(_log(_reduce(u), error / u), x)


def rare_log1p(x: Real) -> Real:
    return _with_limits(x + 1.0, math.nan)


def _log_of_root_sum(large: Real, small: Real, root: Real, residual: Real) -> Real:
    """Return log(large + small), where one of them is `root` and should be √(root² + residual)."""
    u, error = add_exactly(large, small)
    twice = root + root
    return _log(_reduce(u), fma(twice, error, residual) / (twice * u))


def arcsinh(x: Real) -> Real:
    a = abs(x)
    require(a < _HUGE)
    root = sqrt(fma(a, a, 1.0))
    return copysign(_log_of_root_sum(root, a, root, fma(a, a, fma(-root, root, 1.0))), x)


def rare_arcsinh(x: Real) -> Real:
    return copysign(rare_arccosh(abs(x)), x)


def arccosh(x: Real) -> Real:
    require((x > 1.0) & (x < _HUGE))
    square = fma(x, x, -1.0)
    root = sqrt(square)
    return _log_of_root_sum(x, root, root, fma(-root, root, square))


def rare_arccosh(x: Real) -> Real:
    large = _with_limits(x, _log(_reduce(x, doublings=1.0)))
    return where(x > 1.0, large, where(x.equals(1.0), 0.0, math.nan))


def arctanh(x: Real) -> Real:
    a = abs(x)
    require(a < 1.0)
    above, above_error = add_exactly(1.0, a)
    below, below_error = add_exactly(1.0, -a)
    u = above / below
    residual = fma(-u, below_error, fma(-u, below, above) + above_error)
    # Below 1e-9 the function is x to the last bit, and the correction would rival the logarithm.
    return where(a < 1e-9, x, copysign(0.5 * _log(_reduce(u), residual / above), x))


def rare_arctanh(x: Real) -> Real:
    return where(abs(x).equals(1.0), x * math.inf, math.nan)


def _times(y: Real, reduced: _Logarithm) -> tuple[Real, Real]:
    """Return y times a logarithm, in two parts. It can reach 708, so that needs 66 bits."""
    first, low, r = reduced
    half = r * -0.5
    high = fma(half, r, first)
    low = fma(r * r * r, polynomial(r, LOG_TAIL), low + fma(half, r, first - high))
    product = y * high
    return product, fma(y, low, fma(y, high, -product))


def power(x: Real, y: Real) -> Real:
    """Return ±exp(y·log|x|)."""
    a = abs(x)
    rounded = y + ROUNDER
    is_integer = (rounded - ROUNDER).equals(y) & (abs(y) < 2.0**51)
    # An infinite base is caught here; one that is finite but too large, by the limit below.
    require(((x > sys.float_info.min) | ((x < -sys.float_info.min) & is_integer)) & (a < math.inf))
    product, correction = _times(y, _reduce(a))
    require(abs(product) < EXP_LIMIT)
    scale, p = exp_parts(product, correction)
    sign = (rounded.bits() << 63) & x.bits()  # Set if y is odd and x is negative.
    scale = (scale.bits() ^ sign).real()
    return fma(scale, p, scale)


def rare_power(x: Real, y: Real) -> Real:
    a, half = abs(x), y * 0.5
    product, correction = _times(y, _reduce_subnormal_too(a))
    is_finite = (a > 0.0) & (a < math.inf)
    size = far_exp(where(is_finite, product, y * _with_limits(a, 0.0)), correction)
    size = where(a.equals(1.0) | y.equals(0.0), 1.0, size)
    whole = where(floor(half) < half, copysign(size, x), size)
    return where(floor(y).equals(y), whole, where((x < 0.0) & is_finite, math.nan, size))
