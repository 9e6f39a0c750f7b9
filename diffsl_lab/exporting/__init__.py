"""Write a model as code that stands alone, with a C header."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from diffsl_lab import jit
from diffsl_lab.core import Core
from diffsl_lab.exporting.header import OPENING, c_header
from diffsl_lab.exporting.library import CLibrary
from diffsl_lab.exporting.preparing import Solves
from diffsl_lab.request import check_options
from diffsl_lab.solver import Options

_STAGES = {
    ".ll": "optimized",
    ".bc": "bitcode",
    ".s": "asm",
    ".ptx": "asm",
    ".o": "object",
    ".obj": "object",
}


def export(core: Core, path: Path, target: str | None, solver: bool = True, **options: Any) -> None:
    """Write `path` and its header: see `Model.export`."""
    ending = path.suffix.lower()
    if ending not in _STAGES:
        raise ValueError(
            f"cannot tell what to write to {path.name!r}: end it in {', '.join(_STAGES)}"
        )
    core.check_complete("exported")
    if ending == ".ptx":
        target = target or "nvptx64"
    triple, header = jit.find_target(target).triple, path.with_suffix(".h")
    if header.exists() and not header.read_bytes().startswith(OPENING.encode()):
        raise FileExistsError(
            f"{header} is not a header that `export` wrote, so nothing was written: "
            "move it, or export under another name"
        )
    kinds, solves, why_not = _kinds(core, options), None, ""
    if not solver:
        why_not = "it was exported without"
    elif triple.startswith("nvptx"):
        why_not = "PTX cannot hold it"
    else:
        try:
            solves = Solves(core, core.defaults, kinds)
        except ValueError as error:
            why_not = str(error)
    if why_not and options:  # They would have no effect.
        raise ValueError(f"the solver cannot be exported: {why_not}")
    library = CLibrary(core, _prefix(path), solves, 4 if triple.startswith("wasm32") else 8)
    path.write_bytes(library.render(_STAGES[ending], target))
    header.write_text(c_header(core, library, why_not or kinds[-1]), encoding="ascii")


def _prefix(path: Path) -> str:
    """Make a C identifier of the file's name."""
    prefix = re.sub(r"[^A-Za-z0-9]+", "_", path.stem).strip("_")
    return prefix if prefix[:1].isalpha() else f"model_{prefix}".rstrip("_")


def _kinds(core: Core, options: Mapping[str, Any]) -> list[Options]:
    """Return the options of a plain solve, and of one with sensitivities, if there are any."""
    checked = check_options(core, options)._replace(keep_states=False)
    if "sensitivities" not in options:
        checked = checked._replace(sensitivities=tuple(range(core.inputs.count)))
    return [checked._replace(sensitivities=()), checked] if checked.sensitivities else [checked]
