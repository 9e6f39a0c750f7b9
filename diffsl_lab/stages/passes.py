"""A function on its way to machine code, after each of our stages and each of LLVM's passes.

LLVM's are those of the pipeline that makes the code that runs: it prints what each one changed.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from diffsl_lab import jit
from diffsl_lab.core import Core
from diffsl_lab.stages.listings import Listing, listing, loop_listing
from diffsl_lab.stages.locations import Located
from diffsl_lab.stages.loop_text import Line
from diffsl_lab.stages.parts import fuse_parts, select_parts, write_parts
from diffsl_lab.stages.pass_notes import DERIVATIVE_ENDINGS, LLVM_PASSES, OUR_STAGES

_HEADING = re.compile(r"^\*\*\* IR (.*) \*\*\*\n", re.MULTILINE)
_DUMP = re.compile(r"Dump (Before|After) (.*?)(?: \(([\w-]*)\))? on (.*)")
_REMOVAL = re.compile(r"Pass (\w+)Pass invalidated")
_MOST_LINES_TRACED = 10_000


class Pass(NamedTuple):
    title: str
    sentence: str
    """What it does."""
    is_ours: bool
    listing: Listing
    before: Listing | None
    """What it was given, if that is in the same language."""


def passes(
    core: Core, name: str, target: str | None = None, derivative: str | None = None
) -> list[Pass]:
    """Return the steps to the optimised build of all that goes into the tensor `name`."""

    def ours(title: str, made: Listing, before: Listing | None = None, more: str = "") -> Pass:
        return Pass(title, OUR_STAGES[title] + more, True, made, before)

    fused = listing(core, name, "loops", None, derivative, fused=True)
    if not fused.loops:
        return [ours("Lowering", fused)]
    parts = select_parts(core, name, derivative, whole=True)
    steps = [ours("Lowering", loop_listing(core, select_parts(core, name, None, whole=True)))]
    if derivative:
        made = loop_listing(core, parts)
        steps.append(ours("Derivative", made, steps[-1].listing, DERIVATIVE_ENDINGS[derivative]))
    parts, caveat = fuse_parts(parts), f" {fused.note}" if fused.note else ""
    steps.append(ours("Fusion", loop_listing(core, parts), steps[-1].listing, caveat))
    module, level = write_parts(parts, fused=True)
    written = Listing.of(module.ir_lines(jit.render(module.ir, "llvm", level, target)), "llvm")
    if len(written.lines) > _MOST_LINES_TRACED:
        assembly, log = jit.render(module.ir, "asm", level, target), ""
        more = " LLVM's passes are left out here, as the code is too long to keep after each."
    else:
        assembly, log = jit.trace(module.ir, level, target)
        more = " Of LLVM's passes, only those that changed something follow."
        more += " Code this long skips its optimiser." if level < 2 else ""
    last = Listing.of(module.assembly_lines(assembly), "asm")
    return [
        *steps,
        ours("LLVM IR", written, more=more),
        *_llvm_passes(module, log, written),
        Pass("Assembly", OUR_STAGES["Assembly"], False, last, None),
    ]


def _llvm_passes(module: Located, log: str, written: Listing) -> Iterator[Pass]:
    """The optimiser prints the whole module; the back end prints one function at a time."""
    latest: dict[str | None, Listing] = {None: written}
    is_several = sum(line.startswith("define void") for line in written.lines) > 1
    for name, short_name, subject, text in _dumps(log):
        function = subject if text.startswith("# Machine code") else None
        lines: Iterable[Line] = module.machine_lines(text) if function else module.ir_lines(text)
        made, before = Listing.of(lines, "machine" if function else "llvm"), latest.get(function)
        if before is None or made.lines != before.lines:
            title, sentence = _describe(name, short_name)
            on = f", in {function}" if function and is_several else ""
            yield Pass(title + on, sentence, False, made, before)
            latest[function] = made


def _dumps(log: str) -> Iterator[tuple[str, str | None, str, str]]:
    """Yield each pass's name, its short name, what it ran on, and the code after it.

    A pass that does away with its loop prints nothing: its work shows before the next one's.
    """
    found, silent = _HEADING.split(log)[1:], []
    for heading, text in zip(found[::2], found[1::2], strict=True):
        if removal := _REMOVAL.fullmatch(heading):
            silent.append(removal[1])
        elif (dump := _DUMP.fullmatch(heading)) and text.strip():
            when, name, short_name, subject = dump.groups()
            if when == "After":
                yield name, short_name, subject, text
            elif silent:
                yield " and ".join(dict.fromkeys(silent)), None, subject, text
            silent = []


def _describe(name: str, short_name: str | None) -> tuple[str, str]:
    title = re.sub(r"Pass(<.*>)?$| [Pp]ass$", "", name)
    for pattern, sentence in LLVM_PASSES.items():
        if re.search(pattern, f"{title} {short_name or ''}", re.IGNORECASE):
            return title, sentence
    if short_name is None:
        return title, "One of LLVM's smaller simplifications: the diff shows what it did here."
    return title, "One of the back end's adjustments for this target: the diff shows what it did."
