"""Limits on the pace, where a quiet start would let steps grow past all that happens later."""

import math

from diffsl_lab.native import native
from diffsl_lab.solver.request import Request, span_of
from diffsl_lab.solver.safeguards import FORCING

# Irrational, so as not to fall in with the period of a function of time.
_FEWEST_STEPS = 16 * math.pi
_FEWEST_SAMPLES = 41 * math.pi


@native(inline=True)
def longest_step(request: Request) -> float:
    """Return the longest step for a model whose `F` reads the time."""
    if not FORCING.value:
        return request.max_step
    return min(request.max_step, span_of(request) / _FEWEST_STEPS or request.max_step)


@native(inline=True)
def longest_gap(request: Request, max_step: float) -> float:
    """Return the longest gap between samples of a condition that reads the time."""
    return min(span_of(request) / _FEWEST_SAMPLES, max_step)
