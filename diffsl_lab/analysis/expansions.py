"""Conditions, `mod` and `atan2`, in terms of the few operations that later stages know.

Whatever jumps here does so through `heaviside`, `negative`, `floor` or `copysign`, so the solver
finds it as it finds those.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from diffsl_lab.analysis.checked import Node, View
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.graph import Graph
from diffsl_lab.errors import Span

# For doubles, x > 0 exactly when x minus this is not negative.
SMALLEST = math.ulp(0.0)
_MOST_FACTORS = 16


def compare(graph: Graph, operator: str, left: int, right: int, span: Span) -> int:
    """Add a node that is 1 where the comparison is true, and otherwise 0. NaN is as in Python."""
    if operator == "!=":
        return invert(graph, compare(graph, "==", left, right, span), span)
    if operator == "==":
        sides = tuple(compare(graph, side, left, right, span) for side in (">=", "<="))
        return graph.add("*", sides, span)
    ordered = (left, right) if operator in (">=", "<") else (right, left)
    step = "heaviside" if operator in (">=", "<=") else "negative"
    return graph.call(step, (_difference(graph, *ordered, span),), span)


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
            result = graph.call("piecewise", (*args[place:end], result), span)
    return result


def remainder(graph: Graph, dividend: int, divisor: int, span: Span) -> int:
    """Add `mod`. It is rounded once, so it is Python's while the quotient is below 2⁵³."""
    whole = graph.call("floor", (graph.add("quotient", (dividend, divisor), span),), span)
    return graph.add("remainder", (dividend, divisor, whole), span)


def divide(graph: Graph, top: int, bottom: int, span: Span) -> int:
    """Add a quotient. Where it jumps with the sign of a state, that is made plain to the solver.

    So `k * v / abs(v)` and `k * abs(v) / v` become `k * sign(v)`, and `k * v / sqrt(abs(v))`
    becomes `k * sign(v) * sqrt(abs(v))`.
    """
    divisor = graph.nodes[bottom]
    if not divisor.depends & Depends.MOVING:
        return graph.add("/", (top, bottom), span)
    is_root = divisor.op == "sqrt" and graph.nodes[divisor.args[0]].op == "abs"
    v = _without_abs(graph, divisor.args[0] if is_root else bottom)
    for factor, products in _factors(graph, top):
        is_v_over_abs = factor == v and bottom != v
        is_abs_over_v = bottom == v and factor != v and _without_abs(graph, factor) == v
        if is_v_over_abs or is_abs_over_v:
            sign = graph.call("sign", (v,), span)
            new = graph.add("*", (sign, bottom), span) if is_root else sign
            return _with_factor(graph, factor, new, products, span)
    return graph.add("/", (top, bottom), span)


def _factors(graph: Graph, root: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield `root` and its nearest factors, each with the products round it, innermost first."""
    found: list[tuple[int, tuple[int, ...]]] = [(root, ())]
    for count, (factor, products) in enumerate(found):  # The list grows as it is walked.
        yield factor, products
        node = graph.nodes[factor]
        if count < _MOST_FACTORS and node.op in ("*", "neg", "/"):
            inner = node.args[:1] if node.op == "/" else node.args
            found += [(arg, (factor, *products)) for arg in inner]


def _with_factor(graph: Graph, old: int, new: int, products: tuple[int, ...], span: Span) -> int:
    """Add the outermost of `products` again, with `new` in place of the factor `old`."""
    for product in products:
        op, args = graph.nodes[product].op, list(graph.nodes[product].args)
        args[args.index(old)] = new
        old, new = product, graph.add(op, tuple(args), span)
    return new


def _without_abs(graph: Graph, position: int) -> int:
    """Return v for `abs(v)`, `sqrt(v * v)` or `sqrt(v^2)`, and otherwise the node itself."""
    node = graph.nodes[position]
    if node.op == "abs":
        return node.args[0]
    if node.op == "sqrt":
        op, args = graph.nodes[node.args[0]][:2]
        if (op == "pow" and graph.nodes[args[1]].data == 2) or (op == "*" and args[0] == args[1]):
            return args[0]
    return position


def angle(graph: Graph, y: int, x: int, span: Span) -> int:
    """Add `atan2`, whose jump along the negative x axis is one of the sign of `y`."""
    side = graph.call("copysign", (graph.number(1, span), y), span)
    return graph.add("unwrapped", (graph.add("arctan2", (y, x), span), side, x), span)


def is_crossing(graph: Graph, operator: str, args: Sequence[int]) -> bool:
    """Tell an equation that is true at the moment when its sides cross, whichever way."""
    return operator == "==" and _moves(graph, args)


def margin(graph: Graph, operator: str, args: Sequence[int], span: Span) -> int:
    """Add a node that is ≥ 0 exactly where a condition is true, for the solver to find its zero.

    The `args` of `and`, `or` and `not` are margins themselves.
    """
    if operator in ("and", "or"):
        return graph.call("min" if operator == "and" else "max", tuple(args), span)
    if operator == "not":
        excess = graph.add("neg", tuple(args), span)
    elif operator in ("==", "!=") or not _moves(graph, args):
        return step_margin(graph, compare(graph, operator, args[0], args[1], span), span)
    else:
        high, low = args if operator in (">", ">=") else reversed(args)
        excess = _difference(graph, high, low, span)
    if operator in (">=", "<="):
        return excess
    return graph.add("-", (excess, graph.number(SMALLEST, span)), span)


def step_margin(graph: Graph, number: int, span: Span) -> int:
    """Add the margin of a condition that only jumps. It keeps clear of 0, and so hides no other."""
    return graph.add("where", (number, graph.number(1, span), graph.number(-1, span)), span)


def _moves(graph: Graph, args: Sequence[int]) -> bool:
    return any(graph.nodes[arg].depends & (Depends.STATE | Depends.SLOPED) for arg in args)


def _difference(graph: Graph, left: int, right: int, span: Span) -> int:
    """Add `left - right`; as a `gap`, which is 0 for equal infinities, if both may be infinite."""
    is_safe = _is_finite(graph.nodes[left]) or _is_finite(graph.nodes[right])
    return graph.add("-" if is_safe else "gap", (left, right), span)


def _is_finite(node: Node) -> bool:
    """Tell a finite number, the time, the mode or a state."""
    if isinstance(node.data, View):
        is_variable = node.depends & (Depends.VARYING | Depends.MODE)
        return bool(is_variable) and not node.data.tensor.blocks
    return isinstance(node.data, float) and math.isfinite(node.data)
