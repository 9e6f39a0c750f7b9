"""Linearise a loop: find the derivative of what it stores by each thing that it loads.

This is the only place that knows calculus. J·v, w·J and the Jacobian are all read off its `Term`s.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.support import check_entries, row_major_strides
from diffsl_lab.errors import Span
from diffsl_lab.kernels.builder import Builder, Value
from diffsl_lab.kernels.ir import MASK_OPS, Access, Buffer, Instr, Loop, Store, make_loop

Partials = tuple[Value | int, ...]
"""One for each operand. A plain number is 0, 1 or -1, and costs no multiplication."""


def _power(out: Value, x: Value, y: Value) -> Partials:
    at_zero = x.call("eq", 0)
    by_x = y.call("zmul", x.call("pow", y - 1))
    # Like that of `sqrt`, a root's slope at 0 is taken as 0, to keep Jacobians finite.
    is_root = (y > 0).select(y, 1) < 1
    return at_zero.select(is_root.select(0, by_x), by_x), at_zero.select(0, out * x.call("log"))


def _sign_bit(x: Value) -> Value:
    return x.builder.emit("copysign", 1, x)


def _hypot_one(x: Value) -> Value:
    """Return sqrt(x² + 1), without overflow."""
    return (x.call("abs") > 1e150).select(x.call("abs"), (x * x + 1).call("sqrt"))


def _arctan2(out: Value, y: Value, x: Value) -> Partials:
    radius = x.call("hypot", y)
    by_y, by_x = _over(_over(x, radius), radius), _over(_over(y, radius), radius)
    return by_y, -by_x


def _over(x: Value, radius: Value) -> Value:
    """Return x / radius. At the origin, as for `sqrt`, the slope is taken as 0."""
    return radius.call("eq", 0).select(0, x / radius)


PARTIALS: dict[str, Callable[..., Partials]] = {
    "add": lambda out, x, y: (1, 1),
    "sub": lambda out, x, y: (1, -1),
    "neg": lambda out, x: (-1,),
    "mul": lambda out, x, y: (y, x),
    "fma": lambda out, x, y, z: (y, x, 1),
    "div": lambda out, x, y: (1 / y, -(out / y)),  # Reusing `out` avoids y * y overflowing.
    "abs": lambda out, x: ((x < 0).select(-1, 1),),  # At the kink, the slope to the right.
    "sqrt": lambda out, x: (x.call("eq", 0).select(0, 0.5 / out),),
    "copysign": lambda out, x, y: (_sign_bit(x) * _sign_bit(y), 0),
    "floor": lambda out, x: (0,),
    "ceil": lambda out, x: (0,),
    "select": lambda out, mask, x, y: (0, mask.select(1, 0), mask.select(0, 1)),
    "interp": lambda out, x: (x.builder.emit("slope", x, data=out.instr.data),),
    "pow": _power,
    "exp": lambda out, x: (out,),
    "expm1": lambda out, x: (x.call("exp"),),
    "log": lambda out, x: (1 / x,),
    "log10": lambda out, x: (1 / math.log(10) / x,),
    "log1p": lambda out, x: (1 / (x + 1),),
    "sin": lambda out, x: (x.call("cos"),),
    "cos": lambda out, x: (-x.call("sin"),),
    "tan": lambda out, x: (out * out + 1,),
    "sinh": lambda out, x: (x.call("cosh"),),
    "cosh": lambda out, x: (x.call("sinh"),),
    "tanh": lambda out, x: (1 - out * out,),
    "sigmoid": lambda out, x: (out * (1 - out),),
    "arcsin": lambda out, x: (1 / ((1 - x) * (x + 1)).call("sqrt"),),
    "arccos": lambda out, x: (-1 / ((1 - x) * (x + 1)).call("sqrt"),),
    "arctan": lambda out, x: (1 / (x * x + 1),),
    "arctan2": _arctan2,
    "hypot": lambda out, x, y: (_over(x, out), _over(y, out)),
    "arcsinh": lambda out, x: (1 / _hypot_one(x),),
    "arccosh": lambda out, x: (1 / ((x - 1).call("sqrt") * (x + 1).call("sqrt")),),
    "arctanh": lambda out, x: (1 / ((1 - x) * (x + 1)),),
    "erf": lambda out, x: ((-(x * x)).call("exp") * (2 / math.sqrt(math.pi)),),
}

STEEP = ("arcsin", "arccos", "arccosh")
"""These have an infinite slope at a point where their value is finite.

So their argument gets a loop of its own. The tangent of `arccos(x / y)` is then that slope times
the tangent of `x / y`, which may be an exact zero, and not the sum of two opposite infinities.
"""


class Term(NamedTuple):
    """At each point, the stored value changes by ±`factor` times the change at `source`."""

    source: Access
    factor: Instr | None
    """A load, number or const; None for 1."""
    negative: bool
    span: Span | None

    def times(self, change: Value, factor: Access | None = None) -> Value:
        """Return the factor, unsigned, times `change`. `factor` stands in for its access."""
        if self.factor is None:
            return change
        builder, data = change.builder, self.factor.data
        scale = builder.emit(self.factor.op, data=factor or data)
        known = data.buffer.values if isinstance(data, Access) else data
        if isinstance(known, float | np.ndarray) and np.all(np.isfinite(known) & (known != 0)):
            return scale * change
        return scale.call("zmul", change)


class Linearisation(NamedTuple):
    loop: Loop
    """The original, which now also stores each factor that is not in memory already."""
    terms: list[Term]


def linearise(loop: Loop, by: Depends, partials: Buffer) -> Linearisation:
    """Differentiate `loop` by its loads from buffers that depend on `by`.

    The factors that it stores are added to the end of `partials`.
    """
    builder = Builder()
    values = builder.copy(loop.body)
    (store,) = loop.stores
    active: list[bool] = []  # Whether each value varies with `by`.
    for op, args, data, _ in loop.body:
        if isinstance(data, Access):
            active.append(bool(data.buffer.depends & by))
        else:
            active.append(op not in MASK_OPS and any(active[arg] for arg in args))

    # Reverse mode within the body: an adjoint is the stored value's derivative by another.
    adjoints = {store.value: builder.const(1)} if active[store.value] else {}
    found: list[tuple[Access, Value, Span | None]] = []
    for position in reversed(range(len(values))):
        if position not in adjoints:
            continue
        op, args, data, span = loop.body[position]
        builder.span = span
        if isinstance(data, Access):
            found.append((data, adjoints[position], span))
            continue
        slopes = PARTIALS[op](values[position], *(values[arg] for arg in args))
        for arg, partial in zip(args, slopes, strict=True):
            if active[arg] and partial != 0:
                share = _chain(adjoints[position], partial)
                adjoints[arg] = adjoints[arg] + share if arg in adjoints else share

    terms, stored = _terms(loop, reversed(found), partials)
    stores = [store._replace(value=values[store.value].position), *stored]
    return Linearisation(make_loop(loop.nest, builder.body, stores, loop.owner), terms)


def _unsigned(value: Value) -> tuple[Value, bool]:
    return (-value, True) if value.instr.op == "neg" else (value, False)


def _is_one(value: Value) -> bool:
    return value.instr.op == "const" and value.instr.data == 1


def _chain(adjoint: Value, partial: Value | int) -> Value:
    if isinstance(partial, int):
        return adjoint if partial == 1 else -adjoint
    (left, left_negative), (right, right_negative) = _unsigned(adjoint), _unsigned(partial)
    product = right if _is_one(left) else left.call("zmul", right)
    return -product if left_negative != right_negative else product


def _terms(
    loop: Loop, found: Iterable[tuple[Access, Value, Span | None]], partials: Buffer
) -> tuple[list[Term], list[Store]]:
    nest = loop.nest
    strides = row_major_strides(nest.extents) if nest.bounds is None else (0, 1)
    stored: dict[int, Store] = {}
    terms = []
    for source, adjoint, span in found:
        value, negative = _unsigned(adjoint)
        factor = None if _is_one(value) else value.instr
        if value.instr.args:
            access = Access(partials, partials.size + len(stored) * nest.points, strides)
            store = stored.setdefault(value.position, Store(access, value.position, each=True))
            factor = Instr("load", (), store.access, span)
        terms.append(Term(source, factor, negative, span))
    partials.size += len(stored) * nest.points
    check_entries(partials.size)
    return terms, list(stored.values())
