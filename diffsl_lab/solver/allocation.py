"""Laying out the memory of a solve."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffsl_lab import linalg
from diffsl_lab.linalg.method import aligned_zeros
from diffsl_lab.native import Address, Floats, Ints
from diffsl_lab.solver.core import model as calls
from diffsl_lab.solver.core.events import EVENT_FIELDS
from diffsl_lab.solver.core.output import ROW_FIELDS
from diffsl_lab.solver.core.state import (
    CONSTANTS,
    ROWS,
    STAGES,
    Mass,
    Matrix,
    Model,
    Request,
    Run,
    Table,
    Watch,
)
from diffsl_lab.solver.core.vectors import BLOCK
from diffsl_lab.solver.matrices import (
    Matrices,
    Recipe,
    SomeMatrix,
    entry_values,
    padded,
)
from diffsl_lab.solver.program import Program
from diffsl_lab.solver.system import Function, System
from diffsl_lab.threads import Team

_WATCH_VECTORS = ("sign", "dead", "side", "value", "slope", "curve", "ahead", "trial", "scale")


class Memory:
    """A `Run` with all its arrays, for one program and number of columns."""

    def __init__(
        self, system: System, matrices: Matrices, program: Program, columns: int, keep_states: bool
    ) -> None:
        self.system, self.program, self._matrices = system, program, matrices
        self.arrays: list[NDArray[Any]] = []
        """Those that change in a solve; with the records' own words they make a checkpoint."""
        self._factors: dict[int, tuple[Matrix, linalg.Workspace]] = {}
        self._team = Team(program.threads)
        self.n, self.n_out, self.columns = system.n_states, system.size("out"), columns
        self.block = self.n_out + (self.n if keep_states or not self.n_out else 0)
        self.request = Request()
        self.run = s = Run(request=self.request, n=self.n, stride=padded(self.n), columns=columns)
        s.block, s.explicit, s.team = self.block, program.explicit, self._team.address
        self._allocate_model()
        self._allocate_vectors()
        self._allocate_matrices()
        s.stops, s.switches = self._watch("stop", calls.STOP), self._watch("switch", calls.SWITCH)
        s.switches.sign = s.model.held
        self.output = s.output = _table(ROW_FIELDS + self.columns * self.block)
        self.events = s.events = _table(EVENT_FIELDS + self.columns - 1)
        s.trace, s.tape = _table(4), _table(1)

    def _floats(self, length: int) -> Floats:
        aligned = Floats(aligned_zeros(length))
        self.arrays.append(aligned.numpy)
        return aligned

    def _ints(self, length: int) -> Ints:
        self.arrays.append(np.zeros(length, np.int64))
        return Ints(self.arrays[-1])

    def _allocate_model(self) -> None:
        system, linked = self.system, self.program.linked
        frame, slots = Floats(aligned_zeros(linked.frame_size)), linked.slots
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
            has_kinks=system.has_kinks,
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
        s.proposal = s.stage_points[(STAGES - 1) * width :] if s.explicit else s.x
        s.floor = self._floats(s.stride)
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
            connect(matrix, factors)
        return matrix

    def _watch(self, function: Function, entry: int) -> Watch:
        count = self.system.size(function)
        watch = Watch(function=entry, count=count, longest=math.inf, crossed=self._ints(count))
        for name in _WATCH_VECTORS:
            setattr(watch, name, self._floats(count) if count else self.run.zeros)
        watch.last_root = self._floats(count)
        return watch


def connect(matrix: Matrix, factors: linalg.Workspace) -> None:
    matrix.workspace = Address(factors.address)
    for name in ("reset", "factor", "solve", "solve_transposed"):
        setattr(matrix, name, getattr(factors, name))


def _table(width: int) -> Table:
    return Table(data=np.empty(0), width=width)
