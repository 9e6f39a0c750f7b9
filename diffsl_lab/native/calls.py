"""Function pointers: calls from CPython into machine code, and back."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, get_type_hints

import numpy as np

from diffsl_lab.native.kinds import BOOL, FLOAT, Address, Kind, TranslationError, kind_of

_C_TYPES: dict[str, Any] = {
    "void": None,
    "i1": ctypes.c_bool,
    "i32": ctypes.c_int32,
    "i64": ctypes.c_int64,
    "double": ctypes.c_double,
    "ptr": ctypes.c_void_p,
}


@functools.cache
def _prototype(kind: Kind) -> Any:
    *parameters, result = (_C_TYPES[part.ir] for part in kind.parts)
    return ctypes.CFUNCTYPE(result, *parameters)


class FunctionPointer:
    """Machine code that Python can call. `owner` is whatever keeps that code alive."""

    def __init__(self, address: int, kind: Kind, owner: object = None) -> None:
        self.address, self.kind, self.owner = Address(address), kind, owner
        self.raw = _prototype(kind)(address)
        """The ctypes function: it takes addresses, and is the cheapest way in."""

    def __call__(self, *arguments: Any) -> Any:
        *parameters, result = self.kind.parts
        held = [
            as_pointer(value, kind) if kind.name in ("array", "record", "function") else value
            for value, kind in zip(arguments, parameters, strict=True)
        ]
        return from_c(self.raw(*(getattr(value, "address", value) for value in held)), result)


@functools.cache
def signature_kind(function: Callable[..., Any]) -> Kind:
    """Return the function-pointer type of an annotated function."""
    hints = get_type_hints(function, include_extras=True)
    names = [*function.__code__.co_varnames[: function.__code__.co_argcount], "return"]
    if missing := [name for name in names if name not in hints]:
        raise TranslationError(f"{function.__qualname__} needs an annotation for `{missing[0]}`")
    return Kind("function", "ptr", tuple(kind_of(hints[name]) for name in names))


@functools.cache
def _callback(function: Callable[..., Any]) -> FunctionPointer:
    kind = signature_kind(function)

    def enter(*raw: Any) -> Any:
        result = function(*map(from_c, raw, kind.parts))
        return bool(result) if kind.parts[-1] == BOOL else getattr(result, "address", result)

    code = _prototype(kind)(enter)
    return FunctionPointer(ctypes.cast(code, ctypes.c_void_p).value or 0, kind, code)


def as_pointer(value: Any, kind: Kind) -> Any:
    """Return `value` as an object of the given pointer type, which has an `address`."""
    if kind.name == "function":
        if isinstance(value, int):
            return FunctionPointer(value, kind)
        return value if hasattr(value, "address") else _callback(value)
    if isinstance(value, kind.owner):
        return value
    if kind.name == "array" and isinstance(value, np.ndarray):
        return kind.owner(value)
    raise TypeError(f"expected {kind.owner.__name__}, got {type(value).__name__}")


def from_c(raw: Any, kind: Kind) -> Any:
    """Return the Python object for a value that ctypes gave."""
    if kind.name == "function":
        return FunctionPointer(raw or 0, kind)
    if kind.ir == "ptr":
        return kind.owner.at(raw or 0) if kind.owner else raw or 0
    return np.float64(raw) if kind == FLOAT else raw


def address_of(value: object) -> Address:
    """Return the address of an array, a record or a function."""
    pointer: Any = value if hasattr(value, "address") else _callback(value)
    return Address(pointer.address)


def function_at(address: int, signature: object) -> Any:
    """Return the C function at `address`, given its type as `Callable[[...], ...]`."""
    return FunctionPointer(address, kind_of(signature))
