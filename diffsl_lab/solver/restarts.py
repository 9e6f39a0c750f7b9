"""The phases between two stretches of steps: crossing a root, and starting a method again."""

import math

from diffsl_lab.native import address_of, native
from diffsl_lab.solver.algebra.consistent import make_consistent, take_guess
from diffsl_lab.solver.algebra.linear import check_rank, factor_constraints
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.events import stops, surfaces, switches
from diffsl_lab.solver.events.crossing import go_to
from diffsl_lab.solver.model import MASS_TIMES, call
from diffsl_lab.solver.report.notes import fail
from diffsl_lab.solver.report.output import shows_after
from diffsl_lab.solver.report.tables import last_row
from diffsl_lab.solver.request import STEP_COST
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.safeguards.positivity import lift
from diffsl_lab.solver.settings import MASS, SURFACES, TAPE, WATCH
from diffsl_lab.solver.status import Phase, Start, Status
from diffsl_lab.solver.stepping.clock import slack
from diffsl_lab.solver.stepping.launch import launch
from diffsl_lab.solver.stepping.vectors import copy, dot


@native
def restart(s: Run, start: int) -> int:
    """Have the integration start again from `work.x`, for a reason that is a `Start`."""
    s.course.start = start
    s.course.phase = Phase.EVALUATE_MASS if MASS.value else _phase_once_consistent()
    if SURFACES.value:
        s.sliding.throws.rounds = 0
        if TAPE.value:
            tape.record_context(s)
        if MASS.value and start == Start.AFTER_RESET:  # The old branch may have no solution here.
            surfaces.follow_values(s)
    return Status.GOING


@native(inline=False)
def start_afresh(s: Run, t: float, is_strayed: bool = False) -> int:
    """Restart from a point of the last step: for another method, because the step missed a pulse,
    or because its end is off the constraints or below zero, where no shorter step would help.
    """
    go_to(s, t)
    s.clock.t = t
    if is_strayed:
        lift(s)
    s.counts.restarts += 1
    return restart(s, Start.BREAKPOINT)


@native(inline=False)
def start_or_cross(s: Run) -> int:
    """Work on any phase but STEP and EMIT."""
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
        return restart(s, Start.AFTER_RESET) if goes_on else status
    return _launch(s)


@native(inline=True)
def _phase_once_consistent() -> int:
    return Phase.TAKE_SIDES if SURFACES.value else Phase.LAUNCH


@native
def _cross(s: Run) -> int:
    """Pass the root that was found: of a surface, a switch, or an entry of `stop`."""
    if not s.stops.found:
        s.counts.restarts += 1
        if SURFACES.value and s.surfaces.found:
            return surfaces.cross_surface(s) or restart(s, Start.BREAKPOINT)
        switches.cross_breakpoint(s)
        return restart(s, Start.BREAKPOINT)
    is_shown_after = shows_after(s)
    status = stops.cross_event(s)
    if status:
        return status
    clock = s.clock
    is_at_end = (s.request.t_end - (clock.t + slack(clock, clock.t))) * clock.direction <= 0
    if is_at_end and not is_shown_after:  # The reset is left to a solve that goes on from here.
        last_row(s.tables.output)[0], s.course.is_pending = s.request.t_end, True
    elif MASS.value and s.mass.singular:
        # Only then does an entry of `stop` that the reset leaves alone keep its residual.
        return restart(s, Start.BEFORE_RESET)
    s.course.phase = Phase.RESET
    return Status.GOING


@native
def _act(s: Run) -> int:
    """Do what the schedule has due. Any root at the same time has had its turn."""
    s.counts.restarts += 1
    s.cursor.emitted = math.nan  # Both sides get a row.
    return restart(s, s.agenda.act(address_of(s)))


@native
def _evaluate_mass(s: Run) -> int:
    """Check that `mass` is linear in du/dt, and that the method suits its rank."""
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
        s.course.phase = _phase_once_consistent()
    elif SURFACES.value and s.firings.is_put_off:
        copy(s.work.x, s.consistency.guess, s.sizes.stride)
        return _escape(s)
    else:
        return status
    return Status.GOING


@native
def _escape(s: Run) -> int:
    """The model has no meaning beyond a surface, which is what an entry such as `x > 1` guards."""
    stops.take_back_from_surface(s)
    s.course.phase = Phase.CROSS
    return Status.GOING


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
def _launch(s: Run) -> int:
    status = launch(s)
    if SURFACES.value and status == Status.NONFINITE_RATE and s.firings.is_put_off:
        return _escape(s)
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
    course.reached, course.phase = s.clock.t, Phase.EMIT
    course.at_limit = SURFACES.value != 0 and s.surfaces.found
    return Status.GOING
