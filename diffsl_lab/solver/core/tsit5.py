"""One step of an explicit Runge-Kutta pair of orders 5 and 4, with a quartic interpolant.

Method: Tsitouras (2011), "Runge-Kutta pairs of order 5(4) satisfying only the first column
simplifying assumption", Comput. Math. Appl. 62(2), 770-775. The test for stiffness is that of
Hairer & Wanner, "Solving Ordinary Differential Equations II", section IV.2.
"""

import math

from diffsl_lab.native import LANES, Address, Floats, Lanes, fma, isnan, native, splat, total
from diffsl_lab.solver.core.history import aim, differences, weight
from diffsl_lab.solver.core.linear import constrain, factorize
from diffsl_lab.solver.core.model import RHS, call, column_rates, read_mass
from diffsl_lab.solver.core.positivity import overshoots
from diffsl_lab.solver.core.state import MASS, SENS, STAGES, Run, Setback, Status
from diffsl_lab.solver.core.vectors import (
    columns_of,
    offset_of,
    rough_exp2,
    rough_log2,
    run_pass,
    stride_of,
)

# fmt: off
NODES = (0.0, 0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0)
# The lower triangle of the tableau, by rows. The last row holds the weights of the step.
TABLEAU = (
    0.161,
    -0.008480655492356989, 0.335480655492357,
    2.8971530571054935, -6.359448489975075, 4.3622954328695815,
    5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525,
    5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
    -0.028269050394068383,
    0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
    2.324710524099774,
)
ERROR_WEIGHTS = (
    -0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
    0.5823571654525552, -0.45808210592918697, 1 / 66,
)
# The interpolant's leading coefficient. Its values and slopes at both ends fix the others.
QUARTIC = (
    -1.0530884977290216, 0.1017, 2.490627285651253, -16.548102889244902, 47.37952196281928,
    -34.87065786149661, 2.5,
)
# fmt: on
LAST = STAGES - 1
_STABLE_UP_TO = 3.3
_STIFF_STEPS = 15


@native(inline=True)
def coefficient(stage: int, earlier: int) -> float:
    return TABLEAU[stage * (stage - 1) // 2 + earlier]


@native(inline=True)
def stage_of(s: Run, stages: Floats, stage: int) -> Floats:
    return stages[stage * columns_of(s) * stride_of(s) :]


@native
def step(run: Address, limit: float) -> int:
    """Attempt one step, ending no later than `limit`."""
    s = Run.at(run)
    if not aim(s, limit):
        return Status.COLLAPSED
    s.taken_order = 5
    calls, factorizations = s.rhs_calls, s.factorizations
    for stage in range(1, STAGES):
        s.order = stage
        run_pass(s, _stage_point, columns_of(s) * stride_of(s))
        t = fma(NODES[stage], s.taken, s.t) if NODES[stage] < 1.0 else s.t_new
        status = _slopes(s, t, stage_of(s, s.stage_points, stage), stage_of(s, s.stages, stage))
        if status == Status.NEEDS_MEMORY:
            s.rhs_calls, s.factorizations = calls, factorizations
            return status
        if status == Status.SINGULAR:
            return _reject(s, Setback.SINGULAR, 0.25)
    error = 0.0
    for column in range(columns_of(s)):
        s.column = column
        squares, length = run_pass(s, _estimate_error, stride_of(s))
        if not column:
            s.peak = max(s.peak, length)
        if not squares < math.inf:
            return _reject(s, Setback.NONFINITE, 0.25)
        error = max(error, squares / s.n)
    size = 0.5 * rough_log2(error)
    if error > 1.0:
        return _reject(s, Setback.ERROR, rough_exp2(max(-0.2 * size - 0.2, -3.0)))
    if overshoots(s):
        return _reject(s, Setback.OVERSHOT, 0.25)
    return _accept(s, size)


@native(inline=True)
def _slope(s: Run, stage: int, i: int) -> Lanes:
    if stage == 0:
        return differences(s.history, i).load(LANES)
    return stage_of(s, s.stages, stage).load(i)


@native(inline=True)
def _mean_slope(s: Run, stage: int, i: int) -> Lanes:
    mean = _slope(s, 0, i) * coefficient(stage, 0)
    for earlier in range(1, stage):
        mean = fma(coefficient(stage, earlier), stage_of(s, s.stages, earlier).load(i), mean)
    return mean


@native(inline=True)
def _stage_point(run: Address, lo: int, hi: int, sums: Floats) -> None:
    s = Run.at(run)
    point = stage_of(s, s.stage_points, s.order)
    for i in range(lo, hi, LANES):
        point.store(i, fma(s.taken, _mean_slope(s, s.order, i), s.x.load(i)))


@native(inline=True)
def _slopes(s: Run, t: float, x: Floats, k: Floats) -> int:
    """Set `k` to the derivative of every column."""
    if MASS.value:
        if s.mass.has_time or not s.has_factors:
            read_mass(s, t)
            status = factorize(s, s.mass.rates, 1.0)
            s.has_factors = status == Status.GOING
            if status:
                return status
        call(s, RHS, t, x, s.f)
        s.rhs_calls += 1
        constrain(s, s.mass.rates, s.zeros, s.f, k)
        if SENS.value:
            column_rates(s, t, x, k, s.f)
            for at in range(s.stride, s.columns * s.stride, s.stride):
                constrain(s, s.mass.rates, s.zeros, s.f[at:], k[at:])
    elif SENS.value:
        column_rates(s, t, x, k, k)
    else:
        call(s, RHS, t, x, k)
        s.rhs_calls += 1
    return Status.GOING


@native(inline=True)
def _estimate_error(run: Address, lo: int, hi: int, sums: Floats) -> None:
    s = Run.at(run)
    at, squares, length = offset_of(s), splat(0.0), splat(0.0)
    for i in range(at + lo, at + hi, LANES):
        error = splat(0.0)
        for stage in range(STAGES):
            error = fma(ERROR_WEIGHTS[stage] * s.taken, _slope(s, stage, i), error)
        new = stage_of(s, s.stage_points, LAST).load(i)
        weights = weight(s, s.column, i - at, s.x.load(i), new)
        s.d.store(i, error)
        s.weights.store(i, weights)
        squares = fma(error * weights, error * weights, squares)
        length = fma(new * weights, new * weights, length)
    sums[0], sums[1] = total(squares), total(length)


@native(inline=True)
def _fit_interpolant(run: Address, lo: int, hi: int, sums: Floats) -> None:
    """Store the polynomial, and sum how far apart the last two stages' slopes and points are."""
    s = Run.at(run)
    per_time = 1.0 / s.taken
    slopes = points = splat(0.0)
    for i in range(lo, hi, LANES):
        first, mean, last = _slope(s, 0, i), _mean_slope(s, LAST, i), _slope(s, LAST, i)
        quartic = splat(0.0)
        for stage in range(STAGES):
            quartic = fma(QUARTIC[stage], _slope(s, stage, i), quartic)
        new, weights = stage_of(s, s.stage_points, LAST).load(i), s.weights.load(i)
        turn = (last - _slope(s, LAST - 1, i)) * weights
        gap = (new - stage_of(s, s.stage_points, LAST - 1).load(i)) * weights
        slopes, points = fma(turn, turn, slopes), fma(gap, gap, points)
        rows = differences(s.history, i)
        rows.store(0, new)
        rows.store(LANES, last)
        rows.store(2 * LANES, (last - mean) * per_time)
        rows.store(3 * LANES, (last - mean - (mean - first)) * per_time * per_time)
        rows.store(4 * LANES, quartic * per_time * per_time * per_time)
        s.x.store(i, new)
    sums[0], sums[1] = total(slopes), total(points)


@native(inline=True)
def _accept(s: Run, size: float) -> int:
    """Finish a step whose error has the logarithm `size`, and choose the next by PI control."""
    h = s.taken
    slopes, points = run_pass(s, _fit_interpolant, columns_of(s) * stride_of(s))
    s.t, s.lag, s.degree = s.t_new, s.lag_new, 4
    s.nodes[2] = s.nodes[3] = h
    growth = 0.04 * s.last_error - 0.17 * size - 0.2
    s.h = abs(h) * rough_exp2(min(growth, 0.0 if s.failures else 3.0))
    s.failures, s.last_error = 0, max(size, -13.0)
    if h * h * slopes > _STABLE_UP_TO * _STABLE_UP_TO * points:
        s.stiff_steps, s.steady = s.stiff_steps + 1, 0
    else:
        s.steady += 1
        if s.steady == 6:
            s.stiff_steps = 0
    if s.stiff_steps >= _STIFF_STEPS and isnan(s.stiff_at):
        s.stiff_at, s.noteworthy = s.t, True
    # Stiffness may pass, or an event may end the solve: give up only after a fair try.
    hopeless = abs(s.request.t_end - s.t) > s.h * (s.request.max_steps - s.steps)
    return Status.STIFF if s.stiff_steps > 1000 * _STIFF_STEPS and hopeless else Status.GOING


@native(inline=True)
def _reject(s: Run, setback: int, factor: float) -> int:
    s.setback = setback
    s.failures += 1
    s.h = min(s.h, abs(s.taken)) * factor
    return Status.REJECTED
