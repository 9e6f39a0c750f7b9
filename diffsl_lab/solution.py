"""A solution, and the solves that give one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from diffsl_lab import arguments, migrations
from diffsl_lab.analysis import pybamm
from diffsl_lab.arrays import FloatArray
from diffsl_lab.entries import entry_headers
from diffsl_lab.errors import SolveError
from diffsl_lab.progress import Progress
from diffsl_lab.readout import Readout
from diffsl_lab.request import Problem
from diffsl_lab.request.options import Ending, options_from_plain, plain_options
from diffsl_lab.solver.results import Doubt, Event, Failure, Loss, Stats, Trajectory
from diffsl_lab.stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from diffsl_lab.plots.solutions import Marks
    from diffsl_lab.request.doses import Doses

_PLAIN_FIELDS = "t y states modes sens state_sens stopped interrupted is_pending".split()


class Solution(Stored):
    """What `Model.solve` returns.

    Attributes
    ----------
    t
        The times. Given only a final time, these are the solver's steps, both sides of each event,
        and enough points between to plot smoothly.
    y
        The outputs, as `y[output, time]`.
    sens
        `sens[parameter, output, time]`, in the order of `sens_names`; None unless asked for.
    events
        Each has `.t`, `.index` and, with sensitivities, `.dt_dp`.
    notes
        Things about the solve that are easy to miss, such as an event that did not fire.
    stats
        `.steps`, `.rejected`, `.rhs_calls`, `.jacobians` and `.factorizations`; and `.methods`, the
        steps that each method took.
    """

    def __init__(self, problem: Problem, result: Trajectory) -> None:
        self._problem, self._result = problem, result
        self.t: FloatArray = result.t
        self.y: FloatArray = result.y
        self.notes: tuple[str, ...] = result.notes

    @cached_property
    def events(self) -> tuple[Event, ...]:
        return self._result.events

    @cached_property
    def sens(self) -> FloatArray | None:
        return self._result.sens

    @cached_property
    def stats(self) -> Stats:
        return self._result.stats

    def _plain(self) -> dict[str, Any]:
        result = self._result
        return {
            "model": self._problem.core,
            "times": self._problem.times,
            "params": self._problem.params,
            "options": plain_options(self._problem.options),
            **{name: getattr(result, name) for name in _PLAIN_FIELDS},
            "events": [(event.t, event.index, event.dt_dp) for event in result.events],
            "notes": [(str(note), isinstance(note, Doubt)) for note in result.notes],
            "stats": result.stats._asdict(),
            "has_slid": result.has_slid,
            "methods": dict(result.stats.methods),
            "failure": result.failure and tuple(result.failure),
        }

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        options = options_from_plain(data["model"], data["options"])
        result = Trajectory(
            **{name: data[name] for name in _PLAIN_FIELDS},
            events=tuple(Event(*fields) for fields in data["events"]),
            notes=tuple(Doubt(note) if is_doubt else note for note, is_doubt in data["notes"]),
            stats=Stats(**data["stats"]),
            has_slid=data.get("has_slid", False),
            failure=data["failure"] and Failure(*data["failure"]),
        )
        result.stats.methods = data.get("methods", {})
        return cls(Problem(data["model"], data["times"], data["params"], options), result)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self._from_plain(migrations.solution(state))))

    @property
    def output_names(self) -> list[str]:
        """The name of each row of `y`."""
        return list(self._problem.core.outputs.names)

    @property
    def sens_names(self) -> list[str]:
        """The name of each parameter in `sens`."""
        return [self._problem.core.inputs.names[at] for at in self._problem.options.sensitivities]

    def __getitem__(self, name: str) -> FloatArray:
        """Return any tensor, label, output or state over time, which is the last axis.

        `sol["N"]` is the mode: the entry of `stop` that fired last. Where the solution slides along
        a jump, whatever reads that jump is the blend of its two sides.
        """
        if isinstance(name, str) and name not in self._problem.core.checked.symbols:
            if name == "t":
                return self.t.copy()
            if name == "N":
                return self._result.modes.astype(np.int64)
        return self._readout.values(name)

    def __call__(self, t: ArrayLike) -> FloatArray:
        """Return the outputs at any times within the solve, from the solver's own interpolant.

        Nothing is stored for this: each call takes the same steps again, so pass many at once.
        """
        times = arguments.reals(t, "t")
        return self._readout.outputs_at(times.ravel()).reshape(len(self.y), *times.shape)

    def sensitivity(self, output: str, input: str) -> FloatArray:
        """Return the derivative of any tensor, label or output by an input, over time.

        The axes of a vector input come first, then those of the output.
        """
        curves = np.array([self._readout.derivative(output, row) for row in self._sens_rows(input)])
        return curves.reshape(self._problem.core.inputs.positions(input).shape + curves.shape[1:])

    def plot(
        self,
        names: str | Iterable[str] | None = None,
        *,
        x: str | None = None,
        ax: Axes | Figure | None = None,
        logx: bool | None = None,
        logy: bool = False,
    ) -> Axes:
        """Plot the outputs, or any tensors or labels, and return the first axes.

        Curves of very different sizes get panels of their own, and a long vector becomes a heat
        map. `ax` may be axes that are to hold everything, or an empty figure for the panels. Time
        is logarithmic where that shows more, unless `logx` says. `x` names what to plot against, in
        place of time.
        """
        from diffsl_lab.plots.series import select_series
        from diffsl_lab.plots.solutions import plot_against, plot_solution

        core = self._problem.core
        series, marks = select_series(core, names), self._marks()
        if x is None or x == "t":
            return plot_solution(self, series, marks, ax, logx, logy)
        return plot_against(self, series, select_series(core, x), marks, ax, logx, logy)

    def plot_sensitivities(
        self,
        outputs: str | Iterable[str] | None = None,
        inputs: str | Iterable[str] | None = None,
        *,
        scaled: bool = True,
        logx: bool | None = None,
    ) -> Axes:
        """Plot p·∂y/∂p, or ∂y/∂p if not `scaled`, beside a ranking of the inputs.

        Of many outputs and inputs, those that matter most are drawn. Returns the first axes.
        """
        from diffsl_lab.plots.series import select_series
        from diffsl_lab.plots.solutions import plot_sensitivities

        rows = self._sens_rows(inputs)
        return plot_sensitivities(
            self,
            select_series(self._problem.core, outputs),
            rows,
            self._marks(),
            chose_outputs=outputs is not None,
            chose_inputs=inputs is not None,
            scaled=scaled,
            logx=logx,
        )

    def _marks(self) -> Marks:
        from diffsl_lab.plots.solutions import Marks

        result = self._result
        return Marks(
            events=[event.t for event in self.events],
            failed_at=result.failure.t if result.failure else None,
            stopped=result.stopped,
            interrupted=result.interrupted,
            doses=self._doses_given(),
        )

    @property
    def _sens_values(self) -> FloatArray:
        """The value of each of `sens_names`."""
        return self._problem.params[list(self._problem.options.sensitivities)]

    def to_dataframe(self, names: str | Iterable[str] | None = None) -> DataFrame:
        """Return a pandas table of the outputs, or of any names, indexed by the time `t`."""
        import pandas as pd

        headers, values = self._columns(names)
        return pd.DataFrame(values.T, pd.Index(self.t, name="t"), headers, copy=True)

    def _columns(
        self, names: str | Iterable[str] | None, by: str | None = None
    ) -> tuple[list[str], FloatArray]:
        """Return a header and a row for each entry of `names`, or of their derivatives `by`."""
        if names is None:
            values = self.y if by is None else self.sensitivity("out", by)
            return self.output_names, values.reshape(self.y.shape)
        headers, rows = list[str](), [np.empty((0, len(self.t)))]
        for name in [names] if isinstance(names, str) else names:
            values = self[name] if by is None else self.sensitivity(name, by)
            headers += entry_headers(name, values.shape[:-1])
            rows.append(values.reshape(math.prod(values.shape[:-1]), len(self.t)))
        return headers, np.vstack(rows)

    def __repr__(self) -> str:
        span = f", t from {self.t[0]:g} to {self.t[-1]:g}" if len(self.t) else ""
        events = f", events: {len(self.events)}" if self.events else ""
        shape = f"{len(self.y)} x {len(self.t)}"
        head = f"<Solution: y is {shape}{span}, steps: {self.stats.steps}{events}>"
        return "\n".join([head, *(f"note: {note}" for note in self.notes)])

    @property
    def _readout(self) -> Readout:
        return Readout(self._problem, self._result)

    def _sens_rows(self, inputs: str | Iterable[str] | None) -> list[int]:
        """Return where some inputs, or all, stand in `sens`."""
        if self.sens is None:
            if not self._problem.core.inputs.count:
                raise ValueError("there are no sensitivities: the model has no inputs")
            raise ValueError("there are no sensitivities: solve with `sensitivities=True`")
        rows = {at: row for row, at in enumerate(self._problem.options.sensitivities)}
        wanted = list(rows) if inputs is None else self._problem.core.inputs.select(inputs)
        if not wanted:
            raise ValueError("the list of inputs is empty")
        if missing := [self._problem.core.inputs.names[at] for at in wanted if at not in rows]:
            raise ValueError(f"{missing[0]!r} was not among the `sensitivities` of this solve")
        return [rows[at] for at in wanted]

    def _ending(self) -> Ending:
        result, options = self._result, self._problem.options
        if not len(self.t) or result.states is None:
            raise ValueError("start has no state to go on from: it ended before its first time")
        pending: tuple[int, ...] = ()
        if result.is_pending and self.events:
            pending = tuple(event.index for event in self.events if event.t == self.events[-1].t)
        elif result.is_pending:
            pending = options.pending or ()
        stops = self._problem.core.compiled.size("stop")
        state, mode = result.states[:, -1].copy(), int(result.modes[-1])
        names = self._problem.core.states.names
        return Ending(self.t.item(-1), state, mode, pending, stops, names, self._last_doses(state))

    def _last_doses(self, state: FloatArray) -> Doses | None:
        """Return the boluses that ended the solve, by setting off an entry of `stop`."""
        schedule, end = self._readout.schedule, self.t.item(-1)
        if not self._result.stopped or schedule is None:
            return None
        due, added = schedule.boluses_at(self._problem.params, end)
        if not added.any():
            return None
        before = attempt(self._problem.at([end]))._result.states  # A final time takes no dose.
        assert before is not None
        return due if (state - before[:, -1]) @ added > 0.5 * (added @ added) else None

    def _doses_given(self) -> list[tuple[float, float]]:
        """Return the time and the duration of each dose within the solution."""
        schedule = self._readout.schedule
        if schedule is None or not len(self.t):
            return []
        return [dose for dose in schedule.spans(self._problem.params) if dose[0] < self.t[-1]]


def attempt(problem: Problem, progress: Callable[[float], None] | None = None) -> Solution:
    """Solve as far as that goes. `progress` may raise `KeyboardInterrupt` to give up."""
    core, times, params, options = problem
    result = core.solver.solve(times, params, options, progress)
    if options.pending:  # The earlier solution has those events already.
        fresh = (e for e in result.events if not (e.t == options.t0 and e.index in options.pending))
        result = result._replace(events=tuple(fresh))
    if core.is_experiment:
        restarts = [pybamm.repeat_note(event.t) for event in result.events if event.index == 0]
        result = result._replace(notes=(*result.notes, *restarts[:1]))
    return Solution(problem, result)


def solve(problem: Problem) -> Solution:
    """Solve to the end, or raise."""
    progress = Progress("solving")
    try:
        return finished(attempt(problem, progress))
    finally:
        progress.close()


def gradient(problem: Problem, loss: Loss) -> tuple[float, FloatArray, list[str]]:
    """Return a loss, its gradient, and the solver's notes."""
    if problem.options.sensitivities:
        problem = problem.with_options(sensitivities=())
    core, times, params, options = problem
    progress = Progress("differentiating")
    try:
        result = core.solver.gradient(np.atleast_1d(times), loss, params, options, progress)
    finally:
        progress.close()
    finished(Solution(problem, result.trajectory))
    return result.value, result.grad, list(result.trajectory.notes)


def finished(solution: Solution) -> Solution:
    """Return a solution, or raise if it failed or was interrupted."""
    result = solution._result
    if result.failure:
        raise SolveError(result.failure.message, result.failure.t, solution)
    if result.interrupted:
        interrupt = KeyboardInterrupt("the solution so far is this exception's `solution`")
        interrupt.solution = solution  # type: ignore[attr-defined]
        raise interrupt
    return solution
