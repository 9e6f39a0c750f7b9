"""Write a formula once, with Python's operators, and get LLVM IR for any number of lanes.

Each operator is one IEEE instruction with no fast-math flag, so a formula gives the same bits for
every lane count and optimisation level. Intrinsics are left undeclared, as LLVM allows, so that
the text can join a module that declares them.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

ATTRIBUTES = "nounwind willreturn memory(none)"

RealLike: TypeAlias = "Real | float"


def bits_of(number: float) -> int:
    """Return the 64 bits of a double."""
    return int.from_bytes(struct.pack("<d", number), "little")


def double_literal(number: float) -> str:
    """Return the IR for a double, exactly."""
    return f"0x{bits_of(number):016X}"


def spell(element: str, lanes: int) -> str:
    """Return the LLVM type of `lanes` elements."""
    return element if lanes == 1 else f"<{lanes} x {element}>"


@dataclass(frozen=True, slots=True)
class ConstantTable:
    """Rows of constants, made only if a function looks one up."""

    name: str
    columns: int
    rows: Callable[[], Sequence[Sequence[float]]]


class FunctionBody:
    """The body of a function under construction.

    A formula covers the usual arguments without branching, and states with `require` which those
    are. Given any other, the scalar form calls a second formula, for the rare ones, and the vector
    form calls the scalar form on each lane. So a lane's result never depends on its neighbours.
    """

    def __init__(self, lanes: int, arity: int) -> None:
        self.lanes = lanes
        self.real = spell("double", lanes)
        self.integer = spell("i64", lanes)
        self.mask = spell("i1", lanes)
        self.arguments = [Real(self, name) for name in ("%x", "%y")[:arity]]
        self.lines: list[str] = []
        self.tables: list[ConstantTable] = []
        self.has_rare_cases = False

    def emit(self, instruction: str) -> str:
        """Append an instruction, and return its result's name."""
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def operand(self, value: "Real | Bits | float") -> str:
        """Return the IR for a value or constant. A Python `int` stands for 64 bits."""
        if isinstance(value, Real | Bits):
            return value.name
        if isinstance(value, int):
            element, text = "i64", str((value + 2**63) % 2**64 - 2**63)
        else:
            element, text = "double", double_literal(value)
        return text if self.lanes == 1 else f"splat ({element} {text})"

    def intrinsic(self, name: str, *arguments: RealLike) -> "Real":
        """Call one of LLVM's exactly specified operations, such as `fma`."""
        suffix = "f64" if self.lanes == 1 else f"v{self.lanes}f64"
        listed = ", ".join(f"{self.real} {self.operand(value)}" for value in arguments)
        return Real(self, self.emit(f"call {self.real} @llvm.{name}.{suffix}({listed})"))

    def call_on_lanes(self, callee: str) -> "Real":
        """Apply the scalar function `callee` to the arguments, one lane at a time."""

        def call(arguments: list[str]) -> str:
            listed = ", ".join(f"double {name}" for name in arguments)
            return self.emit(f"tail call double @{callee}({listed}) nobuiltin")

        lanes = zip(*(self._split(value.name, self.real) for value in self.arguments), strict=True)
        return self._join([call(list(arguments)) for arguments in lanes])

    def require(self, usual: "Mask") -> None:
        """Leave for the block `rare` unless `usual` holds in every lane."""
        condition = usual.name
        if self.lanes > 1:
            packed = self.emit(f"bitcast {self.mask} {condition} to i{self.lanes}")
            condition = self.emit(f"icmp eq i{self.lanes} {packed}, -1")
        label = f"usual{len(self.lines)}"
        weights = '!{!"branch_weights", i32 2000, i32 1}'
        self.lines += [f"  br i1 {condition}, label %{label}, label %rare, !prof {weights}"]
        self.lines += [f"{label}:"]
        self.has_rare_cases = True

    def look_up(self, table: ConstantTable, row: "Bits") -> list["Real"]:
        """Return the columns of each lane's row."""
        self.tables.append(table)
        columns: list[list[str]] = [[] for _ in range(table.columns)]
        for index in self._split(row.name, self.integer):
            start = f"[{table.columns} x double], ptr @{table.name}, i64 {index}"
            for position, column in enumerate(columns):
                address = self.emit(f"getelementptr inbounds {start}, i64 {position}")
                column.append(self.emit(f"load double, ptr {address}"))
        return [self._join(column) for column in columns]

    def _split(self, name: str, kind: str) -> list[str]:
        if self.lanes == 1:
            return [name]
        return [self.emit(f"extractelement {kind} {name}, i32 {i}") for i in range(self.lanes)]

    def _join(self, scalars: list[str]) -> "Real":
        if self.lanes == 1:
            return Real(self, scalars[0])
        vector = "poison"
        for lane, scalar in enumerate(scalars):
            vector = self.emit(f"insertelement {self.real} {vector}, double {scalar}, i32 {lane}")
        return Real(self, vector)


@dataclass(frozen=True, slots=True, eq=False)
class Real:
    """A double in each lane. Comparisons are false for NaN."""

    function: FunctionBody
    name: str

    def _apply(self, opcode: str, left: RealLike, right: RealLike) -> str:
        f = self.function
        return f.emit(f"{opcode} {f.real} {f.operand(left)}, {f.operand(right)}")

    def __add__(self, other: RealLike) -> "Real":
        return Real(self.function, self._apply("fadd", self, other))

    def __sub__(self, other: RealLike) -> "Real":
        return Real(self.function, self._apply("fsub", self, other))

    def __rsub__(self, other: float) -> "Real":
        return Real(self.function, self._apply("fsub", other, self))

    def __mul__(self, other: RealLike) -> "Real":
        return Real(self.function, self._apply("fmul", self, other))

    def __truediv__(self, other: RealLike) -> "Real":
        return Real(self.function, self._apply("fdiv", self, other))

    def __rtruediv__(self, other: float) -> "Real":
        return Real(self.function, self._apply("fdiv", other, self))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Real":
        return Real(self.function, self.function.emit(f"fneg {self.function.real} {self.name}"))

    def __abs__(self) -> "Real":
        return self.function.intrinsic("fabs", self)

    def __lt__(self, other: RealLike) -> "Mask":
        return Mask(self.function, self._apply("fcmp olt", self, other))

    def __gt__(self, other: RealLike) -> "Mask":
        return Mask(self.function, self._apply("fcmp ogt", self, other))

    def equals(self, other: RealLike) -> "Mask":
        return Mask(self.function, self._apply("fcmp oeq", self, other))

    def bits(self) -> "Bits":
        f = self.function
        return Bits(f, f.emit(f"bitcast {f.real} {self.name} to {f.integer}"))


@dataclass(frozen=True, slots=True, eq=False)
class Bits:
    """An unsigned 64-bit integer in each lane. Arithmetic wraps round."""

    function: FunctionBody
    name: str

    def _apply(self, opcode: str, other: "Bits | int") -> str:
        f = self.function
        return f.emit(f"{opcode} {f.integer} {self.name}, {f.operand(other)}")

    def __add__(self, other: "Bits | int") -> "Bits":
        return Bits(self.function, self._apply("add", other))

    def __sub__(self, other: "Bits | int") -> "Bits":
        return Bits(self.function, self._apply("sub", other))

    def __and__(self, other: "Bits | int") -> "Bits":
        return Bits(self.function, self._apply("and", other))

    def __xor__(self, other: "Bits | int") -> "Bits":
        return Bits(self.function, self._apply("xor", other))

    def __lshift__(self, places: int) -> "Bits":
        return Bits(self.function, self._apply("shl", places))

    def __rshift__(self, places: int) -> "Bits":
        return Bits(self.function, self._apply("lshr", places))

    def __lt__(self, other: int) -> "Mask":
        return Mask(self.function, self._apply("icmp ult", other))

    def real(self) -> Real:
        f = self.function
        return Real(f, f.emit(f"bitcast {f.integer} {self.name} to {f.real}"))


@dataclass(frozen=True, slots=True, eq=False)
class Mask:
    """A truth value in each lane."""

    function: FunctionBody
    name: str

    def _apply(self, opcode: str, other: "Mask") -> "Mask":
        f = self.function
        return Mask(f, f.emit(f"{opcode} {f.mask} {self.name}, {other.name}"))

    def __and__(self, other: "Mask") -> "Mask":
        return self._apply("and", other)

    def __or__(self, other: "Mask") -> "Mask":
        return self._apply("or", other)


def require(usual: Mask) -> None:
    """State which arguments the rest of the formula covers. See `FunctionBody`."""
    usual.function.require(usual)


def where(condition: Mask, yes: RealLike, no: RealLike) -> Real:
    """Choose in each lane."""
    f = condition.function
    choices = f"{f.real} {f.operand(yes)}, {f.real} {f.operand(no)}"
    return Real(f, f.emit(f"select {f.mask} {condition.name}, {choices}"))


def fma(a: Real, b: RealLike, c: RealLike) -> Real:
    """Return a·b + c, rounded once."""
    return a.function.intrinsic("fma", a, b, c)


def sqrt(x: Real) -> Real:
    return x.function.intrinsic("sqrt", x)


def floor(x: Real) -> Real:
    return x.function.intrinsic("floor", x)


def copysign(magnitude: RealLike, sign: Real) -> Real:
    return sign.function.intrinsic("copysign", magnitude, sign)


def add_exactly(large: RealLike, small: Real) -> tuple[Real, Real]:
    """Return the rounded sum and its error (Dekker), given |large| ≥ |small| or `large` = 0."""
    total = large + small
    return total, (large - total) + small


def add_any_exactly(a: Real, b: Real) -> tuple[Real, Real]:
    """Return the rounded sum and its error (Knuth), whichever is larger."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """Evaluate from the constant term up by Estrin's scheme, whose chains are short."""
    terms: list[RealLike] = list(coefficients)
    while True:
        pairs = [fma(x, high, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        if len(terms) == 2:
            return pairs[0]
        terms = [*pairs, *terms[2 * len(pairs) :]]
        x = x * x
