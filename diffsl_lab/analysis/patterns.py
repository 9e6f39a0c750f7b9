"""Which entries of each subexpression and tensor may be non-zero, and which block decides each."""

from __future__ import annotations

import numpy as np

from diffsl_lab.analysis.checked import SPECIAL_NAMES, CheckedBlock, Node, Rejected, Tensor, View
from diffsl_lab.analysis.number_lists import NumberListTensor
from diffsl_lab.analysis.scope import TOO_LARGE_HINT, Scope
from diffsl_lab.analysis.support import (
    EVERYWHERE,
    NOWHERE,
    Lengths,
    Pattern,
    Support,
    both,
    check_entries,
    either,
    is_increasing,
    listed,
    ravel,
    row_major_strides,
    run_starts,
    unravel,
)
from diffsl_lab.arrays import IntArray, Mask
from diffsl_lab.limits import MAX_MODEL_ENTRIES


def find_patterns(scope: Scope) -> None:
    """Fill in the pattern of every tensor, block and node."""
    model = scope.model
    inputs = {tensor.initial for tensor in model.inputs}
    variables = {tensor.initial for tensor in model.tensors if tensor.initial}
    special = {model.triggers, *(model.special(name) for name in SPECIAL_NAMES)}
    # What the text plainly asks for is added up first, so that refusing it allocates nothing.
    sizes = {tensor: _plain_entries(tensor) for tensor in model.tensors}
    total = sum(sizes.values())
    for tensor in model.tensors:
        if total > MAX_MODEL_ENTRIES:
            break
        if tensor.initial and tensor.initial in inputs:
            tensor.keys = tensor.initial.keys
        if not tensor.formulas:
            continue
        with scope.reporting(tensor.name, tensor.span):
            for block in tensor.blocks:
                if block.literal is None:
                    _find_supports(block, scope)
            # A tensor of `in = [...]` has a pattern, like any other, but each 0 in it is an input.
            is_in_list = tensor in inputs and tensor.name != "in"
            is_dense_variable = tensor in variables and not is_in_list
            _paint(tensor, scope, keep_zeros=is_in_list, warn=not is_dense_variable)
            if is_dense_variable or (tensor in special and not is_in_list):
                check_entries(tensor.size)
                tensor.keys = None
            total += tensor.entries - sizes[tensor]
            sizes[tensor] = tensor.entries
    if total > MAX_MODEL_ENTRIES:
        largest = max(sizes, key=sizes.__getitem__)
        message = (
            f"`{largest.name}` is too large: with it the model needs {total:,} entries, "
            f"and the limit is {MAX_MODEL_ENTRIES:,}"
        )
        scope.report(Rejected(largest.span, message, TOO_LARGE_HINT))


def _plain_entries(tensor: Tensor) -> int:
    if isinstance(tensor, NumberListTensor):
        return tensor.entries
    return sum(b.size for b in tensor.blocks if b.literal is not None and not b.is_zero)


def block_keys(block: CheckedBlock, support: Support, shape: tuple[int, ...]) -> IntArray:
    """Return the positions, in a tensor of `shape`, of the points of `support` in `block`."""
    axes = block.own_axes
    count = support.count(axes, block.lengths)
    points = support.points(axes, block.lengths)
    coords = (
        start if axis is None else start + points[axis]
        for start, axis in zip(block.start, block.axes, strict=True)
    )
    return ravel(coords, shape, count)


def _find_supports(block: CheckedBlock, scope: Scope) -> None:
    views = (node.data for node in block.nodes if isinstance(node.data, View))
    if all(view.tensor.keys is None for view in views):
        block.supports = [EVERYWHERE] * len(block.nodes)
        return
    block.supports = []
    for node in block.nodes:
        block.supports.append(_support(node, block, scope))
    block.painted = block.supports[-1] = listed(block.supports[-1], block.lengths)


def _support(node: Node, block: CheckedBlock, scope: Scope) -> Pattern:
    args, lengths = [block.supports[arg] for arg in node.args], block.lengths
    if isinstance(node.data, View):
        return _view_support(node.data, lengths)
    if node.op in ("+", "-"):
        return either(args[0], args[1], lengths)
    if node.op in ("*", "choose"):
        return both(args[-2], args[-1], lengths)
    if node.op == "sum":
        return listed(args[0], lengths).project(node.axes, lengths)
    is_risky = node.op == "/" and args[1] is not EVERYWHERE
    if is_risky and not listed(args[0], lengths).lies_in(args[1], lengths):
        divisor = block.nodes[node.args[1]].span
        raise Rejected(
            # A node has the span of its first use, which may be outside this quotient.
            divisor if divisor.start > node.span.start else node.span,
            f"division by {scope.quote(divisor)}, which has entries that are always zero",
            "give the divisor an entry wherever the numerator has one",
        )
    return args[0] if node.op in ("neg", "/") else EVERYWHERE


def _view_support(view: View, lengths: Lengths) -> Support:
    keys, shape = view.tensor.keys, view.tensor.shape
    if keys is None:
        return EVERYWHERE
    rows = 1 if view.axes[0] is None else lengths[view.axes[0]]
    stride = row_major_strides(shape)[0]
    low, high = np.searchsorted(keys, [view.start[0] * stride, (view.start[0] + rows) * stride])
    coords, inside = _within(keys[low:high], shape, view.start, view.axes, lengths)
    kept = {axis: along[inside] for axis, along in coords.items()}
    return Support.of(kept, int(inside.sum()), lengths)


def _within(
    keys: IntArray,
    shape: tuple[int, ...],
    start: tuple[int, ...],
    axes: tuple[int | None, ...],
    lengths: Lengths,
) -> tuple[dict[int, IntArray], Mask]:
    """Return the coordinates of `keys` in a window, and which of them lie in it."""
    coords: dict[int, IntArray] = {}
    inside = np.ones(len(keys), bool)
    for absolute, first, axis in zip(unravel(keys, shape), start, axes, strict=True):
        along = absolute - first
        if axis is None:
            inside &= along == 0
        else:
            inside &= (along >= 0) & (along < lengths[axis])
            inside &= along == coords.setdefault(axis, along)
    return coords, inside


def _paint(tensor: Tensor, scope: Scope, keep_zeros: bool, warn: bool) -> None:
    """Set the pattern and literal entries of `tensor`, and what is left of each block."""
    blocks = tensor.blocks
    if len(blocks) == 1 and blocks[0].literal is None:
        block = blocks[0]
        if block.painted is EVERYWHERE and block.size == tensor.size:
            check_entries(tensor.size)
            return
    erases = np.array([block.is_zero and not keep_zeros for block in blocks])
    keys, owners = _written(tensor, erases)
    keys, owners, covered = _last_writes(tensor, keys, owners, erases)
    if covered and warn:
        loser, winner = covered[0]
        _warn_of_overlap(tensor, blocks[loser], blocks[winner], scope)
    for number in {loser for loser, _ in covered}:
        block = blocks[number]
        if block.literal is None:
            left = keys[owners == number]
            coords, _ = _within(left, tensor.shape, block.start, block.axes, block.lengths)
            block.painted = Support.of(coords, len(left), block.lengths)
    is_literal = np.array([block.literal is not None for block in blocks]) & ~erases
    chosen = is_literal[owners]
    values = np.array([block.literal for block in blocks], float)
    tensor.literal_keys, tensor.literal_values = keys[chosen], values[owners[chosen]]
    entries = keys[~erases[owners]]
    if tensor.shape and len(entries) < tensor.size and not _is_written_vector(tensor, keys):
        tensor.keys = entries


def _warn_of_overlap(
    tensor: Tensor, loser: CheckedBlock, winner: CheckedBlock, scope: Scope
) -> None:
    hint = "overlapping blocks are not added: the later one wins"
    if any(len(block.own_axes) > 1 for block in (loser, winner)):
        hint += "; for a diagonal, write `..` in place of `:`"
    message = f"this block of `{tensor.name}` overwrites entries of "
    scope.warn(winner.syntax.span, message + scope.quote(loser.syntax.span), hint)


def _written(tensor: Tensor, erases: Mask) -> tuple[IntArray, IntArray]:
    """List the positions that each block writes, and the number of that block.

    A box of zeros is left out unless it is one entry: it may be huge, and only there for the shape.
    """
    check_entries(
        sum(
            block.painted.count(block.own_axes, block.lengths)
            for block, erasing in zip(tensor.blocks, erases.tolist(), strict=True)
            if block.own_axes and not erasing
        )
    )
    singles, keys, owners = [], [], []
    for number, block in enumerate(tensor.blocks):
        if block.painted is NOWHERE:
            continue
        if not block.own_axes:
            singles.append(number)
        elif not erases[number]:
            keys.append(block_keys(block, block.painted, tensor.shape))
            owners.append(np.full(len(keys[-1]), number))
    starts = np.array([tensor.blocks[number].start for number in singles], np.int64)
    keys.append(
        ravel(starts.reshape(len(singles), len(tensor.shape)).T, tensor.shape, len(singles))
    )
    owners.append(np.array(singles, np.int64))
    return np.concatenate(keys), np.concatenate(owners)


def _last_writes(
    tensor: Tensor, keys: IntArray, owners: IntArray, erases: Mask
) -> tuple[IntArray, IntArray, list[tuple[int, int]]]:
    """Keep the last write to each position. Also list pairs of a block and one that covers it."""
    covered: list[tuple[int, int]] = []
    if not is_increasing(keys):
        order = np.lexsort((owners, keys))
        keys, owners = keys[order], owners[order]
        lost = np.flatnonzero(keys[:-1] == keys[1:])
        lost = lost[~erases[owners[lost]]]
        losers, first = np.unique(owners[lost], return_index=True)
        covered += zip(losers.tolist(), owners[lost[first] + 1].tolist(), strict=True)
        last = np.append(run_starts(keys)[1:], len(keys)) - 1
        keys, owners = keys[last], owners[last]
    stride = row_major_strides(tensor.shape)[0] if tensor.shape else 1
    for number in np.flatnonzero(erases).tolist():
        block = tensor.blocks[number]
        if block.own_axes:
            rows = np.array([block.start[0], block.start[0] + block.shape[0]])
            near = slice(*np.searchsorted(keys, rows * stride))
            _, inside = _within(keys[near], tensor.shape, block.start, block.axes, block.lengths)
            hit = inside & (owners[near] < number) & ~erases[owners[near]]
            covered += [(loser, number) for loser in np.unique(owners[near][hit]).tolist()]
            owners[near][hit] = number
    return keys, owners, covered


def _is_written_vector(tensor: Tensor, keys: IntArray) -> bool:
    """Tell whether `tensor` is a vector that `keys` and its blocks of zeros cover."""
    zeros = [block for block in tensor.blocks if block.is_zero]
    if len(tensor.shape) != 1 or len(keys) + sum(block.size for block in zeros) < tensor.size:
        return False
    check_entries(tensor.size)
    written = np.zeros(tensor.size, bool)
    written[keys] = True
    for block in zeros:
        written[block.start[0] : block.start[0] + block.shape[0]] = True
    return bool(written.all())
