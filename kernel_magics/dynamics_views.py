"""The data behind the Dynamics tab."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, Any

from kernel_magics.session import ReportProgress, Session

if TYPE_CHECKING:
    from diffsl_lab.inspection.dynamics import Dynamics

Data = dict[str, Any]

_PATIENCE = 10.0
"""Seconds. No cell runs meanwhile, so a diagram that takes longer is shown as far as it got."""
_BETWEEN_REPORTS = 0.2


class DynamicsViews:
    """A view that cannot be drawn answers with a `reason`, since the other may still be."""

    def __init__(self, session: Session, report_progress: ReportProgress) -> None:
        self._session, self._report_progress = session, report_progress
        self._starting_values = session.values.copy()
        self.views: dict[str, Callable[..., Any]] = {
            "dynamics": self.choices,
            "portrait": self.portrait,
            "trajectory": self.trajectory,
            "diagram": self.diagram,
        }

    def choices(self) -> Data:
        try:
            offered = self._dynamics().choices()
        except ValueError as error:
            return {"reason": str(error)}
        return offered | {"starts": self._starting_values[: len(offered["inputs"])].tolist()}

    def portrait(self, names: list[str], limits: Any = None, may_grow: bool = True) -> Data:
        try:
            return self._dynamics().portrait(names, limits, may_grow)
        except ValueError as error:
            values = self._session.values[: len(self.choices()["inputs"])]
            return {"reason": str(error), "values": values.tolist()}

    def trajectory(
        self, names: list[str], start: list[float], limits: Any, duration: float
    ) -> Data:
        return self._dynamics().trajectory(names, start, limits, duration)

    def diagram(self, position: int, name: str, span: list[float]) -> Data:
        deadline, reported = perf_counter() + _PATIENCE, perf_counter()

        def watch(done: float) -> None:
            nonlocal reported
            if (now := perf_counter()) > deadline:
                raise KeyboardInterrupt
            if now > reported + _BETWEEN_REPORTS:
                reported = now
                self._report_progress(min(max(done, 0), 1))

        try:
            shown = self._dynamics().diagram(position, name, span, watch)
        except ValueError as error:
            return {"reason": str(error)}
        except KeyboardInterrupt:
            if perf_counter() <= deadline:  # The user's own.
                raise
            return {"reason": "No equilibrium was found in time. `branch` has no such limit."}
        if perf_counter() > deadline:
            shown["notes"] = [f"this is all that {_PATIENCE:.0f} s allowed: `branch` has no limit"]
        return shown

    def _dynamics(self) -> Dynamics:
        from diffsl_lab.inspection.dynamics import Dynamics

        session = self._session
        return Dynamics(session.model, session.values, session.options)
