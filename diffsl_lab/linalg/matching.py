"""Pair each row with a column in which it has an entry, so that no pivot is a structural zero."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.linalg.pattern import Pattern, narrow
from diffsl_lab.native import Int32s, Record, build, native


class _Search(Record):
    indptr: Int32s
    indices: Int32s
    column_of: Int32s
    row_of: Int32s
    reached_from: Int32s
    visited_by: Int32s
    queue: Int32s


def match(pattern: Pattern) -> NDArray[np.int32]:
    """Return each row's column, keeping to the diagonal as far as possible.

    An algebraic equation need not contain the state that shares its position. Rows that cannot be
    matched, in a matrix that is singular whatever its values, take the columns left over.
    """
    size, rows = pattern.size, pattern.rows()
    diagonal = pattern.indices[pattern.indices == rows]
    if len(diagonal) == size:
        return narrow(diagonal)
    column_of = np.full(size, -1, np.int32)
    column_of[diagonal] = diagonal
    row_of = column_of.copy()
    # Where whole blocks of equations are out of order, a stencil's centre makes the best pivot, and
    # it lies on the fullest diagonal. So each row tries its columns in that order.
    band = pattern.indices - rows + size
    tried = np.lexsort((-np.bincount(band)[band], rows))
    search = _Search(
        indptr=pattern.indptr,
        indices=pattern.indices[tried],
        column_of=column_of,
        row_of=row_of,
        reached_from=Int32s.zeros(size),
        visited_by=np.full(size, -1, np.int32),
        queue=Int32s.zeros(size),
    )
    build(_match_all, level=pattern.compile_level())(search, size)
    column_of[column_of < 0] = np.flatnonzero(row_of < 0)
    return column_of


@native(rolled=True)
def _match_all(search: _Search, size: int) -> None:
    stamp = 0
    for row in range(size):
        if search.column_of[row] < 0:
            column = _nearest_free_column(search, row, stamp)
            # What a failed search has visited leads nowhere, so the next may skip it.
            stamp += int(column >= 0)
            while column >= 0:
                taker = search.reached_from[column]
                given_up = search.column_of[taker]
                search.column_of[taker] = column
                search.row_of[column] = taker
                column = given_up


@native(rolled=True)
def _nearest_free_column(search: _Search, start: int, stamp: int) -> int:
    """Search breadth first for an augmenting path, and return its end, or -1."""
    search.queue[0] = start
    done, queued = 0, 1
    while done < queued:
        row = search.queue[done]
        done += 1
        for entry in range(search.indptr[row], search.indptr[row + 1]):
            column = search.indices[entry]
            if search.visited_by[column] != stamp:
                search.visited_by[column] = stamp
                search.reached_from[column] = row
                if search.row_of[column] < 0:
                    return column
                search.queue[queued] = search.row_of[column]
                queued += 1
    return -1
