"""Join the compiler's stages, and run what they make."""

from __future__ import annotations

from diffsl_lab.analysis import analyse
from diffsl_lab.runtime.compiled import CompiledModel
from diffsl_lab.syntax import parse

__all__ = ["CompiledModel", "compile_system"]


def compile_system(text: str, threads: int | None = None, backend: str = "llvm") -> CompiledModel:
    """Compile `text` for the solver, without the public face."""
    return CompiledModel(analyse(parse(text)), threads, backend)
