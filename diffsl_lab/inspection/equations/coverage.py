"""Which block decides each entry of a tensor.

Where boxes overlap, the last block that has an entry there wins. An entry that is a structural
zero of every block round it is left to one of them, whose expression is 0 there too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from diffsl_lab.analysis.checked import CheckedBlock, Tensor
from diffsl_lab.analysis.patterns import block_keys
from diffsl_lab.analysis.support import EVERYWHERE, Support, listed, run_starts
from diffsl_lab.arrays import IntArray

_MOST_POINTS = 2_000_000


class EntryRange(NamedTuple):
    """Entries of a vector, in a row, that one block decides; or none, so that they are 0."""

    start: int
    stop: int
    block: CheckedBlock | None

    @property
    def size(self) -> int:
        return self.stop - self.start


def first_entry(block: CheckedBlock) -> int:
    return block.start[0] if block.start else 0


def runs(tensor: Tensor) -> list[EntryRange]:
    """Split a vector, or a scalar, into runs of entries that one block decides.

    The blocks are painted on in order: first their boxes, and then the entries that they write.
    """
    boxes = [EntryRange(first_entry(b), first_entry(b) + b.size, b) for b in tensor.blocks]
    strokes = boxes
    if any(one.stop > other.start for one, other in pairwise(sorted(boxes, key=lambda r: r.start))):
        strokes = [*boxes, *(run for box in boxes for run in _written(box, tensor))]
    edges = np.unique([0, *(edge for run in strokes for edge in run[:2])])
    numbers = {block: at for at, block in enumerate(tensor.blocks)}
    owners = np.full(len(edges) - 1, -1)
    for start, stop, block in strokes:
        assert block
        owners[slice(*np.searchsorted(edges, (start, stop)))] = numbers[block]
    changes = run_starts(owners)
    bounds = pairwise([*edges[changes].tolist(), int(edges[-1])])
    blocks = (tensor.blocks[at] if at >= 0 else None for at in owners[changes].tolist())
    return [EntryRange(*ends, block) for ends, block in zip(bounds, blocks, strict=True)]


def _written(box: EntryRange, tensor: Tensor) -> Iterator[EntryRange]:
    assert box.block
    if (pattern := _pattern(box.block)) is EVERYWHERE:
        yield box
        return
    keys = block_keys(box.block, pattern, tensor.shape)
    for part in np.split(keys, np.flatnonzero(np.diff(keys) > 1) + 1) if len(keys) else ():
        yield EntryRange(int(part[0]), int(part[-1]) + 1, box.block)


def _pattern(block: CheckedBlock) -> Support:
    return listed(block.supports[-1], block.lengths) if block.supports else EVERYWHERE


def common_runs(
    left: Sequence[EntryRange], right: Sequence[EntryRange]
) -> Iterator[tuple[EntryRange, EntryRange]]:
    """Cut two splittings of one vector so that they have the same runs."""
    one, other, start = 0, 0, 0
    while one < len(left) and other < len(right):
        stop = min(left[one].stop, right[other].stop)
        yield EntryRange(start, stop, left[one].block), EntryRange(start, stop, right[other].block)
        one, other = one + (left[one].stop == stop), other + (right[other].stop == stop)
        start = stop


def lost_points(tensor: Tensor) -> list[IntArray] | None:
    """Return, for each block, the numbers of its points that another decides; None if too many."""
    blocks = tensor.blocks
    if len(blocks) == 1:
        return [np.zeros(0, np.int64)]
    if sum(block.size for block in blocks) > _MOST_POINTS:
        return None
    boxes = [block_keys(block, EVERYWHERE, tensor.shape) for block in blocks]
    strokes = [*boxes, *(block_keys(block, _pattern(block), tensor.shape) for block in blocks)]
    keys = np.concatenate(strokes)
    painters = np.repeat(np.arange(len(strokes)) % len(blocks), [len(each) for each in strokes])
    distinct, last = np.unique(keys[::-1], return_index=True)
    owners = painters[::-1][last]
    return [
        np.flatnonzero(owners[np.searchsorted(distinct, box)] != at) for at, box in enumerate(boxes)
    ]
