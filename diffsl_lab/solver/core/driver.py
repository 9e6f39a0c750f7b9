"""The course of a solve, as phases that it can be left between and resumed at.

begin -> [WEIGH -> SETTLE] -> LAUNCH -> EMIT <-> STEP
             ^                           |
             +--------- RESET <------ CROSS
"""

import math

from diffsl_lab.native import Address, address_of, isnan, native
from diffsl_lab.solver.core import events, tape
from diffsl_lab.solver.core.consistent import settle, weigh
from diffsl_lab.solver.core.history import interpolate
from diffsl_lab.solver.core.launch import launch
from diffsl_lab.solver.core.model import INIT, LINEARIZE, MASS_TIMES, call, push, set_mode
from diffsl_lab.solver.core.output import emit, is_jumping, new_row, slack
from diffsl_lab.solver.core.positivity import has_strayed, lift
from diffsl_lab.solver.core.roots import search
from diffsl_lab.solver.core.state import (
    EPS,
    MASS,
    SENS,
    STEP_COST,
    TAPE,
    WATCH,
    Phase,
    Run,
    Setback,
    Start,
    Status,
)
from diffsl_lab.solver.core.vectors import all_finite, columns_of, copy, dot, fill

LEAST_ATOL = 1e-100
UNRESOLVED = 100.0
"""A `peak` below this means that the state was lost within its tolerance throughout."""
_MOST_FAILURES = 4
_SLIVER = 1e-8
"""So small a part of a step is extrapolated over: in its Newton matrix, rounding would drown J."""


@native
def advance(run: Address) -> int:
    """Work until the solve ends or fails, needs Python, or has used up its budget."""
    s = Run.at(run)
    if s.request.is_new:
        s.request.is_new = False
        status = _begin(s)
        if status:
            return status
    while s.request.budget > 0:
        if s.phase == Phase.STEP:
            status = _step(s)
        elif s.phase == Phase.EMIT:
            status = _emit(s)
        else:
            status = _start_or_cross(s)
        if status > Status.REJECTED:
            s.noteworthy |= status == Status.DONE and 0.0 < s.peak < UNRESOLVED
            return status
    return Status.PAUSED


@native(inline=True)
def _step(s: Run) -> int:
    request = s.request
    if s.steps + s.restarts >= request.max_steps:
        return Status.TOO_MANY_STEPS
    if request.tracing and s.trace.count == s.trace.capacity:
        return Status.TABLE_FULL
    if TAPE.value and tape.is_full(s):
        return Status.TAPE_FULL
    request.budget -= STEP_COST
    began, limit = s.t, _next_limit(s)
    if abs(limit - began) <= 16.0 * EPS * abs(began) + _SLIVER * s.h:
        return _reach(s, limit, limit)
    status = s.step(address_of(s), limit)
    if status > Status.REJECTED:
        return _last_resort(s) if WATCH.value and status == Status.COLLAPSED else status
    if request.tracing:
        row = new_row(s.trace)
        row[0], row[1], row[2], row[3] = began, s.taken, s.taken_order, status == Status.GOING
    if status == Status.REJECTED:
        s.rejected += 1
        if s.setback == Setback.OVERSHOT and has_strayed(s):
            return _start_afresh(s, is_strayed=True)
        if MASS.value and s.mass.singular and s.failures == _MOST_FAILURES and s.degree > 1:
            return _start_afresh(s, is_strayed=False)
        return status
    s.steps += 1
    if TAPE.value:
        tape.record_step(s, began)
    return _reach(s, s.t, limit)


@native
def _reach(s: Run, t: float, limit: float) -> int:
    """Take the history as good up to `t`, look for events, and write the rows."""
    s.reached, s.at_limit, s.phase = t, t == limit, Phase.EMIT
    if WATCH.value and s.at_limit and s.switches.found:
        s.reached = s.switches.root
    if WATCH.value and s.stops.count:
        search(s, s.stops, s.reached, s.reached)
        if s.stops.lost:
            return Status.PILE_UP
        if s.stops.found:
            s.reached = s.stops.root
    return _emit(s)


@native(inline=False)
def _last_resort(s: Run) -> int:
    """Look along the tangent for a root of `stop` at the very edge of where F is defined."""
    if s.stops.count and s.lag == 0.0:
        ahead = s.t + 20.0 * slack(s, s.t)
        s.degree = 1
        search(s, s.stops, ahead, ahead)
        if s.stops.found and (s.request.t_end - s.stops.root) * s.direction >= 0.0:
            s.reached, s.at_limit, s.phase = s.stops.root, False, Phase.EMIT
            return Status.GOING
    return Status.COLLAPSED


@native(inline=False)
def _start_afresh(s: Run, is_strayed: bool) -> int:
    """Restart from the last point. If that is off the constraints or below zero, no shorter step
    would help.
    """
    interpolate(s, s.t, columns_of(s), s.x)
    if is_strayed:
        lift(s)
    if TAPE.value:
        tape.record_pick(s, s.t)
    s.restarts += 1
    return _restart(s, Start.BREAKPOINT)


@native(inline=True)
def _next_limit(s: Run) -> float:
    """Return the time that the next step must not pass."""
    end = s.request.t_end
    if WATCH.value and s.switches.count:
        horizon = end if abs(end - s.t) < 2.0 * s.h else s.t + s.direction * 2.0 * s.h
        search(s, s.switches, horizon, end)
        if s.switches.found:
            return s.switches.before  # At the root, a bend already has its new slope.
    return end


@native(inline=True)
def _emit(s: Run) -> int:
    status = emit(s)
    if status:
        return status
    if WATCH.value and s.stops.found:
        s.phase = Phase.CROSS
    elif s.reached == s.request.t_end and not is_jumping(s):
        return Status.DONE
    else:
        s.phase = Phase.CROSS if s.at_limit else Phase.STEP
    return Status.GOING


@native(inline=False)
def _start_or_cross(s: Run) -> int:
    s.request.budget -= STEP_COST
    if MASS.value and s.phase == Phase.WEIGH:
        return _weigh(s)
    if MASS.value and s.phase == Phase.SETTLE:
        return _settle(s)
    if WATCH.value and s.phase == Phase.CROSS:
        return _cross(s)
    if WATCH.value and s.phase == Phase.RESET:
        return events.apply_reset(s) or _restart(s, Start.AFTER_RESET)
    return _launch(s)


@native(inline=False)
def _begin(s: Run) -> int:
    _clear(s)
    copy(s.model.params, s.params, s.model.n_params)
    set_mode(s, 0.0)
    call(s, INIT + LINEARIZE if SENS.value else INIT, s.t, s.zeros, s.x)
    if SENS.value:
        for column in range(1, s.columns):
            push(s, INIT, column, 0.0, s.zeros, s.x[column * s.stride :])
    if TAPE.value:
        tape.record_initial(s)
    for i in range(s.n if s.request.has_u0 else 0):
        if not isnan(s.u0[i]):
            s.x[i] = s.u0[i]
            for column in range(1, columns_of(s)):
                s.x[column * s.stride + i] = 0.0
    if not all_finite(s, s.x):
        return Status.NONFINITE_STATE
    if WATCH.value:
        events.hold_switches(s)
        if SENS.value and s.model.switches_move:
            events.hold_before_start(s)
    return _restart(s, Start.FIRST)


@native
def _clear(s: Run) -> None:
    """Leave nothing of the last solve, not even a NaN in the padding."""
    request = s.request
    s.t, s.direction = request.t0, -1.0 if request.t_end < request.t0 else 1.0
    s.steps = s.rejected = s.rhs_calls = s.jacobians = s.factorizations = s.restarts = 0
    s.output.count = s.events.count = s.trace.count = s.tape.count = s.next_time = s.skipped = 0
    s.keep_every, s.peak = 1, 0.0
    s.stopped = s.noteworthy = s.is_wary = False
    s.blind_at = s.stiff_at = s.nan_stop_at = s.nan_out_at = s.lifted_at = math.nan
    s.epoch += 1
    width = columns_of(s) * s.stride
    fill(s.x, 0.0, width)
    for column in range(columns_of(s)):
        s.shift[column] = 0.0
        for i in range(column * s.stride + s.n, (column + 1) * s.stride):
            s.f[i] = s.v[i] = s.d[i] = s.point[i] = 0.0
    if request.atol >= 0.0:
        fill(s.atol, max(request.atol, LEAST_ATOL), s.n)
    if WATCH.value:
        events.clear(s)


@native
def _restart(s: Run, start: int) -> int:
    s.start, s.phase = start, Phase.WEIGH if MASS.value else Phase.LAUNCH
    return Status.GOING


@native
def _weigh(s: Run) -> int:
    call(s, MASS_TIMES, s.t, s.zeros, s.f)
    if dot(s.f, s.f, s.stride) > 0.0:
        return Status.MASS_OFFSET
    status = weigh(s, s.t)
    if status:
        return status
    if s.explicit and s.mass.singular:
        return Status.NOT_EXPLICIT
    copy(s.guess, s.x, s.stride)
    s.settle_iterations = s.nudges = 0
    s.phase = Phase.SETTLE
    return Status.GOING


@native
def _settle(s: Run) -> int:
    status = settle(s) if s.mass.singular else Status.DONE
    if status == Status.GOING or status == Status.NEEDS_MEMORY:
        return status
    if s.start == Start.BEFORE_RESET:
        if status != Status.DONE:
            copy(s.x, s.guess, s.stride)  # The reset may well be there to escape this.
        s.phase = Phase.RESET
    elif status == Status.DONE:
        s.phase = Phase.LAUNCH
    else:
        return status
    return Status.GOING


@native
def _launch(s: Run) -> int:
    status = launch(s)
    if status:
        return status
    if WATCH.value:
        events.arm(s)
    if s.start != Start.BREAKPOINT or (MASS.value and s.mass.singular):
        s.emitted = math.nan
    s.reached, s.at_limit, s.phase = s.t, False, Phase.EMIT
    return Status.GOING


@native
def _cross(s: Run) -> int:
    if not s.stops.found:
        events.cross_breakpoint(s)
        s.restarts += 1
        return _restart(s, Start.BREAKPOINT)
    status = events.cross_event(s)
    if status:
        return status
    if (s.request.t_end - (s.t + slack(s, s.t))) * s.direction <= 0.0:
        s.output.data[(s.output.count - 1) * s.output.width] = s.request.t_end
        return Status.DONE
    if MASS.value and s.mass.singular:
        # Only then does an entry of `stop` that the reset leaves alone keep its residual.
        return _restart(s, Start.BEFORE_RESET)
    s.phase = Phase.RESET
    return Status.GOING
