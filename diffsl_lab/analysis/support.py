"""Sets of index tuples: where a subexpression may be non-zero.

All of it works on whole arrays, in time and memory that follow the number of points.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from diffsl_lab.arrays import IntArray
from diffsl_lab.limits import MAX_ENTRIES

Axes = tuple[int, ...]
Lengths = Mapping[int, int]

_MOST_PARTS_UNLISTED = 32


class TooLargeError(MemoryError):
    """Something would need more entries than the limit allows."""


def check_entries(count: int) -> None:
    if count > MAX_ENTRIES:
        raise TooLargeError(f"needs {count:,} entries, and the limit is {MAX_ENTRIES:,}")


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def ravel(coords: Iterable[IntArray | int], shape: Sequence[int], count: int) -> IntArray:
    """Return the row-major positions of `count` points."""
    keys = np.zeros(count, np.int64)
    for along, stride in zip(coords, row_major_strides(shape), strict=True):
        keys += along * stride
    return keys


def unravel(keys: IntArray, shape: Sequence[int]) -> list[IntArray]:
    if len(shape) == 1:
        return [keys]
    strides = row_major_strides(shape)
    return [keys // stride % length for stride, length in zip(strides, shape, strict=True)]


def is_increasing(keys: IntArray) -> bool:
    return len(keys) < 2 or bool((keys[1:] > keys[:-1]).all())


def run_starts(ordered: IntArray) -> IntArray:
    """Return where each run of equal values starts."""
    first = np.ones(len(ordered), bool)
    first[1:] = ordered[1:] != ordered[:-1]
    return np.flatnonzero(first)


def sorted_distinct(keys: IntArray) -> IntArray:
    if is_increasing(keys):
        return keys
    keys = np.sort(keys)
    return keys[run_starts(keys)]


def find(ordered: IntArray, keys: IntArray) -> IntArray:
    """Return the position of each of `keys` in `ordered`, or -1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    at = np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)
    return np.where(ordered[at] == keys, at, -1)


def expand_ranges(starts: IntArray, counts: IntArray) -> tuple[IntArray, IntArray]:
    """Concatenate ranges. Return, for each member, the number of its range and its value."""
    total = int(counts.sum())
    check_entries(total)
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(total) + (starts - (np.cumsum(counts) - counts))[owner]


@dataclass(frozen=True, slots=True, eq=False)
class Support:
    """The points whose coordinates on `axes` are among `keys`. Other axes are unconstrained."""

    axes: Axes
    shape: tuple[int, ...]
    keys: IntArray

    @staticmethod
    def of(coords: Mapping[int, IntArray], count: int, lengths: Lengths) -> Support:
        """Return the set of `count` points, which may repeat and come in any order."""
        axes = tuple(sorted(coords))
        shape = tuple(lengths[axis] for axis in axes)
        keys = sorted_distinct(ravel((coords[axis] for axis in axes), shape, count))
        if len(keys) == prod(shape):
            return EVERYWHERE
        return Support(axes, shape, keys) if len(keys) else NOWHERE

    def coords(self) -> dict[int, IntArray]:
        return dict(zip(self.axes, unravel(self.keys, self.shape), strict=True))

    def count(self, axes: Iterable[int], lengths: Lengths) -> int:
        """Return the number of points over `axes`, which include the constrained ones."""
        return len(self.keys) * prod(lengths[axis] for axis in axes if axis not in self.axes)

    def points(self, axes: Axes, lengths: Lengths) -> dict[int, IntArray]:
        """List those points, in row-major order."""
        free = [axis for axis in axes if axis not in self.axes]
        if not free:
            return self.coords()
        total = self.count(axes, lengths)
        check_entries(total)
        shape = [len(self.keys), *(lengths[axis] for axis in free)]
        own, *others = unravel(np.arange(total), shape)
        coords = {axis: along[own] for axis, along in self.coords().items()}
        coords.update(zip(free, others, strict=True))
        if self.axes and free[0] < self.axes[-1]:
            shape = [lengths[axis] for axis in axes]
            keys = np.sort(ravel((coords[axis] for axis in axes), shape, total))
            return dict(zip(axes, unravel(keys, shape), strict=True))
        return coords

    def project(self, axes: Axes, lengths: Lengths) -> Support:
        """Forget every axis but `axes`."""
        if all(axis in axes for axis in self.axes):
            return self
        kept = {axis: along for axis, along in self.coords().items() if axis in axes}
        return Support.of(kept, len(self.keys), lengths)

    def intersect(self, other: Pattern, lengths: Lengths) -> Support:
        if isinstance(other, Unlisted):
            part = self.intersect(other.left, lengths)
            if other.is_union:
                return part.union(self.intersect(other.right, lengths), lengths)
            return part.intersect(other.right, lengths)
        if self is EVERYWHERE or other is NOWHERE or self is other:
            return other
        if other is EVERYWHERE or self is NOWHERE:
            return self
        mine, theirs = self.coords(), other.coords()
        shared = [axis for axis in self.axes if axis in theirs]
        shape = [lengths[axis] for axis in shared]
        my_keys = ravel((mine[axis] for axis in shared), shape, len(self.keys))
        their_keys = ravel((theirs[axis] for axis in shared), shape, len(other.keys))
        order = np.argsort(their_keys, kind="stable")
        first = np.searchsorted(their_keys[order], my_keys, "left")
        last = np.searchsorted(their_keys[order], my_keys, "right")
        left, right = expand_ranges(first, last - first)
        coords = {axis: along[order[right]] for axis, along in theirs.items()}
        coords.update({axis: along[left] for axis, along in mine.items()})
        return Support.of(coords, len(left), lengths)

    def union(self, other: Support, lengths: Lengths) -> Support:
        if self is EVERYWHERE or other is NOWHERE or self is other:
            return self
        if other is EVERYWHERE or self is NOWHERE:
            return other
        axes = tuple(sorted({*self.axes, *other.axes}))
        mine, theirs = self.points(axes, lengths), other.points(axes, lengths)
        coords = {axis: np.concatenate([mine[axis], theirs[axis]]) for axis in axes}
        return Support.of(coords, len(coords[axes[0]]), lengths)

    def lies_in(self, other: Pattern, lengths: Lengths) -> bool:
        if other is EVERYWHERE or other is self:
            return True
        axes = {*self.axes, *other.axes}
        return self.intersect(other, lengths).count(axes, lengths) == self.count(axes, lengths)

    def equals(self, other: Support) -> bool:
        return self is other or (self.axes == other.axes and np.array_equal(self.keys, other.keys))


EVERYWHERE = Support((), (), np.zeros(1, np.int64))
NOWHERE = Support((), (), np.zeros(0, np.int64))


class Unlisted(NamedTuple):
    """A union or intersection that would have far more points than its parts.

    With a gap in `h`, the pattern of `h_j - h_i` has nearly n² points. `W_ij * (h_j - h_i)` needs
    only those that `W` has.
    """

    is_union: bool
    left: Pattern
    right: Pattern
    axes: Axes
    parts: int


Pattern = Support | Unlisted


def listed(pattern: Pattern, lengths: Lengths) -> Support:
    return EVERYWHERE.intersect(pattern, lengths)


def either(left: Pattern, right: Pattern, lengths: Lengths) -> Pattern:
    if left is EVERYWHERE or right is NOWHERE:
        return left
    if right is EVERYWHERE or left is NOWHERE:
        return right
    if isinstance(left, Support) and isinstance(right, Support) and left.axes == right.axes:
        return left.union(right, lengths)
    return _unlisted(True, left, right, lengths)


def both(left: Pattern, right: Pattern, lengths: Lengths) -> Pattern:
    if left is EVERYWHERE or right is NOWHERE:
        return right
    if right is EVERYWHERE or left is NOWHERE:
        return left
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Support) and set(one.axes) >= set(other.axes):
            return one.intersect(other, lengths)
    if isinstance(left, Support) and isinstance(right, Support) and {*left.axes} & {*right.axes}:
        return left.intersect(right, lengths)
    return _unlisted(False, left, right, lengths)


def _unlisted(is_union: bool, left: Pattern, right: Pattern, lengths: Lengths) -> Pattern:
    parts = sum(side.parts if isinstance(side, Unlisted) else 1 for side in (left, right))
    pattern = Unlisted(is_union, left, right, tuple(sorted({*left.axes, *right.axes})), parts)
    return pattern if parts <= _MOST_PARTS_UNLISTED else listed(pattern, lengths)
