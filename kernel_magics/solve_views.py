"""The data behind the tabs that follow the sliders: Solution, Sensitivities and Solver.

Whatever a reply thins, caps or leaves out, it tells in the sentences under `omitted`. On a saved
page, `page/views.js` gives these replies: change the two together.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from diffsl_lab import inspection
from kernel_magics.session import ReportProgress, Session

Data = dict[str, Any]

_INPUTS_A_PAGE = 8
_EVENTS_A_PAGE = 5
_FIRST_SHOWN = 12
_MOST_VARIED = 64
_MOST_SENSITIVITIES = 50_000
"""States times inputs. Beyond either limit, only the inputs on the page are varied."""
_LEAST_PATIENCE = 15.0
"""Seconds. No cell runs while the kernel answers a slider, so a runaway solve is given up."""


class SolveViews:
    def __init__(self, session: Session, report_progress: ReportProgress) -> None:
        self._session, self._report_progress = session, report_progress
        self._starting_values = session.values.copy()
        self._patience = max(_LEAST_PATIENCE, 10 * session.seconds)
        offered = ([], []) if session.missing else inspection.offered_series(session.model)
        self._series, self._unoffered = offered
        self._outputs = [at for at, series in enumerate(self._series) if series.rows is not None]
        self._arranged: tuple[object, inspection.Arrangement] | None = None
        self.views: dict[str, Callable[..., Any]] = {
            "controls": self.controls,
            "solution": self.solution,
            "csv": self.csv,
            "sensitivities": self.sensitivities,
            "solver": self.solver,
            "events": self.events,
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
            "rtol": float(session.options.get("rtol", inspection.DEFAULTS.rtol)),
            "method": session.options.get("method", inspection.DEFAULTS.method),
            "methods": inspection.METHODS,
        }

    def opening(self) -> Data:
        """Return what the front end needs to draw the workbench before it has asked anything."""
        session = self._session
        series = [
            {"caption": series.caption, "size": series.size, "output": series.rows is not None}
            for series in self._series
        ]
        return {
            "name": session.name,
            "summary": session.summary,
            "solvable": not session.missing,
            "series": series,
            "unoffered": self._unoffered,
            "controls": None if session.missing else self.controls(),
            "solution": None if session.missing else self.solution(),
        }

    def solution(
        self,
        chosen: list[int] | None = None,
        maps: bool | None = None,
        log_time: bool | None = None,
        log_values: bool = False,
        phase: list[str] | None = None,
        at_start: bool = False,
    ) -> Data:
        """Of the first three, whatever is None is chosen here, and the reply says how.

        `phase` asks for a phase plane, and may hold the labels of its axes. `at_start` asks for the
        solution with the starting inputs, and the present settings otherwise.
        """
        session = self._session
        if at_start:
            run = session.solve_with(self._report_progress, self._patience, self._starting_values)
        else:
            run = self._solved()
        chosen = self._outputs[:_FIRST_SHOWN] if chosen is None else chosen
        series = [self._series[at] for at in chosen]
        if maps is None:
            maps = any(each.size > inspection.MOST_CURVES for each in series)
        key = (chosen, maps, log_values)
        if self._arranged is None or self._arranged[0] != key:
            self._arranged = key, inspection.Arrangement(series, maps, log_values)
        frame = self._frame(run, log_time)
        if phase is None:
            chart = self._arranged[1].chart(run.solution, frame["logStart"])
        else:
            chart = self._arranged[1].phase(run.solution, phase)
        return _joined(frame, chart, {"chosen": chosen, "maps": maps, "omitted": session.gaps()})

    def csv(self) -> Data:
        header = inspection.csv_header(self._session.model)
        return {"text": header + inspection.csv_rows(self._solved().solution)}

    def most_varied(self) -> int:
        """Return by how many inputs the Sensitivities tab differentiates."""
        count, states = len(self._names), self._session.sizes["states"]
        affordable = max(_MOST_SENSITIVITIES // states, 4)
        return count if count <= min(_MOST_VARIED, affordable) else min(affordable, _INPUTS_A_PAGE)

    def sensitivities(
        self, output: int | None, on_page: list[int], scaled: bool, log_time: bool | None
    ) -> Data:
        count, most = len(self._names), self.most_varied()
        varied: Sequence[int] = range(count) if most == count else on_page[:most]
        if not varied:
            raise ValueError(
                "No input is on show."
                if count
                else "The model has no inputs. Declare some, as in `in { k = 2 }`."
            )
        started = perf_counter()
        names = [self._names[at] for at in varied]
        run = self._session.solve_with(self._report_progress, self._patience, sensitivities=names)
        frame: Data = self._frame(run, log_time) | {"seconds": perf_counter() - started}
        frame["omitted"] += self._session.gaps(len(varied))
        if len(varied) < count:
            frame["omitted"].append(
                f"Only {len(varied)} of the {count:,} inputs are varied, from the sliders on show."
            )
        if not len(run.solution.t):
            return frame | {"panels": [], "ranking": []}
        series = [self._series[at] for at in (self._outputs if output is None else [output])]
        chart = inspection.sensitivity_chart(run.solution, series, scaled, frame["logStart"])
        return _joined(frame, chart)

    def solver(self, log_time: bool | None) -> Data:
        run = self._solved()
        frame = self._frame(run, log_time) | {"stats": run.solution.stats._asdict()}
        return _joined(frame, inspection.step_chart(run.solution))

    def events(self, page: int) -> Data:
        events = self._solved().solution.events
        pages = -(-len(events) // _EVENTS_A_PAGE)
        page = max(0, min(page, pages - 1))
        shown = events[page * _EVENTS_A_PAGE : (page + 1) * _EVENTS_A_PAGE]
        rows = [{"t": event.t, "index": event.index} for event in shown]
        return {"rows": rows, "count": len(events), "page": page, "pages": pages}

    def _solved(self) -> inspection.ShownRun:
        return self._session.solve(self._report_progress, self._patience)

    def _frame(self, run: inspection.ShownRun, log_time: bool | None) -> Data:
        """Return what every chart against time needs besides its curves."""
        session, solution = self._session, run.solution
        log_start = inspection.time_axis(solution, log_time)
        return inspection.event_marks(solution, log_start) | {
            "span": (session.t0, session.end),
            "reached": solution.t[-1] if len(solution.t) else session.t0,
            "logStart": log_start,
            "failure": run.failure,
            "notes": solution.notes,
            "timeNote": session.time_note,
            "atStart": np.array_equal(session.values, self._starting_values),
            "settings": [session.end, *map(session.options.get, ("rtol", "method"))],
            "steps": solution.stats.steps,
            "seconds": session.seconds,
        }


def _joined(*parts: Data) -> Data:
    """Merge the parts of a reply, and keep what each has `omitted`."""
    omitted = dict.fromkeys(sentence for part in parts for sentence in part["omitted"])
    return {key: value for part in parts for key, value in part.items()} | {"omitted": [*omitted]}
