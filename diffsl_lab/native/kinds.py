"""The types of native code, and how annotations name them."""

from __future__ import annotations

import collections.abc
import functools
from dataclasses import dataclass, field
from typing import Annotated, Any, NewType, TypeVar, get_args, get_origin

from diffsl_lab.simd import LANES

Address = NewType("Address", int)
Int32 = Annotated[int, "C int"]


class TranslationError(TypeError):
    """A function uses something outside the native subset of Python."""


@dataclass(frozen=True, slots=True)
class Kind:
    """A native type. `parts` are an array's element, a tuple's items, or parameters and result."""

    name: str
    ir: str
    parts: tuple[Kind, ...] = ()
    owner: Any = field(default=None, repr=False)
    """The Python class of an array or record."""
    lanes: int = 1

    @property
    def scalar(self) -> Kind:
        return self.parts[0] if self.lanes > 1 else self


@functools.cache
def in_lanes(kind: Kind, lanes: int) -> Kind:
    """Return the type of so many numbers side by side. A true bool is then a word of ones."""
    ir = f"<{lanes} x {'i64' if kind.ir == 'i1' else kind.ir}>"
    return kind if lanes == 1 else Kind("Lanes", ir, (kind,), lanes=lanes)


VOID = Kind("None", "void")
BOOL = Kind("bool", "i1")
INT = Kind("int", "i64")
INT32 = Kind("Int32", "i32")
FLOAT = Kind("float", "double")
VECTOR = in_lanes(FLOAT, LANES)
ADDRESS = Kind("Address", "ptr")

_PLAIN: dict[Any, Kind] = {
    None: VOID,
    type(None): VOID,
    bool: BOOL,
    int: INT,
    float: FLOAT,
    Address: ADDRESS,
    Int32: INT32,
}


def tuple_kind(items: tuple[Kind, ...]) -> Kind:
    return Kind("tuple", "{" + ", ".join(item.ir for item in items) + "}", items)


def kind_of(annotation: Any) -> Kind:
    """Return the native type that an evaluated annotation names."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated and annotation != Int32:
        return kind_of(arguments[0])
    if isinstance(annotation, TypeVar):
        return VECTOR
    if origin is tuple:
        return tuple_kind(tuple(map(kind_of, arguments)))
    if origin is collections.abc.Callable:
        return Kind("function", "ptr", tuple(map(kind_of, [*arguments[0], arguments[1]])))
    kind = _PLAIN.get(annotation) or getattr(annotation, "_kind", None)
    if not isinstance(kind, Kind):
        raise TranslationError(f"{annotation!r} is not a native type")
    return kind
