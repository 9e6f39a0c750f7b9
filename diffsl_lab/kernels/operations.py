"""The language's operators and functions, in the operations of the loop IR.

Whatever picks one of its arguments becomes a `select`, so its derivative needs no rule of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from diffsl_lab.analysis.breakpoints import COUNTER_BITS
from diffsl_lab.kernels.builder import Value


def _piecewise(*args: Value) -> Value:
    result = args[-1]
    for condition, value in reversed(list(zip(args[:-1:2], args[1::2], strict=True))):
        result = (condition >= 0).select(value, result)
    return result


def _square(x: Value) -> Value:
    return x * x


# Each is within 2 ulp, and has the special values of `pow`.
_POWERS: dict[float, Callable[[Value], Value]] = {
    -1: lambda x: 1 / x,
    0: lambda x: x.builder.const(1),
    0.5: lambda x: x.call("eq", -math.inf).select(math.inf, x.call("sqrt") + 0),
    1: lambda x: x,
    2: _square,
    3: lambda x: x * x * x,
    4: lambda x: _square(x * x),
}


def _power(x: Value, y: Value) -> Value:
    exponent = y.instr.data
    if isinstance(exponent, float) and exponent in _POWERS:
        return _POWERS[exponent](x)
    return x.call("pow", y)


_EXPANSIONS: dict[str, Callable[..., Value]] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "heaviside": lambda x: (x >= 0).select(1, 0),
    "min": lambda a, b: ((a < b) | b.call("isnan")).select(a, b),
    "max": lambda a, b: ((a < b) | a.call("isnan")).select(b, a),
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x.call("isnan").select(math.nan, 0))),
    "piecewise": _piecewise,
    "choose": lambda mode, wanted, x: mode.call("eq", wanted).select(x, 0),
    "kept": lambda x: x,
    "signed": lambda held, x: x.call("isnan").select(math.nan, held),
    "counted": lambda whole, x: (
        (x.call("abs") < 2 ** (COUNTER_BITS - 1)).select(whole, x).call("floor")
    ),
    "pow": _power,
}


def apply(op: str, args: list[Value]) -> Value:
    """Return the value of the language's `op` on `args`."""
    return _EXPANSIONS[op](*args) if op in _EXPANSIONS else args[0].call(op, *args[1:])
