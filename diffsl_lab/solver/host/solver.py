"""The solver of one model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.solver.actions import ActionSource
from diffsl_lab.solver.host.pool import Pool, SolveKind, kind_of
from diffsl_lab.solver.host.workspace import Workspace, until_interrupted
from diffsl_lab.solver.report.collect import collect
from diffsl_lab.solver.report.tables import SMOOTH_ROWS
from diffsl_lab.solver.results import BatchResult, Gradient, Loss, Options, Trajectory
from diffsl_lab.solver.safeguards import SAFEGUARDS
from diffsl_lab.solver.status import DONE
from diffsl_lab.solver.system import System

if TYPE_CHECKING:
    from diffsl_lab.solver.host.lanes import LaneTier
    from diffsl_lab.solver.host.pullback import Pullback
    from diffsl_lab.solver.kit import Kit


class Solver:
    """Safe to use from several threads: each solve has a workspace to itself.

    Arguments are trusted: arrays are float64 and of the right length, and times are in order.
    A solve that fails raises nothing, but says so in its result.
    """

    def __init__(self, system: System, without: Iterable[str] = ()) -> None:
        """`without` names safeguards to leave out, so as to measure what they are worth."""
        self._pool = Pool(system, {SAFEGUARDS[name]: 0 for name in without})
        self._last = Options(), kind_of(Options(), keep_states=True)
        self._tiers: dict[tuple[SolveKind, bool, bool], LaneTier] = {}

    def solve(
        self,
        times: float | FloatArray,
        params: FloatArray,
        options: Options,
        progress: Callable[[float], None] | None = None,
    ) -> Trajectory:
        """Solve at the output `times`, or up to a final time at the solver's own steps.

        `progress` stands in for that of `options`, which would take a while to copy.
        """
        last, kind = self._last
        if options is not last:  # Like requests share their options.
            kind = kind_of(options, keep_states=options.keep_states)
            self._last = options, kind
        progress = progress or options.progress
        ws = self._pool.take(kind)
        ws.params[...] = params
        ws.prepare(times, options)
        status = until_interrupted(ws, ws.advance, progress)
        if not isinstance(times, np.ndarray) and _is_coarse(ws, status):
            ws.prepare(times, options, spacing=abs(ws.run.clock.t - options.t0) / SMOOTH_ROWS)
            status = until_interrupted(ws, ws.advance, progress)
        trajectory = collect(ws.scene, ws.results(), status)
        if ws.seconds > ws.patience and not self._pool.overrides and isinstance(times, np.ndarray):
            self._ask_for_shortcut(ws, options)
        self._pool.give_back(kind, ws, status)
        return trajectory

    def pullback(
        self,
        times: FloatArray,
        params: FloatArray,
        options: Options,
        progress: Callable[[float], None] | None = None,
    ) -> Pullback:
        """Solve, and keep what it takes to turn a cotangent of the outputs into a gradient."""
        from diffsl_lab.solver.host.pullback import Pullback

        return Pullback(self._pool, times, params, options, progress=progress)

    def gradient(
        self,
        times: FloatArray,
        loss: Loss,
        params: FloatArray,
        options: Options,
        progress: Callable[[float], None] | None = None,
    ) -> Gradient:
        """Differentiate `loss(y)` by every input, by the adjoint."""
        forward = self.pullback(times, params, options, progress)
        trajectory = forward.trajectory
        if trajectory.failure or trajectory.interrupted:
            return Gradient(math.nan, np.full(len(params), math.nan), trajectory)
        value, by_output = loss(trajectory.y.copy())
        by = forward.pull(by_output, by_u0=False)
        if by.notes or by.failure:
            trajectory = trajectory._replace(notes=trajectory.notes + by.notes, failure=by.failure)
        return Gradient(math.nan if by.failure else value, by.params, trajectory)

    def sweep(
        self,
        times: FloatArray,
        table: FloatArray,
        options: Options,
        cancelled: Callable[[], bool] | None = None,
        u0: FloatArray | None = None,
        schedules: Sequence[ActionSource] | None = None,
        into: tuple[FloatArray, FloatArray | None] | None = None,
    ) -> BatchResult:
        """Solve for each row of inputs, without the GIL. `cancelled` is polled now and then.

        `u0[run, state]` stands in for `options.u0`; NaN keeps the model's own value. Likewise
        `schedules` has one for each run. `into` is the memory for the result's `y` and `sens`.
        """
        from diffsl_lab.solver.host.batches import RunTable
        from diffsl_lab.solver.host.sweeps import Sweep

        runs = RunTable.of(times, table, options, u0, schedules)
        tier = self.lane_tier(options, has_actions=runs.has_actions)
        return Sweep(self._pool, tier, runs, cancelled or (lambda: False), into).run()

    def lane_tier(self, options: Options, *, has_actions: bool) -> LaneTier:
        """Return the small stepper's code for sweeps with these options, or its makings."""
        return self._tier(options, has_actions, is_single=False)

    def _ask_for_shortcut(self, ws: Workspace, options: Options) -> None:
        """Give a workspace the small stepper, if that is built by now."""
        tier = self._tier(options, options.schedule is not None, is_single=True)
        tier.account(ws.seconds)
        ws.shortcut, ws.seconds = tier.code.raw if tier.code else None, 0.0

    def _tier(self, options: Options, has_actions: bool, is_single: bool) -> LaneTier:
        from diffsl_lab.solver.host.lanes import LaneTier, SingleTier

        kind = kind_of(options, keep_states=is_single and options.keep_states)
        key = kind, has_actions, is_single
        if key not in self._tiers:
            system, method = self._pool.system, self._pool.program(kind).method
            tier_class = SingleTier if is_single else LaneTier
            new = tier_class(system, method, kind.columns, kind.keep_states, has_actions)
            self._tiers.setdefault(key, new)
        return self._tiers[key]

    def ir(self, options: Options) -> str:
        """Return the LLVM IR of the stepper that a solve with these options runs."""
        return self._pool.program(kind_of(options, keep_states=True)).ir()

    def standalone(
        self, params: FloatArray, options: Options, *, rows: int, events: int, attempts: int = 0
    ) -> Kit:
        """Prepare a solver that needs no host, with room for so many rows in each of its tables.

        The method, the number of sensitivities and `keep_states` are fixed. The mass matrix is
        analysed at `params` and `t0`. Raises ValueError if the model needs a host.
        """
        from diffsl_lab.solver.host.kits import make_kit

        ws = self._pool.take(kind_of(options, keep_states=options.keep_states), solves=0)
        ws.params[...] = params
        ws.prepare(np.array([options.t0]), options)
        return make_kit(ws, rows, events, attempts)


def _is_coarse(ws: Workspace, status: int) -> bool:
    """Say whether a solve at its own steps ended so early that too few rows cover it."""
    s = ws.run
    early = status == DONE and s.course.stopped and s.clock.t != ws.request.t0
    return early and ws.output.count < SMOOTH_ROWS // 2
