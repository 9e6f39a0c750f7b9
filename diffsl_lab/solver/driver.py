"""The course of a solve, as phases that it can be left between and resumed at.

begin -> [EVALUATE_MASS -> MAKE_CONSISTENT] -> LAUNCH -> EMIT <-> STEP
               ^                                          |
               +----------------- RESET <------------- CROSS
"""

import math

from diffsl_lab.native import Address, address_of, isnan, native
from diffsl_lab.solver.algebra.consistent import make_consistent, take_guess
from diffsl_lab.solver.algebra.linear import check_rank
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.derivatives.directions import reset_directions
from diffsl_lab.solver.events import stops, switches
from diffsl_lab.solver.events.agenda import REFUSED
from diffsl_lab.solver.events.roots import search
from diffsl_lab.solver.events.watch import reset_firings, reset_watch
from diffsl_lab.solver.model import INIT, LINEARIZE, MASS_TIMES, call, set_mode
from diffsl_lab.solver.report.notes import UNRESOLVED, Counts, fail, reset_notes
from diffsl_lab.solver.report.output import emit, is_jumping
from diffsl_lab.solver.report.tables import is_full, last_row, new_row, reset_tables
from diffsl_lab.solver.request import STEP_COST
from diffsl_lab.solver.run import Run, read_history
from diffsl_lab.solver.safeguards.forcing import longest_gap, longest_step
from diffsl_lab.solver.safeguards.positivity import has_strayed, lift
from diffsl_lab.solver.safeguards.rescues import finds_edge_root, is_off_constraints
from diffsl_lab.solver.settings import EPS, MASS, SENS, TAPE, WATCH
from diffsl_lab.solver.sizes import columns_of, width_of
from diffsl_lab.solver.status import Phase, Setback, Start, Status
from diffsl_lab.solver.stepping.clock import reset_clock, slack
from diffsl_lab.solver.stepping.launch import launch
from diffsl_lab.solver.stepping.tolerances import reset_tolerances
from diffsl_lab.solver.stepping.vectors import all_finite, copy, dot, fill

_SLIVER = 1e-8
"""So small a part of a step is extrapolated over: in its Newton matrix, rounding would drown J."""


@native
def advance(run: Address) -> int:
    """Work until the solve ends or fails, needs its host, or has used up its budget."""
    s = Run.at(run)
    if s.request.is_new:
        s.request.is_new = False
        status = _begin(s)
        if status:
            return status
    while s.request.budget > 0:
        if s.course.phase == Phase.STEP:
            status = _step(s)
        elif s.course.phase == Phase.EMIT:
            status = _emit(s)
        else:
            status = _start_or_cross(s)
        if status > Status.REJECTED:
            s.notes.noteworthy |= status == Status.DONE and 0.0 < s.notes.peak < UNRESOLVED
            return status
    return Status.PAUSED


@native(inline=True)
def _step(s: Run) -> int:
    request, clock, counts = s.request, s.clock, s.counts
    if counts.steps + counts.restarts >= request.max_steps:
        return Status.TOO_MANY_STEPS
    if request.tracing and is_full(s.tables.trace):
        return Status.TABLE_FULL
    if TAPE.value and tape.is_full(s):
        return Status.TAPE_FULL
    request.budget -= STEP_COST
    began, limit = clock.t, _next_limit(s)
    if abs(limit - began) <= 16.0 * EPS * abs(began) + _SLIVER * clock.h:
        return _reach(s, limit, limit)
    status = s.stepper.step(address_of(s), limit)
    if status > Status.REJECTED:
        if status == Status.WANTS_RESTART:
            return _start_afresh(s, is_strayed=False)
        is_rescued = WATCH.value and status == Status.COLLAPSED and finds_edge_root(s)
        return Status.GOING if is_rescued else status
    if request.tracing:
        row = new_row(s.tables.trace)
        row[0], row[1], row[2] = began, clock.taken, s.attempt.order
        row[3], row[4] = status == Status.GOING, s.attempt.method
    if status == Status.REJECTED:
        counts.rejected += 1
        if s.attempt.setback == Setback.OVERSHOT and has_strayed(s):
            return _start_afresh(s, is_strayed=True)
        if MASS.value and is_off_constraints(s):
            return _start_afresh(s, is_strayed=False)
        return status
    counts.steps += 1
    if TAPE.value:
        s.stepper.record(address_of(s), began)
    return _reach(s, clock.t, limit)


@native
def _reach(s: Run, t: float, limit: float) -> int:
    """Take the history as good up to `t`, look for events, and write the rows."""
    course = s.course
    course.reached, course.at_limit, course.phase = t, t == limit, Phase.EMIT
    if WATCH.value and course.at_limit and s.switches.found:
        course.reached = s.switches.root
    if WATCH.value and s.stops.count:
        search(s, s.stops, course.reached, course.reached)
        if s.stops.lost:
            return Status.PILE_UP
        if s.stops.found:
            course.reached = s.stops.root
    return _emit(s)


@native(inline=False)
def _start_afresh(s: Run, is_strayed: bool) -> int:
    """Restart from the last point: for another method, or because the point is off the constraints
    or below zero, where no shorter step would help.
    """
    read_history(s, s.clock.t, columns_of(s.sizes), s.work.x)
    if is_strayed:
        lift(s)
    if TAPE.value:
        tape.record_pick(s, s.clock.t)
    s.counts.restarts += 1
    return _restart(s, Start.BREAKPOINT)


@native(inline=True)
def _next_limit(s: Run) -> float:
    """Return the time that the next step must not pass."""
    end, clock = s.agenda.due, s.clock
    if WATCH.value and s.switches.count:
        ahead = clock.t + clock.direction * 2.0 * clock.h
        search(s, s.switches, end if abs(end - clock.t) < 2.0 * clock.h else ahead, end)
        if s.switches.found:
            return s.switches.before  # At the root, a bend already has its new slope.
    return end


@native(inline=True)
def _emit(s: Run) -> int:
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


@native(inline=False)
def _start_or_cross(s: Run) -> int:
    s.request.budget -= STEP_COST
    phase = s.course.phase
    if MASS.value and phase == Phase.EVALUATE_MASS:
        return _evaluate_mass(s)
    if MASS.value and phase == Phase.MAKE_CONSISTENT:
        return _make_consistent(s)
    if phase == Phase.CROSS and not (WATCH.value and (s.stops.found or s.switches.found)):
        return _act(s)
    if WATCH.value and phase == Phase.CROSS:
        return _cross(s)
    if WATCH.value and phase == Phase.RESET:
        return stops.apply_reset(s) or _restart(s, Start.AFTER_RESET)
    return _launch(s)


@native(inline=False)
def _begin(s: Run) -> int:
    _reset(s)
    if not s.model.can_start:
        return Status.BAD_MODE
    copy(s.model.params, s.request.params, s.sizes.params)
    if s.agenda.count == REFUSED:
        return Status.BAD_ACTION
    if s.agenda.count:
        s.agenda.begin(address_of(s))
    set_mode(s.model, s.clock.t, float(s.request.mode))
    _set_initial_state(s)
    if not all_finite(s.work.x, s.sizes.stride):
        return fail(s.fault, Status.NONFINITE_STATE, s.work.x)
    if WATCH.value:
        switches.hold_switches(s)
        if SENS.value and s.model.switches_move:
            switches.hold_before_start(s)
    return _restart(s, Start.FIRST)


@native
def _reset(s: Run) -> None:
    """Leave nothing of the last solve, not even a NaN in the padding."""
    request, sizes, work, model = s.request, s.sizes, s.work, s.model
    max_step = longest_step(request) if model.is_forced else request.max_step
    reset_clock(s.clock, request, max_step)
    reset_tables(s.tables, s.cursor, request)
    reset_notes(s.notes, sizes)
    reset_tolerances(s.tolerances, request, sizes)
    s.counts, s.course.stopped, s.course.is_pending = Counts(), False, False
    s.agenda.due, s.notes.noteworthy, model.is_infusing = request.t_end, s.agenda.has_notes, False
    s.algebra.epoch += 1
    if SENS.value:
        reset_directions(s.directions, request, sizes, model)
    fill(work.x, 0.0, width_of(sizes))
    for at in range(0, width_of(sizes), sizes.stride):
        for i in range(at + sizes.n, at + sizes.stride):
            work.f[i] = work.v[i] = work.change[i] = work.point[i] = 0.0
    if WATCH.value:
        gap = longest_gap(request, max_step)
        reset_watch(s.stops, gap if model.stops_read_time else math.inf)
        reset_watch(s.switches, gap if model.switches_are_curved else math.inf)
        reset_firings(s.firings, sizes.stops)


@native
def _set_initial_state(s: Run) -> None:
    request, x, n, stride = s.request, s.work.x, s.sizes.n, s.sizes.stride
    call(s.model, INIT + LINEARIZE if SENS.value else INIT, s.clock.t, s.work.zeros, x)
    if SENS.value:
        for column in range(1, s.sizes.columns):
            push(s, INIT, column, 0.0, s.work.zeros, x[column * stride :])
    if TAPE.value:
        tape.record_initial(s)
    for i in range(n if request.has_u0 else 0):
        if not isnan(request.u0[i]):
            x[i] = request.u0[i]
            for column in range(1, columns_of(s.sizes)):
                given = request.u0_sens[(column - 1) * n + i] if request.has_u0_sens else 0.0
                x[column * stride + i] = given


@native
def _restart(s: Run, start: int) -> int:
    s.course.start, s.course.phase = start, Phase.EVALUATE_MASS if MASS.value else Phase.LAUNCH
    return Status.GOING


@native
def _evaluate_mass(s: Run) -> int:
    offset = s.work.f
    call(s.model, MASS_TIMES, s.clock.t, s.work.zeros, offset)
    if dot(offset, offset, s.sizes.stride) > 0.0:
        return fail(s.fault, Status.MASS_OFFSET, offset)
    status = check_rank(s, s.clock.t)
    if status:
        return status
    if s.mass.singular and not s.stepper.is_implicit:
        return Status.NOT_EXPLICIT
    take_guess(s)
    s.course.phase = Phase.MAKE_CONSISTENT
    return Status.GOING


@native
def _make_consistent(s: Run) -> int:
    status = make_consistent(s) if s.mass.singular else Status.DONE
    if status == Status.GOING or status == Status.NEEDS_MEMORY:
        return status
    if s.course.start == Start.BEFORE_RESET:
        if status != Status.DONE:  # The reset may well be there to escape this.
            copy(s.work.x, s.consistency.guess, s.sizes.stride)
        s.course.phase = Phase.RESET
    elif status == Status.DONE:
        s.course.phase = Phase.LAUNCH
    else:
        return status
    return Status.GOING


@native
def _launch(s: Run) -> int:
    status = launch(s)
    if status:
        return status
    if WATCH.value:
        stops.arm(s)
        switches.arm(s)
    course = s.course
    if course.start != Start.BREAKPOINT or (MASS.value and s.mass.singular):
        s.cursor.emitted = math.nan
    course.reached, course.at_limit, course.phase = s.clock.t, False, Phase.EMIT
    return Status.GOING


@native
def _act(s: Run) -> int:
    """Do what the schedule has due. Any root at the same time has had its turn."""
    if TAPE.value and tape.is_full(s):
        return Status.TAPE_FULL
    s.counts.restarts += 1
    s.cursor.emitted = math.nan  # Both sides get a row.
    return _restart(s, s.agenda.act(address_of(s)))


@native
def _cross(s: Run) -> int:
    if not s.stops.found:
        switches.cross_breakpoint(s)
        s.counts.restarts += 1
        return _restart(s, Start.BREAKPOINT)
    status = stops.cross_event(s)
    if status:
        return status
    clock = s.clock
    if (s.request.t_end - (clock.t + slack(clock, clock.t))) * clock.direction <= 0.0:
        last_row(s.tables.output)[0], s.course.is_pending = s.request.t_end, True
        return Status.DONE
    if MASS.value and s.mass.singular:
        # Only then does an entry of `stop` that the reset leaves alone keep its residual.
        return _restart(s, Start.BEFORE_RESET)
    s.course.phase = Phase.RESET
    return Status.GOING
