"""What a cell shows where no widget runs: a picture, and plain text."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from diffsl_lab import inspection
from diffsl_lab.inspection import abridged, counted
from kernel_magics.session import Session

_MOST_ROWS = 12
_MOST_TENSORS = 40
_MOST_VALUES_LISTED = 4
_LONGEST_SHOWN_WHOLE = 4
_BARS = "▁▂▃▄▅▆▇█"
_IN_ASCII = str.maketrans(_BARS + "×", "_.,-=+*#x")
_SPARK_LENGTH = 32


class StaticView:
    """A snapshot of a session, for IPython to display."""

    def __init__(self, session: Session, pictures: bool = True) -> None:
        self._session, self._pictures = session, pictures

    def __repr__(self) -> str:
        session = self._session
        header, rows = _tensor_table(session) if session.missing else _output_table(session)
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        table = [
            "  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in (header, *rows)
        ]
        lines = [_title(session), *(table if rows else []), *_remarks(session)]
        return "\n".join(filter(None, [*lines, _failure(session)]))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        session, bundle = self._session, {"text/plain": _printable(repr(self))}
        if self._pictures and session.run and len(session.run.solution.t):
            from kernel_magics.picture import picture

            words = _title(session), _failure(session), _remarks(session)
            bundle["image/png"] = picture(session.run.solution, *words)
        return bundle


def _printable(text: str) -> str:
    """Without a kernel IPython prints the text, and a pipe on Windows takes no block characters."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return text.translate(_IN_ASCII).encode(encoding, "backslashreplace").decode(encoding)
    return text


def _title(session: Session) -> str:
    return f"{session.name}: {session.summary}"


def _failure(session: Session) -> str:
    return (session.run and session.run.failure) or ""


def _remarks(session: Session) -> list[str]:
    if session.run is None:
        return [f"Add to it with `%%diffsl {session.name} --extend`."] if session.missing else []
    solution = session.run.solution
    reached = solution.t[-1] if len(solution.t) else session.t0
    events = f", with {counted(len(solution.events), 'event')}" if solution.events else ""
    work = f"Solved to t = {reached:g} in {counted(solution.stats.steps, 'step')}{events}."
    remarks = [] if session.run.failure else [work]
    if session.time_note:
        remarks.append(f"{session.time_note} Choose it with --time.")
    return [*remarks, *session.gaps(), *solution.notes]


def _output_table(session: Session) -> tuple[list[str], list[list[str]]]:
    assert session.run
    solution, rows = session.run.solution, []
    log_start = inspection.time_axis(solution, None)
    axis = solution.t if log_start is None else np.log(np.maximum(solution.t, log_start))
    outputs = [s for s in inspection.offered_series(session.model)[0] if s.rows is not None]
    for series in outputs[:_MOST_ROWS] if len(solution.t) else ():
        values = series.values(solution)
        size = series.size
        entries = range(size) if size <= _LONGEST_SHOWN_WHOLE else (0, size // 2, size - 1)
        for entry in entries:
            curve = values[entry]
            ends = (f"{value:.6g}" for value in (curve[0], curve[-1]))
            rows.append([series.label(entry), *ends, _sparkline(axis, curve)])
        if len(entries) < size:
            rows.append([f"and {size - len(entries):,} more entries", "", "", ""])
    if rows and len(outputs) > _MOST_ROWS:
        rows.append([f"and {len(outputs) - _MOST_ROWS} more", "", "", ""])
    return ["", "first", "last", "over t" if log_start is None else "over log t"], rows


def _sparkline(t: Any, curve: Any) -> str:
    """Draw a curve in one line of text, with a gap wherever it is not finite."""
    sign = 1 if t[-1] >= t[0] else -1
    even = np.interp(sign * np.linspace(t[0], t[-1], _SPARK_LENGTH), sign * t, curve)
    is_drawn = np.isfinite(even)
    low, high = even.min(where=is_drawn, initial=np.inf), even.max(where=is_drawn, initial=-np.inf)
    with np.errstate(all="ignore"):
        heights = np.nan_to_num((even - low) / (high - low)).clip(0, 1)
    bars = (_BARS[round(height * (len(_BARS) - 1))] for height in heights)
    return "".join(bar if drawn else " " for bar, drawn in zip(bars, is_drawn, strict=True))


def _tensor_table(session: Session) -> tuple[list[str], list[list[str]]]:
    layouts, rows = list(session.model.layouts.values()), []
    for layout in layouts[:_MOST_TENSORS]:
        shown = _values_text(session, layout.name, layout.shape)
        shape = inspection.shape_text(layout.shape)
        rows.append(
            [layout.name, shape, layout.kind, f"{layout.entries:,}", layout.dependency, shown]
        )
    if len(layouts) > _MOST_TENSORS:
        rows.append([f"and {len(layouts) - _MOST_TENSORS} more", *[""] * 5])
    return ["tensor", "shape", "layout", "entries", "class", "values"], rows


def _values_text(session: Session, name: str, shape: tuple[int, ...]) -> str:
    found = inspection.tensor_values(session.model, name, session.values, session.options)
    if "grid" in found:
        style: Any = {"float_kind": "{:.6g}".format}
        values = found["grid"].reshape(shape)
        text = np.array2string(values, threshold=25, edgeitems=2, formatter=style, separator=", ")
    elif "entries" in found:
        pairs = list(zip(found["places"], found["entries"], strict=True))[:_MOST_VALUES_LISTED]
        text = abridged([f"({place}): {value:.6g}" for place, value in pairs], found["count"])
    else:
        text = ""
    return " ".join([*text.split(), *found["remarks"]])
