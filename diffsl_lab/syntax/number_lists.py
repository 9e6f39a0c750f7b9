"""Reading a long list of plain numbers at once, with no token or node for each of them."""

from __future__ import annotations

import functools
import re

import numpy as np
from numpy.typing import NDArray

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
    if first and text.count(",", start, text.find("}", start)) < _FEWEST - 1:
        return None
    whole = first and _pattern(re.sub("[0-9]+", "0", first[1] or "")).match(text, start)
    return whole.end() if whole else None


@functools.lru_cache(maxsize=32)
def _pattern(form: str) -> re.Pattern[str]:
    position = re.escape(form).replace("0", "[0-9]{1,9}")
    entry = rf"\s*+{position}\s*+-?(?>{NUMBER})\s*+"
    return re.compile(rf"{entry}(?:,{entry}){{{_FEWEST - 1},}}+,?\s*+(?=\}})", re.ASCII)


def read(text: str) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Return the `starts` and `lengths`, by axis and block, and the value of each block."""
    first, numbers = _FIRST.match(text), np.array([*map(float, text.translate(_BLANKED).split())])
    if not first or not first[1]:
        return np.arange(len(numbers))[None], np.ones((1, len(numbers)), np.int64), numbers
    is_range = np.array([":" in extent for extent in first[1][:-1].split(",")])
    lasts = np.cumsum(1 + is_range) - 1
    columns = numbers.reshape(-1, lasts[-1] + 2).T
    starts, stops = columns[lasts - is_range], columns[lasts] + ~is_range[:, None]
    return starts.astype(np.int64), (stops - starts).astype(np.int64), columns[-1]
