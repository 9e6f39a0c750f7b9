"""Where the entries of a tensor or a Jacobian lie, on a grid small enough to draw."""

from __future__ import annotations

from typing import Any

import numpy as np

from diffsl_lab.analysis.support import TooLargeError
from diffsl_lab.arrays import IntArray
from diffsl_lab.model import Model
from diffsl_lab.stages.layouts import TensorLayout

Spy = dict[str, Any]

_MOST_CELLS_ACROSS = 120
_MOST_ENTRIES_COUNTED = 5_000_000


def tensor_spy(layout: TensorLayout) -> Spy:
    """A vector is one row. Beyond two axes, the later ones are laid side by side."""
    height = layout.shape[0] if len(layout.shape) > 1 else 1
    width = int(np.prod(layout.shape)) // height
    note = "The axes after the first lie side by side." if len(layout.shape) > 2 else ""
    if layout.keys is None:
        cells = np.ones((min(height, _MOST_CELLS_ACROSS), min(width, _MOST_CELLS_ACROSS)), np.uint8)
        return {"shape": (height, width), "entries": layout.entries, "cells": cells, "note": note}
    return _spy(*np.divmod(layout.keys, width), height, width) | {"note": note}


def matrix_spies(model: Model) -> dict[str, Spy | None]:
    """Return the patterns of dF/du ("rhs") and of the mass matrix. One may have only a `note`.

    Where sums are kept as unknowns, so that it stays sparse, "solved" is what the solver uses.
    """
    compiled, count = model._core.compiled, model._core.states.count
    found: dict[str, Spy | None] = {"rhs": None, "solved": None, "mass": None}
    for function in ("rhs", "mass") if count and compiled.size("rhs") else ():
        if not compiled.size(function):
            identity = _spy(np.arange(count), np.arange(count), count, count)
            found[function] = identity | {"note": "The identity, as there is no M."}
            continue
        try:
            size, indptr, columns = compiled.sparsity(function)
        except TooLargeError as error:
            found[function] = {"note": f"Not drawn: {error}"}
            continue
        rows = np.repeat(np.arange(size), np.diff(indptr))
        found[function] = whole = _spy(rows, columns, size, size)
        if extra := size - count:
            sums = f"{extra:,} sums are unknowns" if extra > 1 else "A sum is an unknown"
            found["solved"] = whole | {"note": f"{sums} too, so that it stays sparse."}
            found[function] = _without_sums(rows, columns, count, size)
    return found


def _without_sums(rows: IntArray, columns: IntArray, n: int, size: int) -> Spy:
    """Eliminate the sums z: dF/du is Juu + Juz (I - Jzz)⁻¹ Jzu, which may be too full to hold."""
    from scipy import sparse

    def pattern(rows: IntArray, columns: IntArray, height: int, width: int) -> Any:
        return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (height, width))

    whole = pattern(rows, columns, size, size)
    direct, by_sums = whole[:n, :n], whole[:n, n:]
    sums = deeper = whole[n:, :n]
    while (deeper := whole[n:, n:] @ deeper).nnz:
        sums = sums + deeper
    bins = min(n, _MOST_CELLS_ACROSS)
    binning = pattern(_binned(np.arange(n), bins, n), np.arange(n), bins, n)
    cells = binning @ direct @ binning.T + (binning @ by_sums) @ (sums @ binning.T)
    blocks = np.diff(by_sums.tocsc().indptr).astype(np.int64) * np.diff(sums.indptr)
    is_counted = blocks.sum() <= _MOST_ENTRIES_COUNTED
    entries = (direct + by_sums @ sums).nnz if is_counted else int(blocks.max())
    return {
        "shape": (n, n),
        "entries": entries,
        "atLeast": not is_counted and entries < n * n,
        "cells": cells.toarray().astype(np.uint8),
    }


def _spy(rows: IntArray, columns: IntArray, height: int, width: int) -> Spy:
    down, across = min(height, _MOST_CELLS_ACROSS), min(width, _MOST_CELLS_ACROSS)
    cells = np.zeros((down, across), np.uint8)
    cells[_binned(rows, down, height), _binned(columns, across, width)] = 1
    return {"shape": (height, width), "entries": len(rows), "cells": cells}


def _binned(positions: IntArray, bins: int, length: int) -> IntArray:
    return np.minimum(((positions + 0.5) * (bins / length)).astype(np.int64), bins - 1)
