"""Which functions there are, what they are called, and their IR."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path

from diffsl_lab import jit
from diffsl_lab.codegen.maths import (
    angles,
    exponential,
    gaussian,
    hyperbolic,
    logarithmic,
    trigonometric,
)
from diffsl_lab.codegen.maths.builder import (
    ATTRIBUTES,
    ConstantTable,
    FunctionBody,
    Real,
    double_literal,
    spell,
)

WIDTHS = (1, 4)

# Each function's formula, and then one for the arguments that it does not `require`, if any.
_FUNCTIONS: dict[str, tuple[Callable[..., Real], ...]] = {
    "sin": (trigonometric.sin, trigonometric.far_sin),
    "cos": (trigonometric.cos, trigonometric.far_cos),
    "tan": (trigonometric.tan, trigonometric.far_tan),
    "exp": (exponential.exp, exponential.far_exp),
    "log": (logarithmic.log, logarithmic.rare_log),
    "log10": (logarithmic.log10, logarithmic.rare_log10),
    "sinh": (hyperbolic.sinh, hyperbolic.far_sinh),
    "cosh": (hyperbolic.cosh, hyperbolic.far_cosh),
    "tanh": (hyperbolic.tanh,),
    "arcsinh": (logarithmic.arcsinh, logarithmic.rare_arcsinh),
    "arccosh": (logarithmic.arccosh, logarithmic.rare_arccosh),
    "arcsin": (angles.arcsin,),
    "arccos": (angles.arccos,),
    "arctan": (angles.arctan,),
    "arctan2": (angles.arctan2,),
    "hypot": (angles.hypot,),
    "arctanh": (logarithmic.arctanh, logarithmic.rare_arctanh),
    "erf": (gaussian.erf,),
    "expm1": (hyperbolic.expm1, exponential.far_exp),
    "log1p": (logarithmic.log1p, logarithmic.rare_log1p),
    "sigmoid": (exponential.sigmoid, exponential.far_exp),  # Its rare cases are NaN and x ≈ -720.
    "pow": (logarithmic.power, logarithmic.rare_power),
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
    """Return IR that defines these (name, lanes), and needs no library."""
    wanted = set(calls)
    wanted |= {(name, 1) for name, _ in wanted}  # A vector form falls back on the scalar one.
    parts: dict[str, None] = {}
    for name, lanes in sorted(wanted):
        parts |= dict.fromkeys(_define(name, lanes, linkage))
    return "".join(f"{part}\n" for part in parts)


def _define(name: str, lanes: int, linkage: str) -> list[str]:
    """Return the function's definition, after the top-level entities that it refers to."""
    formula, *rare = _FUNCTIONS[name]
    fallback, parts = symbol(name, 1), []
    if rare and lanes == 1:
        fallback = f"rare_{fallback}"
        header = f"internal {_signature(fallback, 1, arity(name))} cold noinline"
        parts = _written(header, rare[0], FunctionBody(1, arity(name)), "")
    header = f"{linkage} {_signature(symbol(name, lanes), lanes, arity(name))}"
    return parts + _written(header, formula, FunctionBody(lanes, arity(name)), fallback)


def _written(
    header: str, formula: Callable[..., Real], f: FunctionBody, fallback: str
) -> list[str]:
    result = formula(*f.arguments)
    f.lines.append(f"  ret {f.real} {result.name}")
    if f.has_rare_cases:
        f.lines.append("rare:")
        result = f.call_on_lanes(fallback)
        f.lines.append(f"  ret {f.real} {result.name}")
    return [*map(_table_definition, f.tables), "\n".join([f"define {header} {{", *f.lines, "}"])]


def _signature(name: str, lanes: int, count: int) -> str:
    real = spell("double", lanes)
    parameters = ", ".join(f"{real} {parameter}" for parameter in ("%x", "%y")[:count])
    return f"{real} @{name}({parameters}) {ATTRIBUTES}"


@functools.cache
def _table_definition(table: ConstantTable) -> str:
    entries = [f"double {double_literal(entry)}" for row in table.rows() for entry in row]
    kind = f"[{len(entries)} x double]"
    return f"@{table.name} = private unnamed_addr constant {kind} [{', '.join(entries)}]"
