"""The elements that equations are made of.

Browsers do not break mathematics across lines, so a `Markup` comes in chunks that may be set side
by side.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from decimal import Decimal
from html import escape

import numpy as np

from diffsl_lab.arrays import FloatArray

# How tightly a piece binds. Up to `RELATION` it is a statement, and from `CASES` on a number.
OR, AND, NOT, RELATION, CASES, SUM, NEGATION, PRODUCT, FRACTION, POWER, ATOM = range(11)

COMMA = "<mo>,</mo>"
THIN_SPACE = '<mspace width="0.2em"></mspace>'
_MOST_DIGITS, _DIGITS_IF_CUT = 12, 6
_LONGEST_VECTOR, _LARGEST_MATRIX = 12, 6


@dataclass(slots=True)
class Markup:
    """A piece of an equation, with what its neighbours need to know about it."""

    chunks: list[str]
    binding: int
    width: int
    """In characters, roughly."""
    starts_with_digit: bool = False
    is_tall: bool = False

    @property
    def markup(self) -> str:
        return row(*self.chunks)


def row(*parts: str) -> str:
    return f"<mrow>{''.join(parts)}</mrow>"


def operator(sign: str) -> str:
    return f'<mo form="infix">{escape(sign)}</mo>'


def words(text: str) -> str:
    return f"<mtext>{escape(text)}</mtext>"


def upright(text: str) -> str:
    return f'<mi mathvariant="normal">{escape(text)}</mi>'


def integer(value: int) -> str:
    return f"<mn>{str(value).replace('-', '−')}</mn>"


def fenced(markup: str, fences: str = "()", tall: bool = True) -> str:
    left, right = (f'<mo stretchy="{str(tall).lower()}">{fence}</mo>' for fence in fences)
    return row(left, markup, right)


def number(value: float) -> Markup:
    """Set a number in full, or as its first digits and an ellipsis if it has many."""
    if not math.isfinite(value):
        piece = Markup([upright("∞" if math.isinf(value) else "NaN")], ATOM, 2)
        return negated(piece) if value < 0 else piece
    exact = Decimal(repr(abs(float(value)))).normalize()
    figures, exponent = "".join(map(str, exact.as_tuple().digits)), exact.adjusted()
    is_cut = len(figures) > _MOST_DIGITS
    if is_cut:
        figures = figures[:_DIGITS_IF_CUT]
    zeros = exponent + 1 - len(figures)
    shift = 0 if -5 < exponent < 10 and zeros < (0 if is_cut else 5) else exponent
    digits = f"{Decimal(figures).scaleb(-shift + zeros):f}{'…' if is_cut else ''}"
    markup, binding = f"<mn>{digits}</mn>", ATOM
    if shift:
        power = f"<msup><mn>10</mn>{integer(shift)}</msup>"
        markup, binding = (
            (power, POWER) if digits == "1" else (f"{markup}<mo>×</mo>{power}", PRODUCT)
        )
    piece = Markup([markup], binding, len(digits) + (4 if shift else 0), starts_with_digit=True)
    return negated(piece) if math.copysign(1, value) < 0 else piece


def is_small(shape: tuple[int, ...]) -> bool:
    """Tell whether `matrix` can show an array of this shape."""
    return len(shape) <= 2 and max(shape) <= (_LARGEST_MATRIX if shape[1:] else _LONGEST_VECTOR)


def matrix(values: FloatArray) -> str:
    rows = np.atleast_2d(values + 0.0).tolist()
    cells = ("".join(f"<mtd>{number(value).markup}</mtd>" for value in each) for each in rows)
    lines = "".join(f"<mtr>{line}</mtr>" for line in cells)
    return fenced(f'<mtable class="matrix">{lines}</mtable>', "[]")


def reals(shape: tuple[int, ...]) -> str:
    return f"<msup><mi>ℝ</mi>{words(' × '.join(map(str, shape)))}</msup>"


def negated(piece: Markup) -> Markup:
    piece.chunks[0] = '<mo form="prefix">−</mo>' + piece.chunks[0]
    return Markup(piece.chunks, NEGATION, piece.width + 1, is_tall=piece.is_tall)


def joined(left: Markup, sign: str, right: Markup, binding: int) -> Markup:
    """Extend `left` in place, which keeps a long chain linear in time."""
    left.chunks += [sign + right.chunks[0], *right.chunks[1:]]
    width, tall = left.width + right.width + 1, left.is_tall or right.is_tall
    return Markup(left.chunks, binding, width, left.starts_with_digit, tall)


def bracketed(piece: Markup) -> Markup:
    markup = fenced(piece.markup, tall=piece.is_tall)
    return Markup([markup], ATOM, piece.width + 2, is_tall=piece.is_tall)
