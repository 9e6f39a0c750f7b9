"""One operation of the loop IR as LLVM instructions, on a double or on a vector of them.

No fast-math flag is ever set, so the bits do not depend on the optimiser or on the lanes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from diffsl_lab.codegen import maths
from diffsl_lab.codegen.maths.builder import double_literal, spell
from diffsl_lab.codegen.writer import Instructions
from diffsl_lab.kernels.ir import LANES, Instr

_INSTRUCTIONS = {
    **{op: f"f{op}" for op in ("add", "sub", "mul", "div", "neg")},
    **{op: f"fcmp o{op}" for op in ("lt", "le", "eq")},
}
_INTRINSICS = {"abs": "fabs", **{op: op for op in ("sqrt", "copysign", "floor", "ceil", "fma")}}

# The table holds n, then n knots, then n values.
_INTERPOLATE = """\
define internal double @interpolate(ptr %table, double %q, i1 %slope) nounwind {
entry:
  %count = load double, ptr %table
  %n = fptosi double %count to i64
  %last = sub i64 %n, 1
  %knots = getelementptr double, ptr %table, i64 1
  %values = getelementptr double, ptr %knots, i64 %n
  %first.knot = load double, ptr %knots
  %last.knot.at = getelementptr double, ptr %knots, i64 %last
  %last.knot = load double, ptr %last.knot.at
  %above = fcmp ogt double %q, %first.knot
  %below = fcmp olt double %q, %last.knot
  %inside = and i1 %above, %below
  br i1 %inside, label %search, label %outside
outside:
  %end = select i1 %above, i64 %last, i64 0
  %end.at = getelementptr double, ptr %values, i64 %end
  %end.value = load double, ptr %end.at
  %nan = fcmp uno double %q, %q
  %flat = select i1 %nan, double %q, double %end.value
  %beyond = select i1 %slope, double 0.0, double %flat
  ret double %beyond
search:
  %low = phi i64 [0, %entry], [%left, %search]
  %high = phi i64 [%last, %entry], [%right, %search]
  %both = add i64 %low, %high
  %middle = lshr i64 %both, 1
  %middle.at = getelementptr double, ptr %knots, i64 %middle
  %middle.knot = load double, ptr %middle.at
  %after = fcmp oge double %q, %middle.knot
  %left = select i1 %after, i64 %middle, i64 %low
  %right = select i1 %after, i64 %high, i64 %middle
  %gap = sub i64 %right, %left
  %wide = icmp sgt i64 %gap, 1
  br i1 %wide, label %search, label %found
found:
  %x0.at = getelementptr double, ptr %knots, i64 %left
  %x1.at = getelementptr double, ptr %knots, i64 %right
  %y0.at = getelementptr double, ptr %values, i64 %left
  %y1.at = getelementptr double, ptr %values, i64 %right
  %x0 = load double, ptr %x0.at
  %x1 = load double, ptr %x1.at
  %y0 = load double, ptr %y0.at
  %y1 = load double, ptr %y1.at
  %rise = fsub double %y1, %y0
  %run = fsub double %x1, %x0
  %gradient = fdiv double %rise, %run
  %along = fsub double %q, %x0
  %climb = fmul double %gradient, %along
  %between = fadd double %y0, %climb
  %on.knot = fcmp oeq double %q, %x0
  %value = select i1 %on.knot, double %y0, double %between
  %result = select i1 %slope, double %gradient, double %value
  ret double %result
}"""


def with_calls_together(
    body: Sequence[Instr], positions: Iterable[int], most: int
) -> Iterator[list[int]]:
    """Yield `positions` in an order that works: one by one, but up to `most` calls at a time.

    Calls of one function that wait for equally many other calls cannot wait for each other, so
    they can share a vector.
    """
    depths: list[int] = []
    for op, args, _, _ in body:
        depth = max((depths[arg] for arg in args), default=0)
        depths.append(depth + 1 if op in maths.NAMES else depth)

    def turn(position: int) -> tuple[int, bool, str]:
        is_call = body[position].op in maths.NAMES
        return depths[position], not is_call, body[position].op if is_call else ""

    for (_, _, function), group in groupby(sorted(positions, key=turn), turn):
        together, step = list(group), most if function else 1
        yield from (together[at : at + step] for at in range(0, len(together), step))


class Arithmetic:
    """Writes operations on values of `lanes` doubles. A value is a register or a literal."""

    def __init__(self, writer: Instructions, lanes: int) -> None:
        self.writer, self.lanes = writer, lanes
        self.real, self.mask = spell("double", lanes), spell("i1", lanes)

    def constant(self, value: float) -> str:
        literal = double_literal(value)
        return literal if self.lanes == 1 else f"splat (double {literal})"

    def splat(self, scalar: str, element: str = "double") -> str:
        if self.lanes == 1:
            return scalar
        kind = spell(element, self.lanes)
        first = self.writer.value(f"insertelement {kind} poison, {element} {scalar}, i32 0")
        everywhere = f"{spell('i32', self.lanes)} zeroinitializer"
        return self.writer.value(f"shufflevector {kind} {first}, {kind} poison, {everywhere}")

    def join(self, scalars: Sequence[str]) -> str:
        if self.lanes == 1:
            return scalars[0]
        vector = "poison"
        for lane, scalar in enumerate(scalars):
            vector = self.writer.value(
                f"insertelement {self.real} {vector}, double {scalar}, i32 {lane}"
            )
        return vector

    def split(self, vector: str) -> list[str]:
        if self.lanes == 1:
            return [vector]
        extract = f"extractelement {self.real} {vector}, i32 "
        return [self.writer.value(f"{extract}{lane}") for lane in range(self.lanes)]

    def apply(self, op: str, *args: str) -> str:
        value, real = self.writer.value, self.real
        if op in _INSTRUCTIONS:
            return value(f"{_INSTRUCTIONS[op]} {real} {', '.join(args)}")
        if op == "select":
            return value(f"select {self.mask} {args[0]}, {real} {args[1]}, {real} {args[2]}")
        if op == "or":
            return value(f"or {self.mask} {args[0]}, {args[1]}")
        if op == "isnan":
            return value(f"fcmp uno {real} {args[0]}, {args[0]}")
        if op == "zmul" and self.lanes == 1:  # A scalar `select` would become branches.
            bits = value(f"bitcast double {self.apply('mul', *args)} to i64")
            for arg in args:
                keep = value(f"sext i1 {value(f'fcmp une double {arg}, 0.0')} to i64")
                bits = value(f"and i64 {bits}, {keep}")
            return value(f"bitcast i64 {bits} to double")
        if op == "zmul":
            zero = self.constant(0.0)
            is_zero = self.apply("or", *(self.apply("eq", arg, zero) for arg in args))
            return self.apply("select", is_zero, zero, self.apply("mul", *args))
        if op in _INTRINSICS:
            suffix = "f64" if self.lanes == 1 else f"v{self.lanes}f64"
            callee = f"llvm.{_INTRINSICS[op]}.{suffix}"
            parameters = ", ".join([real] * len(args))
            self.writer.declarations.add(f"declare {real} @{callee}({parameters})")
        else:
            callee = maths.symbol(op, self.lanes)
            self.writer.calls.add((op, self.lanes))
        return value(f"call {real} @{callee}({', '.join(f'{real} {arg}' for arg in args)})")

    def apply_to_each(self, op: str, calls: Sequence[Sequence[str]]) -> list[str]:
        """Call a function on up to `LANES` sets of scalar arguments, as one vector call."""
        if len(calls) == 1:
            return [self.apply(op, *calls[0])]
        wide = Arithmetic(self.writer, LANES)
        padded = [*calls, *[calls[0]] * (LANES - len(calls))]
        result = wide.apply(op, *(wide.join(arg) for arg in zip(*padded, strict=True)))
        return wide.split(result)[: len(calls)]

    def interpolate(self, table: str, argument: str, slope: bool) -> str:
        self.writer.declarations.add(_INTERPOLATE)
        call = f"call double @interpolate(ptr {table}, double {{}}, i1 {str(slope).lower()})"
        return self.join([self.writer.value(call.format(q)) for q in self.split(argument)])
