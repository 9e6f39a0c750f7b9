"""Eliminate supernodes with dense kernels on 4 x 4 tiles. See `layout` for the storage.

Within a panel each strip is brought up to date by those to its left. A finished panel then
subtracts its product from later panels at once, strip by strip.
"""

from __future__ import annotations

from diffsl_lab.linalg.grouping import WIDEST_SUPERNODE
from diffsl_lab.linalg.layout import TILE, FactorLayout
from diffsl_lab.native import LANES, Floats, Lanes, fma, native, splat, total

_PACKED = WIDEST_SUPERNODE + 2 * LANES * WIDEST_SUPERNODE  # The pivots, and two rows of tiles.


SCRATCH_LENGTH = f"{_PACKED} + {2 * LANES} * longest_front"
"""How many floats the functions here need as `scratch`, in the fields of a `FactorLayout`."""


@native(inline=True)
def _shape(layout: FactorLayout, supernode: int) -> tuple[int, int]:
    """Return how many tiles a panel is across and down."""
    starts = layout.front_start[layout.singles + supernode :]
    return layout.width[supernode] // LANES, (starts[1] - starts[0]) // LANES


@native(inline=False, rolled=True)
def factor_supernode(
    layout: FactorLayout, supernode: int, lower: Floats, upper: Floats, scratch: Floats
) -> None:
    across, down = _shape(layout, supernode)
    start = layout.panel_start[supernode]
    left, above = lower[start:], upper[start:]
    stride = LANES * down
    for_lower = scratch[_PACKED:]
    for_upper = for_lower[LANES * stride :]
    strip = 0
    for column in range(down):
        _multiply(left, above, min(column, across), column, down, scratch, for_lower, for_upper)
        if column < across:
            count = down - column
            _factor_tile(left[strip:], above[strip:], for_lower, for_upper, stride)
            for lane in range(LANES):
                scratch[LANES * column + lane] = 1.0 / left[strip + (LANES + 1) * lane]
            _finish_strip(left[strip:], above[strip:], left[strip:], for_lower, stride, count)
            _finish_strip(above[strip:], left[strip:], left[strip:], for_upper, stride, count)
            strip += TILE * count
        else:
            first = LANES * (column - across)
            _scatter(layout, supernode, first, for_lower, for_upper, stride, lower, upper)


@native(inline=False, rolled=True)
def _multiply(
    left: Floats,
    above: Floats,
    strips: int,
    top: int,
    down: int,
    pivots: Floats,
    for_lower: Floats,
    for_upper: Floats,
) -> None:
    """Multiply each factor's first strips, from tile `top` down, by D and that row of the other.

    Each product is 4 whole columns. Making both at once gives enough independent sums to keep the
    arithmetic units busy.
    """
    packed, at = pivots[WIDEST_SUPERNODE:], TILE * top
    for k in range(strips):
        for lane in range(LANES):
            pivot, to = pivots[LANES * k + lane], packed[2 * (TILE * k + LANES * lane) :]
            to.store(0, above.load(at + LANES * lane) * pivot)
            to.store(LANES, left.load(at + LANES * lane) * pivot)
        at += TILE * (down - k - 1)
    for tile in range(top, down):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
        at = TILE * tile
        for k in range(strips):
            for lane in range(0, TILE, LANES):
                a, b = left.load(at + lane), above.load(at + lane)
                by = packed[2 * (TILE * k + lane) :]
                a0, b0 = fma(a, by[0], a0), fma(b, by[4], b0)
                a1, b1 = fma(a, by[1], a1), fma(b, by[5], b1)
                a2, b2 = fma(a, by[2], a2), fma(b, by[6], b2)
                a3, b3 = fma(a, by[3], a3), fma(b, by[7], b3)
            at += TILE * (down - k - 1)
        _store_rows(for_lower[LANES * (tile - top) :], LANES * down, a0, a1, a2, a3)
        _store_rows(for_upper[LANES * (tile - top) :], LANES * down, b0, b1, b2, b3)


@native(inline=True)
def _store_rows(to: Floats, stride: int, c0: Lanes, c1: Lanes, c2: Lanes, c3: Lanes) -> None:
    to.store(0, c0)
    to.store(stride, c1)
    to.store(2 * stride, c2)
    to.store(3 * stride, c3)


@native(inline=False, rolled=True)
def _factor_tile(
    lower: Floats, upper: Floats, for_lower: Floats, for_upper: Floats, stride: int
) -> None:
    """Subtract the products from a diagonal tile, and factorise it."""
    for j in range(LANES):
        for i in range(j, LANES):
            left = lower[LANES * j + i] - for_lower[stride * j + i]
            above = upper[LANES * j + i] - for_upper[stride * j + i]
            lower[LANES * j + i], upper[LANES * j + i] = left, above
    for k in range(LANES):
        column, row = lower[LANES * k :], upper[LANES * k :]
        reciprocal = 1.0 / column[k]
        column[k] = reciprocal
        for j in range(k + 1, LANES):
            for i in range(j, LANES):
                at = LANES * j + i
                lower[at] = fma(-column[i], row[j] * reciprocal, lower[at])
                upper[at] = fma(-row[i], column[j] * reciprocal, upper[at])
            column[j] *= reciprocal
            row[j] *= reciprocal


@native(inline=False, rolled=True)
def _finish_strip(
    strip: Floats, mirror: Floats, lower: Floats, product: Floats, stride: int, count: int
) -> None:
    """Subtract the product from the tiles below a factorised one, and divide them by it."""
    m01, m02, m03, m12, m13, m23 = mirror[1], mirror[2], mirror[3], mirror[6], mirror[7], mirror[11]
    r0, r1, r2, r3 = lower[0], lower[5], lower[10], lower[15]
    for i in range(1, count):
        tile, less = strip[TILE * i :], product[LANES * i :]
        c0 = tile.load(0) - less.load(0)
        c1 = fma(c0, -m01, tile.load(4) - less.load(stride))
        c2 = fma(c1, -m12, fma(c0, -m02, tile.load(8) - less.load(2 * stride)))
        c3 = fma(c1, -m13, fma(c0, -m03, tile.load(12) - less.load(3 * stride)))
        c0, c1, c2, c3 = c0 * r0, c1 * r1, c2 * r2, fma(c2, -m23, c3) * r3
        _store_rows(tile, LANES, c0, c1, c2, c3)


@native(inline=False, rolled=True)
def _scatter(
    layout: FactorLayout,
    supernode: int,
    first: int,
    for_lower: Floats,
    for_upper: Floats,
    stride: int,
    lower: Floats,
    upper: Floats,
) -> None:
    """Subtract the products for 4 members of the border from the panels that own them."""
    start = layout.border_start[supernode]
    border = layout.border_start[supernode + 1] - start
    for b in range(first, min(first + LANES, border)):
        column, rows = layout.column_position[start + b], layout.column_rows[start + b]
        source = stride * (b - first) - first
        for a in range(b, border):
            target = column + layout.row_offsets[rows + a]
            lower[target] -= for_lower[source + a]
            upper[target] -= for_upper[source + a]


@native(inline=False, rolled=True)
def forward_supernodes(
    layout: FactorLayout, factor: Floats, lower: Floats, x: Floats, scratch: Floats
) -> None:
    """Solve with one triangular factor, and with the diagonal, which `lower` holds."""
    for supernode in range(layout.nodes - layout.singles):
        across, down = _shape(layout, supernode)
        front = layout.fronts[layout.front_start[layout.singles + supernode] :]
        own, at = x[front[0] :], layout.panel_start[supernode]
        for i in range(down):
            scratch.store(LANES * i, own.load(LANES * i) if i < across else splat(0.0))
        for k in range(across):
            tile, known, out = factor[at:], scratch[LANES * k :], own[LANES * k :]
            x0 = known[0]
            x1 = fma(-tile[1], x0, known[1])
            x2 = fma(-tile[6], x1, fma(-tile[2], x0, known[2]))
            x3 = fma(-tile[11], x2, fma(-tile[7], x1, fma(-tile[3], x0, known[3])))
            out[0], out[1] = x0 * lower[at], x1 * lower[at + 5]
            out[2], out[3] = x2 * lower[at + 10], x3 * lower[at + 15]
            for i in range(1, down - k):
                tile = factor[at + TILE * i :]
                rest = fma(tile.load(4), -x1, fma(tile.load(0), -x0, known.load(LANES * i)))
                known.store(LANES * i, fma(tile.load(12), -x3, fma(tile.load(8), -x2, rest)))
            at += TILE * (down - k)
        for i in range(across, down):
            for lane in range(LANES):
                x[front[LANES * i + lane]] += scratch[LANES * i + lane]


@native(inline=False, rolled=True)
def backward_supernodes(layout: FactorLayout, factor: Floats, x: Floats, scratch: Floats) -> None:
    """Solve with the transpose of one triangular factor."""
    for supernode in reversed(range(layout.nodes - layout.singles)):
        across, down = _shape(layout, supernode)
        front = layout.fronts[layout.front_start[layout.singles + supernode] :]
        own, at = x[front[0] :], layout.panel_start[supernode + 1]
        for i in range(across, down):
            for lane in range(LANES):
                scratch[LANES * i + lane] = x[front[LANES * i + lane]]
        for k in reversed(range(across)):
            at -= TILE * (down - k)
            known, out = scratch[LANES * k :], own[LANES * k :]
            s0 = s1 = s2 = s3 = splat(0.0)
            for i in reversed(range(1, down - k)):
                tile, part = factor[at + TILE * i :], known.load(LANES * i)
                s0, s1 = fma(tile.load(0), part, s0), fma(tile.load(4), part, s1)
                s2, s3 = fma(tile.load(8), part, s2), fma(tile.load(12), part, s3)
            tile = factor[at:]
            x3 = out[3] - total(s3)
            x2 = fma(-tile[11], x3, out[2] - total(s2))
            x1 = fma(-tile[6], x2, fma(-tile[7], x3, out[1] - total(s1)))
            x0 = fma(-tile[1], x1, fma(-tile[2], x2, fma(-tile[3], x3, out[0] - total(s0))))
            known[0], known[1], known[2], known[3] = x0, x1, x2, x3
            out[0], out[1], out[2], out[3] = x0, x1, x2, x3
