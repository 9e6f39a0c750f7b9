"""Run sums over a banded matrix or a stencil along its diagonals: in vectors, without tables.

Each row adds the same terms in the same order, and -0.0 where it has none, so no bit changes. Rows
that do not fit, such as those at a boundary, keep a loop of their own.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from diffsl_lab.analysis.support import find, is_increasing
from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.kernels.builder import Builder, Value
from diffsl_lab.kernels.ir import Access, Buffer, Loop, make_loop
from diffsl_lab.kernels.shaping import flat_nest, listed, pack, summing_in_order
from diffsl_lab.limits import MAX_ENTRIES

_FEWEST_ROWS = 32
_MOST_INSTRUCTIONS = 200
# The share of a diagonal, and of the loop's points, that must be in use.
_LEAST_SHARE = 0.5


def along_diagonals(loops: Iterable[Loop]) -> list[Loop]:
    """Return loops that do what a whole program's `loops` do."""
    result: list[Loop] = []
    written: set[Buffer] = set()
    for loop in loops:
        # The rows between a loop's own may be set to zero only while they hold nothing else.
        store = loop.stores[0]
        may_fill = store.add or store.access.buffer not in written
        result += _split(loop, may_fill) if may_be_banded(loop) else [loop]
        written.update(store.access.buffer for store in loop.stores)
    return result


def may_be_banded(loop: Loop) -> bool:
    """Tell a plain sum along many rows that reads something variable through a table."""
    nest = loop.nest
    return (
        (nest.kept, len(nest.extents), len(loop.stores)) == (1, 2, 1)
        and not (nest.sums_in_lanes or loop.stores[0].each)
        and _FEWEST_ROWS <= nest.rows <= nest.points <= MAX_ENTRIES
        and any(a.table is not None and a.buffer.values is None for a in loop.loads())
    )


def _split(loop: Loop, may_fill: bool) -> list[Loop]:
    """Return a loop along the diagonals and one for the other rows; or `loop`, if that is better.

    A point's *shift* in an access is its position there less its row. A diagonal is the points
    that have the same shifts.
    """
    nest, store = loop.nest, loop.stores[0]
    at = {access: access.positions(nest) for access in loop.accesses()}
    rows, own_rows = at[store.access], loop.places()
    moving = [a for a in loop.loads() if a.buffer.values is None and any(a.strides)]

    # The first access with a table proposes the diagonals.
    leading = at[next(a for a in moving if a.table is not None)] - rows
    found, first, counts = np.unique(leading, return_index=True, return_counts=True)
    is_main = counts >= _LEAST_SHARE * nest.rows
    n_diagonals = int(is_main.sum())
    if not is_increasing(own_rows) or not 0 < n_diagonals * len(loop.body) <= _MOST_INSTRUCTIONS:
        return [loop]
    diagonal = find(found[is_main], leading)
    shifts = {access: (at[access] - rows)[first[is_main]] for access in moving}

    # In the rows from `low` to `high`, no diagonal reads beyond what the loop does.
    low = int(max(rows[0], *(at[a].min() - shifts[a].min() for a in moving)))
    high = int(min(rows[-1], *(at[a].max() - shifts[a].max() for a in moving))) + 1

    # A row fits if all its points lie on diagonals, and in their order.
    fits = (diagonal >= 0) & (rows >= low) & (rows < high)
    fits[1:] &= (rows[1:] != rows[:-1]) | (diagonal[1:] > diagonal[:-1])
    for access in moving:
        fits &= at[access] - rows == shifts[access][diagonal]
    fits = ~np.isin(rows, rows[~fits])
    pays = fits.sum() >= _LEAST_SHARE * max(nest.points, n_diagonals * (high - low))
    has_every_row = ((own_rows >= low) & (own_rows < high)).sum() == high - low
    if not (pays and (may_fill or has_every_row)):
        return [loop]

    body = _BandBody(loop, at, rows - low, fits, high - low)
    total, *others = (
        body.term(fits & (diagonal == n), {a: low + int(shifts[a][n]) for a in moving})
        for n in range(n_diagonals)
    )
    band = store._replace(
        access=Access(store.access.buffer, low, (1,)), value=sum(others, total).position
    )
    loops = [make_loop(flat_nest(high - low), total.builder.body, [band], loop.owner)]
    if count := int((~fits).sum()):
        rest = pack(loop.remap(lambda a: listed(a.buffer, at[a][~fits]), flat_nest(count)))
        loops.append(summing_in_order(rest))
    return loops


class _BandBody:
    """Writes the body of `loop` once for each diagonal, over `length` rows."""

    def __init__(
        self, loop: Loop, at: dict[Access, IntArray], rows: IntArray, fits: Mask, length: int
    ) -> None:
        self._loop, self._at, self._rows = loop, at, rows
        self._builder = Builder()
        self._columns: dict[bytes, Buffer] = {}
        # Adding -0.0 changes nothing. A row that is not ours must end as 0.0, unless we add to it.
        self._zeros = np.full(length, -0.0 if loop.stores[0].add else 0.0)
        self._zeros[rows[fits]] = -0.0

    def term(self, points: Mask, starts: dict[Access, int]) -> Value:
        """Return the term of the diagonal that has `points`, and whose accesses have `starts`."""
        rows = self._rows[points]

        def load(access: Access) -> Value:
            if access.buffer.values is not None:
                return self._column(rows, access.buffer.values[self._at[access][points]])
            if access in starts:
                return self._builder.load(Access(access.buffer, starts[access], (1,)))
            return self._builder.load(Access(access.buffer, access.offset, (0,)))

        value = self._builder.copy(self._loop.body, load)[self._loop.stores[0].value]
        if len(rows) == len(self._zeros):
            return value
        padding = self._load(rows, np.ones(len(rows)))
        return padding.call("eq", 0).select(padding, value)

    def _column(self, rows: IntArray, values: FloatArray) -> Value:
        if len(np.unique(values.view(np.int64))) == 1:
            return self._builder.number(values[0])
        return self._load(rows, values)

    def _load(self, rows: IntArray, values: FloatArray) -> Value:
        column = self._zeros.copy()
        column[rows] = values
        fresh = Buffer.constant(f"{self._loop.owner}.band", column)
        return self._builder.load(
            Access(self._columns.setdefault(column.tobytes(), fresh), 0, (1,))
        )
