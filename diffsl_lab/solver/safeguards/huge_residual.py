"""Refusing an iterate whose moves are small only because it lies far up an exponential.

There each Newton move is about one e-fold long, which may be less than the tolerance, and takes
only a factor of e off the residual. All sizes here are weighted sums of squares.
"""

from diffsl_lab.native import native
from diffsl_lab.solver.safeguards import HUGE_RESIDUAL
from diffsl_lab.solver.settings import EPS

_HUGE = 1e12
_SLOW = 0.09
_HARMLESS = 1e-6
"""No exponential is finite for more than a thousand such moves."""


@native(inline=True)
def is_huge(residual: float, moved: float, allowed: float) -> bool:
    return HUGE_RESIDUAL.value != 0 and residual > _HUGE * allowed and moved > _HARMLESS * allowed


@native(inline=True)
def stays_huge(residual: float, before: float, moved: float, allowed: float) -> bool:
    return residual > _SLOW * before and is_huge(residual, moved, allowed)


@native(inline=True)
def is_wild(moved: float, allowed: float) -> bool:
    """Say whether a move is so long that its rounding errors outlast any move back."""
    return HUGE_RESIDUAL.value != 0 and moved * (EPS * EPS) > allowed
