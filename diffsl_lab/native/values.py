"""Typed SSA values, and the writers of one module's and one function's text."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from diffsl_lab.native.definitions import Settings
from diffsl_lab.native.kinds import (
    ADDRESS,
    BOOL,
    FLOAT,
    INT,
    INT32,
    VOID,
    Kind,
    TranslationError,
    in_lanes,
)

STATIC = Kind("Python object", "")
"""A module, class, function or table: known while translating, with no value at run time."""


class Operand(NamedTuple):
    kind: Kind
    text: str
    known: Any = None
    """The Python value, if it is known while translating."""

    def __str__(self) -> str:
        return f"{self.kind.ir} {self.text}"


NOTHING = Operand(VOID, "")


def constant(known: Any) -> Operand:
    if isinstance(known, bool):
        return Operand(BOOL, "true" if known else "false", known)
    if isinstance(known, int):
        return Operand(INT, str(int(known)), int(known))
    if isinstance(known, float):
        return Operand(FLOAT, "0x" + struct.pack(">d", known).hex().upper(), float(known))
    return Operand(STATIC, "", known)


def describe(kind: Kind) -> str:
    return kind.owner.__name__ if kind.owner else kind.name


_FIRST_LOOP_TAG = 1 << 20  # Beyond the alias tags.
_ROLLED = '!{!"llvm.loop.unroll.runtime.disable"}, !{!"llvm.loop.isvectorized", i32 1}'


class ModuleWriter:
    """What the functions of one module share."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.globals: dict[str, str] = {}
        self.pending: list[Callable[..., Any]] = []
        self._symbols: dict[object, str] = {}
        self._tags: dict[str, int] = {}
        self._rolled_loops = 0

    def symbol(self, function: Callable[..., Any]) -> str:
        """Name a native function, and queue it for translation."""
        if function not in self._symbols:
            self._symbols[function] = f'@"{function.__module__}.{function.__name__}"'
            self.pending.append(function)
        return self._symbols[function]

    def table(self, numbers: tuple[float, ...], kind: Kind) -> str:
        items = ", ".join(str(constant(float(x) if kind is FLOAT else int(x))) for x in numbers)
        name = self._symbols.setdefault(items, f"@table.{len(self._symbols)}")
        self.globals[name] = f"{name} = private constant [{len(numbers)} x {kind.ir}] [{items}]"
        return name

    def alias_tag(self, label: str) -> str:
        """Return the suffix of a load or store that only touches memory with this label."""
        return f", !tbaa !{self._tags.setdefault(label, 2 * len(self._tags) + 2)}"

    def rolled_tag(self) -> str:
        """Return the suffix of the jump that repeats a loop which should stay as it is written."""
        self._rolled_loops += 1
        return f", !llvm.loop !{_FIRST_LOOP_TAG + self._rolled_loops - 1}"

    def metadata(self) -> list[str]:
        lines = ['!0 = !{!"native"}']
        for tag in range(_FIRST_LOOP_TAG, _FIRST_LOOP_TAG + self._rolled_loops):
            lines.append(f"!{tag} = distinct !{{!{tag}, {_ROLLED}}}")
        for label, tag in self._tags.items():
            lines.append(f'!{tag - 1} = !{{!"{label}", !0, i64 0}}')
            lines.append(f"!{tag} = !{{!{tag - 1}, !{tag - 1}, i64 0}}")
        return lines


class Emitter:
    """The instructions of one function."""

    def __init__(self, module: ModuleWriter) -> None:
        self.module = module
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.block, self.open = "start.0", True
        self._count = 0

    def fresh(self, hint: str) -> str:
        self._count += 1
        return f"{hint}.{self._count}"

    def emit(self, kind: Kind, instruction: str) -> Operand:
        if kind is VOID:
            self.lines.append(instruction)
            return NOTHING
        name = "%" + self.fresh("v")
        self.lines.append(f"{name} = {instruction}")
        return Operand(kind, name)

    def allocate(self, hint: str, ir: str) -> str:
        name = f'%"{self.fresh(hint)}"'
        self.allocations.append(f"{name} = alloca {ir}")
        return name

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block, self.open = label, True

    def end(self, terminator: str) -> None:
        if self.open:
            self.lines.append(terminator)
            self.open = False

    def jump(self, label: str) -> None:
        self.end(f"br label %{label}")

    def branch(self, condition: Operand, yes: str, no: str) -> None:
        self.end(f"br {condition}, label %{yes}, label %{no}")

    def declare(self, name: str, result: Kind, parameters: Sequence[Kind], marks: str = "") -> str:
        listed = ", ".join(kind.ir for kind in parameters)
        self.module.globals[name] = f"declare {result.ir} @{name}({listed}) {marks}"
        return "@" + name

    def call(self, result: Kind, callee: str, arguments: Sequence[Operand]) -> Operand:
        listed = ", ".join(f"{passed(value.kind)} {value.text}" for value in arguments)
        return self.emit(result, f"call {result.ir} {callee}({listed}) nounwind")

    def call_named(self, result: Kind, name: str, *arguments: Operand) -> Operand:
        callee = self.declare(name, result, [value.kind for value in arguments])
        return self.call(result, callee, arguments)

    def convert(self, value: Operand, kind: Kind) -> Operand:
        """Widen `value` to `kind` where Python and mypy would accept it there."""
        have = value.kind
        if have is kind or have == kind:
            return value
        if have.name == kind.name == "record" and issubclass(have.owner, kind.owner):
            return Operand(kind, value.text)
        if kind.lanes > have.lanes == 1:
            return self._splat(self.convert(value, kind.scalar), kind)
        cast = _CASTS.get((have.scalar, kind.scalar)) if have.lanes == kind.lanes else None
        if cast is None:
            raise TranslationError(f"expected {describe(kind)}, found {describe(have)}")
        if value.known is not None and kind in (INT, FLOAT):
            return constant(int(value.known) if kind is INT else float(value.known))
        return self.emit(kind, f"{cast} {value} to {kind.ir}")

    def _splat(self, value: Operand, kind: Kind) -> Operand:
        if value.known is not None:
            return Operand(kind, f"splat ({value})")
        first = self.emit(kind, f"insertelement {kind.ir} poison, {value}, i32 0")
        everywhere = f"<{kind.lanes} x i32> zeroinitializer"
        return self.emit(kind, f"shufflevector {first}, {kind.ir} poison, {everywhere}")

    def widen(self, value: Operand) -> Operand:
        return self.convert(value, INT) if value.kind is INT32 else value

    def unify(self, *values: Operand) -> list[Operand]:
        """Convert numbers to the widest type among them."""
        scalar = FLOAT if any(value.kind.scalar is FLOAT for value in values) else INT
        kind = in_lanes(scalar, max(value.kind.lanes for value in values))
        return [self.convert(value, kind) for value in values]

    def truth(self, value: Operand) -> Operand:
        if value.kind.scalar is BOOL:
            return value
        if value.kind in (INT, FLOAT) and value.known is not None:
            return constant(bool(value.known))
        if value.kind.scalar is FLOAT:
            return self.holds(f"fcmp une {value}, zeroinitializer", value.kind.lanes)
        number = self.convert(value, in_lanes(INT, value.kind.lanes))
        return self.holds(f"icmp ne {number}, zeroinitializer", value.kind.lanes)

    def flags(self, comparison: str, lanes: int) -> Operand:
        """Emit a comparison, which gives a bit for each lane."""
        return self.emit(BOOL if lanes == 1 else Kind("flags", f"<{lanes} x i1>"), comparison)

    def holds(self, comparison: str, lanes: int) -> Operand:
        """Emit a comparison as a bool. Only `masks.py` has bools of several lanes."""
        return self.flags(comparison, lanes)

    def element(self, array: Operand, position: Operand) -> str:
        """Return the address of an array's element."""
        if array.kind.name != "array":
            raise TranslationError(f"{describe(array.kind)} is not an array")
        offset = self.convert(position, INT)
        step = array.kind.parts[0].ir
        return self.emit(ADDRESS, f"getelementptr inbounds {step}, {array}, {offset}").text


def passed(kind: Kind) -> str:
    """Return a parameter's type, with the extension that C's calling conventions expect."""
    return {"i1": "i1 zeroext", "i32": "i32 signext"}.get(kind.ir, kind.ir)


_CASTS = {
    (BOOL, INT): "zext",
    (BOOL, FLOAT): "uitofp",
    (INT, FLOAT): "sitofp",
    (INT, INT32): "trunc",
    (INT32, INT): "sext",
    (ADDRESS, INT): "ptrtoint",
}
