"""A PEtab problem, and the result of fitting it."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray
from diffsl_lab.entries import is_by_name
from diffsl_lab.errors import ModelWarning, SolveError
from diffsl_lab.fitting import optimiser
from diffsl_lab.fitting.estimates import Estimates, confidence_level
from diffsl_lab.fitting.likelihood import Likelihood
from diffsl_lab.fitting.petab.files import read_tables
from diffsl_lab.fitting.petab.parameters import Distribution, Parameters, read_parameters
from diffsl_lab.fitting.petab.translation import Translation
from diffsl_lab.fitting.priors import Priors
from diffsl_lab.fitting.unknowns import Unknowns, generator
from diffsl_lab.stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

    from diffsl_lab.plots.fits import Fitted

_MOST_PANELS = 24
_SET_BY_TABLES = ("t0", "u0", "start", "doses", "changes", "sensitivities")


def load_petab(path: str | os.PathLike[str]) -> PetabProblem:
    tables = read_tables(path)
    parameters = read_parameters(tables.parameters)
    likelihood = Translation(tables, parameters).likelihood()
    return PetabProblem(likelihood, parameters, tables.measurements.to_dict("list"))


class PetabProblem(Stored):
    """What `load_petab` returns.

    Every value is on its parameter's own scale, such as log10. Wherever a method takes `x`, that is
    a vector in the order of `names`, a mapping of some names, or None for the nominal values. The
    options are those of `Model.solve`, with `rtol=1e-8` and `atol=1e-12` by default.

    Attributes
    ----------
    names, nominal, bounds
        The estimated parameters, their nominal values, and `[parameter, (low, high)]`.
    """

    def __init__(
        self, likelihood: Likelihood, parameters: Parameters, table: dict[str, list[Any]]
    ) -> None:
        self._likelihood, self._parameters, self._table = likelihood, parameters, table
        self._recent: tuple[str, Likelihood] = repr({}), likelihood
        """The last options, as text, and what they gave: an optimiser repeats them every call."""
        unknowns = parameters.unknowns
        self.names, self.nominal = list(unknowns.names), unknowns.shown(unknowns.start)
        self.bounds = np.column_stack([unknowns.shown(unknowns.low), unknowns.shown(unknowns.high)])

    def _plain(self) -> dict[str, Any]:
        unknowns, fixed, priors, guesses = self._parameters
        parameters = unknowns._asdict(), fixed, priors and priors._asdict(), [*map(tuple, guesses)]
        return {"likelihood": self._likelihood, "parameters": parameters, "table": self._table}

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        unknowns, fixed, priors, guesses = data["parameters"]
        guesses = [Distribution(*each) for each in guesses]
        parameters = Parameters(Unknowns(**unknowns), fixed, priors and Priors(**priors), guesses)
        return cls(data["likelihood"], parameters, data["table"])

    def __repr__(self) -> str:
        sizes = f"parameters: {len(self.names)}, experiments: {len(self._likelihood.experiments)}"
        return f"<PetabProblem: {sizes}, measurements: {len(self._table['time'])}>"

    def objective(self, x: Any = None, **options: Any) -> tuple[float, FloatArray]:
        """Return the negative log-likelihood, without priors, and its gradient by `x`.

        Where it has no value they are infinite and NaN, with a `ModelWarning` that says why, so
        that an optimiser or a sampler can go on.
        """
        likelihood, values = self._with_options(options), self._values(x)
        try:
            nllh, gradient, notes = likelihood.gradient(values)
        except SolveError as error:
            nllh, gradient, notes = np.inf, np.full(len(values), np.nan), [str(error)]
        for note in notes:
            warnings.warn(note, ModelWarning, stacklevel=2)
        return nllh, gradient * self._parameters.unknowns.slopes_by_shown(values)

    def simulate(self, x: Any = None, **options: Any) -> DataFrame:
        """Return PEtab's simulation table: the measurement table, with `simulation` for values."""
        import pandas as pd

        observed, notes = self._with_options(options).predict(self._values(x))
        for note in notes:
            warnings.warn(note, ModelWarning, stacklevel=2)
        table = pd.DataFrame(self._table | {"measurement": observed.mean})
        return table.rename(columns={"measurement": "simulation"})

    def fit(
        self,
        x: Any = None,
        *,
        starts: int | None = None,
        seed: int | None = 0,
        executor: Any = None,
        level: float = 0.95,
        **options: Any,
    ) -> PetabFit:
        """Maximise the likelihood times the priors, from `x` or from `starts` random points.

        If both are given, `x` is the first of the starts. The rest is as for `Model.fit`.
        """
        unknowns, level = self._parameters.unknowns, confidence_level(level)
        if not self.names:
            raise ValueError("there is nothing to fit: no parameter is estimated")
        likelihood, points = self._with_options(options).with_priors(self._parameters.priors), None
        if starts is not None:
            points = self._parameters.draw(arguments.whole(starts, "starts", 1), generator(seed))
        if points is None or x is not None:
            unknowns = unknowns.starting_at(self._values(x).clip(unknowns.low, unknowns.high))
            points = None if points is None else np.vstack([unknowns.start, points[1:]])
        optimum = optimiser.minimise(likelihood, unknowns, points, executor)
        result = PetabFit(
            self, likelihood, unknowns.starting_at(optimum.trial.values), optimum, level
        )
        result._warn()
        return result

    def plot(
        self, x: Any = None, *, logx: bool | None = None, logy: bool = False, **options: Any
    ) -> Axes:
        """Plot each observable's measurements, simulations and residuals; return the first axes."""
        return self._plot(self._with_options(options), self._values(x), logx, logy)

    def _plot(
        self, likelihood: Likelihood, values: FloatArray, logx: bool | None, logy: bool
    ) -> Axes:
        from diffsl_lab.plots.fits import plot_fit

        mean, scale, *_ = likelihood.predict(values)[0]
        with np.errstate(all="ignore"):
            measured = likelihood.measurements
            normal = measured._replace(is_laplace=np.zeros(len(mean), bool))
            series = np.array([measured.values, mean, -normal.terms(mean, scale).first])
        names = list(dict.fromkeys(self._table["observableId"]))
        return plot_fit(
            len(names),
            lambda at: (names[at], self._fitted(names[at], series)),
            0,
            logx,
            logy,
            most=_MOST_PANELS,
        )

    def _fitted(self, observable: str, series: FloatArray) -> list[Fitted]:
        """Draw against time, or against the conditions if each was measured at one time only."""
        from diffsl_lab.plots.fits import Fitted

        table, groups = self._table, dict[tuple[str, ...], list[int]]()
        times = np.array(table["time"], float)
        keys = "simulationConditionId", "preequilibrationConditionId", "observableParameters"
        for row, name in enumerate(table["observableId"]):
            if name == observable:
                cells = (table[key][row] if key in table else "" for key in keys)
                groups.setdefault(tuple(map(str, cells)), []).append(row)
        axis, own = "t", np.concatenate(list(groups.values()))
        if len(groups) > 1 and all(len(set(times[rows])) == 1 for rows in groups.values()):
            for number, rows in enumerate(groups.values(), 1):
                times[rows] = number
            axis, groups = "condition, in the table's order", {("",): own.tolist()}
        elif np.isinf(times[own]).any():
            last = 1.2 * times[own][np.isfinite(times[own])].max(initial=0) or 1
            axis, times = f"t, with the steady state at {last:g}", np.minimum(times, last)
        found = []
        for (label, *_), rows in groups.items():
            rows.sort(key=times.__getitem__)
            t, (measured, mean, scores) = times[rows], series[:, rows]
            label = label if len(self._likelihood.experiments) > 1 else ""
            found.append(Fitted(label, t, measured, 0 * t, scores, t, mean, axis=axis))
        return found

    def _values(self, x: Any) -> FloatArray:
        unknowns = self._parameters.unknowns
        if x is None or is_by_name(x):
            shown = dict(zip(self.names, self.nominal, strict=True))
            for name, value in dict({} if x is None else x).items():
                if name not in shown:
                    raise ValueError(arguments.unknown_name(name, "estimated parameter", shown))
                shown[name] = arguments.number(value, f"x[{name!r}]", finite=False)
            x = list(shown.values())
        values = unknowns.from_shown(arguments.vector(x, "x", len(self.names), "parameters"))
        if np.isnan(values).any():
            name = self.names[np.isnan(values).argmax()]
            raise ValueError(f"x has no value for {name!r}, or the table no nominal one")
        return values

    def _with_options(self, options: dict[str, Any]) -> Likelihood:
        if fixed := [name for name in options if name in _SET_BY_TABLES]:
            raise TypeError(f"a PEtab problem takes no `{fixed[0]}`: its tables settle that")
        is_plain = all(isinstance(value, float | int | str) for value in options.values())
        key, likelihood = self._recent
        if not is_plain or key != repr(options):
            likelihood = self._likelihood.with_options(options)
            self._recent = repr(options) if is_plain else "", likelihood
        return likelihood


class PetabFit(Estimates):
    """What `PetabProblem.fit` returns. It has the attributes of `Estimates` too.

    Attributes
    ----------
    x, params
        The estimates on their own scales, as a vector and by name.
    """

    _STORED = Estimates._STORED + "params x _problem".split()
    _TO_CONVERGE = "`starts=`"
    _TO_FIX = "Set its `estimate` to 0"

    def __init__(
        self,
        problem: PetabProblem,
        likelihood: Likelihood,
        unknowns: Unknowns,
        optimum: optimiser.Optimum,
        level: float,
    ) -> None:
        super().__init__(likelihood, unknowns, optimum, level, None)
        self._problem = problem
        self.params, self.x = self._estimates(), unknowns.shown(self._values)

    def plot(self, *, logx: bool | None = None, logy: bool = False) -> Axes:
        """Plot each observable's measurements, simulations and residuals; return the first axes."""
        return self._problem._plot(self._likelihood, self._values, logx, logy)
