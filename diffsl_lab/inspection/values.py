"""The values of a tensor or a label at the start of a solve, a page at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from diffsl_lab.analysis.checked import Symbol
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.support import unravel
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.core import Core
from diffsl_lab.model import Model
from diffsl_lab.request import check_options
from diffsl_lab.runtime.points import Point
from diffsl_lab.stages.layouts import TensorLayout, describe_labels

_MOST_IN_A_GRID = 12
_ENTRIES_A_PAGE = 36


def label_layouts(model: Model) -> dict[str, TensorLayout]:
    """Return what `Model.layouts` does, for each label. It `uses` the tensor that it is part of."""
    return describe_labels(model._core)


def tensor_values(
    model: Model, name: str, params: FloatArray, options: dict[str, Any], page: int = 0
) -> dict[str, Any]:
    """Return a small tensor as a `grid`, and otherwise a page of its stored `entries`.

    `when` and `remarks` say at which point that is. If there are no values, they say why.
    """
    core, symbol = model._core, model._core.symbol(name)
    checked = check_options(core, options)
    remarks = []
    try:
        state = core.initial_state(params, checked.t0, checked.mode)
    except IndexError as error:
        return {"when": "", "remarks": [f"There is no start: {_first_line(error)}."]}
    if checked.u0 is not None:
        state = np.where(np.isnan(checked.u0), state, checked.u0)
    faults = []
    for mode in dict.fromkeys((checked.mode, *core.checked.modes)):
        try:
            keys, values = _stored(core, name, Point(checked.t0, state, params, mode))
            break
        except IndexError as error:
            faults.append(_first_line(error))
    else:
        return {"when": "", "remarks": [f"It has no values: {faults[0]}."]}
    if faults:
        remarks.append(f"These are for N = {mode}. It has none at the start: {faults[0]}.")
    depends = symbol.tensor.depends
    if depends & Depends.STATE and core.checked.special("M"):
        remarks.append("The states are as given, before any algebraic ones are made consistent.")
    if (rates := core.checked.special("dudt")) and rates in symbol.tensor.upstream():
        remarks.append("du/dt is taken as 0 here.")
    when = f"at t = {checked.t0:g}" if depends & Depends.VARYING else ""
    return {"when": when, "remarks": remarks} | _arranged(symbol, keys, values, page)


def _stored(core: Core, name: str, point: Point) -> tuple[IntArray, FloatArray]:
    """Return the row-major position and the value of each entry that may be non-zero."""
    symbol = core.symbol(name)
    if point.mode not in core.checked.modes and core.checked.indexes_by_mode:
        dense = core.points.tensor(name, point).ravel()  # Another mode has another layout.
        return np.arange(len(dense)), dense
    stored, keys = core.compiled.lowered.storage[symbol.tensor].box(symbol.start, symbol.shape)
    return keys, core.points.value(f"tensor {name}", point)[stored]


def _arranged(symbol: Symbol, keys: IntArray, values: FloatArray, page: int) -> dict[str, Any]:
    shape = symbol.shape
    if len(shape) <= 2 and max(shape, default=1) <= _MOST_IN_A_GRID:
        grid = np.zeros(symbol.size)
        grid[keys] = values
        return {"grid": grid.reshape(shape if len(shape) == 2 else (1, -1))}
    pages = max(1, -(-len(keys) // _ENTRIES_A_PAGE))
    page = min(page, pages - 1)
    shown = slice(page * _ENTRIES_A_PAGE, (page + 1) * _ENTRIES_A_PAGE)
    places = zip(*(along.tolist() for along in unravel(keys[shown], shape)), strict=True)
    finite = values[np.isfinite(values)]
    return {
        "entries": values[shown],
        "places": [", ".join(map(str, place)) for place in places],
        "first": shown.start,
        "count": len(keys),
        "zeros": symbol.size - len(keys),
        "range": (finite.min(), finite.max()) if len(finite) else None,
        "nonfinite": len(values) - len(finite),
        "page": page,
        "pages": pages,
    }


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
