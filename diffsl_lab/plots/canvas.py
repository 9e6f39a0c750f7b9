"""The parts that all our figures share.

Figures are made through pyplot and handed back as axes, so that a notebook shows each exactly once
and a script can go on to `plt.show()` or `savefig`. No global setting is changed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from diffsl_lab.arrays import FloatArray
from diffsl_lab.plots import choices
from diffsl_lab.plots.choices import Panel

GREY, MUTED = "0.55", "0.4"
_MOST_MARKED_POINTS = 30
_MOST_POINTS = 20_000
_MAP_SIZE = 600
_MOST_NAMED_ROWS = 30
_MAP_DECADES = 12
_LONGEST_UPRIGHT = 18
_LARGEST = 1e300


def figure(width: float, height: float, given: Figure | None = None) -> Figure:
    """Return a new figure of this size in inches, or the one `given`, resized."""
    if given is not None:
        given.set_size_inches(width, height)
        given.set_layout_engine("constrained")
        return given
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def panel_axes(count: int, given: Axes | Figure | None = None, across: str = "t") -> list[Axes]:
    """Return `count` axes that share the axis called `across`, or the one that is `given`."""
    if isinstance(given, Axes):
        if count > 1:
            raise ValueError(f"this needs {count} panels, but `ax` is one: choose some by `names`")
        given.set_xlabel(given.get_xlabel() or across)
        return [given]
    if not isinstance(given, Figure | None):
        raise TypeError(f"ax must be one matplotlib Axes or Figure, not {type(given).__name__}")
    columns = 1 if count <= 4 else 2
    rows = -(-count // columns)
    canvas = figure(7.2 if columns == 1 else 11, max(3.8, 0.6 + 1.8 * rows), given)
    axes: list[Axes] = []
    for place in range(count):
        ax = canvas.add_subplot(rows, columns, place + 1, sharex=axes[0] if axes else None)
        axes.append(dress(ax, across if place >= count - columns else None))
    return axes


def plane_axes(given: Axes | Figure | None, across: str) -> Axes:
    """Return axes for one quantity against another, whose name is `across`."""
    if isinstance(given, Axes):
        ax = given
    else:
        ax = panel_axes(1, given)[0]
        ax.figure.set_size_inches(6.6, 4.8)  # type: ignore[union-attr]
        ax.grid(False)
        ax.margins(0.04)
    ax.set_xlabel(shortened(across, 48))
    return ax


def draw_arrows(
    ax: Axes, x: FloatArray, y: FloatArray, shares: Sequence[float], colour: Any
) -> None:
    """Put arrowheads on a path, at these `shares` of its visible length."""
    ax.autoscale_view()
    with np.errstate(all="ignore"):
        seen = (ax.transScale + ax.transLimits).transform(np.column_stack([x, y]))
    is_in = np.asarray(((seen >= 0) & (seen <= 1)).all(axis=1))
    lengths = np.where(is_in[1:] & is_in[:-1], np.hypot(*np.diff(seen, axis=0).T), 0).cumsum()
    if not len(lengths) or lengths[-1] < 0.05:
        return
    style = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0, "linewidth": 0}
    for at in np.searchsorted(lengths, np.multiply(shares, lengths[-1])):
        ax.annotate("", (x[at + 1], y[at + 1]), (x[at], y[at]), size=14, arrowprops=style)


def dress(ax: Axes, across: str | None) -> Axes:
    """Give axes our look. Without a name `across` them, the axes below have the ticks' labels."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color=GREY, alpha=0.2, linewidth=0.6)
    ax.set_axisbelow(True)
    ax.margins(x=0.01)
    ax.ticklabel_format(scilimits=(-3, 5), useMathText=True)
    ax.tick_params(labelbottom=across is not None)
    ax.set_xlabel(across or "")
    return ax


def remark(ax: Axes, text: str, side: Literal["left", "right"], colour: str = MUTED) -> None:
    """Write small print above the axes, which leaves the middle free for a title."""
    ax.set_title(text, loc=side, fontsize="small", color=colour)


def drawable(values: FloatArray) -> FloatArray:
    """Treat what is about to overflow as if it had: matplotlib fails to find ticks for it."""
    return np.where(np.abs(values) < _LARGEST, values, np.nan)


def draw_path(ax: Axes, x: FloatArray, y: FloatArray, **style: Any) -> Line2D:
    """Draw one quantity against another, with a dot at the start."""
    return ax.plot(x, y, marker="o", markevery=[0] if len(x) else [], **style)[0]


def choose_time_axis(t: FloatArray, values: FloatArray, logx: bool | None) -> float | None:
    """As `choices.time_axis`, but refuse a `logx` that cannot be had."""
    if logx and len(t) and t.max() <= 0:
        raise ValueError("logx needs positive times")
    return choices.time_axis(t, values, logx)


def set_scales(ax: Axes, t: FloatArray, log_start: float | None, logy: bool = False) -> None:
    if log_start is not None:
        ax.set_xscale("log", nonpositive="mask")
        if log_start < t.max():
            margin = (t.max() / log_start) ** 0.015
            ax.set_xlim(log_start / margin, t.max() * margin)
    if logy:
        ax.set_yscale("log", nonpositive="mask")


def draw_curve(ax: Axes, t: FloatArray, values: FloatArray, **style: Any) -> None:
    """Draw a line. A few points are marked, since the line between them is a guess."""
    kept = choices.thin(values[None], _MOST_POINTS)
    if len(t) <= _MOST_MARKED_POINTS:
        style = {"marker": "o", "markersize": 3.5, **style}
    if "label" in style:
        style["label"] = literal(style["label"])
    ax.plot(t[kept], drawable(values[kept]), **style)


def name_axes(ax: Axes, name: str) -> None:
    """Put a name beside the axes or, if it is too long for that, above them."""
    if len(name) <= _LONGEST_UPRIGHT:
        ax.set_ylabel(literal(name))
    else:
        ax.set_title(shortened(name, 48), fontsize="medium")


def shortened(name: str, most: int) -> str:
    """Return a name as `literal` does, without its middle if it is longer than `most`."""
    return literal(name if len(name) <= most else f"{name[: most - 10]}…{name[-9:]}")


def literal(name: str) -> str:
    """Keep matplotlib from reading `$` as mathematics, or a leading `_` as "leave this out"."""
    text = name.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def name_curves(ax: Axes, labels: Sequence[str]) -> None:
    """Name a lone curve on its axis, and several in a legend that covers none of them."""
    drawn = ax.get_legend_handles_labels()[1]
    if len(labels) == len(drawn) == 1:
        name_axes(ax, labels[0])
        return
    if ax.get_ylabel() in drawn:
        ax.set_ylabel("")
    if ax.get_title() in drawn:
        ax.set_title("")
    legend(ax)


def legend(ax: Axes) -> None:
    if ax.figure.get_layout_engine() is None:
        ax.legend(fontsize="small")  # Nothing would make room for it outside.
    elif max(map(len, ax.get_legend_handles_labels()[1]), default=0) > _LONGEST_UPRIGHT:
        ax.legend(fontsize="small", framealpha=0.7)  # Outside, it would squeeze every panel.
    else:
        legend_outside(ax)


def legend_outside(ax: Axes) -> None:
    spacing: dict[str, Any] = {"borderaxespad": 0, "labelspacing": 0.3, "fontsize": "small"}
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, **spacing)


def draw_map(ax: Axes, t: FloatArray, panel: Panel, log_start: float | None, logy: bool) -> None:
    """Draw entries against time, with their values as colours."""
    columns = choices.map_columns(t, log_start, _MAP_SIZE)
    if not len(columns):
        return
    cells, merged = choices.map_rows(drawable(panel.values[:, columns]), _MAP_SIZE)
    heights = np.minimum(np.arange(len(cells) + 1) * merged, len(panel.values)) - 0.5
    times = t[columns]
    middles = (times[1:] + times[:-1]) / 2 if log_start is None else np.sqrt(times[1:] * times[:-1])
    edges = np.r_[times[0], middles, times[-1] if len(times) > 1 else times[0] + 1]
    norm, colours = _colour_scale(cells, logy)
    mesh = ax.pcolormesh(edges, heights, cells, norm=norm, cmap=colours, rasterized=True)
    beside = ax.inset_axes((1.02, 0, 0.025, 1)) if ax.figure.get_layout_engine() else None
    is_short = len(panel.caption) <= _LONGEST_UPRIGHT
    label = literal(panel.caption) if is_short else ""
    bar = ax.figure.colorbar(mesh, ax=ax, cax=beside, label=label)
    if not isinstance(norm, LogNorm):
        bar.ax.ticklabel_format(useMathText=True)
    if not is_short:
        name_axes(ax, panel.caption)
    ax.grid(False)
    if panel.labels:
        named = range(0, len(panel.labels), -(-len(panel.labels) // _MOST_NAMED_ROWS))
        ax.set_yticks(
            named, [shortened(panel.labels[row], 24) for row in named], fontsize="x-small"
        )
        ax.invert_yaxis()
    else:
        ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
        ax.set_ylabel("entry")


def _colour_scale(cells: FloatArray, logarithmic: bool) -> tuple[Normalize, str]:
    low, high = map(float, choices.limits(cells.ravel()))
    if logarithmic and high > 0:
        least = float(cells[cells > 0].min())
        return LogNorm(max(least, high / 10**_MAP_DECADES), high), "viridis"
    reach = max(-low, high)
    if min(-low, high) > 0.05 * reach:  # Both signs matter, so white is 0.
        return Normalize(-reach, reach), "RdBu_r"
    return Normalize(low, high), "viridis"
