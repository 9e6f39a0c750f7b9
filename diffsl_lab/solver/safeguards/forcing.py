"""A limit on the step where a term in time could pulse.

Bounds find most pulses, but not one that no single term shows, such as a sum of rounded bends.
"""

import math

from diffsl_lab.native import native
from diffsl_lab.solver.request import span_of
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.safeguards import FORCING

_FEWEST_STEPS = 16 * math.pi
"""Irrational, so as not to fall in with a period."""


@native(inline=True)
def limit_steps(s: Run) -> None:
    if FORCING.value and s.model.is_forced and s.sizes.pulses:
        s.clock.max_step = min(s.clock.max_step, span_of(s.request) / _FEWEST_STEPS or math.inf)
