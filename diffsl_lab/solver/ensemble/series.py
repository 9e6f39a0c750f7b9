"""`methods/taylor.py` for a member. A run that needs another order is handed back."""

import math

from diffsl_lab.native import LANES, Floats, fma, native
from diffsl_lab.native.lockstep import count_of
from diffsl_lab.solver.ensemble.job import MODEL
from diffsl_lab.solver.ensemble.member import (
    Member,
    aim,
    copy,
    evaluate_rhs,
    hand_back,
    look_ahead,
    needs_search,
    note_peak,
    shared_rtol,
    sum_of_squares,
    weigh,
)
from diffsl_lab.solver.ensemble.signs import overshoots
from diffsl_lab.solver.methods import taylor
from diffsl_lab.solver.methods.method import DEPTH
from diffsl_lab.solver.methods.stiffness import NOTES_STIFFNESS
from diffsl_lab.solver.methods.taylor import WIDEST_RANGE
from diffsl_lab.solver.status import Setback
from diffsl_lab.solver.stepping.stepper import reject
from diffsl_lab.solver.stepping.vectors import rough_log2


@native
def start(m: Member) -> float:
    return taylor.forget(m.taylor, m.tolerances)


@native
def step(m: Member, is_on: bool) -> bool:
    """All lanes share one series. One that is new or rejected has it found again for all."""
    own, clock, n, order = m.taylor, m.clock, MODEL.value.n, taylor.usual_order(shared_rtol(m.job))
    if count_of(is_on and (own.order == 0 or m.attempt.failures > 0)):
        _expand(m, order, clock.t, m.x)
        if is_on and own.order == 0:
            own.order, own.longest = order, clock.h
            _limit_step(m, order, clock.h)
    aim(m, is_on)
    new, slope, weights = Floats.zeros(n), Floats.zeros(n), Floats.zeros(n)
    _sum_series(m, order, new, slope)
    if count_of(is_on and _may_be_due(m)):
        _store_interpolant(m, order, new)
    _expand(m, order, clock.t_new, new)
    defect = _measure_defect(m, new, slope, weights)
    of_state = sum_of_squares(new, weights, 1)
    is_small = is_on and defect < math.inf and not taylor.is_too_large(defect, of_state)
    note_peak(m, is_small, new, weights)
    is_accepted = is_small and not overshoots(m, is_small, new)
    if is_on and not is_accepted:
        factor = taylor.shrinkage(m.attempt) if defect < math.inf and not is_small else 0.25
        reject(m.attempt, clock, Setback.ERROR, factor)
    if is_accepted:
        copy(m.x, new, n)
        copy(m.tolerances.weights, weights, n)
        taylor.move_on(own, m.attempt, clock)
        last = _limit_step(m, order, clock.taken)
        look_ahead(m)
        if own.wait == 0:
            _look_for_stiffness(m, order, last, of_state)
    return is_accepted


@native(rolled=True)
def _expand(m: Member, order: int, t: float, x: Floats) -> None:
    n = MODEL.value.n
    given = Floats.zeros(LANES + 2 * n)
    given[0] = order
    copy(given[LANES:], x, n)
    if MODEL.value.has_actions:
        copy(given[LANES + n :], m.dosing.rates, n)
    MODEL.value.rhs.series(m.frame, t, given, m.taylor.series)


@native(rolled=True)
def _sum_series(m: Member, order: int, new: Floats, slope: Floats) -> None:
    n, series, h = MODEL.value.n, m.taylor.series, m.clock.taken
    square, top = h * h, order // 2 * 2
    for i in range(n):
        even, odd = series[top * n + i], series[(top + 1) * n + i] if top < order else 0.0
        even_slope = odd_slope = 0.0
        for k in range(top - 2, -1, -2):
            even_slope, odd_slope = fma(square, even_slope, even), fma(square, odd_slope, odd)
            even = fma(square, even, series[k * n + i])
            odd = fma(square, odd, series[(k + 1) * n + i])
        new[i], slope[i] = fma(h, odd, even), taylor.slope_from(h, odd, even_slope, odd_slope)


@native
def _may_be_due(m: Member) -> bool:
    """Foresee `look_ahead`: by the time that it knows, this step's series is gone."""
    clock = m.clock
    is_read = (m.next_time - clock.t_new) * clock.direction <= 0.0 or needs_search(m, clock.t_new)
    return taylor.may_arrive(clock, m.dosing.due) or is_read


@native(rolled=True)
def _store_interpolant(m: Member, order: int, new: Floats) -> None:
    n, h, rows = MODEL.value.n, m.clock.taken, m.history.rows
    for i in range(n):
        partial = 0.0
        for k in reversed(range(1, order + 1)):
            partial = rows[k * n + i] = fma(h, partial, m.taylor.series[k * n + i])
        rows[i] = new[i]
    m.history.degree = order
    for k in range(1, DEPTH.value):
        m.history.nodes[k] = h


@native(rolled=True)
def _measure_defect(m: Member, new: Floats, slope: Floats, weights: Floats) -> float:
    n, tolerances, parts = MODEL.value.n, m.tolerances, Floats.zeros(MODEL.value.n)
    weigh(m, new, parts)
    for i in range(n):
        error = (m.taylor.series[n + i] - slope[i]) * m.clock.taken
        parts[i] = fma(abs(error), parts[i], new[i] * 0.0)
        weights[i] = 1.0 / fma(tolerances.rtol, abs(new[i]), tolerances.atol[i])
    return _total(parts)


@native
def _limit_step(m: Member, order: int, h: float) -> float:
    """Shorten the next step to suit a series that is for about `h`. Return its last size."""
    own, n = m.taylor, MODEL.value.n
    last, before = _size(m, own.series[order * n :]), _size(m, own.series[(order - 1) * n :])
    by_roots = taylor.clear_of_roots(own, m.tolerances, order, own.series[(order + 1) * n])
    m.clock.h = min(taylor.allowed_by(order, last, before, by_roots), m.clock.h)
    if order * abs(rough_log2(h)) > WIDEST_RANGE or not last + before < math.inf:
        hand_back(m)
    return last


@native(rolled=True)
def _look_for_stiffness(m: Member, order: int, last: float, of_state: float) -> None:
    n, series, distance = MODEL.value.n, m.taylor.series, taylor.probe_distance(of_state)
    point, turns, factor = Floats.zeros(n), Floats.zeros(n), distance / last
    for i in range(n):
        point[i] = fma(factor, series[order * n + i], m.x[i])
    evaluate_rhs(m, m.clock.t, point, turns)
    for i in range(n):
        turns[i] -= series[n + i]
    rate = _size(m, turns) / distance if factor < math.inf else 0.0
    taylor.take_in_rate(m.taylor, m.clock, rate, _size(m, series[n:]) / distance)
    if NOTES_STIFFNESS.value and m.taylor.is_held:
        hand_back(m)


@native(rolled=True)
def _size(m: Member, row: Floats) -> float:
    parts = Floats.zeros(MODEL.value.n)
    for i in range(MODEL.value.n):
        parts[i] = abs(row[i]) * m.tolerances.weights[i]
    return _total(parts)


@native(rolled=True)
def _total(parts: Floats) -> float:
    """Add up in the order of the full solver, whose SIMD lanes are states."""
    sums = Floats.zeros(LANES)
    for i in range(MODEL.value.n):
        sums[i % LANES] = sums[i % LANES] + parts[i] if i >= LANES else parts[i]
    return (sums[0] + sums[2]) + (sums[1] + sums[3])
