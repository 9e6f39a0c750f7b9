"""The likelihood of the data, with its gradient or with a model of it for least squares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from diffsl_lab.arrays import FloatArray
from diffsl_lab.errors import SolveError
from diffsl_lab.fitting.error_models import ErrorModels, Observed
from diffsl_lab.fitting.experiments import Experiments, Predictions
from diffsl_lab.fitting.formulas import Formulas
from diffsl_lab.fitting.noise import Measurements, Terms
from diffsl_lab.fitting.priors import Priors
from diffsl_lab.stored import Stored

_OBSERVERS = {"ErrorModels": ErrorModels, "Formulas": Formulas}


class Trial(NamedTuple):
    """Near `values`, the cost changes as ½·|residuals + jacobian·step|² does."""

    values: FloatArray
    cost: float
    """What a fit minimises: half the sum of squares, or else `nllh` and any priors."""
    nllh: float
    residuals: FloatArray
    """The working residuals: for the means, for any scales that vary, and for any priors."""
    jacobian: FloatArray
    size: float
    """The norm of the data, in the units of `residuals`."""
    observed: Observed
    predictions: Predictions


class Likelihood(Stored):
    """How well the unknowns explain the measurements.

    If `is_least_squares`, the noise is normal, and its scales are fixed but for one factor.
    Every method raises `SolveError` where the likelihood has no value.
    """

    def __init__(
        self,
        experiments: Experiments,
        observer: ErrorModels | Formulas,
        measurements: Measurements,
        priors: Priors | None = None,
        *,
        is_least_squares: bool = False,
    ) -> None:
        self.experiments, self.observer, self.measurements = experiments, observer, measurements
        self.priors, self.is_least_squares = priors, is_least_squares

    def _plain(self) -> dict[str, Any]:
        return {
            "experiments": self.experiments.plain(),
            "observer": (type(self.observer).__name__, self.observer._asdict()),
            "measurements": self.measurements._asdict(),
            "priors": self.priors and self.priors._asdict(),
            "is_least_squares": self.is_least_squares,
        }

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        kind, fields = data["observer"]
        return cls(
            Experiments.from_plain(data["experiments"]),
            _OBSERVERS[kind](**fields),
            Measurements(**data["measurements"]),
            data["priors"] and Priors(**data["priors"]),
            is_least_squares=data["is_least_squares"],
        )

    def with_priors(self, priors: Priors | None) -> Likelihood:
        return Likelihood(self.experiments, self.observer, self.measurements, priors)

    def with_options(self, options: Mapping[str, Any]) -> Likelihood:
        experiments = self.experiments.with_options(options)
        return Likelihood(experiments, self.observer, self.measurements, self.priors)

    def predict(self, values: FloatArray) -> tuple[Observed, list[str]]:
        """Return the means and scales, and the solver's notes."""
        predicted, notes = self.experiments.predict(values)
        with np.errstate(all="ignore"):
            return self.observer.observe(np.append(predicted, values)), notes

    def gradient(self, values: FloatArray) -> tuple[float, FloatArray, list[str]]:
        """Return the cost, its gradient, and the solver's notes."""
        cost, count = np.nan, self.experiments.size
        by_operand = np.zeros(count + len(values))

        def cotangent(predicted: FloatArray) -> FloatArray:
            nonlocal cost
            observed, terms = self._observe(predicted, values, expected=False)
            by_row = np.append(terms.by_mean, terms.by_scale)
            cost, by_operand[:] = self._cost(terms), 0
            np.add.at(by_operand, observed.operands, by_row[observed.rows] * observed.slopes)
            _check_finite(by_operand[:count].sum(where=~np.isnan(predicted)))
            return by_operand[:count]

        with np.errstate(all="ignore"):
            gradient, notes = self.experiments.gradient(values, cotangent)
            gradient += by_operand[count:]
            if self.priors:
                belief, residuals, slopes = self.priors.terms(values)
                cost += belief
                gradient[self.priors.unknowns] += residuals * slopes
            _check_finite(cost + gradient.sum())
        return cost, gradient, notes

    def trial(self, values: FloatArray) -> Trial:
        return self.assess(values, self.experiments.linearise(values))

    def assess(
        self, values: FloatArray, predictions: Predictions, *, expected: bool = False
    ) -> Trial:
        """With `expected`, JᵀJ is Fisher's information, which suits intervals but not steps."""
        count = len(self.measurements.values)
        with np.errstate(all="ignore"):
            observed, terms = self._observe(predictions.values, values, expected=expected)
            by_mean, by_scale = _chained(observed, predictions.jacobian)
            residuals, jacobian = [terms.first], [terms.first_by_mean[:, None] * by_mean]
            if by_scale is not None:
                jacobian[0] += terms.first_by_scale[:, None] * by_scale
                residuals.append(terms.second)
                jacobian.append(terms.second_by_scale[:, None] * by_scale)
            cost, nllh = self._cost(terms), float(terms.nllh.sum())
            if self.is_least_squares:  # At the most likely factor.
                spread = np.sqrt(4 * np.pi * np.e * cost / count)
                nllh = float(np.log(spread * observed.scale).sum())
            if self.priors:
                belief, gaps, slopes = self.priors.terms(values, expected=expected)
                cost += belief
                residuals.append(gaps)
                jacobian.append(np.eye(len(values))[self.priors.unknowns] * slopes[:, None])
            whole = np.concatenate(residuals), np.vstack(jacobian)
            _check_finite(cost + whole[0] @ whole[0] + np.square(whole[1]).sum())
            size = float(np.linalg.norm(terms.first_by_mean * self.measurements.values))
        return Trial(values, cost, nllh, *whole, size, observed, predictions)

    def _observe(
        self, predicted: FloatArray, values: FloatArray, *, expected: bool
    ) -> tuple[Observed, Terms]:
        observed = self.observer.observe(np.append(predicted, values))
        return observed, self.measurements.terms(observed.mean, observed.scale, expected=expected)

    def _cost(self, terms: Terms) -> float:
        return float(terms.first @ terms.first / 2 if self.is_least_squares else terms.nllh.sum())


def _chained(observed: Observed, jacobian: FloatArray) -> tuple[FloatArray, FloatArray | None]:
    """Return the derivatives of the means by the unknowns, and of the scales if they vary."""
    count = len(observed.mean)
    if np.array_equal(observed.rows, np.arange(count)) and observed.operands.max() < len(jacobian):
        return observed.slopes[:, None] * jacobian[observed.operands], None
    operands = np.vstack([jacobian, np.eye(jacobian.shape[1])])
    entries = observed.slopes, (observed.rows, observed.operands)
    both = csr_array(entries, shape=(2 * count, len(operands))) @ operands
    return both[:count], both[count:]


def _check_finite(total: float) -> None:
    if not np.isfinite(total):
        raise SolveError(
            "An observed quantity, or its derivative, is not finite; or one that sets the size of "
            "the noise, or has a log scale, is not positive."
        )
