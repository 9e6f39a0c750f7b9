"""Solve the experiments of a fit. This is the only place where fitting calls the solver."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import solution
from diffsl_lab.analysis.support import FloatArray, IntArray
from diffsl_lab.errors import SolveError
from diffsl_lab.fitting.parallel import Crew, poll
from diffsl_lab.request import Problem
from diffsl_lab.request.options import options_from_plain, plain_options
from diffsl_lab.solution import Solution
from diffsl_lab.threads import available_cores

_FEW_INPUTS = 4
"""Up to this many, forward sensitivities give a gradient sooner than the adjoint does."""


class Experiment(NamedTuple):
    """One solve, and the predictions that are read from it."""

    label: str
    """For messages, as "Subject = 3"; empty if there is only one."""
    problem: Problem
    """The inputs among its `sensitivities` are set by unknowns."""
    sources: IntArray
    """The unknown that sets each of those."""
    rows: IntArray
    """Of each prediction: an output, or past those an entry of `Experiments.tensors`."""
    columns: IntArray
    """Of each prediction, its position among the times."""
    places: IntArray
    """Of each prediction, its position among those of all experiments."""

    def posed(self, values: FloatArray) -> Problem:
        params = self.problem.params.copy()
        params[list(self.problem.options.sensitivities)] = values[self.sources]
        return self.problem._replace(params=params)

    def plain(self) -> dict[str, Any]:
        core, times, params, options = self.problem
        problem = core, times, params, plain_options(options), options.keep_states
        return self._asdict() | {"problem": problem}

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Experiment:
        core, times, params, options, keep_states = data["problem"]
        options = options_from_plain(core, options)._replace(keep_states=keep_states)
        return cls(**data)._replace(problem=Problem(core, times, params, options))


class Predictions(NamedTuple):
    values: FloatArray
    jacobian: FloatArray
    """[prediction, unknown]"""
    solutions: list[Solution]


class Experiments(Sequence[Experiment]):
    """Predictions as a function of the unknowns. `tensors` are observed, but are no outputs."""

    def __init__(self, experiments: list[Experiment], tensors: Sequence[str] = ()) -> None:
        self._experiments, self.tensors = experiments, tuple(tensors)
        self.size = sum(len(each.places) for each in experiments)
        core, _, _, options = experiments[0].problem
        self.crew = Crew(min(available_cores(), core.recipe.threads or available_cores()))
        self.derivative_noise = min(max(10 * options.rtol, 1e-9), 1e-4)
        """The relative size below which a feature of the Jacobian may be the solver's error."""

    def __len__(self) -> int:
        return len(self._experiments)

    def __getitem__(self, at: Any) -> Any:
        return self._experiments[at]

    def plain(self) -> dict[str, Any]:
        return {"experiments": [each.plain() for each in self], "tensors": self.tensors}

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Experiments:
        return cls([Experiment.from_plain(each) for each in data["experiments"]], data["tensors"])

    def suits_adjoint(self, many: int) -> bool:
        return not self.tensors and max(len(each.sources) for each in self) > many

    def predict(self, values: FloatArray) -> FloatArray:
        def work(experiment: Experiment) -> FloatArray:
            problem = experiment.posed(values).with_options(sensitivities=())
            return self.quantities(_solve(experiment, problem))[experiment.rows, experiment.columns]

        return self._gathered(self.crew.map(work, self))

    def linearise(self, values: FloatArray) -> Predictions:
        solutions = self.crew.map(lambda each: _solve(each, each.posed(values)), self)
        return self.read(solutions, len(values))

    def read(self, solutions: list[Solution], unknowns: int) -> Predictions:
        predicted, jacobian = np.empty(self.size), np.zeros((self.size, unknowns))
        for (_, _, sources, rows, columns, places), solved in zip(self, solutions, strict=True):
            predicted[places] = self.quantities(solved)[rows, columns]
            np.add.at(jacobian, (places, sources[:, None]), self.slopes(solved)[:, rows, columns])
        return Predictions(predicted, jacobian, solutions)

    def pullback(self, values: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        """Return the predictions, and what turns their cotangent into one of the unknowns."""
        if not self.suits_adjoint(_FEW_INPUTS):
            predicted, jacobian, _ = self.linearise(values)
            return predicted, lambda cotangent: cotangent @ jacobian

        def pull_back(cotangent: FloatArray) -> FloatArray:
            def work(experiment: Experiment) -> FloatArray:
                problem = experiment.posed(values)
                by_output = np.zeros((problem.core.outputs.count, np.size(problem.times)))
                np.add.at(by_output, experiment[3:5], cotangent[experiment.places])
                with _naming(experiment):
                    by_input = solution.gradient(problem, lambda y: (0.0, by_output))[1]
                varied = by_input[list(problem.options.sensitivities)]
                return np.bincount(experiment.sources, varied, len(values)).astype(float)

            return np.asarray(sum(self.crew.map(work, self)))

        return self.predict(values), pull_back

    def quantities(self, solved: Solution) -> FloatArray:
        """Return `[row, time]`."""
        if not self.tensors:
            return solved.y
        return np.vstack([solved.y, *(solved[n].reshape(-1, len(solved.t)) for n in self.tensors)])

    def slopes(self, solved: Solution) -> FloatArray:
        """Return `[sensitivity, row, time]`."""
        if solved.sens is None:
            return np.zeros((0, *self.quantities(solved).shape))
        parts = [
            [solved.sensitivity(name, by).reshape(-1, len(solved.t)) for by in solved.sens_names]
            for name in self.tensors
        ]
        return np.concatenate([solved.sens, *parts], axis=1)

    def _gathered(self, parts: Sequence[FloatArray]) -> FloatArray:
        whole = np.empty(self.size)
        for experiment, part in zip(self, parts, strict=True):
            whole[experiment.places] = part
        return whole


def whole_curves(at_data: Solution) -> Solution:
    """Solve again, at times enough to plot; or return what there is."""
    again = solution.attempt(at_data._problem.at(at_data._problem.end))
    return at_data if again._result.failure else solution.whole(again)


def _solve(experiment: Experiment, problem: Problem) -> Solution:
    with _naming(experiment):
        solved = solution.whole(solution.attempt(problem, poll))
        if len(solved.t) < np.size(problem.times) or solved.t[-1] != problem.end:
            end = float(solved.t[-1])
            message = f"An event ends the solve at t = {end:g}, before the last observation."
            raise SolveError(message, end, solved)
    return solved


@contextmanager
def _naming(experiment: Experiment) -> Iterator[None]:
    try:
        yield
    except SolveError as error:
        if not experiment.label:
            raise
        raise SolveError(f"With {experiment.label}: {error}", error.t, error.solution) from None
