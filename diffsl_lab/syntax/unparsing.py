"""A module back to text, with its placeholders filled in and our additions spelt out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain, count

import numpy as np

from diffsl_lab.errors import Span
from diffsl_lab.syntax import ast, names
from diffsl_lab.syntax.lexer import Token, tokenize
from diffsl_lab.syntax.parser import parse
from diffsl_lab.syntax.placeholders import Placeholders
from diffsl_lab.syntax.plain import Edit, edited, in_plain_diffsl
from diffsl_lab.syntax.spelling import spelled_out

_ADDED_TOKENS = ("POWER", "PERCENT", "COMPARISON", "AND", "OR", "NOT", "HYPOT")
_ADDED_WORDS = ("mod", "hypot", "inf")


def unparse(module: ast.Module) -> str:
    """Return the module's text, as plain DiffSL where that can say the same, with its comments.

    An array that is all of a definition is written out in place. Any other becomes a constant
    tensor of its own, just above the definition that uses it.
    """
    text = module.source.text
    tokens = tokenize(text)
    edits = [edit for token in tokens if (edit := _respelt(token))]
    if "{{" in text:
        placeholders = Placeholders(module.data)
        nodes = (placeholders.fill(token) for token in tokens if token.type == "PLACEHOLDER")
        edits += [(n.span, _number(n.value)) for n in nodes if isinstance(n, ast.Number)]
        taken = {names.key_of(token.text) for token in tokens}
        for definition in module.definitions:
            edits.extend(_array_edits(module, definition, taken))
    text = edited(text, edits)
    if not any(token.type in _ADDED_TOKENS or token.text in _ADDED_WORDS for token in tokens):
        return text
    return in_plain_diffsl(parse(text), tokenize(text))


def _respelt(token: Token) -> Edit | None:
    """Return the usual spelling of a token that has another."""
    if token.type == "STAR" and token.text != "*":
        return token.span, "*"
    if token.text.startswith("`"):
        name, indices, _ = names.split(token.text)
        return token.span, names.spell(name) + (f"_{indices}" if indices else "")
    return None


def _array_edits(module: ast.Module, definition: ast.Definition, taken: set[str]) -> Iterator[Edit]:
    above = Span(definition.span.start, definition.span.start)
    for block in definition.formulas:
        if isinstance(block.value, ast.Read):
            continue
        for node in ast.postorder(block.value):
            if not isinstance(node, ast.Array):
                continue
            placeholder = module.source.text[node.span.start : node.span.end]
            spare = (index for index in names.INDICES if index not in definition.indices)
            indices = (definition.indices + "".join(spare))[: len(node.shape)]
            blocks = list(_entries(node))
            if _lacks_only_its_last(node):
                # A vector is dense if every entry is written, if only as 0. So its length comes
                # from a first block that writes none.
                (length,), blank = node.shape, _fresh_name(placeholder, "Blank", taken)
                yield above, f"{blank}_i {{ ({max(length - 1, 1)}): 0 }}\n"
                blocks.insert(0, f"{blank}_{indices}{'[0:1]' if length == 1 else ''}")
            elif _lacks_its_full_shape(node):
                blocks.append(f"{_position([length - 1 for length in node.shape])}: 0")
            if _fits_in_place(module, definition, node):
                yield node.span, ",\n  ".join(blocks)
                continue
            reference = f"{_fresh_name(placeholder, 'Values', taken)}_{indices}"
            body = "".join(f"  {entry},\n" for entry in blocks)
            yield above, f"{reference} {{\n{body}}}\n"
            yield node.span, reference


def _lacks_only_its_last(array: ast.Array) -> bool:
    return array.shape == (len(array.values) + 1,) and _lacks_its_full_shape(array)


def _lacks_its_full_shape(array: ast.Array) -> bool:
    """Tell whether the entries of a sparse array stop short of its end, along any axis."""
    coords = array.coords
    return coords is not None and tuple(coords.max(axis=1, initial=-1) + 1) != array.shape


def _fits_in_place(module: ast.Module, definition: ast.Definition, array: ast.Array) -> bool:
    block, *others = definition.blocks
    if others or block.span != array.span or len(definition.indices) != len(array.shape):
        return False
    # In an input or a state, which entries are written matters, not only their values.
    listed = [name.key for name in module.inputs.names] if module.inputs else []
    return array.coords is None or definition.key not in (*names.SPECIAL, *listed)


def _fresh_name(placeholder: str, suffix: str, taken: set[str]) -> str:
    stem = (spelled_out(placeholder) + suffix).lstrip("0123456789")
    numbered = (f"{stem}{number}" for number in count(2))
    name = next(name for name in chain([stem], numbered) if name not in taken)
    taken.add(name)
    return name


def _entries(array: ast.Array) -> Iterator[str]:
    """Yield a block for each of the array's entries."""
    values = array.values.tolist()
    if array.coords is None and len(array.shape) == 1:
        yield from map(_literal, values)
        return
    coords = array.coords
    if coords is None:
        coords = np.indices(array.shape).reshape(len(array.shape), -1)
    for position, value in zip(coords.T.tolist(), values, strict=True):
        # A bare 0 would take its entry out of the pattern.
        yield f"{_position(position)}: {_literal(value)}{' * 1' if value == 0 else ''}"


def _position(coordinates: list[int]) -> str:
    return f"({', '.join(map(str, coordinates))})"


def _literal(value: float) -> str:
    return repr(value).removesuffix(".0")


def _number(value: float) -> str:
    """Return `value` in a form that can stand after any operator."""
    return f"({_literal(value)})" if math.copysign(1, value) < 0 else _literal(value)
