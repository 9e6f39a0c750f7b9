"""A model as the equations that it stands for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from diffsl_lab.analysis.checked import Block, Tensor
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


def equations(model: Model) -> Iterator[Equation]:
    """Yield the equations first, then all that they rest on. Each is set when it is asked for."""
    return _Writer(model).equations()


class _Writer:
    def __init__(self, model: Model) -> None:
        self._model, self._checked = model, model._core.checked
        self._shapes = Shapes(model)
        self._setter = mathml.Typesetter(model.ast.source.text, self._derivative_named)
        self._states, self._masses = self._blocks_by_place("u"), self._blocks_by_place("M")
        self._definitions = {definition.name: definition for definition in model.ast.definitions}

    def equations(self) -> Iterator[Equation]:
        listed = (
            {name.name for name in self._model.ast.inputs.names} if self._model.ast.inputs else ()
        )
        roles = {name: "in" if name in listed else name for name in self._definitions}
        is_aligned = set(self._masses) == set(self._blocks_by_place("F"))
        roles = {name: role for name, role in roles.items() if name != "dudt"}
        if "M" in roles:
            roles["M"] = "hidden" if is_aligned else "F"
        for role, section in _SECTIONS.items():
            names = [
                n
                for n, r in roles.items()
                if r == role or not (role or r in _SECTIONS or r == "hidden")
            ]
            # The constants of an exported model are many, and say least.
            if len(names) > 30:
                names.sort(key=lambda name: not self._checked.symbols[name].tensor.depends)
            if role == "F" and self._masses and not is_aligned:
                span = self._definitions["M"].header
                right = [operator("=") + symbol("F")]
                yield Equation(section, symbol("M"), right, "entry by entry", span)
            for name in names:
                for equation in self._tensor(self._definitions[name], is_aligned):
                    yield equation._replace(section=section)
                    for short, chunks in self._setter.abbreviations:
                        yield _equation(short, chunks, "where", equation.span)._replace(
                            section=section
                        )
                    self._setter.abbreviations.clear()

    def _written(self, name: str) -> Tensor | None:
        tensor = self._checked.special(name)
        return tensor and (tensor.initial or tensor)

    def _blocks_by_place(self, name: str) -> dict[tuple[int, int], Block]:
        tensor = self._written(name)
        return {_place(block): block for block in tensor.blocks} if tensor else {}

    def _tensor(self, definition: ast.Definition, is_aligned: bool) -> Iterator[Equation]:
        tensor = self._written(definition.name)
        assert tensor
        if summary := self._summary(definition, tensor):
            yield summary
            return
        for block in tensor.blocks:
            right, span = self._value(block, definition.indices), block.syntax.span
            index, name = definition.indices[:1] or "i", definition.name
            note = self._note(block, definition, tensor)
            if name == "F" and self._masses and is_aligned:
                mass = self._value(self._masses[_place(block)], self._definitions["M"].indices)
                yield _equation(self._setter.operand(mass).markup, right.chunks, note, span)
            elif name == "F" and self._states and not self._masses:
                yield _equation(_derivative(self._state(block, index)), right.chunks, note, span)
            elif name == "u":
                start = self._state(block, index) + mathml.fenced("<mn>0</mn>", tall=False)
                yield _equation(start, right.chunks, note, span)
            elif name == "reset":
                yield _equation(self._state(block, index), right.chunks, note, span, "←")
            elif name == "stop":
                yield _equation(
                    "<mn>0</mn>", right.chunks, note or f"event {_place(block)[0]}", span
                )
            else:
                yield _equation(self._name(block, definition, tensor), right.chunks, note, span)

    def _summary(self, definition: ast.Definition, tensor: Tensor) -> Equation | None:
        """Write a table of numbers as a small matrix, or only say what it is."""
        blocks, name = tensor.blocks, definition.name
        if tensor.depends or name in _SECTIONS or any(block.syntax.label for block in blocks):
            return None
        if tensor.size > 1 and max(tensor.shape) <= _LARGEST_MATRIX and len(tensor.shape) <= 2:
            if any(block.literal is None for block in blocks) and len(blocks) == 1:
                return None
            values = self._model.tensor(name).reshape(tensor.shape[0], -1)
            values = values.T if len(tensor.shape) == 1 else values
            if all(block.literal is not None for block in blocks):
                cells = (
                    "".join(f"<mtd>{mathml.number(x).markup}</mtd>" for x in r) for r in values
                )
                table = "".join(f"<mtr>{line}</mtr>" for line in cells)
                matrix = mathml.fenced(f'<mtable class="matrix">{table}</mtable>', "[]")
                return _equation(symbol(name), [matrix], "", definition.span)
        if len(blocks) <= _MOST_LITERAL_BLOCKS or any(b.literal is None for b in blocks):
            return None
        power = f"<msup><mi>ℝ</mi>{words(shape_text(tensor.shape))}</msup>"
        return _equation(symbol(name), [power], f"{tensor.entries:,} numbers", definition.span, "∈")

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

    def _name(self, block: Block, definition: ast.Definition, tensor: Tensor) -> str:
        if block.syntax.label:
            indices = definition.indices * (block.size > 1)
            return symbol(block.syntax.label.name, mathml.letters(indices))
        if block.size == 1 and tensor.size > 1:
            return symbol(definition.name, words(position_text(block.start, block.shape)))
        if len(tensor.shape) == 1 and block.shape != tensor.shape:
            return symbol(definition.name, words(position_text(block.start, block.shape)))
        return symbol(definition.name, mathml.letters(definition.indices * (tensor.size > 1)))

    def _note(self, block: Block, definition: ast.Definition, tensor: Tensor) -> str:
        if block.size == 1:
            return ""
        if len(block.shape) == 1:
            return f"{block.size:,} entries"
        is_diagonal = len(block.own_axes) < sum(length > 1 for length in block.shape)
        if block.shape == tensor.shape and not is_diagonal:
            return shape_text(block.shape)
        box = position_text(block.start, block.shape)
        return f"along the diagonal of [{box}]" if is_diagonal else f"in [{box}]"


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
