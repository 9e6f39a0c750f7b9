"""The C header of an exported model."""

from __future__ import annotations

import json
import re
import textwrap

from diffsl_lab.core import Core
from diffsl_lab.entries import Entries
from diffsl_lab.exporting.c_solves import STATUSES
from diffsl_lab.exporting.library import CLibrary, Export
from diffsl_lab.phrases import abridged
from diffsl_lab.solver import Options

_MOST_LISTED = 200
OPENING = "/* The model M du/dt = F(u, p, t), exported by diffsl-lab."
"""By which we know a header of ours."""
_HEADER = """\
{opening} Link it with the C maths library.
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

{solver}

#ifdef __cplusplus
extern "C" {{
#endif

{functions}

#ifdef __cplusplus
}}
#endif

#endif
"""
_SOLVER = """\
/* What a solve returns. After a failure, the rows before it are still written. */
enum {{
{statuses}
}};

/* The method is {method}. `default_options` fills these in. */
typedef struct {{
  double t0, rtol, atol, max_step;
  int64_t max_steps;
}} {prefix}_options;

typedef struct {{
  int64_t rows;  /* How many rows of y were written. */
  double t;      /* How far the solve came. */
  int64_t stop;  /* The entry of `stop` that ended it, or -1. The last row is then at t. */
  int64_t steps;
}} {prefix}_result;"""


def c_header(core: Core, library: CLibrary, solved: Options | str) -> str:
    """`solved` has the options of the solve with sensitivities, or says why there is no solver."""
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
    declarations = [_declaration(export, library.prefix) for export in library.exports]
    titled = {"Inputs": core.inputs, "States": core.states, "Outputs": core.outputs}
    names = [_starts(title, entries) for title, entries in titled.items()]
    if isinstance(solved, str):
        reason = re.sub(r"[^\w ,.:;=`'()-]", " ", solved, flags=re.ASCII)
        solver = _comment(f"There is no solver: {reason.rstrip('.')}.")
    else:
        sizes["SENSITIVITIES"] = len(solved.sensitivities)
        varied = [_in_comment(core.inputs.names[at]) for at in solved.sensitivities[:_MOST_LISTED]]
        names.append(_listed("Sensitivities", varied, len(solved.sensitivities)))
        statuses = ",\n".join(f"  {macro}_{name} = {number}" for name, number in STATUSES.items())
        solver = _SOLVER.format(statuses=statuses, method=solved.method, prefix=library.prefix)
    return _HEADER.format(
        opening=OPENING,
        macro=macro,
        solver=solver,
        names="\n".join(names),
        sizes="\n".join(f"#define {macro}_{name} {size}" for name, size in sizes.items()),
        functions="\n".join(declarations).strip(),
    )


def _declaration(export: Export, prefix: str) -> str:
    result = export.result if export.result.endswith("*") else f"{export.result} "
    text = f"{result}{prefix}_{export.name}({export.parameters.replace('@', f'{prefix}_')});"
    glued = re.sub("(?<!,) ", "~", text)  # Lines break only between parameters.
    lines = textwrap.fill(glued, 100, subsequent_indent="    ", break_long_words=False)
    lines = lines.replace("~", " ")
    return f"\n{_comment(export.comment)}\n{lines}" if export.comment else lines


def _comment(text: str) -> str:
    return textwrap.fill(text, 97, initial_indent="/* ", subsequent_indent=" * ") + " */"


def _starts(title: str, entries: Entries) -> str:
    """List where each name starts."""
    places = [
        f"{_in_comment(name)} at {at.min()}" for name, at in entries.groups.items() if at.size
    ]
    return _listed(title, places[:_MOST_LISTED], len(places))


def _listed(title: str, first: list[str], count: int) -> str:
    text = f"{title}: {abridged(first, count) or 'none'}"
    return textwrap.fill(text, 100, initial_indent=" * ", subsequent_indent=" *   ")


def _in_comment(name: str) -> str:
    """Return `name`; as a C string without a slash, if it could end a comment or mislead."""
    if re.fullmatch(r"[\w.]+(\[[\d,]+\])?", name, re.ASCII):
        return name
    return json.dumps(name).replace("/", r"\057")
