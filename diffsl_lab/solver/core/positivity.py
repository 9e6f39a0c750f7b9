"""Keeping a state from passing through zero where its own rate forbids that.

`-c / (K + c)` is nearly constant until c is within K of zero, and again beyond, so a step can leap
from one side to the other with no sign of an error. So can a fast reaction that runs out of a
reagent. But a state can only turn negative if its rate points that way when it is zero. That is
checked once, when it first falls clearly below zero.
"""

import math

from diffsl_lab.native import LANES, Address, Floats, isnan, larger, native, splat, sqrt, total
from diffsl_lab.solver.core.history import differences
from diffsl_lab.solver.core.model import RHS, call
from diffsl_lab.solver.core.state import Run, Shape, Start
from diffsl_lab.solver.core.vectors import copy, run_pass, stride_of

_NOISE = 5.0
"""How far below zero a state may stray, in what one step's error control would allow it."""
_MOST_ROUNDS = 4
_JUST_BELOW = -1e-100
_SHARE_OF_THE_FALL = 0.1


@native(inline=False)
def set_floors(s: Run) -> None:
    """Watch the differential states that start from zero or above."""
    depth = -_NOISE * sqrt(float(s.n))
    for i in range(s.n):
        is_watched = s.start != Start.FIRST and -math.inf < s.floor[i] <= s.x[i]
        if (s.x[i] >= 0.0 or is_watched) and _inertia(s, i) != 0.0:
            s.floor[i] = depth * s.atol[i]
        else:
            s.floor[i] = -math.inf


@native(inline=True)
def _inertia(s: Run, i: int) -> float:
    """Return the factor of the state's derivative in its equation, or 0 if it has none alone."""
    if s.mass.shape == Shape.DIAGONAL:
        return s.mass.diagonal[i]
    return 1.0 if s.mass.shape == Shape.IDENTITY else 0.0


@native(inline=True)
def _shortfall(run: Address, lo: int, hi: int, sums: Floats) -> None:
    s = Run.at(run)
    below = splat(0.0)
    for i in range(lo, hi, LANES):
        below += larger(s.floor.load(i) - s.proposal.load(i), 0.0)
    sums[0] = total(below)


@native(inline=True)
def overshoots(s: Run) -> bool:
    """Say whether the step to `proposal` takes a state below zero against its rate."""
    below, _ = run_pass(s, _shortfall, stride_of(s))
    return below > 0.0 and not _is_driven(s) and _is_forbidden(s)


@native(inline=False, rolled=True)
def _is_driven(s: Run) -> bool:
    """Stop watching the fallen states whose rates at zero explain their fall. Say if that is all.

    The others keep their values here: one that is far below its `atol` may still drive a large one.
    """
    new, point, rates = s.proposal, s.point, s.scratch
    for i in range(s.stride):
        point[i] = _JUST_BELOW if new[i] < s.floor[i] else new[i]
    call(s, RHS, s.t_new, point, rates)
    s.rhs_calls += 1
    is_all = True
    for i in range(s.n):
        if new[i] < s.floor[i]:
            if rates[i] / _inertia(s, i) * s.taken < _SHARE_OF_THE_FALL * (new[i] - _before(s, i)):
                s.floor[i] = -math.inf
            else:
                is_all = False
    return is_all


@native(inline=True)
def _before(s: Run, i: int) -> float:
    lane = i % LANES
    return differences(s.history, i - lane)[lane]


@native(inline=False, rolled=True)
def _is_forbidden(s: Run) -> bool:
    """Hold the negative states at zero in `point`, and let go of those that their rates pull down.

    One that is let go may pull others after it. Those that remain have no way to be negative.
    """
    new, point, rates = s.proposal, s.point, s.scratch
    copy(point, new, s.stride)
    for i in range(s.n):
        if new[i] < 0.0 and s.floor[i] > -math.inf:
            point[i] = 0.0
    for _ in range(_MOST_ROUNDS):
        call(s, RHS, s.t_new, point, rates)
        s.rhs_calls += 1
        released, s.overshot = False, -1
        for i in range(s.n):
            if point[i] == new[i]:
                continue
            if not rates[i] * _inertia(s, i) * s.direction >= 0.0:
                point[i], released = new[i], True
            elif new[i] < s.floor[i]:
                s.overshot = i
        if s.overshot < 0:
            break
        if not released:
            return True
    for i in range(s.n):
        if new[i] < s.floor[i]:
            s.floor[i] = -math.inf
    return False


@native
def has_strayed(s: Run) -> bool:
    """Say whether the state that overshot was below zero already."""
    return _before(s, s.overshot) < 0.0


@native(inline=False)
def lift(s: Run) -> None:
    """Put back to zero the states of `x` that have strayed below it, and that were found held."""
    for i in range(s.n):
        if s.x[i] < 0.0 and s.point[i] == 0.0 and s.floor[i] > -math.inf:
            s.x[i] = 0.0
    if isnan(s.lifted_at):
        s.lifted, s.lifted_at, s.noteworthy = s.overshot, s.t, True
