"""Pack a call's arguments into one array, with the framework's own operations.

The framework then carries gradients back to the arguments, whatever their shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.arrays import IntArray
from diffsl_lab.core import Core
from diffsl_lab.entries import Entries, is_by_name


class Arrays(NamedTuple):
    """What we need of a framework."""

    convert: Callable[[Any], Any]
    broadcast_to: Callable[[Any, tuple[int, ...]], Any]
    concatenate: Callable[[list[Any], int], Any]


def pack(core: Core, params: Any, u0: Any, arrays: Arrays) -> tuple[Any, IntArray]:
    """Return `values[*batch, entry]`, and each entry's place among the inputs and then states."""
    u0 = u0._as_start(core.states.names) if hasattr(u0, "_as_start") else u0  # An equilibrium.
    pieces = [
        *_pieces(core.inputs, params, "params", 0, arrays),
        *_pieces(core.states, u0, "u0", core.inputs.count, arrays),
    ] or [("", arrays.convert([]), np.zeros(0, np.int64))]
    places = np.concatenate([own for _, _, own in pieces])
    if len(repeated := np.flatnonzero(np.bincount(places) > 1)):
        name = (*core.inputs.names, *core.states.names)[repeated[0]]
        raise ValueError(f"{name!r} is given twice")
    batches = {name: tuple(values.shape[:-1]) for name, values, _ in pieces}
    try:
        batch = np.broadcast_shapes(*batches.values())
    except ValueError:
        found = ", ".join(f"{name} has {shape}" for name, shape in batches.items() if shape)
        raise ValueError(f"the batches must have one shape, but {found}") from None
    spread = [arrays.broadcast_to(values, (*batch, len(own))) for _, values, own in pieces]
    return arrays.concatenate(spread, -1), places


def _pieces(
    entries: Entries, given: Any, argument: str, offset: int, arrays: Arrays
) -> Iterator[tuple[str, Any, IntArray]]:
    """Yield a name for messages, `values[*batch, entry]` and the entries' places."""
    if given is None:
        return
    if is_by_name(given):
        named = [(f"{argument}[{key!r}]", x, entries.positions(key)) for key, x in given.items()]
    else:
        named = [(argument, given, np.arange(entries.count))]
    for name, value, positions in named:
        array = arrays.convert(value)
        shape = tuple(array.shape)
        if not shape:
            array = arrays.broadcast_to(array, shape := positions.shape)
        batch = shape[: len(shape) - positions.ndim]
        if shape[len(batch) :] != positions.shape:
            wanted = f"{positions.shape}, after any axes of a batch"
            raise ValueError(f"{name} has shape {shape}, but the model needs {wanted}")
        yield name, array.reshape(*batch, positions.size), offset + positions.ravel()
