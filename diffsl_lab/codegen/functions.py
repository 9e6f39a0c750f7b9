"""Whole LLVM functions and modules: a kernel for each loop, or one function for a program."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from diffsl_lab import jit
from diffsl_lab.codegen import maths
from diffsl_lab.codegen.layout import Layout
from diffsl_lab.codegen.loops import write_loop
from diffsl_lab.codegen.writer import (
    Argument,
    Instructions,
    KernelWriter,
    Namer,
    ProgramWriter,
    Writer,
)
from diffsl_lab.errors import Span
from diffsl_lab.kernels.ir import Loop, T

# Above these numbers of lines, LLVM's time per instruction grows, and we ask less of it.
_LONGEST_FOR_OPTIMISER = 2_000
_LONGEST_FOR_GOOD_BACK_END = 20_000


@dataclass(frozen=True, eq=False)
class Function:
    """An LLVM function without its name. `spans` gives the source of each of its `lines`."""

    key: str
    """A name that covers all of its text."""
    parameters: str
    lines: list[str]
    spans: list[Span | None]
    declarations: set[str]
    calls: set[tuple[str, int]]
    level: int
    """How hard LLVM should work on it."""
    arguments: list[Argument]
    """For a kernel, what this use of it must be passed."""

    def text(self, name: str, linkage: str = "") -> str:
        header = " ".join(filter(None, ["define", linkage, f"void @{name}({self.parameters})"]))
        return "\n".join([f"{header} nounwind {{", *self.lines, "}"])


def kernel(loop: Loop, namer: Namer | None = None) -> Function:
    """Write `void (args, frame, low, high)`, which runs a range of the loop's first dimension."""
    writer = KernelWriter(namer)
    write_loop(loop, writer)
    return finish("kernel", writer.PARAMETERS, writer, writer.arguments, best_level=1)


def program(loops: Iterable[Loop], layout: Layout, namer: Namer | None = None) -> Function:
    """Write `void (image, frame, t, x, y)`, which runs all of `loops`."""
    loops = list(loops)
    writer = ProgramWriter(layout, namer)
    if any(access.buffer is T for loop in loops for access in loop.loads()):
        writer.statement(f"store double %t, ptr {writer.pointer(T, 0)}")
    for loop in loops:
        write_loop(loop, writer)
    return finish("program", writer.PARAMETERS, writer, [], best_level=2)


def finish(
    kind: str, parameters: str, writer: Writer, arguments: list[Argument], best_level: int
) -> Function:
    """End the function that `writer` holds, and choose how hard LLVM should work on it."""
    writer.statement("ret void")
    lines = writer.lines
    level = best_level if len(lines) <= _LONGEST_FOR_OPTIMISER else 1
    level = level if len(lines) <= _LONGEST_FOR_GOOD_BACK_END else 0
    digest = jit.digest(parameters, *sorted(writer.declarations), "\n".join(lines))
    key = f"{kind}_{digest}"
    return Function(
        key, parameters, lines, writer.spans, writer.declarations, writer.calls, level, arguments
    )


def inlinable(name: str, writer: Instructions, real: str) -> str:
    """End `writer`'s function as `void name(frame, t, x, y)`. Return it with all that it needs."""
    writer.statement("ret void")
    parameters = f"ptr noalias %frame, {real} %t, ptr noalias %x, ptr noalias %y"
    header = f"define internal void @{name}({parameters}) alwaysinline nounwind {{"
    needed = [*sorted(writer.declarations), maths.definitions(writer.calls)]
    return "\n".join([*needed, header, *writer.lines, "}"])


def preamble(functions: Iterable[Function], standalone: bool = False) -> str:
    """Return what `functions` refer to. Unless it is to stand alone, maths is only declared."""
    functions = list(functions)
    calls = sorted({call for function in functions for call in function.calls})
    parts = sorted({text for function in functions for text in function.declarations})
    if not standalone:
        return "\n".join([*parts, *(maths.declaration(*call) for call in calls)])
    definitions = maths.definitions(calls)
    unseen = [part for part in parts if part.split("(")[0] + "(" not in definitions]
    return "\n".join([*unseen, definitions])


def module(functions: Mapping[str, Function], standalone: bool = False) -> str:
    """Return a module that defines each function under its name."""
    texts = [function.text(name) for name, function in functions.items()]
    return "\n\n".join(filter(None, [preamble(functions.values(), standalone), *texts])) + "\n"


def load(functions: Iterable[Function]) -> dict[str, jit.LinkedFunction]:
    """Return the machine code of `functions` by key, compiling those that no cache holds."""
    by_key = {function.key: function for function in functions}
    needs = maths.libraries(name for function in by_key.values() for name, _ in function.calls)
    symbols: dict[str, jit.LinkedFunction] = {}
    for level in sorted({function.level for function in by_key.values()}):
        symbols |= jit.load(
            [key for key, function in by_key.items() if function.level == level],
            lambda missing: module({key: by_key[key] for key in missing}),
            level=level,
            needs=needs,
        )
    return symbols
