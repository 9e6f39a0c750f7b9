"""A model and its solver as WebAssembly modules, which a browser runs with no linker.

The solver's module knows no model, so it is cached. It calls the model's through its table of
functions, and reads what is `Prepared` from the constants, which have their addresses filled in.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffsl_lab import jit
from diffsl_lab.codegen import functions, maths
from diffsl_lab.codegen.maths import builder
from diffsl_lab.codegen.maths.catalogue import arity
from diffsl_lab.core import Core
from diffsl_lab.exporting import solves
from diffsl_lab.exporting.preparing import Solves
from diffsl_lab.native import Record
from diffsl_lab.native.definitions import Settings
from diffsl_lab.native.libraries import Constants, SharedModule
from diffsl_lab.native.memory import EmbeddedField
from diffsl_lab.solver import Options
from diffsl_lab.solver.actions import Action
from diffsl_lab.solver.events import agenda
from diffsl_lab.solver.host.program import entry_position
from diffsl_lab.solver.report import notes, tables
from diffsl_lab.solver.report.sentences import SENTENCES
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.status import Setback, Status
from diffsl_lab.solver.system import Flag, Function

_STACK_TOP = 2**20
"""The stack grows down from here, towards the solver's own few constants. Ours lie above it."""
_FIRST_PROGRAM = 1024
"""In the table of functions. The solver's own come before."""
_FIELD: tuple[Function, ...] = ("setup", "init", "rhs")
_EXPORTS = {each.__name__: each for each in (solves.solve_bytes, solves.begin, solves.proceed)}


def webassembly(core: Core, params: Any, kinds: Sequence[Options]) -> dict[str, Any]:
    """Return what `engine.js` runs, or raise ValueError if the model needs Python."""
    prepared, constants = Solves(core, params, kinds), Constants()
    offsets = [constants.add(solve.prepared) for solve in prepared.kinds]
    solvers = [_solver_ir(solve.settings) for solve in prepared.kinds]
    level = min(function.level for function in prepared.programs.values())
    with ThreadPoolExecutor() as pool:  # Each waits for a subprocess.
        model = pool.submit(_assemble, _model_ir(list(prepared.programs.values())), level)
        modules = list(pool.map(_assemble, solvers))
    places = {key: _FIRST_PROGRAM + at for at, key in enumerate(prepared.programs)}
    return {
        "model": _array(model.result()),
        "programs": places,
        "constants": _array(constants.located(_STACK_TOP, places)),
        "stackTop": _STACK_TOP,
        "solvers": [
            {
                "code": _array(code),
                "prepared": _STACK_TOP + offset,
                "method": options.method,
                "varied": len(options.sensitivities),
            }
            for code, offset, options in zip(modules, offsets, kinds, strict=True)
        ],
        **_solver_facts(),
        **_model_facts(core),
    }


def _array(code: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(code, np.uint8)


def _solver_facts() -> dict[str, Any]:
    """Return what it takes to read the solver's memory."""

    def names(members: Iterable[IntEnum]) -> dict[int, str]:
        return {int(member): member.name.lower() for member in members}

    return {
        "records": _describe(Run, {}),
        "statuses": names(Status),
        "setbacks": names(Setback),
        "actions": names(Action),
        "actionTime": agenda.TIME,
        "rowFields": tables.ROW_FIELDS,
        "smoothRows": tables.SMOOTH_ROWS,
        "unresolved": notes.UNRESOLVED,
        "fieldEntries": [entry_position((name, "value")) for name in _FIELD],
        "sentences": SENTENCES,
    }


def _model_facts(core: Core) -> dict[str, Any]:
    """Return what the page must know of the model."""
    system = core.compiled
    resets = (system.mode_error(mode, resetting=True) for mode in range(system.size("stop")))
    return {
        "firstState": system.size("out"),
        "hasMass": system.size("mass") > 0,
        "readsTime": system.depends_on("rhs", "time"),
        "stateNames": system.state_names,
        "inputNames": system.param_names,
        "modeErrors": [system.mode_error(0, resetting=False), *resets],
        "surfaces": [system.describe("surface", at) for at in range(system.size("surface"))],
        "directed": (system.flags("stop") & Flag.DIRECTED).tolist(),
    }


def _solver_ir(settings: Settings) -> str:
    library = SharedModule()
    library.add(_EXPORTS, settings, wasm=True)
    return _unfused(library.text())


def _unfused(ir: str) -> str:
    """WebAssembly has no fused multiply-add, and a solve needs none but for its last bits."""
    return ir.replace("@llvm.fma.", "@llvm.fmuladd.")


def _model_ir(programs: list[functions.Function]) -> str:
    """Our own `exp` and the rest do need it, so the browser's stand in for them."""
    calls = sorted({call for function in programs for call in function.calls})
    parts = sorted({text for function in programs for text in function.declarations})
    for name in sorted({name for name, _ in calls}):
        parameters = ", ".join(["double"] * arity(name))
        parts.append(f"declare double @browser_{name}({parameters}) {builder.ATTRIBUTES}")
    for name, lanes in calls:
        f = builder.FunctionBody(lanes, arity(name))
        result = f.call_on_lanes(f"browser_{name}")
        header = maths.declaration(name, lanes).replace("declare", "define internal", 1)
        parts += [f"{header} {{", *f.lines, f"ret {f.real} {result.name}", "}"]
    for function in programs:
        exported = f'nounwind "wasm-export-name"="{function.key}" {{'
        parts.append(re.sub("nounwind {", exported, function.text(function.key), count=1))
    return _unfused("\n".join(parts))


def _assemble(ir: str, level: int = 2) -> bytes:
    return _without_custom_sections(jit.render_cached(ir, "object", level, "wasm32"))


def _without_custom_sections(module: bytes) -> bytes:
    """Those are for a linker. A section is its kind (0 if custom), size (LEB128) and content."""
    kept, at = [module[:8]], 8
    while at < len(module):
        size, digits = 0, 0
        while not digits or module[at + digits] & 0x80:
            digits += 1
            size |= (module[at + digits] & 0x7F) << 7 * (digits - 1)
        end = at + 1 + digits + size
        if module[at]:
            kept.append(module[at:end])
        at = end
    return b"".join(kept)


def _describe(record: type[Record], found: dict[str, Any]) -> dict[str, Any]:
    """Add each field's position and type, for this class of record and those that it leads to."""
    fields = found[record.__name__] = {}
    for name, field in record._fields.items():
        kind = field.kind
        form = "embedded" if isinstance(field, EmbeddedField) else kind.name
        fields[name] = [field.position, form, kind.owner.__name__ if kind.owner else None]
        if kind.name == "record" and kind.owner.__name__ not in found:
            _describe(kind.owner, found)
    return found
