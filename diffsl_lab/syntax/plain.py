"""Our additions to the language, rewritten in the DiffSL that has none of them.

What plain DiffSL cannot say stays as it is: a condition as an entry of `stop`, `atan2`, the
`min` of a vector, a name that needs its backticks, `x % inf`, and a comparison of infinities.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from diffsl_lab.errors import Span
from diffsl_lab.syntax import ast
from diffsl_lab.syntax.lexer import Token

Edit = tuple[Span, str]

_CONDITION, _SUM, _PRODUCT, _ATOM = range(4)  # How tightly a text binds.
_BINDINGS = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT}
_OPENERS = ("LPAR", "LBRACE", "COMMA", "EQUAL", "COLON", "PLAIN_POSITION")
_CLOSERS = ("RPAR", "RBRACE", "COMMA")
# `mod` repeats its operands, so nested ones would double the text again and again.
_LONGEST_REPEATED = 2000


def edited(text: str, edits: Iterable[Edit], span: Span | None = None) -> str:
    """Return `text`, or a `span` of it, with `edits` made. They must not overlap."""
    done, end = span or (0, len(text))
    pieces: list[str] = []
    for place, replacement in [*sorted(edits, key=lambda edit: edit[0]), (Span(end, end), "")]:
        for piece in filter(None, (text[done : place.start], replacement)):
            would_merge = pieces and (pieces[-1][-1] + piece[0]).isalnum()
            pieces.append(f" {piece}" if would_merge else piece)
        done = place.end
    return "".join(pieces)


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def at(self, binding: int) -> str:
        """Return the text, in brackets unless it binds as tightly as its place needs."""
        return self.text if self.binding >= binding else f"({self.text})"


def in_plain_diffsl(module: ast.Module, tokens: list[Token]) -> str:
    """Return the text of `module`, which has no placeholders, without what it can do without."""
    return _Rewriter(module, tokens).text()


class _Rewriter:
    def __init__(self, module: ast.Module, tokens: list[Token]) -> None:
        self._module, self._source = module, module.source.text
        # A text between one of each of these places needs no brackets.
        pairs = list(pairwise(tokens))
        self._opened = {token.start for before, token in pairs if before.type in _OPENERS}
        self._closed = {token.end for token, after in pairs if after.type in _CLOSERS}
        self._edits: list[tuple[Span, _Text]] = []
        """In the order of the text. That of a node replaces those inside it."""
        names = {name for each in module.definitions for name in _names(each)}
        self._has_own_inf = "inf" in names
        self._infinite = set() if self._has_own_inf else {"inf"}
        self._finite = {"t", "N", "pi"} - names
        self._never_nan = set(self._finite)
        tensors = (each for each in module.definitions if each.indices)
        self._may_be_sparse = {
            name for each in tensors if each.key not in ("in", "u") for name in _names(each)
        }

    def text(self) -> str:
        for definition in self._module.definitions:
            for block in definition.blocks:
                if not isinstance(block.value, ast.Read):
                    self._rewrite(block.value, is_trigger=definition.key == "stop")
            self._classify(definition)
        return self._render(Span(0, len(self._source)))

    def _classify(self, definition: ast.Definition) -> None:
        """Note which names are surely finite, which are never NaN, and which may be infinite."""
        values = [b.value for b in definition.blocks if not isinstance(b.value, ast.Read)]
        if definition.key == "u":
            self._finite.update(_names(definition))
        elif any(map(self._may_be_infinite, values)):
            self._infinite.update(_names(definition))
            return
        if definition.key in ("in", "u") or all(map(self._is_never_nan, values)):
            self._never_nan.update(_names(definition))

    def _may_be_infinite(self, root: ast.Expr) -> bool:
        return any(
            node.key in self._infinite
            if isinstance(node, ast.Reference)
            else isinstance(node, ast.Number) and math.isinf(node.value)
            for node in ast.postorder(root)
        )

    def _is_never_nan(self, root: ast.Expr) -> bool:
        """Tell whether `root` cannot be NaN, short of an overflow."""
        for node in ast.postorder(root):
            match node:
                case ast.Reference() if node.key in self._never_nan:
                    pass
                case ast.Number(value) if math.isfinite(value):
                    pass
                case ast.Negate() | ast.Binary("+" | "-" | "*"):
                    pass
                case _:
                    return False
        return True

    def _is_finite(self, node: ast.Expr) -> bool:
        if isinstance(node, ast.Number):
            return math.isfinite(node.value)
        return isinstance(node, ast.Reference) and node.key in self._finite

    def _rewrite(self, root: ast.Expr, is_trigger: bool) -> None:
        kept = ast.conditions_in(root) if is_trigger else set()
        nodes = list(ast.postorder(root))
        calls = (node for node in nodes if isinstance(node, ast.Call))
        by_sign = {
            arg for call in calls if call.function == "piecewise" for arg in call.args[:-1:2]
        }
        for node in nodes:
            if node in kept and ast.is_condition(node):
                continue
            new = self._by_sign(node) if node in by_sign else self._plain(node)
            if new:
                while self._edits and self._edits[-1][0].start >= node.span.start:
                    self._edits.pop()
                self._edits.append((node.span, new))

    def _by_sign(self, node: ast.Expr) -> _Text | None:
        """Rewrite a condition of `piecewise` as a number that is ≥ 0 where it holds."""
        new = self._plain(node)
        if not new or not ast.is_condition(node):
            return new
        if isinstance(node, ast.Binary) and node.operator in (">=", "<="):
            return _Text(self._excess(node), _SUM)
        return _Text(f"{new.text} - 0.5", _SUM)

    def _plain(self, node: ast.Expr) -> _Text | None:
        match node:
            case ast.Reference("inf", is_quoted=False) if not self._has_own_inf:
                return _Text("1e999")
            case ast.Binary("^", x, y):
                return _Text(f"pow({self._text(x).text}, {self._text(y).text})")
            case ast.Binary("%", a, b) | ast.Call("mod", (a, b)):
                return self._remainder(a, b)
            case ast.Call("hypot", (a, b)):
                return _Text(f"sqrt(pow({self._text(a).text}, 2) + pow({self._text(b).text}, 2))")
            case ast.Not(operand):
                return _Text(f"1 - {self._truth(operand).at(_PRODUCT)}", _SUM)
            case ast.Binary("and", a, b):
                factors = (self._truth(side).at(_PRODUCT) for side in (a, b))
                return _Text(" * ".join(factors), _PRODUCT)
            case ast.Binary("or", a, b):
                return _Text(f"max({self._truth(a).text}, {self._truth(b).text})")
            case ast.Binary(operator) if operator in ast.COMPARISONS:
                return self._comparison(node)
        return None

    def _remainder(self, dividend: ast.Expr, divisor: ast.Expr) -> _Text | None:
        a, b = self._text(dividend), self._text(divisor)
        if self._may_be_infinite(divisor) or len(a.text) + len(b.text) > _LONGEST_REPEATED:
            return None
        references = (node for node in ast.postorder(divisor) if isinstance(node, ast.Reference))
        if any(reference.key in self._may_be_sparse for reference in references):
            b = _Text(f"{b.at(_SUM)} + 0", _SUM)  # It is an error to divide by a structural zero.
        whole = f"floor({a.at(_PRODUCT)} / {b.at(_ATOM)})"
        return _Text(f"{a.at(_SUM)} - {b.at(_PRODUCT)} * {whole}", _SUM)

    def _comparison(self, node: ast.Binary) -> _Text | None:
        sides, excess = (node.left, node.right), self._excess(node)
        if node.operator in ("<", ">"):
            # `min` turns NaN into 1, so that the comparison is false.
            guarded = excess if all(map(self._is_never_nan, sides)) else f"min({excess}, 1)"
            return _Text(f"1 - heaviside({guarded})", _SUM)
        if any(map(self._may_be_infinite, sides)) and not any(map(self._is_finite, sides)):
            return None
        if node.operator in (">=", "<="):
            return _Text(f"heaviside({excess})")
        equal = f"heaviside(-abs({excess}))"
        return _Text(equal) if node.operator == "==" else _Text(f"1 - {equal}", _SUM)

    def _excess(self, node: ast.Binary) -> str:
        """Return the difference that is ≥ 0 where `>=` or `<=` is true, or `<` or `>` false."""
        high, low = (
            (node.right, node.left) if node.operator in ("<=", ">") else (node.left, node.right)
        )
        return f"{self._text(high).at(_SUM)} - {self._text(low).at(_PRODUCT)}"

    def _truth(self, node: ast.Expr) -> _Text:
        text = self._text(node)
        return text if ast.is_condition(node) else _Text(f"1 - heaviside(-abs({text.text}))", _SUM)

    def _text(self, node: ast.Expr) -> _Text:
        for span, new in self._edits_in(node.span):
            if span == node.span:
                return new
        binding = _CONDITION if isinstance(node, ast.Not) else _ATOM
        if isinstance(node, ast.Binary):
            binding = _BINDINGS.get(node.operator, _CONDITION)
        return _Text(self._render(node.span), binding)

    def _edits_in(self, span: Span) -> list[tuple[Span, _Text]]:
        first = len(self._edits)
        while first and self._edits[first - 1][0].start >= span.start:
            first -= 1
        return [edit for edit in self._edits[first:] if edit[0].end <= span.end]

    def _render(self, span: Span) -> str:
        edits = [
            (at, new.text if at.start in self._opened and at.end in self._closed else new.at(_ATOM))
            for at, new in self._edits_in(span)
        ]
        return edited(self._source, edits, span)


def _names(definition: ast.Definition) -> list[str]:
    return [definition.key, *(block.label.key for block in definition.blocks if block.label)]
