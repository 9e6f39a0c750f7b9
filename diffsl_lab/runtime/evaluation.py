"""Evaluate a model's functions and derivatives at a point, from Python."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from diffsl_lab.analysis.support import check_entries
from diffsl_lab.arrays import FloatArray
from diffsl_lab.native import Address, Compiled, Floats, Record, build, native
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


class StateRows(Record):
    """A program, many states to run it on, and room for its results."""

    program: Callable[[Address, Floats, float, Floats, Floats], None]
    data: Address
    frame: Floats
    t: float
    count: int
    x: Floats
    x_size: int
    y: Floats
    y_size: int


@native
def run_on_each(rows: StateRows) -> None:
    for row in range(rows.count):
        x, y = rows.x[row * rows.x_size :], rows.y[row * rows.y_size :]
        rows.program(rows.data, rows.frame, rows.t, x, y)


@cache
def _row_runner() -> Compiled[[StateRows], None]:
    return build(run_on_each)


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
        """Return the result at `point`. A sweep starts from `seed`, and `jvp` from `dp` too.

        For a value or a Jacobian, the point may have many states, as rows; so then has the result.
        """
        t, x, params, mode = point
        if error := self._model.index_error([self._function], mode):
            raise IndexError(str(error).removeprefix("error: "))
        linked, slots = self._linked, self._linked.slots
        try:  # Not a test and then a pop, between which another thread could come.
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
        if x.ndim == 2 and x.shape[1] == x_size and len(self._steps) == 1:
            x = np.ascontiguousarray(x, np.float64)
            y: FloatArray = np.empty((len(x), y_size))
            program, data = self._linked.pointers(entry)
            arrays = {"frame": frame, "x": x.ravel(), "y": y.ravel()}
            sizes = {"count": len(x), "x_size": x_size, "y_size": y_size}
            _row_runner()(StateRows(program=program, data=data, t=t, **arrays, **sizes))
            return y
        if x.shape != (x_size,):
            raise ValueError(f"expected {x_size} numbers, not an array of shape {x.shape}")
        y = np.empty(y_size)
        self._linked.call(entry, frame, t, np.ascontiguousarray(x, np.float64), y)
        return y


def dense_jacobian(
    model: CompiledModel, function: str, operation: str, entries: FloatArray
) -> FloatArray:
    """Return `jacobian_matrix` as an array, without SciPy's overhead; or one for each row."""
    with model.lock:
        indptr, indices, cuts, _, _ = model.programs.jacobian(function, operation)
    rows = len(indptr) - 1 - cuts
    columns = model.n_params if operation == "param_jacobian" else model.n_states
    matrix = np.zeros((*entries.shape[:-1], rows + cuts, columns + cuts))
    matrix[..., np.arange(rows + cuts).repeat(indptr[1:] - indptr[:-1]), indices] = entries
    for cut in range(cuts):  # Each depends only on earlier ones.
        through, row = matrix[..., columns + cut, None], matrix[..., None, rows + cut, :columns]
        matrix[..., :columns] += np.where(through == 0, 0.0, through * row)
    return matrix[..., :rows, :columns]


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
