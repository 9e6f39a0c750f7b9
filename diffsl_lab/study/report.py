"""Results that show as a table, in a terminal and in a notebook."""

from __future__ import annotations

import sys
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from html import escape
from typing import Any

from diffsl_lab.errors import ModelWarning

_MOST_ROWS = 60


class Report(ABC):
    """A subclass gives the `_table`, and `notes` to stand under it."""

    notes: tuple[str, ...]
    _warned_in: Any = None
    """A weak reference to the notebook's cell that showed some notes as warnings, and those."""

    def _warn(self, stacklevel: int = 3) -> None:
        """Give each note as a `ModelWarning`."""
        cell = _running_cell()
        with warnings.catch_warnings(record=True) if cell else nullcontext([]) as shown:
            for note in self.notes:
                warnings.warn(note, ModelWarning, stacklevel=stacklevel)
        for each in shown:
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)
        if shown:
            self._warned_in = weakref.ref(cell), {str(each.message) for each in shown}

    def _unseen_notes(self) -> list[str]:
        """Leave out the notes that stand under the running cell already, as warnings."""
        cell, seen = self._warned_in or (None, ())
        is_same_cell = cell is not None and cell() is not None and cell() is _running_cell()
        return [note for note in self.notes if not (is_same_cell and note in seen)]

    @abstractmethod
    def _table(self) -> tuple[str, Sequence[str], Sequence[Sequence[str]]]:
        """Return a title, the columns' headers and the rows."""

    def _shortened(self) -> tuple[str, list[Sequence[str]]]:
        title, headers, rows = self._table()
        if (more := len(rows) - _MOST_ROWS) > 0:
            rows = [*rows[:_MOST_ROWS], [f"{more:,} more", *[""] * (len(headers) - 1)]]
        return title, [headers, *rows]

    def __repr__(self) -> str:
        title, rows = self._shortened()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        notes = [f"note: {note}" for note in self._unseen_notes()]
        return "\n".join([title, *map(str.rstrip, lines), *notes])

    def _repr_html_(self) -> str:
        title, (headers, *rows) = self._shortened()
        body = "".join(_row("td", row) for row in rows)
        notes = "".join(f"<p><b>Note:</b> {escape(note)}</p>" for note in self._unseen_notes())
        table = f"<table><thead>{_row('th', headers)}</thead><tbody>{body}</tbody></table>"
        return f"<div><p>{escape(title)}</p>{table}{notes}</div>"


def _running_cell() -> Any:
    """Return what stands for the cell that IPython is running, if it is running one."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell and shell.displayhook.exec_result


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def listed(names: Sequence[str], most: int = 8) -> str:
    """Return "`a`, `b` and `c`"."""
    quoted = [f"`{name}`" for name in names[:most]]
    if len(names) > most:
        quoted.append(f"{len(names) - most:,} more")
    *rest, last = quoted
    return f"{', '.join(rest)} and {last}" if rest else last
