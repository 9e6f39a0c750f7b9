"""The code of a tensor or of the solver, at any stage, linked line by line to the source.

It comes from the same loops, the same writer and the same LLVM pipeline as the code that runs.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from diffsl_lab import arguments, jit
from diffsl_lab.codegen import functions
from diffsl_lab.codegen.layout import Layout
from diffsl_lab.codegen.loops import vector_dimension
from diffsl_lab.core import Core
from diffsl_lab.errors import Span
from diffsl_lab.kernels.fusion import fuse
from diffsl_lab.kernels.ir import Loop
from diffsl_lab.solver.results import Options
from diffsl_lab.stages.locations import Located
from diffsl_lab.stages.loop_text import Line, Names, identifier, loop_lines
from diffsl_lab.syntax.names import from_key

STAGES = ("loops", "llvm", "optimized", "asm")
DERIVATIVES = ("jvp", "vjp", "jacobian")
_SOLVER_LEVEL = 2


class LoopSummary(NamedTuple):
    name: str
    points: int
    vectorised: bool
    threaded: bool


@dataclass(frozen=True)
class Listing:
    lines: list[str]
    spans: list[Span | None]
    """The source of each line, if it has one."""
    loops: list[LoopSummary]

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"


def listing(
    core: Core,
    name: str,
    stage: str = "llvm",
    target: str | None = None,
    derivative: str | None = None,
    fused: bool = False,
) -> Listing:
    """Return the kernels of the tensor `name`, or the solver if that is "solver".

    With `fused`, return the optimised build of all that goes into the tensor, which takes over
    once a model has run for a while.
    """
    arguments.choice(stage, "stage", STAGES)
    if derivative is not None:
        arguments.choice(derivative, "derivative", DERIVATIVES)
    machine = jit.find_target(target)
    if name == "solver" and name not in core.checked.symbols:
        return _solver_listing(core, stage, target)
    if name not in core.checked.symbols:
        raise KeyError(arguments.unknown_name(name, "tensor", [*core.checked.symbols, "solver"]))
    with core.compiled.lock:
        parts = _select(core, name, derivative, fused)
    if not parts:
        why = "is computed when the model is compiled" if derivative is None else "plays no part"
        return _listing([(f"; no code: {name} {why}", None)], [])
    summaries = [
        LoopSummary(
            title,
            loop.nest.points,
            vector_dimension(loop.nest) is not None,
            core.compiled.sharing.splits(loop),
        )
        for title, loops, _ in parts
        for loop in loops
    ]
    if stage == "loops":
        return _listing(_loop_listing(parts, summaries), summaries)
    written = {
        title: functions.program(loops, Layout([], loops), names)
        if fused
        else functions.kernel(loops[0], names)
        for title, loops, names in parts
    }
    located = Located(written)
    level = min(function.level for function in written.values())
    text = jit.render(located.ir, stage, level, target and machine.triple)
    assert isinstance(text, str)
    lines = located.assembly_lines(text) if stage == "asm" else located.ir_lines(text)
    return _listing(lines, summaries)


class _Part(NamedTuple):
    """What becomes one LLVM function."""

    title: str
    loops: list[Loop]
    names: Names


def _select(core: Core, name: str, derivative: str | None, fused: bool) -> list[_Part]:
    compiled, programs = core.compiled, core.compiled.programs
    tensor = core.checked.symbols[name].tensor
    tensor = tensor.initial or tensor
    roots = {function: programs.tensor(function) for function in compiled.defined}
    own = [function for function, root in roots.items() if root is tensor]
    users = [f for f, root in roots.items() if root and not fused and tensor in root.upstream()]
    if (
        not own
        and not users
        and (tensor is not core.checked.symbols[name].tensor or not tensor.depends)
    ):
        return []
    function = min(own or users or [f"tensor {name}"], key=lambda each: each == "init")
    result = programs.tensor(function)
    assert result is not None
    given, made = programs.argument(function).name, result.name
    arguments_of = {
        "jvp": (f"{given}.tangent", f"{made}.tangent"),
        "vjp": (f"{made}.cotangent", f"{given}.cotangent"),
        "jacobian": (given, f"{made}.jacobian"),
    }
    operations = {None: ["value"], "jacobian": ["jacobian"]}.get(derivative)
    parts = []
    for operation in operations or ["linearize", str(derivative)]:
        names = Names(compiled.lowered, *arguments_of.get(operation, (given, made)))
        loops = programs.program(function, operation)
        stem = identifier(from_key(tensor.name))
        title = stem if operation == "value" else f"{stem}_{operation}"
        if fused:
            parts.append(_Part(title, fuse(loops, programs.results(function, operation)), names))
            continue
        if operation == "value":
            loops = programs.setup([function]) + loops
        mine = [loop for loop in loops if loop.owner == tensor.name]
        parts += [_Part(f"{title}_{number}", [loop], names) for number, loop in enumerate(mine)]
    return parts


def _loop_listing(parts: list[_Part], summaries: list[LoopSummary]) -> list[Line]:
    lines: list[Line] = []
    facts = iter(summaries)
    for title, loops, names in parts:
        lines.append((f"kernel {title}:", None))
        for loop in loops:
            if next(facts).threaded:
                lines.append(("  ; shared between threads", None))
            lines += [(f"  {text}", span) for text, span in loop_lines(loop, names)]
        lines.append(("", None))
    return lines


def _solver_listing(core: Core, stage: str, target: str | None) -> Listing:
    if stage == "loops":
        raise ValueError('the solver has no loop IR: ask for "llvm", "optimized" or "asm"')
    text = jit.render(core.solver.ir(Options()), stage, _SOLVER_LEVEL, target)
    assert isinstance(text, str)
    return _listing(((line, None) for line in text.splitlines()), [])


def _listing(lines: Iterable[Line], loops: list[LoopSummary]) -> Listing:
    kept = list(lines)
    while kept and not kept[-1][0].strip():
        kept.pop()
    return Listing([text for text, _ in kept], [span for _, span in kept], loops)
