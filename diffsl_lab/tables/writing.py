"""Write CSV."""

import csv
from collections.abc import Iterable
from typing import TextIO


def write_header(file: TextIO, names: Iterable[str]) -> None:
    """Write a row of names so that no spreadsheet takes one for a formula."""
    write_rows(file, [[f"'{name}" if name.startswith(tuple("=+-@")) else name for name in names]])


def write_rows(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    csv.writer(file, lineterminator="\n").writerows(rows)
