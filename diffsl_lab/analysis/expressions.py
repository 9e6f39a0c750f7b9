"""From one block's syntax to its graph, or to all its independent faults."""

from __future__ import annotations

from math import prod

from diffsl_lab.analysis import expansions, vectors
from diffsl_lab.analysis.checked import KnotTable, Rejected, Tensor
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.functions import check_call
from diffsl_lab.analysis.graph import Graph
from diffsl_lab.analysis.references import add_array, add_reference
from diffsl_lab.analysis.traps import warn_of_sum
from diffsl_lab.limits import MAX_BLOCK_ERRORS, MAX_POSITIONS, MAX_TABLE_NESTING
from diffsl_lab.syntax import ast, names

# Stands for the node of a subexpression that has a fault.
_FAULTY = -1


class Expression:
    """Fills `graph` with one expression. `depth` counts the vector arguments that it stands in."""

    def __init__(self, graph: Graph, *, is_diagonal: bool = False, depth: int = 0) -> None:
        self._graph, self._scope = graph, graph.scope
        self._is_diagonal, self._depth = is_diagonal, depth
        self._faults: dict[str, Rejected] = {}
        self._margins: set[ast.Expr] = set()
        """The parts of a condition in `stop`, which become margins in place of 1 or 0."""

    def check(self, root: ast.Expr) -> None:
        """Add the nodes of `root`, then the sum over its indices that are not in the header."""
        graph, value = self._graph, self._add_all(root)
        if summed := self._summed_axes(value):
            warn_of_sum(graph.nodes, value, summed, self._scope)
            kept = tuple(axis for axis in graph.nodes[value].axes if axis not in summed)
            value = graph.sum(value, kept, root.span)
        graph.finish(value)

    def check_trigger(self, root: ast.Expr) -> bool:
        """Add what the solver watches for a condition in `stop`. Tell if it has a direction."""
        graph, is_directed = self._graph, True
        self._margins = ast.conditions_in(root)
        if isinstance(root, ast.Binary) and root.operator in ast.COMPARISONS:
            sides = self._add_all(root.left), self._add_all(root.right)
            is_directed = not expansions.is_crossing(graph, root.operator, sides)
            if is_directed:
                value = expansions.margin(graph, root.operator, sides, root.span)
            else:
                value = graph.add("-", sides, root.span)
        else:
            value = self._add_all(root)
        if summed := self._summed_axes(value):
            index, _ = summed[min(summed)]
            raise Rejected(
                root.span,
                f"this condition would be summed over `{index}`, which the header of `stop` lacks",
                f"for an event each, write `stop_{index}`; to compare a sum, name it first",
            )
        graph.finish(value)
        return is_directed

    def _summed_axes(self, value: int) -> dict[int, tuple[str, int]]:
        """Return the axes of a node that the header lacks, each with its index and length."""
        graph = self._graph
        summed = (axis for axis in graph.nodes[value].axes if axis >= len(graph.header))
        return {axis: (list(graph.axes)[axis], graph.lengths[axis]) for axis in summed}

    def _add_all(self, root: ast.Expr) -> int:
        """Add each subexpression of `root` after its operands, and report all their faults."""
        order, pending = [], [root]
        while pending:
            operands = _operands(node := pending.pop())
            order.append((node, len(operands)))
            pending += operands
        stack: list[int] = []
        for node, count in reversed(order):
            first = len(stack) - count
            stack[first:] = [self._node_or_fault(node, tuple(stack[first:]))]
        graph, (value,) = self._graph, stack
        if value == _FAULTY:
            for fault in sorted(self._faults.values(), key=lambda f: f.span)[:MAX_BLOCK_ERRORS]:
                self._scope.report(fault)
            raise Rejected(root.span)
        axes = graph.nodes[value].axes
        if axes and prod(graph.lengths[axis] for axis in axes) > MAX_POSITIONS:
            raise Rejected(root.span, f"this block of `{graph.owner.name}` is too large")
        return value

    def _node_or_fault(self, node: ast.Expr, args: tuple[int, ...]) -> int:
        try:
            if isinstance(node, ast.Call):
                self._check_call(node)
            if _FAULTY not in args:
                value = self._node(node, args)
                if node in self._margins and not ast.is_condition(node):
                    return expansions.step_margin(self._graph, value, node.span)
                return value
            if isinstance(node, ast.Call) and node.function == "interp1d":
                self._table(node)  # Its faults do not follow from that of the query.
        except Rejected as fault:
            self._faults.setdefault(fault.message, fault)
        return _FAULTY

    def _check_call(self, call: ast.Call) -> None:
        key = names.key_of(call.function)
        symbol = self._scope.model.defined.get(key)
        is_state = symbol is not None and Depends.STATE in symbol.tensor.depends
        check_call(call, key in self._scope.declared, is_state)

    def _node(self, node: ast.Expr, args: tuple[int, ...]) -> int:
        graph = self._graph
        if isinstance(node, ast.Reference):
            return add_reference(graph, node)
        if not args and (value := ast.literal_value(node)) is not None:
            return graph.number(value, node.span)
        if ast.is_condition(node):
            return self._condition(node, args)
        if isinstance(node, ast.Binary):
            return self._arithmetic(node, *args)
        if isinstance(node, ast.Array):
            return add_array(graph, node, self._is_diagonal)
        if isinstance(node, ast.Call):
            return self._call(node, args)
        return graph.add("neg", args, node.span)

    def _arithmetic(self, node: ast.Binary, left: int, right: int) -> int:
        graph, operator, span = self._graph, node.operator, node.span
        if operator == "/":
            return expansions.divide(graph, left, right, span)
        if operator == "%":
            return expansions.remainder(graph, left, right, span)
        if operator == "^":
            return graph.call("pow", (left, right), span)
        return graph.add(operator, (left, right), span)

    def _condition(self, node: ast.Expr, args: tuple[int, ...]) -> int:
        self._scope.has_conditions = True
        graph, span = self._graph, node.span
        operator = node.operator if isinstance(node, ast.Binary) else "not"
        if node in self._margins:
            return expansions.margin(graph, operator, args, span)
        if operator in ast.COMPARISONS:
            return expansions.compare(graph, operator, args[0], args[1], span)
        truths = [
            arg if ast.is_condition(operand) else expansions.truth(graph, arg, operand.span)
            for arg, operand in zip(args, ast.operands(node), strict=True)
        ]
        if operator == "not":
            return expansions.invert(graph, truths[0], span)
        return expansions.join(graph, operator, truths[0], truths[1], span)

    def _call(self, call: ast.Call, args: tuple[int, ...]) -> int:
        graph, op, span = self._graph, call.function, call.span
        if op == "piecewise":
            return expansions.piecewise(graph, args, [*map(ast.is_condition, call.args)], span)
        if op == "mod":
            return expansions.remainder(graph, args[0], args[1], span)
        if op == "atan2":
            return expansions.angle(graph, args[0], args[1], span)
        if op == "interp1d":
            return vectors.add_interpolation(graph, self._table(call), args[0], span)
        if ast.is_reduction(call):
            return vectors.add_extreme(graph, call, self._vector(call, call.args[0]))
        return graph.call(op, args, span)

    def _table(self, call: ast.Call) -> KnotTable:
        table = KnotTable(self._vector(call, call.args[0]), self._vector(call, call.args[1]))
        vectors.check_table(table, call.span, self._scope)
        return table

    def _vector(self, call: ast.Call, root: ast.Expr) -> Tensor:
        """Make a tensor of an argument of `call` whose index is its own."""
        if self._depth >= MAX_TABLE_NESTING:
            raise Rejected(call.span, f"the vectors of `{call.function}` are nested too deeply")
        parts, owner = list(ast.postorder(root)), self._graph.owner
        written = "".join(part.indices for part in parts if isinstance(part, ast.Reference))
        indices = "".join(dict.fromkeys(written)) or "k"
        # An array has as many axes as the header, and must be a vector.
        header = indices[0] if any(isinstance(part, ast.Array) for part in parts) else indices
        graph = Graph(self._scope, Tensor(owner.name, root.span), header)
        Expression(graph, depth=self._depth + 1).check(root)
        needs, hint = f"`{call.function}` needs a vector, but {self._scope.quote(root.span)}", ""
        if ast.is_reduction(call):
            hint = f"to compare two values, write `{call.function}(a, b)`"
        rank = len(graph.nodes[-1].axes)
        if rank > 1 or rank < sum(graph.axes.get(index) in graph.lengths for index in indices):
            raise Rejected(root.span, f"{needs} has several indices", hint)
        if not any(map(self._is_vector, parts)):
            raise Rejected(call.span if hint else root.span, f"{needs} is a scalar", hint)
        owner.uses.setdefault(graph.owner, root.span)
        return graph.as_vector(root)

    def _is_vector(self, node: ast.Expr) -> bool:
        if not isinstance(node, ast.Reference):
            return isinstance(node, ast.Array)
        is_element = node.start is not None and node.stop is None
        return not is_element and bool(self._scope.resolve(node).shape)


def _operands(node: ast.Expr) -> tuple[ast.Expr, ...]:
    """Return the operands that become nodes. A number with a sign is one node, and has none."""
    if isinstance(node, ast.Binary):  # This and the next are most of a model.
        return node.left, node.right
    if isinstance(node, ast.Reference) or ast.literal_value(node) is not None:
        return ()
    return ast.elementwise_operands(node)
