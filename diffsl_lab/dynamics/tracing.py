"""Whole branches: where one starts, the stations along it, and those that fork from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.dynamics.algebra import SingularError
from diffsl_lab.dynamics.continuation import Curve, Follower, Station, Stuck
from diffsl_lab.dynamics.crossings import Crossing, find_crossings, ways_aside
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.dynamics.laws import find_laws, moved_laws
from diffsl_lab.dynamics.newton import rounding_level
from diffsl_lab.dynamics.rest import find_rest
from diffsl_lab.dynamics.roots import Root, typical_sizes
from diffsl_lab.dynamics.search import nearby_root
from diffsl_lab.errors import SolveError
from diffsl_lab.request import Problem

_PATIENCE = 100_000
"""The steps after which a model that has not come to rest is searched by Newton's method."""
_NUDGES = (0.0, 1e-4)
"""How far into the range to start, if its first value is itself a bifurcation."""


@dataclass
class Track:
    """The stations of a branch, among which are its bifurcations."""

    stations: list[Station]
    crossings: list[Crossing] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_interrupted: bool = False

    def places(self) -> list[int]:
        """Return where each crossing stands among the stations."""
        return [self.stations.index(crossing.station) for crossing in self.crossings]


def trace(
    problem: Problem, position: int, span: tuple[float, float], progress: Callable[[float], None]
) -> Track:
    """Follow the equilibrium that the start of `problem` leads to at the first value of `span`."""
    name = problem.core.inputs.names[position]
    with np.errstate(all="ignore"):
        for nudge in _NUDGES:
            value = span[0] + nudge * (span[1] - span[0])
            if first := _first_station(problem, position, span, value, progress):
                late = f"it starts at {name} = {value:.6g}, as an eigenvalue is zero at {span[0]:g}"
                track = _extend(Track([first], notes=[late] if nudge > 0 else []), [], progress)
                track.notes += _left_out(track, name)
                return track
    raise ValueError(
        f"the equilibrium at {name} = {span[0]:g} is one of a curve of them, with an eigenvalue of "
        "zero, so there is no one branch to follow. `sweep` shows where the motion ends."
    )


def _left_out(track: Track, name: str) -> Iterator[str]:
    """Say where time or events would take the motion elsewhere than the branch."""
    first, last = track.stations[0], track.stations[-1]
    curve, field = first.curve, first.curve.at(last.value)[0]
    reads_time, has_events = field.reads_time, field.core.compiled.size("stop")
    if len(curve.laws.rows) and (curve.gained.any() or reads_time):
        yield f"what events or pulses add to totals is held as at {name} = {first.value:g}"
    if reads_time:
        later = field.later(field.t - curve.t0 or 1.0)
        u, now = last.x[:-1], field.rate(last.x[:-1])
        level = rounding_level(field.jacobian(u), curve.sizes + abs(u))
        if any((abs(then.rate(u) - now) > level).any() for then in later):
            yield f"`F` goes on changing with `t`, which was held at {field.t:.6g}"
    if has_events:
        signs = np.sign([curve.at(each.value)[0].stop(each.x[:-1]) for each in track.stations])
        for at, entry in np.argwhere(signs * signs[0] < 0)[:1]:
            yield (
                f"entry {entry} of `stop` has changed sign by {name} = "
                f"{track.stations[at].value:.4g}, but events play no part in a branch"
            )


def forks(track: Track, progress: Callable[[float], None]) -> list[Track]:
    """Return the other branch through each simple branch point, with both its halves."""
    stations, points = track.stations, [c for c in track.crossings if c.kind == "branch"]
    found: list[Track] = []
    for point in (c for c in points if c.multiplicity == 1):
        if any(_is_at(c, [point]) for other in found for c in other.crossings):
            continue
        at = stations.index(point.station)
        follower = Follower(point.station.curve, point.station.x)
        before, after = stations[max(at - 1, 0)], stations[min(at + 1, len(stations) - 1)]
        # At the branch point itself, the tangent may be that of either curve.
        tangent, chord = follower.unit(point.station.tangent), follower.unit(after.x - before.x)
        along = tangent if follower.dot(tangent, chord) > 0.99 else chord
        low, high = sorted(follower.curve.span)
        with np.errstate(all="ignore"):
            ways = [
                way for way in ways_aside(follower, point.station, along) if low < way.value < high
            ]
            halves = [_extend(Track([way]), points, progress) for way in ways[:1]]
            if halves and not any(_is_at(c, [point]) for c in halves[0].crossings):
                halves += [_extend(Track([way]), points, progress) for way in ways[1:]]
        if halves:
            found.append(_joined(point, *halves))
        if any(half.is_interrupted for half in halves):
            break
    return found


def _joined(point: Crossing, ahead: Track, behind: Track | None = None) -> Track:
    behind = behind or Track([])
    return Track(
        [*behind.stations[::-1], point.station, *ahead.stations],
        [*behind.crossings[::-1], point, *ahead.crossings],
        list(dict.fromkeys(behind.notes + ahead.notes)),
        behind.is_interrupted or ahead.is_interrupted,
    )


def _is_at(crossing: Crossing, others: Sequence[Crossing]) -> bool:
    x = crossing.station.x
    follower = Follower(crossing.station.curve, x)
    return any(follower.length(other.station.x - x) < 1e-4 for other in others)


def _extend(track: Track, ends: Sequence[Crossing], progress: Callable[[float], None]) -> Track:
    """Go on from its last station, to the edge of the range or to one of the `ends`."""
    here = track.stations[-1]
    curve, follower = here.curve, Follower(here.curve, here.x)
    try:
        for here, there in follower.follow(track.stations[-1]):
            for crossing in find_crossings(follower, here, there):
                track.crossings.append(crossing)
                if crossing.station is not here and crossing.station is not there:
                    track.stations.append(crossing.station)
                if crossing.kind == "branch" and _is_at(crossing, ends):
                    if crossing.station is there:
                        track.stations.append(there)
                    return track
            track.stations.append(there)
            progress((there.value - curve.span[0]) / (curve.span[1] - curve.span[0]))
    except (Stuck, KeyboardInterrupt) as reason:
        track.is_interrupted = isinstance(reason, KeyboardInterrupt)
        name, value = curve.field.core.inputs.names[curve.position], track.stations[-1].value
        why = "it was interrupted" if track.is_interrupted else reason
        track.notes.append(f"the branch ends at {name} = {value:.6g}, as {why}")
    return track


def _first_station(
    problem: Problem,
    position: int,
    span: tuple[float, float],
    value: float,
    progress: Callable[[float], None],
) -> Station | None:
    """Return None if the equilibrium at this `value` is not regular."""
    core, _, params, options = problem
    first = VectorField(core, params, options.t0).with_input(position, value)
    start = first.start(options.u0)
    root = _first_root(problem._replace(params=first.params), first, start, progress)
    sizes = typical_sizes(np.maximum(abs(root.u), np.maximum(abs(start), 1e-3 * root.sizes)))

    # An input at zero may cut a reaction, so the laws are those that hold further on.
    inner = [root.field.with_input(position, span[0] + k * (span[1] - span[0])) for k in (0.3, 0.7)]
    laws = find_laws(inner[:1], root.u, sizes)
    do_move = len(laws.rows) > len(find_laws(inner, root.u, sizes).rows)
    own = moved_laws(root.field, laws, root.u, sizes) if do_move else laws
    if np.isnan(own.rows).any() or replace(root, laws=own).zeros:
        return None
    totals = own.totals(root.field)
    is_kept = (abs(totals @ (root.u - start)) <= 1e-6 * (abs(totals) @ sizes)).all()
    gained = np.zeros(len(start)) if is_kept else root.u - start
    curve = Curve(root.field, position, span, laws, do_move, sizes, options.t0, options.u0, gained)
    x, heading = np.append(root.u, value), np.append(np.zeros(len(start)), span[1] - span[0])
    try:
        station = Follower(curve, x).correct(x, heading, fix_input=True)
    except SingularError:
        return None
    # Size the states that have only been zero by how far they set out to move.
    moves = 0.3 * abs(station.tangent[:-1] / station.tangent[-1]) * curve.input_size(value)
    sized = np.where((root.u == 0) & (start == 0) & (moves > 0), moves, sizes)
    return replace(station, curve=replace(curve, sizes=sized))


def _first_root(
    problem: Problem, first: VectorField, start: FloatArray, progress: Callable[[float], None]
) -> Root:
    """Take a given start that is near an equilibrium, stable or not; otherwise let it settle."""
    sizes = typical_sizes(abs(start))
    laws = find_laws([first], start, sizes)
    if problem.options.u0 is not None:
        root = nearby_root(first, laws, start, start)
        if root and (abs(root.u - start) <= 0.1 * sizes).all():
            return root
    try:
        patient = problem.with_options(max_steps=min(problem.options.max_steps, _PATIENCE))
        return find_rest(patient, lambda _: progress(0.0)).root
    except SolveError as error:
        states = error.solution._result.states
        for guess in [states.mean(axis=1), start] if states.size else [start]:
            if not first.reads_time and (root := nearby_root(first, laws, guess, start)):
                return root
        raise
