"""Bound what a loop stores while its loads range over intervals.

This is interval arithmetic (Moore 1966, "Interval Analysis"), without directed rounding: the solver
uses bounds to decide where to look, never as a proof. A bound that is NaN says nothing.

Intervals alone are far too wide where two operands move together, as in `t * t - 2 * c * t`. But
all values here follow one path, in time. So each also has a *chord*, and where two meet, the
result is narrowed to what its own chord allows. Chords that nothing reads are left out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from diffsl_lab.kernels.builder import Builder, Value
from diffsl_lab.kernels.ir import (
    LANES,
    MASK_OPS,
    Access,
    Buffer,
    Instr,
    Loop,
    X,
    Y,
    make_loop,
    without_dead_stores,
)
from diffsl_lab.kernels.partials import PARTIALS
from diffsl_lab.kernels.shaping import copy, fill

PARTS = ("low", "high", "first", "last", "bow")
"""What is kept of each buffer that ranges: its `Interval`, and then its `Chord`."""
_JUMPING = (*MASK_OPS, "floor", "ceil", "copysign", "arctan2", "interp")


class Interval(NamedTuple):
    """A mask is bounded as the number 0 or 1."""

    low: Value
    high: Value

    @property
    def is_point(self) -> bool:
        return self.low.position == self.high.position

    @property
    def ends(self) -> tuple[Value, ...]:
        return (self.low,) if self.is_point else self

    def if_holds_zero(self, chosen: Value | float, otherwise: Value) -> Value:
        return ((self.low > 0) | (self.high < 0)).select(otherwise, chosen)


class Chord(NamedTuple):
    """At the share s of the path, a value is within 4 s (1 - s) `bow` of the line from `first` to
    `last`.
    """

    first: Value
    last: Value
    bow: Value

    def narrow(self, bounds: Interval) -> Interval:
        excess = _larger(self.bow - (self.last - self.first).call("abs") * 0.25, self.bow * 0)
        low, high = _hull([self.first, self.last])
        low, high = low - excess, high + excess
        return Interval(
            (low > bounds.low).select(low, bounds.low),
            (high < bounds.high).select(high, bounds.high),
        )


def bounds_program(loops: list[Loop], time: Buffer, state: Buffer, result: Buffer) -> list[Loop]:
    """Turn the loops of a value into the operation `bounds` of `diffsl_lab.solver.system`."""
    ranging = {
        buffer: [Buffer(f"{buffer.name}.{part}", buffer.size) for part in PARTS]
        for buffer in (time, state, *(loop.target for loop in loops))
    }
    start, end, _, _, bow = ranging[time]
    ranging[time] = [start, end, start, end, bow]  # Time runs straight from its least to its most.
    name = result.name
    before = [copy(X, start, 1, name), copy(X, end, 1, name, (1, 0)), fill(bow, 1, name)]
    for row, part in enumerate(ranging[state]):
        before.append(copy(X, part, state.size, name, (_row_start(row, state.size), 0)))
    after = [
        copy(ranging[result][side], Y, result.size, name, (0, side * result.size))
        for side in range(2)
    ]
    sums = {loop.target for loop in loops if loop.nest.sums}
    chords = any(_needs_chords(loop, ranging) for loop in loops)
    bounded = [_bound(loop, ranging, sums, chords) for loop in loops]
    return without_dead_stores([*before, *bounded, *after], [Y])


def argument_size(states: int) -> int:
    """Return the length of that operation's `X`."""
    return _row_start(len(PARTS), states)


def _row_start(row: int, states: int) -> int:
    """`X` has a vector for the two times, and then a row of whole vectors for each of `PARTS`."""
    return LANES + row * (states + -states % LANES)


def _bound(
    loop: Loop, ranging: Mapping[Buffer, Sequence[Buffer]], sums: Collection[Buffer], chords: bool
) -> Loop:
    """Return the loop that stores the `PARTS`, or without `chords` just the bounds.

    Buffers that are not `ranging` are exact. Those that hold `sums` have yet to be narrowed.
    """
    bounder = _Bounder(loop)
    builder, exact = bounder.builder, bounder.exact
    for position, instr in enumerate(loop.body):
        value, builder.span = exact[position], instr.span
        bounder.reached = value.position
        if isinstance(instr.data, Access) and instr.data.buffer in ranging:
            parts = [builder.load(instr.data.on(part)) for part in ranging[instr.data.buffer]]
            bounds, chord = Interval(*parts[:2]), Chord(*parts[2:])
            is_wide = instr.data.buffer in sums
        elif any(arg in bounder.bounds for arg in value.instr.args):
            bounds, is_wide = bounder.apply(value), _meet(value.instr, bounder.bounds, builder.body)
            chord = bounder.chord_of(value) if chords else Chord(value, value, value)
        else:
            continue
        bounder.chords[value.position] = chord
        bounder.bounds[value.position] = chord.narrow(bounds) if chords and is_wide else bounds
    (store,) = loop.stores
    stored = exact[store.value]
    parts = [*bounder.range_of(stored), *(bounder.known_chord(stored) if chords else ())]
    stores = [
        store._replace(access=store.access.on(buffer), value=value.position)
        for buffer, value in zip(ranging[store.access.buffer], parts, strict=False)
    ]
    return make_loop(loop.nest, builder.body, stores, loop.owner)


def _needs_chords(loop: Loop, ranging: Collection[Buffer]) -> bool:
    """Tell whether any values that range meet in a loop."""
    found: set[int] = set()
    for position, instr in enumerate(loop.body):
        if _meet(instr, found, loop.body):
            return True
        is_given = isinstance(instr.data, Access) and instr.data.buffer in ranging
        if is_given or any(arg in found for arg in instr.args):
            found.add(position)
    return loop.nest.sums


def _meet(instr: Instr, ranging: Collection[int], body: Sequence[Instr]) -> bool:
    """Tell whether `instr` combines two values that both range, and so may move together."""
    op, args = _recognise(instr, body)
    return op in ("add", "sub", "mul", "div", "pow") and all(arg in ranging for arg in args)


class _Bounder:
    """What is known of the values of one loop, by their positions in `builder`."""

    def __init__(self, loop: Loop) -> None:
        self.builder = Builder()
        self.exact = self.builder.copy(loop.body)
        self.bounds: dict[int, Interval] = {}
        self.chords: dict[int, Chord] = {}
        self.reached = 0
        """All the values before this position are in `bounds`, or exact."""

    def range_of(self, value: Value) -> Interval:
        if value.position in self.bounds:
            return self.bounds[value.position]
        value = value.select(1, 0) if value.instr.op in MASK_OPS else value
        return Interval(value, value)

    def known_chord(self, value: Value) -> Chord:
        return self.chords.get(value.position) or Chord(value, value, self.builder.const(0))

    def apply(self, value: Value) -> Interval:
        """Bound an operation by the bounds of its operands."""
        instr = value.instr
        if isinstance(instr.data, Buffer):
            return _interpolated(instr.data, self.range_of(value.operands[0]))
        if instr.op == "select" and instr.args[0] not in self.bounds:
            mask, *sides = value.operands
            return Interval(*map(mask.select, *map(self.range_of, sides)))
        op, args = _recognise(instr, self.builder.body)
        return BOUNDS[op](*(self.range_of(Value(self.builder, arg)) for arg in args))

    def chord_of(self, value: Value) -> Chord:
        op, positions, data, _ = value.instr
        args, emit = value.operands, self.builder.emit
        chords = [*map(self.known_chord, args)]
        first, last = (emit(op, *(chord[end] for chord in chords), data=data) for end in (0, 1))
        if op in _JUMPING:
            low, high = self.apply(value)
            return Chord(first, last, (low < high).select(math.inf, 0))
        if op == "select":
            bow = chords[0].first.select(chords[1].bow, chords[2].bow)
            is_fixed = positions[0] not in self.bounds
            return Chord(first, last, bow if is_fixed else bow + chords[0].bow)
        # By the mean value theorem, from the bounds of the partial derivatives.
        bows = []
        for arg, chord, partial in zip(args, chords, PARTIALS[op](value, *args), strict=True):
            if arg.position not in self.bounds or partial == 0:
                continue
            if isinstance(partial, int):
                bows.append(chord.bow)
                continue
            slope = self._range_of_new(partial)
            bows.append(_absolute(slope).high.call("zmul", chord.bow))
            if not slope.is_point:
                bows.append(
                    (slope.high - slope.low) * (chord.last - chord.first).call("abs") * 0.25
                )
        return Chord(first, last, reduce(Value.__add__, bows) if bows else self.builder.const(0))

    def _range_of_new(self, value: Value) -> Interval:
        """Bound a value that may not be one of the loop's own."""
        if value.position not in self.bounds and value.position >= self.reached:
            for arg in value.operands:
                self._range_of_new(arg)
            if any(arg in self.bounds for arg in value.instr.args):
                self.bounds[value.position] = self.apply(value)
        return self.range_of(value)


def _recognise(instr: Instr, body: Sequence[Instr]) -> tuple[str, tuple[int, ...]]:
    """Find the squares, minima and maxima: they use an operand twice, which would widen bounds."""
    op, args = instr.op, instr.args
    if op == "mul" and args[0] == args[1]:
        return "square", args[:1]
    if op == "select" and body[args[0]].op == "or":
        test = body[body[args[0]].args[0]]
        if test.op == "lt" and sorted(test.args) == sorted(args[1:]):
            return "min" if test.args == args[1:] else "max", test.args
    return op, args


def _smaller(a: Value, b: Value) -> Value:
    return a if a.position == b.position else ((a < b) | b.call("isnan")).select(a, b)


def _larger(a: Value, b: Value) -> Value:
    return a if a.position == b.position else ((a > b) | b.call("isnan")).select(a, b)


def _hull(values: Sequence[Value]) -> Interval:
    return Interval(reduce(_smaller, values), reduce(_larger, values))


def _corners(op: str, x: Interval, y: Interval) -> Interval:
    """Bound an operation that is monotone in each argument."""
    return _hull([a.call(op, b) for a in x.ends for b in y.ends])


def _increasing(op: str, least: float | None = None, most: float | None = None) -> Rule:
    """Make the rule of an increasing function, whose domain may end at `least` and `most`."""

    def rule(x: Interval) -> Interval:
        low = x.low if least is None else (x.low < least).select(least, x.low)
        high = x.high if most is None else (x.high > most).select(most, x.high)
        return Interval(low.call(op), high.call(op))

    return rule


def _absolute(x: Interval) -> Interval:
    low = (x.low > 0).select(x.low, (x.high < 0).select(-x.high, 0))
    return Interval(low, _larger(-x.low, x.high))


def _square(x: Interval) -> Interval:
    low, high = _absolute(x)
    return Interval(low * low, high * high)


def _unbounded_if(has_pole: Callable[[float, Value], Value], otherwise: Interval) -> Interval:
    return Interval(has_pole(-math.inf, otherwise.low), has_pole(math.inf, otherwise.high))


def _quotient(x: Interval, y: Interval) -> Interval:
    corners = _corners("div", x, y)
    return corners if y.is_point else _unbounded_if(y.if_holds_zero, corners)


def _power(x: Interval, y: Interval) -> Interval:
    nearest_zero = x.if_holds_zero(0, x.low)
    return _hull([a.call("pow", b) for a in (*x.ends, nearest_zero) for b in y.ends])


def _holds(x: Interval, phase: float, period: float) -> Value:
    """Return the mask of whether `x` holds `phase` plus a whole number of periods."""
    low, high = (((end - phase) * (1 / period)).call("floor") for end in x)
    return low < high


def _wave(op: str, crest: float) -> Rule:
    def rule(x: Interval) -> Interval:
        low, high = _hull([end.call(op) for end in x])
        return Interval(
            _holds(x, crest + math.pi, math.tau).select(-1, low),
            _holds(x, crest, math.tau).select(1, high),
        )

    return rule


def _tangent(x: Interval) -> Interval:
    return _unbounded_if(_holds(x, math.pi / 2, math.pi).select, _increasing("tan")(x))


def _angle(y: Interval, x: Interval) -> Interval:
    low, high = _corners("arctan2", y, x)
    is_right = x.low > 0
    return Interval(
        is_right.select(low, y.if_holds_zero(-math.pi, low)),
        is_right.select(high, y.if_holds_zero(math.pi, high)),
    )


def _copysign(x: Interval, y: Interval) -> Interval:
    small, large = _absolute(x)
    return Interval((y.low > 0).select(small, -large), (y.high < 0).select(-small, large))


def _below(op: str) -> Rule:
    return lambda x, y: Interval(
        x.high.call(op, y.low).select(1, 0), x.low.call(op, y.high).select(1, 0)
    )


def _equal(x: Interval, y: Interval) -> Interval:
    at_most, at_least = _below("le")(x, y), _below("le")(y, x)
    return Interval(at_most.low * at_least.low, at_most.high * at_least.high)


def _select(mask: Interval, x: Interval, y: Interval) -> Interval:
    must, may = mask.low > 0, mask.high > 0
    return Interval(
        must.select(x.low, may.select(_smaller(x.low, y.low), y.low)),
        must.select(x.high, may.select(_larger(x.high, y.high), y.high)),
    )


def _interpolated(table: Buffer, x: Interval) -> Interval:
    """From its value at one end, a table can rise and fall by no more than its total of each."""
    assert table.values is not None
    count, knots, values = table.values[:1], *np.split(table.values[1:], 2)
    emit = x.low.builder.emit

    def total(direction: int) -> Value:
        with np.errstate(all="ignore"):
            moved = np.cumsum(np.maximum(direction * np.diff(values), 0))
        data = Buffer.constant(table.name, np.r_[count, knots, 0, moved])
        return emit("interp", x.high, data=data) - emit("interp", x.low, data=data)

    start = emit("interp", x.low, data=table)
    return Interval(start - total(-1), start + total(1))


def _each(combine: Callable[[Value, Value], Value]) -> Rule:
    return lambda x, y: Interval(combine(x.low, y.low), combine(x.high, y.high))


Rule = Callable[..., Interval]
_INCREASING = (
    *("exp", "expm1", "sinh", "tanh", "arcsinh", "arctan"),
    *("erf", "sigmoid", "floor", "ceil"),
)
BOUNDS: dict[str, Rule] = {
    **{op: _increasing(op) for op in _INCREASING},
    **{op: _increasing(op, 0) for op in ("sqrt", "log", "log10")},
    **{op: _increasing(op, -1, 1) for op in ("arcsin", "arctanh")},
    "log1p": _increasing("log1p", -1),
    "arccosh": _increasing("arccosh", 1),
    "arccos": lambda x: Interval(*reversed(_increasing("arccos", -1, 1)(x))),
    "add": _each(Value.__add__),
    "sub": lambda x, y: Interval(x.low - y.high, x.high - y.low),
    "neg": lambda x: Interval(-x.high, -x.low),
    "mul": lambda x, y: _corners("mul", x, y),
    "zmul": lambda x, y: _corners("zmul", x, y),
    "fma": lambda x, y, z: _each(Value.__add__)(_corners("mul", x, y), z),
    "square": _square,
    "div": _quotient,
    "pow": _power,
    "abs": _absolute,
    "cosh": lambda x: _increasing("cosh")(_absolute(x)),
    "hypot": lambda x, y: _each(lambda a, b: a.call("hypot", b))(_absolute(x), _absolute(y)),
    "sin": _wave("sin", math.pi / 2),
    "cos": _wave("cos", 0),
    "tan": _tangent,
    "arctan2": _angle,
    "copysign": _copysign,
    "min": _each(_smaller),
    "max": _each(_larger),
    "lt": _below("lt"),
    "le": _below("le"),
    "eq": _equal,
    "isnan": lambda x: Interval(*[x.low.call("isnan").select(1, 0)] * 2),
    "or": _each(_larger),
    "select": _select,
}
