"""What a listing's code is given: its numbers, constants and tables, which its text lacks."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.analysis.checked import Tensor
from diffsl_lab.codegen.functions import Function
from diffsl_lab.core import Core
from diffsl_lab.kernels.ir import Access, Buffer, Loop
from diffsl_lab.stages.loop_text import Line, Names, loop_lines

_MOST_NUMBERS = 8


def argument_lines(title: str, loop: Loop, kernel: Function, names: Names) -> Iterator[Line]:
    """One kernel serves all loops of its form, so its sizes and numbers are arguments."""
    yield f"{title} runs over 0..{loop.nest.extents[0] if loop.nest.extents else 1}, given", None
    spans = {instr.data: instr.span for instr in loop.body if instr.op == "number"}
    for argument in kernel.arguments:
        if isinstance(argument, float):
            yield f"  the number {_numbers(np.array([argument]))}", spans.get(argument)
        elif isinstance(argument, tuple):
            name, offset = names.place(Access(*argument, ()))
            yield f"  the place of {name}{'' if offset is None else [offset]}", None
        elif isinstance(argument, np.ndarray):
            yield "  the place of a table", None
        else:
            yield f"  the size or stride {argument}", None


def setup_lines(loops: list[Loop], names: Names) -> Iterator[Line]:
    if loops:
        yield "when an input or N changes:", None
    for loop in loops:
        yield from ((f"  {text}", span) for text, span in loop_lines(loop, names))


def memory_lines(core: Core, loops: Iterable[Loop]) -> Iterator[Line]:
    """Yield the constants and tables that `loops` read, and the inputs' defaults if they do."""
    arrays: dict[int, tuple[str, NDArray[Any]]] = {}
    reads_inputs = False
    for loop in loops:
        if loop.nest.bounds is not None:
            arrays[id(loop.nest.bounds)] = f"rows for {loop.owner}", loop.nest.bounds
        tables = [instr.data for instr in loop.body if isinstance(instr.data, Buffer)]
        for buffer in [*(access.buffer for access in loop.accesses()), *tables]:
            reads_inputs |= buffer is core.compiled.lowered.params
            if buffer.values is not None:
                arrays[id(buffer)] = buffer.name, buffer.values
        for access in loop.accesses():
            if access.table is not None:
                arrays[id(access.table)] = f"table for {loop.owner}", access.table
    yield from ((f"{name} = {_numbers(values)}", None) for name, values in arrays.values())
    for name, positions in core.inputs.groups.items() if reads_inputs else ():
        yield f"{name} = {_numbers(core.defaults[positions].ravel())} by default", None


def constant_lines(core: Core, tensor: Tensor) -> Iterator[Line]:
    storage = core.compiled.lowered.storage.get(tensor)
    if storage and storage.buffer.values is not None:
        yield f"{tensor.name} = {_numbers(storage.buffer.values[: storage.count])}", tensor.span


def _numbers(values: NDArray[Any]) -> str:
    """A long array gets a checksum, so that a change to any entry shows."""
    shown = ", ".join(repr(value).removesuffix(".0") for value in values[:_MOST_NUMBERS].tolist())
    if len(values) <= _MOST_NUMBERS:
        return shown
    checksum = hashlib.blake2b(values.tobytes(), digest_size=4).hexdigest()
    return f"{shown}, … ({len(values):,} in all, checksum {checksum})"
