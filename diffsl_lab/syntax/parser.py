"""Text to a module, or to all its syntax errors."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Any

from diffsl_lab.errors import CompileError, Diagnostic, Span
from diffsl_lab.limits import MAX_SOURCE_LENGTH, MAX_SYNTAX_ERRORS
from diffsl_lab.syntax import ast, names
from diffsl_lab.syntax.files import normalize
from diffsl_lab.syntax.grammar import PARSER, Fill, Placeholder
from diffsl_lab.syntax.lalr import Stopped
from diffsl_lab.syntax.lexer import ENDS_OPERAND, Token, starts_definition, tokenize
from diffsl_lab.syntax.source import Mistake, Source


class ParseError(CompileError):
    """`head` holds the whole definitions before the first syntax error, if there are any."""

    head: ast.Module | None = None

    def __reduce__(self) -> tuple[type[CompileError], tuple[tuple[Diagnostic, ...]]]:
        return CompileError, (self.diagnostics,)


def parse(
    text: str, *, filename: str = "<model>", data: Mapping[str, Any] | None = None
) -> ast.Module:
    """Return the AST of `text`, with its placeholders filled from `data`.

    Raises `CompileError` with the first error of each definition that has one.
    """
    if "{{" not in text:
        return parse_with(text, filename, as_zero)
    from diffsl_lab.syntax.placeholders import Placeholders

    placeholders = Placeholders(data)
    module = parse_with(text, filename, placeholders.fill)
    module.data = placeholders.used
    return module


def as_zero(placeholder: Token) -> ast.Number:
    return ast.Number(0.0, placeholder.span)


def parse_with(text: str, filename: str, fill: Fill) -> ast.Module:
    """Parse `text`, asking `fill` what each placeholder stands for."""
    if len(text) > MAX_SOURCE_LENGTH:
        message = f"the model has {len(text):,} characters; the limit is {MAX_SOURCE_LENGTH:,}"
        hint = "bring large tables in with `read('file.tns')` or a `{{placeholder}}`"
        raise CompileError([Source(text[:80], filename).diagnostic(Span(0, 0), message, hint)])
    source = Source(normalize(text), filename)
    tokens = _tokens(source.text, fill, whole_lists=True)
    try:
        inputs, definitions = PARSER.parse(tokens, 0)
    except Stopped:
        raise _error(source, _tokens(source.text, fill, whole_lists=False)) from None
    return ast.Module(inputs, definitions, source, tuple(_warnings(source, tokens, definitions)))


def _tokens(text: str, fill: Fill, whole_lists: bool) -> list[Token]:
    tokens = tokenize(text, whole_lists=whole_lists)
    if "{{" not in text:
        return tokens
    return [
        Placeholder(t.type, t.text, t.start, t.end, fill) if t.type == "PLACEHOLDER" else t
        for t in tokens
    ]


def _error(source: Source, tokens: list[Token]) -> ParseError:
    try:
        PARSER.parse(tokens, 0)
    except Stopped as stop:
        error = ParseError(map(source.report, _mistakes(source, tokens, stop)))
        error.head = _head(source, tokens, stop.at)
    return error


def _head(source: Source, tokens: list[Token], failed: int) -> ast.Module | None:
    end = next((at + 1 for at in reversed(range(failed)) if tokens[at].text == "}"), 0)
    try:
        inputs, definitions = PARSER.parse([*tokens[:end], tokens[-1]], 0)
    except Stopped:
        return None
    unread = frozenset(names.key_of(token.text) for token in tokens[end:])
    return ast.Module(inputs, definitions, source, unread=unread)


def _mistakes(source: Source, tokens: list[Token], stop: Stopped) -> Iterator[Mistake]:
    """Yield the mistake behind `stop`, and the first in each later definition."""
    from diffsl_lab.syntax.mistakes import explain

    first = 0
    reported: set[str] = set()
    for _ in range(MAX_SYNTAX_ERRORS):
        mistake = stop.mistake or explain(source, tokens, first, stop.at)
        # One bad name is one mistake, however many definitions use it.
        if mistake.message not in reported:
            yield mistake
        if tokens[stop.at].type == "BAD_NAME" or source.text.startswith("{{", mistake.span.start):
            reported.add(mistake.message)
        first = _resume_point(source, tokens, max(first + 1, stop.at - 1), stop.at)
        try:
            PARSER.parse(tokens, first)
        except Stopped as again:
            stop = again
        else:
            return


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
        if definition.key not in ("F", "out"):
            continue
        first, end = (bisect_left(tokens, at, key=lambda t: t.start) for at in definition.span)
        depth = 0
        for at in range(first + 2, end):
            text = tokens[at].text
            depth += (text in ("(", "[")) - (text in (")", "]"))
            subtracts = text == "-" and tokens[at - 1].type in ENDS_OPERAND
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
