"""The rules for the special tensors and the inputs."""

from __future__ import annotations

import numpy as np

from diffsl_lab.analysis.checked import SPECIAL_NAMES, Rejected, Tensor
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.names import entry_names
from diffsl_lab.analysis.patterns import block_keys
from diffsl_lab.analysis.scope import START, Scope
from diffsl_lab.analysis.support import EVERYWHERE, unravel
from diffsl_lab.errors import Span
from diffsl_lab.limits import MAX_ENTRIES
from diffsl_lab.phrases import abridged

_SOURCES = {
    Depends.DUDT: "`dudt`",
    Depends.STATE: "the states `u`",
    Depends.TIME: "the time `t`",
    Depends.MODE: "the mode `N`",
    Depends.PARAMS: "the inputs",
}
_FORBIDDEN = {
    "in": Depends.VARYING | Depends.MODE | Depends.PARAMS,
    "u": Depends.STATE | Depends.DUDT,
    "M": Depends.STATE,
    **dict.fromkeys(("F", "out", "stop", "reset"), Depends.DUDT),
}
_NEEDS = {"M": "dudt", "reset": "stop"}
_EXAMPLES = {"u": "u_i { x = 1 }", "F": "F_i { -x }"}


def check_inputs(scope: Scope) -> None:
    """Find the tensors that make up the parameter vector."""
    model = scope.model
    listed = model.module.inputs
    if tensor := model.special("in"):
        model.inputs.append(tensor)
        if listed and listed.names:
            message = "the inputs are given both as a list and as the tensor `in`"
            scope.report(Rejected(tensor.span, message, "remove the list"))
    if listed is None:
        return
    seen = set()
    for name in (identifier.key for identifier in listed.names):
        tensor, problem = model.special(name), None
        if name in SPECIAL_NAMES:
            problem = f"is reserved for {SPECIAL_NAMES[name]}"
        elif name in seen:
            problem = "is listed twice"
        elif tensor:
            model.inputs.append(tensor)
            _check_dependencies(tensor, Depends.VARYING | Depends.MODE, scope)
        elif name not in scope.broken:
            problem = "is a label, not a tensor" if name in model.defined else "is never defined"
        if problem:
            scope.report(Rejected(listed.span, f"the input `{name}` {problem}"))
        seen.add(name)


def check_roles(scope: Scope, complete: bool) -> None:
    """Check the special tensors. Unless the model must be `complete`, `u` and `F` may be absent."""
    model = scope.model
    defined = {each.key: each.header for each in reversed(model.module.definitions)}
    for name in ("u", "F"):
        if complete and name not in defined:
            message = f"the model has no `{name}`, {SPECIAL_NAMES[name]}"
            scope.report(Rejected(START, message, f"define it, as in `{_EXAMPLES[name]}`"))
    for name in SPECIAL_NAMES:
        tensor, needed = model.special(name), _NEEDS.get(name)
        if needed and name in defined and needed not in {*defined, *scope.broken}:
            hint = f"define `{needed}`, {SPECIAL_NAMES[needed]}"
            hint = _reserved(name) if tensor and not tensor.depends else hint
            message = f"`{name}` needs `{needed}`, which is not defined"
            scope.report(Rejected(defined[name], message, hint))
        elif tensor and name not in scope.broken:
            with scope.reporting(name, tensor.span):
                _check_role(tensor, scope)
    _warn_of_label_order(scope)


def _reserved(name: str) -> str:
    advice = "if you meant something else, rename it or put it in backticks"
    return f"`{name}` is reserved for {SPECIAL_NAMES[name]}; {advice}"


def _check_role(tensor: Tensor, scope: Scope) -> None:
    name, span = tensor.name, tensor.span
    if tensor.initial:
        _check_coverage(tensor.initial)
    _check_dependencies(tensor, _FORBIDDEN.get(name, Depends.NOTHING), scope)
    if name == "M" and tensor.depends & Depends.NONLINEAR_IN_DUDT:
        hint = (
            "`dudt` may be scaled and added, but not multiplied by itself, divided by or "
            "passed to a function"
        )
        raise Rejected(span, "`M` must be linear in `dudt`", hint)
    states = scope.model.special("u")
    if name in ("dudt", "M", "F", "reset") and states and states.size != tensor.size:
        names = abridged(entry_names(states, limit=8), states.size)
        hint = f"it needs one entry for each state: {names}"
        if not tensor.shape and not tensor.depends:
            hint = _reserved(name)
        elif not tensor.shape:
            hint += f"; for a vector, write `{name}_i`"
        if tensor.size < states.size and (line := _line_lacking_a_comma(tensor, scope)):
            hint += f"; is a comma missing before line {line}?"
        message = f"`{name}` has length {tensor.size}, but `u` has length {states.size}"
        raise Rejected(span, message, hint)


def _line_lacking_a_comma(tensor: Tensor, scope: Scope) -> int | None:
    """Return a line of `tensor` that the parser warned of, for going on from the one before."""
    end = tensor.blocks[-1].syntax.span.end if tensor.blocks else tensor.span.end
    lines = range(scope.source.line(tensor.span), scope.source.line(Span(end, end)) + 1)
    return next((w.line for w in scope.model.module.warnings if w.line in lines), None)


def _check_dependencies(tensor: Tensor, forbidden: Depends, scope: Scope) -> None:
    written = tensor.initial or tensor
    for flag, source in _SOURCES.items():
        if written.depends & forbidden & flag:
            used = next(span for other, span in written.uses.items() if other.depends & flag)
            message = (
                f"`{tensor.name}` may not depend on {source}, but does so through "
                f"{scope.quote(used)} on line {scope.source.line(used)}"
            )
            scope.report(Rejected(tensor.span, message))
            return


def _check_coverage(tensor: Tensor) -> None:
    """Reject the blocks of `in`, `u` or `dudt` unless they write each entry once."""
    if max(tensor.size, sum(block.size for block in tensor.blocks)) > MAX_ENTRIES:
        return  # Finding its pattern will say that it is too large.
    boxes = [(*block.start, *block.shape) for block in tensor.blocks]
    if boxes == [(entry, 1) for entry in range(len(boxes))]:
        return  # The usual case: one entry after another.
    keys = [block_keys(block, EVERYWHERE, tensor.shape) for block in tensor.blocks]
    writes = np.bincount(np.concatenate(keys), minlength=tensor.size)
    if len(wrong := np.flatnonzero(writes != 1)):
        entry = ", ".join(str(along[0]) for along in unravel(wrong[:1], tensor.shape))
        fault = "overlap at" if writes[wrong[0]] else "leave a gap at"
        message = f"the blocks of `{tensor.name}` {fault} entry {entry}"
        hint = "they must cover every entry exactly once"
        if tensor.name == "in" and len(tensor.shape) > 1:
            labels = [block.syntax.label.written for block in tensor.blocks if block.syntax.label]
            listed = ", ".join(labels if 0 < len(labels) <= 8 else ["W", "V"])
            hint += (
                "; for inputs of different shapes, define each as a tensor of its own, and start "
                f"the model with `in = [{listed}]`"
            )
        raise Rejected(tensor.span, message, hint)


def _warn_of_label_order(scope: Scope) -> None:
    """Warn of `F_i { dydt = ..., dxdt = ... }` for the states `x, y`."""
    states, rates = scope.model.special("u"), scope.model.special("F")
    if not states or not rates or not states.shape or not rates.shape:
        return
    for block in rates.blocks:
        label = block.syntax.label
        if label is None or not label.name.startswith("d"):
            continue
        name = label.name
        for state in (name[1:].removesuffix("dt"), name[1:]):
            symbol = scope.model.defined.get(state)
            if symbol and symbol.tensor is states and symbol.start != block.start:
                scope.warn(
                    label.span,
                    f"`{name}` is entry {block.start[0]} of `F`, but `{state}` is entry "
                    f"{symbol.start[0]} of `u`",
                    "entries of `F` belong to the states by position, whatever their labels",
                )
                return
