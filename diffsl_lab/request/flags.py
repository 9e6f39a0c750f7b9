"""The options of a solve as flags, for the command line and the magic alike."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from diffsl_lab.request.options import DEFAULTS, METHODS, OPTIONS

FLAGS = {f"--{name.replace('_', '-')}": name for name, row in OPTIONS.items() if row.flag}
"""The option that each flag sets."""
TABLE_FLAGS = [flag for flag, name in FLAGS.items() if OPTIONS[name].flag == "table"]


def add_flags(parser: argparse.ArgumentParser, number: Callable[[str], Any]) -> None:
    """Add a flag for each option that has one. `number` reads the text of a number."""
    for flag, name in FLAGS.items():
        option, default = OPTIONS[name], getattr(DEFAULTS, name, math.inf)
        if option.flag == "table":
            parser.add_argument(flag, metavar="TABLE", help=f"a table of {option.meaning}")
        elif option.flag == "method":
            meaning = f"{option.meaning} (default: {default})"
            parser.add_argument(flag, type=str.lower, choices=METHODS, help=meaning)
        else:
            meaning = option.meaning + (f" (default: {default:g})" if default < math.inf else "")
            parser.add_argument(flag, type=number, metavar="X", help=meaning)


def given_options(parsed: argparse.Namespace) -> dict[str, Any]:
    """Return the options whose flags were given."""
    return {name: x for name in FLAGS.values() if (x := getattr(parsed, name)) is not None}


def attach_negatives(words: Iterable[str]) -> list[str]:
    """Write `--t0 -1e-3` as `--t0=-1e-3`, which argparse would otherwise take for two options."""
    joined: list[str] = []
    for word in words:
        if joined and re.match(r"-\.?\d", word) and re.fullmatch(r"--[\w-]+", joined[-1]):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
