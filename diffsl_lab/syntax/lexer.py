"""Text to tokens.

The lexer never fails: what is not DiffSL becomes a token that the grammar has no place for.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from diffsl_lab.errors import Span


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
    (?: (?P<NUMBER>      (?: [0-9]+ (?: \.(?!\.) [0-9]* )? | \.[0-9]+ ) (?: [eE][+-]?[0-9]+ )? )
      | (?P<PLACEHOLDER> \{{\{{ [^{{}}]* \}}\}} )
      | (?P<PLAIN_POSITION> {_PLAIN_POSITION} )
      | (?P<PUNCTUATION> [-+(),:{{}}\[\]%] | \*(?!\*) | /(?!\*) | =(?!=) | \.\. )
      | (?P<NAME>        [A-Za-z][A-Za-z0-9]*+ (?!\w) )
      | (?P<SUBSCRIPTED> [A-Za-z][A-Za-z0-9]*+ _ [A-Za-z][A-Za-z0-9]*+ (?!\w) )
      | (?P<BAD_NAME>    \w+ )
      | (?P<STRING>      '[^'\n]*' | [‘’][^‘’\n]*[‘’] | [“”][^“”\n]*[“”] )
      | (?P<INVALID>     /\*(?s:.*) | \*\* | [<>=!]= | && | \|\| | "[^"\n]*" | . )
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

_DASHES = "\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d"
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_PASTED = re.compile(f"[{_DASHES}{_INVISIBLE}]")


def plain_characters(text: str) -> str:
    """Replace typeset minus signs by `-` and invisible characters by spaces, one for one."""
    if text.isascii():
        return text
    return _PASTED.sub(lambda match: "-" if match[0] in _DASHES else " ", text)


def tokenize(text: str) -> list[Token]:
    """Return the tokens of `text`. The last is `$END`."""
    tokens = []
    for match in _TOKEN.finditer(plain_characters(text)):
        kind = match.lastgroup or ""
        start, end = match.span(kind)
        word = match[kind]
        if kind == "PUNCTUATION":
            kind = _PUNCTUATION[word]
        elif kind == "STRING":
            word = text[start:end]
        elif kind == "END":
            break
        tokens.append(Token(kind, word, start, end))
    tokens.append(Token("$END", "", len(text), len(text)))
    _settle_by_context(tokens)
    return tokens


def _settle_by_context(tokens: list[Token]) -> None:
    """Give their types to the tokens whose meaning depends on where they stand.

    Only the `:` after its `)` shows that a `(` opens a position; `%` exists only inside `[ ]`;
    numbers in either are digits alone; and `in` starts the input list only outside braces.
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
        elif kind == "LSQB" or kind == "RSQB":
            in_index = kind == "LSQB"
        elif kind == "LBRACE" or kind == "RBRACE":
            in_braces, in_index = kind == "LBRACE", False
            opened.clear()
        elif in_index:
            _require_digits(token)
        elif kind == "PERCENT":
            token.type = "INVALID"
        elif not in_braces and token.text == "in" and tokens[at + 1].type == "EQUAL":
            token.type = "IN"


def _require_digits(token: Token) -> None:
    if token.type == "NUMBER" and not token.text.isdigit():
        token.type = "INVALID"
