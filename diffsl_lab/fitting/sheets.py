"""Line up the times, the columns and the weights of a fit, row by row."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray
from diffsl_lab.tables import is_missing, named_columns, numbers, read_table

Columns = list[tuple[Any, Any]]


class Sheet(NamedTuple):
    times: FloatArray
    columns: Columns
    """All but the times."""
    weights: Any
    """A dict by header, or else those of every column."""
    cells: Any
    """The times as they were given, for `row_name`."""


def read_sheet(t: Any, observed: Any, weights: Any, is_known: Callable[[str], bool]) -> Sheet:
    """`is_known` tells whether a header means anything, which finds the headers in a file."""
    if isinstance(observed, str | os.PathLike):
        is_header = partial(operator.eq, t.strip()) if isinstance(t, str) else is_known
        columns: Columns | None = list(read_table(observed, is_header))
    else:
        columns = named_columns(observed)
    levels = _index_levels(observed, columns or [])
    columns = [("out", observed)] if columns is None else columns
    by_header = named_columns(weights) if getattr(weights, "ndim", 0) != 1 else None
    pair = _Pairing()
    if hasattr(observed, "iloc"):
        pair(observed, "observed")
    columns = [(h, pair(column, f"the column {h!r}")) for h, column in columns if _kept(h, column)]
    if by_header is None:
        weights = 1.0 if weights is None else pair(weights, "weights")
    else:
        weights = {h: pair(column, f"the weights of {h!r}") for h, column in by_header}
    header = t if isinstance(t, str) else getattr(t, "name", None)
    header = header.strip() if isinstance(header, str) else "t"
    columns += [(name, level) for name, level in levels if name == header or is_known(name)]
    if isinstance(t, str):
        name, t = f"the column {header!r}", find_column(columns, header)
    else:
        name, t = "t", pair(t, "t")
    pair.check_plain()
    times = np.atleast_1d(numbers(t, name))
    if times.ndim != 1:
        raise ValueError(f"{name} must hold one time for each row, but has shape {times.shape}")
    pair.check_times(times, is_plain=not hasattr(t, "iloc"))
    for other, column in columns:
        if other in ("t", header) and not np.array_equal(numbers(column, repr(other)), times, True):
            raise ValueError(f"the column {other!r} of observed differs from the times given")
    return Sheet(times, [each for each in columns if each[0] not in ("t", header)], weights, t)


def find_column(columns: Columns, header: Any) -> Any:
    if (found := dict(columns).get(header)) is None:
        raise ValueError(arguments.unknown_name(header, "column", (str(h) for h, _ in columns)))
    return found


def _index_levels(observed: Any, columns: Columns) -> Columns:
    """Return the named levels of a pandas index, which can serve as columns."""
    indexed = [each for each in [observed, *(c for _, c in columns)] if hasattr(each, "iloc")]
    if not indexed:
        return []
    index, headers = indexed[0].index, {header for header, _ in columns}
    return [
        (name.strip(), index.get_level_values(at))
        for at, name in enumerate(index.names)
        if isinstance(name, str) and name.strip() not in headers
    ]


def _kept(header: Any, column: Any) -> bool:
    """Drop what pandas makes of a comma at the end of every line."""
    if not isinstance(header, str) or not (header == "" or header.startswith("Unnamed: ")):
        return True
    if all(map(is_missing, column)):
        return False
    if not header:
        raise ValueError("a column holds values but has no header: name it, or delete it")
    raise ValueError(
        f"the column {header!r} had no header in its file. If it is the index that `to_csv` saves, "
        "read the file with `index_col=0`, or pass its path; otherwise name it, or drop it"
    )


class _Pairing:
    """Puts pandas objects in the order of the first, by their index."""

    def __init__(self) -> None:
        self._first: tuple[str, Any] | None = None
        self._plain = self._moved = ""

    def __call__(self, column: Any, name: str) -> Any:
        if isinstance(column, list | tuple) and any(hasattr(row, "iloc") for row in column):
            return [self(row, f"row {at} of {name}") for at, row in enumerate(column)]
        if not hasattr(column, "iloc"):
            if hasattr(column, "__len__") and not isinstance(column, str):
                self._plain = name
            return column
        self._first = first, index = self._first or (name, column.index)
        if column.index.equals(index):
            return column
        own = column.index
        if not (own.is_unique and index.is_unique and len(own) == len(index)) or not (
            own.nlevels == index.nlevels and own.isin(index).all()
        ):
            raise ValueError(
                f"{name} and {first} have different indexes, so their rows cannot be paired: "
                "put them in one DataFrame, or to pair them by position pass `.to_numpy()` of each"
            )
        self._moved = name
        return column.reindex(index)

    def check_plain(self) -> None:
        if self._plain and self._moved and self._first:
            raise ValueError(
                f"{self._moved} and {self._first[0]} are in different orders, and {self._plain} "
                "has no index to say which of them it follows: put them in one DataFrame"
            )

    def check_times(self, times: FloatArray, is_plain: bool) -> None:
        """Times without an index of their own must not be those of the index, in another order."""
        if not is_plain or not self._first or hasattr(index := self._first[1], "step"):
            return  # A range only counts rows.
        own = index.to_numpy()
        holds_times = own.dtype.kind in "if" and np.array_equal(np.sort(own), np.sort(times))
        if holds_times and (own != times).any():
            raise ValueError(
                f"{self._first[0]} is indexed by the times, but in another order than t: "
                "pass its `.index` as t"
            )
