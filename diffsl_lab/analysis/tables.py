"""The tensors behind an `interp1d` whose values depend on inputs.

No address may depend on a value, or derivatives by the table would have no fixed pattern. So each
of its values is weighted by a hat that rises from the knot before and falls to the knot after.
"""

from __future__ import annotations

from diffsl_lab.analysis.checked import CheckedBlock, Node, Tensor, View


def with_ends_repeated(knots: Tensor) -> Tensor:
    """Return `knots` with its first and last entries twice, so that each has two neighbours."""
    size, span, syntax = knots.size, knots.span, knots.blocks[0].syntax
    padded = Tensor(knots.name, span, (size + 2,), uses={knots: span})
    for start, source, length in ((0, 0, 1), (1, 0, size), (size + 1, size - 1, 1)):
        lengths = {0: length} if length > 1 else {}
        axes = (0 if lengths else None,)
        node = Node("view", (), tuple(lengths), knots.depends, View(knots, (source,), axes), span)
        padded.blocks.append(CheckedBlock(syntax, [node], lengths, (start,), (length,), axes))
    return padded
