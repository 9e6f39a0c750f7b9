"""Bounding a function of the model over a part of the last step."""

from diffsl_lab.native import LANES, Floats, larger, native, smaller
from diffsl_lab.solver.model import BOUND, call
from diffsl_lab.solver.run import Run, read_history


@native(inline=False)
def bound(s: Run, function: int, reads_states: bool, a: float, b: float, y: Floats) -> None:
    """Set `y` to the lower bounds between the times `a` and `b`, followed by the upper ones."""
    given = s.work.box.given
    given[0], given[1] = min(a, b), max(a, b)
    if reads_states:
        _bound_states(s, a, b, given[LANES:], given[LANES + s.sizes.stride :])
    call(s.model, function + BOUND, a, given, y)
    s.request.budget -= 1


@native
def _bound_states(s: Run, a: float, b: float, low: Floats, high: Floats) -> None:
    """Within a step the states are resolved, so a parabola tells how far they pass their ends."""
    middle = s.work.point
    read_history(s, a, 1, low)
    read_history(s, b, 1, high)
    read_history(s, 0.5 * (a + b), 1, middle)
    for i in range(0, s.sizes.stride, LANES):
        first, last = low.load(i), high.load(i)
        bend = middle.load(i) - 0.5 * (first + last)
        excess = larger(2.0 * abs(bend) - 0.25 * abs(last - first), 0.0)
        low.store(i, smaller(first, last) - excess)
        high.store(i, larger(first, last) + excess)
