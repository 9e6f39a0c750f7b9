"""Letting go of conditions that change in crowds, with jumps too small to be worth a restart.

In a PDE a front may cross a cell at every step. If those jumps are within what error control takes
in its stride, the conditions of long vectors are freed for a while, and so are whole parts.
Derivatives need every jump, so with them only conditions at which F is continuous are let go.
"""

from diffsl_lab.native import native
from diffsl_lab.solver.algebra.linear import measure_effect
from diffsl_lab.solver.run import Run, evaluate_rhs
from diffsl_lab.solver.safeguards import CROWDS
from diffsl_lab.solver.settings import SENS
from diffsl_lab.solver.stepping.vectors import combine, norm
from diffsl_lab.solver.system import Flag

_RUN = 3
"""How many throws in a row make a crowd."""
_STEPS_PER_THROW, _STEPS_PER_WHOLE = 24, 3
"""Throws that are further apart than this are worth their restarts."""
_MILD = 30.0
"""A jump times the mean gap between throws, in tolerances."""
_CONTINUOUS = 1e-10
_STINT = 1000
"""The most steps for which conditions are let go at a time."""
_REJECTIONS, _SHARE_REJECTED = 10, 0.1


@native(inline=True)
def may_crowd(s: Run, index: int) -> bool:
    return CROWDS.value != 0 and s.surfaces.flags[index] & Flag.MANY != 0


@native
def restart_count(s: Run) -> None:
    crowd = s.sliding.crowd
    crowd.throws, crowd.jump, crowd.since = 0, 0.0, s.clock.t
    crowd.steps, crowd.rejected = s.counts.steps, s.counts.rejected


@native(inline=False)
def becomes_crowd(s: Run, index: int) -> bool:
    """Take in a throw, given `f` from before it, and say whether it is time to let go."""
    crowd, work, weights = s.sliding.crowd, s.work, s.tolerances.weights
    evaluate_rhs(s, s.clock.t, work.x, work.change)
    combine(work.change, work.change, -1.0, work.f, s.sizes.stride)
    is_jump = norm(s.sizes, work.change, weights) > _CONTINUOUS * norm(s.sizes, work.f, weights)
    jump, _ = measure_effect(s, work.change, weights)
    crowd.throws, crowd.jump = crowd.throws + 1, max(jump, crowd.jump)
    is_whole = s.surfaces.flags[index] & Flag.WHOLE != 0
    ago = s.clock.t - s.sliding.throws.last[index]
    has_returned = 0.0 < ago / (s.clock.t - crowd.since) < 1.0  # No front, but one that chatters.
    if (SENS.value and is_jump) or (has_returned and not is_whole):
        restart_count(s)
    if crowd.throws < _RUN:
        return False
    is_mild = crowd.jump * abs(s.clock.t - crowd.since) <= _MILD * _RUN
    each = _STEPS_PER_WHOLE if is_whole else _STEPS_PER_THROW
    is_dense = s.counts.steps - crowd.steps <= each * _RUN
    restart_count(s)
    return is_mild and is_dense


@native(inline=True)
def has_thinned(s: Run) -> bool:
    """Say whether to hold them again: error control is struggling, or it is time for a look."""
    crowd, counts = s.sliding.crowd, s.counts
    steps, rejected = counts.steps - crowd.steps, counts.rejected - crowd.rejected
    return steps > _STINT or rejected > _REJECTIONS + _SHARE_REJECTED * steps
