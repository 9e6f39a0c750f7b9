"""A copy of a model's code that keeps writing down which line of the source it is on."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from diffsl_lab import jit
from diffsl_lab.codegen import functions
from diffsl_lab.errors import Span
from diffsl_lab.kernels.fusion import fuse
from diffsl_lab.kernels.ir import Loop
from diffsl_lab.native import Ints
from diffsl_lab.runtime import CompiledModel
from diffsl_lab.runtime.linking import SETUP, Entry
from diffsl_lab.stages.locations import merged_sources
from diffsl_lab.syntax import ast

_BRANCH = re.compile(r"  br (i1 \S+ )?label %([\w.]+)")
_CACHE_LINE = 8
"""In doubles. The word has a line of its own, so that sampling it does not slow the model."""


class MarkedCode:
    """The programs among `entries` that give values, over the frame of `model.link(entries)`.

    While one runs, `word[0]` is a position in `shares`, and otherwise it is 0.
    """

    def __init__(self, model: CompiledModel, entries: Iterable[Entry]) -> None:
        self._checked, self._merged = model.checked, merged_sources(model.lowered)
        self._operators = _operators(model.checked.module)
        self._marks: dict[tuple[tuple[int, float], ...], int] = {(): 0}
        linked, values = model.link(entries), {}
        with model.lock:
            for entry, given in linked.loops.items():
                if entry[1] == "value":
                    loops = list(map(self._with_source, given))
                    results = model.programs.results(*entry)
                    values[entry] = loops if entry == SETUP else fuse(loops, results)
        layout = linked.layout.copy()
        layout.place(loop for loops in values.values() for loop in loops)
        slot = layout.image_size + _CACHE_LINE
        self._image = np.concatenate([layout.image(), np.zeros(2 * _CACHE_LINE)])
        self.word = Ints(self._image.view(np.int64)[slot:])
        marked = {
            entry: self._marked(functions.program(loops, layout), slot)
            for entry, loops in values.items()
        }
        marked |= {entry: self._marked(each, slot) for entry, each in linked.written.items()}
        self._symbols = functions.load(marked.values())
        self.pointers = {
            entry: (self._symbols[function.key].address, self._image.ctypes.data)
            for entry, function in marked.items()
        }
        self.shares = [dict(lines) for lines in self._marks]
        """For each mark, the lines that it stands for, and the share of each."""

    def _with_source(self, loop: Loop) -> Loop:
        """Give code that has no source, such as a copy, to the tensor that it works for."""
        owner = self._checked.symbols.get(loop.owner)
        if owner is None or any(instr.span for instr in loop.body):
            return loop
        return replace(loop, body=tuple(instr._replace(span=owner.span) for instr in loop.body))

    def _mark(self, span: Span) -> int:
        source, lines = self._checked.module.source, Counter[int]()
        for each, points in self._merged.get(span, {span: 1}).items():
            lines[source.line(self._operators.get(each, each))] += points
        total = lines.total()
        shares = tuple((line, points / total) for line, points in sorted(lines.items()))
        return self._marks.setdefault(shares, len(self._marks))

    def _marked(self, function: functions.Function, slot: int) -> functions.Function:
        marks = {span: self._mark(span) for span in dict.fromkeys(function.spans) if span}
        wanted = [marks[span] if span else None for span in function.spans]
        lines = list(_with_marks(function.lines, wanted))
        lines.insert(1, f"  %mark = getelementptr i64, ptr %image, i64 {slot}")
        key = "marked_" + jit.digest(function.key, "\n".join(lines))
        # LLVM's passes would move the work away from its marks.
        return replace(function, key=key, lines=lines, spans=[], level=min(function.level, 1))


def _with_marks(lines: list[str], marks: list[int | None]) -> Iterator[str]:
    """Store each mark where it changes. A loop that has only one stores it beforehand."""
    # A branch stores the mark that its target starts with: the next one in the text, when the
    # target is first branched to.
    upcoming, following = [0] * len(lines), 0
    for at in reversed(range(len(lines))):
        following = upcoming[at] = marks[at] or following
    current, at_label = 0, dict[str, int]()
    for line, mark, following in zip(lines, marks, upcoming, strict=True):
        if branch := _BRANCH.match(line):
            mark = at_label.setdefault(branch[2], following)
        elif line == "  ret void":
            mark = 0
        if mark is not None and mark != current:
            current = mark
            yield f"  store volatile i64 {mark}, ptr %mark"
        yield line


def _operators(module: ast.Module) -> dict[Span, Span]:
    """In a sum that has a term on each line, an addition belongs to the term that it adds."""
    blocks = (block for definition in module.definitions for block in definition.blocks)
    roots = (block.value for block in blocks if not isinstance(block.value, ast.Read))
    nodes = (node for root in roots for node in ast.postorder(root))
    return {node.span: node.right.span for node in nodes if isinstance(node, ast.Binary)}
