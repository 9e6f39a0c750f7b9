"""Give loops their simplest shape: few dimensions, and strides in place of tables.

A *flat* loop lists its points one by one, and has one store. Points that store to the same place
are summed. `pack` turns it into a proper loop.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffsl_lab.analysis.support import is_increasing, run_starts
from diffsl_lab.arrays import IntArray
from diffsl_lab.errors import Span
from diffsl_lab.kernels.ir import LANES, Access, Buffer, Instr, Loop, Nest, Store

_SHORTEST_SUM_IN_LANES = 16
# Loops up to this size cost more to call than to run, so equal ones are merged.
_SMALL = 256
_FEWEST_TO_MERGE = 3


class LoopMember(NamedTuple):
    """One of the expressions that share a loop, whose instructions have the spans of the first."""

    places: Container[int]
    """Where it stores."""
    points: int
    spans: tuple[Span | None, ...]


def listed(buffer: Buffer, positions: IntArray) -> Access:
    """Return the access of a flat loop that visits `positions`."""
    return Access(buffer, 0, (1,), positions)


def flat_nest(count: int) -> Nest:
    return Nest((count,), 1)


def flatten(loop: Loop) -> Loop:
    """Return the flat loop over the same points."""
    nest = loop.nest
    return loop.remap(lambda a: listed(a.buffer, a.positions(nest)), flat_nest(nest.points))


def assign(target: Buffer, positions: IntArray, value: Instr, owner: str) -> Loop:
    """Return the loop that writes `value`, a constant or a flat load, to `positions`."""
    store = Store(listed(target, positions), 0)
    return pack(Loop(flat_nest(len(positions)), (value,), (store,), owner))


def copy(
    source: Buffer, target: Buffer, count: int, owner: str, at: tuple[int, int] = (0, 0)
) -> Loop:
    """Return the loop that copies `count` entries, starting `at` a position in each buffer."""
    load = Instr("load", (), Access(source, at[0], (1,)))
    return tidy(Loop(flat_nest(count), (load,), (Store(Access(target, at[1], (1,)), 0),), owner))


def fill(target: Buffer, count: int, owner: str) -> Loop:
    """Return the loop that sets the first `count` entries to zero."""
    store = Store(Access(target, 0, (1,)), 0)
    return tidy(Loop(flat_nest(count), (Instr("const", (), 0.0),), (store,), owner))


def rearrange(loop: Loop, kept: Sequence[int], summed: Sequence[int]) -> Loop:
    """Return a box loop over the given dimensions of `loop`."""
    order = [*kept, *summed]
    nest = Nest(tuple(loop.nest.extents[dim] for dim in order), len(kept))

    def change(access: Access) -> Access:
        strides = tuple(access.strides[dim] for dim in order)
        if access.table is not None and not any(strides):
            return Access(access.buffer, int(access.table[0]), strides)
        return Access(access.buffer, access.offset, strides, access.table)

    return loop.remap(change, nest)


def tidy(loop: Loop) -> Loop:
    """Drop a box loop's dimensions of extent 1, join those that run on, and end on a long one."""
    extents, kept = list(loop.nest.extents), loop.nest.kept
    strides = {access.strides for access in loop.accesses()} if len(extents) > 1 else set()
    dims: list[int] = []
    for dim in range(len(extents)):
        if extents[dim] == 1:
            continue
        if (
            dims
            and (dims[-1] < kept) == (dim < kept)
            and all(each[dims[-1]] == each[dim] * extents[dim] for each in strides)
        ):
            extents[dim] *= extents[dims.pop()]
        dims.append(dim)
    outer = [dim for dim in dims if dim < kept]
    if outer and extents[outer[-1]] < LANES:
        outer.sort(key=extents.__getitem__)
    inner = [dim for dim in dims if dim >= kept]
    if [*outer, *inner] != list(range(len(extents))):
        loop = rearrange(replace(loop, nest=Nest(tuple(extents), kept)), outer, inner)
    return replace(loop, nest=loop.nest._replace(sums_in_lanes=_sums_in_lanes(loop)))


def summing_in_order(loop: Loop) -> Loop:
    """Return `loop` with one running total, so that it rounds as the terms were written."""
    return replace(loop, nest=loop.nest._replace(sums_in_lanes=False))


def _sums_in_lanes(loop: Loop) -> bool:
    """Tell whether vectors had better run along the sum than across the rows."""
    nest = loop.nest
    if not nest.sums or nest.extents[-1] < _SHORTEST_SUM_IN_LANES:
        return False
    if not nest.kept or nest.extents[nest.kept - 1] < LANES:
        return True

    def gathers(dim: int) -> int:
        return sum(access.strides[dim] not in (0, 1) for access in loop.loads())

    return gathers(-1) < gathers(nest.kept - 1)


def pack(flat: Loop) -> Loop:
    """Turn a flat loop into a box if its rows are equally long, and otherwise a ragged loop."""
    (store,) = flat.stores
    targets = store.access.positions(flat.nest)
    count, order = len(targets), None
    if is_increasing(targets):
        nest = flat.nest
    else:
        if (targets[1:] < targets[:-1]).any():
            order = np.argsort(targets, kind="stable")
            targets = targets[order]
        starts = run_starts(targets)
        bounds, targets = np.append(starts, count), targets[starts]
        if (np.diff(bounds) == bounds[1]).all():
            nest = Nest((len(starts), int(bounds[1])), 1)
        else:
            nest = Nest((len(starts), count), 1, bounds)

    def change(access: Access) -> Access:
        if access is store.access:
            packed = _compress(access.buffer, targets, is_store=True)
            strides = (*packed.strides, 0)[: len(nest.extents)]
            return Access(packed.buffer, packed.offset, strides, packed.table)
        positions = access.positions(flat.nest)
        positions = positions if order is None else positions[order]
        if nest.bounds is None:
            return _compress(access.buffer, positions.reshape(nest.extents))
        packed = _compress(access.buffer, positions)
        return Access(packed.buffer, packed.offset, (0, *packed.strides), packed.table)

    loop = flat.remap(change, nest)
    return tidy(loop) if nest.bounds is None else loop


def _compress(buffer: Buffer, positions: IntArray, is_store: bool = False) -> Access:
    """Describe `positions` by strides if possible. Constants are laid out anew to make it so."""
    shape, flat = positions.shape, positions.reshape(-1)
    steps = (shape[1], 1) if len(shape) == 2 else (1,)
    first = int(flat[0])
    strides = tuple(
        int(flat[step]) - first if extent > 1 else 0
        for step, extent in zip(steps, shape, strict=True)
    )
    regular = Access(buffer, first, strides)
    last = first + sum(stride * (extent - 1) for stride, extent in zip(strides, shape, strict=True))
    if len(flat) <= 2 or (flat[-1] == last and (regular.positions(Nest(shape, 1)) == flat).all()):
        return regular
    if buffer.values is not None and not is_store:
        return Access(Buffer.constant(buffer.name, buffer.values[flat]), 0, steps)
    return Access(buffer, 0, steps, flat)


def merge_small(
    loops: Iterable[Loop], log: dict[Loop, list[LoopMember]] | None = None
) -> list[Loop]:
    """Make one loop of small ones that differ only in their positions and numbers.

    It has the spans of the first. Each group that is merged is added to `log`.
    """
    merged = []
    for group in _alike(loops):
        if len(group) < _FEWEST_TO_MERGE:
            merged += group
            continue
        merged.append(pack(_concatenate(group)))
        if log is not None:
            log[merged[-1]] = list(map(_member, group))
    return merged


def pack_together(flat: Iterable[Loop]) -> list[Loop]:
    """Do as `merge_small` does with loops that are yet to be packed."""
    return [
        pack(loop)
        for group in _alike(flat)
        for loop in ([_concatenate(group)] if len(group) >= _FEWEST_TO_MERGE else group)
    ]


def _alike(loops: Iterable[Loop]) -> Iterable[list[Loop]]:
    groups: defaultdict[Hashable, list[Loop]] = defaultdict(list)
    for loop in loops:
        groups[_form(loop) if loop.nest.points <= _SMALL else loop].append(loop)
    return groups.values()


def _member(loop: Loop) -> LoopMember:
    places = loop.stores[0].access.positions(loop.nest)
    return LoopMember(places, loop.nest.points, tuple(instr.span for instr in loop.body))


def _form(loop: Loop) -> Hashable:
    def detail(instr: Instr) -> Hashable:
        if isinstance(instr.data, Access):
            return instr.data.buffer
        return None if instr.op == "number" else instr.data

    body = tuple((instr.op, instr.args, detail(instr)) for instr in loop.body)
    return body, loop.target, loop.stores[0].value


def _concatenate(loops: list[Loop]) -> Loop:
    first = loops[0]
    counts = [loop.nest.points for loop in loops]

    def joined(accesses: list[Access]) -> Access:
        parts = [a.positions(loop.nest) for a, loop in zip(accesses, loops, strict=True)]
        return listed(accesses[0].buffer, np.concatenate(parts))

    body = []
    for instrs in zip(*(loop.body for loop in loops), strict=True):
        instr = instrs[0]
        if instr.op == "load":
            loads = [each.data for each in instrs if isinstance(each.data, Access)]
            instr = instr._replace(data=joined(loads))
        elif instr.op == "number" and len({repr(each.data) for each in instrs}) > 1:
            numbers = np.repeat(np.array([each.data for each in instrs], float), counts)
            access = Access(Buffer.constant(first.owner, numbers), 0, (1,))
            instr = Instr("load", (), access, instr.span)
        body.append(instr)
    store = first.stores[0]._replace(access=joined([loop.stores[0].access for loop in loops]))
    return Loop(flat_nest(sum(counts)), tuple(body), (store,), first.owner)


def accumulate(target: Buffer, loops: Iterable[Loop], complete: bool = False) -> list[Loop]:
    """Return loops that leave the sum of what `loops` store in `target`.

    The first to reach a place sets it and later ones add. Places that none reaches are left alone
    unless the result must be `complete`.
    """
    written = np.zeros(target.size, bool)
    result = []
    for loop in loops:
        (store,) = loop.stores
        places = loop.places()
        fresh = places[~written[places]]
        adds = len(fresh) < len(places)
        if adds and len(fresh):
            result.append(assign(target, fresh, Instr("const", (), 0.0), loop.owner))
        result.append(replace(loop, stores=(store._replace(add=True),)) if adds else loop)
        written[fresh] = True
    if complete and not written.all():
        gaps = np.flatnonzero(~written)
        result.append(assign(target, gaps, Instr("const", (), 0.0), target.name))
    return result
