"""Show the solver where a model jumps, bends, or may hide a pulse.

A jump is a *condition*, whose side the solver holds between the times at which it finds it to
change. A bend in time is a condition that nothing reads. A pulse is a term that the solver bounds.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from diffsl_lab.analysis.checked import CheckedBlock, Kink, KnotTable, Node, Tensor, View
from diffsl_lab.analysis.dependencies import Depends, combine, condition_places, is_switch
from diffsl_lab.errors import Span

_SIGMOIDS = ("tanh", "sigmoid", "erf", "arctan")
_EXPONENTIALS = ("exp", "expm1")
_BENDS = ("abs", "min", "max", "interp1d")
_STEEP = 10
_MOST_NODES_BOUNDED = 150


class KinkGraph(Protocol):
    """The nodes of a block."""

    nodes: list[Node]
    kinks: list[Kink]

    def add(
        self, op: str, args: tuple[int, ...], span: Span, data: float | KnotTable | None = None
    ) -> int: ...


def expose(
    expression: KinkGraph, op: str, args: tuple[int, ...], table: KnotTable | None, span: Span
) -> int:
    """Add a call, with its conditions. Return its node, or one that stands in for it."""
    add = expression.add
    depends = combine("+", tuple(expression.nodes[arg].depends for arg in args))
    if is_switch(depends) and op == "sign":
        sides = (args, (add("neg", args, span),))
        held = add("-", tuple(add("heaviside", side, span) for side in sides), span)
        return add("signed", (held, *args), span)  # That, unless the argument is NaN.
    if is_switch(depends) and op == "ceil":
        below = add("floor", (add("neg", args, span),), span)
        return add("-", (add("number", (), span, 0.0), below), span)
    if op not in _BENDS or depends & Depends.MOVING or not is_switch(depends):
        return add(op, args, span, table)
    # Both sides agree at a bend, so nothing is held. But a pulse with sloping sides is not missed.
    if table:
        condition = add("place", args, span, table)
    else:
        condition = args[0] if op == "abs" else add("-", args, span)
    call = add(op, args, span, table)
    expression.kinks.append(Kink(condition, call, table))
    return call


def is_kink(op: str, args: Sequence[Node]) -> bool:
    """Tell whether the derivative of a call by a state may jump."""
    is_rough = op in (*_BENDS, "sign", "ceil") or bool(condition_places(op, len(args)))
    return is_rough and any(arg.depends & Depends.STATE for arg in args)


def is_time_less_fixed(block: CheckedBlock, time: Tensor) -> bool:
    """Tell `t - T` and `T - t`, where T depends on inputs at most, and may be several terms."""
    node = block.nodes[-1]
    while node.op in ("+", "-", "gap"):
        changing = [arg for arg in node.args if block.nodes[arg].depends & ~Depends.PARAMS]
        if len(changing) != 1:
            return False
        node = block.nodes[changing[0]]
    return node.data == View(time, (), ())


def may_pulse(nodes: Sequence[Node], node: Node, is_constrained: bool) -> bool:
    """Tell whether a node can do, between two steps, what neither of them shows.

    Whatever curves in time can. States are resolved by the steps, so a term that they alone drive
    counts only if it has the shape of a pulse or a front. That spares most smooth models.
    """
    op, depends = node.op, node.depends
    given = nodes[node.args[-1]].depends if op == "/" else depends
    if depends & Depends.DUDT or not node.args:
        return False
    if given & Depends.SLOPED:
        if op == "*":  # Each product of waves is sharper than its factors.
            return all(_curves_in_time_alone(nodes[arg]) for arg in node.args)
        if op == "pow":
            base, power = (nodes[arg] for arg in node.args)
            return power.data not in (1, 2, 3, 4) or _curves_in_time_alone(base)
        is_bend = op in _BENDS and op != "abs" and bool(depends & Depends.MOVING)
        return is_bend or op in (*_SIGMOIDS, *_EXPONENTIALS, "sin", "cos", "/")
    if not given & Depends.MOVING:
        return False
    first, last = nodes[node.args[0]], nodes[node.args[-1]]
    if op in _EXPONENTIALS:
        return bool(first.depends & Depends.FOLDED)
    if given & Depends.MIXED:  # Networks and PDEs: bounds would cost many times what F does.
        return False
    if op in _SIGMOIDS:
        return bool(first.args)
    if op in ("min", "max"):
        return bool((first.depends | last.depends) & (Depends.FOLDED | Depends.CLAMPED))
    if op == "pow":
        exponent = last.data if isinstance(last.data, float) else math.inf
        is_sharp = exponent > 4 or (exponent < 0 and Depends.CENTRED in first.depends)
        return is_sharp and Depends.FOLDED in first.depends
    if op == "/":
        is_peak = Depends.FOLDED | Depends.CENTRED in given
        if Depends.CURVED in given:
            return is_peak or _is_steep_logistic(nodes, last)
        # A rate that saturates has a pole just beyond its limit. `positivity` guards a limit of
        # zero, but not through a constraint.
        is_at_zero = last.op == "+" and Depends.MOVING in first.depends
        return Depends.CENTRED in given & first.depends or (is_at_zero and is_constrained)
    return op == "interp1d" or (op in ("+", "-") and _is_tent(nodes, node))


def is_too_long_to_bound(root: Tensor) -> bool:
    """Tell a long function of sums of states, such as a battery's voltage. Its bounds would be
    wide, and cost more than all the rest of a step.
    """
    blocks = (block for tensor in root.upstream() for block in tensor.formulas)
    nodes = (node for block in blocks for node in block.nodes)
    kinds = Counter(node.depends for node in nodes)
    summed = sum(count for depends, count in kinds.items() if depends & Depends.SUMMED)
    return summed > _MOST_NODES_BOUNDED


def _curves_in_time_alone(node: Node) -> bool:
    return Depends.CURVED | Depends.SLOPED in node.depends and Depends.MOVING not in node.depends


def _is_steep_logistic(nodes: Sequence[Node], divisor: Node) -> bool:
    """Tell `1 + exp(gain * ...)`, unless its gain is a small number; or `1 + x^n` for a large n."""
    terms = [nodes[arg] for arg in divisor.args if divisor.op == "+"]
    gains = [_gain(nodes, nodes[term.args[0]]) for term in terms if term.op == "exp"]
    powers = (nodes[term.args[1]].data for term in terms if term.op == "pow")
    return any(abs(gain) >= _STEEP for gain in (*gains, *powers) if isinstance(gain, float))


def _is_tent(nodes: Sequence[Node], total: Node) -> bool:
    """Tell a sum of three bends at fixed places, which is the fewest that can return to level."""
    parts = [nodes[arg] for arg in total.args]
    terms = [nodes[arg] for part in parts if part.op in ("+", "-") for arg in part.args] + parts
    factors = [nodes[arg] for term in terms if term.op in ("*", "/") for arg in term.args] + terms
    return sum(node.op in _BENDS and Depends.CENTRED in node.depends for node in factors) >= 3


def _gain(nodes: Sequence[Node], node: Node) -> float:
    """Return the size of the factors round a node's core; infinite unless they are numbers."""
    gain = 1.0
    while node.op in ("neg", "*", "/"):
        core, *others = sorted(node.args, key=lambda arg: not nodes[arg].depends & Depends.MOVING)
        for factor in (nodes[other].data for other in others):
            if not isinstance(factor, float) or not factor:
                return math.inf
            gain *= abs(factor) if node.op == "*" else 1 / abs(factor)
        node = nodes[core]
    return gain
