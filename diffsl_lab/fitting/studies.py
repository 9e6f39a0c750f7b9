"""A user's model and data, and the likelihoods that can be made of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.core import Core
from diffsl_lab.fitting.designs import Arm
from diffsl_lab.fitting.error_models import PARTS, ErrorModels
from diffsl_lab.fitting.experiments import Experiment, Experiments
from diffsl_lab.fitting.likelihood import Likelihood
from diffsl_lab.fitting.noise import Measurements
from diffsl_lab.fitting.observations import Column
from diffsl_lab.fitting.unknowns import Unknowns
from diffsl_lab.request import Problem, check_options

_LEAST_NOISE = 1e-12
"""Relative to the data. Exact data would otherwise have a likelihood without a maximum."""
_NEGLIGIBLE_PART = 1e-6
"""A size of the noise may fall to this share of its first guess, and no further."""


class Study(NamedTuple):
    """Measurements and predictions are in the order of `columns`."""

    core: Core
    params: FloatArray
    times: FloatArray
    """Of each row of data."""
    columns: list[Column]
    arms: list[Arm]
    sources: list[dict[int, int]]
    """For each arm, the unknown that sets each free input."""

    def least_squares(self) -> Likelihood:
        return self._squares(self._joined("values"), self._joined("weights") ** -0.5)

    def rough_squares(self) -> Likelihood:
        """Return a stand-in for the error models, whose weights come from the data."""
        values, scales = [], []
        for column in self.columns:
            own = np.where((column.sides < 0) & (column.values > 0), 0.5, 1) * column.values
            size, factors = _rms(own) or 1.0, column.weights**-0.5
            growth = 1.0 if column.error == "additive" else np.sqrt(np.abs(own) / size + 0.01)
            values.append(own)
            scales.append(size * growth * factors / _rms(factors))
        return self._squares(np.concatenate(values), np.concatenate(scales))

    def without_certain_zeros(self, predicted: FloatArray) -> tuple[Study, FloatArray, list[str]]:
        """Leave out the rows where noise that follows the prediction has no size, as before a dose.

        Return also the predictions that are left, and notes on what contradicts the error model.
        """
        columns, left, notes = [], [], []
        for column, mean in zip(self.columns, self.split(predicted), strict=True):
            agrees = np.where(column.sides, column.sides * column.values <= 0, column.values == 0)
            is_out = (mean == 0) & (column.error != "additive")
            if column.error == "combined":
                is_out &= agrees & (column.sides == 0)
            about = f'The column {column.header!r} has "{column.error}" errors, but'
            if (count := (is_out & ~agrees).sum()) and not is_out.all():
                notes.append(
                    f"{about} {count} of its values are not 0 where the prediction is exactly 0. "
                    'They are left out; "combined" would keep them.'
                )
            column = column.only(~is_out)
            advice = 'Write values below a limit as `<0.5`, or use "combined".'
            if not len(column.values):
                raise ValueError(f"{about} every prediction is 0: try another start in `params`")
            if column.error == "log" and (column.values <= 0).any():
                raise ValueError(f"{about} holds {column.values.min():g}. {advice}")
            if column.error == "proportional" and (column.values == 0).any():
                notes.append(f"{about} holds 0 where the prediction does not. {advice}")
            columns.append(column)
            left.append(mean[~is_out])
        return self._replace(columns=columns), np.concatenate(left), notes

    def with_error_models(self, predicted: FloatArray) -> tuple[Likelihood, Unknowns]:
        """Return the likelihood, and the sizes of the noise as unknowns to follow the inputs."""
        names, guesses = list[str](), []
        count = sum(len(PARTS[str(column.error)]) for column in self.columns)
        places = np.zeros((2, len(self.columns)), np.int64)
        for at, (column, mean) in enumerate(zip(self.columns, self.split(predicted), strict=True)):
            for part in PARTS[str(column.error)]:
                places[int(part == "proportional"), at] = len(names) - count
                names.append(f"{part} noise of {column.header}")
                guesses.append(_guess(column, mean, part))
        (start, least), lengths = np.transpose(guesses), [len(c.values) for c in self.columns]
        low, high = np.maximum(least, _NEGLIGIBLE_PART * start), np.full(count, np.inf)
        sizes = Unknowns.make(names, np.maximum(start, 2 * low), low, high, np.ones(count, bool))
        observer = ErrorModels.fixed(self._joined("weights") ** -0.5)._replace(
            additive=places[0].repeat(lengths), proportional=places[1].repeat(lengths)
        )
        measurements = Measurements.normal(self._joined("values"))._replace(
            log_base=np.repeat([float(c.error == "log") for c in self.columns], lengths),
            sides=self._joined("sides"),
        )
        return Likelihood(self._experiments(), observer, measurements), sizes

    def _joined(self, field: str) -> FloatArray:
        return np.concatenate([getattr(column, field) for column in self.columns])

    def split(self, flat: FloatArray) -> list[FloatArray]:
        return np.split(flat, np.cumsum([len(column.values) for column in self.columns]))[:-1]

    def tabulated(self, flat: FloatArray) -> dict[str, FloatArray]:
        """Return a value for each measurement in the shape of its column, with NaN in the gaps."""
        tables: dict[str, FloatArray] = {}
        for column, own in zip(self.columns, self.split(flat), strict=True):
            table = np.full((column.series.size, column.shape[-1]), np.nan)
            table[column.entries, column.rows] = own
            header = column.header
            while header in tables:  # Replicates may share one.
                header += "'"
            tables[header] = table.reshape(column.shape)
        return tables

    def _squares(self, values: FloatArray, scales: FloatArray) -> Likelihood:
        observer, measurements = ErrorModels.fixed(scales), Measurements.normal(values)
        return Likelihood(self._experiments(), observer, measurements, is_least_squares=True)

    def _experiments(self) -> Experiments:
        tensors, quantities, end = [], [], self.core.outputs.count
        for column in self.columns:
            if (rows := column.series.rows) is None:
                rows, end = end + np.arange(column.series.size), end + column.series.size
                tensors.append(column.series.caption)
            quantities.append(rows[column.entries])
        data_rows = np.concatenate([column.rows for column in self.columns])
        owners = np.full(len(self.times), -1)
        for number, arm in enumerate(self.arms):
            owners[arm.rows] = number
        quantity, time, owner = np.concatenate(quantities), self.times[data_rows], owners[data_rows]
        experiments = []
        for number, arm in enumerate(self.arms):
            places: IntArray = np.flatnonzero(owner == number)
            sources = self.sources[number]
            # An arm that lost all its rows still has a solution to show.
            wanted = time[places] if len(places) else self.times[arm.rows[:1]]
            problem, columns = self._pose(arm, wanted, list(sources))
            unknowns, columns = np.array(list(sources.values())), columns[: len(places)]
            experiments.append(
                Experiment(arm.label, problem, unknowns, quantity[places], columns, places)
            )
        return Experiments(experiments, tensors)

    def _pose(self, arm: Arm, wanted: FloatArray, free: list[int]) -> tuple[Problem, IntArray]:
        """Return the solve of an arm, and where each time that is `wanted` stands among its own."""
        names = [self.core.inputs.names[at] for at in free]
        try:
            options = check_options(self.core, arm.options | {"sensitivities": names})
            if wanted.min() < options.t0 < wanted.max():
                first, t0 = wanted.min(), options.t0
                raise ValueError(f"there is an observation at t = {first:g}, before t0 = {t0:g}")
        except ValueError as error:
            raise ValueError(f"with {arm.label}, {error}" if arm.label else error) from None
        direction = -1 if wanted.min() < options.t0 else 1
        times, columns = np.unique(direction * wanted, return_inverse=True)
        return Problem(self.core, 0.0, arm.params, options).at(direction * times), columns


def _rms(values: FloatArray) -> float:
    """Return the root mean square of those that are finite."""
    finite = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(finite**2))) if len(finite) else 0.0


def _guess(column: Column, mean: FloatArray, part: str) -> tuple[float, float]:
    """Return a first guess at one size of a column's noise, and the least that it may be."""
    roots, size = np.sqrt(column.weights), _rms(column.values) or 1.0
    gaps, unit = (column.values - mean) * roots, _rms(roots)
    if part == "additive":
        guess = float(np.median(np.abs(gaps))) if column.error == "combined" else _rms(gaps)
        return guess, _LEAST_NOISE * size * unit
    if column.error == "combined":
        return _rms(gaps) / size, _LEAST_NOISE * unit
    return 2 * _rms(gaps / (np.abs(mean) + np.abs(column.values) + 1e-300)), _LEAST_NOISE * unit
