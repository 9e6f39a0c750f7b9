"""Shapes and indices, as messages word them."""

from __future__ import annotations

from collections.abc import Sequence

from diffsl_lab.syntax.names import INDICES


def describe_shape(shape: Sequence[int]) -> str:
    if len(shape) < 2:
        return f"a vector of length {shape[0]}" if shape else "a scalar"
    return f"a {' x '.join(map(str, shape))} {'matrix' if len(shape) == 2 else 'tensor'}"


def with_indices(name: str, rank: int) -> str:
    """Return "`A_ij`" for a rank of 2."""
    return f"`{name}_{INDICES[:rank]}`" if rank else f"`{name}`"


def count_indices(indices: str) -> str:
    return "1 index" if len(indices) == 1 else f"{len(indices)} indices"
