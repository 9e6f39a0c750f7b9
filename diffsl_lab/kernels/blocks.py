"""Lower one block to loops.

A subexpression is computed inside its parent's loop unless it deserves a loop of its own, a
*stage*: it has fewer axes (`A_ij * exp(x_j)` takes one exponential per j), it changes less often,
it has structural zeros where its parent has entries, or its parent is `STEEP`. A stage covers only
the points that its parent needs, so `W_ij * log(x_i - x_j)` takes logarithms only where `W` has
entries.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import prod
from typing import Literal, NamedTuple, get_args

import numpy as np

from diffsl_lab.analysis.checked import CheckedBlock, Kink, KnotTable, Node, Tensor, View
from diffsl_lab.analysis.dependencies import Depends, condition_places, is_switch
from diffsl_lab.analysis.support import EVERYWHERE, NOWHERE, Axes, Support, ravel
from diffsl_lab.arrays import FloatArray
from diffsl_lab.kernels import operations
from diffsl_lab.kernels.builder import Builder, Value
from diffsl_lab.kernels.ir import Buffer, Loop, Store
from diffsl_lab.kernels.partials import STEEP
from diffsl_lab.kernels.storage import Domain, Storage

# These give zero from zeros, so they may run beyond their own pattern.
_ADDITIVE = ("+", "-", "neg")


PulseTest = Callable[[Sequence[Node], Node], bool]
"""Given a block's nodes, tells whether one of them could hide a pulse between two steps."""

Role = Literal["value", "sign", "whole", "pulse"]
"""What a stage is for. A value is for its parent. The solver holds a sign or a whole part fixed
during a step, and bounds a pulse."""


class Watched(NamedTuple):
    """A condition or a pulse, for the solver to watch."""

    values: Storage
    role: Role
    held: Buffer
    """For a condition, the numbers that stand in for it. Nothing reads them at a bend."""
    owner: Tensor
    call: Node
    bends: int = 0
    """How many times it bends, if it is the place of a time in a table."""


@cache
def frequency(depends: Depends) -> int:
    """Rank how often a value changes: never (0), with the inputs (1), or on every call (2)."""
    if depends & Depends.VARYING:
        return 2
    return 1 if depends else 0


@dataclass(eq=False)
class _Stage:
    node: int
    axes: Axes
    support: Support
    storage: Storage
    is_copy: bool
    """Whether the node may be computed by another stage, and only copied by this one."""
    held: Buffer | None = None
    sources: dict[int, _Stage | None] = field(default_factory=dict)
    """The nodes that it needs, each with the stage that computes it, or None for this one."""
    conditions: dict[tuple[int, int], _Stage] = field(default_factory=dict)
    """By the node that uses each, and its place among that node's arguments."""


class BlockLowering:
    """Plans the stages of one block, and writes their loops. `watched` fills as it goes."""

    def __init__(
        self,
        tensor: Tensor,
        block: CheckedBlock,
        storage: Mapping[Tensor, Storage],
        table: Callable[[KnotTable], Buffer],
        may_pulse: PulseTest,
    ) -> None:
        self._may_pulse = may_pulse
        self.watched: list[Watched] = []
        self._kinks = {kink.call: kink for kink in block.kinks}
        self._steep_arguments = {node.args[0] for node in block.nodes if node.op in STEEP}
        self._tensor, self._block, self._storage, self._table = tensor, block, storage, table
        self._stages: defaultdict[tuple[int, int], list[_Stage]] = defaultdict(list)
        """By node and then by role: in that order, each comes after those that it reads."""
        self._unplanned: list[_Stage] = []

    def loops(self) -> Iterator[Loop]:
        """Yield each stage's loop, the block's own last.

        A constant's loop must be run before the next is asked for: that may read its values.
        """
        block = self._block
        if block.painted is NOWHERE:
            return
        storage = self._storage[self._tensor]
        root = _Stage(len(block.nodes) - 1, block.own_axes, block.painted, storage, is_copy=True)
        self._unplanned.append(root)
        used = {arg for node in block.nodes for arg in node.args} if self._kinks else set()
        # A kink that no node uses would never be met in planning.
        for call in self._kinks.keys() - used - {root.node}:
            self._watch(self._kinks[call], EVERYWHERE)
        domains = {}
        while self._unplanned:
            stage = self._unplanned.pop()
            domains[stage] = self._plan(stage)
        for key in sorted(self._stages):
            for stage in self._stages[key]:
                yield self._emit(stage, *domains[stage], (0,) * len(stage.axes), stage.axes)
        yield self._emit(root, *domains[root], block.start, block.axes)

    def _watch(self, kink: Kink, support: Support) -> None:
        call = self._block.nodes[kink.call]
        if not kink.table:
            self._stage(kink.node, support, "sign", call)
        elif bends := len(_bends(self._table(kink.table))):
            self._stage(kink.node, support, "whole", call, bends * prod(self._shape(call)))

    def _shape(self, node: Node) -> tuple[int, ...]:
        return tuple(self._block.lengths[axis] for axis in node.axes)

    def _plan(self, stage: _Stage) -> tuple[Domain, int]:
        """Decide which nodes `stage` computes itself. Return its domain, and the node it stores."""
        nodes, lengths = self._block.nodes, self._block.lengths
        rank = frequency(stage.storage.buffer.depends)
        top, node = stage.node, nodes[stage.node]
        axes, support, is_own = stage.axes, stage.support, not stage.is_copy
        if node.op == "sum" and node.axes == axes and frequency(node.depends) == rank:
            top, is_own = node.args[0], False
            axes, support = nodes[top].axes, support.intersect(self._block.supports[top], lengths)
        domain = Domain(axes, len(stage.axes), support, lengths)
        pending = [top]
        while pending:
            position = pending.pop()
            if position in stage.sources:
                continue
            node = nodes[position]
            if (position == top and is_own) or self._stays_inline(position, domain, rank):
                stage.sources[position] = None
                for place, arg in enumerate(node.args):
                    if self._is_held(node, place):
                        role: Role = "whole" if node.op == "floor" else "sign"
                        stage.conditions[position, place] = self._stage(arg, support, role, node)
                    else:
                        pending.append(arg)
                if position in self._kinks:
                    self._watch(self._kinks[position], support)
                if self._may_pulse(nodes, node):
                    self._stage(position, support, "pulse", node)
            else:
                stage.sources[position] = self._stage(position, support, "value", node)
        return domain, top

    def _stays_inline(self, position: int, domain: Domain, rank: int) -> bool:
        node = self._block.nodes[position]
        if not node.args:
            return True
        if node.op == "sum" or position in self._steep_arguments:
            return False
        if node.axes != domain.axes or frequency(node.depends) < rank:
            return False
        support = self._block.supports[position]
        return node.op in _ADDITIVE or domain.support.lies_in(support, domain.lengths)

    def _is_held(self, node: Node, place: int) -> bool:
        is_condition = place in condition_places(node.op, len(node.args))
        return is_condition and is_switch(self._block.nodes[node.args[place]].depends)

    def _stage(
        self, position: int, parent: Support, role: Role, call: Node, bends: int = 0
    ) -> _Stage:
        """Return the stage for a node where its `parent` needs it, making one if there is none."""
        node, lengths = self._block.nodes[position], self._block.lengths
        support, is_watched = parent.project(node.axes, lengths), role != "value"
        if not is_watched:
            support = support.intersect(self._block.supports[position], lengths)
        alike = self._stages[position, get_args(Role).index(role)]
        for stage in alike:
            if stage.support.equals(support):
                return stage
        shape, keys = self._shape(node), None
        if support is not EVERYWHERE:
            points = support.points(node.axes, lengths)
            count = support.count(node.axes, lengths)
            keys = ravel((points[axis] for axis in node.axes), shape, count)
        name = f"{self._tensor.name}.{position}"
        storage = Storage.allocate(name, shape, keys, node.depends, tight=is_watched)
        stage = _Stage(position, node.axes, support, storage, is_copy=is_watched)
        if is_watched:
            stage.held = Buffer(f"{name}.held", storage.count)
            self.watched.append(Watched(storage, role, stage.held, self._tensor, call, bends))
        if support is not NOWHERE:
            alike.append(stage)
            self._unplanned.append(stage)
        return stage

    def _emit(
        self,
        stage: _Stage,
        domain: Domain,
        top: int,
        start: tuple[int, ...],
        axes: tuple[int | None, ...],
    ) -> Loop:
        builder = Builder()
        values: dict[int, Value] = {}

        def read(other: _Stage) -> Value:
            if other.support is NOWHERE:
                return builder.const(0)
            access = domain.access(other.storage, (0,) * len(other.axes), other.axes)
            value = builder.load(access)
            if other.held is None:
                return value
            held = builder.load(access.on(other.held))  # A hold of 0 leaves the condition free.
            return (held.call("eq", 0) | value.call("isnan")).select(value, held)

        for position in sorted(stage.sources):
            node, source = self._block.nodes[position], stage.sources[position]
            builder.span = node.span
            if source is not None:
                values[position] = read(source)
                continue
            args = [
                read(stage.conditions[position, place])
                if self._is_held(node, place)
                else values[arg]
                for place, arg in enumerate(node.args)
            ]
            values[position] = self._value(node, args, builder, domain)
        store = Store(domain.access(stage.storage, start, axes), values[top].position)
        return domain.loop(builder.body, store, self._tensor.name)

    def _value(self, node: Node, args: list[Value], builder: Builder, domain: Domain) -> Value:
        data = node.data
        if isinstance(data, View):
            return builder.load(domain.access(self._storage[data.tensor], data.start, data.axes))
        if isinstance(data, KnotTable):
            table = self._table(data)
            return builder.emit(
                "interp", *args, data=_places(table) if node.op == "place" else table
            )
        if data is None:
            return operations.apply(node.op, args)
        return builder.number(data)


def _bends(table: Buffer) -> FloatArray:
    """Return the knots at which a table's slope changes."""
    assert table.values is not None
    knots, values = np.split(table.values[1:], 2)
    with np.errstate(all="ignore"):
        slopes = np.r_[0, np.diff(values) / np.diff(knots), 0]
        return np.compress(np.diff(slopes) != 0, knots)


def _places(table: Buffer) -> Buffer:
    """Return a table that rises through a whole number at each bend of `table`."""
    bends = _bends(table)
    first, last = float(bends[0]), float(bends[-1])
    margin = max(last - first, abs(first), abs(last)) or 1.0
    knots = np.r_[first - margin, bends, last + margin]
    places = np.r_[0.5, 1 : len(bends) + 1, len(bends) + 0.5]
    return Buffer.constant(f"{table.name}.places", np.r_[len(knots), knots, places])
