"""Laying out a record and its declared arrays in one block of memory, as CPython does it."""

from __future__ import annotations

import functools
from types import CodeType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.native.kinds import Address
from diffsl_lab.native.memory import Field, Floats, Record, data_address

ALIGNMENT = 64
"""In bytes: a cache line. Each record and array of a block starts on one."""

Placed = TypeVar("Placed", bound=Record)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@functools.cache
def _compiled(lengths: tuple[str, ...]) -> CodeType:
    return compile(f"[{', '.join(lengths)}]", "<lengths>", "eval")


def _lengths(kind: type[Record], sizes: Record) -> list[tuple[tuple[Field, ...], Any, int]]:
    """Return the way to each declared array, its class and its length."""
    names = {name: getattr(sizes, name) for name in sizes._fields}
    lengths = eval(_compiled(tuple(kind._arrays.values())), names)
    return [
        (path, path[-1].kind.owner, length)
        for path, length in zip(kind._arrays, lengths, strict=True)
    ]


def _follow(record: Record, path: tuple[Field, ...]) -> Any:
    for field in path:
        record = field.__get__(record)
    return record


def _view(block: NDArray[np.uint8], start: int, size: int, array_class: Any) -> Any:
    return array_class(block[start : start + size].view(array_class._dtype))


def footprint(kind: type[Record], sizes: Record) -> int:
    """Return how many bytes `place` takes."""
    arrays = (length * array._dtype.itemsize for _, array, length in _lengths(kind, sizes))
    return aligned(8 * kind._words) + sum(map(aligned, arrays))


def place(kind: type[Placed], sizes: Record, memory: Address) -> Placed:
    """Put a record in zeroed `memory`, and after it its declared arrays, in their order."""
    record = kind._over(kind._layout.from_address(memory))
    block, used = Floats.at(memory).numpy.view(np.uint8), aligned(8 * kind._words)
    for path, array_class, length in _lengths(kind, sizes):
        size = length * array_class._dtype.itemsize
        array = _view(block, used, size, array_class)
        array.address = memory + used
        path[-1].__set__(_follow(record, path[:-1]), array)
        used += aligned(size)
    return record


def placed_arrays(record: Record) -> list[NDArray[Any]]:
    """Return the arrays that `place` gave a record."""
    return [_follow(record, path).numpy for path in record._arrays]


class MemoryBlock:
    """Zeroed memory for `place`, which lasts as long as this object."""

    def __init__(self, size: int) -> None:
        memory = np.zeros(size + ALIGNMENT, np.uint8)
        skip = -data_address(memory) % ALIGNMENT
        self.bytes = memory[skip : skip + size]
        self.address = Address(data_address(memory) + skip)
