"""The figures of a fit and of its profiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from diffsl_lab.arrays import FloatArray
from diffsl_lab.plots import canvas, choices

_MOST_FITTED = 9
_MOST_NAMED = 16
_MOST_PROFILES = 36
_BAND_OPACITY = 0.2
_WIDTHS, _LEGEND_WIDTH = {1: 7.2, 2: 10, 3: 12, 4: 14}, 1
"""In inches: of a figure by its number of columns, and of the names of experiments beside it."""
_MARKERS = {0: ("o", "data"), -1: ("v", "below a limit"), 1: ("^", "above a limit")}


class Fitted(NamedTuple):
    """One scalar in one experiment."""

    label: str
    t: FloatArray
    observed: FloatArray
    sides: FloatArray
    """−1 or 1 where `observed` is a limit that the value lies below or above."""
    scores: FloatArray
    """Residuals, in standard deviations."""
    curve_t: FloatArray
    curve: FloatArray
    reach: FloatArray | None = None
    """Half the width of the curve's confidence band."""
    axis: str = "t"
    """The name of what `t` holds, such as a dose."""


def plot_fit(
    count: int,
    panel: Callable[[int], tuple[str, list[Fitted]]],
    level: float,
    logx: bool | None,
    logy: bool,
    *,
    is_scaled: bool = True,
    most: int = _MOST_FITTED,
) -> Axes:
    """Plot up to `most` of `count` scalars. `panel` gives the caption and the data of each."""
    shown = [panel(at) for at in choices.sample(count, most)]
    colours = _colours([one.label for _, fitted in shown for one in fitted])
    rows, columns = _grid_shape(len(shown))
    width = _WIDTHS[columns] + (_LEGEND_WIDTH if len(colours) > 1 else 0)
    row_height = 4.2 if rows == 1 else 3.4 if rows < 4 else 2.8
    figure = canvas.figure(width, 0.4 + row_height * rows)
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[3, 1] * rows)
    for place, (caption, fitted) in enumerate(shown):
        row, column = divmod(place, columns)
        top = figure.add_subplot(grid[2 * row, column])
        bottom = figure.add_subplot(grid[2 * row + 1, column], sharex=top)
        canvas.dress(bottom, canvas.literal(fitted[0].axis))
        canvas.dress(top, None).margins(x=0.02)
        canvas.name_axes(top, caption)
        _draw_fitted(top, fitted, colours)
        _set_scales(top, fitted, logx, logy)
        _draw_confidence(top, fitted, colours, level)
        _draw_residuals(bottom, fitted, colours, is_scaled)
    _add_legend(figure, colours)
    remarks = [f"{len(shown)} of {count:,} observed"] if len(shown) < count else []
    remarks += [f"{len(colours):,} experiments"] if len(colours) > _MOST_NAMED else []
    canvas.remark(figure.axes[0], ", ".join(remarks), "left")
    return figure.axes[0]


def _grid_shape(count: int) -> tuple[int, int]:
    """Return the rows and columns for so many panels."""
    columns = 2 if count == 4 else min(count, 3 if count <= 9 else 4)
    return -(-count // columns), columns


def _colours(labels: list[str]) -> dict[str, Any]:
    """Tell experiments apart by colour. Alone, an experiment has none of its own."""
    named = list(dict.fromkeys(filter(None, labels)))
    if len(named) <= 10:
        return {label: f"C{at}" for at, label in enumerate(named)}
    shades = colormaps["turbo"](np.linspace(0.03, 0.97, len(named)))
    return dict(zip(named, map(tuple, shades), strict=True))


def _draw_fitted(ax: Axes, fitted: list[Fitted], colours: dict[str, Any]) -> None:
    for one in fitted:
        for side, (marker, label) in _MARKERS.items():
            if (own := one.sides == side).any():
                style = {"color": colours.get(one.label, "0.2"), "markersize": 5 if side else 3.5}
                style |= {"fillstyle": "none" if side else "full", "label": label, "zorder": 3}
                ax.plot(one.t[own], one.observed[own], marker, **style)
        colour = colours.get(one.label, canvas.GREY if colours else "C0")
        width = 1.5 if len(fitted) < 5 else 1.0
        line = {"color": colour, "linewidth": width, "label": "fit", "marker": ""}
        if len(np.unique(one.curve_t)) == 1:
            line |= {"marker": "_", "markersize": 10}
        canvas.draw_curve(ax, one.curve_t, one.curve, **line)


def _set_scales(ax: Axes, fitted: list[Fitted], logx: bool | None, logy: bool) -> None:
    longest = max(fitted, key=lambda one: np.ptp(one.curve_t))
    times = np.concatenate([one.t for one in fitted])
    observed = np.concatenate([one.observed for one in fitted])
    order = np.argsort(longest.t)
    if logx is None and choices.wants_log_time(longest.t[order], longest.observed[None, order]):
        logx = True
    if longest.axis == "t":
        start = canvas.choose_time_axis(longest.curve_t, longest.curve[None], logx)
        if start is not None:
            start = min(start, times[times > 0].min(initial=np.inf))
        canvas.set_scales(ax, np.append(longest.curve_t, times), start)
    canvas.set_scales(ax, times, None, logy)
    if logy and len(positive := observed[observed > 0]):
        peak = max(choices.magnitude(one.curve) for one in fitted)
        ax.set_ylim(positive.min() / 3, max(positive.max(), peak) * 2)


def _draw_confidence(ax: Axes, fitted: list[Fitted], colours: dict[str, Any], level: float) -> None:
    ax.set_ylim(ax.get_ylim())  # A wide band must not flatten the data.
    for one in fitted:
        if one.reach is not None:
            ax.fill_between(
                one.curve_t,
                one.curve - one.reach,
                one.curve + one.reach,
                color=colours.get(one.label, "C0"),
                alpha=_BAND_OPACITY,
                linewidth=0,
                label=f"{100 * level:g}% confidence",
            )


def _draw_residuals(
    ax: Axes, fitted: list[Fitted], colours: dict[str, Any], is_scaled: bool
) -> None:
    ax.axhline(0, color=canvas.GREY if colours else "C0", linewidth=1)
    for one in fitted:
        ax.plot(one.t, one.scores, "o", color=colours.get(one.label, "0.2"), markersize=3)
    scores = np.concatenate([one.scores for one in fitted])
    reach = 1.15 * max(choices.magnitude(scores), 2.5 if is_scaled else 0)
    ax.set(ylim=(-reach, reach), ylabel="residual / σ" if is_scaled else "residual")
    ax.margins(x=0.02)


def _add_legend(figure: Figure, colours: dict[str, Any]) -> None:
    handles: dict[str, Any] = {}
    for ax in figure.axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            handles.setdefault(label, handle)
    order = [*(label for _, label in _MARKERS.values()), "fit"]
    labels = sorted(handles, key=lambda label: order.index(label) if label in order else len(order))
    marks = [handles[label] for label in labels]
    key = figure.legend(marks, labels, loc="outside upper right", ncols=5, frameon=False)
    if colours:  # This key holds for every experiment, so it has the colour of none.
        for mark in filter(None, key.legend_handles):
            mark.set(color="0.3", alpha=_BAND_OPACITY if isinstance(mark, Patch) else None)
    if 1 < len(colours) <= _MOST_NAMED:
        lines = [Line2D([], [], color=colour, linewidth=3) for colour in colours.values()]
        names = [canvas.shortened(label, 32) for label in colours]
        figure.legend(lines, names, loc="outside right center", frameon=False, fontsize="small")


class ProfileCurve(NamedTuple):
    """The likelihood profile of one input: by how much −2 log L `rises` at each of its `values`."""

    caption: str
    estimate: float
    verdict: str
    is_log: bool
    values: FloatArray
    rises: FloatArray
    interval: tuple[float, float]


def plot_profiles(curves: Sequence[ProfileCurve], threshold: float, level: float) -> Axes:
    shown = [curves[at] for at in choices.sample(len(curves), _MOST_PROFILES)]
    rows, columns = _grid_shape(len(shown))
    figure = canvas.figure(2 + 2.8 * columns, 0.6 + 2.5 * rows)
    for place, one in enumerate(shown):
        ax = figure.add_subplot(rows, columns, place + 1)
        canvas.dress(ax, canvas.shortened(one.caption, 32))
        ax.plot(one.values, one.rises, ".-", color="C0", markersize=4, label="profile")
        ax.plot(one.estimate, 0, "o", color="0.2", markersize=5, label="estimate")
        ax.axhline(threshold, color="C3", lw=1, ls="--", label=f"{100 * level:g}% threshold")
        ends = np.clip(one.interval, one.values[0], one.values[-1])
        ax.axvspan(*np.where(np.isnan(ends), one.estimate, ends), color="C0", alpha=0.12, lw=0)
        if one.is_log and one.values[-1] > 20 * one.values[0]:
            ax.set_xscale("log")
        ax.set_ylim(min(one.rises.min(), 0) - 0.05 * threshold, 1.4 * threshold)
        ax.set_ylabel("" if place % columns else "rise in −2 log L")
        canvas.remark(ax, one.verdict, "right", "C3")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False
    )
    if len(shown) < len(curves):
        canvas.remark(figure.axes[0], f"{len(shown)} of {len(curves):,} profiles", "left")
    return figure.axes[0]
