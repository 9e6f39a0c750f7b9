"""Solve the experiments of a fit. This is the only place where fitting calls the solver."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import solution
from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.dynamics.derivatives import derivatives
from diffsl_lab.dynamics.rest import find_rest, refined
from diffsl_lab.errors import SolveError
from diffsl_lab.fitting.parallel import Crew, poll
from diffsl_lab.request import Problem, check_options
from diffsl_lab.request.options import options_from_plain, plain_options
from diffsl_lab.solution import Solution
from diffsl_lab.solver.host.pullback import Pullback

_FEW_INPUTS = 12
"""Up to this many, forward sensitivities give a gradient sooner than the adjoint does."""
_TAPES_AT_ONCE = 4
"""For each thread. An experiment holds its tape from its forward pass to its backward one."""
_MOST_NOTES = 6
_NAN_OUTPUT = "An output is NaN"
"""Where that is observed the likelihood has no value, and elsewhere it does not matter."""


class RestedStart(NamedTuple):
    """The `carried` states start where one of `Experiments.rests` came to rest."""

    rest: int
    carried: Mask
    stays: bool
    """Whether it is that steady state itself which is observed."""


class _Settled(NamedTuple):
    u: FloatArray
    slopes: FloatArray
    """[state, unknown]"""
    t: float
    doubts: tuple[str, ...]


class Experiment(NamedTuple):
    """One solve, and the predictions that are read from it."""

    label: str
    """For messages, as "Subject = 3"."""
    problem: Problem
    """The inputs among its `sensitivities` are set by unknowns."""
    sources: IntArray
    """The unknown that sets each of those. They include all that its `start` depends on."""
    rows: IntArray
    """Of each prediction: an output, or past those an entry of `Experiments.tensors`."""
    columns: IntArray
    """Of each prediction, its position among the times."""
    places: IntArray
    """Of each prediction, its position among those of all experiments."""
    start: RestedStart | None = None

    def posed(self, values: FloatArray, settled: Sequence[_Settled]) -> Problem:
        """Return the solve at these values of the unknowns, given where the rests ended."""
        core, times, params, options = self.problem
        params = params.copy()
        params[list(options.sensitivities)] = values[self.sources]
        if self.start:
            rest, carried = settled[self.start.rest], self.start.carried
            # Where an unknown sets two inputs, one of them carries its effect on the start.
            unknowns, first = np.unique(self.sources, return_index=True)
            slopes = np.zeros((len(self.sources), len(rest.u)))
            slopes[first] = (rest.slopes[:, unknowns] * carried[:, None]).T
            options = options._replace(u0=np.where(carried, rest.u, np.nan), u0_sens=slopes)
            if self.start.stays:
                times, options = np.array([rest.t]), options._replace(t0=rest.t)
        return Problem(core, times, params, options)

    def doubts(self, settled: Sequence[_Settled]) -> tuple[str, ...]:
        """Return the notes on the steady state that it starts from."""
        return settled[self.start.rest].doubts if self.start else ()

    def plain(self) -> dict[str, Any]:
        core, times, params, options = self.problem
        problem = core, times, params, plain_options(options)
        return self._asdict() | {"problem": problem, "start": self.start and tuple(self.start)}

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Experiment:
        core, times, params, options = data["problem"]
        problem = Problem(core, times, params, options_from_plain(core, options))
        return cls(**data)._replace(
            problem=problem, start=data["start"] and RestedStart(*data["start"])
        )


class Predictions(NamedTuple):
    values: FloatArray
    jacobian: FloatArray
    """[prediction, unknown]"""
    solutions: list[Solution]


class Experiments(Sequence[Experiment]):
    """Predictions as a function of the unknowns.

    `tensors` are observed, but are no outputs. `rests` are followed until they come to rest, each
    after any that it starts from.
    """

    def __init__(
        self,
        experiments: Iterable[Experiment],
        tensors: Iterable[str] = (),
        rests: Iterable[Experiment] = (),
    ) -> None:
        self._experiments, self.tensors, self.rests = list(experiments), tuple(tensors), list(rests)
        self.size = sum(len(each.places) for each in self._experiments)
        self._most_inputs = max(len(each.sources) for each in self._experiments)
        core, _, _, options = self._experiments[0].problem
        self.crew = Crew(core.most_threads)
        self.derivative_noise = min(max(10 * options.rtol, 1e-9), 1e-4)
        """The relative size below which a feature of the Jacobian may be the solver's error."""

    def __len__(self) -> int:
        return len(self._experiments)

    def __getitem__(self, at: Any) -> Any:
        return self._experiments[at]

    def plain(self) -> tuple[Any, ...]:
        return [each.plain() for each in self], self.tensors, [each.plain() for each in self.rests]

    @classmethod
    def from_plain(cls, data: tuple[Any, ...]) -> Experiments:
        read, (experiments, tensors, rests) = Experiment.from_plain, data
        return cls(map(read, experiments), tensors, map(read, rests))

    def with_options(self, given: Mapping[str, Any]) -> Experiments:
        checked = check_options(self[0].problem.core, given)
        fields = {name: getattr(checked, name) for name in given}

        def changed(each: Experiment) -> Experiment:
            return each._replace(problem=each.problem.with_options(**fields))

        return Experiments(map(changed, self), self.tensors, map(changed, self.rests))

    def suits_adjoint(self, many: int) -> bool:
        return not self.tensors and self._most_inputs > many

    def predict(self, values: FloatArray) -> tuple[FloatArray, list[str]]:
        """Return the predictions and the solver's notes."""
        settled, predicted = self._settle(values, has_slopes=False), np.empty(self.size)

        def work(each: Experiment) -> tuple[str, ...]:
            problem = each.posed(values, settled).with_options(sensitivities=(), u0_sens=None)
            solved = _solve(each, problem, settled)
            predicted[each.places] = self.quantities(solved)[each.rows, each.columns]
            return solved.notes

        return predicted, self.notes(self.crew.map(work, self))

    def linearise(self, values: FloatArray) -> Predictions:
        settled = self._settle(values)
        solutions = self.crew.map(
            lambda each: _solve(each, each.posed(values, settled), settled), self
        )
        return self.read(solutions, len(values))

    def read(self, solutions: list[Solution], unknowns: int) -> Predictions:
        predicted, jacobian = np.empty(self.size), np.zeros((self.size, unknowns))
        for each, solved in zip(self._experiments, solutions, strict=True):
            predicted[each.places] = self.quantities(solved)[each.rows, each.columns]
            slopes = self.slopes(solved)[:, each.rows, each.columns]
            np.add.at(jacobian, (each.places, each.sources[:, None]), slopes)
        return Predictions(predicted, jacobian, solutions)

    def gradient(
        self, values: FloatArray, cotangent: Callable[[FloatArray], FloatArray]
    ) -> tuple[FloatArray, list[str]]:
        """Differentiate a sum over experiments by the unknowns, and give the solver's notes.

        `cotangent` gives its derivative by the predictions. The adjoint calls it after every few
        experiments, so the predictions of the later ones are NaN in all calls but the last.
        """
        if not self.suits_adjoint(_FEW_INPUTS):
            predicted, jacobian, solutions = self.linearise(values)
            return cotangent(predicted) @ jacobian, self.notes(each.notes for each in solutions)
        return self._adjoint_gradient(values, cotangent)

    def _adjoint_gradient(
        self, values: FloatArray, cotangent: Callable[[FloatArray], FloatArray]
    ) -> tuple[FloatArray, list[str]]:
        settled, predicted = self._settle(values), np.full(self.size, np.nan)
        gradient, notes = np.zeros(len(values)), []

        def forward(each: Experiment) -> tuple[Experiment, Pullback]:
            core, times, params, options = problem = each.posed(values, settled)
            tape = core.solver.pullback(np.asarray(times), params, options._replace(progress=poll))
            with _naming(each):
                solved = Solution(problem, tape.trajectory)
                predicted[each.places] = _checked(solved).y[each.rows, each.columns]
            return each, tape

        def backward(taped: tuple[Experiment, Pullback]) -> tuple[FloatArray, tuple[str, ...]]:
            each, tape = taped
            by_output = np.zeros(tape.trajectory.y.shape)
            np.add.at(by_output, (each.rows, each.columns), by_prediction[each.places])
            with _naming(each):
                if (by := tape.pull(by_output, by_u0=bool(each.start))).failure:
                    raise SolveError(by.failure.message, by.failure.t)
            own = np.zeros(len(values))
            np.add.at(own, each.sources, by.params[list(each.problem.options.sensitivities)])
            if each.start:
                own += (by.u0 * each.start.carried) @ settled[each.start.rest].slopes
            return own, tape.trajectory.notes + by.notes + each.doubts(settled)

        length = _TAPES_AT_ONCE * self.crew.size
        for first in range(0, len(self), length):
            tapes = self.crew.map(forward, self[first : first + length])
            by_prediction = cotangent(predicted)
            for own, its_notes in self.crew.map(backward, tapes):
                gradient += own
                notes.append(its_notes)
        return gradient, self.notes(notes)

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
        return np.concatenate([solved.sens, *parts], axis=1) if parts else solved.sens

    def notes(self, by_experiment: Iterable[Iterable[str]]) -> list[str]:
        """Give each of the solver's notes once, with its experiments unless that is all."""
        labels: dict[str, list[str]] = {}
        for each, notes in zip(self._experiments, by_experiment, strict=True):
            for note in notes:
                if not note.startswith(_NAN_OUTPUT):
                    labels.setdefault(note, []).append(each.label)
        found = []
        for note, (first, *rest) in list(labels.items())[:_MOST_NOTES]:
            others = f" and {len(rest)} more" if rest else ""
            found.append(note if len(rest) + 1 == len(self) else f"With {first}{others}: {note}")
        if len(labels) > _MOST_NOTES:
            found.append(f"The solver had {len(labels) - _MOST_NOTES} more notes.")
        return found

    def _settle(self, values: FloatArray, *, has_slopes: bool = True) -> list[_Settled]:
        settled: list[_Settled] = []
        for each in self.rests:
            problem = each.posed(values, settled)
            with _naming(each):
                rest, notes = refined(find_rest(problem.with_options(u0_sens=None), poll), poll)
            slopes, options = np.zeros((len(values), len(rest.u))), problem.options
            if has_slopes:
                start = None if options.u0_sens is None else options.u0_sens.T
                np.add.at(slopes, each.sources, derivatives(rest, options.sensitivities, start).T)
            doubts = (*each.doubts(settled), *(f"At the steady state, {note}." for note in notes))
            settled.append(_Settled(rest.u, slopes.T, rest.problem.end, doubts))
        return settled


def whole_curves(at_data: Solution) -> Solution:
    """Solve again, at times enough to plot; or return what there is."""
    again = solution.attempt(at_data._problem.at(at_data._problem.end))
    return at_data if again._result.failure else solution.finished(again)


def _solve(experiment: Experiment, problem: Problem, settled: Sequence[_Settled]) -> Solution:
    with _naming(experiment):
        solved = _checked(solution.attempt(problem, poll))
    solved.notes += experiment.doubts(settled)
    return solved


def _checked(solved: Solution) -> Solution:
    problem = solution.finished(solved)._problem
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
