"""The C header of an exported model."""

from __future__ import annotations

import json
import re
import textwrap

from diffsl_lab.core import Core
from diffsl_lab.entries import Entries
from diffsl_lab.exporting.library import Library

_HEADER = """\
/* The model M du/dt = F(u, p, t), exported by diffsl-lab. Link it with the C maths library.
 *
 * `work` is {macro}_WORK doubles that hold the inputs, the mode N and scratch values. Each thread
 * needs its own. No two arrays in a call may overlap.
 *
 * Each function f has exact derivatives by its argument and by the inputs:
 *   f_jvp   dy = df/du du + df/dp dp
 *   f_vjp   u_bar = w df/du and p_bar = w df/dp
 *
{names}
 */
#ifndef {macro}_H
#define {macro}_H

#include <stdint.h>

{sizes}

#ifdef __cplusplus
extern "C" {{
#endif

{functions}

#ifdef __cplusplus
}}
#endif

#endif
"""


def c_header(core: Core, library: Library) -> str:
    macro = library.prefix.upper()
    sizes = {
        "STATES": core.states.count,
        "INPUTS": core.inputs.count,
        "OUTPUTS": core.outputs.count,
        "STOPS": core.compiled.size("stop"),
        "HAS_MASS": int(bool(core.compiled.size("mass"))),
        "HAS_RESET": int(bool(core.compiled.size("reset"))),
        "WORK": library.work_size,
    }
    declarations = [
        f"\n/* {export.comment} */\n" * bool(export.comment)
        + f"{export.result} {export.name}({', '.join(export.parameters)});"
        for export in library.exports
    ]
    titled = {"Inputs": core.inputs, "States": core.states, "Outputs": core.outputs}
    return _HEADER.format(
        macro=macro,
        names="\n".join(_order(title, entries) for title, entries in titled.items()),
        sizes="\n".join(f"#define {macro}_{name} {size}" for name, size in sizes.items()),
        functions="\n".join(declarations).strip(),
    )


def _order(title: str, entries: Entries) -> str:
    """List where each name starts."""
    places = [
        f"{_in_comment(name)} at {at.min()}" for name, at in entries.groups.items() if at.size
    ]
    text = f"{title}: {', '.join(places[:200]) or 'none'}{', ...' * (len(places) > 200)}"
    return textwrap.fill(text, 100, initial_indent=" * ", subsequent_indent=" *   ")


def _in_comment(name: str) -> str:
    """Return `name`; as a C string without a slash, if it could end a comment or mislead."""
    if re.fullmatch(r"[\w.]+(\[[\d,]+\])?", name, re.ASCII):
        return name
    return json.dumps(name).replace("/", r"\057")
