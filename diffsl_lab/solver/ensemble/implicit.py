"""`methods/rosenbrock.py` for a member, with the inverse of `linalg/dense.py`."""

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
    note_peak,
    sum_of_squares,
    weigh,
)
from diffsl_lab.solver.ensemble.signs import overshoots
from diffsl_lab.solver.methods import rosenbrock
from diffsl_lab.solver.methods.rosenbrock import DEGREE, LAST, PROBED, STAGES
from diffsl_lab.solver.methods.tableaux import RODAS5P
from diffsl_lab.solver.safeguards.stale_jacobian import is_frozen, unchanged_part
from diffsl_lab.solver.status import Setback
from diffsl_lab.solver.stepping.clock import stage_time
from diffsl_lab.solver.stepping.stepper import reject
from diffsl_lab.solver.stepping.tolerances import first_stretch
from diffsl_lab.solver.stepping.vectors import rough_exp2, rough_log2


@native
def start(m: Member) -> float:
    rosenbrock.forget(m.rosenbrock)
    return first_stretch(m.tolerances)


@native
def step(m: Member, is_on: bool) -> bool:
    clock, n = m.clock, MODEL.value.n
    aim(m, is_on)
    inverse, k, bends = Floats.zeros(n * n), Floats.zeros(STAGES * n), Floats.zeros(DEGREE * n)
    sides, new, weights = Floats.zeros(STAGES * n), Floats.zeros(n), Floats.zeros(n)
    is_again = m.attempt.failures > 0  # The full solver then keeps F and its derivatives.
    m.counts.rhs_calls -= is_again
    m.counts.jacobians += not is_again
    m.counts.factorizations += 1
    _assemble(m, inverse)
    is_regular = _invert(inverse)
    _take_stages(m, inverse, sides, k, new)
    residual, unchanged = _size_up_last_stage(m, sides, k, new)
    _add(new, k[LAST * n :])
    weigh(m, new, weights)
    note_peak(m, is_on, new, weights)
    squares = sum_of_squares(k[LAST * n :], weights, 1)
    if is_on and not (is_regular and squares < math.inf):
        hand_back(m)

    is_stale = squares <= n and is_frozen(residual, unchanged, squares + 0.01 * n)
    error, is_probed = squares, is_on and squares <= n and not is_stale
    if count_of(is_probed):
        defect = _measure_defect(m, inverse, k, new, bends, weights)
        error = rosenbrock.with_defect(squares, defect) if is_probed else squares
    log_error, is_small = 0.5 * rough_log2(error / n), is_on and error <= n and not is_stale
    is_accepted = is_small and not overshoots(m, is_small, new)
    if is_on and not is_accepted:
        growth = rosenbrock.shrinkage(log_error) if error > n and not is_stale else -2.0
        reject(m.attempt, clock, Setback.ERROR, rough_exp2(growth))
    if is_accepted:
        rosenbrock.move_on(m.rosenbrock, m.attempt, clock, log_error)
        look_ahead(m)
        if m.is_due:
            rosenbrock.set_nodes(m.history, clock.taken)
            _store_interpolant(m, new, bends)
        copy(m.x, new, n)
    if is_on:
        copy(m.tolerances.weights, weights, n)
    return is_accepted


@native
def _assemble(m: Member, matrix: Floats) -> None:
    n, c = MODEL.value.n, RODAS5P.gamma * m.clock.taken
    values = Floats.zeros(n * n)
    MODEL.value.rhs.jacobian(m.frame, m.clock.t, m.x, values)
    for entry in range(n * n):
        source, unit = MODEL.value.jacobian[entry], 1.0 if entry % (n + 1) == 0 else 0.0
        matrix[entry] = fma(-c, values[source], unit) if source >= 0 else unit


@native(rolled=True)
def _invert(a: Floats) -> bool:
    """The columns and rows that lanes choose differ, so each swap is tried under a mask."""
    n, is_regular = MODEL.value.n, True
    pivots = Floats.zeros(n)
    for k in range(n):
        pivots[k], largest = k, abs(a[k * n + k])
        for j in range(k + 1, n):
            if abs(a[j * n + k]) > largest:
                pivots[k], largest = j, abs(a[j * n + k])
        is_regular &= 0.0 < largest < math.inf
        _swap(a, k, pivots[k], n, 1)
        _eliminate(a, k)
    for k in reversed(range(n)):
        _swap(a, k, pivots[k], 1, n)
    return is_regular


@native(rolled=True)
def _swap(a: Floats, k: int, other: float, apart: int, along: int) -> None:
    """Swap two columns or rows, which start `apart` times their numbers in, and step `along`."""
    n = MODEL.value.n
    if k < n - 1 and count_of(other != k):
        for j in range(k + 1, n):
            if other == j:
                for i in range(0, n * along, along):
                    a[k * apart + i], a[j * apart + i] = a[j * apart + i], a[k * apart + i]


@native(rolled=True)
def _eliminate(a: Floats, k: int) -> None:
    n = MODEL.value.n
    column, reciprocal = a[k * n :], 1.0 / a[k * n + k]
    for i in range(n):
        column[i] = reciprocal if i == k else column[i] * reciprocal
    for j in range(n):
        if j != k:
            factor = -a[j * n + k]
            for i in range(n):
                at = j * n + i
                a[at] = factor * reciprocal if i == k else fma(factor, column[i], a[at])


@native(rolled=True)
def _multiply(a: Floats, b: Floats, x: Floats) -> None:
    n = MODEL.value.n
    for i in range(n):
        even = odd = 0.0
        for j in range(0, n, 2):
            even = fma(a[j * n + i], b[j], even)
        for j in range(1, n, 2):
            odd = fma(a[j * n + i], b[j], odd)
        x[i] = even + (odd + 0.0 if n % LANES else odd)  # Padding leaves no negative zero.


@native
def _take_stages(m: Member, inverse: Floats, sides: Floats, k: Floats, point: Floats) -> None:
    n, clock = MODEL.value.n, m.clock
    f, carried, by_time = Floats.zeros(n), Floats.zeros(n), Floats.zeros(n)
    if MODEL.value.is_forced:
        MODEL.value.rhs.linearize(m.frame, clock.t, m.x, f)
        MODEL.value.rhs.jvp(m.frame, 1.0, Floats.zeros(n), by_time)
    evaluate_rhs(m, clock.t, m.x, f)
    for stage in range(STAGES):
        if stage:
            _stage_point(m, k, stage, point, carried)
            evaluate_rhs(m, stage_time(clock, RODAS5P.nodes[stage]), point, f)
        _right_hand_side(m, stage, f, carried, by_time, sides[stage * n :])
        _multiply(inverse, sides[stage * n :], k[stage * n :])


@native(rolled=True)
def _stage_point(m: Member, k: Floats, stage: int, point: Floats, carried: Floats) -> None:
    n, row = MODEL.value.n, stage * (stage - 1) // 2
    for i in range(n):
        value, carry = m.x[i], 0.0
        for earlier in range(stage):
            value = fma(RODAS5P.a[row + earlier], k[earlier * n + i], value)
            carry = fma(RODAS5P.carry[row + earlier], k[earlier * n + i], carry)
        point[i], carried[i] = value, carry * RODAS5P.gamma


@native(rolled=True)
def _right_hand_side(
    m: Member, stage: int, f: Floats, carried: Floats, by_time: Floats, side: Floats
) -> None:
    c = RODAS5P.gamma * m.clock.taken
    for i in range(MODEL.value.n):
        side[i] = fma(c, f[i], carried[i]) if stage else f[i] * c
        if MODEL.value.is_forced and stage < STAGES:
            side[i] = fma(c * m.clock.taken * RODAS5P.d[stage], by_time[i], side[i])


@native(rolled=True)
def _size_up_last_stage(m: Member, sides: Floats, k: Floats, point: Floats) -> tuple[float, float]:
    n, weights = MODEL.value.n, m.tolerances.weights
    left, ones, before = Floats.zeros(n), Floats.zeros(n), (LAST - 1) * n
    for i in range(n):
        part = unchanged_part(sides[before + i], sides[LAST * n + i]) * weights[i]
        left[i], ones[i] = rosenbrock.if_moved(part, k[before + i], point[i]), 1.0
    return sum_of_squares(sides[LAST * n :], weights, 1), sum_of_squares(left, ones, 1)


@native(rolled=True)
def _add(x: Floats, change: Floats) -> None:
    for i in range(MODEL.value.n):
        x[i] += change[i]


@native(rolled=True)
def _measure_defect(
    m: Member, inverse: Floats, k: Floats, new: Floats, bends: Floats, weights: Floats
) -> float:
    n = MODEL.value.n
    point, carried, f, side = Floats.zeros(n), Floats.zeros(n), Floats.zeros(n), Floats.zeros(n)
    for i in range(n):
        bend = bend_slope = 0.0
        for j in reversed(range(DEGREE - 1)):
            term = k[LAST * n + i] * RODAS5P.dense[j * STAGES + LAST]
            for stage in range(LAST):
                term = fma(RODAS5P.dense[j * STAGES + stage], k[stage * n + i], term)
            bends[j * n + i] = term
            bend, bend_slope = fma(PROBED, bend, term), fma(PROBED, bend_slope, bend)
        point[i], carried[i] = rosenbrock.at_probe(m.x[i], new[i], bend, bend_slope)
    evaluate_rhs(m, fma(PROBED, m.clock.taken, m.clock.t), point, f)
    _right_hand_side(m, STAGES, f, carried, f, side)
    _multiply(inverse, side, point)
    return sum_of_squares(point, weights, 1)


@native(rolled=True)
def _store_interpolant(m: Member, new: Floats, bends: Floats) -> None:
    n, rows, per_time = MODEL.value.n, m.history.rows, 1.0 / m.clock.taken
    per_step = per_time / m.history.per_unit
    for i in range(n):
        rows[i], rows[n + i], factor = new[i], (new[i] - m.x[i]) * per_time, -per_time
        for j in range(DEGREE - 1):
            factor *= per_step
            rows[(j + 2) * n + i] = bends[j * n + i] * factor
