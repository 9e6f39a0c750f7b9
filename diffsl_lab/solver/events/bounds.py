"""Bounding a function of the model over a part of the last step."""

from diffsl_lab.native import LANES, Floats, Number, larger, native, smaller
from diffsl_lab.solver.model import BOUND, call
from diffsl_lab.solver.run import Run, read_history


@native(inline=False)
def bound(s: Run, function: int, reads_states: bool, a: float, b: float, y: Floats) -> None:
    """Set `y` to the lower bounds between the times `a` and `b`, followed by the upper ones."""
    given = s.work.box.given
    given[0], given[1] = min(a, b), max(a, b)
    if reads_states:
        _bound_states(s, given[0], given[1], given[LANES:])
    call(s.model, function + BOUND, a, given, y)
    s.request.budget -= 1


@native
def _bound_states(s: Run, a: float, b: float, parts: Floats) -> None:
    stride = s.sizes.stride
    firsts, lasts, bows = parts[2 * stride :], parts[3 * stride :], parts[4 * stride :]
    read_history(s, a, 1, firsts)
    read_history(s, b, 1, lasts)
    read_history(s, 0.5 * (a + b), 1, bows)
    for i in range(0, stride, LANES):
        low, high, bow = bound_state(firsts.load(i), bows.load(i), lasts.load(i))
        parts.store(i, low)
        parts.store(stride + i, high)
        bows.store(i, bow)


@native(inline=True)
def bound_state(first: Number, middle: Number, last: Number) -> tuple[Number, Number, Number]:
    """Return its bounds and how far it bows. A step resolves it, so a parabola tells that."""
    bow = 2.0 * abs(middle - 0.5 * (first + last))
    excess = larger(bow - 0.25 * abs(last - first), 0.0)
    return smaller(first, last) - excess, larger(first, last) + excess, bow
