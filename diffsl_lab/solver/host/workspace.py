"""Setting up one solve at a time, and the loop that runs native code and serves its requests."""

from __future__ import annotations

import functools
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from diffsl_lab import linalg
from diffsl_lab.arrays import FloatArray
from diffsl_lab.native import Floats, MemoryBlock, footprint, using
from diffsl_lab.solver.algebra.mass import adopt_rank
from diffsl_lab.solver.algebra.matrix import Matrix, place_matrix
from diffsl_lab.solver.algebra.recipes import Constraints, MatrixDesign
from diffsl_lab.solver.blueprint import lay_out, run_bytes
from diffsl_lab.solver.host.agendas import AgendaWriter
from diffsl_lab.solver.host.blueprints import draw_up
from diffsl_lab.solver.host.program import Code, Program
from diffsl_lab.solver.methods.method import METHOD
from diffsl_lab.solver.report.scene import Scene
from diffsl_lab.solver.report.tables import Table, rows_of
from diffsl_lab.solver.request import STEP_COST, Request
from diffsl_lab.solver.results import Options
from diffsl_lab.solver.status import DONE, Status
from diffsl_lab.threads import Team

if TYPE_CHECKING:
    from diffsl_lab.solver.host.backward import BackwardMemory

Progress = Callable[[float], object]
MOST_ROW_BYTES = 2**28
"""Without output times, steps are thinned out to keep the results below this."""
_FIRST_PATIENCE = 0.05
_SLICE_SECONDS = 0.05
_FIRST_SLICE_WORK = 10**7
_MOST_IDLE_BYTES = 2**24
_OPTIONS = Request.packing(
    *"t0 rtol atol max_step max_steps mode goes_on has_u0 has_u0_sens has_atols tracing".split()
)
_SPAN = Request.packing("t_end", "n_times", "spacing", "budget", "is_new")


class Workspace:
    """A `Run` for one program and number of columns. Solves reuse it, and carry nothing over."""

    def __init__(self, program: Program, columns: int, keep_states: bool) -> None:
        self.program = program
        self.blueprint = draw_up(program, columns, keep_states)
        with using({METHOD: program.method}):  # Under CPython, so that arrays know their lengths.
            self.block = MemoryBlock(run_bytes(self.blueprint))
            self.run = s = lay_out(self.blueprint, self.block.address)
        self._team = Team(program.threads)
        s.passes.team = self._team.address
        s.model.frame.numpy.view(np.int64)[program.linked.slots.team] = self._team.address
        self.scene = Scene(program.system, s, program.method, program.derivatives == "adjoint")
        self.request, self.output, self.params = s.request, s.tables.output, s.request.params.numpy
        self.constraints: Constraints | None = None
        self._constraint_blocks: list[MemoryBlock] = []
        self._factors: dict[int, linalg.Factorizer] = {}
        if program.method.is_implicit:
            self._give_factors(s.algebra.newton, program.matrices.newton)
        # A first guess of how many steps take a slice of time; the clock then corrects it.
        work = columns * (220 + s.sizes.frame + 10 * s.sizes.jacobian_entries)
        self._first_budget = 1 + STEP_COST * _FIRST_SLICE_WORK // work
        self._times, self._rows = np.empty(0), np.empty((self.output.width, 0))
        self._options: Options | None = None
        self.agenda = AgendaWriter(self.scene, program)
        self.shortcut: Callable[[int], int] | None = None
        """The small stepper, to be tried first."""
        self.seconds, self.patience = 0.0, _FIRST_PATIENCE
        """How long solves have taken since it was last asked for, and after how long to ask."""
        self.install()

    @functools.cached_property
    def backward_memory(self) -> BackwardMemory:
        from diffsl_lab.solver.host.backward import BackwardMemory

        return BackwardMemory(self.run)

    def prepare(self, times: float | FloatArray, options: Options, spacing: float = 0.0) -> None:
        """Set up a solve, but for its inputs."""
        if options is not self._options:  # Like requests share theirs.
            self._take_options(options)
        if isinstance(times, np.ndarray):
            count, t_end = len(times), times.item(-1)
            if count != len(self._times):
                self._times = np.empty(count)
                self.request.times = Floats(self._times)
                self._reserve(self.output, count + 1)
            self._times[...] = times
        else:
            count, t_end = 0, times
        if options.schedule is not None or self.agenda.has_schedule:
            self.agenda.write(options.schedule)
        _SPAN.pack_into(self.request.memory, 0, t_end, count, spacing, self._first_budget, True)

    def _take_options(self, options: Options) -> None:
        request, u0, u0_sens, atol = self.request, options.u0, options.u0_sens, options.atol
        self._options = None
        if options.sensitivities:
            request.varied.numpy[:] = options.sensitivities
        if u0 is not None:
            request.u0.numpy[:] = u0
        if u0_sens is not None:
            request.u0_sens.numpy[:] = u0_sens.ravel()
        if has_atols := isinstance(atol, np.ndarray):
            request.atols.numpy[:], atol = atol, 0.0
        if (pending := options.pending) is not None:
            request.pending.numpy[:] = 0
            request.pending.numpy[list(pending)] = 1
        # fmt: off
        _OPTIONS.pack_into(
            request.memory, 0,
            options.t0, options.rtol, atol, options.max_step, options.max_steps,
            options.mode, pending is not None,
            u0 is not None, u0_sens is not None, has_atols, options.trace,
        )
        # fmt: on
        self._options = options

    def install(self) -> Code:
        """Take up the program's latest code."""
        code, s = self.program.code, self.run
        s.model.entries = code.entries
        for name in code.functions.keys() & s.stepper._fields:
            setattr(s.stepper, name, code.functions[name])
        if self.program.optimised:
            for factors in self._factors.values():
                factors.optimise()
        self._code = code
        return code

    def advance(self, progress: Progress | None = None) -> int:
        """Run the solve until it ends or fails, or its tape is full."""
        return self.drive(self._enter_solve, progress)

    def _enter_solve(self, code: Code) -> int:
        if self.shortcut is not None:
            if (outcome := self.shortcut(self.run.address)) == DONE:
                return outcome
            if outcome == Status.REJECTED:  # That was a waste, and may be so again.
                self.shortcut, self.seconds, self.patience = None, 0.0, 2 * self.patience
        status: int = code.functions["advance"].raw(self.run.address)
        return status

    def drive(self, enter: Callable[[Code], int], pause: Progress | None) -> int:
        """Call native code in slices of time, and serve its requests.

        Between slices `pause` is told how much of the solve is done; a true result ends the work.
        """
        if self._team.address:  # Even an empty `with` would show in the shortest solves.
            with self._team:
                return self._drive(enter, pause)
        return self._drive(enter, pause)

    def _drive(self, enter: Callable[[Code], int], pause: Progress | None) -> int:
        program, budget, spent = self.program, self._first_budget, 0.0
        while True:
            code = self._code if self._code is program.code else self.install()
            began = perf_counter()
            status = enter(code)
            seconds = perf_counter() - began
            program.account(seconds)
            self.seconds += seconds
            if status == DONE:
                return status
            spent += seconds
            if status == Status.PAUSED:
                budget = 1 + int(budget * min(_SLICE_SECONDS / max(spent, 1e-9), 4.0))
                self.request.budget, spent = budget, 0.0
                if pause is not None and pause(self._fraction_done()):
                    return status
            elif unmet := self.serve(status):
                return unmet

    def serve(self, status: int) -> int:
        """Meet a request of the native code, or else return the status to end with."""
        if status == Status.NEEDS_MEMORY:
            self._factors[self.run.algebra.wanting].grow()
            self.request.budget += STEP_COST
        elif status == Status.TABLE_FULL:
            self._make_room()
        elif status == Status.NEEDS_RANK:
            self._analyse_mass()
        elif status == Status.NEEDS_MODE_CHECK:
            mode = self.scene.last_event()
            if self.program.system.mode_error(mode, resetting=True):
                return Status.BAD_MODE
            self.run.model.valid_modes[mode] = 1
        else:
            return status
        return Status.GOING

    def results(self) -> FloatArray:
        """Return a copy of the output table, transposed. A large table is then given up."""
        if self._rows.shape[1] != self.output.count:
            self._rows = rows_of(self.output).T
        rows = self._rows.copy()
        if rows.nbytes > _MOST_IDLE_BYTES and self.program.derivatives != "adjoint":
            self.output.data, self.output.count, self.output.capacity = Floats.zeros(0), 0, 0
            self._times, self._rows = np.empty(0), rows_of(self.output).T
        return rows

    def _fraction_done(self) -> float:
        request = self.request
        span = float(request.t_end - request.t0)
        return float(self.run.clock.t - request.t0) / span if span else 1.0

    def _make_room(self) -> None:
        tables, output = self.run.tables, self.output
        doubled_bytes = 2 * 8 * output.count * output.width
        if output.count == output.capacity and doubled_bytes > MOST_ROW_BYTES:
            _thin(output)
            self.run.cursor.keep_every *= 2
        for table in (output, tables.events, tables.trace):
            if table.count == table.capacity:
                self._reserve(table, 2 * table.count + 16)

    def _reserve(self, table: Table, capacity: int) -> None:
        if capacity > table.capacity:
            data, used = np.empty(capacity * table.width), table.count * table.width
            data[:used] = table.data.numpy[:used]
            table.data, table.capacity = Floats(data), capacity
            self._rows = rows_of(self.output).T

    def _analyse_mass(self) -> None:
        mass, old = self.run.mass, self.constraints
        mass.is_analysed = False
        new, rank = self.program.matrices.constraints(mass.values.numpy)
        rates, mover = mass.rates, mass.mover
        is_usable = self.program.method.is_implicit or not rank.singular
        if is_usable and new is not old:
            self.constraints, self._constraint_blocks = None, []
            self._factors.pop(rates.address, None)
            self._factors.pop(mover.address, None)
            rates = self._new_matrix(new.rates)
            mover = self._new_matrix(new.mover) if rank.has_mover else rates
        adopt_rank(mass, rank, rates, mover)
        self.constraints = new if is_usable else old

    def _new_matrix(self, design: MatrixDesign) -> Matrix:
        self._constraint_blocks.append(MemoryBlock(footprint(Matrix, design.recipe)))
        matrix = place_matrix(design.recipe, self._constraint_blocks[-1].address)
        self._give_factors(matrix, design)
        return matrix

    def _give_factors(self, matrix: Matrix, design: MatrixDesign) -> None:
        if not matrix.pitch:
            space = design.plan.workspace(optimised=self.program.optimised)
            matrix.factors, self._factors[matrix.address] = space.factors, space


def until_interrupted(
    ws: Workspace,
    advance: Callable[[Callable[[float], None] | None], int],
    progress: Callable[[float], None] | None,
) -> int:
    """Return the status that `advance` ends with, or PAUSED after Ctrl-C."""
    try:
        return advance(progress)
    except KeyboardInterrupt:
        if ws.request.is_new:  # The tables still hold the last solve.
            ws.output.count = ws.run.tables.events.count = 0
        return Status.PAUSED


def _thin(table: Table) -> None:
    """Drop every other row, but neither side of an event."""
    rows = rows_of(table)
    keep = np.arange(len(rows)) % 2 == 0
    repeated = rows[1:, 0] == rows[:-1, 0]
    keep[1:] |= repeated
    keep[:-1] |= repeated
    keep[-1] = True
    if keep.mean() < 0.75:
        table.count = int(keep.sum())
        rows[: table.count] = rows[keep]
