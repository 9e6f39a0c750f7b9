"""The oscillation that a Hopf point starts, found by simulating at one input after another."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.dynamics.algebra import ScaledLU, SingularError
from diffsl_lab.dynamics.continuation import Station
from diffsl_lab.request import Problem
from diffsl_lab.solution import attempt

_VALUES = 24
_FEWEST_PERIODS, _MOST_PERIODS = 30, 400
_MOST_STEPS = 60_000
_KEPT = 200


class Cycle(NamedTuple):
    value: float
    states: FloatArray
    """Some rows of states on it, among them the extremes of each."""


def find_cycles(problem: Problem, stretch: Sequence[Station], frequency: float) -> Iterator[Cycle]:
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
    for sweep in outwards:
        u: FloatArray | None = None
        for value in sweep:
            station = stretch[abs(known - value).argmin()]
            growth = np.interp(value, np.sort(known), _growths(stretch)[np.argsort(known)])
            duration = np.clip(
                12 / (growth or 1e-300), _FEWEST_PERIODS * period, _MOST_PERIODS * period
            )
            states = _simulate(problem, station, value, u, float(duration))
            if states is not None:
                yield Cycle(float(value), states)
            elif not first < value < last:
                break
            u = None if states is None else states[-1]


def _growths(stretch: Sequence[Station]) -> FloatArray:
    return np.array([abs(each.eigenvalues[0].real) for each in stretch])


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
    result = attempt(posed._replace(times=field.t + duration, params=field.params))._result
    if result.interrupted:
        raise KeyboardInterrupt
    assert result.states is not None
    if result.stopped or (result.failure and result.stats.steps < _MOST_STEPS / 2):
        return None
    thirds = np.searchsorted(result.t, np.linspace(result.t[0], result.t[-1], 4)[1:3])
    _, before, late = np.split(result.states.T, thirds)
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
