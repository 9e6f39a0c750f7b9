"""The measurement table, with the observable of each row."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

from diffsl_lab.fitting.petab.files import PetabTables, is_empty, listed_values, number_or_id, word
from diffsl_lab.fitting.petab.observables import Form, Splitter, find_quantity, substituted
from diffsl_lab.fitting.petab.parameters import LOG_BASES

KINDS = ("observable", "noise")
"""What the columns call the mean and the scale. Pairs are in this order."""


class Observable(NamedTuple):
    forms: list[Form]
    """Of the mean and of the scale."""
    placeholders: dict[str, tuple[int, int]]
    """For each, its kind, and its place in a measurement's list of that kind."""
    log_base: float
    is_laplace: bool


class Sample(NamedTuple):
    """One row of the table."""

    about: str
    observable: Observable
    before: str | None
    """The condition of the pre-equilibration."""
    condition: str
    time: float
    value: float
    overrides: list[list[float | str]]
    """What the placeholders of each kind stand for."""


def read_samples(tables: PetabTables, splitter: Splitter) -> list[Sample]:
    samples, observables = [], dict[str, Observable]()
    for number, row in enumerate(tables.measurements.to_dict("records"), 1):
        about, name = f"measurement {number}", row["observableId"]
        before, condition = row.get("preequilibrationConditionId"), row["simulationConditionId"]
        before = None if is_empty(before) else before
        for each in (condition, before or condition):
            if each not in tables.conditions.index:
                raise ValueError(f"{about} has the condition {each!r}, which no table defines")
        if name not in observables:
            if name not in tables.observables.index:
                raise ValueError(f"{about} has the observable {name!r}, which no table defines")
            observables[name] = _read_observable(name, tables.observables.loc[name], splitter)
        observable = observables[name]
        time, value = _time_and_value(row, observable, about)
        overrides = _overrides(row, observable, about)
        samples.append(Sample(about, observable, before, condition, time, value, overrides))
    if not samples:
        raise ValueError("the measurement table is empty")
    return samples


def _time_and_value(row: dict[str, Any], observable: Observable, about: str) -> tuple[float, float]:
    time, value = number_or_id(row["time"]), number_or_id(row["measurement"])
    if isinstance(time, str) or not time >= 0:
        raise ValueError(f"{about} has the time {time!r}, but needs 0 or more, or inf")
    least = 0 if observable.log_base else -math.inf
    if isinstance(value, str) or not least < value < math.inf:
        need = "a positive number, for its logarithm" if least == 0 else "a number"
        raise ValueError(f"{about} has the value {value!r}, but needs {need}")
    return time, value


def _overrides(row: dict[str, Any], observable: Observable, about: str) -> list[list[float | str]]:
    name, overrides = row["observableId"], [listed_values(row.get(f"{k}Parameters")) for k in KINDS]
    for at, (kind, given) in enumerate(zip(KINDS, overrides, strict=True)):
        places = [place for of, place in observable.placeholders.values() if of == at]
        if len(given) != (needed := max(places, default=-1) + 1):
            raise ValueError(
                f"{about} has {len(given)} {kind}Parameters, but {name!r} takes {needed}"
            )
    return overrides


def _read_observable(name: str, row: Any, splitter: Splitter) -> Observable:
    abouts = [f"the {kind}Formula of {name!r}" for kind in KINDS]
    mean, scale = map(splitter.parse, (row[f"{kind}Formula"] for kind in KINDS), abouts)
    if find_quantity(splitter.model, name) is None:
        scale = substituted(scale, name, mean)
    forms = list(map(splitter.split, (mean, scale), abouts))
    pattern = re.compile(rf"({'|'.join(KINDS)})Parameter([1-9]\d*)_{re.escape(name)}")
    matches = (pattern.fullmatch(each) for form in forms for each in form.arguments)
    about = f"the observable {name!r}"
    return Observable(
        forms,
        {m[0]: (KINDS.index(m[1]), int(m[2]) - 1) for m in matches if m},
        word(row, "observableTransformation", LOG_BASES, about),
        word(row, "noiseDistribution", {"normal": False, "laplace": True}, about),
    )
