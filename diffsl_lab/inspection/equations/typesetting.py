"""One expression as MathML. A bracket or fraction that is too wide is named, and written below."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping

from diffsl_lab.inspection.equations import mathml
from diffsl_lab.inspection.equations.mathml import (
    AND,
    ATOM,
    CASES,
    COMMA,
    FRACTION,
    NEGATION,
    NOT,
    OR,
    POWER,
    PRODUCT,
    RELATION,
    SUM,
    THIN_SPACE,
    Markup,
    bracketed,
    fenced,
    integer,
    joined,
    negated,
    operator,
    row,
    upright,
    words,
)
from diffsl_lab.inspection.equations.notation import Coordinate, Notation
from diffsl_lab.syntax import ast

_WIDEST = 56
_LETTERS = "ijklmnpqrsabcdefghouvwxyz"
_FENCES = {"abs": "||", "floor": "⌊⌋", "ceil": "⌈⌉"}
_SHORT_NAMES = {"log": "ln", "heaviside": "H", "sign": "sgn"}
_RELATIONS = {"<=": "≤", ">=": "≥", "==": "=", "!=": "≠"}
_FIRST_LEAF = re.compile(r"<m(?:i|n|o|text)\b[^>]*>")
_NBSP = "\N{NBSP}"


class Indices:
    """What the indices of a block stand for. Those that are not `given` are summed."""

    def __init__(
        self, header: str, given: Mapping[str, Coordinate], in_use: Iterable[str] = ()
    ) -> None:
        self.header = header
        self.summed: dict[str, int] = {}
        """The length of each, by the letter that is shown."""
        self.in_use = {*in_use, *(coordinate.letter for coordinate in given.values())}
        self.inner: set[str] = set()
        """The letters of vectors inside that have an index of their own."""
        self._known = dict(given)

    def __call__(self, index: str, length: int) -> Coordinate:
        if length == 1:
            return Coordinate()
        if index not in self._known:
            letter = free_letter(index, self.in_use | self.inner)
            self.in_use.add(letter)
            self._known[index], self.summed[letter] = Coordinate(letter), length
        return self._known[index]


def free_letter(wanted: str, in_use: Iterable[str]) -> str:
    letters = (wanted, *_LETTERS, *_LETTERS.upper(), *map(chr, range(0x3B1, 0x500)))
    return next(letter for letter in letters if letter.isalpha() and letter not in in_use)


class Typesetter:
    """`leaf` sets a name or an array."""

    def __init__(
        self, notation: Notation, leaf: Callable[[ast.Reference | ast.Array, Indices], Markup]
    ) -> None:
        self._notation, self._leaf = notation, leaf
        self._names: dict[str, Markup] = {}
        self.abbreviations: list[tuple[str, list[str]]] = []
        """Each name that was made up, and the chunks that it stands for."""

    def block(self, value: ast.Expr | ast.Read, indices: Indices) -> Markup:
        """Set the value of a block, with its sums."""
        if isinstance(value, ast.Read):
            return Markup([words(f"the entries of {value.path}")], ATOM, len(value.path))
        piece = _as_number(self.expression(value, indices))
        if not indices.summed:
            return piece
        piece = self._factors(piece)
        signs = (
            f"<munderover><mo>∑</mo>{row(f'<mi>{letter}</mi><mo>=</mo>', integer(0))}"
            f"{integer(length - 1)}</munderover>"
            for letter, length in indices.summed.items()
        )
        piece.chunks[0] = "".join(signs) + piece.chunks[0]
        return Markup(piece.chunks, SUM, piece.width + 3 * len(indices.summed), is_tall=True)

    def expression(self, root: ast.Expr, indices: Indices, truncates: bool = False) -> Markup:
        """Set `root`, which may be a statement. It `truncates` if it stands inside `[ ]`."""
        order, pending = [], [root]
        while pending:
            order.append(pending.pop())
            pending.extend(ast.elementwise_operands(order[-1]))
        stack: list[Markup] = []
        for node in reversed(order):
            first = len(stack) - len(ast.elementwise_operands(node))
            stack[first:] = [self._piece(node, stack[first:], indices, truncates)]
        return stack[0]

    def operand(self, piece: Markup, binding: int = CASES) -> Markup:
        """Return `piece` as one narrow chunk, in brackets if it binds less tightly than needed."""
        markup = piece.markup
        is_one_name = markup.count("<mi") == 1 and "<mo" not in markup and piece.binding == ATOM
        if piece.width > _WIDEST and not is_one_name:
            if markup not in self._names:
                self._names[markup] = self._notation.spare(len(self._names) + 1)
                self.abbreviations.append((self._names[markup].markup, piece.chunks))
            return Markup([self._names[markup].markup], ATOM, 2)
        if piece.binding < binding:
            return bracketed(piece)
        return Markup([markup], piece.binding, piece.width, piece.starts_with_digit, piece.is_tall)

    def sum(self, sign: str, left: Markup, right: Markup) -> Markup:
        left, right = (self.operand(x, SUM) if x.binding < SUM else x for x in (left, right))
        if right.binding < PRODUCT and (sign == "-" or right.chunks[0].startswith("<mo form=")):
            right = self.operand(right, PRODUCT)
        return joined(left, operator(sign.replace("-", "−")), right, SUM)

    def product(self, left: Markup, right: Markup) -> Markup:
        left, right = (
            left if left.binding == NEGATION else self._factors(left),
            self._factors(right),
        )
        # Side by side, a word would run into its neighbour, and a number into what precedes it.
        first = _FIRST_LEAF.search(right.chunks[0])
        starts_with_word = first and "word" in first[0] and "<mi" in left.chunks[-1]
        needs_dot = right.starts_with_digit or starts_with_word or '"word"' in left.chunks[-1]
        sign = operator("·") if needs_dot else THIN_SPACE
        return joined(left, sign, right, min(left.binding, PRODUCT))

    def _piece(
        self, node: ast.Expr, args: list[Markup], indices: Indices, truncates: bool
    ) -> Markup:
        if isinstance(node, ast.Number):
            return mathml.number(node.value)
        if isinstance(node, ast.Reference | ast.Array):
            return self._leaf(node, indices)
        if isinstance(node, ast.Not):
            return self._logic("not", args)
        if isinstance(node, ast.Binary) and node.operator in ("and", "or"):
            return self._logic(node.operator, args)
        if isinstance(node, ast.Call) and node.function == "piecewise":
            return self._cases(args)
        args = [*map(_as_number, args)]
        if isinstance(node, ast.Negate):
            return negated(self._factors(args[0]))
        if isinstance(node, ast.Binary):
            return self._binary(node.operator, args[0], args[1], truncates)
        if ast.is_reduction(node):
            return self._extreme(node, indices)
        if node.function == "interp1d":
            args = [*(self._vector(arg, indices) for arg in node.args[:2]), *args]
        return self._call(node.function, args)

    def _binary(self, sign: str, left: Markup, right: Markup, truncates: bool) -> Markup:
        if sign in ast.COMPARISONS:
            return self._relation(sign, left, right)
        if sign == "/":
            fraction = self._fraction(left, right)
            return self._call("trunc", [fraction]) if truncates else fraction
        if sign in "%^":
            name = "pow" if sign == "^" else "rem" if truncates else "mod"
            return self._call(name, [left, right])
        return self.product(left, right) if sign == "*" else self.sum(sign, left, right)

    def _factors(self, piece: Markup) -> Markup:
        return piece if piece.binding >= PRODUCT else self.operand(piece, PRODUCT)

    def _fraction(self, above: Markup, below: Markup) -> Markup:
        above, below = self.operand(above), self.operand(below)
        markup = f"<mfrac>{above.markup}{below.markup}</mfrac>"
        return Markup([markup], FRACTION, max(above.width, below.width) + 4, True, is_tall=True)

    def _relation(self, sign: str, left: Markup, right: Markup) -> Markup:
        left, right = self.operand(left, SUM), self.operand(right, SUM)
        return joined(left, operator(_RELATIONS.get(sign, sign)), right, RELATION)

    def _statement(self, piece: Markup, otherwise: str) -> Markup:
        """Return `piece` if it is a statement, or else that it is, `otherwise`, related to 0."""
        is_number = piece.binding > RELATION
        return self._relation(otherwise, piece, mathml.number(0)) if is_number else piece

    def _logic(self, word: str, args: list[Markup]) -> Markup:
        args = [self._statement(arg, "!=") for arg in args]
        if word == "not":
            inner = bracketed(args[0])
            return Markup(
                [words(f"not{_NBSP}") + inner.markup], NOT, inner.width + 4, False, inner.is_tall
            )
        binding = AND if word == "and" else OR
        # Brackets also where `and` stands inside `or`: few readers are sure of their order.
        left, right = (
            bracketed(a) if a.binding < NOT and a.binding != binding else a for a in args
        )
        return joined(left, words(f"{_NBSP}{word}{_NBSP}"), right, binding)

    def _cases(self, args: list[Markup]) -> Markup:
        tests = [self._statement(condition, ">=") for condition in args[:-1:2]]
        values = [self.operand(_as_number(value)) for value in (*args[1::2], args[-1])]
        whens = [*(words(f"if{_NBSP}") + test.markup for test in tests), words("otherwise")]
        lines = "".join(
            f"<mtr><mtd>{value.markup}</mtd><mtd>{when}</mtd></mtr>"
            for value, when in zip(values, whens, strict=True)
        )
        width = max(value.width for value in values) + max(test.width for test in tests) + 6
        markup = row("<mo>{</mo>", f'<mtable class="cases">{lines}</mtable>')
        return Markup([markup], CASES, width, is_tall=True)

    def _own_index(self, root: ast.Expr, outer: Indices) -> tuple[Markup, str]:
        """Set a vector whose index is its own. Return also the range of that, if it has one."""
        used = (n.indices for n in ast.postorder(root) if isinstance(n, ast.Reference))
        indices = Indices("".join(used)[:1] or "k", {}, outer.in_use)
        piece = self.operand(_as_number(self.expression(root, indices)))
        outer.inner |= {*indices.summed, *indices.inner}
        for letter, length in indices.summed.items():
            return piece, row(
                f"<mi>{letter}</mi><mo>=</mo>{integer(0)}<mo>…</mo>{integer(length - 1)}"
            )
        return piece, ""

    def _vector(self, root: ast.Expr, outer: Indices) -> Markup:
        if isinstance(root, ast.Reference) and root.start is None:
            return self._notation.entry(root.key)
        piece, over = self._own_index(root, outer)
        piece = bracketed(piece)
        markup = f"<msub>{piece.markup}{over}</msub>" if over else piece.markup
        return Markup([markup], ATOM, piece.width + 4, is_tall=piece.is_tall)

    def _extreme(self, call: ast.Call, outer: Indices) -> Markup:
        piece, over = self._own_index(call.args[0], outer)
        piece = bracketed(piece)
        head = f"<munder>{upright(call.function)}{over}</munder>" if over else ""
        return Markup([head + piece.markup], POWER, piece.width + 5, is_tall=True)

    def _call(self, name: str, args: list[Markup]) -> Markup:
        if name == "pow":
            base, exponent = self.operand(args[0], ATOM), self.operand(args[1])
            markup = f"<msup>{base.markup}{exponent.markup}</msup>"
            width = base.width + exponent.width
            return Markup([markup], POWER, width, base.starts_with_digit, base.is_tall)
        if name == "hypot":
            squares = (self._call("pow", [arg, mathml.number(2)]) for arg in args)
            return self._call("sqrt", [self.sum("+", *squares)])
        args = [self.operand(arg) for arg in args]
        width, tall = sum(arg.width + 2 for arg in args), any(arg.is_tall for arg in args)
        inside = COMMA.join(arg.markup for arg in args)
        if name == "sqrt":
            return Markup([f"<msqrt>{inside}</msqrt>"], POWER, width, is_tall=tall)
        if name == "exp" and width <= 16 and not tall and not self._notation.uses("e"):
            return Markup([f"<msup>{upright('e')}{inside}</msup>"], POWER, width)
        if name in _FENCES:
            return Markup([fenced(inside, _FENCES[name], tall)], ATOM, width, is_tall=tall)
        short = _SHORT_NAMES.get(name, name)
        head = upright(name if self._notation.uses(short) else short)
        return Markup([head + fenced(inside, tall=tall)], POWER, width + len(name), is_tall=tall)


def _as_number(piece: Markup) -> Markup:
    """Turn a statement into its indicator, which is 1 where it is true, and otherwise 0."""
    if piece.binding > RELATION:
        return piece
    piece = bracketed(piece)
    return Markup([upright("𝟙") + piece.markup], POWER, piece.width + 1, True, piece.is_tall)
