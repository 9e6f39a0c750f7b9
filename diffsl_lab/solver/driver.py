"""The course of a solve, as phases that it can be left between and resumed at.

begin -> [EVALUATE_MASS -> MAKE_CONSISTENT] <-> [TAKE_SIDES] -> LAUNCH -> EMIT <-> STEP
               ^                                                           |
               +------------------------- RESET <---------------------- CROSS
"""

import math

from diffsl_lab.native import Address, address_of, isnan, native
from diffsl_lab.solver.algebra.consistent import make_consistent, take_guess
from diffsl_lab.solver.algebra.linear import check_rank, factor_constraints
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.derivatives.directions import reset_directions
from diffsl_lab.solver.events import stops, surfaces, switches
from diffsl_lab.solver.events.agenda import REFUSED
from diffsl_lab.solver.events.crossing import go_to
from diffsl_lab.solver.events.crowds import has_thinned
from diffsl_lab.solver.events.pulses import finds_pulse, may_hide_pulse, reset_pulses
from diffsl_lab.solver.events.roots import search
from diffsl_lab.solver.events.watch import reset_firings, reset_watch
from diffsl_lab.solver.model import INIT, LINEARIZE, MASS_TIMES, call, set_mode
from diffsl_lab.solver.report.notes import UNRESOLVED, Counts, fail, reset_notes
from diffsl_lab.solver.report.output import emit, is_jumping, shows_after
from diffsl_lab.solver.report.tables import is_full, last_row, new_row, reset_tables
from diffsl_lab.solver.request import STEP_COST, span_of
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.safeguards.forcing import limit_steps
from diffsl_lab.solver.safeguards.positivity import has_strayed, lift
from diffsl_lab.solver.safeguards.rescues import finds_edge_root, is_off_constraints
from diffsl_lab.solver.safeguards.sensitivity_jumps import watch_for_jump
from diffsl_lab.solver.safeguards.small_inputs import doubt_scales, follow_scales, wants_second_try
from diffsl_lab.solver.settings import BOUNDS, MASS, SENS, SURFACES, TAPE, WATCH
from diffsl_lab.solver.sizes import columns_of, width_of
from diffsl_lab.solver.status import Phase, Setback, Start, Status
from diffsl_lab.solver.stepping.clock import is_sliver, reset_clock, slack
from diffsl_lab.solver.stepping.launch import launch
from diffsl_lab.solver.stepping.tolerances import reset_tolerances
from diffsl_lab.solver.stepping.vectors import all_finite, copy, dot, fill

_FEWEST_SAMPLES = 41 * math.pi
"""Of a condition that reads the time. Irrational, so as not to fall in with its period."""
_BENDS_PER_LIMIT = 10_000
"""A solve may take `max_steps` for every so many bends of its tables."""
REVIEW, _HOPELESS = 10_000, 100
"""After so many steps, a model with a cusp is given up if it needs so many times `max_steps`."""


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
        return _start_afresh(s, clock.t, is_strayed=False)
    began, limit = clock.t, _next_limit(s)
    if is_sliver(clock, limit):
        return _reach(s, limit, limit)
    if SENS.value:
        watch_for_jump(s.tolerances.jumps, clock)
    status = s.stepper.step(address_of(s), limit)
    if status > Status.REJECTED:
        if status == Status.WANTS_RESTART:
            return _start_afresh(s, clock.t, is_strayed=False)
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
        return _start_afresh(s, began, is_strayed=False)
    return _reach(s, clock.t, limit)


@native(inline=False)
def _gives_up(s: Run) -> bool:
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
        return _start_afresh(s, s.clock.t, is_strayed=True)
    if SURFACES.value and (setback == Setback.NONFINITE or setback == Setback.SINGULAR):
        surfaces.free_holds(s)
    if MASS.value and is_off_constraints(s):
        return _start_afresh(s, s.clock.t, is_strayed=False)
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
            until = (
                until if (s.request.t_end - until) * s.clock.direction > 0.0 else s.request.t_end
            )
    if WATCH.value and s.stops.count:
        search(s, s.stops, until, until)
        if s.firings.is_lost:
            return Status.PILE_UP
        if s.stops.found:
            gap = abs(s.stops.root - course.reached)
            s.surfaces.found &= gap <= abs(slack(s.clock, course.reached))
            if not (SURFACES.value and s.surfaces.found and stops.leave_to_surface(s)):
                course.reached = s.stops.root
    return _emit(s)


@native(inline=False)
def _start_afresh(s: Run, t: float, is_strayed: bool) -> int:
    """Restart from a point of the last step: for another method, because the step missed a pulse,
    or because its end is off the constraints or below zero, where no shorter step would help.
    """
    go_to(s, t)
    s.clock.t = t
    if is_strayed:
        lift(s)
    s.counts.restarts += 1
    return _restart(s, Start.BREAKPOINT)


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
    if SURFACES.value and phase == Phase.TAKE_SIDES:
        return _take_sides(s)
    if TAPE.value and (phase == Phase.CROSS or phase == Phase.RESET) and tape.is_full(s):
        return Status.TAPE_FULL
    has_root = WATCH.value != 0 and (s.stops.found or s.switches.found or s.surfaces.found)
    if phase == Phase.CROSS and not has_root:
        return _act(s)
    if WATCH.value and phase == Phase.CROSS:
        return _cross(s)
    if WATCH.value and phase == Phase.RESET:
        status = stops.apply_reset(s)
        goes_on = status == Status.DONE and not s.course.is_pending
        return _restart(s, Start.AFTER_RESET) if goes_on else status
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


@native(rolled=True)
def _reset(s: Run) -> None:
    """Leave nothing of the last solve, not even a NaN in the padding."""
    request, sizes, work, model = s.request, s.sizes, s.work, s.model
    reset_clock(s.clock, request)
    reset_tables(s.tables, s.cursor, request)
    reset_notes(s.notes, sizes)
    reset_tolerances(s.tolerances, request, sizes, model.has_exponentials)
    s.counts, s.course.stopped, s.course.is_pending = Counts(), False, False
    s.agenda.due, s.notes.noteworthy, model.is_infusing = request.t_end, s.agenda.has_notes, False
    s.algebra.epoch += 1
    s.course.reviewed_at = s.clock.t
    s.course.next_review = min(request.max_steps, REVIEW) if model.has_cusps else request.max_steps
    if SENS.value:
        reset_directions(s.directions, request, sizes, model)
        doubt_scales(s)
    fill(work.x, 0.0, width_of(sizes))
    for at in range(0, width_of(sizes), sizes.stride):
        for i in range(at + sizes.n, at + sizes.stride):
            work.f[i] = work.v[i] = work.change[i] = work.point[i] = 0.0
    if WATCH.value:
        gap = min(span_of(request) / _FEWEST_SAMPLES, request.max_step)
        s.stops.count, s.stops.flags = sizes.stops, model.stop_flags
        reset_watch(s.stops, gap if model.stops_read_time else math.inf)
        reset_watch(s.switches, gap if s.switches.is_bounded else math.inf)
        reset_firings(s.firings, sizes.stops)
        if SURFACES.value:
            reset_watch(s.surfaces, gap if model.stops_read_time or model.is_forced else math.inf)
            surfaces.reset_surfaces(s)
    if BOUNDS.value:
        reset_pulses(s.pulses)
        limit_steps(s.clock, request, model.is_forced and sizes.pulses > 0)


@native(rolled=True)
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
    s.course.start, s.course.phase = start, Phase.EVALUATE_MASS if MASS.value else _last_phase()
    if SURFACES.value:
        s.sliding.throws.rounds = 0
        if TAPE.value:
            tape.record_context(s)
        if MASS.value and start == Start.AFTER_RESET:  # The old branch may have no solution here.
            surfaces.follow_values(s)
    return Status.GOING


@native(inline=True)
def _last_phase() -> int:
    """Return the phase that follows once the state is consistent."""
    return Phase.TAKE_SIDES if SURFACES.value else Phase.LAUNCH


@native
def _take_sides(s: Run) -> int:
    if MASS.value and not s.mass.singular:
        status = factor_constraints(s, s.clock.t, s.work.x)
        if status:
            return status
    status = surfaces.take_sides(s)
    if status == Status.GOING:
        s.course.phase = Phase.MAKE_CONSISTENT
    elif status == Status.DONE:
        s.course.phase = Phase.LAUNCH
    else:
        return status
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
        s.course.phase = _last_phase()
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
    if SURFACES.value:
        surfaces.arm(s)
    s.pulses.calm_until = math.nan
    course = s.course
    if course.start != Start.BREAKPOINT or (MASS.value and s.mass.singular):
        s.cursor.emitted = math.nan
    course.reached, course.at_limit, course.phase = s.clock.t, False, Phase.EMIT
    course.at_limit = SURFACES.value != 0 and s.surfaces.found
    return Status.GOING


@native
def _act(s: Run) -> int:
    """Do what the schedule has due. Any root at the same time has had its turn."""
    s.counts.restarts += 1
    s.cursor.emitted = math.nan  # Both sides get a row.
    return _restart(s, s.agenda.act(address_of(s)))


@native
def _cross(s: Run) -> int:
    if not s.stops.found:
        s.counts.restarts += 1
        if SURFACES.value and s.surfaces.found:
            return surfaces.cross_surface(s) or _restart(s, Start.BREAKPOINT)
        switches.cross_breakpoint(s)
        return _restart(s, Start.BREAKPOINT)
    is_shown = shows_after(s)
    status = stops.cross_event(s)
    if status:
        return status
    clock = s.clock
    if (
        not is_shown
        and (s.request.t_end - (clock.t + slack(clock, clock.t))) * clock.direction <= 0
    ):
        last_row(s.tables.output)[0], s.course.is_pending = s.request.t_end, True
    elif MASS.value and s.mass.singular:
        # Only then does an entry of `stop` that the reset leaves alone keep its residual.
        return _restart(s, Start.BEFORE_RESET)
    s.course.phase = Phase.RESET
    return Status.GOING
