"""The time of a solve, and where its next step ends."""

from diffsl_lab.native import Record, fma, native
from diffsl_lab.solver.request import Request
from diffsl_lab.solver.safeguards import SUBFLOAT_STEPS
from diffsl_lab.solver.settings import EPS

_SHORTEST_STEP = 1e-150


class Clock(Record):
    t: float
    direction: float
    started: float
    """When the integration last started."""
    h: float
    """The length that the next step should have."""
    max_step: float
    t_new: float
    taken: float
    """The signed length of the last attempt."""
    lag: float
    """How far the solve is past `t`, while steps are too short to change that."""
    lag_new: float


@native(inline=True)
def reset_clock(clock: Clock, request: Request, max_step: float) -> None:
    clock.t, clock.direction = request.t0, -1.0 if request.t_end < request.t0 else 1.0
    clock.max_step = max_step


@native(inline=True)
def slack(clock: Clock, t: float) -> float:
    """Return how far rounding may have moved a root: times that near count as equal."""
    return clock.direction * 512.0 * EPS * abs(t)


@native(inline=True)
def aim(clock: Clock, limit: float) -> bool:
    """Choose `t_new` and `taken` for the next attempt; False if time can no longer move."""
    h = min(clock.h, clock.max_step)
    if h <= fma(2.0 * EPS, abs(clock.t), _SHORTEST_STEP) or clock.lag != 0.0:
        return SUBFLOAT_STEPS.value != 0 and _aim_between_floats(clock, h)
    if abs(limit - clock.t) <= min(1.1 * h, clock.max_step):
        clock.t_new = limit
    else:
        clock.t_new = fma(clock.direction, h, clock.t)
    clock.taken, clock.lag_new = clock.t_new - clock.t, 0.0
    return True


@native(inline=False)
def _aim_between_floats(clock: Clock, h: float) -> bool:
    """Follow the transient after a start, which may be over before a large `t` can change.

    Steps land on each float that they pass, so that outputs and events see nothing in between.
    """
    t = clock.t
    following = fma(clock.direction * EPS, abs(t), t)
    left = abs(following - t) - clock.lag
    if 1.1 * h < left:
        clock.t_new, clock.taken, clock.lag_new = t, clock.direction * h, clock.lag + h
    else:
        clock.t_new, clock.taken, clock.lag_new = following, clock.direction * left, 0.0
    return h > _SHORTEST_STEP and abs(t - clock.started) <= 1e3 * EPS * abs(t)


@native(inline=True)
def tick(clock: Clock) -> None:
    """Move to the end of an attempt that has been accepted."""
    clock.t, clock.lag = clock.t_new, clock.lag_new


@native(inline=True)
def shorten(clock: Clock, factor: float) -> None:
    """Choose the next attempt after one that has been rejected."""
    clock.h = min(clock.h, abs(clock.taken)) * factor
