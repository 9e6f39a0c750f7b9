"""Beginning a solve: clearing what the last one left, and setting the initial state."""

import math

from diffsl_lab.native import address_of, isnan, native
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.derivatives.directions import reset_directions
from diffsl_lab.solver.events import surfaces, switches
from diffsl_lab.solver.events.agenda import REFUSED
from diffsl_lab.solver.events.pulses import reset_pulses
from diffsl_lab.solver.events.watch import reset_firings, reset_watch
from diffsl_lab.solver.model import INIT, LINEARIZE, call, set_mode
from diffsl_lab.solver.report.notes import Counts, fail, reset_notes
from diffsl_lab.solver.report.tables import reset_tables
from diffsl_lab.solver.request import span_of
from diffsl_lab.solver.restarts import restart
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.safeguards.forcing import limit_steps
from diffsl_lab.solver.safeguards.small_inputs import doubt_scales
from diffsl_lab.solver.settings import BOUNDS, SENS, SURFACES, TAPE, WATCH
from diffsl_lab.solver.sizes import columns_of, width_of
from diffsl_lab.solver.status import Start, Status
from diffsl_lab.solver.stepping.clock import reset_clock
from diffsl_lab.solver.stepping.tolerances import reset_tolerances
from diffsl_lab.solver.stepping.vectors import all_finite, copy, fill

_FEWEST_SAMPLES = 41 * math.pi
"""Of a condition that reads the time. Irrational, so as not to fall in with its period."""


@native(inline=False)
def begin(s: Run) -> int:
    _reset(s)
    if not s.model.can_start:
        return Status.BAD_MODE
    copy(s.model.params, s.request.params, s.sizes.params)
    if s.agenda.count == REFUSED:
        return Status.BAD_ACTION
    if s.agenda.count:
        s.agenda.begin(address_of(s))
    set_mode(s.model, s.clock.t, float(s.request.mode))
    _set_initial_state(s)
    if not all_finite(s.work.x, s.sizes.stride):
        return fail(s.fault, Status.NONFINITE_STATE, s.work.x)
    if WATCH.value:
        switches.hold_switches(s)
        if SENS.value and s.model.switches_move:
            switches.hold_before_start(s)
    return restart(s, Start.FIRST)


@native(rolled=True)
def _reset(s: Run) -> None:
    """Leave nothing of the last solve, not even a NaN in the padding."""
    request, sizes, work, model = s.request, s.sizes, s.work, s.model
    reset_clock(s.clock, request)
    reset_tables(s.tables, s.cursor, request)
    reset_notes(s.notes, sizes)
    reset_tolerances(s.tolerances, request, sizes, model.has_exponentials)
    s.counts = Counts()
    s.course.stopped = s.course.is_pending = model.is_infusing = False
    s.agenda.due, s.notes.noteworthy = request.t_end, s.agenda.has_notes
    s.algebra.epoch += 1
    if SENS.value:
        reset_directions(s.directions, request, sizes, model)
        doubt_scales(s)
    fill(work.x, 0.0, width_of(sizes))
    for at in range(0, width_of(sizes), sizes.stride):
        for i in range(at + sizes.n, at + sizes.stride):
            work.f[i] = work.v[i] = work.change[i] = work.point[i] = 0.0
    if WATCH.value:
        gap = min(span_of(request) / _FEWEST_SAMPLES, request.max_step)
        s.stops.count, s.stops.flags = sizes.stops, model.stop_flags
        reset_watch(s.stops, gap if model.stops_read_time else math.inf)
        reset_watch(s.switches, gap if s.switches.is_bounded else math.inf)
        reset_firings(s.firings, sizes.stops)
        if SURFACES.value:
            reset_watch(s.surfaces, gap if model.stops_read_time or model.is_forced else math.inf)
            surfaces.reset_surfaces(s)
    if BOUNDS.value:
        reset_pulses(s.pulses)
        limit_steps(s.clock, request, model.is_forced and sizes.pulses > 0)


@native(rolled=True)
def _set_initial_state(s: Run) -> None:
    request, x, n, stride = s.request, s.work.x, s.sizes.n, s.sizes.stride
    call(s.model, INIT + LINEARIZE if SENS.value else INIT, s.clock.t, s.work.zeros, x)
    if SENS.value:
        for column in range(1, s.sizes.columns):
            push(s, INIT, column, 0.0, s.work.zeros, x[column * stride :])
    if TAPE.value:
        tape.record_initial(s)
    if not request.has_u0:
        return
    for i in range(n):
        if not isnan(request.u0[i]):
            x[i] = request.u0[i]
            for column in range(1, columns_of(s.sizes)):
                given = request.u0_sens[(column - 1) * n + i] if request.has_u0_sens else 0.0
                x[column * stride + i] = given
