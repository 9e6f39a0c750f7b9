"""Scalar formulas as plain data, and their text in DiffSL."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from diffsl_lab.syntax.ast import COMPARISONS


class Apply(NamedTuple):
    """One of DiffSL's operators or functions. A binary operator takes any number of operands."""

    op: str
    args: tuple[Formula, ...]


Formula: TypeAlias = float | str | Apply
"""A string is a name."""

# No SBML id looks like these, or like the names that `derived` makes.
TIME = "<time>"
MODE = "<mode>"

_LEVELS = (("or",), ("and",), ("not",), COMPARISONS, ("+", "neg"), ("*", "/"), ("^",))
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS) for op in ops}
_ATOM = len(_LEVELS)
_PREDEFINED = {TIME: "t", MODE: "N"}


def apply(op: str, *args: Formula) -> Apply:
    return Apply(op, args)


def subscripted(name: str, indices: str) -> Apply:
    return apply(f"_{indices}", name)


def derived(role: str, name: str) -> str:
    """Name something that belongs to `name`, such as its amount or its initial value."""
    return f"{role}({name})"


def joined(op: str, operands: Iterable[Formula], empty: float) -> Formula:
    """Return a sum, a product, a conjunction or a disjunction."""
    args = tuple(operands)
    return Apply(op, args) if len(args) > 1 else args[0] if args else empty


def product(*factors: Formula) -> Formula:
    return joined("*", (factor for factor in factors if factor != 1.0), 1.0)


def choice(cases: Iterable[tuple[Formula, Formula]], otherwise: Formula) -> Formula:
    """Return the value of the first case whose condition holds."""
    args = [part for test, value in cases for part in (condition(test), value)]
    return apply("piecewise", *args, otherwise) if args else otherwise


def condition(formula: Formula) -> Formula:
    """Return `formula` as a truth value: in SBML a number is true unless it is 0."""
    if isinstance(formula, Apply) and formula.op in (*COMPARISONS, "and", "or", "not"):
        return formula
    return apply("!=", formula, 0.0)


def parts(formula: Formula) -> Iterator[Formula]:
    """Yield `formula` and all that is inside it, from the left."""
    pending = [formula]
    while pending:
        yield (part := pending.pop())
        if isinstance(part, Apply):
            pending += reversed(part.args)


def names(formula: Formula) -> list[str]:
    """Return the names in `formula`, as often as they occur."""
    return [part for part in parts(formula) if isinstance(part, str)]


def substitute(formula: Formula, value: Callable[[str], Formula]) -> Formula:
    if isinstance(formula, Apply):
        return Apply(formula.op, tuple(substitute(arg, value) for arg in formula.args))
    return value(formula) if isinstance(formula, str) else formula


def reach(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """Return `starts` and every name to which `neighbours` leads from them."""
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


def as_text(formula: Formula, name: Callable[[str], str]) -> str:
    """Return `formula` as DiffSL. `name` spells a name."""
    return _text(formula, name, 0)


def _text(formula: Formula, name: Callable[[str], str], least: int) -> str:
    """Add brackets if `formula` binds less tightly than `least`."""
    if isinstance(formula, str):
        return _PREDEFINED.get(formula) or name(formula)
    if isinstance(formula, Apply):
        text, precedence = _operation(formula, name), _PRECEDENCE.get(formula.op, _ATOM)
    elif math.isnan(formula):
        text, precedence = "0 / 0", _PRECEDENCE["/"]
    else:
        text = "pi" if formula == math.pi else repr(formula).removesuffix(".0")
        precedence = _PRECEDENCE["*"] if text[0] == "-" else _ATOM
    return text if precedence >= least else f"({text})"


def _operation(formula: Apply, name: Callable[[str], str]) -> str:
    op, args = formula
    if op.startswith("_"):
        return _text(args[0], name, 0) + op
    if op not in _PRECEDENCE:
        return f"{op}({', '.join(_text(arg, name, 0) for arg in args)})"
    own = _PRECEDENCE[op]
    if op in ("neg", "not"):
        return ("-" if op == "neg" else "not ") + _text(args[0], name, _PRECEDENCE["*"])
    if op == "^":
        return "^".join(_text(arg, name, _ATOM) for arg in args)
    pieces = [_text(args[0], name, own + 1 if op in COMPARISONS else own)]  # Those form no chains.
    for arg in args[1:]:
        if op == "+" and isinstance(arg, Apply) and arg.op == "neg":
            pieces += "-", _text(arg.args[0], name, own + 1)
        else:
            pieces += op, _text(arg, name, own + 1)
    return " ".join(pieces)
