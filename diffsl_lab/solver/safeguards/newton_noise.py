"""How much error the Newton iteration may leave, and how fast it can be trusted to converge.

What it leaves is noise, which the error estimate magnifies and which no shorter step removes.
"""

from diffsl_lab.native import Record, native
from diffsl_lab.solver.safeguards import CURVATURE, NOISE_FOR_SENSITIVITIES, NOISE_FROM_SHRINKING
from diffsl_lab.solver.settings import SENS
from diffsl_lab.solver.stepping.vectors import rough_reciprocal_root

_TOLERANCE, _FINE_TOLERANCE = 0.1, 0.01
_MANY_SHRINKING = 6
_CURVATURE = 300.0
"""How much faster than the state the Jacobian may change, relatively; a diode's does so."""


class NewtonNoise(Record):
    shrinking_steps: int
    """How many more of the latest steps have shrunk than not."""
    relative_tolerance: float
    """The tolerance relative to the state."""
    state_share: float
    """Scales the state's squared allowance down, for sensitivities held to a finer tolerance."""


@native(inline=True)
def count_change_of_step(noise: NewtonNoise, has_shrunk: bool) -> None:
    if NOISE_FROM_SHRINKING.value:
        count = noise.shrinking_steps
        noise.shrinking_steps = min(count + 1, 10) if has_shrunk else max(count - 1, 0)


@native(inline=True)
def note_sizes(noise: NewtonNoise, n: int, state: float, largest: float) -> None:
    """Take in the squared lengths, in tolerances, of the state and of the largest column."""
    noise.relative_tolerance = rough_reciprocal_root(state * (1.0 / n))
    if SENS.value:
        noise.state_share = max(1e-4, state / largest) if NOISE_FOR_SENSITIVITIES.value else 1.0


@native(inline=True)
def allowance(noise: NewtonNoise, n: int, column: int) -> float:
    """Return the weighted sum of squares that may be left."""
    tolerance = _TOLERANCE if noise.shrinking_steps < _MANY_SHRINKING else _FINE_TOLERANCE
    return tolerance * tolerance * n * (noise.state_share if SENS.value and not column else 1.0)


@native(inline=True)
def curvature_rate(noise: NewtonNoise) -> float:
    """Return what a loose tolerance adds to the rate: within it, F need not be near linear."""
    return noise.relative_tolerance * _CURVATURE if CURVATURE.value else 0.0
