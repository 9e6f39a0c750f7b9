"""One step of the backward differentiation formulas of orders 1 to 5.

The predictor of order k is the polynomial through the last k + 1 points, wherever they lie, so a
change of step costs nothing. With `psi[j]` the distance from the new time back to point j, the
correction d is the product of `psi[0..k]` and the next divided difference, and so measures the
error (Brenan, Campbell & Petzold 1996, "Numerical Solution of Initial-Value Problems in
Differential-Algebraic Equations", chapter 5).

Sensitivities are corrected after the state, with its matrix (Feehery, Tolsma & Barton 1997,
"Efficient sensitivity analysis of large-scale differential-algebraic systems").
"""

import math

from diffsl_lab.native import LANES, Address, Floats, fma, native, splat, total
from diffsl_lab.solver.core.history import aim, differences, value_and_slope, weight
from diffsl_lab.solver.core.model import LINEARIZE, RHS, call, find_loads, is_loaded, read_mass
from diffsl_lab.solver.core.newton import (
    DISTRUST,
    RESTLESS,
    correct,
    correct_fully,
    count_divergence,
    renew_matrix,
)
from diffsl_lab.solver.core.positivity import overshoots
from diffsl_lab.solver.core.state import EPS, MAX_ORDER, ROWS, SENS, WIDTH, Run, Setback, Status
from diffsl_lab.solver.core.vectors import (
    columns_of,
    combine,
    offset_of,
    rough_exp2,
    rough_log2,
    rough_reciprocal_root,
    run_pass,
    stride_of,
)

# The numerical differentiation formulas trade a little stability for accuracy. These are 0.4 of the
# kappas of Shampine & Reichelt (1997), "The MATLAB ODE Suite", table 1.
_KAPPA = (0.0, -0.074, -0.044, -0.033, -0.017, 0.0)
_HARMONIC = (0.0, 1.0, 3 / 2, 11 / 6, 25 / 12, 137 / 60)
_C_FACTOR = tuple(1.0 / (1.0 - kappa) for kappa in _KAPPA)
_ERROR_FACTOR = tuple(1.0 + _KAPPA[k] * _HARMONIC[k] * (k + 1) for k in range(MAX_ORDER + 1))
_EVEN_SHARE = tuple(1.0 / (k + 1) for k in range(MAX_ORDER + 1))
_EXPONENT = tuple(0.5 / (k + 1) for k in range(MAX_ORDER + 1))

# Step control works with logarithms to base 2. The values are those that cost least at equal
# achieved error, over two dozen stiff and non-stiff problems.
_TARGET = -4.0
"""Of the squared error: steps aim at a quarter of the tolerance."""
_HOLD_FROM, _HOLD_TO = -0.025, 0.45
"""Within this range the step stays as it is, and with it the Newton matrix."""
_RISE_GAIN, _FALL_GAIN = 0.7, 2.0
_MOST_GROWTH = (0.0, 1.2, 1.0, 0.8, 0.6, 0.4)
_MOST_GROWTH_AT_START = 3.5
_RAISING_MARGIN = 0.1
_SETTLING_STEPS = 3
_FLAT = 0.36
"""The squared ratio of successive differences at which a solution is barely resolved."""
_RINGING_STEPS = 150
_DAMPING_STEPS = 1000
_CRAMPED = 1e3 * EPS


@native
def step(run: Address, limit: float) -> int:
    """Attempt one step, ending no later than `limit`."""
    s = Run.at(run)
    if not aim(s, limit):
        return Status.COLLAPSED
    constant = _set_formula(s)
    if not s.iteration:
        _predict_columns(s)
    if s.mass.has_time:
        read_mass(s, s.t_new)
    status = renew_matrix(s)
    if status == Status.NEEDS_MEMORY:
        return status
    if status == Status.SINGULAR:
        return _reject(s, Setback.SINGULAR, 0.0)
    error = 0.0
    for column in range(columns_of(s)):
        if SENS.value and column == 1:
            _linearize(s)
        s.column = column
        if (s.is_wary or s.unrest > RESTLESS) and not column:
            setback, squares = correct_fully(s)
            if s.iteration:
                return Status.NEEDS_MEMORY
        else:
            setback, squares = correct(s)
        error = max(squares * (constant * constant / s.n), error)
        if setback or not error <= 1.0:
            return _reject(s, setback or Setback.ERROR, error)
    if overshoots(s):
        return _reject(s, Setback.OVERSHOT, error)
    _accept(s, error)
    return Status.GOING


@native(inline=True)
def _set_formula(s: Run) -> float:
    """Set `psi`, their `product` and `c`, and return the factor from d to the error."""
    h, k = s.taken, s.order
    product, slope = 1.0, 0.0
    for j in range(ROWS):
        s.psi[j] = h + s.nodes[j]
    for j in range(k):
        slope = fma(slope, s.psi[j], product)
        product *= s.psi[j]
    s.product, s.taken_order = product * s.psi[k], k
    if s.degree == 1:
        # The start gives a point and a slope, with which the trapezoidal rule is an order better.
        s.c = 0.5 * h
        return 0.5
    s.c = product / slope * _C_FACTOR[k]
    return _error_constant(s, k)


@native(inline=True)
def _error_constant(s: Run, order: int) -> float:
    """A step much shorter than those before it gets no credit for that: most likely F bends
    within it, and then the smooth past says nothing of its error.
    """
    return max(s.taken / s.psi[order], _EVEN_SHARE[order]) * _ERROR_FACTOR[order]


@native(inline=True)
def _predict_columns(s: Run) -> None:
    s.column = 0
    state, _ = run_pass(s, _predict, stride_of(s))
    s.looseness, s.peak = rough_reciprocal_root(state * (1.0 / s.n)), max(s.peak, state)
    if SENS.value:
        largest, s.is_cramped = state, abs(s.taken) <= _CRAMPED * abs(s.t)
        for column in range(1, s.columns):
            s.column = column
            squares, _ = run_pass(s, _predict, stride_of(s))
            largest = max(largest, squares)
        s.checked_column = 1 + s.steps % (s.columns - 1)
        s.strictness = max(1e-4, state / largest)


@native(inline=True)
def _predict(run: Address, lo: int, hi: int, sums: Floats) -> None:
    s = Run.at(run)
    if s.order == MAX_ORDER:  # Most steps are of this order, and as a constant it unrolls loops.
        sums[0] = _predict_at(s, MAX_ORDER, lo, hi)
    elif s.order == MAX_ORDER - 1:
        sums[0] = _predict_at(s, MAX_ORDER - 1, lo, hi)
    else:
        sums[0] = _predict_at(s, s.order, lo, hi)


@native(inline=True)
def _psi_for_loop(s: Run, local: Floats) -> Floats:
    """Return `psi`; for a long loop, a copy that LLVM can see no store touches."""
    if WIDTH.value:
        return s.psi
    for j in range(MAX_ORDER + 1):
        local[j] = s.psi[j]
    return local


@native(inline=True)
def _predict_at(s: Run, k: int, lo: int, hi: int) -> float:
    at, squares, psi = offset_of(s), splat(0.0), _psi_for_loop(s, Floats.zeros(ROWS))
    for i in range(lo, hi, LANES):
        rows = differences(s.history, at + i)
        value, slope = value_and_slope(rows, k, psi)
        weights = weight(s, s.column, i, rows.load(0), value)
        squares = fma(value * weights, value * weights, squares)
        s.weights.store(at + i, weights)
        s.v.store(at + i, slope * s.c)
        s.x.store(at + i, value)
    return total(squares)


@native(inline=True)
def _linearize(s: Run) -> None:
    if is_loaded(s):
        state_slope(s, s.point)
        find_loads(s, s.t_new, s.point)
    call(s, RHS + LINEARIZE, s.t_new, s.x, s.f)
    s.rhs_calls += 1


@native
def state_slope(s: Run, slope: Floats) -> None:
    """Write the du/dt that the corrected state has."""
    combine(slope, s.v, 1.0, s.d, s.stride)
    combine(slope, s.zeros, 1.0 / s.c, slope, s.stride)


@native(inline=True)
def _extend(run: Address, lo: int, hi: int, sums: Floats) -> None:
    """Add the new point to the history, and size up the corrections of orders k - 1 and k + 1."""
    s = Run.at(run)
    if s.order == MAX_ORDER:
        _extend_at(s, MAX_ORDER, lo, hi, sums)
    elif s.order == MAX_ORDER - 1:
        _extend_at(s, MAX_ORDER - 1, lo, hi, sums)
    else:
        _extend_at(s, s.order, lo, hi, sums)


@native(inline=True)
def _extend_at(s: Run, k: int, lo: int, hi: int, sums: Floats) -> None:
    at, reciprocal, psi = offset_of(s), 1.0 / s.product, _psi_for_loop(s, Floats.zeros(ROWS))
    lower = higher = splat(0.0)
    for i in range(lo, hi, LANES):
        rows, d = differences(s.history, at + i), s.d.load(at + i)
        weights = s.weights.load(at + i)
        below = fma(rows.load(k * LANES), s.scale, d) * weights
        above = fma(rows.load((k + 1) * LANES), -s.product, d) * weights
        lower, higher = fma(below, below, lower), fma(above, above, higher)
        value = d * reciprocal
        rows.store((k + 1) * LANES, value)
        for j in reversed(range(k + 1)):
            value = fma(psi[j], value, rows.load(j * LANES))
            rows.store(j * LANES, value)
        s.x.store(at + i, value)
    sums[0], sums[1] = total(lower), total(higher)


@native(inline=True)
def _accept(s: Run, error: float) -> None:
    k = s.order
    lower = higher = 0.0
    s.scale = s.product / s.psi[k]
    for column in range(columns_of(s)):
        s.column = column
        below, above = run_pass(s, _extend, stride_of(s))
        lower, higher = max(lower, below), max(higher, above)
    for j in range(1, ROWS):
        s.nodes[j] = s.psi[j - 1]
    s.t, s.lag, s.degree = s.t_new, s.lag_new, k + 1
    s.age += 1
    s.steady += 1
    s.unrest = max(s.unrest - 1, 0)
    s.drift *= DISTRUST
    _plan_next(s, lower / s.n, error, higher / s.n)
    s.failures = 0


@native(inline=True)
def _growth(order: int, error: float) -> float:
    """Return log2 of the factor by which a step with this squared error may grow."""
    return (_TARGET - rough_log2(error)) * _EXPONENT[order]


@native(inline=True)
def _growth_at(s: Run, order: int, squares: float) -> float:
    constant = _error_constant(s, order)
    return _growth(order, squares * constant * constant)


@native(inline=True)
def _is_ringing(s: Run, lower: float, squares: float, higher: float) -> bool:
    """Say whether to use order 2 for now, to be rid of an oscillation that is the method's own.

    Higher orders are unstable for a lightly damped mode once a step spans a tenth of its period.
    They then keep it alive at the size of the tolerance, and the step can grow no further.
    """
    if s.damping:
        in_range = 0.2 * s.ringing_step < abs(s.taken) < 8.0 * s.ringing_step
        s.damping = s.damping - 1 if in_range and higher > 0.03 * squares else 0
        return s.order == 2
    flat = s.order > 2 and squares > _FLAT * lower
    if not s.ringing or abs(s.taken) > 2.0 * s.ringing_step:
        s.ringing, s.ringing_step = 0, abs(s.taken)
    s.ringing = s.ringing + 1 if flat else max(s.ringing - 2, 0)
    if s.ringing < _RINGING_STEPS:
        return False
    s.ringing, s.damping = 0, _DAMPING_STEPS
    return True


@native(inline=True)
def _choose_order(s: Run, error: float, lower: float, higher: float) -> tuple[int, float]:
    """Return the order that allows the longest step, and its growth."""
    k, growth = s.order, _growth(s.order, error)
    if not 1e-200 < abs(s.product) < 1e200:
        return max(k - 1, 1), growth  # The differences would leave the range of a double.
    # Order 2 is as stable as order 1, which can look better than it is: never go back to that.
    down = _growth_at(s, k - 1, lower) if k > 2 else -math.inf
    if s.starting:
        # Too few points to judge a higher order: raise it for as long as that has helped.
        s.starting = k < MAX_ORDER and growth > max(down, 0.0)
        return k + s.starting, growth
    if _is_ringing(s, lower, error * (k + 1) * (k + 1), higher):
        return 2, growth - 0.1 * (k - 2)
    # One step's estimate can be small by chance, above all just after a change of order.
    s.leaning = s.leaning + 1 if down > growth else 0
    if s.leaning >= 2 and s.steady >= _SETTLING_STEPS:
        return k - 1, down
    if k < MAX_ORDER and s.steady >= _SETTLING_STEPS and not s.leaning:
        up = _growth_at(s, k + 1, higher) - _RAISING_MARGIN
        if up > growth:
            return k + 1, up
    return k, growth


@native(inline=True)
def _plan_next(s: Run, lower: float, error: float, higher: float) -> None:
    order, growth = _choose_order(s, error, lower, higher)
    if order != s.order:
        s.order, s.steady = order, 0
    s.h = abs(s.taken)
    s.falls = min(s.falls + 1, 10) if growth < _HOLD_FROM else max(s.falls - 1, 0)
    if growth < _HOLD_FROM:
        s.h *= rough_exp2(max(_FALL_GAIN * growth, -1.0))
    elif s.starting:
        s.h *= rough_exp2(min(growth, _MOST_GROWTH_AT_START))
    elif growth > _HOLD_TO and not s.failures:
        s.h *= rough_exp2(min(_RISE_GAIN * growth, _MOST_GROWTH[order]))


@native(inline=False)
def _reject(s: Run, setback: int, error: float) -> int:
    s.setback, s.iteration = setback, 0
    s.failures += 1
    factor = 0.25
    if setback == Setback.OVERSHOT:
        s.starting = False
    elif setback != Setback.ERROR:
        if setback == Setback.DIVERGED:
            count_divergence(s)
            if s.age > 0 or s.newton.c != s.c:
                factor = 1.0  # A fresh matrix may be all that is needed.
        s.has_jacobian = False
    elif s.degree == 1:
        factor = rough_exp2(max(_growth(1, error) - 0.5, -10.0))
    else:
        s.starting = False
        if s.failures < 3:
            factor = rough_exp2(max(1.25 * _growth(s.order, error), -2.0))
    if s.failures > 1 and s.order > 1 and factor < 1.0:
        s.order, s.steady = s.order - 1, 0
    s.h = min(s.h, abs(s.taken)) * factor
    return Status.REJECTED
