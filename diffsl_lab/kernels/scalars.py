"""Cut a model's scalar blocks into pieces, of which a network has many but of few forms.

A piece is a *formula*, such as `k * a * b`, or a *sum* of any number of weighted terms. Each reads
only numbers and other cells, and does the text's arithmetic in the text's order, so no value
changes by a bit. `gathering` makes a loop of all the pieces of one form.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from diffsl_lab.analysis.checked import CheckedBlock, Node, Tensor, View
from diffsl_lab.analysis.dependencies import Depends, condition_places, is_switch
from diffsl_lab.analysis.support import EVERYWHERE
from diffsl_lab.errors import Span
from diffsl_lab.kernels import operations
from diffsl_lab.kernels.blocks import PulseTest, frequency
from diffsl_lab.kernels.builder import Builder
from diffsl_lab.kernels.interpreter import Interpreter, Maths
from diffsl_lab.kernels.ir import SINGLE, Buffer, Loop
from diffsl_lab.kernels.partials import STEEP
from diffsl_lab.kernels.storage import Storage

Form = tuple[tuple[str, int], ...]
"""Operations in postfix order, each with its number of arguments. One with none takes a leaf."""

_FEWEST_TERMS = 4
_LONGEST_FORM = 64
_PLAIN = frozenset({"view", "number", "+", "-", "*", "neg"})


@dataclass(slots=True, eq=False)
class Demand:
    """Who reads a piece or a buffer: a bit for each function, and the most steps to any."""

    readers: int = 0
    level: int = 0


@dataclass(slots=True, eq=False)
class Piece:
    """One number in memory. With no `leaves`, it is an entry that something else computes."""

    depends: int
    frequency: int
    demand: Demand
    buffer: Buffer | None = None
    position: int = 0
    form: Form = ()
    leaves: tuple[Piece | float, ...] = ()
    weights: tuple[float, ...] = ()
    """Only a sum has them, and no form."""
    spans: tuple[Span, ...] = ()
    """Of each step of the form, or each term."""
    owners: list[str] = field(default_factory=list)


class _Draft(NamedTuple):
    """What a piece would compute, if it does not become part of a larger one."""

    form: Form
    leaves: tuple[Piece | float, ...]
    spans: tuple[Span, ...]
    weights: tuple[float, ...] = ()


_Terms = list[tuple[float, int]]
"""Weights, and the positions of the nodes that they multiply."""


def is_scalar(block: CheckedBlock) -> bool:
    """Tell a block that is one entry, computed from single entries."""
    return not block.lengths and block.literal is None


def is_watched(block: CheckedBlock, may_pulse: PulseTest) -> bool:
    """Tell whether the solver holds or bounds a part of `block`."""
    nodes = block.nodes
    if not nodes[-1].depends & Depends.SLOPED and all(node.op in _PLAIN for node in nodes):
        return False  # A shortcut for networks: without time, sums and products hide no pulse.

    def has_switch(node: Node) -> bool:
        places = condition_places(node.op, len(node.args))
        return any(is_switch(nodes[node.args[at]].depends) for at in places)

    calls = (node for node in nodes if node.args)
    return bool(block.kinks) or any(may_pulse(nodes, call) or has_switch(call) for call in calls)


class Cutter:
    """Takes blocks in the model's order. Equal pieces are made once, wherever they were written."""

    def __init__(self, storage: Mapping[Tensor, Storage], maths: Maths) -> None:
        self.pieces: list[Piece] = []
        """Each after those that it reads."""
        self.scalars: dict[Tensor, Piece] = {}
        self._demands: dict[Buffer, Demand] = {}
        self._storage, self._interpreter = storage, Interpreter(maths)
        self._known: dict[Hashable, Piece] = {}
        self._owner = ""

    def demand(self, tensor: Tensor) -> Demand:
        if tensor in self.scalars:
            return self.scalars[tensor].demand
        return self._demands.setdefault(self._storage[tensor].buffer, Demand())

    def cut(self, tensor: Tensor, block: CheckedBlock, in_place: bool) -> bool:
        """Add the pieces of a scalar block, or say that it cannot be cut.

        The last is stored `in_place` in the tensor, or else it is the tensor, wherever it lies.
        """
        nodes = block.nodes
        if block.painted is not EVERYWHERE or any(s is not EVERYWHERE for s in block.supports):
            return False
        if (numbers := self._constants(nodes)) is None:
            return False
        self._owner = tensor.name
        draft = self._draft(nodes, numbers, is_entry=len(tensor.formulas) > 1)
        if in_place:
            piece = self._new(draft, int(tensor.depends), frequency(tensor.depends))
            piece.buffer, piece.position = self._place(tensor, block.start)
            piece.demand = self.demand(tensor)
        else:
            self.scalars[tensor] = self._piece(draft, nodes[-1])
        return True

    def copy(self, source: Piece | float, span: Span, like: Piece) -> Piece:
        """Return a new piece with the value of `source`, that changes as often as `like`."""
        self._owner = like.owners[0]
        return self._new(_leaf(source, span), like.depends, like.frequency)

    def _constants(self, nodes: list[Node]) -> dict[int, float] | None:
        """Evaluate the constant nodes. One that is not finite is left for lowering to trace."""
        numbers: dict[int, float] = {}
        for position, (op, args, _, depends, data, _) in enumerate(nodes):
            if isinstance(data, float):
                numbers[position] = data
            elif data is not None and not isinstance(data, View):
                return None
            elif not depends:
                if data is None:
                    value = self._fold(op, [numbers[arg] for arg in args])
                else:
                    buffer, at = self._place(data.tensor, data.start)
                    assert buffer.values is not None
                    value = float(buffer.values[at])
                if not math.isfinite(value):
                    return None
                numbers[position] = value
        return numbers

    def _fold(self, op: str, args: list[float]) -> float:
        builder = Builder()
        result = operations.apply(op, [builder.number(arg) for arg in args])
        with np.errstate(all="ignore"):
            values = self._interpreter.evaluate(Loop(SINGLE, tuple(builder.body), (), ""), ())
        return float(values[result.position])

    def _draft(self, nodes: list[Node], numbers: dict[int, float], is_entry: bool) -> _Draft:
        uses = Counter([arg for node in nodes for arg in node.args])
        sums, inner = self._find_sums(nodes, numbers, uses, is_entry)
        drafts: dict[int, _Draft] = {}

        def leaf(at: int) -> Piece | float:
            draft = drafts[at]
            return draft.leaves[0] if len(draft.form) == 1 else self._piece(draft, nodes[at])

        def operand(at: int, user: Node) -> _Draft:
            """Keep an operand in its user's formula, or set it aside as a piece of its own.

            That goes for all that changes less often, even a bare input, so that forms are fewer.
            """
            draft, node, rank = drafts[at], nodes[at], frequency(user.depends)
            if len(draft.form) == 1:
                source = draft.leaves[0]
                stays = isinstance(source, float) or bool(source.leaves) or source.frequency == rank
            else:
                is_short = 0 < len(draft.form) < _LONGEST_FORM
                is_own = uses[at] == 1 and user.op not in STEEP
                stays = is_short and is_own and frequency(node.depends) == rank
            return draft if stays else _leaf(self._piece(draft, node), node.span)

        for position, node in enumerate(nodes):
            data, span = node.data, node.span
            if position in numbers:
                drafts[position] = _leaf(numbers[position], span)
            elif isinstance(data, View):
                drafts[position] = _leaf(self._entry(data), span)
            elif position not in inner and position not in sums:
                drafts[position] = _applied(node, [operand(at, node) for at in node.args], numbers)
            if position in sums:
                weights, terms = zip(*sums[position], strict=True)
                spans = tuple([nodes[term].span for term in terms])
                drafts[position] = _Draft((), tuple(map(leaf, terms)), spans, weights)
        return drafts[len(nodes) - 1]

    def _find_sums(
        self, nodes: list[Node], numbers: dict[int, float], uses: Counter[int], is_entry: bool
    ) -> tuple[dict[int, _Terms], set[int]]:
        """Return the sums by their nodes, and the other nodes that those take care of.

        A species' rate of change is a sum however short, since its terms come in every order.
        """
        balance = len(nodes) - 1 if is_entry else -1
        if nodes[balance].op == "/" and is_entry:
            balance = nodes[balance].args[0]
        sums: dict[int, _Terms] = {}
        inner: set[int] = set()
        for top in reversed(range(len(nodes))):
            is_chain = nodes[top].op in ("+", "-")
            if not (is_chain or top == balance) or top in inner or top in numbers:
                continue
            # `a + b - c` is `(a + b) - c`, so the terms hang off a spine of first arguments.
            signed, spine, at = [], [], top
            while nodes[at].op in ("+", "-") and (at == top or uses[at] == 1):
                if frequency(nodes[at].depends) < frequency(nodes[top].depends):
                    break
                signed.append((1.0 if nodes[at].op == "+" else -1.0, nodes[at].args[1]))
                spine.append(at)
                at = nodes[at].args[0]
            signed.append((1.0, at))
            terms = [_weighted(*term, nodes, numbers, uses, spine) for term in reversed(signed)]
            read = [nodes[term].data for _, term in terms]
            has_piece = any(
                data.tensor in self.scalars if isinstance(data, View) else is_chain and not data
                for data in read
            )
            if len(terms) >= _FEWEST_TERMS or (top == balance and has_piece):
                sums[top] = terms
                inner.update(spine)
        return sums, inner

    def _entry(self, view: View) -> Piece:
        tensor = view.tensor
        if tensor in self.scalars:
            return self.scalars[tensor]
        if view not in self._known:
            self._known[view] = Piece(
                int(tensor.depends),
                frequency(tensor.depends),
                self.demand(tensor),
                *self._place(tensor, view.start),
            )
        return self._known[view]

    def _place(self, tensor: Tensor, start: tuple[int, ...]) -> tuple[Buffer, int]:
        storage, key = self._storage[tensor], 0
        for first, length in zip(start, storage.shape, strict=True):
            key = key * length + first
        if storage.keys is None:
            return storage.buffer, storage.offset + key
        return storage.buffer, int(storage.locate(np.array([key]))[0])

    def _piece(self, draft: _Draft, node: Node) -> Piece:
        numbers = [leaf.hex() for leaf in draft.leaves if isinstance(leaf, float)]
        key = draft.form, draft.leaves, draft.weights, *numbers  # 0.0 is not -0.0.
        if key in self._known:
            self._known[key].owners.append(self._owner)
        else:
            self._known[key] = self._new(draft, int(node.depends), frequency(node.depends))
        return self._known[key]

    def _new(self, draft: _Draft, depends: int, rank: int) -> Piece:
        form, leaves, spans, weights = draft
        owners = [self._owner]
        piece = Piece(depends, rank, Demand(), None, 0, form, leaves, weights, spans, owners)
        self.pieces.append(piece)
        return piece


def _leaf(source: Piece | float, span: Span) -> _Draft:
    """The name of a leaf's kind puts the operands of `+` and `*` in one order."""
    if isinstance(source, float):
        kind = "number"
    else:
        kind = f"entry {source.frequency}" if source.buffer else f"piece {source.frequency}"
    return _Draft(((kind, 0),), (source,), (span,))


def _applied(node: Node, parts: list[_Draft], numbers: dict[int, float]) -> _Draft:
    """Return the formula that applies the operation of `node` to `parts`."""
    op, args = node.op, node.args
    if op in ("+", "*") and parts[1].form < parts[0].form:
        parts.reverse()
    elif op == "pow" and numbers.get(args[1]) in operations.POWERS:
        # Such a power is written as products, so it shares a loop only with the same power.
        parts[1] = parts[1]._replace(form=((f"exponent {numbers[args[1]]}", 0),))
    form, leaves, spans, _ = parts[0]
    for part in parts[1:]:
        form, leaves, spans = form + part.form, leaves + part.leaves, spans + part.spans
    return _Draft((*form, (op, len(args))), leaves, (*spans, node.span))


def _weighted(
    weight: float,
    term: int,
    nodes: list[Node],
    numbers: dict[int, float],
    uses: Counter[int],
    taken: list[int],
) -> tuple[float, int]:
    """Move a term's sign, or a number that it is multiplied by, into its weight.

    A node that is used up in this way is added to `taken`.
    """
    op, args = nodes[term].op, nodes[term].args
    if term in numbers or uses[term] > 1:
        return weight, term
    if op == "neg":
        taken.append(term)
        return -weight, args[0]
    if op == "*":
        for factor, rest in (args, args[::-1]):
            if numbers.get(factor):
                taken.append(term)
                return weight * numbers[factor], rest
    return weight, term
