"""Starting a method from a consistent state: slopes, sensitivities and the first step's length."""

import math

from diffsl_lab.native import LANES, address_of, isfinite, native, sqrt
from diffsl_lab.solver.algebra.linear import factor_constraints, forget_factors
from diffsl_lab.solver.algebra.mass import null_space_moves
from diffsl_lab.solver.algebra.matrix import constrain
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import column_rates, find_loads, push
from diffsl_lab.solver.model import LINEARIZE, RHS, call
from diffsl_lab.solver.report.notes import fail
from diffsl_lab.solver.request import span_of
from diffsl_lab.solver.run import Run, evaluate_rhs
from diffsl_lab.solver.safeguards.floors import set_floors
from diffsl_lab.solver.settings import EPS, MASS, SENS, SURFACES, TAPE
from diffsl_lab.solver.sizes import columns_of, width_of
from diffsl_lab.solver.status import Setback, Start, Status
from diffsl_lab.solver.stepping.clock import Clock
from diffsl_lab.solver.stepping.history import start_history
from diffsl_lab.solver.stepping.tolerances import Tolerances, usual_rtol, weight
from diffsl_lab.solver.stepping.vectors import all_finite, combine, copy, norm

_SHORTEST = 64.0 * EPS
_LONGEST_FIRST_STEP = 1e-3 / math.pi
"""As a share of the span; irrational, so as not to fall in with the period of a forcing."""


@native(inline=False, rolled=True)
def launch(s: Run) -> int:
    """Begin the history at `x`.

    If the time of this start moves with the inputs, the sensitivities come in with that movement,
    `shift` times du/dt, and lose it here.
    """
    sizes, work, clock = s.sizes, s.work, s.clock
    if MASS.value and (SENS.value or not s.mass.singular):
        status = factor_constraints(s, clock.t, work.x)
        if status:
            return status
    state_slope(s, SENS.value != 0)
    if not all_finite(work.v, sizes.stride):
        rates = work.v if all_finite(work.f, sizes.stride) else work.f
        return fail(s.fault, Status.NONFINITE_RATE, rates)
    if SENS.value:
        _start_sensitivities(s)
        for column in range(1, sizes.columns):
            if not all_finite(work.v[column * sizes.stride :], sizes.stride):
                s.fault.column = column
                return Status.NONFINITE_SENSITIVITY
    speed = _weigh_slopes(s)
    if norm(sizes, work.x, s.tolerances.weights) * EPS > 1.0:
        return Status.TOO_TIGHT
    _choose_first_step(s, speed, s.stepper.start(address_of(s)))
    start_history(s.history, work.x, work.v, width_of(sizes))
    clock.started, clock.lag = clock.t, 0.0
    set_floors(s.floors, s.mass, sizes, work.x, s.tolerances.atol, s.course.start == Start.FIRST)
    s.attempt.setback, s.attempt.failures = Setback.NONE, 0
    forget_factors(s)
    return Status.GOING


@native
def state_slope(s: Run, is_exact: bool) -> None:
    """Set `f` and `v`. Unless `is_exact`, algebraic states' slopes lack what time itself adds."""
    work, t = s.work, s.clock.t
    if MASS.value and (SENS.value or SURFACES.value) and is_exact and s.mass.singular:
        call(s.model, RHS + LINEARIZE, t, work.x, work.f)
        s.counts.rhs_calls += 1
        push(s, RHS, 0, 1.0, work.zeros, work.change)
        constrain(s.mass.rates, work.change, work.f, work.v)
        if SURFACES.value and s.sliding.count:  # `rates` lacks the Jacobian's low-rank part.
            push(s, RHS, 0, 1.0, work.v, work.change)
            constrain(s.mass.rates, work.change, work.zeros, work.point)
            combine(work.v, work.v, 1.0, work.point, s.sizes.stride)
        return
    evaluate_rhs(s, t, work.x, work.f)
    if MASS.value:
        constrain(s.mass.rates, work.zeros, work.f, work.v)
    else:
        copy(work.v, work.f, s.sizes.stride)


@native
def _start_sensitivities(s: Run) -> None:
    work, stride, directions = s.work, s.sizes.stride, s.directions
    if MASS.value and s.mass.singular:
        _constrain_sensitivities(s)
    for column in range(1, s.sizes.columns):
        x = work.x[column * stride :]
        combine(x, x, -directions.shift[column], work.v, stride)
        directions.last_shift[column], directions.shift[column] = directions.shift[column], 0.0
    column_rates(s, s.clock.t, work.x, work.v, work.f)
    for at in range(stride, s.sizes.width, stride):
        if MASS.value:
            constrain(s.mass.rates, work.zeros, work.f[at:], work.v[at:])
        else:
            copy(work.v[at:], work.f[at:], stride)


@native
def _constrain_sensitivities(s: Run) -> None:
    """Differentiate `make_consistent`: it kept `M (guess - x)` at zero and met the constraints."""
    work, stride, consistency = s.work, s.sizes.stride, s.consistency
    column_rates(s, s.clock.t, work.x, work.v, work.f)
    combine(consistency.displacement, consistency.guess, -1.0, work.x, stride)
    loaded = null_space_moves(s.mass)
    if loaded:
        find_loads(s, s.clock.t, consistency.displacement)
    for at in range(stride, s.sizes.width, stride):
        load = s.directions.load[at:] if loaded else work.zeros
        constrain(s.mass.mover, work.f[at:], load, work.change)
        combine(work.x[at:], work.x[at:], 1.0, work.change, stride)


@native(rolled=True)
def _weigh_slopes(s: Run) -> float:
    """Set the weights, and return the greatest speed of any column, in tolerances."""
    x, tolerances, speed = s.work.x, s.tolerances, 0.0
    tolerances.jumps.is_near = False
    for column in range(columns_of(s.sizes)):
        at = column * s.sizes.stride
        for i in range(0, s.sizes.stride, LANES):
            value = x.load(at + i)
            tolerances.weights.store(at + i, weight(tolerances, column, i, value, value, x))
        speed = max(speed, norm(s.sizes, s.work.v[at:], tolerances.weights[at:]))
    return speed


@native
def _choose_first_step(s: Run, speed: float, stretch: float) -> None:
    """Set `h` from the curvature that a short Euler step shows."""
    span, clock = span_of(s.request), s.clock
    length = probe_length(clock, s.tolerances, span, speed)
    probe = (clock.t + clock.direction * length) - clock.t
    curvature = _probe(s, probe) if probe else 0.0
    if TAPE.value:
        tape.record_launch(s, probe if isfinite(curvature) else 0.0)
    h = (0.7 / sqrt(curvature) if isfinite(curvature) else length) * stretch
    clock.h = limit_first_step(clock, span, h or length)


@native(inline=True)
def probe_length(clock: Clock, tolerances: Tolerances, span: float, speed: float) -> float:
    length = min(1e-6 * span, 0.01 / (sqrt(usual_rtol(tolerances)) * speed))
    return max(length, _SHORTEST * abs(clock.t))


@native(inline=True)
def limit_first_step(clock: Clock, span: float, h: float) -> float:
    return min(h, max(_LONGEST_FIRST_STEP * span, _SHORTEST * abs(clock.t)))


@native(rolled=True)
def _probe(s: Run, probe: float) -> float:
    """Return the size of the second derivative, and complete the algebraic states' slopes.

    Those depend on how the constraints change with time. Nothing but the first predictor rests on
    them, so a difference serves, and spares every model the code of second derivatives.
    """
    work, stride, width = s.work, s.sizes.stride, width_of(s.sizes)
    combine(work.point, work.x, probe, work.v, width)
    if SENS.value:
        column_rates(s, s.clock.t + probe, work.point, work.v, work.change)
    else:
        evaluate_rhs(s, s.clock.t + probe, work.point, work.change)
    combine(work.change, work.change, -1.0, work.f, width)
    curvature = 0.0
    for at in range(0, width, stride):
        change = work.change[at:]
        if not all_finite(change, stride):
            return math.nan
        if MASS.value:
            if s.mass.singular and (at or not SENS.value):
                constrain(s.mass.rates, change, work.zeros, work.point)
                combine(work.v[at:], work.v[at:], 1.0 / probe, work.point, stride)
            constrain(s.mass.rates, work.zeros, change, change)
        curvature = max(curvature, norm(s.sizes, change, s.tolerances.weights[at:]) / abs(probe))
    return curvature
