"""Gather the pieces of a model's scalar blocks into a few loops over index tables.

Pieces share a buffer, a *pool*, if the same functions read them, they change equally often, and
they are equally many steps from their last reader. So a pool never reads itself, no function
computes what it has no use for, and the rates of a network lie together however each came about.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from diffsl_lab.analysis.checked import SPECIAL_NAMES, CheckedBlock, CheckedModel, Tensor, View
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.kernels import operations
from diffsl_lab.kernels.blocks import PulseTest, frequency
from diffsl_lab.kernels.builder import Builder, Value
from diffsl_lab.kernels.interpreter import Maths
from diffsl_lab.kernels.ir import Access, Buffer, Loop, Store, make_loop
from diffsl_lab.kernels.scalars import Cutter, Demand, Piece, is_scalar, is_watched
from diffsl_lab.kernels.shaping import LoopMember, flat_nest, listed, pack, summing_in_order
from diffsl_lab.kernels.storage import Storage

FEWEST_BLOCKS = 12
"""A model with fewer scalar blocks keeps a loop for each, which is easier to read."""
_FEWEST_PIECES_PER_LOOP = 2
_WATCHED = 1
"""Among the readers, the solver's conditions and pulses."""
_MOVING = int(Depends.STATE | Depends.DUDT)


def gather(
    checked: CheckedModel,
    tensors: list[Tensor],
    storage: Mapping[Tensor, Storage],
    maths: Maths,
    may_pulse: PulseTest,
) -> Gathering | None:
    """Plan loops for `tensors`, if they would be few enough. The constants must be filled."""
    if sum(is_scalar(block) for tensor in tensors for block in tensor.formulas) < FEWEST_BLOCKS:
        return None
    plan = Gathering(checked, tensors, Cutter(storage, maths), may_pulse)
    pieces = sum(map(len, plan.groups))
    return plan if pieces >= _FEWEST_PIECES_PER_LOOP * len(plan.groups) > 0 else None


class Gathering:
    """Cuts what it can of `tensors`, and sorts the pieces into `groups`, which are loops to be."""

    def __init__(
        self,
        checked: CheckedModel,
        tensors: list[Tensor],
        cutter: Cutter,
        may_pulse: PulseTest,
    ) -> None:
        self.blocks: set[CheckedBlock] = set()
        """Those that need no other lowering."""
        self._cutter = cutter
        self._names = checked.symbols
        self._pools: dict[Hashable, Buffer] = {}
        special = [checked.special(name) for name in SPECIAL_NAMES] + [checked.triggers]
        results = [tensor.initial or tensor for tensor in special if tensor]
        fixed = {*results, *(tensor.initial for tensor in checked.inputs)}
        # The solver picks out entries of `stop` by their loops.
        events = checked.special("stop"), checked.triggers
        readers: list[Piece] = []  # In the model's order, so demand passes on in one sweep back.
        for tensor in tensors:
            for block in tensor.formulas:
                if block.literal is not None:
                    continue
                count, watched = len(cutter.pieces), is_watched(block, may_pulse)
                in_place = bool(tensor.shape) or tensor in fixed
                may_cut = is_scalar(block) and not watched and tensor not in events
                if may_cut and cutter.cut(tensor, block, in_place):
                    self.blocks.add(block)
                    readers += cutter.pieces[count:]
                else:
                    readers.append(self._stand_in(tensor, block, watched))
        for bit, tensor in enumerate(results, 1):
            if tensor in tensors:
                cutter.demand(tensor).readers |= 1 << bit
        for reader in reversed(readers):
            _pass_on_demand(reader)
        self.groups = self._group()
        self.storage = {
            tensor: Storage(cast(Buffer, piece.buffer), (), None, piece.position)
            for tensor, piece in cutter.scalars.items()
        }
        """Where the scalar tensors now lie."""

    def loops(self) -> Iterator[tuple[Loop, list[LoopMember], set[str]]]:
        """Yield each loop, what it stands for, and the tensors that it works for."""
        for group in self.groups:
            loop, members = (_sum_loop if group[0].weights else _formula_loop)(group)
            yield loop, members, {owner for piece in group for owner in piece.owners}

    def _stand_in(self, tensor: Tensor, block: CheckedBlock, watched: bool) -> Piece:
        """Return a piece that reads what a block reads which is not cut."""
        demand = self._cutter.demand
        used = {node.data.tensor for node in block.nodes if isinstance(node.data, View)}
        read = tuple(Piece(0, frequency(each.depends), demand(each)) for each in used)
        if watched:
            for piece in read:
                piece.demand.readers |= _WATCHED
        return Piece(0, frequency(tensor.depends), demand(tensor), leaves=read)

    def _group(self) -> list[list[Piece]]:
        pieces = self._cutter.pieces
        for piece in pieces:
            piece.buffer = piece.buffer or self._pool(piece)
        copies: dict[Hashable, Piece] = {}
        for piece in [piece for piece in pieces if piece.weights]:
            self._put_terms_together(piece, copies)
        groups: defaultdict[Hashable, list[Piece]] = defaultdict(list)
        for piece in pieces:
            leaves = piece.leaves[:1] if piece.weights else piece.leaves
            groups[piece.buffer, piece.form, *map(_home, leaves)].append(piece)
        pools = set(self._pools.values())
        for group in groups.values():
            if (pool := group[0].buffer) in pools:
                assert pool is not None
                for position, piece in enumerate(group, pool.size):
                    piece.position = position
                pool.size += len(group)
                for depends in {piece.depends for piece in group}:
                    pool.depends |= depends
        return list(groups.values())

    def _pool(self, piece: Piece) -> Buffer:
        demand = piece.demand
        kind = piece.frequency, piece.depends & _MOVING, bool(piece.weights)
        key = demand.readers, demand.level, kind
        if key not in self._pools:
            name = f"scalars{len(self._pools)}"
            while name in self._names:
                name += "_"
            self._pools[key] = Buffer(name, 0)
        return self._pools[key]

    def _put_terms_together(self, total: Piece, copies: dict[Hashable, Piece]) -> None:
        """A loop takes its terms from one buffer. If they lie apart, copy the strays to a pool."""
        homes = set(map(_home, total.leaves))
        if len(homes) == 1 and None not in homes:
            return
        demand = Demand(total.demand.readers, total.demand.level + 1)
        pool = self._pool(Piece(total.depends, total.frequency, demand))
        terms = []
        for term, span in zip(total.leaves, total.spans, strict=True):
            if isinstance(term, float) or term.buffer is not pool:
                key = pool, term.hex() if isinstance(term, float) else term
                if key not in copies:
                    copies[key] = self._cutter.copy(term, span, total)
                    copies[key].buffer = pool
                term = copies[key]
            terms.append(term)
        total.leaves = tuple(terms)


def _home(leaf: Piece | float) -> Buffer | None:
    return leaf.buffer if isinstance(leaf, Piece) else None


def _pass_on_demand(reader: Piece) -> None:
    """A sum has the level of the formula that reads it, so that dividing it adds no level."""
    readers, level = reader.demand.readers, reader.demand.level
    for leaf in reader.leaves:
        if isinstance(leaf, Piece):
            demand = leaf.demand
            demand.readers |= readers
            if leaf.frequency == reader.frequency:
                steps = 0 if leaf.weights and reader.form else 1
                demand.level = max(demand.level, level + steps)


def _column(builder: Builder, leaves: list[Any], owner: str) -> Value:
    """Return the value that is each of `leaves` in turn."""
    if isinstance(leaves[0], Piece):
        return builder.load(_places(leaves))
    if len(set(map(float.hex, leaves))) == 1:
        return builder.number(leaves[0])
    return builder.load(Access(Buffer.constant(owner, np.array(leaves)), 0, (1,)))


def _places(pieces: list[Piece]) -> Access:
    assert pieces[0].buffer is not None
    return listed(pieces[0].buffer, np.array([piece.position for piece in pieces]))


def _formula_loop(group: list[Piece]) -> tuple[Loop, list[LoopMember]]:
    first, builder = group[0], Builder()
    columns = zip(*(piece.leaves for piece in group), strict=True)
    stack: list[Value] = []
    for (op, count), span in zip(first.form, first.spans, strict=True):
        builder.span = span
        if count:
            stack[-count:] = [operations.apply(op, stack[-count:])]
        else:
            stack.append(_column(builder, list(next(columns)), first.owners[0]))
    store = Store(_places(group), stack[0].position)
    loop = pack(make_loop(flat_nest(len(group)), builder.body, [store], first.owners[0]))
    return loop, [LoopMember((piece.position,), 1, piece.spans) for piece in group]


def _sum_loop(group: list[Piece]) -> tuple[Loop, list[LoopMember]]:
    builder, owner = Builder(), group[0].owners[0]
    builder.span = group[0].spans[0]
    weights = [weight for piece in group for weight in piece.weights]
    value = _column(builder, [term for piece in group for term in piece.leaves], owner)
    if set(weights) != {1.0}:
        value = _column(builder, weights, owner) * value
    store = Store(_places([piece for piece in group for _ in piece.weights]), value.position)
    loop = pack(make_loop(flat_nest(len(weights)), builder.body, [store], owner))
    members = [LoopMember((piece.position,), 1, (span,)) for piece in group for span in piece.spans]
    return summing_in_order(loop), members
