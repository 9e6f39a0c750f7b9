"""The data behind the tabs that follow the sliders: Solution, Sensitivities and Solver."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from diffsl_lab import inspection
from kernel_magics.session import Session

Data = dict[str, Any]

_INPUTS_A_PAGE = 8
_FIRST_SHOWN = 12
_LONGEST_AS_CURVES = 8
_MOST_RANKED = 64
_MOST_SENSITIVITIES = 50_000
"""States times inputs. Beyond either limit, only the inputs on the page are varied."""
_LEAST_PATIENCE = 15.0
"""Seconds. No cell runs while the kernel answers a slider, so a runaway solve is given up."""


class SolveViews:
    def __init__(self, session: Session, report_progress: Callable[[float], None]) -> None:
        self._session, self._report_progress = session, report_progress
        self._starting_values = session.values.copy()
        self._patience = max(_LEAST_PATIENCE, 10 * session.seconds)
        self._series = [] if session.missing else inspection.offered_series(session.model)
        self._outputs = [at for at, series in enumerate(self._series) if series.rows is not None]
        self._arranged: tuple[object, inspection.Arrangement] | None = None
        self.views: dict[str, Callable[..., Any]] = {
            "controls": self.controls,
            "solution": self.solution,
            "sensitivities": self.sensitivities,
            "solver": self.solver,
        }

    @cached_property
    def _names(self) -> list[str]:
        return self._session.model.param_names

    def change(
        self,
        inputs: dict[str, float] | None = None,
        reset: bool = False,
        end: float | None = None,
        **options: Any,
    ) -> None:
        """`inputs` maps positions in the parameter vector to values."""
        values = (self._starting_values if reset else self._session.values).copy()
        for position, value in (inputs or {}).items():
            values[int(position)] = value
        self._session.change(end, values, **options)

    def controls(self, search: str = "", page: int = 0) -> Data:
        session = self._session
        found = [at for at, name in enumerate(self._names) if search.lower() in name.lower()]
        inputs = [
            {
                "position": at,
                "name": self._names[at],
                "value": session.values[at],
                "start": self._starting_values[at],
            }
            for at in found[page * _INPUTS_A_PAGE :][:_INPUTS_A_PAGE]
        ]
        return {
            "inputs": inputs,
            "page": page,
            "pages": -(-len(found) // _INPUTS_A_PAGE),
            "searchable": len(self._names) > _INPUTS_A_PAGE,
            "t0": session.t0,
            "end": session.end,
            "rtol": float(session.options.get("rtol", inspection.DEFAULT_RTOL)),
            "method": session.options.get("method", "bdf"),
        }

    def offered(self) -> list[Data]:
        return [
            {"caption": series.caption, "size": series.size, "output": series.rows is not None}
            for series in self._series
        ]

    def solution(
        self,
        chosen: list[int] | None = None,
        maps: bool | None = None,
        log_time: bool | None = None,
        log_values: bool = False,
    ) -> Data:
        """Whatever is None is chosen here, and the reply says how."""
        run = self._solved()
        chosen = self._outputs[:_FIRST_SHOWN] if chosen is None else chosen
        series = [self._series[at] for at in chosen]
        if maps is None:
            maps = any(each.size > _LONGEST_AS_CURVES for each in series)
        key = (chosen, maps, log_values)
        if self._arranged is None or self._arranged[0] != key:
            self._arranged = key, inspection.Arrangement(series, maps, log_values)
        frame = self._frame(run, log_time)
        panels = self._arranged[1].chart(run.solution, frame["logStart"])
        return frame | {"panels": panels, "chosen": chosen, "maps": maps}

    def sensitivities(
        self, output: int | None, on_page: list[int], scaled: bool, log_time: bool | None
    ) -> Data:
        count, states = len(self._names), self._session.sizes["states"]
        affordable = max(1, _MOST_SENSITIVITIES // states)
        varied: Sequence[int] = range(count)
        if count > min(_MOST_RANKED, max(affordable, 4)):
            varied = on_page[: max(affordable, 4)]
        if not varied:
            raise ValueError(
                "No input is on show."
                if count
                else "The model has no inputs. Declare some, as in `in { k = 2 }`."
            )
        started = perf_counter()
        names = [self._names[at] for at in varied]
        run = self._session.solve_with(self._watch(), sensitivities=names)
        frame = self._frame(run, log_time) | {"seconds": perf_counter() - started}
        frame |= {"varied": len(varied), "inputs": count}
        if not len(run.solution.t):
            return frame | {"panels": [], "ranking": []}
        series = [self._series[at] for at in (self._outputs if output is None else [output])]
        return frame | inspection.sensitivity_chart(run.solution, series, scaled, frame["logStart"])

    def solver(self, log_time: bool | None) -> Data:
        run = self._solved()
        assert run.trace
        t, step, order, accepted = run.trace
        ends, sizes = t + np.copysign(step, self._session.end - self._session.t0), np.abs(step)
        taken = inspection.step_chart(
            ends[accepted], sizes[accepted], order[accepted].astype(float)
        )
        return self._frame(run, log_time) | {
            "taken": taken,
            "rejected": inspection.step_chart(t[~accepted], sizes[~accepted]),
            "stats": run.solution.stats._asdict(),
            "eventCount": len(run.solution.events),
        }

    def build(self) -> Data:
        build = self._session.model.build
        return {"compiled": build.compiled, "reused": build.reused, "seconds": build.seconds}

    def _solved(self) -> inspection.Run:
        return self._session.solve(self._watch())

    def _watch(self) -> Callable[[float], None]:
        deadline = perf_counter() + self._patience

        def progress(done: float) -> None:
            if perf_counter() > deadline:
                raise KeyboardInterrupt
            self._report_progress(done)

        return progress

    def _frame(self, run: inspection.Run, log_time: bool | None) -> Data:
        session, solution = self._session, run.solution
        gave_up = (
            f"The solve was cut short, as the workbench waits at most {self._patience:.0f} s. "
            "`solve` from Python has no such limit."
        )
        return {
            "span": (session.t0, session.end),
            "reached": solution.t[-1] if len(solution.t) else session.t0,
            "logStart": inspection.time_axis(solution, log_time),
            "events": inspection.event_marks(solution),
            "failure": gave_up if run.interrupted else run.failure,
            "notes": solution.notes,
            "timeNote": session.time_note,
            "atStart": np.array_equal(session.values, self._starting_values),
            "steps": solution.stats.steps,
            "seconds": session.seconds,
        }
