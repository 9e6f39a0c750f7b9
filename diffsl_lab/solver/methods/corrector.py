"""The corrector of BDF: a simplified Newton iteration that keeps its matrix while that pays.

A step solves `M (v + d) = c F(t, predicted + d)` for d, where v is `c` times the predictor's slope.
The iterate is kept in `work.x`, and d, which measures the error, in `attempt.error`.

The rate of convergence is taken to be `drift` times the Jacobian's age, plus what a change of `c`
since the factorisation adds, plus an allowance for loose tolerances. When that promises enough,
one iteration suffices. Each second iteration measures `drift` again and counts as `waste`; the
matrix is renewed once the waste would have paid for it.
"""

import math
from typing import Annotated

from diffsl_lab.native import (
    LANES,
    Address,
    Embedded,
    Floats,
    Record,
    address_of,
    fma,
    native,
    splat,
    sqrt,
    total,
)
from diffsl_lab.solver.algebra.linear import evaluate_jacobian, factorize
from diffsl_lab.solver.algebra.mass import Shape
from diffsl_lab.solver.algebra.matrix import solve_for_states
from diffsl_lab.solver.derivatives.columns import column_rate
from diffsl_lab.solver.run import Run, evaluate_rhs
from diffsl_lab.solver.safeguards.constraint_noise import ConstraintNoise, tightening_after
from diffsl_lab.solver.safeguards.full_newton import (
    VIOLENT_RATE,
    FullNewton,
    count_step,
    suspect_kink,
)
from diffsl_lab.solver.safeguards.huge_residual import is_huge, is_wild, stays_huge
from diffsl_lab.solver.safeguards.stale_jacobian import is_frozen, needs_proof, unchanged_part
from diffsl_lab.solver.settings import SENS, STRIDE
from diffsl_lab.solver.sizes import offset_of, stride_of
from diffsl_lab.solver.status import Setback, Status
from diffsl_lab.solver.stepping.passes import run_pass

_MOST_ITERATIONS = 5
_ALLOWANCE = 0.08 * 0.08
"""The mean square of the error that the iteration may leave, in tolerances."""
_SLOWEST_RATE = 0.9
"""An iteration whose moves shrink by less than this factor is taken to diverge."""
_FIRST_DRIFT = 0.05
_DISTRUST = 1.08
"""What `drift` is multiplied by at each step, so that it gets measured again before long."""
_LEAST_DRIFT = 0.003
_YOUNGEST = 0.05
"""The age of a Jacobian in its own step: it was taken at the predictor."""
_MOST_CHANGE_OF_C = 0.55
"""Relative to that of the factors."""
_STALE_RATE = 0.015
"""A Jacobian whose age adds more than this to the rate is not factorised again, but replaced."""


class Corrector(Record):
    c: float
    v: Annotated[Floats, "width"]
    first_residual: Annotated[Floats, "stride"]
    age: int
    """Of the Jacobian, in steps."""
    drift: float
    """What each step of that age adds to the rate."""
    waste: float
    """The iterations beyond the first of each step, since the last factorisation."""
    checked_column: int
    """A state at rest shows nothing of J, so the sensitivities take turns to be checked too."""
    resume_at: int
    """The iteration before which `correct_fully` broke off to ask for memory, or 0."""
    was_small: bool
    """Whether its last move was within the allowance."""
    last_residual: float
    allowed: float
    """The weighted sum of squares that the iteration may leave."""
    curvature: float
    """What a loose tolerance adds to the rate."""
    full: Embedded[FullNewton]
    noise: Embedded[ConstraintNoise]


@native(inline=True)
def start_corrector(corrector: Corrector, n: int, is_first: bool) -> None:
    corrector.allowed, corrector.noise.shrinking = _ALLOWANCE * n, 0
    corrector.drift, corrector.resume_at = _FIRST_DRIFT, 0
    corrector.full.divergence_score = 0
    corrector.full.has_met_kink &= not is_first


@native(inline=True)
def age_corrector(s: Run, corrector: Corrector) -> None:
    """Follow a step that was accepted, once the length of the next is chosen."""
    if s.mass.singular:
        has_shrunk = s.clock.h < abs(s.clock.taken)
        corrector.allowed = _ALLOWANCE * s.sizes.n * tightening_after(corrector.noise, has_shrunk)
    corrector.age += 1
    corrector.drift *= _DISTRUST
    count_step(corrector.full)


@native(inline=True)
def renew_matrix(s: Run, corrector: Corrector) -> int:
    """Evaluate the Jacobian and factorise, as far as either is due."""
    algebra, matrix = s.algebra, s.algebra.newton
    is_close = abs(corrector.c - matrix.c) <= _MOST_CHANGE_OF_C * abs(matrix.c)
    if algebra.has_factors and algebra.has_jacobian and corrector.waste < matrix.cost and is_close:
        return Status.GOING
    stale = not algebra.has_jacobian or corrector.drift * corrector.age > _STALE_RATE
    if stale:
        evaluate_jacobian(s, s.clock.t_new, s.work.x)
    status = factorize(s, matrix, corrector.c)
    if status == Status.NEEDS_MEMORY:
        return status
    if stale:
        s.counts.jacobians += 1
        corrector.age = 0
    algebra.has_jacobian = algebra.has_factors = status == Status.GOING
    corrector.waste = 0.0
    return status


class _Residual(Record):
    run: Run
    corrector: Corrector
    column: int
    is_first: bool
    """Whether d is yet to be written, and counts as zero."""
    is_last: bool
    """Whether the residual is only wanted for its size."""


@native(inline=True, rolled=True)
def _residual(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    """Form `c F - M (v + d)`. Sum its squares, and those of the part that no move has changed."""
    job = _Residual.at(arguments)
    s, corrector = job.run, job.corrector
    at, mass, b = offset_of(s.sizes, job.column), s.mass, s.algebra.newton.b
    v, d = corrector.v[at:], s.attempt.error[at:]
    squares = unchanged = splat(0.0)
    is_checked = not at or job.column == corrector.checked_column
    if mass.shape == Shape.GENERAL:
        for i in range(lo, min(hi, s.sizes.n)):
            product = 0.0
            for entry in range(mass.indptr[i], mass.indptr[i + 1]):
                j = mass.indices[entry]
                product = fma(mass.values[entry], v[j] if job.is_first else v[j] + d[j], product)
            b[i] = product
        for i in range(max(lo, s.sizes.n), hi):
            b[i] = 0.0
    for i in range(lo, hi, LANES):
        change = b.load(i) if mass.shape == Shape.GENERAL else v.load(i)
        if mass.shape != Shape.GENERAL and not job.is_first:
            change += d.load(i)
        if mass.shape == Shape.DIAGONAL:
            change *= mass.diagonal.load(i)
        rate = s.work.f.gather(i) if STRIDE.value else s.work.f.load(i)
        residual = fma(corrector.c, rate, -change)
        if not job.is_last:
            b.store(i, residual)
        if is_checked:
            residual *= s.tolerances.weights.load(at + i)
            squares = fma(residual, residual, squares)
            if job.is_first:
                corrector.first_residual.store(i, residual)
            else:
                left = unchanged_part(corrector.first_residual.load(i), residual)
                unchanged = fma(left, left, unchanged)
    sums[0], sums[1] = total(squares), total(unchanged)


@native(inline=True)
def _evaluate(
    s: Run, corrector: Corrector, column: int, is_first: bool, is_last: bool
) -> tuple[float, float]:
    if SENS.value and column:
        column_rate(s, column, s.work.x[offset_of(s.sizes, column) :], s.work.f)
    else:
        evaluate_rhs(s, s.clock.t_new, s.work.x, s.work.f)
    job = _Residual(run=s, corrector=corrector, column=column, is_first=is_first, is_last=is_last)
    return run_pass(s.passes, _residual, address_of(job), stride_of(s.sizes))


class _Update(Record):
    run: Run
    offset: int
    scale: float
    is_first: bool


@native(inline=True)
def _update(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    job = _Update.at(arguments)
    s = job.run
    x, correction = s.work.x[job.offset :], s.attempt.error[job.offset :]
    moved = corrected = splat(0.0)
    for i in range(lo, hi, LANES):
        move = s.algebra.newton.x.load(i) * job.scale
        weights = s.tolerances.weights.load(job.offset + i)
        d = move if job.is_first else correction.load(i) + move
        x.store(i, x.load(i) + move)
        correction.store(i, d)
        moved = fma(move * weights, move * weights, moved)
        corrected = fma(d * weights, d * weights, corrected)
    sums[0], sums[1] = total(moved), total(corrected)


@native(inline=True)
def _move(s: Run, column: int, scale: float, is_first: bool) -> tuple[float, float]:
    """Solve and apply the move, and return the squared sizes of that and of d."""
    solve_for_states(s.algebra.newton, s.sizes.stride)
    job = _Update(run=s, offset=offset_of(s.sizes, column), scale=scale, is_first=is_first)
    return run_pass(s.passes, _update, address_of(job), stride_of(s.sizes))


@native(inline=True)
def correct(s: Run, corrector: Corrector, column: int) -> tuple[int, float]:
    """Correct one column. Returns a `Setback` and the weighted sum of squares of d.

    If each move is `rate` times the last, those still to come add up to `rate / (1 - rate)` times
    the latest, and that must be within the allowance. Where a safeguard doubts a small move, the
    residual is evaluated once more to prove it.
    """
    matrix, mismatch, scale = s.algebra.newton, 0.0, 1.0
    if corrector.c != matrix.c:
        # Halfway between what is right for stiff components and for the others.
        scale = 2.0 * matrix.c / (corrector.c + matrix.c)
        mismatch = abs(scale - 1.0)
    age, allowed = corrector.age + _YOUNGEST, corrector.allowed
    rate = min(fma(corrector.drift, age, mismatch + corrector.curvature), _SLOWEST_RATE)
    moved = corrected = residual = 0.0
    converged, may_be_huge = False, s.model.has_exponentials and not column
    for iteration in range(_MOST_ITERATIONS):
        before = residual
        residual, unchanged = _evaluate(s, corrector, column, iteration == 0, converged)
        if iteration and corrector.age and is_frozen(residual, unchanged, moved + allowed):
            suspect_kink(corrector.full, s.model.has_kinks, matrix.cost)
            break
        if iteration and may_be_huge and stays_huge(residual, before, moved, allowed):
            break
        if converged:
            return Setback.NONE, corrected
        previous = moved
        moved, corrected = _move(s, column, scale, iteration == 0)
        if not moved < math.inf:
            return Setback.NONFINITE, corrected
        if iteration:
            rate = sqrt(moved / previous) if moved else 0.0
            corrector.waste += 1.0
            if iteration == 1 or rate > corrector.drift * age:
                drift = max(rate - mismatch, 0.3 * rate) / age
                corrector.drift = max(drift, _LEAST_DRIFT / (age + 1.0))
            if rate > VIOLENT_RATE and moved > allowed:
                suspect_kink(corrector.full, s.model.has_kinks, matrix.cost)
            if rate > _SLOWEST_RATE:
                # Rounding errors do not shrink, but nor do they matter.
                return Setback.NONE if moved < 1e-6 * allowed else Setback.DIVERGED, corrected
        converged = rate * rate * moved <= allowed * (1.0 - rate) * (1.0 - rate)
        unproven = corrector.age > 0 and iteration == 0 and needs_proof(residual, moved + allowed)
        unproven |= iteration == 0 and may_be_huge and is_huge(residual, moved, allowed)
        if converged and not unproven:
            return Setback.NONE, corrected
    return Setback.DIVERGED, corrected


@native(inline=False)
def correct_fully(s: Run, corrector: Corrector) -> tuple[int, float]:
    """Correct the state with a new Jacobian at every iterate.

    If a factorisation needs memory, it sets `resume_at`, and the next call goes on from there.
    """
    iteration, corrector.resume_at = corrector.resume_at, 0
    allowed = corrector.allowed
    while True:
        before = corrector.last_residual
        corrector.last_residual, _ = _evaluate(s, corrector, 0, iteration == 0, False)
        moved, corrected = _move(s, 0, 1.0, iteration == 0)
        # One small move proves nothing: it may have just crossed to where F is less stiff.
        is_small = iteration > 0 and moved <= allowed
        converged, corrector.was_small = is_small and corrector.was_small, is_small
        converged &= not stays_huge(corrector.last_residual, before, moved, allowed)
        iteration += 1
        if not moved < math.inf:
            return Setback.NONFINITE, corrected
        if converged or iteration == _MOST_ITERATIONS or is_wild(moved, allowed):
            return Setback.NONE if converged else Setback.DIVERGED, corrected
        s.algebra.has_jacobian = False
        status = renew_matrix(s, corrector)
        if status != Status.GOING:
            corrector.resume_at = iteration if status == Status.NEEDS_MEMORY else 0
            return Setback.SINGULAR, corrected
