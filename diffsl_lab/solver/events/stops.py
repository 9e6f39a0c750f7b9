"""The entries of `stop`: arming them, recording their events, and applying `reset`."""

from diffsl_lab.native import isnan, native
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.events.crossing import arrive
from diffsl_lab.solver.events.roots import restart, sample
from diffsl_lab.solver.events.switches import follow_jump
from diffsl_lab.solver.events.watch import has_crossed
from diffsl_lab.solver.model import LINEARIZE, RESET, STOP, call, set_mode
from diffsl_lab.solver.report.notes import fail
from diffsl_lab.solver.report.output import write_output
from diffsl_lab.solver.report.tables import EVENT_FIELDS, is_full, last_row, new_row
from diffsl_lab.solver.run import Run, read_history
from diffsl_lab.solver.settings import EPS, MASS, SENS, TAPE
from diffsl_lab.solver.sizes import width_of
from diffsl_lab.solver.status import Start, Status
from diffsl_lab.solver.stepping.clock import slack
from diffsl_lab.solver.stepping.vectors import all_finite, copy


@native(inline=False)
def arm(s: Run) -> None:
    """Start watching at the current time."""
    w = s.stops
    if w.count:
        sample(s, w, s.clock.t, w.value)
        if s.course.start != Start.BREAKPOINT:
            _take_signs(s)
        restart(w, s.clock)
        if s.course.start == Start.FIRST and s.request.goes_on:
            _take_up_pending(s)


@native(rolled=True)
def _take_up_pending(s: Run) -> None:
    """Fire again the entries on which the earlier solve ended, so that their reset comes."""
    w = s.stops
    for i in range(w.count):
        if s.request.pending[i]:
            # Which side it came from is not known, but that it is at a true root is.
            w.found, w.crossed[i], w.sign[i], w.scale[i] = True, 1, 0.0, abs(w.value[i]) + 1e-300


@native
def _take_signs(s: Run) -> None:
    w, longest = s.stops, s.clock.h
    for i in range(w.count):
        g, came_from = w.value[i], w.sign[i] if w.crossed[i] else 0.0
        w.sign[i] = 1.0 if g > w.dead[i] else -1.0 if g < -w.dead[i] else 0.0
        w.dead[i], w.side[i] = 0.0 if isnan(g) else 2.0 * abs(g), 0.0
        if s.course.start == Start.FIRST and g == 0.0 and not s.request.goes_on:
            s.notes.zero_at_start[i], s.notes.noteworthy = 1, True
        if w.sign[i] == 0.0 and came_from != 0.0:
            longest = min(longest, s.firings.gap[i])  # It may be back sooner than last time.
            if _heading(s, i) * came_from > 0.0:
                w.side[i] = came_from
    s.clock.h = longest


@native
def _heading(s: Run, i: int) -> float:
    """Return how entry `i` of `stop` changes along the tangent, just far enough on to be sure."""
    w, ahead, before = s.stops, 1e-9 * s.clock.direction * s.clock.h, 0.0
    for _ in range(7):
        sample(s, w, s.clock.t + ahead, w.trial)
        change = w.trial[i] - w.value[i]
        if abs(before) > w.dead[i]:
            return change if change * before > 0.0 else 0.0
        ahead, before = 1e3 * ahead, change
    return 0.0


@native(inline=False)
def cross_event(s: Run) -> int:
    """Move to the root of `stop`, and record the event."""
    if is_full(s.tables.events) or is_full(s.tables.output):
        return Status.TABLE_FULL
    index, other = _find_coincident(s)
    arrive(s, s.stops, index)
    t, row, firings = s.clock.t, new_row(s.tables.events), s.firings
    row[0], row[1], row[2] = t, index, other
    s.notes.noteworthy |= other >= 0
    for column in range(1, s.sizes.columns):
        row[EVENT_FIELDS + column - 1] = s.directions.shift[column]
    if not s.model.has_reset:
        write_output(s, t, s.work.x)
        s.course.stopped = True
        return Status.DONE
    gap = abs(t - firings.time[index])
    dwindling = gap < firings.gap[index] and gap < 1e-10 * abs(t - s.request.t0)
    firings.time[index], firings.gap[index] = t, gap
    return Status.PILE_UP if dwindling or gap < 1e3 * EPS * abs(t) else Status.GOING


@native
def _find_coincident(s: Run) -> tuple[int, int]:
    """Mark the entries that cross within rounding of the root, and return the lowest two."""
    w = s.stops
    index = other = -1
    beyond = w.root + slack(s.clock, w.root)
    read_history(s, beyond if abs(beyond - w.root) < s.clock.h else w.root, 1, s.work.point)
    call(s.model, STOP, beyond, s.work.point, w.trial)
    for i in reversed(range(w.count)):
        if w.crossed[i] or has_crossed(w, i, w.trial[i]):
            w.crossed[i] = 1
            index, other = i, index
    return index, other


@native(inline=False)
def apply_reset(s: Run) -> int:
    """Change the mode and then the state."""
    t, x, new, model = s.clock.t, s.work.x, s.work.point, s.model
    mode = last_row(s.tables.events)[1]
    if not model.valid_modes[int(mode)]:
        return Status.NEEDS_MODE_CHECK
    note_residuals(s)
    if TAPE.value:
        tape.record_context(s)
        tape.record_reset(s)
    if mode != model.mode[0]:
        set_mode(model, t, mode)
    call(model, RESET + LINEARIZE if SENS.value else RESET, t, x, new)
    if not all_finite(new, s.sizes.stride):
        return fail(s.fault, Status.NONFINITE_RESET, new)
    if SENS.value:
        for column in range(1, s.sizes.columns):
            at = column * s.sizes.stride
            push(s, RESET, column, s.directions.shift[column], x[at:], new[at:])
    copy(x, new, width_of(s.sizes))
    follow_jump(s)
    return Status.GOING


@native
def note_residuals(s: Run) -> None:
    """Set `dead` to how near zero each entry of `stop` must be left to count as zero."""
    w = s.stops
    sample(s, w, s.clock.t, w.trial)
    noise = 1e-9 if MASS.value and s.mass.singular else 1e-14
    for i in range(w.count):
        if w.crossed[i] and w.scale[i] != 0.0:
            w.dead[i] = 2.0 * abs(w.trial[i]) + noise * w.scale[i]
        elif w.sign[i] != 0.0:
            w.dead[i] = 0.0
