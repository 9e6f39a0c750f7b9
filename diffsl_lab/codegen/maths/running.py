"""The functions as machine code, for kernels to call and for folding constants."""

import ctypes
import functools
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from diffsl_lab import jit
from diffsl_lab.arrays import FloatArray
from diffsl_lab.codegen.maths.catalogue import WIDTHS, arity, definitions, revision, symbol

# Calls a scalar function on each of n ≥ 1 entries. A function of one argument ignores the second.
_MAP = """
define void @{key}(ptr %function, ptr %xs, ptr %ys, ptr %results, i64 %n) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %x.at = getelementptr double, ptr %xs, i64 %i
  %y.at = getelementptr double, ptr %ys, i64 %i
  %result.at = getelementptr double, ptr %results, i64 %i
  %x = load double, ptr %x.at
  %y = load double, ptr %y.at
  %result = call double %function(double %x, double %y)
  store double %result, ptr %result.at
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %exit
exit:
  ret void
}}
"""

_loaded: dict[tuple[str, int], jit.Library] = {}


def libraries(names: Iterable[str]) -> list[jit.Library]:
    """Return the code of these functions, on every number of lanes, for `jit.load`'s `needs`."""
    names = sorted(set(names))
    if new := [name for name in names if (name, 1) not in _loaded]:
        calls = {symbol(name, lanes): (name, lanes) for name in new for lanes in WIDTHS}
        found = jit.load(list(calls), lambda keys: _module(calls[key][0] for key in keys), level=1)
        _loaded.update({calls[key]: found[key].library for key in calls})
    return list(dict.fromkeys(_loaded[name, lanes] for name in names for lanes in WIDTHS))


def _module(names: Iterable[str]) -> str:
    return definitions([(name, lanes) for name in names for lanes in WIDTHS], "dso_local")


def address(name: str) -> int:
    """Return where the scalar code of a function is. It stays loaded for good."""
    if (name, 1) not in _loaded:
        libraries([name])
    return _loaded[name, 1].addresses[symbol(name, 1)]


def apply(name: str, *arrays: ArrayLike) -> FloatArray:
    """Apply a function to arrays, which broadcast, with the very code that kernels call."""
    if len(arrays) != arity(name):
        raise TypeError(f"{name} takes {arity(name)} argument(s), not {len(arrays)}")
    function = address(name)
    broadcast = np.broadcast_arrays(*(np.asarray(array, np.float64) for array in arrays))
    inputs = [np.require(array, requirements=["C", "A"]) for array in broadcast]
    results = np.empty(inputs[0].shape)
    if results.size:
        pointers = (array.ctypes.data for array in (inputs[0], inputs[-1], results))
        _map()[0](function, *pointers, results.size)
    return results


@functools.cache
def _map() -> tuple[Callable[..., None], jit.Library]:
    key = f"map_{revision()}"
    found = jit.load([key], lambda _: _MAP.format(key=key), level=0)[key]
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, ctypes.c_int64)
    return prototype(found.address), found.library
