"""A model whose names are resolved and whose shapes are known.

Within a block, indices are numbered as *axes*: the header's first, then the summed ones. An index
of length 1 is no axis at all, which is how it broadcasts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.support import EVERYWHERE, Axes, Pattern, Support
from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.errors import Diagnostic, Span
from diffsl_lab.syntax import ast

SPECIAL_NAMES = {
    "in": "the inputs",
    "u": "the states",
    "dudt": "the names of the states' derivatives",
    "M": "the mass matrix times `dudt`",
    "F": "the right-hand side",
    "out": "the outputs",
    "stop": "the event functions",
    "reset": "the state after an event",
}

Files = dict[tuple[str, tuple[int, ...]], tuple[IntArray, FloatArray]]
"""What `read` found, by path and shape. A copy of a model must not depend on the files' fate."""


class View(NamedTuple):
    """A window on a tensor: its axis n runs from `start[n]` along `axes[n]`, or stays there."""

    tensor: Tensor
    start: tuple[int, ...]
    axes: tuple[int | None, ...]


class KnotTable(NamedTuple):
    """The points of an `interp1d`."""

    knots: Tensor
    values: Tensor


class Node(NamedTuple):
    """One distinct subexpression. `args` holds the positions of earlier nodes of its block.

    `op` is an operator, a function's name, `number`, `view`, `neg`, `sum` (over the axes that its
    argument has and it lacks), or `choose` (`args[2]` where `args[1]` has an entry that equals
    `args[0]`, the mode, and otherwise 0). `graph` adds `place` and `signed`.
    `expansions` adds `negative`, `where`, `gap`, `quotient`, `remainder` and `unwrapped`, and
    `vectors` adds `hat`: `kernels/operations.py` says what each computes.
    """

    op: str
    args: tuple[int, ...]
    axes: Axes
    depends: Depends
    data: float | View | KnotTable | None
    span: Span


class Kink(NamedTuple):
    """A `node` that depends on time alone, and changes sign where the node `call` bends.

    Old pickles need this name. Elsewhere, as in `has_kink`, a kink is a bend with the states.
    """

    node: int
    call: int
    table: KnotTable | None = None
    """For an `interp1d`, `node` is instead a place in this table, and is whole at each bend."""


@dataclass(slots=True, eq=False)
class CheckedBlock:
    """An expression, whose last node is its value, and the box that it is painted on.

    The tensor's axis n runs from `start[n]` along `axes[n]`; a diagonal block repeats one axis.
    """

    syntax: ast.Block
    nodes: list[Node]
    lengths: dict[int, int]
    start: tuple[int, ...]
    shape: tuple[int, ...]
    axes: tuple[int | None, ...]
    kinks: Sequence[Kink] = ()
    is_directed: bool = False
    """In `triggers`: whether this block is the margin of a condition."""
    supports: list[Pattern] = field(default_factory=list)
    """The pattern of each node."""
    painted: Support = EVERYWHERE
    """The part of the box that this block decides."""
    literal: float | None = field(init=False)
    """The value, if the whole expression is a number."""
    is_zero: bool = field(init=False)
    """Whether it is a bare 0, which writes no entries."""
    own_axes: Axes = field(init=False)
    """The axes that are not summed."""
    size: int = field(init=False)

    def __post_init__(self) -> None:
        data = self.nodes[-1].data
        self.literal = data if isinstance(data, float) else None
        self.is_zero = self.literal == 0 and isinstance(self.syntax.value, ast.Number)
        self.own_axes, self.size = (), 1
        if self.lengths:
            self.own_axes = tuple(sorted({axis for axis in self.axes if axis is not None}))
            self.size = prod(self.lengths[axis] for axis in self.own_axes)


@dataclass(slots=True, eq=False)
class Tensor:
    """A definition, or something that reads like one: `t`, `N`, a file, an array from Python."""

    name: str
    span: Span
    shape: tuple[int, ...] = ()
    depends: Depends = Depends.NOTHING
    blocks: list[CheckedBlock] = field(default_factory=list)
    uses: dict[Tensor, Span] = field(default_factory=dict)
    """The tensors that it reads, and where it first does."""
    initial: Tensor | None = None
    """For inputs, `u` and `dudt`, whose values come from outside: what the text says."""
    jump: None = None
    """Unused, but old pickles set it."""
    has_kink: bool = False
    """Whether its derivative by a state may jump."""
    mode_errors: dict[int, Diagnostic] = field(default_factory=dict)
    """What is wrong at each value of `N` that takes one of its indices out of range."""
    keys: IntArray | None = None
    """The pattern, as sorted row-major positions; None if it is dense."""
    literal_keys: IntArray | None = None
    literal_values: FloatArray | None = None
    """The entries that are plain numbers, at `literal_keys` (None: everywhere)."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def formulas(self) -> Sequence[CheckedBlock]:
        """The blocks, but for any that are known to be plain numbers without labels."""
        return self.blocks

    @property
    def entries(self) -> int:
        return self.size if self.keys is None else len(self.keys)

    def upstream(self) -> list[Tensor]:
        """Return this tensor and all that it is computed from."""
        found = {self: None}
        pending = [self]
        while pending:
            fresh = [used for used in pending.pop().uses if used not in found]
            found.update(dict.fromkeys(fresh))
            pending.extend(fresh)
        return list(found)


class Symbol(NamedTuple):
    """What a name stands for: a whole tensor or, for a label, a box in one."""

    tensor: Tensor
    start: tuple[int, ...]
    shape: tuple[int, ...]
    span: Span
    is_label: bool = False

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(eq=False)
class CheckedModel:
    module: ast.Module
    modes: tuple[int, ...]
    """The values of `N` for which indices have been worked out."""
    time: Tensor
    mode: Tensor
    files: Files
    tensors: list[Tensor] = field(default_factory=list)
    """Every tensor, unnamed ones included, each after those that it uses."""
    defined: dict[str, Symbol] = field(default_factory=dict)
    """By the `key` of each name in the text."""
    symbols: dict[str, Symbol] = field(default_factory=dict)
    """The same, by the names that Python uses. Where a quoted name is that of a special tensor,
    the latter is found as, say, "F (special)"."""
    inputs: list[Tensor] = field(default_factory=list)
    """In the order of the parameter vector."""
    warnings: list[Diagnostic] = field(default_factory=list)
    indexes_by_mode: bool = False
    triggers: Tensor | None = None
    """`stop` as the solver watches it: an entry that is a condition is ≥ 0 where that is true."""
    directed: Mask = field(default_factory=lambda: np.zeros(0, bool))
    """Which of `triggers` fire only on going from below 0 to 0 or above."""

    def special(self, name: str) -> Tensor | None:
        """Return the tensor called `name`; a label of that name does not count."""
        symbol = self.defined.get(name)
        return None if symbol is None or symbol.is_label else symbol.tensor


class Rejected(Exception):
    """A fault in the model. Without a message, it follows from one already reported."""

    def __init__(self, span: Span, message: str = "", hint: str = "") -> None:
        super().__init__(message)
        self.span, self.message, self.hint = span, message, hint
