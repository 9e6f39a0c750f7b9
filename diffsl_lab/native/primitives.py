"""The built-in functions of native code, as CPython runs them. `intrinsics` gives their IR."""

from __future__ import annotations

import math
import struct
import threading
import time
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from diffsl_lab.native.lanes import Lanes, lane_values
from diffsl_lab.native.memory import Ints

Number = TypeVar("Number", float, Lanes)

_ATOMIC = threading.Lock()


def _each(function: Callable[..., float], *arguments: Lanes | float) -> Any:
    if any(isinstance(argument, Lanes) for argument in arguments):
        return Lanes(list(map(function, *map(lane_values, arguments))))
    return np.float64(function(*arguments))


def _fused(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c  # The latter has the right sign of zero.
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def fma(a: Number | float, b: Number | float, c: Number) -> Number:
    """Return `a * b + c`, rounded once."""
    return _each(_fused, a, b, c)  # type: ignore[no-any-return]


def sqrt(x: Number) -> Number:
    return _each(np.sqrt, x)  # type: ignore[no-any-return]


def larger(a: Number, b: Number | float) -> Number:
    """Return `max(a, b)` in each lane."""
    return _each(max, a, b)  # type: ignore[no-any-return]


def smaller(a: Number, b: Number | float) -> Number:
    """Return `min(a, b)` in each lane."""
    return _each(min, a, b)  # type: ignore[no-any-return]


def splat(x: float) -> Lanes:
    return Lanes(x)


def total(v: Lanes) -> float:
    return (v[0] + v[2]) + (v[1] + v[3])


def isfinite(x: float) -> bool:
    return math.isfinite(x)


def isnan(x: float) -> bool:
    return math.isnan(x)


def floor(x: float) -> float:
    return np.float64(np.floor(x))


def copysign(x: float, sign: float) -> float:
    return np.float64(math.copysign(x, sign))


def float_to_bits(x: float) -> int:
    return int(struct.unpack("q", struct.pack("d", x))[0])


def bits_to_float(bits: int) -> float:
    return np.float64(struct.unpack("d", struct.pack("Q", bits % 2**64))[0])


def atomic_load(words: Ints, position: int) -> int:
    """Read a word. This and the other atomics are sequentially consistent."""
    return words[position]


def atomic_store(words: Ints, position: int, value: int) -> None:
    with _ATOMIC:
        words[position] = value


def atomic_add(words: Ints, position: int, amount: int) -> int:
    """Add to a word and return its value from before."""
    with _ATOMIC:
        before = words[position]
        words[position] = before + amount
    return before


def atomic_compare_exchange(words: Ints, position: int, expected: int, value: int) -> bool:
    """Write `value` if the word equals `expected`, and say whether it did."""
    with _ATOMIC:
        if matched := words[position] == expected:
            words[position] = value
    return matched


def spin_hint() -> None:
    """Tell the processor that this is a waiting loop."""


def thread_yield() -> None:
    """Offer the core to another thread."""
    time.sleep(0)
