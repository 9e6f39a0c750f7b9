"""A compiled model, as the solver and the public `Model` see it."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Iterable
from functools import cached_property
from textwrap import shorten

import numpy as np

from diffsl_lab import jit
from diffsl_lab.analysis.breakpoints import is_too_long_to_bound
from diffsl_lab.analysis.checked import CheckedModel, Tensor
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.expansions import SMALLEST
from diffsl_lab.analysis.names import entry_names, vector_names
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.codegen import functions, maths
from diffsl_lab.errors import Diagnostic, Span
from diffsl_lab.kernels.blocks import Watched
from diffsl_lab.kernels.interpreter import numpy_functions
from diffsl_lab.kernels.ir import CHEAP_OPS, Loop
from diffsl_lab.kernels.lowering import LoweredModel
from diffsl_lab.kernels.programs import TENSOR_NAMES, Programs
from diffsl_lab.runtime.linking import Entry, InterpretedPrograms, LinkedPrograms, NativePrograms
from diffsl_lab.runtime.sharing import Sharing
from diffsl_lab.runtime.small_loops import is_small
from diffsl_lab.solver.system import Dependency, Flag, Sparsity, WrittenOut

_DEPENDS = {
    "time": Depends.TIME,
    "params": Depends.PARAMS,
    "state": Depends.STATE,
    "mode": Depends.MODE,
}

_FAST_GROWING = ("exp", "expm1", "sinh", "cosh", "pow")
_MANY = 32
"""Conditions in one vector, from which on they have `Flag.MANY`."""


class CompiledModel:
    """Implements `diffsl_lab.solver.system.System`. Programs are built when first asked for."""

    def __init__(self, checked: CheckedModel, threads: int | None, backend: str) -> None:
        self.checked = checked
        self.is_native = backend == "llvm"
        self.lowered = LoweredModel(checked, maths.apply if self.is_native else numpy_functions)
        self.programs = Programs(self.lowered)
        self.sharing = Sharing.choose(threads if self.is_native else 1, self.lowered.state.size)
        self.threads = self.sharing.threads
        self.n_states, self.n_params = self.lowered.state.size, self.lowered.n_params
        self.lock = threading.RLock()
        """Held while `programs` is in use."""
        self._linked: dict[frozenset[Entry], LinkedPrograms] = {}
        self._written_out: dict[frozenset[Entry], WrittenOut | None] = {}
        self._kernels: dict[Loop, functions.Function] = {}
        self._value_code: dict[str, jit.LinkedFunction] = {}
        """Keeps what `compile_values` made in memory, until programs are linked from it."""

    @cached_property
    def state_names(self) -> list[str]:
        states = self.checked.special("u")
        return entry_names(states) if states else []

    @cached_property
    def param_names(self) -> list[str]:
        return vector_names(self.checked.inputs)

    @property
    def defined(self) -> list[str]:
        """The functions that the model defines."""
        return [function for function in ("init", *TENSOR_NAMES) if self.programs.tensor(function)]

    @property
    def has_kinks(self) -> bool:
        return any(tensor.has_kink for tensor in self.programs.dynamics)

    @cached_property
    def series_cost(self) -> float:
        if not self.is_native:
            return math.inf
        with self.lock:
            loops = self.programs.program("rhs", "value")
        return sum(map(_cost_written_out, loops))

    @property
    def has_exponentials(self) -> bool:
        return any(op in _FAST_GROWING and on & Depends.MOVING for op, on in self._operations)

    @property
    def has_cusps(self) -> bool:
        folded = {op for op, depends in self._operations if depends & Depends.FOLDED}
        return "/" in folded and not folded.isdisjoint(("sqrt", "hypot"))

    @cached_property
    def _operations(self) -> set[tuple[str, Depends]]:
        """The kinds of node in `F` and `M`."""
        blocks = (block for tensor in self.programs.dynamics for block in tensor.formulas)
        return {(node.op, node.depends) for block in blocks for node in block.nodes}

    @property
    def n_bends(self) -> int:
        return sum(each.bends for each in self.programs.watched["switch"])

    def size(self, function: str) -> int:
        if function in self.programs.watched:
            return sum(each.values.count for each in self.programs.watched[function])
        tensor = self.programs.tensor(function)
        if tensor and function == "out":
            return self.lowered.storage[tensor].count
        return tensor.size if tensor else 0

    def depends_on(self, function: str, what: Dependency) -> bool:
        if function in self.programs.watched:
            parts = self.programs.watched[function]
            return any(each.values.buffer.depends & _DEPENDS[what] for each in parts)
        tensor = self.programs.tensor(function)
        return bool(tensor and tensor.depends & _DEPENDS[what])

    def flags(self, function: str) -> IntArray:
        if function == "stop":
            return self._stop_flags.copy()
        parts = self.programs.watched[function]
        flags = [
            _curvature(each.values.buffer.depends)
            | (Flag.WHOLE if each.role == "whole" else 0)
            | (Flag.MANY if self._may_be_let_go(each) else 0)
            | (Flag.ACTIVE if each.owner in self.programs.dynamics else 0)
            for each in parts
        ]
        return np.repeat(np.array(flags, np.int64), [each.values.count for each in parts])

    @cached_property
    def _stop_flags(self) -> IntArray:
        found = np.where(self.checked.directed, Flag.DIRECTED, 0).astype(np.int64)
        found[self.programs.timed] |= Flag.TIMED
        stop = self.checked.triggers
        is_bounded = stop and not is_too_long_to_bound(stop)
        for block in stop.blocks if stop else ():
            first, top = block.start[0] if block.start else 0, block.nodes[-1]
            flags = _curvature(top.depends) if is_bounded else 0
            is_strict = top.op == "-" and block.nodes[top.args[1]].data == SMALLEST
            found[first : first + block.size] |= flags | (Flag.STRICT if is_strict else 0)
        return found

    def _may_be_let_go(self, part: Watched) -> bool:
        with self.lock:
            is_many = part.role == "whole" or part.values.count >= _MANY
            return is_many and part.held in self.programs.dispensable

    @property
    def out_reads_surfaces(self) -> bool:
        out = self.programs.tensor("out")
        return out is not None and self.reads_surfaces(out)

    def reads_surfaces(self, tensor: Tensor) -> bool:
        owners = {each.owner for each in self.programs.watched["surface"]}
        return bool(owners) and not owners.isdisjoint(tensor.upstream())

    def with_output(self, tensor: Tensor) -> CompiledModel:
        """Return this model with the stored entries of a tensor in place of `out`."""
        other = copy.copy(self)
        other.programs = Programs(self.lowered, tensor)
        other._linked, other._written_out = {}, {}
        return other

    def describe(self, function: str, index: int) -> str:
        for each in self.programs.watched[function]:
            if index < each.values.count:
                break
            index -= each.values.count
        entry = f"entry {index} of " if each.values.count > 1 else ""
        return entry + self._quote(each.call.span)

    def describe_cusp(
        self, t: float, x: FloatArray, blur: FloatArray, params: FloatArray, mode: int
    ) -> str | None:
        from diffsl_lab.runtime.nonfinite import find_cusp

        with self.lock:
            span = find_cusp(self.programs, t, x, blur, params, mode)
        return self._quote(span) if span else None

    def _quote(self, span: Span) -> str:
        source = self.checked.module.source
        text = shorten(source.text[slice(*span)], 60, placeholder="...")
        return f"`{text}` on line {source.line(span)}"

    def sparsity(self, function: str) -> Sparsity:
        with self.lock:
            jacobian = self.programs.jacobian(function)
        return Sparsity(self.n_states + jacobian.cuts, jacobian.indptr, jacobian.indices)

    def link(self, entries: Iterable[Entry]) -> LinkedPrograms:
        entries = frozenset(entries)
        if entries not in self._linked:  # What is there already need not wait for the lock.
            with self.lock:
                if entries not in self._linked:
                    self._linked[entries] = self._link(entries)
        return self._linked[entries]

    def _link(self, entries: frozenset[Entry]) -> LinkedPrograms:
        if not self.is_native:
            return InterpretedPrograms(self.programs, entries)
        return NativePrograms(self.programs, entries, self.kernel, self._kernels, self.sharing)

    def write_out(self, entries: Iterable[Entry]) -> WrittenOut | None:
        from diffsl_lab.kernels.straight import TooLongError
        from diffsl_lab.runtime.straight import StraightPrograms

        entries = frozenset(entries)
        with self.lock:
            if self.is_native and entries not in self._written_out:
                try:
                    self._written_out[entries] = StraightPrograms(self.programs, entries)
                except TooLongError:
                    self._written_out[entries] = None
        return self._written_out.get(entries)

    def compile_values(self) -> dict[str, bool]:
        """Compile the kernels of every function. Tell, by tensor, whether all were in a cache.

        The small loops of a network need none: they are interpreted until it is optimised.
        """
        with self.lock:
            loops = self.programs.setup(self.defined)
            loops += [loop for f in self.defined for loop in self.programs.program(f, "value")]
            reused = dict.fromkeys((loop.owner for loop in loops), True)
            if self.lowered.guests:
                loops = [loop for loop in loops if not is_small(loop)]
            self._value_code = functions.load(map(self.kernel, loops))
            for loop in loops:
                reused[loop.owner] &= self._value_code[self.kernel(loop).key].reused
            for owner, is_cached in list(reused.items()):
                for guest in sorted(self.lowered.guests.get(owner, ())):
                    reused[guest] = reused.get(guest, True) and is_cached
        return reused

    def kernel(self, loop: Loop) -> functions.Function:
        if loop not in self._kernels:
            self._kernels[loop] = functions.kernel(loop)
        return self._kernels[loop]

    def index_error(self, wanted: Iterable[str], mode: int) -> Diagnostic | None:
        """Return the first fault of an index that the `wanted` functions need in `mode`."""
        if not self.checked.indexes_by_mode:
            return None
        roots = [self.programs.tensor(function) for function in wanted]
        tensors = [tensor for root in roots if root for tensor in root.upstream()]
        errors = [tensor.mode_errors[mode] for tensor in tensors if mode in tensor.mode_errors]
        return min(errors, key=lambda error: error.line, default=None)

    def mode_error(self, mode: int, *, resetting: bool) -> str | None:
        unused = "init" if resetting else "reset"
        error = self.index_error((f for f in self.defined if f != unused), mode)
        return str(error).removeprefix("error: ") if error else None

    def explain_nonfinite(
        self, function: str, t: float, x: FloatArray, params: FloatArray, mode: int
    ) -> str | None:
        from diffsl_lab.runtime.nonfinite import explain_nonfinite

        with self.lock:
            note = explain_nonfinite(self.programs, function, t, x, params, mode)
        return str(note) if note else None


def _cost_written_out(loop: Loop) -> int:
    """Count operations. Calls and long sums count more: in a kernel, they run in vectors."""
    each = 1 + sum(1 if instr.op in CHEAP_OPS else 16 for instr in loop.body if instr.args)
    return each * loop.nest.points * (2 if loop.nest.sums else 1)


def _curvature(depends: Depends) -> int:
    return Flag.CURVED if depends & Depends.CURVED else 0
