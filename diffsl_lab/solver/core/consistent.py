"""Moving a state onto the constraints of a singular mass matrix.

This is Newton's method, damped by the natural monotonicity test, which needs no scaling of the
equations (Deuflhard 2004, "Newton Methods for Nonlinear Problems", section 3.3).
"""

import math

from diffsl_lab.native import LANES, Floats, address_of, isfinite, native
from diffsl_lab.solver.core.history import weight
from diffsl_lab.solver.core.linear import constrain, factorize
from diffsl_lab.solver.core.model import RHS, call, read_jacobian, read_mass
from diffsl_lab.solver.core.state import Run, Status
from diffsl_lab.solver.core.vectors import combine, copy, norm

MAX_ITERATIONS = 1000  # From far up an exponential, each gains only a factor of e.
MAX_NUDGES = 4
_CONVERGED = 1e-3
_LEAST_DAMPING = 1e-12


@native(inline=False)
def weigh(s: Run, t: float) -> int:
    """Evaluate the mass matrix, and ask for its rank unless the last analysis still holds."""
    mass = s.mass
    read_mass(s, t)
    same = mass.ready
    for entry in range(mass.count):
        value, analysed = mass.values[entry], mass.analysed[entry]
        if not isfinite(value):
            return Status.NONFINITE_MASS
        if value != analysed and not (mass.by_pattern and value != 0.0 and analysed != 0.0):
            same = False
    return Status.GOING if same else Status.NEEDS_RANK


@native(inline=False)
def factor_constraints(s: Run, t: float, x: Floats) -> int:
    """Factorise `rates` and `mover` at a point."""
    mass = s.mass
    if mass.singular:
        read_jacobian(s, t, x)
    before = s.factorizations
    status = factorize(s, mass.rates, 1.0)
    if not status and address_of(mass.mover) != address_of(mass.rates):
        status = factorize(s, mass.mover, 1.0)
    if status == Status.NEEDS_MEMORY:
        s.factorizations = before
    else:
        s.jacobians += mass.singular
    return status


@native
def settle(s: Run) -> int:
    """Improve `x` with one Jacobian. Gives DONE once it is consistent, or GOING for more."""
    status = factor_constraints(s, s.t, s.x)
    if status == Status.NEEDS_MEMORY:
        return status
    if status == Status.SINGULAR or not isfinite(_newton_move(s, s.x, s.d)):
        return _nudge(s)
    while s.settle_iterations < MAX_ITERATIONS:
        s.settle_iterations += 1
        for i in range(0, s.stride, LANES):
            s.weights.store(i, weight(s, 0, i, s.x.load(i), s.x.load(i) + s.d.load(i)))
        size = norm(s, s.d, s.weights)
        damping, left = 1.0, math.inf
        while size > _CONVERGED and damping >= _LEAST_DAMPING:
            combine(s.point, s.x, damping, s.d, s.stride)
            _newton_move(s, s.point, s.v)
            left = norm(s, s.v, s.weights)
            if left <= (1.0 - 0.25 * damping) * size or (size < 1.0 and left < 1.0):
                break
            damping *= 0.5 if left < 100.0 * size else 0.1
        if damping < _LEAST_DAMPING:
            return _nudge(s)
        combine(s.x, s.x, damping, s.d, s.stride)
        # Within the tolerance, a move that no longer shrinks is made of rounding errors.
        if size <= _CONVERGED or (size < 1.0 and left > 0.75 * size):
            return Status.DONE
        if damping < 1.0 or left > 0.1 * size:
            return Status.GOING
        copy(s.d, s.v, s.stride)
    return Status.INCONSISTENT


@native
def _newton_move(s: Run, x: Floats, move: Floats) -> float:
    """Compute the Newton correction at `x`, and return a number that is finite if it is."""
    call(s, RHS, s.t, x, s.f)
    s.rhs_calls += 1
    constrain(s, s.mass.mover, s.f, s.zeros, move)
    return norm(s, move, s.zeros)


@native
def _nudge(s: Run) -> int:
    """Try again from near the guess: `z = 0` is a common guess, and often a singular point."""
    if s.nudges == MAX_NUDGES:
        return Status.INCONSISTENT if s.settle_iterations else Status.SINGULAR
    s.nudges += 1
    push = (0.01 if s.nudges < 3 else 1.0) * (1.0 if s.nudges % 2 else -1.0)
    for i in range(s.n):
        uneven = 1.0 + (i * 7 % 11) / 11
        s.x[i] = s.guess[i] + s.mass.movable[i] * push * uneven * (abs(s.guess[i]) or 1.0)
    return Status.GOING
