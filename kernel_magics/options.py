"""The options on a magic's line."""

from __future__ import annotations

import argparse
import keyword
import re
import shlex
from collections.abc import Mapping
from typing import Any, NoReturn

from IPython.core.error import UsageError

_VARIABLE = re.compile(r"\$?([^\W\d]\w*)|\{([^\W\d]\w*)\}|\{\{([^\W\d]\w*)\}\}")
_NEGATIVE = re.compile(r"-\.?\d")
_NUMBERS = {
    "time": "the end time; by default one is chosen from a rough solve",
    "t0": "the start time",
    "rtol": "the relative tolerance",
    "atol": "the absolute tolerance",
    "max-step": "the longest step",
    "max-steps": "the most steps",
    "threads": "the most threads",
}
SOLVE_OPTIONS = ("t0", "rtol", "atol", "method", "max_step", "max_steps")
FLAGS = (*(f"--{name}" for name in _NUMBERS), *"--method --set --extend --static --quiet".split())


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (`{self.prog}?` lists the options)")


def parser(takes_file: bool) -> argparse.ArgumentParser:
    made = _Parser(prog="%diffsl_load" if takes_file else "%%diffsl", add_help=False)
    add = made.add_argument
    if takes_file:
        add("file", metavar="FILE", help="a DiffSL file")
    add("name", metavar="NAME", nargs="?", default="model", help="the variable to bind (model)")
    for name, meaning in _NUMBERS.items():
        add(f"--{name}", metavar="X", help=meaning)
    add("--method", choices=("bdf", "tsit5"), help="tsit5 is faster where the model is not stiff")
    add("--set", metavar="INPUT=X", action="append", default=[], help="solve with this input")
    add("--extend", action="store_true", help="add to NAME, replacing definitions of the same name")
    shown = made.add_mutually_exclusive_group().add_argument
    show = {"dest": "show", "action": "store_const"}
    shown("--static", const="static", help="show a picture, and no widget", **show)  # type: ignore[arg-type]
    shown("--quiet", const="quiet", help="only compile and bind", **show)  # type: ignore[arg-type]
    return made


def parse_line(line: str, namespace: Mapping[str, Any], takes_file: bool) -> argparse.Namespace:
    """Return the options. A value is a number, or the name of a variable in `namespace`."""
    given = parser(takes_file).parse_intermixed_args(_words(line))
    if not given.name.isidentifier() or keyword.iskeyword(given.name):
        hint = f": for the end time, write `--time {given.name}`" * _is_number(given.name)
        raise UsageError(f"{given.name!r} cannot be the name of a Python variable{hint}")
    for name in _NUMBERS:
        if (text := getattr(given, field := name.replace("-", "_"))) is not None:
            setattr(given, field, _value(text, f"--{name}", namespace))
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
    for word in found:
        if _NEGATIVE.match(word) and words and words[-1] in FLAGS:
            words[-1] += f"={word}"  # Or argparse would take -1e-3 for an option.
        elif "=" in word and word[0] != "-" and words[-2:-1] == ["--set"]:
            words += ["--set", word]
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
    if (variable := _VARIABLE.fullmatch(text)) and variable[variable.lastindex or 0] in namespace:
        return namespace[variable[variable.lastindex or 0]]
    raise UsageError(f"{option} takes a number or the name of a variable, not {text!r}")


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
