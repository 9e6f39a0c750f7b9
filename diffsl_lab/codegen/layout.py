"""Where buffers and index tables lie in memory.

What changes lies in the *frame*, which belongs to one solve. Constants and tables lie in the
*image*, which all solves share. Both are addressed by offsets, so code can run on any copy.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Literal

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.kernels.ir import LANES, Buffer, Loop, T, X, Y

Space = Literal["frame", "image", "x", "y"]

# A frame starts with the thread team's address, then the arguments of the running program.
TEAM_SLOT = 0
IMAGE_SLOT = 1
X_SLOT = 2
Y_SLOT = 3
TIME_SLOT = 4
POINTER_SLOTS: dict[Space, int] = {"image": IMAGE_SLOT, "x": X_SLOT, "y": Y_SLOT}


def space_of(buffer: Buffer) -> Space:
    if buffer is X or buffer is Y:
        return "x" if buffer is X else "y"
    return "frame" if buffer.values is None else "image"


class Layout:
    """Places the `fixed` buffers one after the other, and then all that `loops` use."""

    def __init__(self, fixed: Iterable[Buffer], loops: Iterable[Loop]) -> None:
        self.offsets = {X: 0, Y: 0, T: TIME_SLOT}
        """In doubles, from the start of the buffer's space."""
        self.frame_size = TIME_SLOT + 1
        self.image_size = 0
        self._tables: dict[int, tuple[IntArray, int]] = {}
        for buffer in fixed:
            self.offsets[buffer] = self.frame_size
            self.frame_size += buffer.size
        self.place(loops)

    def copy(self) -> Layout:
        twin = copy.copy(self)
        twin.offsets, twin._tables = dict(self.offsets), dict(self._tables)
        return twin

    def place(self, loops: Iterable[Loop]) -> None:
        """Add what `loops` use. Nothing that has a place moves."""
        for loop in loops:
            self._place_loop(loop)

    def table_offset(self, table: IntArray) -> int:
        """Return where the table's 32-bit entries start in the image, in doubles."""
        return self._tables[id(table)][1]

    def image(self) -> FloatArray:
        image = np.zeros(self.image_size)
        for buffer, offset in self.offsets.items():
            if buffer.values is not None:
                image[offset : offset + buffer.size] = buffer.values
        for table, offset in self._tables.values():
            image[offset:].view(np.int32)[: len(table)] = table
        return image

    def _place_loop(self, loop: Loop) -> None:
        self._place_table(loop.nest.bounds)
        for access in loop.accesses():
            self.place_buffer(access.buffer)
            self._place_table(access.table)
        for instr in loop.body:
            if isinstance(instr.data, Buffer):
                self.place_buffer(instr.data)

    def place_buffer(self, buffer: Buffer) -> None:
        if buffer in self.offsets:
            return
        if buffer.values is not None:
            self.offsets[buffer] = self.image_size
            self.image_size += buffer.size
            return
        if buffer.size >= LANES:  # Start on a whole vector.
            self.frame_size += -self.frame_size % LANES
        self.offsets[buffer] = self.frame_size
        self.frame_size += buffer.size

    def _place_table(self, table: IntArray | None) -> None:
        if table is not None and id(table) not in self._tables:
            self._tables[id(table)] = table, self.image_size
            self.image_size += (len(table) + 1) // 2
