"""Starting a stepper from a consistent state: slopes, sensitivities and the first step's length."""

import math

from diffsl_lab.native import LANES, address_of, isfinite, native, sqrt
from diffsl_lab.solver.core import tape
from diffsl_lab.solver.core.consistent import factor_constraints
from diffsl_lab.solver.core.history import start_history, weight
from diffsl_lab.solver.core.linear import constrain
from diffsl_lab.solver.core.model import (
    LINEARIZE,
    RHS,
    call,
    column_rates,
    find_loads,
    is_loaded,
    push,
)
from diffsl_lab.solver.core.newton import FIRST_DRIFT
from diffsl_lab.solver.core.positivity import set_floors
from diffsl_lab.solver.core.state import EPS, MASS, SENS, TAPE, Run, Setback, Status
from diffsl_lab.solver.core.vectors import (
    all_finite,
    columns_of,
    combine,
    copy,
    norm,
    rough_exp2,
    rough_log2,
)

_LONGEST_FIRST_STEP = 1e-3 / math.pi
"""As a share of the span; irrational, so as not to fall in with the period of a forcing."""


@native(inline=False)
def launch(s: Run) -> int:
    """Begin the history at `x`. Sensitivities come in as derivatives along the moving time."""
    if MASS.value and (SENS.value or not s.mass.singular):
        status = factor_constraints(s, s.t, s.x)
        if status:
            return status
    _state_slope(s)
    if not all_finite(s, s.v):
        return Status.NONFINITE_RATE
    if SENS.value:
        _start_sensitivities(s)
        for column in range(1, s.columns):
            if not all_finite(s, s.v[column * s.stride :]):
                s.column = column
                return Status.NONFINITE_SENSITIVITY
    speed, s.is_cramped = 0.0, False
    for column in range(columns_of(s)):
        at = column * s.stride
        for i in range(0, s.stride, LANES):
            s.weights.store(at + i, weight(s, column, i, s.x.load(at + i), s.x.load(at + i)))
        speed = max(speed, norm(s, s.v[at:], s.weights[at:]))
    if norm(s, s.x, s.weights) * EPS > 1.0:
        return Status.TOO_TIGHT
    _choose_first_step(s, speed)
    start_history(s)
    set_floors(s)
    s.order, s.starting, s.setback = 1, True, Setback.NONE
    s.falls = s.steady = s.leaning = s.ringing = s.damping = s.failures = s.stiff_steps = 0
    s.unrest = s.iteration = 0
    s.has_jacobian = s.has_factors = False
    s.drift, s.last_error = FIRST_DRIFT, -3.0
    return Status.GOING


@native
def _state_slope(s: Run) -> None:
    s.rhs_calls += 1
    if MASS.value and SENS.value and s.mass.singular:
        call(s, RHS + LINEARIZE, s.t, s.x, s.f)
        push(s, RHS, 0, 1.0, s.zeros, s.d)
        constrain(s, s.mass.rates, s.d, s.f, s.v)
        return
    call(s, RHS, s.t, s.x, s.f)
    if MASS.value:
        constrain(s, s.mass.rates, s.zeros, s.f, s.v)
    else:
        copy(s.v, s.f, s.stride)


@native
def _start_sensitivities(s: Run) -> None:
    if MASS.value and s.mass.singular:
        _constrain_sensitivities(s)
    for column in range(1, s.columns):
        x = s.x[column * s.stride :]
        combine(x, x, -s.shift[column], s.v, s.stride)
        s.last_shift[column], s.shift[column] = s.shift[column], 0.0
    column_rates(s, s.t, s.x, s.v, s.f)
    for at in range(s.stride, s.columns * s.stride, s.stride):
        if MASS.value:
            constrain(s, s.mass.rates, s.zeros, s.f[at:], s.v[at:])
        else:
            copy(s.v[at:], s.f[at:], s.stride)


@native
def _constrain_sensitivities(s: Run) -> None:
    """Differentiate what `settle` did: it kept `M (guess - x)` at zero and met the constraints."""
    column_rates(s, s.t, s.x, s.v, s.f)
    combine(s.guess, s.guess, -1.0, s.x, s.stride)
    loaded = null_space_moves(s)
    if loaded:
        find_loads(s, s.t, s.guess)
    for at in range(s.stride, s.columns * s.stride, s.stride):
        constrain(s, s.mass.mover, s.f[at:], s.load[at:] if loaded else s.zeros, s.d)
        combine(s.x[at:], s.x[at:], 1.0, s.d, s.stride)


@native
def null_space_moves(s: Run) -> bool:
    return is_loaded(s) and address_of(s.mass.mover) == address_of(s.mass.rates)


@native
def _choose_first_step(s: Run, speed: float) -> None:
    """Set `h` from the curvature that a short Euler step shows."""
    span = abs(s.request.t_end - s.request.t0)
    shortest = 64.0 * EPS * abs(s.t)
    rtol = min(max(s.request.rtol, 1e-14), 1e-2)
    length = max(min(1e-6 * span, 0.01 / (sqrt(rtol) * speed)), shortest)
    probe = (s.t + s.direction * length) - s.t
    curvature = _probe(s, probe) if probe else 0.0
    if TAPE.value:
        tape.record_launch(s, probe if isfinite(curvature) else 0.0)
    h = 0.7 / sqrt(curvature) if isfinite(curvature) else length
    if s.explicit:
        h *= rough_exp2(-0.25 * rough_log2(rtol))
    s.h = min(h or length, max(_LONGEST_FIRST_STEP * span, shortest))


@native
def _probe(s: Run, probe: float) -> float:
    """Return the size of the second derivative, and complete the algebraic states' slopes.

    Those depend on how the constraints change with time. Nothing but the first predictor rests on
    them, so a difference serves, and spares every model the code of second derivatives.
    """
    width = columns_of(s) * s.stride
    combine(s.point, s.x, probe, s.v, width)
    if SENS.value:
        column_rates(s, s.t + probe, s.point, s.v, s.d)
    else:
        call(s, RHS, s.t + probe, s.point, s.d)
        s.rhs_calls += 1
    combine(s.f, s.d, -1.0, s.f, width)
    curvature = 0.0
    for at in range(0, width, s.stride):
        change = s.f[at:]
        if not all_finite(s, change):
            return norm(s, change, s.zeros)
        if MASS.value:
            if s.mass.singular and (at or not SENS.value):
                constrain(s, s.mass.rates, change, s.zeros, s.d)
                combine(s.v[at:], s.v[at:], 1.0 / probe, s.d, s.stride)
            constrain(s, s.mass.rates, s.zeros, change, change)
        curvature = max(curvature, norm(s, change, s.weights[at:]) / abs(probe))
    return curvature
