"""Text to tokens.

The lexer never fails: what is not DiffSL becomes a token that the grammar has no place for.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from diffsl_lab.errors import Span
from diffsl_lab.syntax import number_lists
from diffsl_lab.syntax.names import BARE, OPERATOR_WORDS, QUOTED


@dataclass(slots=True, eq=False)
class Token:
    """`type` is a terminal of the grammar, `$END`, `BAD_NAME` or `INVALID`."""

    type: str
    text: str
    start: int
    end: int

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)


COMMENT = r"(?://|\#)[^\n]*|/\*(?s:.*?)\*/"

# A position in its usual spelling is one token, as positions are most of an exported model's text.
# `(2):` is not among them: it can also be the start of a slice.
EXTENT = re.compile(r"([0-9]{1,12})(?:(:|\.\.)([0-9]{1,12}))?")
_PLAIN_POSITION = rf"\((?![0-9]+\)){EXTENT.pattern}(?:,[ ]?{EXTENT.pattern})*\):"

_TOKEN = re.compile(
    rf"""
    \s*+ (?: (?:{COMMENT}) \s*+ )*+
    (?: (?P<NUMBER>      {number_lists.NUMBER} )
      | (?P<PLACEHOLDER> \{{\{{ [^{{}}]* \}}\}} )
      | (?P<PLAIN_POSITION> {_PLAIN_POSITION} )
      | (?P<PUNCTUATION> [-+(),:{{}}\[\]%^] | \*\*? | /(?!\*) | =(?!=) | \.\. )
      | (?P<NAME>        {BARE} (?!\w) )
      | (?P<SUBSCRIPTED> {BARE} _ {BARE} (?!\w) )
      | (?P<COMPARISON>  [<>=!]= | [<>] )
      | (?P<QUOTED>      {QUOTED} (?: _ {BARE} (?!\w) )? )
      | (?P<BAD_NAME>    \w+ )
      | (?P<STRING>      '[^'\n]*' | [‘’][^‘’\n]*[‘’] | [“”][^“”\n]*[“”] )
      | (?P<INVALID>     /\*(?s:.*) | && | \|\| | "[^"\n]*" | . )
      | (?P<END>         \Z )
    )
    """,
    re.VERBOSE,
)

# These are lark's names for the grammar's literals.
_PUNCTUATION = {
    "+": "PLUS",
    "-": "MINUS",
    "*": "STAR",
    "/": "SLASH",
    "%": "PERCENT",
    "^": "POWER",
    "**": "POWER",
    "=": "EQUAL",
    ",": "COMMA",
    ":": "COLON",
    "..": "DOTS",
    "(": "LPAR",
    ")": "RPAR",
    "[": "LSQB",
    "]": "RSQB",
    "{": "LBRACE",
    "}": "RBRACE",
}

NAMES = ("NAME", "SUBSCRIPTED")
ENDS_OPERAND = (*NAMES, "NUMBER", "PLACEHOLDER", "RPAR", "RSQB")
STARTS_OPERAND = (*NAMES, "NUMBER", "PLACEHOLDER", "LPAR")
_BEFORE_NOT = ("LBRACE", "LPAR", "COMMA", "EQUAL", "COLON", "PLAIN_POSITION", "AND", "OR", "NOT")

_DASHES = "\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d"
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_PASTED = re.compile(f"[{_DASHES}{_INVISIBLE}]")


def plain_characters(text: str) -> str:
    """Replace typeset minus signs by `-` and invisible characters by spaces, one for one."""
    if text.isascii():
        return text
    return _PASTED.sub(lambda match: "-" if match[0] in _DASHES else " ", text)


def tokenize(text: str, *, whole_lists: bool = False) -> list[Token]:
    """Return the tokens of `text`. The last is `$END`.

    With `whole_lists`, a long list of plain numbers between braces is one token.
    """
    tokens, plain = [], plain_characters(text)
    matches = _TOKEN.finditer(plain)
    while (kind := (match := next(matches)).lastgroup or "END") != "END":
        start, end = match.span(kind)
        word = match[kind]
        if kind == "PUNCTUATION":
            kind = _PUNCTUATION[word]
        elif kind == "STRING":
            word = text[start:end]
        elif kind == "QUOTED":
            word = text[start:end]
            kind = _kind_of_quoted(word)
        tokens.append(Token(kind, word, start, end))
        if kind == "LBRACE" and whole_lists and (last := number_lists.find_end(plain, end)):
            tokens.append(Token("NUMBER_LIST", plain[end:last], end, last))
            matches = _TOKEN.finditer(plain, last)
    tokens.append(Token("$END", "", len(text), len(text)))
    _settle_by_context(tokens)
    if any(word in text for word in OPERATOR_WORDS):
        _find_operator_words(tokens)
    return _with_pybamm_operators(tokens) if "inner" in text or "hypot" in text else tokens


def starts_definition(tokens: list[Token], at: int) -> bool:
    return tokens[at].type in (*NAMES, "BAD_NAME") and tokens[at + 1].type == "LBRACE"


def _kind_of_quoted(word: str) -> str:
    if not word.isprintable() or word.rpartition("`")[0] == "`":
        return "INVALID"
    return "NAME" if word.endswith("`") else "SUBSCRIPTED"


def _settle_by_context(tokens: list[Token]) -> None:
    """Give their types to the tokens whose meaning depends on where they stand.

    Only the `:` after its `)` shows that a `(` opens a position; numbers in that and inside
    `[ ]` are digits alone; and `in` starts the input list only outside braces.
    """
    opened: list[int] = []
    in_braces = in_index = False
    for at, token in enumerate(tokens):
        kind = token.type
        if kind == "LPAR":
            opened.append(at)
        elif kind == "RPAR":
            if opened:
                first = opened.pop()
                if tokens[at + 1].type == "COLON" and not in_index and not opened:
                    tokens[first].type = "POSITION"
                    for inner in tokens[first + 1 : at]:
                        _require_digits(inner)
        elif kind in ("LSQB", "RSQB"):
            in_index = kind == "LSQB"
        elif kind in ("LBRACE", "RBRACE"):
            in_braces, in_index = kind == "LBRACE", False
            opened.clear()
        elif in_index:
            _require_digits(token)
        elif not in_braces and token.text == "in" and tokens[at + 1].type == "EQUAL":
            token.type = "IN"


def _find_operator_words(tokens: list[Token]) -> None:
    """Make operators of `and`, `or` and `not` where they cannot be names.

    Only `not - x` and `not and ...` can be read both ways. There `not` is a name if the text
    defines one.
    """
    places = [at for at, token in enumerate(tokens) if token.text in OPERATOR_WORDS]
    if not places:
        return
    defines_not = any(
        tokens[at].text == "not" and tokens[at + 1].type in ("LBRACE", "EQUAL") for at in places
    ) or any(token.text.startswith("not_") for token in tokens)
    for at in places:
        before, token, after = tokens[at - 1], tokens[at], tokens[at + 1]
        if token.text != "not":
            if before.type in ENDS_OPERAND and after.type not in ("LBRACE", "EQUAL"):
                token.type = token.text.upper()
        elif before.type in _BEFORE_NOT:
            is_ambiguous = after.text in ("+", "-", "and", "or")
            is_operator = not defines_not if is_ambiguous else after.type in STARTS_OPERAND
            if is_operator:
                token.type = "NOT"


def _with_pybamm_operators(tokens: list[Token]) -> list[Token]:
    """Accept `(a inner product b)`, which is `a * b`, and `(a hypot b)`: PyBaMM writes them so."""
    kept: list[Token] = []
    depth = 0
    for token in tokens:
        depth += (token.text == "(") - (token.text == ")")
        is_product = depth > 0 and token.text == "product" and kept[-1].text == "inner"
        if is_product and kept[-2].type in ENDS_OPERAND:
            token = Token("STAR", "inner product", kept.pop().start, token.end)
        elif depth > 0 and token.text == "hypot" and kept[-1].type in ENDS_OPERAND:
            token.type = "HYPOT"
        kept.append(token)
    return kept


def _require_digits(token: Token) -> None:
    if token.type == "NUMBER" and not token.text.isdigit():
        token.type = "INVALID"
