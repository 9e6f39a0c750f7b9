"""Choose an end time for a cell that gives none."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from diffsl_lab.model import Model
from diffsl_lab.request import check_options, pose
from diffsl_lab.solution import Solution, attempt

_USUAL_SPAN = 10.0
_PROBE = {"rtol": 1e-4, "max_steps": 400}
_PROBE_SPAN = 1e9
_MOST_STATES_TO_PROBE = 5000
_EVENTS_TO_SHOW = 5
_AFTER_LAST_ACTION = 1.2
_SETTLED = 0.01
"""An output has settled once it stays within this share of its range from its last value."""


def choose_end_time(model: Model, params: Any = None, **options: Any) -> tuple[float, str]:
    """Return an end time that shows what the model does, and the reason, from a rough solve."""
    t0 = check_options(model._core, options).t0
    if model._core.states.count <= _MOST_STATES_TO_PROBE:
        rough: dict[str, Any] = (
            options | _PROBE | {"method": "bdf", "sensitivities": False, "max_step": None}
        )
        probe = attempt(pose(model._core, t0 + _PROBE_SPAN, params, rough))
        if probe._result.interrupted:
            raise KeyboardInterrupt
        span, reason = _telling_span(probe, t0)
        if (last := _last_action(probe) - t0) > span:
            span, reason = _AFTER_LAST_ACTION * last, "it covers the doses and changes"
        if span > 0:
            return t0 + _round_up(span), reason
    return t0 + _USUAL_SPAN, ""


def _last_action(probe: Solution) -> float:
    """Return the time of the last dose or change, unless the model stops by itself."""
    schedule = probe._problem.options.schedule
    if schedule is None or probe._result.stopped or not len(probe.t):
        return -math.inf
    return float(schedule.actions(probe._problem.params, ()).t.max(initial=-math.inf))


def _telling_span(probe: Solution, t0: float) -> tuple[float, str]:
    """Return a span that tells what the probe did, and why; or 0 if it suggests none."""
    t, y = probe.t - t0, probe.y
    if len(t) < 3 or not np.isfinite(y).all():
        return 0.0, ""
    if probe._result.stopped:
        return t[-1], "the model stops by then"
    if len(probe.events) >= _EVENTS_TO_SHOW:
        return probe.events[_EVENTS_TO_SHOW - 1].t - t0, "it covers the first few events"
    noise = 10 * _PROBE["rtol"] * np.abs(y).max(axis=1)
    allowed = np.maximum(_SETTLED * np.ptp(y, axis=1), noise)
    moving = np.flatnonzero((np.abs(y - y[:, -1:]) > allowed[:, None]).any(axis=0))
    if not len(moving):
        return 0.0, ""
    if t[moving[-1]] < t[-1] / 3:
        return t[moving[-1] + 1], "the outputs have settled by then"
    # It is still moving, without growing: most likely an oscillation.
    early, late = (np.abs(half).max(axis=1) for half in np.array_split(y, 2, axis=1))
    if probe.stats.steps >= _PROBE["max_steps"] and (late <= 2 * early).all():
        return t[-1] / 2, "it takes a few hundred steps"
    return 0.0, ""


def _round_up(span: float) -> float:
    power = math.floor(math.log10(span))
    rounded = (float(f"{leading}e{power}") for leading in (1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15))
    return next(each for each in rounded if each >= span)
