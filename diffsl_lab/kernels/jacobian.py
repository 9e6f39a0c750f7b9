"""The sparse Jacobian: its pattern, worked out once, and loops that compute its entries.

Every entry of every buffer gets a sparse row, its derivative by the unknowns. A row is a sum of
earlier rows times partial derivatives, so each product to be taken can be listed beforehand.

A long row that is used many times would fill the matrix: `s { u_i } F_i { -u_i * s }` has n²
entries. Such an entry is *cut*: it becomes an extra unknown, with its row as an extra equation.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffsl_lab.analysis.support import expand_ranges, sorted_distinct
from diffsl_lab.arrays import IntArray
from diffsl_lab.kernels.builder import Builder
from diffsl_lab.kernels.ir import Access, Buffer, Instr, Loop, Store, make_loop
from diffsl_lab.kernels.partials import Linearisation, Term
from diffsl_lab.kernels.shaping import accumulate, assign, flat_nest, listed, pack_together
from diffsl_lab.kernels.sweeps import Tape

_COLUMN_BITS = 32  # A key is a row, shifted by this, and a column: so keys sort as CSR does.
# A row is worth cutting if that saves this factor in products, or if it is long and used at all.
_SAVING = 16
_LONG_ROW = 256
# Up to this many products, cuts must also shrink the matrix, which is factorised more often.
_AFFORDABLE_PRODUCTS = 4_000_000


class Jacobian(NamedTuple):
    """The pattern by rows, and the loops that write its entries to `values`.

    Beyond the result's rows and the seed's columns come those of `cuts` extra unknowns.
    """

    indptr: IntArray
    indices: IntArray
    cuts: int
    values: Buffer
    loops: list[Loop]


@dataclass
class _SparseRows:
    """The rows of one buffer's entries. An entry that is an unknown has that column instead."""

    indptr: IntArray
    columns: IntArray
    values: Buffer
    unknown: IntArray

    def lengths(self, entries: IntArray) -> IntArray:
        """Return how many products each entry brings to a user. An unknown brings none."""
        return np.where(
            self.unknown[entries] < 0, self.indptr[entries + 1] - self.indptr[entries], 0
        )


class _PlacedTerm(NamedTuple):
    """A term, with the entry that it writes and the one that it reads at each point."""

    term: Term
    loop: Loop
    targets: IntArray
    sources: IntArray


class _Products(NamedTuple):
    """A term's factor at `points`, times `entries` of the source's rows or 1, goes to `keys`."""

    use: _PlacedTerm
    points: IntArray
    entries: IntArray | None
    keys: IntArray


def differentiate(tape: Tape, seed: Buffer, unknowns: int, allow_cuts: bool) -> Jacobian:
    """Differentiate the last buffer of `tape` by the first `unknowns` entries of `seed`."""
    return _Accumulation(seed, unknowns, allow_cuts).run(tape)


class _Accumulation:
    """Works out the rows of one buffer after another."""

    def __init__(self, seed: Buffer, unknowns: int, allow_cuts: bool) -> None:
        columns = np.arange(seed.size)
        columns[unknowns:] = -1
        no_rows = np.zeros(seed.size + 1, np.int64)
        self._rows = {seed: _SparseRows(no_rows, columns[:0], Buffer("", 0), columns)}
        self._unknowns = self._columns = unknowns
        self._allow_cuts = allow_cuts
        self._cuts: list[tuple[_SparseRows, IntArray]] = []
        self._loops: list[Loop] = []

    def run(self, tape: Tape) -> Jacobian:
        for buffer, linearisations in tape.items():
            self._rows[buffer] = self._rows_of(buffer, linearisations)
        last = self._rows[next(reversed(tape))]
        lengths, indices = [np.diff(last.indptr)], [last.columns]
        for rows, cut in self._cuts:
            lengths.append(np.diff(rows.indptr)[cut])
            _, entries = expand_ranges(rows.indptr[cut], lengths[-1])
            indices.append(rows.columns[entries])
            places = last.values.size + np.arange(len(entries))
            last.values.size += len(entries)
            load = Instr("load", (), listed(rows.values, entries))
            self._loops.append(assign(last.values, places, load, rows.values.name.split(".")[0]))
        indptr = np.concatenate([[0], np.cumsum(np.concatenate(lengths))])
        cuts = self._columns - self._unknowns
        return Jacobian(indptr, np.concatenate(indices), cuts, last.values, self._loops)

    def _rows_of(self, buffer: Buffer, linearisations: list[Linearisation]) -> _SparseRows:
        uses = []
        for loop, terms in linearisations:
            targets = loop.stores[0].access.positions(loop.nest) if terms else np.zeros(0, int)
            uses += [
                _PlacedTerm(term, loop, targets, term.source.positions(loop.nest)) for term in terms
            ]
        if self._allow_cuts:
            self._cut(buffer, uses)
        products = [each for use in uses for each in self._expand(use)]
        keys = sorted_distinct(np.concatenate([np.zeros(0, np.int64), *(p.keys for p in products)]))
        values = Buffer(f"{buffer.name}.jacobian", len(keys))
        loops = (self._loop(p, listed(values, np.searchsorted(keys, p.keys))) for p in products)
        self._loops += accumulate(values, pack_together(loops))
        indptr = np.zeros(buffer.size + 1, np.int64)
        np.cumsum(np.bincount(keys >> _COLUMN_BITS, minlength=buffer.size), out=indptr[1:])
        return _SparseRows(
            indptr, keys & ((1 << _COLUMN_BITS) - 1), values, np.full(buffer.size, -1)
        )

    def _cut(self, buffer: Buffer, uses: list[_PlacedTerm]) -> None:
        """Make unknowns of those entries that `buffer` reads whose rows would fill it."""
        sources: dict[Buffer, list[IntArray]] = {}
        for use in uses:
            sources.setdefault(use.term.source.buffer, []).append(use.sources)
        for source, positions in sources.items():
            rows = self._rows[source]
            if len(rows.columns) <= _SAVING:
                continue
            every_use = np.concatenate(positions)
            entries, used = np.unique(
                every_use[rows.lengths(every_use) > _SAVING], return_counts=True
            )
            length = rows.lengths(entries)
            is_long = (length > _LONG_ROW) & (used > 2)
            chosen = is_long | (length * used > _SAVING * (length + used))
            cut = entries[chosen]
            products, kept = (length * used)[chosen].sum(), (length + used)[chosen].sum()
            fill = min(products, buffer.size * self._columns)
            if len(cut) and (products > _AFFORDABLE_PRODUCTS or fill > 4 * kept):
                rows.unknown[cut] = self._columns + np.arange(len(cut))
                self._columns += len(cut)
                self._cuts.append((rows, cut))

    def _expand(self, use: _PlacedTerm) -> list[_Products]:
        """List a term's products: first with unknowns, and then with the entries of rows."""
        rows = self._rows[use.term.source.buffer]
        found = []
        unknown = rows.unknown[use.sources]
        if len(points := np.flatnonzero(unknown >= 0)):
            keys = use.targets[points] << _COLUMN_BITS | unknown[points]
            found.append(_Products(use, points, None, keys))
        if len(points) < len(unknown):
            points, entries = expand_ranges(rows.indptr[use.sources], rows.lengths(use.sources))
            if len(points):
                keys = use.targets[points] << _COLUMN_BITS | rows.columns[entries]
                found.append(_Products(use, points, entries, keys))
        return found

    def _loop(self, products: _Products, target: Access) -> Loop:
        term, loop = products.use.term, products.use.loop
        builder = Builder()
        builder.span = term.span
        data = term.factor.data if term.factor else None
        factor = None
        if isinstance(data, Access):
            factor = listed(data.buffer, data.positions(loop.nest)[products.points])
        if products.entries is not None:
            row = builder.load(listed(self._rows[term.source.buffer].values, products.entries))
            value = term.times(row, factor)
        elif term.factor:
            value = builder.emit(term.factor.op, data=factor or data)
        else:
            value = builder.const(1)
        store = Store(target, (-value if term.negative else value).position)
        return make_loop(flat_nest(len(products.points)), builder.body, [store], loop.owner)
