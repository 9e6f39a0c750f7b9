"""Setting up one solve at a time, and the loop that runs native code and serves its requests."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import perf_counter

import numpy as np

from diffsl_lab.native import Floats, Ints
from diffsl_lab.solver.allocation import Memory, connect
from diffsl_lab.solver.core.driver import LEAST_ATOL
from diffsl_lab.solver.core.state import (
    STEP_COST,
    Constraint,
    Request,
    Status,
    Table,
)
from diffsl_lab.solver.matrices import (
    Constraints,
    Matrices,
)
from diffsl_lab.solver.program import Code, Program
from diffsl_lab.solver.rank import Indices
from diffsl_lab.solver.results import FloatArray, Options
from diffsl_lab.solver.system import System

Progress = Callable[[float], object]
DONE = int(Status.DONE)
"""A plain number: looking a member up costs a noticeable part of the shortest solves."""
SMOOTH_ROWS = 256
"""Without output times, rows lie no further apart than the whole span over this."""
MOST_ROW_BYTES = 2**28
"""Without output times, steps are thinned out to keep the results below this."""
# Irrational, so as not to fall in with the period of a function of time.
_FEWEST_FORCED_STEPS = 16 * math.pi
_FEWEST_SAMPLES = 41 * math.pi
_SLICE_SECONDS = 0.05
_FIRST_SLICE_WORK = 10**7
_REQUEST = Request.packing()
_MOST_IDLE_BYTES = 2**24
_GOLDEN = (math.sqrt(5) - 1) / 2


class Workspace(Memory):
    """Reused from solve to solve, which carry nothing over."""

    def __init__(
        self, system: System, matrices: Matrices, program: Program, columns: int, keep_states: bool
    ) -> None:
        super().__init__(system, matrices, program, columns, keep_states)
        s = self.run
        self.constraints: Constraints | None = None
        self.has_stops, self.tracing = system.size("stop") > 0, False
        self._forced = system.depends_on("rhs", "time")
        self._watches_time = system.size("stop") and system.depends_on("stop", "time")
        self._searches_switches = system.size("switch") and not system.affine_switches.all()
        # A first guess of how many steps take a slice of time; the clock then corrects it.
        work = columns * (200 + program.linked.frame_size + 10 * len(s.jacobian.numpy))
        self._first_budget = 1 + STEP_COST * _FIRST_SLICE_WORK // work
        self.params, self._times = s.params.numpy[: system.n_params], np.empty(0)
        self._atol_scale = s.atol_scale.numpy[1:]
        self._chosen: tuple[int, ...] = ()
        self._rows = np.empty((self.output.width, 0))
        self.install()

    def prepare(self, times: float | FloatArray, options: Options, spacing: float = 0.0) -> None:
        """Set up a solve, but for its inputs."""
        s = self.run
        t0, u0, rtol, atol, _, _, max_step, max_steps, _, trace, _ = options
        if isinstance(times, np.ndarray):
            count, t_end = len(times), times.item(-1)
            if count != len(self._times):
                self._times = np.empty(count)
                s.times = Floats(self._times)
                self._reserve(self.output, count + 1)
            self._times[...] = times
        else:
            count, t_end = 0, times
            spacing = spacing or abs(t_end - t0) / SMOOTH_ROWS
        self.tracing = trace
        if u0 is not None:
            s.u0.numpy[:] = u0
        if isinstance(atol, np.ndarray):
            s.atol.numpy[: self.n], atol = np.maximum(atol, LEAST_ATOL), -1.0
        if self._forced:  # Or a quiet start would let the steps grow past all that happens later.
            max_step = min(max_step, abs(t_end - t0) / _FEWEST_FORCED_STEPS or max_step)
        if self._watches_time or self._searches_switches:
            longest = min(abs(t_end - t0) / _FEWEST_SAMPLES, max_step)
            s.stops.longest = longest if self._watches_time else math.inf
            s.switches.longest = longest if self._searches_switches else math.inf
        # fmt: off
        _REQUEST.pack_into(
            self.request.memory, 0, t0, t_end, rtol, atol, max_step, max_steps, count, spacing,
            u0 is not None, trace, self._first_budget, True,
        )
        # fmt: on

    def seed_inputs(self, positions: tuple[int, ...]) -> None:
        """Make each column the sensitivity to one input, with a tolerance to suit its size."""
        if positions != self._chosen:
            self._seed(np.arange(self.columns), np.array(positions), np.ones(len(positions)))
            self._chosen = positions
        sizes = self.params.tolist()
        self._atol_scale[:] = [1.0 / (abs(sizes[position]) or 1.0) for position in positions]

    def seed_mixture(self) -> None:
        """Make column 1 the sensitivity to a blend of all inputs, each according to its size.

        The adjoint follows the steps of the solve. Those suit the state alone unless a sensitivity
        is under error control too, and a state at rest would allow steps of any length.
        """
        count = len(self.params)
        shares = (1.0 + np.arange(count) * _GOLDEN % 1.0) * np.where(np.arange(count) % 2, -1, 1)
        sizes = np.where(self.params == 0.0, 1.0, abs(self.params))
        self._seed(np.array([0, count]), np.arange(count), shares * sizes / math.sqrt(count or 1))

    def _seed(self, starts: Indices, positions: Indices, values: FloatArray) -> None:
        s = self.run
        s.seed_start.numpy[1:] = starts
        s.seed_index, s.seed_value = Ints(positions), Floats(values)
        self.forget_direction()

    def forget_direction(self) -> None:
        self.run.model.tangent.numpy[: self.system.n_params] = 0.0
        self.run.seeded = 0

    def install(self) -> Code:
        """Take up the program's latest code."""
        code = self.program.code
        self.run.model.entries, self.run.step = code.entries, code.step
        for matrix, factors in self._factors.values() if self.program.optimised else ():
            factors.optimise()
            connect(matrix, factors)
        self._code = code
        return code

    def advance(self, progress: Progress | None = None) -> int:
        """Run the solve until it ends or fails, or its tape is full."""
        return self.drive(self._enter_solve, progress)

    def _enter_solve(self, code: Code) -> int:
        return code.advance.raw(self.run.address)

    def drive(self, enter: Callable[[Code], int], pause: Progress | None) -> int:
        """Call native code in slices of time, and serve its requests.

        Between slices `pause` is told how much of the solve is done; a true result ends the work.
        """
        if self._team.address:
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
            if status == DONE:
                return status
            spent += seconds
            if status == Status.PAUSED:
                budget = 1 + int(budget * min(_SLICE_SECONDS / max(spent, 1e-9), 4.0))
                self.request.budget, spent = budget, 0.0
                if pause is not None and pause(self.fraction_done()):
                    return status
            elif unmet := self._serve(status):
                return unmet

    def _serve(self, status: int) -> int:
        """Meet a request of the native code, or else return the status to end with."""
        if status == Status.NEEDS_MEMORY:
            self._factors[self.run.matrix][1].grow()
            self.request.budget += STEP_COST
        elif status == Status.TABLE_FULL:
            self._make_room()
        elif status == Status.NEEDS_RANK:
            self._analyse_mass()
        elif status != Status.NEEDS_MODE_CHECK:
            return status
        elif self.system.mode_error(self.last_event(), resetting=True):
            return Status.BAD_MODE
        else:
            self.run.model.valid_modes[self.last_event()] = 1
        return Status.GOING

    def results(self) -> FloatArray:
        """Return a copy of the output table, transposed."""
        if self._rows.shape[1] != self.output.count:
            self._rows = rows_of(self.output).T
        rows = self._rows.copy()
        if rows.nbytes > _MOST_IDLE_BYTES and self.program.derivatives != "adjoint":
            self.output.data, self.output.count, self.output.capacity = Floats.zeros(0), 0, 0
            self._times, self._rows = np.empty(0), rows_of(self.output).T
        return rows

    def fraction_done(self) -> float:
        request = self.request
        span = float(request.t_end - request.t0)
        return float(self.run.t - request.t0) / span if span else 1.0

    def last_event(self) -> int:
        return int(rows_of(self.events)[-1, 1])

    def _make_room(self) -> None:
        s, output = self.run, self.output
        if output.count == output.capacity and 16 * output.count * output.width > MOST_ROW_BYTES:
            _thin(output)
            s.keep_every *= 2
        for table in (output, s.events, s.trace):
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
        mass.ready = False
        new = self._matrices.constraints(mass.values.numpy)
        singular = not new.rank.rows.all()
        if (old is None or new.rates is not old.rates) and not (singular and self.run.explicit):
            self.constraints = None
            self._factors.pop(mass.rates.address if old else 0, None)
            self._factors.pop(mass.mover.address if old else 0, None)
            mass.rates = mass.mover = self._matrix(new.rates, Constraint)
            if new.mover is not new.rates:
                mass.mover = self._matrix(new.mover, Constraint)
            mass.movable = Ints(new.movable)
            self.constraints = new
        mass.analysed.numpy[:] = mass.values.numpy
        mass.singular, mass.by_pattern, mass.ready = singular, new.rank.by_pattern, True


def rows_of(table: Table) -> FloatArray:
    width = table.width
    return table.data.numpy[: table.count * width].reshape(-1, width)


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
