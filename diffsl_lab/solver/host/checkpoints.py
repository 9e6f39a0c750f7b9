"""Running the adjoint in bounded memory.

The solve is cut into segments, each as long as the tape. Only the last is on the tape when the
backward pass begins; the others are solved again from checkpoints. Those are thinned out on the way
forward and filled in by bisection on the way back, so both their number and the repeated work grow
with the logarithm of the length.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.native import Floats
from diffsl_lab.solver.algebra.linear import forget_factors
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.host.program import Code
from diffsl_lab.solver.host.workspace import Workspace
from diffsl_lab.solver.model import set_mode
from diffsl_lab.solver.status import Status

TAPE_BYTES = 2**26
_MOST_CHECKPOINTS = 8


class _Checkpoint:
    """The state of a solve between two steps: its block, up to the model's frame."""

    def __init__(self, ws: Workspace) -> None:
        s, self._ws = ws.run, ws
        self._bytes = ws.block.bytes[: s.model.frame.address - ws.block.address].copy()
        self._mode, self._held = s.model.mode[0], s.model.held.numpy[: tape.holds(s.sizes)].copy()
        self._mass = s.mass.sources.numpy.copy(), s.mass.diagonal.numpy.copy()
        self._rank, self._params = s.mass.rank, s.model.params.numpy[: s.sizes.params].copy()
        self._counts = (s.tables.output.count, s.tables.events.count)

    def restore(self) -> None:
        ws, s = self._ws, self._ws.run
        lasting = s.memory[s.model.address - s.address :]  # See the order of `Run`'s fields.
        kept = bytes(lasting)
        ws.block.bytes[: len(self._bytes)] = self._bytes
        lasting[:] = kept
        s.tables.output.count, s.tables.events.count = self._counts
        s.model.held.numpy[: tape.holds(s.sizes)] = self._held
        s.model.tangent.numpy[: s.sizes.params], s.directions.seeded = 0.0, 0
        s.model.params.numpy[: s.sizes.params] = self._params
        s.model.is_infusing = s.agenda.count > 0 and s.agenda.infusions > 0
        set_mode(s.model, s.clock.t, self._mode)
        if s.sizes.has_mass and s.mass.rank is not self._rank:
            s.mass.values.numpy[:] = self._rank.values.numpy
            ws.serve(Status.NEEDS_RANK)
        s.mass.sources.numpy[:], s.mass.diagonal.numpy[:] = self._mass


class Checkpointed:
    """One forward and one backward pass over a prepared workspace."""

    def __init__(self, ws: Workspace) -> None:
        self.workspace = ws
        self._checkpoints: dict[int, _Checkpoint] = {}
        self._last = 0
        """The number of the last segment. A checkpoint has that of the segment that it begins."""
        self._memory = memory = ws.backward_memory
        table, capacity = memory.tape, max(TAPE_BYTES // 8, memory.shortest_tape)
        if table.capacity != capacity:  # The system commits only the pages that get written.
            table.data, table.capacity = Floats(np.empty(capacity)), capacity

    def forward(self, progress: Callable[[float], None] | None) -> int:
        """Solve to the end, and return the status."""
        spacing = 1
        while (status := self._run_segment(progress)) == Status.TAPE_FULL:
            if self.workspace.request.is_new:  # It begins again, with other tolerances.
                self._checkpoints, self._last, spacing = {}, 0, 1
                continue
            self._last += 1
            if self._last % spacing == 0:
                self._checkpoints[self._last] = _Checkpoint(self.workspace)
            if len(self._checkpoints) > _MOST_CHECKPOINTS:
                spacing *= 2
                self._checkpoints = {k: c for k, c in self._checkpoints.items() if k % spacing == 0}
        return status

    def backward(
        self, by_output: FloatArray, by_u0: bool, progress: Callable[[float], None] | None
    ) -> tuple[FloatArray, FloatArray] | None:
        """Return the derivatives by inputs and initial state, or None if a matrix is singular."""
        ws, memory = self.workspace, self._memory
        adjoint = memory.cleared(by_output, ws.run.agenda.count)
        adjoint.is_by_u0 = by_u0

        def unwind(code: Code) -> int:
            status: int = code.functions["unwind"].raw(adjoint.address)
            return status

        for segment in reversed(range(self._last + 1)):
            if segment < self._last:
                self._replay(segment)
            self._checkpoints.pop(segment, None)
            if ws.drive(unwind, None) != Status.DONE:
                return None
            if progress is not None and self._last:
                progress(1.0 - segment / (self._last + 1))
        by_params = memory.params.copy()
        if (actions := ws.agenda.actions) is not None:
            by_params[actions.inputs] += np.tensordot(memory.actions, actions.slopes)
        return by_params, memory.initial.copy() if by_u0 else np.full(len(memory.initial), np.nan)

    def _run_segment(self, progress: Callable[[float], None] | None = None) -> int:
        """Fill the tape. Nothing of the matrices carries over, so a replay gives the same bits."""
        s = self.workspace.run
        self._memory.tape.count = 0
        s.algebra.epoch += 1
        forget_factors(s)
        return self.workspace.advance(progress)

    def _replay(self, segment: int) -> None:
        """Put a segment on the tape again."""
        position = latest = max(self._checkpoints, default=0)
        if position:
            self._checkpoints[position].restore()
        else:
            doubts = self.workspace.run.tolerances.doubts
            self.workspace.request.is_new, doubts.asks_again = True, doubts.is_second_try
        while position < segment:
            self._run_segment()
            position += 1
            if position < segment and position >= (latest + segment) / 2:
                self._checkpoints[position], latest = _Checkpoint(self.workspace), position
        self._run_segment()
