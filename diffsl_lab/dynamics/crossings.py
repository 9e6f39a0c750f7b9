"""Bifurcations within a step: where the input turns back, or an eigenvalue crosses the axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.dynamics import algebra
from diffsl_lab.dynamics.algebra import ScaledLU, SingularError
from diffsl_lab.dynamics.continuation import Follower, Station

_CLOSE = 1e-10
_ITERATIONS = 60
_FIRST_STEPS_ASIDE = (1e-3, 1e-4, 1e-5)


class Crossing(NamedTuple):
    kind: str
    station: Station
    frequency: float = 0.0
    multiplicity: int = 1


def find_crossings(follower: Follower, a: Station, b: Station) -> list[Crossing]:
    """Return those between the ends of a step, in order."""
    least, most = sorted((a.unstable, b.unstable))
    found: list[Crossing] = []
    if turns := a.tangent[-1] * b.tangent[-1] < 0:
        # Where a side branch meets a pitchfork it turns, but no eigenvalue changes sign.
        station = _locate(follower, a, b, lambda each: follower.unit(each.tangent)[-1])
        found.append(Crossing("fold" if (most - least) % 2 else "branch", station))
    rank = least if most - least > turns else most
    while rank < most:
        station = _locate(follower, a, b, _real_part(rank))
        crosser = station.eigenvalues[rank]
        ends = max(abs(end.eigenvalues[rank].real) for end in (a, b))
        # Where a centre becomes a saddle, a pair meets at zero, and only one of them crosses.
        frequency = abs(crosser.imag) if most - rank > 1 else 0.0
        rank += 2 if frequency else 1
        same = [k for k, c in enumerate(found) if follower.length(c.station.x - station.x) < 1e-7]
        if same:
            found[same[0]] = found[same[0]]._replace(multiplicity=2)
        elif abs(crosser.real) <= ends:  # Otherwise it went through infinity, as in a DAE.
            found.append(Crossing("hopf" if frequency else "branch", station, frequency))
    return sorted(found, key=lambda crossing: follower.length(crossing.station.x - a.x))


def _real_part(rank: int) -> Callable[[Station], float]:
    """The real parts in falling order are continuous, even where eigenvalues meet."""
    return lambda station: float(station.eigenvalues.real[: rank + 1][-1])


def _locate(
    follower: Follower, a: Station, b: Station, test: Callable[[Station], float]
) -> Station:
    """Find where `test` becomes or stops being positive, by the Illinois method."""
    at_a, at_b, moved = test(a), test(b), ""
    for _ in range(_ITERATIONS):
        width = follower.length(b.x - a.x)
        # Eigenvalues that sit on the axis, as at a centre, give nothing to interpolate.
        share = at_a / (at_a - at_b) if at_a and at_b else 0.5
        if width * min(share, 1 - share) < _CLOSE:
            break
        try:
            middle = follower.between(a, b, share)
        except SingularError:  # It is the branch point itself.
            try:
                middle = follower.between(a, b, share * (1 - 1e-6))
            except SingularError:
                break
        at_middle = test(middle)
        if (at_middle > 0) == (at_b > 0):
            b, at_b, at_a, moved = middle, at_middle, at_a / (2 if moved == "b" else 1), "b"
        else:
            a, at_a, at_b, moved = middle, at_middle, at_b / (2 if moved == "a" else 1), "a"
    best = min(a, b, key=lambda end: abs(test(end)))
    if 0 < abs(best.value) < 1e-12 * follower.scales[-1]:  # That is zero, as near as can be told.
        return Station(best.curve, np.append(best.x[:-1], 0.0), best.tangent)
    return best


def ways_aside(follower: Follower, at: Station, along: FloatArray) -> list[Station]:
    """Return the first station on each side of the other curve through a simple branch point.

    The derivative has two null vectors there. One is `along` the curve that we came by, and a plane
    a little way along the other cuts the new curve alone.
    """
    matrix = follower.curve.derivative(at.x + 1e-9 * along, follower.weights * along)
    try:
        factors = ScaledLU(algebra.scaled(matrix, None, follower.scales))
    except SingularError:
        return []
    aside = np.random.default_rng(0).standard_normal(len(at.x))
    for _ in range(2):
        aside = factors.solve(factors.solve_transposed(aside / abs(aside).max()))
    aside = follower.unit(follower.scales * aside)
    ways = []
    for way in (aside, -aside):
        for step in _FIRST_STEPS_ASIDE:
            try:
                station = follower.correct(at.x + step * way, way)
            except SingularError:
                continue
            if follower.length(station.x - at.x) < 0.05:
                ways.append(station)
                break
    return ways
