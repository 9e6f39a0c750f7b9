"""Lower a checked model to buffers, and the loops that fill each. Constants are evaluated now."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from textwrap import shorten

import numpy as np

from diffsl_lab.analysis.breakpoints import is_too_long_to_bound, may_pulse
from diffsl_lab.analysis.checked import (
    CheckedBlock,
    CheckedModel,
    KnotTable,
    Node,
    Rejected,
    Tensor,
)
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.support import TooLargeError, check_entries
from diffsl_lab.arrays import FloatArray
from diffsl_lab.errors import CompileError, Diagnostic, Span
from diffsl_lab.kernels.blocks import BlockLowering, Watched
from diffsl_lab.kernels.gathering import Gathering, gather
from diffsl_lab.kernels.interpreter import Interpreter, Maths
from diffsl_lab.kernels.ir import Access, Buffer, Instr, Loop
from diffsl_lab.kernels.shaping import LoopMember, assign, merge_small
from diffsl_lab.kernels.storage import Storage


class LoweredModel:
    """A model's buffers and loops. `maths` evaluates the transcendental functions of constants."""

    def __init__(self, checked: CheckedModel, maths: Maths) -> None:
        self.checked = checked
        self.storage: dict[Tensor, Storage] = {}
        self.producers: dict[Buffer, list[Loop]] = {}
        """The loops that fill each buffer. They read only buffers listed earlier, or none here."""
        self.merged: dict[Loop, list[LoopMember]] = {}
        """The loops that stand for many small ones."""
        self.guests: defaultdict[str, set[str]] = defaultdict(set)
        """By the owner of loops, the other tensors that some of them work for."""
        self.watched: list[Watched] = []
        self.nonfinite: list[tuple[Tensor, Loop]] = []
        """The loops that gave a constant a NaN or an infinity, in the order in which they ran."""
        self._maths = maths
        self._errors: list[Diagnostic] = []
        self._tables: dict[KnotTable, Buffer] = {}
        self.time = self._variable(checked.time, "t")
        self.mode = self._variable(checked.mode, "N")
        self.state = self._variable(checked.special("u"), "u")
        self.rate = self._variable(checked.special("dudt"), "dudt")
        self.n_params = sum(tensor.entries for tensor in checked.inputs)
        self.params = Buffer("in", self.n_params + 1, Depends.PARAMS)
        offset = 0
        for tensor in checked.inputs:
            self.storage[tensor] = Storage(self.params, tensor.shape, tensor.keys, offset)
            offset += tensor.entries
        self._lower_tensors()
        self._order = {buffer: place for place, buffer in enumerate(self.producers)}
        self.defaults = self._defaults()

    def needed(self, loops: Iterable[Loop]) -> list[Buffer]:
        """Return the buffers to fill before `loops` can run, in an order that works."""
        found: set[Buffer] = set()
        pending = list(loops)
        while pending:
            for access in pending.pop().loads():
                if access.buffer in self.producers and access.buffer not in found:
                    found.add(access.buffer)
                    pending += self.producers[access.buffer]
        return sorted(found, key=self._order.__getitem__)

    def owners(self, name: str) -> set[str]:
        """Return the owners of the loops that may work for the tensor `name`."""
        return {name, *(owner for owner, guests in self.guests.items() if name in guests)}

    def source_of(self, loop: Loop, place: int, span: Span | None) -> Span | None:
        """Return what a span in `loop` stands for, where the loop stores to `place`."""
        members = self.merged.get(loop, [])
        if not members or span not in members[0].spans:
            return span
        return next(m for m in members if place in m.places).spans[members[0].spans.index(span)]

    def _variable(self, tensor: Tensor | None, name: str) -> Buffer:
        if tensor is None:
            return Buffer(name, 0)
        self.storage[tensor] = Storage(Buffer(name, tensor.size, tensor.depends), tensor.shape)
        return self.storage[tensor].buffer

    def _lower_tensors(self) -> None:
        rates = self.checked.special("dudt")
        unused = rates.initial if rates else None
        tensors = [t for t in self.checked.tensors if t not in self.storage and t is not unused]
        self._for_each(tensors, self._allocate)
        self._for_each([tensor for tensor in tensors if not tensor.depends], self._lower)
        varying = [tensor for tensor in tensors if tensor.depends]
        if plan := gather(self.checked, varying, self.storage, self._maths, self._may_pulse):
            self.storage |= plan.storage
            rest = [tensor for tensor in varying if tensor not in plan.storage]
            self._for_each(rest, lambda tensor: self._lower(tensor, plan.blocks))
            self._add_gathered(plan)
        else:
            self._for_each(varying, self._lower)
        self._for_each(self.checked.tensors, self._check_tables)
        if self._errors:
            raise CompileError(dict.fromkeys(self._errors))

    def _for_each(self, tensors: list[Tensor], step: Callable[[Tensor], None]) -> None:
        source, errors = self.checked.module.source, self._errors
        for tensor in tensors:
            try:
                step(tensor)
            except Rejected as fault:
                errors.append(source.diagnostic(fault.span, fault.message, fault.hint))
            except TooLargeError as error:
                errors.append(
                    source.diagnostic(tensor.span, f"`{tensor.name}` is too large: it {error}")
                )
                raise CompileError(dict.fromkeys(errors)) from None

    def _allocate(self, tensor: Tensor) -> None:
        name, shape = tensor.name, tensor.shape
        self.storage[tensor] = Storage.allocate(name, shape, tensor.keys, tensor.depends)

    def _add_gathered(self, plan: Gathering) -> None:
        for loop, members, owners in plan.loops():
            self.producers.setdefault(loop.target, []).append(loop)
            self.merged[loop] = members
            self.guests[loop.owner] |= owners
        reads = {
            buffer: [access.buffer for loop in loops for access in loop.loads()]
            for buffer, loops in self.producers.items()
        }
        order = TopologicalSorter(reads).static_order()
        self.producers = {buffer: self.producers[buffer] for buffer in order if buffer in reads}

    def _lower(self, tensor: Tensor, gathered: Container[CheckedBlock] = ()) -> None:
        storage = self.storage[tensor]
        own = self._literals(tensor, storage)
        for block in tensor.formulas:
            if block.literal is not None or block in gathered:
                continue
            lowering = BlockLowering(tensor, block, self.storage, self._table, self._may_pulse)
            for loop in lowering.loops():
                target = loop.target
                if target.values is not None:
                    Interpreter(self._maths).run([loop])
                    if not np.isfinite(target.values[loop.places()]).all():
                        self.nonfinite.append((tensor, loop))
                elif target is storage.buffer:
                    own.append(loop)
                else:
                    self.producers[target] = [loop]
            self.watched += lowering.watched
        if tensor.depends:
            self.producers[storage.buffer] = merge_small(own, self.merged)

    def _may_pulse(self, nodes: Sequence[Node], node: Node) -> bool:
        is_on_sums = node.depends & (Depends.SUMMED | Depends.SLOPED) == Depends.SUMMED
        if is_on_sums and self._has_long_sums:  # Its bounds would cost more than the steps.
            return False
        return may_pulse(nodes, node, self._is_constrained)

    @cached_property
    def _is_constrained(self) -> bool:
        mass = self.checked.special("M")
        return mass is not None and any(block.is_zero for block in mass.blocks)

    @cached_property
    def _has_long_sums(self) -> bool:
        rhs = self.checked.special("F")
        return rhs is None or is_too_long_to_bound(rhs)

    @staticmethod
    def _literals(tensor: Tensor, storage: Storage) -> list[Loop]:
        values, keys = tensor.literal_values, tensor.literal_keys
        if values is None or not len(values):
            return []
        positions = storage.locate(np.arange(len(values)) if keys is None else keys)
        if storage.buffer.values is not None:
            storage.buffer.values[positions] = values
            return []
        load = Instr("load", (), Access(Buffer.constant(tensor.name, values), 0, (1,)), tensor.span)
        return [assign(storage.buffer, positions, load, tensor.name)]

    def _check_tables(self, tensor: Tensor) -> None:
        """A table must be sound even if no loop reads it."""
        for block in tensor.formulas:
            for node in block.nodes:
                if isinstance(node.data, KnotTable):
                    self._table(node.data)

    def _table(self, table: KnotTable) -> Buffer:
        if table not in self._tables:
            knots, values = (self._dense_constant(column) for column in table)
            if not (np.isfinite(knots).all() and (knots[1:] > knots[:-1]).all()):
                text = self.checked.module.source.text[slice(*table.knots.span)]
                message = (
                    f"the knots of `interp1d`, `{shorten(text, 60, placeholder='...')}`, "
                    "must be finite and strictly increasing"
                )
                raise Rejected(table.knots.span, message, "sort the table, and drop repeated knots")
            joined = np.concatenate([[len(knots)], knots, values])
            self._tables[table] = Buffer.constant(f"{table.knots.name}.table", joined)
        return self._tables[table]

    def _dense_constant(self, tensor: Tensor) -> FloatArray:
        storage = self.storage[tensor]
        assert storage.buffer.values is not None
        check_entries(tensor.size)
        return storage.buffer.values[storage.locate(np.arange(tensor.size))]

    def _defaults(self) -> FloatArray:
        """Evaluate the inputs' defaults, in the order of the text: one may use earlier ones."""
        interpreter = Interpreter(self._maths)
        params, inputs = interpreter.array(self.params), set(self.checked.inputs)
        for tensor in self.checked.tensors:
            if tensor.initial is None or tensor not in inputs:
                continue
            written = self.storage[tensor.initial]
            loops = self.producers.get(written.buffer, [])
            for buffer in self.needed(loops):
                interpreter.run(self.producers[buffer])
            interpreter.run(loops)
            keys = np.arange(tensor.size) if tensor.keys is None else tensor.keys
            values = interpreter.array(written.buffer)[written.locate(keys)]
            params[self.storage[tensor].locate(keys)] = values
        return params[:-1]
