"""From PEtab's tables to experiments, formulas and measurements."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.core import Core, Recipe
from diffsl_lab.fitting.experiments import Experiment, Experiments, RestedStart
from diffsl_lab.fitting.likelihood import Likelihood
from diffsl_lab.fitting.noise import Measurements
from diffsl_lab.fitting.petab.conditions import Handle, has_value, make_settable
from diffsl_lab.fitting.petab.files import PetabTables, is_empty, listed_values, number_or_id, word
from diffsl_lab.fitting.petab.observables import (
    Form,
    Splitter,
    Use,
    add_parameter,
    as_observer,
    substituted,
)
from diffsl_lab.fitting.petab.parameters import LOG_BASES, Parameters
from diffsl_lab.importing.sbml import convert, read_document
from diffsl_lab.request import Problem, check_options

TOLERANCES = {"rtol": 1e-8, "atol": 1e-12}
_KINDS = ("observable", "noise")

Settings = dict[str, float | str]
"""What a condition sets: for some ids, a number or the id of a parameter."""


class _Observable(NamedTuple):
    forms: list[Form]
    """Of the mean and of the scale."""
    placeholders: dict[str, tuple[int, int]]
    """For each, its kind, and its place in a measurement's list of that kind."""
    log_base: float
    is_laplace: bool


class _Row(NamedTuple):
    about: str
    observable: _Observable
    before: str | None
    condition: str
    time: float
    value: float
    overrides: list[list[float | str]]


class Translation:
    def __init__(self, tables: PetabTables, parameters: Parameters) -> None:
        self._parameters = parameters
        self._unknowns = {name: at for at, name in enumerate(parameters.unknowns.names)}
        document = read_document(tables.model.text, tables.model.filename)
        self._model = model = document.getModel()
        self._conditions = _read_conditions(tables)
        columns = [name for name in tables.conditions if name != "conditionName"]
        listed = {*self._unknowns, *parameters.fixed}
        self._add_missing(columns, listed, tables)
        self._splitter = Splitter(model, listed)
        self._rows = self._read_rows(tables)
        self._handles = self._make_handles(columns, listed)
        self._idle = add_parameter(model, "idle", 0.0)
        """An input with no effect, to carry the derivatives that come only from the start."""
        outputs = list(self._splitter.outputs) or None
        text, self._states = convert(document, outputs, tables.model)
        self._rests: list[Experiment] = []
        self._core = Core(Recipe(text, f"{tables.model.filename} as DiffSL"))

    def likelihood(self) -> Likelihood:
        rows, outputs = self._rows, self._splitter.outputs
        wanted: dict[tuple[str | None, str, bool], dict[tuple[int, float], int]] = {}
        places, count = [], 0
        for row in rows:
            own = wanted.setdefault((row.before, row.condition, row.time == math.inf), {})
            names = [n for form in row.observable.forms for n in form.arguments if n in outputs]
            for name in names or list(outputs)[:1]:
                count += own.setdefault((outputs[name], row.time), count) == count
            places.append({name: own[outputs[name], row.time] for name in names})
        uses = [
            Use(
                form.text,
                [own[n] if n in own else self._operand(n, row, count) for n in form[1]],
            )
            for kind in range(len(_KINDS))
            for row, own in zip(rows, places, strict=True)
            for form in [row.observable.forms[kind]]
        ]
        measurements = Measurements.normal(np.array([row.value for row in rows]))._replace(
            log_base=np.array([row.observable.log_base for row in rows]),
            is_laplace=np.array([row.observable.is_laplace for row in rows]),
        )
        return Likelihood(self._experiments(wanted), as_observer(uses), measurements)

    def _add_missing(self, columns: list[str], listed: set[str], tables: PetabTables) -> None:
        """A condition may set a parameter that only the observables have."""
        formulas = tables.observables[[f"{kind}Formula" for kind in _KINDS]].to_numpy().ravel()
        words = set(re.findall(r"\w+", " ".join(map(str, formulas))))
        for name in columns:
            if name in listed:
                raise ValueError(f"{name!r} is set by both the condition and the parameter table")
            if not self._is_in_model(name):
                if name not in words:
                    raise ValueError(f"the condition table sets {name!r}, which the model lacks")
                self._model.getParameter(add_parameter(self._model, name, 0.0)).unsetValue()

    def _is_in_model(self, name: str) -> bool:
        kinds = self._model.getSpecies, self._model.getParameter, self._model.getCompartment
        return any(find(name) is not None for find in kinds)

    def _read_rows(self, tables: PetabTables) -> list[_Row]:
        rows, observables = [], dict[str, _Observable]()
        for number, row in enumerate(tables.measurements.to_dict("records"), 1):
            about, name = f"measurement {number}", row["observableId"]
            before, condition = row.get("preequilibrationConditionId"), row["simulationConditionId"]
            before = None if is_empty(before) else before
            for each in (condition, before or condition):
                if each not in self._conditions:
                    raise ValueError(f"{about} has the condition {each!r}, which no table defines")
            if name not in observables:
                if name not in tables.observables.index:
                    raise ValueError(f"{about} has the observable {name!r}, which no table defines")
                observables[name] = self._read_observable(name, tables.observables.loc[name])
            time, value = number_or_id(row["time"]), number_or_id(row["measurement"])
            if isinstance(time, str) or not time >= 0:
                raise ValueError(f"{about} has the time {time!r}, but needs 0 or more, or inf")
            least = 0 if observables[name].log_base else -math.inf
            if isinstance(value, str) or not least < value < math.inf:
                need = "a positive number, for its logarithm" if least == 0 else "a number"
                raise ValueError(f"{about} has the value {value!r}, but needs {need}")
            overrides = [listed_values(row.get(f"{kind}Parameters")) for kind in _KINDS]
            for at, (kind, given) in enumerate(zip(_KINDS, overrides, strict=True)):
                places = [k for of, k in observables[name].placeholders.values() if of == at]
                if len(given) != (needed := max(places, default=-1) + 1):
                    raise ValueError(
                        f"{about} has {len(given)} {kind}Parameters, but {name!r} takes {needed}"
                    )
            rows.append(_Row(about, observables[name], before, condition, time, value, overrides))
        if not rows:
            raise ValueError("the measurement table is empty")
        return rows

    def _read_observable(self, name: str, row: Any) -> _Observable:
        abouts = [f"the {kind}Formula of {name!r}" for kind in _KINDS]
        mean, scale = map(self._splitter.parse, (row[f"{k}Formula"] for k in _KINDS), abouts)
        if not self._is_in_model(name):
            scale = substituted(scale, name, mean)
        forms = list(map(self._splitter.split, (mean, scale), abouts))
        pattern = re.compile(rf"({'|'.join(_KINDS)})Parameter([1-9]\d*)_{re.escape(name)}")
        matches = (pattern.fullmatch(each) for form in forms for each in form.arguments)
        about = f"the observable {name!r}"
        return _Observable(
            forms,
            {m[0]: (_KINDS.index(m[1]), int(m[2]) - 1) for m in matches if m},
            word(row, "observableTransformation", LOG_BASES, about),
            word(row, "noiseDistribution", {"normal": False, "laplace": True}, about),
        )

    def _make_handles(self, columns: list[str], listed: set[str]) -> dict[str, Handle]:
        used = {each for row in self._rows for each in (row.before, row.condition) if each}
        handles = {}
        for name in columns:
            unset = sorted(each for each in used if name not in self._conditions[each])
            fresh = {row.before or row.condition for row in self._rows}.intersection(unset)
            if fresh and not has_value(self._model, name):
                raise ValueError(f"{name!r} has no value, in the model or in {min(fresh)!r}")
            handles[name] = make_settable(self._model, name, is_always_set=not unset)
        for name in filter(self._is_in_model, sorted(listed)):
            handles[name] = make_settable(self._model, name, is_always_set=True)
        return handles

    def _operand(self, name: str, row: _Row, predictions: int) -> float | int:
        given: float | str = name
        if place := row.observable.placeholders.get(name):
            given = row.overrides[place[0]][place[1]]
        value = self._resolve(given, row.about)
        return predictions + value if isinstance(value, int) else value

    def _resolve(self, given: float | str, about: str) -> float | int:
        """Return a number, or as an integer the position of an unknown."""
        if not isinstance(given, str):
            return float(given)
        if given in self._unknowns:
            return self._unknowns[given]
        if given in self._parameters.fixed:
            return self._parameters.fixed[given]
        if given not in self._handles and (at := self._core.inputs.find(given)) is not None:
            return float(self._core.defaults[at])
        raise ValueError(f"{about} needs {given!r}, which is not in the parameter table")

    def _experiments(
        self, wanted: dict[tuple[str | None, str, bool], dict[tuple[int, float], int]]
    ) -> Experiments:
        rests = self._rests
        settled: dict[tuple[str | None, str], int] = {}

        def rest(before: str | None, condition: str) -> int:
            if (before, condition) not in settled:
                start = self._start(rest(None, before), condition) if before else None
                settled[before, condition] = len(rests)
                rests.append(self._experiment(before, condition, {}, start))
            return settled[before, condition]

        experiments = []
        for (before, condition, is_steady), places in wanted.items():
            if is_steady:
                everything = np.ones(self._core.states.count, bool)
                start: RestedStart | None = RestedStart(
                    rest(before, condition), everything, stays=True
                )
            else:
                start = self._start(rest(None, before), condition) if before else None
            experiments.append(self._experiment(before, condition, places, start))
        return Experiments(experiments, rests=rests)

    def _start(self, rest: int, condition: str) -> RestedStart:
        """What the condition does not set goes on from the steady state."""
        carried, states = np.zeros(self._core.states.count, bool), self._core.states
        for name, state in self._states.items():
            carried[states.positions(state)] = name not in self._conditions[condition]
        return RestedStart(rest, carried, stays=False)

    def _experiment(
        self,
        before: str | None,
        condition: str,
        places: dict[tuple[int, float], int],
        start: RestedStart | None,
    ) -> Experiment:
        core, label = self._core, f"{condition} after {before}" if before else condition
        settings: Settings = {name: name for name in self._handles if name in self._unknowns}
        settings |= {name: x for name, x in self._parameters.fixed.items() if name in self._handles}
        for name, value in self._conditions[before].items() if before else ():
            if self._model.getSpecies(name) is not None and name not in self._states:
                settings[name] = value  # A species that never changes is carried over too.
        params, sources = core.defaults.copy(), {}
        for name, given in (settings | self._conditions[condition]).items():
            handle, value = (
                self._handles[name],
                self._resolve(given, f"the condition {condition!r}"),
            )
            if isinstance(value, int):
                sources[int(core.inputs.positions(handle.input))] = value
            else:
                params[core.inputs.positions(handle.input)] = value
            if handle.switch:
                params[core.inputs.positions(handle.switch)] = 1
        inherited = self._rests[start.rest].sources.tolist() if start else []
        inherited = sorted(set(inherited).difference(sources.values()))
        varied = (*sources, *[int(core.inputs.positions(self._idle))] * len(inherited))
        rows, times = np.array(list(places)).reshape(-1, 2).T
        times, columns = np.unique(np.where(np.isinf(times), 0, times), return_inverse=True)
        options = check_options(core, TOLERANCES)._replace(sensitivities=varied)
        problem = Problem(core, times if len(times) else np.zeros(1), params, options)
        indices = [*sources.values(), *inherited], rows, columns, list(places.values())
        unknowns, rows, columns, own = (np.array(each, np.int64) for each in indices)
        return Experiment(label, problem, unknowns, rows, columns, own, start)


def _read_conditions(tables: PetabTables) -> dict[str, Settings]:
    table = tables.conditions.drop(columns="conditionName", errors="ignore")
    return {
        name: {key: x for key in table if (x := number_or_id(table.at[name, key])) == x}
        for name in table.index
    }
