"""The parameter table: what is estimated, within which bounds, and under which priors."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.fitting.petab.files import is_empty, listed_values, number_or_id, word
from diffsl_lab.fitting.priors import Priors
from diffsl_lab.fitting.unknowns import Unknowns

LOG_BASES = {"lin": 0.0, "log": 1.0, "log10": math.log(10)}
# The distribution, as NumPy's generator names it, and what has that distribution.
_PRIORS = {
    "parameterScaleUniform": ("uniform", "scaled"),
    "parameterScaleNormal": ("normal", "scaled"),
    "parameterScaleLaplace": ("laplace", "scaled"),
    "uniform": ("uniform", "value"),
    "normal": ("normal", "value"),
    "laplace": ("laplace", "value"),
    "logNormal": ("normal", "logarithm"),
    "logLaplace": ("laplace", "logarithm"),
}


class Distribution(NamedTuple):
    """`first` and `second` are the ends of a uniform one, and otherwise a location and a scale."""

    unknown: int
    kind: str
    first: float
    second: float
    log_base: float
    is_per_value: bool

    def unscaled(self, x: Any) -> Any:
        return np.exp(np.multiply(x, self.log_base)) if self.log_base else x


class Parameters(NamedTuple):
    unknowns: Unknowns
    """They start at their nominal values, which may be NaN."""
    fixed: dict[str, float]
    priors: Priors | None
    first_guesses: list[Distribution]

    def draw(self, count: int, random: np.random.Generator) -> FloatArray:
        """Return `values[start, unknown]`, from the priors for that, or else within the bounds."""
        drawn = self.unknowns.scattered(count, random)
        for guess in self.first_guesses:
            sample = getattr(random, guess.kind)(guess.first, guess.second, count)
            drawn[:, guess.unknown] = guess.unscaled(sample)
        return np.asarray(drawn.clip(self.unknowns.low, self.unknowns.high))


def read_parameters(table: Any) -> Parameters:
    names, rows, fixed, beliefs, guesses = list[str](), [], {}, [], []
    for name, row in zip(table.index, table.to_dict("records"), strict=True):
        about = f"the parameter {name!r}"
        low, high, nominal = (
            _number(row, column, about) for column in ("lowerBound", "upperBound", "nominalValue")
        )
        if (estimate := _number(row, "estimate", about)) not in (0, 1):
            raise ValueError(f"{about} has the estimate {estimate:g}, but needs 0 or 1")
        if not estimate:
            if math.isnan(nominal):
                raise ValueError(f"{about} is not estimated, so it needs a nominalValue")
            fixed[name] = nominal
            continue
        base = word(row, "parameterScale", LOG_BASES, about)
        belief, guess = (
            _distribution(row, k, len(names), base, about) for k in ("objective", "initialization")
        )
        if belief and belief.kind == "uniform":
            low, high = np.clip(belief.unscaled((belief.first, belief.second)), low, high)
        elif belief:
            beliefs.append(belief)
        guesses += [guess] if guess else []
        if not low < high or (base and (low < 0 or nominal < 0)):
            need = "positive values, as it has a log scale" if low < high else "room between bounds"
            raise ValueError(f"{about} needs {need}, but has {nominal:g} in {low:g} to {high:g}")
        names.append(name)
        rows.append((nominal, low, high, base))
    start, lows, highs, bases = np.array(rows).reshape(-1, 4).T
    unknowns = Unknowns.make(names, start, lows, highs, bases > 0)
    unknowns = unknowns._replace(unit=np.nan_to_num(unknowns.unit, nan=1.0), log_base=bases)
    return Parameters(unknowns, fixed, _as_priors(beliefs), guesses)


def _number(row: dict[str, Any], column: str, about: str) -> float:
    if isinstance(value := number_or_id(row.get(column)), str):
        raise ValueError(f"{about} has the {column} {value!r}, which is no number")
    return value


def _distribution(
    row: dict[str, Any], purpose: str, unknown: int, base: float, about: str
) -> Distribution | None:
    kind, of = word(row, f"{purpose}PriorType", _PRIORS, about)
    column = f"{purpose}PriorParameters"
    if kind == "uniform" and is_empty(row.get(column)):
        return None
    match listed_values(row.get(column)):
        case [float(first), float(second)] if second > (first if kind == "uniform" else 0):
            own_base = {"scaled": base, "value": 0.0, "logarithm": 1.0}[of]
            return Distribution(unknown, kind, first, second, own_base, of == "logarithm")
    wanted = "low;high" if kind == "uniform" else "location;scale"
    raise ValueError(f"{about} has the {column} {row.get(column)!r}, but needs `{wanted}`")


def _as_priors(beliefs: list[Distribution]) -> Priors | None:
    if not beliefs:
        return None
    unknowns, kinds, location, scale, bases, is_per_value = map(
        np.array, zip(*beliefs, strict=True)
    )
    return Priors(unknowns, location, scale, kinds == "laplace", bases, is_per_value)
