"""Read a table of inputs that take new values during a solve."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.core import Core
from diffsl_lab.request.rows import Rows
from diffsl_lab.tables import is_missing, numbers


class Changes(NamedTuple):
    """Each entry of the inputs that takes a new value, in the order of time."""

    t: FloatArray
    input: IntArray
    value: FloatArray

    def apply(self, params: FloatArray, first: int, last: int) -> None:
        """Make those from `first` up to `last`, in place."""
        inputs, latest = np.unique(self.input[first:last][::-1], return_index=True)
        params[inputs] = self.value[first:last][::-1][latest]


def read_changes(core: Core, table: Any, name: str = "changes") -> Changes:
    rows = Rows(table, name)
    times = [h for h in rows.columns if str(h).lower() == "time" and core.inputs.find(h) is None]
    time = "t" if "t" in rows.columns or not times else times[0]
    if rows.count and time not in rows.columns:
        raise ValueError(f"{name} needs a column 't'")
    t = rows.numbers(time)
    rows.require(np.isfinite(t), "a change needs a finite time")
    found = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for header in rows.columns:
        if header != time:
            found.append(_column(core, rows, header))
    row, inputs, values = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((inputs, t[row]))
    row, inputs, values = row[order], inputs[order], values[order]
    is_again = (np.diff(t[row]) == 0) & (np.diff(inputs) == 0)
    if len(clashes := np.flatnonzero(is_again & (np.diff(values) != 0))):
        at = clashes[0] + 1
        rows.refuse(
            row[at], f"{core.inputs.names[inputs[at]]!r} gets two values at t = {t[row[at]]:g}"
        )
    return Changes(t[row], inputs, values)


def _column(core: Core, rows: Rows, header: Any) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the row, the input and the value of each cell that is not empty."""
    if (positions := core.inputs.find(header)) is None:
        unknown = arguments.unknown_name(header, "input", core.inputs.groups)
        raise ValueError(f"in {rows.name}, {unknown}")
    positions = positions.ravel()
    values = np.empty((rows.count, len(positions)))
    if len(positions) == 1:
        values[:, 0] = rows.numbers(header)
    else:
        for at, cell in enumerate(rows.cells(header)):
            given = np.nan if is_missing(cell) else numbers(cell, f"{header!r} in {rows.place(at)}")
            if np.size(given) not in (1, len(positions)):
                rows.refuse(
                    at, f"{header!r} needs 1 or {len(positions)} numbers, not {np.size(given)}"
                )
            values[at] = np.ravel(given)
    row, entry = np.nonzero(~np.isnan(values))
    return row, positions[entry], values[row, entry]
