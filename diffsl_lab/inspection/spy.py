"""Where the entries of a tensor or a Jacobian lie, on a grid small enough to draw."""

from __future__ import annotations

from typing import Any

import numpy as np

from diffsl_lab.analysis.support import IntArray, TooLargeError
from diffsl_lab.model import Model
from diffsl_lab.stages.layouts import TensorLayout

_MOST_CELLS_ACROSS = 120


def tensor_spy(layout: TensorLayout) -> dict[str, Any]:
    """A vector is one row. Beyond two axes, the later ones are laid side by side."""
    height = layout.shape[0] if len(layout.shape) > 1 else 1
    width = int(np.prod(layout.shape)) // height
    if layout.keys is None:
        cells = np.ones((min(height, _MOST_CELLS_ACROSS), min(width, _MOST_CELLS_ACROSS)), np.uint8)
        return {"shape": (height, width), "entries": layout.entries, "cells": cells}
    return _spy(*np.divmod(layout.keys, width), height, width)


def jacobian_spy(model: Model, function: str) -> dict[str, Any] | None:
    """Return the pattern of dF/du for "rhs", or of the mass matrix for "mass", as it is solved.

    `extra` counts the sums that are kept as unknowns of their own, so that it stays sparse.
    """
    compiled, count = model._core.compiled, model._core.states.count
    if not count or not compiled.size("rhs"):
        return None
    if not compiled.size(function):
        return _spy(np.arange(count), np.arange(count), count, count) | {"extra": 0}
    try:
        size, indptr, columns = compiled.sparsity(function)
    except TooLargeError:
        return None
    rows = np.repeat(np.arange(size), np.diff(indptr))
    return _spy(rows, columns, size, size) | {"extra": size - count}


def _spy(rows: IntArray, columns: IntArray, height: int, width: int) -> dict[str, Any]:
    down, across = min(height, _MOST_CELLS_ACROSS), min(width, _MOST_CELLS_ACROSS)
    cells = np.zeros((down, across), np.uint8)
    places = [
        np.minimum(((at + 0.5) * (bins / length)).astype(np.int64), bins - 1)
        for at, bins, length in ((rows, down, height), (columns, across, width))
    ]
    cells[tuple(places)] = 1
    return {"shape": (height, width), "entries": len(rows), "cells": cells}
