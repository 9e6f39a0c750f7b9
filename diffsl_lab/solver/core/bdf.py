"""One step of the backward differentiation formulas of orders 1 to 5.

The predictor of order k is the polynomial through the last k + 1 points, wherever they lie, so a
change of step costs nothing. With `psi[j]` the distance from the new time back to point j, the
correction d is the product of `psi[0..k]` and the next divided difference, and so measures the
error (Brenan, Campbell & Petzold 1996, "Numerical Solution of Initial-Value Problems in
Differential-Algebraic Equations", chapter 5).

Sensitivities are corrected after the state, with its matrix (Feehery, Tolsma & Barton 1997,
"Efficient sensitivity analysis of large-scale differential-algebraic systems").
"""

from diffsl_lab.native import LANES, Address, Floats, fma, native, splat, total
from diffsl_lab.solver.core.history import aim, differences, value_and_slope, weight
from diffsl_lab.solver.core.model import LINEARIZE, RHS, call, find_loads, is_loaded, read_mass
from diffsl_lab.solver.core.newton import correct, renew_matrix
from diffsl_lab.solver.core.state import MAX_ORDER, ROWS, SENS, Run, Setback, Status
from diffsl_lab.solver.core.vectors import (
    columns_of,
    combine,
    offset_of,
    rough_exp2,
    rough_log2,
    run_pass,
    stride_of,
)

_HARMONIC = (0.0, 1.0, 3 / 2, 11 / 6, 25 / 12, 137 / 60)
_KAPPA = (0.0, -0.185, -1 / 9, -0.0823, -0.0415, 0.0)
_ERROR_CONSTANT = (1.0, 1 / 2, 1 / 3, 1 / 4, 1 / 5, 1 / 6, 1 / 7)
_EXPONENT = (1 / 2, 1 / 4, 1 / 6, 1 / 8, 1 / 10, 1 / 12, 1 / 14)


@native
def step(run: Address, limit: float) -> int:
    """Attempt one step, ending no later than `limit`."""
    s = Run.at(run)
    if not aim(s, limit):
        return Status.COLLAPSED
    constant = _set_formula(s)
    for column in range(columns_of(s)):
        s.column = column
        run_pass(s, _predict, stride_of(s))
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
        setback, squares = correct(s)
        error = max(squares * (constant * constant / s.n), error)
        if setback or not error <= 1.0:
            return _reject(s, setback or Setback.ERROR, error)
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
        return s.tune[16]
    if s.tune[0] == 0.0:
        s.c = product / slope / (1.0 - s.tune[17] * _KAPPA[k])
        return h / s.psi[k] * (1.0 + s.tune[17] * _KAPPA[k] * _HARMONIC[k] * (k + 1))
    s.c = h / _HARMONIC[k] / (1.0 - s.tune[17] * _KAPPA[k])
    return max(
        abs(h * slope / product + h / s.psi[k] - h / s.c),
        h / s.psi[k] * (1.0 + s.tune[17] * _KAPPA[k] * _HARMONIC[k] * (k + 1)),
    )


@native(inline=True)
def _predict(run: Address, lo: int, hi: int, sums: Floats) -> None:
    s = Run.at(run)
    at = offset_of(s)
    for i in range(lo, hi, LANES):
        rows = differences(s.history, at + i)
        value, slope = value_and_slope(rows, s.order, s.psi)
        s.weights.store(at + i, weight(s, s.column, i, rows.load(0), value))
        s.v.store(at + i, slope * s.c)
        s.d.store(at + i, splat(0.0))
        s.x.store(at + i, value)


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
    at, k, reciprocal = offset_of(s), s.order, 1.0 / s.product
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
            value = fma(s.psi[j], value, rows.load(j * LANES))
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
    s.t, s.degree = s.t_new, k + 1
    s.age += 1
    s.steady += 1
    s.drift *= s.tune[18]
    _plan_next(s, lower / s.n, error, higher / s.n)
    s.failures = 0


@native(inline=True)
def _growth(s: Run, order: int, error: float) -> float:
    """Return log2 of the factor by which a step with this squared error may grow."""
    return (s.tune[1] - rough_log2(error)) * _EXPONENT[order]


@native(inline=True)
def _plan_next(s: Run, lower: float, error: float, higher: float) -> None:
    """Choose the order and length of the next step."""
    k, h = s.order, s.taken
    order, growth = k, _growth(s, k, error)
    ratio = h / s.psi[k - 1] * (1.0 + s.tune[17] * _KAPPA[k - 1] * _HARMONIC[k - 1] * k)
    down = _growth(s, k - 1, lower * ratio * ratio) - s.tune[2]
    if s.starting:
        s.starting = k < MAX_ORDER and (k == 1 or growth > down) and growth > s.tune[19]
        order += s.starting
    elif k > 1 and down > growth and s.steady >= s.tune[20]:
        order, growth = k - 1, down
    elif k < MAX_ORDER and s.steady > k * s.tune[21] + 1:
        ratio = h / s.psi[k + 1] * (1.0 + s.tune[17] * _KAPPA[k + 1] * _HARMONIC[k + 1] * (k + 2))
        up = _growth(s, k + 1, higher * ratio * ratio) - s.tune[3]
        if up > growth:
            order, growth = k + 1, up
    if not 1e-200 < abs(s.product) < 1e200:
        order = max(k - 1, 1)  # The differences would leave the range of a double.
    if order != k:
        s.order, s.steady = order, 0
    if s.failures:
        growth = min(growth, 0.0)
    if -s.tune[4] <= growth <= s.tune[5]:
        s.h = abs(h)
    else:
        if growth < 0.0:
            growth = growth * s.tune[22] - s.tune[23]
        elif not s.starting:
            growth *= s.tune[6]
        cap = s.tune[7] if s.starting else s.tune[8] + s.tune[9] * (MAX_ORDER - order)
        s.h = abs(h) * rough_exp2(min(growth, cap))


@native(inline=False)
def _reject(s: Run, setback: int, error: float) -> int:
    s.setback = setback
    s.failures += 1
    factor = 0.25
    if setback == Setback.ERROR:
        growth = _growth(s, s.order, error)
        if s.degree == 1:
            factor = rough_exp2(max(growth - 0.5, -10.0))
        else:
            s.starting = False
            factor = rough_exp2(max(growth * s.tune[24], -2.0) if s.failures < 3 else -2.0)
    else:
        if setback == Setback.DIVERGED and (s.age > 0 or s.newton.c != s.c):
            factor = 1.0  # A fresh matrix may be all that is needed.
        s.has_jacobian = False
    if s.failures > 1 and s.order > 1 and factor < 1.0:
        s.order, s.steady = s.order - 1, 0
    s.h = min(s.h, abs(s.taken)) * factor
    return Status.REJECTED
