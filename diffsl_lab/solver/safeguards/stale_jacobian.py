"""Noticing an old Jacobian that is much too stiff: a reagent has run out, a diode has turned off.

It makes every Newton move tiny, so that the state looks converged wherever it is. A move that is
small beside its residual is therefore accepted only once the residual is seen to have changed.
All sizes here are weighted sums of squares.
"""

from diffsl_lab.native import Number, larger, native
from diffsl_lab.solver.safeguards import STALE_JACOBIAN

_SUPPRESSED = 100.0
"""The ratio of a residual to its move, above which the move rests on the stiffness of J."""


@native(inline=True)
def needs_proof(residual: float, move: float) -> bool:
    return STALE_JACOBIAN.value != 0 and residual > _SUPPRESSED * move


@native(inline=True)
def unchanged_part(before: Number, after: Number) -> Number:
    """Return 0 for an entry of the residual that has changed by a third, and up to all of it."""
    return larger(abs(before) - 3.0 * abs(after - before), 0.0)


@native(inline=True)
def is_frozen(residual: float, unchanged: float, move: float) -> bool:
    return STALE_JACOBIAN.value != 0 and unchanged > max(_SUPPRESSED * move, 0.1 * residual)
