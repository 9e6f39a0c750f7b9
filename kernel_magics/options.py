"""The options on a magic's line."""

from __future__ import annotations

import argparse
import keyword
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from IPython.core.error import UsageError

from diffsl_lab.inspection import flags

_VARIABLE = re.compile(r"\$?[^\W\d]\w*|\{[^\W\d]\w*\}|\{\{[^\W\d]\w*\}\}")
"""A variable may be written `end`, `$end`, `{end}` or `{{end}}`."""
_NUMBERS = {
    "--time": "the end time; by default one is chosen from a rough solve",
    "--threads": "the most threads",
}
_SHOWN = {
    "static": "show a picture, and no widget",
    "standalone": "show a page that needs no kernel",
    "quiet": "only compile and bind",
}
SWITCHES = ("--extend", *(f"--{show}" for show in _SHOWN))
"""The flags that take no value."""
FLAGS = (*_NUMBERS, *flags.FLAGS, "--set", *SWITCHES)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (`{self.prog}?` lists the options)")


def parser(takes_file: bool) -> argparse.ArgumentParser:
    made = _Parser(prog="%diffsl_load" if takes_file else "%%diffsl", add_help=False)
    add = made.add_argument
    if takes_file:
        add("file", metavar="FILE", help="a DiffSL or SBML file")
    add("name", metavar="NAME", nargs="?", default="model", help="the variable to bind (model)")
    for flag, meaning in _NUMBERS.items():
        add(flag, metavar="X", help=meaning)
    flags.add_flags(made, str)
    add("--set", metavar="INPUT=X", action="append", default=[], help="solve with this input")
    add("--extend", action="store_true", help="add to NAME, replacing definitions of the same name")
    group = made.add_mutually_exclusive_group()
    for show, meaning in _SHOWN.items():
        group.add_argument(f"--{show}", action="store_const", dest="show", const=show, help=meaning)
    return made


def parse_line(line: str, namespace: Mapping[str, Any], takes_file: bool) -> argparse.Namespace:
    """Return the options. A value is a number, or the name of a variable in `namespace`."""
    given = parser(takes_file).parse_intermixed_args(_words(line))
    if not given.name.isidentifier() or keyword.iskeyword(given.name):
        hint = f": for the end time, write `--time {given.name}`" if _is_number(given.name) else ""
        raise UsageError(f"{given.name!r} cannot be the name of a Python variable{hint}")
    for flag in (*_NUMBERS, *flags.FLAGS):
        field = flag[2:].replace("-", "_")
        if field == "method" or (text := getattr(given, field)) is None:
            continue
        read = _table if flag in flags.TABLE_FLAGS else _value
        setattr(given, field, read(text, flag, namespace))
    given.set = dict(_assignment(text, namespace) for text in given.set)
    if takes_file and given.file[:1] in ("$", "{") and _VARIABLE.fullmatch(given.file):
        given.file = _value(given.file, "FILE", namespace)
    return given


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.escape = True, ""  # A backslash is part of a path on Windows.
    try:
        found = list(lexer)
    except ValueError:
        raise UsageError("a quotation mark is not closed") from None
    words: list[str] = []
    for word in _join_assignments(found):
        if "=" in word and word[0] != "-" and words[-2:-1] == ["--set"]:
            words.append("--set")  # `--set k=2 c=3` sets both.
        words.append(word)
    return flags.attach_negatives(words)


def _join_assignments(found: list[str]) -> list[str]:
    """Read `k = 2`, `k =2` and `k= 2` as `k=2`."""
    words: list[str] = []
    for word in found:
        is_open = bool(words) and words[-1].endswith("=") and not word.startswith("--")
        if is_open or (words and word.startswith("=") and not words[-1].startswith("-")):
            words[-1] += word
        else:
            words.append(word)
    return words


def _assignment(text: str, namespace: Mapping[str, Any]) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise UsageError(f"--set takes an input and its value, as in `--set k=2`, not {text!r}")
    return name, _value(value, f"--set {name}", namespace)


def _value(text: str, option: str, namespace: Mapping[str, Any]) -> Any:
    if _is_number(text):
        return float(text)
    if _VARIABLE.fullmatch(text) and (name := text.strip("${}")) in namespace:
        return namespace[name]
    raise UsageError(f"{option} takes a number or the name of a variable, not {text!r}")


def _table(text: str, option: str, namespace: Mapping[str, Any]) -> Any:
    if _VARIABLE.fullmatch(text):
        with suppress(UsageError):
            return _value(text, option, namespace)
    if not (path := Path(text).expanduser()).is_file():
        raise UsageError(f"{option} takes a variable or a file, but there is none called {text!r}")
    return path


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
