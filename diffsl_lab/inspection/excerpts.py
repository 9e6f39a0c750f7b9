"""A model's text as classified tokens, a window at a time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

from diffsl_lab.analysis.checked import SPECIAL_NAMES
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.errors import Span
from diffsl_lab.model import Model
from diffsl_lab.syntax.lexer import tokenize
from diffsl_lab.syntax.names import OPERATOR_WORDS, key_of

_MOST_CHARACTERS, _MOST_LINES = 10_000, 200
_LEAD = 1000
"""The most characters of a long line that a window shows before the place asked for."""


class Excerpts:
    """Each token has a kind, such as "state" or "comment", by which the front end colours it."""

    def __init__(self, model: Model) -> None:
        self._source, self._symbols = model.ast.source, model._core.checked.defined
        self._tokens = tokenize(self._source.text)

    def around(self, offset: int) -> dict[str, Any]:
        """Return the whole text if it is short, and otherwise a window that holds `offset`.

        Each line is its number and its tokens, and each token its kind, offset and text.
        """
        start, end = self._window(offset)
        lines: list[tuple[int, list[tuple[str, int, str]]]] = []
        first_line = self._source.line(Span(start, start))
        for kind, at, text in self._pieces(start, end):
            for count, part in enumerate(text.split("\n")):
                if count or not lines:
                    lines.append((first_line + len(lines), []))
                if part:
                    lines[-1][1].append((kind, at, part))
                at += len(part) + 1
        written = [at for at, (_, tokens) in enumerate(lines) if tokens] or [0]
        shown = lines[written[0] : written[-1] + 1]
        return {"start": start, "end": end, "length": len(self._source.text), "lines": shown}

    def _window(self, offset: int) -> Span:
        text = self._source.text
        if len(text) <= _MOST_CHARACTERS and text.count("\n") <= _MOST_LINES:
            return Span(0, len(text))
        start = max(text.rfind("\n", 0, offset) + 1, offset - _LEAD)
        lines = text[start : start + _MOST_CHARACTERS].split("\n")[:_MOST_LINES]
        return Span(start, min(len(text), start + sum(len(line) + 1 for line in lines)))

    def _pieces(self, start: int, end: int) -> Iterator[tuple[str, int, str]]:
        text, done = self._source.text, start
        first = bisect_right(self._tokens, start, key=lambda token: token.end)
        for at in range(first, bisect_left(self._tokens, end, key=lambda token: token.start)):
            token = self._tokens[at]
            if token.start > done:
                yield _gap(text, done, token.start)
            yield self._kind(at), max(token.start, start), text[max(token.start, start) : token.end]
            done = token.end
        if done < end:
            yield _gap(text, done, end)

    def _kind(self, at: int) -> str:
        token = self._tokens[at]
        if token.type not in ("NAME", "SUBSCRIPTED", "IN"):
            kinds = {"NUMBER": "number", "STRING": "string", "PLACEHOLDER": "string"}
            return kinds.get(token.type, "keyword" if token.text in OPERATOR_WORDS else "operator")
        name = key_of(token.text)
        symbol = self._symbols.get(name)
        if self._tokens[at + 1].text == "(":
            return "function"
        if symbol is None or (name in SPECIAL_NAMES and not symbol.is_label):
            return "keyword"
        if symbol.tensor.initial:
            return "input" if symbol.tensor.depends == Depends.PARAMS else "state"
        return "name"


def _gap(text: str, start: int, end: int) -> tuple[str, int, str]:
    return "space" if text[start:end].isspace() else "comment", start, text[start:end]
