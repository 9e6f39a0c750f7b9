"""Conditions, `mod` and `atan2`, in terms of the few operations that later stages know.

Whatever jumps here does so through `heaviside`, `negative`, `floor` or `copysign`, so the solver
finds it as it finds those.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from diffsl_lab.analysis.checked import Node, View
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.errors import Span

# For doubles, x > 0 exactly when x minus this is not negative.
SMALLEST = math.ulp(0.0)
_MOST_FACTORS = 16


class Graph(Protocol):
    """The nodes of a block. `function` also tells the solver of jumps and bends."""

    nodes: list[Node]

    def add(self, op: str, args: tuple[int, ...], span: Span) -> int: ...

    def function(self, op: str, args: tuple[int, ...], span: Span) -> int: ...

    def number(self, value: float, span: Span) -> int: ...


def compare(graph: Graph, operator: str, left: int, right: int, span: Span) -> int:
    """Add a node that is 1 where the comparison is true, and otherwise 0. NaN is as in Python."""
    if operator == "!=":
        return invert(graph, compare(graph, "==", left, right, span), span)
    if operator == "==":
        sides = tuple(compare(graph, side, left, right, span) for side in (">=", "<="))
        return graph.add("*", sides, span)
    ordered = (left, right) if operator in (">=", "<") else (right, left)
    step = "heaviside" if operator in (">=", "<=") else "negative"
    return graph.function(step, (_difference(graph, *ordered, span),), span)


def truth(graph: Graph, number: int, span: Span) -> int:
    """Add a node that is 1 where `number` is not 0."""
    return graph.add("where", (number, graph.number(1, span), graph.number(0, span)), span)


def invert(graph: Graph, condition: int, span: Span) -> int:
    return graph.add("-", (graph.number(1, span), condition), span)


def join(graph: Graph, operator: str, left: int, right: int, span: Span) -> int:
    """Add `and` or `or` of two nodes that are 0 or 1."""
    both = graph.add("*", (left, right), span)
    if operator == "and":
        return both
    return graph.add("-", (graph.add("+", (left, right), span), both), span)


def piecewise(graph: Graph, args: Sequence[int], is_truth: Sequence[bool], span: Span) -> int:
    """Add a `piecewise`. A condition that `is_truth` holds when it is 1, any other when ≥ 0."""
    result, end = args[-1], len(args) - 1
    for place in reversed(range(0, len(args) - 1, 2)):
        if is_truth[place]:
            result, end = graph.add("where", (*args[place : place + 2], result), span), place
        elif place == 0 or is_truth[place - 2]:
            result = graph.function("piecewise", (*args[place:end], result), span)
    return result


def remainder(graph: Graph, dividend: int, divisor: int, span: Span) -> int:
    """Add `mod`. It is rounded once, so it is Python's while the quotient is below 2⁵³."""
    whole = graph.function("floor", (graph.add("quotient", (dividend, divisor), span),), span)
    return graph.add("remainder", (dividend, divisor, whole), span)


def sign_in_quotient(graph: Graph, top: int, bottom: int, span: Span) -> int | None:
    """Add `k * v / abs(v)`, `k * abs(v) / v` or `k * v / sqrt(abs(v))` by way of `sign(v)`, whose
    jump the solver sees.
    """
    divisor = graph.nodes[bottom]
    if not divisor.depends & Depends.MOVING:
        return None
    is_root = divisor.op == "sqrt" and graph.nodes[divisor.args[0]].op == "abs"
    signed = _without_abs(graph, divisor.args[0] if is_root else bottom)
    path = [(top, -1)]  # Each factor, and the place here of the product that it is in.
    for place, (factor, _) in enumerate(path):
        if factor == signed != bottom or signed == bottom == _without_abs(graph, factor) != factor:
            break
        if place < _MOST_FACTORS and (node := graph.nodes[factor]).op in ("*", "neg", "/"):
            path += [(arg, place) for arg in node.args[: 1 if node.op == "/" else 2]]
    else:
        return None
    result = graph.function("sign", (signed,), span)
    result = graph.add("*", (result, bottom), span) if is_root else result
    while (parent := path[place][1]) >= 0:
        node = graph.nodes[path[parent][0]]
        args = [*node.args]
        args[args.index(path[place][0])] = result
        result, place = graph.add(node.op, tuple(args), span), parent
    return result


def _without_abs(graph: Graph, position: int) -> int:
    """Return v for `abs(v)`, `sqrt(v * v)` or `sqrt(v^2)`, and otherwise the node itself."""
    node = graph.nodes[position]
    if node.op == "sqrt" and len(args := (inner := graph.nodes[node.args[0]]).args) == 2:
        is_square = inner.op == "pow" and graph.nodes[args[1]].data == 2
        return args[0] if is_square or (inner.op == "*" and args[0] == args[1]) else position
    return node.args[0] if node.op == "abs" else position


def angle(graph: Graph, y: int, x: int, span: Span) -> int:
    """Add `atan2`, whose jump along the negative x axis is one of the sign of `y`."""
    side = graph.function("copysign", (graph.number(1, span), y), span)
    return graph.add("unwrapped", (graph.add("arctan2", (y, x), span), side, x), span)


def is_crossing(graph: Graph, operator: str, args: Sequence[int]) -> bool:
    """Tell an equation that is true at the moment when its sides cross, whichever way."""
    return operator == "==" and _moves(graph, args)


def margin(graph: Graph, operator: str, args: Sequence[int], span: Span) -> int:
    """Add a node that is ≥ 0 exactly where a condition is true, for the solver to find its zero.

    The `args` of `and`, `or` and `not` are margins themselves.
    """
    if operator in ("and", "or"):
        return graph.function("min" if operator == "and" else "max", tuple(args), span)
    if operator == "not":
        gap = graph.add("neg", tuple(args), span)
    elif operator in ("==", "!=") or not _moves(graph, args):
        return step_margin(graph, compare(graph, operator, args[0], args[1], span), span)
    else:
        high, low = args if operator in (">", ">=") else reversed(args)
        gap = _difference(graph, high, low, span)
    if operator in (">=", "<="):
        return gap
    return graph.add("-", (gap, graph.number(SMALLEST, span)), span)


def step_margin(graph: Graph, number: int, span: Span) -> int:
    """Add the margin of a condition that only jumps. It keeps clear of 0, and so hides no other."""
    return graph.add("where", (number, graph.number(1, span), graph.number(-1, span)), span)


def _moves(graph: Graph, args: Sequence[int]) -> bool:
    return any(graph.nodes[arg].depends & (Depends.STATE | Depends.SLOPED) for arg in args)


def _difference(graph: Graph, left: int, right: int, span: Span) -> int:
    is_safe = _is_finite(graph.nodes[left]) or _is_finite(graph.nodes[right])
    return graph.add("-" if is_safe else "gap", (left, right), span)


def _is_finite(node: Node) -> bool:
    """Tell a finite number, the time, the mode or a state."""
    if isinstance(node.data, View):
        is_variable = node.depends & (Depends.VARYING | Depends.MODE)
        return bool(is_variable) and not node.data.tensor.blocks
    return isinstance(node.data, float) and math.isfinite(node.data)
