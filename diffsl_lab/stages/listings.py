"""The code of a tensor or of the solver, at any stage, linked line by line to the source.

It comes from the same loops, the same writer and the same LLVM pipeline as the code that runs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from diffsl_lab import arguments, jit
from diffsl_lab.codegen.loops import vector_dimension
from diffsl_lab.core import Core
from diffsl_lab.errors import Span
from diffsl_lab.kernels.fusion import fused_length
from diffsl_lab.runtime.linking import MOST_INSTRUCTIONS_TO_OPTIMISE
from diffsl_lab.solver.results import Options
from diffsl_lab.stages import given
from diffsl_lab.stages.loop_text import Line, loop_lines
from diffsl_lab.stages.parts import Part, fuse_parts, select_parts, write_parts

STAGES = ("loops", "llvm", "optimized", "asm")
DERIVATIVES = ("jvp", "vjp", "jacobian")
_SOLVER_LEVEL = 2
_NOT_OPTIMISED = (
    "This is the same as LLVM: kernels are written in vectors already, and go straight to the back"
    " end, so that compiling is quick. Only the fused build, which takes over later, is optimised."
)
_TOO_LONG = "This is the same as LLVM: a function this long would take too long to optimise."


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
    language: str
    """ "loops", "llvm", "machine" (that of LLVM's back end) or "asm"."""
    loops: Sequence[LoopSummary] = ()
    data: Sequence[Line] = ()
    """What the code is given."""
    note: str = ""
    """What a reader might not expect."""

    @staticmethod
    def of(lines: Iterable[Line], language: str) -> Listing:
        kept = list(lines)
        while kept and not kept[-1][0].strip():
            kept.pop()
        return Listing([text for text, _ in kept], [span for _, span in kept], language)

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
    """Return the kernels of the tensor `name`; or the "solver", or the GPU's kernel of a "sweep".

    With `fused`, return the optimised build of all that goes into the tensor, which takes over
    once a model has run for a while.
    """
    arguments.choice(stage, "stage", STAGES)
    if derivative is not None:
        arguments.choice(derivative, "derivative", DERIVATIVES)
    machine = jit.find_target(target)
    if name == "solver" and name not in core.checked.symbols:
        return _solver_listing(core, stage, target)
    if name == "sweep" and name not in core.checked.symbols:
        return _sweep_listing(core, stage, target)
    if name not in core.checked.symbols:
        known = [*core.checked.symbols, "solver", "sweep"]
        raise KeyError(arguments.unknown_name(name, "tensor", known))
    parts = select_parts(core, name, derivative, whole=fused)
    if not parts:
        why = "is computed when the model is compiled" if derivative is None else "plays no part"
        tensor = core.checked.symbols[name].tensor
        return replace(
            Listing.of([(f"; no code: {name} {why}", None)], "loops"),
            data=list(given.constant_lines(core, tensor.initial or tensor)),
        )
    note = _fused_note(core, name, parts) if fused else ""
    parts = fuse_parts(parts) if fused else parts
    made = loop_listing(core, parts)
    data = list(_data(core, parts, has_arguments=not fused and stage != "loops"))
    if stage == "loops":
        return replace(made, data=data, note=note)
    module, level = write_parts(parts, fused)
    text = jit.render(module.ir, stage, level, target and machine.triple)
    assert isinstance(text, str)
    if stage == "asm":
        rendered = Listing.of(module.assembly_lines(text), "asm")
    else:
        rendered = Listing.of(module.ir_lines(text), "llvm")
    if stage == "optimized" and level < 2:
        note = f"{_TOO_LONG if fused else _NOT_OPTIMISED} {note}".strip()
    return replace(rendered, loops=made.loops, data=data, note=note)


def loop_listing(core: Core, parts: list[Part]) -> Listing:
    lines: list[Line] = []
    summaries = []
    for part in parts:
        lines.append((f"kernel {part.title}:", None))
        for loop in part.loops:
            is_vector = vector_dimension(loop.nest) is not None
            is_shared = core.compiled.sharing.splits(loop)
            summaries.append(LoopSummary(part.title, loop.nest.points, is_vector, is_shared))
            if is_shared:
                lines.append(("  ; shared between threads", None))
            lines += [(f"  {text}", span) for text, span in loop_lines(loop, part.names)]
        lines.append(("", None))
    return replace(Listing.of(lines, "loops"), loops=summaries)


def _data(core: Core, parts: list[Part], has_arguments: bool) -> Iterator[Line]:
    for title, loops, names, _, setup in parts:
        yield from given.setup_lines(setup, names)
        if has_arguments:
            yield from given.argument_lines(title, loops[0], core.compiled.kernel(loops[0]), names)
    yield from given.memory_lines(core, (x for part in parts for x in (*part.setup, *part.loops)))


def _fused_note(core: Core, name: str, parts: list[Part]) -> str:
    tensor, compiled = core.checked.symbols[name].tensor, core.compiled
    if (tensor.initial or tensor) not in map(compiled.programs.tensor, compiled.defined):
        return f"This is {name} on its own. In a solve, it is fused into the functions that use it."
    if sum(fused_length(part.loops) for part in parts) > MOST_INSTRUCTIONS_TO_OPTIMISE:
        return "A model this large is never fused: it keeps running its kernels."
    if any(core.compiled.sharing.splits(loop) for part in parts for loop in part.loops):
        return "Threads share some of these loops, so each fused loop runs as a kernel of its own."
    return ""


def _solver_listing(core: Core, stage: str, target: str | None) -> Listing:
    if stage == "loops":
        raise ValueError('the solver has no loop IR: ask for "llvm", "optimized" or "asm"')
    text = jit.render(core.solver.ir(Options()), stage, _SOLVER_LEVEL, target)
    assert isinstance(text, str)
    note = "This is a step of the BDF method. It has no lines of the model's to link to."
    return _unlinked(text, stage, note)


def _sweep_listing(core: Core, stage: str, target: str | None) -> Listing:
    from diffsl_lab.gpu.kernel import DEFAULT_METHOD, TARGET, kernel_for

    if stage == "loops":
        raise ValueError('a sweep has no loop IR: ask for "llvm", "optimized" or "asm"')
    if jit.find_target(target or TARGET) != jit.find_target(TARGET):
        raise ValueError(f"the kernel of a sweep is for {TARGET} alone: leave the target out")
    try:
        kernel = kernel_for(core.solver, Options(method=DEFAULT_METHOD), has_actions=False)
    except ValueError as error:
        return Listing.of([(f"; no code: {error}", None)], "llvm")
    text = kernel.ptx if stage == "asm" else jit.render(kernel.ir, stage, _SOLVER_LEVEL, TARGET)
    assert isinstance(text, str)
    note = (
        'This is what sweep(..., device="cuda") launches: the stepper with the model written into'
        " it. Each thread solves one run."
    )
    return _unlinked(text, stage, note)


def _unlinked(text: str, stage: str, note: str) -> Listing:
    lines = ((line, None) for line in text.splitlines())
    return replace(Listing.of(lines, "asm" if stage == "asm" else "llvm"), note=note)
