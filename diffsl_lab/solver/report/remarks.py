"""Putting the notes of a solve into words."""

from __future__ import annotations

import math

import numpy as np

from diffsl_lab.solver.report.notes import UNRESOLVED
from diffsl_lab.solver.report.scene import Scene
from diffsl_lab.solver.report.sentences import say
from diffsl_lab.solver.report.tables import EVENT_FIELDS, OTHER_ENTRY, rows_of
from diffsl_lab.solver.results import Doubt
from diffsl_lab.solver.system import Flag

_MOST_NOTES_OF_A_KIND = 5


def put_notes_in_words(scene: Scene) -> tuple[str, ...]:
    noted, events = scene.run.notes, rows_of(scene.run.tables.events)
    directed = scene.system.flags("stop") & Flag.DIRECTED
    notes = _limited(
        [
            say("at_start", index=index, value="true" if directed[index] else "zero")
            for index in np.flatnonzero(noted.zero_at_start.numpy)
        ]
    )
    notes += _limited(
        [
            say("together", t=t, index=int(index), other=int(other))
            for t, index, other in events[events[:, OTHER_ENTRY] >= 0, :EVENT_FIELDS]
        ]
    )
    if not math.isnan(noted.carried_at):
        notes.append(say("carried_at", t=noted.carried_at, index=noted.carried))
    if not math.isnan(noted.blind_at):
        notes.append(Doubt(say("blind_at", t=noted.blind_at)))
    if not math.isnan(noted.nan_stop_at):
        notes.append(say("nan_stop_at", t=noted.nan_stop_at))
    if not math.isnan(t := float(noted.nan_out_at)):
        point = t, noted.nan_out_state.numpy, scene.params, int(noted.nan_out_mode)
        found = scene.system.explain_nonfinite("out", *point)
        notes.append(say("nan_out_at", t=t, where=f"\n{found}".rstrip() if found else ""))
    if not math.isnan(noted.lifted_at):
        name = scene.system.state_names[noted.lifted]
        notes.append(say("lifted_at", t=noted.lifted_at, names=f"`{name}`"))
    if 0.0 < noted.peak < UNRESOLVED and scene.run.request.rtol < 0.01:
        notes.append(say("unresolved"))
    if not math.isnan(noted.stiff_at):
        notes.append(say("stiff_at", t=noted.stiff_at, method=scene.method))
    return (*scene.schedule_notes, *notes)


def _limited(notes: list[str]) -> list[str]:
    extra = len(notes) - _MOST_NOTES_OF_A_KIND
    return [*notes[:_MOST_NOTES_OF_A_KIND], say("likewise", count=extra)] if extra > 0 else notes
