"""Profile likelihoods: how the best fit worsens as one unknown is moved from its estimate.

The interval holds the values at which twice the cost has risen by less than a threshold. A side on
which it never does is one that the data leave open: Raue et al. (2009), Bioinformatics 25, 1923.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.special import chdtri

from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.errors import SolveError
from diffsl_lab.fitting.likelihood import Likelihood
from diffsl_lab.fitting.optimiser import Search, comparable
from diffsl_lab.fitting.parallel import run_tasks
from diffsl_lab.fitting.unknowns import Unknowns
from diffsl_lab.stored import Stored
from diffsl_lab.study.report import Report, listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_STRIDE = 0.4
"""By how much each step should raise the square root of the rise, which is nearly linear."""
_PRECISION = 1e-3
_MOST_STEPS = 60
_MOST_REFINEMENTS = 12
_FARTHEST = 1e4
"""A side is open if nothing ends it within this factor of the estimate."""
_FLAT = 0.02
_BETTER = 0.02
_SHORTFALL = 0.02


@dataclass(eq=False, repr=False)
class Profile(Report, Stored):
    """What `Fit.profile` returns.

    Attributes
    ----------
    intervals
        `(low, high)` by name, at the confidence `level`. An end that the data leave open is the
        input's bound, or infinite; one that could not be found is NaN.
    identifiable
        By name, whether the data set both ends.
    curves
        By name, the values that were tried, and at each the rise in twice the negative
        log-likelihood. Intervals end where that reaches `threshold`.
    """

    intervals: dict[str, tuple[float, float]]
    identifiable: dict[str, bool]
    curves: dict[str, tuple[FloatArray, FloatArray]]
    threshold: float
    level: float
    notes: tuple[str, ...]
    _coverage: float
    _rows: dict[str, tuple[str, float, str, bool]]
    """The caption, the estimate, the verdict, and whether to plot on a log scale."""

    def _plain(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        return cls(**data)

    def plot(self) -> Axes:
        """Plot each profile, with its threshold and interval, and return the first axes."""
        from diffsl_lab.plots.fits import ProfileCurve, plot_profiles

        curves = [
            ProfileCurve(*row, *self.curves[name], self.intervals[name])
            for name, row in self._rows.items()
        ]
        return plot_profiles(curves, self.threshold, self.level)

    def to_dataframe(self) -> DataFrame:
        """Return the estimate and interval of each input, and whether it is identifiable."""
        import pandas as pd

        rows = [(r[1], *self.intervals[n], self.identifiable[n]) for n, r in self._rows.items()]
        headers = ["estimate", "low", "high", "identifiable"]
        return pd.DataFrame(rows, pd.Index(list(self._rows), name="input"), headers)

    def _table(self) -> tuple[str, Sequence[str], Sequence[Sequence[str]]]:
        rows = [
            [caption, f"{estimate:.6g}", "{:.5g} to {:.5g}".format(*self.intervals[name]), verdict]
            for name, (caption, estimate, verdict, _) in self._rows.items()
        ]
        headers = ["input", "estimate", f"{100 * self.level:g}% interval", ""]
        title = "Intervals from the profile likelihood"
        if self._coverage < self.level - _SHORTFALL:
            title += f" (from so few data, they cover only about {self._coverage:.0%})"
        return title, headers, rows


class _Point(NamedTuple):
    z: FloatArray
    rise: float

    @property
    def root(self) -> float:
        return float(max(self.rise, 0) ** 0.5)


class _Side(NamedTuple):
    """One half of a profile."""

    values: list[float]
    rises: list[float]
    end: float
    is_open: bool


def profile(
    likelihood: Likelihood,
    unknowns: Unknowns,
    errors: dict[int, float],
    level: float,
    coverage: float,
    executor: Any,
) -> Profile:
    """`unknowns` start at the optimum. `errors` has a standard error in z for each to profile."""
    threshold = float(chdtri(1, 1 - level))
    least = comparable(likelihood, likelihood.trial(unknowns.start))
    work = partial(_walk, likelihood, unknowns, least, threshold)
    tasks = [(at, sign * max(error, 1e-9)) for at, error in errors.items() for sign in (-1, 1)]
    found, was_interrupted = run_tasks(
        work, tasks, likelihood.experiments.crew, executor, "profiling"
    )
    sides = [side or _Side([], [], np.nan, False) for side in found]
    result = Profile({}, {}, {}, threshold, level, (), coverage, {})
    estimates = unknowns.shown(unknowns.start)
    for at, below, above in zip(errors, sides[::2], sides[1::2], strict=True):
        name, estimate = unknowns.names[at], float(estimates[at])
        values = np.array([*below.values[::-1], estimate, *above.values])
        result.curves[name] = values, np.array([*below.rises[::-1], 0, *above.rises])
        result.intervals[name] = below.end, above.end
        result.identifiable[name] = not (verdict := _verdict(below, above))
        is_log = bool(unknowns.is_log[at] and not unknowns.log_base[at])
        result._rows[name] = unknowns.caption(at), estimate, verdict, is_log
    result.notes = tuple(_doubts(result, was_interrupted))
    return result


def _verdict(below: _Side, above: _Side) -> str:
    if np.isnan([below.end, above.end]).any():
        return "not found"
    if below.is_open and above.is_open:
        return "flat" if max([0, *below.rises, *above.rises]) < _FLAT else "no limits"
    return "no lower limit" if below.is_open else "no upper limit" if above.is_open else ""


def _doubts(result: Profile, was_interrupted: bool) -> Iterator[str]:
    if was_interrupted:
        yield "The profile was interrupted. The ends that were not reached are NaN."
    elif lost := [name for name, ends in result.intervals.items() if np.isnan(ends).any()]:
        yield f"Solves failed before the profile of {listed(lost)} could end, so that end is NaN."
    name, (values, rises) = min(result.curves.items(), key=lambda item: item[1][1].min())
    if rises.min() < -_BETTER:
        yield (
            f"The fit is better by {-rises.min() / 2:.3g} in the log-likelihood with `{name}` at "
            f"{values[rises.argmin()]:.6g}, so it had not found the best inputs. Fit again from "
            "there, or with `starts=`."
        )


def _walk(
    likelihood: Likelihood,
    unknowns: Unknowns,
    least: float,
    threshold: float,
    task: tuple[int, float],
) -> _Side:
    """Step away from the optimum until the threshold is passed, and then close in on it."""
    (at, error), target = task, threshold**0.5
    held, sign = np.arange(len(unknowns.names)) == at, np.sign(error)
    bound = unknowns.high if sign > 0 else unknowns.low
    limit = abs(unknowns.variables(bound)[at] - 1)
    if limit == np.inf:
        limit = np.log(_FARTHEST) if unknowns.is_log[at] else _FARTHEST

    def away(point: _Point) -> float:
        return float(abs(point.z[at] - 1))

    def refit(distance: float, first: _Point, second: _Point) -> _Point | None:
        """Start on the line through two points, or failing that beside the second."""
        share = (distance - away(second)) / (away(second) - away(first) or np.inf)
        ends = []
        for guess in (second.z + share * (second.z - first.z), second.z)[: 1 + bool(share)]:
            start = unknowns.values(np.where(held, 1 + sign * distance, guess))
            try:
                optimum = Search(
                    likelihood, unknowns.starting_at(start), is_near=True, held=held
                ).run()
            except SolveError:
                continue
            if optimum.was_interrupted:
                raise KeyboardInterrupt
            rise = 2 * (comparable(likelihood, optimum.trial) - least)
            ends.append(_Point(unknowns.variables(optimum.trial.values), rise))
            if ends[-1].root < second.root + 2 * _STRIDE:
                break
        return min(ends, key=lambda point: point.rise, default=None)

    path, step = [_Point(np.ones(len(held)), 0.0)], min(_STRIDE * abs(error), 0.5)
    is_open = limit < 1e-6
    for _ in range(_MOST_STEPS):
        if is_open or (last := path[-1]).root >= target:
            break
        distance = min(away(last) + step, limit)
        point = refit(distance, path[-2:][0], last)
        climb = np.inf if point is None else abs(point.root - last.root)
        # A leap may have lost the valley, so it only counts once shorter steps have been tried.
        if point is None or (climb > 3 * _STRIDE and step > 1e-3 * max(away(last), abs(error))):
            step /= 4
            continue
        path.append(point)
        step *= np.clip(_STRIDE / max(climb, 1e-9), 0.5, 2)
        is_open = distance == limit and point.root < target
    end = np.where(held, 1 + sign * np.inf if is_open else np.nan, 1)
    if path[-1].root >= target:
        inside, outside = path[-2:]
        for _ in range(_MOST_REFINEMENTS):
            share = (target - inside.root) / (outside.root - inside.root)
            end = inside.z + share * (outside.z - inside.z)
            if min(target - inside.root, outside.root - target) < _PRECISION:
                break
            if (point := refit(abs(end[at] - 1), outside, inside)) is None:
                break
            path.append(point)
            inside, outside = (point, outside) if point.root < target else (inside, point)
    path = sorted(path[1:], key=away)
    *values, last_value = (
        float(unknowns.shown(unknowns.values(z))[at]) for z in [*(p.z for p in path), end]
    )
    return _Side(values, [point.rise for point in path], last_value, is_open)
