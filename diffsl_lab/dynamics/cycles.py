"""The oscillation that a Hopf point starts, found by simulating at one input after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.dynamics.algebra import ScaledLU, SingularError
from diffsl_lab.dynamics.continuation import Station
from diffsl_lab.dynamics.rest import motion
from diffsl_lab.dynamics.tracing import Track
from diffsl_lab.plots.geometry import Envelope, Landmark
from diffsl_lab.request import Problem

_VALUES = 24
_FEWEST_PERIODS, _MOST_PERIODS = 30, 400
_MOST_STEPS = 60_000
_KEPT = 200


class Cycle(NamedTuple):
    value: float
    states: FloatArray
    """Some rows of states on it, among them the extremes of each."""


def cycles_along(
    problem: Problem, track: Track, progress: Callable[[float], None]
) -> tuple[list[list[Cycle]], bool]:
    """Return those round each stretch that a Hopf point makes unstable, and whether Ctrl-C came."""
    stations, found = track.stations, list[list[Cycle]]()
    frequencies = dict.fromkeys([0, len(stations) - 1], 0.0)
    frequencies.update(zip(track.places(), (c.frequency for c in track.crossings), strict=True))
    try:
        for first, last in pairwise(sorted(frequencies)):
            frequency = max(frequencies[first], frequencies[last])
            inside = stations[(first + last) // 2].eigenvalues
            if not frequency or last - first < 2 or not inside[0].real > 0:
                continue
            found.append(cycles := [])
            for cycle in _cycles_round(problem, stations[first : last + 1], frequency):
                cycles.append(cycle)
                progress(last / len(stations) * len(cycles) / (len(cycles) + 8))
    except KeyboardInterrupt:
        return found, True
    return found, False


def envelope(rows: list[tuple[float, float, float]], marks: list[Landmark]) -> Envelope:
    """Join rows of (input, lowest, highest), and close them at a Hopf point that they shrink to."""
    rows = sorted(rows, key=lambda row: row[0])
    for mark in (mark for mark in marks if mark.kind == "hopf"):
        for (value, low, high), inner in (rows[0], rows[1]), (rows[-1], rows[-2]):
            is_next = 0 < (mark.x - value) / (value - inner[0]) < 1.5
            if is_next and low <= mark.y <= high and high - low < 0.85 * (inner[2] - inner[1]):
                rows = sorted([*rows, (mark.x, mark.y, mark.y)])
    return Envelope(*np.array(rows).T)


def _cycles_round(
    problem: Problem, stretch: Sequence[Station], frequency: float
) -> Iterator[Cycle]:
    """Yield the cycles round a `stretch` of unstable equilibria, in no order.

    From the middle outwards, each simulation starts where the last ended. It goes on past the ends
    for as long as the cycle lasts, as it does beside a subcritical Hopf point.
    """
    curve, period = stretch[0].curve, 2 * math.pi / frequency
    (low, high), known = sorted(curve.span), np.array([each.value for each in stretch])
    first, last = known.min(), known.max()
    # A cycle grows as the root of its distance from the Hopf point, so crowd the ends.
    values = first + (last - first) * (1 - np.cos(np.linspace(0, np.pi, _VALUES + 2)[1:-1])) / 2
    gap = min((high - low) / 100, (last - first) / 20)
    past = gap * np.arange(1, 4 * _VALUES) ** 1.7 / 6
    outwards = (
        np.append(values[_VALUES // 2 :], np.unique(np.minimum(last + past, high))),
        np.append(values[: _VALUES // 2][::-1], np.unique(np.maximum(first - past, low))[::-1]),
    )
    growths, order = np.array([abs(s.eigenvalues[0].real) for s in stretch]), np.argsort(known)
    for side in outwards:
        u: FloatArray | None = None
        for value in side:
            station = stretch[abs(known - value).argmin()]
            growth = np.interp(value, known[order], growths[order])
            duration = np.clip(
                12 / (growth or 1e-300), _FEWEST_PERIODS * period, _MOST_PERIODS * period
            )
            states = _simulate(problem, station, value, u, float(duration))
            if states is not None:
                yield Cycle(float(value), states)
            elif not first < value < last:
                break
            u = None if states is None else states[-1]


def _simulate(
    problem: Problem, station: Station, value: float, u: FloatArray | None, duration: float
) -> FloatArray | None:
    """Return states of the oscillation that lasts, from `u` or else from beside the equilibrium."""
    curve, rest = station.curve, station.x[:-1]
    field, laws = curve.at(value)
    sizes = np.maximum(abs(rest), 1e-3 * curve.sizes)
    try:
        factors = ScaledLU(laws.matrix(field, field.jacobian(rest)))
    except SingularError:
        return None
    if u is None:  # A nudge that keeps the totals.
        push = np.random.default_rng(0).standard_normal(len(rest))
        push[laws.places] = 0
        nudge = factors.solve(push)
        u = rest + 0.05 * nudge / (abs(nudge) / sizes).max()
    excess = np.zeros(len(rest))
    excess[laws.places] = laws.residual(field, u, curve.start(field))[laws.places]
    posed = problem.with_options(
        t0=field.t,
        mode=field.mode,
        u0=u - factors.solve(excess),
        rtol=1e-6,
        atol=1e-9 * curve.sizes,
        max_steps=_MOST_STEPS,
    )
    result, states = motion(posed._replace(times=field.t + duration, params=field.params))
    if result.stopped or (result.failure and result.stats.steps < _MOST_STEPS / 2):
        return None
    return _lasting_swing(result.t, states, sizes)


def _lasting_swing(t: FloatArray, states: FloatArray, sizes: FloatArray) -> FloatArray | None:
    """Return rows of states from the last third, if that swings about as widely as the second."""
    thirds = np.searchsorted(t, np.linspace(t[0], t[-1], 4)[1:3])
    _, before, late = np.split(states.T, thirds)
    if not len(before):
        return None
    swings = np.ptp(late, axis=0)
    at = (swings / sizes).argmax()
    turns = np.diff(late[:, at] > late[:, at].min() + swings[at] / 2).sum()
    ratio = swings[at] / np.ptp(before[:, at])
    if swings[at] < 1e-4 * sizes[at] or turns < 3 or not 0.85 < ratio < 1.5:
        return None
    even = np.linspace(0, len(late) - 1, _KEPT).astype(int)
    return np.asarray(late[np.unique([*late.argmin(axis=0), *late.argmax(axis=0), *even])])
