"""Run the loop IR with NumPy, a whole loop at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from diffsl_lab.analysis.support import check_entries
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.kernels.ir import Access, Buffer, Loop, Store, counters

Array = np.typing.NDArray[Any]
Maths = Callable[..., FloatArray]
"""Applies a transcendental function, given by name, to arrays."""

_POINTS_AT_ONCE = 1 << 20


def _fma(a: Array, b: Array, c: Array) -> Array:
    """Add the product's rounding error too, by Dekker's splitting. Exact where the sum cancels."""
    a_high, b_high = (x * 134217729.0 - (x * 134217729.0 - x) for x in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    lost = (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low
    return np.asarray((product + c) + np.where(np.isfinite(lost), lost, 0.0))


_OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "copysign": np.copysign,
    "floor": np.floor,
    "ceil": np.ceil,
    "zmul": lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
    "fma": _fma,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "isnan": np.isnan,
    "or": np.logical_or,
    "select": np.where,
}


def numpy_functions(name: str, *args: FloatArray) -> FloatArray:
    """Apply NumPy's or SciPy's version of a transcendental function."""
    name = {"pow": "power", "sigmoid": "expit"}.get(name, name)
    function: Callable[..., FloatArray] | None = getattr(np, name, None)
    if function is None:
        from scipy import special

        function = getattr(special, name)
    return function(*args)


class Interpreter:
    """Runs loops on `memory`, where a buffer that is not there yet starts as zeros."""

    def __init__(
        self, maths: Maths = numpy_functions, memory: dict[Buffer, FloatArray] | None = None
    ) -> None:
        self._maths = maths
        self.memory = memory or {}

    def array(self, buffer: Buffer) -> FloatArray:
        if buffer.values is not None:
            return buffer.values
        if buffer not in self.memory:
            self.memory[buffer] = np.zeros(buffer.size)
        return self.memory[buffer]

    def run(self, loops: Iterable[Loop]) -> None:
        with np.errstate(all="ignore"):
            for loop in loops:
                nest = loop.nest
                if nest.points <= _POINTS_AT_ONCE or nest.bounds is not None:
                    self._run(loop, counters(nest), first=True)
                    continue
                # Too large for one pass: take a slice of the first dimension at a time.
                check_entries(nest.points // nest.extents[0])
                outer, *inner = counters(nest)
                step = max(1, _POINTS_AT_ONCE * len(outer) // nest.points)
                for low in range(0, len(outer), step):
                    self._run(loop, [outer[low : low + step], *inner], first=low == 0)

    def evaluate(self, loop: Loop, points: Sequence[IntArray]) -> list[Array]:
        """Return the value of each instruction at `points`."""
        values: list[Array] = []
        for op, args, data, _ in loop.body:
            operands = [values[arg] for arg in args]
            if isinstance(data, Access):
                values.append(self.array(data.buffer)[data.grid(points)])
            elif isinstance(data, Buffer):
                values.append(_interpolate(self.array(data), operands[0], slope=op == "slope"))
            elif data is not None:
                values.append(np.array(data))
            elif op in _OPERATIONS:
                values.append(_OPERATIONS[op](*operands))
            else:
                values.append(self._maths(op, *operands))
        return values

    def _run(self, loop: Loop, points: list[IntArray], first: bool) -> None:
        values = self.evaluate(loop, points)
        for store in loop.stores:
            places, value = _stored(loop, store, values[store.value], points)
            array = self.array(store.access.buffer)
            is_partial_sum = not first and loop.nest.kept == 0 and not store.each
            array[places] = array[places] + value if store.add or is_partial_sum else value


def _stored(
    loop: Loop, store: Store, value: Array, points: list[IntArray]
) -> tuple[IntArray, Array]:
    nest = loop.nest
    shape = np.broadcast_shapes(*(along.shape for along in points))
    value = np.broadcast_to(value, shape)
    if nest.sums and not store.each:
        if nest.bounds is None:
            value = value.sum(axis=tuple(range(nest.kept, len(shape))), keepdims=True)
        else:
            value, points = np.add.reduceat(value, nest.bounds[:-1]), [np.arange(nest.rows)]
    return np.broadcast_to(store.access.grid(points), value.shape), value


def _interpolate(table: FloatArray, q: Array, slope: bool) -> Array:
    knots, values = np.split(table[1:], 2)
    if len(knots) == 1:
        return np.zeros_like(q) if slope else np.where(np.isnan(q), q, values[0])
    left = np.clip(np.searchsorted(knots, q, "right") - 1, 0, len(knots) - 2)
    gradient = (values[left + 1] - values[left]) / (knots[left + 1] - knots[left])
    if slope:
        return np.where((q > knots[0]) & (q < knots[-1]), gradient, 0.0)
    inside = np.where(q == knots[left], values[left], values[left] + gradient * (q - knots[left]))
    return np.where(q <= knots[0], values[0], np.where(q >= knots[-1], values[-1], inside))
