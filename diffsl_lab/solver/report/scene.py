"""A solve as it stands, with what it takes to describe it."""

from __future__ import annotations

from typing import Any

import numpy as np

from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.report.tables import ROW_FIELDS, rows_of
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.system import System


class Scene:
    """The run must have been laid out under CPython, so that its arrays know their lengths."""

    def __init__(self, system: System, run: Run, method: Method, has_tape: bool) -> None:
        self.system, self.run, self.method, self.has_tape = system, run, method.name, has_tape
        self.members = method.members or (method.name,)
        own: Any = run.stepper.own
        self.own = own
        """The method's memory."""
        self.member_steps = own.steps.numpy if len(self.members) > 1 else np.zeros(0, int)
        self.events, sizes = run.tables.events, run.sizes
        self.event_width = self.events.width
        self.params = run.model.params.numpy[: sizes.params]
        """The inputs in force."""
        self.n, self.n_out, self.block = sizes.n, sizes.outputs, sizes.block
        self.columns, self.has_stops = sizes.columns, sizes.stops > 0
        self.has_surfaces = sizes.surfaces > 0
        self.y_rows = slice(ROW_FIELDS, ROW_FIELDS + (self.n_out or self.block))
        states = slice(ROW_FIELDS + self.n_out, ROW_FIELDS + self.block)
        self.row_layout = self.y_rows, states if self.block > self.n_out else None, self.block
        """Which rows of the results are the outputs, which the states, and how many are both."""
        self.schedule_notes: tuple[str, ...] = ()
        self.refusal = ""
        """Why the schedule makes no sense with these inputs."""

    def last_event(self) -> int:
        return int(rows_of(self.events)[-1, 1])
