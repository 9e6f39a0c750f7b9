"""Where a model jumps, bends, or may hide a pulse, as far as its form shows.

A jump is a *condition*, whose side the solver holds between the times at which it finds it to
change. A bend in time is a condition that nothing reads; `Graph.call` adds both kinds. A pulse is a
term that the solver bounds over each step.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from diffsl_lab.analysis.checked import CheckedBlock, Node, Tensor, View
from diffsl_lab.analysis.dependencies import Depends, condition_places, is_wave

_SIGMOIDS = ("tanh", "sigmoid", "erf", "arctan")
_EXPONENTIALS = ("exp", "expm1")
BENDS = ("abs", "min", "max", "interp1d")
_STEEP = 10
_MOST_NODES_BOUNDED = 150


def is_kink(op: str, args: Sequence[Node]) -> bool:
    """Tell whether the derivative of a call by a state may jump."""
    is_rough = op in (*BENDS, "sign", "ceil") or bool(condition_places(op, len(args)))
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
    if node.depends & Depends.DUDT or not node.args:
        return False
    # What makes a quotient sharp is its divisor.
    driver = nodes[node.args[-1]].depends if node.op == "/" else node.depends
    if driver & Depends.SLOPED:
        return _may_pulse_in_time(nodes, node)
    if not driver & Depends.MOVING:
        return False
    if node.op in _EXPONENTIALS:  # A Gaussian, and not a plain growth or decay.
        return bool(driver & Depends.FOLDED)
    if driver & Depends.MIXED:  # Networks and PDEs: bounds would cost many times what F does.
        return False
    if node.op == "/":
        return _is_sharp_quotient(nodes, node, is_constrained)
    return _is_sharp_in_states(nodes, node)


def _may_pulse_in_time(nodes: Sequence[Node], node: Node) -> bool:
    op, args = node.op, [nodes[arg] for arg in node.args]
    if op == "*":  # Each wave sharpens a product of waves, whatever states stand among them.
        return all(map(_has_wave, args))
    if op == "pow":
        return args[1].data not in (1, 2, 3, 4) or _has_wave(args[0])
    if op in ("min", "max", "interp1d"):  # A step ends on each bend in time alone.
        return bool(node.depends & Depends.MOVING)
    return op in (*_SIGMOIDS, *_EXPONENTIALS, "sin", "cos", "/")


def _has_wave(node: Node) -> bool:
    """Tell a wave, or a function of one's product with the states."""
    return is_wave(node.depends) or Depends.MODULATED in node.depends


def _is_sharp_in_states(nodes: Sequence[Node], node: Node) -> bool:
    op, first, last = node.op, nodes[node.args[0]], nodes[node.args[-1]]
    if op in _SIGMOIDS:  # That of a bare state has no gain to make it steep.
        return bool(first.args)
    if op in ("min", "max"):  # A tent, as `max(0, 1 - abs(x))`, or a clamp on both sides.
        return bool((first.depends | last.depends) & (Depends.FOLDED | Depends.CLAMPED))
    if op == "pow":  # A peak, as `sin(x)^50` or `(1 + (x - 5)^2)^-1`.
        exponent = last.data if isinstance(last.data, float) else math.inf
        is_sharp = exponent > 4 or (exponent < 0 and Depends.CENTRED in first.depends)
        return is_sharp and Depends.FOLDED in first.depends
    return op == "interp1d" or (op in ("+", "-") and _is_tent(nodes, node))


def _is_sharp_quotient(nodes: Sequence[Node], quotient: Node, is_constrained: bool) -> bool:
    dividend, divisor = (nodes[arg] for arg in quotient.args)
    if Depends.CURVED in divisor.depends:
        is_peak = Depends.FOLDED | Depends.CENTRED in divisor.depends  # 1 / (1 + (x - 5)^2)
        return is_peak or _is_steep_logistic(nodes, divisor)
    # A rate that saturates, as `(1 - x) / (1.001 - x)`, has a pole just beyond its limit. The
    # solver's `positivity` guards a limit of zero, as in `x / (K + x)`, unless under a constraint.
    is_at_zero = divisor.op == "+" and Depends.MOVING in dividend.depends
    return Depends.CENTRED in dividend.depends & divisor.depends or (is_at_zero and is_constrained)


def is_too_long_to_bound(root: Tensor) -> bool:
    """Tell a long function of sums of states, such as a battery's voltage. Its bounds would be
    wide, and cost more than all the rest of a step.
    """
    blocks = (block for tensor in root.upstream() for block in tensor.formulas)
    nodes = (node for block in blocks for node in block.nodes)
    kinds = Counter(node.depends for node in nodes)
    summed = sum(count for depends, count in kinds.items() if depends & Depends.SUMMED)
    return summed > _MOST_NODES_BOUNDED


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
    return sum(node.op in BENDS and Depends.CENTRED in node.depends for node in factors) >= 3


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
