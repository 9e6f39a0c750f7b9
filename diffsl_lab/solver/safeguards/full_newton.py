"""When BDF takes a new Jacobian at every iterate.

Where a stiff limiter holds a state within the tolerance of its kink, the predictor falls on either
side by chance, and the Jacobian of the wrong side fails unless the step is tiny. So when
divergences follow each other closely, a few steps are taken with the full Newton iteration. Nor
does an inexact iteration notice that the limiter has let go within a step, since it stops short
of the kink. So once a kink has proved stiff, a model whose matrix is cheap keeps to the full one.
"""

from diffsl_lab.native import Record, native
from diffsl_lab.solver.safeguards import FULL_NEWTON_AFTER_DIVERGENCE, FULL_NEWTON_AT_KINKS

VIOLENT_RATE = 4.0
"""An iteration that diverges this fast has met a kink."""
_CHEAP_MATRIX = 15.0
"""The greatest cost of a factorisation at which every step can afford the full iteration."""
_SCORE_OF_A_DIVERGENCE, _HIGH_SCORE, _FULL_STEPS = 4, 12, 20


class FullNewton(Record):
    has_met_kink: bool
    divergence_score: int
    """Rises when the iteration diverges, and falls with each step."""


@native(inline=True)
def wants_full_newton(full: FullNewton) -> bool:
    return full.has_met_kink or full.divergence_score > _HIGH_SCORE


@native(inline=True)
def suspect_kink(full: FullNewton, has_kinks: bool, factor_cost: float) -> None:
    if FULL_NEWTON_AT_KINKS.value:
        full.has_met_kink |= has_kinks and factor_cost <= _CHEAP_MATRIX


@native(inline=True)
def count_divergence(full: FullNewton) -> None:
    if FULL_NEWTON_AFTER_DIVERGENCE.value:
        full.divergence_score += _SCORE_OF_A_DIVERGENCE
        if full.divergence_score > _HIGH_SCORE:
            full.divergence_score = _HIGH_SCORE + _FULL_STEPS


@native(inline=True)
def count_step(full: FullNewton) -> None:
    full.divergence_score = max(full.divergence_score - 1, 0)
