"""The corrector of BDF: a simplified Newton iteration that keeps its matrix while that pays.

A step solves `M (v + d) = c F(t, predicted + d)` for d, where v is `c` times the predictor's slope.

The rate of convergence is taken to be `drift` times the Jacobian's age, plus what a change of `c`
since the factorisation adds, plus an allowance for loose tolerances, within which F need not be
near linear. When that promises enough, one iteration suffices. Each second iteration measures
`drift` again and counts as `waste`; the matrix is renewed once the waste would have paid for it.

An old Jacobian that is much too stiff (a reagent has run out, a diode has turned off) makes every
move tiny, so that the state looks converged wherever it is. A move that is small beside its
residual is therefore accepted only once the residual is seen to have changed.

Where a stiff limiter holds a state within the tolerance of its kink, the predictor falls on either
side by chance, and the Jacobian of the wrong side fails unless the step is tiny. So when
divergences follow each other closely, a few steps are taken with the full Newton iteration. Nor
does an inexact iteration notice that the limiter has let go within a step, since it stops short
of the kink. So once a kink has proved stiff, a model whose matrix is cheap keeps to the full one.
"""

import math

from diffsl_lab.native import LANES, Address, Floats, fma, larger, native, splat, sqrt, total
from diffsl_lab.solver.core.linear import factorize, solve
from diffsl_lab.solver.core.model import RHS, call, column_rate, read_jacobian
from diffsl_lab.solver.core.state import SENS, WIDTH, Run, Setback, Shape, Status
from diffsl_lab.solver.core.vectors import fill, offset_of, run_pass, stride_of

MAX_ITERATIONS = 5
FIRST_DRIFT = 0.05
DISTRUST = 1.08
"""What `drift` is multiplied by at each step, so that it gets measured again before long."""
_LEAST_DRIFT = 0.003
_YOUNGEST = 0.05
"""The age of a Jacobian in its own step: it was taken at the predictor."""
_TOLERANCE, _FINE_TOLERANCE = 0.1, 0.01
_MANY_FALLS = 6
_CURVATURE = 300.0
"""How much faster than the state the Jacobian may change, relatively; a diode's does so."""
_MOST_CHANGE_OF_C = 0.4
_STALE_RATE = 0.015
_SUPPRESSED = 100.0
"""The squared ratio of a residual to its move, above which the move rests on the stiffness of J."""
_VIOLENT_RATE = 4.0
_CHEAP_MATRIX = 15.0
"""The greatest `factor_cost` at which every step can afford the full iteration."""
_UNREST_OF_A_DIVERGENCE, RESTLESS, _FULL_STEPS = 4, 12, 20


@native(inline=True)
def renew_matrix(s: Run) -> int:
    """Evaluate the Jacobian and factorise, as far as either is due."""
    wasteful = s.waste >= s.factor_cost
    allowed = _MOST_CHANGE_OF_C * abs(s.newton.c)
    if s.has_factors and s.has_jacobian and not wasteful and abs(s.c - s.newton.c) <= allowed:
        return Status.GOING
    stale = not s.has_jacobian or s.drift * s.age > _STALE_RATE
    if stale:
        read_jacobian(s, s.t_new, s.x)
    status = factorize(s, s.newton, s.c)
    if status == Status.NEEDS_MEMORY:
        return status
    if stale:
        s.jacobians += 1
        s.age = 0
    s.has_jacobian = s.has_factors = status == Status.GOING
    s.waste = 0.0
    return status


@native(inline=True)
def _residual(run: Address, lo: int, hi: int, sums: Floats) -> None:
    """Form the right-hand side; size it up, and the part that has not changed."""
    s = Run.at(run)
    at, mass, b = offset_of(s), s.mass, s.newton.b
    v, d = s.v[at:], s.d[at:]
    squares = unmoved = splat(0.0)
    # A state at rest shows nothing of J, so the sensitivities take turns to be checked as well.
    is_checked = not at or s.column == s.checked_column
    if mass.shape == Shape.GENERAL:
        for i in range(lo, min(hi, s.n)):
            product = 0.0
            for entry in range(mass.indptr[i], mass.indptr[i + 1]):
                j = mass.indices[entry]
                product = fma(mass.values[entry], v[j] if s.is_first else v[j] + d[j], product)
            b[i] = product
        for i in range(max(lo, s.n), hi):
            b[i] = 0.0
    for i in range(lo, hi, LANES):
        change = b.load(i) if mass.shape == Shape.GENERAL else v.load(i)
        if mass.shape != Shape.GENERAL and not s.is_first:
            change += d.load(i)
        if mass.shape == Shape.DIAGONAL:
            change *= mass.diagonal.load(i)
        residual = fma(s.c, s.f.load(i), -change)
        if not s.is_last:
            b.store(i, residual)
        if is_checked:
            residual *= s.weights.load(at + i)
            squares = fma(residual, residual, squares)
            if s.is_first:
                s.residual.store(i, residual)
            else:
                before = s.residual.load(i)
                left = larger(abs(before) - 3.0 * abs(residual - before), 0.0)
                unmoved = fma(left, left, unmoved)
    sums[0], sums[1] = total(squares), total(unmoved)


@native(inline=True)
def _update(run: Address, lo: int, hi: int, sums: Floats) -> None:
    s = Run.at(run)
    at = offset_of(s)
    moved = corrected = splat(0.0)
    for i in range(lo, hi, LANES):
        move, weights = s.newton.x.load(i) * s.scale, s.weights.load(at + i)
        d = move if s.is_first else s.d.load(at + i) + move
        s.x.store(at + i, s.x.load(at + i) + move)
        s.d.store(at + i, d)
        moved = fma(move * weights, move * weights, moved)
        corrected = fma(d * weights, d * weights, corrected)
    sums[0], sums[1] = total(moved), total(corrected)


@native(inline=True)
def _evaluate(s: Run) -> tuple[float, float]:
    if SENS.value and s.column:
        column_rate(s, s.column, s.x[offset_of(s) :], s.f)
    else:
        call(s, RHS, s.t_new, s.x, s.f)
        s.rhs_calls += 1
    return run_pass(s, _residual, stride_of(s))


@native(inline=True)
def _move(s: Run) -> tuple[float, float]:
    """Solve and apply the move, and return the squared sizes of that and of `d`."""
    matrix = s.newton
    extended = not WIDTH.value and matrix.size > s.n
    if extended:
        fill(matrix.b[s.n :], 0.0, matrix.size - s.n)
    solve(matrix)
    if extended:
        fill(matrix.x[s.n :], 0.0, s.stride - s.n)
    return run_pass(s, _update, stride_of(s))


@native(inline=True)
def _allowance(s: Run) -> float:
    """Return the squared error that may be left.

    It is noise, which the error estimate magnifies and which no shorter step removes.
    """
    tolerance = _TOLERANCE if s.falls < _MANY_FALLS else _FINE_TOLERANCE
    return tolerance * tolerance * s.n * (s.strictness if SENS.value and not s.column else 1.0)


@native(inline=True)
def _suspect_kink(s: Run) -> None:
    s.is_wary |= s.model.has_kinks and s.factor_cost <= _CHEAP_MATRIX


@native(inline=True)
def correct(s: Run) -> tuple[int, float]:
    """Correct one column. Returns a `Setback` and the weighted sum of squares of `d`."""
    mismatch, s.scale = 0.0, 1.0
    if s.c != s.newton.c:
        # Halfway between what is right for stiff components and for the others.
        s.scale = 2.0 * s.newton.c / (s.c + s.newton.c)
        mismatch = abs(s.scale - 1.0)
    age, allowed = s.age + _YOUNGEST, _allowance(s)
    rate = min(fma(s.drift, age, mismatch + s.looseness * _CURVATURE), 0.9)
    moved = corrected = 0.0
    converged = False
    for iteration in range(MAX_ITERATIONS):
        s.is_first, s.is_last = iteration == 0, converged
        residual, unmoved = _evaluate(s)
        if iteration and s.age and unmoved > max(_SUPPRESSED * (moved + allowed), 0.1 * residual):
            _suspect_kink(s)
            break
        if converged:
            return Setback.NONE, corrected
        previous = moved
        moved, corrected = _move(s)
        if not moved < math.inf:
            return Setback.NONFINITE, corrected
        if iteration:
            rate = sqrt(moved / previous) if moved else 0.0
            s.waste += 1.0
            if iteration == 1 or rate > s.drift * age:
                drift = max(rate - mismatch, 0.3 * rate) / age
                s.drift = max(drift, _LEAST_DRIFT / (age + 1.0))
            if rate > _VIOLENT_RATE and moved > allowed:
                _suspect_kink(s)
            if rate > 0.9:
                # Rounding errors do not shrink, but nor do they matter.
                return Setback.NONE if moved < 1e-6 * allowed else Setback.DIVERGED, corrected
        converged = rate * rate * moved <= allowed * (1.0 - rate) * (1.0 - rate)
        unproven = s.age > 0 and iteration == 0 and residual > _SUPPRESSED * (moved + allowed)
        if converged and not unproven:
            return Setback.NONE, corrected
    return Setback.DIVERGED, corrected


@native(inline=True)
def count_divergence(s: Run) -> None:
    s.unrest += _UNREST_OF_A_DIVERGENCE
    if s.unrest > RESTLESS:
        s.unrest = RESTLESS + _FULL_STEPS


@native(inline=False)
def correct_fully(s: Run) -> tuple[int, float]:
    """Correct the state with a new Jacobian at every iterate.

    If a factorisation needs memory, `iteration` stays above 0, and the next call goes on from it.
    """
    s.scale, s.is_last = 1.0, False
    while True:
        s.is_first = s.iteration == 0
        _evaluate(s)
        moved, corrected = _move(s)
        # One small move proves nothing: it may have just crossed to where F is less stiff.
        is_small = not s.is_first and moved <= _allowance(s)
        converged, s.was_small = is_small and s.was_small, is_small
        s.iteration += 1
        if not moved < math.inf:
            s.iteration = 0
            return Setback.NONFINITE, corrected
        if converged or s.iteration == MAX_ITERATIONS:
            s.iteration = 0
            return Setback.NONE if converged else Setback.DIVERGED, corrected
        s.has_jacobian = False
        status = renew_matrix(s)
        if status != Status.GOING:
            s.iteration = s.iteration if status == Status.NEEDS_MEMORY else 0
            return Setback.SINGULAR, corrected
