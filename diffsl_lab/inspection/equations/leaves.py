"""The names and arrays in an expression, as the entries that they stand for."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from diffsl_lab.analysis.checked import CheckedBlock, CheckedModel, Symbol, Tensor
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.indexing import select
from diffsl_lab.analysis.scope import Scope
from diffsl_lab.inspection.equations import mathml
from diffsl_lab.inspection.equations.coverage import first_entry
from diffsl_lab.inspection.equations.mathml import COMMA, FRACTION, Markup, row, upright
from diffsl_lab.inspection.equations.notation import Coordinate, Notation
from diffsl_lab.inspection.equations.typesetting import Indices, Typesetter
from diffsl_lab.syntax import ast

_MOST_TERMS_UNFOLDED = 150


class Gloss(NamedTuple):
    """What a symbol that the model does not define stands for."""

    left: str
    relation: str
    right: list[str]
    remark: str = ""


class Leaves:
    """Owns the `notation` and the `typesetter` of a model, and gives the latter its leaves."""

    def __init__(self, checked: CheckedModel) -> None:
        self._checked, defined = checked, checked.defined
        self._scope = Scope(checked.module, checked.modes, checked.files)
        self.referenced = {
            node.key
            for definition in checked.module.definitions
            for block in definition.blocks
            if not isinstance(block.value, ast.Read)
            for node in ast.postorder(block.value)
            if isinstance(node, ast.Reference)
        }
        # Where two names would look alike, the earlier keeps its look. So ours come first, then
        # the plain ones, and those that no row will show do not compete.
        shown = ["t", "u", "out", "in", *(["N"] if checked.indexes_by_mode else [])]
        unseen = {*filter(checked.special, ("F", "M", "dudt", "stop", "reset"))} - self.referenced
        if "u" not in defined or "F" not in defined:
            unseen.clear()
        keys = (key for key in (*defined, *sorted(self.referenced)) if key not in unseen)
        own = sorted(keys, key=lambda key: not (key.isascii() and key.isalnum()))
        indexed = (key for key, symbol in defined.items() if symbol.size > 1)
        self.notation = Notation([*shown, *own], indexed)
        self.typesetter = Typesetter(self.notation, self._leaf)
        states = checked.special("u")
        blocks = states.initial.blocks if states and states.initial else []
        self._states = sorted(blocks, key=first_entry)
        self._glosses: list[Gloss] = []
        self._explained: set[str] = set()
        self._terms_of = cache(self._find_terms)

    def take_glosses(self) -> list[Gloss]:
        """Return, and forget, what explains the symbols that have been made up meanwhile."""
        named = [Gloss(left, "=", right) for left, right in self.typesetter.abbreviations]
        found, self._glosses = [*named, *self._glosses], []
        self.typesetter.abbreviations.clear()
        return found

    def entry(self, key: str, coordinates: Sequence[Coordinate]) -> Markup:
        if key == "u":
            self._explain_states()
        is_single = self._checked.defined[key].size == 1
        return self.notation.entry(key, () if is_single else coordinates)

    def state(self, start: int, count: int, at: Coordinate) -> Markup:
        """Name the state `start + at`, where `at` stays below `count`."""
        if not at.letter and not at.shift:
            start, count, at = start + at.offset, 1, Coordinate()
        block = self._states[bisect_right(self._states, start, key=first_entry) - 1]
        first, label = first_entry(block), block.syntax.label
        if label and start + count <= first + block.size:
            return self.entry(label.key, [at.plus(start - first)])
        return self.entry("u", [at.plus(start)])

    def _explain_states(self) -> None:
        """Say once that `u` is the list of the labelled states, as in u = (x, z)."""
        if "u" in self._explained or not any(block.syntax.label for block in self._states):
            return
        self._explained.add("u")
        entries = []
        for block in self._states:
            ends = (
                self.state(first_entry(block), 1, Coordinate("", k)) for k in (0, block.size - 1)
            )
            first, last = (end.markup for end in ends)
            entries += (
                [first, "<mo>…</mo>", last] if block.size > 2 else [first, last][: block.size]
            )
        chunks = [f"{entry}{COMMA}" for entry in entries[:-1]] + entries[-1:]
        if len(entries) > 1:
            chunks[0] = '<mo stretchy="false">(</mo>' + chunks[0]
            chunks[-1] += '<mo stretchy="false">)</mo>'
        self._glosses.append(Gloss(self.notation.entry("u").markup, "=", chunks))

    def _leaf(self, node: ast.Reference | ast.Array, indices: Indices) -> Markup:
        if isinstance(node, ast.Array):
            return self._array(node, indices)
        symbol = self._checked.defined.get(node.key)
        if symbol is None:
            return mathml.number(np.inf) if node.key == "inf" else self.notation.entry(node.key)
        coordinates, start, count = self._coordinates(node, symbol, indices)
        tensor, at = symbol.tensor, coordinates[0] if coordinates else Coordinate()
        if tensor.initial and self._states and tensor.depends & (Depends.STATE | Depends.DUDT):
            first = (*symbol.start, 0)[0] + start
            if Depends.DUDT in tensor.depends:
                return derivative(self.state(first, count, at.plus(-start)))
            if not symbol.is_label and count < tensor.size:
                return self.state(first, count, at.plus(-start))
        if not (symbol.is_label or at.letter or at.shift) and (terms := self._terms_of(tensor)):
            return self._unfolded(terms.get(at.offset, []), indices) or self.entry(node.key, [at])
        return self.entry(node.key, coordinates)

    def _coordinates(
        self, node: ast.Reference, symbol: Symbol, indices: Indices
    ) -> tuple[list[Coordinate], int, int]:
        """Return also, for a vector, the first of the entries within reach, and their count."""
        shape, start, count, shift = symbol.shape, 0, symbol.size, ""
        if node.start is not None:
            selection = select(node, symbol.size, self._scope)
            shape = tuple(min(length, selection.width) for length in shape)
            if selection.uses_mode:
                piece = self.typesetter.expression(node.start, indices, truncates=True)
                shift = self.typesetter.operand(piece).markup
            else:
                start, count = selection.starts[0], selection.width
        letters = node.indices.ljust(len(shape))
        coordinates = [
            indices(index, length)._replace(shift=shift).plus(start) if whole > 1 else Coordinate()
            for index, length, whole in zip(letters, shape, symbol.shape, strict=True)
        ]
        return coordinates, start, count

    def _array(self, array: ast.Array, indices: Indices) -> Markup:
        if max(array.shape) == 1:
            return mathml.number(array.values.sum())
        name = self._checked.module.source.text[slice(*array.span)].strip("{} \t\n")
        key = f"{{{{{name}}}}}\n"  # Like no name of the model.
        self.notation.add(key, name, f"Python’s {name}")
        if key not in self._explained:
            self._explained.add(key)
            relation, right = "∈", mathml.reals(array.shape)
            if mathml.is_small(array.shape):
                values = np.zeros(array.shape)
                where = ... if array.coords is None else tuple(array.coords)
                values[where] = array.values.reshape(values[where].shape)
                relation, right = "=", mathml.matrix(values)
            left = self.notation.entry(key).markup
            self._glosses.append(Gloss(left, relation, [right], "from Python"))
        letters = indices.header.ljust(len(array.shape))
        return self.notation.entry(key, [*map(indices, letters, array.shape)])

    def _find_terms(self, tensor: Tensor) -> dict[int, list[tuple[float, ast.Expr]]]:
        """Find the terms of each row of `S_ij * v_j`, if `S` is numbers and `v` a list of names.

        That is how a network of reactions is written, and its rows are what a reader wants.
        """
        if len(tensor.shape) != 1 or len(tensor.blocks) != 1 or tensor.blocks[0].start != (0,):
            return {}
        header = self._scope.declared[tensor.name][1].indices
        match tensor.blocks[0].syntax.value:
            case ast.Binary(
                "*", ast.Reference(start=None) as left, ast.Reference(start=None) as right
            ):
                first, second = (self._checked.defined.get(side.key) for side in (left, right))
            case _:
                return {}
        if left.indices != header + right.indices or len({*left.indices}) != 2:
            return {}
        if not first or not second or first.is_label or second.is_label:
            return {}
        table, vector = first.tensor, second.tensor
        names = [_name_of(block, at) for at, block in enumerate(vector.blocks)]
        keys, values = table.literal_keys, table.literal_values
        if keys is None or values is None or any(b.literal is None for b in table.blocks):
            return {}
        if table.shape != (tensor.size, len(names)) or not all(names):
            return {}
        terms: dict[int, list[tuple[float, ast.Expr]]] = {}
        for key, value in zip(keys.tolist(), values.tolist(), strict=True):
            name = names[key % len(names)]
            assert name
            terms.setdefault(key // len(names), []).append((value, name))
        return terms

    def _unfolded(self, terms: list[tuple[float, ast.Expr]], indices: Indices) -> Markup | None:
        """Write a row of `S_ij * v_j` as its terms, unless there are none or too many."""
        if len(terms) > _MOST_TERMS_UNFOLDED:
            return None
        total = None
        for count, name in terms:
            term = self.typesetter.expression(name, indices)
            if abs(count) != 1:
                term = self.typesetter.product(mathml.number(abs(count)), term)
            if total is None:
                total = mathml.negated(term) if count < 0 else term
            else:
                total = self.typesetter.sum("-" if count < 0 else "+", total, term)
        return total


def _name_of(block: CheckedBlock, at: int) -> ast.Reference | None:
    """Return a name for the entry `at` of a vector, if `block` is just that entry and has one."""
    label, value = block.syntax.label, block.syntax.value
    if block.start != (at,) or block.size > 1:
        return None
    if label:
        return ast.Reference(label.name, "", None, None, label.span, label.is_quoted)
    if isinstance(value, ast.Reference) and not value.indices and value.start is None:
        return value
    return None


def derivative(state: Markup) -> Markup:
    gap = '<mspace width="0.15em"></mspace>' if 'class="word"' in state.markup else ""
    markup = (
        f"<mfrac>{row(upright('d'), gap, state.markup)}{row(upright('d'), '<mi>t</mi>')}</mfrac>"
    )
    return Markup([markup], FRACTION, state.width + 2, is_tall=True)
