"""Rodas5P, a linearly implicit Runge-Kutta method of order 5 for stiff systems and DAEs of index 1.

With c = γh, and J and dF/dt taken at the start of the step, stage i solves

    (M - c J) kᵢ = c F(t + αᵢ h, x + Σ aᵢⱼ kⱼ) + c h dᵢ dF/dt + γ M Σ Cᵢⱼ kⱼ

(Hairer & Wanner, "Solving Ordinary Differential Equations II", section IV.7). The new state is the
last stage's point plus its k, and that k is the estimate of the error. M must be constant.

That estimate is blind to the interpolant of a state that follows its equilibrium or constraint: the
step's end is right however long the step is. So the defect of the interpolant is measured too.
"""

import math
from typing import Annotated

from diffsl_lab.native import (
    LANES,
    Address,
    Floats,
    Number,
    Record,
    address_of,
    fma,
    larger,
    native,
    smaller,
    splat,
    total,
)
from diffsl_lab.solver.algebra.linear import evaluate_jacobian, factorize
from diffsl_lab.solver.algebra.mass import Shape
from diffsl_lab.solver.algebra.matrix import solve_for_states
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.methods.method import DEPTH, Method
from diffsl_lab.solver.methods.tableaux import RODAS5P
from diffsl_lab.solver.model import LINEARIZE, RHS, call
from diffsl_lab.solver.run import Run, evaluate_rhs, read_history
from diffsl_lab.solver.safeguards.positivity import overshoots
from diffsl_lab.solver.safeguards.stale_jacobian import is_frozen, unchanged_part
from diffsl_lab.solver.settings import EPS
from diffsl_lab.solver.sizes import stride_of
from diffsl_lab.solver.status import Setback, Status
from diffsl_lab.solver.stepping.clock import Clock, aim, stage_time, tick
from diffsl_lab.solver.stepping.history import History, choose_unit, differences
from diffsl_lab.solver.stepping.passes import Pass, run_pass
from diffsl_lab.solver.stepping.stepper import Attempt, MethodMemory, reject
from diffsl_lab.solver.stepping.tolerances import first_stretch, weight
from diffsl_lab.solver.stepping.vectors import rough_exp2, rough_log2

STAGES = len(RODAS5P.nodes)
LAST = STAGES - 1
DEGREE = 4
PROBED = 0.45
"""Where in the step the interpolant's defect is measured: near its greatest."""
_DEFECT_ALLOWED = 25.0
"""Squared, in tolerances. Unlike those of the steps, errors of interpolation do not add up."""
_NUDGE = 1e-3
"""How far into the step derivatives are taken, if those at its start are of no use."""
_SAFETY, _MOST_GROWTH, _MOST_SHRINKAGE = -0.2, 2.6, -2.3
"""Logarithms to base 2, like all of step control."""
_LEAST_ERROR = -6.6
"""What the controller takes for the last step's error, at the least."""
_PROBE = STAGES
"""The defect is measured by one more stage."""

_Vector = Annotated[Floats, "stride"]


class Rosenbrock(MethodMemory):
    k: Annotated[Floats, f"{STAGES} * stride"]
    first_rate: _Vector
    """F at the start of the step."""
    by_time: _Vector
    """dF/dt there."""
    carried: _Vector
    """What M multiplies in the right-hand side of the stage in hand."""
    residual: _Vector
    """The last right-hand side, in tolerances."""
    new: _Vector
    bends: Annotated[Floats, f"{DEGREE - 1} * stride"]
    """The interpolant is the chord plus θ (1 - θ) times the polynomial in θ that these give."""
    last_error: float
    last_length: float
    """The logarithms of the last step's error and length, or NaN."""


class _Job(Record):
    """The arguments of a pass."""

    run: Run
    own: Rosenbrock
    stage: int


@native(inline=True)
def _memory(s: Run) -> Rosenbrock:
    return Rosenbrock.at(address_of(s.stepper.own))


@native(inline=True)
def _run(s: Run, own: Rosenbrock, task: Pass, stage: int) -> tuple[float, float]:
    job = _Job(run=s, own=own, stage=stage)
    return run_pass(s.passes, task, address_of(job), stride_of(s.sizes))


@native(inline=True)
def _k(job: _Job, stage: int) -> Floats:
    return job.own.k[stage * stride_of(job.run.sizes) :]


@native
def start(run: Address) -> float:
    s = Run.at(run)
    forget(_memory(s))
    return first_stretch(s.tolerances)


@native(inline=True)
def forget(own: Rosenbrock) -> None:
    own.last_error = own.last_length = math.nan


@native
def step(run: Address, limit: float) -> int:
    s = Run.at(run)
    clock, own, n = s.clock, _memory(s), s.sizes.n
    if not aim(clock, limit):
        return Status.COLLAPSED
    s.attempt.order = RODAS5P.order
    if not s.algebra.has_jacobian:
        _linearize(s, own)
    status = factorize(s, s.algebra.newton, RODAS5P.gamma * clock.taken)
    if status == Status.NEEDS_MEMORY:
        return status
    if status == Status.SINGULAR:
        return _reject(s, Setback.SINGULAR, -2.0)
    residual = unchanged = 0.0
    for stage in range(STAGES):
        if stage:
            _run(s, own, _stage_point, stage)
            evaluate_rhs(s, stage_time(clock, RODAS5P.nodes[stage]), own.new, s.work.f)
        residual, unchanged = _solve_stage(s, own, stage)
    squares, of_state = _run(s, own, _finish, LAST)
    if not squares < math.inf:
        return _reject(s, Setback.NONFINITE, -2.0)
    s.notes.peak = max(s.notes.peak, of_state)
    if squares <= n:
        if is_frozen(residual, unchanged, squares + 0.01 * n):
            return _reject(s, Setback.DIVERGED, -2.0)
        squares = with_defect(squares, _measure_defect(s, own))
    log_error = 0.5 * rough_log2(squares / n)
    if squares > n:
        return _reject(s, Setback.ERROR, shrinkage(log_error))
    if overshoots(s, own.new):
        return _reject(s, Setback.OVERSHOT, -2.0)
    set_nodes(s.history, clock.taken)
    _run(s, own, _store_interpolant, 0)
    move_on(own, s.attempt, clock, log_error)
    s.algebra.has_jacobian = False
    return Status.GOING


@native(inline=True)
def with_defect(squares: float, defect: float) -> float:
    return max(squares, defect / _DEFECT_ALLOWED if defect < math.inf else 0.0)


@native(inline=True)
def shrinkage(log_error: float) -> float:
    """Return the logarithm of the factor for a step that was rejected for its error."""
    return max(_SAFETY - log_error / RODAS5P.order, _MOST_SHRINKAGE)


@native(inline=True)
def _linearize(s: Run, own: Rosenbrock) -> None:
    """Evaluate F, J and dF/dt at the start of the step."""
    t, x = s.clock.t, s.work.x
    evaluate_rhs(s, t, x, own.first_rate)
    if s.attempt.failures:  # As at the foot of a square root.
        t, x = fma(_NUDGE, s.clock.taken, t), s.work.point
        read_history(s, t, 1, x)
    if s.model.is_forced:
        call(s.model, RHS + LINEARIZE, t, x, s.model.discard)
        push(s, RHS, 0, 1.0, s.work.zeros, own.by_time)
    evaluate_jacobian(s, t, x)
    s.counts.jacobians += 1
    s.algebra.has_jacobian = True


@native(inline=True)
def _stage_point(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    """Keep the last stage's k, and form this one's point, in `new`, and what it carries."""
    job = _Job.at(arguments)
    s, own, latest = job.run, job.own, job.stage - 1
    row = job.stage * latest // 2
    for i in range(lo, hi, LANES):
        point, carried = s.work.x.load(i), splat(0.0)
        for earlier in range(latest):
            k = _k(job, earlier).load(i)
            point = fma(RODAS5P.a[row + earlier], k, point)
            carried = fma(RODAS5P.carry[row + earlier], k, carried)
        k = s.algebra.newton.x.load(i)
        _k(job, latest).store(i, k)
        own.new.store(i, fma(RODAS5P.a[row + latest], k, point))
        own.carried.store(i, fma(RODAS5P.carry[row + latest], k, carried) * RODAS5P.gamma)


@native(inline=True)
def _solve_stage(s: Run, own: Rosenbrock, stage: int) -> tuple[float, float]:
    """Leave k in the matrix's solution. Return the sums of `_right_hand_side`."""
    residual, unchanged = _run(s, own, _right_hand_side, stage)
    solve_for_states(s.algebra.newton, s.sizes.stride)
    return residual, unchanged


@native(inline=True)
def _right_hand_side(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    """Form the right-hand side of a stage's linear system.

    The last two stages are like Newton iterations, so `safeguards.stale_jacobian` applies. For
    it, sum the squares of the last right-hand side, and of the part that the move before failed
    to change.
    """
    job = _Job.at(arguments)
    s, own, stage = job.run, job.own, job.stage
    mass, b, c = s.mass, s.algebra.newton.b, s.algebra.newton.c
    if stage and mass.shape == Shape.GENERAL:
        _multiply_by_mass(s, own.carried, b, lo, hi)
    squares = unchanged = splat(0.0)
    for i in range(lo, hi, LANES):
        if not stage:
            rhs = own.first_rate.load(i) * c
        elif mass.shape == Shape.GENERAL:
            rhs = fma(c, s.work.f.load(i), b.load(i))
        elif mass.shape == Shape.DIAGONAL:
            rhs = fma(c, s.work.f.load(i), own.carried.load(i) * mass.diagonal.load(i))
        else:
            rhs = fma(c, s.work.f.load(i), own.carried.load(i))
        if s.model.is_forced and stage < _PROBE:
            rhs = fma(c * s.clock.taken * RODAS5P.d[stage], own.by_time.load(i), rhs)
        b.store(i, rhs)
        if stage == LAST - 1:
            own.residual.store(i, rhs)
        elif stage == LAST:
            weights = s.tolerances.weights.load(i)
            left = unchanged_part(own.residual.load(i), rhs) * weights
            left = if_moved(left, _k(job, LAST - 1).load(i), own.new.load(i))
            squares = fma(rhs * weights, rhs * weights, squares)
            unchanged = fma(left, left, unchanged)
    sums[0], sums[1] = total(squares), total(unchanged)


@native(inline=True)
def if_moved(value: Number, move: Number, x: Number) -> Number:
    """Return `value`, or 0 if the move is lost in the rounding errors of `x`."""
    return smaller(value, larger(abs(move) - 100.0 * EPS * abs(x), 0.0) * 1e300)


@native(inline=False, rolled=True)
def _multiply_by_mass(s: Run, x: Floats, y: Floats, lo: int, hi: int) -> None:
    mass = s.mass
    for i in range(lo, hi):
        product = 0.0
        if i < s.sizes.n:
            for entry in range(mass.indptr[i], mass.indptr[i + 1]):
                product = fma(mass.values[entry], x[mass.indices[entry]], product)
        y[i] = product


@native(inline=True)
def _finish(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    """Form the new state, its error and its interpolant, and the stage that probes the latter."""
    job = _Job.at(arguments)
    s, own, stride = job.run, job.own, stride_of(job.run.sizes)
    squares = of_state = splat(0.0)
    for i in range(lo, hi, LANES):
        error, old = s.algebra.newton.x.load(i), s.work.x.load(i)
        new = own.new.load(i) + error
        weights = weight(s.tolerances, 0, i, old, new, s.work.x)
        squares = fma(error * weights, error * weights, squares)
        of_state = fma(new * weights, new * weights, of_state)
        bend = bend_slope = splat(0.0)
        for j in reversed(range(DEGREE - 1)):
            term = error * RODAS5P.dense[j * STAGES + LAST]
            for stage in range(LAST):
                term = fma(RODAS5P.dense[j * STAGES + stage], _k(job, stage).load(i), term)
            own.bends.store(j * stride + i, term)
            bend, bend_slope = fma(PROBED, bend, term), fma(PROBED, bend_slope, bend)
        point, carried = at_probe(old, new, bend, bend_slope)
        s.work.point.store(i, point)
        own.carried.store(i, carried)
        own.new.store(i, new)
        s.attempt.error.store(i, error)
        s.tolerances.weights.store(i, weights)
    sums[0], sums[1] = total(squares), total(of_state)


@native(inline=True)
def at_probe(old: Number, new: Number, bend: Number, bend_slope: Number) -> tuple[Number, Number]:
    """Return the interpolant's value there, and what a stage with its slope would carry."""
    slope = fma(PROBED * (1.0 - PROBED), bend_slope, fma(1.0 - 2.0 * PROBED, bend, new - old))
    return fma(PROBED, fma(1.0 - PROBED, bend, new - old), old), slope * -RODAS5P.gamma


@native(inline=True)
def _measure_defect(s: Run, own: Rosenbrock) -> float:
    """Return the squared size of the move that would make the interpolant obey the equations."""
    evaluate_rhs(s, fma(PROBED, s.clock.taken, s.clock.t), s.work.point, s.work.f)
    _solve_stage(s, own, _PROBE)
    squares, _ = _run(s, own, _size_up_solution, _PROBE)
    return squares


@native(inline=True)
def _size_up_solution(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    s, squares = _Job.at(arguments).run, splat(0.0)
    for i in range(lo, hi, LANES):
        scaled = s.algebra.newton.x.load(i) * s.tolerances.weights.load(i)
        squares = fma(scaled, scaled, squares)
    sums[0] = total(squares)


@native(inline=True)
def _store_interpolant(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    job = _Job.at(arguments)
    s, own, per_time = job.run, job.own, 1.0 / job.run.clock.taken
    per_step = per_time / s.history.per_unit
    for i in range(lo, hi, LANES):
        rows, new, factor = differences(s.history.rows, DEPTH.value, i), own.new.load(i), -per_time
        rows.store(0, new)
        rows.store(LANES, (new - s.work.x.load(i)) * per_time)
        for j in range(DEGREE - 1):
            factor *= per_step
            rows.store((j + 2) * LANES, own.bends.load(j * stride_of(s.sizes) + i) * factor)
        s.work.x.store(i, new)


@native(inline=True)
def set_nodes(history: History, h: float) -> None:
    """The points are the step's end, and then its start."""
    choose_unit(history, h)
    history.degree = DEGREE
    for j in range(1, DEGREE):
        history.nodes[j] = h


@native(inline=True)
def move_on(own: Rosenbrock, attempt: Attempt, clock: Clock, log_error: float) -> None:
    """Finish a step. The next is the shorter of the usual one and of Gustafsson's, which expects
    the error to go on changing as it has.
    """
    tick(clock)
    growth, length = _SAFETY - log_error / RODAS5P.order, rough_log2(clock.taken)
    trend = length - own.last_length + (own.last_error - log_error) / RODAS5P.order
    growth = max(growth + min(0.0, trend), _MOST_SHRINKAGE)
    clock.h = abs(clock.taken) * rough_exp2(min(growth, 0.0 if attempt.failures else _MOST_GROWTH))
    own.last_error, own.last_length, attempt.failures = max(log_error, _LEAST_ERROR), length, 0


@native(inline=False)
def _reject(s: Run, setback: int, growth: float) -> int:
    s.fault.column = 0
    if setback == Setback.SINGULAR or (setback == Setback.NONFINITE and s.attempt.failures > 1):
        s.algebra.has_jacobian = False
    return reject(s.attempt, s.clock, setback, rough_exp2(growth))


ROSENBROCK = Method(
    "rodas5p",
    Rosenbrock,
    start,
    step,
    degree=DEGREE,
    stages=0,
    is_implicit=True,
    needs_time_derivative=True,
    bindings=((DEPTH, DEGREE + 1),),
)
