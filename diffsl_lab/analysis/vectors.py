"""The functions that take whole vectors: `interp1d`, and `min` and `max` of one argument."""

from __future__ import annotations

import numpy as np

from diffsl_lab.analysis.checked import CheckedBlock, KnotTable, Node, Rejected, Tensor, View
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.graph import Graph
from diffsl_lab.analysis.scope import Scope
from diffsl_lab.errors import Span
from diffsl_lab.syntax import ast


def add_extreme(graph: Graph, call: ast.Call, vector: Tensor) -> int:
    """Add the `min` or `max` of a vector: that of its two halves, again and again."""
    span = call.span
    while vector.size > 1:
        half = Graph(graph.scope, Tensor(vector.name, span), "k")
        size = (vector.size + 1) // 2
        axes = (half.axis("k", size, vector.name, span),)
        views = (View(vector, (start,), axes) for start in (0, vector.size - size))
        half.call(call.function, tuple(half.view(view, span) for view in views), span)
        vector = half.as_vector(call)
    return graph.view(View(vector, (0,), (None,)), span)


def check_table(table: KnotTable, span: Span, scope: Scope) -> None:
    """Check all that can be known without the values. Lowering checks that the knots increase."""
    knots, values = table
    hint = "the values may depend on inputs, and the third argument on anything"
    if knots.depends:
        message = f"the knots of `interp1d` must be constant, and {scope.quote(knots.span)} is not"
        raise Rejected(knots.span, message, hint)
    if values.depends & Depends.VARYING:
        text = scope.quote(values.span)
        message = f"the values of `interp1d` may not change during a solve, but {text} does"
        raise Rejected(values.span, message, hint)
    if knots.size != values.size:
        message = (
            f"`interp1d` has {knots.size} knots in {scope.quote(knots.span)} "
            f"but {values.size} values in {scope.quote(values.span)}"
        )
        raise Rejected(span, message, "its first two arguments must be equally long")
    scope.knots.append(knots)


def probe(knots: Tensor, scope: Scope) -> Tensor:
    """Add a constant that reads `knots` as those of a table, so that lowering it checks them."""
    span, syntax = knots.span, ast.Number(0.0, knots.span)
    graph = Graph(scope, Tensor(knots.name, span, uses={knots: span}), "k")
    graph.add("interp1d", (graph.number(0, span),), span, KnotTable(knots, knots))
    return graph.as_vector(syntax)


def add_interpolation(graph: Graph, table: KnotTable, query: int, span: Span) -> int:
    """Add an `interp1d`. If its values depend on inputs, it is a sum over the whole table.

    No address may depend on a value, or derivatives by the table would have no fixed pattern. So
    each value is weighted by a hat that rises from the knot before and falls to the knot after.
    """
    knots, values = table
    if not values.depends:
        return graph.call("interp1d", (query,), span, table)
    # Nothing reads this call, but it has the knots checked, and the solver stop at each.
    zigzag = graph.constant(knots.shape, None, np.resize([0.0, 1.0], knots.size), span)
    graph.call("interp1d", (query,), span, KnotTable(knots, zigzag))
    padded = _with_ends_repeated(knots)
    graph.scope.model.tensors.append(padded)
    axes = (graph.new_axis(knots.size, span),)
    views = [View(values, (0,), axes), *(View(padded, (start,), axes) for start in range(3))]
    hats = graph.add("hat", (query, *(graph.view(view, span) for view in views)), span)
    return graph.sum(hats, graph.nodes[query].axes, span)


def _with_ends_repeated(knots: Tensor) -> Tensor:
    """Return `knots` with its first and last entries twice, so that each has two neighbours."""
    size, span, syntax = knots.size, knots.span, knots.blocks[0].syntax
    padded = Tensor(knots.name, span, (size + 2,), uses={knots: span})
    for start, source, length in ((0, 0, 1), (1, 0, size), (size + 1, size - 1, 1)):
        lengths = {0: length} if length > 1 else {}
        axes = (0 if lengths else None,)
        node = Node("view", (), tuple(lengths), knots.depends, View(knots, (source,), axes), span)
        padded.blocks.append(CheckedBlock(syntax, [node], lengths, (start,), (length,), axes))
    return padded
