"""From the token at which the parser stopped to what the writer got wrong, and the fix."""

from __future__ import annotations

from dataclasses import dataclass, replace

from diffsl_lab.errors import Span
from diffsl_lab.syntax import names, spelling
from diffsl_lab.syntax.lexer import ENDS_OPERAND, NAMES, STARTS_OPERAND, Token, starts_definition
from diffsl_lab.syntax.source import Mistake, Source
from diffsl_lab.syntax.spelling import quoted

_POSITIONS = ("POSITION", "PLAIN_POSITION")
_STARTS_OPERAND = (*STARTS_OPERAND, *_POSITIONS)
_MISSPELT_COMPARISONS = {"=<": "<=", "=>": ">=", "<>": "!=", "===": "==", "!==": "!="}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_DEFINITION_HINT = "a model is a list of definitions such as `k { 2 }` and `u_i { x = 1, y = 0 }`"
_POSITION_HINT = "write `(2): x`, `(0:3, 1): x` or `(0..3, 0..3): x`; sizes can come from `{{n}}`"


@dataclass(frozen=True)
class _Context:
    """Where the parser stopped: at `tokens[at]`, in the statement that starts at `statement`."""

    source: Source
    tokens: list[Token]
    at: int
    statement: int
    opened: list[Token]
    """The brackets that are open there, outermost first."""

    def back(self, count: int) -> _Context:
        return replace(self, at=self.at - count)

    @property
    def token(self) -> Token:
        return self.tokens[self.at]

    @property
    def previous(self) -> Token:
        return self.tokens[self.at - 1]

    @property
    def following(self) -> Token:
        return self.tokens[min(self.at + 1, len(self.tokens) - 1)]

    @property
    def gap(self) -> Span:
        """The place just after the previous token, where a missing one belongs."""
        return Span(self.previous.end, self.previous.end)

    @property
    def tensor(self) -> str:
        return quoted(names.split(self.tokens[self.statement].text)[0])

    @property
    def on_new_line(self) -> bool:
        return self.source.line(self.previous.span) < self.source.line(self.token.span)


def explain(source: Source, tokens: list[Token], first: int, at: int) -> Mistake:
    """Say why the parser, started at `tokens[first]`, could not take `tokens[at]`."""
    here = _locate(source, tokens, first, at)
    token = here.token
    if token.type == "BAD_NAME":
        return spelling.bad_name(here.previous, token)
    if token.text == "%" and here.previous.type not in ENDS_OPERAND:
        return Mistake(token.span, "`%` does not start a comment", "write `//` or `#`")
    if here.opened and here.opened[0].text == "[":
        return _in_input_list(here)
    if token.type == "INVALID":
        return spelling.bad_symbol(tokens, at)
    if token.type == "STRING":
        return spelling.misplaced_quote(here.previous, token)
    return _in_definition(here) if here.opened else _outside_braces(here)


def _locate(source: Source, tokens: list[Token], first: int, at: int) -> _Context:
    statement = first
    opened: list[Token] = []
    for position in range(first, at):
        token = tokens[position]
        if token.text in _CLOSERS:
            opened.append(token)
        elif token.text in (")", "]", "}"):
            opened.pop()
            if not opened:
                statement = position + 1
    return _Context(source, tokens, at, statement, opened)


def _outside_braces(here: _Context) -> Mistake:
    token, head = here.token, here.tokens[here.statement]
    if head.type == "IN":
        if head is token:
            return Mistake(head.span, "the input list must come first", "move it to the top")
        hint = "write `in = [a, b]`, or give names and defaults in `in_i { a = 1, b = 2 }`"
        return Mistake(token.span, "expected `[` after `in =`", hint)
    if head is token:
        if token.text == "}":
            return Mistake(token.span, "this `}` closes nothing", "remove it")
        if token.text == ",":
            return Mistake(token.span, "no comma goes between definitions", "remove it")
        return Mistake(token.span, f"expected a name, found {quoted(token.text)}", _DEFINITION_HINT)
    if token.text == "=":
        return _assignment(here)
    if token.text in ("/", "(") and "=" in _rest_of_line(here, token):
        message = "a model holds definitions, not equations"
        return Mistake(head.span, message, spelling.DERIVATIVE_HINT)
    if token.type == "PLACEHOLDER":
        fixed = quoted(f"{head.text} {{ {token.text} }}")
        hint = f"a placeholder goes inside the definition's own braces: {fixed}"
        return Mistake(token.span, f"expected `{{` after {quoted(head.text)}", hint)
    return Mistake(here.gap, f"expected `{{` after {quoted(head.text)}", _DEFINITION_HINT)


def _rest_of_line(here: _Context, after: Token) -> str:
    """Return the text that follows `after` on its line, without a comment."""
    line = here.source.text[after.end : after.end + 200].partition("\n")[0]
    for comment in ("//", "#", "/*"):
        line = line.partition(comment)[0]
    return line.strip()


def _assignment(here: _Context) -> Mistake:
    """Explain `name = value` outside braces."""
    head = here.previous
    value = _rest_of_line(here, here.token).partition(";")[0].strip(" ,")
    name, indices = names.without_indices(head.text), names.split(head.text)[1]
    if here.following.text == "{":
        hint = f"remove it: write {quoted(head.text + ' { ... }')}"
        return Mistake(here.token.span, "no `=` goes between a name and its braces", hint)
    message = "a definition puts its value in braces, not after `=`"
    header = head.text
    if value.startswith("[") and value.endswith("]"):
        header, value = f"{name}_{indices or 'i'}", value[1:-1].strip()
    elif indices and f"_{indices[0]}" not in value:
        header = name + indices
        message += f"; and in {quoted(head.text)}, `_` starts the indices"
    if not value or len(value) > 40 or "{" in value.replace("{{", ""):
        value = "..."
    span = Span(head.start, here.token.end)
    return Mistake(span, message, f"write {quoted(f'{header} {{ {value} }}')}")


def _in_input_list(here: _Context) -> Mistake:
    token = here.token
    if token.type == "$END" or starts_definition(here.tokens, here.at) or token.text == "{":
        if token.text == "{" and here.previous.type == "NAME":
            here = here.back(1)
        return Mistake(here.gap, "the input list is never closed", "add `]` here")
    if token.type == "SUBSCRIPTED":
        name = quoted(names.without_indices(token.text))
        hint = f"write {name}; `_` starts the indices, so only a name in backticks holds one"
        return Mistake(token.span, "the input list takes names without indices", hint)
    if token.type == "NAME":
        return _missing_comma(here)
    hint = "list names alone, or give names and defaults in `in_i { a = 1, b = 2 }`"
    return Mistake(token.span, f"{quoted(token.text)} cannot stand in the input list", hint)


def _in_definition(here: _Context) -> Mistake:
    token, previous = here.token, here.previous
    if token.text == "{" and here.source.text.startswith("{{", token.start):
        opening = Span(token.start, token.start + 2)
        return Mistake(opening, "this placeholder is never closed", "write `{{name}}`")
    if token.text == "{" and previous.type in NAMES:
        return _unclosed(here.back(1))  # The parser took the next definition's name for an operand.
    if token.type == "$END" or starts_definition(here.tokens, here.at):
        return _unclosed(here)
    if token.text == "{":
        hint = "group with `( )`; a value from Python goes in `{{ }}`"
        return Mistake(token.span, "braces do not nest", hint)
    if here.opened[-1].type == "POSITION":
        message = f"{quoted(token.text)} cannot stand here: a position holds whole numbers"
        return Mistake(token.span, message, _POSITION_HINT)
    if mistake := _bad_condition(here):
        return mistake
    if token.text == "=":
        return _misplaced_equals(here)
    if previous.type == "RPAR" and here.tokens[here.at - 2].type == "STRING":
        if token.type not in _STARTS_OPERAND:
            return spelling.misplaced_quote(here.tokens[here.at - 3], here.tokens[here.at - 2])
        return _missing_comma(here)
    if previous.type not in (*ENDS_OPERAND, "STRING"):
        return _missing_operand(here)
    if token.type in _STARTS_OPERAND:
        return _missing_operator(here)
    return _misplaced_punctuation(here)


def _bad_condition(here: _Context) -> Mistake | None:
    token, previous = here.token, here.previous
    for first, second in ((previous, token), (token, here.following)):
        if (written := first.text + second.text) in _MISSPELT_COMPARISONS:
            hint = f"write `{_MISSPELT_COMPARISONS[written]}`"
            return Mistake(Span(first.start, second.end), f"there is no `{written}`", hint)
    if token.type == "COMPARISON" and previous.type in ENDS_OPERAND:
        hint = "join them with `and`, as in `a < x and x < b`"
        return Mistake(token.span, "comparisons cannot be chained", hint)
    if previous.text == "not" and previous.type == "NAME" and token.type in STARTS_OPERAND:
        hint = "put it in brackets, as in `k * (not x)`"
        return Mistake(previous.span, "`not` binds more loosely than what comes before it", hint)
    if token.text == "xor" and previous.type in ENDS_OPERAND:
        return Mistake(token.span, "there is no `xor`", "write `(a > 0) != (b > 0)`")
    return None


def _unclosed(here: _Context) -> Mistake:
    opener = here.opened[-1]
    closer = _CLOSERS[opener.text]
    line = here.source.line(opener.span)
    if opener.text == "{":
        message = f"the `{{` of {here.tensor} on line {line} is never closed"
    elif line < here.source.line(here.previous.span):
        # Its end may belong on any of the lines since.
        return Mistake(opener.span, f"this `{opener.text}` is never closed", f"add its `{closer}`")
    else:
        column = here.source.diagnostic(opener.span, "").column
        message = f"the `{opener.text}` in column {column} is never closed"
    return Mistake(here.gap, message, f"add `{closer}` here")


def _misplaced_equals(here: _Context) -> Mistake:
    previous, before = here.previous, here.tokens[here.at - 2]
    if len(here.opened) > 1 and before.text == "," and previous.type in NAMES:
        return _unclosed(here.back(2))  # A label starts the next block: a bracket was left open.
    if previous.type == "SUBSCRIPTED" and before.text[-1] in "{,:":
        name = names.without_indices(previous.text)
        _, indices, is_quoted = names.split(previous.text)
        if is_quoted or indices == names.split(here.tokens[here.statement].text)[1]:
            hint = f"write {quoted(name + ' =')}, and use it later as {quoted(previous.text)}"
            return Mistake(previous.span, "a label is written without indices", hint)
        return spelling.underscore_mistake(previous)
    hint = "a label is a single name at the start of an entry, as in `dxdt = -k * x`"
    hint += "; to compare, write `==`"
    return Mistake(here.token.span, "`=` cannot stand here", hint)


def _missing_operand(here: _Context) -> Mistake:
    token, previous = here.token, here.previous
    if previous.text == "{" and token.text == "}":
        header = here.tokens[here.statement]
        hint = f"give it a value, as in {quoted(header.text + ' { 0 }')}"
        return Mistake(header.span, f"{here.tensor} is empty", hint)
    if token.type in _POSITIONS:
        hint = "write `(0:3): name = value`"
        return Mistake(token.span, "a position comes first in its entry", hint)
    if token.text == "[":
        hint = "group with `( )`, and list entries with commas alone: `x_i { 1, 2, 3 }`"
        return Mistake(token.span, "`[` comes only after a name, to pick its entries", hint)
    if here.opened[-1].text == "[" and {token.text, previous.text} & {":", ".."}:
        return Mistake(token.span, "a slice needs both its ends", "write `x_i[0:3]`")
    if previous.text in ("{", ",") and token.text == ",":
        return Mistake(token.span, "nothing comes before this comma", "remove it")
    span = here.gap if token.text in (",", ")", "]", "}") else token.span
    return Mistake(
        span, f"expected a value after {quoted(previous.text)}, found {quoted(token.text)}"
    )


def _missing_operator(here: _Context) -> Mistake:
    """Explain two operands in a row."""
    token, previous = here.token, here.previous
    starts_block = token.type in _POSITIONS or here.following.text == "="
    if previous.type == "STRING" or (starts_block and len(here.opened) > 1):
        return _unclosed(here)
    if starts_block or (here.on_new_line and len(here.opened) == 1):
        return _missing_comma(here)
    if token.text in ("if", "else", "then") or previous.text == "if":
        hint = "write `piecewise(x > 0, value, otherwise)`"
        return Mistake(token.span, "there is no `if`", hint)
    touching = previous.end == token.start
    if touching and previous.type == token.type == "NUMBER":
        span = Span(previous.start, token.end)
        return Mistake(span, f"{quoted(previous.text + token.text)} is not a number")
    product = quoted(f"{previous.text} * {token.text}")
    between = f"between {quoted(previous.text)} and {quoted(token.text)}"
    if touching:
        return Mistake(token.span, f"an operator is missing {between}", f"write {product}")
    message = f"a comma or an operator is missing {between}"
    return Mistake(here.gap, message, f"put a comma between entries; for a product write {product}")


def _missing_comma(here: _Context) -> Mistake:
    if not here.on_new_line:
        message = f"a comma is missing after {quoted(here.previous.text)}"
        return Mistake(here.gap, message, "separate entries with commas")
    # The language puts an error on the line of the offending token; the gap is shown with it.
    line = here.source.line(here.previous.span)
    return Mistake(
        here.token.span,
        f"a comma is missing at the end of line {line}, before this entry",
        "separate entries with commas, also when each has its own line",
        related=(here.gap, "add `,` here"),
    )


def _misplaced_punctuation(here: _Context) -> Mistake:
    """Explain a bracket, comma or colon that follows a complete operand."""
    token, opener = here.token, here.opened[-1]
    if token.text in (":", ".."):
        if opener.text == "[":
            return Mistake(token.span, "a slice has a start and an end, and no step")
        if opener.text == "(":
            return Mistake(token.span, "a position ends with `):`", _POSITION_HINT)
        return Mistake(token.span, "a position goes in brackets", _POSITION_HINT)
    if token.text == "[":
        return Mistake(token.span, "`[` comes only after a name, to pick its entries")
    if opener.text == "{":
        return Mistake(token.span, f"this `{token.text}` closes nothing", "remove it")
    if token.text == "," and _closes_later(here):
        if opener.text == "[":
            return Mistake(token.span, "`[ ]` takes one position: it picks from a vector")
        return Mistake(token.span, "a comma cannot stand inside these brackets", _POSITION_HINT)
    return _unclosed(here)


def _closes_later(here: _Context) -> bool:
    """Return whether the innermost open bracket is closed before its definition ends."""
    depth = 1
    for at in range(here.at, len(here.tokens)):
        text = here.tokens[at].text
        depth += (text in ("(", "[")) - (text in (")", "]"))
        if depth == 0 or text in ("{", "}"):
            break
    return depth == 0
