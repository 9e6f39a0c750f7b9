"""Write loop bodies as ordinary arithmetic. Equal instructions are made once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from diffsl_lab.errors import Span
from diffsl_lab.kernels.ir import Access, Buffer, Instr


class Builder:
    def __init__(self) -> None:
        self.body: list[Instr] = []
        self.span: Span | None = None
        """The source that new instructions come from."""
        self._known: dict[Hashable, int] = {}

    def emit(
        self, op: str, *args: Value | float, data: Access | Buffer | float | None = None
    ) -> Value:
        positions = tuple([(a if isinstance(a, Value) else self.const(a)).position for a in args])
        detail: Hashable = data
        if isinstance(data, Access):
            detail = data.key
        elif isinstance(data, float):
            detail = data.hex()  # So that 0.0 and -0.0 never merge.
        position = self._known.setdefault((op, positions, detail), len(self.body))
        if position == len(self.body):
            self.body.append(Instr(op, positions, data, self.span))
        return Value(self, position)

    def const(self, value: float) -> Value:
        return self.emit("const", data=float(value))

    def number(self, value: float) -> Value:
        return self.emit("number", data=float(value))

    def load(self, access: Access) -> Value:
        values = access.buffer.values
        if values is not None and not any(access.strides):
            return self.number(float(values[access.grid(())]))
        return self.emit("load", data=access)

    def copy(
        self, body: Iterable[Instr], load: Callable[[Access], Value] | None = None
    ) -> list[Value]:
        """Add another loop's body, and return its values here. `load` may replace its loads."""
        values: list[Value] = []
        for op, args, data, span in body:
            self.span = span
            if load and isinstance(data, Access):
                values.append(load(data))
            else:
                values.append(self.emit(op, *(values[arg] for arg in args), data=data))
        return values


@dataclass(slots=True)
class Value:
    """The result of an instruction. Its operators add further instructions."""

    builder: Builder
    position: int

    @property
    def instr(self) -> Instr:
        return self.builder.body[self.position]

    @property
    def operands(self) -> list[Value]:
        return [Value(self.builder, position) for position in self.instr.args]

    def call(self, op: str, *others: Value | float) -> Value:
        return self.builder.emit(op, self, *others)

    def select(self, chosen: Value | float, otherwise: Value | float) -> Value:
        return self.call("select", chosen, otherwise)

    def __add__(self, other: Value | float) -> Value:
        return self.call("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.call("sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.builder.emit("sub", other, self)

    def __mul__(self, other: Value | float) -> Value:
        return self.call("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.call("div", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.builder.emit("div", other, self)

    def __neg__(self) -> Value:
        if self.instr.op == "neg":
            return Value(self.builder, self.instr.args[0])
        return self.call("neg")

    def __lt__(self, other: Value | float) -> Value:
        return self.call("lt", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.builder.emit("lt", other, self)

    def __ge__(self, other: Value | float) -> Value:
        return self.builder.emit("le", other, self)

    def __or__(self, other: Value) -> Value:
        return self.call("or", other)
