"""Writing a schedule's actions where native code reads them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.native import Address, Binding, Compiled, Floats, build
from diffsl_lab.solver.actions import ROUNDING, Actions, ActionSource, BadAction
from diffsl_lab.solver.events.agenda import IS_LAST, KIND, REFUSED, TARGET, TIME
from diffsl_lab.solver.host.program import Program
from diffsl_lab.solver.report.scene import Scene
from diffsl_lab.solver.settings import MASS, SENS, TAPE, WATCH


class AgendaWriter:
    """Serves one workspace."""

    def __init__(self, scene: Scene, program: Program) -> None:
        self._scene, self._agenda = scene, scene.run.agenda
        self._settings = tuple((each, program.settings[each]) for each in (MASS, SENS, TAPE, WATCH))
        self.actions: Actions | None = None
        self.has_schedule = False

    def write(self, schedule: ActionSource | None) -> None:
        """Set the actions for the inputs and sensitivities that the request already holds."""
        scene, agenda = self._scene, self._agenda
        self.has_schedule = schedule is not None
        if schedule is None:
            self._clear()
            return
        params, varied = scene.run.request.params.numpy, scene.run.request.varied.numpy.tolist()
        try:
            actions = schedule.actions(params, range(len(params)) if scene.has_tape else varied)
        except BadAction as error:
            self._clear()
            scene.refusal, agenda.count = str(error), REFUSED
            return
        if actions is not self.actions:
            _connector(self._settings).raw(scene.run.address)
            rows = action_rows(actions, self._directions(actions))
            agenda.rows, agenda.count, agenda.width = Floats(rows.ravel()), *rows.shape
            self.actions, scene.schedule_notes = actions, actions.notes
            agenda.has_notes = bool(actions.notes)

    def _clear(self) -> None:
        self.actions, self._scene.schedule_notes = None, ()
        self._agenda.count, self._agenda.has_notes = 0, False

    def _directions(self, actions: Actions) -> FloatArray:
        """Return each column's direction in the inputs that the actions depend on."""
        request = self._scene.run.request
        if self._scene.has_tape:
            return request.blend.numpy[None, actions.inputs]
        return np.asarray(request.varied.numpy[:, None] == actions.inputs, float)


def action_rows(actions: Actions, directions: FloatArray) -> FloatArray:
    """Lay actions out as `agenda.py` says, given `directions[column, input]` for those inputs."""
    t, slopes, columns = actions.t, actions.slopes, 1 + len(directions)
    rows = np.ones((len(t), TIME + 2 * columns))
    rows[:, KIND], rows[:, TARGET] = actions.kind, actions.target
    numbers = rows[:, TIME:].reshape(len(t), 2, columns)
    numbers[:, 0, 0], numbers[:, 1, 0], numbers[..., 1:] = t, actions.value, slopes @ directions.T
    moves_apart = (slopes[1:, 0] != slopes[:-1, 0]).any(axis=1)
    rows[:-1, IS_LAST] = moves_apart | (t[1:] - t[:-1] > ROUNDING * np.abs(t[1:]))
    return rows


@functools.cache
def _connector(settings: tuple[tuple[Binding[Any], Any], ...]) -> Compiled[[Address], None]:
    from diffsl_lab.solver.events import schedule

    return build(schedule.connect, dict(settings))
