"""What we tell the user when something is wrong, and where in their text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple


class Span(NamedTuple):
    """The characters `start` to `end` (exclusive) of a model's text."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One finding about a model's text. `line` and `column` count from 1.

    `excerpt` is the line as shown: tabs expanded, and shortened if long. The finding lies under
    its `width` columns that follow the first `indent`. `related` is another place to look at.
    """

    message: str
    line: int
    column: int
    width: int
    excerpt: str
    filename: str
    hint: str = ""
    severity: str = "error"
    indent: int = 0
    related: Diagnostic | None = None

    def __str__(self) -> str:
        places = [(self, "")]
        if self.related:
            places.append((self.related, f" {self.related.message}"))
        places.sort(key=lambda place: place[0].line)
        gutter = " " * len(str(places[-1][0].line))
        lines = [
            f"{self.severity}: {self.message}",
            f"{gutter}--> {self.filename}:{self.line}:{self.column}",
        ]
        for place, label in places:
            lines.append(f"{place.line:>{len(gutter)}} | {place.excerpt}")
            lines.append(f"{gutter} | {' ' * place.indent}{'^' * place.width}{label}")
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class CompileError(ValueError):
    """The model's text is not valid DiffSL. `diagnostics` holds the causes, earliest first."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(sorted(diagnostics, key=lambda d: (d.line, d.column)))
        super().__init__(self.diagnostics)

    @property
    def line(self) -> int:
        return self.diagnostics[0].line

    @property
    def column(self) -> int:
        return self.diagnostics[0].column

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class SolveError(RuntimeError):
    """A solve failed at time `t`. `solution` holds everything up to the failure."""

    def __init__(self, message: str, t: float = float("nan"), solution: Any = None) -> None:
        super().__init__(message)
        self.t = t
        self.solution = solution


class ModelWarning(UserWarning):
    """The model is legal, but probably not what was meant."""
