"""A long list of plain numbers, checked as whole arrays. Exported matrices are such lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod

import numpy as np

from diffsl_lab.analysis.checked import CheckedBlock, Tensor
from diffsl_lab.analysis.support import expand_ranges, is_increasing, ravel
from diffsl_lab.limits import MAX_ENTRIES, MAX_POSITIONS, MAX_RANK
from diffsl_lab.syntax import ast

_LONGEST_MEAN_RANGE = 64


class NumberListTensor(Tensor):
    """Its pattern and its values are known from the start, and its blocks made only on demand."""

    def __init__(self, definition: ast.Definition, check: Callable[[], Tensor]) -> None:
        super().__init__(definition.key, definition.header)
        del self.blocks
        self._check = check

    @cached_property
    def blocks(self) -> list[CheckedBlock]:  # type: ignore[override]
        return self._check().blocks

    @property
    def formulas(self) -> Sequence[CheckedBlock]:
        return ()


def check_number_list(definition: ast.NumberList, check: Callable[[], Tensor]) -> Tensor | None:
    """Return what `check` and `find_patterns` would make; or None if they have anything to say."""
    starts, lengths, values = definition.starts, definition.lengths, definition.values
    rank = len(definition.indices)
    if len(set(definition.indices)) < rank or rank > MAX_RANK:
        return None
    if len(starts) != rank or lengths.min() < 1 or (rank > 1 and lengths.max() > 1):
        return None
    shape = tuple((starts + lengths).max(axis=1).tolist())
    most_entries = min(MAX_ENTRIES, _LONGEST_MEAN_RANGE * len(values))
    if prod(shape) > MAX_POSITIONS or lengths[0].sum() > most_entries:
        return None
    owners, keys = expand_ranges(ravel(starts, shape, len(values)), lengths[0])
    order = np.argsort(keys, kind="stable")
    keys, values = keys[order], values[owners[order]]
    if not is_increasing(keys):
        return None
    tensor = NumberListTensor(definition, check)
    is_entry = (values != 0) | np.signbit(values)
    tensor.shape = shape
    tensor.literal_keys, tensor.literal_values = keys[is_entry], values[is_entry]
    is_written_vector = rank == 1 and len(keys) == tensor.size
    if is_entry.sum() < tensor.size and not is_written_vector:
        tensor.keys = tensor.literal_keys
    return tensor
