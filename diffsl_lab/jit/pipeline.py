"""The one way from IR text to object code, which running, inspecting and exporting all take.

Level 0 runs no passes and the fast back end; level 1 no passes and the optimising back end;
level 2 LLVM's O2 pipeline, with its vectorisers, and the optimising back end.
"""

import atexit
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from diffsl_lab.jit.targets import Target, host, standalone_host

LEVELS = (0, 1, 2)
STAGES = ("llvm", "optimized", "asm", "bitcode", "object")

SPIN_HINT = "diffsl_lab.spin_hint"
"""A function that any module may declare, and that we define to suit the target."""
_SPIN_HINTS = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
    "arm64": "call void @llvm.aarch64.hint(i32 1)",
}

# llvmlite holds this lock during each call into LLVM. A child forked in the middle of another
# thread's call would inherit it locked for ever, and a process that exits in the middle of one
# would destroy LLVM's globals under that thread's feet. It is private, as is `_dispose` below,
# which is why pyproject.toml bounds llvmlite's version.
_LLVM_LOCK = llvm.ffi.lib._lock._lock
atexit.register(_LLVM_LOCK.acquire)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LLVM_LOCK.acquire,
        after_in_parent=_LLVM_LOCK.release,
        after_in_child=_LLVM_LOCK.release,
    )


def check_level(level: int) -> None:
    """Refuse an optimisation level that does not exist."""
    if level not in LEVELS:
        raise ValueError(f"the optimisation level must be 0, 1 or 2, not {level!r}")


def translate(ir: str, stage: str, level: int, target: Target) -> bytes:
    """Take the module `ir` as far as `stage`. Text comes back as UTF-8."""
    machine = target_machine(target, optimising=level > 0)
    with _parsed(ir, target, machine) as module:
        if stage != "llvm" and level == 2:
            _optimise(module, machine)
        if stage == "object":
            return bytes(machine.emit_object(module))
        if stage == "bitcode":
            return bytes(module.as_bitcode())
        return str(machine.emit_assembly(module) if stage == "asm" else module).encode()


@functools.cache
def target_machine(target: Target, *, optimising: bool) -> llvm.TargetMachine:
    """Return a code generator."""
    if target in (host(), standalone_host()):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=target.features,
        abiname=target.abi,
        opt=2 if optimising else 0,
        reloc="static" if target.scattered or target.triple.startswith("wasm") else "pic",
        codemodel="large" if target.scattered else "small",
    )


@contextmanager
def _parsed(ir: str, target: Target, machine: llvm.TargetMachine) -> Iterator[llvm.ModuleRef]:
    hint = _SPIN_HINTS.get(target.triple.partition("-")[0], "")
    ir = ir.replace(
        f"declare void @{SPIN_HINT}()",
        f"define internal void @{SPIN_HINT}() alwaysinline nounwind {{ {hint} ret void }}",
    )
    # The layout must be known while parsing, which is when default alignments are filled in.
    with machine.target_data as layout:
        text = f'target datalayout = "{layout}" target triple = "{target.triple}" {ir}'
    # A context never forgets a constant or a type, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        yield module


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    with llvm.create_pipeline_tuning_options(speed_level=2) as options:
        options.loop_vectorization = True
        options.slp_vectorization = True
        with llvm.create_pass_builder(machine, options) as builder:
            passes = builder.getModulePassManager()
            try:
                passes.run(module, builder)
            finally:
                # `passes.close()` finds the wrong base class's `_dispose`, and frees nothing.
                NewPassManager._dispose(passes)
                passes.detach()
