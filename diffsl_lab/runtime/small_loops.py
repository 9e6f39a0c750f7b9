"""One kernel that runs any small loop from a description, with the bits of the loop's own kernel.

Compiling a kernel takes as long as running a small loop some ten thousand times. So until its model
is optimised, such a loop is interpreted, an instruction at a time over all of its points.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import cache

import numpy as np

from diffsl_lab.arrays import IntArray
from diffsl_lab.codegen import maths
from diffsl_lab.codegen.layout import POINTER_SLOTS, Layout, space_of
from diffsl_lab.kernels.ir import Access, Buffer, Loop
from diffsl_lab.native import (
    Address,
    Compiled,
    Floats,
    Ints,
    bits_to_float,
    build,
    copysign,
    floor,
    fma,
    function_at,
    isnan,
    native,
    sqrt,
)

_MOST_POINTS = 256
_MOST_VALUES = 4096
_SLOTS = {"frame": 0, **POINTER_SLOTS}
"""Where the frame has each space's address. 0 stands for the frame itself."""
# A description is its numbers of steps and of points, and the place of its scratch memory. Then
# come the steps, each a `Step`, the place of its values and three operands; and then the tables.
_HEADER, _STEP = 3, 5
_MathsFunction = Callable[[float, float], float]


class Step(IntEnum):
    """The code below tests for ranges of these, so their order matters."""

    LOAD = 0
    MUL = 1
    STORE = 2
    SUM = 3
    ADD_SUM = 4
    ZMUL = 5
    ADD = 6
    SUB = 7
    NUMBER = 8
    DIV = 9
    NEG = 10
    CALL = 11
    SELECT = 12
    LT = 13
    LE = 14
    EQ = 15
    ISNAN = 16
    OR = 17
    ABS = 18
    SQRT = 19
    COPYSIGN = 20
    FLOOR = 21
    CEIL = 22
    FMA = 23


_STEPS = {step.name.lower(): step.value for step in Step}
_KNOWN = {*_STEPS, "const", *maths.NAMES}


def is_small(loop: Loop) -> bool:
    """Tell whether `run_loop` can run `loop`, and is quick enough at it."""
    nest = loop.nest
    if nest.sums_in_lanes or nest.points > _MOST_POINTS or scratch_size(loop) > _MOST_VALUES:
        return False
    return all(instr.op in _KNOWN for instr in loop.body)


def scratch_size(loop: Loop) -> int:
    return loop.nest.points * len(loop.body)


def describe(loop: Loop, layout: Layout, scratch: Buffer) -> IntArray:
    """Return the arguments with which `run_loop` runs `loop`."""
    nest, points = loop.nest, loop.nest.points
    count = len(loop.body) + len(loop.stores)
    words, tables = [count, points, layout.offsets[scratch]], list[int]()

    def table(entries: list[int]) -> int:
        tables.extend(entries)
        return _HEADER + _STEP * count + len(tables) - len(entries)

    def places(access: Access, each: bool = True) -> tuple[int, int]:
        positions = access.positions(nest if each else nest.without_sum())
        first = layout.offsets[access.buffer]
        return _SLOTS[space_of(access.buffer)], table((positions + first).tolist())

    for position, (op, args, data, _) in enumerate(loop.body):
        at, operands = position * points, [arg * points for arg in args]
        if isinstance(data, Access):
            words += Step.LOAD, at, *places(data), 0
        elif isinstance(data, float):
            words += Step.NUMBER, at, 0, 0, int(np.float64(data).view(np.int64))
        elif op in _STEPS:
            words += _STEPS[op], at, *operands, *[0] * (3 - len(args))
        else:
            words += Step.CALL, at, operands[0], operands[-1], maths.address(op)
    for access, value, add, each in loop.stores:
        is_each = each or not nest.sums
        if is_each and not add:
            words += Step.STORE, value * points, *places(access), 0
            continue
        rows = range(0, points + 1, 1 if is_each else points // nest.rows)
        bounds = table([*rows] if is_each or nest.bounds is None else nest.bounds.tolist())
        words += Step.ADD_SUM if add else Step.SUM, value * points, *places(access, is_each), bounds
    return np.array(words + tables, np.int64)


@native(rolled=True)
def run_loop(arguments: Address, frame: Address, low: int, high: int) -> None:
    words = Ints.at(arguments)
    n, scratch = words[1], Floats.at(frame)[words[2] :]
    for number in range(words[0]):
        step = words[_HEADER + _STEP * number :]
        op, values = step[0], scratch[step[1] :]
        if op == Step.LOAD or Step.STORE <= op <= Step.ADD_SUM:
            memory = Floats.at(Address(Ints.at(frame)[step[2]]) if step[2] else frame)
            _move(op, values, memory, words[step[3] :], words[step[4] :], n)
            continue
        a, b = scratch[step[2] :], scratch[step[3] :]
        if op == Step.MUL:
            for i in range(n):
                values[i] = a[i] * b[i]
        elif op == Step.ZMUL:
            for i in range(n):
                values[i] = 0.0 if a[i] == 0.0 or b[i] == 0.0 else a[i] * b[i]
        else:
            for i in range(n):
                values[i] = _apply(op, a[i], b[i], step[4], scratch[i:])


@native(inline=True, rolled=True)
def _move(op: int, values: Floats, memory: Floats, places: Ints, bounds: Ints, n: int) -> None:
    if op == Step.LOAD:
        for i in range(n):
            values[i] = memory[places[i]]
    elif op == Step.STORE:
        for i in range(n):
            memory[places[i]] = values[i]
    else:
        row = 0
        while bounds[row] < n:
            total = -0.0
            for i in range(bounds[row], bounds[row + 1]):
                total += values[i]
            memory[places[row]] = memory[places[row]] + total if op == Step.ADD_SUM else total
            row += 1


@native(inline=True)
def _apply(op: int, a: float, b: float, third: int, scratch: Floats) -> float:
    """Take a step at one point. `third` is a place, bits or an address. A mask is 1 or 0."""
    if op == Step.ADD:
        return a + b
    if op == Step.SUB:
        return a - b
    if op == Step.NUMBER:
        return bits_to_float(third)
    if op == Step.DIV:
        return a / b
    if op == Step.NEG:
        return -a
    if op == Step.CALL:
        return float(function_at(Address(third), _MathsFunction)(a, b))
    if op == Step.SELECT:
        return b if a != 0.0 else scratch[third]
    if op <= Step.EQ:
        return float((op != Step.EQ and a < b) or (op != Step.LT and a == b))
    if op <= Step.OR:
        return float(isnan(a)) if op == Step.ISNAN else max(a, b)
    if op <= Step.SQRT:
        return abs(a) if op == Step.ABS else sqrt(a)
    if op == Step.COPYSIGN:
        return copysign(a, b)
    if op == Step.FMA:
        return fma(a, b, scratch[third])
    return floor(a) if op == Step.FLOOR else -floor(-a)


@cache
def loop_runner() -> Compiled[[Address, Address, int, int], None]:
    return build(run_loop, level=1)
