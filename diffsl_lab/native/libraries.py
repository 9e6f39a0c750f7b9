"""Native functions and their constant records as code that stands alone, for C or a browser."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from diffsl_lab.native.blocks import ALIGNMENT, aligned
from diffsl_lab.native.definitions import CFunction, Settings, c_function
from diffsl_lab.native.memory import EmbeddedField, Ints, NumberPointer, Record
from diffsl_lab.native.statements import Translator
from diffsl_lab.native.values import ModuleWriter

_GLOBAL = re.compile(r"^(?:de(?:fine|clare) [^@]*)?@([\w.]+)", re.MULTILINE)


class AddressTable(Ints):
    """A table of addresses, given by what they point at: a function's name, an array, or None."""

    __slots__ = ("targets",)
    targets: list[str | NumberPointer[Any] | None]

    @classmethod
    def of(cls, targets: list[str | NumberPointer[Any] | None]) -> AddressTable:
        table = cls.zeros(len(targets))
        table.targets = targets
        return table


class Constants:
    """A copy of some records and all that they point at, for another address space."""

    def __init__(self) -> None:
        self._copies: list[_Copy] = []
        self._offsets: dict[tuple[int, int], int] = {}
        self._size = 0

    def add(self, item: Record | NumberPointer[Any]) -> int:
        """Return the offset of the copy."""
        content = item.memory if isinstance(item, Record) else item.numpy.data
        key = item.address, content.nbytes
        if key not in self._offsets:
            padded = content.tobytes().ljust(aligned(content.nbytes or 1), b"\0")
            self._copies.append(copy := _Copy(item, self._size, padded, {}))
            self._offsets[key], self._size = self._size, self._size + len(padded)
            for at, target in _pointers_in(item):
                copy.pointers[at] = target if isinstance(target, str) else self.add(target)
        return self._offsets[key]

    def symbol(self, item: Record | NumberPointer[Any]) -> CFunction:
        """Return what to bind a `Binding` to, so that `address_of` its value is the copy."""
        found: CFunction = c_function(f"constant.{self.add(item)}", Callable[[], None])
        return found

    def located(self, address: int, functions: Mapping[str, int]) -> bytes:
        """Return the bytes to put at `address`, given where the functions are."""
        located = bytearray().join(copy.content for copy in self._copies)
        for copy in self._copies:
            for at, target in copy.pointers.items():
                value = functions[target] if isinstance(target, str) else address + target
                struct.pack_into("<q", located, copy.offset + at, value)
        return bytes(located)

    def definitions(self, pointer_bytes: int) -> str:
        """Return them as IR, for a linker to locate."""
        return "\n".join(copy.definition(pointer_bytes) for copy in self._copies)


class _Copy(NamedTuple):
    original: object
    """Kept, so that no other takes its address."""
    offset: int
    content: bytes
    pointers: dict[int, int | str]
    """For each pointer's place in it, the offset of another copy, or the name of a function."""

    def definition(self, pointer_bytes: int) -> str:
        parts, done = list[tuple[str, str]](), 0
        for at, target in [*self.pointers.items(), (len(self.content), None)]:
            if plain := self.content[done:at]:
                parts.append((f"[{len(plain)} x i8]", 'c"\\' + plain.hex("\\") + '"'))
            if target is not None:
                name = target if isinstance(target, str) else f"constant.{target}"
                parts.append(("ptr", f"@{name}"))
                if pointer_bytes == 4:  # A field is 8 bytes all the same.
                    parts.append(("i32", "0"))
            done = at + 8
        kinds, values = ", ".join(kind for kind, _ in parts), ", ".join(map(" ".join, parts))
        value = f"{{{kinds}}} {{{values}}}"
        return f"@constant.{self.offset} = private constant {value}, align {ALIGNMENT}"


def _pointers_in(item: Record | NumberPointer[Any]) -> Iterator[tuple[int, Any]]:
    """Yield the offset of each pointer that is not null, and what it points at."""
    if isinstance(item, AddressTable):
        yield from ((8 * at, to) for at, to in enumerate(item.targets) if to is not None)
    if not isinstance(item, Record):
        return
    for field in item._fields.values():
        kept = item._kept.get(field.position)
        if isinstance(field, EmbeddedField):
            for at, to in _pointers_in(field.__get__(item)):
                yield 8 * field.position + at, to
        elif field.kind.ir == "ptr" and (address := item._ints[field.position]):
            if field.kind.name == "function" or kept is None or kept.address != address:
                raise TypeError(f"{field.label} points at something that cannot be copied")
            yield 8 * field.position, kept


class SharedModule(ModuleWriter):
    """One module with several builds, each with settings of its own."""

    def __init__(self) -> None:
        super().__init__({})
        self._definitions: list[str] = []
        self._names: dict[Callable[..., Any], str] = {}
        self._defined: set[str] = set()
        self._builds = 0

    def symbol(self, function: Callable[..., Any]) -> str:
        if function not in self._names:
            self._names[function] = f"@{function.__name__}.{self._builds}.{len(self._names)}"
            self.pending.append(function)
        return self._names[function]

    def add(
        self, entries: Mapping[str, Callable[..., Any]], settings: Settings, *, wasm: bool = False
    ) -> None:
        """Define each function under the name given, which `wasm` exports with no linker."""
        self.settings, self._builds = settings, self._builds + 1
        self._names = {function: f"@{name}" for name, function in entries.items()}
        self.pending = list(self._names)
        names = {function: name for name, function in entries.items()}
        while self.pending:
            function = self.pending.pop(0)
            text = Translator(self, function).text()
            if function in names:
                exported = f' "wasm-export-name"="{names[function]}"' if wasm else ""
                text = text.replace("define internal", "define", 1)
                text = text.replace("nounwind {", f"nounwind{exported} {{", 1)
            self._definitions.append(text)
        self._defined |= entries.keys()

    def text(self, others: str = "") -> str:
        """Return the module, with the `others` definitions and declarations that it needs."""
        known = self._defined | set(_GLOBAL.findall(others))
        needed = [text for name, text in self.globals.items() if name not in known]
        return "\n".join([others, *self._definitions, *needed, *self.metadata(), ""])
