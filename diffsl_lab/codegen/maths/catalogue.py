"""Which functions there are, what they are called, and their IR."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path

from diffsl_lab import jit
from diffsl_lab.codegen.maths import exponential, hyperbolic, logarithmic, trigonometric
from diffsl_lab.codegen.maths.builder import (
    ATTRIBUTES,
    ConstantTable,
    FunctionBody,
    Real,
    double_literal,
    spell,
)

WIDTHS = (1, 4)

# Each function's name in the C library, and our formula. Without a formula, the C library does it
# all; with one, only the cases that the formula does not `require`.
_FUNCTIONS: dict[str, tuple[str, Callable[..., Real] | None]] = {
    "sin": ("sin", trigonometric.sin),
    "cos": ("cos", trigonometric.cos),
    "tan": ("tan", None),
    "exp": ("exp", exponential.exp),
    "log": ("log", logarithmic.log),
    "log10": ("log10", logarithmic.log10),
    "sinh": ("sinh", hyperbolic.sinh),
    "cosh": ("cosh", hyperbolic.cosh),
    "tanh": ("tanh", hyperbolic.tanh),
    "arcsinh": ("asinh", logarithmic.arcsinh),
    "arccosh": ("acosh", logarithmic.arccosh),
    "arcsin": ("asin", None),
    "arccos": ("acos", None),
    "arctan": ("atan", None),
    "arctan2": ("atan2", None),
    "hypot": ("hypot", None),
    "arctanh": ("atanh", logarithmic.arctanh),
    "erf": ("erf", None),
    "expm1": ("expm1", hyperbolic.expm1),
    "log1p": ("log1p", logarithmic.log1p),
    "sigmoid": ("exp", exponential.sigmoid),  # Its rare cases are NaN and x ≈ -720.
    "pow": ("pow", logarithmic.power),
}
NAMES = tuple(_FUNCTIONS)


def arity(name: str) -> int:
    """Return how many arguments a function takes."""
    return 2 if name in ("pow", "arctan2", "hypot") else 1


def symbol(name: str, lanes: int) -> str:
    """Return the function's name in IR, without the `@`."""
    if name not in _FUNCTIONS:
        raise ValueError(f"there is no function {name!r}")
    return f"{name}_x{lanes}_{revision()}"


@functools.cache
def revision() -> str:
    """Identify these formulas, so that cached code never outlives a change to them."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return jit.digest(*(path.read_bytes() for path in sources))[:8]


def declaration(name: str, lanes: int) -> str:
    """Return the line of IR that lets a module call the function."""
    return f"declare {_signature(symbol(name, lanes), lanes, arity(name))}"


def definitions(calls: Iterable[tuple[str, int]], linkage: str = "internal") -> str:
    """Return IR that defines these (name, lanes), and calls nothing but the C library."""
    wanted = set(calls)
    wanted |= {(name, 1) for name, _ in wanted}  # A vector form falls back on the scalar one.
    parts: dict[str, None] = {}
    for name, lanes in sorted(wanted):
        parts |= dict.fromkeys(_define(name, lanes, linkage))
    return "".join(f"{part}\n" for part in parts)


def _define(name: str, lanes: int, linkage: str) -> list[str]:
    """Return the function's definition, after the top-level entities that it refers to."""
    header = f"define {linkage} {_signature(symbol(name, lanes), lanes, arity(name))} {{"
    c_name, formula = _FUNCTIONS[name]
    fallback = c_name if lanes == 1 else symbol(name, 1)
    f = FunctionBody(lanes, arity(name))
    result = formula(*f.arguments) if formula else f.call_on_lanes(fallback)
    f.lines.append(f"  ret {f.real} {result.name}")
    if f.has_rare_cases:
        f.lines.append("rare:")
        result = f.call_on_lanes(fallback)
        f.lines.append(f"  ret {f.real} {result.name}")
    return [
        f"declare {_signature(c_name, 1, arity(name))}",
        *map(_table_definition, f.tables),
        "\n".join([header, *f.lines, "}"]),
    ]


def _signature(name: str, lanes: int, count: int) -> str:
    real = spell("double", lanes)
    parameters = ", ".join(f"{real} {parameter}" for parameter in ("%x", "%y")[:count])
    return f"{real} @{name}({parameters}) {ATTRIBUTES}"


@functools.cache
def _table_definition(table: ConstantTable) -> str:
    entries = [f"double {double_literal(entry)}" for row in table.rows() for entry in row]
    kind = f"[{len(entries)} x double]"
    return f"@{table.name} = private unnamed_addr constant {kind} [{', '.join(entries)}]"
