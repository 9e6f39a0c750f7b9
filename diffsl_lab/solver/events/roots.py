"""Finding the first time at which one of several functions leaves its band.

The functions are sampled at their own pace, whatever the solver's steps: as closely as it takes for
a parabola through three samples to foretell the next, and again wherever such a parabola dips out
of the band. Those that are curved are also bounded between samples, and bisected wherever the
bounds leave the band. A root is then bracketed by the Illinois method, down to adjacent floats.
"""

import math

from diffsl_lab.native import LANES, Floats, isnan, larger, native, smaller, splat, total
from diffsl_lab.solver.events.bounds import bound
from diffsl_lab.solver.events.sliding import write_exits
from diffsl_lab.solver.events.timetable import evaluate_timed, gather, is_timed
from diffsl_lab.solver.events.watch import (
    Watch,
    first_crossed,
    has_crossed,
    mark_crossed,
    nearest_edge,
    put,
)
from diffsl_lab.solver.model import STOP, SURFACE, SWITCH, call
from diffsl_lab.solver.run import Run, read_history
from diffsl_lab.solver.settings import BOUNDS, EPS, SURFACES
from diffsl_lab.solver.stepping.vectors import copy
from diffsl_lab.solver.system import Flag

_ROUGH = 0.25
"""The miss of the forecast, relative to the function's size, at which samples are too far apart."""
_FEWEST_IN_VECTORS = 32
_NO_TIME = 1e-9
"""Within this share of a step, the interpolant moves only by its rounding errors."""
_MOST_BOUNDS = 200
"""For one gap between samples. Finding a window a trillionth as long takes about half as many."""
_UNBOUNDED_PROBES = 50
_BESIDE_A_ROOT = 1e-3
"""The share of a gap that is not bisected next to a root, where bounds always leave the band."""


@native(inline=False)
def sample(s: Run, w: Watch, t: float, g: Floats) -> None:
    """Set `g` to the entries at `t`, along the last step's interpolant."""
    x = s.work.x
    if w.function != SWITCH and t != s.clock.t:
        x = s.work.point
        read_history(s, t, 1, x)
    evaluate(s, w, t, x, g)


@native(inline=True)
def evaluate(s: Run, w: Watch, t: float, x: Floats, g: Floats) -> None:
    if w.function == STOP and is_timed(s):
        evaluate_timed(s, t, x, g)
    else:
        call(s.model, w.function, t, x, g)
    if SURFACES.value and w.function == SURFACE and s.sliding.count:
        write_exits(s, t, x, g)


@native(inline=False, rolled=True)
def restart(w: Watch, t: float, reach: float) -> None:
    """Forget all but the sample in `value`, which is at `t`. The next is to be within `reach`."""
    w.t, w.known, w.gap, w.reach = t, 1, 0.0, reach
    w.found, w.root, w.before = mark_crossed(w, w.value), t, t
    for i in range(w.count):
        if w.due[i]:
            w.found, w.crossed[i], w.due[i] = True, 1, 0
        else:
            w.scale[i] = 1.0 if w.function != STOP else 0.0


@native(inline=False)
def search(s: Run, w: Watch, until: float, limit: float) -> None:
    """Sample on to `until`, but not beyond `limit`, and stop at the first root."""
    length = abs(until - w.t)
    probes = 0.0
    while not w.found and (until - w.t) * s.clock.direction > 0.0:
        # Noise is rough at any spacing, so the closest spacing grows with the effort spent.
        probes += 1.0
        s.request.budget -= 1
        closest = max(length * (6e-8 + 1e-12 * probes * probes), 8.0 * EPS * abs(w.t))
        reach = max(min(w.reach, w.longest, w.pace), closest)
        t = limit if abs(limit - w.t) <= reach else w.t + s.clock.direction * reach
        _probe(s, w, t, reach > closest and abs(t - w.t) > closest)


@native(inline=True)
def _probe(s: Run, w: Watch, t: float, may_refine: bool) -> None:
    """Sample at `t`. Then shorten the reach, or locate a root before `t`, or move on to there."""
    sample(s, w, t, w.ahead)
    gap = abs(t - w.t)
    miss, dip, is_plain = _judge(w, gap)
    if may_refine and (miss > _ROUGH or dip < gap):
        w.reach = min(dip, 0.9 * gap if miss <= _ROUGH else 0.5 * gap)
        return
    if BOUNDS.value and w.is_bounded:
        t = _bisect_by_bounds(s, w, t)
    if _any_crossed(w, w.ahead):
        _locate(s, w, t)
        if w.function == STOP:
            _pass_over(s, w)
        return
    has_dead = _take_sample(w, gap)
    for i in range(0 if has_dead or w.function == STOP else _in_vectors(w), w.count):
        g = w.value[i]
        if w.dead[i] != 0.0 or (w.function == STOP and w.side[i] == 0.0):
            _leave_edge(s, w, i, t)
        if isnan(g) and w.function == STOP and isnan(s.notes.nan_stop_at):
            s.notes.nan_stop_at, s.notes.noteworthy = t, True
    growth = 2.0 if w.known < 3 else 8.0 if is_plain else 1.3 if miss < 0.05 else 1.0
    w.reach, w.pace = max(w.reach, growth * gap), 1.03 * w.pace
    w.t, w.gap = t, gap
    w.known = 1 if miss > _ROUGH else min(w.known + 1, 3)


@native(inline=True)
def _in_vectors(w: Watch) -> int:
    """Return how many entries to take as vectors. Loading scalars just stored would stall."""
    return w.count - w.count % LANES if w.count >= _FEWEST_IN_VECTORS else 0


@native(inline=True)
def _take_sample(w: Watch, gap: float) -> bool:
    """Make `ahead` the latest sample. Say if any of the entries `_in_vectors` is on its edge."""
    vectored, dead = _in_vectors(w), splat(0.0)
    for i in range(0, vectored, LANES):
        ahead = w.ahead.load(i)
        slopes = (ahead - w.value.load(i)) * (1.0 / gap)
        w.curve.store(i, (slopes - w.slope.load(i)) * (1.0 / (gap + w.gap)))
        w.slope.store(i, slopes)
        w.value.store(i, ahead)
        dead += w.dead.load(i)
    for i in range(vectored, w.count):
        slope = (w.ahead[i] - w.value[i]) / gap
        w.curve[i] = (slope - w.slope[i]) / (gap + w.gap)
        w.slope[i], w.value[i] = slope, w.ahead[i]
    return vectored > 0 and total(dead) != 0.0


@native(inline=True)
def _any_crossed(w: Watch, g: Floats) -> bool:
    vectored, beyond = _in_vectors(w), splat(0.0)
    for i in range(0, vectored, LANES):
        beyond = larger(larger(beyond, w.low.load(i) - g.load(i)), g.load(i) - w.high.load(i))
    crossed = vectored > 0 and total(beyond) > 0.0
    for i in range(vectored, w.count):
        crossed |= has_crossed(w, i, g[i])
    return crossed


@native(inline=False)
def _leave_edge(s: Run, w: Watch, i: int, t: float) -> None:
    """Give an entry its exact band once it has moved clear of the edge."""
    g, side, dead = w.value[i], w.side[i], w.dead[i]
    if abs(t - s.clock.started) < _NO_TIME * abs(s.clock.taken):
        return
    if w.function == STOP and side == 0.0:
        if abs(g) > dead:
            w.dead[i] = 0.0
            put(w, i, 1.0 if g > 0.0 else -1.0)
            s.firings.is_lost |= w.side[i] == -s.firings.rebound[i]
    elif w.low[i] + 2.0 * dead < g < w.high[i] - 2.0 * dead:
        w.dead[i] = 0.0
        put(w, i, side)
        s.firings.is_lost |= w.function == STOP and s.firings.rebound[i] == -side


@native(inline=True)
def _judge(w: Watch, gap: float) -> tuple[float, float, bool]:
    """Return the worst miss of the forecast, how soon a parabola dips to an edge, and whether even
    the changes were foretold: the flat foot of a pulse misses by little, but changes by less.
    """
    worst, dip, is_plain = 0.0, math.inf, True
    i = -1
    while i + 1 < w.count:
        i += 1
        while i < _in_vectors(w) and i % LANES == 0 and _are_far(w, i, gap):
            i += LANES
        if i == w.count:
            break
        before, after = w.value[i], w.ahead[i]
        if isnan(after) and not isnan(before):
            worst = math.inf  # A root may lie before the edge of the function's domain.
        if w.known == 1:
            continue
        change = after - before
        bend = change - w.slope[i] * gap
        miss = abs(bend - w.curve[i] * gap * (gap + w.gap)) if w.known == 3 else 0.0
        is_plain &= not miss > 0.01 * abs(change) + 1e-14 * abs(after)
        edge, inward = nearest_edge(w, i, after)
        before, after = before - edge, after - edge
        if miss > worst * (abs(before) + abs(after)):
            worst = miss / (abs(before) + abs(after))
        if bend * inward > 0.0:
            # The parabola is before + b x + a x^2, for x from 0 to 1.
            a = bend * gap / (gap + w.gap)
            b = change - a
            if b * inward < 0.0 < (2.0 * a + b) * inward:
                x = -0.5 * b / a
                if (before + 0.5 * b * x) * inward <= miss:
                    dip = min(dip, x * gap)
    return worst, dip, is_plain


@native(inline=True)
def _are_far(w: Watch, i: int, gap: float) -> bool:
    """Say whether a vector of entries is further from its edges than it could move in a gap."""
    after = w.ahead.load(i)
    move = abs(after - w.value.load(i))
    if w.known > 1:
        move += abs(w.slope.load(i)) * gap
    room = smaller(after - w.low.load(i), w.high.load(i) - after)
    return total(move - smaller(move, 0.25 * room)) == 0.0


@native(inline=False)
def _bisect_by_bounds(s: Run, w: Watch, end: float) -> float:
    """Return `end`, or an earlier time at which an entry has crossed, with `ahead` sampled there.

    Bounds that stay wide as the pieces shrink show only that an expression uses a value twice.
    """
    if w.unbounded_probes:
        w.unbounded_probes -= 1
        return end
    start = clear = w.t
    length, has_root = end - start, _any_crossed(w, w.ahead)
    for _ in range(_MOST_BOUNDS):
        t = end if abs(length) >= abs(end - clear) else clear + length
        is_beside_root = (has_root and t == end) or (w.known == 1 and clear == start)
        share = _BESIDE_A_ROOT if is_beside_root else EPS
        shortest = share * abs(end - start) + 4.0 * EPS * abs(t)
        if abs(t - clear) > shortest and _may_leave(s, w, clear, t):
            length = 0.5 * (t - clear)
            sample(s, w, clear + length, w.trial)
            if _any_crossed(w, w.trial):
                start = start if has_root else clear
                end, has_root = clear + length, True
                copy(w.ahead, w.trial, w.count)
        elif t == end:
            return end
        else:
            clear, length = t, 2.0 * length
    w.unbounded_probes = _UNBOUNDED_PROBES
    return end


@native(rolled=True)
def _may_leave(s: Run, w: Watch, a: float, b: float) -> bool:
    low, high = s.work.box.first, s.work.box.first[w.count :]
    bound(s, w.function, w.function != SWITCH, a, b, low)
    if w.function == STOP and is_timed(s):
        high = low[s.sizes.stops :]
        gather(s, low)
        gather(s, high)
    for i in range(w.count):
        is_exit = SURFACES.value != 0 and w.function == SURFACE and s.sliding.group[i] != 0.0
        if w.flags[i] & Flag.CURVED and not is_exit and (low[i] < w.low[i] or high[i] > w.high[i]):
            return True
    return False


@native(inline=False, rolled=True)
def _locate(s: Run, w: Watch, hi: float) -> None:
    """Narrow the bracket from `value` to `ahead`, and leave `root` at its far end."""
    lo = w.t
    for i in range(w.count):
        w.scale[i] = abs(w.ahead[i] - w.value[i])
    precision = 0.4 * EPS if w.function == STOP and s.firings.is_exact else EPS
    bias, side, width, iteration = 1.0, 0, math.inf, 0
    while True:
        tolerance = precision * max(abs(lo), abs(hi), 1e-3 * s.clock.h)
        middle = lo + 0.5 * (hi - lo)
        if abs(hi - lo) <= tolerance or not min(lo, hi) < middle < max(lo, hi):
            break
        fraction = _first_secant_root(w, bias)
        iteration += 1
        if iteration % 4 == 0:
            if abs(hi - lo) > 0.25 * width:
                fraction = 0.5
            width = abs(hi - lo)
        margin = min(0.75 * tolerance * (EPS / precision) / abs(hi - lo), 0.5)
        t = lo + min(max(fraction, margin), 1.0 - margin) * (hi - lo)
        if not min(lo, hi) < t < max(lo, hi):
            t = middle
        sample(s, w, t, w.trial)
        if _any_crossed(w, w.trial):
            copy(w.ahead, w.trial, w.count)
            hi, bias, side = t, 0.5 * bias if side > 0 else 1.0, 1
        else:
            copy(w.value, w.trial, w.count)
            lo, bias, side = t, 2.0 * bias if side < 0 else 1.0, -1
    w.found, w.root, w.before = mark_crossed(w, w.ahead), hi, lo
    for i in range(w.count):
        if not abs(w.ahead[i] - w.value[i]) <= 0.1 * w.scale[i]:
            w.scale[i] = 0.0
        if w.crossed[i]:
            gap, w.last_root[i] = abs(hi - w.last_root[i]), hi
            if gap > 1e-6 * w.longest:  # After a restart, a root ahead is found a second time.
                w.pace = min(w.pace, 0.5 * gap)


@native(inline=True, rolled=True)
def _first_secant_root(w: Watch, bias: float) -> float:
    """Return the least fraction of the bracket at which a secant leaves its band."""
    fraction = 1.0
    for i in range(w.count):
        if has_crossed(w, i, w.ahead[i]):
            edge = w.low[i] if w.ahead[i] < w.low[i] else w.high[i]
            near = bias * abs(w.value[i] - edge)
            estimate = near / (near + abs(w.ahead[i] - edge))
            fraction = min(fraction, estimate if estimate >= 0.0 else 0.5)
    return fraction


@native(inline=False, rolled=True)
def _pass_over(s: Run, w: Watch) -> None:
    """Go on from a root of `stop` that is no event: a comparison turning false, or a pole."""
    for i in range(w.count):
        if w.crossed[i]:
            if w.flags[i] & Flag.DIRECTED:
                is_event = w.side[i] < 0.0
            else:
                is_event = w.scale[i] != 0.0 or not _is_pole(s, w, i)
            if not is_event:
                w.crossed[i], w.dead[i], s.firings.rebound[i] = 0, 0.0, 0.0
                put(w, i, -w.side[i])
    if first_crossed(w) == w.count:
        copy(w.value, w.ahead, w.count)
        restart(w, w.root, 0.1 * abs(w.root - w.t))


@native
def _is_pole(s: Run, w: Watch, i: int) -> bool:
    """Say whether an entry that has jumped across zero grows without bound towards its jump."""
    away = 1e4 * (w.root - w.before)
    sample(s, w, w.before - away, w.trial)
    grows = abs(w.trial[i]) < 0.2 * abs(w.value[i])
    sample(s, w, w.root + away, w.trial)
    return grows and abs(w.trial[i]) < 0.2 * abs(w.ahead[i])
