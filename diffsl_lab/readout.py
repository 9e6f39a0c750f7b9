"""Read from a finished solve what it did not store: any tensor, and the outputs at any time."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray, Mask
from diffsl_lab.request import Problem
from diffsl_lab.runtime.points import Point, densify
from diffsl_lab.solver.results import Trajectory

if TYPE_CHECKING:
    from diffsl_lab.request.schedule import Schedule


class Readout(NamedTuple):
    """Time is the last axis of all that it returns."""

    problem: Problem
    result: Trajectory

    @property
    def schedule(self) -> Schedule | None:
        return cast("Schedule | None", self.problem.options.schedule)

    def values(self, name: str) -> FloatArray:
        """Return a tensor, label, output or state."""
        if (stored := self._stored(name, self.result.y, self.result.states)) is not None:
            return stored
        if (blended := self._blended(name)) is not None:
            return blended
        tensor = self.problem.core.points.tensor
        return self._over_time(name, [tensor(name, point) for point in self._points()])

    def derivative(self, name: str, row: int) -> FloatArray:
        """Return the derivative of `values(name)` by the input in that `row` of `sens`."""
        sens, states = self.result.sens, self.result.state_sens
        assert sens is not None and states is not None
        if (stored := self._stored(name, sens[row], states[row])) is not None:
            return stored
        if (blended := self._blended(name, row)) is not None:
            return blended
        direction = np.zeros(len(self.problem.params))
        direction[self.problem.options.sensitivities[row]] = 1
        rows = zip(self._points(), states[row].T, self._inputs(), strict=True)
        tensor = self.problem.core.points.tensor
        values = [tensor(name, p, (du, direction * is_given)) for p, du, (_, is_given) in rows]
        return self._over_time(name, values)

    def outputs_at(self, times: FloatArray) -> FloatArray:
        """Return the outputs at `times`, in any order, by taking the same steps again."""
        problem, result = self
        start, end = problem.options.t0, result.failure.t if result.failure else problem.end
        if result.stopped or result.interrupted:
            end = result.t[-1] if len(result.t) else start
        if len(outside := times[~((min(start, end) <= times) & (times <= max(start, end)))]):
            raise ValueError(f"t = {outside[0]:g} is outside the solve, from {start:g} to {end:g}")
        order = np.argsort(times if end >= start else -times)
        wanted = np.append(times[order], end if result.interrupted else problem.end)
        core, checked_times, params, options = problem.at(wanted)
        again = core.solver.solve(checked_times, params, options)
        if again.interrupted:
            raise KeyboardInterrupt
        if again.failure and len(again.t) < len(times):
            raise ValueError(f"t = {wanted[len(again.t)]:g} is where the solve failed")
        y = np.empty((len(result.y), len(times)))
        y[:, order] = _first_columns(again.y, len(times))
        return y

    def _stored(self, name: str, y: FloatArray, states: FloatArray | None) -> FloatArray | None:
        """Return the rows of `y` or `states` that `name` stands for, unless it must be computed."""
        core = self.problem.core
        if (rows := core.output_rows(name)) is not None:
            return y[rows]
        if states is not None and (rows := core.states.find(name)) is not None:
            return states[rows]
        arguments.result_size(core.symbol(name).size * len(self.result.t), "solve at fewer times")
        return None

    def _blended(self, name: str, row: int | None = None) -> FloatArray | None:
        """Return a tensor that reads a surface that was slid along, or a `row` of its derivatives.

        Only the solver knows the blend, so it takes the same steps again with that as its output.
        """
        (core, times, params, options), result = self
        symbol = core.symbol(name)
        if not (result.has_slid and core.compiled.reads_surfaces(symbol.tensor)):
            return None
        solver, shown = core.solver_showing(symbol.tensor), options._replace(keep_states=False)
        again = None if result.interrupted else solver.solve(times, params, shown)
        if again is None or not (again.interrupted or np.array_equal(again.t, result.t)):
            again = solver.solve(result.t, params, shown)
        if again.interrupted:
            raise KeyboardInterrupt
        stored = again.y if row is None or again.sens is None else again.sens[row]
        values = densify(_first_columns(stored, len(result.t)), symbol, core.compiled)
        return values.reshape(-1) if symbol.size == 1 else values

    def _inputs(self) -> list[tuple[FloatArray, Mask]]:
        """Return the inputs in force at each time, and which of them no change has replaced."""
        problem, t = self.problem, self.result.t
        if (schedule := self.schedule) is None:
            return [(problem.params, np.ones(len(problem.params), bool))] * len(t)
        # Given only a final time, a solve has a column for each side of a change.
        is_after = (np.diff(t, prepend=np.nan) == 0) & isinstance(problem.times, float)
        return schedule.params_over(problem.params, t, is_after)

    def _points(self) -> list[Point]:
        result = self.result
        assert result.states is not None
        rows = zip(result.t, result.states.T, self._inputs(), result.modes, strict=True)
        return [Point(t, state, params, int(mode)) for t, state, (params, _), mode in rows]

    def _over_time(self, name: str, values: list[FloatArray]) -> FloatArray:
        shape = self.problem.core.checked.symbols[name].shape
        stacked = np.moveaxis(np.array(values).reshape(len(values), *shape), 0, -1)
        return stacked.reshape(-1) if np.prod(shape) == 1 else stacked


def _first_columns(y: FloatArray, count: int) -> FloatArray:
    """Times that coincide with a terminal event share its column, which is the last."""
    return y[:, np.minimum(np.arange(count), y.shape[1] - 1)]
