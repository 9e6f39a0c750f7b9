"""The names by which users address the entries of a tensor."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice, product

import numpy as np

from diffsl_lab.analysis.checked import SPECIAL_NAMES, CheckedBlock, Tensor
from diffsl_lab.analysis.patterns import block_keys
from diffsl_lab.analysis.support import EVERYWHERE, find, unravel
from diffsl_lab.arrays import IntArray
from diffsl_lab.syntax.names import from_key


def block_entries(tensor: Tensor, block: CheckedBlock) -> IntArray:
    """Return where each point of `block` stands among the entries of `tensor`, or -1."""
    keys = block_keys(block, EVERYWHERE, tensor.shape)
    return keys if tensor.keys is None else find(tensor.keys, keys)


def entry_names(tensor: Tensor, limit: int | None = None) -> list[str]:
    """Name each entry by its label (`k`, `c[3]`), or else by its place (`out[0]`)."""
    count = tensor.entries if limit is None else min(limit, tensor.entries)
    names = [""] * count
    for block in (tensor.initial or tensor).blocks:
        label = block.syntax.label
        if label is None or (limit and block.start and block.start[0] >= limit):
            continue
        if limit and len(block.shape) == 1:
            entries = list(range(block.start[0], min(limit, block.start[0] + block.size)))
        else:
            entries = block_entries(tensor, block).tolist()
        ranges = [range(min(block.lengths[axis], len(entries))) for axis in block.own_axes]
        for entry, point in zip(entries, islice(product(*ranges), len(entries)), strict=True):
            if 0 <= entry < count:
                names[entry] = indexed(label.name, point)
    unnamed = np.array([entry for entry, name in enumerate(names) if not name], np.int64)
    keys = unnamed if tensor.keys is None else tensor.keys[unnamed]
    is_bare = tensor.size == 1 and tensor.name not in SPECIAL_NAMES
    coords = [along.tolist() for along in unravel(keys, tensor.shape or (1,))]
    for entry, *place in zip(unnamed.tolist(), *coords, strict=True):
        names[entry] = indexed(from_key(tensor.name), () if is_bare else tuple(place))
    return names


def vector_names(tensors: Iterable[Tensor]) -> list[str]:
    """Name the entries of `tensors`, one after the other."""
    return [name for tensor in tensors for name in entry_names(tensor)]


def indexed(name: str, point: tuple[int, ...]) -> str:
    """Return "c[1,2]"; or "c", for no axes."""
    return f"{name}[{','.join(map(str, point))}]" if point else name
