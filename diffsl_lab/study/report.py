"""Results that show as a table, in a terminal and in a notebook."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape

_MOST_ROWS = 60


class Report(ABC):
    notes: tuple[str, ...]

    @abstractmethod
    def _table(self) -> tuple[str, Sequence[str], Sequence[Sequence[str]]]:
        """Return a title, the columns' headers and the rows."""

    def _shortened(self) -> tuple[str, list[Sequence[str]]]:
        title, headers, rows = self._table()
        more = [f"{len(rows) - _MOST_ROWS:,} more", *[""] * (len(headers) - 1)]
        return title, [headers, *rows[:_MOST_ROWS], *[more] * (len(rows) > _MOST_ROWS)]

    def __repr__(self) -> str:
        title, rows = self._shortened()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        return "\n".join([title, *map(str.rstrip, lines), *(f"note: {n}" for n in self.notes)])

    def _repr_html_(self) -> str:
        title, (headers, *rows) = self._shortened()
        body = "".join(_row("td", row) for row in rows)
        notes = "".join(f"<p><b>Note:</b> {escape(note)}</p>" for note in self.notes)
        table = f"<table><thead>{_row('th', headers)}</thead><tbody>{body}</tbody></table>"
        return f"<div><p>{escape(title)}</p>{table}{notes}</div>"


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def listed(names: Sequence[str], most: int = 8) -> str:
    """Return "`a`, `b` and `c`"."""
    quoted = [f"`{name}`" for name in names[:most]]
    *rest, last = quoted + [f"{len(names) - most:,} more"] * (len(names) > most)
    return f"{', '.join(rest)} and {last}" if rest else last
