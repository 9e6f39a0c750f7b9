"""The figures of a phase portrait and of a bifurcation diagram."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from diffsl_lab.plots import canvas
from diffsl_lab.plots.geometry import Diagram, Portrait, Spot, rate_name

_INK, _SEPARATRIX, _CYCLE = "0.12", "C4", "C2"
_NULLCLINES = ("C1", "C2")
_LANDMARKS = {
    "fold": ("fold", "o", "C1"),
    "hopf": ("Hopf point", "D", "C3"),
    "branch": ("branch point", "s", "C4"),
}
_MOST_NUMBERED = 8


def plot_portrait(portrait: Portrait, given: Axes | Figure | None) -> Axes:
    ax = canvas.plane_axes(given, portrait.names[0])
    ax.set_ylabel(canvas.shortened(portrait.names[1], 48))
    ax.set(xlim=tuple(portrait.limits[0]), ylim=tuple(portrait.limits[1]))
    ax.quiver(
        *portrait.arrows,
        angles="xy",
        scale_units="xy",
        scale=1.6,
        pivot="middle",
        color="0.72",
        width=0.0032,
        headwidth=4,
    )
    for name, path, colour in zip(portrait.names, portrait.nullclines, _NULLCLINES, strict=True):
        label = f"{rate_name(canvas.shortened(name, 16))} = 0"
        ax.plot(*path, color=colour, linewidth=1.8, label=label)
    for paths, label, dashes in (
        (portrait.incoming, "into a saddle", "-"),
        (portrait.outgoing, "out of a saddle", "--"),
    ):
        for path in paths:
            ax.plot(*path, dashes, color=_SEPARATRIX, linewidth=1.2, label=_once(ax, label))
            canvas.draw_arrows(ax, path[0], path[1], [0.5], _SEPARATRIX)
    for path in portrait.trajectories:
        style = {"color": "C0", "linewidth": 1.3, "markersize": 4}
        canvas.draw_path(ax, path[0], path[1], label=_once(ax, "trajectory"), **style)
        canvas.draw_arrows(ax, path[0], path[1], [0.04, 0.4], "C0")
    for spot in portrait.equilibria:
        ax.plot(spot.x, spot.y, label=_once(ax, spot.description), **_spot_style(spot))
    if portrait.caption:
        canvas.remark(ax, canvas.literal(textwrap.fill(portrait.caption, 72)), "left")
    _legend(ax)
    return ax


def _spot_style(spot: Spot) -> dict[str, Any]:
    """Fill what is stable, half fill a saddle, and grey what the eigenvalues leave undecided."""
    fills = {"saddle": _INK, "centre": "0.75", "degenerate": "0.75"}
    return {
        "linestyle": "none",
        "marker": {"node": "s", "degenerate": "D"}.get(spot.kind, "o"),
        "markersize": 5 if spot.kind == "degenerate" else 8,
        "fillstyle": "left" if spot.kind == "saddle" else "full",
        "markeredgecolor": _INK,
        "markerfacecolor": fills.get(spot.kind, _INK if spot.stable else "white"),
        "markerfacecoloralt": "white",
        "zorder": 5,
        "clip_on": False,
    }


def plot_diagrams(diagrams: Sequence[Diagram], given: Axes | Figure | None) -> Axes:
    if isinstance(given, Axes):
        diagrams = diagrams[:1]
    axes = canvas.panel_axes(len(diagrams), given, canvas.shortened(diagrams[0].input, 48))
    for ax, diagram in zip(axes, diagrams, strict=True):
        _draw_diagram(ax, diagram)
    if len(diagrams[0].landmarks) <= _MOST_NUMBERED:
        _number_landmarks(axes[0], diagrams[0])
    _legend(axes[0])
    return axes[0]


def _draw_diagram(ax: Axes, diagram: Diagram) -> None:
    for x, y, stable in diagram.pieces:
        # Opaque gaps keep two mirrored branches from filling in each other's dashes.
        dashed = {"linestyle": "--", "linewidth": 1.4, "gapcolor": ax.get_facecolor()}
        style: dict[str, Any] = {"linewidth": 2} if stable else dashed
        ax.plot(x, y, color="C0", label=_once(ax, "stable" if stable else "unstable"), **style)
    for x, lows, highs in diagram.bands:
        label = _once(ax, "oscillation")
        ax.fill_between(x, lows, highs, color=_CYCLE, alpha=0.15, linewidth=0, label=label)
        ax.plot(x, lows, x, highs, color=_CYCLE, linewidth=1.2)
    for kind, at, height, _ in diagram.landmarks:
        name, marker, colour = _LANDMARKS[kind]
        ax.plot(at, height, marker, color=colour, markersize=6.5, zorder=4, label=_once(ax, name))
    canvas.name_axes(ax, diagram.name)
    if diagram.is_logarithmic:
        ax.set_xscale("log")
    ax.set_xlim(diagram.span)
    low, high = diagram.heights()
    margin = 0.08 * (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1.0)
    ax.set_ylim(low - margin, high + margin)


def _number_landmarks(ax: Axes, diagram: Diagram) -> None:
    """Write the input's value at each bifurcation, unless that would repeat or cover another."""
    low, high = diagram.heights()
    width, height = diagram.span[1] - diagram.span[0], high - low
    numbered: list[tuple[float, float]] = []
    for _, x, y, _ in diagram.landmarks:
        gaps = ((abs(x - other_x), abs(y - other_y)) for other_x, other_y in numbered)
        if any(dx < 1e-6 * width or (dx < 0.1 * width and dy < 0.05 * height) for dx, dy in gaps):
            continue
        numbered.append((x, y))
        right, up = _free_corner(diagram, x, y, height)
        ax.annotate(
            f"{x:.5g}".replace("-", "−"),
            (x, y),
            (5 * right, 4 * up),
            textcoords="offset points",
            size="small",
            ha="left" if right > 0 else "right",
            va="bottom" if up > 0 else "top",
        )


def _free_corner(diagram: Diagram, x: float, y: float, height: float) -> tuple[int, int]:
    """Return the signs of the direction from a point in which the branches leave most room."""
    width = diagram.span[1] - diagram.span[0]
    across = (np.concatenate([piece.x for piece in diagram.pieces]) - x) / width
    above = (np.concatenate([piece.y for piece in diagram.pieces]) - y) / (height or 1.0)
    sides = [side for side in (1, -1) if diagram.span[0] < x + 0.1 * side * width < diagram.span[1]]
    return max(
        ((right, up) for right in sides for up in (1, -1)),
        key=lambda way: np.hypot(across - 0.05 * way[0], above - 0.05 * way[1]).min(),
    )


def _once(ax: Axes, label: str) -> str | None:
    """Return `label` unless the legend has it already."""
    return None if label in ax.get_legend_handles_labels()[1] else label


def _legend(ax: Axes) -> None:
    if ax.figure.get_layout_engine() is None:
        ax.legend(fontsize="x-small", framealpha=0.85)
    else:
        canvas.legend_outside(ax)
