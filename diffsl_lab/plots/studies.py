"""The figure of a sweep."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.phrases import counted
from diffsl_lab.plots import canvas, choices

_MOST_RUNS_AS_CURVES = 50
_MOST_RUNS_JUDGED = 20
_MOST_OUTPUTS = 8
_BANDS = ((0.05, 0.95, 0.18), (0.25, 0.75, 0.35))
"""The quantiles at the edges of each, and its opacity."""


class Ensemble(NamedTuple):
    """The runs that succeeded."""

    t: FloatArray
    y: FloatArray
    """[run, output, time]"""
    captions: Sequence[str]
    varied: dict[str, FloatArray]
    """Each run's value of what differs between them."""
    failed: int


def plot_runs(
    runs: Ensemble,
    wanted: IntArray,
    is_chosen: bool,
    kind: str | None,
    ax: Axes | Figure | None,
    logx: bool | None,
    logy: bool,
) -> Axes:
    """Draw the outputs `wanted`. More of them get a panel if that `is_chosen` by the user."""
    most = choices.MOST_PANELS if is_chosen else _MOST_OUTPUTS
    rows = wanted[choices.sample(len(wanted), most)]
    y, captions = canvas.drawable(runs.y[:, rows]), runs.captions
    as_curves = kind == "curves" or (kind is None and len(y) <= _MOST_RUNS_AS_CURVES)
    judged = np.concatenate(y[choices.sample(len(y), _MOST_RUNS_JUDGED)])
    log_start = canvas.choose_time_axis(runs.t, judged, logx)
    is_shared = isinstance(ax, Axes) and len(rows) > 1
    axes = canvas.panel_axes(1 if is_shared else len(rows), ax)
    key = _colour_key(runs) if as_curves and not is_shared else None
    for place, row in enumerate(rows):
        panel, colour = axes[0 if is_shared else place], f"C{place}"
        canvas.set_scales(panel, runs.t, log_start, logy)
        if as_curves:
            lines = _draw_runs(panel, runs.t, y[:, place], colour, key)
        else:
            _draw_bands(panel, runs.t, y[:, place], colour, is_named=not is_shared and place == 0)
        if is_shared:
            panel.plot([], [], color=colour, label=canvas.literal(captions[row]))
        else:
            canvas.name_axes(panel, captions[row])
    if key:
        axes[0].figure.colorbar(lines, ax=axes, label=canvas.literal(key.name), aspect=30, pad=0.02)
    elif is_shared or not as_curves:
        canvas.legend(axes[0])
    remarks = [counted(len(y), "run")]
    if runs.failed:
        remarks.append(f"{runs.failed:,} that failed left out")
    if len(rows) < len(wanted):
        remarks.append(f"{len(rows)} of {len(wanted):,} outputs")
    canvas.remark(axes[0], ", ".join(remarks), "right")
    return axes[0]


class _ColourKey(NamedTuple):
    name: str
    values: FloatArray
    norm: Normalize


def _colour_key(runs: Ensemble) -> _ColourKey | None:
    """Colour the runs by the input that varies, if only one does."""
    if len(runs.varied) != 1:
        return None
    ((name, values),) = runs.varied.items()
    low, high = map(float, choices.limits(values))
    norm = LogNorm(low, high) if 0 < 30 * low < high else Normalize(low, high)
    return _ColourKey(name, values, norm)


def _draw_runs(
    ax: Axes, t: FloatArray, y: FloatArray, colour: str, key: _ColourKey | None
) -> LineCollection:
    points = np.stack([np.broadcast_to(t, y.shape), y], axis=-1)
    lines = LineCollection(list(points), linewidths=1.1)
    if key:
        lines.set(array=key.values, norm=key.norm, cmap="viridis")
    else:
        lines.set(color=colour, alpha=max(0.03, min(1, 3 / len(y) ** 0.5)))
    ax.add_collection(lines, autolim=False)
    if len(t) == 1:
        ax.scatter(
            points[:, 0, 0], y[:, 0], s=12, color=lines.to_rgba(key.values) if key else colour
        )
    ax.update_datalim(points.reshape(-1, 2))
    ax.autoscale_view()
    return lines


def _draw_bands(ax: Axes, t: FloatArray, y: FloatArray, colour: str, is_named: bool) -> None:
    levels = [0.5, *(level for band in _BANDS for level in band[:2])]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Where all stopped.
        median, *edges = np.nanquantile(y, levels, axis=0)
    canvas.draw_curve(ax, t, median, color=colour, label="median" if is_named else "")
    for (low, high, alpha), below, above in zip(_BANDS, edges[::2], edges[1::2], strict=True):
        label = f"{100 * low:.0f}–{100 * high:.0f}%" if is_named else ""
        ax.fill_between(t, below, above, color=colour, alpha=alpha, linewidth=0, label=label)
