"""The figures of a solution and of its sensitivities."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.phrases import counted
from diffsl_lab.plots import canvas, choices
from diffsl_lab.plots.choices import Panel
from diffsl_lab.plots.series import Series, TimeCourse, entry_labels

_MOST_EVENT_LINES = 40
_MOST_CURVES_ON_GIVEN_AXES = 20
_MOST_OUTPUTS, _MOST_INPUTS, _MOST_RANKED = 4, 6, 15
_BEFORE_FAILURE = 0.98
_ALARM, _DOSE = "#c62828", "0.3"


class Marks(NamedTuple):
    """What happened in a solve, besides its curves."""

    events: Sequence[float] = ()
    doses: Sequence[tuple[float, float]] = ()
    """When each begins, and how long it lasts."""
    failed_at: float | None = None
    stopped: bool = False
    interrupted: bool = False


def plot_solution(
    solution: TimeCourse,
    series: Sequence[Series],
    marks: Marks,
    ax: Axes | Figure | None,
    logx: bool | None,
    logy: bool,
) -> Axes:
    t = solution.t
    values = [canvas.drawable(one.values(solution)) for one in series]
    log_start = canvas.choose_time_axis(t, np.concatenate(values), logx)
    if isinstance(ax, Axes):
        panels = [_one_panel(series, values)]
    else:
        panels = choices.arrange(series, values, log_values=logy)
    axes, colour = canvas.panel_axes(len(panels), ax), 0
    for place, panel in zip(axes, panels, strict=True):
        if panel.is_map:
            canvas.draw_map(place, t, panel, log_start, logy)
        else:
            for label, curve in zip(panel.labels, panel.values, strict=True):
                # Colours run on through the panels, but the user's own axes keep their cycle.
                own = None if place is ax else f"C{colour}"
                canvas.draw_curve(place, t, curve, label=label, color=own)
                colour += 1
            canvas.name_curves(place, panel.labels)
            if marks.failed_at is not None and not logy:
                _look_before_failure(place, t, panel.values)
        canvas.set_scales(place, t, log_start, logy and not panel.is_map)
        _draw_marks(place, t, marks)
    _say_how_it_ended(axes[0], t, marks)
    return axes[0]


def plot_against(
    solution: TimeCourse,
    series: Sequence[Series],
    across: Sequence[Series],
    marks: Marks,
    ax: Axes | Figure | None,
    logx: bool | None,
    logy: bool,
) -> Axes:
    """Draw some series against another, with a dot at the start and arrows along the way."""
    if (size := sum(one.size for one in across)) != 1:
        raise ValueError(f"x must name one number, not {size}: pick an entry, such as 'c[0]'")
    labels = entry_labels(series)
    if len(labels) > _MOST_CURVES_ON_GIVEN_AXES:
        raise ValueError(f"{len(labels):,} curves are too many to draw against `x`: name fewer")
    x = canvas.drawable(across[0].values(solution)[0])
    curves = canvas.drawable(np.vstack([one.values(solution) for one in series]))
    if len(labels) > 1 and (name := across[0].label(0)) in labels:
        curves = np.delete(curves, labels.index(name), axis=0)
        labels.remove(name)
    place = canvas.plane_axes(ax, across[0].label(0))
    canvas.set_scales(place, x, None, logy)
    if logx:
        place.set_xscale("log", nonpositive="mask")
    lines = [
        canvas.draw_path(place, x, curve, label=canvas.literal(label))
        for label, curve in zip(labels, curves, strict=True)
    ]
    for line, curve in zip(lines, curves, strict=True):
        canvas.draw_arrows(place, x, curve, (0.15, 0.6), line.get_color())
    canvas.name_curves(place, labels)
    _say_how_it_ended(place, solution.t, marks)
    return place


def _one_panel(series: Sequence[Series], values: Sequence[FloatArray]) -> Panel:
    """Put everything in one panel, for the user's own axes."""
    if len(series) == 1:
        return choices.arrange(series, values, log_values=True)[0]
    if sum(one.size for one in series) > _MOST_CURVES_ON_GIVEN_AXES:
        return choices.overview(series, values)
    return Panel("", entry_labels(series), np.concatenate(values))


def _look_before_failure(ax: Axes, t: FloatArray, values: FloatArray) -> None:
    """Keep a blow-up at the very end from flattening all that came before."""
    if len(t) < 3:
        return
    before = np.abs(t - t[0]) <= _BEFORE_FAILURE * abs(t[-1] - t[0])
    low, high = map(float, choices.limits(values[:, before].ravel()))
    least, most = map(float, choices.limits(values.ravel()))
    reach = high - low
    if reach > 0 and most - least > 10 * reach:
        ax.set_ylim(max(least, low - reach) - reach / 20, min(most, high + reach) + reach / 20)


def _draw_marks(ax: Axes, t: FloatArray, marks: Marks) -> None:
    along = ax.get_xaxis_transform()
    if times := marks.events:
        height, dashes = (1.0, ":") if len(times) <= _MOST_EVENT_LINES else (0.03, "-")
        style: dict[str, Any] = {"color": canvas.GREY, "linewidth": 0.9, "linestyle": dashes}
        ax.vlines(times, 0, height, transform=along, **style)
    if not len(t):
        return
    # Doses hang from the top edge, clear of curves that start from zero.
    first, last = sorted((t[0], t[-1]))
    doses = [(at, length) for at, length in marks.doses if at <= last and at + length >= first]
    style = {"transform": along, "color": _DOSE, "clip_on": False, "gid": "doses"}
    if boluses := [at for at, length in doses if not length]:
        is_few = len(boluses) <= 2 * _MOST_EVENT_LINES
        ax.scatter(boluses, np.ones(len(boluses)), 22, marker="v" if is_few else "|", **style)
    if infusions := [(max(at, first), min(at + length, last)) for at, length in doses if length]:
        ax.hlines(np.ones(len(infusions)), *zip(*infusions, strict=True), linewidth=4, **style)
    if marks.failed_at is not None:
        ax.vlines(marks.failed_at, 0, 1, transform=along, color=_ALARM, linewidth=1)


def _say_how_it_ended(ax: Axes, t: FloatArray, marks: Marks) -> None:
    counts = {"dose": len(marks.doses), "event": len(marks.events)}
    if marks.failed_at is not None:
        text = f"the solve failed at t = {marks.failed_at:.6g}"
    elif marks.interrupted:
        text = "the solve was interrupted"
    elif marks.stopped:
        text = f"stopped by an event at t = {t[-1]:.6g}"
    else:
        text = ", ".join(counted(n, noun) for noun, n in counts.items() if n)
    if text:
        canvas.remark(ax, text, "right", canvas.MUTED if marks.failed_at is None else _ALARM)


def plot_sensitivities(
    solution: TimeCourse,
    series: Sequence[Series],
    inputs: Sequence[int],
    marks: Marks,
    *,
    chose_outputs: bool,
    chose_inputs: bool,
    scaled: bool,
    logx: bool | None,
) -> Axes:
    """Draw those by `inputs`, which are places in `sens`. More is shown of what the user chose."""
    chosen, t = np.array(inputs), solution.t
    values = np.concatenate([one.values(solution) for one in series])
    log_start = canvas.choose_time_axis(t, values, logx)
    influence = choices.influence(solution, series, log_start is not None)
    ranked = chosen[np.argsort(-influence[chosen], kind="stable")]
    drawn = ranked[: choices.MOST_CURVES if chose_inputs else _MOST_INPUTS]
    most = 2 * _MOST_OUTPUTS if chose_outputs else _MOST_OUTPUTS
    panels, is_all = _sensitivity_panels(solution, series, drawn, scaled, most)

    figure = canvas.figure(10, max(3.8, 0.9 + 1.7 * len(panels)))
    grid = figure.add_gridspec(len(panels), 2, width_ratios=(2.6, 1))
    axes: list[Axes] = []
    for row in range(len(panels)):
        ax = figure.add_subplot(grid[row, 0], sharex=axes[0] if axes else None)
        axes.append(canvas.dress(ax, "t" if row == len(panels) - 1 else None))
    for ax, (title, panel) in zip(axes, panels, strict=True):
        if panel.is_map:
            canvas.draw_map(ax, t, panel, log_start, logy=False)
        else:
            for rank, (label, curve) in enumerate(zip(panel.labels, panel.values, strict=True)):
                canvas.draw_curve(ax, t, curve, color=f"C{rank}", label=label)
            ax.set_ylabel(panel.caption)
        ax.set_title(canvas.literal(title), fontsize="medium")
        canvas.set_scales(ax, t, log_start)
        _draw_marks(ax, t, marks)
    if not is_all:
        canvas.remark(axes[0], "the most sensitive outputs", "right")
    if lines := next((ax.get_lines() for ax in axes if ax.get_lines()), None):
        columns = max(1, 100 // (8 + max(len(str(line.get_label())) for line in lines)))
        figure.legend(handles=lines, loc="outside lower left", ncols=columns, frameon=False)
    _draw_ranking(figure.add_subplot(grid[:, 1]), solution, ranked, influence, len(drawn))
    return axes[0]


class _Candidate(NamedTuple):
    """A panel of sensitivities, which competes with the others for room."""

    turn: int
    """Every output has its first panel before any has a second."""
    peak: float
    title: str
    panel: Panel


def _sensitivity_panels(
    solution: TimeCourse, series: Sequence[Series], inputs: IntArray, scaled: bool, most: int
) -> tuple[list[tuple[str, Panel]], bool]:
    """Return the `most` sensitive panels with their titles, and whether they show every output.

    A scalar has one panel, with a curve for each input. A long vector has a map for each input.
    """
    names, sizes = solution.sens_names, choices.input_sizes(solution)[inputs, None, None]
    caption, labels = "p · ∂y/∂p" if scaled else "∂y/∂p", [names[by] for by in inputs]
    candidates = []
    for one in series:
        raw, values = one.derivatives(solution, inputs), one.values(solution)
        shown = raw * sizes if scaled else raw
        peaks = choices.limits(np.abs(raw * sizes))[1]
        if one.size > choices.MOST_CURVES:
            for turn, label in enumerate(labels):
                peak = peaks[turn].max() / choices.magnitude(values)
                panel = Panel(caption, (), shown[turn], is_map=True)
                candidates.append(_Candidate(turn, peak, f"{one.caption} by {label}", panel))
        else:
            for entry in range(one.size):
                peak = peaks[:, entry].max() / choices.magnitude(values[entry])
                panel = Panel(caption, labels, shown[:, entry])
                candidates.append(_Candidate(0, peak, one.label(entry), panel))
    best = sorted(range(len(candidates)), key=lambda k: (candidates[k].turn, -candidates[k].peak))
    is_all = all(candidates[k].turn > 0 for k in best[most:])
    return [(candidates[k].title, candidates[k].panel) for k in sorted(best[:most])], is_all


def _draw_ranking(
    ax: Axes, solution: TimeCourse, ranked: IntArray, influence: FloatArray, coloured: int
) -> None:
    top, names = ranked[:_MOST_RANKED], solution.sens_names
    is_zero = solution._sens_values == 0
    colours = [f"C{rank}" if rank < coloured else "0.75" for rank in range(len(top))]
    bars = ax.barh(range(len(top)), influence[top], height=0.7, color=colours)
    ax.bar_label(bars, [f"{value:.2g}" for value in influence[top]], padding=3, fontsize="small")
    labels = [
        canvas.shortened(names[by], 24) + (" (per unit)" if is_zero[by] else "") for by in top
    ]
    ax.set_yticks(range(len(top)), labels, fontsize="small")
    ax.set_ylim(max(len(top), 8) - 0.5, -0.5)
    ax.set_xlim(0, 1.25 * (influence[top[0]] or 1))
    ax.set_xticks([])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    of_all = f", top {len(top)} of {len(ranked):,}" if len(top) < len(ranked) else ""
    ax.set_title(f"influence{of_all}\nrms of p · ∂y/∂p / max |y|", loc="left", fontsize="medium")
