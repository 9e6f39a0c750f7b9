"""Each tensor's shape, layout and place in memory, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod

import numpy as np

from diffsl_lab.analysis.checked import Tensor
from diffsl_lab.analysis.dependencies import dependency_class
from diffsl_lab.analysis.support import unravel
from diffsl_lab.arrays import IntArray
from diffsl_lab.core import Core
from diffsl_lab.errors import Span
from diffsl_lab.kernels.blocks import frequency
from diffsl_lab.kernels.ir import Buffer
from diffsl_lab.kernels.storage import Storage


@dataclass(frozen=True)
class TensorLayout:
    name: str
    shape: tuple[int, ...]
    kind: str
    """dense, diagonal or sparse; or label."""
    entries: int
    """How many entries may be non-zero."""
    dependency: str
    memory: str
    """Where its values lie, and when they are computed."""
    stored: int
    """How many doubles it takes there."""
    uses: tuple[str, ...]
    """The tensors that its text reads."""
    span: Span = field(repr=False)
    keys: IntArray | None = field(repr=False, compare=False)

    def coords(self) -> IntArray:
        """Return the entries that may be non-zero, as `coords[axis, entry]`."""
        keys = np.arange(self.entries) if self.keys is None else self.keys
        return np.array(unravel(keys, self.shape), np.int64).reshape(len(self.shape), len(keys))


def describe_layouts(core: Core) -> dict[str, TensorLayout]:
    owners = _owners(core)
    return {
        name: _describe(core, name, symbol.tensor, owners)
        for name, symbol in core.checked.symbols.items()
        if not symbol.is_label
    }


def describe_labels(core: Core) -> dict[str, TensorLayout]:
    owners, found = _owners(core), {}
    for name, (tensor, start, shape, span, is_label) in core.checked.symbols.items():
        if is_label:
            keys = None if tensor.keys is None else _keys_within(tensor, start, shape)
            entries = prod(shape) if keys is None else len(keys)
            place = f"a label in {owners[tensor]}"
            if tensor.initial and tensor in core.checked.inputs:
                first = core.compiled.lowered.storage[tensor].offset
                place += f": parameter vector, {first}:{first + entries}"
            elif start:
                place += f", from entry {', '.join(map(str, start))}"
            dependency, uses = dependency_class(tensor.depends), (owners[tensor],)
            found[name] = TensorLayout(
                name, shape, "label", entries, dependency, place, 0, uses, span, keys
            )
    return found


def _keys_within(tensor: Tensor, start: tuple[int, ...], shape: tuple[int, ...]) -> IntArray:
    return Storage(Buffer("", 0), tensor.shape, tensor.keys).box(start, shape)[1]


def _owners(core: Core) -> dict[Tensor, str]:
    """Return the name that each tensor is listed under."""
    symbols, defined = core.checked.symbols, core.checked.defined
    owners = {symbol.tensor: name for name, symbol in symbols.items() if not symbol.is_label}
    for definition in core.checked.module.definitions:
        owner = owners[defined[definition.key].tensor]
        for block in definition.formulas:
            if block.label:
                owners.setdefault(defined[block.label.key].tensor, owner)
    return owners


def _describe(core: Core, name: str, tensor: Tensor, owners: dict[Tensor, str]) -> TensorLayout:
    direct = (tensor.initial or tensor).uses
    # A table of `interp1d` has no name, so what it reads counts as read by its user.
    read = [each for used in direct for each in ([used] if used in owners else used.upstream())]
    return TensorLayout(
        name,
        tensor.shape,
        _kind(tensor),
        tensor.entries,
        dependency_class(tensor.depends),
        _memory(core, tensor),
        core.compiled.lowered.storage[tensor].count,
        tuple(dict.fromkeys(owners[used] for used in read if used in owners)),
        tensor.span,
        tensor.keys,
    )


def _kind(tensor: Tensor) -> str:
    if tensor.keys is None or tensor.entries == tensor.size:
        return "dense"
    if len(tensor.shape) > 1 and set(tensor.shape) == {tensor.entries}:
        diagonal = np.arange(tensor.entries)
        if all((along == diagonal).all() for along in unravel(tensor.keys, tensor.shape)):
            return "diagonal"
    return "sparse"


def _memory(core: Core, tensor: Tensor) -> str:
    storage = core.compiled.lowered.storage[tensor]
    if storage.buffer is core.compiled.lowered.params:
        return f"parameter vector, {storage.offset}:{storage.offset + storage.count}"
    if tensor.initial:
        return "the solver's own vector"
    how = (
        "constants, filled when compiling",
        "frame, filled when an input or N changes",
        "frame, filled on each call",
    )
    return how[frequency(tensor.depends)]
