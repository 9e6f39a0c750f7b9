"""The solver of one model."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from diffsl_lab import native
from diffsl_lab.solver.collect import collect
from diffsl_lab.solver.core.state import Status
from diffsl_lab.solver.core.sweep import Sweep, run_rows
from diffsl_lab.solver.explain import explain_failure
from diffsl_lab.solver.gradient import Checkpointed, cross_check
from diffsl_lab.solver.matrices import Matrices
from diffsl_lab.solver.program import Code, Derivatives, Program
from diffsl_lab.solver.results import (
    Failure,
    FloatArray,
    Gradient,
    Loss,
    Method,
    Options,
    Runs,
    Trajectory,
)
from diffsl_lab.solver.system import System
from diffsl_lab.solver.workspace import DONE, SMOOTH_ROWS, Workspace

_Kind = tuple[Method, Derivatives, int, bool]
"""What shapes a workspace: method, derivatives, columns, and whether it keeps the states."""
_MOST_KINDS_KEPT = 4


class Solver:
    """Safe to use from several threads: each solve has a workspace to itself.

    Arguments are trusted: arrays are float64 and of the right length, and times are in order.
    A solve that fails raises nothing, but says so in its result.
    """

    def __init__(self, system: System) -> None:
        self._system = system
        self._programs: dict[tuple[Method, Derivatives], Program] = {}
        self._idle: dict[_Kind, list[Workspace]] = {}
        self._cannot_start = system.mode_error(0, resetting=False) is not None

    @functools.cached_property
    def _matrices(self) -> Matrices:
        return Matrices(self._system)

    def solve(self, times: float | FloatArray, params: FloatArray, options: Options) -> Trajectory:
        """Solve at the output `times`, or up to a final time at the solver's own steps."""
        chosen = options.sensitivities
        derivatives: Derivatives = "forward" if chosen else "none"
        kind = (options.method, derivatives, 1 + len(chosen), options.keep_states)
        ws = self._take(kind)
        ws.params[...] = params
        if chosen:
            ws.seed_inputs(chosen)
        ws.prepare(times, options)
        status = self._run(ws, ws.advance, options.progress)
        if not isinstance(times, np.ndarray) and _is_coarse(ws, status):
            ws.prepare(times, options, spacing=abs(ws.run.t - options.t0) / SMOOTH_ROWS)
            status = self._run(ws, ws.advance, options.progress)
        trajectory = collect(ws, status)
        self._give_back(kind, ws, status)
        return trajectory

    def gradient(
        self, times: FloatArray, loss: Loss, params: FloatArray, options: Options
    ) -> Gradient:
        """Differentiate `loss(y)` by every input, by the adjoint."""
        kind: _Kind = (options.method, "adjoint", 2, options.keep_states)
        ws = self._take(kind)
        ws.params[...] = params
        ws.seed_mixture()
        ws.prepare(times, options._replace(trace=False))
        passes, progress = Checkpointed(ws), options.progress
        status = self._run(ws, passes.forward, progress and (lambda done: progress(done / 2)))
        trajectory = collect(ws, status)
        value, grad = math.nan, np.full(len(params), math.nan)
        if status == Status.DONE:
            loss_value, by_output = loss(trajectory.y.copy())
            report = progress and (lambda done: progress(0.5 + done / 2))
            if (adjoint := passes.backward(by_output, report)) is not None:
                value, grad = loss_value, adjoint.params.numpy
                doubts = cross_check(ws, trajectory, by_output, grad)
                trajectory = trajectory._replace(notes=trajectory.notes + doubts)
            else:
                trajectory = trajectory._replace(failure=_singular_adjoint(ws))
        self._give_back(kind, ws, status)
        return Gradient(value, grad, trajectory._replace(sens=None, state_sens=None))

    def sweep(
        self,
        times: FloatArray,
        table: FloatArray,
        options: Options,
        cancelled: Callable[[], bool] | None = None,
    ) -> Runs:
        """Solve for each row of inputs, without the GIL. `cancelled` is polled now and then."""
        kind: _Kind = (options.method, "none", 1, False)
        ws = self._take(kind, solves=len(table))
        ws.prepare(times, options._replace(trace=False))
        y = np.full((len(table), ws.block, len(times)), math.nan)
        sweep = Sweep(run=ws.run, table=np.ascontiguousarray(table), y=y, n_runs=len(table))
        reasons: dict[int, str] = {}

        def enter(code: Code) -> int:
            if self._cannot_start and not sweep.failed and sweep.finished < sweep.n_runs:
                return Status.BAD_MODE
            sweep.advance = code.advance
            return _row_runner().raw(sweep.address)

        try:
            while (
                status := ws.drive(enter, cancelled and (lambda _: cancelled()))
            ) > Status.PAUSED:
                reasons[sweep.finished] = explain_failure(ws, status).message
                sweep.failed = True
            self._give_back(kind, ws, status)
        except KeyboardInterrupt:
            pass
        ok = np.arange(len(table)) < sweep.finished
        ok[list(reasons)] = False
        return Runs(y, ok, reasons, sweep.finished)

    def ir(self, options: Options) -> str:
        """Return the LLVM IR of the stepper that a solve with these options runs."""
        return self._program(options.method, "forward" if options.sensitivities else "none").ir()

    def _program(self, method: Method, derivatives: Derivatives) -> Program:
        if (method, derivatives) not in self._programs:
            program = Program(self._system, self._matrices, method, derivatives)
            self._programs.setdefault((method, derivatives), program)
        return self._programs[method, derivatives]

    def _take(self, kind: _Kind, solves: int = 1) -> Workspace:
        try:
            ws = self._idle[kind].pop()
        except (KeyError, IndexError):
            ws = Workspace(self._system, self._matrices, self._program(*kind[:2]), *kind[2:])
        if not ws.program.optimised:
            ws.program.expect(solves)
        return ws

    def _give_back(self, kind: _Kind, ws: Workspace, status: int) -> None:
        idle = self._idle.get(kind)
        if idle is None:
            if len(self._idle) >= _MOST_KINDS_KEPT:
                self._idle = {}
            idle = self._idle[kind] = []
        if status == DONE or status != Status.PAUSED:  # Ctrl-C may have left it half changed.
            idle.append(ws)

    def _run(
        self,
        ws: Workspace,
        advance: Callable[[Callable[[float], None] | None], int],
        progress: Callable[[float], None] | None,
    ) -> int:
        if self._cannot_start:
            ws.run.t = ws.request.t0
            return Status.BAD_MODE
        try:
            return advance(progress)
        except KeyboardInterrupt:
            if ws.request.is_new:  # The tables still hold the last solve.
                ws.output.count = ws.events.count = 0
            return Status.PAUSED


@functools.cache
def _row_runner() -> native.Compiled[[native.Address], int]:
    return native.build(run_rows)


def _is_coarse(ws: Workspace, status: int) -> bool:
    """Say whether a solve at its own steps ended so early that too few rows cover it."""
    s = ws.run
    early = status == Status.DONE and s.stopped and s.t != ws.request.t0
    return early and ws.output.count < SMOOTH_ROWS // 2


def _singular_adjoint(ws: Workspace) -> Failure:
    return Failure(
        float(ws.run.t),
        "The gradient failed: somewhere along the solution the Jacobian is singular or not finite.",
    )
