"""Functions that are given as LLVM IR, and join the module of the native code that calls them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from diffsl_lab import jit
from diffsl_lab.native.definitions import CFunction
from diffsl_lab.native.kinds import kind_of

_ENTITY = re.compile(
    r"^(?:define [^@]*@([\w.]+).*?^}|(?:declare [^@]*)?@([\w.]+)[^\n]*)", re.MULTILINE | re.DOTALL
)


@dataclass(frozen=True, slots=True)
class IrFunction(CFunction):
    """Only machine code can call it. Its name covers all its text."""

    entities: tuple[tuple[str, str], ...] = field(repr=False, compare=False)
    """The name and text of itself, and of each function or constant that it needs."""


def inline_ir(name: str, signature: object, text: str) -> Any:
    """Declare the function that `text` defines as `name`, given its type as a `Callable`.

    Whatever else it defines must have a name that covers its content, as others may share it.
    """
    unique = f"{name}_{jit.digest(text)}"
    found = _ENTITY.finditer(text.replace(f"@{name}(", f"@{unique}("))
    return IrFunction(unique, kind_of(signature), tuple((m[1] or m[2], m[0]) for m in found))
