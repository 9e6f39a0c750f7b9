"""A model's text, and the way from a span of it to a diagnostic."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from diffsl_lab.errors import Diagnostic, Span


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
        width = max(1, min(span.end, end) - span.start)
        column = span.start - start + 1
        return Diagnostic(
            message, line, column, width, self.text[start:end], self.filename, hint, severity
        )
