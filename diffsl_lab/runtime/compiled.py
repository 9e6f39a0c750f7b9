"""A compiled model, as the solver and the public `Model` see it."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from functools import cached_property
from typing import Literal

import numpy as np

from diffsl_lab import jit
from diffsl_lab.analysis.checked import CheckedModel
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.analysis.names import entry_names, vector_names
from diffsl_lab.analysis.support import FloatArray, Mask
from diffsl_lab.codegen import functions, maths
from diffsl_lab.errors import Diagnostic
from diffsl_lab.kernels.blocks import Switch
from diffsl_lab.kernels.interpreter import numpy_functions
from diffsl_lab.kernels.ir import Loop
from diffsl_lab.kernels.lowering import LoweredModel
from diffsl_lab.kernels.programs import TENSOR_NAMES, Programs
from diffsl_lab.limits import MAX_KINKS
from diffsl_lab.runtime.linking import Entry, InterpretedPrograms, LinkedPrograms, NativePrograms
from diffsl_lab.runtime.nonfinite import explain_nonfinite
from diffsl_lab.runtime.sharing import Sharing
from diffsl_lab.solver.system import Sparsity

_DEPENDS = {"time": Depends.TIME, "params": Depends.PARAMS}
_CROWDED = (
    f"this table bends more than {MAX_KINKS:,} times, so the solver does not stop at each bend",
    "pass `max_step` to `solve`, so that no short peak is stepped over",
    "warning",
)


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
        self._kernels: dict[Loop, functions.Function] = {}
        self._value_code: dict[str, jit.Symbol] = {}
        for span, tensor in self.lowered.crowded.items():
            if tensor in self.programs.dynamics:
                checked.warnings.append(checked.module.source.diagnostic(span, *_CROWDED))

    @cached_property
    def state_names(self) -> list[str]:
        states = self.checked.special("u")
        return entry_names(states) if states else []

    @cached_property
    def param_names(self) -> list[str]:
        return vector_names(self.checked.inputs)

    @cached_property
    def affine_switches(self) -> Mask:
        conditions = [switch.condition for switch in self._switches]
        affine = [not condition.buffer.depends & Depends.CURVED for condition in conditions]
        return np.repeat(np.array(affine, bool), [condition.count for condition in conditions])

    @property
    def _switches(self) -> list[Switch]:
        with self.lock:
            return self.programs.switches

    @property
    def defined(self) -> list[str]:
        """The functions that the model defines."""
        return [function for function in ("init", *TENSOR_NAMES) if self.programs.tensor(function)]

    @cached_property
    def unseen_jump(self) -> str | None:
        """A caution about derivatives, if `F` may jump where the solver does not stop."""
        spans = [tensor.jump for tensor in self.programs.dynamics if tensor.jump]
        if not spans:
            return None
        source, span = self.checked.module.source, min(spans)
        function = source.text[span.start : span.end].partition("(")[0].strip()
        return (
            f"`{function}` on line {source.line(span)} switches at a time that may move with the "
            "inputs. If `F` jumps there, derivatives by the inputs leave that jump out; write it "
            "with `stop`, `reset` and `N` to include it."
        )

    @property
    def has_kinks(self) -> bool:
        return any(tensor.has_kink or tensor.jump for tensor in self.programs.dynamics)

    def size(self, function: str) -> int:
        if function == "switch":
            return len(self.affine_switches)
        tensor = self.programs.tensor(function)
        return tensor.size if tensor else 0

    def depends_on(self, function: str, what: Literal["time", "params"]) -> bool:
        if function == "switch":
            return any(s.condition.buffer.depends & _DEPENDS[what] for s in self._switches)
        tensor = self.programs.tensor(function)
        return bool(tensor and tensor.depends & _DEPENDS[what])

    def sparsity(self, function: str) -> Sparsity:
        with self.lock:
            jacobian = self.programs.jacobian(function)
        return Sparsity(self.n_states + jacobian.cuts, jacobian.indptr, jacobian.indices)

    def link(self, entries: Iterable[Entry]) -> LinkedPrograms:
        entries = frozenset(entries)
        if entries not in self._linked:
            with self.lock:
                if entries not in self._linked:
                    self._linked[entries] = (
                        NativePrograms(self.programs, entries, self.kernel, self.sharing)
                        if self.is_native
                        else InterpretedPrograms(self.programs, entries)
                    )
        return self._linked[entries]

    def compile_values(self) -> dict[str, bool]:
        """Compile the kernels of every function. Tell, by tensor, whether all were in a cache."""
        with self.lock:
            loops = self.programs.setup(self.defined)
            loops += [loop for f in self.defined for loop in self.programs.program(f, "value")]
            self._value_code = functions.load(map(self.kernel, loops))
            reused: dict[str, bool] = {}
            for loop in loops:
                is_cached = self._value_code[self.kernel(loop).key].reused
                reused[loop.owner] = reused.get(loop.owner, True) and is_cached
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
        with self.lock:
            note = explain_nonfinite(self.programs, function, t, x, params, mode)
        return str(note) if note else None
