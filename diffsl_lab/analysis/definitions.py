"""From a definition to a tensor: where its blocks go, its shape, and the names that it adds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from string import ascii_lowercase

import numpy as np

from diffsl_lab.analysis.checked import (
    SPECIAL_NAMES,
    CheckedBlock,
    Node,
    Rejected,
    Symbol,
    Tensor,
    View,
)
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.expressions import Expression
from diffsl_lab.analysis.graph import Graph
from diffsl_lab.analysis.number_lists import check_number_list
from diffsl_lab.analysis.references import add_file
from diffsl_lab.analysis.scope import Scope
from diffsl_lab.analysis.wording import count_indices, describe_shape, with_indices
from diffsl_lab.arrays import Mask
from diffsl_lab.limits import MAX_POSITIONS, MAX_RANK
from diffsl_lab.phrases import counted
from diffsl_lab.syntax import ast
from diffsl_lab.syntax.source import Source
from diffsl_lab.syntax.spelling import keep_by_quoting

_VARIABLES = {"in": Depends.PARAMS, "u": Depends.STATE | Depends.MOVING, "dudt": Depends.DUDT}


def check_definition(definition: ast.Definition, is_input: bool, scope: Scope) -> None:
    """Add `definition` to the model. If it has a fault, report that and add its names as broken."""
    labels = [block.label for block in definition.formulas if block.label]
    symbols: Sequence[Symbol | None] = [None] * (1 + len(labels))
    with scope.reporting(definition.key, definition.header):
        symbols = _symbols(definition, is_input, scope)
    scope.define(definition.key, definition.header, symbols[0])
    for label, symbol in zip(labels, symbols[1:], strict=True):
        scope.define(label.key, label.span, symbol)


def _symbols(definition: ast.Definition, is_input: bool, scope: Scope) -> list[Symbol]:
    """Add the tensors of `definition`. Return what its name stands for, and then each label."""
    name, written = definition.key, None
    if isinstance(definition, ast.NumberList) and not is_input and name not in SPECIAL_NAMES:
        written = check_number_list(definition, partial(_alone, definition, scope.source))
    tensor = written = written or _tensor(definition, scope)
    scope.model.tensors.append(written)
    if is_input or name in _VARIABLES:
        depends = _VARIABLES.get(name, Depends.PARAMS)
        tensor = Tensor(name, written.span, written.shape, depends, initial=written)
        scope.model.tensors.append(tensor)
    if name == "stop":
        scope.model.triggers = _triggers(definition, tensor, scope)
    whole = Symbol(tensor, (0,) * len(tensor.shape), tensor.shape, definition.header)
    return [whole, *_labels(tensor, written, scope)]


def _alone(definition: ast.Definition, source: Source) -> Tensor:
    """Check a definition that uses no other, block by block."""
    return _tensor(definition, Scope(ast.Module(None, (definition,), source), (0,), {}))


def _triggers(definition: ast.Definition, stop: Tensor, scope: Scope) -> Tensor:
    if not any(ast.is_condition(block.value) for block in definition.blocks):
        return stop
    triggers = _tensor(definition, scope, as_triggers=True)
    scope.model.tensors.append(triggers)
    return triggers


def directed_entries(triggers: Tensor | None) -> Mask:
    """Tell for each entry of `stop` whether it fires in one direction only."""
    if triggers is None:
        return np.zeros(0, bool)
    directed = np.zeros(triggers.size, bool)
    for block in triggers.blocks:
        first = block.start[0] if block.start else 0
        directed[first : first + block.size] = block.is_directed
    return directed


def _tensor(definition: ast.Definition, scope: Scope, as_triggers: bool = False) -> Tensor:
    indices = _header_indices(definition)
    tensor = Tensor(definition.key, definition.header)
    cursor = (0,) * len(indices)
    for syntax in definition.blocks:
        try:
            block = _block(syntax, definition, tensor, indices, cursor, scope, as_triggers)
        except Rejected as fault:
            scope.report(fault)
            continue
        tensor.blocks.append(block)
        if indices:
            cursor = (block.start[0] + block.shape[0], *block.start[1:])
    if len(tensor.blocks) < len(definition.blocks):
        raise Rejected(definition.header)
    tensor.shape = tuple(
        max(block.start[axis] + block.shape[axis] for block in tensor.blocks)
        for axis in range(len(indices))
    )
    if tensor.size > MAX_POSITIONS:
        message = f"`{tensor.name}` is too large: it is {describe_shape(tensor.shape)}"
        raise Rejected(definition.header, message)
    for depends in {block.nodes[-1].depends for block in tensor.blocks}:
        tensor.depends |= depends
    if tensor.depends and any(isinstance(block.value, ast.Read) for block in definition.blocks):
        message = f"`{tensor.name}` uses `read`, so all of it must be constant"
        raise Rejected(definition.header, message, "read the file in a definition of its own")
    _warn_of_underscore(definition, tensor, scope)
    return tensor


def _warn_of_underscore(definition: ast.Definition, tensor: Tensor, scope: Scope) -> None:
    """Warn of `k_el { 0.5 }`. Indices that follow the alphabet, as in `k_ij`, are surely meant."""
    indices = definition.indices
    is_one_number = tensor.size == 1 and not definition.blocks[0].position
    is_word = len(indices) > 1 and indices not in ascii_lowercase
    if is_one_number and is_word and not definition.is_quoted:
        scope.warn(
            definition.header,
            f"`{tensor.name}_{indices}` is `{tensor.name}` with {len(indices)} indices, not a name",
            f"`_` starts the indices, and is never part of a name: write `{tensor.name}{indices}`, "
            f"or {keep_by_quoting(f'{tensor.name}_{indices}')}",
        )


def _header_indices(definition: ast.Definition) -> str:
    name, indices, header = definition.key, definition.indices, definition.header
    if len(set(indices)) < len(indices):
        hint = f"each letter after `_` names one axis; for a name, write `{name}{indices}`"
        raise Rejected(header, f"the header of `{name}` repeats an index", hint)
    if len(indices) > MAX_RANK:
        raise Rejected(header, f"`{name}` has {len(indices)} indices, and the limit is {MAX_RANK}")
    if name in SPECIAL_NAMES and name != "in" and len(indices) > 1:
        message = f"`{name}` must be a scalar or a vector, but has {len(indices)} indices"
        raise Rejected(header, message, f"write `{name}_i`")
    if indices or len(definition.blocks) == 1:
        return indices
    if name in SPECIAL_NAMES:
        return "_"  # An index that no reference can name.
    message = f"`{name}` is a scalar, but has {len(definition.blocks)} blocks"
    raise Rejected(header, message, f"for a vector, write `{name}_i`")


def _block(
    syntax: ast.Block,
    definition: ast.Definition,
    tensor: Tensor,
    indices: str,
    cursor: tuple[int, ...],
    scope: Scope,
    as_trigger: bool,
) -> CheckedBlock:
    if (entry := _single_number(syntax, len(definition.indices))) is not None:
        return entry
    start, box, is_diagonal, is_directed = cursor, None, False, False
    if syntax.position is not None:
        is_diagonal = _check_position(syntax, definition)
        start = tuple(extent.start for extent in syntax.position)
        box = tuple(extent.stop - extent.start for extent in syntax.position)
    graph = Graph(scope, tensor, indices)
    if isinstance(syntax.value, ast.Read):
        add_file(graph, syntax.value, _box_to_read(syntax.value, syntax.position or ()))
    elif as_trigger and ast.is_condition(syntax.value):
        is_directed = Expression(graph).check_trigger(syntax.value)
    else:
        Expression(graph, is_diagonal=is_diagonal).check(syntax.value)
    nodes, lengths = graph.nodes, graph.lengths
    own = tuple(lengths.get(axis, 1) for axis in range(len(indices)))
    shape = own if box is None else box
    axes = tuple(axis if length > 1 else None for axis, length in enumerate(shape))
    if is_diagonal:
        long_axes = nodes[-1].axes
        fits = len(long_axes) <= 1 and all(lengths[axis] == shape[0] for axis in long_axes)
        axes = (long_axes[0] if long_axes else axes[0],) * len(shape)
    else:
        fits = all(length in (1, room) for length, room in zip(own, shape, strict=True))
    if not fits:
        room = f"a diagonal of length {shape[0]}" if is_diagonal else describe_shape(shape)
        message = (
            f"this block of `{tensor.name}` is {describe_shape(own)}, but its position is {room}"
        )
        raise Rejected(syntax.span, message, "`(a:b)` covers the entries a to b - 1")
    lengths.update((axis, n) for axis, n in zip(axes, shape, strict=True) if axis is not None)
    return CheckedBlock(syntax, nodes, lengths, start, shape, axes, graph.kinks, is_directed)


def _single_number(syntax: ast.Block, rank: int) -> CheckedBlock | None:
    """Take a short cut for `(i, j): number`, of which exported matrices have thousands."""
    position, literal = syntax.position, ast.literal_value(syntax.value)
    if literal is None or position is None or len(position) != rank:
        return None
    start = tuple([extent.start for extent in position if not extent.separator])
    if len(start) != rank:
        return None
    node = Node("number", (), (), Depends.NOTHING, literal, syntax.value.span)
    return CheckedBlock(syntax, [node], {}, start, (1,) * rank, (None,) * rank)


def _box_to_read(read: ast.Read, position: Sequence[ast.Extent]) -> tuple[int, ...]:
    ranges = (":", "..") if len(position) == 1 else (":",)
    if not position or any(extent.separator not in ranges for extent in position):
        message = f"`read` of '{read.path}' needs a position with a range `a:b` on every axis"
        raise Rejected(read.span, message, f"write, say, `(0:10): read('{read.path}')`")
    return tuple(extent.stop - extent.start for extent in position)


def _check_position(syntax: ast.Block, definition: ast.Definition) -> bool:
    """Reject a malformed position, and tell whether it is a diagonal."""
    position, name, rank = syntax.position or (), definition.name, len(definition.indices)
    if len(position) != rank:
        extents, indices = counted(len(position), "extent"), count_indices(definition.indices)
        message = f"this position has {extents}, but `{name}` has {indices}"
        hint = f"write {with_indices(definition.written, len(position))}"
        raise Rejected(syntax.span, message, hint)
    for extent in position:
        if extent.stop <= extent.start:
            message = f"the range {extent.start}:{extent.stop} in `{name}` is empty"
            raise Rejected(extent.span, message, "`a:b` covers the entries a to b - 1")
    if rank < 2 or all(extent.separator != ".." for extent in position):
        return False
    if any(extent.separator != ".." for extent in position):
        message = f"a diagonal block of `{name}` needs `..` on every axis"
        raise Rejected(syntax.span, message, "use `:` on every axis for a full box")
    if len({extent.stop - extent.start for extent in position}) > 1:
        message = f"the ranges of this diagonal block of `{name}` differ in length"
        raise Rejected(syntax.span, message, "`(a..a+n, b..b+n)` writes n entries")
    return True


def _labels(tensor: Tensor, written: Tensor, scope: Scope) -> list[Symbol]:
    """Return each label's box in `tensor`. For an input or a state, `written` has the blocks."""
    labelled = [(block, block.syntax.label) for block in written.formulas if block.syntax.label]
    if tensor is written:
        may_share = bool(labelled)
    else:  # The entries of a variable have one value, but a diagonal's box holds others too.
        may_share = any(block.size < prod(block.shape) for block, _ in labelled)
    shared = _blocks_sharing_a_box(written) if may_share else set()
    symbols = []
    for block, label in labelled:
        owner, start = tensor, block.start
        if block in shared and (tensor is written or block.size < prod(block.shape)):
            # A label names its block, whatever else is painted in the same box.
            start = (0,) * len(start)
            owner = replace(tensor, name=label.key, shape=block.shape, initial=None)
            owner.blocks = [replace(block, start=start)]
            if tensor is not written:
                view = View(tensor, block.start, block.axes)
                nodes = [Node("view", (), block.own_axes, tensor.depends, view, label.span)]
                owner.blocks = [replace(block, start=start, nodes=nodes, kinks=())]
                owner.uses = {tensor: label.span}
            scope.model.tensors.append(owner)
        symbols.append(Symbol(owner, start, block.shape, label.span, is_label=True))
    return symbols


def _blocks_sharing_a_box(tensor: Tensor) -> set[CheckedBlock]:
    """Return the labelled blocks whose box meets that of another block."""
    if len(tensor.blocks) == 1:
        return set()
    low = np.array([block.start for block in tensor.blocks])
    high = low + [block.shape for block in tensor.blocks]
    if (low[1:, 0] >= high[:-1, 0]).all():
        return set()
    return {
        block
        for n, block in enumerate(tensor.blocks)
        if block.syntax.label and ((low < high[n]) & (high > low[n])).all(axis=1).sum() > 1
    }
