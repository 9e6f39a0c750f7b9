"""`methods/switching.py` for a member, which hands back a run that is to go on with BDF."""

from diffsl_lab.native import Binding, Floats, Setting, fma, native, sqrt
from diffsl_lab.native.lockstep import count_of
from diffsl_lab.solver.ensemble import implicit
from diffsl_lab.solver.ensemble.course import SmallMethod
from diffsl_lab.solver.ensemble.job import MODEL
from diffsl_lab.solver.ensemble.member import Member, evaluate_rhs, hand_back, norm
from diffsl_lab.solver.methods import switching
from diffsl_lab.solver.methods.switching import BDF, EXPLICIT, HAS_TAYLOR, ROSENBROCK
from diffsl_lab.solver.request import span_of

EXPLICIT_METHOD: Binding[SmallMethod] = Binding("explicit_method")
KEEPS_STIFF_RUNS = Setting("keeps_stiff_runs")
"""Whether Rodas5P is built in. On any but a tiny model it would soon hand over to BDF."""


@native
def start(m: Member) -> float:
    own = m.switching
    if m.attempts == 0:
        switching.forget(own, ROSENBROCK if KEEPS_STIFF_RUNS.value else BDF)
        if not HAS_TAYLOR.value:
            switching.choose_first(own, span_of(m.job) / _stable_step(m, m.v, 2))
    own.steps_since_start, stretch = 0, EXPLICIT_METHOD.value.start(m)
    if KEEPS_STIFF_RUNS.value and own.active == ROSENBROCK:
        stretch = implicit.start(m)
    return stretch


@native
def step(m: Member, is_on: bool) -> bool:
    own, is_accepted = m.switching, False
    if is_on and own.steps_since_start > 0:
        m.is_starting = switching.changes_member(own, MODEL.value.has_kinks, MODEL.value.n)
        m.is_due = m.is_starting
    if is_on and own.active == BDF:
        hand_back(m)

    is_explicit = is_on and not m.is_due and own.active == EXPLICIT
    if count_of(is_explicit):
        is_accepted = EXPLICIT_METHOD.value.step(m, is_explicit)
        if is_accepted:
            own.steps[EXPLICIT] += 1
            is_held = m.taylor.is_held if HAS_TAYLOR.value else switching.is_held_back(m.erk)
            switching.count_explicit_step(own, is_held)
        elif is_explicit:
            switching.count_explicit_rejection(own, MODEL.value.has_kinks)

    is_stiff = is_on and not m.is_due and own.active == ROSENBROCK
    if KEEPS_STIFF_RUNS.value and count_of(is_stiff):
        has_stepped = implicit.step(m, is_stiff)
        is_accepted |= has_stepped
        if has_stepped:
            own.steps[ROSENBROCK] += 1
            if switching.counts_last_of_wait(own):
                slope = Floats.zeros(MODEL.value.n)
                evaluate_rhs(m, m.clock.t, m.x, slope)
                switching.take_in_calm(own, abs(m.clock.taken) / _stable_step(m, slope, 4))
    return is_accepted


@native(rolled=True)
def _stable_step(m: Member, slope: Floats, iterations: int) -> float:
    n, weights = MODEL.value.n, m.tolerances.weights
    change, point, rates = Floats.zeros(n), Floats.zeros(n), Floats.zeros(n)
    for i in range(n):
        change[i] = switching.irregular(i) / weights[i]
    length = before = norm(change, weights)
    left = float(iterations)
    while left > 0.0 and length > 0.0:
        for i in range(n):
            point[i] = fma(1.0 / length, change[i], m.x[i])
        evaluate_rhs(m, m.clock.t, point, rates)
        for i in range(n):
            change[i] = rates[i] - slope[i]
        before, length, left = length, norm(change, weights), left - 1.0
    return switching.stability_bound(m.tolerances) / sqrt(before * length)
