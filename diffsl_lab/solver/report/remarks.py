"""Putting the notes of a solve into words."""

from __future__ import annotations

import math

import numpy as np

from diffsl_lab.solver.report.notes import UNRESOLVED
from diffsl_lab.solver.report.scene import Scene
from diffsl_lab.solver.report.tables import EVENT_FIELDS, rows_of
from diffsl_lab.solver.results import Doubt
from diffsl_lab.solver.system import Flag

_MOST_NOTES_OF_A_KIND = 5


def put_notes_in_words(scene: Scene) -> tuple[str, ...]:
    noted, events = scene.run.notes, rows_of(scene.run.tables.events)
    directed = scene.system.flags("stop") & Flag.DIRECTED
    notes = _limited(
        [
            f"stop[{index}] is {'true' if directed[index] else 'zero'} at the start, so it does "
            "not fire there. Put what should happen at the start into the initial values."
            for index in np.flatnonzero(noted.zero_at_start.numpy)
        ]
    )
    notes += _limited(
        [
            f"stop[{index:.0f}] and stop[{other:.0f}] both reach zero at t = {t:.9g}. "
            f"That is one event, with index {index:.0f}."
            for t, index, other in events[events[:, 2] >= 0, :EVENT_FIELDS]
        ]
    )
    if not math.isnan(noted.carried_at):
        notes.append(
            f"A reset carries stop[{noted.carried}] across zero, first at "
            f"t = {noted.carried_at:.9g}. That is no event. To make it one, write the entry as a "
            "comparison."
        )
    if not math.isnan(noted.blind_at):
        doubt = Doubt(
            f"At t = {noted.blind_at:.9g} a condition jumps across zero or only grazes it, so that "
            "time has no derivative. It is treated as fixed, which is wrong if an input moves it."
        )
        notes.append(doubt)
    if not math.isnan(noted.nan_stop_at):
        notes.append(
            f"An entry of `stop` is NaN at t = {noted.nan_stop_at:.6g}. It cannot fire while it is."
        )
    if not math.isnan(noted.nan_out_at):
        point = (
            float(noted.nan_out_at),
            noted.nan_out_state.numpy,
            scene.params,
            int(noted.nan_out_mode),
        )
        where = scene.system.explain_nonfinite("out", *point) or ""
        notes.append(f"An output is NaN, first at t = {noted.nan_out_at:.6g}.\n{where}".rstrip())
    if not math.isnan(noted.lifted_at):
        notes.append(
            f"`{scene.system.state_names[noted.lifted]}` strayed below zero although its rate at "
            "zero was not negative, and was put back to zero, first at "
            f"t = {noted.lifted_at:.6g}. If values as small as `atol` matter to the model, "
            "lower it."
        )
    if 0.0 < noted.peak < UNRESOLVED and scene.run.request.rtol < 0.01:
        notes.append(
            "All states stay within about ten times `atol` of zero, so they may have no correct "
            "digits. Pass an `atol` well below the size of the states."
        )
    if not math.isnan(noted.stiff_at):
        notes.append(
            f"The model is stiff from about t = {noted.stiff_at:.3g}: stability, not accuracy, "
            f'limits the steps of {scene.method}. method="bdf" is likely to be faster.'
        )
    return (*scene.schedule_notes, *notes)


def _limited(notes: list[str]) -> list[str]:
    extra = len(notes) - _MOST_NOTES_OF_A_KIND
    return [*notes[:_MOST_NOTES_OF_A_KIND], f"Likewise {extra} more."] if extra > 0 else notes
