"""One loop of the loop IR as LLVM IR, in SSA form and already vectorised.

We write the vectors ourselves because LLVM's vectoriser costs some 6 ms a loop, will not reorder a
sum, and leaves calls to `exp` lane by lane. There is no scalar remainder: the last vector steps
back to overlap the one before, and its repeated lanes are masked wherever repeating would matter.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from diffsl_lab.codegen import maths
from diffsl_lab.codegen.arithmetic import Arithmetic, with_calls_together
from diffsl_lab.codegen.writer import Writer
from diffsl_lab.kernels.ir import LANES, Access, Buffer, Loop, Nest, Store

_LONGEST_UNCUT = 1_000
"""Instructions and stores of a body that is left as one basic block."""


def vector_dimension(nest: Nest) -> int | None:
    """Return the dimension that a loop's vectors run along, if it is vectorised."""
    if nest.sums_in_lanes:
        return len(nest.extents) - 1
    if nest.bounds is None and nest.kept and nest.extents[nest.kept - 1] >= LANES:
        return nest.kept - 1
    return None


def write_loop(loop: Loop, writer: Writer) -> None:
    _LoopWriter(loop, writer).write()


class _Addressing(NamedTuple):
    """An access, as registers and literals."""

    base: str
    table: str | None
    strides: list[str]


class _LoopWriter:
    def __init__(self, loop: Loop, writer: Writer) -> None:
        self._loop, self._nest, self._writer = loop, loop.nest, writer
        self._vector = vector_dimension(loop.nest)
        self._scalar = Arithmetic(writer, 1)
        self._wide = self._scalar if self._vector is None else Arithmetic(writer, LANES)
        self._sums = [store for store in loop.stores if self._nest.sums and not store.each]
        self._addressings: dict[Access, _Addressing] = {}
        self._values: dict[int, str] = {}
        self._tables: dict[int, str] = {}
        self._counters: list[str] = []
        self._ranges: list[tuple[str, str]] = []
        self._bounds = ""
        self._unclamped = ""

    def write(self) -> None:
        writer, nest = self._writer, self._nest
        if nest.extents:
            # All that is the same at every point is fetched before the loop.
            for position, instr in enumerate(self._loop.body):
                writer.span = instr.span
                if isinstance(instr.data, Access) and any(instr.data.strides):
                    self._addressing(instr.data)
                elif isinstance(instr.data, Buffer):
                    self._tables[position] = writer.pointer(instr.data, 0)
                elif not instr.args:
                    self._values[position] = self._leaf(instr.op, instr.data)
            writer.span = None
            for store in self._loop.stores:
                self._addressing(store.access)
            self._ranges = [writer.outer_range(nest.extents[0])]
            if nest.bounds is None:
                self._ranges += [("0", writer.integer(extent)) for extent in nest.extents[1:]]
            else:
                self._bounds = writer.table(nest.bounds)
        self._descend(0, [])
        writer.span = None

    def _descend(self, dim: int, totals: list[str]) -> list[str]:
        """Write the dimensions from `dim` inward, and return the running totals after them."""
        if dim == len(self._nest.extents):
            return self._point(totals)
        if dim != self._nest.kept:
            return self._dimension(dim, totals)
        # Adding to -0.0 changes nothing, not even the sign of a zero.
        totals = self._dimension(dim, [self._wide.constant(-0.0)] * len(self._sums))
        for store, total in zip(self._sums, totals, strict=True):
            self._writer.span = self._loop.body[store.value].span
            if self._nest.sums_in_lanes:
                add = self._scalar.apply
                a, b, c, d = self._wide.split(total)
                self._store(store, add("add", add("add", a, b), add("add", c, d)), self._scalar)
            else:
                self._store(store, total, self._wide)
        return []

    def _dimension(self, dim: int, totals: list[str]) -> list[str]:
        """Write the loop over one dimension, which carries `totals` round."""
        writer, real = self._writer, self._wide.real
        writer.span = None
        if dim < len(self._ranges):
            low, high = self._ranges[dim]
        else:
            row = self._counters[0]
            low, high = (self._entry(self._bounds, at) for at in (row, self._add(row, "1")))
        before, name = writer.block, f"loop.{len(writer.lines)}"
        writer.statement(f"br label %{name}")
        writer.label(name)
        first_phi = len(writer.lines)
        counter = index = writer.value(f"phi i64 [{low}, %{before}]", "ijk"[min(dim, 2)])
        running = [writer.value(f"phi {real} [{total}, %{before}]", "sum") for total in totals]
        if dim == self._vector:
            self._unclamped = counter
            last = self._add(high, str(-LANES))
            fits = writer.value(f"icmp slt i64 {counter}, {last}")
            index = writer.value(f"select i1 {fits}, i64 {counter}, i64 {last}", "first")
        self._counters.append(index)
        totals = self._descend(dim + 1, running)
        self._counters.pop()
        writer.span = None
        following = self._add(counter, str(LANES if dim == self._vector else 1))
        for line, value in enumerate([following, *totals], first_phi):
            writer.lines[line] += f", [{value}, %{writer.block}]"
        more = writer.value(f"icmp slt i64 {following}, {high}", "more")
        writer.statement(f"br i1 {more}, label %{name}, label %{name}.end")
        writer.label(f"{name}.end")
        return totals

    def _point(self, totals: list[str]) -> list[str]:
        """Write the body and the stores, and return the `totals` with this point's terms added."""
        writer, wide, body = self._writer, self._wide, self._loop.body
        values = dict(self._values)
        is_long = len(body) + len(self._loop.stores) > _LONGEST_UNCUT
        for group in self._schedule():
            if is_long:
                writer.cut_long_block()
            op, _, data, span = body[group[0]]
            writer.span = span
            calls = [[values[arg] for arg in body[position].args] for position in group]
            if isinstance(data, Buffer):
                table = self._tables.get(group[0]) or writer.pointer(data, 0)
                results = [wide.interpolate(table, calls[0][0], slope=op == "slope")]
            else:
                results = wide.apply_to_each(op, calls) if calls[0] else [self._leaf(op, data)]
            values.update(zip(group, results, strict=True))
        added: list[str] = []
        for store in self._loop.stores:
            if is_long:
                writer.cut_long_block()
            writer.span, value = body[store.value].span, values[store.value]
            if not self._nest.sums or store.each:
                self._store(store, value, wide)
                continue
            if self._nest.sums_in_lanes:
                value = wide.apply("select", self._fresh_lanes(), value, wide.constant(-0.0))
            added.append(wide.apply("add", totals[len(added)], value))
        return added

    def _schedule(self) -> Iterable[list[int]]:
        """Return the instructions in order; scalar calls that can share a vector, together."""
        body = self._loop.body
        todo = [position for position in range(len(body)) if position not in self._values]
        called = [body[position].op for position in todo if body[position].op in maths.NAMES]
        if self._vector is not None or len(set(called)) == len(called):
            return ([position] for position in todo)
        return with_calls_together(body, todo, LANES)

    def _leaf(self, op: str, data: Access | Buffer | float | None) -> str:
        if isinstance(data, Access):
            return self._load(data, self._wide)
        assert isinstance(data, float)
        if op == "const":
            return self._wide.constant(data)
        return self._wide.splat(self._writer.number(data))

    def _addressing(self, access: Access) -> _Addressing:
        if access not in self._addressings:
            writer = self._writer
            self._addressings[access] = _Addressing(
                writer.pointer(access.buffer, access.offset),
                None if access.table is None else writer.table(access.table),
                [str(s) if s in (0, 1) else writer.integer(s) for s in access.strides],
            )
        return self._addressings[access]

    def _addresses(self, access: Access, lanes: int) -> tuple[list[str], bool]:
        """Return the address for each lane, or just one; and whether a whole vector is there."""
        base, table, strides = self._addressing(access)
        index = "0"
        for counter, stride in zip(self._counters, strides, strict=False):
            if stride == "1":
                index = self._add(index, counter)
            elif stride != "0":
                index = self._add(index, self._writer.value(f"mul nsw i64 {counter}, {stride}"))
        step = "0" if lanes == 1 or self._vector is None else strides[self._vector]
        is_whole = step == "1" and table is None
        indices = [index]
        while step != "0" and not is_whole and len(indices) < lanes:
            indices.append(self._add(indices[-1], step))
        if table is not None:
            indices = [self._entry(table, each) for each in indices]
        return [self._writer.at(base, each) for each in indices], is_whole

    def _load(self, access: Access, form: Arithmetic) -> str:
        return self._fetch(*self._addresses(access, form.lanes), form, self._writer.name(access))

    def _fetch(self, addresses: list[str], is_whole: bool, form: Arithmetic, name: str) -> str:
        kind = form.real if is_whole else "double"
        loaded = [self._writer.value(f"load {kind}, ptr {at}, align 8", name) for at in addresses]
        if len(loaded) > 1:
            return form.join(loaded)
        return loaded[0] if is_whole else form.splat(loaded[0])

    def _store(self, store: Store, value: str, form: Arithmetic) -> None:
        addresses, is_whole = self._addresses(store.access, form.lanes)
        if store.add:
            old = self._fetch(addresses, is_whole, form, self._writer.name(store.access))
            value = form.apply("add", old, value)
            if form.lanes > 1:
                value = form.apply("select", self._fresh_lanes(), value, old)
        kind, parts = (form.real, [value]) if is_whole else ("double", form.split(value))
        for part, address in zip(parts, addresses, strict=True):
            self._writer.statement(f"store {kind} {part}, ptr {address}, align 8")

    def _fresh_lanes(self) -> str:
        """Return the mask of the lanes that the vector before did not cover."""
        assert self._vector is not None
        repeated = self._writer.value(f"sub i64 {self._unclamped}, {self._counters[self._vector]}")
        lanes = ", ".join(f"i64 {lane}" for lane in range(LANES))
        threshold = self._wide.splat(repeated, "i64")
        return self._writer.value(f"icmp sge <{LANES} x i64> <{lanes}>, {threshold}", "fresh")

    def _entry(self, table: str, index: str) -> str:
        entry = self._writer.value(f"load i32, ptr {self._writer.at(table, index, 'i32')}")
        return self._writer.value(f"zext i32 {entry} to i64")

    def _add(self, a: str, b: str) -> str:
        return b if a == "0" else self._writer.value(f"add nsw i64 {a}, {b}")
