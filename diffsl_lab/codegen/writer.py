"""The text of one LLVM function, and the two ways in which its loops get their numbers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from diffsl_lab.arrays import IntArray
from diffsl_lab.codegen.layout import POINTER_SLOTS, Layout, Space, space_of
from diffsl_lab.codegen.maths.builder import double_literal
from diffsl_lab.errors import Span
from diffsl_lab.kernels.ir import Access, Buffer

Argument = int | float | tuple[Buffer, int] | IntArray
"""Of a kernel: a size, a number, a position in a buffer, or an index table."""
Namer = Callable[[Access], str]

_BLOCK_LINES = 400


class Instructions:
    """Collects instructions, and the source that each comes from.

    A `namer` gives loads and stores the model's own names, which changes no machine code.
    """

    def __init__(self, namer: Namer | None = None) -> None:
        self.lines = ["entry:"]
        self.spans: list[Span | None] = [None]
        self.span: Span | None = None
        self.block, self._block_start = "entry", 0
        self.declarations: set[str] = set()
        self.calls: set[tuple[str, int]] = set()
        """The functions called, with their numbers of lanes."""
        self._namer = namer

    def statement(self, text: str) -> None:
        self.lines.append(f"  {text}")
        self.spans.append(self.span)

    def value(self, text: str, name: str = "v") -> str:
        register = f"%{name}.{len(self.lines)}"
        self.statement(f"{register} = {text}")
        return register

    def label(self, name: str) -> None:
        self.block, self._block_start = name, len(self.lines)
        self.lines.append(f"{name}:")
        self.spans.append(None)

    def cut_long_block(self) -> None:
        """Go on in a new block, if this one is long: LLVM's time for a block is quadratic.

        The branch is never taken, but blocks that a plain jump joins would be merged again.
        """
        if len(self.lines) - self._block_start > _BLOCK_LINES:
            name = f"part.{len(self.lines)}"
            is_null = self.value("icmp eq ptr %frame, null", "never")
            self.statement(f"br i1 {is_null}, label %{name}.exit, label %{name}")
            self.label(f"{name}.exit")
            self.statement("ret void")
            self.label(name)

    def name(self, access: Access) -> str:
        return self._namer(access) if self._namer else "v"

    def at(self, pointer: str, index: str, kind: str = "double") -> str:
        if index == "0":
            return pointer
        return self.value(f"getelementptr inbounds {kind}, ptr {pointer}, i64 {index}", "at")


class Writer(Instructions, ABC):
    """Also says where a loop's numbers and addresses come from."""

    @abstractmethod
    def outer_range(self, extent: int) -> tuple[str, str]:
        """Return the bounds of a loop's first dimension."""

    @abstractmethod
    def integer(self, value: int) -> str: ...

    @abstractmethod
    def number(self, value: float) -> str: ...

    @abstractmethod
    def pointer(self, buffer: Buffer, offset: int) -> str: ...

    @abstractmethod
    def table(self, table: IntArray) -> str: ...


class KernelWriter(Writer):
    """Writes a kernel: sizes, offsets and numbers are arguments, so that many loops share it."""

    PARAMETERS = "ptr %args, ptr %frame, i64 %low, i64 %high"

    def __init__(self, namer: Namer | None = None) -> None:
        super().__init__(namer)
        self.arguments: list[Argument] = []
        self._spaces = {"frame": "%frame"}

    def outer_range(self, extent: int) -> tuple[str, str]:
        return "%low", "%high"

    def integer(self, value: int) -> str:
        return self._argument(value, "i64", "n")

    def number(self, value: float) -> str:
        return self._argument(value, "double", "number")

    def pointer(self, buffer: Buffer, offset: int) -> str:
        space = self._space(space_of(buffer))
        return self.at(space, self._argument((buffer, offset), "i64", "offset"))

    def table(self, table: IntArray) -> str:
        return self.at(self._space("image"), self._argument(table, "i64", "offset"))

    def _argument(self, argument: Argument, kind: str, name: str) -> str:
        slot = self.at("%args", str(len(self.arguments)), "i64")
        self.arguments.append(argument)
        return self.value(f"load {kind}, ptr {slot}", name)

    def _space(self, space: Space) -> str:
        if space not in self._spaces:
            slot = self.at("%frame", str(POINTER_SLOTS[space]))
            self._spaces[space] = self.value(f"load ptr, ptr {slot}", space)
        return self._spaces[space]


class ProgramWriter(Writer):
    """Writes a whole program, with its sizes, offsets and numbers in the code."""

    PARAMETERS = "ptr noalias %image, ptr noalias %frame, double %t, ptr noalias %x, ptr noalias %y"

    def __init__(self, layout: Layout, namer: Namer | None = None) -> None:
        super().__init__(namer)
        self._layout = layout

    def outer_range(self, extent: int) -> tuple[str, str]:
        return "0", str(extent)

    def integer(self, value: int) -> str:
        return str(value)

    def number(self, value: float) -> str:
        return double_literal(value)

    def pointer(self, buffer: Buffer, offset: int) -> str:
        return self.at(f"%{space_of(buffer)}", str(self._layout.offsets[buffer] + offset))

    def table(self, table: IntArray) -> str:
        return self.at("%image", str(self._layout.table_offset(table)))
