"""Dropping BDF to order 2 for a while, to be rid of an oscillation that is the method's own.

Higher orders are unstable for a lightly damped mode once a step spans a tenth of its period. They
then keep it alive at the size of the tolerance, and the step can grow no further.
"""

from diffsl_lab.native import Record, native

_FLAT = 0.36
"""The squared ratio of successive differences at which a solution is barely resolved."""
_FLAT_STEPS = 150
_DAMPING_STEPS = 1000


class StabilityLimit(Record):
    flat_steps: int
    """For how many steps the differences have hardly fallen with their order."""
    step: float
    """The length of those steps."""
    damping_steps: int
    """For how many more the order stays at 2, if they stay near that length."""


@native(inline=True)
def wants_order_two(
    limit: StabilityLimit, order: int, h: float, lower: float, squares: float, higher: float
) -> bool:
    """Judge by the squared differences of the orders below, at and above the present one."""
    if limit.damping_steps:
        goes_on = 0.2 * limit.step < h < 8.0 * limit.step and higher > 0.03 * squares
        limit.damping_steps = limit.damping_steps - 1 if goes_on else 0
        return order == 2
    flat = order > 2 and squares > _FLAT * lower
    if not limit.flat_steps or h > 2.0 * limit.step:
        limit.flat_steps, limit.step = 0, h
    limit.flat_steps = limit.flat_steps + 1 if flat else max(limit.flat_steps - 2, 0)
    if limit.flat_steps < _FLAT_STEPS:
        return False
    limit.flat_steps, limit.damping_steps = 0, _DAMPING_STEPS
    return True
