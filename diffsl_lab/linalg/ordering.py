"""Choose the pivots from the pattern alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.linalg.matching import match
from diffsl_lab.linalg.minimum_fill import minimum_fill_order
from diffsl_lab.linalg.pattern import Indices, Pattern, inverse, narrow, offsets


class Ordering(NamedTuple):
    """Step k pivots on `rows[k]` and `columns[k]`. All else is numbered by step.

    The factors are those of the symmetrised pattern, so column k of L mirrors row k of U.
    """

    rows: NDArray[np.int32]
    columns: NDArray[np.int32]
    hubs: int
    """How many nearly dense rows and columns were put last."""
    earlier: Pattern
    """For each step, the earlier ones that it shares an entry with."""


def find_ordering(pattern: Pattern) -> Ordering:
    size = pattern.size
    column_of = match(pattern)
    one, other = pattern.rows(), inverse(column_of)[pattern.indices]
    graph = _from_edges(size, np.concatenate([one, other]), np.concatenate([other, one]))
    rows, hubs = _hubs_last(graph)
    step = inverse(rows)
    row, column = step[graph.rows()], step[graph.indices]
    earlier = _from_edges(size, row[row > column], column[row > column])
    return Ordering(rows, column_of[rows], hubs, earlier)


def _from_edges(size: int, rows: Indices, columns: Indices) -> Pattern:
    """Return the pattern with these entries, less repeats and the diagonal."""
    keys = (rows.astype(np.int64) << 32 | columns)[rows != columns]
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) != 0]
    lengths = np.bincount(keys >> 32, minlength=size)
    return Pattern(size, narrow(offsets(lengths)), narrow(keys & 0xFFFFFFFF))


def _hubs_last(graph: Pattern) -> tuple[NDArray[np.int32], int]:
    """Order the graph, setting aside the vertices that would make that take quadratic time."""
    degree = np.diff(graph.indptr)
    # There are under sqrt(entries) of these, so even a dense block of them is affordable.
    is_hub = degree > max(np.sqrt(len(graph.indices)), 32)
    if not is_hub.any():
        return minimum_fill_order(graph), 0
    hubs, rest = np.flatnonzero(is_hub), np.flatnonzero(~is_hub)
    hubs = hubs[np.argsort(degree[hubs], kind="stable")]
    one, other = graph.rows(), graph.indices
    kept = ~(is_hub[one] | is_hub[other])
    renumbered = np.cumsum(~is_hub) - 1
    remainder = _from_edges(len(rest), renumbered[one[kept]], renumbered[other[kept]])
    return narrow(np.concatenate([rest[minimum_fill_order(remainder)], hubs])), len(hubs)
