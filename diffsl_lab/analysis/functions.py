"""The language's functions, and how each is called."""

from __future__ import annotations

from difflib import get_close_matches

from diffsl_lab.analysis.checked import Rejected
from diffsl_lab.syntax import ast

_UNARY = (
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    *("exp", "expm1", "log", "log10", "log1p", "sqrt", "erf", "sigmoid"),
    *("abs", "heaviside", "floor", "ceil", "sign"),
)
SIGNATURES = {
    **{name: f"{name}(x)" for name in _UNARY},
    **{name: f"{name}(a, b)" for name in ("min", "max", "copysign")},
    "pow": "pow(x, y)",
    "interp1d": "interp1d(X_k, Y_k, q)",
    "piecewise": "piecewise(c1, v1, ..., otherwise)",
}
_OTHER_SPELLINGS = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("step", "H"), "heaviside"),
    **dict.fromkeys(("if", "ifelse", "where"), "piecewise"),
    **dict.fromkeys(("minimum", "fmin"), "min"),
    **dict.fromkeys(("maximum", "fmax"), "max"),
    "ln": "log",
    "power": "pow",
    "fabs": "abs",
    "expit": "sigmoid",
}


def check_call(call: ast.Call, names_a_tensor: bool) -> None:
    """Reject an unknown function, or the wrong number of arguments."""
    name, count = call.function, len(call.args)
    if name not in SIGNATURES:
        raise Rejected(call.span, f"there is no function `{name}`", _hint(name, names_a_tensor))
    wanted = SIGNATURES[name].count(",") + 1
    if name == "piecewise":
        if count >= 3 and count % 2:
            return
        takes = "an odd number of arguments, at least 3"
    elif count == wanted:
        return
    else:
        takes = f"{wanted} argument{'s' * (wanted > 1)}"
    raise Rejected(call.span, f"`{name}` takes {takes}, not {count}", f"write `{SIGNATURES[name]}`")


def _hint(name: str, names_a_tensor: bool) -> str:
    if names_a_tensor:
        return f"`{name}` is a value: put `*` or a comma after it, or index it as `{name}[0]`"
    if name == "sum":
        return "an index that is not in the header is summed: `total { x_i }`"
    if name in _OTHER_SPELLINGS:
        return f"write `{_OTHER_SPELLINGS[name]}`"
    if near := get_close_matches(name.lower(), SIGNATURES, n=1, cutoff=0.7):
        return f"did you mean `{near[0]}`?"
    return f"the functions are {', '.join(sorted(SIGNATURES))}"
