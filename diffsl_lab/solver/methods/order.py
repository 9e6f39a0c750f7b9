"""Choosing the order and the length of the next step of BDF.

This works with logarithms to base 2. The values are those that cost least at equal achieved error,
over two dozen stiff and non-stiff problems.
"""

import math
from typing import Annotated

from diffsl_lab.native import Embedded, Floats, Record, fma, native
from diffsl_lab.solver.safeguards import STABILITY_LIMIT
from diffsl_lab.solver.safeguards.stability_limit import StabilityLimit, wants_order_two
from diffsl_lab.solver.stepping.history import History
from diffsl_lab.solver.stepping.vectors import rough_exp2, rough_log2

MAX_ORDER = 6
"""The last that is stable at all, and only for modes within 18° of the negative real axis. Where
others limit the step, the differences stop falling, and a lower order is chosen."""
_MAX_ORDER_AT_START = 5
POINTS = MAX_ORDER + 2

# The numerical differentiation formulas trade a little stability for accuracy. Up to order 4 these
# are 0.4 of the kappas of Shampine & Reichelt (1997), "The MATLAB ODE Suite", table 1.
_KAPPA = (0.0, -0.074, -0.044, -0.033, -0.017, -0.013, 0.0)
_HARMONIC = (0.0, 1.0, 3 / 2, 11 / 6, 25 / 12, 137 / 60, 49 / 20)
# Each table below is by order. `_EVEN_SHARE` is BDF's error constant where the steps are equal.
_C_FACTOR = tuple(1.0 / (1.0 - kappa) for kappa in _KAPPA)
_ERROR_FACTOR = tuple(1.0 + _KAPPA[k] * _HARMONIC[k] * (k + 1) for k in range(MAX_ORDER + 1))
_EVEN_SHARE = tuple(1.0 / (k + 1) for k in range(MAX_ORDER + 1))
_EXPONENT = tuple(0.5 / (k + 1) for k in range(MAX_ORDER + 1))

_TARGET = -4.0
"""Of the squared error: steps aim at a quarter of the tolerance."""
_HOLD_FROM, _HOLD_TO = -0.015, 0.45
"""Within this range the step stays as it is, and with it the Newton matrix."""
_RISE_GAIN, _FALL_GAIN = 0.65, 2.0
_MOST_GROWTH = (0.0, 1.2, 1.0, 0.7, 0.6, 0.35, 0.2)
_MOST_GROWTH_AT_START = 3.5
_RAISING_MARGIN = 0.05
_SETTLING_STEPS = 3


class Formula(Record):
    """That of the step in hand."""

    h: float
    psi: Annotated[Floats, f"{POINTS}"]
    """The distance from the new time back to each point of the history."""
    product: float
    """Of `psi[0]` to `psi[k]`."""


class OrderControl(Record):
    order: int
    is_starting: bool
    steps_at_order: int
    steps_favouring_lower: int
    stability: Embedded[StabilityLimit]


@native(inline=True, rolled=True)
def set_formula(formula: Formula, history: History, h: float, k: int) -> tuple[float, float]:
    """Return the corrector's c, and the factor from the correction to the error."""
    psi, product, slope = formula.psi, 1.0, 0.0  # slope / product becomes the sum of 1 / psi[j].
    for j in range(POINTS):
        psi[j] = h + history.nodes[j]
    for j in range(k):
        slope = fma(slope, psi[j], product)
        product *= psi[j]
    formula.h, formula.product = h, product * psi[k]
    if history.degree == 1:
        # The start gives a point and a slope, with which the trapezoidal rule is an order better.
        return 0.5 * h, 0.5
    return product / slope * _C_FACTOR[k], _error_constant(formula, k)


@native(inline=True)
def _error_constant(formula: Formula, order: int) -> float:
    """Return the factor from the correction to the error.

    A step much shorter than those before it gets no credit for that: most likely F bends within
    it, and then the smooth past says nothing of its error.
    """
    return max(formula.h / formula.psi[order], _EVEN_SHARE[order]) * _ERROR_FACTOR[order]


@native(inline=True)
def growth_for(order: int, error: float) -> float:
    """Return log2 of the factor by which a step with this squared error may grow."""
    return (_TARGET - rough_log2(error)) * _EXPONENT[order]


@native(inline=True)
def _growth_at(formula: Formula, order: int, squares: float) -> float:
    constant = _error_constant(formula, order)
    return growth_for(order, squares * constant * constant)


@native(inline=True)
def choose_order(
    control: OrderControl, formula: Formula, lower: float, error: float, higher: float
) -> tuple[int, float]:
    """Return the order that allows the longest step, and its growth.

    `error` is the step's mean squared error. `lower` and `higher` are the mean squares of the
    corrections that one order less, and one more, would have made.
    """
    k, growth = control.order, growth_for(control.order, error)
    if not 1e-200 < abs(formula.product) < 1e200:
        return max(k - 1, 1), growth  # The differences would leave the range of a double.
    # Order 2 is as stable as order 1, which can look better than it is: never go back to that.
    down = _growth_at(formula, k - 1, lower) if k > 2 else -math.inf
    if control.is_starting:
        # Too few points to judge a higher order: raise it for as long as that has helped.
        control.is_starting = k < _MAX_ORDER_AT_START and growth > max(down, 0.0)
        return k + 1 if control.is_starting else k, growth
    squares = error * (k + 1) * (k + 1)
    if STABILITY_LIMIT.value and wants_order_two(
        control.stability, k, abs(formula.h), lower, squares, higher
    ):
        return 2, growth - 0.1 * (k - 2)
    # One step's estimate can be small by chance, above all just after a change of order.
    control.steps_favouring_lower = control.steps_favouring_lower + 1 if down > growth else 0
    is_settled = control.steps_at_order >= _SETTLING_STEPS
    if control.steps_favouring_lower >= 2 and is_settled:
        return k - 1, down
    if k < MAX_ORDER and is_settled and not control.steps_favouring_lower:
        up = _growth_at(formula, k + 1, higher) - _RAISING_MARGIN
        if up > growth:
            return k + 1, up
    return k, growth


@native(inline=True)
def set_order(control: OrderControl, order: int) -> None:
    if order != control.order:
        control.order, control.steps_at_order = order, 0


@native(inline=True)
def next_length(control: OrderControl, h: float, growth: float, may_grow: bool) -> float:
    if growth < _HOLD_FROM:
        return h * rough_exp2(max(_FALL_GAIN * growth, -1.0))
    if control.is_starting:
        return h * rough_exp2(min(growth, _MOST_GROWTH_AT_START))
    if growth > _HOLD_TO and may_grow:
        return h * rough_exp2(min(_RISE_GAIN * growth, _MOST_GROWTH[control.order]))
    return h
