"""Moving the solve to a root, whose time may itself move with the inputs."""

import math

from diffsl_lab.native import isnan, native
from diffsl_lab.solver.algebra.linear import factor_constraints
from diffsl_lab.solver.algebra.matrix import constrain
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.events.timetable import entry_of, gather, is_timed
from diffsl_lab.solver.events.watch import Watch, first_crossed
from diffsl_lab.solver.model import LINEARIZE, STOP, SURFACE, SWITCH, call
from diffsl_lab.solver.run import Run, evaluate_rhs, read_history
from diffsl_lab.solver.settings import MASS, SENS, SURFACES, TAPE
from diffsl_lab.solver.sizes import columns_of
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.clock import slack
from diffsl_lab.solver.stepping.history import differentiate
from diffsl_lab.solver.stepping.vectors import combine, copy

_SAME_SHIFT = 1e-9


@native(inline=False)
def go_to(s: Run, t: float) -> None:
    """Set the state to that at a time within the last step. The caller then sets the clock."""
    read_history(s, t, columns_of(s.sizes), s.work.x)
    if TAPE.value:
        tape.record_pick(s, t)


@native(inline=False)
def arrive(s: Run, w: Watch, index: int) -> None:
    """Set the state to that at the root, and sensitivities to derivatives along the moving root.

    Other entries that merely happen to cross there too move apart from `index` as the inputs
    change. They are marked `due`.
    """
    t, work, stride = w.root, s.work, s.sizes.stride
    go_to(s, t)
    if SENS.value and (w.function != SWITCH or s.model.switches_move):
        differentiate(s.history, t - s.clock.t, stride, work.v)
        if SURFACES.value and s.sliding.throws.is_free:
            _slope_before(s, w.before)
        _find_shifts(s, w, index)
        follow_shifts(s)
    s.clock.t = t


@native(rolled=True)
def follow_shifts(s: Run) -> None:
    """Turn the sensitivities into derivatives along a time that moves by `directions.shift`."""
    for column in range(1, s.sizes.columns):
        x = s.work.x[column * s.sizes.stride :]
        combine(x, x, s.directions.shift[column], s.work.v, s.sizes.stride)


@native
def _slope_before(s: Run, t: float) -> None:
    """With the holds freed, the interpolant has felt the jump, so its slope is of neither side."""
    work = s.work
    read_history(s, t, 1, work.point)
    evaluate_rhs(s, t, work.point, work.f)
    if not MASS.value:
        copy(work.v, work.f, s.sizes.stride)
    elif factor_constraints(s, t, work.point) == Status.GOING:
        constrain(s.mass.rates, work.zeros, work.f, work.v)


@native
def _find_shifts(s: Run, w: Watch, index: int) -> None:
    t, directions, switches = w.root, s.directions, s.switches
    if w.function != STOP or w.scale[index] != 0.0:
        _differentiate_root(s, w, index, t, True)
    elif t == s.clock.started:  # The restart itself carried it across zero.
        copy(directions.shift, directions.last_shift, s.sizes.columns)
        if TAPE.value:
            tape.record_sequel(s)
    elif SURFACES.value and s.surfaces.found:  # It jumps because a condition changes.
        _differentiate_root(s, s.surfaces, first_crossed(s.surfaces), t, False)
    elif switches.found and abs(switches.root - t) <= abs(slack(s.clock, t)):
        if s.model.switches_move:
            _differentiate_root(s, switches, first_crossed(switches), t, False)
    else:
        _note_blindness(s, t)


@native(inline=False, rolled=True)
def _differentiate_root(s: Run, w: Watch, index: int, t: float, marks_due: bool) -> None:
    """Set `directions.shift` from the root of the entry `index`."""
    x, speeds, shifts = s.work.x, w.slope, s.directions.shift
    call(s.model, w.function + LINEARIZE, t, x, w.trial)
    push(s, w.function, 0, 1.0, s.work.v, speeds)
    is_gathered = w.function == STOP and is_timed(s)
    if is_gathered:
        gather(s, speeds)
    speed = speeds[index]
    if not 0.0 < abs(speed) < math.inf:
        # A surface that is met at no speed at all is one that the solution lay on already.
        if t != s.request.t0 and not (w.function == SURFACE and speed == 0.0 and marks_due):
            _note_blindness(s, t)
        return
    for column in range(1, s.sizes.columns):
        push(s, w.function, column, 0.0, x[column * s.sizes.stride :], w.trial)
        if is_gathered:
            gather(s, w.trial)
        shift = shifts[column] = -w.trial[index] / speed
        if marks_due:
            for i in range(w.count):
                if w.crossed[i] and abs(w.trial[i] / speeds[i] + shift) > _SAME_SHIFT * abs(shift):
                    w.due[i] = 1
    if TAPE.value:
        tape.record_crossing(s, t, w.function, entry_of(s, index) if is_gathered else index, speed)


@native
def _note_blindness(s: Run, t: float) -> None:
    if isnan(s.notes.blind_at):
        s.notes.blind_at, s.notes.noteworthy = t, True
