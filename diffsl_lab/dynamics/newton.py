"""Newton's method, from a state that is already close to an equilibrium."""

from __future__ import annotations

import math

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.dynamics.algebra import EPSILON, Matrix, ScaledLU, SingularError
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.dynamics.laws import Laws

_MOST_ITERATIONS = 100  # At a multiple root each gains only a constant factor.
_MOST_STALLS = 4
_LONGEST_CHAIN = 200
_ROUNDING = 8 * EPSILON


def rounding_level(matrix: Matrix, sizes: FloatArray) -> FloatArray:
    """Return how much each residual changes when states of these `sizes` are rounded."""
    return np.asarray(_ROUNDING * (abs(matrix) @ sizes))


def polish(
    field: VectorField,
    laws: Laws,
    u: FloatArray,
    start: FloatArray,
    tolerance: FloatArray,
    reach: FloatArray,
    shift: float = 0.0,
) -> FloatArray | None:
    """Return the equilibrium with the totals of `start`, if there is one within `reach` of `u`.

    It is exact but for rounding; `tolerance` only says what is too small to matter. A `shift`
    turns each iteration into a step of the implicit Euler method, of length 1 / `shift`, which
    still works where the Jacobian is singular.
    """
    origin, last, stalls = u, math.inf, 0
    for _ in range(_MOST_ITERATIONS):
        residual, jacobian = laws.residual(field, u, start), field.jacobian(u)
        matrix = laws.matrix(field, jacobian)
        if (abs(residual) <= rounding_level(matrix, abs(u) + 1e-4 * tolerance)).all():
            return u
        try:
            shifted = laws.matrix(field, jacobian - shift * field.mass) if shift else matrix
            step = ScaledLU(shifted).solve(residual)
        except SingularError:
            return None
        u, length = u - step, float((abs(step) / tolerance).max())
        if not (abs(u - origin) <= reach).all():
            return None
        has_stalled = length > 0.95 * last
        # A short shifted step proves nothing: a slow mode has those, however far it has to go.
        if not shift and (length < 1e-9 or (has_stalled and length < 1)):
            return u
        if has_stalled and (stalls := stalls + 1) > _MOST_STALLS:
            return None
        last = length
    return None if shift or last > 1 else u


def with_exact_zeros(field: VectorField, u: FloatArray, negligible: FloatArray) -> FloatArray:
    """Set to zero the states that are `negligible`, and that would then stay there."""
    is_zero = abs(u) <= negligible
    for _ in range(_LONGEST_CHAIN):
        if not u[is_zero].any():
            break
        cleaned = np.where(is_zero, 0.0, u)
        moves = is_zero & (field.rate(cleaned) != 0)
        if not moves.any():
            return cleaned
        is_zero &= ~moves
    return u
