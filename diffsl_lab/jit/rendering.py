"""Show or export a module at any stage of the pipeline, for this machine or another."""

from collections.abc import Container, Iterable
from typing import Literal, overload

import llvmlite.binding as llvm

from diffsl_lab.jit import disk
from diffsl_lab.jit.pipeline import STAGES, check_level, translate
from diffsl_lab.jit.targets import Target, find_target, host, standalone_host


@overload
def render(
    ir: str, stage: Literal["llvm", "optimized", "asm"], level: int, target: str | None = None
) -> str: ...
@overload
def render(
    ir: str, stage: Literal["bitcode", "object"], level: int, target: str | None = None
) -> bytes: ...
@overload
def render(ir: str, stage: str, level: int, target: str | None = None) -> str | bytes: ...
def render(ir: str, stage: str, level: int, target: str | None = None) -> str | bytes:
    """Return what the pipeline behind `load` makes of the module `ir`.

    The stages "llvm", "optimized" and "asm" are text; "bitcode" (after optimisation) and "object"
    are bytes. `target` is a short name or triple from `FOREIGN_TARGETS`, or None for this machine.
    """
    output = _render(ir, stage, level, find_target(target))
    return output if stage in ("bitcode", "object") else output.decode()


def render_cached(ir: str, stage: str, level: int, target: str | None = None) -> bytes:
    """Like `render`, but through the cache on disk, and for another linker than ours.

    On Windows, that wants other code than we run.
    """
    machine = find_target(target)
    machine = standalone_host() if machine == host() else machine
    key = f"{stage}_{disk.digest(ir, repr(machine))}"
    if batch := disk.read(key, level):
        return batch.code
    code = _render(ir, stage, level, machine)
    disk.write(disk.ObjectCode(code, level, [key], {}))
    return code


def link(modules: Iterable[str], exports: Container[str]) -> str:
    """Join modules for one target into one, which hides all its names but the `exports`."""
    with llvm.create_context() as context:
        whole, *others = (llvm.parse_assembly(text, context) for text in modules)
        with whole:
            for other in others:
                whole.link_in(other)
            for each in (*whole.functions, *whole.global_variables):
                is_visible = each.linkage == llvm.Linkage.external and not each.is_declaration
                if is_visible and each.name not in exports:
                    each.linkage = llvm.Linkage.internal
            return str(whole)


def trace(ir: str, level: int, target: str | None = None) -> tuple[str, str]:
    """Return the assembly, and LLVM's printout of the code around each pass that changed it.

    LLVM prints only to the standard error, by options that hold for a whole process.
    """
    from diffsl_lab.jit.child import translate_in_child

    machine = find_target(target)
    triple = "" if machine == host() else machine.triple
    options = "-print-changed", "-print-before-changed", "-print-module-scope"
    child = translate_in_child(ir, "asm", level, triple, *options)
    return child.stdout.decode(), child.stderr.decode(errors="replace").replace("\r\n", "\n")


def _render(ir: str, stage: str, level: int, machine: Target) -> bytes:
    check_level(level)
    if stage not in STAGES:
        raise ValueError(f"unknown stage {stage!r}: choose {', '.join(STAGES)}")
    if stage == "object" and machine.triple.startswith("nvptx"):
        raise ValueError("PTX has no object files: ask for its assembly, and give that to ptxas")
    if machine in (host(), standalone_host()):
        return translate(ir, stage, level, machine)
    from diffsl_lab.jit.child import translate_in_child

    return translate_in_child(ir, stage, level, machine.triple).stdout
