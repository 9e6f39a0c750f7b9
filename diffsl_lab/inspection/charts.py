"""A solution and its sensitivities as plain data, thinned for a chart that is redrawn often.

Whatever is thinned, capped or left out is told in the sentences under `omitted`. A saved page has
no Python, so `kernel_magics/page/panels.js` gives the same data: change the two together.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.model import Model
from diffsl_lab.plots import choices
from diffsl_lab.plots.choices import Panel
from diffsl_lab.plots.series import Series, output_series
from diffsl_lab.solution import Solution
from diffsl_lab.solver.actions import Action

Data = dict[str, Any]

_MOST_POINTS = 1600
_MOST_CELLS_ACROSS = 200
_MOST_OFFERED = 300
_MOST_MARKS = 2000
_ACTIONS = {Action.CHANGE: "change", Action.START_INFUSION: "infusion", Action.BOLUS: "dose"}
_MOST_PHASE_POINTS = 8000
_SAMPLED_ENTRIES = 5
_MOST_SENSITIVE_PANELS, _MOST_SENSITIVE_CURVES, _MOST_RANKED = 6, 6, 14
_LARGEST_TENSOR = 100_000


def offered_series(model: Model) -> tuple[list[Series], list[str]]:
    """Return what can be plotted, and in words what cannot.

    That is the outputs, then the states, then all else that varies.
    """
    checked, outputs = model._core.checked, output_series(model._core)
    symbols, state = checked.symbols, checked.special("u")
    taken = {"out", *(series.caption for series in outputs)}
    has_labels = any(symbol.is_label and symbol.tensor is state for symbol in symbols.values())
    if has_labels or checked.special("out") is None:  # `u` is on offer already, in its parts.
        taken.add("u")
    others = [
        Series(name, symbol.size)
        for name, symbol in symbols.items()
        if name not in taken
        and symbol.tensor.depends & (Depends.STATE | Depends.TIME)
        and not symbol.tensor.depends & Depends.DUDT
    ]
    others.sort(key=lambda series: symbols[series.caption].tensor is not state)
    small = [series for series in others if series.size <= _LARGEST_TENSOR]
    offered = outputs[:_MOST_OFFERED] + small[:_MOST_OFFERED]
    if rest := len(outputs) + len(others) - len(offered):
        return offered, [f"{rest:,} more are too many or too large to list: see `solution.plot`."]
    return offered, []


def time_axis(solution: Solution, logarithmic: bool | None) -> float | None:
    """Return where a logarithmic time axis starts, or None for a linear one."""
    return choices.time_axis(solution.t, solution.y, logarithmic)


class Arrangement:
    """Shares curves among panels, and keeps to that while an input is dragged."""

    def __init__(self, series: Sequence[Series], maps: bool, log_values: bool) -> None:
        self._series, self._maps, self._log_values = series, maps, log_values
        self._groups: list[list[int]] | None = None

    def chart(self, solution: Solution, log_start: float | None) -> Data:
        """Return the panels against time: those of curves, and then the heat maps."""
        if not len(solution.t):
            return {"panels": [], "omitted": []}
        omitted: list[str] = []
        shown = [(series, series.values(solution)) for series in self._series]
        maps = [Panel(s.caption, (), rows) for s, rows in shown if self._maps and s.size > 1]
        if self._maps and not maps and len(shown) > 1:
            maps, shown = [choices.overview(*zip(*shown, strict=True))], []
        curves = _curves([pair for pair in shown if not maps or pair[0].size == 1], omitted)
        panels = self._panels(solution.t, curves, omitted) if curves else []
        panels += [_heat_map(solution.t, panel, log_start, omitted) for panel in maps]
        return {"panels": panels, "omitted": omitted}

    def phase(self, solution: Solution, wanted: Sequence[str]) -> Data:
        """Return one curve against another: the two that are `wanted`, or else the first two.

        Points that are not neighbours in the solution are never joined: the chord between them
        could pass anywhere.
        """
        t, omitted = solution.t, list[str]()
        curves = _curves([(series, series.values(solution)) for series in self._series], omitted)
        if len(curves) < 2 or not len(t):
            return {"panels": [], "omitted": []}
        labels = list(wanted if wanted and set(wanted) <= set(curves) else list(curves)[:2])
        is_joined = len(t) <= _MOST_PHASE_POINTS
        kept = np.arange(len(t)) if is_joined else _scattered(len(t), _MOST_PHASE_POINTS)
        if not is_joined:
            omitted.append(f"Of {len(t):,} points, {len(kept):,} are drawn, and not joined.")
        path = np.array([curves[label] for label in labels])
        times = np.array([event.t for event in solution.events])
        order = np.argsort(t, kind="stable")
        at_events = order[np.searchsorted(t[order], times).clip(max=len(t) - 1)]
        at_events = at_events[t[at_events] == times]
        panel = {"labels": labels, "t": t[kept], "curves": path[:, kept], "joined": is_joined}
        marks = path[:, at_events[_scattered(len(at_events), _MOST_MARKS)]]
        return {"panels": [panel | {"offered": list(curves), "events": marks}], "omitted": omitted}

    def _panels(self, t: FloatArray, named: dict[str, Any], omitted: list[str]) -> list[Data]:
        labels, curves = list(named), np.array(list(named.values()))
        groups = self._groups or choices.share_axes(curves, self._log_values)
        if len(t) > 2:  # A solve that failed at once says nothing about the curves' sizes.
            self._groups = groups
        kept = _thinned(curves, _MOST_POINTS, "points", omitted)
        return [
            {"labels": [labels[k] for k in group], "t": t[kept], "curves": curves[group][:, kept]}
            for group in groups
        ]


def event_marks(solution: Solution, log_start: float | None) -> Data:
    """Return the events, doses and changes, but for any that are too close to tell apart."""
    omitted: list[str] = []
    t = np.array([event.t for event in solution.events], float)
    index = np.array([event.index for event in solution.events], float)
    kept = _told_apart(t, log_start, "events", omitted)
    return {
        "events": {"t": t[kept], "index": index[kept], "count": len(t)},
        "actions": _actions(solution, log_start, omitted),
        "infusions": _infusions(solution, log_start, omitted),
        "omitted": omitted,
    }


def _actions(solution: Solution, log_start: float | None, omitted: list[str]) -> Data:
    """Return by kind when each was given, its amount, rate or value, and to which of `names`."""
    if (schedule := solution._problem.options.schedule) is None or not len(solution.t):
        return {}
    actions, core = schedule.actions(solution._problem.params, ()), solution._problem.core
    found = {}
    for kind, noun in _ACTIONS.items():
        if len(given := np.flatnonzero((actions.kind == kind) & (actions.t < solution.t[-1]))):
            kept = given[_told_apart(actions.t[given], log_start, f"{noun}s", omitted)]
            targets, to = np.unique(actions.target[kept], return_inverse=True)
            names = (core.inputs if kind == Action.CHANGE else core.states).names
            found[noun] = {
                "t": actions.t[kept],
                "value": actions.value[kept],
                "to": to.astype(float),
                "names": [names[at] for at in targets],
            }
    return found


def _infusions(solution: Solution, log_start: float | None, omitted: list[str]) -> FloatArray:
    """Return the starts and the ends of the stretches in which any infusion runs."""
    spans = [(start, start + length) for start, length in solution._doses_given() if length]
    if not spans:
        return np.zeros((2, 0))
    starts, ends = np.array(spans).T
    ends = np.maximum.accumulate(ends)
    firsts = np.flatnonzero(np.append(True, starts[1:] > ends[:-1]))
    firsts = firsts[_told_apart(starts[firsts], log_start, "stretches of infusion", omitted)]
    lasts = np.append(firsts[1:], len(starts)) - 1
    return np.array([starts[firsts], np.minimum(ends[lasts], solution.t[-1])])


def sensitivity_chart(
    solution: Solution, series: Sequence[Series], scaled: bool, log_start: float | None
) -> Data:
    """Return the inputs, most influential first, and the curves of the first few.

    No share of an input at 0 moves anything, so those come last, and are measured per unit.
    """
    influence = choices.influence(solution, series, log_start is not None)
    names, is_zero = solution.sens_names, solution._sens_values == 0
    ranked = np.lexsort((-influence, is_zero))[:_MOST_RANKED].tolist()
    drawn, shown = sorted(ranked[:_MOST_SENSITIVE_CURVES]), series[:_MOST_SENSITIVE_PANELS]
    omitted = []
    if len(shown) < len(series):
        omitted.append(
            f"The first {len(shown)} of {len(series):,} outputs are drawn: the menu has the others."
            " The ranking is over all."
        )
    if len(drawn) < len(names):
        listed = f", and the first {len(ranked)} listed" if len(ranked) < len(names) else ""
        omitted.append(f"Of {len(names):,} inputs, the first {len(drawn)} are drawn{listed}.")
    if solution.sens is not None and not np.isfinite(solution.sens).all():
        omitted.append("Derivatives that are not finite are left out, of the ranking too.")
    labels = [f"{names[by]} (per unit)" if scaled and is_zero[by] else names[by] for by in drawn]
    most = min(_MOST_POINTS, 2 * _MOST_POINTS // len(shown))
    panels = [
        _sensitivity_panel(solution, one, np.array(drawn), scaled, most, omitted)
        | {"labels": labels}
        for one in shown
    ]
    curve_of = dict(zip(drawn, labels, strict=True))
    ranking = [
        {
            "name": names[by],
            "influence": float(influence[by]),
            "perUnit": bool(is_zero[by]),
            "curve": curve_of.get(by),
        }
        for by in ranked
    ]
    return {"panels": panels, "ranking": ranking, "omitted": omitted}


def _sensitivity_panel(
    solution: Solution, one: Series, inputs: IntArray, scaled: bool, most: int, omitted: list[str]
) -> Data:
    """Return a curve for each of `inputs`: of a vector, those of the entry that they move most."""
    raw = one.derivatives(solution, inputs)
    moves = raw * choices.input_sizes(solution)[inputs, None, None]
    entry = int(choices.limits(np.abs(moves).sum(axis=0))[1].argmax())
    curves = (moves if scaled else raw)[:, entry]
    kept = _thinned(curves, most, "points", omitted)
    caption = one.label(entry) + (", the most sensitive entry" if one.size > 1 else "")
    return {"caption": caption, "t": solution.t[kept], "curves": curves[:, kept]}


def step_chart(solution: Solution) -> Data:
    """Return each step's end, size, order and method, and each rejected one's start and size."""
    trace, omitted = solution._result.trace, list[str]()
    assert trace
    sizes = np.abs(trace.step)
    way = np.copysign(1, solution._problem.end - solution._problem.options.t0)
    # A step that passes an event ends there, where the next begins.
    following = np.append(trace.t[1:], solution.t[-1] if solution._result.stopped else way * np.inf)
    ends = way * np.minimum(way * trace.t + sizes, way * following[: len(sizes)])
    taken = np.array([ends, sizes, trace.order, trace.method])[:, trace.accepted]
    rejected = np.array([trace.t, sizes])[:, ~trace.accepted]
    return {
        "taken": taken[:, _thinned(taken[1:], _MOST_POINTS, "steps", omitted)],
        "methods": [(name, solution.stats.methods.get(name, 0)) for name in trace.methods],
        "rejected": rejected[:, _thinned(rejected[1:], _MOST_POINTS, "rejected steps", omitted)],
        "omitted": omitted,
    }


def _curves(
    shown: Sequence[tuple[Series, FloatArray]], omitted: list[str]
) -> dict[str, FloatArray]:
    """Return curves by label: all the entries of a short series, and some of a long one."""
    curves: dict[str, FloatArray] = {}
    for series, rows in shown:
        entries: Sequence[int] = range(series.size)
        if series.size > choices.MOST_CURVES:
            entries = np.linspace(0, series.size - 1, _SAMPLED_ENTRIES).round().astype(int).tolist()
            omitted.append(
                f"Of the {series.size:,} entries of {series.caption}, {len(entries)} are shown."
            )
        for entry in entries:
            label = series.label(entry)
            while label in curves:  # `out` may list one expression twice.
                label += "′"
            curves[label] = rows[entry]
    return curves


def _thinned(curves: FloatArray, most: int, what: str, omitted: list[str]) -> IntArray:
    """Return the positions of the highs and lows, and of enough between for a smooth line."""
    count = curves.shape[1]
    if count <= most:
        return np.arange(count)
    omitted.append(f"The {count:,} {what} are thinned, keeping the highs and lows of each stretch.")
    even = np.linspace(0, count - 1, most // 2).astype(np.int64)
    return np.union1d(choices.thin(curves, most), even)


def _scattered(count: int, most: int) -> IntArray:
    """Return positions with both ends and no rhythm, as one might keep time with a cycle."""
    if count <= most:
        return np.arange(count)
    return np.union1d(np.random.default_rng(0).choice(count, most - 2, False), [0, count - 1])


def _told_apart(t: FloatArray, log_start: float | None, what: str, omitted: list[str]) -> IntArray:
    """Return all the positions in `t`, or of many times, one for each sliver of the axis."""
    if len(t) <= _MOST_MARKS:
        return np.arange(len(t))
    omitted.append(f"The {len(t):,} {what} are too many to have a mark each.")
    axis = t if log_start is None else np.log(np.maximum(t, log_start))
    slivers = np.floor((axis - axis.min()) / (np.ptp(axis) or 1) * (_MOST_MARKS - 1))
    return np.sort(np.unique(slivers, return_index=True)[1])


def _heat_map(t: FloatArray, panel: Panel, log_start: float | None, omitted: list[str]) -> Data:
    columns = choices.map_columns(t, log_start, _MOST_CELLS_ACROSS)
    if np.count_nonzero(np.unique(t) >= (log_start or -np.inf)) > len(columns):
        omitted.append(f"The heat map blends between {len(columns)} of the {len(t):,} times.")
    cells, merged = choices.map_rows(panel.values[:, columns], _MOST_CELLS_ACROSS)
    if merged > 1:
        omitted.append(f"Each row of {panel.caption} is the largest in size of {merged:,} entries.")
    if 1e-30 < choices.magnitude(cells) < 1e30:  # Half the bytes will do.
        cells = cells.astype(np.float32)
    return {
        "caption": panel.caption,
        "labels": list(panel.labels[::merged]),
        "t": t[columns],
        "cells": cells,
        "entries": len(panel.values),
        "merged": merged,
    }
