"""Moving a state onto the constraints of a singular mass matrix.

This is Newton's method, damped by the natural monotonicity test, which needs no scaling of the
equations (Deuflhard 2004, "Newton Methods for Nonlinear Problems", section 3.3).
"""

import math

from diffsl_lab.native import LANES, Floats, native
from diffsl_lab.solver.algebra.linear import factor_constraints
from diffsl_lab.solver.algebra.matrix import constrain
from diffsl_lab.solver.report.notes import fail
from diffsl_lab.solver.run import Run, evaluate_rhs
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.tolerances import weight
from diffsl_lab.solver.stepping.vectors import all_finite, combine, copy, norm

_MOST_ITERATIONS = 1000  # From far up an exponential, each gains only a factor of e.
_MOST_NUDGES = 4
_CONVERGED = 1e-3
_LEAST_DAMPING = 1e-12


@native
def take_guess(s: Run) -> None:
    copy(s.consistency.guess, s.work.x, s.sizes.stride)
    s.consistency.iterations = s.consistency.nudges = 0


@native
def make_consistent(s: Run) -> int:
    """Improve `x` with one Jacobian. Gives DONE once it is consistent, or GOING for more."""
    x, move, trial = s.work.x, s.work.change, s.work.point
    stride, weights = s.sizes.stride, s.tolerances.weights
    status = factor_constraints(s, s.clock.t, x)
    if status == Status.NEEDS_MEMORY:
        return status
    if status == Status.SINGULAR:
        return _nudge(s)
    _newton_move(s, x, move)
    if not all_finite(move, stride):
        return _nudge(s)
    while s.consistency.iterations < _MOST_ITERATIONS:
        s.consistency.iterations += 1
        for i in range(0, stride, LANES):
            weights.store(i, weight(s.tolerances, 0, i, x.load(i), x.load(i) + move.load(i), x))
        size = norm(s.sizes, move, weights)
        damping, left = 1.0, math.inf
        while size > _CONVERGED and damping >= _LEAST_DAMPING:
            combine(trial, x, damping, move, stride)
            _newton_move(s, trial, trial)
            left = norm(s.sizes, trial, weights)
            if left <= (1.0 - 0.25 * damping) * size or (size < 1.0 and left < 1.0):
                break
            damping *= 0.5 if left < 100.0 * size else 0.1
        if damping < _LEAST_DAMPING:
            return _nudge(s)
        combine(x, x, damping, move, stride)
        # Within the tolerance, a move that no longer shrinks is made of rounding errors.
        if size <= _CONVERGED or (size < 1.0 and left > 0.75 * size):
            return Status.DONE
        if damping < 1.0 or left > 0.1 * size:
            return Status.GOING
        copy(move, trial, stride)
    return fail(s.fault, Status.INCONSISTENT, s.work.f)


@native
def _newton_move(s: Run, x: Floats, move: Floats) -> None:
    """Compute the Newton correction at `x`, which it may overwrite."""
    evaluate_rhs(s, s.clock.t, x, s.work.f)
    constrain(s.mass.mover, s.work.f, s.work.zeros, move)


@native
def _nudge(s: Run) -> int:
    """Try again from near the guess: `z = 0` is a common guess, and often a singular point."""
    consistency, guess = s.consistency, s.consistency.guess
    if consistency.nudges == _MOST_NUDGES:
        status = Status.INCONSISTENT if consistency.iterations else Status.SINGULAR
        return fail(s.fault, status, s.work.f)
    consistency.nudges += 1
    push = (0.01 if consistency.nudges < 3 else 1.0) * (1.0 if consistency.nudges % 2 else -1.0)
    for i in range(s.sizes.n):
        uneven = 1.0 + (i * 7 % 11) / 11
        s.work.x[i] = guess[i] + s.mass.rank.movable[i] * push * uneven * (abs(guess[i]) or 1.0)
    return Status.GOING
