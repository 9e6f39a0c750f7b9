"""Arrays, records and function pointers as CPython sees them: the memory that native code sees."""

from __future__ import annotations

import ctypes
import functools
import inspect
import re
import struct
import sys
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar, get_type_hints, overload
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.native.kinds import (
    BOOL,
    FLOAT,
    INT,
    INT32,
    VECTOR,
    Address,
    Kind,
    TranslationError,
    kind_of,
)
from diffsl_lab.simd import LANES as LANES

_UNKNOWN_LENGTH = 1 << 40

Element = TypeVar("Element", int, float)


class Lanes:
    """Four floats, worked on together."""

    _kind: ClassVar[Kind] = VECTOR
    __array_ufunc__ = None  # Makes a NumPy scalar on the left defer to the methods here.

    def __init__(self, values: Any) -> None:
        self.values: NDArray[np.float64] = np.full(LANES, values, np.float64)

    def __getitem__(self, lane: int) -> float:
        return self.values[lane]  # type: ignore[no-any-return]

    def __neg__(self) -> Lanes:
        return Lanes(-self.values)

    def __abs__(self) -> Lanes:
        return Lanes(abs(self.values))

    def __add__(self, other: Lanes | float) -> Lanes:
        return Lanes(self.values + lane_values(other))

    def __sub__(self, other: Lanes | float) -> Lanes:
        return Lanes(self.values - lane_values(other))

    def __mul__(self, other: Lanes | float) -> Lanes:
        return Lanes(self.values * lane_values(other))

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return Lanes(self.values / lane_values(other))

    def __radd__(self, other: float) -> Lanes:
        return Lanes(other + self.values)

    def __rsub__(self, other: float) -> Lanes:
        return Lanes(other - self.values)

    def __rmul__(self, other: float) -> Lanes:
        return Lanes(other * self.values)

    def __rtruediv__(self, other: float) -> Lanes:
        return Lanes(other / self.values)


def lane_values(x: Lanes | float) -> NDArray[np.float64]:
    return x.values if isinstance(x, Lanes) else np.full(LANES, x, np.float64)


class NumberPointer(Generic[Element]):
    """A pointer to numbers. Under CPython it checks positions where it knows the length."""

    _kind: ClassVar[Kind]
    _dtype: ClassVar[np.dtype[Any]]
    __slots__ = ("address", "numpy")

    def __init__(self, array: NDArray[Any]) -> None:
        if array.dtype != self._dtype or not array.flags.c_contiguous:
            raise TypeError(f"{type(self).__name__} needs a contiguous {self._dtype} array")
        self.numpy: NDArray[Any] = array if array.ndim == 1 else array.reshape(-1)
        self.address = data_address(array)

    @classmethod
    def zeros(cls, length: int) -> Self:
        return cls(np.zeros(length, cls._dtype))

    @classmethod
    def at(cls, address: Address) -> Self:
        memory = (ctypes.c_char * (_UNKNOWN_LENGTH if address else 0)).from_address(address or 8)
        array = cls(np.frombuffer(memoryview(memory), cls._dtype))
        array.address = address
        return array

    @overload
    def __getitem__(self, position: int) -> Element: ...
    @overload
    def __getitem__(self, position: slice) -> Self: ...
    def __getitem__(self, position: int | slice) -> Any:
        if isinstance(position, slice):
            view = type(self)(self.numpy[_not_negative(position.start) :])
            view.address = Address(self.address + position.start * self._dtype.itemsize)
            return view
        value = self.numpy[_not_negative(position)]
        # A NumPy float divides by zero as the machine does, where Python's raises.
        return value if self._dtype.kind == "f" else int(value)

    def __setitem__(self, position: int, value: Element) -> None:
        self.numpy[_not_negative(position)] = value


def data_address(array: NDArray[Any]) -> Address:
    if array.size and array.flags.writeable:  # Three times as fast as `array.ctypes`.
        return Address(ctypes.addressof(ctypes.c_char.from_buffer(array.data)))
    return Address(array.ctypes.data)


def _not_negative(position: int) -> int:
    if position < 0:
        raise IndexError(f"position {position} is negative")
    return position


class Floats(NumberPointer[float]):
    _dtype = np.dtype(np.float64)
    __slots__ = ()

    def load(self, position: int) -> Lanes:
        return Lanes([self[position + lane] for lane in range(LANES)])

    def gather(self, position: int) -> Lanes:
        """`load`, entry by entry: a whole vector must wait for entries that were just stored."""
        return self.load(position)

    def store(self, position: int, value: Lanes) -> None:
        for lane in range(LANES):
            self[position + lane] = value[lane]


class Ints(NumberPointer[int]):
    _dtype = np.dtype(np.int64)
    __slots__ = ()


class Int32s(NumberPointer[int]):
    _dtype = np.dtype(np.int32)
    __slots__ = ()


for _array, _element in ((Floats, FLOAT), (Ints, INT), (Int32s, INT32)):
    _array._kind = Kind("array", "ptr", (_element,), _array)


class Field:
    """One word of a record."""

    def __init__(self, label: str, position: int, kind: Kind) -> None:
        self.label, self.position, self.kind = label, position, kind

    def __repr__(self) -> str:
        return f"{self.label}@{self.position}: {self.kind} {self.kind.owner}"

    def __get__(self, record: Record, owner: type | None = None) -> Any:
        return record._ints[self.position]

    def __set__(self, record: Record, value: Any) -> None:
        record._ints[self.position] = value


class _BoolField(Field):
    def __get__(self, record: Record, owner: type | None = None) -> bool:
        return record._ints[self.position] != 0

    def __set__(self, record: Record, value: Any) -> None:
        record._ints[self.position] = 1 if value else 0


class _FloatField(Field):
    def __get__(self, record: Record, owner: type | None = None) -> float:
        return np.float64(record._floats[self.position])

    def __set__(self, record: Record, value: float) -> None:
        record._floats[self.position] = value


class _PointerField(Field):
    def __get__(self, record: Record, owner: type | None = None) -> Any:
        address = record._ints[self.position]
        kept = record._kept.get(self.position)
        if kept is not None and kept.address == address:
            return kept
        return _from_c(address, self.kind)

    def __set__(self, record: Record, value: Any) -> None:
        pointer = _pointer(value, self.kind)
        # Native code may have swapped this pointer with another field's: it is still in use.
        kept = record._kept.get(self.position)
        if kept is not None and kept.address != record._ints[self.position]:
            record._kept[-kept.address] = kept
        record._kept[self.position] = pointer
        record._ints[self.position] = pointer.address


_FIELD_CLASSES = {
    "int": Field,
    "Address": Field,
    "bool": _BoolField,
    "float": _FloatField,
    "array": _PointerField,
    "record": _PointerField,
    "function": _PointerField,
}


class Embed:
    """Marks a field that holds a whole record. `sizes` defines names in its arrays' lengths."""

    def __init__(self, **sizes: str) -> None:
        self.sizes = sizes

    def rewrite(self, length: str) -> str:
        return re.sub(r"\w+", lambda name: f"({self.sizes.get(name[0], name[0])})", length)


Inner = TypeVar("Inner")
Embedded = Annotated[Inner, Embed()]


class EmbeddedField(Field):
    def __get__(self, record: Record, owner: type | None = None) -> Any:
        return record._kept[self.position]

    def __set__(self, record: Record, value: Any) -> None:
        copy_record(record._kept[self.position], value)


_ATTACHED: WeakValueDictionary[tuple[type, int], Any] = WeakValueDictionary()
"""The records that know their arrays' lengths, for `at` to find again."""


class Record:
    """A C struct of 8-byte words, declared by annotations. A subclass appends to its base."""

    _kind: ClassVar[Kind]
    _fields: ClassVar[dict[str, Field]] = {}
    _words: ClassVar[int] = 0
    _arrays: ClassVar[dict[tuple[Field, ...], str]] = {}
    """The length of each declared array, by the fields that lead to it."""
    _layout: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        cls._kind = Kind("record", "ptr", (), cls)
        cls._fields, cls._arrays = dict(cls._fields), dict(cls._arrays)
        scope = vars(sys.modules[cls.__module__])
        own = inspect.get_annotations(cls, globals=scope, locals={cls.__name__: cls}, eval_str=True)
        for name, annotation in own.items():
            mark = getattr(annotation, "__metadata__", [None])[0]
            kind = kind_of(annotation)
            if kind.name not in _FIELD_CLASSES or name in ("address", "at", "memory", "packing"):
                raise TranslationError(f"{cls.__name__}.{name} cannot be a field")
            field_class = EmbeddedField if isinstance(mark, Embed) else _FIELD_CLASSES[kind.name]
            field = cls._fields[name] = field_class(f"{cls.__name__}.{name}", cls._words, kind)
            setattr(cls, name, field)
            if isinstance(mark, Embed):
                for path, length in kind.owner._arrays.items():
                    cls._arrays[field, *path] = mark.rewrite(length)
            elif isinstance(mark, str):
                cls._arrays[field,] = mark
            cls._words += kind.owner._words if isinstance(mark, Embed) else 1
        cls._layout = ctypes.c_char * (8 * max(cls._words, 1))

    def __init__(self, **fields: object) -> None:
        self._attach(self._layout())
        for name, value in fields.items():
            self._fields[name].__set__(self, value)

    @classmethod
    def at(cls, address: Address) -> Self:
        return _ATTACHED.get((cls, address)) or cls._over(cls._layout.from_address(address))

    @classmethod
    def _over(cls, memory: Any) -> Self:
        record = cls.__new__(cls)
        record._attach(memory)
        return record

    @classmethod
    def packing(cls, *names: str) -> struct.Struct:
        """Return the format of some fields in a record's `memory`: the quick way to many at once.

        The names must be in the fields' order. `inner.field` is one of an embedded record.
        """
        codes, end = "", 0
        for name in names:
            owner, position = cls, 0
            for part in name.split("."):
                field = owner._fields[part]
                owner, position = field.kind.owner, position + field.position
            if position < end:
                raise ValueError(f"{names} are not fields of {cls.__name__} in their order")
            codes += f"{8 * (position - end)}x{'d' if field.kind is FLOAT else 'q'}"
            end = position + 1
        return struct.Struct(codes)

    def _attach(self, memory: Any) -> None:
        self.memory = view = memoryview(memory).cast("B")
        self._ints, self._floats = view.cast("q"), view.cast("d")
        self.address = Address(ctypes.addressof(memory))
        self._kept: dict[int, Any] = {
            field.position: inner._over(inner._layout.from_buffer(view, 8 * field.position))
            for field in self._fields.values()
            if isinstance(field, EmbeddedField) and (inner := field.kind.owner)
        }
        _ATTACHED[type(self), self.address] = self


def copy_record(target: Record, source: Record) -> None:
    """Copy all of `source` into a record of its class, or of a subclass."""
    target.memory[: 8 * source._words] = source.memory[: 8 * source._words]
    for field in source._fields.values():
        if isinstance(field, EmbeddedField):
            field.__set__(target, field.__get__(source))
        elif field.position in source._kept:
            target._kept[field.position] = source._kept[field.position]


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
            _pointer(value, kind) if kind.name in ("array", "record", "function") else value
            for value, kind in zip(arguments, parameters, strict=True)
        ]
        return _from_c(self.raw(*(getattr(value, "address", value) for value in held)), result)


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
        result = function(*map(_from_c, raw, kind.parts))
        return bool(result) if kind.parts[-1] == BOOL else getattr(result, "address", result)

    code = _prototype(kind)(enter)
    return FunctionPointer(ctypes.cast(code, ctypes.c_void_p).value or 0, kind, code)


def _pointer(value: Any, kind: Kind) -> Any:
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


def _from_c(raw: Any, kind: Kind) -> Any:
    if kind.name == "function":
        return FunctionPointer(raw or 0, kind)
    if kind.ir == "ptr":
        return kind.owner.at(raw or 0) if kind.owner else raw or 0
    return np.float64(raw) if kind == FLOAT else raw


def address_of(value: NumberPointer[Any] | Record | Callable[..., Any]) -> Address:
    """Return the address of an array, a record or a function."""
    pointer: Any = value if hasattr(value, "address") else _callback(value)
    return Address(pointer.address)


def function_at(address: int, signature: object) -> Any:
    """Return the C function at `address`, given its type as `Callable[[...], ...]`."""
    return FunctionPointer(address, kind_of(signature))
