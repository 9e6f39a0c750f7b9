"""Keeping a state from passing through zero where its own rate forbids that.

`-c / (K + c)` is nearly constant until c is within K of zero, and again beyond, so a step can leap
from one side to the other with no sign of an error. So can a fast reaction that runs out of a
reagent. But a state can only turn negative if its rate points that way when it is zero. That is
checked once, when it first falls clearly below zero.
"""

import math

from diffsl_lab.native import (
    LANES,
    Address,
    Floats,
    Record,
    address_of,
    isnan,
    larger,
    native,
    splat,
    total,
)
from diffsl_lab.solver.algebra.mass import inertia
from diffsl_lab.solver.run import Run, evaluate_rhs
from diffsl_lab.solver.safeguards import POSITIVITY
from diffsl_lab.solver.sizes import stride_of
from diffsl_lab.solver.stepping.history import last_value
from diffsl_lab.solver.stepping.passes import run_pass
from diffsl_lab.solver.stepping.vectors import copy

MOST_ROUNDS = 4
JUST_BELOW = -1e-100
SHARE_OF_THE_FALL = 0.1


class _Comparison(Record):
    level: Floats
    new: Floats


@native(inline=True)
def _shortfall(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    job, below = _Comparison.at(arguments), splat(0.0)
    for i in range(lo, hi, LANES):
        below += larger(job.level.load(i) - job.new.load(i), 0.0)
    sums[0] = total(below)


@native(inline=True)
def overshoots(s: Run, new: Floats) -> bool:
    """Say whether the step to `new` takes a state below zero against its rate."""
    if not POSITIVITY.value:
        return False
    job = _Comparison(level=s.floors.level, new=new)
    below, _ = run_pass(s.passes, _shortfall, address_of(job), stride_of(s.sizes))
    return below > 0.0 and not _is_driven(s, new) and _is_forbidden(s, new)


@native(inline=False, rolled=True)
def _is_driven(s: Run, new: Floats) -> bool:
    """Stop watching the fallen states whose rates at zero explain their fall. Say if that is all.

    The others keep their values here: one that is far below its `atol` may still drive a large one.
    """
    level, point, rates = s.floors.level, s.work.point, s.work.change
    for i in range(s.sizes.stride):
        point[i] = JUST_BELOW if new[i] < level[i] else new[i]
    evaluate_rhs(s, s.clock.t_new, point, rates)
    is_all = True
    for i in range(s.sizes.n):
        if new[i] < level[i]:
            fall = new[i] - last_value(s.history, i)
            if rates[i] / inertia(s.mass, i) * s.clock.taken < SHARE_OF_THE_FALL * fall:
                level[i] = -math.inf
            else:
                is_all = False
    return is_all


@native(inline=False, rolled=True)
def _is_forbidden(s: Run, new: Floats) -> bool:
    """Hold the negative states at zero, and let go of those that their rates pull down.

    One that is let go may pull others after it. Those that remain have no way to be negative.
    """
    floors, n = s.floors, s.sizes.n
    level, held, rates = floors.level, floors.held, s.work.change
    copy(held, new, s.sizes.stride)
    for i in range(n):
        if new[i] < 0.0 and level[i] > -math.inf:
            held[i] = 0.0
    for _ in range(MOST_ROUNDS):
        evaluate_rhs(s, s.clock.t_new, held, rates)
        released, floors.overshot = False, -1
        for i in range(n):
            if held[i] == new[i]:
                continue
            if not rates[i] * inertia(s.mass, i) * s.clock.direction >= 0.0:
                held[i], released = new[i], True
            elif new[i] < level[i]:
                floors.overshot = i
        if floors.overshot < 0:
            break
        if not released:
            return True
    for i in range(n):
        if new[i] < level[i]:
            level[i] = -math.inf
    return False


@native
def has_strayed(s: Run) -> bool:
    """Say whether the state that overshot was below zero already."""
    return last_value(s.history, s.floors.overshot) < 0.0


@native(inline=False, rolled=True)
def lift(s: Run) -> None:
    """Put back to zero the states of `x` that have strayed below it, and that were found held."""
    x, floors, notes = s.work.x, s.floors, s.notes
    for i in range(s.sizes.n):
        if x[i] < 0.0 and floors.held[i] == 0.0 and floors.level[i] > -math.inf:
            x[i] = 0.0
    if isnan(notes.lifted_at):
        notes.lifted, notes.lifted_at, notes.noteworthy = floors.overshot, s.clock.t, True
