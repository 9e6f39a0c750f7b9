"""What differs between two listings, where temporaries and labels may have been renumbered."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

_LONGEST_MATCHED_EXACTLY = 800
_NOTHING = "(?!)"
_SERIAL = re.compile(r"(?:^|(?<=[._])|(?<=BB)|(?<=CPI))\d+")
# For each language, its numbered names, and the line from which they count anew.
_NUMBERED = {
    "loops": (r"%(\d+)", r"\s*%0 = "),
    "llvm": (r"(?:%|^(?=[\w.]+:))([\w.]+)|(?<= )#(\d+)", r"define "),
    "asm": (r"(L?(?:BB|CPI)\d+_\d+|(?<=%bb\.)\d+)", _NOTHING),
    "machine": (_NOTHING, _NOTHING),
    "text": (_NOTHING, _NOTHING),
}


class LineChange(NamedTuple):
    sign: str
    """ "-" for a line of the old listing; "+" or "" for one of the new."""
    line: int


class _Line(NamedTuple):
    form: str
    """The text without serial numbers."""
    names: list[tuple[int, str]]
    """Each numbered name, after the number of its scope."""


def changes(before: Sequence[str], after: Sequence[str], language: str) -> Iterator[LineChange]:
    """Lines are the same if their forms are, and their names pair off as on all earlier lines.

    So no change is reported only if one listing is the other, renamed one to one.
    """
    old, new = list(_lines(before, language)), list(_lines(after, language))
    forms = [line.form for line in old], [line.form for line in new]
    if forms[0] == forms[1]:
        blocks: Sequence[tuple[str, int, int, int, int]] = [("equal", 0, len(old), 0, len(new))]
    else:
        is_long = len(new) > _LONGEST_MATCHED_EXACTLY
        blocks = SequenceMatcher(None, *forms, autojunk=is_long).get_opcodes()
    pairs = _Pairs()
    for tag, first, last, start, stop in blocks:
        if tag != "equal":
            yield from (LineChange("-", at) for at in range(first, last))
            yield from (LineChange("+", at) for at in range(start, stop))
            continue
        for was, now in zip(range(first, last), range(start, stop), strict=True):
            if pairs.agree(old[was], new[now]):
                yield LineChange("", now)
            else:
                yield from (LineChange("-", was), LineChange("+", now))


class _Pairs:
    def __init__(self) -> None:
        self._forward: dict[object, object] = {}
        self._back: dict[object, object] = {}

    def agree(self, old: _Line, new: _Line) -> bool:
        """Pair the names that have no partner yet, and tell whether all now match."""
        pairs = list(zip(old.names, new.names, strict=True))
        for was, now in pairs:
            if was not in self._forward and now not in self._back:
                self._forward[was], self._back[now] = now, was
        return all(self._forward.get(was) == now for was, now in pairs)


def _lines(texts: Sequence[str], language: str) -> Iterator[_Line]:
    name, anew = map(re.compile, _NUMBERED[language])
    scope, names = 0, list[tuple[int, str]]()

    def erase(match: re.Match[str]) -> str:
        names.append((scope, match[0].removeprefix("%")))
        return f"\0{_SERIAL.sub('', match[match.lastindex or 0])}\0"

    for text in texts:
        scope, names = scope + bool(anew.match(text)), []
        yield _Line(" ".join(name.sub(erase, text).split()), names)
