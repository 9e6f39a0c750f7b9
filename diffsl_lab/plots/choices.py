"""What makes a plot readable: which curves share an axis, the scale of time, what matters most.

Throughout, `values` is `[entry, time]`, and may hold NaN or infinity. A saved page has no Python,
so `kernel_magics/page/choices.js` makes the same choices: change the two together.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.plots.series import Series, TimeCourse, entry_labels

MOST_CURVES = 8
"""In one panel. A longer vector is drawn as a heat map."""
MOST_PANELS = 12
_LEAST_VISIBLE = 0.05
"""The least share of a panel's height over which a curve in it must move."""
_FLAT = 1e-9
"""A curve that moves by less than this share of its size counts as constant."""
_EARLY = 0.01
"""The share of the span, or of a curve's path, that counts as its very beginning."""
_MOST_ROWS_JUDGED = 500
_MOST_AT_ONCE = 2_000_000


@dataclass(frozen=True, eq=False)
class Panel:
    """One set of axes: a curve for each row of `values`, or a heat map of them."""

    caption: str
    labels: Sequence[str]
    """One for each row; empty in a heat map whose rows are simply numbered."""
    values: FloatArray
    is_map: bool = False


def arrange(
    series: Sequence[Series], values: Sequence[FloatArray], *, log_values: bool = False
) -> list[Panel]:
    """Share out series among panels, so that no curve is flattened by a larger one."""
    maps, labels, curves = [], [], []
    for one, rows in zip(series, values, strict=True):
        if one.size > MOST_CURVES:
            maps.append(Panel(one.caption, (), rows, is_map=True))
        else:
            labels += entry_labels([one])
            curves += list(rows)
    if len(maps) <= MOST_PANELS and len(curves) <= MOST_PANELS * MOST_CURVES // 2:
        stacked = np.array(curves)
        groups = share_axes(stacked, log_values) if curves else []
        if len(groups) + len(maps) <= MOST_PANELS:
            return [
                Panel("", [labels[k] for k in group], stacked[group]) for group in groups
            ] + maps
    return [overview(series, values)]


def overview(series: Sequence[Series], values: Sequence[FloatArray]) -> Panel:
    """Return one heat map of everything, each series divided by its largest magnitude."""
    scaled = np.concatenate([rows / magnitude(rows) for rows in values])
    return Panel("value / its largest magnitude", entry_labels(series), scaled, is_map=True)


@np.errstate(over="ignore")
def share_axes(curves: FloatArray, log_values: bool) -> list[list[int]]:
    """Group curves so that each moves visibly on its group's axis."""
    low, high = limits(curves)
    moves = np.where(high - low > _FLAT * np.maximum(-low, high), high - low, np.inf)
    groups: list[list[int]] = []
    for curve in range(len(curves)):
        for group in groups:
            joined = [*group, curve]
            height = high[joined].max() - low[joined].min()
            is_visible = log_values or moves[joined].min() >= _LEAST_VISIBLE * height
            if is_visible and len(group) < MOST_CURVES:
                group.append(curve)
                break
        else:
            groups.append([curve])
    return groups


def limits(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each row's least and greatest finite value, or zeros if it has none."""
    finite = np.isfinite(values)
    low = values.min(axis=-1, where=finite, initial=np.inf)
    high = values.max(axis=-1, where=finite, initial=-np.inf)
    return np.where(low <= high, low, 0.0), np.where(low <= high, high, 0.0)


def magnitude(values: FloatArray) -> float:
    """Return the largest finite magnitude, or 1 if that is 0."""
    return float(np.abs(values).max(where=np.isfinite(values), initial=0.0)) or 1.0


def time_axis(t: FloatArray, values: FloatArray, logarithmic: bool | None) -> float | None:
    """Return where a logarithmic time axis starts, or None for a linear one."""
    if (t > 0).any() and (wants_log_time(t, values) if logarithmic is None else logarithmic):
        return log_time_start(t, values)
    return None


def wants_log_time(t: FloatArray, values: FloatArray) -> bool:
    """Tell whether the times are geometric, or a linear axis would hide most of what happens."""
    positive = t[t > 0]
    if len(positive) < 4 or t[0] < 0 or t[0] > _EARLY * t[-1] or t[-1] < 100 * positive[0]:
        return False
    ratios = positive[1:] / positive[:-1]
    if np.allclose(ratios, ratios[0], rtol=1e-3):
        return True
    travelled = _share_travelled(values)
    early = np.searchsorted(t, _EARLY * t[-1], side="right") - 1
    return bool(len(travelled) and travelled[:, early].mean() > 0.5)


def log_time_start(t: FloatArray, values: FloatArray) -> float:
    """Return where a logarithmic axis should start: a decade before anything moves."""
    positive, travelled = t[t > 0], _share_travelled(values)
    if not len(positive):
        return 1.0
    if not len(travelled) or t[-1] < t[0]:
        return float(positive.min())
    return float(max(positive[0], t[(travelled.max(axis=0) > _EARLY).argmax()] / 10))


def _share_travelled(values: FloatArray) -> FloatArray:
    """Return how much of its whole path each curve that moves has covered by each time."""
    judged = values[:: 1 + len(values) // _MOST_ROWS_JUDGED]
    with np.errstate(all="ignore"):
        steps = np.abs(np.diff(judged, prepend=judged[:, :1]))
        path = np.where(np.isfinite(steps), steps, 0).cumsum(axis=1)
        path = path[path[:, -1] > _FLAT * np.abs(limits(judged)).max(axis=0)]
        return np.asarray(path / path[:, -1:])


def thin(values: FloatArray, most: int) -> IntArray:
    """Return about `most` times, or fewer, that keep the ends and every peak of a few curves."""
    count = values.shape[1]
    if count <= most:
        return np.arange(count)
    width = -(-count * 2 * len(values) // most)
    padded = np.pad(np.nan_to_num(values), ((0, 0), (0, -count % width)), mode="edge")
    buckets, starts = padded.reshape(len(values), -1, width), np.arange(0, count, width)
    peaks = np.append(buckets.argmin(axis=2) + starts, buckets.argmax(axis=2) + starts)
    return np.union1d(peaks, [0, count - 1])


def sample(count: int, most: int) -> IntArray:
    """Return up to `most` of `count` positions: the middles of equal stretches."""
    taken = min(count, most)
    return ((np.arange(taken) + 0.5) * count / taken).astype(np.int64)


def map_columns(t: FloatArray, log_start: float | None, most: int) -> IntArray:
    """Return at most `most` distinct times, in rising order, spread evenly along the axis."""
    times, first = np.unique(t, return_index=True)
    if log_start is not None:
        times, first = times[times >= log_start], first[times >= log_start]
    if len(times) <= most:
        return first
    even = (np.linspace if log_start is None else np.geomspace)(times[0], times[-1], most)
    return np.take(first, np.unique(np.searchsorted(times, even).clip(max=len(times) - 1)))


def map_rows(values: FloatArray, most: int) -> tuple[FloatArray, int]:
    """Merge neighbouring rows, keeping the largest magnitude, and say how many make one."""
    width = -(-len(values) // most)
    padded = np.pad(values, ((0, -len(values) % width), (0, 0)), mode="edge")
    buckets = padded.reshape(-1, width, values.shape[1])
    return np.take_along_axis(buckets, np.abs(buckets).argmax(1)[:, None], 1)[:, 0], width


def input_sizes(solution: TimeCourse) -> FloatArray:
    """Return the p of p·∂y/∂p for each of `sens_names`. An input that is 0 counts as 1."""
    sizes = solution._sens_values
    return np.where(sizes == 0, 1.0, sizes)


def influence(solution: TimeCourse, series: Sequence[Series], log_time: bool) -> FloatArray:
    """Return how far each of `sens_names` moves the series.

    That is the root mean square, over the time axis and the series, of p·∂y/∂p over the largest
    magnitude of y. At 1, a change of 1% in the input moves them by about 1% of their size.
    """
    t, sizes = solution.t, input_sizes(solution)
    axis = np.log(np.maximum(t, log_time_start(t, solution.y))) if log_time else t
    steps = np.abs(np.diff(axis))
    weights = np.append(steps, 0) + np.append(0, steps) if steps.any() else np.ones(len(t))
    squares = np.zeros(len(sizes))
    for one in series:
        scale = magnitude(one.values(solution))
        batches = 1 + len(sizes) * one.size * len(t) // _MOST_AT_ONCE
        for batch in np.array_split(np.arange(len(sizes)), min(batches, len(sizes))):
            relative = one.derivatives(solution, batch) * (sizes[batch, None, None] / scale)
            squares[batch] += (np.where(np.isfinite(relative), relative, 0) ** 2 @ weights).mean(1)
    return np.asarray(np.sqrt(squares / (len(series) * (weights.sum() or 1.0))))
