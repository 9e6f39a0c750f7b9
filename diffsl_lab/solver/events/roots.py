"""Finding the first time at which one of several functions crosses zero.

The functions are sampled at their own pace, whatever the solver's steps: as closely as it takes for
a parabola through three samples to foretell the next, and again wherever such a parabola dips to
zero. A root is then bracketed by the Illinois method, down to adjacent floats.
"""

import math

from diffsl_lab.native import Floats, isnan, native
from diffsl_lab.solver.events.watch import Watch, has_crossed, mark_crossed
from diffsl_lab.solver.model import STOP, call
from diffsl_lab.solver.run import Run, read_history
from diffsl_lab.solver.settings import EPS
from diffsl_lab.solver.stepping.clock import Clock
from diffsl_lab.solver.stepping.vectors import copy

_ROUGH = 0.25
"""The miss of the forecast, relative to the function's size, at which samples are too far apart."""


@native(inline=False)
def sample(s: Run, w: Watch, t: float, g: Floats) -> None:
    x = s.work.x
    if w.function == STOP and t != s.clock.t:
        x = s.work.point
        read_history(s, t, 1, x)
    call(s.model, w.function, t, x, g)


@native
def restart(w: Watch, clock: Clock) -> None:
    """Forget all but the sample in `value`, which is at the current time."""
    # The first samples cannot be judged, so they lie close. Affine conditions need no judging.
    affine = w.function != STOP and w.longest == math.inf
    w.t, w.known, w.gap, w.reach = clock.t, 1, 0.0, math.inf if affine else 1e-4 * clock.h
    w.found, w.root, w.before = mark_crossed(w, w.value), clock.t, clock.t
    for i in range(w.count):
        w.scale[i] = 1.0 if w.function != STOP else 0.0


@native(inline=False)
def search(s: Run, w: Watch, until: float, bound: float) -> None:
    """Sample on to `until`, but not beyond `bound`, and stop at the first root."""
    length = abs(until - w.t)
    probes = 0.0
    while not w.found and (until - w.t) * s.clock.direction > 0.0:
        # Noise is rough at any spacing, so the closest spacing grows with the effort spent.
        probes += 1.0
        s.request.budget -= 1
        closest = max(length * (6e-8 + 1e-12 * probes * probes), 8.0 * EPS * abs(w.t))
        reach = max(min(w.reach, w.longest, w.pace), closest)
        t = bound if abs(bound - w.t) <= reach else w.t + s.clock.direction * reach
        _probe(s, w, t, reach > closest and abs(t - w.t) > closest)


@native(inline=True)
def _probe(s: Run, w: Watch, t: float, may_refine: bool) -> None:
    sample(s, w, t, w.ahead)
    gap = abs(t - w.t)
    miss, dip, is_plain = _judge(w, gap)
    if may_refine and (miss > _ROUGH or dip < gap):
        w.reach = min(dip, 0.9 * gap if miss <= _ROUGH else 0.5 * gap)
        return
    crossed = False
    for i in range(w.count):
        crossed = crossed or has_crossed(w, i, w.ahead[i])
    if crossed:
        _locate(s, w, t)
        return
    for i in range(w.count):
        g = w.ahead[i]
        slope = (g - w.value[i]) / gap
        w.curve[i] = (slope - w.slope[i]) / (gap + w.gap)
        w.slope[i], w.value[i] = slope, g
        if w.sign[i] == 0.0 and abs(g) > w.dead[i]:
            w.sign[i] = 1.0 if g > 0.0 else -1.0
            w.lost |= w.sign[i] == -w.side[i]
        if isnan(g) and w.function == STOP and isnan(s.notes.nan_stop_at):
            s.notes.nan_stop_at, s.notes.noteworthy = t, True
    growth = 2.0 if w.known < 3 else 8.0 if is_plain else 1.3 if miss < 0.05 else 1.0
    w.reach, w.pace = max(w.reach, growth * gap), 1.03 * w.pace
    w.t, w.gap = t, gap
    w.known = 1 if miss > _ROUGH else min(w.known + 1, 3)


@native(inline=True)
def _judge(w: Watch, gap: float) -> tuple[float, float, bool]:
    """Return the worst miss of the forecast, how soon a parabola dips to zero, and whether even
    the changes were foretold: the flat foot of a pulse misses by little, but changes by less.
    """
    worst, dip, is_plain = 0.0, math.inf, True
    for i in range(w.count):
        sign, before, after = w.sign[i], w.value[i], w.ahead[i]
        if isnan(after) and not isnan(before):
            worst = math.inf  # A root may lie before the edge of the function's domain.
        if w.known == 1:
            continue
        bend = after - before - w.slope[i] * gap
        miss = abs(bend - w.curve[i] * gap * (gap + w.gap)) if w.known == 3 else 0.0
        is_plain &= not miss > 0.01 * abs(after - before) + 1e-14 * abs(after)
        if sign != 0.0 and miss > worst * (abs(before) + abs(after)):
            worst = miss / (abs(before) + abs(after))
        if bend * sign > 0.0:
            # The parabola is before + b x + a x^2, for x from 0 to 1.
            a = bend * gap / (gap + w.gap)
            b = after - before - a
            if b * sign < 0.0 < (2.0 * a + b) * sign:
                x = -0.5 * b / a
                if (before + 0.5 * b * x) * sign <= miss:
                    dip = min(dip, x * gap)
    return worst, dip, is_plain


@native(inline=False)
def _locate(s: Run, w: Watch, hi: float) -> None:
    """Narrow the bracket from `value` to `ahead`, and leave `root` at its far end."""
    lo = w.t
    for i in range(w.count):
        w.scale[i] = abs(w.value[i]) + abs(w.ahead[i])
    bias, side, width, iteration = 1.0, 0, math.inf, 0
    while True:
        tolerance = EPS * max(abs(lo), abs(hi), 1e-3 * s.clock.h)
        if abs(hi - lo) <= tolerance:
            break
        fraction = _first_secant_root(w, bias)
        iteration += 1
        if iteration % 4 == 0:
            if abs(hi - lo) > 0.25 * width:
                fraction = 0.5
            width = abs(hi - lo)
        margin = min(0.75 * tolerance / abs(hi - lo), 0.5)
        t = lo + min(max(fraction, margin), 1.0 - margin) * (hi - lo)
        if not min(lo, hi) < t < max(lo, hi):
            t = lo + 0.5 * (hi - lo)
        sample(s, w, t, w.trial)
        if mark_crossed(w, w.trial):
            copy(w.ahead, w.trial, w.count)
            hi, bias, side = t, 0.5 * bias if side > 0 else 1.0, 1
        else:
            copy(w.value, w.trial, w.count)
            lo, bias, side = t, 2.0 * bias if side < 0 else 1.0, -1
    w.found, w.root, w.before = mark_crossed(w, w.ahead), hi, lo
    for i in range(w.count):
        if not abs(w.ahead[i] - w.value[i]) <= 0.1 * w.scale[i]:
            w.scale[i] = 0.0
        if w.crossed[i] and w.longest < math.inf:
            gap, w.last_root[i] = abs(hi - w.last_root[i]), hi
            if gap > 1e-6 * w.longest:  # After a restart, a root ahead is found a second time.
                w.pace = min(w.pace, 0.5 * gap)


@native(inline=True)
def _first_secant_root(w: Watch, bias: float) -> float:
    """Return the least fraction of the bracket at which a secant crosses zero."""
    fraction = 1.0
    for i in range(w.count):
        if has_crossed(w, i, w.ahead[i]):
            near = bias * abs(w.value[i])
            estimate = near / (near + abs(w.ahead[i]))
            fraction = min(fraction, estimate if estimate >= 0.0 else 0.5)
    return fraction
