"""A model's text, and the way from a span of it to a diagnostic."""

from __future__ import annotations

import unicodedata
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from diffsl_lab.errors import Diagnostic, Span

# Of a long line we show so many characters, starting so many before the finding.
_EXCERPT_LENGTH = 100
_EXCERPT_LEAD = 40


class Mistake(Exception):
    """A fault at `span`, found where the source is not at hand."""

    def __init__(
        self, span: Span, message: str, hint: str = "", related: tuple[Span, str] | None = None
    ) -> None:
        super().__init__(message)
        self.span = span
        self.message = message
        self.hint = hint
        self.related = related


@dataclass(frozen=True)
class Source:
    """The text that spans point into."""

    text: str
    filename: str = "<model>"

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.text.split("\n"))]

    def line(self, span: Span) -> int:
        """Return the line, from 1, on which `span` starts."""
        return bisect_right(self._line_starts, span.start)

    def diagnostic(
        self, span: Span, message: str, hint: str = "", severity: str = "error"
    ) -> Diagnostic:
        line = self.line(span)
        start, end = self._line_starts[line - 1], self._line_starts[line] - 1
        first = max(start, min(span.start - _EXCERPT_LEAD, end - _EXCERPT_LENGTH))
        last = min(end, first + _EXCERPT_LENGTH)
        stop = max(span.start, min(span.end, last))
        before = ("..." if first > start else "") + _printable(self.text[first : span.start])
        marked = _printable(self.text[span.start : stop])
        after = _printable(self.text[stop:last]) + ("..." if last < end else "")
        return Diagnostic(
            message,
            line,
            column=span.start - start + 1,
            width=max(1, _columns(marked)),
            excerpt=before + marked + after,
            filename=self.filename,
            hint=hint,
            severity=severity,
            indent=_columns(before),
        )

    def report(self, mistake: Mistake) -> Diagnostic:
        related = self.diagnostic(*mistake.related) if mistake.related else None
        found = self.diagnostic(mistake.span, mistake.message, mistake.hint)
        return replace(found, related=related)


def _printable(text: str) -> str:
    """Return `text` with nothing in it that would move a terminal's cursor or fail to encode."""
    text = text.replace("\t", "    ")
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def _columns(text: str) -> int:
    """Return the width of `text` in a monospaced font."""
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
