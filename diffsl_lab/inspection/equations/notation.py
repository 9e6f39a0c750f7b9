"""A symbol for each name, and for each of its entries. No two names look the same."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from html import escape
from typing import NamedTuple

from diffsl_lab.inspection.equations import mathml
from diffsl_lab.inspection.equations.mathml import ATOM, COMMA, Markup, fenced, row
from diffsl_lab.syntax.names import from_key

_SMALL = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
).split()
# The other capitals look Latin.
_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split()
_GREEK = {
    name: unicodedata.lookup(f"GREEK {case} LETTER {name.lower().replace('lambda', 'lamda')}")
    for names, case in ((_SMALL, "SMALL"), (_CAPITALS, "CAPITAL"))
    for name in names
}
_AS_LATIN = str.maketrans("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧο", "ABEZHIKMNOPTYXo")
_SCRIPTED = re.compile(r"([^\W\d_]+)(?:([0-9]+)|_([^\W_]+(?:_[^\W_]+)*))")
_LONGEST = 36
_WORD = re.compile(r"[^\W\d][\w.]*")


class Look(NamedTuple):
    base: str
    script: str = ""

    @property
    def seen(self) -> tuple[str, ...]:
        """What the eye can tell apart."""
        return tuple(unicodedata.normalize("NFKC", text).translate(_AS_LATIN) for text in self)


class Coordinate(NamedTuple):
    """The index `letter`, if there is one, plus `offset` and whatever `shift` is the markup of."""

    letter: str = ""
    offset: int = 0
    shift: str = ""

    def plus(self, offset: int) -> Coordinate:
        return self._replace(offset=self.offset + offset)

    @property
    def markup(self) -> str:
        terms = [term for term in (self.shift, self.letter and f"<mi>{self.letter}</mi>") if term]
        if not terms:
            return mathml.integer(self.offset)
        sign = mathml.operator("+" if self.offset > 0 else "−")
        tail = sign + mathml.integer(abs(self.offset)) if self.offset else ""
        return mathml.operator("+").join(terms) + tail


class Notation:
    """Gives each of `keys` its usual look, or its text in quotes if an earlier one looks so.

    `indexed` are those that take indices, beside which a name such as `k_i` would mislead. A long
    name loses its middle, and is numbered if an earlier one has the same ends.
    """

    def __init__(self, keys: Iterable[str], indexed: Iterable[str]) -> None:
        self._looks: dict[str, Look] = {}
        self._shortened: Counter[str] = Counter()
        self._in_full: dict[str, str] = {}
        self._taken: set[tuple[str, ...]] = set()
        self._indexed = {_usual(from_key(key)).base for key in indexed}
        for key in dict.fromkeys(keys):
            self.add(key, from_key(key), f"‘{from_key(key)}’")

    def add(self, key: str, name: str, otherwise: str) -> None:
        if key in self._looks:
            return
        look = _usual(name)
        if look.script and not look.script.isdigit() and look.base in self._indexed:
            look = Look(name)
        if len(name) > _LONGEST:
            stem = f"{name[: _LONGEST // 2]}…{name[-_LONGEST // 3 :]}"
            self._shortened[stem] += 1
            look = Look(stem, str(self._shortened[stem]) if self._shortened[stem] > 1 else "")
            self._in_full[key] = name
        while look.seen in self._taken:
            look, otherwise = Look(otherwise), f"{otherwise}′"
        self._looks[key] = look
        self._taken.add(look.seen)

    @cached_property
    def letters(self) -> set[str]:
        """The letters that are names, and so will not do as indices."""
        return {base for base, script in self._taken if len(base) == 1 and not script}

    def uses(self, letter: str) -> bool:
        return Look(letter).seen in self._taken

    def spare(self, count: int) -> Markup:
        """Return the symbol for the abbreviation number `count`."""
        letters = ("ξ", "ζ", "χ", "ψ", "part")
        looks = (Look(base + "′" * n, str(count)) for n in range(count + 99) for base in letters)
        return _set(next(look for look in looks if look.seen not in self._taken), ())

    def entry(self, key: str, coordinates: Sequence[Coordinate] = ()) -> Markup:
        piece = _set(self._looks[key], coordinates)
        if name := self._in_full.get(key):
            piece.chunks[0] = f'<mrow data-name="{escape(name)}">{piece.chunks[0]}</mrow>'
        return piece


def _usual(name: str) -> Look:
    """Set `alpha` as the letter, and `k1` and `k_on` with a subscript."""
    if (scripted := _SCRIPTED.fullmatch(name)) and len(_GREEK.get(scripted[1], scripted[1])) == 1:
        script = scripted[2] or scripted[3].replace("_", ",")
        return Look(_GREEK.get(scripted[1], scripted[1]), script)
    return Look(_GREEK.get(name, name) if _WORD.fullmatch(name) else f"‘{name}’")


def _set(look: Look, coordinates: Sequence[Coordinate]) -> Markup:
    """Coordinates with an index are subscripts. Fixed ones are in brackets, unlike `k1`'s 1."""
    text = escape(look.base).replace(" ", "\N{NBSP}")
    markup = f"<mi>{text}</mi>" if len(look.base) == 1 else f'<mi class="word">{text}</mi>'
    scripts = []
    if look.script:
        scripts.append(
            f"<mn>{look.script}</mn>" if look.script.isdigit() else mathml.words(look.script)
        )
    is_plain = all(not each.offset and not each.shift for each in coordinates)
    in_brackets = any(not each.letter or each.shift for each in coordinates)
    listed = ("" if is_plain and not in_brackets else COMMA).join(c.markup for c in coordinates)
    if listed and not in_brackets:
        scripts.append(listed)
    if scripts:
        markup = f"<msub>{markup}{row(COMMA.join(scripts))}</msub>"
    if in_brackets:
        markup = row(markup, fenced(row(listed), "[]", tall=False))
    width = len(look.base) + (len(look.script) + 1) // 2 + len(coordinates) * (1 if is_plain else 3)
    return Markup([markup], ATOM, width)
