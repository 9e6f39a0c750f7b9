"""What every fit reports: the estimates, how sure they are, and any reason for doubt."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.optimize import lsq_linear
from scipy.special import ndtri, stdtr, stdtrit

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray, Mask
from diffsl_lab.fitting.likelihood import Likelihood, Trial
from diffsl_lab.fitting.optimiser import Optimum
from diffsl_lab.fitting.profiles import Profile, profile
from diffsl_lab.fitting.uncertainty import Geometry, clusters, geometry
from diffsl_lab.fitting.unknowns import Unknowns
from diffsl_lab.phrases import counted
from diffsl_lab.stored import Stored
from diffsl_lab.study.report import Report, listed

if TYPE_CHECKING:
    from pandas import DataFrame

_AT_BOUND = 1e-6
_CORRELATED = 0.95
_VAGUE = 0.5
"""A relative standard error beyond which an estimate says little."""
_CONVERGED = 0.1
"""The longest step that may remain, in standard errors."""


def confidence_level(given: Any) -> float:
    if not 0 < (level := arguments.number(given, "level")) < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level:g}")
    return level


def _profile_coverage(level: float, count: int, dof: int) -> float:
    """Return how often a profile's interval holds the truth, as its threshold ignores `dof`.

    This is exact for a linear model with additive noise of unknown size.
    """
    reach = np.sqrt(dof * np.expm1(ndtri((1 + level) / 2) ** 2 / count))
    return float(2 * stdtr(dof, reach) - 1)


class Estimates(Report, Stored):
    """The part that the results of `Model.fit` and of a PEtab problem's `fit` share.

    Attributes
    ----------
    names
        The free entries. They are the keys of `stderr` and `intervals`, and give the order of
        `covariance` and `correlation`.
    stderr, intervals
        Standard errors, and `(low, high)` at the confidence `level`. They are infinite for an
        input that the data do not determine.
    nllh, aic
        The negative log-likelihood, and Akaike's criterion. Both count the noise's size.
    dof
        The number of observations, less that of the inputs which they determine.
    starts
        What each of several starts reached, as a negative log-likelihood with any priors.
    success, notes
        Whether the fit converged, and all reasons for doubt. Each is also a `ModelWarning`.
    """

    # These names are the keys of a pickle, so they must outlast any renaming of an attribute.
    _STORED = (
        "names level nllh aic dof starts success covariance correlation stderr intervals "
        "_likelihood _values _hits _failures _variance _quantile _coverage _prediction_covariance"
    ).split()
    # The advice in notes, which a PEtab problem words otherwise.
    _TO_CONVERGE = "another start, `starts=`, bounds, `log=True`"
    _TO_FIX = "Leave that out of `free`"

    def __init__(
        self,
        likelihood: Likelihood,
        unknowns: Unknowns,
        optimum: Optimum,
        level: float,
        sizes: int | None,
    ) -> None:
        """The last `sizes` unknowns are those of noise whose size is unknown, and go unreported.

        None means that the likelihood is to be taken as it is, with no allowance for few data.
        """
        trial = optimum.trial
        self._likelihood, self._unknowns, self._values = likelihood, unknowns, trial.values
        self.names, self.level = unknowns.names[: len(unknowns.names) - (sizes or 0)], level
        self.nllh, self.starts = trial.nllh, np.array(optimum.starts)
        self.aic = 2 * (self.nllh + len(unknowns.names) + likelihood.is_least_squares)
        self._hits, self._failures = optimum.hits, optimum.failures
        slopes, noise = unknowns.slopes(trial.values), likelihood.experiments.derivative_noise
        expected = likelihood.assess(trial.values, trial.predictions, expected=True)
        shape = geometry(expected.jacobian * slopes, trial.size, noise)
        count, named = len(likelihood.measurements.values), slice(len(self.names))
        rank = shape.rank
        if sizes:
            rank = geometry((expected.jacobian * slopes)[:count, named], trial.size, noise).rank
        self.dof = max(count - rank, 0)
        if sizes is None:
            self._variance, self._quantile = 1.0, float(ndtri((1 + level) / 2))
            self._coverage = level
        else:
            squares = 2 * trial.cost if likelihood.is_least_squares else count
            self._variance = squares / self.dof if self.dof else np.nan
            self._quantile = float(stdtrit(self.dof, (1 + level) / 2))
            self._coverage = _profile_coverage(level, count, self.dof)
        self._quantify(shape)
        z = unknowns.variables(trial.values)
        room = unknowns.variables(unknowns.low) - z, unknowns.variables(unknowns.high) - z
        at_bound = np.minimum(-room[0], room[1]) < _AT_BOUND
        self.success = not optimum.was_interrupted and self._has_converged(trial, at_bound, room)
        self.notes = tuple(self._doubts(optimum, shape, at_bound[named]))

    def _plain(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in self._STORED}
        return state | {"_unknowns": self._unknowns._asdict(), "notes": tuple(map(str, self.notes))}

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        made = cls.__new__(cls)
        vars(made).update(data, _unknowns=Unknowns(**data["_unknowns"]))
        return made

    def profile(self, names: str | Iterable[str] | None = None, *, executor: Any = None) -> Profile:
        """Move each input, or those named, away from its estimate while the rest are fitted again.

        That gives intervals which do not assume a linear model, and shows which inputs the data
        cannot identify. `executor` is as for `sweep`.
        """
        if np.isnan(self._variance):
            raise ValueError("there are too few observations to estimate the noise, or a profile")
        chosen = range(len(self.names)) if names is None else self._select(names)
        unknowns = self._unknowns.starting_at(self._values)
        errors = np.sqrt(self._prediction_covariance.diagonal()) / unknowns.slopes(self._values)
        steps = {at: errors[at] if self.stderr[self.names[at]] < np.inf else 1.0 for at in chosen}
        result = profile(self._likelihood, unknowns, steps, self.level, self._coverage, executor)
        result._warn()
        return result

    def to_dataframe(self) -> DataFrame:
        """Return the estimate, standard error and interval of each free input."""
        import pandas as pd

        rows = [
            (value, self.stderr[name], *self.intervals[name])
            for name, value in self._estimates().items()
        ]
        headers = ["estimate", "stderr", "low", "high"]
        return pd.DataFrame(rows, pd.Index(self.names, name="input"), headers)

    def _estimates(self) -> dict[str, float]:
        return dict(zip(self.names, self._unknowns.shown(self._values).tolist(), strict=False))

    def _select(self, names: str | Iterable[str]) -> list[int]:
        chosen: list[int] = []
        for name in [names] if isinstance(names, str) else names:
            entry = f"{name}["  # A vector's, or an experiment's.
            found = [k for k, own in enumerate(self.names) if own == name or own.startswith(entry)]
            if not found:
                raise ValueError(arguments.unknown_name(name, "free input", self.names))
            chosen += found
        if not chosen:
            raise ValueError("there is nothing to profile: the list of names is empty")
        return chosen

    def _quantify(self, shape: Geometry) -> None:
        """Set the covariance, and the errors, intervals and correlations that follow from it."""
        unknowns, values, known = self._unknowns, self._values, shape.is_determined
        slopes, spreads = unknowns.slopes(values), np.sqrt(shape.inverse.diagonal())
        # Predictions can be certain where inputs are not, so their band uses this unmasked.
        self._prediction_covariance = self._variance * shape.inverse * np.outer(slopes, slopes)
        scales, named = unknowns.slopes_by_shown(values), (slice(len(self.names)),) * 2
        covariance = self._prediction_covariance / np.outer(scales, scales)
        covariance[~(known & known[:, None])] = np.nan
        covariance[~known, ~known] = np.inf
        self.covariance: FloatArray = covariance[named]
        spreads = np.where(known, spreads, np.nan)
        correlation = shape.inverse / np.outer(spreads, spreads)
        self.correlation: FloatArray = correlation[named].clip(-1, 1)
        reach = np.where(known, self._quantile * self._variance**0.5 * spreads, np.inf)
        z = unknowns.variables(values)
        low, high = (unknowns.shown(unknowns.values(z + side * reach)).tolist() for side in (-1, 1))
        errors = np.sqrt(self.covariance.diagonal()).tolist()
        self.stderr = dict(zip(self.names, errors, strict=True))
        self.intervals = dict(zip(self.names, zip(low, high, strict=True), strict=False))

    def _has_converged(
        self, trial: Trial, at_bound: Mask, room: tuple[FloatArray, FloatArray]
    ) -> bool:
        """Tell whether another Gauss-Newton step would be lost in the data's or solver's noise."""
        if at_bound.all():
            return True
        noise, free = self._likelihood.experiments.derivative_noise, ~at_bound
        jacobian = (trial.jacobian * self._unknowns.slopes(trial.values))[:, free]
        basis = geometry(jacobian, trial.size, noise).basis
        within_reach = trial.residuals @ basis
        # The solver's own error makes the sum of squares rough, by about this much.
        roughness, norm = noise * trial.size, float(np.linalg.norm(trial.residuals))
        allowed = _CONVERGED * self._variance**0.5 + (roughness * norm) ** 0.5 if self.dof else 0
        allowed = max(allowed, 10 * roughness)
        if (gain := float(within_reach @ within_reach)) > allowed**2:  # Unless a bound stops it.
            bounds = room[0][free], room[1][free]
            gain -= 2 * lsq_linear(basis.T @ jacobian, -within_reach, bounds, "bvls").cost
        return bool(gain <= allowed**2)

    def _doubts(self, optimum: Optimum, shape: Geometry, at_bound: Mask) -> Iterator[str]:
        names = np.array(self.names)
        if optimum.was_interrupted:
            yield "The fit was interrupted. These are the best inputs so far."
        elif not self.success:
            failures = f", of which {optimum.failures} failed" if optimum.failures else ""
            yield (
                f"The fit did not converge in {optimum.solves} solves{failures}. "
                f"Try {self._TO_CONVERGE} or a smaller `rtol`."
            )
        if (is_idle := shape.is_idle[: len(names)]).any():
            yield (
                f"Near these estimates, nothing observed depends on "
                f"{listed(names[is_idle].tolist())}. {self._TO_FIX}, "
                "or try another start."
            )
        for group in shape.tangled:
            if group[0] < len(names):
                yield (
                    f"The data cannot tell {listed([self._unknowns.names[at] for at in group])} "
                    "apart: a change in one is made up for by the rest. Fix one of them, or "
                    "observe something else."
                )
        sizes = np.abs(self._values / self._unknowns.slopes_by_shown(self._values))[: len(names)]
        is_vague = np.sqrt(self.covariance.diagonal()) > _VAGUE * sizes
        is_linked = (np.abs(self.correlation) > _CORRELATED) & is_vague & is_vague[:, None]
        np.fill_diagonal(is_linked, False)
        for group in clusters(is_linked):
            strongest = np.abs(self.correlation[group][is_linked[group]]).max()
            yield (
                f"The data can hardly tell {listed(names[group].tolist())} apart (correlation up "
                f"to {strongest:.4f}). Fix one of them, or observe more."
            )
        if at_bound.any():
            yield (
                f"The fit ended on a bound of {listed(names[at_bound].tolist())}, "
                "so standard errors and intervals are only a rough guide."
            )
        solutions = optimum.trial.predictions.solutions
        yield from self._likelihood.experiments.notes(each.notes for each in solutions)
        if np.isnan(self._variance):
            yield "There are too few observations to estimate the noise, and so any interval."

    def _summary(self) -> str:
        return f"negative log-likelihood {self.nllh:.6g}"

    def _table(self) -> tuple[str, Sequence[str], Sequence[Sequence[str]]]:
        count, experiments = len(self._likelihood.measurements.values), self._likelihood.experiments
        title = f"Fit to {counted(count, 'observation')}"
        title += f" in {len(experiments):,} experiments" if len(experiments) > 1 else ""
        title += f": {self._summary()}"
        if len(self.starts):
            title += f"; reached from {self._hits} of {len(self.starts)} starts"
        rows = []
        for at, (name, value) in enumerate(self._estimates().items()):
            links = np.nan_to_num(self.correlation[at])
            links[at] = 0
            other = np.abs(links).argmax()
            closest = f"{self.names[other]} ({links[other]:+.2f})" if links[other] else ""
            interval = "{:.5g} to {:.5g}".format(*self.intervals[name])
            caption = self._unknowns.caption(at)
            rows.append([caption, f"{value:.6g}", f"{self.stderr[name]:.3g}", interval, closest])
        interval = f"{100 * self.level:g}% interval"
        return title, ["input", "estimate", "std. error", interval, "most correlated with"], rows
