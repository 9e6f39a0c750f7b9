"""The distinct subexpressions of one block, each with its axes and dependencies."""

from __future__ import annotations

from collections.abc import Hashable
from math import prod

from diffsl_lab.analysis.breakpoints import BENDS, is_kink
from diffsl_lab.analysis.checked import CheckedBlock, Kink, KnotTable, Node, Rejected, Tensor, View
from diffsl_lab.analysis.dependencies import Depends, combine, is_switch
from diffsl_lab.analysis.scope import Scope
from diffsl_lab.analysis.support import Axes
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.errors import Span
from diffsl_lab.syntax import ast


class Graph:
    """The nodes of a block of `owner`, whose header has the indices `header`.

    A method that adds a node returns its position in `nodes`, or that of an equal one.
    """

    def __init__(self, scope: Scope, owner: Tensor, header: str) -> None:
        self.scope, self.owner, self.header = scope, owner, header
        self.nodes: list[Node] = []
        self.kinks: list[Kink] = []
        self.lengths: dict[int, int] = {}
        """The length of each axis."""
        self.axes = {index: axis for axis, index in enumerate(header)}
        """The axis of each index."""
        self.positions: dict[Hashable, int] = {}
        """Where each node is, by what it computes."""
        self._length_set_by: dict[int, str] = {}

    def add(
        self,
        op: str,
        args: tuple[int, ...],
        span: Span,
        data: float | View | KnotTable | None = None,
    ) -> int:
        key = (op, args, data.hex() if isinstance(data, float) else data)  # 0.0 is not -0.0.
        nodes = self.nodes
        position = self.positions.setdefault(key, len(nodes))
        if position == len(nodes):
            if isinstance(data, View):
                depends = data.tensor.depends
            else:
                form = "square" if self._may_be_even_power(op, args) else op
                depends = combine(form, tuple([nodes[arg].depends for arg in args]))
            axes = self._axes_of(args, data) if self.lengths else ()
            nodes.append(Node(op, args, axes, depends, data, span))
        return position

    def _axes_of(self, args: tuple[int, ...], data: object) -> Axes:
        if isinstance(data, View):
            return tuple(sorted({axis for axis in data.axes if axis is not None}))
        return tuple(sorted({axis for arg in args for axis in self.nodes[arg].axes}))

    def _may_be_even_power(self, op: str, args: tuple[int, ...]) -> bool:
        if op == "pow":
            exponent = self.nodes[args[1]].data
            return not isinstance(exponent, float) or exponent % 2 == 0
        return op == "*" and args[0] == args[1]

    def number(self, value: float, span: Span) -> int:
        return self.add("number", (), span, float(value))

    def view(self, view: View, span: Span) -> int:
        self.owner.uses.setdefault(view.tensor, span)
        return self.add("view", (), span, view)

    def call(
        self, op: str, args: tuple[int, ...], span: Span, table: KnotTable | None = None
    ) -> int:
        """Add a call, in a form that shows the solver where it jumps or bends."""
        add, operands = self.add, [self.nodes[arg] for arg in args]
        self.owner.has_kink |= is_kink(op, operands)
        depends = combine("+", tuple(operand.depends for operand in operands))
        if not is_switch(depends):
            return add(op, args, span, table)
        if op == "sign":  # heaviside(x) - heaviside(-x), unless x is NaN.
            sides = (args, (add("neg", args, span),))
            held = add("-", tuple(add("heaviside", side, span) for side in sides), span)
            return add("signed", (held, *args), span)
        if op == "ceil":  # 0 - floor(-x)
            below = add("floor", (add("neg", args, span),), span)
            return add("-", (self.number(0, span), below), span)
        if op not in BENDS or depends & Depends.MOVING:
            return add(op, args, span, table)
        # A bend in time. Both sides agree there, so nothing is held, but a step ends on it: then a
        # pulse with sloping sides is not missed.
        if table:
            condition = add("place", args, span, table)
        else:
            condition = args[0] if op == "abs" else add("-", args, span)
        call = add(op, args, span, table)
        self.kinks.append(Kink(condition, call, table))
        return call

    def sum(self, term: int, kept: Axes, span: Span) -> int:
        """Add the sum of `term` over all its axes but `kept`."""
        if kept == self.nodes[term].axes:
            return term
        depends = self.nodes[term].depends
        if depends & Depends.MOVING:
            depends |= Depends.SUMMED | Depends.MIXED if kept else Depends.SUMMED
        self.nodes.append(Node("sum", (term,), kept, depends, None, span))
        return len(self.nodes) - 1

    def axis(self, index: str, length: int, name: str, span: Span) -> int | None:
        """Return the axis of `index`, which has `length` in `name`. Length 1 needs none."""
        if length == 1:
            return None
        axis = self.axes.setdefault(index, len(self.axes))
        other = self._length_set_by.setdefault(axis, name)
        if (known := self.lengths.setdefault(axis, length)) != length:
            raise Rejected(
                span,
                f"index `{index}` has length {known} in `{other}` but length {length} in `{name}`",
                "an index has one length in a block; a slice such as "
                f"`[0:{min(known, length)}]` takes part of a vector",
            )
        return axis

    def new_axis(self, length: int, span: Span) -> int | None:
        """Return an axis that no index of the text names."""
        return self.axis(f"axis {len(self.axes)}", length, self.owner.name, span)

    def constant(
        self, shape: tuple[int, ...], keys: IntArray | None, values: FloatArray, span: Span
    ) -> Tensor:
        """Give the model an unnamed tensor, with `values` at `keys`."""
        keys = None if len(values) == prod(shape) else keys
        tensor = Tensor(
            self.owner.name, span, shape, keys=keys, literal_keys=keys, literal_values=values
        )
        self.scope.model.tensors.append(tensor)
        return tensor

    def finish(self, value: int) -> None:
        """Make `value` the last node, as that of a block is. It may be among the earlier ones."""
        if value != len(self.nodes) - 1:
            self.nodes.append(self.nodes[value])

    def as_vector(self, syntax: ast.Expr) -> Tensor:
        """Give the model the owner, as a vector whose one block is this graph."""
        tensor, value = self.owner, self.nodes[-1]
        tensor.shape, tensor.depends = (prod(self.lengths[a] for a in value.axes),), value.depends
        whole, axes = ast.Block(None, None, syntax, syntax.span), value.axes or (None,)
        tensor.blocks = [
            CheckedBlock(whole, self.nodes, self.lengths, (0,), tensor.shape, axes, self.kinks)
        ]
        self.scope.model.tensors.append(tensor)
        return tensor
