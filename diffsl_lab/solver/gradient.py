"""Running the adjoint in bounded memory.

The solve is cut into segments, each as long as the tape. Only the last is on the tape when the
backward pass begins; the others are solved again from checkpoints. Those are thinned out on the way
forward and filled in by bisection on the way back, so both their number and the repeated work grow
with the logarithm of the length.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from diffsl_lab.native import Floats
from diffsl_lab.solver.core import tape
from diffsl_lab.solver.core.adjoint import Adjoint
from diffsl_lab.solver.core.model import set_mode
from diffsl_lab.solver.core.state import ROWS, STAGES, Status
from diffsl_lab.solver.program import Code
from diffsl_lab.solver.results import Doubt, FloatArray, Trajectory
from diffsl_lab.solver.workspace import Workspace

TAPE_BYTES = 2**26
_MOST_CHECKPOINTS = 8


class _Checkpoint:
    """The state of a solve between two steps."""

    def __init__(self, ws: Workspace) -> None:
        s = ws.run
        self._ws = ws
        self._records = [(part, bytes(part.memory)) for part in (s, s.stops, s.switches)]
        self._arrays = [array.copy() for array in ws.arrays]
        self._counts = (ws.output.count, ws.events.count)

    def restore(self) -> None:
        ws, s = self._ws, self._ws.run
        epoch, step = s.epoch, s.step
        for record, memory in self._records:
            record.memory[:] = memory
        for array, saved in zip(ws.arrays, self._arrays, strict=True):
            array[:] = saved
        ws.output.count, ws.events.count = self._counts
        s.epoch, s.step = epoch, step
        ws.forget_direction()
        set_mode(s, s.model.mode[0])


class Checkpointed:
    """One forward and one backward pass over a prepared workspace."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._checkpoints: dict[int, _Checkpoint] = {}
        self._last = 0
        s = ws.run
        capacity = max(TAPE_BYTES // 8, 4 * tape.reserve(s))
        if s.tape.capacity != capacity:  # The system commits only the pages that get written.
            s.tape.data, s.tape.capacity = Floats(np.empty(capacity)), capacity

    def forward(self, progress: Callable[[float], None] | None) -> int:
        """Solve to the end, and return the status."""
        spacing = 1
        while (status := self._run_segment(progress)) == Status.TAPE_FULL:
            self._last += 1
            if self._last % spacing == 0:
                self._checkpoints[self._last] = _Checkpoint(self._ws)
            if len(self._checkpoints) > _MOST_CHECKPOINTS:
                spacing *= 2
                self._checkpoints = {k: c for k, c in self._checkpoints.items() if k % spacing == 0}
        return status

    def backward(
        self, by_output: FloatArray, progress: Callable[[float], None] | None
    ) -> Adjoint | None:
        """Return the adjoint of a loss with these derivatives, or None if a matrix is singular."""
        ws = self._ws
        adjoint = self._allocate(by_output)

        def unwind(code: Code) -> int:
            assert code.unwind is not None
            return code.unwind.raw(adjoint.address)

        for segment in reversed(range(self._last + 1)):
            if segment < self._last:
                self._replay(segment)
            self._checkpoints.pop(segment, None)
            if ws.drive(unwind, None) != Status.DONE:
                return None
            if progress is not None and self._last:
                progress(1.0 - segment / (self._last + 1))
        return adjoint

    def _run_segment(self, progress: Callable[[float], None] | None = None) -> int:
        """Fill the tape. Nothing of the matrices carries over, so a replay gives the same bits."""
        s = self._ws.run
        s.tape.count, s.has_jacobian, s.has_factors = 0, False, False
        s.epoch += 1
        return self._ws.advance(progress)

    def _replay(self, segment: int) -> None:
        """Put a segment on the tape again."""
        position = latest = max(self._checkpoints, default=0)
        if position:
            self._checkpoints[position].restore()
        else:
            self._ws.request.is_new = True
        while position < segment:
            self._run_segment()
            position += 1
            if position < segment and position >= (latest + segment) / 2:
                self._checkpoints[position], latest = _Checkpoint(self._ws), position
        self._run_segment()

    def _allocate(self, by_output: FloatArray) -> Adjoint:
        s = self._ws.run
        adjoint = Adjoint(run=s, output=np.ascontiguousarray(by_output.T, np.float64))
        for name in ("x", "v", "a", "b", "c", "pulled"):
            setattr(adjoint, name, np.zeros(s.stride))
        adjoint.params = Floats.zeros(s.model.n_params)
        adjoint.history = Floats.zeros(ROWS * s.stride)
        adjoint.stages = Floats.zeros(STAGES * s.stride if s.explicit else 0)
        adjoint.seed = Floats.zeros(max(s.stops.count, s.switches.count))
        return adjoint


def cross_check(
    ws: Workspace, trajectory: Trajectory, by_output: FloatArray, grad: FloatArray
) -> tuple[str, ...]:
    """Compare the gradient with the one sensitivity that went forward; return a note if need be."""
    assert trajectory.sens is not None
    counted = by_output != 0.0
    weights, request = by_output[counted], ws.request
    forward, backward = weights * trajectory.sens[0][counted], grad * ws.run.seed_value.numpy
    atol = ws.run.atol.numpy[: ws.n].max()
    noise = abs(weights) @ (atol + request.rtol * abs(trajectory.y[counted]))
    allowed = 0.02 * (abs(forward).sum() + abs(backward).sum()) + 1e3 * noise
    if abs(forward.sum() - backward.sum()) <= allowed:
        return ()
    note = Doubt(
        f"The gradient is in doubt: along one direction it gives {backward.sum():.6g}, where "
        f"forward sensitivities give {forward.sum():.6g}. Tighten `rtol`, or use those instead."
    )
    return (note,)
