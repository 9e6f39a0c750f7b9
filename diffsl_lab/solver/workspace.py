"""The memory of one solve at a time, and the loop that runs native code on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffsl_lab import linalg
from diffsl_lab.native import Address, Floats, Ints
from diffsl_lab.solver.core import model as calls
from diffsl_lab.solver.core.driver import LEAST_ATOL
from diffsl_lab.solver.core.events import EVENT_FIELDS
from diffsl_lab.solver.core.output import ROW_FIELDS
from diffsl_lab.solver.core.state import (
    CONSTANTS,
    ROWS,
    STAGES,
    Constraint,
    Mass,
    Matrix,
    Model,
    Request,
    Run,
    Status,
    Table,
    Watch,
)
from diffsl_lab.solver.core.vectors import BLOCK
from diffsl_lab.solver.matrices import (
    Constraints,
    Matrices,
    Recipe,
    SomeMatrix,
    entry_values,
    padded,
)
from diffsl_lab.solver.program import Code, Program
from diffsl_lab.solver.rank import Indices
from diffsl_lab.solver.results import FloatArray, Options
from diffsl_lab.solver.system import Function, System
from diffsl_lab.threads import Team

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
_CACHE_LINE = 8
_GOLDEN = (math.sqrt(5) - 1) / 2


class Workspace:
    """Reused from solve to solve, which carry nothing over."""

    def __init__(
        self, system: System, matrices: Matrices, program: Program, columns: int, keep_states: bool
    ) -> None:
        self.system, self.program, self._matrices = system, program, matrices
        self.arrays: list[NDArray[Any]] = []
        """Those that change in a solve; with the records' own words they make a checkpoint."""
        self.constraints: Constraints | None = None
        self._factors: dict[int, tuple[Matrix, linalg.Workspace]] = {}
        self._team = Team(program.threads)
        self.n, self.n_out, self.columns = system.n_states, system.size("out"), columns
        self.block = self.n_out + (self.n if keep_states or not self.n_out else 0)
        self.request = Request()
        self.run = s = Run(request=self.request, n=self.n, stride=padded(self.n), columns=columns)
        s.block, s.explicit = self.block, program.explicit
        s.team = self._team.address
        self._allocate_model()
        self._allocate_vectors()
        self._allocate_matrices()
        s.stops, s.switches = self._watch("stop", calls.STOP), self._watch("switch", calls.SWITCH)
        s.switches.sign = s.model.held
        self.output = s.output = _table(ROW_FIELDS + self.columns * self.block)
        self.events = s.events = _table(EVENT_FIELDS + self.columns - 1)
        s.trace, s.tape = _table(4), _table(1)
        self.has_stops, self.tracing = system.size("stop") > 0, False
        self._forced = system.depends_on("rhs", "time")
        self._watches_time = system.size("stop") and system.depends_on("stop", "time")
        self._searches_switches = system.size("switch") and not system.affine_switches.all()
        # A first guess of how many steps take a slice of time; the clock then corrects it.
        work = columns * (200 + program.linked.frame_size + 10 * len(s.jacobian.numpy))
        self._first_budget = 1 + _FIRST_SLICE_WORK // work
        self.params, self._times = s.params.numpy[: system.n_params], np.empty(0)
        self._atol_scale = s.atol_scale.numpy[1:]
        self._chosen: tuple[int, ...] = ()
        self._rows = np.empty((self.output.width, 0))
        self.install()

    def _floats(self, length: int) -> Floats:
        memory = Floats.zeros(length + _CACHE_LINE)
        aligned = memory[-memory.address // 8 % _CACHE_LINE :]
        self.arrays.append(aligned.numpy)
        return aligned

    def _ints(self, length: int) -> Ints:
        self.arrays.append(np.zeros(length, np.int64))
        return Ints(self.arrays[-1])

    def _allocate_model(self) -> None:
        system, linked = self.system, self.program.linked
        frame, slots = Floats.zeros(linked.frame_size + _CACHE_LINE), linked.slots
        frame = frame[-frame.address // 8 % _CACHE_LINE :]
        frame.numpy.view(np.int64)[slots.team] = self._team.address
        self.run.model = Model(
            frame=frame,
            params=frame[slots.params :],
            mode=frame[slots.mode :],
            held=frame[slots.held :],
            tangent=frame[slots.param_tangent :],
            cotangent=frame[slots.param_cotangent :],
            time_cotangent=frame[slots.time_cotangent :],
            n_params=system.n_params,
            n_out=self.n_out,
            has_reset=system.size("reset") > 0,
            switches_move=system.size("switch") and system.depends_on("switch", "params"),
            valid_modes=np.zeros(system.size("stop"), np.int64),
        )
        self.arrays.append(frame.numpy[slots.mode : slots.mode + 1])
        self.arrays.append(frame.numpy[slots.held : slots.held + system.size("switch")])

    def _allocate_vectors(self) -> None:
        s, system, width = self.run, self.system, self.columns * self.run.stride
        s.x, s.f, s.v, s.d, s.weights, s.point = (self._floats(width) for _ in range(6))
        s.history, s.guess = self._floats(ROWS * width), self._floats(s.stride)
        s.nodes, s.psi, s.shift = self._floats(ROWS), self._floats(ROWS), self._floats(self.columns)
        s.last_shift, s.nan_out_state = self._floats(self.columns), Floats.zeros(self.n)
        stops = system.size("stop")
        s.fired_at, s.fired_gap = self._floats(stops), self._floats(stops)
        s.zero_at_start = self._ints(stops)
        s.load = Floats.zeros(width if system.size("mass") else 0)
        stage_length = STAGES * width if s.explicit else 0
        s.stages, s.stage_points = Floats.zeros(stage_length), Floats.zeros(stage_length)
        s.zeros, s.u0, s.atol = Floats.zeros(s.stride), Floats.zeros(self.n), Floats.zeros(s.stride)
        s.atol.numpy[:], s.residual = 1.0, self._floats(s.stride)
        s.scratch = Floats.zeros(max(s.stride, self.n_out, stops, system.size("switch")))
        s.params, s.atol_scale = Floats.zeros(system.n_params), Floats(np.ones(self.columns))
        s.seed_start = Ints.zeros(self.columns + 1)

    def _allocate_matrices(self) -> None:
        s, system, matrices = self.run, self.system, self._matrices
        sources = entry_values(matrices.mass_count, 1.0)
        s.mass = mass = Mass(shape=matrices.mass_shape, count=matrices.mass_count, sources=sources)
        if pattern := matrices.mass_pattern:
            mass.indptr, mass.indices = Ints(pattern.indptr), Ints(pattern.indices)
            mass.values, mass.analysed = sources[CONSTANTS:], Floats.zeros(mass.count)
            mass.diagonal = Floats.zeros(s.stride)
            mass.has_time = system.depends_on("mass", "time")
            mass.has_params = system.depends_on("mass", "params")
            self.arrays += [sources.numpy, mass.diagonal.numpy]
        longest = max(self.columns * s.stride, mass.count)
        if s.explicit:
            s.jacobian = entry_values(0, -1.0)
        else:
            s.jacobian = entry_values(len(matrices.jacobian_pattern.indices), -1.0)
            s.newton = self._matrix(matrices.newton, Matrix)
            s.factor_cost = matrices.newton.cost
            longest = max(longest, s.newton.count)
        s.partial_sums = Floats.zeros(2 * (longest // BLOCK + 4))

    def _matrix(self, recipe: Recipe, kind: type[SomeMatrix]) -> SomeMatrix:
        matrix = recipe.allocate(kind)
        if not recipe.pitch:
            factors = recipe.plan.workspace(optimised=self.program.optimised)
            self._factors[matrix.address] = matrix, factors
            _connect(matrix, factors)
        return matrix

    def _watch(self, function: Function, entry: int) -> Watch:
        count = self.system.size(function)
        watch = Watch(function=entry, count=count, longest=math.inf, crossed=self._ints(count))
        for name in (
            "sign",
            "dead",
            "side",
            "value",
            "slope",
            "curve",
            "ahead",
            "trial",
            "scale",
            "last_root",
        ):
            setattr(watch, name, self._floats(count) if count else self.run.zeros)
        return watch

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
            _connect(matrix, factors)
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
            self.request.budget += 1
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
        return self._rows.copy()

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


def _connect(matrix: Matrix, factors: linalg.Workspace) -> None:
    matrix.workspace = Address(factors.address)
    for name in ("reset", "factor", "solve", "solve_transposed"):
        setattr(matrix, name, getattr(factors, name))


def _table(width: int) -> Table:
    return Table(data=np.empty(0), width=width)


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
