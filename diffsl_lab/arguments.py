"""Check what users pass, by name, before any of it reaches native code."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.limits import MAX_RESULT_ENTRIES
from diffsl_lab.phrases import abridged

DOUBLE = np.dtype(np.float64)


def reals(value: Any, name: str, *, copy: bool = True) -> FloatArray:
    """Return `value` as a contiguous array of doubles: a new one, unless it is only to be read."""
    if type(value) is np.ndarray and value.dtype == DOUBLE:
        return (
            value.copy()
            if copy or not (value.flags.c_contiguous and value.flags.aligned)
            else value
        )
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf" or (
            array.dtype.kind == "O" and not any(isinstance(x, str | None) for x in array.flat)
        ):
            is_masked = isinstance(value, np.ndarray) and hasattr(value, "mask")
            filled = np.ma.filled(value.astype(float), np.nan) if is_masked else array
            return np.array(filled, np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        pass
    if len(shown := repr(value)) > 60:
        shown = f"{shown[:60]}..."
    raise TypeError(f"{name} must hold real numbers, not {shown}")


def vector(value: Any, name: str, length: int, entries: str, *, copy: bool = True) -> FloatArray:
    """Return `value` as a vector of `length`, one for each of the model's `entries`."""
    array = reals(value, name, copy=copy)
    if array.shape == (length,):
        return array
    if array.ndim == 0 and length == 1:
        return array.reshape(1)
    given = f"length {len(array)}" if array.ndim == 1 else f"shape {array.shape}"
    raise ValueError(f"{name} has {given}, but the number of {entries} is {length}")


def number(value: Any, name: str, *, finite: bool = True) -> float:
    if type(value) is float and math.isfinite(value):
        return value
    if not isinstance(value, float) and not (type(value) is int and abs(value) < 2**63):
        array = reals(value, name)
        if array.ndim:
            raise TypeError(f"{name} must be one number, not an array of shape {array.shape}")
        value = float(array)
    if math.isnan(value) or (finite and math.isinf(value)):
        raise ValueError(f"{name} must be {'finite' if finite else 'a number'}, not {value}")
    return float(value)


def positive(value: Any, name: str, *, finite: bool = True) -> float:
    if type(value) is float and 0 < value < math.inf:
        return value
    checked = number(value, name, finite=finite)
    if checked <= 0:
        raise ValueError(f"{name} must be positive, not {checked:g}")
    return checked


def whole(value: Any, name: str, least: int) -> int:
    """Return `value` as an integer of at least `least`. A float such as 1e6 will do."""
    try:
        checked = operator.index(value)
    except TypeError:
        real = number(value, name)
        if not real.is_integer():
            raise ValueError(f"{name} must be a whole number, not {real}") from None
        checked = int(real)
    if not least <= checked < 2**62:
        raise ValueError(
            f"{name} must be {f'at least {least}' if checked < least else 'smaller'}, not {checked}"
        )
    return checked


def choice(value: Any, name: str, allowed: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}")


def output_times(value: Any, t0: float) -> FloatArray | float:
    """Return a final time, or output times that lead away from `t0` in one direction."""
    if isinstance(value, float | int) or (times := reals(value, "t")).ndim == 0:
        end = number(value, "t")
        _check_span(t0, end)
        return end
    if times.ndim > 1 or not len(times):
        raise ValueError(f"t must be a final time or a list of times, but has shape {times.shape}")
    first, last = times.item(0), times.item(-1)
    rises = times[1:] >= times[:-1]
    if t0 <= first and last - t0 < math.inf and b"\0" not in rises.tobytes():  # Quicker than all().
        return times
    if len(faults := np.flatnonzero(~np.isfinite(times))):
        raise ValueError(f"t must be finite, but t[{faults[0]}] is {times[faults[0]]}")
    _check_span(t0, last)
    steps = np.diff(times, prepend=t0) * (1 if last >= t0 else -1)
    if not len(faults := np.flatnonzero(steps < 0)):
        return times
    at = faults[0]
    if at == 0:
        raise ValueError(
            f"t must stay on one side of t0 = {t0:g}, but runs from {first:g} to {last:g}"
        )
    raise ValueError(
        f"t must be sorted, leading away from t0 = {t0:g}, "
        f"but t[{at}] = {times[at]:g} follows {times[at - 1]:g}"
    )


def _check_span(t0: float, end: float) -> None:
    if math.isinf(end - t0):
        raise ValueError(f"t = {end:g} is too far from t0 = {t0:g}")


def result_size(entries: int, remedy: str) -> None:
    if entries > MAX_RESULT_ENTRIES:
        raise ValueError(
            f"this would take {entries:,} numbers ({8e-9 * entries:,.0f} GB), "
            f"but the limit is {MAX_RESULT_ENTRIES:,}: {remedy}"
        )


def loss(given: Callable[[FloatArray], Any]) -> Callable[[FloatArray], tuple[float, FloatArray]]:
    """Return a loss function that checks what the user's returns."""
    if not callable(given):
        raise TypeError(f"loss must be a function of the outputs, not {type(given).__name__}")

    def checked(y: FloatArray) -> tuple[float, FloatArray]:
        result = given(y.copy())
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("loss must return a pair: its value, and its derivative by the outputs")
        slope = reals(result[1], "the derivative of the loss")
        if slope.shape != y.shape and not (len(y) == 1 and slope.shape == y.shape[1:]):
            raise ValueError(
                f"the derivative of the loss has shape {slope.shape}, but y has shape {y.shape}"
            )
        if not np.isfinite(slope).all():
            raise ValueError("the derivative of the loss is not finite")
        return number(result[0], "the value of the loss"), slope.reshape(y.shape)

    return checked


def unknown_name(name: Any, kind: str, known: Iterable[str]) -> str:
    """Say that there is no `kind` called `name`, and what there is."""
    names = list(known)
    message = f"there is no {kind} {name!r}"
    lowered = {known.lower(): known for known in names[:10_000]}
    if near := get_close_matches(str(name).lower(), lowered, n=1):
        return f"{message}: did you mean {lowered[near[0]]!r}?"
    if not names:
        return f"{message}: the model has none"
    return f"{message}: choose from {abridged(names[:12], len(names))}"
