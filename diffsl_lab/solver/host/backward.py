"""The memory of the backward passes over one workspace."""

from __future__ import annotations

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.native import Floats, MemoryBlock, footprint, place
from diffsl_lab.native.blocks import placed_arrays
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.cotangents import Adjoint
from diffsl_lab.solver.run import Run


class BackwardMemory:
    """A workspace's `Adjoint`. Laying it out takes longer than a small gradient, so it is kept."""

    def __init__(self, run: Run) -> None:
        self._block = MemoryBlock(footprint(Adjoint, run.sizes))
        self._adjoint = adjoint = place(Adjoint, run.sizes, self._block.address)
        adjoint.run, self._arrays = run, placed_arrays(adjoint)
        self.tape, self.shortest_tape = run.tables.tape, 4 * tape.reserve(run.sizes)
        self.params, self.initial = adjoint.params.numpy, adjoint.initial.numpy[: run.sizes.n]
        self._output: FloatArray = np.empty((0, 0))
        self.actions: FloatArray = np.empty((0, 0))
        self._blank = bytes(adjoint.memory)

    def cleared(self, by_output: FloatArray, actions: int) -> Adjoint:
        """Return it all zero but for `by_output`, with room for so many actions."""
        adjoint = self._adjoint
        adjoint.memory[:] = self._blank
        for array in self._arrays:
            array.fill(0)
        if self._output.shape != by_output.T.shape or self.actions.shape != (actions, 2):
            self._output, self.actions = np.empty(by_output.T.shape), np.empty((actions, 2))
            adjoint.output = Floats(self._output.ravel())
            adjoint.actions = Floats(self.actions.ravel())
            self._blank = bytes(adjoint.memory)
        self._output[...], self.actions[...] = by_output.T, 0.0
        return adjoint
