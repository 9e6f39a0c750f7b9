"""Several methods as one, which changes over when stiffness comes or goes.

A power iteration on differences of F gives the longest step that the explicit one could take. It
begins unless that is tiny beside the span, and is left once its steps are held by stability. An
implicit one is left if its steps are well within that limit. Each change is a restart, and each
return makes the next change harder. The idea is that of Petzold (1983), "Automatic selection of
methods for solving stiff and nonstiff systems of ordinary differential equations", SIAM J. Sci.
Stat. Comput. 4(1), 136-148.

BDF has the cheaper steps, but takes dozens to get going. So on a tiny model, an ODE whose
factorisation is cheap, or at a loose tolerance, Rodas5P goes first. It hands over for good once it
has taken many steps with no restart, unless the next is near.
"""

import math
from typing import Annotated

from diffsl_lab.native import (
    Address,
    Embedded,
    Floats,
    Ints,
    Setting,
    address_of,
    floor,
    native,
    sqrt,
)
from diffsl_lab.solver.algebra.matrix import constrain
from diffsl_lab.solver.derivatives.tape import KIND, Taped
from diffsl_lab.solver.methods import bdf, erk, erk_adjoint, rosenbrock, taylor
from diffsl_lab.solver.methods.method import DEPTH, Method
from diffsl_lab.solver.methods.stiffness import NOTES_STIFFNESS
from diffsl_lab.solver.methods.tableaux import TABLEAU
from diffsl_lab.solver.request import span_of
from diffsl_lab.solver.run import Run, evaluate_rhs
from diffsl_lab.solver.settings import MASS
from diffsl_lab.solver.status import Start, Status
from diffsl_lab.solver.stepping.stepper import MethodMemory
from diffsl_lab.solver.stepping.tolerances import Tolerances
from diffsl_lab.solver.stepping.vectors import combine, norm

EXPLICIT, BDF, ROSENBROCK = range(3)
_NEAR_BOUND = 0.5
"""The share of its longest stable step at which an explicit method is taken to be held back."""
_WELL_WITHIN = 0.1
"""The share of it below which an implicit method's steps must lie, to be given up."""
_WEIGHT_OF_A_REJECTION = 3
_STEPS_BETWEEN_TRIALS = 400
"""At a stiff kink the twin stages may both lie on its gentle side. So with kinks rejections count
as signs too, and every so many steps, times the patience, the implicit method gets a trial."""
_FIRST_PATIENCE, _MOST_PATIENCE = 5, 1000
_SHORTEST_WAIT, _LONGEST_WAIT = 10, 80
_MOST_EXPLICIT_STEPS = 1000
_CHEAP_MATRIX, _FAIR_MATRIX = 6.0, 10.0
_LOOSE_RTOL = 5e-6
"""BDF factorises whenever its step has grown by half, whatever the tolerance. From here on, Rodas5P
gets through a transient with about as many factorisations, and with less error."""
_MANY_STEPS = 30
"""Since a start, and still ahead: it takes so many for BDF to repay its own start."""
TINY = 4
"""With so few states and no kinks, Rodas5P is the faster however many steps there are."""
_GOLDEN = (math.sqrt(5) - 1) / 2


class Switching(MethodMemory):
    active: int
    implicit: int
    """The member that is to deal with stiffness."""
    evidence: int
    """How many signs there have been of late that stiffness has come or gone."""
    patience: int
    """How many of them it takes to leave the explicit method."""
    wait: int
    """How many more implicit steps to take before looking for one."""
    steps_since_start: int
    steps_in_a_row: int
    """Of the explicit method, over any restarts."""
    steps: Annotated[Ints, "3"]
    slope: Annotated[Floats, "stride"]
    erk: Embedded[erk.Erk]
    bdf: Embedded[bdf.Bdf]


class _WithRosenbrock(Switching):
    rosenbrock: Embedded[rosenbrock.Rosenbrock]


class _WithTaylor(_WithRosenbrock):
    taylor: Embedded[taylor.Taylor]


_HAS_ROSENBROCK = Setting("has_rosenbrock")
HAS_TAYLOR = Setting("has_taylor")
"""Whether that is the explicit member, in place of a Runge-Kutta pair."""


@native(inline=True)
def _lend(s: Run, own: Switching, member: int) -> None:
    """Let a member find its own memory where it looks for it."""
    if HAS_TAYLOR.value and member == EXPLICIT:
        s.stepper.own = _WithTaylor.at(address_of(own)).taylor
    elif member == EXPLICIT:
        s.stepper.own = own.erk
    elif member == BDF:
        s.stepper.own = own.bdf
    else:
        s.stepper.own = _WithRosenbrock.at(address_of(own)).rosenbrock


@native(inline=True)
def _memory(s: Run) -> Switching:
    if HAS_TAYLOR.value:
        return _WithTaylor.at(address_of(s.stepper.own))
    if _HAS_ROSENBROCK.value:
        return _WithRosenbrock.at(address_of(s.stepper.own))
    return Switching.at(address_of(s.stepper.own))


@native
def start(run: Address) -> float:
    s = Run.at(run)
    own = _memory(s)
    if s.course.start == Start.FIRST:
        _begin(s, own)
    if MASS.value and s.mass.singular:
        own.active, own.evidence = own.implicit, 0
    _lend(s, own, BDF)
    stretch = bdf.start(run)  # Whichever is active, so that it sees the first start.
    _lend(s, own, own.active)
    if own.active == EXPLICIT:
        stretch = taylor.start(run) if HAS_TAYLOR.value else erk.start(run)
    elif _HAS_ROSENBROCK.value and own.active == ROSENBROCK:
        stretch = rosenbrock.start(run)
    s.stepper.own, s.attempt.method, own.steps_since_start = own, own.active, 0
    return stretch


@native
def _begin(s: Run, own: Switching) -> None:
    forget(own, ROSENBROCK if _HAS_ROSENBROCK.value and _suits_rosenbrock(s) else BDF)
    # A few steps of BDF would make more error than all those of a Taylor method.
    if not HAS_TAYLOR.value and not (MASS.value and s.mass.singular):
        choose_first(own, span_of(s.request) / _stable_step(s, s.work.v, 2))


@native(inline=True)
def _suits_rosenbrock(s: Run) -> bool:
    cost = s.algebra.newton.cost
    if s.tolerances.rtol >= _LOOSE_RTOL and cost <= _FAIR_MATRIX and not s.model.has_kinks:
        return True
    return s.sizes.n <= TINY or (cost <= _CHEAP_MATRIX and not s.mass.singular)


@native(inline=True)
def forget(own: Switching, implicit: int) -> None:
    own.steps[EXPLICIT] = own.steps[BDF] = own.steps[ROSENBROCK] = 0
    own.evidence = own.steps_in_a_row = 0
    own.patience, own.wait = _FIRST_PATIENCE, _SHORTEST_WAIT
    own.active, own.implicit = EXPLICIT, implicit


@native(inline=True)
def choose_first(own: Switching, explicit_steps: float) -> None:
    own.active = own.implicit if explicit_steps > _MOST_EXPLICIT_STEPS else EXPLICIT


@native
def step(run: Address, limit: float) -> int:
    s = Run.at(run)
    own = _memory(s)
    has_kinks = s.model.has_kinks
    if own.active == ROSENBROCK and abs(limit - s.clock.t) < _MANY_STEPS * s.clock.h:
        own.steps_since_start = min(own.steps_since_start, _MANY_STEPS - 1)
    if s.clock.lag == 0.0 and own.steps_since_start and changes_member(own, has_kinks, s.sizes.n):
        return Status.WANTS_RESTART
    _lend(s, own, own.active)
    if own.active == EXPLICIT:
        status = taylor.step(run, limit) if HAS_TAYLOR.value else erk.step(run, limit)
    elif _HAS_ROSENBROCK.value and own.active == ROSENBROCK:
        status = rosenbrock.step(run, limit)
    else:
        status = bdf.step(run, limit)
    s.stepper.own = own
    if status == Status.GOING:
        _count_step(s, own)
    elif status == Status.REJECTED and own.active == EXPLICIT:
        count_explicit_rejection(own, has_kinks)
    return status


@native(inline=True)
def _count_step(s: Run, own: Switching) -> None:
    own.steps[own.active] += 1
    if own.active != EXPLICIT:
        if counts_last_of_wait(own) and not (MASS.value and s.mass.singular):
            _look_for_calm(s, own)
    elif HAS_TAYLOR.value:
        count_explicit_step(own, _WithTaylor.at(address_of(own)).taylor.is_held)
    else:
        count_explicit_step(own, is_held_back(own.erk))


@native(inline=True)
def is_held_back(pair: erk.Erk) -> bool:
    return erk.is_beyond(pair, _NEAR_BOUND)


@native(inline=True)
def count_explicit_step(own: Switching, is_held: bool) -> None:
    own.evidence = own.evidence + 1 if is_held else max(own.evidence - 1, 0)
    own.steps_since_start += 1
    own.steps_in_a_row += 1


@native(inline=True)
def count_explicit_rejection(own: Switching, has_kinks: bool) -> None:
    if has_kinks:
        own.evidence += _WEIGHT_OF_A_REJECTION


@native(inline=True)
def counts_last_of_wait(own: Switching) -> bool:
    """Count an implicit step, and say whether it is time to look for calm."""
    own.steps_since_start += 1
    own.wait -= 1
    return own.wait <= 0


@native(inline=True)
def changes_member(own: Switching, has_kinks: bool, n: int) -> bool:
    """Make another member the active one if the evidence calls for that, and say whether it did."""
    before = own.active
    if own.active == EXPLICIT:
        is_trial = has_kinks and own.steps_in_a_row >= _STEPS_BETWEEN_TRIALS * own.patience
        if is_trial or own.evidence >= own.patience:
            own.active = own.implicit
    elif own.evidence >= (own.patience if has_kinks else 2):
        own.active, own.patience = EXPLICIT, min(2 * own.patience, _MOST_PATIENCE)
    elif own.steps_since_start >= _MANY_STEPS and (has_kinks or n > TINY):
        own.active = own.implicit = BDF
    if own.active != before:
        own.evidence, own.wait, own.steps_in_a_row = 0, _SHORTEST_WAIT, 0
    return own.active != before


@native(inline=False)
def _look_for_calm(s: Run, own: Switching) -> None:
    _slope(s, s.work.x, own.slope)
    take_in_calm(own, abs(s.clock.taken) / _stable_step(s, own.slope, 4))


@native(inline=True)
def take_in_calm(own: Switching, share: float) -> None:
    """Weigh an implicit step that was this share of the longest stable explicit one."""
    own.evidence = own.evidence + 1 if share < _WELL_WITHIN else 0
    own.wait = _SHORTEST_WAIT if share < 10.0 else _LONGEST_WAIT


@native(inline=False, rolled=True)
def _stable_step(s: Run, slope: Floats, iterations: int) -> float:
    """Estimate the explicit method's longest stable step at `x`, whose du/dt is `slope`."""
    sizes, change, point, weights = s.sizes, s.work.change, s.work.point, s.tolerances.weights
    for i in range(sizes.n):
        change[i] = irregular(i) / weights[i]
    length = before = norm(sizes, change, weights)
    for _ in range(iterations):
        if length > 0.0:
            combine(point, s.work.x, 1.0 / length, change, sizes.stride)
            _slope(s, point, change)
            combine(change, change, -1.0, slope, sizes.stride)
            before, length = length, norm(sizes, change, weights)
    # In an oscillation two rates of growth take turns, and their geometric mean is the radius.
    return stability_bound(s.tolerances) / sqrt(before * length)


@native(inline=True)
def irregular(i: int) -> float:
    """Return an entry of a vector that is unlikely to be orthogonal to any mode."""
    turns = (i + 1) * _GOLDEN
    return turns - floor(turns) - 0.5


@native(inline=True)
def stability_bound(tolerances: Tolerances) -> float:
    if HAS_TAYLOR.value:
        return taylor.stable_up_to(taylor.usual_order(tolerances.rtol))
    return TABLEAU.value.stable_up_to


@native
def _slope(s: Run, x: Floats, slope: Floats) -> None:
    evaluate_rhs(s, s.clock.t, x, slope)
    if MASS.value:
        constrain(s.mass.rates, s.work.zeros, slope, slope)


@native
def record(run: Address, began: float) -> None:
    s = Run.at(run)
    own = _memory(s)
    _lend(s, own, own.active)
    if own.active == BDF:
        bdf.record(run, began)
    else:
        erk.record(run, began)
    s.stepper.own = own


@native
def transpose(adjoint: Address, header: Floats, body: Floats) -> int:
    if header[KIND] == Taped.STEP:
        return bdf.transpose(adjoint, header, body)
    return erk_adjoint.transpose(adjoint, header, body)


def switching_method(explicit: Method, *, with_rosenbrock: bool) -> Method:
    """Only without Rodas5P and Taylor does it have derivatives."""
    members = [explicit, bdf.BDF]
    if with_rosenbrock:
        members.append(rosenbrock.ROSENBROCK)
    degree = max(member.degree for member in members)
    own = {DEPTH: degree + 1, _HAS_ROSENBROCK: int(with_rosenbrock), NOTES_STIFFNESS: 0}
    own[HAS_TAYLOR] = int(explicit.needs_series)
    memory = _WithRosenbrock if with_rosenbrock else Switching
    return Method(
        "auto",
        _WithTaylor if explicit.needs_series else memory,
        start,
        step,
        record=record,
        transpose=transpose,
        degree=degree,
        stages=explicit.stages,
        is_implicit=True,
        needs_time_derivative=with_rosenbrock,
        needs_series=explicit.needs_series,
        members=tuple(member.name for member in members),
        reads=(MASS,),
        bindings=tuple((dict(explicit.bindings) | own).items()),
    )
