"""A solve as it stands, with what it takes to describe it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.report.tables import ENTRY, ROW_FIELDS, rows_of
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.system import System


class RowLayout(NamedTuple):
    """Where things are in the transposed table of output."""

    y: slice
    states: slice | None
    block: int
    """How many rows those take together, as does each sensitivity after them."""


class Scene:
    """What never changes is read once here: a field of a record is slow to read from Python.

    The run must have been laid out under CPython, so that its arrays know their lengths.
    """

    def __init__(self, system: System, run: Run, method: Method, has_tape: bool) -> None:
        self.system, self.run, self.method, self.has_tape = system, run, method.name, has_tape
        self.members = method.members or (method.name,)
        own: Any = run.stepper.own
        self.member_steps = own.steps.numpy if len(self.members) > 1 else np.zeros(0, int)
        self.events, sizes = run.tables.events, run.sizes
        self.event_width = self.events.width
        self.params = run.model.params.numpy[: sizes.params]
        """The inputs in force."""
        self.n, self.has_stops, self.has_surfaces = sizes.n, sizes.stops > 0, sizes.surfaces > 0
        outputs, block = sizes.outputs, sizes.block
        self.row_layout = RowLayout(
            y=slice(ROW_FIELDS, ROW_FIELDS + (outputs or block)),
            states=slice(ROW_FIELDS + outputs, ROW_FIELDS + block) if block > outputs else None,
            block=block,
        )
        self.schedule_notes: tuple[str, ...] = ()
        self.refusal = ""
        """Why the schedule makes no sense with these inputs."""

    def last_event(self) -> int:
        return int(rows_of(self.events)[-1, ENTRY])
