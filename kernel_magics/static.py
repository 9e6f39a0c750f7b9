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
    """The extension's `saved.js` knows a saved workbench by this line."""
    return f"{session.name}: {summary(session)}"


def summary(session: Session) -> str:
    if session.missing:
        lacking = " or ".join(session.missing)
        return f"{counted(len(session.model.ast.definitions), 'tensor')}, and no {lacking} yet"
    return ", ".join(counted(count, kind[:-1]) for kind, count in session.sizes.items())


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
        entries = range(series.size) if series.size <= 4 else (0, series.size // 2, series.size - 1)
        for entry in entries:
            curve = values[entry]
            ends = (f"{value:.6g}" for value in (curve[0], curve[-1]))
            rows.append([series.label(entry), *ends, _sparkline(axis, curve)])
        if len(entries) < series.size:
            rows.append([f"and {series.size - len(entries):,} more entries", "", "", ""])
    if rows and len(outputs) > _MOST_ROWS:
        rows.append([f"and {len(outputs) - _MOST_ROWS} more", "", "", ""])
    return ["", "first", "last", "over t" if log_start is None else "over log t"], rows


def _sparkline(t: Any, curve: Any) -> str:
    sign = 1 if t[-1] >= t[0] else -1
    even = np.interp(sign * np.linspace(t[0], t[-1], _SPARK_LENGTH), sign * t, curve)
    with np.errstate(all="ignore"):
        heights = np.nan_to_num((even - even.min()) / np.ptp(even)).clip(0, 1)
    return "".join(_BARS[round(height * (len(_BARS) - 1))] for height in heights)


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
