"""Where a tensor's entries lie in memory, and how a loop over a domain reaches them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.support import (
    EVERYWHERE,
    Axes,
    Lengths,
    Support,
    TooLargeError,
    find,
    ravel,
    row_major_strides,
    unravel,
)
from diffsl_lab.arrays import IntArray
from diffsl_lab.kernels.ir import Access, Buffer, Instr, Loop, Nest, Store, make_loop
from diffsl_lab.kernels.shaping import flat_nest, listed, pack, tidy
from diffsl_lab.limits import MAX_LOOP_POINTS

# A pattern that fills this share of its box is stored as the box: strides beat tables.
_FILL_WORTH_A_BOX = 0.5


@dataclass(frozen=True, slots=True, eq=False)
class Storage:
    """The entries at `keys`, or the whole box in row-major order, from `offset` in `buffer`.

    With `keys`, the buffer ends in a spare zero, which stands for every other entry.
    """

    buffer: Buffer
    shape: tuple[int, ...]
    keys: IntArray | None = None
    offset: int = 0

    @staticmethod
    def allocate(
        name: str,
        shape: tuple[int, ...],
        keys: IntArray | None,
        depends: Depends,
        tight: bool = False,
    ) -> Storage:
        if keys is not None and not tight and len(keys) >= _FILL_WORTH_A_BOX * prod(shape):
            keys = None
        buffer = Buffer(name, prod(shape) if keys is None else len(keys) + 1, depends)
        if not depends:
            buffer.values = np.zeros(buffer.size)
        return Storage(buffer, shape, keys)

    @property
    def count(self) -> int:
        return prod(self.shape) if self.keys is None else len(self.keys)

    def locate(self, keys: IntArray) -> IntArray:
        """Return where in the buffer the entries at the row-major positions `keys` are."""
        if self.keys is None:
            return self.offset + keys
        found = find(self.keys, keys)
        return np.where(found < 0, self.buffer.size - 1, self.offset + found)

    def box(self, start: tuple[int, ...], shape: tuple[int, ...]) -> tuple[IntArray, IntArray]:
        """Return which stored entries lie in a box, and their row-major positions in it."""
        if self.keys is None:
            dense = np.arange(prod(shape))
            moved = (along + at for along, at in zip(unravel(dense, shape), start, strict=True))
            return ravel(moved, self.shape, len(dense)), dense
        coords = np.array(unravel(self.keys, self.shape)) - np.array(start)[:, None]
        stored = np.flatnonzero(((coords >= 0) & (coords < np.array(shape)[:, None])).all(axis=0))
        return stored, ravel(coords[:, stored], shape, len(stored))


class Domain:
    """The points of `support` over `axes`, of which the first `kept` are not summed."""

    def __init__(self, axes: Axes, kept: int, support: Support, lengths: Lengths) -> None:
        self.axes, self.kept, self.support, self.lengths = axes, kept, support, lengths
        self.count = support.count(axes, lengths)
        if self.count > MAX_LOOP_POINTS:
            raise TooLargeError(f"sums {self.count:,} terms, and the limit is {MAX_LOOP_POINTS:,}")

    @cached_property
    def _points(self) -> dict[int, IntArray]:
        return self.support.points(self.axes, self.lengths)

    def access(self, storage: Storage, start: Sequence[int], axes: Sequence[int | None]) -> Access:
        """Return the access to a window on `storage`, given as in a `View`."""
        used = tuple(axis for axis in self.axes if axis in axes)
        if self.support is not EVERYWHERE and used:
            return listed(storage.buffer, _locate(storage, start, axes, self._points, self.count))
        steps = dict.fromkeys(self.axes, 0)
        if storage.keys is None:
            offset, table = storage.offset, None
            for first, axis, step in zip(
                start, axes, row_major_strides(storage.shape), strict=True
            ):
                offset += first * step
                if axis is not None:
                    steps[axis] += step
        else:
            shape = [self.lengths[axis] for axis in used]
            points = EVERYWHERE.points(used, self.lengths)
            offset, table = 0, _locate(storage, start, axes, points, prod(shape))
            steps.update(zip(used, row_major_strides(shape), strict=True))
            if not used:
                offset, table = int(table[0]), None
        strides = tuple(steps.values()) if self.support is EVERYWHERE else (0,)
        return Access(storage.buffer, offset, strides, table)

    def loop(self, body: list[Instr], store: Store, owner: str) -> Loop:
        if self.support is not EVERYWHERE:
            return pack(make_loop(flat_nest(self.count), body, [store], owner))
        nest = Nest(tuple(self.lengths[axis] for axis in self.axes), self.kept)
        return tidy(make_loop(nest, body, [store], owner))


def _locate(
    storage: Storage,
    start: Sequence[int],
    axes: Sequence[int | None],
    points: dict[int, IntArray],
    count: int,
) -> IntArray:
    coords = (
        first if axis is None else first + points[axis]
        for first, axis in zip(start, axes, strict=True)
    )
    return storage.locate(ravel(coords, storage.shape, count))
