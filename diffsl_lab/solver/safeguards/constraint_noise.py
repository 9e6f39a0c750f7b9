"""Tightening Newton's iteration while what it leaves in algebraic states shrinks BDF's steps.

That is noise, which no shorter step removes, and at a high order the estimate of the error
magnifies it. The sign is that under constraints most steps are shorter than the one before.
"""

from diffsl_lab.native import Record, native
from diffsl_lab.solver.safeguards import CONSTRAINT_NOISE

_MANY = 12
_TIGHTENING = 0.01
"""Of a sum of squares: the iteration may then leave a tenth as much."""


class ConstraintNoise(Record):
    shrinking: int
    """How many more of the latest steps have shrunk than not."""


@native(inline=True)
def tightening_after(noise: ConstraintNoise, has_shrunk: bool) -> float:
    """Count a step, and return the factor for what the next one's iteration may leave."""
    if not CONSTRAINT_NOISE.value:
        return 1.0
    noise.shrinking = min(max(noise.shrinking + (1 if has_shrunk else -1), 0), 2 * _MANY)
    return _TIGHTENING if noise.shrinking >= _MANY else 1.0
