"""Evaluate a model's functions and derivatives at a point, from Python."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from diffsl_lab.analysis.support import FloatArray, check_entries
from diffsl_lab.runtime.compiled import CompiledModel
from diffsl_lab.runtime.linking import SETUP
from diffsl_lab.threads import Team

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Waking a team costs more than it saves on less work than this.
_NANOSECONDS_WORTH_A_TEAM = 100_000
_NOTHING = np.zeros(0)


class Evaluator:
    """Runs `operations` on one function. Safe for several threads; frames are reused."""

    def __init__(self, model: CompiledModel, function: str, operations: tuple[str, ...]) -> None:
        self._model, self._function = model, function
        self._linked = model.link((function, operation) for operation in operations)
        with model.lock:
            self._sizes = {each: model.programs.sizes(function, each) for each in operations}
        cost = sum(loop.cost() for loops in self._linked.loops.values() for loop in loops)
        self._threads = self._linked.threads if cost >= _NANOSECONDS_WORTH_A_TEAM else 1
        self._idle: list[FloatArray] = []
        self.slots = self._linked.slots

    @contextmanager
    def at(self, params: FloatArray, mode: int) -> Iterator[FloatArray]:
        """Lend a frame that is set up for these inputs and this mode."""
        if error := self._model.index_error([self._function], mode):
            raise IndexError(str(error).removeprefix("error: "))
        linked, slots, started = self._linked, self.slots, perf_counter()
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = np.zeros(linked.frame_size)
        frame[slots.mode] = mode
        frame[slots.params : slots.params + len(params)] = params
        if linked.loops[SETUP]:
            linked.call(SETUP, frame, 0.0, _NOTHING, _NOTHING)
        if self._threads == 1:
            yield frame
        else:
            with Team(self._threads) as team:
                frame.view(np.int64)[slots.team] = int(team.address)
                yield frame
            frame[slots.team] = 0
        self._idle.append(frame)
        linked.account(perf_counter() - started)

    def run(self, operation: str, frame: FloatArray, t: float, x: FloatArray) -> FloatArray:
        x_size, y_size = self._sizes[operation]
        if x.shape != (x_size,) or x.dtype != np.float64:
            raise ValueError(f"expected {x_size} doubles, not an array of shape {x.shape}")
        y = np.empty(y_size)
        self._linked.call((self._function, operation), frame, t, np.ascontiguousarray(x), y)
        return y


def jacobian_matrix(
    model: CompiledModel, function: str, operation: str, entries: FloatArray
) -> csr_array:
    """Return the Jacobian with these `entries`, with any extra unknowns eliminated."""
    from scipy import sparse

    with model.lock:
        indptr, indices, cuts, _, _ = model.programs.jacobian(function, operation)
    rows = model.size(function)
    columns = model.n_params if operation == "param_jacobian" else model.n_states
    shape = rows + cuts, columns + cuts
    matrix = sparse.csr_array((entries, indices.copy(), indptr.copy()), shape=shape)
    if not cuts:
        return matrix
    result, through = matrix[:rows, :columns], matrix[:rows, columns:]
    direct, chained = matrix[rows:, :columns], matrix[rows:, columns:]
    while through.nnz:
        check_entries(min(rows * columns, int(np.diff(direct.indptr)[through.indices].sum())))
        result, through = result + through @ direct, through @ chained
    return sparse.csr_array(result)
