"""Trace a NaN or an infinity in a result back to the expression that made it; likewise a cusp."""

from __future__ import annotations

import numpy as np

from diffsl_lab.analysis.support import FloatArray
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


def explain_nonfinite(
    programs: Programs, function: str, t: float, x: FloatArray, params: FloatArray, mode: int
) -> Diagnostic | None:
    model, schedule = programs.model, programs.schedule(function)
    interpreter = _run(programs, function, t, x, params, mode)
    buffer = next(reversed(schedule))
    faults = np.flatnonzero(~np.isfinite(interpreter.array(buffer)))
    if not len(faults):
        return None
    source, place = model.checked.module.source, int(faults[0])
    while True:
        loop, values = _at_fault(interpreter, schedule[buffer], place)
        instr, args = _origin(loop, values)
        instr = instr._replace(span=model.source_of(loop, place, instr.span))
        if not isinstance(instr.data, Access) or instr.data.buffer not in schedule:
            break
        buffer, place = instr.data.buffer, int(args[0])
    if instr.op == "number" or (
        isinstance(instr.data, Access) and instr.data.buffer.values is not None
    ):
        instr, args = _origin_in_constants(programs, function, interpreter) or (instr, args)
    return _describe(instr, args, source)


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
    model, interpreter = programs.model, Interpreter()
    interpreter.array(model.params)[:-1] = params
    interpreter.array(model.time)[0], interpreter.array(model.mode)[0] = t, mode
    argument = interpreter.array(programs.argument(function))
    argument[:] = x[: len(argument)]
    for loops in programs.schedule(function).values():
        interpreter.run(loops)
    return interpreter


def _origin_in_constants(
    programs: Programs, function: str, interpreter: Interpreter
) -> tuple[Instr, list[float]] | None:
    """Find where the first of the constants that `function` uses stopped being finite."""
    root = programs.tensor(function)
    used = set(root.upstream()) if root else programs.dynamics
    for tensor, loop in programs.model.nonfinite:
        if tensor in used:
            target = loop.stores[0].access
            places = target.positions(loop.nest.without_sum())
            place = places[~np.isfinite(interpreter.array(target.buffer)[places])][0]
            return _origin(*_at_fault(interpreter, [loop], int(place)))
    return None


def _at_fault(interpreter: Interpreter, loops: list[Loop], place: int) -> tuple[Loop, list[float]]:
    """Find the loop that writes `place`, and its values at its worst point there.

    The values are followed by each instruction's position in its buffer, if it is a load.
    """
    for loop in loops:
        nest, store = loop.nest, loop.stores[0]
        mine = np.flatnonzero(store.access.positions(nest) == place)
        if not len(mine):
            continue
        shape = nest.extents if nest.bounds is None else (nest.points,)
        points = [np.broadcast_to(along, shape).reshape(-1)[mine] for along in counters(nest)]
        with np.errstate(all="ignore"):
            values = interpreter.evaluate(loop, points)
        values += [
            instr.data.grid(points) if isinstance(instr.data, Access) else np.array(0)
            for instr in loop.body
        ]
        worst = np.argmax(np.abs(np.broadcast_to(values[store.value], mine.shape)))
        return loop, [float(np.broadcast_to(value, mine.shape)[worst]) for value in values]
    raise AssertionError("an entry that no loop writes is zero")


def _origin(loop: Loop, values: list[float]) -> tuple[Instr, list[float]]:
    """Follow the fault through one body. Return where it enters, and the arguments there."""
    position = loop.stores[0].value
    while True:
        instr = loop.body[position]
        if instr.op == "load":
            return instr, [values[len(loop.body) + position]]
        used = instr.args
        if instr.op == "select":
            used = (used[1] if values[used[0]] else used[2],)
        faulty = [arg for arg in used if not np.isfinite(values[arg])]
        if not faulty:
            return instr, [*(values[arg] for arg in instr.args), values[position]]
        position = faulty[0]


def _describe(instr: Instr, values: list[float], source: Source) -> Diagnostic | None:
    if instr.span is None:
        return None
    if isinstance(instr.data, Access):
        if instr.data.buffer.values is None:
            return None
        return source.diagnostic(instr.span, "this constant is not finite", severity="note")
    *args, result = (f"{value:.6g}" for value in values)
    if not args:
        message = f"this is {result}"
    elif np.isfinite(values[-1]):
        message = "the sum of this overflows"
    elif instr.op in _SYMBOLS:
        message = f"this is {f' {_SYMBOLS[instr.op]} '.join(args)} = {result}"
    else:
        message = f"this is {instr.op}({', '.join(args)}) = {result}"
    hint = _HINTS.get(instr.op, "") if not np.isinf(values[-1]) or instr.op != "pow" else ""
    return source.diagnostic(instr.span, message, hint, "note")
