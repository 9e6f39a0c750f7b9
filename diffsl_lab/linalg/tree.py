"""Where elimination fills in, found without arithmetic.

A *node* is a run of pivots that are eliminated together, and its *border* is the later pivots that
it updates. Its parent holds the first of those. A pivot borders on just the nodes that lie on the
paths up to it from its earlier neighbours: Liu (1986), "A compact row storage scheme for Cholesky
factors using elimination trees", ACM Trans. Math. Softw. 12(2), 127-148.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.linalg.pattern import Indices, Pattern, narrow, offsets
from diffsl_lab.native import Int32s, Record, build, native


class EliminationTree(NamedTuple):
    """The elimination tree of single pivots."""

    parent: NDArray[np.int32]
    """-1 for a root."""
    border: NDArray[np.int32]
    """How many entries each column of L has below the diagonal."""
    height: NDArray[np.int32]
    """Pivots of equal height are independent."""
    widest: NDArray[np.int32]
    """The largest border in each subtree."""

    def work(self) -> float:
        """Return the number of multiplications in a factorisation."""
        return float(np.square(self.border, dtype=float).sum())


class _Walk(Record):
    size: int
    indptr: Int32s
    indices: Int32s
    sequence: Int32s
    node_of: Int32s
    parent: Int32s
    visited_by: Int32s
    cursor: Int32s
    listing: bool
    borders: Int32s


def elimination_tree(earlier: Pattern) -> EliminationTree:
    """Return the tree, given the earlier neighbours of each pivot."""
    steps = np.arange(earlier.size, dtype=np.int32)
    border, height, widest = np.zeros((3, earlier.size), np.int32)
    parent = _walk(earlier, steps, steps, border)
    summarise = build(_summarise, level=earlier.compile_level())
    summarise(earlier.size, Int32s(parent), Int32s(border), Int32s(height), Int32s(widest))
    return EliminationTree(parent, border, height, widest)


def list_borders(earlier: Pattern, sequence: Indices, node_of: Indices) -> Pattern:
    """Return each node's border, as positions in `sequence`.

    `sequence` reorders the pivots, keeping each before its parent and each node's together.
    """
    sequence, node_of = narrow(sequence), narrow(node_of)
    lengths = np.zeros(node_of.max() + 1, np.int32)
    _walk(earlier, sequence, node_of, lengths)
    starts = narrow(offsets(lengths))
    borders = np.empty(starts[-1], np.int32)
    _walk(earlier, sequence, node_of, starts[:-1].copy(), borders)
    return Pattern(len(lengths), starts, borders)


def _walk(
    earlier: Pattern,
    sequence: NDArray[np.int32],
    node_of: NDArray[np.int32],
    cursor: NDArray[np.int32],
    borders: NDArray[np.int32] | None = None,
) -> NDArray[np.int32]:
    """Advance each node's cursor over its border, writing that if asked. Return the parents."""
    parent = np.full(len(cursor), -1, np.int32)
    walk = _Walk(
        size=earlier.size,
        indptr=earlier.indptr,
        indices=earlier.indices,
        sequence=sequence,
        node_of=node_of,
        parent=parent,
        visited_by=parent.copy(),
        cursor=cursor,
    )
    if borders is not None:
        walk.listing, walk.borders = True, Int32s(borders)
    build(_follow_paths, level=earlier.compile_level())(walk)
    return parent


@native(rolled=True)
def _follow_paths(walk: _Walk) -> None:
    parent, visited_by, cursor = walk.parent, walk.visited_by, walk.cursor
    for position in range(walk.size):
        pivot = walk.sequence[position]
        visited_by[walk.node_of[pivot]] = position
        for entry in range(walk.indptr[pivot], walk.indptr[pivot + 1]):
            node = walk.node_of[walk.indices[entry]]
            while visited_by[node] != position:
                visited_by[node] = position
                if walk.listing:
                    walk.borders[cursor[node]] = position
                cursor[node] += 1
                if parent[node] < 0:
                    parent[node] = walk.node_of[pivot]
                node = parent[node]


@native(rolled=True)
def _summarise(size: int, parent: Int32s, border: Int32s, height: Int32s, widest: Int32s) -> None:
    for node in range(size):
        widest[node] = max(widest[node], border[node])
        above = parent[node]
        if above >= 0:
            height[above] = max(height[above], height[node] + 1)
            widest[above] = max(widest[above], widest[node])
