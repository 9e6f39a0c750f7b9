"""Entries of `stop` whose root is a surface, as that of `r - 1` is beside `sign(r - 1)`.

The solution may stay on such a root, and then the entry's sign is noise: rounding errors until the
solution slides, and its drift from the surface from then on. So the entry gets a `dead` zone, as
wide as its change when the state is moved by that much.
"""

from diffsl_lab.native import Floats, floor, native
from diffsl_lab.solver.events.contact import ADRIFT
from diffsl_lab.solver.events.roots import evaluate
from diffsl_lab.solver.events.surfaces import level_of, tolerance_of
from diffsl_lab.solver.events.watch import has_crossed, put
from diffsl_lab.solver.model import LINEARIZE, SURFACE, call
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import EPS, MASS
from diffsl_lab.solver.stepping.clock import slack
from diffsl_lab.solver.stepping.tolerances import usual_rtol
from diffsl_lab.solver.stepping.vectors import fill
from diffsl_lab.solver.system import Flag

_ROUNDING = 256.0 * EPS
"""Of an interpolated state, relative to its size, with room to spare."""
_GOLDEN = 0.6180339887498949
_MARGIN = 4.0
"""Over the drift at the end of a step, for that within it."""


@native(rolled=True)
def allow_for_rounding(s: Run) -> None:
    """At a restart, keep rounding from arming or firing an entry that is at its root."""
    w = s.stops
    _evaluate_rounded(s, 1.0, w.trial)
    _evaluate_rounded(s, 2.0, w.ahead)
    for i in range(w.count):
        # A jump, as of `(on > 0)` where `on` is 0, is no noise. It spoils only one of two moves.
        g, size = w.value[i], max(abs(w.value[i]), w.dead[i])
        first, second = abs(w.trial[i] - g), abs(w.ahead[i] - w.trial[i])
        if size < first and size < second and not (has_crossed(w, i, g) or _awaits_zero(s, i)):
            w.dead[i] = min(first, second)
            put(w, i, w.side[i])


@native(inline=False, rolled=True)
def _evaluate_rounded(s: Run, moves: float, g: Floats) -> None:
    """Evaluate `stop` with each state moved so many times as far as rounding may move it."""
    work = s.work
    for j in range(s.sizes.n):
        weight = 1.0 + j * _GOLDEN - floor(j * _GOLDEN)  # No two alike, or `x - y` would not move.
        size = abs(work.x[j]) + s.clock.h * abs(work.v[j])
        size += s.tolerances.atol[j] / usual_rtol(s.tolerances)
        work.point[j] = work.x[j] + moves * weight * _ROUNDING * size
    evaluate(s, s.stops, s.clock.t, work.point, g)


@native(rolled=True)
def rest_on_surfaces(s: Run) -> None:
    """At a restart while sliding, do the same for drift, and fire those that have just arrived."""
    w, t = s.stops, s.clock.t
    _evaluate_adrift(s, 2.0, w.ahead)
    share = _ROUNDING / (_evaluate_adrift(s, 1.0, w.trial) * usual_rtol(s.tolerances))
    if MASS.value and s.mass.singular:  # Algebraic states are as noisy as they may drift.
        share = 1.0
    for i in range(w.count):
        g, drift, side = w.value[i], abs(w.trial[i] - w.value[i]), w.side[i]
        if w.due[i] or not abs(g) < 0.5 * drift:
            continue
        # Where it has just fired, its reset may have left it a little off its root.
        has_fired = abs(w.last_root[i] - t) <= max(abs(slack(s.clock, t)), s.clock.h)
        is_noise = abs(g) < share * min(drift, abs(w.ahead[i] - w.trial[i]))  # As above, no jump.
        is_strict = w.flags[i] & Flag.STRICT != 0
        if is_strict and is_noise and not has_fired:  # `abs(v) > 0` turns false with no crossing.
            w.dead[i], s.firings.rebound[i] = drift, 0.0
            put(w, i, -1.0)
        elif has_fired or side == 0.0 or w.dead[i] != 0.0 or g == 0.0:
            w.dead[i], s.firings.rebound[i] = drift, 0.0
            if not is_strict:
                side = 1.0 if w.flags[i] & Flag.DIRECTED else 0.0
            put(w, i, side)
        elif is_noise and _awaits_zero(s, i):  # Noise put the surface before it.
            w.due[i], w.scale[i], w.dead[i], w.last_root[i] = 1, 0.0, drift, t


@native(inline=False, rolled=True)
def follow_drift(s: Run) -> None:
    """After a step of sliding, widen the dead zones as far as the solution has now drifted."""
    w, is_resting = s.stops, False
    for i in range(w.count):
        is_resting |= w.dead[i] != 0.0
    if not is_resting:
        return
    evaluate(s, w, s.clock.t, s.work.x, w.ahead)
    _evaluate_adrift(s, 1.0, w.trial)
    for i in range(w.count):
        drift = abs(w.trial[i] - w.ahead[i])
        if 0.0 < w.dead[i] < drift:
            w.dead[i] = drift
            put(w, i, w.side[i])


@native(inline=False, rolled=True)
def _evaluate_adrift(s: Run, moves: float, g: Floats) -> float:
    """Evaluate `stop` so many times as far across the surfaces as drift may go. Return how many
    tolerances it may go.
    """
    x, point, conditions = s.work.x, s.work.point, s.surfaces.trial
    call(s.model, SURFACE + LINEARIZE, s.clock.t, x, conditions)
    fill(point, 0.0, s.sizes.n)
    tolerances = ADRIFT
    for k in range(s.sliding.count):
        i, normal = s.sliding.first[k], s.sliding_point.normals[k * s.sizes.stride :]
        distance = abs(conditions[i] - level_of(s, i)) / tolerance_of(s, i, x)
        tolerances = max(tolerances, _MARGIN * distance)
        for j in range(s.sizes.n):  # The gradient has the algebraic states, which the normal lacks.
            point[j] = point[j] or s.sliding_point.a[j] or normal[j]
    for j in range(s.sizes.n):
        drift = moves * tolerances * (s.tolerances.atol[j] + s.tolerances.rtol * abs(x[j]))
        point[j] = x[j] + (drift if point[j] > 0.0 else -drift if point[j] < 0.0 else 0.0)
    evaluate(s, s.stops, s.clock.t, point, g)
    return tolerances


@native
def _awaits_zero(s: Run, i: int) -> bool:
    """Say whether an entry is armed, and fires on reaching zero, with no need to pass it."""
    flags, side = s.stops.flags[i], s.stops.side[i]
    if flags & Flag.DIRECTED:
        return side < 0.0 and not flags & Flag.STRICT
    return side != 0.0
