"""Text to a module, or to all its syntax errors."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lark.exceptions import UnexpectedToken

from diffsl_lab.errors import CompileError, Diagnostic, Span
from diffsl_lab.limits import MAX_SOURCE_LENGTH, MAX_SYNTAX_ERRORS
from diffsl_lab.syntax import ast
from diffsl_lab.syntax.files import normalize
from diffsl_lab.syntax.grammar import Filled, new_parser
from diffsl_lab.syntax.lexer import Token, tokenize
from diffsl_lab.syntax.mistakes import explain, starts_definition
from diffsl_lab.syntax.placeholders import Placeholders
from diffsl_lab.syntax.source import Mistake, Source

Fill = Callable[[Token], ast.Number | ast.Array]


def parse(
    text: str, *, filename: str = "<model>", data: Mapping[str, Any] | None = None
) -> ast.Module:
    """Return the AST of `text`, with its placeholders filled from `data`.

    Raises `CompileError` with the first error of each definition that has one.
    """
    placeholders = Placeholders(data)
    module = parse_with(text, filename, placeholders.fill)
    module.data = placeholders.used
    return module


def parse_with(text: str, filename: str, fill: Fill) -> ast.Module:
    """Parse `text`, asking `fill` what each placeholder stands for."""
    if len(text) > MAX_SOURCE_LENGTH:
        message = f"the model has {len(text):,} characters; the limit is {MAX_SOURCE_LENGTH:,}"
        hint = "bring large tables in with `read('file.tns')` or a `{{placeholder}}`"
        raise CompileError([Source(text[:80], filename).diagnostic(Span(0, 0), message, hint)])
    source = Source(normalize(text), filename)
    tokens = tokenize(source.text)
    errors: list[Diagnostic] = []
    causes: set[str] = set()
    at = 0
    while len(errors) < MAX_SYNTAX_ERRORS:
        try:
            inputs, definitions = _parse_from(source, tokens, at, fill)
        except _Stopped as stop:
            # One bad name is one mistake, however many definitions use it.
            culprit = tokens[stop.at]
            cause = stop.mistake.message if culprit.type in ("BAD_NAME", "PLACEHOLDER") else None
            if cause not in causes:
                errors.append(source.report(stop.mistake))
            causes.update([cause] if cause else [])
            at = _resume_point(source, tokens, max(at + 1, stop.at - 1), stop.at)
            continue
        if errors:
            break
        return ast.Module(
            inputs, definitions, source, tuple(_warnings(source, tokens, definitions))
        )
    raise CompileError(errors)


class _Stopped(Exception):
    """The parser met `mistake` when it was given token number `at`."""

    def __init__(self, mistake: Mistake, at: int) -> None:
        self.mistake = mistake
        self.at = at


def _parse_from(
    source: Source, tokens: list[Token], first: int, fill: Fill
) -> tuple[ast.InputList | None, tuple[ast.Definition, ...]]:
    feed = new_parser()
    last = len(tokens) - 1
    try:
        for at in range(first, last):
            token = tokens[at]
            if token.type == "PLACEHOLDER":
                # The parser sees it first: one that is out of place need not have a value.
                filled = Filled(token.type, token.text, token.start, token.end)
                feed(filled)
                filled.node = fill(token)
            else:
                feed(token)
        at = last
        inputs, definitions = feed(tokens[last], is_end=True)
    except UnexpectedToken:
        raise _Stopped(explain(source, tokens, first, at), at) from None
    except Mistake as mistake:
        raise _Stopped(mistake, at) from None
    return inputs, definitions


def _resume_point(source: Source, tokens: list[Token], earliest: int, failed: int) -> int:
    """Return the next token after a failure from which a fresh start brings no follow-on error.

    That is the next definition, or before it a line `name = ...` that is surely outside braces.
    """
    last = len(tokens) - 1
    end = next((at for at in range(earliest, last) if starts_definition(tokens, at)), last)
    brace = next((at for at in reversed(range(end)) if tokens[at].text in ("{", "}")), -1)
    if brace < 0 or tokens[brace].text == "}":
        for at in range(max(brace, failed) + 1, end):
            if tokens[at + 1].type == "EQUAL" and _starts_line(source, tokens, at):
                return at
    return min(end, last)


def _starts_line(source: Source, tokens: list[Token], at: int) -> bool:
    return source.text.find("\n", tokens[at - 1].end, tokens[at].start) >= 0


def _warnings(
    source: Source, tokens: list[Token], definitions: tuple[ast.Definition, ...]
) -> Iterator[Diagnostic]:
    """Find where a forgotten comma may have turned two equations into one difference."""
    for definition in definitions:
        if definition.name not in ("F", "out"):
            continue
        first, end = (bisect_left(tokens, at, key=lambda t: t.start) for at in definition.span)
        depth = 0
        for at in range(first + 2, end):
            text = tokens[at].text
            depth += (text in ("(", "[")) - (text in (")", "]"))
            subtracts = text == "-" and tokens[at - 1].text[-1] not in "+-*/,:={"
            if subtracts and depth == 0 and _starts_line(source, tokens, at):
                above = source.line(tokens[at - 1].span)
                yield source.diagnostic(
                    tokens[at].span,
                    f"this line of `{definition.name}` is subtracted from line {above}, "
                    "which has no comma at its end",
                    f"for a new entry, end line {above} with a comma; "
                    "to carry the entry on, move the `-` to the end of that line",
                    severity="warning",
                )
                break
