"""`methods/erk.py` for a member."""

import math

from diffsl_lab.native import Floats, fma, isnan, native
from diffsl_lab.native.lockstep import count_of
from diffsl_lab.solver.ensemble.job import MODEL
from diffsl_lab.solver.ensemble.member import (
    Member,
    aim,
    all_finite,
    column_rates,
    copy,
    hand_back,
    look_ahead,
    needs_search,
    note_peak,
    sum_of_squares,
    weigh,
    width,
)
from diffsl_lab.solver.ensemble.signs import overshoots
from diffsl_lab.solver.methods import erk
from diffsl_lab.solver.methods.erk import SKIPS
from diffsl_lab.solver.methods.stiffness import FAIR_TRY, NOTES_STIFFNESS
from diffsl_lab.solver.methods.tableaux import CUBIC, TABLEAU, coupling
from diffsl_lab.solver.status import Setback
from diffsl_lab.solver.stepping.clock import stage_time
from diffsl_lab.solver.stepping.stepper import reject
from diffsl_lab.solver.stepping.tolerances import first_stretch
from diffsl_lab.solver.stepping.vectors import rough_log2


@native
def start(m: Member) -> float:
    erk.forget(m.erk)
    return first_stretch(m.tolerances)


@native
def step(m: Member, is_on: bool) -> bool:
    """Every lane does the arithmetic, and those that are on take it to heart."""
    clock, last, stages = m.clock, TABLEAU.value.last, TABLEAU.value.stages
    aim(m, is_on)
    slopes, points = Floats.zeros(stages * width()), Floats.zeros(stages * width())
    copy(slopes, m.v, width())
    _take_stages(m, points, slopes, 1, last + 1)
    is_read = (m.next_time - clock.t_new) * clock.direction < 0.0 or needs_search(m, clock.t_new)
    is_full = stages == last + 1 or (is_on and is_read)
    if stages > last + 1 and count_of(is_full):
        _take_stages(m, points, slopes, last + 1, stages)
        if is_full and not all_finite(
            slopes[(last + 1) * width() :], (stages - last - 1) * width()
        ):
            hand_back(m)

    new, weights = points[last * width() :], Floats.zeros(width())
    weigh(m, new, weights)
    note_peak(m, is_on, new, weights)
    error = _estimate_error(m, slopes, weights)
    log_error, is_small = 0.5 * rough_log2(error), is_on and error <= 1.0
    is_accepted = is_small and not overshoots(m, is_small, new)
    if is_on and not is_accepted:
        factor = erk.shrinkage(log_error) if 1.0 < error < math.inf else 0.25
        reject(m.attempt, clock, Setback.ERROR, factor)
    if is_accepted:
        erk.move_on(m.erk, m.attempt, clock, log_error)
        look_ahead(m)
    _compare_twins(m, points, slopes, weights)
    if is_accepted and m.is_due:
        erk.set_nodes(m.history, clock.taken, TABLEAU.value.degree if is_full else CUBIC)
        _fit_interpolant(m, new, slopes)
    if is_accepted:
        copy(m.x, new, width())
        copy(m.v, slopes[last * width() :], width())
    is_suspect = is_accepted and (erk.is_beyond(m.erk, 1.0) or m.erk.stiff_steps > 0)
    if NOTES_STIFFNESS.value and count_of(is_suspect):
        _judge_stiffness(m, is_suspect)
    if is_on:
        copy(m.tolerances.weights, weights, width())
    return is_accepted


@native
def _judge_stiffness(m: Member, is_on: bool) -> None:
    if is_on and erk.seems_stiff(m.erk) and isnan(m.stiff_at):
        m.stiff_at = m.clock.t
    if is_on and m.erk.stiff_steps > FAIR_TRY:
        hand_back(m)


@native
def _take_stages(m: Member, points: Floats, slopes: Floats, first: int, end: int) -> None:
    for stage in range(first, end):
        point = points[stage * width() :]
        _stage_point(m, slopes, stage, point)
        t = stage_time(m.clock, TABLEAU.value.nodes[stage])
        column_rates(m, t, point, slopes[stage * width() :])


@native(rolled=True)
def _stage_point(m: Member, slopes: Floats, stage: int, point: Floats) -> None:
    for i in range(width()):
        point[i] = fma(m.clock.taken, _mean_slope(slopes[i:], stage), m.x[i])


@native
def _mean_slope(slopes: Floats, stage: int) -> float:
    mean = slopes[0] * coupling(stage, 0)
    for earlier in range(SKIPS.value[stage], stage):
        mean = fma(coupling(stage, earlier), slopes[earlier * width()], mean)
    return mean


@native
def _combine(slopes: Floats, shares: tuple[float, ...], at: int, end: int, factor: float) -> float:
    combined = 0.0
    for stage in range(end):
        if shares[at + stage] != 0.0:
            combined = fma(shares[at + stage] * factor, slopes[stage * width()], combined)
    return combined


@native(rolled=True)
def _estimate_error(m: Member, slopes: Floats, weights: Floats) -> float:
    """Return the worst column's mean square, which is not finite if any is not."""
    errors, worst, end = Floats.zeros(width()), 0.0, TABLEAU.value.last + 1
    for i in range(width()):
        errors[i] = _combine(slopes[i:], TABLEAU.value.error, 0, end, m.clock.taken)
    if MODEL.value.columns == 1:
        return sum_of_squares(errors, weights, 1) / MODEL.value.n
    for at in range(0, width(), MODEL.value.n):
        squares = sum_of_squares(errors[at:], weights[at:], 1)
        worst = max(worst, squares) if squares < math.inf else math.inf
    return worst / MODEL.value.n


@native(rolled=True)
def _compare_twins(m: Member, points: Floats, slopes: Floats, weights: Floats) -> None:
    turns, gaps, h = Floats.zeros(width()), Floats.zeros(width()), m.clock.taken
    last, twin = TABLEAU.value.last * width(), TABLEAU.value.twin * width()
    for i in range(width()):
        turns[i], gaps[i] = slopes[last + i] - slopes[twin + i], points[last + i] - points[twin + i]
    m.erk.turn = h * h * sum_of_squares(turns, weights, MODEL.value.columns)
    m.erk.gap = sum_of_squares(gaps, weights, MODEL.value.columns)


@native(rolled=True)
def _fit_interpolant(m: Member, new: Floats, slopes: Floats) -> None:
    per_time, stages = 1.0 / (m.clock.taken * m.history.per_unit), TABLEAU.value.stages
    for i in range(width()):
        own, rows = slopes[i:], m.history.rows[i:]
        mean, final = _mean_slope(own, TABLEAU.value.last), own[TABLEAU.value.last * width()]
        rows[0], rows[width()], rows[2 * width()] = new[i], final, (final - mean) * per_time
        rows[3 * width()] = (final - mean - (mean - own[0])) * per_time * per_time
        factor = per_time
        for q in range(TABLEAU.value.degree - CUBIC):
            term = _combine(own, TABLEAU.value.dense, q * stages, stages, 1.0)
            rows[(CUBIC + 1 + q) * width()] = term * per_time * per_time * factor
            factor *= per_time
