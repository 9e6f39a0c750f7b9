"""How the conversion says that it cannot go on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from diffsl_lab.errors import CompileError, Span
from diffsl_lab.syntax.source import Source


class Refusal(Exception):
    """The file is faulty at `line`, or needs what we lack."""

    def __init__(self, line: int, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.line, self.message, self.hint = line, message, hint


@contextmanager
def reporting(source: Source) -> Iterator[None]:
    """Turn a `Refusal` into a `CompileError` that quotes its line of `source`."""
    try:
        yield
    except Refusal as refusal:
        raise _error(source, refusal) from None
    except RecursionError:
        raise _error(source, Refusal(1, "a formula is nested too deeply")) from None


def _error(source: Source, refusal: Refusal) -> CompileError:
    lines = source.text.split("\n")
    at = refusal.line - 1 if 1 <= refusal.line <= len(lines) else 0
    end = sum(len(line) + 1 for line in lines[: at + 1]) - 1
    span = Span(end - len(lines[at].lstrip()), end)
    return CompileError([source.diagnostic(span, printable(refusal.message), refusal.hint)])


def printable(text: str) -> str:
    """Return text from a file as one line, with no control characters."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else " " for c in text)
    return " ".join(text.split())
