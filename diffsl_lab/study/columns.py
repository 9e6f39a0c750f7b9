"""Read tables as people have them: mappings, DataFrames, records; text where numbers belong."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from diffsl_lab.analysis.support import FloatArray

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "."}
_PADDING = "\ufeff\u200b\xa0 \t\r\n"


def named_columns(table: Any) -> list[tuple[Any, Any]] | None:
    """Return each column with its header, less any padding; or None if `table` is a plain array."""
    if hasattr(table, "iloc"):
        if table.ndim == 1:
            pairs = [(table.name, table)]
        else:
            pairs = list(table.items())
        if not any(isinstance(header, str | tuple) for header, _ in pairs):
            return None
    elif hasattr(table, "keys"):
        pairs = [(header, table[header]) for header in table.keys()]  # noqa: SIM118
    elif isinstance(table, np.ndarray) and table.dtype.names:
        pairs = [(header, table[header]) for header in table.dtype.names]
    elif isinstance(table, list | tuple) and table and all(isinstance(r, Mapping) for r in table):
        headers = dict.fromkeys(header for row in table for header in row)
        pairs = [(header, [row.get(header) for row in table]) for header in headers]
    else:
        return None
    return [(h.strip(_PADDING) if isinstance(h, str) else h, column) for h, column in pairs]


def numbers(column: Any, name: str) -> FloatArray:
    """Return a column as doubles, with NaN for what is missing. Text must spell a number."""
    try:
        array = np.asarray(column)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    if array.dtype.kind in "biuf":
        values = array.astype(np.float64)
    elif array.dtype.kind in "OUST":
        values = np.empty(array.shape)
        for place, cell in np.ndenumerate(array.astype(object)):
            values[place] = _number(cell, name, place[-1] if place else 0)
    elif array.dtype.kind in "mM":
        raise ValueError(
            f"{name} holds dates or durations: convert it to numbers in the model's unit"
        )
    else:
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return np.where(np.ma.getmaskarray(column), np.nan, values) if np.ma.isMA(column) else values


def _number(cell: Any, name: str, row: int) -> float:
    text = (cell.decode("latin-1") if isinstance(cell, bytes) else str(cell)).strip(_PADDING)
    if text.lower() in _MISSING:
        return math.nan
    try:
        if "_" not in text:  # Python would read 1_5 as 15.
            return float(text.replace("−", "-"))
    except ValueError:
        pass
    if text.replace(",", "").replace(".", "").lstrip("+-").isdigit() and "," in text:
        advice = "if the comma is a decimal point, read the file with `decimal=','`"
    else:
        advice = "give a number, or leave it empty if it is missing"
    raise ValueError(f"{name} has {text[:40]!r} in row {row} (counting from 0): {advice}")
