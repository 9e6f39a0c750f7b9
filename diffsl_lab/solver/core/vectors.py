"""Vector arithmetic, and running a pass over a column on one thread or many."""

from collections.abc import Callable

from diffsl_lab.native import (
    LANES,
    Address,
    Floats,
    address_of,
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
from diffsl_lab.solver.core.state import LARGE, SENS, WIDTH, Run
from diffsl_lab.threads import run_parallel

BLOCK = 512
_MANTISSA = float(2**52)

Pass = Callable[[Address, int, int, Floats], None]
"""Given a run, works on the entries `lo` to `hi`, and may write two sums."""


@native(inline=True)
def stride_of(s: Run) -> int:
    return WIDTH.value or s.stride


@native(inline=True)
def columns_of(s: Run) -> int:
    return s.columns if SENS.value else 1


@native(inline=True)
def offset_of(s: Run) -> int:
    """Return where the column that a pass works on starts."""
    return s.column * stride_of(s) if SENS.value else 0


@native(inline=True)
def run_pass(s: Run, task: Pass, extent: int) -> tuple[float, float]:
    """Run a pass over `extent` entries and return its sums, which no thread count changes."""
    sums = Floats.zeros(2)
    if LARGE.value:
        s.task, s.extent = task, extent
        _share(s, sums)
    else:
        task(address_of(s), 0, extent, sums)
    return sums[0], sums[1]


@native(inline=False)
def _share(s: Run, sums: Floats) -> None:
    blocks = (s.extent + BLOCK - 1) // BLOCK
    run_parallel(s.team, _run_blocks, address_of(s), Address(0), blocks)
    for block in range(blocks):
        sums[0] += s.partial_sums[2 * block]
        sums[1] += s.partial_sums[2 * block + 1]


@native
def _run_blocks(run: Address, unused: Address, first: int, last: int) -> None:
    s = Run.at(run)
    for block in range(first, last):
        lo = block * BLOCK
        s.task(run, lo, min(lo + BLOCK, s.extent), s.partial_sums[2 * block :])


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
def norm(s: Run, x: Floats, weights: Floats) -> float:
    """Return the weighted root mean square of one column."""
    squares = splat(0.0)
    for i in range(0, s.stride, LANES):
        scaled = x.load(i) * weights.load(i)
        squares = fma(scaled, scaled, squares)
    return sqrt(total(squares) / s.n)


@native
def all_finite(s: Run, x: Floats) -> bool:
    return isfinite(dot(x, s.zeros, s.stride))


@native(inline=True)
def rough_log2(x: float) -> float:
    """Return log2(x) to within 0.05, from its bits. Step control needs no better."""
    return fma(float(float_to_bits(abs(x))), 1.0 / _MANTISSA, -1022.957)


@native(inline=True)
def rough_exp2(x: float) -> float:
    """Return 2**x to within 0.3%, for moderate x."""
    part = x - floor(x)
    return bits_to_float(int(fma(0.344 * part, part - 1.0, x + 1023.0) * _MANTISSA))


@native(inline=True)
def rough_reciprocal_root(x: float) -> float:
    """Return 1 / sqrt(x) to within 9%, by halving the exponent."""
    return bits_to_float((3 * 1023 << 51) - (float_to_bits(abs(x)) >> 1))
