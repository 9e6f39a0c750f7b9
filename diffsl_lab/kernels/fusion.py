"""Fuse a program's loops, across tensors, for the optimised build. No result changes by a bit.

Small loops are written out as straight-line code, and elementwise loops of one length share a
body. Within a body, a load of what was just stored is that value, and equal work is done once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial

from diffsl_lab.kernels.bands import along_diagonals
from diffsl_lab.kernels.builder import Builder, Value
from diffsl_lab.kernels.ir import (
    CHEAP_OPS,
    LANES,
    SINGLE,
    Access,
    Buffer,
    Loop,
    Nest,
    Store,
    make_loop,
    without_dead_stores,
)
from diffsl_lab.kernels.jamming import jam_rows

# In instructions. More straight-line code is slow to compile, and outgrows the CPU caches.
_LONGEST_LOOP_WRITTEN_OUT = 400
_MOST_WRITTEN_OUT = 1_000
# Ragged sums gain most, so a program with this share of them, such as a network, may be longer.
_RAGGED_SHARE, _MOST_WRITTEN_OUT_IF_RAGGED = 0.27, 3_000


def fuse(loops: Sequence[Loop], results: Iterable[Buffer]) -> list[Loop]:
    """Return fewer loops that leave the same values in `results`."""
    loops = [jam_rows(loop) for loop in along_diagonals(loops)]
    written_out = _to_write_out(loops)
    groups: list[_Group | Loop] = []
    last_write: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    for loop in loops:
        reads = {access.buffer for access in loop.loads()}
        writes = {store.access.buffer for store in loop.stores}
        # It must not run before what it reads is written, nor before what it writes has been used.
        earliest = max(
            [*(last_write.get(b, 0) for b in reads), *(last_use.get(b, 0) for b in writes)]
        )
        place = _join(loop, SINGLE if loop in written_out else loop.nest, groups, earliest)
        last_write.update(dict.fromkeys(writes, place))
        last_use.update({b: max(place, last_use.get(b, 0)) for b in reads | writes})
    fused = [group if isinstance(group, Loop) else group.loop() for group in groups]
    return without_dead_stores(fused, results)


def fused_length(loops: Sequence[Loop]) -> int:
    """Estimate the number of instructions that `fuse` makes."""
    written_out = _to_write_out(loops)
    return sum(
        _length_written_out(loop) if loop in written_out else len(loop.body) for loop in loops
    )


def _to_write_out(loops: Sequence[Loop]) -> set[Loop]:
    total = sum(map(_length_written_out, loops))
    ragged = sum(_length_written_out(loop) for loop in loops if loop.nest.bounds is not None)
    if total <= min(_MOST_WRITTEN_OUT_IF_RAGGED, ragged / _RAGGED_SHARE):
        return {loop for loop in loops if not (loop.nest.sums_in_lanes or _calls_in_lanes(loop))}
    chosen = set(filter(_is_worth_writing_out, loops))
    return chosen if sum(map(_length_written_out, chosen)) <= _MOST_WRITTEN_OUT else set()


def _join(loop: Loop, nest: Nest, groups: list[_Group | Loop], earliest: int) -> int:
    """Put `loop` in the first group from `earliest` on that takes it, or last. Say where."""
    if len(nest.extents) <= 1 and not nest.sums:
        for place, group in enumerate([*groups[earliest:], _Group(nest, loop.owner)], earliest):
            if isinstance(group, _Group) and group.nest == nest and group.accepts(loop):
                group.add(loop)
                if place == len(groups):
                    groups.append(group)
                return place
    groups.append(loop)
    return len(groups) - 1


def _length_written_out(loop: Loop) -> int:
    return loop.nest.points * len(loop.body)


def _calls_in_lanes(loop: Loop) -> bool:
    return loop.nest.rows >= LANES and any(instr.op not in CHEAP_OPS for instr in loop.body)


def _is_worth_writing_out(loop: Loop) -> bool:
    nest = loop.nest
    if nest.sums_in_lanes or _length_written_out(loop) > _LONGEST_LOOP_WRITTEN_OUT:
        return False
    if nest.rows < LANES:
        return True
    is_regular = nest.bounds is None and all(access.table is None for access in loop.accesses())
    return not _calls_in_lanes(loop) and nest.rows < (2 if is_regular else 8) * LANES


class _Group:
    """A loop under construction. All its loads come before all its stores.

    With the nest `SINGLE` it is straight-line code, which can take any loop.
    """

    def __init__(self, nest: Nest, owner: str) -> None:
        self.nest, self._owner = nest, owner
        self._builder = Builder()
        self._stored: dict[Hashable, tuple[Access, Value]] = {}
        self._writes: defaultdict[Buffer, list[Access]] = defaultdict(list)
        self._reads: defaultdict[Buffer, list[Access]] = defaultdict(list)

    def accepts(self, loop: Loop) -> bool:
        if not self.nest.extents:
            return True
        for access in loop.loads():
            if access.key not in self._stored and self._meets(access, self._writes):
                return False
        # A vector loop repeats its last few points, so it must not read what it writes.
        return all(
            access.key in self._stored
            or not (add or self._meets(access, self._writes) or self._meets(access, self._reads))
            for access, _, add, _ in loop.stores
        )

    def add(self, loop: Loop) -> None:
        if loop.nest.extents and not self.nest.extents:
            self._write_out(loop)
            return
        values = self._builder.copy(loop.body, self._load)
        for store in loop.stores:
            self._store(store.access, values[store.value], store.add)

    def loop(self) -> Loop:
        stores = [Store(access, value.position) for access, value in self._stored.values()]
        return make_loop(self.nest, self._builder.body, stores, self._owner)

    def _write_out(self, loop: Loop) -> None:
        """Add the body once for each point, with single entries in place of its accesses."""
        entries = {
            access: [Access(access.buffer, at, ()) for at in access.positions(loop.nest).tolist()]
            for access in loop.accesses()
        }

        def load(point: int, access: Access) -> Value:
            return self._load(entries[access][point])

        totals: dict[Hashable, tuple[Access, Value, bool]] = {}
        for point in range(loop.nest.points):
            values = self._builder.copy(loop.body, partial(load, point))
            for store in loop.stores:
                entry, value = entries[store.access][point], values[store.value]
                if entry.key in totals:
                    value = totals[entry.key][1] + value
                totals[entry.key] = entry, value, store.add
        for total in totals.values():
            self._store(*total)

    def _load(self, access: Access) -> Value:
        if access.key in self._stored:
            return self._stored[access.key][1]
        self._reads[access.buffer].append(access)
        return self._builder.load(access)

    def _store(self, access: Access, value: Value, add: bool) -> None:
        self._stored[access.key] = access, self._load(access) + value if add else value
        self._writes[access.buffer].append(access)

    def _meets(self, access: Access, others: defaultdict[Buffer, list[Access]]) -> bool:
        if not others[access.buffer]:
            return False
        low, high = self._range(access)
        return any(a <= high and low <= b for a, b in map(self._range, others[access.buffer]))

    def _range(self, access: Access) -> tuple[int, int]:
        if access.table is not None:
            return int(access.table.min()), int(access.table.max())
        last = access.offset + access.strides[0] * (self.nest.extents[0] - 1)
        return min(access.offset, last), max(access.offset, last)
