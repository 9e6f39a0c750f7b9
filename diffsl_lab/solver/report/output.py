"""Writing rows of results."""

from diffsl_lab.native import Floats, floor, isnan, native
from diffsl_lab.solver.actions import ROUNDING
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.model import LINEARIZE, OUT, call
from diffsl_lab.solver.report.tables import ROW_FIELDS, is_full, new_row
from diffsl_lab.solver.run import Run, read_history
from diffsl_lab.solver.settings import MASS, SENS, TAPE, WATCH
from diffsl_lab.solver.sizes import columns_of
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.clock import slack
from diffsl_lab.solver.stepping.vectors import all_finite, copy
from diffsl_lab.solver.system import Flag


@native(inline=False)
def write_output(s: Run, t: float, x: Floats) -> None:
    if TAPE.value:
        tape.record_sample(s, t, x)
    row, sizes, notes = new_row(s.tables.output), s.sizes, s.notes
    row[0], row[1] = t, s.model.mode[0]
    n_out = sizes.outputs
    for column in range(columns_of(sizes)):
        block, state = row[ROW_FIELDS + column * sizes.block :], x[column * sizes.stride :]
        if SENS.value and n_out and column:
            push(s, OUT, column, s.directions.shift[column], state, block)
        elif n_out:
            call(s.model, OUT + LINEARIZE if SENS.value else OUT, t, state, block)
        copy(block[n_out:], state, sizes.block - n_out)
    for i in range(n_out):
        if isnan(row[ROW_FIELDS + i]) and isnan(notes.nan_out_at):
            notes.nan_out_at, notes.nan_out_mode, notes.noteworthy = t, row[1], True
            copy(notes.nan_out_state, x, sizes.n)


@native(inline=False)
def _write_interpolated(s: Run, t: float) -> int:
    if is_full(s.tables.output):
        return Status.TABLE_FULL
    reached = s.course.reached
    read_at = reached if (t - reached) * s.clock.direction > 0.0 else t
    if TAPE.value:
        if tape.is_full(s):
            return Status.TAPE_FULL
        tape.record_pick(s, read_at)
    read_history(s, read_at, s.sizes.columns, s.work.point)
    if not all_finite(s.work.point, s.sizes.stride):
        return Status.COLLAPSED  # A blow-up: the interpolant overflows before the step's end does.
    write_output(s, t, s.work.point)
    s.request.budget -= 1
    return Status.GOING


@native(inline=True)
def needs_interpolant(s: Run) -> bool:
    """Say whether anything may read the history strictly within the step being attempted."""
    request, clock = s.request, s.clock
    if s.stops.count or s.surfaces.count:
        return True
    if s.sizes.pulses and not (s.pulses.calm_until - clock.t_new) * clock.direction >= 0.0:
        return True
    if not request.n_times:
        return abs(clock.t_new - clock.t) >= s.cursor.spacing
    if s.cursor.next_time == request.n_times:
        return False
    return (request.times[s.cursor.next_time] - clock.t_new) * clock.direction < 0.0


@native(inline=True)
def is_jumping(s: Run) -> bool:
    """Say whether a switch is thrown at `reached`, and algebraic states have yet to follow."""
    if MASS.value and WATCH.value:
        return s.mass.singular and s.switches.found and s.switches.root == s.course.reached
    return False


@native(rolled=True)
def shows_after(s: Run) -> bool:
    """Say whether a comparison fires. It is true at its root, so a row there follows the reset."""
    w, fires = s.stops, False
    if s.firings.is_exact and s.model.has_reset:
        for i in range(w.count):
            fires |= w.crossed[i] != 0 and w.flags[i] & Flag.DIRECTED != 0
    return fires


@native(inline=True)
def emit(s: Run) -> int:
    """Write the rows up to `reached`; a terminal event writes its own."""
    request, cursor, clock = s.request, s.cursor, s.clock
    event = WATCH.value != 0 and s.stops.found
    if not request.n_times:
        return _emit_steps(s, event)
    # A row within rounding of an event or an action sees the state before it, unless `shows_after`.
    last, is_open = s.course.reached, event and shows_after(s)
    if event and not is_open:
        last += slack(clock, last) if s.model.has_reset else -slack(clock, last)
    elif not event and last == s.agenda.due:
        last += clock.direction * ROUNDING * abs(last)
    while cursor.next_time < request.n_times:
        t = request.times[cursor.next_time]
        if not (t - last) * clock.direction <= 0.0:
            break
        if t == s.course.reached and (is_open or (not event and is_jumping(s))):
            break
        if request.budget <= 0:
            return Status.PAUSED
        status = _write_interpolated(s, t)
        if status:
            return status
        cursor.next_time += 1
    return Status.GOING


@native(inline=False)
def _emit_steps(s: Run, event: bool) -> int:
    """Write the end of the step, and enough rows before it for a smooth curve."""
    cursor, course = s.cursor, s.course
    while cursor.emitted != course.reached:
        left = course.reached - cursor.emitted  # NaN just after a start, which gets one row.
        pieces = floor(abs(left) / cursor.spacing) + 1.0
        t = cursor.emitted + left / pieces
        if not pieces > 1.0 or t == cursor.emitted:
            t = course.reached
            if event and not s.model.has_reset:
                break
            is_plain = pieces == 1.0 and not (event or course.at_limit)
            if is_plain and cursor.skipped + 1 < cursor.keep_every:
                cursor.emitted, cursor.skipped = t, cursor.skipped + 1
                break
        status = _write_interpolated(s, t)
        if status:
            return status
        cursor.emitted, cursor.skipped = t, 0
    return Status.GOING
