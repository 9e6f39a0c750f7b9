"""The time of a solve, and where its next step ends."""

from diffsl_lab.native import Record, bits_to_float, float_to_bits, floor, fma, native
from diffsl_lab.solver.request import Request
from diffsl_lab.solver.safeguards import SUBFLOAT_STEPS
from diffsl_lab.solver.settings import EPS

_SHORTEST_STEP = 1e-150
_SLIVER = 1e-8
"""In the Newton matrix of so small a part of a step, rounding would drown J."""


class Clock(Record):
    t: float
    origin: float
    """The time at which the solve began."""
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
def reset_clock(clock: Clock, request: Request) -> None:
    clock.t, clock.direction = request.t0, -1.0 if request.t_end < request.t0 else 1.0
    clock.origin, clock.max_step = request.t0, request.max_step


@native(inline=True)
def slack(clock: Clock, t: float) -> float:
    """Return how far rounding may have moved a root: times that near count as equal."""
    return clock.direction * EPS * max(512.0 * abs(t - clock.origin), 4.0 * abs(t))


@native(inline=True)
def aim(clock: Clock, limit: float) -> bool:
    """Choose `t_new` and `taken` for the next attempt; False if time can no longer move."""
    h = min(clock.h, clock.max_step)
    if is_too_short(clock, h) or clock.lag != 0.0:
        return SUBFLOAT_STEPS.value != 0 and _aim_between_floats(clock, h, limit)
    aim_at_float(clock, h, limit)
    return True


@native(inline=True)
def is_too_short(clock: Clock, h: float) -> bool:
    return h <= fma(2.0 * EPS, abs(clock.t), _SHORTEST_STEP)


@native(inline=True)
def aim_at_float(clock: Clock, h: float, limit: float) -> None:
    is_last = abs(limit - clock.t) <= min(1.1 * h, clock.max_step)
    clock.t_new = limit if is_last else fma(clock.direction, h, clock.t)
    clock.taken, clock.lag_new = clock.t_new - clock.t, 0.0


@native(inline=True)
def is_sliver(clock: Clock, limit: float) -> bool:
    """Say whether what is left up to `limit` is extrapolated over, and not worth a step."""
    return abs(limit - clock.t) <= 16.0 * EPS * abs(clock.t - clock.origin) + _SLIVER * clock.h


@native(inline=False)
def _aim_between_floats(clock: Clock, h: float, limit: float) -> bool:
    """Take steps too short to change a large `t`, down to the shortest that would change the time
    since the last start.

    A step that passes a float lands on one, so that outputs and events see nothing in between.
    """
    t = clock.t
    spacing = bits_to_float(float_to_bits(abs(t)) + 1) - abs(t)
    # Rounding down every step that is meant to grow would keep them all at one float.
    floats = floor(
        (clock.lag + h) / spacing + (0.8 if h > abs(clock.taken) > 0.9 * spacing else 0.0)
    )
    if floats == 0.0 and 1.1 * h < spacing - clock.lag:
        clock.t_new, clock.taken, clock.lag_new = t, clock.direction * h, clock.lag + h
    else:
        length = min(max(floats, 1.0) * spacing, abs(limit - t))
        clock.t_new, clock.lag_new = fma(clock.direction, length, t), 0.0
        clock.taken = clock.t_new - t - clock.direction * clock.lag
    return h > fma(2.0 * EPS, abs(t - clock.started) + clock.lag, _SHORTEST_STEP)


@native(inline=True)
def stage_time(clock: Clock, node: float) -> float:
    return fma(node, clock.taken, clock.t) if node < 1.0 else clock.t_new


@native(inline=True)
def tick(clock: Clock) -> None:
    """Move to the end of an attempt that has been accepted."""
    clock.t, clock.lag = clock.t_new, clock.lag_new


@native(inline=True)
def shorten(clock: Clock, factor: float) -> None:
    """Choose the next attempt after one that has been rejected."""
    clock.h = min(clock.h, abs(clock.taken)) * factor
