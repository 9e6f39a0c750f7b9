"""Work-precision diagrams."""

import math

from benchmarks.contestants import CONTESTANTS, OURS

_COLUMNS = 4


def work_precision(races, path):
    """Draw one panel for each problem: time against achieved error, so lower left is better."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    columns = min(_COLUMNS, len(races))
    rows = math.ceil(len(races) / columns)
    figure = Figure(figsize=(max(3 * columns, 6), 2.4 * rows + 0.7), layout="constrained")
    legend = {}
    for place, (name, race) in enumerate(races.items(), 1):
        axes = figure.add_subplot(rows, columns, place, xscale="log", yscale="log")
        for style, contestant in enumerate(CONTESTANTS):
            if curve := race["curves"].get(contestant):
                (legend[contestant],) = axes.plot(
                    [max(point["error"], 1e-16) for point in curve],
                    [1e3 * point["seconds"] for point in curve],
                    color=f"C{style}",
                    marker="os^vDP"[style],
                    markersize=4,
                    linewidth=2 if contestant == OURS else 1,
                )
        axes.set_title(name, fontsize=10)
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.xaxis.set_minor_formatter(NullFormatter())
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    figure.supxlabel("achieved error", fontsize=10)
    figure.supylabel("time (ms)", fontsize=10)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(path, dpi=100)
