"""Marking functions and constants as native, and fingerprinting them without translation."""

from __future__ import annotations

import ast
import contextlib
import enum
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any, Generic, TypeVar, overload

from diffsl_lab import jit
from diffsl_lab.native.calls import FunctionPointer
from diffsl_lab.native.kinds import Kind, TranslationError, kind_of
from diffsl_lab.native.memory import Record

Function = TypeVar("Function", bound=Callable[..., Any])
Bound = TypeVar("Bound")


@dataclass(frozen=True, slots=True)
class CompilerHints:
    inline: bool | None
    disjoint: bool
    rolled: bool


MARKS: dict[object, CompilerHints] = {}
_SOURCES: dict[str, str] = {}


@overload
def native(function: Function, /) -> Function: ...
@overload
def native(
    *, inline: bool | None = None, disjoint: bool = False, rolled: bool = False
) -> Callable[[Function], Function]: ...
def native(
    function: Any = None,
    /,
    *,
    inline: bool | None = None,
    disjoint: bool = False,
    rolled: bool = False,
) -> Any:
    """Mark a module-level function as translatable, and return it unchanged."""
    if function is None:
        return functools.partial(native, inline=inline, disjoint=disjoint, rolled=rolled)
    MARKS[function] = CompilerHints(inline, disjoint, rolled)
    _source(function.__module__)  # Read now: the file may change before the first translation.
    return function


def _source(module: str) -> str:
    if module not in _SOURCES:
        loaded = sys.modules[module]
        read = getattr(loaded.__loader__, "get_source", None)
        _SOURCES[module] = read(module) if read else inspect.getsource(loaded)
    return _SOURCES[module]


@functools.cache
def _lines(module: str) -> list[str]:
    return _source(module).split("\n")


@functools.cache
def syntax_tree(function: Callable[..., Any]) -> ast.FunctionDef:
    """Parse just this function: a build needs few of most modules."""
    if function not in MARKS or "." in function.__qualname__:
        raise TranslationError(f"{function.__qualname__} is not a module-level native function")
    first, lines = function.__code__.co_firstlineno - 1, _lines(function.__module__)
    end = first + (2 if lines[first].startswith("@") else 1)
    while True:
        # Skip the lines that go on with it: blank, indented, closing a bracket, or comments.
        while end < len(lines) and lines[end][:1] in " )#":
            end += 1
        try:
            tree = ast.parse("\n" * first + "\n".join(lines[first:end])).body[0]
        except SyntaxError:  # That was no end, but a line of a string, say.
            if (end := end + 1) > len(lines):
                raise
        else:
            assert isinstance(tree, ast.FunctionDef)
            return tree


@dataclass(frozen=True)
class Binding(Generic[Bound]):
    """What each build must fix: a native function, a record class, a table, or a named tuple."""

    name: str
    default: Any = None

    @property
    def value(self) -> Bound:
        bound: Bound = _CHOSEN.get().get(self, self.default)
        return bound


@dataclass(frozen=True)
class Setting(Binding[int]):
    """A whole number that is fixed for each build."""

    default: int = 0


Settings = Mapping[Any, Any]
NO_SETTINGS: Settings = MappingProxyType({})
_CHOSEN: ContextVar[Settings] = ContextVar("settings", default=NO_SETTINGS)


@contextlib.contextmanager
def using(settings: Settings) -> Iterator[None]:
    """Choose settings for native functions that run under CPython."""
    token = _CHOSEN.set(settings)
    try:
        yield
    finally:
        _CHOSEN.reset(token)


@dataclass(frozen=True, slots=True)
class CFunction:
    """A function of the C library, found by name when linking."""

    name: str
    kind: Kind

    def __call__(self, *arguments: Any) -> Any:
        if (address := jit.c_address(self.name)) is None:
            raise LookupError(f"the C library has no function {self.name!r}")
        return FunctionPointer(address, self.kind)(*arguments)


def c_function(name: str, signature: object) -> Any:
    """Declare a C library function, given its type as `Callable[[...], ...]`."""
    return CFunction(name, kind_of(signature))


@functools.cache
def fingerprint(module: str) -> str:
    """Digest everything that can shape the code of a module's native functions."""
    facts = [_translator_facts()]
    package = module.partition(".")[0]
    pending: list[Any] = [sys.modules[module]]
    seen = set(pending)
    while pending:
        own, refers_to = _facts_of(pending.pop(), package)
        facts.append(own)
        pending += [reached for reached in refers_to if reached not in seen]
        seen.update(refers_to)
    return jit.digest("".join(facts))


@functools.cache
def _translator_facts() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return jit.digest(*(source.read_bytes() for source in sources))


@functools.cache
def _facts_of(item: Any, package: str) -> tuple[str, list[Any]]:
    """Digest a module, a record class or an enumeration, and list those that it refers to."""
    facts: list[str] = []
    reached: list[Any] = []
    if isinstance(item, ModuleType):
        reached += _describe_module(item, facts, package)
    elif isinstance(item, enum.EnumMeta):
        facts += (f"{name}={each._value_!r}" for name, each in item._member_map_.items())
    else:
        facts += item._arrays.values()
        for field in item._fields.values():
            facts.append(f"{field.label}@{field.position}: {_spell(field.kind, reached)}")
    return jit.digest("\0".join(facts)), list(dict.fromkeys(reached))


def _spell(kind: Kind, records: list[Any]) -> str:
    if kind.name == "record":
        records.append(kind.owner)
        return str(kind.owner.__name__)
    if kind.name == "array" or not kind.parts:
        return kind.owner.__name__ if kind.owner else kind.name
    return str([_spell(part, records) for part in kind.parts])


def _describe_module(module: ModuleType, facts: list[str], package: str) -> Iterator[Any]:
    facts.append(_SOURCES.get(module.__name__, ""))
    for name, value in list(vars(module).items()):
        if type(value) is FunctionType:
            if value in MARKS:
                yield sys.modules[value.__module__]
        elif isinstance(value, type):
            if issubclass(value, (Record, enum.Enum)):
                yield value
        elif isinstance(value, ModuleType):
            # A package's attributes depend on what has been imported so far.
            is_submodule = value.__name__ == f"{module.__name__}.{name}"
            if value.__name__.partition(".")[0] == package and not is_submodule:
                yield value
        elif _is_constant(value):
            facts.append(f"{name}={value!r}")


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(item, int | float) or _is_constant(item) for item in value)
    is_signature = getattr(value, "__origin__", None) is Callable
    return is_signature or isinstance(value, (int, float, Binding, CFunction))


def describe_bound(value: object) -> str:
    """Return text that changes whenever code built with this value of a setting would."""
    if isinstance(value, FunctionType | type):
        return f"{value.__qualname__}:{fingerprint(value.__module__)}"
    if isinstance(value, Mapping):
        return describe_bound(tuple(value.items()))
    if isinstance(value, tuple):
        return f"({', '.join(map(describe_bound, value))})"
    return repr(int(value) if isinstance(value, int) else value)
