"""Minimise the cost of a likelihood, by SciPy's optimisers with exact derivatives."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares, minimize

from diffsl_lab.arrays import FloatArray, Mask
from diffsl_lab.errors import SolveError
from diffsl_lab.fitting.likelihood import Likelihood, Trial
from diffsl_lab.fitting.parallel import poll, run_tasks
from diffsl_lab.fitting.uncertainty import anchored, geometry
from diffsl_lab.fitting.unknowns import Unknowns

_MOST_ROUNDS = 8
_SOLVES_PER_INPUT, _LEAST_SOLVES, _MOST_SOLVES = 12, 60, 250
"""Of Gauss-Newton, in one round."""
_LEAST_GRADIENTS = 150
_MANY_INPUTS = 100
"""With more in one experiment, a step by the adjoint is so much cheaper that many of them win."""
_LEAST_NLLH = -1500.0
"""No measurement's share can be less, with doubles."""
_NLLH_TOLERANCE = 1e-7
_SAME_OPTIMUM = 0.01

_Function = Callable[[FloatArray], FloatArray]


class Optimum(NamedTuple):
    """The best point that was found, and how."""

    trial: Trial
    solves: int
    failures: int
    was_interrupted: bool
    starts: tuple[float, ...] = ()
    """Of several starts, the cost that each reached, as a negative log-likelihood."""
    ends: tuple[FloatArray, ...] = ()
    """And where each ended; or if it could not be solved, where it started."""

    @property
    def hits(self) -> int:
        return sum(cost <= min(self.starts) + _SAME_OPTIMUM for cost in self.starts)


class Descent:
    """Goes downhill from the start of `unknowns`, and remembers the best point.

    The unknowns that are `held` stay at their start. Raises `SolveError` if that has no value.
    If the start `is_near` an optimum already, no step is taken that the data cannot see.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        unknowns: Unknowns,
        is_near: bool = False,
        held: Mask | None = None,
    ) -> None:
        self._likelihood, self._unknowns, self._is_near = likelihood, unknowns, is_near
        self._free = np.ones(len(unknowns.names), bool) if held is None else ~held
        self._low = unknowns.variables(unknowns.low)[self._free]
        self._high = unknowns.variables(unknowns.high)[self._free]
        self.solves, self.failures = 1, 0
        self.best = self._last = likelihood.trial(unknowns.start)
        self._floor = _LEAST_NLLH * len(self.best.residuals)
        """Below any cost, so that the excess over it has a square root."""
        self._size = 1.0
        """The unit of the residuals, which makes SciPy's tolerances relative to the data."""
        if likelihood.is_least_squares:
            self._size = self.best.size or (2 * self.best.cost) ** 0.5 or 1.0

    def run(self) -> Optimum:
        """Go on to the optimum, or until Ctrl-C.

        Gauss-Newton crawls where the curvature that it leaves out matters, as along a valley with
        large residuals. So if a round of it does not end, quasi-Newton steps follow.
        """
        try:
            if self.best.jacobian[:, self._free].any():
                has_many = self._likelihood.experiments.suits_adjoint(_MANY_INPUTS)
                for number in range(_MOST_ROUNDS):
                    if number > 0 or (has_many and not self._is_near):
                        self._quasi_newton()
                    if self._gauss_newton(self._best_z(), is_anchored=self._is_near).success:
                        break
                if not self._is_near:
                    self._undo_drift()
        except KeyboardInterrupt:
            return Optimum(self.best, self.solves, self.failures, True)
        return Optimum(self.best, self.solves, self.failures, False)

    def _best_z(self) -> FloatArray:
        z = self._unknowns.variables(self.best.values)[self._free]
        return np.asarray(z.clip(self._low, self._high))

    def _values(self, z: FloatArray) -> FloatArray:
        whole = np.ones(len(self._free))
        whole[self._free] = z
        if np.isnan(values := self._unknowns.values(whole)).any():
            raise SolveError("An input is NaN.")
        return values

    def _at(self, z: FloatArray) -> Trial:
        if not np.array_equal(values := self._values(z), self._last.values):
            poll()
            self.solves += 1
            self._last = self._likelihood.trial(values)
            self.best = min(self.best, self._last, key=lambda trial: trial.cost)
        return self._last

    def _residuals(self, z: FloatArray) -> FloatArray:
        """Return NaN where the solve fails, on which the optimiser tries a shorter step.

        Unless the cost is their sum of squares, one more entry carries it: see `_last_square`.
        """
        try:
            trial = self._at(z)
        except SolveError:
            self.failures += 1
            return np.full(len(self.best.residuals) + 1, np.nan)
        is_sum = self._likelihood.is_least_squares
        carried = 0.0 if is_sum else (2 * (trial.cost - self._floor)) ** 0.5
        return np.append(trial.residuals / self._size, carried)

    def _jacobian(self, z: FloatArray) -> FloatArray:
        return np.vstack([self._by_variables(self._at(z)) / self._size, np.zeros(len(z))])

    def _anchored_residuals(self, z: FloatArray) -> FloatArray:
        return np.append(np.zeros(len(z)), self._residuals(z))

    def _anchored_jacobian(self, z: FloatArray) -> FloatArray:
        return anchored(self._jacobian(z), self._likelihood.experiments.derivative_noise)

    def _by_variables(self, trial: Trial) -> FloatArray:
        return (trial.jacobian * self._unknowns.slopes(trial.values))[:, self._free]

    def _gauss_newton(self, start: FloatArray, *, is_anchored: bool) -> Any:
        residuals: _Function = self._residuals
        jacobian: _Function = self._jacobian
        if is_anchored and len(self.best.residuals) >= len(start):
            residuals, jacobian = self._anchored_residuals, self._anchored_jacobian
        is_sum = self._likelihood.is_least_squares
        loss: Any = "linear" if is_sum else _last_square
        with np.errstate(all="ignore"):
            return least_squares(
                residuals,
                start,
                jacobian,
                bounds=(self._low, self._high),
                ftol=1e-10 if is_sum else max(_NLLH_TOLERANCE / -self._floor, 1e-15),
                xtol=1e-9,
                gtol=1e-15,
                loss=loss,
                max_nfev=min(max(_LEAST_SOLVES, _SOLVES_PER_INPUT * len(start)), _MOST_SOLVES),
            )

    def _quasi_newton(self) -> None:
        """Go on by L-BFGS-B, which needs only gradients."""
        worst = self.best.cost + abs(self.best.cost) + 1
        unit = (self.best.cost or 1.0) if self._likelihood.is_least_squares else 1.0

        def cost(z: FloatArray) -> tuple[float, FloatArray]:
            poll()
            self.solves += 1
            try:
                total, gradient, _ = self._likelihood.gradient(values := self._values(z))
            except SolveError:
                self.failures += 1
                return worst / unit, np.zeros(len(z))
            return total / unit, (gradient * self._unknowns.slopes(values))[self._free] / unit

        bounds = list(zip(self._low, self._high, strict=True))
        limit = max(_LEAST_GRADIENTS, 2 * len(bounds))
        settings: Any = {"maxfun": limit, "maxcor": 30, "ftol": 1e-10, "gtol": 0}
        with suppress(SolveError):
            self._at(minimize(cost, self._best_z(), jac=True, bounds=bounds, options=settings).x)

    def _undo_drift(self) -> None:
        """Of many equally good estimates, prefer one near the start.

        Along a direction that the data cannot see, the optimiser follows the solver's error,
        perhaps for decades. So fit again without such steps. That cannot be the first attempt,
        since it is by those steps that a fit leaves a symmetric start.
        """
        drifted, noise = self.best, self._likelihood.experiments.derivative_noise
        rows, count = len(drifted.residuals), len(self._low)
        if rows < count or not geometry(self._by_variables(drifted), drifted.size, noise).tangled:
            return
        z = self._gauss_newton(np.ones(count), is_anchored=True).x
        # The drift may have gained from that error, but no significant share of a variance.
        slack = drifted.cost / (4 * rows) + (noise * self._size) ** 2 / 2
        if not self._likelihood.is_least_squares:
            slack = _SAME_OPTIMUM / 10
        if (near := self._at(z)).cost <= drifted.cost + slack:
            self.best = near


def _last_square(squares: FloatArray) -> FloatArray:
    """A loss for `least_squares`, which then steps by all residuals but judges by the last.

    The rows are its value, slope and curvature. A slope of 1 leaves the step that of Gauss-Newton,
    while the only value is that of the last square, which is the true cost.
    """
    loss = np.zeros((3, len(squares)))
    loss[0, -1], loss[1] = squares[-1], 1
    return loss


def comparable(likelihood: Likelihood, trial: Trial) -> float:
    """Return the cost as a negative log-likelihood, whose differences have a meaning."""
    return trial.nllh if likelihood.is_least_squares else trial.cost


def minimise(
    likelihood: Likelihood,
    unknowns: Unknowns,
    starts: FloatArray | None,
    executor: Any,
    *,
    is_near: bool = False,
) -> Optimum:
    """Descend from the start of `unknowns`, or else from each row of `starts` that has a value."""
    if starts is None:
        try:
            descent = Descent(likelihood, unknowns, is_near)
        except SolveError as error:
            message = f"The fit cannot start from these inputs. {error}"
            raise SolveError(message, error.t, error.solution) from None
        return descent.run()
    work = partial(_descend, likelihood, unknowns, is_near)
    crew = likelihood.experiments.crew
    if executor is None:
        with suppress(SolveError):
            likelihood.trial(starts[0])  # This compiles,
            likelihood.trial(starts[0])  # and this shows the crew whether threads would repay.
    ends, was_interrupted = run_tasks(work, list(starts), crew, executor, "fitting")
    costs = tuple(end.cost if end else np.inf for end in ends)
    if not (reached := [end for end in ends if end]):
        if was_interrupted:
            raise KeyboardInterrupt
        return minimise(likelihood, unknowns.starting_at(starts[0]), None, None)  # To say why.
    best = min(reached, key=lambda end: end.cost)
    trial = likelihood.trial(best.values)
    places = tuple(end.values if end else start for end, start in zip(ends, starts, strict=True))
    return Optimum(trial, best.solves, best.failures, was_interrupted, costs, places)


class _End(NamedTuple):
    values: FloatArray
    cost: float
    solves: int
    failures: int


def _descend(
    likelihood: Likelihood, unknowns: Unknowns, is_near: bool, start: FloatArray
) -> _End | None:
    """Return no more than is worth sending back from another machine."""
    try:
        trial, solves, failures, *_ = Descent(
            likelihood, unknowns.starting_at(start), is_near
        ).run()
    except SolveError:
        return None
    return _End(trial.values, comparable(likelihood, trial), solves, failures)
