"""`{{name}}` and `{{2 * n - 1}}`: values that come from Python."""

from __future__ import annotations

import ast as python
import difflib
import math
import numbers
import operator
import re
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.limits import MAX_PLACEHOLDER_ENTRIES, MAX_PLACEHOLDER_LENGTH
from diffsl_lab.syntax import ast
from diffsl_lab.syntax.lexer import Token
from diffsl_lab.syntax.source import Mistake

_NAME = re.compile(r"[^\W\d]\w*")
_ARITHMETIC = re.compile(r"[\w\s+\-*/%()]+")


def _power(base: float, exponent: float) -> float:
    """Return `base ** exponent`, which stays whole if it can, and is never huge or complex."""
    result = math.pow(base, exponent)
    is_whole = isinstance(base, int) and isinstance(exponent, int) and exponent >= 0
    return base**exponent if is_whole else result


_OPERATORS: dict[type, Callable[..., Any]] = {
    python.Add: operator.add,
    python.Sub: operator.sub,
    python.Mult: operator.mul,
    python.FloorDiv: operator.floordiv,
    python.Mod: operator.mod,
    python.Pow: _power,
    python.UAdd: operator.pos,
    python.USub: operator.neg,
}
_MALFORMED = (
    "a placeholder holds only names, whole numbers, `+ - * // % **` and brackets",
    "compute the value in Python first, and put its name here",
)


class _Unusable(Exception):
    """A placeholder cannot be filled. The arguments are a message and, perhaps, a hint."""


class Placeholders:
    """Fills placeholders from `data`, and keeps in `used` a copy of each value that it takes."""

    def __init__(self, data: Mapping[str, Any] | None) -> None:
        self._data = {} if data is None else data
        self.used: dict[str, Any] = {}

    def fill(self, token: Token) -> ast.Number | ast.Array:
        try:
            value = self._evaluate(token.text[2:-2].strip())
        except _Unusable as problem:
            raise Mistake(token.span, *problem.args) from None
        if isinstance(value, int | float):
            return ast.Number(float(value), token.span)
        if isinstance(value, np.ndarray):
            return ast.Array(value.shape, None, value.ravel(), token.span)
        shape = tuple(map(int, value.shape))
        return ast.Array(shape, np.array(value.coords, dtype=np.int64), value.data, token.span)

    def _evaluate(self, text: str) -> Any:
        if len(text) > MAX_PLACEHOLDER_LENGTH:
            raise _Unusable(f"a placeholder holds at most {MAX_PLACEHOLDER_LENGTH} characters")
        if _NAME.fullmatch(text):
            return self._look_up(text)
        if "^" in text:
            raise _Unusable("a placeholder is Python, where `^` is no power", "write `**`")
        if not _ARITHMETIC.fullmatch(text):
            raise _Unusable(*_MALFORMED)
        # Python would take `lambda` for a keyword, and respell `µ`. So it sees `_0`, `_1`, ...
        names = _NAME.findall(text)
        numbered = _NAME.sub(lambda name: f" _{names.index(name[0])}", text)
        try:
            value = self._compute(python.parse(" ".join(numbered.split()), mode="eval").body, names)
            finite = math.isfinite(value)
        except SyntaxError:
            raise _Unusable(*_MALFORMED) from None
        except ZeroDivisionError:
            raise _Unusable(f"`{text}` divides by zero") from None
        except ValueError:
            raise _Unusable(f"`{text}` is not a real number") from None
        except OverflowError:
            finite = False
        if not finite:
            raise _Unusable(f"`{text}` is too large to be a finite number")
        return value

    def _compute(self, node: python.expr, names: list[str]) -> Any:
        match node:
            case python.Constant(value=int(value)):
                return value
            case python.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._compute(operand, names))
            case python.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._compute(left, names), self._compute(right, names))
            case python.Name(numbered):
                name = names[int(numbered[1:])]
                found = self._look_up(name)
                if not isinstance(found, int | float):
                    message = f"`{name}` is an array, which stands alone in a placeholder"
                    raise _Unusable(message, _MALFORMED[1])
                return found
        raise _Unusable(*_MALFORMED)

    def _look_up(self, name: str) -> Any:
        if name not in self.used:
            # A notebook keeps `µ = 2` under Python's spelling of that name, which is Greek mu.
            key = name if name in self._data else unicodedata.normalize("NFKC", name)
            try:
                value = self._data[key]
            except KeyError:
                raise _Unusable(f"there is no value for `{name}`", self._suggest(name)) from None
            self.used[name] = _copy(name, value)
        return self.used[name]

    def _suggest(self, name: str) -> str:
        known = [key for key in self._data if isinstance(key, str)]
        if close := difflib.get_close_matches(name, known, n=1):
            return f"did you mean `{close[0]}`?"
        return f"set `{name}` in the notebook first, or pass `data={{{name!r}: ...}}`"


def _copy(name: str, value: Any) -> Any:
    """Return `value` as an int, a float, a read-only array or a sparse array in COO form."""
    count = len(value) if isinstance(value, range) else getattr(value, "size", 0)
    if isinstance(count, int) and count > MAX_PLACEHOLDER_ENTRIES:
        raise _Unusable(f"`{name}` has {count:,} entries; the limit is {MAX_PLACEHOLDER_ENTRIES:,}")
    if hasattr(value, "tocoo") and hasattr(value, "dtype"):
        copy = _sparse(name, value)
    else:
        copy = _reals(name, value)
    if not copy.shape:
        return int(value) if isinstance(value, numbers.Integral) else float(copy)
    if 0 in copy.shape:
        raise _Unusable(f"`{name}` is empty: its shape is {copy.shape}")
    return copy


def _sparse(name: str, value: Any) -> Any:
    matrix = value.tocoo(copy=True)
    matrix.data = _reals(name, matrix.data).copy()
    matrix.has_canonical_format = False  # Whatever it claims: this also sorts the entries by row.
    with np.errstate(over="ignore"):
        matrix.sum_duplicates()
    matrix.data = _reals(name, matrix.data)
    return matrix


def _reals(name: str, value: Any) -> FloatArray:
    """Return a read-only copy of `value`, which must hold finite real numbers."""
    try:
        given = np.asarray(value)
    except (ValueError, TypeError):
        raise _Unusable(f"`{name}` is not a rectangular array of numbers") from None
    if given.dtype.kind == "c":
        raise _Unusable(f"`{name}` is complex, but a model's numbers are real")
    exact = given.dtype.kind == "O" and all(
        isinstance(entry, numbers.Real | Decimal) for entry in given.flat
    )
    if given.dtype.kind not in "biuf" and not exact:
        kind = type(value).__name__
        raise _Unusable(f"`{name}` is not a number or an array of numbers (its type is {kind})")
    try:
        with np.errstate(over="ignore"):
            copy = np.array(given, dtype=np.float64, order="C")
    except OverflowError:
        raise _Unusable(f"`{name}` is too large to be a finite number") from None
    if hasattr(value, "filled") and np.ma.is_masked(value):
        raise _Unusable(f"`{name}` has masked entries", f"use `{name}.filled(0)`")
    if not np.isfinite(copy).all():
        raise _Unusable(f"`{name}` is not finite: it holds {copy[~np.isfinite(copy)].flat[0]}")
    copy.flags.writeable = False
    return copy
