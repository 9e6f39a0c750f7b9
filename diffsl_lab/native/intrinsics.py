"""The IR of operators and built-in functions."""

from __future__ import annotations

import ast
import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

from diffsl_lab import jit
from diffsl_lab.native import calls, memory, primitives
from diffsl_lab.native.kinds import (
    ADDRESS,
    BOOL,
    FLOAT,
    INT,
    INT32,
    VECTOR,
    VOID,
    Address,
    Kind,
    TranslationError,
    in_lanes,
    kind_of,
)
from diffsl_lab.native.values import NOTHING, Emitter, Operand, constant, describe

# Each operator's Python function, and its instructions for integers and for floats.
_ARITHMETIC: dict[type, tuple[Callable[[Any, Any], Any], str, str]] = {
    ast.Add: (operator.add, "add nsw", "fadd"),
    ast.Sub: (operator.sub, "sub nsw", "fsub"),
    ast.Mult: (operator.mul, "mul nsw", "fmul"),
    ast.Div: (operator.truediv, "", "fdiv"),
    ast.FloorDiv: (operator.floordiv, "sdiv", ""),
    ast.Mod: (operator.mod, "srem", ""),
    ast.LShift: (operator.lshift, "shl", ""),
    ast.RShift: (operator.rshift, "ashr", ""),
    ast.BitAnd: (operator.and_, "and", ""),
    ast.BitOr: (operator.or_, "or", ""),
    ast.BitXor: (operator.xor, "xor", ""),
}
_DIVISIONS = (ast.Div, ast.FloorDiv, ast.Mod)
_COMPARISONS: dict[type, tuple[Callable[[Any, Any], Any], str, str]] = {
    ast.Eq: (operator.eq, "eq", "oeq"),
    ast.NotEq: (operator.ne, "ne", "une"),
    ast.Lt: (operator.lt, "slt", "olt"),
    ast.LtE: (operator.le, "sle", "ole"),
    ast.Gt: (operator.gt, "sgt", "ogt"),
    ast.GtE: (operator.ge, "sge", "oge"),
}


def arithmetic(out: Emitter, op: type, a: Operand, b: Operand) -> Operand:
    if op not in _ARITHMETIC:
        raise TranslationError(f"the operator {op.__name__} is not native")
    fold, on_ints, on_floats = _ARITHMETIC[op]
    if a.kind.scalar is b.kind.scalar is BOOL and on_ints in ("and", "or", "xor"):
        a, b = (out.convert(x, in_lanes(BOOL, max(a.kind.lanes, b.kind.lanes))) for x in (a, b))
    else:
        narrowest = constant(0 if on_ints else 0.0)  # `/` makes floats of integers.
        a, b, _ = out.unify(a, b, narrowest)
    instruction = on_ints if a.kind.scalar in (INT, BOOL) else on_floats
    if not instruction:
        raise TranslationError(f"the operator {op.__name__} needs integers")
    if a.known is not None and b.known is not None and (b.known or op not in _DIVISIONS):
        return constant(fold(a.known, b.known))
    if op in (ast.FloorDiv, ast.Mod):
        return _floored(out, op, a, b)
    return out.emit(a.kind, f"{instruction} {a}, {b.text}")


def _floored(out: Emitter, op: type, a: Operand, b: Operand) -> Operand:
    """Divide as Python does: the machine's division truncates instead."""
    if b.known and b.known > 0 and b.known.bit_count() == 1:
        if op is ast.Mod:
            return out.emit(INT, f"and {a}, {b.known - 1}")
        return out.emit(INT, f"ashr {a}, {b.known.bit_length() - 1}")
    rest = out.emit(INT, f"srem {a}, {b.text}")
    opposed = compare(out, ast.Lt, arithmetic(out, ast.BitXor, rest, b), constant(0))
    overshot = arithmetic(out, ast.BitAnd, opposed, out.truth(rest))
    if op is ast.Mod:
        return arithmetic(out, ast.Add, rest, arithmetic(out, ast.Mult, overshot, b))
    return arithmetic(out, ast.Sub, out.emit(INT, f"sdiv {a}, {b.text}"), overshot)


def compare(out: Emitter, op: type, a: Operand, b: Operand, *, as_flags: bool = False) -> Operand:
    """Return a bool; or with `as_flags` a bit for each lane, as LLVM's `select` takes."""
    if op not in _COMPARISONS:
        raise TranslationError(f"the comparison {op.__name__} is not native")
    fold, on_ints, on_floats = _COMPARISONS[op]
    a, b = out.unify(a, b)
    if a.known is not None and b.known is not None:
        return constant(fold(a.known, b.known))
    instruction = f"icmp {on_ints}" if a.kind.scalar is INT else f"fcmp {on_floats}"
    emit = out.flags if as_flags else out.holds
    return emit(f"{instruction} {a}, {b.text}", a.kind.lanes)


def _extreme(op: type, out: Emitter, *values: Operand) -> Operand:
    best, *others = out.unify(*values)
    for other in others:
        better = compare(out, op, other, best, as_flags=True)
        if better.known is None:
            best = out.emit(best.kind, f"select {better}, {other}, {best}")
        elif better.known:
            best = other
    return best


def _exact(name: str, out: Emitter, *values: Operand) -> Operand:
    """Call one of LLVM's correctly rounded floating-point intrinsics."""
    *arguments, _ = out.unify(*values, constant(0.0))
    kind = arguments[0].kind
    return out.call_named(kind, f"llvm.{name}.{_suffix(kind)}", *arguments)


def _suffix(kind: Kind) -> str:
    """Return a type as the names of LLVM's intrinsics spell it."""
    scalar = "f64" if kind.scalar is FLOAT else kind.scalar.ir
    return scalar if kind.lanes == 1 else f"v{kind.lanes}{scalar}"


def _same_bits(scalar: Kind, out: Emitter, x: Operand) -> Operand:
    kind = in_lanes(scalar, x.kind.lanes)
    return out.emit(kind, f"bitcast {x} to {kind.ir}")


def _absolute(out: Emitter, x: Operand) -> Operand:
    if x.kind is INT:
        return out.call_named(INT, "llvm.abs.i64", x, constant(False))
    return _exact("fabs", out, x)


def _to_int(out: Emitter, x: Operand) -> Operand:
    kind = in_lanes(INT, x.kind.lanes)
    if x.kind.scalar is FLOAT:
        return out.call_named(kind, f"llvm.fptosi.sat.{_suffix(kind)}.{_suffix(x.kind)}", x)
    return out.convert(x, kind)


def _to_address(out: Emitter, x: Operand) -> Operand:
    if x.kind is ADDRESS:
        return x
    return out.emit(ADDRESS, f"inttoptr {out.convert(x, INT)} to ptr")


def _address_of(out: Emitter, x: Operand) -> Operand:
    if x.kind.ir != "ptr":
        raise TranslationError(f"{describe(x.kind)} has no address")
    return Operand(ADDRESS, x.text)


def _total(out: Emitter, v: Operand) -> Operand:
    a, b, c, d = (out.emit(FLOAT, f"extractelement {v}, i32 {lane}") for lane in range(4))
    add = functools.partial(arithmetic, out, ast.Add)
    return add(add(a, c), add(b, d))


def _word(out: Emitter, words: Operand, position: Operand) -> str:
    return out.element(out.convert(words, memory.Ints._kind), position)


def _atomic_load(out: Emitter, words: Operand, position: Operand) -> Operand:
    return out.emit(INT, f"load atomic i64, ptr {_word(out, words, position)} seq_cst, align 8")


def _atomic_store(out: Emitter, words: Operand, position: Operand, value: Operand) -> Operand:
    word, value = _word(out, words, position), out.convert(value, INT)
    return out.emit(VOID, f"store atomic {value}, ptr {word} seq_cst, align 8")


def _atomic_add(out: Emitter, words: Operand, position: Operand, amount: Operand) -> Operand:
    word, amount = _word(out, words, position), out.convert(amount, INT)
    return out.emit(INT, f"atomicrmw add ptr {word}, {amount} seq_cst")


def _atomic_compare_exchange(
    out: Emitter, words: Operand, position: Operand, old: Operand, new: Operand
) -> Operand:
    word, old, new = _word(out, words, position), out.convert(old, INT), out.convert(new, INT)
    pair = out.emit(INT, f"cmpxchg ptr {word}, {old}, {new} seq_cst seq_cst")
    return out.emit(BOOL, f"extractvalue {{i64, i1}} {pair.text}, 1")


def _spin_hint(out: Emitter) -> Operand:
    out.call_named(VOID, jit.SPIN_HINT)
    return NOTHING


def _thread_yield(out: Emitter) -> Operand:
    out.call_named(INT32, "SwitchToThread" if sys.platform == "win32" else "sched_yield")
    return NOTHING


def _cast(out: Emitter, target: Operand, address: Operand) -> Operand:
    return Operand(kind_of(target.known), _to_address(out, address).text)


def _zeros(out: Emitter, target: Operand, length: Operand) -> Operand:
    if length.known is None:
        raise TranslationError("the length of a local array must be a constant")
    kind = kind_of(target.known)
    ir = f"[{length.known} x {kind.parts[0].ir}]"
    array = Operand(kind, out.allocate("local", ir))
    clear(out, array, length.known * target.known._dtype.itemsize)
    return array


def clear(out: Emitter, start: Operand, size: int) -> None:
    zero = Operand(Kind("byte", "i8"), "0")
    out.call_named(VOID, "llvm.memset.p0.i64", start, zero, constant(size), constant(False))


def copy_record(out: Emitter, target: Operand, source: Operand) -> Operand:
    target, size = out.convert(target, source.kind), constant(8 * source.kind.owner._words)
    return out.call_named(VOID, "llvm.memcpy.p0.p0.i64", target, source, size, constant(False))


def _load_lanes(out: Emitter, array: Operand, position: Operand) -> Operand:
    place = out.element(out.convert(array, memory.Floats._kind), position)
    tag = out.module.alias_tag(FLOAT.name)
    return out.emit(VECTOR, f"load {VECTOR.ir}, ptr {place}, align 8{tag}")


def _gather_lanes(out: Emitter, array: Operand, position: Operand) -> Operand:
    """The loads are volatile, or LLVM would join them again."""
    tag, vector = out.module.alias_tag(FLOAT.name), Operand(VECTOR, "poison")
    for lane in range(VECTOR.lanes):
        at = arithmetic(out, ast.Add, position, constant(lane))
        place = out.element(out.convert(array, memory.Floats._kind), at)
        entry = out.emit(FLOAT, f"load volatile double, ptr {place}{tag}")
        vector = out.emit(VECTOR, f"insertelement {vector}, {entry}, i32 {lane}")
    return vector


def _store_lanes(out: Emitter, array: Operand, position: Operand, value: Operand) -> Operand:
    place = out.element(out.convert(array, memory.Floats._kind), position)
    tag = out.module.alias_tag(FLOAT.name)
    return out.emit(VOID, f"store {out.convert(value, VECTOR)}, ptr {place}, align 8{tag}")


FUNCTIONS: dict[object, Callable[..., Operand]] = {
    abs: _absolute,
    min: functools.partial(_extreme, ast.Lt),
    max: functools.partial(_extreme, ast.Gt),
    int: _to_int,
    float: lambda out, x: out.convert(x, in_lanes(FLOAT, x.kind.lanes)),
    bool: Emitter.truth,
    Address: _to_address,
    calls.address_of: _address_of,
    memory.copy_record: copy_record,
    calls.function_at: lambda out, address, signature: _cast(out, signature, address),
    primitives.smaller: functools.partial(_extreme, ast.Lt),
    primitives.larger: functools.partial(_extreme, ast.Gt),
    primitives.fma: functools.partial(_exact, "fma"),
    primitives.sqrt: functools.partial(_exact, "sqrt"),
    primitives.floor: functools.partial(_exact, "floor"),
    primitives.copysign: functools.partial(_exact, "copysign"),
    primitives.isnan: lambda out, x: compare(out, ast.NotEq, x, x),
    primitives.isfinite: lambda out, x: compare(out, ast.Lt, _absolute(out, x), constant(math.inf)),
    primitives.float_to_bits: functools.partial(_same_bits, INT),
    primitives.bits_to_float: functools.partial(_same_bits, FLOAT),
    primitives.splat: lambda out, x: out.convert(x, VECTOR),
    primitives.total: _total,
    primitives.atomic_load: _atomic_load,
    primitives.atomic_store: _atomic_store,
    primitives.atomic_add: _atomic_add,
    primitives.atomic_compare_exchange: _atomic_compare_exchange,
    primitives.spin_hint: _spin_hint,
    primitives.thread_yield: _thread_yield,
}
METHODS: dict[str, Callable[..., Operand]] = {
    "at": _cast,
    "zeros": _zeros,
    "load": _load_lanes,
    "gather": _gather_lanes,
    "store": _store_lanes,
}
