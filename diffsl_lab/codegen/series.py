"""The recurrences of a Taylor series as an LLVM function, with one loop over the orders.

The code is no longer for a high order than for a low one. Each new coefficient is at once
multiplied into all the later sums that it belongs to. So none of these products waits for another,
and the next order waits for only two of them. A vector holds four pairs of one solve, or one pair
of each of several runs; the bits are the same.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from diffsl_lab.codegen import functions
from diffsl_lab.codegen.arithmetic import Arithmetic, with_calls_together
from diffsl_lab.codegen.layout import Layout
from diffsl_lab.codegen.straight import embedded
from diffsl_lab.codegen.writer import Instructions, ProgramWriter
from diffsl_lab.kernels.ir import LANES, Access, Buffer, T, X
from diffsl_lab.kernels.series import ORDER_LEAVES, Recurrences
from diffsl_lab.kernels.straight import Cell

Item = TypeVar("Item")

# The scratch memory has a *slot* for each order, with these three parts for each vector of pairs.
_LEFT, _RIGHT, _SUM = _PARTS = range(3)
_VECTORS_TO_A_LOOP = 4


def series_function(series: Recurrences, layout: Layout, highest_order: int) -> functions.Function:
    """Write the operation `series` of `diffsl_lab.solver.system`, and make room for its sums."""
    vectors = len(_groups(series.left, LANES))
    scratch = Buffer("series", (highest_order + 2) * len(_PARTS) * vectors * LANES)
    layout.place_buffer(scratch)
    writer = ProgramWriter(layout)
    forms = Arithmetic(writer, 1), Arithmetic(writer, LANES)
    _SeriesWriter(series, *forms, writer.pointer, writer.pointer(scratch, 0)).write()
    return functions.finish("series", writer.PARAMETERS, writer, [], best_level=1)


def inlinable_series(
    name: str, series: Recurrences, frame: Mapping[Cell, int], width: int, highest_order: int
) -> str:
    """Return it as `codegen.straight.inlinable_line` would. Its strides are not padded."""
    writer = Instructions()
    form = Arithmetic(writer, width)
    room = (highest_order + 2) * len(_PARTS) * len(series.left)
    scratch = writer.value(f"alloca [{room} x {form.real}]", "scratch")

    def address(buffer: Buffer, at: int) -> str:
        if buffer.values is not None:
            return embedded(buffer, writer)
        return writer.at("%frame", str(frame[buffer, at]), form.real)

    _SeriesWriter(series, form, form, address, scratch).write()
    return functions.inlinable(name, writer, form.real)


def _groups(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[at : at + size] for at in range(0, len(items), size)]


class _SeriesWriter:
    """A value of the recurrences has the form `one`, and a vector of the sums the form `wide`."""

    def __init__(
        self,
        series: Recurrences,
        one: Arithmetic,
        wide: Arithmetic,
        address: Callable[[Buffer, int], str],
        scratch: str,
    ) -> None:
        self._series, self._address, self._scratch = series, address, scratch
        self._writer, self._one, self._wide = one.writer, one, wide
        self._packing = wide.lanes // one.lanes
        self._stride = self._packing * len(_groups(series.rates, self._packing))
        self._vectors = range(len(_groups(series.left, self._packing)))
        self._values: dict[int, str] = {}

    def write(self) -> None:
        series, writer, one = self._series, self._writer, self._one
        order = self._integer(f"fptosi double {one.split(self._given(0))[0]} to i64")
        later, count = self._write_order_zero(), len(series.rates)
        self._store_row([self._given(LANES + i) for i in range(count)], "0")
        rates = [
            one.apply("add", self._values[rate], self._given(LANES + self._stride + i))
            for i, rate in enumerate(series.rates)
        ]
        self._store_row(rates, "1")
        zero, unit = self._wide.constant(0.0), one.constant(1.0)
        for vector in self._vectors:
            for part in (_LEFT, _RIGHT):
                self._store(zero, self._place(self._slot("1"), vector, part))

        kinds = ["i64", *[one.real] * (1 + count), *[self._wide.real] * len(self._vectors)]
        loop = _CountedLoop(writer, kinds, ["1", unit, *rates, *[zero] * len(self._vectors)])
        k, real_k, *carried = loop.values
        sums = [each for vector in carried[count:] for each in self._unpack(vector)]
        self._write_order(later, {"order": [real_k], "state": carried[:count], "sum": sums})
        following, states = self._integer(f"add i64 {k}, 1"), self._named(series.following)
        self._store_row(states, following)
        next_sums = self._multiply_out(k, following, order)
        loop.repeat([following, one.apply("add", real_k, unit), *states, *next_sums], until=order)
        self._store_row([self._values[series.nearness]], self._integer(f"add i64 {order}, 1"))

    def _write_order_zero(self) -> list[int]:
        """Write all that is the same at each order, and return the positions of the rest."""
        body, now, later = self._series.body, set[int](), []
        for position, (op, args, _, _) in enumerate(body):
            if op not in ORDER_LEAVES and now.issuperset(args):
                now.add(position)
            else:
                later.append(position)
        for positions in with_calls_together(body, sorted(now), self._packing):
            self._writer.span = body[positions[0]].span
            self._values.update(zip(positions, self._at_order_zero(positions), strict=True))
            self._writer.cut_long_block()
        self._writer.span = None
        return later

    def _at_order_zero(self, positions: Sequence[int]) -> list[str]:
        body, one = self._series.body, self._one
        op, args, data, _ = body[positions[0]]
        if isinstance(data, Access):
            return [self._read(data)]
        if isinstance(data, Buffer):
            table = self._address(data, 0)
            return [one.interpolate(table, self._values[args[0]], slope=op == "slope")]
        if data is not None:
            return [one.constant(data)]
        return one.apply_to_each(op, [self._named(body[each].args) for each in positions])

    def _write_order(self, positions: list[int], leaves: dict[str, list[str]]) -> None:
        for position in positions:
            op, args, data, span = self._series.body[position]
            self._writer.span = span
            if op in leaves:
                self._values[position] = leaves[op][int(data) if isinstance(data, float) else 0]
            else:
                self._values[position] = self._one.apply(op, *self._named(args))
            self._writer.cut_long_block()
        self._writer.span = None

    def _multiply_out(self, k: str, following: str, order: str) -> list[str]:
        """Add the products of coefficient k to the sums. Return those of order k + 1."""
        series, wide, sums = self._series, self._wide, []
        sides = [_groups(self._named(side), self._packing) for side in (series.left, series.right)]
        first, own, next_slot = self._slot("1"), self._slot(k), self._slot(following)
        # Sum 2k and the next begin here. Those beyond the last order share a spare place.
        begun = self._least(self._integer(f"add i64 {k}, {k}"), order)
        even, odd = self._slot(begun), self._slot(self._integer(f"add i64 {begun}, 1"))
        end = self._least(k, self._integer(f"sub i64 {order}, {k}"))
        for vectors in _groups(self._vectors, _VECTORS_TO_A_LOOP):
            newest = {v: [self._pack(side[v], side[v][0]) for side in sides] for v in vectors}
            for vector, (left, right) in newest.items():
                self._store(wide.apply("mul", left, right), self._place(even, vector, _SUM))
                self._store(wide.constant(0.0), self._place(odd, vector, _SUM))
                sums.append(self._with_products(next_slot, first, vector, left, right))
                self._store(left, self._place(own, vector, _LEFT))
                self._store(right, self._place(own, vector, _RIGHT))
            loop = _CountedLoop(self._writer, ["i64"], ["2"], unless_at=end)
            (j,) = loop.values
            earlier, target = self._slot(j), self._slot(self._integer(f"add i64 {k}, {j}"))
            for vector, pair in newest.items():
                total = self._with_products(target, earlier, vector, *pair)
                self._store(total, self._place(target, vector, _SUM))
            loop.repeat([self._integer(f"add i64 {j}, 1")], until=end)
        return sums

    def _with_products(self, target: str, earlier: str, vector: int, left: str, right: str) -> str:
        total, other_left, other_right = (
            self._load(self._wide, self._place(slot, vector, part))
            for slot, part in ((target, _SUM), (earlier, _LEFT), (earlier, _RIGHT))
        )
        total = self._wide.apply("fma", left, other_right, total)
        return self._wide.apply("fma", other_left, right, total)

    def _slot(self, order: str) -> str:
        size = len(_PARTS) * len(self._vectors)
        return self._writer.at(self._scratch, order, f"[{size} x {self._wide.real}]")

    def _place(self, slot: str, vector: int, part: int) -> str:
        return self._writer.at(slot, str(vector * len(_PARTS) + part), self._wide.real)

    def _named(self, positions: Sequence[int]) -> list[str]:
        return [self._values[position] for position in positions]

    def _pack(self, values: Sequence[str], filler: str) -> str:
        filled = [*values, *[filler] * (self._packing - len(values))]
        return self._wide.join(filled) if self._packing > 1 else values[0]

    def _unpack(self, vector: str) -> list[str]:
        return self._wide.split(vector) if self._packing > 1 else [vector]

    def _store_row(self, values: list[str], order: str) -> None:
        row = self._writer.at("%y", order, f"[{self._stride} x {self._one.real}]")
        for at, group in enumerate(_groups(values, self._packing)):
            self._store(self._pack(group, "0.0"), self._writer.at(row, str(at), self._wide.real))

    def _store(self, vector: str, at: str) -> None:
        self._writer.statement(f"store {self._wide.real} {vector}, ptr {at}, align 8")

    def _load(self, form: Arithmetic, at: str) -> str:
        return self._writer.value(f"load {form.real}, ptr {at}, align 8")

    def _read(self, access: Access) -> str:
        if access.buffer is T:
            return "%t"
        if access.buffer is X:
            return self._given(LANES + access.offset)
        return self._load(self._one, self._address(access.buffer, access.offset))

    def _given(self, at: int) -> str:
        return self._load(self._one, self._writer.at("%x", str(at), self._one.real))

    def _integer(self, text: str) -> str:
        return self._writer.value(text, "n")

    def _least(self, a: str, b: str) -> str:
        is_less = self._integer(f"icmp slt i64 {a}, {b}")
        return self._integer(f"select i1 {is_less}, i64 {a}, i64 {b}")


class _CountedLoop:
    """A loop that carries `values`, the first of which counts."""

    def __init__(
        self, writer: Instructions, kinds: list[str], first: list[str], unless_at: str = ""
    ) -> None:
        self._writer, self._name, before = writer, f"loop.{len(writer.lines)}", writer.block
        if unless_at:
            self._branch(first[0], unless_at)
        else:
            writer.statement(f"br label %{self._name}")
        writer.label(self._name)
        self._phis = len(writer.lines)
        self.values = [
            writer.value(f"phi {kind} [{value}, %{before}]")
            for kind, value in zip(kinds, first, strict=True)
        ]

    def repeat(self, following: list[str], until: str) -> None:
        for line, value in enumerate(following, self._phis):
            self._writer.lines[line] += f", [{value}, %{self._writer.block}]"
        self._branch(following[0], until)
        self._writer.label(f"{self._name}.end")

    def _branch(self, count: str, end: str) -> None:
        goes_on = self._writer.value(f"icmp slt i64 {count}, {end}")
        self._writer.statement(f"br i1 {goes_on}, label %{self._name}, label %{self._name}.end")
