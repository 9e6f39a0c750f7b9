"""Which loops a listing shows, grouped into the LLVM functions that they become."""

from __future__ import annotations

from typing import NamedTuple

from diffsl_lab.codegen import functions
from diffsl_lab.codegen.layout import Layout
from diffsl_lab.core import Core
from diffsl_lab.kernels.fusion import fuse
from diffsl_lab.kernels.ir import Buffer, Loop
from diffsl_lab.stages.locations import Located
from diffsl_lab.stages.loop_text import Names, identifier
from diffsl_lab.syntax.names import from_key

# The programs behind a value and behind each derivative, in the order in which they run.
_OPERATIONS = {
    None: ("value",),
    "jvp": ("linearize", "jvp"),
    "vjp": ("linearize", "vjp"),
    "jacobian": ("jacobian",),
}


class Part(NamedTuple):
    """What becomes one LLVM function."""

    title: str
    loops: list[Loop]
    names: Names
    results: set[Buffer]
    setup: list[Loop]
    """The loops that run before it, and that no part shows."""


def select_parts(core: Core, name: str, derivative: str | None, *, whole: bool) -> list[Part]:
    """Return the tensor's own loops, one a part; or else the `whole` programs that give it."""
    with core.compiled.lock:
        function = _function_for(core, name, whole)
        return _parts(core, name, function, derivative, whole) if function else []


def _function_for(core: Core, name: str, whole: bool) -> str | None:
    """Return the function of the model in which to show a tensor, if any code computes it."""
    compiled, named = core.compiled, core.checked.symbols[name].tensor
    tensor = named.initial or named
    roots = {function: compiled.programs.tensor(function) for function in compiled.defined}
    found = [function for function, root in roots.items() if root is tensor]
    if not found and not whole:
        found = [function for function, root in roots.items() if root and tensor in root.upstream()]
    if found:
        return min(found, key=lambda function: function == "init")
    return f"tensor {name}" if tensor is named and tensor.depends else None


def _parts(core: Core, name: str, function: str, derivative: str | None, whole: bool) -> list[Part]:
    lowered, programs = core.compiled.lowered, core.compiled.programs
    tensor_name, result = core.checked.symbols[name].tensor.name, programs.tensor(function)
    assert result is not None
    taken, made = programs.argument(function).name, result.name
    arguments_of = {
        "jvp": (f"{taken}.tangent", f"{made}.tangent"),
        "vjp": (f"{made}.cotangent", f"{taken}.cotangent"),
        "jacobian": (taken, f"{made}.jacobian"),
    }
    stem, owners = identifier(from_key(tensor_name)), lowered.owners(tensor_name)
    setup = [loop for loop in programs.setup([function]) if whole or loop.owner in owners]
    parts: list[Part] = []
    for operation in _OPERATIONS[derivative]:
        names = Names(lowered, *arguments_of.get(operation, (taken, made)))
        loops, results = (
            programs.program(function, operation),
            programs.results(function, operation),
        )
        title = stem if operation == "value" else f"{stem}_{operation}"
        if whole:
            parts.append(Part(title, loops, names, results, []))
            continue
        own = [loop for loop in loops if loop.owner in owners]
        if operation == "value":
            own, setup = setup + own, []
        parts += [Part(f"{title}_{n}", [loop], names, results, []) for n, loop in enumerate(own)]
    if parts:
        parts[0].setup.extend(setup)
    return parts


def fuse_parts(parts: list[Part]) -> list[Part]:
    return [part._replace(loops=fuse(part.loops, part.results)) for part in parts]


def write_parts(parts: list[Part], fused: bool) -> tuple[Located, int]:
    """Return the LLVM module, and how hard LLVM works on it."""
    written = {
        part.title: functions.program(part.loops, Layout([], part.loops), part.names)
        if fused
        else functions.kernel(part.loops[0], part.names)
        for part in parts
    }
    return Located(written), min(function.level for function in written.values())
