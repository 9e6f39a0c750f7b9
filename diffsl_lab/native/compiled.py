"""From native functions to machine code, through the cache."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from diffsl_lab import jit
from diffsl_lab.native.calls import FunctionPointer, signature_kind
from diffsl_lab.native.definitions import NO_SETTINGS, Settings, describe_bound, fingerprint
from diffsl_lab.native.kinds import Address

Parameters = ParamSpec("Parameters")
Result_co = TypeVar("Result_co", covariant=True)
Result = TypeVar("Result")


class Compiled(Protocol[Parameters, Result_co]):
    """A native function as machine code, which lives as long as this object."""

    @property
    def address(self) -> Address: ...

    @property
    def raw(self) -> Callable[..., Result_co]:
        """The bare ctypes function, which takes addresses in place of arrays and records."""

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result_co: ...


def _key(function: Callable[..., Any], settings: Settings) -> str:
    chosen = sorted(
        f"{setting.name}={describe_bound(value)}" for setting, value in settings.items()
    )
    digest = jit.digest(function.__module__, fingerprint(function.__module__), *chosen)
    return f"{function.__name__}_{digest}"


def _translate(entries: Mapping[str, Callable[..., Any]], settings: Settings) -> str:
    from diffsl_lab.native.statements import translate  # Cached code needs no translator.

    if not gc.isenabled():
        return translate(entries, settings)
    gc.disable()  # Syntax trees are many objects, and no garbage.
    try:
        return translate(entries, settings)
    finally:
        gc.enable()


def build_all(
    functions: Sequence[Callable[..., Any]], settings: Settings = NO_SETTINGS, *, level: int = 2
) -> list[Compiled[..., Any]]:
    """Compile those of several functions that are not cached, as one module."""
    keyed = [(_key(function, settings), function) for function in functions]
    by_key = dict(keyed)
    symbols = jit.load(
        list(by_key),
        lambda missing: _translate({key: by_key[key] for key in missing}, settings),
        level=level,
    )
    return [FunctionPointer(symbols[k].address, signature_kind(f), symbols[k]) for k, f in keyed]


def build(
    function: Callable[Parameters, Result], settings: Settings = NO_SETTINGS, *, level: int = 2
) -> Compiled[Parameters, Result]:
    """Compile a native function with all that it calls, or fetch it from the cache."""
    return cast("Compiled[Parameters, Result]", build_all([function], settings, level=level)[0])


def is_built(
    function: Callable[..., Any], settings: Settings = NO_SETTINGS, *, level: int = 2
) -> bool:
    """Say whether `build` would need no compiling."""
    return jit.is_cached(_key(function, settings), level)


def llvm_ir(function: Callable[..., Any], settings: Settings = NO_SETTINGS) -> str:
    """Return the module that `build` compiles, before optimisation."""
    return _translate({_key(function, settings): function}, settings)
