"""Which rows and columns of a mass matrix are independent."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray, Mask

_NEGLIGIBLE = 1e-13
"""What elimination may leave of a dependent row, once rows and columns are scaled to size 1."""
_LARGEST_WHOLE = 64
_MOST_DENSE_WORK = 10**8


class Rank(NamedTuple):
    """`rows` and `columns` pick a regular submatrix of the greatest size."""

    rows: Mask
    columns: Mask
    zero_rows: Mask
    zero_columns: Mask
    by_pattern: bool
    """Whether any other values in the same places would give the same."""

    @property
    def lacks_zero_columns(self) -> bool:
        """Whether there are more equations without a derivative than states without one."""
        return bool(self.zero_columns.sum() < self.zero_rows.sum())

    @property
    def algebraic(self) -> Mask:
        """The states whose initial values are only a guess."""
        return self.zero_rows if self.lacks_zero_columns else self.zero_columns


def find_rank(size: int, rows: IntArray, columns: IntArray, values: FloatArray) -> Rank:
    """Analyse a square matrix, given by its entries."""
    rows, columns, values = rows[values != 0], columns[values != 0], values[values != 0]
    in_row, in_column = np.bincount(rows, minlength=size), np.bincount(columns, minlength=size)
    alone = (in_row[rows] == 1) & (in_column[columns] == 1)
    none = np.zeros(size, bool)
    rank = Rank(none, none.copy(), in_row == 0, in_column == 0, bool(alone.all()))
    rank.rows[rows[alone]] = rank.columns[columns[alone]] = True
    if rank.by_pattern:
        return rank
    if _is_dominant(size, rows, columns, values) and (rank.zero_rows == rank.zero_columns).all():
        rank.rows[rows] = rank.columns[rows] = True
    else:
        rows, columns, values = rows[~alone], columns[~alone], values[~alone]
        for axis in (rows, columns):
            largest = np.zeros(size)
            np.maximum.at(largest, axis, abs(values))
            values = values / largest[axis]
        _mark_blocks(rank, rows, columns, values)
    return rank


def _is_dominant(size: int, rows: IntArray, columns: IntArray, values: FloatArray) -> bool:
    """Say whether each row's diagonal outweighs the rest, which makes the rows independent."""
    signed = abs(values) * np.where(rows == columns, 0.999, -1.0)
    return bool((np.bincount(rows, signed, size)[rows] > 0).all())


def _mark_blocks(rank: Rank, rows: IntArray, columns: IntArray, values: FloatArray) -> None:
    """Analyse the connected blocks, all those of one shape together."""
    size = len(rank.rows)
    label = _label_blocks(size, rows, columns)
    row_ids, row_start, row_place = _number_within(label, rows, size)
    column_ids, column_start, column_place = _number_within(label, columns, size)
    by_shape = defaultdict(list)
    shapes = zip(np.diff(row_start).tolist(), np.diff(column_start).tolist(), strict=True)
    for block, shape in enumerate(shapes):
        by_shape[shape].append(block)
    for (height, width), listed in by_shape.items():
        blocks = np.array(listed)
        inside = np.isin(label, blocks)
        batch = np.searchsorted(blocks, label[inside])
        i, j = row_place[inside], column_place[inside]
        if height * width * min(height, width) <= _MOST_DENSE_WORK:
            dense = np.zeros((len(blocks), height, width))
            dense[batch, i, j] = values[inside]
            kept_rows, kept_columns = _eliminate(dense)
        else:
            parts = [batch == k for k in range(len(blocks))]
            found = [_sparse_rank(height, width, i[p], j[p], values[inside][p]) for p in parts]
            kept_rows, kept_columns = (np.array(kept) for kept in zip(*found, strict=True))
        rank.rows[row_ids[row_start[blocks, None] + np.arange(height)]] = kept_rows
        rank.columns[column_ids[column_start[blocks, None] + np.arange(width)]] = kept_columns


def _label_blocks(size: int, rows: IntArray, columns: IntArray) -> IntArray:
    """Number the entries' blocks from 0."""
    if size <= _LARGEST_WHOLE:  # Not worth importing SciPy for.
        return np.zeros_like(rows)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(rows)), (rows, columns + size)), shape=(2 * size, 2 * size))
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels[rows], return_inverse=True)[1]


def _number_within(
    label: IntArray, axis: IntArray, size: int
) -> tuple[IntArray, IntArray, IntArray]:
    """Return an axis's indices by block, where each block starts, and each entry's place in it."""
    keys, position = np.unique(label * size + axis, return_inverse=True)
    start = np.searchsorted(keys, np.arange(label.max() + 2) * size)
    return keys % size, start, position - start[label]


def _eliminate(blocks: FloatArray) -> tuple[Mask, Mask]:
    """Find the pivots of a stack of matrices, by elimination with complete pivoting."""
    count, height, width = blocks.shape
    rows, columns = np.zeros((count, height), bool), np.zeros((count, width), bool)
    each = np.arange(count)
    for _ in range(min(height, width)):
        i, j = np.divmod(abs(blocks).reshape(count, -1).argmax(axis=1), width)
        pivot = blocks[each, i, j]
        real = abs(pivot) > _NEGLIGIBLE
        rows[each[real], i[real]] = columns[each[real], j[real]] = True
        factors = blocks[each, :, j] / np.where(real, pivot, np.inf)[:, None]
        blocks -= factors[:, :, None] * blocks[each, i, :][:, None, :]
        blocks[each, :, j] = 0.0
    return rows, columns


def _sparse_rank(
    height: int, width: int, rows: IntArray, columns: IntArray, values: FloatArray
) -> tuple[Mask, Mask]:
    """Do the same for one large block, from its null vectors."""
    from scipy.sparse import csc_array, diags_array
    from scipy.sparse.linalg import splu

    size = max(height, width)
    matrix = csc_array((values, (rows, columns)), shape=(size, size))
    random = np.random.default_rng(0)
    factors: Any = splu((matrix + diags_array(_NEGLIGIBLE * random.uniform(1, 2, size))).tocsc())
    left = _null_space(matrix.T, lambda b: factors.solve(b, "T"), random)
    right = _null_space(matrix, factors.solve, random)
    nullity = min(left.shape[1], right.shape[1])
    kept = [~_eliminate(basis[None, :, :nullity])[0][0] for basis in (left, right)]
    return kept[0][:height], kept[1][:width]


def _null_space(matrix: Any, solve: Any, random: np.random.Generator) -> FloatArray:
    """Find it by inverse iteration on ever more vectors, until some of them lie outside it."""
    size, count = matrix.shape[0], 4
    while True:
        basis = np.linalg.qr(solve(random.standard_normal((size, min(count, size)))))[0]
        _, lengths, turn = np.linalg.svd(matrix @ basis, full_matrices=False)
        null = lengths < 1e3 * _NEGLIGIBLE
        if not null.all():
            return np.asarray(basis @ turn[null][::-1].T)
        count *= 2
