"""An explicit and an implicit method as one, which changes over when stiffness comes or goes.

A power iteration on differences of F gives the longest step that the explicit one could take. It
begins unless that is tiny beside the span, and is left once its steps are held by stability. The
implicit one is left if its steps are well within that limit. Each change is a restart, and each
return makes the next change harder.
The idea is that of Petzold (1983), "Automatic selection of methods for solving stiff and nonstiff
systems of ordinary differential equations", SIAM J. Sci. Stat. Comput. 4(1), 136-148.
"""

import math
from typing import Annotated

from diffsl_lab.native import Address, Binding, Embedded, Floats, address_of, floor, native, sqrt
from diffsl_lab.solver.algebra.matrix import constrain
from diffsl_lab.solver.derivatives.tape import KIND, Taped
from diffsl_lab.solver.methods import bdf, erk
from diffsl_lab.solver.methods.method import DEPTH, Method
from diffsl_lab.solver.methods.rosenbrock import Rosenbrock
from diffsl_lab.solver.request import span_of
from diffsl_lab.solver.run import Run, evaluate_rhs
from diffsl_lab.solver.settings import MASS
from diffsl_lab.solver.status import Start, Status
from diffsl_lab.solver.stepping.stepper import MethodMemory
from diffsl_lab.solver.stepping.vectors import combine, norm

EXPLICIT, IMPLICIT = 0, 1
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
_GOLDEN = (math.sqrt(5) - 1) / 2


class Pair(MethodMemory):
    active: int
    evidence: int
    """How many signs in a row there have been that the other method would do better."""
    patience: int
    """How many of them it takes to leave the explicit method."""
    wait: int
    """How many more implicit steps to take before looking for one."""
    steps_in_a_row: int
    """Of the explicit method."""
    implicit_steps: int
    slope: Annotated[Floats, "stride"]
    explicit: Embedded[erk.Erk]


class WithBdf(Pair):
    implicit: Embedded[bdf.Bdf]


class WithRosenbrock(Pair):
    implicit: Embedded[Rosenbrock]


_PAIR: Binding[type[WithBdf]] = Binding("pair")
_IMPLICIT: Binding[Method] = Binding("implicit")
_PAIRS: dict[type, type[Pair]] = {bdf.Bdf: WithBdf, Rosenbrock: WithRosenbrock}


@native(inline=True)
def _lend(s: Run, pair: Pair, member: int) -> None:
    """Let a member find its own memory where it looks for it."""
    if member == IMPLICIT:
        s.stepper.own = _PAIR.value.at(address_of(pair)).implicit
    else:
        s.stepper.own = pair.explicit


@native(inline=True)
def _memory(s: Run) -> Pair:
    return _PAIR.value.at(address_of(s.stepper.own))


@native
def start(run: Address) -> float:
    s = Run.at(run)
    pair = _memory(s)
    is_first = s.course.start == Start.FIRST
    if is_first:
        pair.evidence = pair.implicit_steps = pair.steps_in_a_row = 0
        pair.patience, pair.wait = _FIRST_PATIENCE, _SHORTEST_WAIT
    if MASS.value and s.mass.singular:
        pair.active, pair.evidence = IMPLICIT, 0
    elif is_first:
        steps = span_of(s.request) / _stable_step(s, s.work.v, 2)
        pair.active = IMPLICIT if steps > _MOST_EXPLICIT_STEPS else EXPLICIT
    _lend(s, pair, IMPLICIT)
    stretch = _IMPLICIT.value.start(run)
    if pair.active == EXPLICIT:
        _lend(s, pair, EXPLICIT)
        stretch = erk.start(run)
    s.stepper.own, s.attempt.method = pair, pair.active
    return stretch


@native
def step(run: Address, limit: float) -> int:
    s = Run.at(run)
    pair = _memory(s)
    if _is_change_due(s, pair) and s.clock.lag == 0.0 and s.history.degree > 1:
        if pair.active == IMPLICIT:
            pair.patience = min(2 * pair.patience, _MOST_PATIENCE)
        pair.active, pair.evidence, pair.wait = 1 - pair.active, 0, _SHORTEST_WAIT
        pair.steps_in_a_row = 0
        return Status.WANTS_RESTART
    _lend(s, pair, pair.active)
    status = _IMPLICIT.value.step(run, limit) if pair.active else erk.step(run, limit)
    s.stepper.own = pair
    if status == Status.GOING and pair.active == EXPLICIT:
        is_held = erk.is_beyond(pair.explicit, _NEAR_BOUND)
        pair.evidence = pair.evidence + 1 if is_held else max(pair.evidence - 1, 0)
        pair.steps_in_a_row += 1
    elif status == Status.REJECTED and pair.active == EXPLICIT and s.model.has_kinks:
        pair.evidence += _WEIGHT_OF_A_REJECTION
    elif status == Status.GOING:
        pair.implicit_steps += 1
        pair.wait -= 1
        if pair.wait <= 0 and not (MASS.value and s.mass.singular):
            _look_for_calm(s, pair)
    return status


@native(inline=True)
def _is_change_due(s: Run, pair: Pair) -> bool:
    if s.model.has_kinks and pair.steps_in_a_row >= _STEPS_BETWEEN_TRIALS * pair.patience:
        return True
    is_trusted = pair.active == IMPLICIT and not s.model.has_kinks
    return pair.evidence >= (2 if is_trusted else pair.patience)


@native(inline=False)
def _look_for_calm(s: Run, pair: Pair) -> None:
    _slope(s, s.work.x, pair.slope)
    share = abs(s.clock.taken) / _stable_step(s, pair.slope, 4)
    pair.evidence = pair.evidence + 1 if share < _WELL_WITHIN else 0
    pair.wait = _SHORTEST_WAIT if share < 10.0 else _LONGEST_WAIT


@native(inline=False, rolled=True)
def _stable_step(s: Run, slope: Floats, iterations: int) -> float:
    """Estimate the explicit method's longest stable step at `x`, whose du/dt is `slope`."""
    sizes, change, point, weights = s.sizes, s.work.change, s.work.point, s.tolerances.weights
    for i in range(sizes.n):
        turns = (i + 1) * _GOLDEN
        change[i] = (turns - floor(turns) - 0.5) / weights[i]
    length = before = norm(sizes, change, weights)
    for _ in range(iterations):
        if length > 0.0:
            combine(point, s.work.x, 1.0 / length, change, sizes.stride)
            _slope(s, point, change)
            combine(change, change, -1.0, slope, sizes.stride)
            before, length = length, norm(sizes, change, weights)
    return erk.TABLEAU.value.stable_up_to / sqrt(before * length)  # An oscillation's take turns.


@native
def _slope(s: Run, x: Floats, slope: Floats) -> None:
    evaluate_rhs(s, s.clock.t, x, slope)
    if MASS.value:
        constrain(s.mass.rates, s.work.zeros, slope, slope)


@native
def record(run: Address, began: float) -> None:
    s = Run.at(run)
    pair = _memory(s)
    _lend(s, pair, pair.active)
    if pair.active == IMPLICIT:
        bdf.record(run, began)
    else:
        erk.record(run, began)
    s.stepper.own = pair


@native
def transpose(adjoint: Address, header: Floats, body: Floats) -> int:
    if header[KIND] == Taped.STEP:
        return bdf.transpose(adjoint, header, body)
    return erk.transpose(adjoint, header, body)


def switching_method(explicit: Method, implicit: Method) -> Method:
    degree = max(explicit.degree, implicit.degree)
    bindings = dict(explicit.bindings + implicit.bindings)
    bindings |= {DEPTH: degree + 1, _PAIR: _PAIRS[implicit.memory], _IMPLICIT: implicit}
    bindings[erk.NOTES_STIFFNESS] = 0
    return Method(
        "auto",
        _PAIRS[implicit.memory],
        start,
        step,
        record=record,
        transpose=transpose,
        degree=degree,
        stages=explicit.stages,
        is_implicit=True,
        needs_time_derivative=implicit.needs_time_derivative,
        members=(explicit.name, implicit.name),
        reads=(MASS,),
        bindings=tuple(bindings.items()),
    )
