"""The recurrences of a Taylor series as an LLVM function, with one loop over the orders.

The code is no longer for a high order than for a low one. Each new coefficient is at once
multiplied into all the later sums that it belongs to, four pairs to a vector. So none of these
products waits for another, and the next order waits for only two of them.
"""

from __future__ import annotations

from collections.abc import Sequence

from diffsl_lab.codegen import functions
from diffsl_lab.codegen.arithmetic import Arithmetic
from diffsl_lab.codegen.layout import Layout
from diffsl_lab.codegen.writer import ProgramWriter
from diffsl_lab.kernels.ir import LANES, Access, Buffer, T, X
from diffsl_lab.kernels.series import ORDER_LEAVES, Recurrences

_LEFT, _RIGHT, _SUM = _PARTS = range(3)
_VECTORS_TO_A_LOOP = 4


def series_function(series: Recurrences, layout: Layout, highest_order: int) -> functions.Function:
    """Write the operation `series` of `diffsl_lab.solver.system`, and make room for its sums."""
    each_order = len(_PARTS) * len(_packed(series.left)) * LANES
    layout.place_buffer(scratch := Buffer("series", (highest_order + 2) * each_order))
    writer = ProgramWriter(layout)
    _SeriesWriter(series, writer, scratch).write()
    return functions.finish("series", writer.PARAMETERS, writer, [], best_level=1)


def _packed(positions: Sequence[int]) -> list[Sequence[int]]:
    return [positions[at : at + LANES] for at in range(0, len(positions), LANES)]


class _SeriesWriter:
    def __init__(self, series: Recurrences, writer: ProgramWriter, scratch: Buffer) -> None:
        self._series, self._writer, self._scratch = series, writer, writer.pointer(scratch, 0)
        self._scalar, self._wide = Arithmetic(writer, 1), Arithmetic(writer, LANES)
        self._stride = LANES * len(_packed(series.rates))
        self._vectors = range(len(_packed(series.left)))
        self._values: dict[int, str] = {}

    def write(self) -> None:
        series, writer = self._series, self._writer
        self._order = writer.value(f"fptosi double {self._given(0)} to i64", "order")
        later = self._write_order_zero()
        count = len(series.rates)
        self._store_row([self._given(LANES + i) for i in range(count)], "0")
        rates = [
            self._scalar.apply("add", self._values[rate], self._given(LANES + self._stride + i))
            for i, rate in enumerate(series.rates)
        ]
        self._store_row(rates, "1")
        zero = self._wide.constant(0.0)
        for vector in self._vectors:
            for part in (_LEFT, _RIGHT):
                self._store(zero, self._place(self._slot("1"), vector, part))
        kinds = ["i64", "double", *["double"] * count, *[self._wide.real] * len(self._vectors)]
        first = ["1", "1.0", *rates, *[zero] * len(self._vectors)]
        loop = _CountedLoop(writer, kinds, first)
        k, real_k, *carried = loop.values
        sums = [each for vector in carried[count:] for each in self._wide.split(vector)]
        self._write_order(later, {"order": [real_k], "state": carried[:count], "sum": sums})
        following, states = self._integer(f"add i64 {k}, 1"), self._named(series.following)
        self._store_row(states, following)
        later_sums = self._multiply_out(k, following)
        real_following = self._scalar.apply("add", real_k, "1.0")
        loop.repeat([following, real_following, *states, *later_sums], until=self._order)

    def _write_order_zero(self) -> list[int]:
        """Write all that is the same at each order, and return the positions of the rest."""
        writer, later = self._writer, []
        for position, (op, args, data, writer.span) in enumerate(self._series.body):
            if op in ORDER_LEAVES or not all(arg in self._values for arg in args):
                later.append(position)
                continue
            if isinstance(data, Access):
                value = self._load(data)
            elif isinstance(data, Buffer):
                table = writer.pointer(data, 0)
                value = self._scalar.interpolate(table, *self._named(args), slope=op == "slope")
            elif data is None:
                value = self._scalar.apply(op, *self._named(args))
            else:
                value = self._scalar.constant(data)
            self._values[position] = value
            writer.cut_long_block()
        writer.span = None
        return later

    def _write_order(self, positions: list[int], leaves: dict[str, list[str]]) -> None:
        for position in positions:
            op, args, data, self._writer.span = self._series.body[position]
            if op in leaves:
                self._values[position] = leaves[op][int(data) if isinstance(data, float) else 0]
            else:
                self._values[position] = self._scalar.apply(op, *self._named(args))
            self._writer.cut_long_block()
        self._writer.span = None

    def _multiply_out(self, k: str, following: str) -> list[str]:
        """Add the products of coefficient k to the sums. Return those of order k + 1."""
        wide, order, sums = self._wide, self._order, []
        lefts, rights = _packed(self._series.left), _packed(self._series.right)
        first, own, next_slot = self._slot("1"), self._slot(k), self._slot(following)
        # Sum 2k and the next begin here. Those beyond the last order share a spare place.
        begun = self._least(self._integer(f"add i64 {k}, {k}"), order)
        even, odd = self._slot(begun), self._slot(self._integer(f"add i64 {begun}, 1"))
        end = self._least(k, self._integer(f"sub i64 {order}, {k}"))
        for vectors in (
            self._vectors[at : at + _VECTORS_TO_A_LOOP]
            for at in self._vectors[::_VECTORS_TO_A_LOOP]
        ):
            newest = {v: (self._pack(lefts[v]), self._pack(rights[v])) for v in vectors}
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
            self._writer.value(f"load {self._wide.real}, ptr {at}, align 8")
            for at in (
                self._place(target, vector, _SUM),
                self._place(earlier, vector, _LEFT),
                self._place(earlier, vector, _RIGHT),
            )
        )
        total = self._wide.apply("fma", left, other_right, total)
        return self._wide.apply("fma", other_left, right, total)

    def _slot(self, order: str) -> str:
        size = len(_PARTS) * len(self._vectors) * LANES
        return self._writer.at(self._scratch, order, f"[{size} x double]")

    def _place(self, slot: str, vector: int, part: int) -> str:
        return self._writer.at(slot, str((vector * len(_PARTS) + part) * LANES))

    def _named(self, positions: Sequence[int]) -> list[str]:
        return [self._values[position] for position in positions]

    def _pack(self, positions: Sequence[int]) -> str:
        return self._wide.join((self._named(positions) * LANES)[:LANES])

    def _store_row(self, values: list[str], order: str) -> None:
        row = self._writer.at("%y", order, f"[{self._stride} x double]")
        for at in range(0, len(values), LANES):
            vector = self._wide.join([*values[at : at + LANES], *["0.0"] * LANES][:LANES])
            self._store(vector, self._writer.at(row, str(at)))

    def _store(self, vector: str, at: str) -> None:
        self._writer.statement(f"store {self._wide.real} {vector}, ptr {at}, align 8")

    def _load(self, access: Access) -> str:
        if access.buffer is T:
            return "%t"
        if access.buffer is X:
            return self._given(LANES + access.offset)
        at = self._writer.pointer(access.buffer, access.offset)
        return self._writer.value(f"load double, ptr {at}")

    def _given(self, at: int) -> str:
        return self._writer.value(f"load double, ptr {self._writer.pointer(X, at)}")

    def _integer(self, text: str) -> str:
        return self._writer.value(text, "n")

    def _least(self, a: str, b: str) -> str:
        is_less = self._integer(f"icmp slt i64 {a}, {b}")
        return self._integer(f"select i1 {is_less}, i64 {a}, i64 {b}")


class _CountedLoop:
    """A loop that carries `values`, the first of which counts."""

    def __init__(
        self, writer: ProgramWriter, kinds: list[str], first: list[str], unless_at: str = ""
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
