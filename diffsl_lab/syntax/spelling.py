"""What to say about characters and names that are not DiffSL."""

from __future__ import annotations

import re
import unicodedata

from diffsl_lab.errors import Span
from diffsl_lab.syntax.lexer import NAMES, Token
from diffsl_lab.syntax.names import QUOTED
from diffsl_lab.syntax.source import Mistake

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"

DERIVATIVE_HINT = "name the states in `u_i { x = 1, ... }` and their derivatives in `F_i { ... }`"

_HINTS = {
    ";": "separate entries with commas; nothing is needed between definitions",
    "?": "write `piecewise(x > 0, value, otherwise)`",
    "@": "write a matrix product with indices: `A_ij * x_j`",
    "\\": "just carry on on the next line",
    "|": "write `or` between conditions, and `abs(x)` for a magnitude",
    "√": "write `sqrt(x)`",
    "÷": "write `/`",
    "—": "write `-`",
    "$": "to use a value from Python, write `{{name}}`",
    **dict.fromkeys("×·⋅∗∙•", "write `*` for a product, and `1.5e-3` for a power of ten"),
    "≤": "write `<=`",
    "≥": "write `>=`",
    "≠": "write `!=`",
    "∞": "write `inf`",
    "||": "write `or`",
    **dict.fromkeys(("&", "&&", "∧"), "write `and`"),
    **dict.fromkeys("!~¬", "write `not x`, or `a != b`"),
    **dict.fromkeys("′∂", DERIVATIVE_HINT),
}


def quoted(text: str) -> str:
    """Return `text` in backticks, shortened and fit to print."""
    shown = "".join(c if c.isprintable() else "\ufffd" for c in " ".join(text[:200].split()))
    if re.fullmatch(QUOTED, shown):
        shown = shown[1:-1]
    return f"`{shown}`" if len(shown) <= 60 else f"`{shown[:57]}...`"


def spelled_out(word: str) -> str:
    """Return the nearest valid name to `word`, such as `alpha1` for `α_1`."""
    return "".join(map(_ascii, unicodedata.normalize("NFKD", word[:60])))


def _ascii(character: str) -> str:
    if character.isascii():
        return character if character.isalnum() else ""
    described = unicodedata.name(character, "")
    if not (described.startswith("GREEK") and "LETTER" in described):
        return ""
    letter = described.split()[-1].lower().replace("lamda", "lambda")
    return letter.capitalize() if character.isupper() else letter


def underscore_mistake(token: Token) -> Mistake:
    return Mistake(
        token.span,
        f"{quoted(token.text)} cannot be a name: `_` starts the indices, as in `A_ij`",
        f"write {quoted(spelled_out(token.text))}, or {keep_by_quoting(token.text)}",
    )


def keep_by_quoting(name: str) -> str:
    return f"put the name in backticks wherever it stands, as in {quoted(name)}"


def bad_name(previous: Token, token: Token) -> Mistake:
    """Explain a word that is neither a name nor a name with indices."""
    word = token.text
    if word[-1] in _SUPERSCRIPTS:
        base = word.rstrip(_SUPERSCRIPTS)
        exponent = unicodedata.normalize("NFKD", word[len(base) :])
        hint = "write " + quoted(f"{base or 'x'}^{exponent}")
        return Mistake(token.span, "a power cannot be written as a superscript", hint)
    if previous.type == "NUMBER" and previous.end == token.start and word[0] == "_":
        digits = previous.text + word.replace("_", "")
        return Mistake(token.span, "a number cannot hold `_`", f"write {quoted(digits)}")
    if word.isascii() and spelled_out(word)[:1].isalpha():
        return underscore_mistake(token)
    name, underscore, indices = word.partition("_")
    keeps_indices = re.fullmatch("[i-k]+", indices)
    better = spelled_out(name) + underscore + indices if keeps_indices else spelled_out(word)
    hint = keep_by_quoting(name if keeps_indices else word)
    return Mistake(
        token.span,
        f"{quoted(word)} cannot be a name: names are made of the letters a to z and digits",
        f"spell it out: write {quoted(better)}, or {hint}" if better[:1].isalpha() else hint,
    )


def bad_symbol(tokens: list[Token], at: int) -> Mistake:
    """Explain the token at `at`, which the language has no use for."""
    token, before, after = tokens[at], tokens[at - 1], tokens[at + 1]
    text = token.text
    if text.startswith("/*"):
        opening = Span(token.start, token.start + 2)
        return Mistake(opening, "this comment is never closed", "end it with `*/`")
    if text.startswith("`"):
        return _bad_quoted_name(token)
    if text == "." and before.type == "NAME" and after.type in NAMES:
        written = quoted(f"{before.text}.{after.text}")
        message = f"{written} is not DiffSL: functions and constants need no prefix"
        return Mistake(Span(before.start, after.end), message, f"write {quoted(after.text)}")
    if text == "." and after.text in ("*", "/", "^"):
        message = f"there is no `.{after.text}` operator"
        return Mistake(token.span, message, f"`{after.text}` already works entry by entry")
    if text[0] in "0123456789" or (text[0] == "." and len(text) > 1):
        message = f"{quoted(text)} is not a whole number, as positions and `[ ]` need"
        return Mistake(token.span, message, "write digits alone, as in `(0:10)` or `x_i[2]`")
    if text[0] in "'‘’“”\"":
        return misplaced_quote(before, token)
    shown = quoted(text) if text.isprintable() else f"the character U+{ord(text):04X}"
    return Mistake(token.span, f"{shown} cannot be used here", _HINTS.get(text, ""))


def _bad_quoted_name(token: Token) -> Mistake:
    if token.text == "`":
        return Mistake(token.span, "this backtick is never closed", "end the name with another")
    if unprintable := [c for c in token.text if not c.isprintable()]:
        message = f"a name is printable text, but this holds U+{ord(unprintable[0]):04X}"
        return Mistake(token.span, message, "remove that character")
    return Mistake(token.span, "there is no name between these backticks")


def misplaced_quote(before: Token, token: Token) -> Mistake:
    if before.type in NAMES and before.end == token.start:
        prime = Span(token.start, token.start + 1)
        message = "a prime marks neither a derivative nor a transpose"
        return Mistake(prime, message, f"{DERIVATIVE_HINT}; to transpose, write `A_ji`")
    if len(token.text) == 1:
        return Mistake(token.span, "this quote is never closed", "write `read('file.tns')`")
    if token.text[0] == '"':
        hint = "write " + quoted(f"'{token.text[1:-1]}'")
        return Mistake(token.span, "a file's name goes in single quotes", hint)
    return Mistake(
        token.span,
        "a file can be read only as a whole block, with no label",
        "define `A_ij { (0:3, 0:3): read('file.tns') }` first, and then use `A`",
    )
