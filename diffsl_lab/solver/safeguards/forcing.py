"""A limit on the step where a term in time could pulse.

Bounds find most pulses, but not one that no single term shows, such as a sum of rounded bends.
"""

import math

from diffsl_lab.native import native
from diffsl_lab.solver.request import Request, span_of
from diffsl_lab.solver.safeguards import FORCING
from diffsl_lab.solver.stepping.clock import Clock

_FEWEST_STEPS = 16 * math.pi
"""Irrational, so as not to fall in with a period."""


@native(inline=True)
def limit_steps(clock: Clock, request: Request, may_pulse_in_time: bool) -> None:
    if FORCING.value and may_pulse_in_time:
        clock.max_step = min(clock.max_step, span_of(request) / _FEWEST_STEPS or math.inf)
