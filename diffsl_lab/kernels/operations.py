"""The language's operators and functions, in the operations of the loop IR.

Whatever picks one of its arguments becomes a `select`, so its derivative needs no rule of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from diffsl_lab.kernels.builder import Value


def _piecewise(*args: Value) -> Value:
    result = args[-1]
    for condition, value in reversed(list(zip(args[:-1:2], args[1::2], strict=True))):
        result = (condition >= 0).select(value, result)
    return result


def _square(x: Value) -> Value:
    return x * x


# Each is within 2 ulp, and has the special values of `pow`.
POWERS: dict[float, Callable[[Value], Value]] = {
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
    if isinstance(exponent, float) and exponent in POWERS:
        return POWERS[exponent](x)
    return x.call("pow", y)


def _gap(a: Value, b: Value) -> Value:
    """Return a - b, which here is 0 also for equal infinities."""
    difference = a - b
    return difference.call("isnan").select(a.call("eq", b).select(0, difference), difference)


def _quotient(a: Value, b: Value) -> Value:
    """Return a / b, but just below a whole number that it reaches only by rounding."""
    near = a / b
    is_short = (-b).call("fma", near, a) * b.builder.emit("copysign", 1, b) < 0
    below = near - (near.call("abs") * 2**-53 * 1.01 + math.ulp(0.0))
    return near.call("eq", near.call("floor")).select(is_short.select(below, near), near)


def _unwrapped(angle: Value, side: Value, x: Value) -> Value:
    """Carry `angle` on beyond ±π while `side`, the sign of y, is held."""
    has_wrapped = (x < 0).select(angle * side, 0) < 0
    return has_wrapped.select(angle + side * math.tau, angle)


def _hat(q: Value, height: Value, left: Value, peak: Value, right: Value) -> Value:
    """Return a point's share of an `interp1d`. At an end of the table, it stays level."""
    rising = (q < left).select(0, height * ((q - left) / (peak - left)))
    falling = (q >= right).select(0, height * ((right - q) / (right - peak)))
    return (q < peak).select(
        left.call("eq", peak).select(height, rising),
        right.call("eq", peak).select(height, falling),
    )


_EXPANSIONS: dict[str, Callable[..., Value]] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "heaviside": lambda x: (x >= 0).select(1, 0),
    "negative": lambda x: (x < 0).select(1, 0),
    "where": lambda truth, a, b: truth.call("eq", 0).select(b, a),
    "gap": _gap,
    "quotient": _quotient,
    "remainder": lambda a, b, whole: whole.call("eq", 0).select(a, (-b).call("fma", whole, a)),
    "unwrapped": _unwrapped,
    "hat": _hat,
    "min": lambda a, b: ((a < b) | b.call("isnan")).select(a, b),
    "max": lambda a, b: ((a < b) | a.call("isnan")).select(b, a),
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x.call("isnan").select(math.nan, 0))),
    "piecewise": _piecewise,
    "choose": lambda mode, wanted, x: mode.call("eq", wanted).select(x, 0),
    "signed": lambda held, x: x.call("isnan").select(math.nan, held),
    "pow": _power,
}


def apply(op: str, args: list[Value]) -> Value:
    """Return the value of the language's `op` on `args`."""
    return _EXPANSIONS[op](*args) if op in _EXPANSIONS else args[0].call(op, *args[1:])
