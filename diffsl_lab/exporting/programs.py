"""The programs behind an exported model's functions."""

from __future__ import annotations

import numpy as np

from diffsl_lab.analysis.checked import Symbol
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.exporting.wrappers import Operations
from diffsl_lab.kernels.fusion import fuse
from diffsl_lab.kernels.ir import Access, Buffer, Instr, Loop, T, X, Y
from diffsl_lab.kernels.programs import TENSOR_NAMES, rebind
from diffsl_lab.kernels.shaping import assign, copy, fill
from diffsl_lab.limits import MAX_ENTRIES
from diffsl_lab.runtime.points import Point
from diffsl_lab.solver import find_rank


def exported_functions(core: Core) -> list[str]:
    """Return the functions that get a value and derivatives. `out` and `mass` always do."""
    return [f for f in ("init", *TENSOR_NAMES) if f in ("out", "mass") or core.compiled.size(f)]


def exported_symbols(core: Core) -> dict[str, Symbol]:
    """Return the tensors and labels that are small enough to be written out densely."""
    symbols = core.checked.symbols
    return {name: symbol for name, symbol in symbols.items() if symbol.size <= MAX_ENTRIES}


def exported_programs(core: Core) -> dict[str, list[Loop]]:
    """Return loops over `T`, `X` and `Y` for each step that the exported functions take."""
    model, programs = core.compiled.lowered, core.compiled.programs
    fixed, varying = list[Loop](), list[Loop]()
    for buffer, loops in model.producers.items():
        (varying if buffer.depends & Depends.VARYING else fixed).extend(loops)
    no_rates = Buffer.constant("dudt", np.zeros(model.rate.size))
    defaults = Buffer.constant("defaults", core.defaults)
    algebraic = Buffer.constant("algebraic", _algebraic(core))

    def of_params(source: Buffer, target: Buffer) -> list[Loop]:
        return [copy(source, target, model.n_params, "in")] if model.n_params else []

    steps = {
        "setup": fixed,
        "defaults": of_params(defaults, model.params),
        "set_inputs": of_params(X, model.params),
        "get_inputs": of_params(model.params, Y),
        "set_tangent": of_params(X, programs.param_tangent),
        "get_cotangent": of_params(programs.param_cotangent, Y),
        "set_mode": [copy(T, model.mode, 1, "N")],
        "algebraic": [copy(algebraic, Y, algebraic.size, "u")],
        "tensors": [
            copy(X, model.state, model.state.size, "u"),
            copy(T, model.time, 1, "t"),
            *(rebind(loop, {model.rate: no_rates}) for loop in varying),
        ],
    }
    for function in exported_functions(core):
        for operation in Operations._fields:
            steps[f"{function}_{operation}"] = _operation(core, function, operation)
    for name, symbol in exported_symbols(core).items():
        storage = model.storage[symbol.tensor]
        stored, dense = storage.box(symbol.start, symbol.shape)
        source = no_rates if storage.buffer is model.rate else storage.buffer
        load = Instr("load", (), Access(source, 0, (1,), storage.offset + stored))
        steps[f"tensor_{name}"] = [
            *([fill(Y, symbol.size, name)] if len(dense) < symbol.size else []),
            *([assign(Y, dense, load, name)] if len(dense) else []),
        ]
    return steps


def _operation(core: Core, function: str, operation: str) -> list[Loop]:
    """An `out` or `mass` that the model lacks is the identity."""
    model, programs = core.compiled.lowered, core.compiled.programs
    if core.compiled.size(function):
        return fuse(programs.program(function, operation), programs.results(function, operation))
    loops = [copy(X, Y, model.state.size, "u")]
    if operation == "vjp":
        loops.append(fill(programs.param_cotangent, model.params.size, "in"))
    return loops


def _algebraic(core: Core) -> FloatArray:
    count = core.states.count
    if not core.compiled.size("mass"):
        return np.zeros(count)
    mass = core.points.jacobian(
        "mass", "jacobian", Point(0.0, np.zeros(count), core.defaults, 0)
    ).tocoo()
    rank = find_rank(count, mass.row.astype(np.int64), mass.col.astype(np.int64), mass.data)
    return rank.algebraic.astype(float)
