"""Address the entries of a model's inputs, states or outputs by name."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.analysis.checked import SPECIAL_NAMES, Tensor
from diffsl_lab.analysis.names import block_entries, indexed, vector_names
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.syntax.names import from_key


class Entries:
    """The entries of `tensors`, one after the other. Each is a `kind`, such as "input"."""

    def __init__(self, tensors: Sequence[Tensor], kind: str) -> None:
        self._tensors, self.kind = tensors, kind
        self.count = sum(tensor.entries for tensor in tensors)
        self._shape = (self.count,)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(vector_names(self._tensors))

    @cached_property
    def groups(self) -> dict[str, IntArray]:
        """The positions of each label, and of each unlabelled tensor or entry, in order.

        They are shaped like the label, but have no axes if there is only one.
        """
        groups = dict(self._labels)
        for tensor in self._tensors:
            labelled = any(block.syntax.label for block in (tensor.initial or tensor).blocks)
            if not labelled and tensor.name not in SPECIAL_NAMES:
                name = from_key(tensor.name)
                groups[name] = self._wholes[name]
        covered = np.zeros(self.count, bool)
        for positions in groups.values():
            covered[positions] = True
        groups.update((self.names[at], np.array(at)) for at in np.flatnonzero(~covered))
        return dict(sorted(groups.items(), key=lambda group: group[1].min(initial=self.count)))

    def find(self, name: Any) -> IntArray | None:
        """Return the positions that `name` stands for: a label, a tensor or a single entry."""
        if not isinstance(name, str):
            return None
        if name in self._labels:
            return self._labels[name]
        if name in self._wholes:
            return self._wholes[name]
        if name.endswith("]"):
            stem, bracket, place = name.rpartition("[")
            at = self._places.get(
                name, self._places.get(stem.strip() + bracket + place.replace(" ", ""))
            )
            return None if at is None else np.array(at)
        return None

    def positions(self, name: Any) -> IntArray:
        found = self.find(name)
        if found is None:
            raise ValueError(arguments.unknown_name(name, self.kind, self.groups))
        return found

    def select(self, names: str | Iterable[str]) -> list[int]:
        """Return the positions of `names`, flat and each once."""
        listed = [names] if isinstance(names, str) else names
        return list(dict.fromkeys(at for n in listed for at in self.positions(n).ravel().tolist()))

    def vector(self, given: Any, name: str, base: FloatArray) -> FloatArray:
        """Return the argument `name`: a flat vector, or a mapping of some names over `base`."""
        if (
            type(given) is np.ndarray
            and given.shape == self._shape
            and given.dtype == arguments.DOUBLE
        ):
            values = given.copy()
        elif not is_by_name(given):
            values = arguments.vector(given, name, self.count, f"{self.kind}s")
        else:
            values, scalars = base.copy(), self._scalars
            for key, value in (given if type(given) is dict else dict(given)).items():
                if isinstance(value, float) and key in scalars:
                    values[scalars[key]] = value
                else:
                    self.assign(values, key, value, name)
        if self.count and math.isnan(values.item(at := values.argmax())):  # NaN counts as largest.
            raise ValueError(f"{name} is NaN for the {self.kind} {self.names[at]!r}")
        return values

    def assign(self, values: FloatArray, key: Any, value: Any, argument: str) -> None:
        """Set the entries called `key` to `value`, which came in the mapping `argument`."""
        positions, name = self.positions(key), f"{argument}[{key!r}]"
        array = arguments.reals(value, name)
        shape = array.shape
        if shape and shape not in (positions.shape, (positions.size,)):
            wanted = f"shape {positions.shape}" if positions.ndim else "one number"
            raise ValueError(f"{name} has shape {shape}, but the model needs {wanted}")
        values[positions] = array.reshape(positions.shape) if shape else array

    @cached_property
    def _scalars(self) -> dict[str, int]:
        return {name: int(at) for name, at in self.groups.items() if not at.ndim}

    @cached_property
    def _places(self) -> dict[str, int]:
        places = {name: at for at, name in enumerate(self.names)}
        for name, positions in self._wholes.items():
            if positions.ndim <= 1:
                places |= {f"{name}[{k}]": at for k, at in enumerate(positions.ravel().tolist())}
        return places

    @cached_property
    def _wholes(self) -> dict[str, IntArray]:
        wholes, offset = {}, 0
        for tensor in self._tensors:
            shape = tensor.shape if tensor.keys is None else (tensor.entries,)
            wholes[from_key(tensor.name)] = _shaped(offset + np.arange(tensor.entries), shape)
            offset += tensor.entries
        return wholes

    @cached_property
    def _labels(self) -> dict[str, IntArray]:
        labels, offset = {}, 0
        for tensor in self._tensors:
            for block in (tensor.initial or tensor).blocks:
                if block.syntax.label:
                    entries = block_entries(tensor, block)
                    labels[block.syntax.label.name] = _shaped(
                        offset + entries[entries >= 0], block.shape
                    )
            offset += tensor.entries
        return labels


def _shaped(positions: IntArray, shape: tuple[int, ...]) -> IntArray:
    if len(positions) == 1:
        return positions.reshape(())
    return positions.reshape(shape) if len(positions) == np.prod(shape) else positions


def entry_headers(name: str, shape: tuple[int, ...]) -> list[str]:
    """Return a header for each entry of something called `name`, such as "c[0]" and "c[1]"."""
    return [indexed(name, point) for point in np.ndindex(shape)]


def is_by_name(given: Any) -> bool:
    """Tell a mapping, or a pandas Series with names in its index, from a flat vector."""
    if type(given) is dict or not hasattr(given, "keys"):
        return type(given) is dict
    return isinstance(given, Mapping) or any(isinstance(key, str) for key in dict(given))
