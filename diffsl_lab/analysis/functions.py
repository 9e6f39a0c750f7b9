"""The language's functions, and how each is called."""

from __future__ import annotations

import re
from difflib import get_close_matches

from diffsl_lab.analysis.checked import Rejected
from diffsl_lab.phrases import counted
from diffsl_lab.syntax import ast

_UNARY = (
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    *("exp", "expm1", "log", "log10", "log1p", "sqrt", "erf", "sigmoid"),
    *("abs", "heaviside", "floor", "ceil", "sign"),
)
SIGNATURES = {
    **{name: f"{name}(x)" for name in _UNARY},
    **{name: f"{name}(a, b)" for name in ("min", "max", "copysign", "mod", "hypot")},
    "atan2": "atan2(y, x)",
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
    **dict.fromkeys(("fmod", "rem", "remainder"), "mod"),
    "arctan2": "atan2",
    "ln": "log",
    "power": "pow",
    "fabs": "abs",
    "expit": "sigmoid",
}
_RANDOM = re.compile(
    r"rand(n|om|int)?|(white)?noise|normal|normrnd|[rg]auss(ian)?|r?unif(orm)?|rnorm|wiener|brownian|d?W",
    re.IGNORECASE,
)
_DELAYS = ("delay", "lag", "past")


def check_call(call: ast.Call, names_a_tensor: bool, names_a_state: bool) -> None:
    """Reject an unknown function, or the wrong number of arguments."""
    name, count = call.function, len(call.args)
    if name not in SIGNATURES:
        _reject_unsupported(call, names_a_tensor, names_a_state)
        raise Rejected(call.span, f"there is no function `{name}`", _hint(name, names_a_tensor))
    wanted = SIGNATURES[name].count(",") + 1
    if name == "piecewise":
        if count >= 3 and count % 2:
            return
        takes = "an odd number of arguments, at least 3"
    elif count == wanted or ast.is_reduction(call):
        return
    else:
        takes = counted(wanted, "argument")
    raise Rejected(call.span, f"`{name}` takes {takes}, not {count}", f"write `{SIGNATURES[name]}`")


def _reject_unsupported(call: ast.Call, names_a_tensor: bool, names_a_state: bool) -> None:
    """Explain a call that belongs to a kind of equation that we do not solve."""
    name = call.function
    is_of_time = len(call.args) == 1 and _is_time(call.args[0])
    if names_a_tensor and is_of_time:
        raise Rejected(call.span, f"`{name}` is a value, not a function", f"write `{name}` alone")
    is_shifted = len(call.args) == 1 and any(map(_is_time, ast.postorder(call.args[0])))
    if (names_a_state and is_shifted) or (name in _DELAYS and not names_a_tensor):
        raise Rejected(
            call.span,
            "delays are not supported: a model sees its states only at the present time",
            "a chain of n states, each with the rate `n / tau * (previous - own)`, approximates "
            "a delay of `tau`"
            + ("; for a product, put `*` before the bracket" if is_shifted else ""),
        )
    if _RANDOM.fullmatch(name) and not names_a_tensor:
        raise Rejected(
            call.span,
            f"there is no function `{name}`: noise and stochastic equations are not supported",
            "draw the numbers in Python, and give them as inputs, or as a table for `interp1d`",
        )


def _is_time(node: ast.Expr) -> bool:
    return isinstance(node, ast.Reference) and node.key == "t"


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
