"""Arrays and records as CPython sees them, over the same memory that machine code sees."""

from __future__ import annotations

import ctypes
import inspect
import re
import struct
import sys
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar, overload
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.native.calls import as_pointer, from_c
from diffsl_lab.native.kinds import FLOAT, INT, INT32, Address, Kind, TranslationError, kind_of
from diffsl_lab.native.lanes import Lanes
from diffsl_lab.simd import LANES

_UNKNOWN_LENGTH = 1 << 40

Element = TypeVar("Element", int, float)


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
        """Return the array at an address, of unknown length. Its memory is not touched."""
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
        return from_c(address, self.kind)

    def __set__(self, record: Record, value: Any) -> None:
        pointer = as_pointer(value, self.kind)
        # Native code may have moved the old pointer to another field, so what it points at is
        # kept on, under a key that is no position.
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
        self._kept: dict[int, Any] = {}
        """By position: each embedded record, and what Python has made a field point at."""
        for field in self._fields.values():
            if isinstance(field, EmbeddedField):
                inner, at = field.kind.owner, field.position
                self._kept[at] = inner._over(inner._layout.from_buffer(view, 8 * at))
        _ATTACHED[type(self), self.address] = self


def copy_record(target: Record, source: Record) -> None:
    """Copy all of `source` into a record of its class, or of a subclass."""
    target.memory[: 8 * source._words] = source.memory[: 8 * source._words]
    for field in source._fields.values():
        if isinstance(field, EmbeddedField):
            field.__set__(target, field.__get__(source))
        elif field.position in source._kept:
            target._kept[field.position] = source._kept[field.position]
