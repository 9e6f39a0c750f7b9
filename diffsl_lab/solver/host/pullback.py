"""A solve that can be differentiated afterwards, by every input and by its initial state."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.solver.host.checkpoints import Checkpointed
from diffsl_lab.solver.host.pool import Pool, kind_of
from diffsl_lab.solver.host.workspace import Workspace, until_interrupted
from diffsl_lab.solver.report.collect import collect
from diffsl_lab.solver.results import Cotangents, Doubt, Failure, Options, Trajectory
from diffsl_lab.solver.status import DONE

_CLOSE = 0.02
"""How nearly a gradient must agree with the one sensitivity that went forward."""
_GOLDEN = (math.sqrt(5) - 1) / 2
_NEARLY_ZERO = 1e-6
_UNSEEN = 1e3
"""An effect on the outputs, in `atol`, below which few of its digits are under error control."""
_TINY, _NOISE = 1e-10, 30.0
"""An input this small is meant to be, if its effect is more than noise."""
_LOST = (
    "The gradient by an input that is nearly zero is in doubt. Pass exactly 0 for it, or use "
    "`sensitivities`."
)
_SINGULAR = (
    "The gradient failed: somewhere along the solution the Jacobian is singular or not finite."
)


class Pullback:
    """`trajectory` is the forward pass, and `pull` is the backward one.

    It holds a workspace and its tape until the first `pull`. Each later one solves again.
    """

    def __init__(
        self,
        pool: Pool,
        times: FloatArray,
        params: FloatArray,
        options: Options,
        sizes: FloatArray | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        """`sizes` says how much of each input the steps must suit; else its own size does."""
        self._sizes = sizes
        self._pool, self._times, self._params = pool, times.copy(), params.copy()
        if options.trace or options.sensitivities or options.u0_sens is not None:
            options = options._replace(trace=False, sensitivities=(), u0_sens=None)
        self._options, self._progress = options, progress or options.progress
        self._kind = kind_of(options, keep_states=options.keep_states, is_taped=True)
        solved, passes = self._forward()
        self._unused = [passes] if passes else []  # Of several threads, only one can pop it.
        self._forward_pass = solved
        self.trajectory = solved._replace(y=solved.y.copy(), sens=None, state_sens=None)

    def pull(self, by_output: FloatArray, *, by_u0: bool = True) -> Cotangents:
        """Turn the derivatives of a loss by `y[output, time]` into those by inputs and `u0`.

        It is quicker if not `by_u0`, and those are then NaN.
        """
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
        found = passes.backward(by_output, by_u0, self._progress_from(0.5))
        if found is None:
            result = self._failed(Failure(float(ws.run.clock.t), _SINGULAR))
        else:
            result = Cotangents(*found, _cross_check(ws, self._forward_pass, by_output, found[0]))
        self._pool.give_back(self._kind, ws, DONE)
        if self._sizes is None and not result.failure:
            notes = self._mend_small_inputs(by_output, result.params)
            result = result._replace(notes=result.notes + notes)
        return result

    def _mend_small_inputs(self, by_output: FloatArray, grad: FloatArray) -> tuple[str, ...]:
        """Differentiate again by inputs so near zero that the steps took no notice of them.

        What such an input sets going may be at rest without it, and then needs shorter steps.
        """
        sizes = np.abs(self._params)
        unit = np.max(self._options.atol) * abs(by_output).max(initial=0)  # `atol`, in the loss.
        effects = np.abs(grad) * sizes
        least = unit * np.where(sizes < _TINY, _NOISE, _UNSEEN)
        is_lost = (sizes < _NEARLY_ZERO) & (effects > 0) & (effects < least)
        most = min(self._options.max_steps, 100 * self.trajectory.stats.steps + 10_000)
        options = self._options._replace(progress=None, max_steps=most)
        while is_lost.any() and not is_lost.all():
            with np.errstate(all="ignore"):  # A wrong gradient may be huge, so this can recur.
                sizes = np.where(is_lost, np.minimum(1e3 * _UNSEEN * unit / np.abs(grad), 1), 0)
            again = Pullback(self._pool, self._times, self._params, options, sizes)
            if again.trajectory.interrupted:
                raise KeyboardInterrupt
            is_whole = again.trajectory.y.shape == by_output.shape
            if not is_whole or (by := again.pull(by_output, by_u0=False)).failure:
                return (Doubt(_LOST),)
            grad[is_lost] = by.params[is_lost]
            is_lost &= (sizes < 1) & (np.abs(grad) * sizes < _UNSEEN * unit)
        return ()

    def _forward(self) -> tuple[Trajectory, Checkpointed | None]:
        ws = self._pool.take(self._kind)
        ws.params[...] = self._params
        sizes = self._sizes
        if sizes is None:
            sizes = np.where(self._params == 0, 1.0, np.abs(self._params))
        ws.request.blend.numpy[:] = _irregular(len(sizes)) * sizes / math.sqrt(len(sizes) or 1)
        ws.prepare(self._times, self._options)
        passes = Checkpointed(ws)
        status = until_interrupted(ws, passes.forward, self._progress_from(0.0))
        solved = collect(ws.scene, ws.results(), status)
        if status == DONE:
            return solved, passes
        self._pool.give_back(self._kind, ws, status)
        return solved, None

    def _progress_from(self, start: float) -> Callable[[float], None] | None:
        progress = self._progress
        return None if progress is None else lambda done: progress(start + done / 2)

    def _failed(self, failure: Failure | None) -> Cotangents:
        by_u0 = np.full(self._pool.system.n_states, math.nan)
        return Cotangents(np.full(len(self._params), math.nan), by_u0, (), failure)


@functools.lru_cache(maxsize=8)
def _irregular(count: int) -> FloatArray:
    """Return shares of the inputs for a blend, so that their effects are unlikely to cancel."""
    turns = np.arange(count) * _GOLDEN
    return np.asarray((1.0 + turns % 1) * (1 - 2 * (np.arange(count) % 2)))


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
