"""A solution's plot as a PNG, with words above and below it.

The words are drawn, as an output shows only one of its forms, and a picture inside HTML does not
survive the sanitiser of JupyterLab's export.
"""

from __future__ import annotations

import base64
import functools
import io
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from diffsl_lab import Solution

_DPI = 90
_FONT_SIZE, _LINE_HEIGHT, _MARGIN = 12, 16, 8
_MOST_LINES = 30
_INK, _MUTED, _ALARM = "#1d2330", "#5d6677", "#c62828"


def picture(solution: Solution, title: str, failure: str, remarks: Sequence[str]) -> str:
    """Return the PNG in base 64."""
    plot = _plot(solution)
    columns = int((plot.width - 2 * _MARGIN) / _font().getlength("0"))
    above = _lines(title, _INK, columns) + _lines(failure, _ALARM, columns)
    below = _lines("\n".join(remarks), _MUTED, columns)
    height = plot.height + _LINE_HEIGHT * len(above + below) + 2 * _MARGIN
    whole = Image.new("RGB", (plot.width, height), "white")
    whole.paste(plot, (0, _MARGIN + _LINE_HEIGHT * len(above)), plot)
    for row, (text, colour) in enumerate(above + below):
        top = _MARGIN + _LINE_HEIGHT * row + (plot.height if row >= len(above) else 0)
        ImageDraw.Draw(whole).text((_MARGIN, top), text, colour, _font())
    png = io.BytesIO()
    whole.save(png, "png")
    return base64.b64encode(png.getvalue()).decode()


def _lines(text: str, colour: str, columns: int) -> list[tuple[str, str]]:
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, columns)]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"… and {len(lines) - _MOST_LINES + 1} more lines"]
    return [(line, colour) for line in lines]


def _plot(solution: Solution) -> Image.Image:
    canvas = _canvas()
    try:
        solution.plot(ax=canvas.figure)
        canvas.draw()  # type: ignore[no-untyped-call]
        return Image.fromarray(np.array(canvas.buffer_rgba()))  # type: ignore[no-untyped-call]
    finally:
        # Clearing axes that share a log scale makes older matplotlib warn, so they go first.
        for axes in canvas.figure.axes:
            canvas.figure.delaxes(axes)
        canvas.figure.clear()


@functools.cache
def _canvas() -> FigureCanvasAgg:
    """One canvas draws every picture, as it remembers the labels that it has laid out."""
    return FigureCanvasAgg(Figure(dpi=_DPI))


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSansMono.ttf")
    return ImageFont.truetype(str(path), _FONT_SIZE)
