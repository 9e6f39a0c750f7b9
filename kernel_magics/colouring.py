"""Split lines of code into tokens for the front end, which sets each as text."""

from __future__ import annotations

import re
from collections.abc import Iterator

_COMMON = {
    "string": r'"[^"]*"',
    "number": r"(?<![\w.])[$#]?-?(?:0[xd][0-9A-Fa-f]+|\d+(?:\.\d+)?(?:e[+-]?\d+)?)(?!\w)",
}
_LLVM = {
    "comment": r";.*",
    "function": r"@[\w.$]+|^[\w.]+:",
    "temporary": r"%(?:(?:at|offset|v|x|y)\.)?\d+\b",
    "name": r"%[\w.]+",
    "type": r"\b(?:i\d+|ptr|double|float|void|label)\b",
    "keyword": r"(?<== )[a-z]+|^\s*(?:define|declare|store|br|ret|call|tail call|switch)\b",
}
# One set of rules serves every target's assembly, which no lexer of Pygments does.
_RULES = {
    "loops": {
        "comment": r";.*",
        "keyword": r"\b(?:kernel|for|sum|in|by vectors of|if|else|or)\b(?= )",
        "temporary": r"%\d+",
        "function": r"\b[A-Za-z][\w.]*(?=[(:])",
        "name": r"\b[A-Za-z]\w*(?:\.\w+)*",
    },
    "llvm": _LLVM,
    "machine": {
        "comment": r";.*|::.*|^\s*(?:liveins|successors|Function|Frame|Constant|cp#|fi#).*",
        "function": r"@[\w.$]+|^bb\.[\w.]+|%bb\.\d+",
        "temporary": r"%\d+|\b(?:implicit(?:-def)?|renamable|killed|dead|undef|nofpexcept)\b",
        "type": r"\$\w+",
        "keyword": r"\b[A-Z]\w+",
    },
    "asm": {
        "comment": r"(?:#\s|//|;\s).*|^\s*\.[a-z].*",
        "function": r"^[\w.$]+:|[.$]L\w+",
        "keyword": r"^\s+[a-z][\w.]*",
        "type": r"%\w+|\b[a-z]{1,2}\d{1,2}\b",
    },
}
_PATTERNS = {
    language: re.compile(
        "|".join(f"(?P<{kind}>{rule})" for kind, rule in (rules | _COMMON).items())
    )
    for language, rules in _RULES.items()
}


def colour(lines: list[str], language: str) -> list[list[tuple[str, str]]]:
    """Return the kind and text of each token of each line."""
    return [list(_tokens(line, _PATTERNS[language])) for line in lines]


def _tokens(line: str, pattern: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    done = 0
    for match in pattern.finditer(line):
        if match.start() > done:
            yield "", line[done : match.start()]
        yield match.lastgroup or "", match[0]
        done = match.end()
    if done < len(line):
        yield "", line[done:]
