"""How names are written: bare, as `kon`, or in backticks, which let them hold any text."""

from __future__ import annotations

import re

BARE = r"[A-Za-z][A-Za-z0-9]*+"
# A backtick inside the name is doubled.
QUOTED = r"`(?:[^`\n]|``)*+`"

SPECIAL = ("in", "u", "dudt", "M", "F", "out", "stop", "reset")
BUILT_IN = ("t", "N", "pi", "inf")
OPERATOR_WORDS = ("and", "or", "not")
# The letters that we use where we write indices ourselves.
INDICES = "ijklmnopqrstuvwxyzabcdefgh"

_RESERVED = frozenset((*SPECIAL, *BUILT_IN))
_BARE = re.compile(BARE)


def spell(name: str) -> str:
    """Return how to write `name` so that it is an ordinary name: in backticks, if it needs them."""
    if not name or not name.isprintable():
        raise ValueError(f"{name!r} cannot be a name, which is printable text")
    if _BARE.fullmatch(name) and name not in _RESERVED and name not in OPERATOR_WORDS:
        return name
    return in_backticks(name)


def in_backticks(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def split(text: str) -> tuple[str, str, bool]:
    """Return the name and the indices in the text of a token, and whether the name is quoted."""
    if not text.startswith("`"):
        name, _, indices = text.partition("_")
        return name, indices, False
    inside, _, rest = text[1:].rpartition("`")
    return inside.replace("``", "`"), rest[1:], True


def without_indices(text: str) -> str:
    """Return the name in the text of a token, as it is written there."""
    indices = split(text)[1]
    return text.removesuffix(f"_{indices}") if indices else text


def key(name: str, is_quoted: bool) -> str:
    """Return what identifies a name. Quotes matter only round a word that the language reserves."""
    return in_backticks(name) if is_quoted and (name in _RESERVED or "`" in name) else name


def key_of(text: str) -> str:
    """Return the key of the name in the text of a token."""
    name, _, is_quoted = split(text)
    return key(name, is_quoted)


def from_key(key: str) -> str:
    """Return the name by which Python knows what has this key."""
    return split(key)[0] if key.startswith("`") else key
