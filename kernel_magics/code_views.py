"""The data behind the IR tab: a listing, coloured, a page at a time, or its changes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from diffsl_lab import inspection
from kernel_magics.colouring import colour
from kernel_magics.session import Session

Data = dict[str, Any]

_LINES_A_PAGE = 800
_MOST_KERNELS_LISTED = 1000
_CONTEXT = 3
# One new instruction renumbers all the values and labels after it, which is no change to read.
_SERIAL_NUMBER = re.compile(r"(%[A-Za-z_.]*| #|\bL?BB\d*_|^[A-Za-z_.]+(?=\d+:))\d+")


class _Line(NamedTuple):
    text: str
    span: tuple[int, int] | None = None
    change: str = ""


class CodeViews:
    def __init__(self, session: Session) -> None:
        self._model, self._previous = session.model, session.previous
        self._latest: tuple[object, list[_Line], Data] | None = None
        self.views: dict[str, Callable[..., Any]] = {"kernels": self.kernels, "code": self.code}

    def kernels(self) -> Data:
        build, layouts = self._model.build, self._model.layouts
        with_code = {*build.compiled, *build.reused}
        names = [name for name in layouts if name in with_code] or list(layouts)
        names = sorted(names, key=lambda name: name != "F")[:_MOST_KERNELS_LISTED]
        spans = {each.name: each.span for each in self._model.ast.definitions}
        return {
            "kernels": [{"name": name, "span": spans[name]} for name in names],
            "solver": not inspection.missing_tensors(self._model) and "solver" not in layouts,
            "comparable": self._previous is not None,
        }

    def code(self, choice: dict[str, Any], diff: bool, page: int) -> Data:
        """`choice` holds the arguments of `inspection.code_listing`."""
        if self._latest is None or self._latest[0] != (choice, diff):
            self._latest = (choice, diff), *self._listing(choice, diff)
        _, lines, facts = self._latest
        shown = lines[page * _LINES_A_PAGE :][:_LINES_A_PAGE]
        tokens = colour([line.text for line in shown], choice["stage"])
        return facts | {
            "lines": [(each, *line[1:]) for each, line in zip(tokens, shown, strict=True)],
            "first": page * _LINES_A_PAGE,
            "page": page,
            "pages": -(-len(lines) // _LINES_A_PAGE),
        }

    def _listing(self, choice: dict[str, Any], diff: bool) -> tuple[list[_Line], Data]:
        listing = inspection.code_listing(self._model, **choice)
        lines = list(map(_Line, listing.lines, listing.spans))
        facts = {"loops": [loop._asdict() for loop in listing.loops], "length": len(lines)}
        if not diff or self._previous is None:
            return lines, facts
        try:
            before = inspection.code_listing(self._previous, **choice).lines
        except (KeyError, ValueError):  # The earlier model had no such tensor, or no solver.
            before = []
        lines = list(_changes(before, lines))
        counts = {sign: sum(line.change == sign for line in lines) for sign in "+-"}
        return lines, facts | {"changes": counts}


def _changes(before: list[str], after: list[_Line]) -> Iterator[_Line]:
    old = [_SERIAL_NUMBER.sub(r"\1", text) for text in before]
    new = [_SERIAL_NUMBER.sub(r"\1", line.text) for line in after]
    if old == new:
        yield from after
        return
    matcher = SequenceMatcher(None, old, new, autojunk=len(new) > _LINES_A_PAGE)
    for tag, first, last, start, stop in matcher.get_opcodes():
        if tag != "equal":
            yield from (_Line(text, None, "-") for text in before[first:last])
            yield from (line._replace(change="+") for line in after[start:stop])
        elif (folded := stop - start - 2 * _CONTEXT) > 2 * _CONTEXT:
            yield from after[start : start + _CONTEXT]
            yield _Line(f"; {folded:,} lines are the same", None, "…")
            yield from after[stop - _CONTEXT : stop]
        else:
            yield from after[start:stop]
