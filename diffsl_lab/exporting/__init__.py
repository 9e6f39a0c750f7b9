"""Write a model as code that stands alone, with a C header."""

from __future__ import annotations

import re
from pathlib import Path

from diffsl_lab import jit
from diffsl_lab.core import Core
from diffsl_lab.exporting.header import c_header
from diffsl_lab.exporting.library import Library

_STAGES = {
    ".ll": "optimized",
    ".bc": "bitcode",
    ".s": "asm",
    ".ptx": "asm",
    ".o": "object",
    ".obj": "object",
}


def export(core: Core, path: Path, target: str | None) -> None:
    ending = path.suffix.lower()
    if ending not in _STAGES:
        raise ValueError(
            f"cannot tell what to write to {path.name!r}: end it in {', '.join(_STAGES)}"
        )
    core.check_whole("exported")
    if ending == ".ptx":
        target = target or "nvptx64"
    jit.find_target(target)
    prefix = re.sub(r"[^A-Za-z0-9]+", "_", path.stem).strip("_")
    if not prefix[:1].isalpha():
        prefix = f"model_{prefix}".rstrip("_")
    with core.compiled.lock:
        library = Library(core, prefix)
    path.write_bytes(jit.render_standalone(library.ir, _STAGES[ending], library.level, target))
    path.with_suffix(".h").write_text(c_header(core, library), encoding="ascii")
