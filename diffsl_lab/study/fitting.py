"""Weighted least squares, by SciPy's trust-region method with exact derivatives."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from diffsl_lab import arguments, solution
from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.errors import ModelWarning, SolveError
from diffsl_lab.request import Problem, check_options
from diffsl_lab.solution import Solution
from diffsl_lab.solver import Options
from diffsl_lab.study.estimates import Fit, Optimum
from diffsl_lab.study.observations import Observations
from diffsl_lab.study.uncertainty import anchored, derivative_noise, geometry
from diffsl_lab.study.unknowns import Unknowns

_MOST_SOLVES_PER_INPUT = 100
_LEAST_SOLVE_LIMIT = 500

_Function = Callable[[FloatArray], FloatArray]


class _Trial(NamedTuple):
    z: FloatArray
    solution: Solution
    residuals: FloatArray
    """Weighted, and observed less predicted."""
    jacobian: FloatArray
    """Of the weighted predictions, by z."""

    @property
    def cost(self) -> float:
        return float(self.residuals @ self.residuals)


class _Objective:
    """Solves once for the residuals and their derivatives, and remembers the best point."""

    def __init__(
        self, core: Core, data: Observations, unknowns: Unknowns, options: Options
    ) -> None:
        self._core, self._columns, self._unknowns = core, data.columns, unknowns
        self._options = options
        wanted = data.times[np.concatenate([column.rows for column in data.columns])]
        if wanted.min() < options.t0 < wanted.max():
            raise ValueError(
                f"there is an observation at t = {wanted.min():g}, before t0 = {options.t0:g}"
            )
        direction = -1 if wanted.min() < options.t0 else 1
        self._times = direction * np.unique(direction * wanted)
        self._problem = Problem(core, self._times, core.defaults, options).at(self._times)
        self._places = np.searchsorted(direction * self._times, direction * data.times)
        self._roots = np.sqrt(np.concatenate([column.weights for column in data.columns]))
        self._observed = np.concatenate([column.values for column in data.columns])
        self.solves = self.failures = 0
        try:
            self.best = self._last = self._evaluate(np.ones(len(unknowns.names)))
        except SolveError as error:
            message = f"The fit cannot start from these inputs. {error}"
            raise SolveError(message, error.t, error.solution) from None
        self.size = float(np.linalg.norm(self._roots * self._observed)) or self.best.cost**0.5 or 1

    def residuals(self, z: FloatArray) -> FloatArray:
        """Return NaN where the solve fails, on which the optimiser tries a shorter step."""
        try:
            return -self.at(z).residuals / self.size
        except SolveError:
            self.failures += 1
            return np.full(len(self._observed), np.nan)

    def jacobian(self, z: FloatArray) -> FloatArray:
        return self.at(z).jacobian / self.size

    def at(self, z: FloatArray) -> _Trial:
        if not np.array_equal(z, self._last.z):
            self._last = self._evaluate(z)
            self.best = min(self.best, self._last, key=lambda trial: trial.cost)
        return self._last

    def _evaluate(self, z: FloatArray) -> _Trial:
        self.solves += 1
        params = self._unknowns.params(z)
        if np.isnan(params).any():
            raise SolveError("An input is NaN.")
        solved = solution.solve(self._problem._replace(params=params))
        if len(solved.t) < len(self._times) or solved.t[-1] != self._times[-1]:
            end = float(solved.t[-1])
            message = f"An event ends the solve at t = {end:g}, before the last observation."
            raise SolveError(message, end, solved)
        predicted, slopes = [], []
        for column in self._columns:
            series, used = column.series, (column.entries, self._places[column.rows])
            predicted.append(series.values(solved)[used])
            slopes.append(series.all_derivatives(solved, np.arange(len(z)))[:, *used])
        with np.errstate(all="ignore"):
            residuals = self._roots * (self._observed - np.concatenate(predicted))
            jacobian = np.hstack(slopes).T * self._roots[:, None] * self._unknowns.slopes(z)
            if not np.isfinite(residuals @ residuals + np.square(jacobian).sum()):
                message = "An observed quantity, or its derivative, is not finite."
                raise SolveError(message, solution=solved)
        return _Trial(z.copy(), solved, residuals, jacobian)


def fit(
    core: Core, data: Observations, unknowns: Unknowns, level: Any, options: dict[str, Any]
) -> Fit:
    if not 0 < (level := arguments.number(level, "level")) < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level:g}")
    checked = check_options(core, options | {"sensitivities": unknowns.names})
    objective, was_interrupted = _Objective(core, data, unknowns, checked), False
    try:
        if objective.best.jacobian.any():
            _minimise(objective.residuals, objective.jacobian, unknowns)
            _undo_drift(objective, unknowns, derivative_noise(checked.rtol))
    except KeyboardInterrupt:
        was_interrupted = True
    counts = objective.solves, objective.failures
    optimum = Optimum(*objective.best, objective.size, *counts, was_interrupted)
    result = Fit(data, unknowns, optimum, level)
    for note in result.notes:
        warnings.warn(note, ModelWarning, stacklevel=3)
    return result


def _minimise(residuals: _Function, jacobian: _Function, unknowns: Unknowns) -> FloatArray:
    count = len(unknowns.names)
    with np.errstate(all="ignore"):
        result = least_squares(
            residuals,
            np.ones(count),
            jacobian,
            bounds=(unknowns.variables(unknowns.low), unknowns.variables(unknowns.high)),
            ftol=1e-10,
            xtol=1e-9,
            gtol=1e-15,
            max_nfev=max(_LEAST_SOLVE_LIMIT, _MOST_SOLVES_PER_INPUT * count),
        )
    return np.asarray(result.x)


def _undo_drift(objective: _Objective, unknowns: Unknowns, noise: float) -> None:
    """Of many equally good estimates, prefer one near the start.

    Along a direction that the data cannot see, the optimiser follows the solver's error, perhaps
    for decades. So fit again without such steps. That cannot be the first attempt, since it is by
    those steps that a fit leaves a symmetric start.
    """
    drifted = objective.best
    rows, count = drifted.jacobian.shape
    if rows < count or not geometry(drifted.jacobian, objective.size, noise).tangled:
        return
    z = _minimise(
        lambda z: np.append(objective.residuals(z), np.zeros(count)),
        lambda z: anchored(objective.jacobian(z), noise),
        unknowns,
    )
    # The drift may have gained a little from that error, but no significant share of a variance.
    slack = drifted.cost / (4 * rows) + (noise * objective.size) ** 2
    if (near := objective.at(z)).cost <= drifted.cost + slack:
        objective.best = near
