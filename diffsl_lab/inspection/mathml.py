"""One expression as MathML.

Browsers do not break mathematics across lines. So an expression comes in chunks that may be set
side by side, and a bracket or fraction that would be too wide is given a name and written below.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from html import escape

from diffsl_lab.syntax import ast

CASES, SUM, NEGATION, PRODUCT, FRACTION, POWER, ATOM = range(7)

_WIDEST = 56
"""In characters, roughly."""
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
).split()
_LETTERS = {
    spelling: unicodedata.lookup(f"GREEK {case} LETTER {name.replace('lambda', 'lamda')}")
    for name in _GREEK
    for spelling, case in ((name, "SMALL"), (name.title(), "CAPITAL"))
}
_NUMBERED = re.compile(r"([A-Za-z]+)([0-9]+)")
_FENCES = {"abs": "||", "floor": "⌊⌋", "ceil": "⌈⌉"}
_FUNCTION_NAMES = {"log": "ln", "heaviside": "H", "sign": "sgn"}
_THIN_SPACE = '<mspace width="0.2em"></mspace>'


@dataclass(slots=True)
class Piece:
    chunks: list[str]
    binding: int
    width: int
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


def fenced(markup: str, fences: str = "()", tall: bool = True) -> str:
    left, right = (f'<mo stretchy="{str(tall).lower()}">{fence}</mo>' for fence in fences)
    return row(left, markup, right)


def symbol(name: str, subscript: str = "") -> str:
    """Set `k1` as k with a subscript, and `alpha` as the letter."""
    scripts = [subscript] if subscript else []
    numbered = _NUMBERED.fullmatch(name)
    if numbered and (len(numbered[1]) == 1 or numbered[1] in _LETTERS):
        name, scripts = numbered[1], [f"<mn>{numbered[2]}</mn>", *scripts]
    letter = _LETTERS.get(name, name)
    base = (
        f"<mi>{escape(letter)}</mi>"
        if len(letter) == 1
        else f'<mi class="word">{escape(name)}</mi>'
    )
    return f"<msub>{base}{row('<mo>,</mo>'.join(scripts))}</msub>" if scripts else base


def letters(indices: str) -> str:
    return "".join(f"<mi>{escape(index)}</mi>" for index in indices)


def number(value: float) -> Piece:
    """Set a number in full, or to six digits if it has more than ten."""
    precision = 10 if float(f"{value:.10g}") == value else 6
    digits, _, exponent = f"{abs(value):.{precision}g}".partition("e")
    if not exponent and digits.endswith("00000") and "." not in digits:
        scientific, _, exponent = f"{abs(value):.9e}".partition("e")
        digits = scientific.rstrip("0").rstrip(".")
    markup, binding = f"<mn>{digits}</mn>", ATOM
    if exponent:
        power = f"<msup><mn>10</mn><mn>{str(int(exponent)).replace('-', '−')}</mn></msup>"
        markup, binding = (
            (power, POWER) if digits == "1" else (f"{markup}<mo>×</mo>{power}", PRODUCT)
        )
    piece = Piece([markup], binding, len(digits) + 2 * len(exponent), starts_with_digit=True)
    return _negated(piece) if value < 0 else piece


def matrix(rows: list[list[float]]) -> str:
    cells = ("".join(f"<mtd>{number(value).markup}</mtd>" for value in each) for each in rows)
    lines = "".join(f"<mtr>{line}</mtr>" for line in cells)
    return fenced(f'<mtable class="matrix">{lines}</mtable>', "[]")


def _negated(piece: Piece) -> Piece:
    piece.chunks[0] = '<mo form="prefix">−</mo>' + piece.chunks[0]
    return Piece(piece.chunks, NEGATION, piece.width + 1, is_tall=piece.is_tall)


class Typesetter:
    """`special` gives the markup of names that stand for something else, such as a derivative."""

    def __init__(self, text: str, special: Callable[[ast.Reference], str | None]) -> None:
        self._text, self._special = text, special
        self._names: dict[str, str] = {}
        self.abbreviations: list[tuple[str, list[str]]] = []
        """Each name that was made up, and the chunks that it stands for."""

    def expression(self, root: ast.Expr | ast.Read) -> Piece:
        if isinstance(root, ast.Read):
            return Piece([words(f"the entries of {root.path}")], ATOM, len(root.path))
        stack: list[Piece] = []
        for node in ast.postorder(root):
            first = len(stack) - len(ast.operands(node))
            stack[first:] = [self._piece(node, stack[first:])]
        return stack[0]

    def operand(self, piece: Piece, binding: int = CASES) -> Piece:
        """Return `piece` as one narrow chunk, in brackets if it binds less tightly than needed."""
        markup = piece.markup
        if piece.width > _WIDEST:
            if markup not in self._names:
                self._names[markup] = symbol("xi", f"<mn>{len(self._names) + 1}</mn>")
                self.abbreviations.append((self._names[markup], piece.chunks))
            return Piece([self._names[markup]], ATOM, 2)
        if piece.binding < binding:
            bracketed = fenced(markup, tall=piece.is_tall)
            return Piece([bracketed], ATOM, piece.width + 2, is_tall=piece.is_tall)
        return Piece([markup], piece.binding, piece.width, piece.starts_with_digit, piece.is_tall)

    def _piece(self, node: ast.Expr, args: list[Piece]) -> Piece:
        if isinstance(node, ast.Number):
            return number(node.value)
        if isinstance(node, ast.Array):
            name = self._text[node.span.start : node.span.end].strip("{} ")
            return Piece(
                [f'<mi mathvariant="normal" class="data">{escape(name)}</mi>'], ATOM, len(name)
            )
        if isinstance(node, ast.Reference):
            return self._reference(node)
        if isinstance(node, ast.Negate):
            return _negated(self._factors(args[0]))
        if isinstance(node, ast.Call):
            return self._call(node.function, args)
        if node.operator == "/":
            return self._fraction(*args)
        return self._product(*args) if node.operator == "*" else self._sum(node.operator, *args)

    def _reference(self, node: ast.Reference) -> Piece:
        if node.start is None:
            markup = self._special(node) or symbol(node.name, letters(node.indices))
            return Piece(
                [markup], ATOM, len(_LETTERS.get(node.name, node.name)) + len(node.indices)
            )
        inside = self._text[node.span.start : node.span.end].partition("[")[2].rpartition("]")[0]
        bounds = "".join(inside.split()).replace("..", ":").replace("-", "−")
        if node.stop is None or not node.indices:
            markup = symbol(node.name, words(bounds))
        else:
            markup = f"<msub>{fenced(symbol(node.name, words(bounds)), tall=False)}"
            markup += f"{row(letters(node.indices))}</msub>"
        return Piece([markup], ATOM, len(node.name) + len(bounds))

    def _factors(self, piece: Piece) -> Piece:
        return piece if piece.binding >= PRODUCT else self.operand(piece, PRODUCT)

    def _sum(self, sign: str, left: Piece, right: Piece) -> Piece:
        left, right = (self.operand(x, SUM) if x.binding < SUM else x for x in (left, right))
        if right.binding < PRODUCT and (sign == "-" or right.chunks[0].startswith("<mo form=")):
            right = self.operand(right, PRODUCT)
        return _joined(left, operator(sign.replace("-", "−")), right, SUM)

    def _product(self, left: Piece, right: Piece) -> Piece:
        left, right = (
            (left if left.binding == NEGATION else self._factors(left)),
            self._factors(right),
        )
        # Side by side, two words would read as one name, and a number as part of what precedes.
        has_word = 'class="word"' in left.chunks[-1] and 'class="word"' in right.chunks[0][:40]
        sign = operator("·") if right.starts_with_digit or has_word else _THIN_SPACE
        return _joined(left, sign, right, min(left.binding, PRODUCT))

    def _fraction(self, above: Piece, below: Piece) -> Piece:
        above, below = self.operand(above), self.operand(below)
        markup = f"<mfrac>{above.markup}{below.markup}</mfrac>"
        return Piece([markup], FRACTION, max(above.width, below.width) + 4, True, is_tall=True)

    def _call(self, name: str, args: list[Piece]) -> Piece:
        if name == "pow":
            base, exponent = self.operand(args[0], ATOM), self.operand(args[1])
            markup = f"<msup>{base.markup}{exponent.markup}</msup>"
            width = base.width + exponent.width
            return Piece([markup], POWER, width, base.starts_with_digit, base.is_tall)
        args = [self.operand(arg) for arg in args]
        if name == "piecewise":
            return _cases(args)
        width, tall = sum(arg.width + 2 for arg in args), any(arg.is_tall for arg in args)
        inside = "<mo>,</mo>".join(arg.markup for arg in args)
        if name == "sqrt":
            return Piece([f"<msqrt>{inside}</msqrt>"], POWER, width, is_tall=tall)
        if name == "exp" and width <= 16 and not tall:
            return Piece([f'<msup><mi mathvariant="normal">e</mi>{inside}</msup>'], POWER, width)
        if name in _FENCES:
            return Piece([fenced(inside, _FENCES[name], tall)], ATOM, width, is_tall=tall)
        head = f'<mi mathvariant="normal">{_FUNCTION_NAMES.get(name, name)}</mi>'
        return Piece([head + fenced(inside, tall=tall)], POWER, width + len(name), is_tall=tall)


def _joined(left: Piece, sign: str, right: Piece, binding: int) -> Piece:
    """Extend `left` in place, which keeps a long chain linear in time."""
    left.chunks += [sign + right.chunks[0], *right.chunks[1:]]
    width, tall = left.width + right.width + 1, left.is_tall or right.is_tall
    return Piece(left.chunks, binding, width, left.starts_with_digit, tall)


def _cases(args: list[Piece]) -> Piece:
    conditions = [words("if\N{NBSP}") + c.markup + "<mo>≥</mo><mn>0</mn>" for c in args[:-1:2]]
    values = [*args[1::2], args[-1]]
    pairs = zip(values, [*conditions, words("otherwise")], strict=True)
    lines = "".join(
        f"<mtr><mtd>{value.markup}</mtd><mtd>{when}</mtd></mtr>" for value, when in pairs
    )
    width = max(value.width for value in values) + max(c.width for c in args[::2]) + 8
    markup = row("<mo>{</mo>", f'<mtable class="cases">{lines}</mtable>')
    return Piece([markup], CASES, width, is_tall=True)
