"""Evaluate a model's functions and derivatives at a point, from Python."""

from __future__ import annotations

from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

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


class Point(NamedTuple):
    t: float
    x: FloatArray
    params: FloatArray
    mode: int


class Evaluator:
    """Runs one operation of one function. Safe for several threads; frames are reused."""

    def __init__(self, model: CompiledModel, function: str, operation: str) -> None:
        self._model, self._function = model, function
        operations = ("linearize", operation) if operation in ("jvp", "vjp") else (operation,)
        self._linked = model.link((function, each) for each in operations)
        with model.lock:
            self._steps = [
                ((function, op), *model.programs.sizes(function, op)) for op in operations
            ]
        cost = sum(loop.cost() for loops in self._linked.loops.values() for loop in loops)
        self._threads = self._linked.threads if cost >= _NANOSECONDS_WORTH_A_TEAM else 1
        self._idle: list[tuple[FloatArray, Team]] = []

    def __call__(
        self, point: Point, seed: FloatArray = _NOTHING, dp: FloatArray | float = 0.0
    ) -> FloatArray:
        """Return the result at `point`. A sweep starts from `seed`, and `jvp` from `dp` too."""
        t, x, params, mode = point
        if self._model.checked.indexes_by_mode and (
            error := self._model.index_error([self._function], mode)
        ):
            raise IndexError(str(error).removeprefix("error: "))
        linked, slots = self._linked, self._linked.slots
        try:
            frame, team = self._idle.pop()
        except IndexError:
            frame, team = np.zeros(linked.frame_size), Team(self._threads)
            frame.view(np.int64)[slots.team] = team.address
        frame[slots.mode] = mode
        frame[slots.params : slots.params + len(params)] = params
        started = perf_counter()
        with team:
            if linked.loops[SETUP]:
                linked.call(SETUP, frame, 0.0, _NOTHING, _NOTHING)
            y = self._run(0, frame, t, x)
            if len(self._steps) > 1:
                frame[slots.param_tangent : slots.param_tangent + len(params)] = dp
                y = self._run(1, frame, 0.0, seed)
        self._idle.append((frame, team))
        linked.account(perf_counter() - started)
        return y

    def _run(self, step: int, frame: FloatArray, t: float, x: FloatArray) -> FloatArray:
        entry, x_size, y_size = self._steps[step]
        if x.shape != (x_size,):
            raise ValueError(f"expected {x_size} numbers, not an array of shape {x.shape}")
        y = np.empty(y_size)
        self._linked.call(entry, frame, t, np.ascontiguousarray(x, np.float64), y)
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
