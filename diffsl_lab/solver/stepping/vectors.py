"""Vector arithmetic, and rough functions for step control."""

from diffsl_lab.native import (
    LANES,
    Floats,
    bits_to_float,
    float_to_bits,
    floor,
    fma,
    isfinite,
    native,
    splat,
    sqrt,
    total,
)
from diffsl_lab.solver.sizes import Sizes

_MANTISSA = float(2**52)


@native(inline=False, disjoint=True)
def copy(target: Floats, source: Floats, length: int) -> None:
    for i in range(length):
        target[i] = source[i]


@native(inline=False)
def fill(target: Floats, value: float, length: int) -> None:
    for i in range(length):
        target[i] = value


@native(inline=False)
def combine(target: Floats, base: Floats, factor: float, change: Floats, padded: int) -> None:
    """Set `target` to `base + factor * change`."""
    for i in range(0, padded, LANES):
        target.store(i, fma(factor, change.load(i), base.load(i)))


@native(inline=False)
def dot(a: Floats, b: Floats, padded: int) -> float:
    product = splat(0.0)
    for i in range(0, padded, LANES):
        product = fma(a.load(i), b.load(i), product)
    return total(product)


@native(inline=False)
def norm(sizes: Sizes, x: Floats, weights: Floats) -> float:
    """Return the weighted root mean square of one column."""
    squares = splat(0.0)
    for i in range(0, sizes.stride, LANES):
        scaled = x.load(i) * weights.load(i)
        squares = fma(scaled, scaled, squares)
    return sqrt(total(squares) / sizes.n)


@native(inline=False)
def all_finite(x: Floats, padded: int) -> bool:
    """Zero times infinity is NaN, and a NaN stays in the sum."""
    product = splat(0.0)
    for i in range(0, padded, LANES):
        product = fma(x.load(i), 0.0, product)
    return isfinite(total(product))


@native(inline=True)
def rough_log2(x: float) -> float:
    """Return log2(x) to within 0.05, from its bits. Step control needs no better."""
    return fma(float(float_to_bits(abs(x))), 1.0 / _MANTISSA, -1022.957)


@native(inline=True)
def rough_exp2(x: float) -> float:
    """Return 2**x to within 0.3%, for moderate x: an exponent's bits, times a parabola."""
    whole = floor(x)
    part, power = x - whole, bits_to_float(float_to_bits(whole + (_MANTISSA + 1023.0)) << 52)
    return power * (fma(0.344 * part, part - 1.0, x + 1023.0) - (whole + 1022.0))


@native(inline=True)
def rough_reciprocal_root(x: float) -> float:
    """Return 1 / sqrt(x) to within 9%, by halving the exponent."""
    return bits_to_float((3 * 1023 << 51) - (float_to_bits(abs(x)) >> 1))
