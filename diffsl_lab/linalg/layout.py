"""Lay out the factors A = L D U in memory, and tabulate where every update lands.

L and the transpose of U have the same shape, so one set of tables serves both, and a transposed
solve only swaps them. Each is an array of panels, one per node. D's reciprocal replaces the
diagonal of L.

The unknowns are numbered by *slot*, in the order of elimination. A node's *front* lists its own
slots and then its border's. A single pivot's panel is one number per slot of its front. A
supernode's slots and border are each padded to a multiple of 4, with pivots of 1 and with a spare
slot. Its panel is *strips* of 4 columns; a strip is 4 x 4 *tiles* from the diagonal down; and a
tile is stored by columns.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.arrays import IntArray
from diffsl_lab.linalg.grouping import Grouping
from diffsl_lab.linalg.ordering import Ordering
from diffsl_lab.linalg.pattern import Indices, Pattern, inverse, narrow, offsets, ranges
from diffsl_lab.linalg.tree import list_borders
from diffsl_lab.native import LANES, Int32s, Record

TILE = LANES * LANES


class FactorLayout(Record):
    """The tables. Positions count from the start of L, which U's transpose follows."""

    size: int
    slots: int
    """Not counting the spare one, which comes last."""
    half: int
    """The length of L."""
    singles: int
    nodes: int
    longest_front: int
    row_slot: Int32s
    column_slot: Int32s
    entries: int
    entry_position: Int32s
    diagonal_position: Int32s
    """By slot."""
    paddings: int
    padding_position: Int32s
    front_start: Int32s
    """For a single pivot, this is where its panel starts too."""
    fronts: Int32s
    single_targets: Int32s
    """The position (a, b) for each single pivot, each a in its border, and each b up to a."""
    # The rest is for supernodes, which are numbered from 0 here.
    width: Int32s
    """Padded."""
    panel_start: Int32s
    border_start: Int32s
    """Where its unpadded border starts in the next two tables."""
    column_position: Int32s
    column_rows: Int32s
    row_offsets: Int32s
    """Border members a >= b meet at `column_position[b] + row_offsets[column_rows[b] + a]`."""


def lay_out(pattern: Pattern, ordering: Ordering, grouping: Grouping) -> FactorLayout:
    panels = _Panels(ordering.earlier, grouping)
    slot = panels.slot_at[inverse(grouping.sequence)]
    row_slot, column_slot = slot[inverse(ordering.rows)], slot[inverse(ordering.columns)]
    rows, columns = row_slot[pattern.rows()], column_slot[pattern.indices]
    entry_position = panels.position(np.maximum(rows, columns), np.minimum(rows, columns))
    half = int(panels.start[-1])
    if len(grouping.widths):
        half += -half % TILE  # Aligns the tiles of U as those of L are.
    entry_position[rows < columns] += half
    diagonal_position = panels.diagonal_positions()
    padding_position = np.delete(diagonal_position, slot)
    tables = {
        "row_slot": row_slot,
        "column_slot": column_slot,
        "entry_position": entry_position,
        "diagonal_position": diagonal_position,
        "padding_position": padding_position,
        "front_start": panels.front_start,
        "fronts": panels.fronts,
        "single_targets": panels.single_targets(),
        **panels.supernode_tables(),
    }
    return FactorLayout(
        size=pattern.size,
        slots=panels.slots,
        half=half,
        singles=grouping.singles,
        nodes=len(panels.width),
        longest_front=int(panels.length.max()),
        entries=len(entry_position),
        paddings=len(padding_position),
        **{name: narrow(table) for name, table in tables.items()},
    )


class _Panels:
    """The shapes and places of all the nodes' panels."""

    def __init__(self, earlier: Pattern, grouping: Grouping) -> None:
        self.singles = grouping.singles
        pivots = np.concatenate([np.ones(self.singles, np.int64), grouping.widths])
        nodes = np.arange(len(pivots))
        node_of = np.repeat(nodes, pivots)[inverse(grouping.sequence)]
        self.borders = list_borders(earlier, grouping.sequence, node_of)
        self.border = np.diff(self.borders.indptr)
        self.width = self._padded(pivots)
        self.length = self.width + self._padded(self.border)
        self.first_slot = offsets(self.width)
        self.slots = int(self.first_slot[-1])
        self.slot_at = ranges(self.first_slot[:-1], pivots)
        self.node_at = np.repeat(nodes, self.width)
        tiled = self.width * self.length - self.width * (self.width - LANES) // 2
        self.start = narrow(offsets(np.where(nodes < self.singles, self.length, tiled)))
        self.front_start = offsets(self.length)
        self.border_first = self.front_start[:-1] + self.width
        self.fronts = np.full(self.front_start[-1], self.slots)
        self.fronts[ranges(self.front_start[:-1], self.width)] = np.arange(self.slots)
        self.fronts[ranges(self.border_first, self.border)] = self.slot_at[self.borders.indices]
        self._keys = np.repeat(nodes, self.length) << 32 | self.fronts
        self._column_position = self._column_positions()

    def _padded(self, counts: Indices) -> IntArray:
        padded = counts.astype(np.int64)
        padded[self.singles :] += -padded[self.singles :] % LANES
        return padded

    def _column_positions(self) -> IntArray:
        """Return where each slot's column would start, were it stored from the front's top."""
        strip, lane = np.divmod(np.arange(self.slots) - self.first_slot[self.node_at], LANES)
        tiles = strip * (self.length[self.node_at] // LANES) - strip * (strip + 1) // 2
        positions: IntArray = self.start[self.node_at] + TILE * tiles + LANES * lane
        return positions

    def _row_offset(self, rows: Indices, columns: Indices) -> IntArray:
        node = self.node_at[columns]
        place = np.searchsorted(self._keys, node << 32 | rows) - self.front_start[node]
        return np.where(node < self.singles, place, place + (TILE - LANES) * (place // LANES))

    def position(self, rows: Indices, columns: Indices) -> IntArray:
        """Locate entries of L, given as slots."""
        return self._column_position[columns] + self._row_offset(rows, columns)

    def diagonal_positions(self) -> IntArray:
        slots = np.arange(self.slots)
        return self.position(slots, slots)

    def single_targets(self) -> NDArray[np.int32]:
        batch = 1 << 14  # Bounds the temporary arrays.
        targets = [np.zeros(0, np.int32)]
        for begin in range(0, self.singles, batch):
            nodes = slice(begin, min(begin + batch, self.singles))
            first, border = self.border_first[nodes], self.border[nodes]
            a, first = ranges(first, border), np.repeat(first, border)
            a, b = np.repeat(a, a - first + 1), ranges(first, a - first + 1)
            targets.append(narrow(self.position(self.fronts[a], self.fronts[b])))
        return np.concatenate(targets)

    def supernode_tables(self) -> dict[str, Indices]:
        first, border = self.border_first[self.singles :], self.border[self.singles :]
        members = ranges(first, border)
        rank, columns = members - np.repeat(first, border), self.fronts[members]
        # Columns that belong to one node have the same rows, so they share their offsets.
        leads = (rank == 0) | (np.diff(self.node_at[columns], prepend=-1) != 0)
        below = (np.repeat(border, border) - rank)[leads]
        rows = self.fronts[ranges(members[leads], below)]
        return {
            "width": self.width[self.singles :],
            "panel_start": self.start[self.singles :],
            "border_start": offsets(border),
            "column_position": self._column_position[columns],
            "column_rows": (offsets(below)[:-1] - rank[leads])[np.cumsum(leads) - 1],
            "row_offsets": self._row_offset(rows, np.repeat(columns[leads], below)),
        }
