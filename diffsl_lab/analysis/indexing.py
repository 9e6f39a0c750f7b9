"""The integer arithmetic inside `[ ]`."""

from __future__ import annotations

from typing import NamedTuple

from diffsl_lab.analysis import pybamm
from diffsl_lab.analysis.checked import Rejected
from diffsl_lab.analysis.scope import Scope
from diffsl_lab.errors import Diagnostic
from diffsl_lab.syntax import ast

_MODES_THAT_FIX_THE_WIDTH = range(17)


class Selection(NamedTuple):
    width: int
    starts: dict[int, int]
    """The first position, for each mode in which it is valid."""
    errors: dict[int, Diagnostic]
    uses_mode: bool


def select(reference: ast.Reference, length: int, scope: Scope) -> Selection:
    """Work out which entries of an axis of `length` the brackets of `reference` pick."""
    bounds = [bound for bound in (reference.start, reference.stop) if bound is not None]
    if not any(isinstance(n, ast.Reference) for bound in bounds for n in ast.postorder(bound)):
        start, stop = _range(reference, 0)
        _check_width(reference, stop - start)
        _check_range(reference, start, stop, length)
        return Selection(stop - start, {0: start}, {}, uses_mode=False)
    if "N" in scope.declared:
        message = f"`N` in the index of `{reference.name}` is the mode, but the model defines `N`"
        raise Rejected(reference.span, message, "rename the model's own `N`")
    width = _width(reference)
    if width > length:
        _check_range(reference, 0, width, length)
    selection = Selection(width, {}, {}, uses_mode=True)
    for mode in scope.model.modes:
        try:
            start, stop = _range(reference, mode)
            if stop - start != width:
                raise _varying_width(reference)
            _check_range(reference, start, stop, length)
            selection.starts[mode] = start
        except Rejected as fault:
            message = f"with N = {mode}, {fault.message}"
            hint = pybamm.CUT_OFF_HINT if pybamm.is_experiment(scope.declared) else fault.hint
            selection.errors[mode] = scope.source.diagnostic(fault.span, message, hint)
    return selection


def _width(reference: ast.Reference) -> int:
    widths, faults = set(), []
    for mode in _MODES_THAT_FIX_THE_WIDTH:
        try:
            start, stop = _range(reference, mode)
            widths.add(stop - start)
        except Rejected as fault:
            faults.append(fault)
    if not widths:
        raise faults[0]
    if len(widths) > 1:
        raise _varying_width(reference)
    _check_width(reference, min(widths))
    return min(widths)


def _varying_width(reference: ast.Reference) -> Rejected:
    message = f"the width of this slice of `{reference.name}` changes with `N`"
    return Rejected(reference.span, message, "move both ends together, as in `[N:N + 2]`")


def _check_width(reference: ast.Reference, width: int) -> None:
    if width < 1:
        message = f"this slice of `{reference.name}` is empty"
        raise Rejected(reference.span, message, "`[m:n]` is the entries m to n - 1")


def _check_range(reference: ast.Reference, start: int, stop: int, length: int) -> None:
    if start < 0 or stop > length:
        what = f"position {start}" if reference.stop is None else f"slice {start}:{stop}"
        message = f"{what} is out of range for `{reference.name}`, which has length {length}"
        raise Rejected(reference.span, message, f"positions run from 0 to {length - 1}")


def _range(reference: ast.Reference, mode: int) -> tuple[int, int]:
    assert reference.start is not None
    try:
        start = _evaluate(reference.start, mode)
        return start, start + 1 if reference.stop is None else _evaluate(reference.stop, mode)
    except ZeroDivisionError:
        raise Rejected(reference.span, f"the index of `{reference.name}` divides by zero") from None
    except OverflowError:
        raise Rejected(reference.span, f"the index of `{reference.name}` is too large") from None


def _evaluate(root: ast.Expr, mode: int) -> int:
    stack: list[int] = []
    for node in ast.postorder(root):
        if isinstance(node, ast.Binary):
            right = stack.pop()
            stack.append(_apply(node.operator, stack.pop(), right))
        elif isinstance(node, ast.Negate):
            stack.append(-stack.pop())
        else:
            stack.append(int(node.value) if isinstance(node, ast.Number) else mode)
        if abs(stack[-1]) >= 2**63:
            raise OverflowError
    return stack.pop()


def _apply(operator: str, left: int, right: int) -> int:
    if operator in "+-":
        return left + right if operator == "+" else left - right
    if operator == "*":
        return left * right
    # As in C, and unlike Python, the quotient is truncated toward zero.
    quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    return quotient if operator == "/" else left - quotient * right
