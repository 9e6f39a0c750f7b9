"""Conditions on states: held within a step, located on its interpolant, and then thrown.

A condition that heads straight back has met a surface that the solution must slide along.
"""

import math

from diffsl_lab.native import Floats, native
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.events.blending import call_sliding
from diffsl_lab.solver.events.contact import ADRIFT
from diffsl_lab.solver.events.crossing import arrive, go_to
from diffsl_lab.solver.events.crowds import becomes_crowd, may_crowd, restart_count
from diffsl_lab.solver.events.roots import restart, sample
from diffsl_lab.solver.events.sliding import inward_rates, is_ambiguous, regroup, write_exits
from diffsl_lab.solver.events.watch import (
    first_crossed,
    has_crossed,
    nearest_edge,
    put,
    side_of,
)
from diffsl_lab.solver.model import LINEARIZE, SURFACE, VJP, call
from diffsl_lab.solver.run import Run, evaluate_rhs, read_history
from diffsl_lab.solver.settings import EPS, MASS, TAPE
from diffsl_lab.solver.status import Start, Status
from diffsl_lab.solver.stepping.clock import slack
from diffsl_lab.solver.stepping.history import differentiate
from diffsl_lab.solver.stepping.launch import state_slope
from diffsl_lab.solver.stepping.tolerances import usual_rtol
from diffsl_lab.solver.stepping.vectors import combine, copy, dot, fill
from diffsl_lab.solver.system import Flag

_MOVED = 1e-4
"""As `ADRIFT`, after a reset or a dose, which may have meant to move it."""
_ROUNDING = 1e-9
"""Of a tolerance."""
_FAR = 100.0
"""A time so many times further from zero than from the start has coarse floats."""
_MOST_ROUNDS = 30
_QUIVERS = 3
_BENT = 0.1
"""The relative change of a condition's own rate that shows its jump to act on it."""
_RUN_OF_THROWS = 500
_STEPS_PER_THROW = 8


@native(inline=False, rolled=True)
def reset_surfaces(s: Run) -> None:
    """Begin with every condition free, so that the guess for the algebraic states binds none."""
    throws = s.sliding.throws
    s.model.stand_ins.sliding, throws.culprit, s.sliding.has_slid = call_sliding, -1, False
    for i in range(s.surfaces.count):
        throws.is_fresh[i], throws.quivers[i], throws.count[i] = 0, 0, 0
        throws.last[i], throws.since[i], s.sliding.group[i] = math.inf, s.clock.t, 0.0
    regroup(s)
    hold_crowd(s)
    _set_holds(s, True)


@native(inline=False, rolled=True)
def arm(s: Run) -> None:
    """Start watching at the current time."""
    w = s.surfaces
    sample(s, w, s.clock.t, w.value)
    restart(w, s.clock.t, (1e-4 if w.is_bounded or s.sliding.count else 0.25) * s.clock.h)
    for i in range(w.count):
        s.sliding.throws.is_fresh[i] = 0


@native(inline=False, rolled=True)
def _set_holds(s: Run, is_free: bool) -> None:
    held, s.sliding.throws.is_free = s.model.held[s.switches.count :], is_free
    for i in range(s.surfaces.count):
        held[i] = 0.0 if is_free and s.sliding.group[i] == 0.0 else s.surfaces.side[i]


@native
def free_holds(s: Run) -> None:
    """Let `F` read the conditions until the next restart: a branch may be NaN beyond its side."""
    if not s.sliding.throws.is_free:
        if TAPE.value:
            tape.record_context(s)
        _set_holds(s, True)


@native(inline=False, rolled=True)
def cross_surface(s: Run) -> int:
    """Move to the root, and throw the conditions that change there, or leave a surface."""
    w, sliding, t = s.surfaces, s.sliding, s.surfaces.root
    leaving, excursion = -1, math.inf
    for k in range(sliding.count):
        if w.crossed[sliding.first[k]]:
            w.crossed[sliding.first[k]], leaving = 0, k
    index = first_crossed(w)
    if index < w.count:
        excursion = _mark_coincident(s, index)
        if abs(t) > _FAR * abs(t - s.clock.origin):
            _land_between_floats(s, index)
        arrive(s, w, index)
    else:  # F is continuous there, so derivatives do not care how that time moves.
        go_to(s, t)
        s.clock.t = t
    if TAPE.value:
        tape.record_context(s)
    if leaving >= 0:
        write_exits(s, t, s.work.x, w.trial)
        _let_go(s, leaving)
    is_one_of_many = index < w.count and may_crowd(s, index)
    if is_one_of_many:
        evaluate_rhs(s, t, s.work.x, s.work.f)
    for i in range(w.count):
        if w.crossed[i] and not w.due[i]:
            w.dead[i], s.sliding.throws.is_fresh[i] = 0.0, 1
            put(w, i, side_of(w, i, w.ahead[i]))
    _set_holds(s, False)
    if is_one_of_many and becomes_crowd(s, index):
        _free_crowd(s)
        return Status.GOING
    return _count_throw(s, index, excursion) if index < w.count else Status.GOING


@native(rolled=True)
def _free_crowd(s: Run) -> None:
    w, crowd = s.surfaces, s.sliding.crowd
    crowd.is_loose = crowd.is_all = True
    for i in range(w.count):
        if w.flags[i] & Flag.MANY and s.sliding.group[i] == 0.0:
            w.dead[i], w.due[i], s.sliding.throws.is_fresh[i] = 0.0, 0, 0
            put(w, i, 0.0)
        else:
            crowd.is_all = False
    _set_holds(s, False)


@native
def hold_crowd(s: Run) -> None:
    """Have the next restart hold every condition again."""
    s.sliding.crowd.is_loose = s.sliding.crowd.is_all = False
    restart_count(s)


@native(rolled=True)
def _land_between_floats(s: Run, index: int) -> None:
    """Shift the history so that at the root it is on the surface, not a float's worth beyond."""
    w = s.surfaces
    edge, _ = nearest_edge(w, index, w.ahead[index])
    share = (w.ahead[index] - edge) / (w.ahead[index] - w.value[index])
    fill(w.scale, 0.0, w.count)  # So that this move is not taken for a jump.
    if 0.0 < share <= 1.0:
        for j in range(s.history.degree):
            s.history.nodes[j] += share * (w.before - w.root)


@native(rolled=True)
def _mark_coincident(s: Run, index: int) -> float:
    """Mark also the conditions that change within rounding of the root: `x < 1` and `x > 1` must be
    thrown together. Return about how many tolerances away `index` has been since it last was.
    """
    w, clock, x, t = s.surfaces, s.clock, s.work.change, s.surfaces.root
    read_history(s, t, 1, x)
    differentiate(s.history, t - clock.t, s.sizes.stride, s.work.v)
    call(s.model, SURFACE + LINEARIZE, t, x, w.trial)
    push(s, SURFACE, 0, 1.0, s.work.v, w.trial)
    duration = tolerance_of(s, index, x) / abs(w.trial[index])
    excursion = 0.25 * abs(t - s.sliding.throws.last[index]) / duration
    s.sliding.throws.rate = w.trial[index] if excursion < 1.0 else 0.0
    rounding = min(1e-3 * clock.h, duration * 32.0 * EPS / usual_rtol(s.tolerances))
    sample(s, w, t + slack(clock, t) + clock.direction * rounding, w.trial)
    for i in range(w.count):
        if not w.crossed[i] and has_crossed(w, i, w.trial[i]) and s.sliding.group[i] == 0.0:
            w.crossed[i], w.ahead[i] = 1, w.trial[i]
    return excursion


@native(inline=False, rolled=True)
def tolerance_of(s: Run, i: int, x: Floats) -> float:
    """Return how far a linearised condition is uncertain, and leave its gradient in `a`."""
    point, tolerances = s.sliding_point, s.tolerances
    point.seed[i] = 1.0
    call(s.model, SURFACE + VJP, s.clock.t, point.seed, point.a)
    point.seed[i] = 0.0
    total = abs(s.model.time_cotangent[0] * slack(s.clock, s.clock.t))
    for j in range(s.sizes.n):
        total += abs(point.a[j]) * (tolerances.atol[j] + tolerances.rtol * abs(x[j]))
    return total


@native(rolled=True)
def _count_throw(s: Run, index: int, excursion: float) -> int:
    """Give up in good time on a switch that flips too fast ever to reach the end."""
    throws, t = s.sliding.throws, s.clock.t
    throws.culprit, throws.last[index] = index, t
    throws.count[index] += 1
    if throws.count[index] < _RUN_OF_THROWS or s.surfaces.flags[index] & Flag.WHOLE:
        return Status.GOING
    left, taken = abs(s.request.t_end - t), abs(t - throws.since[index])
    needed = _STEPS_PER_THROW * _RUN_OF_THROWS * left / taken
    throws.count[index], throws.since[index] = 0, t
    return Status.CHATTER if excursion < 1e3 and needed > s.request.max_steps else Status.GOING


@native(inline=False)
def take_sides(s: Run) -> int:
    """Choose the holds for a consistent state. Gives DONE, or GOING if the constraints must be met
    again first.
    """
    while True:
        s.sliding.throws.rounds += 1
        if s.sliding.throws.rounds > _MOST_ROUNDS + 4 * s.sizes.most_sliding:
            return Status.UNDECIDED
        status = Status.GOING if follow_values(s) else _follow_rates(s)
        if status != Status.GOING or (MASS.value and s.mass.singular):
            return status


@native(inline=False, rolled=True)
def follow_values(s: Run) -> bool:
    """Hold each condition on the side that it is clearly on. Say if that changed any."""
    w, sliding, throws, x = s.surfaces, s.sliding, s.sliding.throws, s.work.x
    call(s.model, SURFACE + LINEARIZE, s.clock.t, x, w.value)
    changed = False
    is_noisy = MASS.value != 0 and s.mass.singular
    drift = _MOVED if s.course.start == Start.AFTER_RESET and not is_noisy else ADRIFT
    for k in reversed(range(sliding.count)):
        i = sliding.first[k]
        if not abs(w.value[i] - level_of(s, i)) <= drift * tolerance_of(s, i, x):
            _disband(s, k, False, 0.0)
            changed = True
    for i in range(w.count):
        g = w.value[i]
        if sliding.group[i] != 0.0 or w.due[i] or not (has_crossed(w, i, g) or w.side[i] == 0.0):
            continue
        if sliding.crowd.is_loose and w.side[i] == 0.0:
            continue
        distance = max(w.low[i] - g, g - w.high[i])
        has_jumped = not is_noisy and 0.0 < w.scale[i] < 100.0 * abs(g - w.ahead[i])
        if throws.is_fresh[i] and not has_jumped and distance <= ADRIFT * tolerance_of(s, i, x):
            w.dead[i] += 2.0 * distance
            put(w, i, w.side[i])
        elif w.side[i] != side_of(w, i, g):
            w.dead[i], throws.is_fresh[i], throws.culprit = 0.0, 0, i
            changed |= not throws.is_free
            put(w, i, side_of(w, i, g))
    _set_holds(s, False)
    return changed


@native(rolled=True)
def _follow_rates(s: Run) -> int:
    """Take up one surface that holds fast, or leave one that lets go. Gives DONE if none does.

    In that order, since a surface may hold only together with the one that was just met.
    """
    w, sliding, throws = s.surfaces, s.sliding, s.sliding.throws
    has_rates = False
    for i in range(w.count):
        if throws.is_fresh[i] and w.flags[i] & Flag.ACTIVE:
            if not has_rates:
                state_slope(s, True)
                call(s.model, SURFACE + LINEARIZE, s.clock.t, s.work.x, w.value)
                push(s, SURFACE, 0, 1.0, s.work.v, w.trial)
                has_rates = True
            _, inward = nearest_edge(w, i, w.value[i])
            if inward * w.trial[i] * s.clock.direction < 0.0:
                return _slide_along(s, i)
            if i == throws.culprit and throws.rounds == 1 and _quivers(s, i):
                return Status.GOING
    if not sliding.count:
        return Status.DONE
    write_exits(s, s.clock.t, s.work.x, w.trial)
    worst, excess = -1, 0.0
    for k in range(sliding.count):
        share = w.trial[sliding.first[k]] / abs(s.sliding_point.diagonal[k])
        if share < excess:
            worst, excess = k, share
    if worst >= 0:
        _let_go(s, worst)
        return Status.GOING
    return Status.AMBIGUOUS if sliding.count > 1 and is_ambiguous(s) else Status.DONE


@native(rolled=True)
def _quivers(s: Run, index: int) -> bool:
    """Notice switches that flip to and fro within the tolerance, as on a spiral into a corner, and
    slide along them all, which is the limit of that.
    """
    throws, quivers = s.sliding.throws, s.sliding.throws.quivers
    is_bent = abs(s.surfaces.trial[index] - throws.rate) > _BENT * abs(throws.rate) > 0.0
    quivers[index] = quivers[index] + 1 if is_bent else 0
    if quivers[index] <= _QUIVERS:
        return False
    for i in range(s.surfaces.count):
        if quivers[i] >= _QUIVERS and s.sliding.group[i] == 0.0:
            quivers[i] = 0
            _slide_along(s, i)
    return True


@native(inline=True)
def level_of(s: Run, i: int) -> float:
    """Return the value that a condition has on the surface that it slides along."""
    return 0.5 * (s.surfaces.side[i] + s.sliding.across[i])


@native(inline=False, rolled=True)
def _slide_along(s: Run, index: int) -> int:
    """Take up a surface, with every condition that describes it: `sign` alone has two."""
    w, sliding, point, x, stride = s.surfaces, s.sliding, s.sliding_point, s.work.x, s.sizes.stride
    s.sliding.throws.is_fresh[index], s.sliding.throws.culprit = 0, index
    if sliding.count == s.sizes.most_sliding:
        return Status.CROWDED
    if not sliding.crowd.is_loose:
        restart_count(s)
    call(s.model, SURFACE + LINEARIZE, s.clock.t, x, w.value)
    edge, inward = nearest_edge(w, index, w.value[index])
    reach = 0.01 * tolerance_of(s, index, x) + 2.0 * (abs(w.value[index] - edge) + w.dead[index])
    normal, speed, squares = point.b, s.model.time_cotangent[0], dot(point.a, point.a, stride)
    copy(normal, point.a, stride)
    combine(point.c, s.work.zeros, inward * reach / squares, normal, stride)
    push(s, SURFACE, 0, 0.0, point.c, w.trial)  # How each changes, a little further in.
    first = -1
    for i in range(w.count if 0.0 < squares < math.inf else 0):
        edge, inward = nearest_edge(w, i, w.value[i])
        level = w.side[i] - 0.5 * inward
        is_near = sliding.group[i] == 0.0 and abs(w.value[i] - level) < abs(w.trial[i])
        if is_near and (i == index or _is_parallel(s, i, normal, speed)):
            first = i if first < 0 else first
            half = 0.5 if w.trial[i] > 0.0 else -0.5
            sliding.group[i], sliding.across[i] = first + 1.0, level - half
            w.side[i], w.dead[i], w.due[i], s.sliding.throws.is_fresh[i] = level + half, 0.0, 0, 0
            w.low[i], w.high[i] = 0.0 if i == first else -math.inf, math.inf
    fill(point.c, 0.0, stride)
    regroup(s)
    _set_holds(s, False)
    return Status.GOING


@native
def _is_parallel(s: Run, i: int, normal: Floats, speed: float) -> bool:
    own, stride = s.sliding_point.a, s.sizes.stride
    tolerance_of(s, i, s.work.x)
    ratio = dot(own, normal, stride) / dot(normal, normal, stride)
    is_along = ratio * dot(own, normal, stride) > (1.0 - 1e-12) * dot(own, own, stride)
    return is_along and abs(s.model.time_cotangent[0] - ratio * speed) <= 1e-6 * abs(ratio * speed)


@native
def _let_go(s: Run, k: int) -> None:
    """Leave a surface, on the side that leads away from it by the rates last worked out."""
    here, across = inward_rates(s, k)
    call(s.model, SURFACE + LINEARIZE, s.clock.t, s.work.x, s.surfaces.value)
    # One that the jump does not act on was never slid along, and a margin would delay its throw.
    is_idle = s.sliding_point.inverse[k * s.sliding.count + k] == 0.0
    _disband(s, k, across < here, _ROUNDING if is_idle else 1.0)


@native(inline=False)
def _disband(s: Run, k: int, goes_across: bool, margin: float) -> None:
    """The solution leaves along the tangent, so at first its errors may put it on either side: by
    up to `margin` tolerances.
    """
    w, sliding = s.surfaces, s.sliding
    i = sliding.first[k]
    while i >= 0:
        distance = abs(w.value[i] - level_of(s, i))
        w.dead[i] = margin * tolerance_of(s, i, s.work.x) + 2.0 * distance if margin else 0.0
        put(w, i, sliding.across[i] if goes_across else w.side[i])
        sliding.group[i] = 0.0
        i = sliding.following[i]
    regroup(s)
    _set_holds(s, False)
