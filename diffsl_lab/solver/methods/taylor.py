"""The Taylor method: a step sums the series that the model itself writes down.

The order follows from the tolerance, and the step from the last two coefficients (Jorba & Zou 2005,
"A software package for the numerical integration of ODEs by means of high-order Taylor methods").
Those may vanish, or miss what begins later. So each step is also checked at its end, where the
slope of its polynomial must agree with F. That costs little, as the next series begins with F.
"""

import math
from typing import Annotated

from diffsl_lab.native import (
    LANES,
    Address,
    Floats,
    Number,
    address_of,
    fma,
    native,
    splat,
    sqrt,
    total,
)
from diffsl_lab.solver.methods.method import DEPTH, Method
from diffsl_lab.solver.methods.stiffness import NOTES_STIFFNESS, judge_stiffness
from diffsl_lab.solver.model import RHS, SERIES, call_kernel
from diffsl_lab.solver.report.output import needs_interpolant
from diffsl_lab.solver.run import Run, evaluate_rhs
from diffsl_lab.solver.safeguards.positivity import overshoots
from diffsl_lab.solver.settings import EPS
from diffsl_lab.solver.sizes import stride_of
from diffsl_lab.solver.status import Setback, Status
from diffsl_lab.solver.stepping.clock import Clock, aim, is_sliver, tick
from diffsl_lab.solver.stepping.history import differences
from diffsl_lab.solver.stepping.stepper import Attempt, MethodMemory, reject
from diffsl_lab.solver.stepping.tolerances import Tolerances, usual_rtol, weight
from diffsl_lab.solver.stepping.vectors import combine, copy, rough_exp2, rough_log2
from diffsl_lab.solver.system import HIGHEST_ORDER

WIDEST_RANGE = 900.0
"""In bits, of the powers of a step: the coefficients must make up for them within the doubles."""
_MOST_GROWTH = 8.0
_LAST_TERMS = -4.0
"""The logarithm of the size, in tolerances, that a step gives them."""
_SHORT_OF_A_ROOT = -0.25
_LARGEST_DEFECT = 4.0
"""Times the step, in tolerances. The error is less: by the order, if the series is right."""
_ROUNDING = 64.0 * EPS
_NEAR_BOUND = 0.65
_LEAST_MOTION = 10.0
"""In distances of the probe. A step that the solution itself sets moves it much further."""
_STEPS_BETWEEN_PROBES = 8


class Taylor(MethodMemory):
    series: Annotated[Floats, "2 * (depth + 1) * stride"]
    """The model's `series` at `x`, and that at the end of the attempt."""
    current: int
    """Where the former begins."""
    given: Annotated[Floats, f"{LANES} + 2 * stride"]
    """Its argument: the order, a state, and the rates of infusions."""
    order: int
    """That of the series at `x`, or 0 until it has been found."""
    longest: float
    """The longest step so far."""
    wait: int
    """How many more steps to take before looking for stiffness."""
    is_held: bool
    """Whether stiffness seems to have set the length of the last step."""
    held_steps: int


@native(inline=True)
def _memory(s: Run) -> Taylor:
    return Taylor.at(address_of(s.stepper.own))


@native(inline=True)
def usual_order(rtol: float) -> int:
    """Higher than Jorba and Zou's, as the time of a step grows little faster than its order."""
    return min(int(7.5 - 0.42 * rough_log2(min(rtol, 1e-2))), HIGHEST_ORDER)


@native(inline=True)
def stable_up_to(order: int) -> float:
    """The region of stability is nearly a half disc, with this radius."""
    return 0.375 * order + 1.3


@native
def start(run: Address) -> float:
    s = Run.at(run)
    own, stride = _memory(s), stride_of(s.sizes)
    rates = s.agenda.rates if s.model.is_infusing else s.work.zeros
    copy(own.given[LANES + stride :], rates, stride)
    own.current = 0
    return forget(own, s.tolerances)


@native(inline=True)
def forget(own: Taylor, tolerances: Tolerances) -> float:
    """Return a stretch that leaves the first step to the series."""
    own.order, own.wait, own.is_held, own.held_steps = 0, 1, False, 0
    return 1.0 / usual_rtol(tolerances)


@native
def step(run: Address, limit: float) -> int:
    s = Run.at(run)
    own, clock = _memory(s), s.clock
    if not own.order:
        _begin(s, own)
    if not aim(clock, limit):
        return Status.COLLAPSED
    s.attempt.order = own.order
    other = (DEPTH.value + 1) * stride_of(s.sizes) - own.current  # The two series take turns.
    _sum_series(s, own)
    order = _expand(s, own, clock.t_new, clock.taken, own.series[other:])
    defect, of_state = _measure_defect(s, own, own.series[other:])
    if not defect < math.inf:
        s.fault.column = 0
        return reject(s.attempt, clock, Setback.NONFINITE, 0.25)
    if is_too_large(defect, of_state):
        return reject(s.attempt, clock, Setback.ERROR, shrinkage(s.attempt))
    s.notes.peak = max(s.notes.peak, of_state)
    if overshoots(s, own.given[LANES:]):
        return reject(s.attempt, clock, Setback.OVERSHOT, 0.25)
    _store_end(s, own, own.series[other:])
    if needs_interpolant(s) or may_arrive(clock, limit):
        _store_interpolant(s, own)
    own.current, own.order = other, order
    move_on(own, s.attempt, clock)
    clock.h = min(_longest_step(s, own), clock.h)
    return Status.GOING if own.wait > 0 else _look_for_stiffness(s, own, of_state)


@native(inline=True)
def is_too_large(defect: float, of_state: float) -> bool:
    """`of_state` is the weighted sum of squares of the state, whose rounding errors are allowed."""
    return defect > _LARGEST_DEFECT and defect > _ROUNDING * sqrt(of_state)


@native(inline=True)
def shrinkage(attempt: Attempt) -> float:
    """A little is enough, unless the series is wrong, and its defect falls slowly."""
    return 0.25 if attempt.failures else 0.7


@native(inline=True)
def move_on(own: Taylor, attempt: Attempt, clock: Clock) -> None:
    tick(clock)
    clock.h = (1.0 if attempt.failures else _MOST_GROWTH) * abs(clock.taken)
    own.longest, own.wait, attempt.failures = max(own.longest, abs(clock.taken)), own.wait - 1, 0


@native(inline=False)
def _begin(s: Run, own: Taylor) -> None:
    copy(own.given[LANES:], s.work.x, stride_of(s.sizes))
    own.order, own.longest = _expand(s, own, s.clock.t, s.clock.h, own.series), s.clock.h
    s.clock.h = min(_longest_step(s, own), s.clock.h)


@native(inline=True)
def _expand(s: Run, own: Taylor, t: float, h: float, series: Floats) -> int:
    """Find the series at the `given` state, for steps about as long as `h`. Return its order."""
    order, bits = usual_order(s.tolerances.rtol), abs(rough_log2(h))
    if order * bits > WIDEST_RANGE:
        order = _order_within_range(bits)
    own.given[0] = order
    call_kernel(s.model, RHS + SERIES, t, own.given, series)
    s.counts.rhs_calls += 1
    return order


@native(inline=False)
def _order_within_range(bits: float) -> int:
    """Out of line, so that the next series need not wait for it."""
    return max(int(WIDEST_RANGE / bits), 2)


@native(inline=True)
def _sum_series(s: Run, own: Taylor) -> None:
    """Set the `given` state to the end of the attempt, and `change` to the slope there.

    Horner's rule runs in the square of the step, on the even and the odd terms side by side.
    """
    h, stride, series = s.clock.taken, stride_of(s.sizes), own.series[own.current :]
    square, top = h * h, own.order // 2 * 2
    for i in range(0, stride, LANES):
        even = series.load(top * stride + i)
        odd = series.load((top + 1) * stride + i) if top < own.order else splat(0.0)
        even_slope = odd_slope = splat(0.0)
        for k in range(top - 2, -1, -2):
            even_slope, odd_slope = fma(square, even_slope, even), fma(square, odd_slope, odd)
            even = fma(square, even, series.load(k * stride + i))
            odd = fma(square, odd, series.load((k + 1) * stride + i))
        own.given.store(LANES + i, fma(h, odd, even))
        s.work.change.store(i, slope_from(h, odd, even_slope, odd_slope))


@native(inline=True)
def slope_from(h: float, odd: Number, even_slope: Number, odd_slope: Number) -> Number:
    return fma(h + h, fma(h, odd_slope, even_slope), odd)


@native(inline=True)
def _measure_defect(s: Run, own: Taylor, following: Floats) -> tuple[float, float]:
    """Return the size of the step times its defect, and the squared size of its end."""
    stride, x, defects, of_state = stride_of(s.sizes), s.work.x, splat(0.0), splat(0.0)
    for i in range(0, stride, LANES):
        new = own.given.load(LANES + i)
        error = (following.load(stride + i) - s.work.change.load(i)) * s.clock.taken
        nan_unless_finite = new * 0.0
        defects += fma(abs(error), weight(s.tolerances, 0, i, x.load(i), new, x), nan_unless_finite)
        weights = weight(s.tolerances, 0, i, new, new, x)
        of_state = fma(new * weights, new * weights, of_state)
        s.attempt.error.store(i, error)
        s.tolerances.weights.store(i, weights)
    return total(defects), total(of_state)


@native(inline=True)
def _store_end(s: Run, own: Taylor, following: Floats) -> None:
    stride, s.history.degree = stride_of(s.sizes), 1
    for i in range(0, stride, LANES):
        rows, new = differences(s.history.rows, DEPTH.value, i), own.given.load(LANES + i)
        rows.store(0, new)
        rows.store(LANES, following.load(stride + i))
        s.work.x.store(i, new)


@native(inline=True)
def may_arrive(clock: Clock, limit: float) -> bool:
    """Say whether the attempt ends so near `limit` that the rest may be extrapolated."""
    ahead = Clock(t=clock.t_new, origin=clock.origin, h=_MOST_GROWTH * abs(clock.taken))
    return is_sliver(ahead, limit)


@native(inline=False)
def _store_interpolant(s: Run, own: Taylor) -> None:
    """With one point at the step's end and all others at its start, the divided differences are
    the partial sums of Horner's rule.
    """
    h, stride, series = s.clock.taken, stride_of(s.sizes), own.series[own.current :]
    s.history.degree = own.order
    for i in range(0, stride, LANES):
        rows, partial = differences(s.history.rows, DEPTH.value, i), splat(0.0)
        for k in reversed(range(1, own.order + 1)):
            partial = fma(h, partial, series.load(k * stride + i))
            rows.store(k * LANES, partial)
    for k in range(1, DEPTH.value):
        s.history.nodes[k] = h


@native(inline=True)
def _longest_step(s: Run, own: Taylor) -> float:
    """Return the step that the series at `x` allows, up to the last order that is finite."""
    nearness = own.series[own.current + (own.order + 1) * stride_of(s.sizes)]
    by_roots = clear_of_roots(own, s.tolerances, own.order, nearness)
    last, before = _size(s, own, own.order), _size(s, own, own.order - 1)
    if not last + before < math.inf:
        _lower_order(s, own)
        if own.order == 1:
            return math.inf  # Euler's method, whose defect alone limits the step.
        last, before = _size(s, own, own.order), _size(s, own, own.order - 1)
    return allowed_by(own.order, last, before if own.order > 2 else 0.0, by_roots)


@native(inline=True)
def clear_of_roots(own: Taylor, tolerances: Tolerances, order: int, nearness: float) -> float:
    """Return the logarithm of a step that stops short of a zero under a root.

    One kink there would show in the defect, but a second would undo it. So steps go past only once
    they are too short to hide anything that matters.
    """
    shortest = fma(rough_log2(usual_rtol(tolerances)), 1.0 / 3.0, rough_log2(own.longest))
    return max(fma(rough_log2(nearness), -1.0 / (order - 1), _SHORT_OF_A_ROOT), shortest)


@native(inline=True)
def allowed_by(order: int, last: float, before: float, by_roots: float) -> float:
    """Return the step, given the sizes of the last two coefficients."""
    by_last = (_LAST_TERMS - rough_log2(last)) * (1.0 / order)
    by_before = (_LAST_TERMS - rough_log2(before)) * (1.0 / (order - 1))
    return rough_exp2(min(by_last, min(by_before, by_roots)))


@native(inline=True)
def _size(s: Run, own: Taylor, order: int) -> float:
    """A sum of magnitudes, unlike one of squares, has the whole range of the doubles."""
    stride, sizes = stride_of(s.sizes), splat(0.0)
    row = own.series[own.current + order * stride :]
    for i in range(0, stride, LANES):
        sizes += abs(row.load(i)) * s.tolerances.weights.load(i)
    return total(sizes)


@native(inline=False, rolled=True)
def _lower_order(s: Run, own: Taylor) -> None:
    order = 1
    while order < own.order and _size(s, own, order + 1) < 1e300:
        order += 1
    own.order = order


@native(inline=False, rolled=True)
def _look_for_stiffness(s: Run, own: Taylor, of_state: float) -> int:
    """The fastest mode rules the last coefficient, so F tells its rate along that direction."""
    stride, series, work = stride_of(s.sizes), own.series[own.current :], s.work
    distance, turns = probe_distance(of_state), splat(0.0)
    factor = distance / _size(s, own, own.order)
    if factor < math.inf:
        combine(work.point, work.x, factor, series[own.order * stride :], stride)
        evaluate_rhs(s, s.clock.t, work.point, work.change)
        for i in range(0, stride, LANES):
            turn = work.change.load(i) - series.load(stride + i)
            turns += abs(turn) * s.tolerances.weights.load(i)
    take_in_rate(own, s.clock, total(turns) / distance, _size(s, own, 1) / distance)
    return judge_stiffness(s, own.held_steps) if NOTES_STIFFNESS.value else Status.GOING


@native(inline=True)
def probe_distance(of_state: float) -> float:
    """Return, in tolerances, a move that is well above the rounding errors of the state."""
    return fma(1e-8, sqrt(of_state), 1.0)


@native(inline=True)
def take_in_rate(own: Taylor, clock: Clock, rate: float, speed: float) -> None:
    """Judge whether stiffness held the last step back, by the fastest rate and the state's speed.

    Where F bends within a tolerance, as `c / (1e-12 + c)` does at 0, it has no one rate. Then the
    sign is that steps go nowhere, although nothing but the series keeps them short.
    """
    h = abs(clock.taken)
    is_stuck = h * speed < _LEAST_MOTION and (clock.h < 4.0 * h or 64.0 * h < own.longest)
    own.is_held = is_stuck or h * rate > _NEAR_BOUND * stable_up_to(own.order)
    own.held_steps = own.held_steps + 1 if own.is_held else own.held_steps >> 1
    own.wait = 1 if own.held_steps != 0 else _STEPS_BETWEEN_PROBES


TAYLOR = Method(
    "taylor",
    Taylor,
    start,
    step,
    degree=HIGHEST_ORDER,
    stages=0,
    is_implicit=False,
    needs_series=True,
    bindings=((DEPTH, HIGHEST_ORDER + 1),),
)
