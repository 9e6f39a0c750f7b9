"""A model as the equations that it stands for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from diffsl_lab.analysis.checked import SPECIAL_NAMES, Block, Tensor
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.errors import Span
from diffsl_lab.inspection import mathml
from diffsl_lab.inspection.mathml import operator, row, symbol, words
from diffsl_lab.inspection.tree import Shapes, position_text, shape_text
from diffsl_lab.model import Model
from diffsl_lab.syntax import ast

_MOST_CHUNKS = 150
_MOST_LITERAL_BLOCKS = 8
_LARGEST_MATRIX = 6
_MOST_IN_ORDER = 30
_SECTIONS = {
    "F": "Equations",
    "": "Definitions",
    "u": "Initial values",
    "in": "Inputs",
    "out": "Outputs",
    "stop": "Events",
    "reset": "After an event",
}
_D = '<mi mathvariant="normal">d</mi>'


class Equation(NamedTuple):
    """`left` is MathML, and so is each chunk of `right`, which starts with the relation."""

    section: str
    left: str
    right: list[str]
    note: str
    span: Span


def equations(model: Model, t0: float = 0.0) -> Iterator[Equation]:
    """Yield the equations first, then all that they rest on. Each is set when it is asked for."""
    return _Writer(model, t0).equations()


class _Writer:
    def __init__(self, model: Model, t0: float) -> None:
        self._start = mathml.fenced(mathml.number(t0).markup, tall=False)
        self._model, self._checked = model, model._core.checked
        self._shapes = Shapes(model)
        self._setter = mathml.Typesetter(model.ast.source.text, self._derivative_named)
        self._states, self._masses = self._blocks_by_place("u"), self._blocks_by_place("M")
        self._is_aligned = set(self._masses) == set(self._blocks_by_place("F"))
        self._definitions = {definition.name: definition for definition in model.ast.definitions}

    def equations(self) -> Iterator[Equation]:
        for section, names in self._sections().items():
            if "M" in names:
                right, span = [operator("=") + symbol("F")], self._definitions["M"].header
                yield Equation(section, symbol("M"), right, "entry by entry", span)
            for name in names:
                for equation in self._tensor(self._definitions[name]):
                    named = self._setter.abbreviations
                    asides = [_equation(*each, "where", equation.span) for each in named]
                    named.clear()
                    yield from (each._replace(section=section) for each in (equation, *asides))

    def _sections(self) -> dict[str, list[str]]:
        inputs = self._model.ast.inputs
        listed = {name.name for name in inputs.names} if inputs else set()
        sections: dict[str, list[str]] = {title: [] for title in _SECTIONS.values()}
        for name in self._definitions:
            if name != "dudt" and not (name == "M" and self._is_aligned):
                role = "in" if name in listed else "F" if name == "M" else name
                sections[_SECTIONS.get(role, _SECTIONS[""])].append(name)
        if len(others := sections[_SECTIONS[""]]) > _MOST_IN_ORDER:
            # The constants of an exported model are many, and say least.
            others.sort(key=lambda name: not self._checked.symbols[name].tensor.depends)
        return sections

    def _written(self, name: str) -> Tensor | None:
        tensor = self._checked.special(name)
        return tensor and (tensor.initial or tensor)

    def _blocks_by_place(self, name: str) -> dict[tuple[int, int], Block]:
        tensor = self._written(name)
        return {_place(block): block for block in tensor.blocks} if tensor else {}

    def _tensor(self, definition: ast.Definition) -> Iterator[Equation]:
        tensor, name = self._written(definition.name), definition.name
        assert tensor
        if table := self._table(definition, tensor):
            yield table
            return
        for block in tensor.blocks:
            right = self._value(block, definition.indices).chunks
            left, note = self._left(block, definition, tensor), _note(block, tensor)
            if name == "stop":
                note = note or f"stop[{_place(block)[0]}]"
            yield _equation(left, right, note, block.syntax.span, "←" if name == "reset" else "=")

    def _left(self, block: Block, definition: ast.Definition, tensor: Tensor) -> str:
        name, index = definition.name, definition.indices[:1] or "i"
        if name == "F" and self._masses and self._is_aligned:
            mass = self._value(self._masses[_place(block)], self._definitions["M"].indices)
            return self._setter.operand(mass).markup
        if name == "F" and self._states and not self._masses:
            return _derivative(self._state(block, index))
        if name in ("u", "reset") and self._states:
            return self._state(block, index) + self._start * (name == "u")
        return "<mn>0</mn>" if name == "stop" else _name(block, definition, tensor)

    def _table(self, definition: ast.Definition, tensor: Tensor) -> Equation | None:
        """Write plain numbers as a small matrix or, if they are many, only say what they are."""
        name, span = definition.name, definition.span
        is_plain = all(b.literal is not None and not b.syntax.label for b in tensor.blocks)
        if not is_plain or tensor.size == 1 or name in SPECIAL_NAMES:
            return None
        if max(tensor.shape) <= _LARGEST_MATRIX and len(tensor.shape) <= 2:
            values = self._model.tensor(name).reshape(-1, tensor.shape[-1])
            return _equation(symbol(name), [mathml.matrix(values.tolist())], "", span)
        if len(tensor.blocks) <= _MOST_LITERAL_BLOCKS:
            return None
        space = f"<msup><mi>ℝ</mi>{words(shape_text(tensor.shape))}</msup>"
        return _equation(symbol(name), [space], f"{tensor.entries:,} numbers", span, "∈")

    def _value(self, block: Block, header: str) -> mathml.Piece:
        value = block.syntax.value
        piece = self._setter.expression(value)
        if block.nodes[-1].op != "sum" or isinstance(value, ast.Read):
            return piece
        if piece.binding < mathml.PRODUCT:
            piece = self._setter.operand(piece, mathml.PRODUCT)
        over = row(mathml.letters("".join(self._shapes.summed(value, header))))
        piece.chunks[0] = f"<munder><mo>∑</mo>{over}</munder>{piece.chunks[0]}"
        return piece

    def _state(self, block: Block, index: str) -> str:
        """Name the states that lie where `block` does."""
        start, size = _place(block)
        state = self._states.get((start, size))
        if state and state.syntax.label:
            return symbol(state.syntax.label.name, mathml.letters(index) * (size > 1))
        if size == self._model._core.states.count:
            return symbol("u", mathml.letters(index) * (size > 1))
        if size == 1:
            name, _, entry = self._model._core.states.names[start].rstrip("]").partition("[")
            return symbol(name, entry and words(entry))
        return symbol("u", words(position_text((start,), (size,))))

    def _derivative_named(self, node: ast.Reference) -> str | None:
        found = self._checked.symbols.get(node.name)
        if not (found and found.tensor.initial and found.tensor.depends == Depends.DUDT):
            return None
        if not found.is_label:
            return _derivative(symbol("u", mathml.letters(node.indices)))
        block = next(b for b in found.tensor.initial.blocks if b.start == found.start)
        return _derivative(self._state(block, node.indices)) if self._states else None


def _name(block: Block, definition: ast.Definition, tensor: Tensor) -> str:
    if block.syntax.label:
        indices = definition.indices * (block.size > 1)
        return symbol(block.syntax.label.name, mathml.letters(indices))
    if len(tensor.shape) == 2 and _is_diagonal(block) and not block.nodes[-1].axes:
        index, shift = mathml.letters(definition.indices[0]), block.start[1] - block.start[0]
        sign = f"<mo>{'+' if shift > 0 else '−'}</mo><mn>{abs(shift)}</mn>" * bool(shift)
        return symbol(definition.name, f"{index}<mo>,</mo>{index}{sign}")
    if block.size < tensor.size and (block.size == 1 or len(tensor.shape) == 1):
        return symbol(definition.name, words(position_text(block.start, block.shape)))
    return symbol(definition.name, mathml.letters(definition.indices * (tensor.size > 1)))


def _note(block: Block, tensor: Tensor) -> str:
    if block.size == 1:
        return ""
    if len(block.shape) == 1:
        return f"{block.size:,} entries"
    is_diagonal = _is_diagonal(block)
    if block.shape == tensor.shape and not is_diagonal:
        return shape_text(block.shape)
    box = position_text(block.start, block.shape)
    return f"along the diagonal of [{box}]" if is_diagonal else f"in [{box}]"


def _is_diagonal(block: Block) -> bool:
    return len(block.own_axes) < sum(length > 1 for length in block.shape)


def _place(block: Block) -> tuple[int, int]:
    return (*block.start, 0)[0], block.size


def _derivative(markup: str) -> str:
    gap = '<mspace width="0.15em"></mspace>' * ('class="word"' in markup)
    return f"<mfrac>{row(_D, gap, markup)}{row(_D, '<mi>t</mi>')}</mfrac>"


def _equation(left: str, right: list[str], note: str, span: Span, relation: str = "=") -> Equation:
    chunks = [operator(relation) + right[0], *right[1:_MOST_CHUNKS]]
    if len(right) > _MOST_CHUNKS:
        chunks.append(words(f"\N{NBSP}… and {len(right) - _MOST_CHUNKS:,} more terms"))
    return Equation("", left, chunks, note, span)
