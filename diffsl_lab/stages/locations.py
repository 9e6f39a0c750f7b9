"""Carry source spans through LLVM, as debug locations whose line numbers count our own spans."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from diffsl_lab.codegen.functions import Function, preamble
from diffsl_lab.errors import Span
from diffsl_lab.kernels.lowering import LoweredModel
from diffsl_lab.stages.loop_text import Line

_HEADER = """\
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: DebugDirectivesOnly)
!1 = !DIFile(filename: "model", directory: ".")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = !DISubroutineType(types: !{})"""
_FIRST_NODE = 4
_NO_SOURCE = 1
"""The line of an instruction that only runs the loop. Real spans follow."""

_LOCATION = re.compile(r"^!(\d+) = (?:distinct )?!DILocation\(line: (\d+)", re.MULTILINE)
_ATTACHMENT = re.compile(r",? !dbg !(\d+)")
_LOC_DIRECTIVE = re.compile(r"\s*\.loc\s+\d+\s+(\d+)")
_MACHINE_LOCATION = re.compile(r"; model:(\d+)")
_MACHINE_NOISE = re.compile(
    r"^(\d+B)?\t|,? debug-location !\S+?(?=[ ;]|$)|; model:.*|; <unknown>.*"
)
_ASSEMBLY_NOISE = re.compile(
    r"\s*(\.file\s+\d|\.cfi_|\$?\.?L_*(tmp|func_begin|func_end)\d+:|#DEBUG)"
)


def merged_sources(model: LoweredModel) -> dict[Span, Counter[Span]]:
    """Return, for each span in a merged loop, those that it stands for, with their points."""
    found: defaultdict[Span, Counter[Span]] = defaultdict(Counter)
    for members in model.merged.values():
        for member in members:
            for first, own in set(zip(members[0].spans, member.spans, strict=True)):
                if first and own:
                    found[first][own] += member.points
    return dict(found)


class Located:
    """A module of `functions`, with debug locations, which change no instruction."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._spans: dict[Span | None, int] = {None: _NO_SOURCE}
        self._nodes: list[str] = []
        texts = [self._function(name, function) for name, function in functions.items()]
        parts = [preamble(functions.values(), standalone=False), *texts, _HEADER, *self._nodes]
        self.ir = "\n".join(parts) + "\n"

    def ir_lines(self, text: str) -> Iterator[Line]:
        """Yield the lines of LLVM's version of the module, without the locations."""
        spans = list(self._spans)
        found = {node: spans[int(line) - 1] for node, line in _LOCATION.findall(text) if int(line)}
        for line in text.splitlines():
            if not line.startswith(("!", "; ModuleID", "source_filename")):
                attached = _ATTACHMENT.search(line)
                yield _ATTACHMENT.sub("", line), found.get(attached[1]) if attached else None

    def machine_lines(self, text: str) -> Iterator[Line]:
        """Yield the lines of a function as LLVM's back end prints it."""
        spans = list(self._spans)
        for line in text.splitlines():
            if "CFI_INSTRUCTION" not in line and not line.startswith("#"):
                number = int(found[1]) if (found := _MACHINE_LOCATION.search(line)) else 0
                yield _MACHINE_NOISE.sub("", line), spans[number - 1] if number else None

    def assembly_lines(self, text: str) -> Iterator[Line]:
        spans, span = list(self._spans), None
        for line in text.splitlines():
            if re.match(r"\s*\.section\s+\.debug", line):
                return
            if location := _LOC_DIRECTIVE.match(line):
                span = spans[int(location[1]) - 1] if int(location[1]) else None
            elif not _ASSEMBLY_NOISE.match(line):
                is_instruction = line[:1].isspace() and line.strip()[:1] not in ("", ".", "#", "/")
                yield line, span if is_instruction else None

    def _function(self, name: str, function: Function) -> str:
        scope = self._node(
            f'distinct !DISubprogram(name: "{name}", file: !1, line: 1, type: !3, '
            "spFlags: DISPFlagDefinition, unit: !0)"
        )
        header, *_ = function.text(name).split(" {\n", 1)
        lines = [f"{header} !dbg {scope} {{"]
        locations: dict[Span | None, str] = {}
        for line, span in zip(function.lines, function.spans, strict=True):
            if span not in locations:
                number = self._spans.setdefault(span, len(self._spans) + 1)
                locations[span] = self._node(f"!DILocation(line: {number}, scope: {scope})")
            lines.append(f"{line}, !dbg {locations[span]}" if line.startswith(" ") else line)
        return "\n".join([*lines, "}"])

    def _node(self, text: str) -> str:
        name = f"!{_FIRST_NODE + len(self._nodes)}"
        self._nodes.append(f"{name} = {text}")
        return name
