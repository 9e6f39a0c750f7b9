"""A module back to text, with its placeholders filled in."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from diffsl_lab.errors import Span
from diffsl_lab.syntax import ast
from diffsl_lab.syntax.lexer import tokenize
from diffsl_lab.syntax.placeholders import Placeholders
from diffsl_lab.syntax.spelling import spelled_out

_SPECIAL = ("in", "u", "dudt", "M", "F", "out", "stop", "reset")
_INDICES = "ijklmnopqrstuvwxyzabcdefgh"


def unparse(module: ast.Module) -> str:
    """Return the module's text as plain DiffSL, with its comments and layout.

    An array that is all of a definition is written out in place. Any other becomes a constant
    tensor of its own, just above the definition that uses it.
    """
    text = module.source.text
    if "{{" not in text:
        return text
    tokens = tokenize(text)
    placeholders = Placeholders(module.data)
    nodes = (placeholders.fill(token) for token in tokens if token.type == "PLACEHOLDER")
    edits = [(node.span, _number(node.value)) for node in nodes if isinstance(node, ast.Number)]
    taken = {token.text.partition("_")[0] for token in tokens}
    for definition in module.definitions:
        edits.extend(_array_edits(module, definition, taken))

    pieces: list[str] = []
    done = 0
    for span, replacement in sorted(edits, key=lambda edit: edit[0]):
        pieces += text[done : span.start], replacement
        done = span.end
    return "".join(pieces) + text[done:]


def _array_edits(
    module: ast.Module, definition: ast.Definition, taken: set[str]
) -> Iterator[tuple[Span, str]]:
    for block in definition.blocks:
        if isinstance(block.value, ast.Read):
            continue
        for node in ast.postorder(block.value):
            if not isinstance(node, ast.Array):
                continue
            if _fits_in_place(module, definition, node):
                yield node.span, ",\n  ".join(_blocks(node))
                continue
            name = _fresh_name(module.source.text[node.span.start : node.span.end], taken)
            spare = (index for index in _INDICES if index not in definition.indices)
            reference = f"{name}_{(definition.indices + ''.join(spare))[: len(node.shape)]}"
            body = "".join(f"  {entry},\n" for entry in _blocks(node))
            yield Span(definition.span.start, definition.span.start), f"{reference} {{\n{body}}}\n"
            yield node.span, reference


def _fits_in_place(module: ast.Module, definition: ast.Definition, array: ast.Array) -> bool:
    block, *others = definition.blocks
    if others or block.span != array.span or len(definition.indices) != len(array.shape):
        return False
    # In an input or a state, which entries are written matters, not only their values.
    listed = [listed.name for listed in module.inputs.names] if module.inputs else []
    return array.coords is None or definition.name not in (*_SPECIAL, *listed)


def _fresh_name(placeholder: str, taken: set[str]) -> str:
    stem = (spelled_out(placeholder) + "Values").lstrip("0123456789")
    name = next(name for k in count(1) if (name := stem + str(k) * (k > 1)) not in taken)
    taken.add(name)
    return name


def _blocks(array: ast.Array) -> Iterator[str]:
    """Yield blocks that give the array's shape, values and pattern."""
    values = array.values.tolist()
    if array.coords is None and len(array.shape) == 1:
        yield from map(_literal, values)
        return
    coords = array.coords
    if coords is None:
        coords = np.indices(array.shape).reshape(len(array.shape), -1)
    positions = coords.T.tolist()
    for position, value in zip(positions, values, strict=True):
        # A bare 0 would take its entry out of the pattern.
        yield f"{_position(position)}: {_literal(value)}{' * 1' * (value == 0)}"
    corner = [length - 1 for length in array.shape]
    if not positions or coords.max(axis=1).tolist() != corner:
        yield f"{_position(corner)}: 0"


def _position(coordinates: list[int]) -> str:
    return f"({', '.join(map(str, coordinates))})"


def _literal(value: float) -> str:
    return repr(value).removesuffix(".0")


def _number(value: float) -> str:
    """Return `value` in a form that can stand after any operator."""
    return f"({_literal(value)})" if math.copysign(1, value) < 0 else _literal(value)
