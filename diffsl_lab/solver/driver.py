"""The course of a solve, as phases that it can be left between and resumed at.

begin -> [EVALUATE_MASS -> MAKE_CONSISTENT] <-> [TAKE_SIDES] -> LAUNCH -> EMIT <-> STEP
               ^                                                           |
               +------------------------- RESET <---------------------- CROSS

STEP and EMIT are here, and a smooth model spends all its time in them. `restarts.py` has the rest.
"""

import math

from diffsl_lab.native import Address, address_of, native
from diffsl_lab.solver.beginning import begin
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.events import stops, surfaces
from diffsl_lab.solver.events.crowds import has_thinned
from diffsl_lab.solver.events.pulses import finds_pulse, may_hide_pulse
from diffsl_lab.solver.events.resting import follow_drift
from diffsl_lab.solver.events.roots import search
from diffsl_lab.solver.report.notes import UNRESOLVED
from diffsl_lab.solver.report.output import emit, is_jumping
from diffsl_lab.solver.report.tables import is_full, new_row
from diffsl_lab.solver.request import STEP_COST
from diffsl_lab.solver.restarts import start_afresh, start_or_cross
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.safeguards.positivity import has_strayed
from diffsl_lab.solver.safeguards.rescues import finds_edge_root, is_off_constraints
from diffsl_lab.solver.safeguards.sensitivity_jumps import watch_for_jump
from diffsl_lab.solver.safeguards.small_inputs import follow_scales, wants_second_try
from diffsl_lab.solver.settings import BOUNDS, MASS, SENS, SURFACES, TAPE, WATCH
from diffsl_lab.solver.status import Phase, Setback, Status
from diffsl_lab.solver.stepping.clock import is_sliver, slack

_BENDS_PER_LIMIT = 10_000
"""A solve may take `max_steps` for every so many bends of its tables."""
REVIEW = 10_000
"""Every so many steps, the pace of a model with a cusp is reviewed."""
_HOPELESS = 100
"""It is given up if, at that pace, it would need so many times `max_steps`."""


@native
def advance(run: Address) -> int:
    """Work until the solve ends or fails, needs its host, or has used up its budget."""
    s = Run.at(run)
    if s.request.is_new:
        s.request.is_new = False
        _plan_first_review(s)
        status = begin(s)
        if status:
            return status
    while s.request.budget > 0:
        if s.course.phase == Phase.STEP:
            status = _step(s)
        elif s.course.phase == Phase.EMIT:
            status = _emit(s)
        else:
            status = start_or_cross(s)
        if (
            SENS.value
            and status == Status.DONE
            and s.tolerances.doubts.is_open
            and wants_second_try(s)
        ):
            s.request.is_new = True
            return Status.TAPE_FULL if TAPE.value else Status.PAUSED
        if status > Status.REJECTED:
            s.notes.noteworthy |= status == Status.DONE and 0.0 < s.notes.peak < UNRESOLVED
            return status
    return Status.PAUSED


@native(inline=True)
def _step(s: Run) -> int:
    """Have the method attempt one step, and deal with the outcome."""
    request, clock, counts = s.request, s.clock, s.counts
    if counts.steps + counts.restarts >= s.course.next_review and _gives_up(s):
        return Status.TOO_MANY_STEPS
    if request.tracing and is_full(s.tables.trace):
        return Status.TABLE_FULL
    if TAPE.value and tape.is_full(s):
        return Status.TAPE_FULL
    request.budget -= STEP_COST
    if SURFACES.value and s.sliding.crowd.is_loose and has_thinned(s):
        surfaces.hold_crowd(s)
        return start_afresh(s, clock.t)
    began, limit = clock.t, _next_limit(s)
    if is_sliver(clock, limit):
        return _reach(s, limit, limit)
    if SENS.value:
        watch_for_jump(s.tolerances.jumps, clock)
    status = s.stepper.step(address_of(s), limit)
    if status > Status.REJECTED:
        if status == Status.WANTS_RESTART:
            return start_afresh(s, clock.t)
        is_rescued = WATCH.value and status == Status.COLLAPSED and finds_edge_root(s)
        return Status.GOING if is_rescued else status
    if request.tracing:
        row = new_row(s.tables.trace)
        row[0], row[1], row[2] = began, clock.taken, s.attempt.order
        row[3], row[4] = status == Status.GOING, s.attempt.method
    if status == Status.REJECTED:
        counts.rejected += 1
        return _after_rejection(s)
    counts.steps += 1
    if SENS.value and s.tolerances.doubts.is_open:
        follow_scales(s)
    if TAPE.value:
        s.stepper.record(address_of(s), began)
    if BOUNDS.value and may_hide_pulse(s) and finds_pulse(s, began):
        return start_afresh(s, began)
    return _reach(s, clock.t, limit)


@native(inline=True)
def _plan_first_review(s: Run) -> None:
    most = s.request.max_steps
    s.course.reviewed_at = s.request.t0
    s.course.next_review = min(most, REVIEW) if s.model.has_cusps else most


@native(inline=False)
def _gives_up(s: Run) -> bool:
    """Say whether the solve has run out of steps, or is bound to. If not, plan the next review."""
    course, t, most = s.course, s.clock.t, s.request.max_steps
    taken = s.counts.steps + s.counts.restarts
    if taken >= most:
        return taken / most >= s.model.n_bends / _BENDS_PER_LIMIT
    needed = REVIEW * abs(s.request.t_end - t) / abs(t - course.reviewed_at)
    course.next_review, course.reviewed_at = min(taken + REVIEW, most), t
    return needed > _HOPELESS * float(most)


@native(inline=True)
def _after_rejection(s: Run) -> int:
    setback = s.attempt.setback
    if setback == Setback.OVERSHOT and has_strayed(s):
        return start_afresh(s, s.clock.t, is_strayed=True)
    if SURFACES.value and (setback == Setback.NONFINITE or setback == Setback.SINGULAR):
        surfaces.free_holds(s)
    if MASS.value and is_off_constraints(s):
        return start_afresh(s, s.clock.t)
    return Status.REJECTED


@native
def _reach(s: Run, t: float, limit: float) -> int:
    """Take the history as good up to `t`, look for events, and write the rows."""
    course = s.course
    course.reached, course.at_limit, course.phase = t, t == limit, Phase.EMIT
    if BOUNDS.value and t == s.pulses.landmark:
        course.at_limit, s.pulses.landmark = False, math.nan
    if WATCH.value and course.at_limit and s.switches.found:
        course.reached = s.switches.root
    until = course.reached
    if SURFACES.value and not s.sliding.crowd.is_all:
        search(s, s.surfaces, until, until)
        if s.surfaces.found:  # An event within rounding of it still happens.
            course.reached, course.at_limit = s.surfaces.root, True
            until = course.reached + slack(s.clock, course.reached)
            if not (s.request.t_end - until) * s.clock.direction > 0.0:
                until = s.request.t_end
    if WATCH.value and s.stops.count:
        if SURFACES.value and s.sliding.count:
            follow_drift(s)
        search(s, s.stops, until, until)
        if s.firings.is_lost:
            return Status.PILE_UP
        if s.stops.found:
            gap = abs(s.stops.root - course.reached)
            s.surfaces.found &= gap <= abs(slack(s.clock, course.reached))
            if not (SURFACES.value and s.surfaces.found and stops.leave_to_surface(s)):
                course.reached = s.stops.root
    return _emit(s)


@native(inline=True)
def _next_limit(s: Run) -> float:
    """Return the time that the next step must not pass."""
    limit, clock = s.agenda.due, s.clock
    if WATCH.value and s.switches.count:
        ahead = clock.t + clock.direction * 2.0 * clock.h
        search(s, s.switches, limit if abs(limit - clock.t) < 2.0 * clock.h else ahead, limit)
        if s.switches.found:
            limit = s.switches.before  # At the root, a bend already has its new slope.
    landmark = s.pulses.landmark
    if (
        BOUNDS.value
        and (landmark - limit) * clock.direction < 0 <= (landmark - clock.t) * clock.direction
    ):
        return landmark
    return limit


@native(inline=True)
def _emit(s: Run) -> int:
    """Write the rows up to `reached`, and choose the phase that follows."""
    status = emit(s)
    if status:
        return status
    if WATCH.value and s.stops.found:
        s.course.phase = Phase.CROSS
    elif s.course.reached == s.request.t_end and not is_jumping(s):
        return Status.DONE
    else:
        s.course.phase = Phase.CROSS if s.course.at_limit else Phase.STEP
    return Status.GOING
