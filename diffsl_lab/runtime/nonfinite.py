"""Trace a NaN or an infinity in a result back to the expression that made it; likewise a cusp."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.errors import Diagnostic, Span
from diffsl_lab.kernels.interpreter import Interpreter
from diffsl_lab.kernels.ir import Access, Instr, Loop, counters
from diffsl_lab.kernels.programs import Programs
from diffsl_lab.syntax.source import Source

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_ROOTS = ("sqrt", "hypot")
_NEGATIVE_ARGUMENT = (
    "if the argument only dips below zero by rounding, write `max(..., 0)` round it"
)
_HINTS = {
    "pow": "a negative base needs a whole exponent; " + _NEGATIVE_ARGUMENT,
    "sqrt": _NEGATIVE_ARGUMENT,
    "log": "the argument must be positive; `max(..., 1e-300)` keeps it so",
    "log10": "the argument must be positive; `max(..., 1e-300)` keeps it so",
    "div": "keep the divisor away from zero",
}


class _Origin(NamedTuple):
    """The instruction at which a NaN or an infinity enters a loop, at one of its points."""

    instr: Instr
    args: list[float]
    value: float
    position: int
    """For a load, where in its buffer it reads."""


def explain_nonfinite(
    programs: Programs, function: str, t: float, x: FloatArray, params: FloatArray, mode: int
) -> Diagnostic | None:
    """Point at the expression behind the first entry of `function` that is not finite."""
    lowered, schedule = programs.lowered, programs.schedule(function)
    interpreter = _run(programs, function, t, x, params, mode)
    buffer = programs.result(function)
    faults = np.flatnonzero(~np.isfinite(interpreter.array(buffer)))
    if not len(faults):
        return None
    place = int(faults[0])
    while True:  # From loop to loop, for as long as the fault comes in by a load.
        loop = next(loop for loop in schedule[buffer] if place in loop.places())
        origin = _origin(interpreter, loop, place)
        op, _, data, span = origin.instr
        if not isinstance(data, Access) or data.buffer not in schedule:
            break
        buffer, place = data.buffer, origin.position
    span = lowered.source_of(loop, place, span)
    origin = origin._replace(instr=origin.instr._replace(span=span))
    if op == "number" or (isinstance(data, Access) and data.buffer.values is not None):
        origin = _origin_in_constants(programs, function, interpreter) or origin
    return _describe(origin, lowered.checked.module.source)


def find_cusp(
    programs: Programs, t: float, x: FloatArray, blur: FloatArray, params: FloatArray, mode: int
) -> Span | None:
    """Find a square root in `rhs` that is zero, as far as states within `blur` can tell."""
    loops = [loop for loops in programs.schedule("rhs").values() for loop in loops]
    loops = [loop for loop in loops if any(instr.op in _ROOTS for instr in loop.body)]
    runs = [_run(programs, "rhs", t, at, params, mode) for at in (x, x + blur) if loops]
    for loop in loops:
        with np.errstate(all="ignore"):
            values = [run.evaluate(loop, counters(loop.nest)) for run in runs]
        for instr, here, beside in zip(loop.body, values[0], values[1], strict=True):
            if instr.op in _ROOTS and (here < 0.5 * beside).any():
                return instr.span
    return None


def _run(
    programs: Programs, function: str, t: float, x: FloatArray, params: FloatArray, mode: int
) -> Interpreter:
    lowered, interpreter = programs.lowered, Interpreter()
    interpreter.array(lowered.params)[:-1] = params
    interpreter.array(lowered.time)[0], interpreter.array(lowered.mode)[0] = t, mode
    argument = interpreter.array(programs.argument(function))
    argument[:] = x[: len(argument)]
    for loops in programs.schedule(function).values():
        interpreter.run(loops)
    return interpreter


def _origin_in_constants(
    programs: Programs, function: str, interpreter: Interpreter
) -> _Origin | None:
    """Find where the first of the constants that `function` uses stopped being finite."""
    root = programs.tensor(function)
    used = set(root.upstream()) if root else programs.dynamics
    for tensor, loop in programs.lowered.nonfinite:
        if tensor in used:
            places = loop.places()
            place = places[~np.isfinite(interpreter.array(loop.target)[places])][0]
            return _origin(interpreter, loop, int(place))
    return None


def _origin(interpreter: Interpreter, loop: Loop, place: int) -> _Origin:
    """Follow the fault back through the body, at the worst of the points that write `place`."""
    nest, store = loop.nest, loop.stores[0]
    mine = np.flatnonzero(store.access.positions(nest) == place)
    shape = nest.extents if nest.bounds is None else (nest.points,)
    points = [np.broadcast_to(along, shape).reshape(-1)[mine] for along in counters(nest)]
    with np.errstate(all="ignore"):
        arrays = [np.broadcast_to(each, mine.shape) for each in interpreter.evaluate(loop, points)]
    worst = np.argmax(np.abs(arrays[store.value]))
    values = [float(array[worst]) for array in arrays]
    at = store.value
    while True:
        instr = loop.body[at]
        used = instr.args
        if instr.op == "select":
            used = (used[1] if values[used[0]] else used[2],)
        faulty = [arg for arg in used if not np.isfinite(values[arg])]
        if not faulty:
            break
        at = faulty[0]
    position = 0
    if isinstance(instr.data, Access):
        position = int(instr.data.grid([along[worst] for along in points]))
    return _Origin(instr, [values[arg] for arg in instr.args], values[at], position)


def _describe(origin: _Origin, source: Source) -> Diagnostic | None:
    op, _, data, span = origin.instr
    if span is None:
        return None
    if isinstance(data, Access):
        if data.buffer.values is None:
            return None
        return source.diagnostic(span, "this constant is not finite", severity="note")
    *args, result = (f"{value:.6g}" for value in (*origin.args, origin.value))
    if not args:
        message = f"this is {result}"
    elif np.isfinite(origin.value):
        message = "the sum of this overflows"
    elif op in _SYMBOLS:
        message = f"this is {f' {_SYMBOLS[op]} '.join(args)} = {result}"
    else:
        message = f"this is {op}({', '.join(args)}) = {result}"
    hint = "" if op == "pow" and np.isinf(origin.value) else _HINTS.get(op, "")
    return source.diagnostic(span, message, hint, "note")
