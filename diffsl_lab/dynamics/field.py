"""A model at fixed inputs, time and mode, as functions of the state alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.dynamics.algebra import LARGEST_DENSE, Matrix, dense
from diffsl_lab.entries import entry_headers
from diffsl_lab.runtime.points import Point

_LATER = (0.37, 1.9, 11.3, 1.7e3, 2.3e6, 3.1e10)


@dataclass(frozen=True, eq=False)
class VectorField:
    """Its matrices are dense for a small model, and sparse for a large one."""

    core: Core
    params: FloatArray
    t: float = 0.0
    mode: int = 0

    @property
    def size(self) -> int:
        return self.core.states.count

    @property
    def is_small(self) -> bool:
        return self.size <= LARGEST_DENSE

    @property
    def has_mass(self) -> bool:
        return bool(self.core.compiled.size("mass"))

    @property
    def reads_time(self) -> bool:
        return self.core.compiled.depends_on("rhs", "time")

    @property
    def pulls(self) -> tuple[float, ...]:
        """The eigenvalues of its Jacobian that are not the model's own."""
        return ()

    def stored(self, matrix: Matrix) -> Matrix:
        """Return a matrix in the form that its own have."""
        return dense(matrix) if self.is_small else sparse.csr_array(matrix)

    @property
    def identity(self) -> Matrix:
        return np.eye(self.size) if self.is_small else sparse.eye_array(self.size, format="csr")

    def with_input(self, position: int, value: float) -> VectorField:
        params = self.params.copy()
        params[position] = value
        return replace(self, params=params)

    def at_time(self, t: float) -> VectorField:
        return replace(self, t=float(t))

    def later(self, elapsed: float) -> list[VectorField]:
        """Return it at some times to come, which are multiples of `elapsed` but share no period."""
        return [self.at_time(self.t + elapsed * multiple) for multiple in _LATER]

    def rates_over(self, times: Iterable[float], u: FloatArray) -> FloatArray:
        """Return F at one state, as `[time, entry]`."""
        return np.array([self.at_time(t).rate(u) for t in times])

    def point(self, u: FloatArray) -> Point:
        return Point(self.t, u, self.params, self.mode)

    def start(self, given: FloatArray | None) -> FloatArray:
        """Return the initial state: that `given`, with the model's own in place of NaN."""
        own = self.core.initial_state(self.params, self.t)
        return own if given is None else np.where(np.isnan(given), own, given)

    def rate(self, u: FloatArray) -> FloatArray:
        """Return F at a state, or at each of some rows of states."""
        return self.core.points.value("rhs", self.point(u))

    def stop(self, u: FloatArray) -> FloatArray:
        has_events = self.core.compiled.size("stop")
        return self.core.points.value("stop", self.point(u)) if has_events else np.zeros(0)

    def jacobian(self, u: FloatArray) -> Matrix:
        return self._derivative("rhs", "jacobian", u)

    def by_inputs(self, function: str, x: FloatArray, positions: list[int]) -> FloatArray:
        """Return a function's derivative by some inputs, as `[entry, input]`."""
        if not self.core.compiled.depends_on(function, "params"):
            return np.zeros((self.size, len(positions)))
        return dense(self._derivative(function, "param_jacobian", x)[:, positions])

    def read(
        self, name: str, u: FloatArray, tangent: tuple[FloatArray, FloatArray] | None = None
    ) -> FloatArray:
        """Return any state, output, tensor or label; or its change with states and inputs."""
        core, point = self.core, self.point(u)
        states = tangent[0] if tangent else u
        if (rows := core.states.find(name)) is not None:
            return np.asarray(states[rows])
        if (rows := core.output_rows(name)) is None:
            size = core.symbol(name).size
            value = core.points.tensor(name, point, tangent)
            return value.reshape(()) if size == 1 else value
        if core.outputs is core.states:
            return np.asarray(states[rows])
        if tangent:
            return np.asarray(core.points.jvp("out", point, *tangent)[rows])
        return np.asarray(core.points.value("out", point)[rows])

    def entries(
        self, names: str | Iterable[str] | None, u: FloatArray
    ) -> tuple[list[str], FloatArray]:
        """Return a header and a value for each entry of `names`, or for each state."""
        if names is None:
            return list(self.core.states.names), u.copy()
        headers, values = list[str](), [np.zeros(0)]
        for name in [names] if isinstance(names, str) else names:
            value = self.read(name, u)
            headers += entry_headers(name, value.shape)
            values.append(value.ravel())
        return headers, np.concatenate(values)

    def read_rows(self, name: str, states: FloatArray) -> FloatArray:
        """Return `read` for each row of `states`, along the last axis."""
        if (rows := self.core.states.find(name)) is not None:
            return np.asarray(states.T[rows])
        return np.stack([self.read(name, u) for u in states], axis=-1)

    @cached_property
    def mass(self) -> Matrix:
        if self.has_mass:
            return self._derivative("mass", "jacobian", np.zeros(self.size))
        return self.identity

    def _derivative(self, function: str, operation: str, x: FloatArray) -> Matrix:
        points = self.core.points
        if self.is_small:
            return points.dense_jacobian(function, operation, self.point(x))
        return points.jacobian(function, operation, self.point(x))
