"""From one block's syntax to its distinct subexpressions, with their axes and dependencies."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import prod

import numpy as np

from diffsl_lab.analysis import breakpoints, expansions
from diffsl_lab.analysis.checked import (
    CheckedBlock,
    Kink,
    KnotTable,
    Node,
    Rejected,
    Symbol,
    Tensor,
    View,
)
from diffsl_lab.analysis.dependencies import Depends, combine
from diffsl_lab.analysis.functions import check_call
from diffsl_lab.analysis.indexing import select
from diffsl_lab.analysis.scope import Scope
from diffsl_lab.analysis.support import Axes, FloatArray, IntArray, check_entries, ravel
from diffsl_lab.analysis.tables import with_ends_repeated
from diffsl_lab.analysis.traps import warn_of_sum
from diffsl_lab.errors import Span
from diffsl_lab.limits import MAX_BLOCK_ERRORS, MAX_POSITIONS, MAX_TABLE_NESTING
from diffsl_lab.syntax import ast, names
from diffsl_lab.syntax.frostt import read_frostt

# Stands for the node of a subexpression that has a fault.
_FAULTY = -1
_LONG_TABLE = 256


def literal_value(value: ast.Expr | ast.Read) -> float | None:
    """Return the number that `value` is, sign included, if it is one."""
    if isinstance(value, ast.Number):
        return float(value.value)
    if isinstance(value, ast.Negate) and isinstance(value.operand, ast.Number):
        return -float(value.operand.value)
    return None


def describe_shape(shape: Sequence[int]) -> str:
    if len(shape) < 2:
        return f"a vector of length {shape[0]}" if shape else "a scalar"
    return f"a {' x '.join(map(str, shape))} {'matrix' if len(shape) == 2 else 'tensor'}"


def with_indices(name: str, rank: int) -> str:
    return f"`{name}_{'ijklmnopqrs'[:rank]}`" if rank else f"`{name}`"


class Expression:
    """Checks one block of `owner`, whose header has `indices`."""

    def __init__(
        self, scope: Scope, owner: Tensor, indices: str, depth: int = 0, is_diagonal: bool = False
    ) -> None:
        self.nodes: list[Node] = []
        self.lengths: dict[int, int] = {}
        self.kinks: list[Kink] = []
        self._scope, self._owner, self._header, self._depth = scope, owner, indices, depth
        self._is_diagonal = is_diagonal
        self._axes = {index: axis for axis, index in enumerate(indices)}
        self._length_set_by: dict[int, str] = {}
        self._known: dict[Hashable, int] = {}
        self._faults: dict[str, Rejected] = {}
        self._margins: set[ast.Expr] = set()

    def check(self, root: ast.Expr) -> None:
        """Add the nodes of `root`, then the sum over its indices that are not in the header."""
        value = self._add_all(root)
        if not self.nodes[value].axes:
            return self._finish(value)
        kept = tuple(axis for axis in self.nodes[value].axes if axis < len(self._header))
        indices = list(self._axes)
        summed = {a: (indices[a], self.lengths[a]) for a in self.nodes[value].axes if a not in kept}
        if summed:
            warn_of_sum(self.nodes, value, summed, self._scope)
        return self._finish(self._sum(value, kept, root.span))

    def check_trigger(self, root: ast.Expr) -> bool:
        """Add what the solver watches for a condition in `stop`. Tell if it has a direction."""
        self._margins = ast.conditions_in(root)
        is_directed = True
        if isinstance(root, ast.Binary) and root.operator in ast.COMPARISONS:
            sides = self._add_all(root.left), self._add_all(root.right)
            if is_directed := not expansions.is_crossing(self, root.operator, sides):
                value = expansions.margin(self, root.operator, sides, root.span)
            else:
                value = self.add("-", sides, root.span)
        else:
            value = self._add_all(root)
        if summed := [axis for axis in self.nodes[value].axes if axis >= len(self._header)]:
            index = list(self._axes)[summed[0]]
            raise Rejected(
                root.span,
                f"this condition would be summed over `{index}`, which the header of `stop` lacks",
                f"for an event each, write `stop_{index}`; to compare a sum, name it first",
            )
        self._finish(value)
        return is_directed

    def _finish(self, value: int) -> None:
        """Make `value` the last node, which an expansion may have found among the earlier ones."""
        if value != len(self.nodes) - 1:
            self.nodes.append(self.nodes[value])

    def _add_all(self, root: ast.Expr) -> int:
        order, pending = [], [root]
        while pending:
            operands = _elementwise_operands(node := pending.pop())
            order.append((node, len(operands)))
            pending += operands
        stack: list[int] = []
        for node, count in reversed(order):
            first = len(stack) - count
            stack[first:] = [self._node_or_fault(node, tuple(stack[first:]))]
        if stack[0] == _FAULTY:
            for fault in sorted(self._faults.values(), key=lambda f: f.span)[:MAX_BLOCK_ERRORS]:
                self._scope.report(fault)
            raise Rejected(root.span)
        value = self.nodes[stack[0]]
        if value.axes and prod(self.lengths[axis] for axis in value.axes) > MAX_POSITIONS:
            raise Rejected(root.span, f"this block of `{self._owner.name}` is too large")
        return stack[0]

    def read(self, read: ast.Read, shape: tuple[int, ...]) -> None:
        files = self._scope.model.files
        if (read.path, shape) not in files:
            try:
                files[read.path, shape] = read_frostt(read.path, shape)
            except ValueError as error:
                raise Rejected(read.span, str(error)) from None
        if not files[read.path, shape][1].size:
            message = f"`{read.path}` holds no entries, so this block is all zeros"
            self._scope.warn(read.span, message, "was the file written in full?")
        self._array(ast.Array(shape, *files[read.path, shape], read.span))

    def _node_or_fault(self, node: ast.Expr, args: tuple[int, ...]) -> int:
        try:
            if isinstance(node, ast.Call):
                self._check_call(node)
            if _FAULTY not in args:
                value = self._node(node, args)
                if node in self._margins and not ast.is_condition(node):
                    return expansions.step_margin(self, value, node.span)
                return value
            if isinstance(node, ast.Call) and node.function == "interp1d":
                self._table(node)
        except Rejected as fault:
            self._faults.setdefault(fault.message, fault)
        return _FAULTY

    def _check_call(self, call: ast.Call) -> None:
        key = names.key_of(call.function)
        symbol = self._scope.model.defined.get(key)
        is_state = symbol is not None and Depends.STATE in symbol.tensor.depends
        check_call(call, key in self._scope.declared, is_state)

    def _node(self, node: ast.Expr, args: tuple[int, ...]) -> int:
        if isinstance(node, ast.Reference):
            return self._reference(node)
        if not args and (value := literal_value(node)) is not None:
            return self.number(value, node.span)
        if ast.is_condition(node):
            return self._condition(node, args)
        if isinstance(node, ast.Binary):
            if node.operator == "%":
                return expansions.remainder(self, args[0], args[1], node.span)
            if node.operator == "^":
                return self.function("pow", args, node.span)
            if node.operator == "/" and (
                sign := expansions.sign_in_quotient(self, args[0], args[1], node.span)
            ):
                return sign
            return self.add(node.operator, args, node.span)
        if isinstance(node, ast.Array):
            return self._array(node)
        if isinstance(node, ast.Call):
            return self._call(node, args)
        return self.add("neg", args, node.span)

    def _condition(self, node: ast.Expr, args: tuple[int, ...]) -> int:
        self._scope.has_conditions = True
        operator, span = node.operator if isinstance(node, ast.Binary) else "not", node.span
        if node in self._margins:
            return expansions.margin(self, operator, args, span)
        if operator in ast.COMPARISONS:
            return expansions.compare(self, operator, args[0], args[1], span)
        truths = [
            arg if ast.is_condition(operand) else expansions.truth(self, arg, operand.span)
            for arg, operand in zip(args, ast.operands(node), strict=True)
        ]
        if operator == "not":
            return expansions.invert(self, truths[0], span)
        return expansions.join(self, operator, truths[0], truths[1], span)

    def _call(self, call: ast.Call, args: tuple[int, ...]) -> int:
        op, span = call.function, call.span
        if op == "piecewise":
            return expansions.piecewise(self, args, [*map(ast.is_condition, call.args)], span)
        if ast.is_reduction(call):
            return self._extreme(call)
        if op == "mod":
            return expansions.remainder(self, args[0], args[1], span)
        if op == "atan2":
            return expansions.angle(self, args[0], args[1], span)
        table = self._table(call) if op == "interp1d" else None
        if table and table.values.depends:
            return self._sum_of_hats(table, args[0], span)
        return self.function(op, args, span, table)

    def _extreme(self, call: ast.Call) -> int:
        """Add the `min` or `max` of a vector: that of its two halves, again and again."""
        rest, span = self._column(call, call.args[0]), call.span
        while rest.size > 1:
            half = Tensor(rest.name, span, ((rest.size + 1) // 2,))
            level = Expression(self._scope, half, "k")
            axes = (level.axis("k", half.size, half.name, span),)
            views = (View(rest, (start,), axes) for start in (0, rest.size - half.size))
            level.function(call.function, tuple(level.view(view, span) for view in views), span)
            rest = level.fill(call)
        return self.view(View(rest, (0,), (None,)), span)

    def _sum_of_hats(self, table: KnotTable, query: int, span: Span) -> int:
        knots, values = table
        # Unused, but it has the knots checked, and the solver stop at each.
        zigzag = self._data(knots.shape, None, np.resize([0.0, 1.0], knots.size), span)
        self.function("interp1d", (query,), span, KnotTable(knots, zigzag))
        self._scope.model.tensors.append(padded := with_ends_repeated(knots))
        axes = (self.axis(f"hat {len(self.nodes)}", knots.size, "interp1d", span),)
        views = [View(values, (0,), axes), *(View(padded, (start,), axes) for start in range(3))]
        hats = self.add("hat", (query, *(self.view(view, span) for view in views)), span)
        return self._sum(hats, self.nodes[query].axes, span)

    def number(self, value: float, span: Span) -> int:
        return self.add("number", (), span, float(value))

    def function(
        self, op: str, args: tuple[int, ...], span: Span, table: KnotTable | None = None
    ) -> int:
        self._owner.has_kink |= breakpoints.is_kink(op, [self.nodes[arg] for arg in args])
        return breakpoints.expose(self, op, args, table, span)

    def add(
        self,
        op: str,
        args: tuple[int, ...],
        span: Span,
        data: float | View | KnotTable | None = None,
    ) -> int:
        key = (op, args, data.hex() if isinstance(data, float) else data)
        nodes = self.nodes
        position = self._known.setdefault(key, len(nodes))
        if position == len(nodes):
            if isinstance(data, View):
                depends = data.tensor.depends
            else:
                form = "square" if self._is_even(op, args) else op
                depends = combine(form, tuple([nodes[arg].depends for arg in args]))
            axes = self._axes_of(args, data) if self.lengths else ()
            nodes.append(Node(op, args, axes, depends, data, span))
        return position

    def _axes_of(self, args: tuple[int, ...], data: object) -> Axes:
        if isinstance(data, View):
            return tuple(sorted({axis for axis in data.axes if axis is not None}))
        return tuple(sorted({axis for arg in args for axis in self.nodes[arg].axes}))

    def _is_even(self, op: str, args: tuple[int, ...]) -> bool:
        if op == "pow":
            exponent = self.nodes[args[1]].data
            return not isinstance(exponent, float) or exponent % 2 == 0
        return op == "*" and args[0] == args[1]

    def view(self, view: View, span: Span) -> int:
        self._owner.uses.setdefault(view.tensor, span)
        return self.add("view", (), span, view)

    def axis(self, index: str, length: int, name: str, span: Span) -> int | None:
        if length == 1:
            return None
        axis = self._axes.setdefault(index, len(self._axes))
        other = self._length_set_by.setdefault(axis, name)
        if (known := self.lengths.setdefault(axis, length)) != length:
            raise Rejected(
                span,
                f"index `{index}` has length {known} in `{other}` but length {length} in `{name}`",
                "an index has one length in a block; a slice such as "
                f"`[0:{min(known, length)}]` takes part of a vector",
            )
        return axis

    def _reference(self, reference: ast.Reference) -> int:
        symbol = self._scope.resolve(reference)
        name, indices, span = reference.name, reference.indices, reference.span
        if len(indices) > len(symbol.shape):
            hint = f"write {with_indices(name, len(symbol.shape))}"
            if len(indices) > len(symbol.shape) + 1 or name + indices in self._scope.declared:
                hint = f"`_` starts the indices, and is never part of a name: {hint}"
                hint += f", or `{name}{indices}` for another name"
            count = f"{len(indices)} {'index' if len(indices) == 1 else 'indices'}"
            raise Rejected(
                span, f"`{name}` is {describe_shape(symbol.shape)}, but has {count}", hint
            )
        if reference.start is not None:
            return self._selection(reference, symbol)
        axes = self._window(reference, symbol.shape)
        return self.view(View(symbol.tensor, symbol.start, axes), span)

    def _window(self, reference: ast.Reference, shape: Sequence[int]) -> tuple[int | None, ...]:
        if shape in ((), (1,)):
            return (None,) * len(shape)
        name, indices, span = reference.name, reference.indices, reference.span
        if any(length > 1 for length in shape[len(indices) :]):
            message = f"`{name}` is {describe_shape(shape)} here, and needs an index for each axis"
            raise Rejected(span, message, f"write {with_indices(name, len(shape))}")
        given = list(zip(indices, shape, strict=False))
        if len(set(given)) > len(set(indices)):
            message = f"`{name}_{indices}` repeats an index over axes of different lengths"
            raise Rejected(span, message, f"`{name}` is {describe_shape(shape)}")
        axes = [self.axis(index, length, name, span) for index, length in given]
        return (*axes, *[None] * (len(shape) - len(axes)))

    def _selection(self, reference: ast.Reference, symbol: Symbol) -> int:
        long_axes = [axis for axis, length in enumerate(symbol.shape) if length > 1]
        if not symbol.shape or len(long_axes) > 1:
            message = f"`{reference.name}` is {describe_shape(symbol.shape)}, and cannot be indexed"
            raise Rejected(reference.span, message, "`[ ]` applies to vectors")
        along = long_axes[0] if long_axes else 0
        selection = select(reference, symbol.shape[along], self._scope)
        axes: tuple[int | None, ...] = (None,) * len(symbol.shape)
        if selection.width > 1:
            shape = [selection.width if n == along else 1 for n in range(len(symbol.shape))]
            axes = self._window(reference, shape)
        if not selection.uses_mode:
            offset = selection.starts[0]
            start = tuple(at + offset * (n == along) for n, at in enumerate(symbol.start))
            return self.view(View(symbol.tensor, start, axes), reference.span)
        self._scope.model.indexes_by_mode = True
        self._owner.mode_errors = selection.errors | self._owner.mode_errors
        starts = selection.starts or {0: 0}
        key = ("choose", symbol, axes, *starts.items())
        if key not in self._known:
            self._known[key] = self._choice(symbol, along, axes[along], starts, reference.span)
        return self._known[key]

    def _choice(
        self, symbol: Symbol, along: int, axis: int | None, starts: dict[int, int], span: Span
    ) -> int:
        """Add the window on `symbol` that runs along `axis`, from the start that the mode picks.

        It is a sum over a sparse tensor that lists each mode's window. So no address is computed
        at run time, the pattern holds for every mode, and the code is the same for any number.
        """
        if axis is None and (node := self._look_up(symbol, starts, span)):
            return node
        shape = len(starts), 1 if axis is None else self.lengths[axis], symbol.shape[along]
        check_entries(shape[0] * shape[1])
        if prod(shape) > MAX_POSITIONS:
            raise Rejected(span, f"{self._scope.quote(span)} is too large")
        row, place = np.divmod(np.arange(shape[0] * shape[1]), shape[1])
        keys = ravel((row, place, np.array([*starts.values()])[row] + place), shape, len(row))
        windows = self._data(shape, keys, np.array([*starts], float)[row], span)
        modes, source = (
            self.axis(f"{n} of {len(self.nodes)}", shape[n], "N", span) for n in (0, 2)
        )
        source_axes = tuple(source if n == along else None for n in range(len(symbol.shape)))
        views = (
            View(self._scope.model.mode, (), ()),
            View(windows, (0, 0, 0), (modes, axis, source)),
            View(symbol.tensor, symbol.start, source_axes),
        )
        chosen = self.add("choose", tuple(self.view(view, span) for view in views), span)
        return self._sum(chosen, () if axis is None else (axis,), span)

    def _look_up(self, symbol: Symbol, starts: dict[int, int], span: Span) -> int | None:
        """Read `dose[N]` as a table if it is long and constant, so no event visits all of it."""
        tensor, shifts = symbol.tensor, {start - mode for mode, start in starts.items()}
        is_table = not tensor.depends and not symbol.is_label and len(tensor.shape) == 1
        if not is_table or len(starts) < _LONG_TABLE or len(shifts) > 1:
            return None
        modes = self._data(tensor.shape, None, np.arange(float(tensor.size)) - shifts.pop(), span)
        self._owner.uses.setdefault(tensor, span)
        mode = self.view(View(self._scope.model.mode, (), ()), span)
        return self.add("interp1d", (mode,), span, KnotTable(modes, tensor))

    def _sum(self, term: int, kept: Axes, span: Span) -> int:
        if kept == self.nodes[term].axes:
            return term
        depends = self.nodes[term].depends
        if depends & Depends.MOVING:
            depends |= Depends.SUMMED | Depends.MIXED if kept else Depends.SUMMED
        self.nodes.append(Node("sum", (term,), kept, depends, None, span))
        return len(self.nodes) - 1

    def _array(self, array: ast.Array) -> int:
        name, shape = self._owner.name, array.shape
        if any(length > 1 for length in shape[len(self._header) :]) or (
            len(shape) < len(self._header) and not self._is_diagonal
        ):
            message = f"{self._scope.quote(array.span)} is {describe_shape(shape)}, unlike `{name}`"
            hint = f"give it a definition of its own rank, such as {with_indices(name, len(shape))}"
            raise Rejected(array.span, message, hint)
        keys = None if array.coords is None else ravel(array.coords, shape, len(array.values))
        data = self._data(shape, keys, array.values.reshape(-1), array.span)
        text = self._scope.quote(array.span).strip("`")
        indices = self._header[: len(shape)]
        axes = self._window(ast.Reference(text, indices, None, None, array.span), shape)
        return self.view(View(data, (0,) * len(shape), axes), array.span)

    def _data(
        self, shape: tuple[int, ...], keys: IntArray | None, values: FloatArray, span: Span
    ) -> Tensor:
        keys = None if len(values) == prod(shape) else keys
        data = Tensor(self._owner.name, span, shape, keys=keys, literal_keys=keys)
        data.literal_values = values
        self._scope.model.tensors.append(data)
        return data

    def _table(self, call: ast.Call) -> KnotTable:
        knots, values = (self._column(call, argument) for argument in call.args[:2])
        hint = "the values may depend on inputs, and the third argument on anything"
        if knots.depends:
            text = self._scope.quote(knots.span)
            message = f"the knots of `interp1d` must be constant, and {text} is not"
            raise Rejected(knots.span, message, hint)
        if values.depends & Depends.VARYING:
            text = self._scope.quote(values.span)
            message = f"the values of `interp1d` may not change during a solve, but {text} does"
            raise Rejected(values.span, message, hint)
        if knots.size != values.size:
            message = (
                f"`interp1d` has {knots.size} knots in {self._scope.quote(knots.span)} "
                f"but {values.size} values in {self._scope.quote(values.span)}"
            )
            raise Rejected(call.span, message, "its first two arguments must be equally long")
        return KnotTable(knots, values)

    def _column(self, call: ast.Call, root: ast.Expr) -> Tensor:
        """Make a tensor of an argument of `call` whose index is its own."""
        if self._depth >= MAX_TABLE_NESTING:
            raise Rejected(call.span, f"the vectors of `{call.function}` are nested too deeply")
        column = Tensor(self._owner.name, root.span)
        used = (n.indices for n in ast.postorder(root) if isinstance(n, ast.Reference))
        header = "".join(dict.fromkeys("".join(used))) or "k"
        has_array = any(isinstance(node, ast.Array) for node in ast.postorder(root))
        expression = Expression(
            self._scope, column, header[: 1 if has_array else None], self._depth + 1
        )
        expression.check(root)
        value, text = expression.nodes[-1], self._scope.quote(root.span)
        needs, hint = f"`{call.function}` needs a vector, but {text}", ""
        if ast.is_reduction(call):
            hint = f"to compare two values, write `{call.function}(a, b)`"
        if len(value.axes) > 1 or len(value.axes) < expression.count_long(header):
            raise Rejected(root.span, f"{needs} has several indices", hint)
        if not any(map(self._is_vector, ast.postorder(root))):
            raise Rejected(call.span if hint else root.span, f"{needs} is a scalar", hint)
        self._owner.uses.setdefault(column, root.span)
        return expression.fill(root)

    def fill(self, syntax: ast.Expr) -> Tensor:
        """Make the owner a vector of the model, whose one block is this expression."""
        tensor, value = self._owner, self.nodes[-1]
        tensor.shape, tensor.depends = (prod(self.lengths[a] for a in value.axes),), value.depends
        whole, axes = ast.Block(None, None, syntax, syntax.span), value.axes or (None,)
        tensor.blocks = [
            CheckedBlock(whole, self.nodes, self.lengths, (0,), tensor.shape, axes, self.kinks)
        ]
        self._scope.model.tensors.append(tensor)
        return tensor

    def count_long(self, indices: str) -> int:
        """Return how many of `indices` run over more than one entry."""
        return sum(self._axes.get(index) in self.lengths for index in indices)

    def _is_vector(self, node: ast.Expr) -> bool:
        if not isinstance(node, ast.Reference):
            return isinstance(node, ast.Array)
        is_element = node.start is not None and node.stop is None
        return not is_element and bool(self._scope.resolve(node).shape)


def _elementwise_operands(node: ast.Expr) -> tuple[ast.Expr, ...]:
    if isinstance(node, ast.Reference):
        return ()
    if isinstance(node, ast.Binary):
        return node.left, node.right
    if isinstance(node, ast.Call) and node.function == "interp1d":
        return node.args[2:]
    if ast.is_reduction(node):
        return ()
    return ast.operands(node) if literal_value(node) is None else ()
