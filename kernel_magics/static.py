"""What a cell shows where no widget runs: HTML with a picture, and plain text."""

from __future__ import annotations

import base64
import functools
import io
from html import escape
from typing import Any

import numpy as np

from diffsl_lab import Solution, inspection
from kernel_magics.session import Session

_MOST_ROWS = 12
_MOST_TENSORS = 40
_MOST_VALUES = 400
_BARS = "▁▂▃▄▅▆▇█"
_SPARK_LENGTH = 32
_PICTURE_DPI = 90
_LEFT = 'style="text-align:left"'


class Report:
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
        lines = [f"{session.name}: {summary(session)}", *table * bool(rows), *_remarks(session)]
        return "\n".join(filter(None, [*lines, _failure(session)]))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        bundle = {"text/plain": repr(self)}
        if self._pictures:
            run = self._session.run
            if run and len(run.solution.t):
                bundle["image/png"] = _picture(run.solution)
            bundle["text/html"] = self._html(bundle.get("image/png"))
        return bundle

    def _html(self, picture: str | None) -> str:
        session = self._session
        parts = [f"<p><b>{escape(session.name)}</b>: {escape(summary(session))}</p>"]
        if failure := _failure(session):
            style = "white-space:pre-wrap;border-left:3px solid #d33;padding-left:8px"
            parts.append(f'<pre style="{style}">{escape(failure)}</pre>')
        if picture:
            alt = escape(f"The solution of {session.name}")
            parts.append(f'<img alt="{alt}" src="data:image/png;base64,{picture}">')
        if session.missing:
            header, rows = _tensor_table(session)
            lines = [_html_row("th", header), *(_html_row("td", cells) for cells in rows)]
            parts.append(f"<table>{''.join(lines)}</table>")
        parts += [f"<p><small>{escape(remark)}</small></p>" for remark in _remarks(session)]
        # The class keeps MathJax away from any `$` in the model's text.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def summary(session: Session) -> str:
    if session.missing:
        lacking = " or ".join(session.missing)
        return f"{counted(len(session.model.ast.definitions), 'tensor')}, and no {lacking} yet"
    return ", ".join(counted(count, kind[:-1]) for kind, count in session.sizes.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def tensor_values(session: Session, name: str, shape: tuple[int, ...]) -> Any:
    """Return a small tensor at the start of the solve, and None for a large one."""
    if np.prod(shape, dtype=float) > _MOST_VALUES:
        return None
    try:
        return session.model.tensor(name, session.t0, params=session.values)
    except ValueError:  # An index that is out of range until an event changes `N`.
        return None


def _failure(session: Session) -> str:
    return (session.run and session.run.failure) or ""


def _remarks(session: Session) -> list[str]:
    if session.run is None:
        return [f"Add to it with `%%diffsl {session.name} --extend`."] * bool(session.missing)
    solution = session.run.solution
    reached = solution.t[-1] if len(solution.t) else session.t0
    events = f", with {counted(len(solution.events), 'event')}" * bool(solution.events)
    work = f"Solved to t = {reached:g} in {counted(solution.stats.steps, 'step')}{events}."
    time_note = [f"{session.time_note} Choose it with --time."] * bool(session.time_note)
    return [*[work] * (not session.run.failure), *time_note, *solution.notes]


def _output_table(session: Session) -> tuple[list[str], list[list[str]]]:
    assert session.run
    solution, rows = session.run.solution, []
    log_start = inspection.time_axis(solution, None)
    axis = solution.t if log_start is None else np.log(np.maximum(solution.t, log_start))
    outputs = [s for s in inspection.offered_series(session.model) if s.rows is not None]
    for series in outputs[:_MOST_ROWS] if len(solution.t) else ():
        values = series.values(solution)
        entries = range(series.size) if series.size <= 4 else (0, series.size // 2, series.size - 1)
        for entry in entries:
            curve = values[entry]
            ends = (f"{value:.6g}" for value in (curve[0], curve[-1]))
            rows.append([series.label(entry), *ends, _sparkline(axis, curve)])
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
        values = tensor_values(session, layout.name, layout.shape)
        shown = "" if values is None else _values_text(values)
        shape = inspection.shape_text(layout.shape)
        rows.append(
            [layout.name, shape, layout.kind, f"{layout.entries:,}", layout.dependency, shown]
        )
    if len(layouts) > _MOST_TENSORS:
        rows.append([f"and {len(layouts) - _MOST_TENSORS} more", *[""] * 5])
    return ["tensor", "shape", "layout", "entries", "class", "values"], rows


def _values_text(values: Any) -> str:
    style: Any = {"float_kind": "{:.6g}".format}
    text = np.array2string(values, threshold=25, edgeitems=2, formatter=style, separator=", ")
    return " ".join(text.split())


def _html_row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag} {_LEFT}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _picture(solution: Solution) -> str:
    canvas, png = _canvas(), io.BytesIO()
    try:
        solution.plot(ax=canvas.figure)
        canvas.print_png(png)
    finally:
        # Clearing axes that share a log scale makes older matplotlib warn, so they go first.
        for axes in canvas.figure.axes:
            canvas.figure.delaxes(axes)
        canvas.figure.clear()
    return base64.b64encode(png.getvalue()).decode()


@functools.cache
def _canvas() -> Any:
    """One canvas draws every picture, as it remembers the labels that it has laid out."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    return FigureCanvasAgg(Figure(dpi=_PICTURE_DPI))
