"""The result of `Model.fit`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from diffsl_lab import migrations
from diffsl_lab.fitting.designs import Arm
from diffsl_lab.fitting.error_models import PARTS
from diffsl_lab.fitting.estimates import Estimates
from diffsl_lab.fitting.experiments import whole_curves
from diffsl_lab.fitting.likelihood import Likelihood
from diffsl_lab.fitting.observations import Column
from diffsl_lab.fitting.optimiser import Optimum
from diffsl_lab.fitting.studies import Study
from diffsl_lab.fitting.unknowns import Unknowns
from diffsl_lab.solution import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from diffsl_lab.plots.fits import Fitted

_MOST_WITH_BANDS = 3


class Fit(Estimates):
    """What `Model.fit` returns. It has the attributes of `Estimates` too.

    Attributes
    ----------
    params
        Every input, free or fixed, as in `Model.params`: ready for `model.solve(t, fit.params)`.
        An input in `each` has a dict of its values, by experiment.
    experiments, solutions
        By experiment: every input as it was there, and the solution at the observed times, with
        sensitivities. `solution` is that of the only experiment.
    residuals
        Observed less predicted, unweighted, by column, with NaN for what was left out or censored.
    noise
        By column, the size of each part of its error model.
    rss, dof, sigma
        The weighted sum of squared residuals, the degrees of freedom, and `sqrt(rss / dof)`.
    """

    _STORED = Estimates._STORED + (
        "params experiments solutions residuals noise rss sigma _scores _times".split()
    )

    def __init__(
        self,
        study: Study,
        likelihood: Likelihood,
        unknowns: Unknowns,
        optimum: Optimum,
        level: float,
        notes: Sequence[str] = (),
    ) -> None:
        parts = [(c.header, part) for c in study.columns if c.error for part in PARTS[c.error]]
        super().__init__(likelihood, unknowns, optimum, level, len(parts))
        self.notes += tuple(notes)
        trial, keys = optimum.trial, [arm.key for arm in study.arms]
        self.solutions = dict(zip(keys, trial.predictions.solutions, strict=True))
        self.experiments: dict[Hashable, dict[str, Any]] = {
            key: study.core.named_params(solved._problem.params)
            for key, solved in self.solutions.items()
        }
        self.params = self._gathered_params(study)
        sizes, allowance = trial.values[len(self.names) :], self._variance**0.5
        self.noise: dict[str, dict[str, float]] = {}
        for (header, part), size in zip(parts, sizes, strict=True):
            self.noise.setdefault(header, {})[part] = float(size * allowance)
        count, unit = len(trial.observed.mean), float(sizes[0]) if len(sizes) == 1 else 1.0
        self.rss = count * unit**2 if parts else 2 * trial.cost
        self.sigma = unit * allowance
        is_exact = likelihood.measurements.sides == 0
        self._scores = np.where(is_exact, -trial.residuals[:count], np.nan)
        """The residuals in standard deviations, to plot."""
        self._scores /= allowance if allowance > 0 else 1
        gaps = np.where(is_exact, likelihood.measurements.values - trial.observed.mean, np.nan)
        self._columns, self._times = study.columns, study.times
        self.residuals = study.tabulated(gaps)

    def _plain(self) -> dict[str, Any]:
        return super()._plain() | {"_columns": [column.plain() for column in self._columns]}

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        return super()._from_plain(data | {"_columns": [*map(Column.from_plain, data["_columns"])]})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pickle of format 1, in which the other classes are `migrations.Retired`."""
        data, old, solved = state["_data"].state, state["_unknowns"].state, state["solution"]
        columns = [
            Column(**each.state, error=None, sides=np.zeros(len(each.state["values"])))
            for each in data["columns"]
        ]
        core, _, params, checked = solved._problem
        options = migrations.fit_options(checked, core.states.names)
        arm = Arm(None, "", np.arange(len(data["times"])), params, options)
        sources = {position: at for at, position in enumerate(old["positions"])}
        study = Study(core, params, data["times"], columns, [arm], [sources])
        likelihood = study.least_squares()
        unknowns = Unknowns.make(*(old[n] for n in ("names", "start", "low", "high", "is_log")))
        values = state["_values"]
        trial = likelihood.assess(values, likelihood.experiments.read([solved], len(values)))
        optimum = Optimum(trial, *state["_optimum"].fields[-3:])
        Fit.__init__(self, study, likelihood, unknowns, optimum, state["level"])
        vars(self).update({n: x for n, x in state.items() if n[0] != "_" and n != "solution"})

    @property
    def solution(self) -> Solution:
        if len(self.solutions) > 1:
            first = next(iter(self.solutions))
            raise AttributeError(f"each experiment has its own: use `fit.solutions[{first!r}]`")
        return next(iter(self.solutions.values()))

    def plot(self, *, logx: bool | None = None, logy: bool = False) -> Axes:
        """Plot the data, the fitted curves with their confidence bands, and the residuals."""
        from diffsl_lab.plots.fits import plot_fit

        firsts = accumulate((len(column.values) for column in self._columns), initial=0)
        scalars = [
            (column, entry, start)
            for column, start in zip(self._columns, firsts, strict=False)
            for entry in np.unique(column.entries).tolist()
        ]
        smooth = [whole_curves(solved) for solved in self.solutions.values()]
        return plot_fit(
            len(scalars),
            lambda at: self._fitted(*scalars[at], smooth),
            self.level,
            logx,
            logy,
            is_scaled=self.sigma > 0,
        )

    def _fitted(
        self, column: Column, entry: int, start: int, smooth: list[Solution]
    ) -> tuple[str, list[Fitted]]:
        """Describe one entry of a column, whose measurements come from `start` on among all."""
        from diffsl_lab.plots.fits import Fitted

        experiments, found = self._likelihood.experiments, []
        for experiment, solved in zip(experiments, smooth, strict=True):
            own = experiment.places[experiment.places >= start] - start
            own = own[own < len(column.entries)]
            if not len(own := own[column.entries[own] == entry]):
                continue
            row = experiment.rows[np.searchsorted(experiment.places, start + own[0])]
            reach = None
            if self.dof and len(experiments) <= _MOST_WITH_BANDS:
                slopes, unknowns = experiments.slopes(solved)[:, row], experiment.sources
                covariance = self._prediction_covariance[np.ix_(unknowns, unknowns)]
                variance = (slopes * (covariance @ slopes)).sum(axis=0)
                reach = self._quantile * np.sqrt(variance.clip(0))
            data = self._times[column.rows[own]], column.values[own], column.sides[own]
            curve = solved.t, experiments.quantities(solved)[row], reach
            found.append(Fitted(experiment.label, *data, self._scores[start + own], *curve))
        return column.series.label(entry), found

    def _gathered_params(self, study: Study) -> dict[str, Any]:
        """Return the inputs as the experiments share them, or by experiment if they were fitted."""
        shared, first = study.params.copy(), study.sources[0]
        shared[list(first)] = self._values[list(first.values())]
        is_own = [first[at] != study.sources[-1][at] for at in first]
        own, params = np.array(list(first))[is_own], study.core.named_params(shared)
        for name, positions in study.core.inputs.groups.items():
            if np.isin(positions, own).any():
                params[name] = {key: inputs[name] for key, inputs in self.experiments.items()}
        return params

    def _summary(self) -> str:
        if not self.noise:
            return f"residual standard deviation {self.sigma:.3g}, degrees of freedom {self.dof:,}"
        sizes = [
            f"{header} {' and '.join(f'{size:.3g} {part}' for part, size in parts.items())}"
            for header, parts in self.noise.items()
        ]
        censored = np.count_nonzero(self._likelihood.measurements.sides)
        return f"{super()._summary()}, noise in {', '.join(sizes)}" + (
            f"; {censored:,} censored" if censored else ""
        )
