"""Explicit Runge-Kutta pairs: one stepper over any `Tableau`.

The test for stiffness is that of Hairer & Wanner, "Solving Ordinary Differential Equations II",
section IV.2.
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
    isnan,
    native,
    splat,
    total,
)
from diffsl_lab.solver.algebra.linear import evaluate_mass, factorize
from diffsl_lab.solver.algebra.matrix import constrain, constrain_transposed
from diffsl_lab.solver.derivatives.columns import column_rates
from diffsl_lab.solver.derivatives.cotangents import Adjoint, pull_rates
from diffsl_lab.solver.derivatives.tape import FIRST, KIND, SECOND, TIME, Taped, push_entry
from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.methods.tableaux import Tableau
from diffsl_lab.solver.run import Run, evaluate_rhs
from diffsl_lab.solver.safeguards.positivity import overshoots
from diffsl_lab.solver.settings import MASS, SENS
from diffsl_lab.solver.sizes import columns_of, offset_of, stride_of, width_of
from diffsl_lab.solver.status import Setback, Status
from diffsl_lab.solver.stepping.clock import aim, shorten, tick
from diffsl_lab.solver.stepping.history import differences
from diffsl_lab.solver.stepping.passes import run_pass
from diffsl_lab.solver.stepping.stepper import MethodMemory
from diffsl_lab.solver.stepping.tolerances import usual_rtol, weight
from diffsl_lab.solver.stepping.vectors import copy, rough_exp2, rough_log2

TABLEAU: Binding[Tableau] = Binding("tableau")
_STIFF_STEPS = 15
_CALM_STEPS = 6


class Erk(MethodMemory):
    slopes: Annotated[Floats, "stages * width"]
    """Of each stage but the first, whose slope is in the history."""
    points: Annotated[Floats, "stages * width"]
    last_error: float
    """Its logarithm."""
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
def _a(stage: int, earlier: int) -> float:
    return TABLEAU.value.a[stage * (stage - 1) // 2 + earlier]


@native(inline=True)
def _of_stage(s: Run, vectors: Floats, stage: int) -> Floats:
    return vectors[stage * width_of(s.sizes) :]


@native(inline=True)
def _rows(history: Floats, i: int) -> Floats:
    return differences(history, TABLEAU.value.degree + 1, i)


@native
def start(run: Address) -> float:
    s = Run.at(run)
    erk = _memory(s)
    erk.last_error, erk.stiff_steps, erk.calm_steps = -3.0, 0, 0
    return rough_exp2(-0.25 * rough_log2(usual_rtol(s.tolerances)))


@native
def step(run: Address, limit: float) -> int:
    s = Run.at(run)
    if not aim(s.clock, limit):
        return Status.COLLAPSED
    erk, s.attempt.order = _memory(s), TABLEAU.value.order
    calls, factorizations = s.counts.rhs_calls, s.counts.factorizations
    status = _take_stages(s, erk, 1, TABLEAU.value.last + 1)
    if status == Status.NEEDS_MEMORY:
        s.counts.rhs_calls, s.counts.factorizations = calls, factorizations
        return status
    if status == Status.SINGULAR:
        return _reject(s, Setback.SINGULAR, 0.25)
    error = 0.0
    for column in range(columns_of(s.sizes)):
        job = _Job(run=s, erk=erk, stage=0, column=column)
        squares, length = run_pass(s.passes, _estimate_error, address_of(job), stride_of(s.sizes))
        if not column:
            s.notes.peak = max(s.notes.peak, length)
        if not squares < math.inf:
            s.fault.column = column
            return _reject(s, Setback.NONFINITE, 0.25)
        error = max(error, squares / s.sizes.n)
    size = 0.5 * rough_log2(error)
    if error > 1.0:
        shrinkage = -1.0 / TABLEAU.value.order * size - 0.2
        return _reject(s, Setback.ERROR, rough_exp2(max(shrinkage, -3.0)))
    if overshoots(s, _of_stage(s, erk.points, TABLEAU.value.last)):
        return _reject(s, Setback.OVERSHOT, 0.25)
    return _accept(s, erk, size)


@native(inline=True)
def _take_stages(s: Run, erk: Erk, first: int, end: int) -> int:
    clock = s.clock
    for stage in range(first, end):
        job = _Job(run=s, erk=erk, stage=stage, column=0)
        run_pass(s.passes, _stage_point, address_of(job), width_of(s.sizes))
        node = TABLEAU.value.nodes[stage]
        t = fma(node, clock.taken, clock.t) if node < 1.0 else clock.t_new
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
    mean = _slope(job, 0, i) * _a(stage, 0)
    for earlier in range(1, stage):
        mean = fma(_a(stage, earlier), _of_stage(job.run, job.erk.slopes, earlier).load(i), mean)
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
    job = _Job.at(arguments)
    s, x = job.run, job.run.work.x
    at, squares, length = offset_of(s.sizes, job.column), splat(0.0), splat(0.0)
    for i in range(at + lo, at + hi, LANES):
        error = splat(0.0)
        for stage in range(TABLEAU.value.last + 1):
            error = fma(TABLEAU.value.error[stage] * s.clock.taken, _slope(job, stage, i), error)
        new = _of_stage(s, job.erk.points, TABLEAU.value.last).load(i)
        weights = weight(s.tolerances, job.column, i - at, x.load(i), new, x)
        s.attempt.error.store(i, error)
        s.tolerances.weights.store(i, weights)
        squares = fma(error * weights, error * weights, squares)
        length = fma(new * weights, new * weights, length)
    sums[0], sums[1] = total(squares), total(length)


@native(inline=True)
def _fit_interpolant(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    """Store the polynomial, and sum how far apart the twin stages' slopes and points are."""
    job = _Job.at(arguments)
    s, per_time, last = job.run, 1.0 / job.run.clock.taken, TABLEAU.value.last
    slopes = points = splat(0.0)
    for i in range(lo, hi, LANES):
        first, mean, final = _slope(job, 0, i), _mean_slope(job, last, i), _slope(job, last, i)
        quartic = splat(0.0)
        for stage in range(TABLEAU.value.stages):
            quartic = fma(TABLEAU.value.dense[stage], _slope(job, stage, i), quartic)
        new, weights = _of_stage(s, job.erk.points, last).load(i), s.tolerances.weights.load(i)
        turn = (final - _slope(job, TABLEAU.value.twin, i)) * weights
        gap = (new - _of_stage(s, job.erk.points, TABLEAU.value.twin).load(i)) * weights
        slopes, points = fma(turn, turn, slopes), fma(gap, gap, points)
        rows = _rows(s.history.rows, i)
        rows.store(0, new)
        rows.store(LANES, final)
        rows.store(2 * LANES, (final - mean) * per_time)
        rows.store(3 * LANES, (final - mean - (mean - first)) * per_time * per_time)
        rows.store(4 * LANES, quartic * per_time * per_time * per_time)
        s.work.x.store(i, new)
    sums[0], sums[1] = total(slopes), total(points)


@native(inline=True)
def _accept(s: Run, erk: Erk, size: float) -> int:
    """Finish a step whose error has the logarithm `size`, and choose the next by PI control."""
    clock, h = s.clock, s.clock.taken
    job = _Job(run=s, erk=erk, stage=0, column=0)
    slopes, points = run_pass(s.passes, _fit_interpolant, address_of(job), width_of(s.sizes))
    tick(clock)
    s.history.degree, s.history.nodes[2], s.history.nodes[3] = TABLEAU.value.degree, h, h
    growth = TABLEAU.value.damping * erk.last_error - TABLEAU.value.gain * size - 0.2
    clock.h = abs(h) * rough_exp2(min(growth, 0.0 if s.attempt.failures else 3.0))
    s.attempt.failures, erk.last_error = 0, max(size, -13.0)
    bound = TABLEAU.value.stable_up_to
    return _judge_stiffness(s, erk, h * h * slopes > bound * bound * points)


@native(inline=True)
def _judge_stiffness(s: Run, erk: Erk, is_at_bound: bool) -> int:
    if is_at_bound:
        erk.stiff_steps, erk.calm_steps = erk.stiff_steps + 1, 0
    else:
        erk.calm_steps += 1
        if erk.calm_steps == _CALM_STEPS:
            erk.stiff_steps = 0
    if erk.stiff_steps >= _STIFF_STEPS and isnan(s.notes.stiff_at):
        s.notes.stiff_at, s.notes.noteworthy = s.clock.t, True
    # Stiffness may pass, or an event may end the solve: give up only after a fair try.
    left = s.request.max_steps - s.counts.steps
    hopeless = abs(s.request.t_end - s.clock.t) > s.clock.h * left
    return Status.STIFF if erk.stiff_steps > 1000 * _STIFF_STEPS and hopeless else Status.GOING


@native(inline=True)
def _reject(s: Run, setback: int, factor: float) -> int:
    s.attempt.setback = setback
    s.attempt.failures += 1
    shorten(s.clock, factor)
    return Status.REJECTED


@native
def record(run: Address, began: float) -> None:
    s = Run.at(run)
    erk, h, stride = _memory(s), s.clock.taken, s.sizes.stride
    for stage in range(1, TABLEAU.value.stages):
        node = TABLEAU.value.nodes[stage]
        t = began + node * h if node < 1.0 else s.clock.t
        body, header = push_entry(s, Taped.STAGE, t, 2 * stride)
        header[FIRST], header[SECOND] = h, stage
        copy(body, erk.points[stage * s.sizes.width :], stride)
        copy(body[stride:], erk.slopes[stage * s.sizes.width :], stride)
    _, header = push_entry(s, Taped.STEP, s.clock.t, 0)
    header[FIRST] = h


@native
def transpose(adjoint: Address, header: Floats, body: Floats) -> int:
    bar = Adjoint.at(adjoint)
    if header[KIND] == Taped.STAGE:
        return _undo_stage(bar.run, bar, header, body)
    _undo_interpolant(bar, bar.run.sizes.stride, header[FIRST])
    return Status.GOING


@native
def _undo_interpolant(bar: Adjoint, stride: int, h: float) -> None:
    last = TABLEAU.value.last
    for i in range(0, stride, LANES):
        rows = _rows(bar.history, i)
        second, third = rows.load(2 * LANES) / h, rows.load(3 * LANES) / (h * h)
        fourth, mean = rows.load(4 * LANES) / (h * h * h), -second - 2.0 * third
        for stage in range(last):
            slope = fourth * TABLEAU.value.dense[stage] + mean * _a(last, stage)
            bar.stages.store(stage * stride + i, slope if stage else slope + third)
        final = rows.load(LANES) + second + third + fourth * TABLEAU.value.dense[last]
        bar.stages.store(last * stride + i, final)
        for j in range(1, TABLEAU.value.degree + 1):
            rows.store(j * LANES, splat(0.0))


@native
def _undo_stage(s: Run, bar: Adjoint, header: Floats, x: Floats) -> int:
    t, h, stage, stride = header[TIME], header[FIRST], int(header[SECOND]), s.sizes.stride
    seed = bar.stages[stage * stride :]
    if MASS.value:
        if s.mass.has_time or stage == TABLEAU.value.last:
            evaluate_mass(s, t)
            status = factorize(s, s.mass.rates, 1.0)
            if status:
                return status
        constrain_transposed(s.mass.rates, seed, bar.a, seed)
    pull_rates(bar, t, x, x[stride:], seed, 1.0)
    for i in range(0, stride, LANES):
        rows, point = _rows(bar.history, i), bar.pulled.load(i)
        rows.store(0, rows.load(0) + point)
        if stage == TABLEAU.value.last:
            point = rows.load(0)  # That stage's point is the new state.
        for earlier in range(stage):
            at = earlier * stride + i
            bar.stages.store(at, fma(h * _a(stage, earlier), point, bar.stages.load(at)))
        if stage == 1:
            rows.store(LANES, bar.stages.load(i))
    return Status.GOING


def explicit_method(name: str, tableau: Tableau) -> Method:
    return Method(
        name,
        Erk,
        start,
        step,
        record,
        transpose,
        degree=tableau.degree,
        stages=tableau.stages,
        is_implicit=False,
        reads=(MASS,),
        bindings=((TABLEAU, tableau),),
    )
