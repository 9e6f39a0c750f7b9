"""The grammar, and the AST node that each of its rules builds.

An LALR parser keeps its own stack and the nodes are built as it reduces, so nothing recurses.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from diffsl_lab.errors import Span
from diffsl_lab.limits import MAX_INTEGER
from diffsl_lab.syntax import ast, names, number_lists
from diffsl_lab.syntax.lalr import Parser
from diffsl_lab.syntax.lexer import EXTENT, Token, tokenize
from diffsl_lab.syntax.source import Mistake

GRAMMAR = r"""
start:       input_list definitions | definitions
input_list:  IN "=" "[" (NAME ("," NAME)* ","?)? "]"
definitions: definition*
definition:  name "{" blocks ","? "}"
           | name "{" NUMBER_LIST "}"                   -> number_list
blocks:      block | blocks "," block

block:       value | position value
value:       either | NAME "=" either | NAME "(" STRING ")"
position:    POSITION extent ("," extent)* ")" ":" | PLAIN_POSITION -> plain_position
extent:      literal | literal (":" | DOTS) literal

?either:     both | either OR both                      -> binary
?both:       truth | both AND truth                     -> binary
?truth:      sum
           | sum COMPARISON sum                         -> binary
           | NOT truth                                  -> inverted
?sum:        product | sum ("+" | "-") product          -> binary
?product:    factor | product ("*" | "/" | "%") factor  -> binary
?factor:     atom
           | atom POWER factor                          -> binary
           | ("+" | "-") factor                         -> signed
?atom:       literal
           | "(" either ")"                             -> bracketed
           | "(" sum HYPOT sum ")"                      -> infix_call
           | NAME "(" (either ("," either)*)? ")"       -> call
           | name                                       -> reference
           | name "[" either ((":" | DOTS) either)? "]" -> indexed
literal:     NUMBER | PLACEHOLDER
?name:       NAME | SUBSCRIPTED

%declare NAME SUBSCRIPTED NUMBER PLACEHOLDER STRING IN POSITION PLAIN_POSITION DOTS
%declare POWER COMPARISON AND OR NOT HYPOT NUMBER_LIST
"""


_SPELLINGS = {"**": "^", "inner product": "*"}
_INDEX_HINT = (
    "`[ ]` takes whole numbers, the mode `N` and `{{placeholders}}`; for every entry write `x_i`, "
    "and for a run of entries `x_i[1:4]`"
)

Fill = Callable[[Token], ast.Number | ast.Array]


@dataclass(slots=True, eq=False)
class Placeholder(Token):
    """A placeholder's token, with the way to the node that it stands for."""

    fill: Fill


class _Bracketed(NamedTuple):
    """Brackets and unary plus leave no node, but count towards the span of what holds them."""

    node: ast.Expr
    span: Span


def _node(operand: ast.Expr | _Bracketed) -> ast.Expr:
    return operand.node if isinstance(operand, _Bracketed) else operand


def _identifier(token: Token) -> ast.Identifier:
    name, _, is_quoted = names.split(token.text)
    return ast.Identifier(name, token.span, is_quoted)


class _Builder:
    """One method for each rule. It keeps no state, so threads can share it."""

    def start(self, parts: list[Any]) -> tuple[ast.InputList | None, tuple[ast.Definition, ...]]:
        return parts[0] if len(parts) == 2 else None, parts[-1]

    def input_list(self, tokens: list[Token]) -> ast.InputList:
        listed = tuple(map(_identifier, tokens[3:-1:2]))
        return ast.InputList(listed, Span(tokens[0].start, tokens[-1].end))

    def definitions(self, parts: list[ast.Definition]) -> tuple[ast.Definition, ...]:
        return tuple(parts)

    def definition(self, parts: list[Any]) -> ast.Definition:
        header = parts[0]
        name, indices, is_quoted = names.split(header.text)
        span = Span(header.start, parts[-1].end)
        return ast.Definition(name, indices, tuple(parts[2]), header.span, span, is_quoted)

    def number_list(self, parts: list[Token]) -> ast.NumberList:
        header, _, listed, closing = parts
        name, indices, is_quoted = names.split(header.text)
        span = Span(header.start, closing.end)
        plain = ast.Definition(name, indices, (), header.span, span, is_quoted)
        return ast.NumberList(plain, *number_lists.read(listed.text), partial(_blocks_of, listed))

    def blocks(self, parts: list[Any]) -> list[Any]:
        if len(parts) == 1:
            return parts
        blocks: list[ast.Block] = parts[0]
        blocks.append(parts[2])
        return blocks

    def block(self, parts: list[Any]) -> ast.Block:
        block: ast.Block = parts[-1]
        if len(parts) == 2:
            block.position, start = parts[0]
            block.span = Span(start, block.span.end)
        return block

    def value(self, parts: list[Any]) -> ast.Block:
        first, last = parts[0], parts[-1]
        if len(parts) == 1:
            return ast.Block(None, None, _node(last), last.span)
        span = Span(first.start, last.span.end)
        if len(parts) == 3:
            return ast.Block(None, _identifier(first), _node(last), span)
        if first.text != "read":
            raise Mistake(first.span, f"`{first.text}` does not take a file", "use `read`")
        return ast.Block(None, None, ast.Read(parts[2].text[1:-1], span), span)

    def position(self, parts: list[Any]) -> tuple[tuple[ast.Extent, ...], int]:
        return tuple(parts[1:-2:2]), parts[0].start

    def plain_position(self, parts: list[Token]) -> tuple[tuple[ast.Extent, ...], int]:
        offset = parts[0].start
        extents = []
        for match in EXTENT.finditer(parts[0].text):
            first, separator, last = match.groups("")
            start, span = int(first), Span(offset + match.start(), offset + match.end())
            extents.append(ast.Extent(start, int(last or start + 1), separator, span))
        return tuple(extents), offset

    def extent(self, parts: list[Any]) -> ast.Extent:
        first, last = parts[0], parts[-1]
        start = _coordinate(first)
        if len(parts) == 1:
            return ast.Extent(start, start + 1, "", first.span)
        span = Span(first.span.start, last.span.end)
        return ast.Extent(start, _coordinate(last), parts[1].text, span)

    def binary(self, parts: list[Any]) -> ast.Binary:
        left, operator, right = parts
        span = Span(left.span.start, right.span.end)
        return ast.Binary(
            _SPELLINGS.get(operator.text, operator.text), _node(left), _node(right), span
        )

    def signed(self, parts: list[Any]) -> ast.Negate | _Bracketed:
        sign, operand = parts
        span = Span(sign.start, operand.span.end)
        return (ast.Negate if sign.text == "-" else _Bracketed)(_node(operand), span)

    def inverted(self, parts: list[Any]) -> ast.Not:
        return ast.Not(_node(parts[1]), Span(parts[0].start, parts[1].span.end))

    def bracketed(self, parts: list[Any]) -> _Bracketed:
        return _Bracketed(_node(parts[1]), Span(parts[0].start, parts[2].end))

    def call(self, parts: list[Any]) -> ast.Call:
        span = Span(parts[0].start, parts[-1].end)
        return ast.Call(parts[0].text, tuple(map(_node, parts[2:-1:2])), span)

    def infix_call(self, parts: list[Any]) -> ast.Call:
        span = Span(parts[0].start, parts[-1].end)
        return ast.Call(parts[2].text, (_node(parts[1]), _node(parts[3])), span)

    def reference(self, parts: list[Token]) -> ast.Reference:
        name, indices, is_quoted = names.split(parts[0].text)
        return ast.Reference(name, indices, None, None, parts[0].span, is_quoted)

    def indexed(self, parts: list[Any]) -> ast.Reference:
        name, indices, is_quoted = names.split(parts[0].text)
        start = _index(_node(parts[2]))
        stop = _index(_node(parts[4])) if len(parts) == 6 else None
        span = Span(parts[0].start, parts[-1].end)
        return ast.Reference(name, indices, start, stop, span, is_quoted)

    def literal(self, parts: list[Token]) -> ast.Number | ast.Array:
        token = parts[0]
        if isinstance(token, Placeholder):
            return token.fill(token)
        return ast.Number(float(token.text), Span(token.start, token.end))


def _blocks_of(listed: Token) -> tuple[ast.Block, ...]:
    """Parse a list of numbers block by block, as the body of a definition `x{...}` in its place."""
    tokens = tokenize(f"x{{{listed.text}}}")
    for token in tokens:
        token.start += listed.start - 2
        token.end += listed.start - 2
    blocks: tuple[ast.Block, ...] = PARSER.parse(tokens, 0)[1][0].blocks
    return blocks


def _whole(node: ast.Number | ast.Array, place: str) -> int:
    if isinstance(node, ast.Array):
        raise Mistake(node.span, f"{place} takes whole numbers, but this is an array")
    if abs(node.value) > MAX_INTEGER:
        hint = f"the limit is {MAX_INTEGER:,}"
        raise Mistake(node.span, f"this number is too large for {place}", hint)
    if node.value != int(node.value):
        raise Mistake(node.span, f"{place} takes whole numbers, but this is {node.value}")
    return int(node.value)


def _coordinate(node: ast.Number | ast.Array) -> int:
    value = _whole(node, "a position")
    if value < 0:
        raise Mistake(node.span, f"positions count from 0, but this is {value}")
    return value


def _index(root: ast.Expr) -> ast.Expr:
    """Check that `root` is arithmetic on whole numbers and `N`, and make its numbers `int`."""
    for node in ast.postorder(root):
        if isinstance(node, ast.Number | ast.Array):
            whole = _whole(node, "`[ ]`")
            assert isinstance(node, ast.Number)
            node.value = whole
        elif isinstance(node, ast.Call):
            raise Mistake(
                node.span, f"`{node.function}` cannot be called inside `[ ]`", _INDEX_HINT
            )
        elif isinstance(node, ast.Reference) and (node.key != "N" or node.indices or node.start):
            raise Mistake(node.span, f"`{node.key}` cannot be used inside `[ ]`", _INDEX_HINT)
        elif ast.is_condition(node) or (isinstance(node, ast.Binary) and node.operator == "^"):
            raise Mistake(node.span, "the operators inside `[ ]` are `+ - * / %`", _INDEX_HINT)
    return root


PARSER = Parser(GRAMMAR, _Builder())
