"""A table of doses or changes, cell by cell, with messages that name the row."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from diffsl_lab.arrays import FloatArray, Mask
from diffsl_lab.tables import named_columns, numbers, read_table, row_name


class Rows:
    """The table given as the argument `name`. One value fills a column."""

    def __init__(self, table: Any, name: str) -> None:
        self.name = name
        if isinstance(table, str | os.PathLike):
            found: list[tuple[Any, Any]] | None = read_table(table)
        elif _is_nothing(table):
            found = []
        else:
            found = named_columns(_with_named_index(table))
        if found is None:
            raise TypeError(
                f"{name} must be a DataFrame, a mapping of columns, a list of dicts or the path "
                f"of a file, not {type(table).__name__}"
            )
        self.columns: dict[Any, Any] = dict(found)
        if len(self.columns) < len(found):
            headers = [header for header, _ in found]
            twice = next(header for header in headers if headers.count(header) > 1)
            raise ValueError(f"{name} has two columns called {twice!r}")
        lengths = {header: len(cells) for header, cells in found if _is_column(cells)}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{header!r} has {length}" for header, length in lengths.items())
            raise ValueError(f"{name} needs columns of one length, but {listed}")
        self.count = next(iter(lengths.values()), 1 if found else 0)

    def cells(self, header: Any) -> list[Any]:
        """Return a column as it was given; None for each row if there is none."""
        column: Any = self.columns.get(header)
        return list(column) if _is_column(column) else [column] * self.count

    def numbers(self, header: Any, default: float = np.nan) -> FloatArray:
        """Return a column of numbers, with `default` for what is missing."""
        if header not in self.columns:
            return np.full(self.count, default)
        values = numbers(self.columns[header], f"in {self.name}, the column {header!r}")
        if values.ndim > 1:
            raise ValueError(f"in {self.name}, the column {header!r} needs one number in each row")
        return np.where(np.isnan(values), default, np.broadcast_to(values, self.count))

    def place(self, row: int) -> str:
        return f"{row_name(next(iter(self.columns.values())), row)} of {self.name}"

    def refuse(self, row: int, reason: str) -> NoReturn:
        raise ValueError(f"{self.place(row)}: {reason}")

    def require(self, holds: Mask, reason: str) -> None:
        if not holds.all():
            self.refuse(int(holds.argmin()), reason)


def _is_nothing(table: Any) -> bool:
    if isinstance(table, list | tuple):
        return not table
    return table is None or getattr(table, "shape", None) == (0, 0)


def _is_column(cells: Any) -> bool:
    is_scalar = isinstance(cells, str | bytes) or getattr(cells, "ndim", 1) == 0
    return isinstance(cells, Iterable) and not is_scalar


def _with_named_index(table: Any) -> Any:
    """A DataFrame may be indexed by its times."""
    names = getattr(getattr(table, "index", None), "names", ())
    is_timed = any(str(name).lower() in ("t", "time") for name in names)
    return table.reset_index() if is_timed and not set(names) & set(table.keys()) else table
