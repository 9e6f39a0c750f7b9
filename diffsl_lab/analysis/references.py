"""The leaves of an expression: windows on named tensors, on arrays from Python and on files."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from diffsl_lab.analysis.checked import KnotTable, Rejected, Symbol, View
from diffsl_lab.analysis.graph import Graph
from diffsl_lab.analysis.indexing import select
from diffsl_lab.analysis.support import check_entries, ravel
from diffsl_lab.analysis.wording import count_indices, describe_shape, with_indices
from diffsl_lab.errors import Span
from diffsl_lab.limits import MAX_POSITIONS
from diffsl_lab.syntax import ast
from diffsl_lab.syntax.frostt import read_frostt

_FEWEST_MODES_INTERPOLATED = 256


def add_reference(graph: Graph, reference: ast.Reference) -> int:
    symbol = graph.scope.resolve(reference)
    name, indices, rank = reference.name, reference.indices, len(symbol.shape)
    if len(indices) > rank:
        hint = f"write {with_indices(reference.written, rank)}"
        if len(indices) > rank + 1 or name + indices in graph.scope.declared:
            hint = f"`_` starts the indices, and is never part of a name: {hint}"
            hint += f", or `{name}{indices}` for another name"
        message = f"`{name}` is {describe_shape(symbol.shape)}, but has {count_indices(indices)}"
        raise Rejected(reference.span, message, hint)
    if reference.start is not None:
        return _add_selection(graph, reference, symbol)
    axes = _window_axes(graph, reference, symbol.shape)
    return graph.view(View(symbol.tensor, symbol.start, axes), reference.span)


def add_array(graph: Graph, array: ast.Array, is_diagonal: bool = False) -> int:
    """Add an array whose axes run along the header's indices. For a diagonal it may have fewer."""
    name, shape, span = graph.owner.name, array.shape, array.span
    text, rank = graph.scope.quote(span), len(graph.header)
    if any(length > 1 for length in shape[rank:]) or (len(shape) < rank and not is_diagonal):
        message = f"{text} is {describe_shape(shape)}, unlike `{name}`"
        hint = f"give it a definition of its own rank, such as {with_indices(name, len(shape))}"
        raise Rejected(span, message, hint)
    keys = None if array.coords is None else ravel(array.coords, shape, len(array.values))
    tensor = graph.constant(shape, keys, array.values, span)
    reference = ast.Reference(text.strip("`"), graph.header[: len(shape)], None, None, span)
    return graph.view(View(tensor, (0,) * len(shape), _window_axes(graph, reference, shape)), span)


def add_file(graph: Graph, read: ast.Read, shape: tuple[int, ...]) -> int:
    files = graph.scope.model.files
    if (read.path, shape) not in files:
        try:
            files[read.path, shape] = read_frostt(read.path, shape)
        except ValueError as error:
            raise Rejected(read.span, str(error)) from None
    coords, values = files[read.path, shape]
    if not values.size:
        message = f"`{read.path}` holds no entries, so this block is all zeros"
        graph.scope.warn(read.span, message, "was the file written in full?")
    return add_array(graph, ast.Array(shape, coords, values, read.span))


def _window_axes(
    graph: Graph, reference: ast.Reference, shape: Sequence[int]
) -> tuple[int | None, ...]:
    """Return the block's axis along which each axis of a window of `shape` runs."""
    if shape in ((), (1,)):
        return (None,) * len(shape)
    name, indices, span = reference.name, reference.indices, reference.span
    if any(length > 1 for length in shape[len(indices) :]):
        message = f"`{name}` is {describe_shape(shape)} here, and needs an index for each axis"
        raise Rejected(span, message, f"write {with_indices(reference.written, len(shape))}")
    given = list(zip(indices, shape, strict=False))
    if len(set(given)) > len(set(indices)):
        message = f"`{name}_{indices}` repeats an index over axes of different lengths"
        raise Rejected(span, message, f"`{name}` is {describe_shape(shape)}")
    axes = [graph.axis(index, length, name, span) for index, length in given]
    return (*axes, *[None] * (len(shape) - len(axes)))


def _add_selection(graph: Graph, reference: ast.Reference, symbol: Symbol) -> int:
    """Add `x[2]`, `x_i[1:4]` or `x[N]`."""
    long_axes = [axis for axis, length in enumerate(symbol.shape) if length > 1]
    if not symbol.shape or len(long_axes) > 1:
        message = f"`{reference.name}` is {describe_shape(symbol.shape)}, and cannot be indexed"
        raise Rejected(reference.span, message, "`[ ]` applies to vectors")
    along = long_axes[0] if long_axes else 0
    selection = select(reference, symbol.shape[along], graph.scope)
    shape = [selection.width if n == along else 1 for n in range(len(symbol.shape))]
    axes = _window_axes(graph, reference, shape)
    if not selection.uses_mode:
        start = list(symbol.start)
        start[along] += selection.starts[0]
        return graph.view(View(symbol.tensor, tuple(start), axes), reference.span)
    graph.scope.model.indexes_by_mode = True
    graph.owner.mode_errors = selection.errors | graph.owner.mode_errors
    starts = selection.starts or {0: 0}
    key = ("choose", symbol, axes, *starts.items())
    if key not in graph.positions:
        if axes[along] is None and _is_long_table(symbol, starts):
            graph.positions[key] = _add_look_up(graph, symbol, starts, reference.span)
        else:
            choice = _add_choice(graph, symbol, along, axes[along], starts, reference.span)
            graph.positions[key] = choice
    return graph.positions[key]


def _add_choice(
    graph: Graph, symbol: Symbol, along: int, axis: int | None, starts: dict[int, int], span: Span
) -> int:
    """Add the window on `symbol` that runs along `axis`, from the start that the mode picks.

    A sparse tensor `windows[row, place, source]` has a row for each mode. It holds that mode's
    number where entry `place` of the window is entry `source` of `symbol`. We sum over the rows and
    sources, and keep the terms whose number is `N`. So no address is computed at run time, the
    pattern holds for every mode, and the code is the same for any number of them.
    """
    shape = len(starts), 1 if axis is None else graph.lengths[axis], symbol.shape[along]
    check_entries(shape[0] * shape[1])
    if prod(shape) > MAX_POSITIONS:
        raise Rejected(span, f"{graph.scope.quote(span)} is too large")
    row, place = np.divmod(np.arange(shape[0] * shape[1]), shape[1])
    keys = ravel((row, place, np.array([*starts.values()])[row] + place), shape, len(row))
    windows = graph.constant(shape, keys, np.array([*starts], float)[row], span)
    rows, source = graph.new_axis(shape[0], span), graph.new_axis(shape[2], span)
    source_axes = tuple(source if n == along else None for n in range(len(symbol.shape)))
    views = (
        View(graph.scope.model.mode, (), ()),
        View(windows, (0, 0, 0), (rows, axis, source)),
        View(symbol.tensor, symbol.start, source_axes),
    )
    chosen = graph.add("choose", tuple(graph.view(view, span) for view in views), span)
    return graph.sum(chosen, () if axis is None else (axis,), span)


def _is_long_table(symbol: Symbol, starts: dict[int, int]) -> bool:
    """Tell `dose[N]` or `dose[N + 1]`, of a whole constant vector and for many modes."""
    is_table = not symbol.tensor.depends and not symbol.is_label and len(symbol.shape) == 1
    shifts = {start - mode for mode, start in starts.items()}
    return is_table and len(starts) >= _FEWEST_MODES_INTERPOLATED and len(shifts) == 1


def _add_look_up(graph: Graph, symbol: Symbol, starts: dict[int, int], span: Span) -> int:
    """Add `dose[N]` as an `interp1d` at whole numbers, so that no event visits all of `dose`."""
    tensor, first = symbol.tensor, min(starts)
    modes = np.arange(float(tensor.size)) - (starts[first] - first)
    table = KnotTable(graph.constant(tensor.shape, None, modes, span), tensor)
    graph.owner.uses.setdefault(tensor, span)
    mode = graph.view(View(graph.scope.model.mode, (), ()), span)
    return graph.add("interp1d", (mode,), span, table)
