"""libSBML's expressions as formulas, with the model's functions written out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import pairwise
from typing import Any

from diffsl_lab.importing.sbml.formulas import (
    TIME,
    Apply,
    Formula,
    apply,
    choice,
    condition,
    derived,
    joined,
    parts,
    product,
    subscripted,
)
from diffsl_lab.importing.sbml.library import libsbml
from diffsl_lab.importing.sbml.refusals import Refusal
from diffsl_lab.phrases import counted

# Functions that call functions can double a formula at each level.
_MOST_PARTS_FROM_CALLS = 1_000_000

_LARGEST_FACTORIAL = 170
TABLES = {
    "factorial.of": [float(n) for n in range(_LARGEST_FACTORIAL + 1)],
    "factorial.is": [float(math.factorial(n)) for n in range(_LARGEST_FACTORIAL + 1)],
}
"""Constant vectors that formulas may name."""


def _factorial(n: Formula) -> Formula:
    if isinstance(n, float) and n in TABLES["factorial.of"]:
        return TABLES["factorial.is"][int(n)]
    tests = [apply(">=", n, 0.0), apply("<=", n, float(_LARGEST_FACTORIAL))]
    if not (isinstance(n, Apply) and n.op in ("floor", "ceil")):
        tests.append(apply("==", n, apply("floor", n)))
    lookup = apply("interp1d", *(subscripted(table, "k") for table in TABLES), n)
    return choice([(apply("and", *tests), lookup)], math.nan)


def _quotient(a: Formula, b: Formula) -> Formula:
    ratio = apply("/", a, b)
    return apply("*", apply("sign", ratio), apply("floor", apply("abs", ratio)))


def _remainder(a: Formula, b: Formula) -> Formula:
    return apply("*", apply("sign", a), apply("mod", apply("abs", a), apply("abs", b)))


def _logarithm(base: Formula, x: Formula) -> Formula:
    return apply("log10", x) if base == 10.0 else apply("/", apply("log", x), apply("log", base))


def _root(degree: Formula, x: Formula) -> Formula:
    return apply("sqrt", x) if degree == 2.0 else apply("^", x, apply("/", 1.0, degree))


def _minus(a: Formula, b: Formula | None = None) -> Formula:
    if b is None:
        return -a if isinstance(a, float) else apply("neg", a)
    return apply("+", a, apply("neg", b))


def _piecewise(*args: Formula) -> Formula:
    cases = zip(args[1::2], args[::2], strict=False)
    return choice(cases, args[-1] if len(args) % 2 else math.nan)


def _chain(op: str, *args: Formula) -> Formula:
    return joined("and", (apply(op, a, b) for a, b in pairwise(args)), 1.0)


def _logical(op: str, empty: float, *args: Formula) -> Formula:
    return joined(op, map(condition, args), empty)


def _folded(op: str, first: Formula, *rest: Formula) -> Formula:
    return reduce(partial(apply, op), rest, first)


def _exclusive(*args: Formula) -> Formula:
    return _folded("!=", *map(condition, args)) if args else 0.0


def _unary(op: str) -> Callable[[Formula], Formula]:
    return lambda x: apply(op, x)


def _reciprocal(op: str) -> Callable[[Formula], Formula]:
    return lambda x: apply("/", 1.0, apply(op, x))


def _of_reciprocal(op: str) -> Callable[[Formula], Formula]:
    return lambda x: apply(op, apply("/", 1.0, x))


def _by_type(rules: Mapping[str, Any]) -> dict[int, Any]:
    return {getattr(libsbml, f"AST_{name.upper()}"): rule for name, rule in rules.items()}


_CIRCULAR = {"csc": "sin", "sec": "cos", "cot": "tan"}
_RECIPROCALS = _CIRCULAR | {f"{name}h": f"{of}h" for name, of in _CIRCULAR.items()}
_RELATIONS = {"lt": "<", "leq": "<=", "gt": ">", "geq": ">=", "eq": "=="}
_RULES: dict[int, Callable[..., Formula]] = _by_type(
    {
        "name_time": lambda: TIME,
        "name_avogadro": lambda: 6.02214179e23,  # As SBML fixes it.
        "constant_e": lambda: math.e,
        "constant_pi": lambda: math.pi,
        "constant_true": lambda: 1.0,
        "constant_false": lambda: 0.0,
        "plus": lambda *args: joined("+", args, 0.0),
        "times": product,
        "minus": _minus,
        "divide": lambda a, b: apply("/", a, b),
        "power": lambda a, b: apply("^", a, b),
        "function_power": lambda a, b: apply("^", a, b),
        "function_root": lambda *args: _root(*args) if len(args) != 1 else _root(2.0, *args),
        "function_log": _logarithm,
        "function_ln": _unary("log"),
        "function_ceiling": _unary("ceil"),
        "function_factorial": _factorial,
        "function_quotient": _quotient,
        "function_rem": _remainder,
        "function_min": partial(_folded, "min"),
        "function_max": partial(_folded, "max"),
        "function_piecewise": _piecewise,
        **{f"function_{op}": _unary(op) for op in ("abs", "exp", "floor")},
        **{f"function_{op}": _unary(op) for op in _RECIPROCALS.values()},
        **{f"function_arc{op}": _unary(f"arc{op}") for op in _RECIPROCALS.values()},
        **{f"function_{op}": _reciprocal(of) for op, of in _RECIPROCALS.items()},
        **{f"function_arc{op}": _of_reciprocal(f"arc{of}") for op, of in _RECIPROCALS.items()},
        **{f"relational_{name}": partial(_chain, op) for name, op in _RELATIONS.items()},
        "relational_neq": lambda a, b: apply("!=", a, b),
        "logical_and": partial(_logical, "and", 1.0),
        "logical_or": partial(_logical, "or", 0.0),
        "logical_xor": _exclusive,
        "logical_not": lambda a: apply("not", condition(a)),
        "logical_implies": lambda a, b: apply("or", apply("not", condition(a)), condition(b)),
    }
)


def _rational(node: Any) -> Formula:
    return apply("/", float(node.getNumerator()), float(node.getDenominator()))


_NUMBERS: dict[int, Callable[[Any], Formula]] = _by_type(
    {
        "integer": lambda node: float(node.getInteger()),
        "real": lambda node: node.getReal(),
        "real_e": lambda node: _scientific(node.getMantissa(), node.getExponent()),
        "rational": _rational,
    }
)


def _scientific(mantissa: float, exponent: int) -> float:
    """Round once, where libSBML rounds the power of ten too."""
    digits, _, own = repr(mantissa).partition("e")
    return float(f"{digits}e{int(own or 0) + exponent}") if math.isfinite(mantissa) else mantissa


class MathReader:
    """`functions` holds libSBML's function definitions by id."""

    def __init__(self, functions: Mapping[str, Any] | None = None) -> None:
        self._functions = functions or {}
        self._calling: list[str] = []
        self._parts_from_calls = 0
        self._line = 0
        self.first_use: dict[str, int] = {}
        """The line on which each of the model's ids was first read."""

    def read(self, node: Any, line: int, local: Mapping[str, Formula] | None = None) -> Formula:
        """`local` gives the meaning of names that hide the model's own."""
        self._line = line
        return self._read(node, local or {})

    def _read(self, node: Any, local: Mapping[str, Formula]) -> Formula:
        kind = node.getType()
        if kind == libsbml.AST_NAME:
            return self._name(node.getName(), local)
        if kind in _NUMBERS:
            return _NUMBERS[kind](node)
        if kind == libsbml.AST_FUNCTION_DELAY:
            raise Refusal(self._line, "the function `delay` is not supported")
        args = [self._read(child, local) for child in _operands(node, kind)]
        if kind == libsbml.AST_FUNCTION:
            return self._call(node.getName(), args)
        if kind == libsbml.AST_FUNCTION_RATE_OF:
            return self._rate_of(args)
        if kind not in _RULES:
            raise Refusal(self._line, f"the function `{_called(node)}` is not supported")
        try:
            return _RULES[kind](*args)
        except TypeError:
            raise self._miscount(_called(node), len(args)) from None

    def _name(self, name: str, local: Mapping[str, Formula]) -> Formula:
        if name in local:
            return local[name]
        if self._calling:
            message = f"the function `{self._calling[-1]}` reads `{name}`, which is no argument"
            raise Refusal(self._line, message)
        self.first_use.setdefault(name, self._line)
        return name

    def _rate_of(self, args: list[Formula]) -> Formula:
        if len(args) != 1 or not isinstance(args[0], str) or args[0] == TIME:
            raise Refusal(self._line, "`rateOf` takes one id")
        return derived("rate", args[0])

    def _call(self, name: str, args: list[Formula]) -> Formula:
        function = self._functions.get(name)
        if function is None or function.getBody() is None:
            raise Refusal(self._line, f"the function `{name}` is not defined")
        if name in self._calling:
            raise Refusal(function.getLine(), f"the function `{name}` calls itself")
        if "sbml.org/annotations/distribution" in function.getAnnotationString():
            message = f"the function `{name}` draws random numbers, which is not supported"
            raise Refusal(function.getLine(), message)
        if function.getNumArguments() != len(args):
            raise self._miscount(name, len(args))
        bound = {function.getArgument(at).getName(): arg for at, arg in enumerate(args)}
        self._calling.append(name)
        body = self._read(function.getBody(), bound)
        self._calling.pop()
        for _ in parts(body):
            self._parts_from_calls += 1
            if self._parts_from_calls > _MOST_PARTS_FROM_CALLS:
                raise Refusal(self._line, f"the function `{name}` is too large when written out")
        return body

    def _miscount(self, name: str, count: int) -> Refusal:
        return Refusal(self._line, f"`{name}` cannot take {counted(count, 'argument')}")


def _operands(node: Any, kind: int) -> list[Any]:
    """Return the children of `node`. libSBML nests a long sum or product to the left: undo that."""
    later = []
    if kind in (libsbml.AST_PLUS, libsbml.AST_TIMES):
        while node.getNumChildren() == 2 and (first := node.getChild(0)).getType() == kind:
            later.append(node.getChild(1))
            node = first
    return [node.getChild(at) for at in range(node.getNumChildren())] + later[::-1]


def _called(node: Any) -> str:
    return str(node.getName() or node.getOperatorName() or "unknown")
