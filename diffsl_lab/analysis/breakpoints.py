"""Show the solver where a function of time alone jumps or bends, so that it stops there.

All that the solver knows is conditions, whose signs it holds between breakpoints.
"""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from diffsl_lab.analysis.checked import Kink, Table, View
from diffsl_lab.errors import Span
from diffsl_lab.limits import MAX_KINKS

if TYPE_CHECKING:
    from diffsl_lab.analysis.expressions import Expression

COUNTER_BITS = 32


def expose(
    expression: Expression, op: str, args: tuple[int, ...], table: Table | None, span: Span
) -> int | None:
    """Add the conditions of a call. Return a node to stand in for the call, if it needs one."""
    add = expression.add
    axes = {axis for arg in args for axis in expression.nodes[arg].axes}
    count = prod(expression.lengths[axis] for axis in axes)
    if op == "sign":
        sides = (args, (add("neg", args, span),))
        held = add("-", tuple(add("heaviside", side, span) for side in sides), span)
        return add("signed", (held, *args), span)  # That, unless the argument is NaN.
    if op == "floor" and count * COUNTER_BITS <= MAX_KINKS:
        return _floor(expression, args[0], span)
    if op == "ceil" and count * COUNTER_BITS <= MAX_KINKS:
        below = _floor(expression, add("neg", args, span), span)
        return add("-", (add("number", (), span, 0.0), below), span)
    # Both sides agree at a bend, so nothing is held. But a pulse with sloping sides is not missed.
    if op in ("abs", "min", "max") and count <= MAX_KINKS:
        expression.kinks.append(Kink(args[0] if op == "abs" else add("-", args, span)))
    if table and count <= MAX_KINKS:
        axis = expression.axis(f"knot {len(expression.nodes)}", table.knots.size, op, span)
        knots = expression.view(View(table.knots, (0,), (axis,)), span)
        expression.kinks.append(Kink(add("-", (*args, knots), span), table, axis))
    return None


def _floor(expression: Expression, argument: int, span: Span) -> int:
    """Find the floor by bisection, with a condition for each of its bits.

    Holding those holds the floor, and at each whole number exactly one of them changes sign. Each
    step is `kept` in memory for the next, and `counted` falls back on `floor` beyond their range.
    """
    add = expression.add
    low = add("number", (), span, -(2.0 ** (COUNTER_BITS - 1)))
    for bit in reversed(range(COUNTER_BITS)):
        middle = add("+", (low, add("number", (), span, 2.0**bit)), span)
        is_above = add("-", (argument, middle), span)
        low = add("kept", (add("piecewise", (is_above, middle, low), span),), span)
    return add("counted", (low, argument), span)
