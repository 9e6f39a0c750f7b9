"""Embedded records, declared lengths and bindings, in machine code and under CPython alike."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import pytest

from diffsl_lab import native as nt
from diffsl_lab.native import Address, Embed, Embedded, Floats, Int32s, Record, native


class Shape(Record):
    rows: int
    columns: int


class Line(Record):
    scale: float
    values: Annotated[Floats, "count + 1"]


class Sheet(Record):
    marks: Annotated[Int32s, "rows * columns"]
    shape: Embedded[Shape]
    across: Annotated[Line, Embed(count="columns")]
    down: Annotated[Line, Embed(count="2 * rows")]


@native
def sheet_bytes(shape: Shape) -> int:
    return nt.footprint(Sheet, shape)


@native
def make_sheet(shape: Shape, memory: Address) -> Sheet:
    sheet = nt.place(Sheet, shape, memory)
    sheet.shape = Shape(rows=shape.rows)
    sheet.across.scale, sheet.down.values[2 * shape.rows] = 0.5, 7.0
    return sheet


def test_machine_code_and_cpython_lay_out_the_same_block():
    shape = Shape(rows=4, columns=5)
    # Seven words, 20 marks, 6 floats and 9 floats, each rounded up to a cache line.
    assert nt.build(sheet_bytes)(shape) == sheet_bytes(shape) == 64 + 128 + 64 + 128
    block = nt.MemoryBlock(sheet_bytes(shape))
    nt.build(make_sheet)(shape, block.address)
    compiled, block.bytes[:] = block.bytes.copy(), 0
    sheet = make_sheet(shape, block.address)
    assert (block.bytes == compiled).all()
    assert sheet.down.values.address == block.address + 256
    assert sheet.down.values.numpy.tolist() == [0] * 8 + [7]
    fields = Sheet.packing("shape.rows", "shape.columns", "across.scale")
    assert fields.unpack_from(sheet.memory) == (4, 0, 0.5)


class Rule(NamedTuple):
    function: Callable[[float], float]
    weights: tuple[float, ...]


RULE = nt.Binding("rule")


@native
def square(x: float) -> float:
    return x * x


@native
def negate(x: float) -> float:
    return -x


@native
def apply_rule(i: int) -> float:
    return RULE.value.function(RULE.value.weights[i])


@pytest.mark.parametrize(
    ("rule", "expected"),
    [(Rule(square, (1.0, 3.0)), 9), (Rule(negate, (1.0, 3.0)), -3), (Rule(negate, (1.0, 4.0)), -4)],
)
def test_each_binding_gets_its_own_code(rule, expected):
    assert nt.build(apply_rule, {RULE: rule})(1) == expected
    with nt.using({RULE: rule}):
        assert apply_rule(1) == expected
