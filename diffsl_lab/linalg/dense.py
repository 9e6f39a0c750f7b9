"""Small dense systems, in native code that callers inline.

The matrix is inverted outright, by Gauss-Jordan elimination with partial pivoting. That is three
times the arithmetic of LU, but all in whole SIMD rows, and each solve is then one matrix-vector
product with none of the serial dependencies of substitution.

A matrix is stored by columns, `pitch` apart. `pitch` is a multiple of `LANES`, and the padding of
matrices and vectors is zero.
"""

import math

from diffsl_lab.native import LANES, Floats, Ints, fma, native, splat, total

LARGEST = 32


@native(inline=True, rolled=True)
def invert(a: Floats, size: int, pitch: int, pivots: Ints, unit: Floats) -> bool:
    """Invert `a` in place; False means that it is singular or not finite.

    `unit` holds `2 * LARGEST` zeros, but for a 1 at position `LARGEST`.
    """
    for k in range(size):
        best, largest = k, abs(a[k * pitch + k])
        for j in range(k + 1, size):
            largest = max(largest, abs(a[j * pitch + k]))
        while abs(a[best * pitch + k]) < largest:  # Unlike a selection, this can be predicted.
            best += 1
        pivot = a[best * pitch + k]
        if not 0.0 < abs(pivot) < math.inf:
            return False
        pivots[k] = best
        _eliminate(a, size, pitch, k, best, 1.0 / pivot, unit[LARGEST - k :])
    for k in reversed(range(size)):
        if pivots[k] != k:
            for j in range(0, size * pitch, pitch):
                a[j + k], a[j + pivots[k]] = a[j + pivots[k]], a[j + k]
    return True


@native(inline=True, rolled=True)
def _eliminate(
    a: Floats, size: int, pitch: int, k: int, best: int, reciprocal: float, unit: Floats
) -> None:
    """Swap column `best` to `k`, and clear row `k` of the others. `unit` is 1 at `k` alone."""
    column, mask = Floats.zeros(LARGEST), Floats.zeros(LARGEST)  # Registers, if `pitch` is known.
    for i in range(0, pitch, LANES):
        mask.store(i, 1.0 - unit.load(i))
        column.store(i, fma(a.load(best * pitch + i), mask.load(i), unit.load(i)) * reciprocal)
        a.store(best * pitch + i, a.load(k * pitch + i))
    for j in range(0, size * pitch, pitch):
        factor = a[j + k]
        if factor != 0.0:
            for i in range(0, pitch, LANES):
                a.store(j + i, fma(-factor, column.load(i), a.load(j + i) * mask.load(i)))
    for i in range(0, pitch, LANES):
        a.store(k * pitch + i, column.load(i))


@native(inline=True)
def multiply(a: Floats, pitch: int, b: Floats, x: Floats) -> None:
    """Set `x` to `a` times `b`."""
    for i in range(0, pitch, LANES):
        even = odd = splat(0.0)
        for j in range(0, pitch, 2):
            even = fma(a.load(j * pitch + i), b[j], even)
            odd = fma(a.load((j + 1) * pitch + i), b[j + 1], odd)
        x.store(i, even + odd)


@native
def multiply_transposed(a: Floats, pitch: int, b: Floats, x: Floats) -> None:
    """Set `x` to the transpose of `a` times `b`."""
    for j in range(pitch):
        product = splat(0.0)
        for i in range(0, pitch, LANES):
            product = fma(a.load(j * pitch + i), b.load(i), product)
        x[j] = total(product)
