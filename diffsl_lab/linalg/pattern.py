"""Square sparsity patterns, and the array idioms that their analysis shares."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.arrays import IntArray

Indices = NDArray[np.integer[Any]]


class Pattern(NamedTuple):
    """Rows of sorted, distinct columns (CSR)."""

    size: int
    indptr: NDArray[np.int32]
    indices: NDArray[np.int32]

    def rows(self) -> IntArray:
        """Return the row of each entry."""
        return np.repeat(np.arange(self.size), np.diff(self.indptr))

    def compile_level(self) -> int:
        """Return the optimisation level that pays for code that passes over this pattern once."""
        return 2 if len(self.indices) > 500_000 else 0


def narrow(indices: Indices) -> NDArray[np.int32]:
    """Return 32-bit indices, which halve the memory that the sparse kernels must read."""
    if indices.size and indices.max() > np.iinfo(np.int32).max:
        raise MemoryError("the Newton matrix or its factors would have over 2**31 entries")
    return np.ascontiguousarray(indices, np.int32)


def offsets(lengths: Indices) -> IntArray:
    """Return where each of some consecutive runs starts, and then where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def ranges(starts: Indices, lengths: Indices) -> IntArray:
    """Return `range(start, start + length)` for each pair, joined end to end."""
    places = offsets(lengths)
    joined: IntArray = np.repeat(starts - places[:-1], lengths)
    joined += np.arange(places[-1])
    return joined


def inverse(permutation: Indices) -> NDArray[np.int32]:
    positions = np.empty(len(permutation), np.int32)
    positions[permutation] = np.arange(len(permutation))
    return positions
