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

from diffsl_lab.arrays import FloatArray
from diffsl_lab.errors import SolveError
from diffsl_lab.fitting.likelihood import Likelihood
from diffsl_lab.fitting.optimiser import Descent, comparable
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
"""Of an end, in that square root."""
_MOST_STEPS = 60
_MOST_REFINEMENTS = 12
_FARTHEST = 1e4
"""A side is open if nothing ends it within this factor of the estimate."""
_NO_CHANGE = 0.02
"""A rise or a fall of less than this is none."""
_SHORTFALL = 0.02
"""The table gives the true coverage if that is further below the level."""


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
    notes
        Why an end is missing, or that a better fit was met. Each is also a `ModelWarning`.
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


class _Refit(NamedTuple):
    """The best fit with one unknown held, and by how much twice its cost exceeds the least."""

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
    work = partial(_find_side, likelihood, unknowns, least, threshold)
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
        return "flat" if max([0, *below.rises, *above.rises]) < _NO_CHANGE else "no limits"
    return "no lower limit" if below.is_open else "no upper limit" if above.is_open else ""


def _doubts(result: Profile, was_interrupted: bool) -> Iterator[str]:
    if was_interrupted:
        yield "The profile was interrupted. The ends that were not reached are NaN."
    elif lost := [name for name, ends in result.intervals.items() if np.isnan(ends).any()]:
        yield f"Solves failed before the profile of {listed(lost)} could end, so that end is NaN."
    name, (values, rises) = min(result.curves.items(), key=lambda item: item[1][1].min())
    if rises.min() < -_NO_CHANGE:
        yield (
            f"The fit is better by {-rises.min() / 2:.3g} in the log-likelihood with `{name}` at "
            f"{values[rises.argmin()]:.6g}, so it had not found the best inputs. Fit again from "
            "there, or with `starts=`."
        )


def _find_side(
    likelihood: Likelihood,
    unknowns: Unknowns,
    least: float,
    threshold: float,
    task: tuple[int, float],
) -> _Side:
    """The `task` is an unknown, and its standard error with the sign of the side to go to."""
    (at, error), target = task, threshold**0.5
    walk = _Walk(likelihood, unknowns, least, at, float(np.sign(error)))
    is_open = walk.go_out(abs(error), target)
    end = np.inf * error if is_open else np.nan
    if walk.path[-1].root >= target:
        end = walk.close_in(target)
    path = sorted(walk.path[1:], key=walk.distance)
    values = [walk.shown(point.z[at]) for point in path]
    return _Side(values, [point.rise for point in path], walk.shown(end), is_open)


class _Walk:
    """Moves the unknown `at` to one side of the optimum, where every variable z is 1."""

    def __init__(
        self, likelihood: Likelihood, unknowns: Unknowns, least: float, at: int, sign: float
    ) -> None:
        self._likelihood, self._unknowns, self._least = likelihood, unknowns, least
        self._at, self._sign = at, sign
        self._held = np.arange(len(unknowns.names)) == at
        self.path = [_Refit(np.ones(len(self._held)), 0.0)]

    def distance(self, point: _Refit) -> float:
        return float(abs(point.z[self._at] - 1))

    def shown(self, z: float) -> float:
        values = self._unknowns.values(np.where(self._held, z, 1.0))
        return float(self._unknowns.shown(values)[self._at])

    def go_out(self, error: float, target: float) -> bool:
        """Step on until the root of the rise passes `target`. Tell whether a limit came first."""
        limit, step = self._limit(), min(_STRIDE * error, 0.5)
        if limit < 1e-6:
            return True
        for _ in range(_MOST_STEPS):
            last = self.path[-1]
            distance = min(self.distance(last) + step, limit)
            point = self._refit(distance, self.path[max(len(self.path) - 2, 0)], last)
            climb = np.inf if point is None else abs(point.root - last.root)
            # A leap may have lost the valley, so it only counts once shorter steps have been tried.
            is_leap = climb > 3 * _STRIDE and step > 1e-3 * max(self.distance(last), error)
            if point is None or is_leap:
                step /= 4
                continue
            self.path.append(point)
            if point.root >= target or distance == limit:
                return point.root < target
            step *= np.clip(_STRIDE / max(climb, 1e-9), 0.5, 2)
        return False

    def close_in(self, target: float) -> float:
        """Return the z at `target`, which the last step has passed, by false position."""
        inside, outside = self.path[-2:]
        for _ in range(_MOST_REFINEMENTS):
            share = (target - inside.root) / (outside.root - inside.root)
            end = float((inside.z + share * (outside.z - inside.z))[self._at])
            if min(target - inside.root, outside.root - target) < _PRECISION:
                break
            if (point := self._refit(abs(end - 1), outside, inside)) is None:
                break
            self.path.append(point)
            inside, outside = (point, outside) if point.root < target else (inside, point)
        return end

    def _limit(self) -> float:
        """Return the distance to the bound, or else the farthest that is worth going."""
        unknowns, at = self._unknowns, self._at
        bounds = unknowns.high if self._sign > 0 else unknowns.low
        if (limit := float(abs(unknowns.variables(bounds)[at] - 1))) < np.inf:
            return limit
        return float(np.log(_FARTHEST)) if unknowns.is_log[at] else _FARTHEST

    def _refit(self, distance: float, first: _Refit, second: _Refit) -> _Refit | None:
        """Start on the line through two points, or failing that beside the second."""
        unknowns, gap = self._unknowns, self.distance(second) - self.distance(first)
        guesses, ends = [second.z], []
        if gap and (share := (distance - self.distance(second)) / gap):
            guesses.insert(0, second.z + share * (second.z - first.z))
        for guess in guesses:
            start = unknowns.values(np.where(self._held, 1 + self._sign * distance, guess))
            posed = unknowns.starting_at(start)
            try:
                optimum = Descent(self._likelihood, posed, is_near=True, held=self._held).run()
            except SolveError:
                continue
            if optimum.was_interrupted:
                raise KeyboardInterrupt
            rise = 2 * (comparable(self._likelihood, optimum.trial) - self._least)
            ends.append(_Refit(unknowns.variables(optimum.trial.values), rise))
            if ends[-1].root < second.root + 2 * _STRIDE:
                break
        return min(ends, key=lambda point: point.rise, default=None)
