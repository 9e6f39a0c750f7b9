"""Straight-line code as an LLVM function to be inlined, for one run or for one in each lane."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from diffsl_lab import jit
from diffsl_lab.codegen import functions
from diffsl_lab.codegen.arithmetic import Arithmetic
from diffsl_lab.codegen.maths.builder import double_literal
from diffsl_lab.codegen.writer import Instructions
from diffsl_lab.kernels.ir import Access, Buffer, T, X, Y
from diffsl_lab.kernels.straight import Cell, StraightLine


def inlinable_line(
    name: str, line: StraightLine, targets: Sequence[Cell], frame: Mapping[Cell, int], width: int
) -> str:
    """Return IR that defines `void name(frame, t, x, y)`, and all that it needs.

    It stores the results at `targets`. `frame` has the position of each cell outside `T`, `X` and
    `Y`. `t`, and each entry of the arrays, is `width` doubles.
    """
    writer = Instructions()
    form = Arithmetic(writer, width)

    def address(buffer: Buffer, at: int) -> str:
        if buffer is X or buffer is Y:
            return writer.at(f"%{buffer.name}", str(at * width))
        return writer.at("%frame", str(frame[buffer, at] * width))

    values: list[str] = []
    for op, args, data, _ in line.body:
        operands = [values[arg] for arg in args]
        if isinstance(data, Access) and data.buffer is T:
            value = "%t"
        elif isinstance(data, Access):
            at = address(data.buffer, data.offset)
            value = writer.value(f"load {form.real}, ptr {at}, align 8")
        elif isinstance(data, Buffer):
            value = form.interpolate(embedded(data, writer), operands[0], slope=op == "slope")
        else:
            value = form.apply(op, *operands) if data is None else form.constant(data)
        values.append(value)
    for result, target in zip(line.results, targets, strict=True):
        writer.statement(f"store {form.real} {values[result]}, ptr {address(*target)}, align 8")
    return functions.inlinable(name, writer, form.real)


def embedded(table: Buffer, writer: Instructions) -> str:
    """Return the address of a copy of `table` in the module: inlined code has no image."""
    assert table.values is not None
    name = f"@table_{jit.digest(table.values.tobytes())}"
    entries = ", ".join(f"double {double_literal(entry)}" for entry in table.values.tolist())
    writer.declarations.add(f"{name} = private constant [{table.size} x double] [{entries}]")
    return name
