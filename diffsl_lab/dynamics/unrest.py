"""Why a model does not come to rest, read from a stretch of its motion."""

from __future__ import annotations

import numpy as np

from diffsl_lab.arrays import FloatArray, Mask
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.solution import Solution

_HEAD = "The model does not come to rest"
_FORCED = "it is forced in time. `F` goes on changing with `t`"
_UNFORCE = "Make the forcing's amplitude an input, and set that to 0."
_ELSEWHERE = "`equilibria` and `branch` also find the equilibria that the motion avoids."
_FEWEST_CYCLES = 12
_SAME = 1e-4
"""The share of its range within which a state must return, after many cycles."""


def stopped(stretch: Solution, offset: float) -> str:
    event = stretch.events[-1]
    return (
        f"{_HEAD}: entry {event.index} of `stop` ends the solve first, at t = "
        f"{event.t + offset:.6g}. The state there is the last of this error's `solution`."
    )


def failed(field: VectorField, u: FloatArray, message: str, offset: float) -> str:
    """Explain a stretch that the solver could not finish, and whose clock began at `offset`."""
    if field.reads_time:
        rates = field.rates_over(_far_times(field), u)
        if (np.ptp(rates, axis=0) > 1e-3 * abs(rates).max(axis=0)).any():
            return f"{_HEAD}: {_FORCED}. {_UNFORCE}"
    clock = f" (Its clock was set back to 0 at t = {offset:.6g}.)" if offset else ""
    return f"No steady state was reached. {message}{clock}"


def explain(
    field: VectorField, stretch: Solution, tolerance: FloatArray, is_final: bool, has_steps: bool
) -> str | None:
    """Return the reason. Unless this stretch `is_final`, give one only if it is beyond doubt.

    Unless the search `has_steps` left, what it saw last may be only the way to rest.
    """
    t, states = stretch.t, stretch._result.states
    assert states is not None
    t, states = t[len(t) // 3 :], states[:, len(t) // 3 :]
    ranges, u = np.ptp(states, axis=1), states[:, -1].copy()
    moves = ranges > 10 * tolerance
    period = _period(t, states, tolerance) if moves.any() else None
    reads_time = field.reads_time
    is_forced = reads_time and _varies(field, u, _far_times(field))
    may_end = not is_forced and (reads_time or field.core.compiled.depends_on("stop", "time"))
    if not is_final and (period is None or may_end):
        return None
    travelled = abs(np.diff(states)).sum(axis=1)
    drifts = moves & (abs(u - states[:, 0]) > 0.5 * travelled)
    is_sure = has_steps or is_forced or (period is not None and not may_end)
    head = _HEAD if is_sure else f"{_HEAD} within `max_steps`"
    hedge = "" if is_sure else " If that ends later, raise `max_steps`."
    if is_forced or (reads_time and _varies(field, u, field.t - t[-1] + t[:: 1 + len(t) // 500])):
        rhythm = f", with a period of {period:.4g}" if period else ""
        advice = f" {_UNFORCE}" if is_sure else hedge
        return f"{head}: {_FORCED} at t = {field.t:.3g}{rhythm}.{advice}"
    if events := [event for event in stretch.events if event.t >= t[0]]:
        return (
            f"{head}: it oscillates, as events keep firing. At t = {field.t:.3g} there is one "
            f"every {(t[-1] - t[0]) / len(events):.3g}, the last from entry {events[-1].index} of "
            f"`stop`.{hedge}"
        )
    if not moves.any():
        if is_sure or stretch._result.has_slid:
            return stuck(field, u)
        return f"{head}, which reach only t = {field.t:.3g}. Raise `max_steps`."
    if drifts.any() and period is None:
        at = _liveliest(drifts, ranges, u, tolerance)
        speed = (u[at] - states[at, 0]) / (t[-1] - t[0])
        trend = (
            f"`{field.core.states.names[at]}` is {u[at]:.6g} at t = {field.t:.3g}, and still "
            f"{'rises' if speed > 0 else 'falls'} by {abs(speed):.3g} per unit of time."
        )
        if not is_sure:
            return f"{head}: {trend} Unless it is a clock or a running total, raise `max_steps`."
        return (
            f"{head}: it drifts. {trend} Is it a clock or a running total, or is an outflow "
            "missing?"
        )
    at = _liveliest(moves, ranges, u, tolerance)
    swing = (
        f"`{field.core.states.names[at]}` swings between {states[at].min():.4g} and "
        f"{states[at].max():.4g}"
    )
    if period:
        return f"{_HEAD}: it oscillates. {swing}, with a period of {period:.4g}. {_ELSEWHERE}"
    return (
        f"{_HEAD} within `max_steps`: it still oscillates at t = {field.t:.3g}, though not "
        f"periodically. {swing}. If that is dying away, raise `max_steps`. {_ELSEWHERE}"
    )


def _period(t: FloatArray, states: FloatArray, tolerance: FloatArray) -> float | None:
    """Return the period, if the motion returns to one state again and again."""
    ranges = np.ptp(states, axis=1)
    leader = states[(ranges / (tolerance + 1e-9 * ranges)).argmax()]
    level = (leader.min() + leader.max()) / 2
    after = np.flatnonzero((leader[1:-2] < level) & (leader[2:-1] >= level)) + 2
    if len(after) < _FEWEST_CYCLES:
        return None
    # Interpolate a cubic in the leader, through the two points on each side of each crossing.
    near = after[:, None] + np.arange(-2, 2)
    gaps = leader[near][:, :, None] - leader[near][:, None, :] + np.eye(4)
    weights = np.where(np.eye(4), 1, (level - leader[near])[:, None, :] / gaps).prod(axis=2)
    times, returns = (t[near] * weights).sum(axis=1), (states[:, near] * weights).sum(axis=2)
    allowed = _SAME * ranges + 10 * tolerance
    again = np.flatnonzero((abs(returns - returns[:, -1:]) <= allowed[:, None]).all(axis=0))
    if len(again) < 3 or again[0] > len(after) // 3:
        return None
    return float(np.median(np.diff(times[again])))


def _far_times(field: VectorField) -> FloatArray:
    return np.asarray(max(1e9, abs(field.t)) * np.sqrt(np.arange(2.0, 40.0)))


def _varies(field: VectorField, u: FloatArray, times: FloatArray) -> bool:
    return bool((np.ptp(field.rates_over(times, u), axis=0) > 0).any())


def _liveliest(among: Mask, ranges: FloatArray, u: FloatArray, tolerance: FloatArray) -> int:
    """Return the state, `among` some, whose range is largest for its size."""
    return int((among * ranges / (abs(u) + ranges + tolerance)).argmax())


def stuck(field: VectorField, u: FloatArray) -> str:
    rate = field.rate(u)
    at = int(abs(rate).argmax())
    return (
        f"The model has hardly moved by t = {field.t:.3g}, but is at no equilibrium: entry {at} of "
        f"`F` is {rate[at]:.3g}. It may be held on a jump of `F`, as by friction or a relay. "
        "The state is the last of this error's `solution`."
    )
