"""A solver that keeps writing down what it is doing, for a profile to sample."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum

from diffsl_lab.native import Address, Floats, Ints, Record, address_of, build, function_at, native
from diffsl_lab.solver.algebra.matrix import Matrix
from diffsl_lab.solver.algebra.recipes import MatrixDesign
from diffsl_lab.solver.host.pool import Pool, SolveKind
from diffsl_lab.solver.host.program import Code, Program, entry_position
from diffsl_lab.solver.host.solver import Solver
from diffsl_lab.solver.host.workspace import Workspace
from diffsl_lab.solver.model import Kernel
from diffsl_lab.solver.settings import OBSERVED
from diffsl_lab.solver.system import Entry, System


class Activity(IntEnum):
    PYTHON = 0
    STEPPER = 1
    ALGEBRA = 2
    VALUE = 3
    JACOBIAN = 4
    SWEEP = 5
    BOUNDS = 6


_ACTIVITIES = {
    "series": Activity.VALUE,
    "value": Activity.VALUE,
    "jacobian": Activity.JACOBIAN,
    "bounds": Activity.BOUNDS,
}


class _Call(Record):
    code: int
    data: int
    activity: int
    word: Ints


@native
def _observed_call(data: Address, frame: Floats, t: float, x: Floats, y: Floats) -> None:
    call = _Call.at(data)
    call.word[0] = call.activity
    function_at(Address(call.code), Kernel)(Address(call.data), frame, t, x, y)
    call.word[0] = Activity.STEPPER


@native
def _observe_algebra(word: Address, is_working: int) -> None:
    Ints.at(word)[0] = Activity.STEPPER + is_working


class ObservedSolver(Solver):
    """Keeps its `Activity` in `word[0]`. It is for one thread, and one kind of solve."""

    _pool: _ObservedPool

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.word = Ints.zeros(1)
        self._pool = _ObservedPool(system, self.word)

    @property
    def entries(self) -> frozenset[Entry]:
        """The model's functions that the last solve could call."""
        return self._pool.workspace.program.entries

    def divert(self, pointers: Mapping[tuple[str, str], tuple[int, int]]) -> None:
        """Have later solves call other code for some of `entries`."""
        self._pool.workspace.diverted = pointers
        self._pool.workspace.install()


class _ObservedPool(Pool):
    workspace: _ObservedWorkspace

    def __init__(self, system: System, word: Ints) -> None:
        super().__init__(system, {OBSERVED: 1})
        self._word = word

    def take(self, kind: SolveKind, solves: int = 1) -> Workspace:
        if not hasattr(self, "workspace"):
            program = self.program(kind)
            program.account(float("inf"))  # The optimised builds, at once.
            self.workspace = _ObservedWorkspace(program, kind, self._word)
        return self.workspace

    def give_back(self, kind: SolveKind, ws: Workspace, status: int) -> None:
        pass


class _ObservedWorkspace(Workspace):
    def __init__(self, program: Program, kind: SolveKind, word: Ints) -> None:
        self._word = word
        self.diverted: Mapping[tuple[str, str], tuple[int, int]] = {}
        self._call, self._observe = build(_observed_call), build(_observe_algebra)
        super().__init__(program, kind.columns, kind.keep_states)

    def install(self) -> Code:
        code = super().install()
        table, self._calls = Ints(code.entries.numpy.copy()), []
        for entry in self.program.entries:
            at = entry_position(entry)
            target, data = self.diverted.get(entry) or table.numpy[at : at + 2].tolist()
            activity = _ACTIVITIES.get(entry[1], Activity.SWEEP)
            self._calls.append(_Call(code=target, data=data, activity=activity, word=self._word))
            table.numpy[at : at + 2] = self._call.address, self._calls[-1].address
        self.run.model.entries = table
        return code

    def _enter_solve(self, code: Code) -> int:
        word, advance, run = self._word.numpy, code.functions["advance"].raw, self.run.address
        word[0] = Activity.STEPPER.value
        try:
            status: int = advance(run)
        finally:
            word[0] = Activity.PYTHON.value
        return status

    def _give_factors(self, matrix: Matrix, design: MatrixDesign) -> None:
        super()._give_factors(matrix, design)
        matrix.observe, matrix.observer = self._observe, address_of(self._word)
