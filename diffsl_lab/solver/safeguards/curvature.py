"""Trusting the Newton iteration less at a loose tolerance, within which F need not be linear."""

from diffsl_lab.native import native
from diffsl_lab.solver.safeguards import CURVATURE
from diffsl_lab.solver.stepping.vectors import rough_reciprocal_root

_CURVATURE = 300.0
"""How much faster than the state the Jacobian may change, relatively; a diode's does so."""


@native(inline=True)
def curvature_rate(squares: float, n: int) -> float:
    """Return what to add to the rate, for a state whose squared length in tolerances is given."""
    return rough_reciprocal_root(squares * (1.0 / n)) * _CURVATURE if CURVATURE.value else 0.0
