"""Reading a long list of plain numbers at once, with no token or node for each of them."""

from __future__ import annotations

import functools
import re

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray

NUMBER = r"(?:[0-9]+(?:\.(?!\.)[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_FEWEST = 16
_EXTENT = r"[0-9]+(?::[0-9]+)?"
_FIRST = re.compile(rf"\s*+(\({_EXTENT}(?:, ?{_EXTENT})*\):)?\s*+[-.0-9]")
_BLANKED = str.maketrans("():,", "    ")


def find_end(text: str, start: int) -> int | None:
    """Return where the list ends that fills the braces opened before `start`, if there is one.

    Its numbers have no positions, or all have positions of the same form.
    """
    first = _FIRST.match(text, start)
    if not first or text.count(",", start, text.find("}", start)) < _FEWEST - 1:
        return None
    whole = _pattern(re.sub("[0-9]+", "0", first[1] or "")).match(text, start)
    return whole.end() if whole else None


@functools.lru_cache(maxsize=32)
def _pattern(form: str) -> re.Pattern[str]:
    """Return the pattern of a list whose positions have a `form` such as `(0:0, 0):`."""
    position = re.escape(form).replace("0", "[0-9]{1,9}")
    entry = rf"\s*+{position}\s*+-?(?>{NUMBER})\s*+"
    return re.compile(rf"{entry}(?:,{entry}){{{_FEWEST - 1},}}+,?\s*+(?=\}})", re.ASCII)


def read(text: str) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the `starts` and `lengths`, by axis and block, and the value of each block."""
    numbers = np.array([*map(float, text.translate(_BLANKED).split())])
    first = _FIRST.match(text)
    if not first or not first[1]:
        return np.arange(len(numbers))[None], np.ones((1, len(numbers)), np.int64), numbers
    # Each block is a row of numbers: one or two for each axis, and then the value.
    is_range = np.array([":" in extent for extent in first[1][:-1].split(",")])
    lasts = np.cumsum(np.where(is_range, 2, 1)) - 1
    columns = numbers.reshape(-1, lasts[-1] + 2).T
    starts = columns[np.where(is_range, lasts - 1, lasts)]
    lengths = np.where(is_range[:, None], columns[lasts] - starts, 1)
    return starts.astype(np.int64), lengths.astype(np.int64), columns[-1]
