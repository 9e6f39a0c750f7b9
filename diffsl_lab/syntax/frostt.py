"""Sparse tensors in the FROSTT text format: coordinates from 1, then a value, on each line."""

from __future__ import annotations

import math
import os
import re
from array import array

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.limits import MAX_TABLE_LENGTH
from diffsl_lab.syntax.files import read_text
from diffsl_lab.syntax.lexer import plain_characters

_COORDINATE = re.compile(r"[+-]?[0-9]{1,30}")


def read_frostt(
    path: str | os.PathLike[str], shape: tuple[int, ...]
) -> tuple[IntArray, FloatArray]:
    """Return `coords[axis, entry]`, from 0 and in row-major order, and the entries' values.

    Raises `ValueError` with a message that names the file and, where there is one, the line.
    """
    name = os.fspath(path)
    coordinates, values, line_numbers = array("q"), array("d"), array("q")
    for number, line in enumerate(_lines(name), 1):
        fields = line.partition("#")[0].split()
        if not fields:
            continue
        try:
            _check_count(fields, len(shape))
            coordinates.extend(map(_coordinate, fields, shape))
            values.append(_value(fields[-1]))
        except ValueError as error:
            raise ValueError(f"`{name}`, line {number}: {error}") from None
        line_numbers.append(number)

    coords = np.array(coordinates, dtype=np.int64).reshape(len(values), len(shape)).T
    order = np.lexsort(coords[::-1])
    coords = np.ascontiguousarray(coords[:, order])
    _check_distinct(name, coords, np.array(line_numbers, dtype=np.int64)[order])
    return coords, np.array(values, dtype=np.float64)[order]


def _lines(name: str) -> list[str]:
    if not name.endswith(".tns"):
        raise ValueError(f"cannot read `{name}`: the name of a FROSTT file ends in `.tns`")
    # A pipe or a device might never end.
    if os.path.exists(name) and not os.path.isfile(name):
        raise ValueError(f"cannot read `{name}`: it is not a file")
    try:
        return plain_characters(read_text(name, limit=MAX_TABLE_LENGTH)).split("\n")
    except FileNotFoundError:
        where = "" if os.path.isabs(name) else f" in the working directory, {os.getcwd()}"
        raise ValueError(f"cannot read `{name}`: there is no such file{where}") from None
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read `{name}`: {getattr(error, 'strerror', error)}") from None


def _check_count(fields: list[str], rank: int) -> None:
    if len(fields) != rank + 1:
        raise ValueError(
            f"expected {rank + 1} fields separated by white space (a coordinate for each axis, "
            f"then the value), but found {len(fields)}"
        )


def _coordinate(field: str, length: int) -> int:
    if not _COORDINATE.fullmatch(field):
        raise ValueError(f"{field[:40]!r} is not a coordinate, which is a whole number")
    coordinate = int(field)
    if coordinate < 1:
        raise ValueError(f"coordinate {coordinate} is too small: coordinates count from 1")
    if coordinate > length:
        raise ValueError(f"coordinate {coordinate} is beyond the block, whose length is {length}")
    return coordinate - 1


def _value(field: str) -> float:
    try:
        value = float(field)
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or "_" in field:
        raise ValueError(f"{field[:40]!r} is not a finite number")
    return value


def _check_distinct(name: str, coords: IntArray, lines: IntArray) -> None:
    repeats = np.flatnonzero((coords[:, 1:] == coords[:, :-1]).all(axis=0))
    if repeats.size:
        first = repeats[np.argmin(lines[repeats + 1])]
        entry = ", ".join(str(c + 1) for c in coords[:, first])
        raise ValueError(
            f"`{name}`, line {lines[first + 1]}: entry ({entry}) is repeated "
            f"from line {lines[first]}"
        )
