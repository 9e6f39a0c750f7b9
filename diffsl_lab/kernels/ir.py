"""The loop IR. A program is a list of loops, and a loop is

    for each point of the kept dimensions:
        for each point of the summed dimensions:
            evaluate a straight-line body, and store or sum some of its values

Values, partial derivatives, both sweeps and the Jacobian are all written in it. No loop reads what
it writes, and no two kept points store to one place, so kept points can run in any order.

The operations of a body, on doubles unless they make a mask:

    load             the entry at the `Access` in `data`
    number, const    the float in `data`: a number is passed to the code, a const is part of it
    add sub mul div neg abs sqrt copysign floor ceil
    fma              a * b + c, rounded once
    zmul             a product in which an exact zero annihilates NaN and infinity
    lt le eq isnan   masks; `or` joins two
    select           mask ? a : b
    interp, slope    a piecewise linear function and its derivative; `data` holds (n, knots, values)
    exp, pow, ...    the transcendental functions, by their names in the language
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.support import check_entries
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.errors import Span
from diffsl_lab.simd import LANES as LANES

MASK_OPS = frozenset({"lt", "le", "eq", "isnan", "or"})
CHEAP_OPS = MASK_OPS | {
    *("load", "number", "const", "select", "zmul", "fma"),
    *("add", "sub", "mul", "div", "neg", "abs", "sqrt", "copysign", "floor", "ceil"),
}
"""The operations that call no function."""


@dataclass(slots=True, eq=False)
class Buffer:
    """An array of doubles. It has `values` if it is constant, and otherwise starts as zeros."""

    name: str
    size: int
    depends: Depends = Depends.NOTHING
    values: FloatArray | None = None

    def __post_init__(self) -> None:
        check_entries(self.size - 1)

    @staticmethod
    def constant(name: str, values: FloatArray) -> Buffer:
        return Buffer(name, len(values), values=values)


# The arguments of a program. They are as long as the program takes them to be.
X = Buffer("x", 0)
Y = Buffer("y", 0)
T = Buffer("t", 1)


class Nest(NamedTuple):
    """The extents of a loop's dimensions, the `kept` ones first.

    A ragged nest has one kept dimension, and in row r the summed one runs from `bounds[r]` to
    `bounds[r + 1]`; its extent is then the total.
    """

    extents: tuple[int, ...]
    kept: int
    bounds: IntArray | None = None
    sums_in_lanes: bool = False
    """Whether the sum keeps `LANES` running totals, which changes its rounding, instead of one."""

    @property
    def rows(self) -> int:
        return prod(self.extents[: self.kept])

    @property
    def points(self) -> int:
        return prod(self.extents) if self.bounds is None else self.extents[1]

    @property
    def sums(self) -> bool:
        return self.kept < len(self.extents)

    def without_sum(self) -> Nest:
        return Nest(self.extents[: self.kept], self.kept)


SINGLE = Nest((), 0)


@dataclass(slots=True, eq=False)
class Access:
    """The entry `offset + k` of a buffer, or `table[k]`, where k is the point times `strides`."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]
    table: IntArray | None = None

    @property
    def key(self) -> Hashable:
        return self.buffer, self.offset, self.strides, id(self.table)

    def on(self, buffer: Buffer) -> Access:
        """Return the access to the same positions of another buffer."""
        return Access(buffer, self.offset, self.strides, self.table)

    def grid(self, counters: Sequence[IntArray]) -> IntArray:
        """Return the positions at the points whose coordinates broadcast from `counters`."""
        k = np.array(self.offset)
        for stride, counter in zip(self.strides, counters, strict=False):
            if stride:
                k = k + stride * counter
        return k if self.table is None else self.table[k]

    def positions(self, nest: Nest) -> IntArray:
        """Return the position at each point of `nest`, in order."""
        if not nest.extents:
            return np.array([self.offset])
        check_entries(nest.points)
        if len(nest.extents) == 1 and (stride := self.strides[0]):
            k = np.arange(self.offset, self.offset + stride * nest.extents[0], stride)
            return k if self.table is None else self.table[k]
        shape = nest.extents if nest.bounds is None else (nest.points,)
        grid = self.grid(counters(nest))
        return (grid if grid.shape == shape else np.broadcast_to(grid, shape)).reshape(-1)


def counters(nest: Nest) -> list[IntArray]:
    """Return each dimension's coordinates, as arrays that broadcast together."""
    if nest.bounds is not None:
        return [np.repeat(np.arange(nest.rows), np.diff(nest.bounds)), np.arange(nest.points)]
    last = len(nest.extents) - 1
    return [
        np.arange(extent).reshape(-1, *[1] * (last - dim))
        for dim, extent in enumerate(nest.extents)
    ]


class Instr(NamedTuple):
    """One SSA value. `args` holds the positions of earlier instructions."""

    op: str
    args: tuple[int, ...] = ()
    data: Access | Buffer | float | None = None
    span: Span | None = None


class Store(NamedTuple):
    """Write an instruction's value: its sum over the summed dimensions, or else `each` one."""

    access: Access
    value: int
    add: bool = False
    each: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    nest: Nest
    body: tuple[Instr, ...]
    stores: tuple[Store, ...]
    owner: str
    """The tensor that this loop works for."""

    def loads(self) -> Iterator[Access]:
        return (instr.data for instr in self.body if isinstance(instr.data, Access))

    def accesses(self) -> list[Access]:
        return [*self.loads(), *(store.access for store in self.stores)]

    def remap(self, change: Callable[[Access], Access], nest: Nest | None = None) -> Loop:
        """Return this loop with every access changed, and perhaps its nest."""
        body = tuple(
            Instr(instr.op, (), change(instr.data), instr.span)
            if isinstance(instr.data, Access)
            else instr
            for instr in self.body
        )
        stores = tuple(store._replace(access=change(store.access)) for store in self.stores)
        return Loop(nest or self.nest, body, stores, self.owner)

    @property
    def target(self) -> Buffer:
        """The buffer of the first store. Until a loop is linearised or fused, it has no other."""
        return self.stores[0].access.buffer

    def places(self) -> IntArray:
        """Return the positions in `target` that are written, one for each kept point."""
        return self.stores[0].access.positions(self.nest.without_sum())

    def with_stores(self, stores: Iterable[Store]) -> Loop:
        return make_loop(self.nest, self.body, stores, self.owner)

    def cost(self) -> float:
        """Estimate the running time in nanoseconds, to within a few times."""
        each = sum(0.1 if instr.op in CHEAP_OPS else 2.5 for instr in self.body)
        return self.nest.points * (each + (0.2 if self.nest.bounds is None else 0.8))


def make_loop(nest: Nest, body: Sequence[Instr], stores: Iterable[Store], owner: str) -> Loop:
    """Build a loop from just the instructions that its stores need."""
    stores = tuple(stores)
    live = {store.value for store in stores}
    for position in reversed(range(len(body))):
        if position in live:
            live.update(body[position].args)
    if len(live) == len(body):
        return Loop(nest, tuple(body), stores, owner)
    moved = {old: new for new, old in enumerate(sorted(live))}
    kept = tuple(
        Instr(op, tuple(moved[arg] for arg in args), data, span)
        for op, args, data, span in (body[old] for old in moved)
    )
    return Loop(nest, kept, tuple(s._replace(value=moved[s.value]) for s in stores), owner)


def without_dead_stores(loops: list[Loop], results: Iterable[Buffer]) -> list[Loop]:
    """Drop all work that does not lead to `results`."""
    live, kept = set(results), []
    for loop in reversed(loops):
        stores = [store for store in loop.stores if store.access.buffer in live]
        if stores:
            kept.append(loop if len(stores) == len(loop.stores) else loop.with_stores(stores))
            live.update(access.buffer for access in kept[-1].loads())
    return kept[::-1]
