"""The result of a fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.solution import Solution, derivative_doubts
from diffsl_lab.study.observations import Observations
from diffsl_lab.study.report import Report, listed
from diffsl_lab.study.uncertainty import Geometry, clusters, derivative_noise, geometry
from diffsl_lab.study.unknowns import Unknowns

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_AT_BOUND = 1e-6
_CORRELATED = 0.95
_VAGUE = 0.5
"""A relative standard error beyond which an estimate says little."""
_CONVERGED = 0.1
"""The longest step that may remain, in standard errors."""


class Optimum(NamedTuple):
    """The best point that the optimiser found, in its own variables, and how it got there."""

    z: FloatArray
    solution: Solution
    residuals: FloatArray
    jacobian: FloatArray
    size: float
    """The norm of the weighted data."""
    solves: int
    failures: int
    was_interrupted: bool


class Fit(Report):
    """What `Model.fit` returns.

    Attributes
    ----------
    params
        Every input, free or fixed, as in `Model.params`: ready for `model.solve(t, fit.params)`.
    names
        The free entries. They are the keys of `stderr` and `intervals`, and give the order of
        `covariance` and `correlation`.
    stderr, intervals
        Standard errors, and `(low, high)` at the confidence `level`. They are infinite for an
        input that the data do not determine.
    residuals
        Observed less predicted, unweighted, by column, with NaN for what was left out.
    rss, dof, sigma
        The weighted sum of squared residuals, the degrees of freedom, and `sqrt(rss / dof)`.
    success, notes
        Whether the fit converged, and all reasons for doubt. Each is also a `ModelWarning`.
    solution
        The solution at the observed times, with sensitivities.
    """

    def __init__(
        self, data: Observations, unknowns: Unknowns, optimum: Optimum, level: float
    ) -> None:
        self._data, self._unknowns, self._optimum = data, unknowns, optimum
        self.solution, self.names, self.level = optimum.solution, unknowns.names, level
        self.params: dict[str, Any] = self.solution._core.named_params(self.solution._params)
        self._noise = derivative_noise(self.solution._options.rtol)
        shape = geometry(optimum.jacobian, optimum.size, self._noise)
        self.rss = float(optimum.residuals @ optimum.residuals)
        self.dof = len(optimum.residuals) - shape.rank
        self.sigma = (self.rss / self.dof) ** 0.5 if self.dof else np.nan
        self._values = unknowns.values(optimum.z)
        self._quantify(shape)
        self.residuals: dict[str, FloatArray] = {}
        for column, weighted in zip(data.columns, self._weighted_residuals(), strict=True):
            table = np.full((column.series.size, column.shape[-1]), np.nan)
            table[column.entries, column.rows] = weighted / np.sqrt(column.weights)
            header = column.header
            while header in self.residuals:
                header += "'"
            self.residuals[header] = table.reshape(column.shape)
        bounds = unknowns.variables(unknowns.low), unknowns.variables(unknowns.high)
        self._at_bound = np.minimum(optimum.z - bounds[0], bounds[1] - optimum.z) < _AT_BOUND
        self.success = not optimum.was_interrupted and self._has_converged()
        self.notes = tuple(self._doubts(shape))

    def plot(self, *, logx: bool | None = None, logy: bool = False) -> Axes:
        """Plot the data, the fitted curves with their confidence bands, and the residuals."""
        from diffsl_lab.plots.studies import plot_fit

        return plot_fit(self, logx, logy)

    def to_dataframe(self) -> DataFrame:
        """Return the estimate, standard error and interval of each free input."""
        import pandas as pd

        rows = [
            (value, self.stderr[name], *self.intervals[name])
            for name, value in zip(self.names, self._values, strict=True)
        ]
        headers = ["estimate", "stderr", "low", "high"]
        return pd.DataFrame(rows, pd.Index(self.names, name="input"), headers)

    def _quantify(self, shape: Geometry) -> None:
        unknowns, z, known = self._unknowns, self._optimum.z, shape.is_determined
        slopes, spreads = unknowns.slopes(z), np.sqrt(shape.inverse.diagonal())
        self._quantile = float(stdtrit(self.dof, (1 + self.level) / 2))
        # Predictions can be certain where inputs are not, so their band uses this unmasked.
        self._prediction_covariance = self.sigma**2 * shape.inverse * np.outer(slopes, slopes)
        self.covariance: FloatArray = np.where(
            known & known[:, None], self._prediction_covariance, np.nan
        )
        self.covariance[~known, ~known] = np.inf
        spreads = np.where(known, spreads, np.nan)
        self.correlation: FloatArray = (shape.inverse / np.outer(spreads, spreads)).clip(-1, 1)
        errors = np.where(known, self.sigma * spreads, np.inf)
        reach = np.where(known, self._quantile * errors, np.inf)
        low, high = unknowns.values(z - reach).tolist(), unknowns.values(z + reach).tolist()
        self.stderr = dict(
            zip(self.names, np.sqrt(self.covariance.diagonal()).tolist(), strict=True)
        )
        self.intervals = dict(zip(self.names, zip(low, high, strict=True), strict=True))

    def _weighted_residuals(self) -> list[FloatArray]:
        ends = np.cumsum([len(column.values) for column in self._data.columns])
        return np.split(self._optimum.residuals, ends[:-1])

    def _has_converged(self) -> bool:
        """Tell whether another Gauss-Newton step would be lost in the data's or solver's noise."""
        optimum = self._optimum
        if self._at_bound.all():
            return True
        basis = geometry(optimum.jacobian[:, ~self._at_bound], optimum.size, self._noise).basis
        gain = float(np.linalg.norm(optimum.residuals @ basis))
        # The solver's own error makes the sum of squares rough, by about this much.
        roughness = self._noise * optimum.size
        allowed = _CONVERGED * self.sigma + (roughness * self.rss**0.5) ** 0.5 if self.dof else 0
        return bool(gain <= max(allowed, 10 * roughness))

    def _doubts(self, shape: Geometry) -> Iterator[str]:
        optimum, names = self._optimum, np.array(self.names)
        if optimum.was_interrupted:
            yield "The fit was interrupted. These are the best inputs so far."
        elif not self.success:
            failures = f", of which {optimum.failures} failed" * bool(optimum.failures)
            yield (
                f"The fit did not converge in {optimum.solves} solves{failures}. "
                "Try another start, bounds, `log=True` or a smaller `rtol`."
            )
        if shape.is_idle.any():
            yield (
                f"Near these estimates, nothing observed depends on "
                f"{listed(names[shape.is_idle].tolist())}. Leave that out of `free`, "
                "or try another start."
            )
        for group in shape.tangled:
            yield (
                f"The data cannot tell {listed(names[group].tolist())} apart: a change in one is "
                "made up for by the rest. Fix one of them, or observe something else."
            )
        is_vague = np.sqrt(self.covariance.diagonal()) > _VAGUE * np.abs(self._values)
        is_linked = (np.abs(self.correlation) > _CORRELATED) & is_vague & is_vague[:, None]
        np.fill_diagonal(is_linked, False)
        for group in clusters(is_linked):
            strongest = np.abs(self.correlation[group][is_linked[group]]).max()
            yield (
                f"The data can hardly tell {listed(names[group].tolist())} apart (correlation up "
                f"to {strongest:.4f}). Fix one of them, or observe more."
            )
        if self._at_bound.any():
            yield (
                f"The fit ended on a bound of {listed(names[self._at_bound].tolist())}, "
                "so standard errors and intervals are only a rough guide."
            )
        yield from derivative_doubts(self.solution._core, self.solution._result)
        if not self.dof:
            yield "There are too few observations to estimate the noise, and so any interval."

    def _table(self) -> tuple[str, Sequence[str], Sequence[Sequence[str]]]:
        count = len(self._optimum.residuals)
        title = (
            f"Fit to {count:,} observation{'s' * (count > 1)}: residual standard deviation "
            f"{self.sigma:.3g}, degrees of freedom {self.dof:,}"
        )
        rows = []
        for at, name in enumerate(self.names):
            links = np.nan_to_num(self.correlation[at])
            links[at] = 0
            other = np.abs(links).argmax()
            closest = f"{self.names[other]} ({links[other]:+.2f})" if links[other] else ""
            interval = "{:.5g} to {:.5g}".format(*self.intervals[name])
            rows.append(
                [name, f"{self._values[at]:.6g}", f"{self.stderr[name]:.3g}", interval, closest]
            )
        interval = f"{100 * self.level:g}% interval"
        return title, ["input", "estimate", "std. error", interval, "most correlated with"], rows
