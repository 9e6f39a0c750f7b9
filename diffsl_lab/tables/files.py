"""Read a table from a CSV or Excel file, as people save them."""

from __future__ import annotations

import csv
import io
import os
import re
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from diffsl_lab.syntax import read_text
from diffsl_lab.tables.columns import PADDING, FileColumn, is_missing

_MOST_CHARACTERS = 500_000_000
_MOST_TITLE_ROWS = 100
_DELIMITERS = "\t;,| "
_NUMBER = re.compile(r"[<>≤≥=\s]*[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+−]?\d+)?")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?A]$)")
"""Not a spreadsheet's error, such as #N/A."""
_THOUSANDS = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}")
"""Such as 1,234, where the mark may be a decimal point or may group the digits."""


class _Merit(NamedTuple):
    """How likely a row is to hold the headers, by these signs in turn."""

    is_known: bool
    is_no_comment: bool
    words: int


class _Row(NamedTuple):
    place: str
    cells: list[str]


def read_table(
    path: str | os.PathLike[str], is_header: Callable[[str], bool] | None = None
) -> list[tuple[str, FileColumn]]:
    """Return each column of a file with its header. Cells are text, with a point for decimals.

    The headers are in the row with the most words, among those with a cell that passes
    `is_header` if there are any. What stands above them is left out, as are empty rows and
    columns, and rows that start with `# `.
    """
    path = Path(path)
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise ValueError(
            f"{path.name} is in Excel's old format, or has a password: save it as .xlsx or .csv"
        )
    if start == b"PK\x03\x04":
        rows, delimiter = _choose_sheet(path, is_header), None
    else:
        rows, delimiter = _split_lines(path, is_header)
    if not rows:
        raise ValueError(f"{path.name} is empty")
    header, *body = rows[_find_header(rows, is_header)[0] :]
    body = _without_comments([row for row in body if row.cells != header.cells])
    if delimiter == " ":
        _check_no_gaps(_uncommented(header), body)
    return _as_columns(_uncommented(header), _with_decimal_points(body))


def _find_header(rows: list[_Row], is_header: Callable[[str], bool] | None) -> tuple[int, _Merit]:
    """Return the position of the first row with the most merit, and that merit."""

    def merit(row: _Row) -> _Merit:
        cells = _uncommented(row).cells
        words = sum(not is_missing(cell) and not _NUMBER.fullmatch(cell) for cell in cells)
        is_known = is_header is not None and any(map(is_header, cells))
        return _Merit(is_known, words > 0 and cells == row.cells, words)

    merits = [merit(row) for row in rows[:_MOST_TITLE_ROWS]] or [_Merit(False, False, 0)]
    return merits.index(max(merits)), max(merits)


def _kept(rows: Iterator[_Row]) -> Iterator[_Row]:
    """Strip the cells, and leave out empty rows and the fences of pasted Markdown."""
    for place, raw in rows:
        cells = [cell.strip(PADDING) for cell in raw]
        if any(cells) and not cells[0].startswith("```"):
            yield _Row(place, cells)


def _uncommented(row: _Row) -> _Row:
    """NumPy and NONMEM put `#` before the headers."""
    first, *rest = row.cells
    return _Row(row.place, rest if first == "#" else [first.removeprefix("#").strip(), *rest])


def _without_comments(body: list[_Row]) -> list[_Row]:
    """`#3` may be a label, or the start of a row that was struck out. If all rows start with `#`,
    those like it are labels.
    """
    marked = [row for row in body if _COMMENT.match(row.cells[0])]
    doubtful = [row for row in marked if re.match(r"#\S", row.cells[0]) and any(row.cells[1:])]
    if doubtful and len(marked) < len(body):
        raise ValueError(
            f"{doubtful[0].place} starts with {doubtful[0].cells[0][:40]!r}, which may be a label "
            "or a comment: delete the `#`, or put a space after it to leave the row out"
        )
    return doubtful or [row for row in body if not _COMMENT.match(row.cells[0])]


def _check_no_gaps(header: _Row, body: list[_Row]) -> None:
    """Between spaces an empty cell leaves no trace, and those after it would move up."""
    wanted = sum(map(bool, header.cells))
    for row in body:
        if (count := sum(map(bool, row.cells))) < wanted:
            raise ValueError(
                f"{row.place} has {count} values for {wanted} headers, and spaces do not show "
                "which is missing: write NA there, or separate the columns by commas"
            )


def _split_lines(path: Path, is_header: Callable[[str], bool] | None) -> tuple[list[_Row], str]:
    """Split at the delimiter that gives the best headers, and return that too."""
    text = read_text(path, limit=_MOST_CHARACTERS).rstrip("\x1a")

    def rows(delimiter: str) -> Iterator[_Row]:
        lines = io.StringIO(text.replace("\t", " ") if delimiter == " " else text)
        reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
        try:
            for cells in reader:
                yield _Row(f"line {line} of {path.name}", cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"line {line} of {path.name} is no CSV: {error}") from None

    def merit(delimiter: str) -> tuple[bool, bool, bool, int]:
        top = list(islice(_kept(rows(delimiter)), _MOST_TITLE_ROWS))
        at, header = _find_header(top, is_header)
        is_table = header.words > 1 and any(len(row.cells) > 1 for row in top[at + 1 :])
        return is_table, header.is_known, delimiter != " ", header.words

    best = max(_DELIMITERS, key=merit)
    return list(_kept(rows(best))), best


def _choose_sheet(path: Path, is_header: Callable[[str], bool] | None) -> list[_Row]:
    sheets = {name: rows for name, rows in _sheets(path) if rows}
    fitting = [name for name, rows in sheets.items() if _find_header(rows, is_header)[1].is_known]
    if len(names := fitting or list(sheets)) > 1:
        raise ValueError(
            f"{path.name} has tables on the sheets {', '.join(map(repr, names))}: keep one, or "
            "choose it with `pandas.read_excel(path, sheet_name=...)`"
        )
    return sheets[names[0]] if names else []


def _sheets(path: Path) -> Iterator[tuple[str, list[_Row]]]:
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise ImportError('Excel files need openpyxl: pip install "diffsl-lab[excel]"') from None
    content = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            values = load_workbook(io.BytesIO(content), data_only=True)
            formulas = load_workbook(io.BytesIO(content))
    except Exception as error:  # Each layer, from zip to XML, has errors of its own.
        raise ValueError(f"{path.name} is no Excel workbook that can be read: {error}") from None
    for sheet in values.worksheets:
        if sheet.sheet_state == "visible":
            yield sheet.title, list(_kept(_sheet_rows(sheet, formulas[sheet.title], path.name)))


def _sheet_rows(sheet: Any, formulas: Any, filename: str) -> Iterator[_Row]:
    """A cell that is merged down a column stands for each of its rows."""
    merged = {
        (row, area.min_col): sheet.cell(area.min_row, area.min_col).value
        for area in sheet.merged_cells.ranges
        for row in range(area.min_row, area.max_row + 1)
    }

    def text(cell: Any) -> str:
        value = merged.get((cell.row, cell.column), cell.value)
        if value is None and cell.data_type == "n":  # Perhaps a formula that was never computed.
            value = formulas.cell(cell.row, cell.column).value
        return "" if value is None else _Exact(value) if isinstance(value, float) else str(value)

    for number, cells in enumerate(sheet.iter_rows(min_row=1), 1):
        yield _Row(f"row {number} of {filename}", [text(cell) for cell in cells])


class _Exact(str):
    """A number that a workbook stored as one, so that its point is beyond doubt."""

    def strip(self, _: str | None = None, /) -> _Exact:
        return self  # It has no padding, and `str.strip` would give a plain `str`.


def _with_decimal_points(rows: list[_Row]) -> list[_Row]:
    """Replace decimal commas, if the file leaves no doubt that they are that."""
    numbers = [
        (row.place, cell)
        for row in rows
        for cell in row.cells
        if not isinstance(cell, _Exact) and _NUMBER.fullmatch(cell)
    ]
    if not (commas := [(place, cell) for place, cell in numbers if "," in cell]):
        return rows
    grouped = [(p, c) for p, c in numbers if c.count(",") + c.count(".") > 1]
    points = [(p, c) for p, c in numbers if "." in c]
    if grouped or all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
        place, cell = (grouped or commas)[0]
        raise ValueError(
            f"{place} has {cell!r}, in which a comma may mark decimals or thousands: "
            "save numbers with a decimal point, and nothing between thousands"
        )
    if points:
        raise ValueError(
            f"{commas[0][0]} has {commas[0][1]!r} but {points[0][0]} has {points[0][1]!r}: "
            "use one decimal mark, and nothing between thousands"
        )
    return [
        _Row(place, [c.replace(",", ".") if _NUMBER.fullmatch(c) else c for c in cells])
        for place, cells in rows
    ]


def _as_columns(header: _Row, body: list[_Row]) -> list[tuple[str, FileColumn]]:
    headers, places = header.cells, [row.place for row in body]
    named = max(at for at, name in enumerate(headers) if name) + 1
    for row in body:
        if extra := [cell for cell in row.cells[named:] if not is_missing(cell)]:
            raise ValueError(
                f"{row.place} has {extra[0][:40]!r} beyond the last header, in {header.place}"
            )
    columns = []
    for at, name in enumerate(headers[:named]):
        cells = [str(row.cells[at]) if at < len(row.cells) else "" for row in body]
        if name or not (all(map(is_missing, cells)) or (at == 0 and _counts_rows(cells))):
            columns.append((name, FileColumn(cells, places)))
    return columns


def _counts_rows(cells: list[str]) -> bool:
    """Tell whether this is the index that pandas and R save in front of a table."""
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)
