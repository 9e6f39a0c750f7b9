"""From PEtab's tables to experiments, formulas and measurements."""

from __future__ import annotations

import math
import re
from functools import cache
from itertools import product

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core, Recipe
from diffsl_lab.fitting.experiments import Experiment, Experiments, RestedStart
from diffsl_lab.fitting.likelihood import Likelihood
from diffsl_lab.fitting.noise import Measurements
from diffsl_lab.fitting.petab.conditions import Handle, has_value, make_settable
from diffsl_lab.fitting.petab.files import PetabTables, number_or_id
from diffsl_lab.fitting.petab.measurements import KINDS, Sample, read_samples
from diffsl_lab.fitting.petab.observables import (
    Splitter,
    Use,
    add_parameter,
    as_observer,
    find_quantity,
)
from diffsl_lab.fitting.petab.parameters import Parameters
from diffsl_lab.importing.sbml import convert, read_document
from diffsl_lab.request import Problem, check_options

_TOLERANCES = {"rtol": 1e-8, "atol": 1e-12}

Settings = dict[str, float | str]
"""What a condition sets: for some ids, a number or the id of a parameter."""
_Wanted = dict[tuple[int, float], int]
"""For each output and time of one experiment, its position among all predictions."""


class Translation:
    """Edits and compiles the model, so that `likelihood` can pose each condition as its inputs."""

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
        self._rows = read_samples(tables, self._splitter)
        self._handles = self._make_handles(columns, listed)
        self._idle = add_parameter(model, "idle", 0.0)
        """An input with no effect, to carry the derivatives that come only from the start."""
        outputs = list(self._splitter.outputs) or None
        text, self._states = convert(document, outputs, tables.model)
        self._core = Core(Recipe(text, f"{tables.model.filename} as DiffSL"))

    def likelihood(self) -> Likelihood:
        rows, outputs = self._rows, self._splitter.outputs
        wanted: dict[tuple[str | None, str, bool], _Wanted] = {}
        places, count = [], 0
        for row in rows:
            own = wanted.setdefault((row.before, row.condition, row.time == math.inf), {})
            names = [n for form in row.observable.forms for n in form.arguments if n in outputs]
            for name in names or list(outputs)[:1]:
                if (outputs[name], row.time) not in own:
                    own[outputs[name], row.time], count = count, count + 1
            places.append({name: own[outputs[name], row.time] for name in names})
        uses = [
            self._use(row, kind, predictions, count)
            for kind in range(len(KINDS))
            for row, predictions in zip(rows, places, strict=True)
        ]
        measurements = Measurements.normal(np.array([row.value for row in rows]))._replace(
            log_base=np.array([row.observable.log_base for row in rows]),
            is_laplace=np.array([row.observable.is_laplace for row in rows]),
        )
        return Likelihood(self._experiments(wanted), as_observer(uses), measurements)

    def _add_missing(self, columns: list[str], listed: set[str], tables: PetabTables) -> None:
        """A condition may set a parameter that only the observables have."""
        formulas = tables.observables[[f"{kind}Formula" for kind in KINDS]].to_numpy().ravel()
        words = set(re.findall(r"\w+", " ".join(map(str, formulas))))
        for name in columns:
            if name in listed:
                raise ValueError(f"{name!r} is set by both the condition and the parameter table")
            if find_quantity(self._model, name) is None:
                if name not in words:
                    raise ValueError(f"the condition table sets {name!r}, which the model lacks")
                self._model.getParameter(add_parameter(self._model, name, 0.0)).unsetValue()

    def _make_handles(self, columns: list[str], listed: set[str]) -> dict[str, Handle]:
        used = {each for row in self._rows for each in (row.before, row.condition) if each}
        handles = {}
        for name in columns:
            unset = sorted(each for each in used if name not in self._conditions[each])
            fresh = {row.before or row.condition for row in self._rows}.intersection(unset)
            if fresh and not has_value(self._model, name):
                raise ValueError(f"{name!r} has no value, in the model or in {min(fresh)!r}")
            handles[name] = make_settable(self._model, name, is_always_set=not unset)
        for name in sorted(listed):
            if find_quantity(self._model, name) is not None:
                handles[name] = make_settable(self._model, name, is_always_set=True)
        return handles

    def _use(self, row: Sample, kind: int, predictions: dict[str, int], count: int) -> Use:
        """Bind a formula's arguments. The operands are `count` predictions, then the unknowns."""
        form, arguments = row.observable.forms[kind], list[float | int]()
        for name in form.arguments:
            if name in predictions:
                arguments.append(predictions[name])
                continue
            place = row.observable.placeholders.get(name)
            value = self._resolve(row.overrides[place[0]][place[1]] if place else name, row.about)
            arguments.append(count + value if isinstance(value, int) else value)
        return Use(form.text, arguments)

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

    def _experiments(self, wanted: dict[tuple[str | None, str, bool], _Wanted]) -> Experiments:
        rests: list[Experiment] = []

        @cache
        def rest(before: str | None, condition: str) -> int:
            start = self._start(rest(None, before), condition) if before else None
            rests.append(self._experiment(before, condition, {}, start, rests))
            return len(rests) - 1

        experiments, everything = [], np.ones(self._core.states.count, bool)
        for (before, condition, is_steady), places in wanted.items():
            start = None
            if is_steady:
                start = RestedStart(rest(before, condition), everything, stays=True)
            elif before:
                start = self._start(rest(None, before), condition)
            experiments.append(self._experiment(before, condition, places, start, rests))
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
        places: _Wanted,
        start: RestedStart | None,
        rests: list[Experiment],
    ) -> Experiment:
        core, label = self._core, f"{condition} after {before}" if before else condition
        params, sources = self._inputs(before, condition)
        inherited = rests[start.rest].sources.tolist() if start else []
        inherited = sorted(set(inherited).difference(sources.values()))
        varied = (*sources, *[int(core.inputs.positions(self._idle))] * len(inherited))
        rows, times = np.array(list(places)).reshape(-1, 2).T
        times, columns = np.unique(np.where(np.isinf(times), 0, times), return_inverse=True)
        options = check_options(core, _TOLERANCES)._replace(sensitivities=varied)
        problem = Problem(core, times if len(times) else np.zeros(1), params, options)
        indices = [*sources.values(), *inherited], rows, columns, list(places.values())
        unknowns, rows, columns, own = (np.array(each, np.int64) for each in indices)
        return Experiment(label, problem, unknowns, rows, columns, own, start)

    def _inputs(self, before: str | None, condition: str) -> tuple[FloatArray, dict[int, int]]:
        """Return the model's inputs under a condition, and the unknown that sets some of them."""
        core, about = self._core, f"the condition {condition!r}"
        settings: Settings = {name: name for name in self._handles if name in self._unknowns}
        settings |= {name: x for name, x in self._parameters.fixed.items() if name in self._handles}
        for name, value in self._conditions[before].items() if before else ():
            if self._model.getSpecies(name) is not None and name not in self._states:
                settings[name] = value  # A species that never changes is carried over too.
        params, sources = core.defaults.copy(), {}
        for name, given in (settings | self._conditions[condition]).items():
            handle, value = self._handles[name], self._resolve(given, about)
            if isinstance(value, int):
                sources[int(core.inputs.positions(handle.input))] = value
            else:
                params[core.inputs.positions(handle.input)] = value
            if handle.switch:
                params[core.inputs.positions(handle.switch)] = 1
        return params, sources


def _read_conditions(tables: PetabTables) -> dict[str, Settings]:
    table = tables.conditions.drop(columns="conditionName", errors="ignore")
    conditions: dict[str, Settings] = {name: {} for name in table.index}
    for name, key in product(table.index, table.columns):
        if isinstance(value := number_or_id(table.at[name, key]), str) or not math.isnan(value):
            conditions[name][key] = value
    return conditions
