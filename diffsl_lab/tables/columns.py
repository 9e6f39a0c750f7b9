"""The columns of a mapping, a DataFrame or a list of records, and the numbers in them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from diffsl_lab.arrays import FloatArray

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "."}
PADDING = "\ufeff\u200b\xa0 \t\r\n"


class FileColumn(list[Any]):
    """The cells of a column in a file. `places` says where each is, as "line 7 of data.csv"."""

    def __init__(self, cells: Iterable[Any], places: Sequence[str]) -> None:
        super().__init__(cells)
        self.places = places


def row_name(column: Any, row: int) -> str:
    """Say where a cell is, for a message."""
    return column.places[row] if isinstance(column, FileColumn) else f"row {row}"


def is_missing(cell: Any) -> bool:
    return _text(cell).lower() in _MISSING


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
    return [(h.strip(PADDING) if isinstance(h, str) else h, column) for h, column in pairs]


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
            if (value := _number(cell)) is None:
                raise ValueError(_no_number(column, _text(cell), name, place[-1] if place else 0))
            values[place] = value
    elif array.dtype.kind in "mM":
        raise ValueError(
            f"{name} holds dates or durations: convert it to numbers in the model's unit"
        )
    else:
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return np.where(np.ma.getmaskarray(column), np.nan, values) if np.ma.isMA(column) else values


def _text(cell: Any) -> str:
    return (cell.decode("latin-1") if isinstance(cell, bytes) else str(cell)).strip(PADDING)


def _number(cell: Any) -> float | None:
    if is_missing(text := _text(cell)):
        return math.nan
    try:
        return None if "_" in text else float(text.replace("−", "-"))  # Python reads 1_5 as 15.
    except ValueError:
        return None


def _no_number(column: Any, text: str, name: str, row: int) -> str:
    advice = "give a number, or leave it empty if it is missing"
    if isinstance(column, FileColumn):
        return f"{name} has {text[:40]!r} in {column.places[row]}: {advice}"
    if text.replace(",", "").replace(".", "").lstrip("+-").isdigit() and "," in text:
        advice = "if the comma is a decimal point, read the file with `decimal=','`"
    return f"{name} has {text[:40]!r} in row {row} (counting from 0): {advice}"
