"""The abstract syntax tree.

Nodes compare by identity, and nothing recurses on them: a sum of 100,000 terms is a tree that
deep. Brackets and unary plus leave no node.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.errors import Diagnostic, Span
from diffsl_lab.syntax import names
from diffsl_lab.syntax.source import Source

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class _Named:
    """`name` is without its backticks, as Python knows it."""

    __slots__ = ()
    name: str
    is_quoted: bool

    @property
    def key(self) -> str:
        """What the name is looked up by: it tells a quoted `F` from the right-hand side."""
        return names.key(self.name, self.is_quoted)

    @property
    def written(self) -> str:
        return names.in_backticks(self.name) if self.is_quoted else self.name


@dataclass(slots=True, eq=False)
class Number:
    """A literal, or a placeholder that stands for a number. An `int` inside `[ ]`."""

    value: float
    span: Span


@dataclass(slots=True, eq=False)
class Array:
    """A placeholder that stands for an array with at least one axis.

    `coords[axis, entry]` is None if it is dense. Entries are distinct and in row-major order.
    """

    shape: tuple[int, ...]
    coords: IntArray | None = field(repr=False)
    values: FloatArray = field(repr=False)
    span: Span


@dataclass(slots=True, eq=False)
class Reference(_Named):
    """`name_indices[start:stop]`. The mode inside `[ ]` is a reference to `N`."""

    name: str
    indices: str
    start: Expr | None
    stop: Expr | None
    span: Span
    is_quoted: bool = False


@dataclass(slots=True, eq=False)
class Negate:
    operand: Expr = field(repr=False)
    span: Span


@dataclass(slots=True, eq=False)
class Not:
    operand: Expr = field(repr=False)
    span: Span


@dataclass(slots=True, eq=False)
class Binary:
    """`operator` is one of `+ - * / % ^`, a comparison, `and` or `or`. `**` is read as `^`."""

    operator: str
    left: Expr = field(repr=False)
    right: Expr = field(repr=False)
    span: Span


@dataclass(slots=True, eq=False)
class Call:
    function: str
    args: tuple[Expr, ...] = field(repr=False)
    span: Span


Expr = Number | Array | Reference | Negate | Not | Binary | Call


@dataclass(slots=True, eq=False)
class Read:
    """`read('path')`."""

    path: str
    span: Span


@dataclass(slots=True, eq=False)
class Extent:
    """One axis of a position. `separator` is `:`, `..`, or empty for `a`, which is `a:a+1`."""

    start: int
    stop: int
    separator: str
    span: Span


@dataclass(slots=True, eq=False)
class Identifier(_Named):
    name: str
    span: Span
    is_quoted: bool = False


@dataclass(slots=True, eq=False)
class Block:
    position: tuple[Extent, ...] | None
    label: Identifier | None
    value: Expr | Read
    span: Span


@dataclass(slots=True, eq=False)
class Definition(_Named):
    """`name_indices { blocks }`. `header` is the span of `name_indices`."""

    name: str
    indices: str
    blocks: tuple[Block, ...]
    header: Span
    span: Span
    is_quoted: bool = False

    @property
    def formulas(self) -> tuple[Block, ...]:
        """The blocks, but for any that are known to be plain numbers without labels."""
        return self.blocks


class NumberList(Definition):
    """A definition that lists many plain numbers. Its `blocks` are parsed only on demand.

    `starts[axis, block]` and `lengths` are the positions, and `values[block]` the numbers.
    """

    def __init__(
        self,
        head: Definition,
        starts: IntArray,
        lengths: IntArray,
        values: FloatArray,
        parse: Callable[[], tuple[Block, ...]],
    ) -> None:
        super().__init__(head.name, head.indices, (), head.header, head.span, head.is_quoted)
        del self.blocks
        self.starts, self.lengths, self.values, self._parse = starts, lengths, values, parse

    @cached_property
    def blocks(self) -> tuple[Block, ...]:  # type: ignore[override]
        return self._parse()

    @property
    def formulas(self) -> tuple[Block, ...]:
        return ()


@dataclass(slots=True, eq=False)
class InputList:
    """`in = [a, b]`."""

    names: tuple[Identifier, ...]
    span: Span


@dataclass(slots=True, eq=False)
class Module:
    """A whole model.

    `data` holds copies of the values that its placeholders used: parsing `source.text` with them
    gives this module again.
    """

    inputs: InputList | None
    definitions: tuple[Definition, ...]
    source: Source = field(repr=False)
    warnings: tuple[Diagnostic, ...] = ()
    data: dict[str, Any] = field(default_factory=dict, repr=False)
    unread: frozenset[str] = field(default=frozenset(), repr=False)
    """If a syntax error cut the module short, the names that the rest of the text may define."""


def operands(node: Expr) -> tuple[Expr, ...]:
    """Return the direct subexpressions of `node`. What stands inside `[ ]` is not among them."""
    if isinstance(node, Binary):
        return node.left, node.right
    if isinstance(node, Call):
        return node.args
    if isinstance(node, Negate | Not):
        return (node.operand,)
    return ()


def literal_value(node: Expr | Read) -> float | None:
    """Return the number that `node` is, sign included, if it is one."""
    if isinstance(node, Number):
        return float(node.value)
    if isinstance(node, Negate) and isinstance(node.operand, Number):
        return -float(node.operand.value)
    return None


def is_condition(node: Expr | Read) -> bool:
    """Tell whether `node` is a comparison, or is made with `and`, `or` or `not`."""
    if isinstance(node, Binary):
        return node.operator in (*COMPARISONS, "and", "or")
    return isinstance(node, Not)


def conditions_in(root: Expr) -> set[Expr]:
    """Return `root`, and all that `and`, `or` and `not` join to make it."""
    found, pending = set(), [root]
    while pending:
        found.add(node := pending.pop())
        if isinstance(node, Not) or (isinstance(node, Binary) and node.operator in ("and", "or")):
            pending.extend(operands(node))
    return found


def is_reduction(node: Expr) -> bool:
    """Tell `min(x_i)` and `max(x_i)`, whose index is their own."""
    return isinstance(node, Call) and node.function in ("min", "max") and len(node.args) == 1


def elementwise_operands(node: Expr) -> tuple[Expr, ...]:
    """Return the operands that share the indices of `node`: not vectors with their own."""
    if isinstance(node, Call) and node.function == "interp1d":
        return node.args[2:]
    return () if is_reduction(node) else operands(node)


def postorder(root: Expr) -> Iterator[Expr]:
    """Yield every subexpression of `root` after its operands, left to right."""
    found, pending = [], [root]
    while pending:
        node = pending.pop()
        found.append(node)
        pending.extend(operands(node))
    return reversed(found)
