"""A solution and its sensitivities as plain data, thinned for a chart that is redrawn often."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.model import Model
from diffsl_lab.plots import choices
from diffsl_lab.plots.choices import Panel
from diffsl_lab.plots.series import Series, output_series
from diffsl_lab.solution import Solution

Data = dict[str, Any]

_MOST_POINTS = 1600
_MOST_CELLS_ACROSS = 200
_MOST_OFFERED = 300
_MOST_EVENTS = 200
_SAMPLED_ENTRIES = 5
_MOST_SENSITIVE_PANELS, _MOST_SENSITIVE_CURVES, _MOST_RANKED = 4, 6, 14
_LARGEST_TENSOR = 100_000


def offered_series(model: Model) -> list[Series]:
    """Return what can be plotted: the outputs, then the states, then all else that varies."""
    core = model._core
    outputs = output_series(core)[:_MOST_OFFERED]
    taken, state = {"out", *(series.caption for series in outputs)}, core.checked.special("u")
    if core.checked.special("out") is None or any(
        symbol.is_label and symbol.tensor is state for symbol in core.checked.symbols.values()
    ):
        taken.add("u")
    others = [
        (symbol.tensor is not state, Series(name, symbol.size))
        for name, symbol in core.checked.symbols.items()
        if name not in taken
        and symbol.tensor.depends & (Depends.STATE | Depends.TIME)
        and not symbol.tensor.depends & Depends.DUDT
        and symbol.size <= _LARGEST_TENSOR
    ]
    others.sort(key=lambda pair: pair[0])
    return outputs + [series for _, series in others[:_MOST_OFFERED]]


def time_axis(solution: Solution, logarithmic: bool | None) -> float | None:
    """Return where a logarithmic time axis starts, or None for a linear one."""
    return choices.time_axis(solution.t, solution.y, logarithmic)


class Arrangement:
    """Shares curves among panels, and keeps to that while an input is dragged."""

    def __init__(self, series: Sequence[Series], maps: bool, log_values: bool) -> None:
        self._series, self._maps, self._log_values = series, maps, log_values
        self._groups: list[list[int]] | None = None

    def chart(self, solution: Solution, log_start: float | None) -> list[Data]:
        if not len(solution.t):
            return []
        shown = [(series, series.values(solution)) for series in self._series]
        maps = [Panel(s.caption, (), rows) for s, rows in shown if self._maps and s.size > 1]
        if self._maps and not maps and len(shown) > 1:
            return [_map(solution.t, choices.overview(*zip(*shown, strict=True)), log_start)]
        labels, curves = [], []
        for series, rows in shown:
            for entry in () if self._maps and series.size > 1 else _sample(series.size):
                labels.append(series.label(entry))
                curves.append(rows[entry])
        panels = self._curves(solution.t, labels, np.array(curves)) if curves else []
        return panels + [_map(solution.t, panel, log_start) for panel in maps]

    def _curves(self, t: FloatArray, labels: list[str], curves: FloatArray) -> list[Data]:
        groups = self._groups or choices.share_axes(curves, self._log_values)
        if len(t) > 2:
            self._groups = groups
        kept = _thin(curves)
        return [
            {"labels": [labels[k] for k in group], "t": t[kept], "curves": curves[group][:, kept]}
            for group in groups
        ]


def event_marks(solution: Solution) -> list[Data]:
    return [{"t": event.t, "index": event.index} for event in solution.events[:_MOST_EVENTS]]


def sensitivity_chart(
    solution: Solution, series: Sequence[Series], scaled: bool, log_start: float | None
) -> Data:
    """Return the inputs, most influential first, and the curves of the first few."""
    influence = choices.influence(solution, series, log_start is not None)
    ranked = np.argsort(-influence, kind="stable")[:_MOST_RANKED].tolist()
    names, sizes = solution.sens_names, choices.input_sizes(solution)
    drawn = sorted(ranked[:_MOST_SENSITIVE_CURVES])
    panels = []
    for one in series[:_MOST_SENSITIVE_PANELS]:
        slopes = np.array([one.derivatives(solution, by) * sizes[by] for by in drawn])
        entry = int(choices.limits(np.abs(slopes).sum(axis=0))[1].argmax())
        curves = slopes[:, entry] / (1 if scaled else sizes[drawn, None])
        kept = _thin(curves)
        panels.append(
            {
                "caption": one.label(entry) + ", the most sensitive entry" * (one.size > 1),
                "labels": [names[by] for by in drawn],
                "t": solution.t[kept],
                "curves": curves[:, kept],
            }
        )
    ranking = [{"name": names[by], "influence": float(influence[by])} for by in ranked]
    return {"panels": panels, "ranking": ranking}


def step_chart(t: FloatArray, *rows: FloatArray) -> list[FloatArray]:
    """Thin the record of a solver's steps, keeping its extremes."""
    kept = _thin(np.array(rows))
    return [each[kept] for each in (t, *rows)]


def _sample(size: int) -> Sequence[int]:
    if size <= choices.MOST_CURVES:
        return range(size)
    return [round(k * (size - 1) / (_SAMPLED_ENTRIES - 1)) for k in range(_SAMPLED_ENTRIES)]


def _thin(curves: FloatArray) -> Any:
    """Keep every peak, and enough in between for a smooth line."""
    count = curves.shape[1]
    if count <= _MOST_POINTS:
        return slice(None)
    even = np.linspace(0, count - 1, _MOST_POINTS // 2).astype(np.int64)
    return np.union1d(choices.thin(curves, _MOST_POINTS), even)


def _map(t: FloatArray, panel: Panel, log_start: float | None) -> Data:
    columns = choices.map_columns(t, log_start, _MOST_CELLS_ACROSS)
    cells, merged = choices.map_rows(panel.values[:, columns], _MOST_CELLS_ACROSS)
    with np.errstate(over="ignore"):
        cells32 = cells.astype(np.float32)
    return {
        "caption": panel.caption,
        "labels": list(panel.labels[::merged]),
        "t": t[columns],
        "cells": cells32,
        "entries": len(panel.values),
        "merged": merged,
    }
