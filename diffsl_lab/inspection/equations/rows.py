"""The rows of the Equations tab. Each entry of a tensor is given by exactly one of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from diffsl_lab.analysis.checked import CheckedBlock, Tensor
from diffsl_lab.analysis.names import block_entries
from diffsl_lab.analysis.support import unravel
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.errors import Span
from diffsl_lab.inspection.equations import mathml
from diffsl_lab.inspection.equations.coverage import (
    EntryRange,
    common_runs,
    first_entry,
    lost_points,
    runs,
)
from diffsl_lab.inspection.equations.leaves import Leaves, derivative
from diffsl_lab.inspection.equations.mathml import Markup, operator, words
from diffsl_lab.inspection.equations.notation import Coordinate
from diffsl_lab.inspection.equations.typesetting import Indices, free_letter
from diffsl_lab.model import Model
from diffsl_lab.syntax import ast
from diffsl_lab.syntax.names import from_key

_MOST_CHUNKS = 150
_MOST_LITERAL_BLOCKS = 8
_MOST_IN_ORDER = 30
_MOST_EXCEPTIONS = 6
_LONGEST_COMMENT = 80
_COMMENT = re.compile(r"[ \t,}]*(?://|#)[ \t]*([^\n]*)")
_OWN_FORM = {"F": ["u"], "M": ["u", "F"], "reset": ["u"], "stop": []}
"""Tensors that are written as what they mean, such as dx/dt = …, if the model has these others."""
_ELSEWHERE = "all other entries"


class Equation(NamedTuple):
    """`left` is MathML, and so is each chunk of `right`, which starts with the relation.

    `note` says for which indices it holds, or is "where". `remark` adds nothing to its meaning.
    """

    section: str
    left: str
    right: list[str]
    note: str
    remark: str
    span: Span


def equations(
    model: Model, t0: float = 0.0, params: FloatArray | None = None
) -> Iterator[Equation]:
    """Yield the equations first, then all that they rest on. Each is set when it is asked for."""
    return _Writer(model, t0, params).equations()


class _Part(NamedTuple):
    """Points of a block, or entries that no block writes."""

    block: CheckedBlock | None
    entry: list[Coordinate]
    """Where they lie in the tensor."""
    along: dict[int, Coordinate]
    """Where they lie on each axis of the block."""
    note: str
    is_whole: bool
    """Whether they are all the points of the block."""


class _Writer:
    """Throughout, `key` is that of the tensor whose rows are being written."""

    def __init__(self, model: Model, t0: float, params: FloatArray | None) -> None:
        self._model, self._checked = model, model._core.checked
        self._start = mathml.fenced(mathml.number(t0).markup, tall=False)
        self._defaults = model._core.defaults
        self._params = self._defaults if params is None else params
        inputs = self._checked.inputs
        self._offsets = dict(
            zip(inputs, accumulate((t.entries for t in inputs), initial=0), strict=False)
        )
        self._definitions = {definition.key: definition for definition in model.ast.definitions}
        self._leaves = Leaves(self._checked)
        self._typesetter = self._leaves.typesetter

    def equations(self) -> Iterator[Equation]:
        inputs = [tensor.name for tensor in self._checked.inputs]
        others = [k for k in self._definitions if k not in ("u", "dudt", "out", *inputs)]
        if len(others) > _MOST_IN_ORDER:
            # The constants of an exported model are many, and say least.
            others.sort(key=lambda key: not self._checked.defined[key].tensor.depends)
        sections = {
            "Equations": self._dynamics(),
            "Definitions": (row for key in others for row in self._tensor(key)),
            "Initial values": self._initial_values(),
            "Inputs": (row for key in inputs for row in self._tensor(key)),
            "Outputs": self._tensor("out"),
            "Events": self._events(),
            "After an event": self._resets(),
        }
        for section, rows in sections.items():
            for row in rows:
                yield row._replace(section=section)
                for left, relation, right, remark in self._leaves.take_glosses():
                    yield Equation(
                        section, left, _chunks(relation, right), "where", remark, row.span
                    )

    def _written(self, key: str) -> Tensor | None:
        """Return the tensor as the text gives it: for `u`, its initial values."""
        tensor = self._checked.special(key)
        return tensor and (tensor.initial or tensor)

    def _has_own_form(self, key: str) -> bool:
        """Tell a tensor whose rows do not name it. An unfinished model may lack what that needs."""
        return key in _OWN_FORM and all(needed in self._definitions for needed in _OWN_FORM[key])

    def _state_runs(self, key: str) -> list[EntryRange]:
        """Split `F`, `M` or `reset`, with what no block writes taken state by state."""
        tensor, states = self._written(key), self._written("u")
        if not tensor or not states or not self._has_own_form(key):
            return []
        own = runs(tensor)
        gaps = (run for run, _ in common_runs(own, runs(states)) if not run.block)
        return sorted([*(run for run in own if run.block), *gaps], key=lambda run: run.start)

    def _dynamics(self) -> Iterator[Equation]:
        rates, masses = self._state_runs("F"), self._state_runs("M")
        for rate, mass in common_runs(rates, masses or rates):
            at = self._index("F", rate)
            if masses:
                left = self._typesetter.operand(self._value("M", _of_run(mass, at)))
            else:
                left = derivative(self._leaves.state(rate.start, rate.size, at))
            yield self._row("F", left.markup, _of_run(rate, at))

    def _initial_values(self) -> Iterator[Equation]:
        for run in runs(states) if (states := self._written("u")) else ():
            at = self._index("u", run)
            left = self._leaves.state(run.start, run.size, at).markup + self._start
            yield self._row("u", left, _of_run(run, at))

    def _resets(self) -> Iterator[Equation]:
        for run in self._state_runs("reset"):
            at = self._index("reset", run)
            left = self._leaves.state(run.start, run.size, at).markup
            yield self._row("reset", left, _of_run(run, at), "←")

    def _events(self) -> Iterator[Equation]:
        for run in runs(stop) if (stop := self._written("stop")) else ():
            part = _of_run(run, at := self._index("stop", run))
            value = run.block and run.block.syntax.value
            if isinstance(value, ast.Not | ast.Binary) and ast.is_condition(value):
                chunks = self._typesetter.expression(value, self._indices("stop", part)).chunks
                row = self._row("stop", words("when\N{NBSP}"), part, "", chunks)
            else:
                row = self._row("stop", mathml.integer(0), part)
            place = f"{at.letter} + {run.start}".removesuffix(" + 0") if at.letter else run.start
            yield row._replace(remark="; ".join(filter(None, [f"stop[{place}]", row.remark])))

    def _tensor(self, key: str) -> Iterator[Equation]:
        """Define a tensor and its labels: of one that has a form of its own, only what is read."""
        if not (tensor := self._written(key)):
            return
        read = self._leaves.referenced
        is_read = key in read
        labelled = [block for block in tensor.blocks if block.syntax.label]
        if self._has_own_form(key) and not is_read:
            wanted = (b for b in labelled if b.syntax.label and b.syntax.label.key in read)
            yield from (row for block in wanted for row in self._label(key, block))
            return
        if table := self._table(key, tensor):
            yield table
            return
        parts = list(self._parts(key, tensor))
        # The rows say `r[0] = f = 1` if `r` itself matters, and otherwise just `f = 1`.
        is_named = is_read or (key not in ("in", "out") and not all(map(_is_labelled, parts)))
        done = set()
        for part in parts:
            block = part.block
            label = block and block.syntax.label
            if not block or not label:
                yield self._row(key, self._leaves.entry(key, part.entry).markup, part)
            elif is_named:
                place = self._leaves.entry(key, part.entry).markup
                name = self._label_entry(block, part.along)
                if part.is_whole and block.size == prod(block.shape):
                    done.add(block)
                    row = self._row(key, place, part)
                    yield row._replace(right=[operator("=") + name.markup, *row.right])
                else:
                    yield self._row(key, place, part, "=", name.chunks)
            elif block not in done:
                done.add(block)
                yield from self._label(key, block)
        for block in labelled:
            if block not in done:
                yield from self._label(key, block)

    def _label(self, key: str, block: CheckedBlock) -> Iterator[Equation]:
        assert block.syntax.label
        part = self._of_block(key, block, np.zeros(0, np.int64))
        yield self._row(key, self._label_entry(block, part.along).markup, part)
        if block.size < prod(block.shape):
            rest = self._others(key)
            yield self._row(
                key, self._leaves.entry(block.syntax.label.key, rest.entry).markup, rest
            )

    def _label_entry(self, block: CheckedBlock, along: Mapping[int, Coordinate]) -> Markup:
        assert block.syntax.label
        entry = [Coordinate() if axis is None else along[axis] for axis in block.axes]
        return self._leaves.entry(block.syntax.label.key, entry)

    def _parts(self, key: str, tensor: Tensor) -> Iterator[_Part]:
        if len(tensor.shape) <= 1:
            yield from (_of_run(run, self._index(key, run)) for run in runs(tensor))
            return
        losses, covered = lost_points(tensor), 0
        for at, block in enumerate(tensor.blocks):
            lost = np.zeros(0, np.int64) if losses is None else losses[at]
            if len(lost) < block.size:
                part = self._of_block(key, block, lost)
                if losses is None and at < len(tensor.blocks) - 1:
                    note = "; ".join(
                        filter(None, [part.note, "except where a later row has entries"])
                    )
                    part = part._replace(note=note, is_whole=False)
                yield part
            covered += block.size - len(lost)
        if losses is None or covered < tensor.size:
            yield self._others(key)

    def _letters(self, key: str) -> list[str]:
        letters: list[str] = []
        for index in self._definitions[key].indices or "i":
            letters.append(free_letter(index, {*letters, *self._leaves.notation.letters}))
        return letters

    def _index(self, key: str, run: EntryRange) -> Coordinate:
        return Coordinate(self._letters(key)[0] if run.size > 1 else "")

    def _others(self, key: str) -> _Part:
        return _Part(None, [*map(Coordinate, self._letters(key))], {}, _ELSEWHERE, False)

    def _of_block(self, key: str, block: CheckedBlock, lost: IntArray) -> _Part:
        along = {axis: Coordinate(self._letters(key)[axis]) for axis in block.own_axes}
        entry = [
            (Coordinate() if axis is None else along[axis]).plus(start)
            for start, axis in zip(block.start, block.axes, strict=True)
        ]
        letters, shape = [at.letter for at in along.values()], [block.lengths[a] for a in along]
        note = ", ".join(map(_range, letters, shape))
        if len(lost) > _MOST_EXCEPTIONS:
            note += f"; except {len(lost):,} entries that other rows give"
        elif len(lost):
            points = np.column_stack(unravel(lost, shape)).tolist()
            note += f"; except {_tuple(letters)} = {', '.join(map(_tuple, points))}"
        return _Part(block, entry, along, note, is_whole=not len(lost))

    def _table(self, key: str, tensor: Tensor) -> Equation | None:
        """Write plain numbers as a small matrix or, if they are many, only say what they are."""
        values = [block.syntax.value for block in tensor.blocks]
        is_data = len(values) == 1 and isinstance(values[0], ast.Array | ast.Read)
        if not is_data and any(block.literal is None for block in tensor.blocks):
            return None
        is_labelled = any(block.syntax.label for block in tensor.blocks)
        if is_labelled or tensor.size == 1 or key == "out" or self._input(key):
            return None
        source = ""
        if is_data:
            source = f"from {values[0].path if isinstance(values[0], ast.Read) else 'Python'}"
        if mathml.is_small(tensor.shape):
            storage = self._model._core.compiled.lowered.storage[tensor]
            assert storage.buffer.values is not None
            numbers = storage.buffer.values[storage.locate(np.arange(tensor.size))]
            right = _chunks("=", [mathml.matrix(numbers.reshape(tensor.shape))])
        elif is_data or len(values) > _MOST_LITERAL_BLOCKS:
            right = _chunks("∈", [mathml.reals(tensor.shape)])
            source = f"{tensor.entries:,} numbers {source}".rstrip()
        else:
            return None
        left = self._leaves.notation.entry(key).markup
        return Equation("", left, right, "", source, self._definitions[key].span)

    def _input(self, key: str) -> Tensor | None:
        tensor = self._checked.defined[key].tensor
        return tensor if tensor in self._offsets else None

    def _indices(self, key: str, part: _Part) -> Indices:
        header = self._definitions[key].indices
        given = {header[axis]: at for axis, at in part.along.items()}
        in_use = {*(at.letter for at in part.entry), *self._leaves.notation.letters}
        return Indices(header, given, in_use)

    def _value(self, key: str, part: _Part) -> Markup:
        if part.block is None:
            return mathml.number(0)
        return self._typesetter.block(part.block.syntax.value, self._indices(key, part))

    def _row(
        self, key: str, left: str, part: _Part, relation: str = "=", right: list[str] | None = None
    ) -> Equation:
        """Return the row of a `part`. Unless `right` is given, it is the value of its block."""
        block, definition = part.block, self._definitions[key]
        remark = self._comment(definition, block.syntax) if block else ""
        if block is None and part.note != _ELSEWHERE:
            remark = f"no block of {from_key(key)} writes this"
        if right is None and block and (present := self._present_value(key, block, part)):
            relation, right, remark = present
        chunks = _chunks(relation, right or self._value(key, part).chunks)
        span = block.syntax.span if block else definition.header
        return Equation("", left, chunks, part.note, remark, span)

    def _present_value(
        self, key: str, block: CheckedBlock, part: _Part
    ) -> tuple[str, list[str], str] | None:
        """Give a block of inputs by its numbers, where its text would not give those in use."""
        if not (tensor := self._input(key)):
            return None
        entries = block_entries(tensor, block)
        values, defaults = (
            np.where(entries >= 0, np.append(vector, 0)[self._offsets[tensor] + entries], 0)
            for vector in (self._params, self._defaults)
        )
        is_changed = not np.array_equal(values, defaults, equal_nan=True)
        # A default is worked out from the defaults of other inputs, and a label reads its box.
        is_as_written = not block.nodes[-1].depends and (key == "in" or not block.syntax.label)
        if is_as_written and not is_changed:
            return None
        remark = "changed from its default" if is_changed else ""
        if is_changed and len(np.unique(defaults)) == 1:
            remark += f", {defaults[0]:.12g}"
        shape = tuple(block.lengths[axis] for axis in block.own_axes)
        if len(np.unique(values)) == 1:
            return "=", mathml.number(values[0]).chunks, remark
        if not any(at.letter for at in part.along.values()):
            return "=", mathml.number(values[part.along[0].offset]).chunks, remark
        if mathml.is_small(shape):
            at = mathml.row(mathml.COMMA.join(each.markup for each in part.along.values()))
            return "=", [f"<msub>{mathml.matrix(values.reshape(shape))}{at}</msub>"], remark
        ends = (mathml.number(end).markup for end in (values.min(), values.max()))
        return "∈", [mathml.fenced(mathml.COMMA.join(ends), "[]", tall=False)], remark

    def _comment(self, definition: ast.Definition, block: ast.Block) -> str:
        """Return the comment that ends a block's line, if no other block shares that line."""
        text = self._checked.module.source.text
        found = _COMMENT.match(text, block.span.end)
        before = text[text.rfind("\n", 0, block.span.start) + 1 : block.span.start]
        is_alone = len(definition.blocks) == 1 or not before.strip()
        if not found or not is_alone or found[1].strip() in self._checked.symbols:
            return ""
        comment = found[1].strip()
        return comment if len(comment) <= _LONGEST_COMMENT else f"{comment[:_LONGEST_COMMENT]}…"


def _is_labelled(part: _Part) -> bool:
    return bool(part.block and part.block.syntax.label)


def _of_run(run: EntryRange, at: Coordinate) -> _Part:
    block, note = run.block, _range(at.letter, run.size) if at.letter else ""
    along = {0: at.plus(run.start - first_entry(block))} if block and block.size > 1 else {}
    return _Part(block, [at.plus(run.start)], along, note, bool(block and block.size == run.size))


def _range(letter: str, length: int) -> str:
    return f"{letter} = 0…{length - 1}"


def _tuple(items: list[str] | list[int]) -> str:
    listed = ", ".join(map(str, items))
    return f"({listed})" if len(items) > 1 else listed


def _chunks(relation: str, right: list[str]) -> list[str]:
    chunks = [(operator(relation) if relation else "") + right[0], *right[1:_MOST_CHUNKS]]
    if len(right) > _MOST_CHUNKS:
        chunks.append(words(f"\N{NBSP}… and {len(right) - _MOST_CHUNKS:,} more terms"))
    return chunks
