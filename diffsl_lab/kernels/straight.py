"""A small model as straight-line code: its loops are run on symbols, a point at a time.

What is left is a list of scalar operations, with no address but those of the arguments. Each sum
has the shape that the kernels give it, so no result changes by a bit.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial, reduce
from operator import add
from typing import NamedTuple

from diffsl_lab.kernels.builder import Builder, Value
from diffsl_lab.kernels.ir import (
    LANES,
    SINGLE,
    Access,
    Buffer,
    Instr,
    Loop,
    Nest,
    Store,
    T,
    X,
    Y,
    make_loop,
)
from diffsl_lab.kernels.programs import Programs

Cell = tuple[Buffer, int]
"""One entry of a buffer."""

MOST_OPERATIONS = 4_000
"""Of one program. LLVM's time for a block grows faster than its length."""
_MOST_REPEATS = 20
"""We trace this many times the limit before giving up, since loads and repeats will drop out."""


class TooLongError(ValueError):
    """A program has too many operations to be written out."""


class StraightLine(NamedTuple):
    """Scalar operations, all of which count towards the `results`, which are positions in it."""

    body: tuple[Instr, ...]
    results: tuple[int, ...]

    def loads(self) -> list[Cell]:
        accesses = (instr.data for instr in self.body if isinstance(instr.data, Access))
        return [(access.buffer, access.offset) for access in accesses]


class Tracer:
    """Runs a program on a memory of symbols.

    What the caller of a program writes (the arguments, inputs, `N`, holds and the inputs' tangent)
    is read by a `load`, as is what an `earlier` tracer stored. All else starts as zero.
    """

    def __init__(
        self,
        programs: Programs,
        limit: int = MOST_OPERATIONS,
        earlier: Mapping[Cell, Value] | None = None,
    ) -> None:
        lowered = programs.lowered
        self.builder = Builder()
        self.stored: dict[Cell, Value] = {}
        self._programs, self._limit, self._earlier = programs, limit, earlier or {}
        self._inputs = lowered.params, programs.param_tangent
        self._given = {T, X, lowered.mode, *(each.held for each in lowered.watched)}

    def call(self, function: str, operation: str) -> list[Value]:
        """Run a program, and return its `Y`."""
        self.run(self._programs.program(function, operation))
        return [self.read(Y, at) for at in range(self._programs.sizes(function, operation)[1])]

    def run(self, loops: Iterable[Loop]) -> None:
        loops = list(loops)
        if sum(loop.nest.points * len(loop.body) for loop in loops) > _MOST_REPEATS * self._limit:
            raise self._too_long()
        for loop in loops:
            self._run(loop)

    def read(self, buffer: Buffer, at: int) -> Value:
        if (buffer, at) in self.stored:
            return self.stored[buffer, at]
        earlier = self._earlier.get((buffer, at))
        if earlier is not None and isinstance(earlier.instr.data, float):
            return self.builder.number(earlier.instr.data)
        is_input = buffer in self._inputs and at < self._programs.lowered.n_params
        if earlier is not None or is_input or buffer in self._given or buffer.values is not None:
            return self.builder.load(Access(buffer, at, ()))
        return self.builder.number(0.0)

    def line(self, results: Iterable[Value]) -> StraightLine:
        """Return just the operations that lead to `results`."""
        stores = [Store(Access(Y, at, ()), value.position) for at, value in enumerate(results)]
        loop = make_loop(SINGLE, self.builder.body, stores, "")
        if sum(bool(instr.args) for instr in loop.body) > self._limit:
            raise self._too_long()
        return StraightLine(loop.body, tuple(store.value for store in loop.stores))

    def _too_long(self) -> TooLongError:
        return TooLongError(f"written out, it has over {self._limit:,} operations")

    def _run(self, loop: Loop) -> None:
        nest = loop.nest
        positions = {access: access.positions(nest).tolist() for access in loop.accesses()}

        def load(point: int, access: Access) -> Value:
            return self.read(access.buffer, positions[access][point])

        terms: list[dict[int, list[Value]]] = [{} for _ in loop.stores]
        for point in range(nest.points):
            values = self.builder.copy(loop.body, partial(load, point))
            for store, sums in zip(loop.stores, terms, strict=True):
                sums.setdefault(positions[store.access][point], []).append(values[store.value])
        for store, sums in zip(loop.stores, terms, strict=True):
            buffer = store.access.buffer
            for at, each in sums.items():
                total = _total(each, nest) if nest.sums and not store.each else each[-1]
                self.stored[buffer, at] = self.read(buffer, at) + total if store.add else total


def _total(terms: list[Value], nest: Nest) -> Value:
    """Add up as `codegen.loops` does, where the last vector steps back to end with the row."""
    if not nest.sums_in_lanes:
        return reduce(add, terms)
    length = nest.extents[-1]
    lanes: list[list[Value]] = [[] for _ in range(LANES)]
    for count, term in enumerate(terms):
        at = count % length
        lanes[at - min(at - at % LANES, length - LANES)].append(term)
    a, b, c, d = (reduce(add, lane) for lane in lanes)
    total: Value = (a + b) + (c + d)
    return total
