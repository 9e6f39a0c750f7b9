"""Native functions and their constant records as code that stands alone, for C or a browser."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from diffsl_lab.native.blocks import ALIGNMENT
from diffsl_lab.native.definitions import CFunction, Settings, c_function
from diffsl_lab.native.memory import Array, EmbeddedField, Ints, Record
from diffsl_lab.native.statements import _Function
from diffsl_lab.native.values import ModuleWriter

_GLOBAL = re.compile(r"^(?:de(?:fine|clare) [^@]*)?@([\w.]+)", re.MULTILINE)


class Code(Ints):
    """A table of addresses, given by what they point at: a function's name, an array, or None."""

    __slots__ = ("targets",)
    targets: list[str | Array[Any] | None]

    @classmethod
    def of(cls, targets: list[str | Array[Any] | None]) -> Code:
        table = cls.zeros(len(targets))
        table.targets = targets
        return table


class Constants:
    """A copy of some records and all that they point at, for another address space."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._placed: dict[tuple[int, int], int] = {}
        self._alive: list[object] = []
        self._pointers: dict[int, int | str] = {}
        """For the offset of each pointer, that of its target, or the name of a function."""

    def add(self, item: Record | Array[Any]) -> int:
        """Return the offset of the copy."""
        content = item.memory if isinstance(item, Record) else memoryview(item.numpy)
        key = item.address, content.nbytes
        if key not in self._placed:
            self._placed[key] = start = len(self._bytes)
            self._bytes += content.tobytes() + bytes(-content.nbytes % ALIGNMENT)
            self._alive.append(item)
            for offset, target in _pointers_in(item):
                is_code = isinstance(target, str)
                self._pointers[start + offset] = target if is_code else self.add(target)
        return self._placed[key]

    def located(self, address: int, functions: Mapping[str, int]) -> bytes:
        """Return the bytes to put at `address`, given where the functions are."""
        located = bytearray(self._bytes)
        for offset, target in self._pointers.items():
            value = functions[target] if isinstance(target, str) else address + target
            struct.pack_into("<q", located, offset, value)
        return bytes(located)

    def definition(self, name: str, pointer_bytes: int) -> str:
        """Return the IR that defines the constant `name`, for a linker to locate."""
        parts, done = list[tuple[str, str]](), 0
        for offset, target in [*sorted(self._pointers.items()), (len(self._bytes), None)]:
            if plain := self._bytes[done:offset]:
                parts.append((f"[{len(plain)} x i8]", 'c"\\' + plain.hex("\\") + '"'))
            if isinstance(target, str):
                parts.append(("ptr", f"@{target}"))
            elif target is not None:
                parts.append(("ptr", f"getelementptr (i8, ptr @{name}, i64 {target})"))
            if target is not None and pointer_bytes == 4:
                parts.append(("i32", "0"))
            done = offset + 8
        kinds, values = ", ".join(kind for kind, _ in parts), ", ".join(map(" ".join, parts))
        return f"@{name} = internal constant <{{{kinds}}}> <{{{values}}}>, align {ALIGNMENT}"


def _pointers_in(item: Record | Array[Any]) -> Iterator[tuple[int, Any]]:
    if isinstance(item, Code):
        yield from ((8 * at, to) for at, to in enumerate(item.targets) if to is not None)
    for field in item._fields.values() if isinstance(item, Record) else ():
        assert isinstance(item, Record)
        kept = item._kept.get(field.position)
        if isinstance(field, EmbeddedField):
            yield from (
                (8 * field.position + at, to) for at, to in _pointers_in(field.__get__(item))
            )
        elif field.kind.ir == "ptr" and (address := item._ints[field.position]):
            if field.kind.name == "function" or kept is None or kept.address != address:
                raise TypeError(f"{field.label} points at something that cannot be copied")
            yield 8 * field.position, kept


def symbol(name: str) -> CFunction:
    """Return what to bind a `Binding` to, so that `address_of` its value is the constant `name`."""
    found: CFunction = c_function(name, Callable[[], None])
    return found


class Library(ModuleWriter):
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
        self, entries: Mapping[str, Callable[..., Any]], settings: Settings, linkage: str = ""
    ) -> None:
        """Define each function under the name given. On WebAssembly, that name is exported."""
        self.settings, self._builds = settings, self._builds + 1
        self._names = {function: f"@{name}" for name, function in entries.items()}
        self.pending = list(self._names)
        names = {function: name for name, function in entries.items()}
        while self.pending:
            text = _Function(self, function := self.pending.pop(0)).text()
            if function in names and linkage != "internal":
                exported = f' "wasm-export-name"="{names[function]}"' * (linkage == "wasm")
                text = text.replace("define internal", "define", 1)
                text = text.replace("nounwind {", f"nounwind{exported} {{", 1)
            self._definitions.append(text)
        self._defined |= entries.keys()

    def text(self, others: str = "") -> str:
        """Return the module, with the `others` definitions and declarations that it needs."""
        known = self._defined | set(_GLOBAL.findall(others))
        needed = [text for name, text in self.globals.items() if name not in known]
        return "\n".join([others, *self._definitions, *needed, *self.metadata(), ""])
