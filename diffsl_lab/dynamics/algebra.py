"""Linear algebra that is the same for dense and sparse matrices, and blind to their scaling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from diffsl_lab.arrays import FloatArray, IntArray, Mask

Matrix = Any
"""A NumPy array, or a SciPy CSR array, whose parts are used directly where SciPy is slow."""

EPSILON = float(np.finfo(float).eps)
LARGEST_DENSE = 200
NEGLIGIBLE = 1e-13
"""What rounding may leave of a dependent row, once rows and columns are scaled to size 1."""
CANCELLED = 1e-9
"""A sum that is this small beside its terms is zero."""
_PIECE = 16
"""The entries in each piece of a full row: see `_stretched`."""
_NEARLY_FULL = 0.25
"""A sparse matrix with a larger share of entries, as a global sum gives, is factorised densely."""
_LARGEST_DENSE_RANK = 600
_MOST_NULL_ENTRIES = 20_000_000


class SingularError(ArithmeticError):
    """A matrix is exactly singular, or not finite."""


def dense(matrix: Matrix) -> FloatArray:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def is_finite(matrix: Matrix) -> bool:
    return bool(np.isfinite(matrix if isinstance(matrix, np.ndarray) else matrix.data).all())


def largest(matrix: Matrix, axis: int) -> FloatArray:
    """Return the largest magnitude along an axis."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(abs(matrix).max(axis=axis))
    found = np.zeros(matrix.shape[1 - axis])
    np.maximum.at(found, _row_numbers(matrix) if axis else matrix.indices, abs(matrix.data))
    return found


def vanishes(rows: FloatArray, matrix: Matrix) -> Mask:
    """Tell, for each column of `matrix`, whether all `rows` times it are zero."""
    return np.asarray((abs(rows @ matrix) <= CANCELLED * (abs(rows) @ abs(matrix))).all(axis=0))


def _row_numbers(matrix: Matrix) -> IntArray:
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))


def scaled(matrix: Matrix, rows: FloatArray | None, columns: FloatArray | None = None) -> Matrix:
    """Multiply each row, and each column, by a factor."""
    if isinstance(matrix, np.ndarray):
        matrix = matrix if rows is None else matrix * rows[:, None]
        return matrix if columns is None else matrix * columns
    values = matrix.data if rows is None else matrix.data * rows[_row_numbers(matrix)]
    values = values if columns is None else values * columns[matrix.indices]
    return sparse.csr_array((values, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


def reciprocal(sizes: FloatArray) -> FloatArray:
    """Return powers of two that bring `sizes` near 1, and so scale without rounding."""
    return np.asarray(np.ldexp(1.0, -np.frexp(sizes)[1].clip(-1000, 1000)))


def with_rows(matrix: Matrix, places: IntArray, rows: Matrix) -> Matrix:
    """Return a copy in which `rows` stand at `places`. Dense matrices may come in a stack."""
    if not len(places):
        return matrix
    if isinstance(matrix, np.ndarray):
        matrix = matrix.copy()
        matrix[..., places, :] = rows
        return matrix
    order = np.arange(matrix.shape[0])
    order[places] = len(order) + np.arange(len(places))
    return sparse.vstack([matrix, sparse.csr_array(rows)], format="csr")[order]


def bordered(matrix: Matrix, column: FloatArray, row: FloatArray) -> Matrix:
    """Add a last column, and then a last row."""
    if isinstance(matrix, np.ndarray):
        return np.vstack([np.column_stack([matrix, column]), row])
    size, ends = len(column), matrix.indptr[1:]
    values = np.append(np.insert(matrix.data, ends, column), row)
    indices = np.append(np.insert(matrix.indices, ends, size), np.arange(size + 1))
    starts = np.append(matrix.indptr + np.arange(size + 1), len(values))
    return sparse.csr_array((values, indices, starts), (size + 1, size + 1))


class ScaledLU:
    """The LU factors of a square matrix whose rows were first brought to one size."""

    def __init__(self, matrix: Matrix) -> None:
        if not is_finite(matrix):
            raise SingularError
        self._rows = reciprocal(largest(matrix, 1))
        matrix = scaled(matrix, self._rows)
        self._sparse: Any = None
        if isinstance(matrix, np.ndarray) or matrix.nnz > _NEARLY_FULL * matrix.shape[0] ** 2:
            self._dense, self._swaps, fault = lapack.dgetrf(dense(matrix))
            if fault:
                raise SingularError
            return
        try:
            self._sparse = splu(_stretched(matrix))
        except RuntimeError:
            raise SingularError from None

    def solve(self, b: FloatArray) -> FloatArray:
        return self._solve((b.T * self._rows).T, transposed=False)

    def solve_transposed(self, b: FloatArray) -> FloatArray:
        return np.asarray((self._solve(b, transposed=True).T * self._rows).T)

    def _solve(self, b: FloatArray, *, transposed: bool) -> FloatArray:
        if self._sparse is None:
            return np.asarray(lapack.dgetrs(self._dense, self._swaps, b, trans=transposed)[0])
        if len(b) == self._sparse.shape[0]:
            return np.asarray(self._sparse.solve(b, "T" if transposed else "N"))
        padded = np.zeros((self._sparse.shape[0], *b.shape[1:]))
        padded[: len(b)] = b
        return np.asarray(self._sparse.solve(padded, "T" if transposed else "N")[: len(b)])


def _stretched(matrix: Matrix) -> Matrix:
    """Cut each full row, such as a total, into pieces that are joined by running sums.

    Whole, it would make the factorisation's cost quadratic. The sums are extra unknowns.
    """
    size, lengths = matrix.shape[0], np.diff(matrix.indptr)
    rows, columns, values = [_row_numbers(matrix)], [matrix.indices], [matrix.data]
    if not len(full := np.flatnonzero(lengths > max(5 * np.sqrt(size), _PIECE))):
        return matrix.tocsc()
    for row in full:
        entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
        sums = size + np.arange((lengths[row] - 1) // _PIECE)
        pieces = np.append(row, sums)
        rows[0][entries] = pieces[matrix.indices[entries].argsort().argsort() // _PIECE]
        rows += [pieces[:-1], sums]
        columns += [sums, sums]
        values += [np.ones(len(sums)), -np.ones(len(sums))]
        size += len(sums)
    places = np.concatenate(rows), np.concatenate(columns)
    return sparse.csc_array((np.concatenate(values), places), shape=(size, size))


def left_null_space(blocks: Sequence[Matrix], *, scale_columns: bool = True) -> FloatArray:
    """Return rows w that span all those with w A = 0 for every A among `blocks`.

    The first block is square. Pass `scale_columns=False` if the columns already have their natural
    sizes, since one that holds only rounding errors would be taken seriously.
    """
    is_dense = blocks[0].shape[0] <= _LARGEST_DENSE_RANK
    whole: Matrix
    if is_dense:
        whole = np.hstack([dense(block) for block in blocks])
    else:
        whole = sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
    rows = reciprocal(largest(whole, 1))
    whole = scaled(whole, rows)
    if scale_columns:
        whole = scaled(whole, None, reciprocal(largest(whole, 0)))
    basis = _dense_null_space(whole) if is_dense else _sparse_null_space(whole)
    basis[abs(basis) < NEGLIGIBLE * abs(basis).max(axis=1, keepdims=True, initial=0)] = 0
    return basis * rows


def _dense_null_space(matrix: FloatArray) -> FloatArray:
    """Use a QR factorisation with pivoting, which says how each dependent row is made."""
    size = len(matrix)
    triangle, order, *_ = lapack.dgeqp3(matrix.T)
    order = order - 1
    rank = int((abs(triangle.diagonal()) > NEGLIGIBLE).sum())
    basis = np.zeros((size - rank, size))
    basis[np.arange(size - rank), order[rank:]] = 1
    if 0 < rank < size:
        basis[:, order[:rank]] = -lapack.dtrtrs(triangle[:rank, :rank], triangle[:rank, rank:])[0].T
    return basis


def _sparse_null_space(matrix: Matrix) -> FloatArray:
    """Use inverse iteration on ever more vectors, until some of them lie outside the space."""
    size, random = matrix.shape[0], np.random.default_rng(0)
    live = np.flatnonzero(largest(matrix, 1))
    basis = np.zeros((0, len(live)))
    if len(live):
        # A random mixture of the square blocks has all the null vectors that they share.
        parts = [matrix[live][:, k * size + live] for k in range(matrix.shape[1] // size)]
        mixture = sum(scaled(part, None, random.uniform(0.5, 1, len(live))) for part in parts)
        shift = sparse.diags_array(0.1 * NEGLIGIBLE * random.uniform(1, 2, len(live)))
        solve = ScaledLU((mixture + shift).tocsr()).solve_transposed
        basis = _inverse_iteration(matrix[live], solve, random)
    empty = np.setdiff1d(np.arange(size), live)
    _check_null_size(size * (len(basis) + len(empty)))
    whole = np.zeros((len(basis) + len(empty), size))
    whole[: len(basis), live] = basis
    whole[len(basis) + np.arange(len(empty)), empty] = 1
    return whole


def _inverse_iteration(
    matrix: Matrix, solve: Callable[[FloatArray], FloatArray], random: np.random.Generator
) -> FloatArray:
    size, count = matrix.shape[0], 4
    while True:
        _check_null_size(size * count)
        trial: Matrix = random.standard_normal((size, count))
        for _ in range(2):
            trial = linalg.qr(solve(trial), mode="economic")[0]
        lengths, turn = linalg.svd(np.linalg.qr(matrix.T @ trial, mode="r"))[1:]
        is_null = lengths < NEGLIGIBLE
        if not is_null.all() or count == size:
            return np.asarray(turn[is_null] @ trial.T)
        count = min(4 * count, size)


def _check_null_size(entries: int) -> None:
    if entries > _MOST_NULL_ENTRIES:
        raise ValueError(
            "the model conserves too many totals for its size, as when each cell of a large grid "
            "has its own: write one state of each total in terms of the others"
        )


def echelon(rows: FloatArray, weights: FloatArray) -> tuple[FloatArray, IntArray]:
    """Combine rows so that each has a 1 at its own pivot, and a 0 at those of the others.

    The pivots are the columns that are largest once multiplied by `weights`.
    """
    if not len(rows):
        return rows, np.zeros(0, np.int64)
    rows, pivots = rows / abs(rows).max(axis=1, keepdims=True), []
    for at, row in enumerate(rows):
        pivots.append(pivot := int((abs(row) * weights).argmax()))
        row /= row[pivot]
        others = np.flatnonzero(rows[:, pivot])
        if len(others := others[others != at]):
            before = rows[others]
            after = before - np.outer(before[:, pivot], row)
            after[abs(after) <= 1e3 * NEGLIGIBLE * abs(before)] = 0
            rows[others] = after
    return rows, np.array(pivots)
