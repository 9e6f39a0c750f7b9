"""The figures of a fit and of its profiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.plots import canvas, choices
from diffsl_lab.plots.studies import spread

_MOST_FITTED = 9
_MOST_NAMED = 16
_MOST_PROFILES = 36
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
    shown = [panel(at) for at in spread(count, most)]
    colours = _colours([one.label for _, fitted in shown for one in fitted])
    columns = 2 if len(shown) == 4 else min(len(shown), 3 if len(shown) <= 9 else 4)
    rows = -(-len(shown) // columns)
    width, height = (7.2, 10, 12, 14)[columns - 1], 4.2 if rows == 1 else 3.4 if rows < 4 else 2.8
    figure = canvas.figure(width + (len(colours) > 1), 0.4 + height * rows)
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[3, 1] * rows)
    for place, (caption, fitted) in enumerate(shown):
        row, column = divmod(place, columns)
        top = figure.add_subplot(grid[2 * row, column])
        bottom = canvas.dress(figure.add_subplot(grid[2 * row + 1, column], sharex=top))
        canvas.dress(top, has_time_label=False).margins(x=0.02)
        canvas.name_axes(top, caption)
        _draw_fitted(top, fitted, colours, level, logx, logy)
        _draw_residuals(bottom, fitted, colours, is_scaled)
    _add_legend(figure, colours)
    remarks = [f"{len(shown)} of {count:,} observed"] if len(shown) < count else []
    remarks += [f"{len(colours):,} experiments"] if len(colours) > _MOST_NAMED else []
    figure.axes[0].set_title(", ".join(remarks), loc="left", fontsize="small", color="0.4")
    return figure.axes[0]


def _colours(labels: list[str]) -> dict[str, Any]:
    """Tell experiments apart by colour. Alone, an experiment has none of its own."""
    named = list(dict.fromkeys(filter(None, labels)))
    if len(named) <= 10:
        return {label: f"C{at}" for at, label in enumerate(named)}
    shades = colormaps["turbo"](np.linspace(0.03, 0.97, len(named)))
    return dict(zip(named, map(tuple, shades), strict=True))


def _draw_fitted(
    ax: Axes, fitted: list[Fitted], colours: dict[str, Any], level: float, logx: Any, logy: bool
) -> None:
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
    longest = max(fitted, key=lambda one: np.ptp(one.curve_t))
    times, observed = (np.concatenate([one[k] for one in fitted]) for k in (1, 2))
    order = np.argsort(longest.t)
    if logx is None and choices.wants_log_time(longest.t[order], longest.observed[None, order]):
        logx = True
    if longest.axis == "t":
        start = canvas.choose_time_axis(longest.curve_t, longest.curve[None], logx)
        start = start and min(start, times[times > 0].min(initial=np.inf))
        canvas.set_scales(ax, np.append(longest.curve_t, times), start)
    canvas.set_scales(ax, times, None, logy)
    if logy and len(positive := observed[observed > 0]):
        peak = max(choices.magnitude(one.curve) for one in fitted)
        ax.set_ylim(positive.min() / 3, max(positive.max(), peak) * 2)
    ax.set_ylim(ax.get_ylim())  # A wide band must not flatten the data.
    for one in fitted:
        if one.reach is not None:
            edges, colour = (one.curve - one.reach, one.curve + one.reach), colours.get(one.label)
            label = f"{100 * level:g}% confidence"
            ax.fill_between(one.curve_t, *edges, color=colour or "C0", alpha=0.2, lw=0, label=label)


def _draw_residuals(
    ax: Axes, fitted: list[Fitted], colours: dict[str, Any], is_scaled: bool
) -> None:
    ax.axhline(0, color=canvas.GREY if colours else "C0", linewidth=1)
    for one in fitted:
        ax.plot(one.t, one.scores, "o", color=colours.get(one.label, "0.2"), markersize=3)
    scores = np.concatenate([one.scores for one in fitted])
    reach = 1.15 * max(choices.magnitude(scores), 2.5 * is_scaled)
    ax.set(ylim=(-reach, reach), ylabel="residual / σ" if is_scaled else "residual")
    ax.set_xlabel(fitted[0].axis)
    ax.margins(x=0.02)


def _add_legend(figure: Figure, colours: dict[str, Any]) -> None:
    handles: dict[str, Any] = {}
    for ax in figure.axes:
        drawn, labels = ax.get_legend_handles_labels()
        handles = dict(zip(labels[::-1], drawn[::-1], strict=True)) | handles
    order = ["data", "below a limit", "above a limit", "fit"]
    labels = sorted(handles, key=lambda label: order.index(label) if label in order else len(order))
    marks = [handles[label] for label in labels]
    key = figure.legend(marks, labels, loc="outside upper right", ncols=5, frameon=False)
    if colours:
        for mark in filter(None, key.legend_handles):
            mark.set(color="0.3", alpha=mark.get_alpha())
    if 1 < len(colours) <= _MOST_NAMED:
        lines = [Line2D([], [], color=colour, linewidth=3) for colour in colours.values()]
        names = [canvas.shortened(label, 32) for label in colours]
        figure.legend(lines, names, loc="outside right center", frameon=False, fontsize="small")


class ProfileCurve(NamedTuple):
    caption: str
    estimate: float
    verdict: str
    is_log: bool
    values: FloatArray
    rises: FloatArray
    interval: tuple[float, float]


def plot_profiles(curves: Sequence[ProfileCurve], threshold: float, level: float) -> Axes:
    shown = [curves[at] for at in spread(len(curves), _MOST_PROFILES)]
    columns = 2 if len(shown) == 4 else min(len(shown), 3 if len(shown) <= 9 else 4)
    rows = -(-len(shown) // columns)
    figure = canvas.figure(2 + 2.8 * columns, 0.6 + 2.5 * rows)
    for place, one in enumerate(shown):
        ax = canvas.dress(figure.add_subplot(rows, columns, place + 1))
        ax.plot(one.values, one.rises, ".-", color="C0", markersize=4, label="profile")
        ax.plot(one.estimate, 0, "o", color="0.2", markersize=5, label="estimate")
        ax.axhline(threshold, color="C3", lw=1, ls="--", label=f"{100 * level:g}% threshold")
        ends = np.clip(one.interval, one.values[0], one.values[-1])
        ax.axvspan(*np.where(np.isnan(ends), one.estimate, ends), color="C0", alpha=0.12, lw=0)
        if one.is_log and one.values[-1] > 20 * one.values[0]:
            ax.set_xscale("log")
        ax.set_ylim(min(one.rises.min(), 0) - 0.05 * threshold, 1.4 * threshold)
        ax.set_xlabel(canvas.shortened(one.caption, 32))
        ax.set_ylabel("" if place % columns else "rise in −2 log L")
        ax.set_title(one.verdict, loc="right", fontsize="small", color="C3")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False
    )
    if len(shown) < len(curves):
        note = f"{len(shown)} of {len(curves):,} profiles"
        figure.axes[0].set_title(note, loc="left", fontsize="small", color="0.4")
    return figure.axes[0]
