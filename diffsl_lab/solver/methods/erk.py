"""Explicit Runge-Kutta pairs: one stepper over any `Tableau`.

Stage i takes the slope kᵢ at x + h Σ aᵢⱼ kⱼ. The point of stage `last` is the new state, and
h Σ eⱼ kⱼ, its distance from the embedded method's, is the estimate of the error.

Two stages lie at the step's end, and the difference of their slopes over that of their points
estimates the fastest rate of the model (Hairer & Wanner, "Solving Ordinary Differential Equations
II", section IV.2). That tells whether stability is what limits the step.
"""

import math
from typing import Annotated

from diffsl_lab.native import (
    LANES,
    Address,
    Binding,
    Floats,
    Lanes,
    Record,
    address_of,
    fma,
    native,
    splat,
    total,
)
from diffsl_lab.solver.algebra.linear import evaluate_mass, factorize
from diffsl_lab.solver.algebra.matrix import constrain
from diffsl_lab.solver.derivatives.columns import column_rates
from diffsl_lab.solver.methods.erk_adjoint import record_step, transpose
from diffsl_lab.solver.methods.method import DEPTH, Method
from diffsl_lab.solver.methods.stiffness import (
    NOTES_STIFFNESS,
    STIFF_STEPS,
    judge_stiffness,
)
from diffsl_lab.solver.methods.tableaux import CUBIC, TABLEAU, Tableau, coupling
from diffsl_lab.solver.report.output import needs_interpolant
from diffsl_lab.solver.run import Run, evaluate_rhs
from diffsl_lab.solver.safeguards.positivity import overshoots
from diffsl_lab.solver.settings import MASS, SENS
from diffsl_lab.solver.sizes import columns_of, offset_of, stride_of, width_of
from diffsl_lab.solver.status import Setback, Status
from diffsl_lab.solver.stepping.clock import Clock, aim, stage_time, tick
from diffsl_lab.solver.stepping.history import History, choose_unit, differences
from diffsl_lab.solver.stepping.passes import run_pass
from diffsl_lab.solver.stepping.stepper import Attempt, MethodMemory, reject
from diffsl_lab.solver.stepping.tolerances import first_stretch, weight
from diffsl_lab.solver.stepping.vectors import rough_exp2, rough_log2

SKIPS: Binding[tuple[int, ...]] = Binding("skips")
"""For each stage, the first after stage 0 that it uses."""
_SAFETY, _MOST_GROWTH, _MOST_SHRINKAGE = -0.2, 3.0, -3.0
"""Logarithms to base 2, like all of step control."""
_FIRST_ERROR, _LEAST_ERROR = -3.0, -13.0
"""What the controller takes for the last step's error: at a start, and at the least."""
_CALM_STEPS = 6
"""After so many in a row within the bound of stability, the count of stiff steps begins again."""


class Erk(MethodMemory):
    slopes: Annotated[Floats, "stages * width"]
    """Of each stage but the first, whose slope is in the history."""
    points: Annotated[Floats, "stages * width"]
    last_error: float
    """Its logarithm."""
    turn: float
    gap: float
    """Squared distances between the twin stages: of their slopes times the step, and points."""
    stiff_steps: int
    calm_steps: int


class _Job(Record):
    """The arguments of a pass."""

    run: Run
    erk: Erk
    stage: int
    column: int


@native(inline=True)
def _memory(s: Run) -> Erk:
    return Erk.at(address_of(s.stepper.own))


@native(inline=True)
def _of_stage(s: Run, vectors: Floats, stage: int) -> Floats:
    return vectors[stage * width_of(s.sizes) :]


@native(inline=True)
def _rows(history: Floats, i: int) -> Floats:
    return differences(history, DEPTH.value, i)


@native
def start(run: Address) -> float:
    s = Run.at(run)
    forget(_memory(s))
    return first_stretch(s.tolerances)


@native(inline=True)
def forget(erk: Erk) -> None:
    erk.last_error, erk.stiff_steps, erk.calm_steps = _FIRST_ERROR, 0, 0


@native
def step(run: Address, limit: float) -> int:
    s = Run.at(run)
    if not aim(s.clock, limit):
        return Status.COLLAPSED
    erk, s.attempt.order = _memory(s), TABLEAU.value.order
    calls, factorizations = s.counts.rhs_calls, s.counts.factorizations
    is_full = TABLEAU.value.stages == TABLEAU.value.last + 1 or needs_interpolant(s)
    end = TABLEAU.value.stages if is_full else TABLEAU.value.last + 1
    status = _take_stages(s, erk, end)
    if status == Status.NEEDS_MEMORY:
        s.counts.rhs_calls, s.counts.factorizations = calls, factorizations
        return status
    if status == Status.SINGULAR:
        return reject(s.attempt, s.clock, Setback.SINGULAR, 0.25)
    error = 0.0
    for column in range(columns_of(s.sizes)):
        job = _Job(run=s, erk=erk, stage=end, column=column)
        squares, of_state = run_pass(s.passes, _estimate_error, address_of(job), stride_of(s.sizes))
        if not column:
            s.notes.peak = max(s.notes.peak, of_state)
        if not squares < math.inf:
            s.fault.column = column
            return reject(s.attempt, s.clock, Setback.NONFINITE, 0.25)
        error = max(error, squares / s.sizes.n)
    log_error = 0.5 * rough_log2(error)
    if error > 1.0:
        return reject(s.attempt, s.clock, Setback.ERROR, shrinkage(log_error))
    if overshoots(s, _of_stage(s, erk.points, TABLEAU.value.last)):
        return reject(s.attempt, s.clock, Setback.OVERSHOT, 0.25)
    return _accept(s, erk, log_error, TABLEAU.value.degree if is_full else CUBIC)


@native(inline=True)
def shrinkage(log_error: float) -> float:
    """Return the factor for a step that was rejected for its error."""
    return rough_exp2(max(-1.0 / TABLEAU.value.order * log_error + _SAFETY, _MOST_SHRINKAGE))


@native(inline=True)
def _take_stages(s: Run, erk: Erk, end: int) -> int:
    clock = s.clock
    for stage in range(1, end):
        job = _Job(run=s, erk=erk, stage=stage, column=0)
        run_pass(s.passes, _stage_point, address_of(job), width_of(s.sizes))
        t = stage_time(clock, TABLEAU.value.nodes[stage])
        status = _evaluate(s, t, _of_stage(s, erk.points, stage), _of_stage(s, erk.slopes, stage))
        if status:
            return status
    return Status.GOING


@native(inline=True)
def _slope(job: _Job, stage: int, i: int) -> Lanes:
    if stage == 0:
        return _rows(job.run.history.rows, i).load(LANES)
    return _of_stage(job.run, job.erk.slopes, stage).load(i)


@native(inline=True)
def _mean_slope(job: _Job, stage: int, i: int) -> Lanes:
    """Return Σ aᵢⱼ kⱼ."""
    mean = _slope(job, 0, i) * coupling(stage, 0)
    for earlier in range(SKIPS.value[stage], stage):
        slope = _of_stage(job.run, job.erk.slopes, earlier).load(i)
        mean = fma(coupling(stage, earlier), slope, mean)
    return mean


@native(inline=True)
def _stage_point(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    job = _Job.at(arguments)
    s = job.run
    point = _of_stage(s, job.erk.points, job.stage)
    for i in range(lo, hi, LANES):
        point.store(i, fma(s.clock.taken, _mean_slope(job, job.stage, i), s.work.x.load(i)))


@native(inline=True)
def _evaluate(s: Run, t: float, x: Floats, k: Floats) -> int:
    """Set `k` to the derivative of every column."""
    if MASS.value:
        mass, f, stride = s.mass, s.work.f, s.sizes.stride
        if mass.has_time or not mass.is_factored:
            evaluate_mass(s, t)
            status = factorize(s, mass.rates, 1.0)
            mass.is_factored = status == Status.GOING
            if status:
                return status
        evaluate_rhs(s, t, x, f)
        constrain(mass.rates, s.work.zeros, f, k)
        if SENS.value:
            column_rates(s, t, x, k, f)
            for at in range(stride, s.sizes.width, stride):
                constrain(mass.rates, s.work.zeros, f[at:], k[at:])
    elif SENS.value:
        column_rates(s, t, x, k, k)
    else:
        evaluate_rhs(s, t, x, k)
    return Status.GOING


@native(inline=True)
def _estimate_error(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    """Set one column's error and weights. Sum the weighted squares of the error, and of the end."""
    job = _Job.at(arguments)
    s, x = job.run, job.run.work.x
    at, squares, of_state = offset_of(s.sizes, job.column), splat(0.0), splat(0.0)
    for i in range(at + lo, at + hi, LANES):
        error = splat(0.0)
        for stage in range(TABLEAU.value.last + 1):
            share = TABLEAU.value.error[stage]
            if share != 0.0:
                error = fma(share * s.clock.taken, _slope(job, stage, i), error)
        for stage in range(TABLEAU.value.last + 1, job.stage):  # Their NaN must be noticed too.
            error = fma(0.0, _slope(job, stage, i), error)
        new = _of_stage(s, job.erk.points, TABLEAU.value.last).load(i)
        weights = weight(s.tolerances, job.column, i - at, x.load(i), new, x)
        s.attempt.error.store(i, error)
        s.tolerances.weights.store(i, weights)
        squares = fma(error * weights, error * weights, squares)
        of_state = fma(new * weights, new * weights, of_state)
    sums[0], sums[1] = total(squares), total(of_state)


@native(inline=True)
def _fit_interpolant(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    """Store the polynomial, and sum how far apart the twin stages' slopes and points are."""
    job = _Job.at(arguments)
    s, last = job.run, TABLEAU.value.last
    per_time = 1.0 / (s.clock.taken * s.history.per_unit)
    slopes = points = splat(0.0)
    for i in range(lo, hi, LANES):
        first, mean, final = _slope(job, 0, i), _mean_slope(job, last, i), _slope(job, last, i)
        rows = _rows(s.history.rows, i)
        if s.history.degree > CUBIC:
            _fit_beyond_cubic(job, rows, i, per_time)
        new, weights = _of_stage(s, job.erk.points, last).load(i), s.tolerances.weights.load(i)
        turn = (final - _slope(job, TABLEAU.value.twin, i)) * weights
        gap = (new - _of_stage(s, job.erk.points, TABLEAU.value.twin).load(i)) * weights
        slopes, points = fma(turn, turn, slopes), fma(gap, gap, points)
        rows.store(0, new)
        rows.store(LANES, final)
        rows.store(2 * LANES, (final - mean) * per_time)
        rows.store(3 * LANES, (final - mean - (mean - first)) * per_time * per_time)
        s.work.x.store(i, new)
    sums[0], sums[1] = total(slopes), total(points)


@native(inline=True)
def _fit_beyond_cubic(job: _Job, rows: Floats, i: int, per_time: float) -> None:
    factor = per_time
    for q in range(TABLEAU.value.degree - CUBIC):
        term = splat(0.0)
        for stage in range(TABLEAU.value.stages):
            share = TABLEAU.value.dense[q * TABLEAU.value.stages + stage]
            if share != 0.0:
                term = fma(share, _slope(job, stage, i), term)
        rows.store((CUBIC + 1 + q) * LANES, term * per_time * per_time * factor)
        factor *= per_time


@native(inline=True)
def _accept(s: Run, erk: Erk, log_error: float, degree: int) -> int:
    h, job = s.clock.taken, _Job(run=s, erk=erk, stage=0, column=0)
    set_nodes(s.history, h, degree)
    slopes, points = run_pass(s.passes, _fit_interpolant, address_of(job), width_of(s.sizes))
    move_on(erk, s.attempt, s.clock, log_error)
    erk.turn, erk.gap = h * h * slopes, points
    if not NOTES_STIFFNESS.value:
        return Status.GOING
    return judge_stiffness(s, erk.stiff_steps) if seems_stiff(erk) else Status.GOING


@native(inline=True)
def set_nodes(history: History, h: float, degree: int) -> None:
    """The points are the step's end twice, its start twice, and then its middle."""
    choose_unit(history, h)
    history.degree, history.nodes[2], history.nodes[3] = degree, h, h
    for j in range(CUBIC + 1, TABLEAU.value.degree):
        history.nodes[j] = 0.5 * h


@native(inline=True)
def move_on(erk: Erk, attempt: Attempt, clock: Clock, log_error: float) -> None:
    """Finish a step, and choose the next by PI control. After a rejection it does not grow."""
    tick(clock)
    growth = TABLEAU.value.damping * erk.last_error - TABLEAU.value.gain * log_error + _SAFETY
    clock.h = abs(clock.taken) * rough_exp2(min(growth, 0.0 if attempt.failures else _MOST_GROWTH))
    attempt.failures, erk.last_error = 0, max(log_error, _LEAST_ERROR)


@native(inline=True)
def is_beyond(erk: Erk, share: float) -> bool:
    """Say whether the last step was longer than this share of the longest stable one."""
    bound = share * TABLEAU.value.stable_up_to
    return erk.turn > bound * bound * erk.gap


@native(inline=True)
def seems_stiff(erk: Erk) -> bool:
    """Count the last step as stiff or calm, and say whether there have been many stiff ones."""
    if is_beyond(erk, 1.0):
        erk.stiff_steps, erk.calm_steps = erk.stiff_steps + 1, 0
    else:
        erk.calm_steps += 1
        if erk.calm_steps == _CALM_STEPS:
            erk.stiff_steps = 0
    return erk.stiff_steps >= STIFF_STEPS


@native
def record(run: Address, began: float) -> None:
    s = Run.at(run)
    erk = _memory(s)
    record_step(s, began, erk.points, erk.slopes)


def _leading_zeros(tableau: Tableau) -> tuple[int, ...]:
    rows = (tableau.a[i * (i - 1) // 2 :][:i] for i in range(tableau.stages))
    return tuple(next((j for j in range(1, len(row)) if row[j]), 1) for row in rows)


def explicit_method(name: str, tableau: Tableau) -> Method:
    return Method(
        name,
        Erk,
        start,
        step,
        record=record,
        transpose=transpose,
        degree=tableau.degree,
        stages=tableau.stages,
        is_implicit=False,
        reads=(MASS,),
        bindings=(
            (TABLEAU, tableau),
            (DEPTH, tableau.degree + 1),
            (SKIPS, _leading_zeros(tableau)),
        ),
    )
