"""The Taylor series of a solution, by one recurrence for each operation of F.

Coefficient k of any value is linear in coefficient k of its arguments, but for a sum over the
orders between, `sum(a[j] * b[k - j] for j in range(1, k))`. So one body serves every order from 1
on. It is in the loop IR, with `fma` and these leaves:

    state     coefficient k of the state whose position is in `data`
    sum       that sum, for the pair whose position is in `data`
    order     k

The recurrences are those of Jorba & Zou (2005), "A software package for the numerical integration
of ODEs by means of high-order Taylor methods", Experimental Mathematics 14(1), 99-117.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import islice
from operator import add
from typing import NamedTuple

from diffsl_lab.kernels.builder import Builder, Value
from diffsl_lab.kernels.ir import MASK_OPS, Access, Instr, T, X
from diffsl_lab.kernels.partials import PARTIALS
from diffsl_lab.kernels.programs import Programs
from diffsl_lab.kernels.straight import Tracer

ORDER_LEAVES = ("state", "sum", "order")
_HIGHEST_WHOLE_POWER = 1024
_HALVES_OF_QUICK_POWERS = range(2, 17)


class Recurrences(NamedTuple):
    """The numbers are positions in `body`."""

    body: tuple[Instr, ...]
    rates: tuple[int, ...]
    """F, which is coefficient 1 of the states."""
    following: tuple[int, ...]
    """Coefficient k + 1 of the states."""
    left: tuple[int, ...]
    right: tuple[int, ...]
    """Coefficient k of both sides of each sum."""
    nearness: int
    """About 1 / r^k, where r is the distance in time to a zero of anything under a root.

    The series of `sqrt(x * x)` is that of `x`, and shows nothing of the kink at such a zero.
    """


class _Coefficients:
    """Finds coefficient k of values, which themselves are their coefficients 0.

    The rules below know it as `e`, so that `e(x)` is the expansion of x at order k.
    """

    def __init__(self, builder: Builder) -> None:
        self.builder, self.zero, self.order = builder, builder.const(0), builder.emit("order")
        self.pairs: list[tuple[Value, Value, bool]] = []
        self.radicands: list[Value] = []
        self._places: dict[tuple[int, int, bool], int] = {}
        self._known: dict[int, Value] = {}

    def __call__(self, value: Value) -> Value:
        pending = [value.position]
        while pending:
            if (position := pending.pop()) in self._known:
                continue
            op, args, _, span = self.builder.body[position]
            self.builder.span = span
            missing = [arg for arg in args if arg not in self._known and op not in MASK_OPS]
            if missing:
                pending += [position, *missing]
            else:
                self._known[position] = self._expand(Value(self.builder, position))
        return self._known[value.position]

    def _expand(self, out: Value) -> Value:
        op, _, data, _ = out.instr
        if isinstance(data, Access) and data.buffer is X:
            return self.builder.emit("state", data=float(data.offset))
        if isinstance(data, Access) and data.buffer is T:
            return self.order.call("eq", 1).select(1, 0)
        args = out.operands
        if op in MASK_OPS or op == "slope" or not any(map(self.varies, args)):
            return self.zero
        if op in RECURRENCES:
            return RECURRENCES[op](self, out, *args)
        return self.chain(args, PARTIALS[op](out, *args), is_curved=op not in _STRAIGHT)

    def varies(self, value: Value) -> bool:
        return self(value) != self.zero

    def between(self, a: Value, b: Value, *, weighted: bool = False) -> Value:
        """Return the sum of a[j] b[k - j] for 0 < j < k. A weight multiplies each term by j."""
        if not weighted and a.position > b.position:
            a, b = b, a
        place = self._places.setdefault((a.position, b.position, weighted), len(self.pairs))
        if place == len(self.pairs):
            self.pairs.append((a, b, weighted))
        return self.builder.emit("sum", data=float(place))

    def chain(
        self, args: Sequence[Value], partials: Sequence[Value | int], *, is_curved: bool = True
    ) -> Value:
        """Integrate out' = sum(partial * arg'), term by term."""
        terms: list[tuple[Value | int, Value]] = []
        for arg, partial in zip(args, partials, strict=True):
            if is_curved and isinstance(partial, Value) and self.varies(arg):
                terms.append((1 / self.order, self.between(arg, partial, weighted=True)))
            terms.append((partial, self(arg)))
        return self.combine(*terms)

    def combine(self, *terms: tuple[Value | int, Value]) -> Value:
        """Add up factors times coefficients. Those that are ready soonest should come first."""
        total = self.zero
        for factor, coefficient in terms:
            if factor == 0 or coefficient == self.zero:
                continue
            if coefficient.instr.op == "neg":
                factor, coefficient = -factor, -coefficient
            if coefficient.instr.op == "mul":  # Factors are at hand long before coefficients are.
                inner, coefficient = coefficient.operands
                if isinstance(factor, Value):
                    factor = inner * factor
                else:
                    factor = inner if factor == 1 else -inner
            total = self._add(total, factor, coefficient)
        return total

    def _add(self, total: Value, factor: Value | int, coefficient: Value) -> Value:
        if isinstance(factor, Value):
            is_first = total == self.zero
            return factor * coefficient if is_first else factor.call("fma", coefficient, total)
        term = coefficient if factor == 1 else -coefficient
        if total.instr.op == "mul":
            return self.builder.emit("fma", *total.operands, term)
        return term if total == self.zero else total + term


def _reciprocal(x: Value) -> Value:
    """Take 1 / 0 as 0. That makes a root or a power of 0 stay 0, as it does if its argument does.

    If that moves, there is no series, and the method's check of each step finds the error.
    """
    return x.call("eq", 0).select(0, 1 / x)


def _product(e: _Coefficients, out: Value, x: Value, y: Value) -> Value:
    if not (e.varies(x) and e.varies(y)):
        return e.combine((y, e(x)), (x, e(y)))
    (x_factor, x), (y_factor, y) = _without_factor(e, x), _without_factor(e, y)
    ends = [(x + x, e(x))] if x == y else [(y, e(x)), (x, e(y))]
    return e.combine((x_factor, e.combine((y_factor, e.combine((1, e.between(x, y)), *ends)))))


def _without_factor(e: _Coefficients, x: Value) -> tuple[Value | int, Value]:
    """Let `m * (a - b) * r` and `(b - a) * r` share a sum, as two bodies' pulls on each other."""
    factor: Value | int = 1
    if x.instr.op == "mul" and not all(map(e.varies, x.operands)):
        factor, x = sorted(x.operands, key=e.varies)
    if x.instr.op == "neg":
        factor, x = -factor, -x
    if x.instr.op == "sub" and x.instr.args[0] > x.instr.args[1]:
        a, b = x.operands
        factor, x = -factor, b - a
    return factor, x


def _quotient(e: _Coefficients, out: Value, x: Value, y: Value) -> Value:
    between = e.between(y, out) if e.varies(y) else e.zero
    return e.combine((1 / y, e.combine((-1, between), (1, e(x)), (-out, e(y)))))


def _root(e: _Coefficients, out: Value, x: Value) -> Value:
    e.radicands.append(x)
    return e.combine((_reciprocal(out + out), e.combine((-1, e.between(out, out)), (1, e(x)))))


def _logarithm(e: _Coefficients, out: Value, x: Value) -> Value:
    between = e.between(out, x, weighted=True)
    return e.combine((_reciprocal(x), e.combine((-(1 / e.order), between), (1, e(x)))))


def _power(e: _Coefficients, out: Value, x: Value, y: Value) -> Value:
    """Expand exp(y log x), where only the changes of the logarithm count unless y varies too."""
    exponent = y.instr.data
    if isinstance(exponent, float) and exponent.is_integer():
        # Unlike the logarithm, a product has a series at 0.
        if 0 < exponent < _HIGHEST_WHOLE_POWER:
            return e(_whole_power(x, int(exponent)))
    else:
        e.radicands.append(x)
    if e.varies(y):
        return e.chain([y * x.call("eq", 0).select(1, x).call("log")], [out])
    return e.combine((y, e.chain([x.call("log")], [out])))


def _whole_power(x: Value, exponent: int) -> Value:
    product = x
    for digit in f"{exponent:b}"[1:]:
        product = product * product * x if digit == "1" else product * product
    return product


def _hypotenuse(e: _Coefficients, out: Value, x: Value, y: Value) -> Value:
    e.radicands.append(out)
    return e.chain([x, y], PARTIALS["hypot"](out, x, y))


RECURRENCES: dict[str, Callable[..., Value]] = {
    "mul": _product,
    "zmul": _product,
    "fma": lambda e, out, x, y, z: e(x * y + z),
    "div": _quotient,
    "sqrt": _root,
    "log": _logarithm,
    "pow": _power,
    "hypot": _hypotenuse,
    "select": lambda e, out, mask, x, y: mask.select(e(x), e(y)),
}
"""Any other operation gets the chain rule, with the series of its `PARTIALS`."""
_STRAIGHT = ("add", "sub", "neg", "abs", "copysign", "floor", "ceil", "interp")
"""Those whose partial derivatives are constant between kinks."""


def recurrences(programs: Programs) -> Recurrences:
    """Expand `rhs`. It loads the time, the states, and what is in the frame after `setup`."""
    tracer = Tracer(programs, sys.maxsize)
    builder = tracer.builder
    fixed = {store.access.buffer for loop in programs.setup(["rhs"]) for store in loop.stores}
    for loop in programs.program("rhs", "value"):
        for access in (access for access in loop.loads() if access.buffer in fixed):
            for at in access.positions(loop.nest).tolist():
                tracer.stored[access.buffer, at] = builder.load(Access(access.buffer, at, ()))
    rates = tracer.call("rhs", "value")
    e = _Coefficients(builder)
    following = [e.combine((1 / (e.order + 1), e(rate))) for rate in rates]
    left, right, sizes = list[Value](), list[Value](), list[Value]()
    while len(left) < len(e.pairs) or e.radicands:  # Expanding either may add more of both.
        if e.radicands:
            sizes.append(e.combine((e.order, e(e.radicands.pop().call("log")))).call("abs"))
        else:
            a, b, is_weighted = e.pairs[len(left)]
            left.append(e.combine((e.order if is_weighted else 1, e(a))))
            right.append(e(b))
    parts = rates, following, left, right
    wanted = [*(value for part in parts for value in part), reduce(add, sizes or [e.zero])]
    line = tracer.line(_with_quick_powers(builder, wanted))
    results = iter(line.results)
    rates_at, following_at, left_at, right_at = (tuple(islice(results, len(p))) for p in parts)
    return Recurrences(line.body, rates_at, following_at, left_at, right_at, next(results))


def _with_quick_powers(builder: Builder, wanted: list[Value]) -> list[Value]:
    """Write small powers such as `x^-1.5` as roots and products: each step waits for them."""
    values: list[Value] = []
    for op, positions, data, span in list(builder.body):
        builder.span = span
        args = [values[position] for position in positions]
        exponent = args[1].instr.data if op == "pow" else None
        if isinstance(exponent, float) and 2 * abs(exponent) in _HALVES_OF_QUICK_POWERS:
            power = _whole_power(args[0], int(abs(exponent)))
            power = power if exponent.is_integer() else power * args[0].call("sqrt")
            values.append(power if exponent > 0 else 1 / power)
        else:
            values.append(builder.emit(op, *args, data=data))
    return [values[value.position] for value in wanted]
