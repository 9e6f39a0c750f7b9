"""Warnings about text that is legal, but seldom means what its writer thinks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from diffsl_lab.analysis.checked import Node
from diffsl_lab.analysis.dependencies import condition_places
from diffsl_lab.analysis.scope import Scope
from diffsl_lab.syntax import ast
from diffsl_lab.syntax.spelling import quoted

# A sum of squares or magnitudes of `w_i * x_i` is usual, but one of these is not.
_FOLLOW_A_DOT_PRODUCT = ("tanh", "sigmoid", "sqrt")
_ARITHMETIC = ("+", "-", "gap", "neg", "*", "/")


def warn_of_sum(
    nodes: Sequence[Node], value: int, summed: dict[int, tuple[str, int]], scope: Scope
) -> None:
    """Warn where the sum of `value` covers too much. `summed` has each axis's index and length."""
    for axis, (index, length) in summed.items():
        for node in _terms(nodes, value, axis, through_factors=True):
            if node.args and node.op not in _ARITHMETIC and _wraps_a_product(nodes, node, axis):
                scope.warn(
                    node.span,
                    f"the sum over `{index}` covers the whole block, so it is taken outside "
                    f"{scope.quote(node.span)}, of {length} such values",
                    "to sum first, name the product in a definition of its own; "
                    f"to keep this meaning, name the terms, with `{index}` in the header",
                )
                return
    for axis, (index, length) in summed.items():
        for node in _terms(nodes, value, axis, through_factors=False):
            if axis not in node.axes:
                scope.warn(
                    node.span,
                    f"{scope.quote(node.span)} is added {length} times, because "
                    f"the sum over `{index}` covers the whole block",
                    "name the product first, in a definition of its own, and add to that",
                )
                return


def _terms(nodes: Sequence[Node], root: int, axis: int, through_factors: bool) -> Iterator[Node]:
    """Yield what `root` adds up along `axis`, perhaps without the factors that lack that axis."""
    pending, seen = [root], {root}
    while pending:
        node = nodes[pending.pop()]
        along = [arg for arg in node.args if axis in nodes[arg].axes]
        if along and node.op in ("+", "-", "gap", "neg"):
            inner = list(node.args)
        elif through_factors and node.op in ("*", "/") and len(along) == 1:
            inner = along
        else:
            yield node
            continue
        pending.extend(arg for arg in inner if arg not in seen)
        seen.update(inner)


def _wraps_a_product(nodes: Sequence[Node], call: Node, axis: int) -> bool:
    """Tell whether `call` takes what looks like a matrix times a vector, or a dot product."""
    along = [arg for arg in call.args if axis in nodes[arg].axes]
    if len(along) != 1:
        return False
    for term in _terms(nodes, along[0], axis, through_factors=True):
        if term.op == "*" and axis in term.axes:
            left, right = (nodes[arg].axes for arg in term.args)
            if left != right or call.op in _FOLLOW_A_DOT_PRODUCT:
                return True
    return False


def warn_of_idle_mode(scope: Scope) -> None:
    """Warn where `N` is a value in a model that never changes it: it was meant as a population."""
    model = scope.model
    if "reset" in scope.declared or model.module.unread:
        return
    readers = (tensor for tensor in model.tensors if model.mode in tensor.uses)
    for block in (block for tensor in readers for block in tensor.blocks):
        for node in _subexpressions(block.syntax):
            if isinstance(node, ast.Reference) and node.key == "N":
                hint = "for a number of your own, define it above, as in `N { 1000 }`"
                if "`N`" in scope.declared:
                    hint = "the model's own name is in backticks: write it so here too"
                message = "`N` is the mode, which stays 0 in a model without `reset`"
                scope.warn(node.span, message, hint)
                return


def warn_of_misread_conditions(scope: Scope) -> None:
    """Warn where the 0 of a false comparison is read by its sign, and so counts as true."""
    named: set[str] = set()
    for definition in scope.model.module.definitions:
        found = []
        for block in definition.formulas:
            zero_if_false: set[ast.Expr | ast.Read] = set()
            for node in _subexpressions(block):
                if isinstance(node, ast.Call):
                    _check_conditions(node, zero_if_false, scope)
                if _is_zero_if_false(node, zero_if_false, named):
                    zero_if_false.add(node)
            found.append(block.value in zero_if_false)
            if found[-1] and definition.key == "stop" and not ast.is_condition(block.value):
                scope.warn(
                    block.value.span,
                    f"{scope.quote(block.value.span)} is 0 while its comparison is false, "
                    "and an entry of `stop` fires when it reaches 0",
                    "write the comparison as the whole entry, which fires when it becomes true",
                )
        if definition.key not in ("in", "u"):
            blocks = zip(definition.formulas, found, strict=True)
            named.update(block.label.key for block, is_one in blocks if is_one and block.label)
            if found and all(found):
                named.add(definition.key)


def _subexpressions(block: ast.Block) -> Iterator[ast.Expr]:
    return iter(()) if isinstance(block.value, ast.Read) else ast.postorder(block.value)


def _check_conditions(
    call: ast.Call, zero_if_false: set[ast.Expr | ast.Read], scope: Scope
) -> None:
    if call.function not in ("heaviside", "piecewise"):
        return
    for place in condition_places(call.function, len(call.args)):
        arg = call.args[place]
        if arg not in zero_if_false or (call.function == "piecewise" and ast.is_condition(arg)):
            continue
        written = scope.source.text[arg.span.start : arg.span.end]
        hint = "a comparison is 1 or 0 already: leave `heaviside` out"
        if call.function == "piecewise":
            hint = f"write the comparison here, or {quoted(f'{written} != 0')}"
        message = (
            f"{quoted(written)} is 0 where its comparison is false, "
            f"but `{call.function}` takes any number ≥ 0 as true"
        )
        scope.warn(arg.span, message, hint)


def _is_zero_if_false(node: ast.Expr, known: set[ast.Expr | ast.Read], named: set[str]) -> bool:
    """Tell whether a false comparison makes `node` 0, given the operands and names that it does."""
    if isinstance(node, ast.Reference):
        return node.key in named
    if not known:
        return ast.is_condition(node)
    found = [operand in known for operand in ast.operands(node)]
    match node:
        case ast.Negate() | ast.Binary("*"):
            return any(found)
        case ast.Binary("/" | "^"):
            return found[0]
        case ast.Binary("+") | ast.Call("min" | "max" | "abs"):
            return all(found)
        case ast.Binary("-", ast.Number(1)):
            return found[1]
        case ast.Call("piecewise"):
            return any(found[1::2]) or found[-1]
    return ast.is_condition(node)
