"""Figures and tables as Markdown, which also reads well in a terminal."""

import math

_START, _END = "<!-- measured: start -->", "<!-- measured: end -->"


def table(header, rows):
    rows = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def duration(seconds):
    if seconds is None or not math.isfinite(seconds):
        return "-"
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def factor(ratio):
    return f"{ratio:.0f}×" if ratio >= 99.5 else f"{ratio:.3g}×"


def write_measured(page, text):
    """Put `text` between the markers of the file `page`, or else at its end."""
    old = page.read_text(encoding="utf-8") if page.exists() else ""
    before, marked, rest = old.partition(_START)
    before, after = (before, rest.partition(_END)[2]) if marked else (before + "\n", "\n")
    page.write_text(f"{before}{_START}\n{text}{_END}{after}", encoding="utf-8")
