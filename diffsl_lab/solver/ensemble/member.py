"""The memory of one run, and calling the model on it. Columns lie `n` apart, with no padding."""

import math

from diffsl_lab.native import LANES, Embedded, Floats, Ints, Record, fma, native, sqrt
from diffsl_lab.solver.ensemble.job import MODEL, EnsembleJob, Inlined
from diffsl_lab.solver.events.contact import Pulses
from diffsl_lab.solver.methods.erk import Erk
from diffsl_lab.solver.methods.method import DEPTH
from diffsl_lab.solver.methods.rosenbrock import Rosenbrock
from diffsl_lab.solver.methods.switching import Switching
from diffsl_lab.solver.methods.taylor import Taylor
from diffsl_lab.solver.report.notes import UNRESOLVED, Counts
from diffsl_lab.solver.stepping.clock import Clock, aim_at_float, is_sliver, is_too_short
from diffsl_lab.solver.stepping.history import History
from diffsl_lab.solver.stepping.stepper import Attempt
from diffsl_lab.solver.stepping.tolerances import (
    ScaleDoubts,
    Tolerances,
    rtol_in_force,
    sensitivity_size,
)


class Dosing(Record):
    """Where a member is among its actions, as in `Agenda`."""

    due: float
    action: int
    end_of_actions: int
    shifts: Floats
    rates: Floats
    running: Ints
    infusions: int


class Member(Record):
    job: EnsembleJob
    run: int
    is_solving: bool
    is_due: bool
    """Whether it needs more than another step: an output, an action, a start or a new run."""
    is_starting: bool
    attempts: int
    counts: Embedded[Counts]
    stiff_at: float
    peak: float
    """As in `Notes`, until it is large enough to be of no note."""

    frame: Floats
    seeds: Floats
    """Each sensitivity's direction in the inputs."""
    x: Floats
    v: Floats
    """The derivative of `x` by time: at a start, and after an explicit step."""
    floors: Floats
    clock: Embedded[Clock]
    attempt: Embedded[Attempt]
    tolerances: Embedded[Tolerances]
    history: Embedded[History]
    """Its rows are whole vectors, and are only there while the run `is_due`."""
    erk: Embedded[Erk]
    rosenbrock: Embedded[Rosenbrock]
    switching: Embedded[Switching]
    taylor: Embedded[Taylor]
    pulses: Embedded[Pulses]

    reached: float
    """How far the history is good."""
    row: int
    """Which output time is next. The two `_at` are its places in the results."""
    next_time: float
    y_at: int
    sens_at: int

    dosing: Embedded[Dosing]


@native
def width() -> int:
    return MODEL.value.n * MODEL.value.columns


@native
def shared_rtol(job: EnsembleJob) -> float:
    return rtol_in_force(job, MODEL.value.has_exponentials)


@native
def new_member(job: EnsembleJob) -> Member:
    n, columns = MODEL.value.n, MODEL.value.columns
    tolerances = Tolerances(
        rtol=shared_rtol(job),
        atol=job.atols,
        atol_scale=Floats.zeros(columns),
        weights=Floats.zeros(width()),
        doubts=ScaleDoubts(seen=Floats.zeros(columns), enough=Floats.zeros(columns)),
    )
    return Member(
        job=job,
        is_due=True,
        frame=Floats.zeros(MODEL.value.frame_size),
        seeds=Floats.zeros(columns * MODEL.value.params),
        x=Floats.zeros(width()),
        v=Floats.zeros(width()),
        floors=Floats.zeros(n),
        tolerances=tolerances,
        history=History(rows=Floats.zeros(DEPTH.value * width()), nodes=Floats.zeros(DEPTH.value)),
        taylor=Taylor(series=Floats.zeros((DEPTH.value + 1) * n if MODEL.value.has_series else 0)),
        switching=Switching(steps=Ints.zeros(3)),
        pulses=Pulses(suspicion=Floats.zeros(MODEL.value.pulses)),
        dosing=Dosing(
            shifts=Floats.zeros(columns), rates=Floats.zeros(width()), running=Ints.zeros(n)
        ),
    )


@native
def hand_back(m: Member) -> None:
    """Leave the run unfinished, for the full solver, and be due for the next."""
    m.is_solving, m.is_starting, m.is_due = False, False, True


@native
def aim(m: Member, is_on: bool) -> None:
    """Choose where the next attempt ends."""
    h = min(m.clock.h, m.clock.max_step)
    aim_at_float(m.clock, h, m.dosing.due)
    if is_on and is_too_short(m.clock, h):
        hand_back(m)


@native
def look_ahead(m: Member) -> None:
    """Say how far the history is good, after a step or a start, and whether that calls for work."""
    is_there = is_sliver(m.clock, m.dosing.due)
    m.reached = m.dosing.due if is_there else m.clock.t
    m.is_due |= is_there or (m.next_time - m.clock.t) * m.clock.direction <= 0.0
    if MODEL.value.pulses:
        m.is_due |= needs_search(m, m.clock.t)


@native
def needs_search(m: Member, end: float) -> bool:
    """Say whether a step to `end` may hide a pulse, and so must leave its interpolant."""
    return MODEL.value.pulses > 0 and not (m.pulses.calm_until - end) * m.clock.direction >= 0.0


@native
def evaluate_rhs(m: Member, t: float, x: Floats, f: Floats) -> None:
    MODEL.value.rhs.value(m.frame, t, x, f)
    m.counts.rhs_calls += 1
    _infuse(m, 0, f)


@native(rolled=True)
def column_rates(m: Member, t: float, x: Floats, f: Floats) -> None:
    if MODEL.value.columns == 1:
        evaluate_rhs(m, t, x, f)
    else:
        MODEL.value.rhs.linearize(m.frame, t, x, f)
        m.counts.rhs_calls += 1
        _infuse(m, 0, f)
        for column in range(1, MODEL.value.columns):
            at = column * MODEL.value.n
            apply_jvp(m, MODEL.value.rhs.jvp, column, x[at:], f[at:])
            _infuse(m, at, f)


@native(rolled=True)
def _infuse(m: Member, at: int, f: Floats) -> None:
    if MODEL.value.has_actions:
        for i in range(MODEL.value.n):
            f[at + i] = f[at + i] + m.dosing.rates[at + i] if m.dosing.infusions > 0 else f[at + i]


@native(rolled=True)
def apply_jvp(m: Member, jvp: Inlined, column: int, dx: Floats, dy: Floats) -> None:
    """Set `dy` to the change that follows from `dx` and a column's direction in the inputs."""
    for i in range(MODEL.value.params):
        m.frame[MODEL.value.tangent_slot + i] = m.seeds[column * MODEL.value.params + i]
    jvp(m.frame, 0.0, dx, dy)


@native(rolled=True)
def weigh(m: Member, new: Floats, weights: Floats) -> None:
    """Set the reciprocal of each entry's tolerance, for a step from `x` to `new`."""
    n, rtol, atol = MODEL.value.n, m.tolerances.rtol, m.tolerances.atol
    for i in range(n):
        weights[i] = 1.0 / fma(rtol, max(abs(m.x[i]), abs(new[i])), atol[i])
    for column in range(1, MODEL.value.columns):
        at, scale = column * n, m.tolerances.atol_scale[column]
        for i in range(n):
            own = max(abs(m.x[at + i]), abs(new[at + i]))
            size = sensitivity_size(own, abs(m.x[i]) * scale, rtol)
            weights[at + i] = 1.0 / fma(rtol, size, atol[i] * scale)


@native(rolled=True)
def sum_of_squares(x: Floats, weights: Floats, columns: int) -> float:
    """Add up in the order of the full solver, whose SIMD lanes are states."""
    n, sums = MODEL.value.n, Floats.zeros(LANES)
    for column in range(columns):
        for i in range(n):
            scaled = x[column * n + i] * weights[column * n + i]
            sums[i % LANES] = fma(scaled, scaled, sums[i % LANES])
    even = sums[0] + sums[2] if n > 2 else sums[0]
    return even + (sums[1] + sums[3] if n > 3 else sums[1]) if n > 1 else even


@native
def norm(x: Floats, weights: Floats) -> float:
    return sqrt(sum_of_squares(x, weights, 1) / MODEL.value.n)


@native
def note_peak(m: Member, is_on: bool, new: Floats, weights: Floats) -> None:
    if is_on and m.peak < UNRESOLVED:
        m.peak = max(m.peak, sum_of_squares(new, weights, 1))


@native(rolled=True)
def all_finite(x: Floats, length: int) -> bool:
    product = 0.0  # It stays 0, unless a factor is not finite.
    for i in range(length):
        product = fma(x[i], 0.0, product)
    return product < math.inf


@native(rolled=True)
def copy(target: Floats, source: Floats, length: int) -> None:
    for i in range(length):
        target[i] = source[i]
