"""`driver.py` for many runs: a member steps until it is due for something else, then gets that."""

import math
from collections.abc import Callable
from typing import NamedTuple

from diffsl_lab.native import Binding, Floats, fma, isnan, native, sqrt
from diffsl_lab.native.lockstep import count_of, rank
from diffsl_lab.solver.driver import REVIEW
from diffsl_lab.solver.ensemble.doses import act, begin_actions
from diffsl_lab.solver.ensemble.job import MODEL, EnsembleJob
from diffsl_lab.solver.ensemble.member import (
    Member,
    all_finite,
    apply_jvp,
    column_rates,
    copy,
    evaluate_rhs,
    hand_back,
    look_ahead,
    needs_search,
    new_member,
    norm,
    weigh,
    width,
)
from diffsl_lab.solver.ensemble.pulse_search import search_step
from diffsl_lab.solver.ensemble.rows import emit
from diffsl_lab.solver.ensemble.signs import set_floors
from diffsl_lab.solver.events.pulses import reset_pulses
from diffsl_lab.solver.methods.method import DEPTH
from diffsl_lab.solver.report.notes import UNRESOLVED
from diffsl_lab.solver.request import span_of
from diffsl_lab.solver.safeguards.forcing import limit_steps
from diffsl_lab.solver.safeguards.sensitivity_jumps import watch_for_jump
from diffsl_lab.solver.safeguards.small_inputs import SMALL, share_of_enough
from diffsl_lab.solver.settings import EPS
from diffsl_lab.solver.stepping.clock import reset_clock
from diffsl_lab.solver.stepping.launch import limit_first_step, probe_length
from diffsl_lab.solver.stepping.tolerances import usual_rtol


class SmallMethod(NamedTuple):
    start: Callable[[Member], float]
    """As in `Method`."""
    step: Callable[[Member, bool], bool]
    """Attempts one if told to, and says whether it was accepted. If so it calls `look_ahead`, and
    leaves its interpolant in the history of a member that is then due."""


SMALL_METHOD: Binding[SmallMethod] = Binding("small_method")


@native
def solve_runs(job: EnsembleJob, first: int, last: int) -> int:
    """Try the runs from `first` on, and return the first that was not tried: `last` at most."""
    return follow_runs(new_member(job), first, last, _ask_host)


@native
def _ask_host(job: EnsembleJob) -> bool:
    return job.is_cancelled()


@native
def follow_runs(
    m: Member, first: int, last: int, is_cancelled: Callable[[EnsembleJob], bool]
) -> int:
    budget = m.job.budget
    reset_clock(m.clock, m.job)
    limit_steps(m.clock, m.job, MODEL.value.is_forced and MODEL.value.pulses > 0)
    while first < last or count_of(m.is_solving):
        while m.is_due:
            if m.is_solving:
                _arrive(m)
            if not m.is_solving:
                m.run = first + rank()
                m.is_solving = m.is_due = m.run < last
                first += count_of(m.is_solving)
                if m.is_solving:
                    _begin(m)
            if m.is_starting:
                _launch(m)
        if count_of(m.is_solving):
            _step(m)
        budget -= 1
        if budget == 0:
            last, budget = first, m.job.budget
            if is_cancelled(m.job):
                hand_back(m)
    return first


@native
def _step(m: Member) -> None:
    is_on, began = m.is_solving, m.clock.t
    if MODEL.value.columns > 1:
        watch_for_jump(m.tolerances.jumps, m.clock)
    is_accepted = SMALL_METHOD.value.step(m, is_on)
    if MODEL.value.columns > 1 and is_accepted and m.tolerances.doubts.is_open:
        _follow_scales(m)
    if MODEL.value.pulses > 0 and is_accepted and needs_search(m, m.clock.t):
        search_step(m, began)
    m.attempts += 1
    m.counts.steps += is_accepted
    m.counts.rejected += not (is_accepted or m.is_starting)
    if is_on and (_is_spent(m) or m.tolerances.jumps.is_near):
        hand_back(m)


@native
def _is_spent(m: Member) -> bool:
    return m.attempts >= m.job.most_attempts or (MODEL.value.has_cusps and m.attempts >= REVIEW)


@native
def _arrive(m: Member) -> None:
    emit(m)
    if m.is_solving and m.reached == m.job.t_end:
        m.job.results.finished[m.run] = not (0.0 < m.peak < UNRESOLVED or _wants_second_try(m))
        m.job.results.stiff_at[m.run], m.is_solving = m.stiff_at, False
    elif MODEL.value.has_actions and m.is_solving and m.reached == m.dosing.due:
        act(m)
        m.attempts, m.is_starting = m.attempts + 1, True
    else:
        m.is_due = not m.is_solving


@native(rolled=True)
def _begin(m: Member) -> None:
    job, params = m.job, MODEL.value.params
    m.clock.t, m.dosing.due, m.attempts, m.peak, m.is_starting = job.t0, job.t_end, 0, 0.0, True
    m.row, m.next_time, m.stiff_at = 0, job.times[0], math.nan
    m.y_at, m.sens_at = m.run * job.results.y_per_run, m.run * job.results.sens_per_run
    m.frame[MODEL.value.mode_slot] = job.mode
    for i in range(params):
        m.frame[MODEL.value.params_slot + i] = job.params[m.run * params + i]
        for column in range(1, MODEL.value.columns):
            m.seeds[column * params + i] = job.varied[column - 1] == i
    _doubt_scales(m)
    reset_pulses(m.pulses)
    if MODEL.value.has_actions:
        begin_actions(m)
    _set_initial_state(m)
    for i in range(MODEL.value.n):
        m.floors[i] = -math.inf


@native(rolled=True)
def _set_initial_state(m: Member) -> None:
    job, n, x, zeros = m.job, MODEL.value.n, Floats.zeros(width()), Floats.zeros(MODEL.value.n)
    MODEL.value.setup(m.frame, job.t0, zeros, x)
    if MODEL.value.columns == 1:
        MODEL.value.init.value(m.frame, job.t0, zeros, x)
    else:
        MODEL.value.init.linearize(m.frame, job.t0, zeros, x)
    for column in range(1, MODEL.value.columns):
        apply_jvp(m, MODEL.value.init.jvp, column, zeros, x[column * n :])
    if job.has_u0:
        for i in range(n):
            given = job.u0[m.run * job.u0_per_run + i]
            if not isnan(given):
                x[i] = given
                for column in range(1, MODEL.value.columns):
                    x[column * n + i] = job.u0_sens[(column - 1) * n + i]
    copy(m.x, x, width())


@native(rolled=True)
def _launch(m: Member) -> None:
    n, clock, weights = MODEL.value.n, m.clock, m.tolerances.weights
    v, speed = Floats.zeros(width()), 0.0
    if MODEL.value.columns > 1:
        evaluate_rhs(m, clock.t, m.x, v)
    for column in range(1, MODEL.value.columns):
        for i in range(n):
            m.x[column * n + i] = fma(-m.dosing.shifts[column], v[i], m.x[column * n + i])
        m.dosing.shifts[column] = 0.0
    column_rates(m, clock.t, m.x, v)
    copy(m.v, v, width())
    weigh(m, m.x, weights)
    for at in range(0, width(), n):
        speed = max(speed, norm(v[at:], weights[at:]))
    is_usual = _choose_first_step(m, speed, SMALL_METHOD.value.start(m))
    copy(m.history.rows, m.x, width())
    copy(m.history.rows[width() :], v, width())
    for j in range(DEPTH.value):
        m.history.nodes[j] = 0.0
    m.history.degree, m.history.per_unit = 1, 1.0
    m.attempt.failures, m.is_starting, m.is_due = 0, False, False
    set_floors(m)
    m.pulses.calm_until = math.nan
    look_ahead(m)
    is_finite = all_finite(m.x, n) and all_finite(v, width())
    if _is_spent(m) or not (is_usual and is_finite and norm(m.x, weights) * EPS <= 1.0):
        hand_back(m)


@native(rolled=True)
def _choose_first_step(m: Member, speed: float, stretch: float) -> bool:
    clock, span, curvature = m.clock, span_of(m.job), 0.0
    point, change = Floats.zeros(width()), Floats.zeros(width())
    length = probe_length(clock, m.tolerances, span, speed)
    probe = (clock.t + clock.direction * length) - clock.t
    for i in range(width()):
        point[i] = fma(probe, m.v[i], m.x[i])
    column_rates(m, clock.t + probe, point, change)
    for i in range(width()):
        change[i] -= m.v[i]
    for at in range(0, width(), MODEL.value.n):
        curvature = max(curvature, norm(change[at:], m.tolerances.weights[at:]) / abs(probe))
    clock.h = limit_first_step(clock, span, 0.7 / sqrt(curvature) * stretch)
    return probe != 0.0 and curvature < math.inf and all_finite(change, width())


@native(rolled=True)
def _doubt_scales(m: Member) -> None:
    """This and the next two mirror `safeguards/small_inputs.py`, as far as the first try."""
    tolerances, doubts = m.tolerances, m.tolerances.doubts
    doubts.is_open = True
    for column in range(1, MODEL.value.columns):
        size = abs(m.job.params[m.run * MODEL.value.params + m.job.varied[column - 1]])
        scale = tolerances.atol_scale[column] = 1.0 / (size if size != 0.0 else 1.0)
        enough = scale * share_of_enough(size)
        doubts.seen[column], doubts.enough[column] = 0.0, enough if 0.0 < size < SMALL else -1.0


@native(rolled=True)
def _follow_scales(m: Member) -> None:
    n, doubts, rtol = MODEL.value.n, m.tolerances.doubts, usual_rtol(m.tolerances)
    doubts.is_open = False
    for column in range(1, MODEL.value.columns):
        for i in range(n):
            share = abs(m.x[column * n + i]) / (m.tolerances.atol[i] / rtol)
            doubts.seen[column] = max(doubts.seen[column], share)
        doubts.is_open |= doubts.seen[column] <= doubts.enough[column]


@native(rolled=True)
def _wants_second_try(m: Member) -> bool:
    doubts, wants = m.tolerances.doubts, False
    for column in range(1, MODEL.value.columns):
        wants |= 0.0 < doubts.seen[column] <= doubts.enough[column]
    return wants
