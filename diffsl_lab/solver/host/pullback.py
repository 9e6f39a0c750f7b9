"""A solve that can be differentiated afterwards, by every input and by its initial state."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from diffsl_lab.solver.host.checkpoints import Checkpointed
from diffsl_lab.solver.host.pool import Pool, kind_of
from diffsl_lab.solver.host.workspace import Workspace, until_interrupted
from diffsl_lab.solver.report.collect import collect
from diffsl_lab.solver.results import Cotangents, Doubt, Failure, FloatArray, Options, Trajectory
from diffsl_lab.solver.status import DONE

_CLOSE = 0.02
_SINGULAR = (
    "The gradient failed: somewhere along the solution the Jacobian is singular or not finite."
)


class Pullback:
    """`trajectory` is the forward pass, and `pull` is the backward one.

    It holds a workspace and its tape until the first `pull`. Each later one solves again.
    """

    def __init__(self, pool: Pool, times: FloatArray, params: FloatArray, options: Options) -> None:
        self._pool, self._times, self._params = pool, times.copy(), params.copy()
        self._options = options._replace(trace=False, sensitivities=(), u0_sens=None)
        self._kind = kind_of(options, "adjoint", 2, options.keep_states)
        solved, passes = self._forward()
        self._unused = [passes] if passes else []
        self._forward_pass = solved
        self.trajectory = solved._replace(y=solved.y.copy(), sens=None, state_sens=None)

    def pull(self, by_output: FloatArray) -> Cotangents:
        """Turn the derivatives of a loss by `y[output, time]` into those by inputs and `u0`."""
        if by_output.shape != self.trajectory.y.shape:
            raise ValueError(
                f"the cotangent has shape {by_output.shape}, not {self.trajectory.y.shape}"
            )
        try:
            passes: Checkpointed | None = self._unused.pop()
        except IndexError:
            solved, passes = self._forward()
            if solved.interrupted:
                raise KeyboardInterrupt from None
        if passes is None:
            return self._failed(solved.failure)
        ws = passes.workspace
        found = passes.backward(by_output, self._progress_from(0.5))
        if found is None:
            result = self._failed(Failure(float(ws.run.clock.t), _SINGULAR))
        else:
            result = Cotangents(*found, _cross_check(ws, self._forward_pass, by_output, found[0]))
        self._pool.give_back(self._kind, ws, DONE)
        return result

    def _forward(self) -> tuple[Trajectory, Checkpointed | None]:
        ws = self._pool.take(self._kind)
        ws.params[...] = self._params
        ws.prepare(self._times, self._options)
        passes = Checkpointed(ws)
        status = until_interrupted(ws, passes.forward, self._progress_from(0.0))
        solved = collect(ws.scene, ws.results(), status)
        if status == DONE:
            return solved, passes
        self._pool.give_back(self._kind, ws, status)
        return solved, None

    def _progress_from(self, start: float) -> Callable[[float], None] | None:
        progress = self._options.progress
        return progress and (lambda done: progress(start + done / 2))

    def _failed(self, failure: Failure | None) -> Cotangents:
        sizes = len(self._params), self._pool.system.n_states
        return Cotangents(np.full(sizes[0], math.nan), np.full(sizes[1], math.nan), (), failure)


def _cross_check(
    ws: Workspace, trajectory: Trajectory, by_output: FloatArray, grad: FloatArray
) -> tuple[str, ...]:
    """Compare the gradient with the one sensitivity that went forward; return a note if need be."""
    assert trajectory.sens is not None
    s, sens = ws.run, trajectory.sens[0]
    direction = s.directions.value.numpy[: len(grad)]
    along = grad @ direction
    if abs(np.vdot(by_output, sens) - along) <= _CLOSE * abs(along):  # As a rule, and quick.
        return ()
    counted = by_output != 0.0
    weights = by_output[counted]
    forward, backward = weights * sens[counted], grad * direction
    atol = s.tolerances.atol.numpy[: s.sizes.n].max()
    noise = abs(weights) @ (atol + s.request.rtol * abs(trajectory.y[counted]))
    allowed = _CLOSE * (abs(forward).sum() + abs(backward).sum()) + 1e3 * noise
    if abs(forward.sum() - backward.sum()) <= allowed:
        return ()
    note = Doubt(
        f"The gradient is in doubt: along one direction it gives {backward.sum():.6g}, where "
        f"forward sensitivities give {forward.sum():.6g}. Tighten `rtol`, or use those instead."
    )
    return (note,)
