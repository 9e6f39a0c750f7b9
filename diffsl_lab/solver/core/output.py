"""Writing rows of results.

A row holds the time, the mode, and a block for each column: the outputs, followed by the
states if they differ and are wanted.
"""

from diffsl_lab.native import Floats, floor, isnan, native
from diffsl_lab.solver.core import tape
from diffsl_lab.solver.core.history import interpolate
from diffsl_lab.solver.core.model import LINEARIZE, OUT, call, push
from diffsl_lab.solver.core.state import EPS, MASS, SENS, TAPE, WATCH, Run, Status, Table
from diffsl_lab.solver.core.vectors import columns_of, copy

ROW_FIELDS = 2


@native(inline=True)
def slack(s: Run, t: float) -> float:
    """Return how far rounding may have moved a root: times that near count as equal."""
    return s.direction * 512.0 * EPS * abs(t)


@native(inline=True)
def new_row(table: Table) -> Floats:
    table.count += 1
    return table.data[(table.count - 1) * table.width :]


@native(inline=False)
def write_output(s: Run, t: float, x: Floats) -> None:
    if TAPE.value:
        tape.record_sample(s, t, x)
    row = new_row(s.output)
    row[0], row[1] = t, s.model.mode[0]
    n_out = s.model.n_out
    for column in range(columns_of(s)):
        block, state = row[ROW_FIELDS + column * s.block :], x[column * s.stride :]
        if SENS.value and n_out and column:
            push(s, OUT, column, s.shift[column], state, block)
        elif n_out:
            call(s, OUT + LINEARIZE if SENS.value else OUT, t, state, block)
        copy(block[n_out:], state, s.block - n_out)
    for i in range(n_out):
        if isnan(row[ROW_FIELDS + i]) and isnan(s.nan_out_at):
            s.nan_out_at, s.nan_out_mode, s.noteworthy = t, row[1], True
            copy(s.nan_out_state, x, s.n)


@native(inline=False)
def _write_interpolated(s: Run, t: float) -> int:
    if s.output.count == s.output.capacity:
        return Status.TABLE_FULL
    read_at = s.reached if (t - s.reached) * s.direction > 0.0 else t
    if TAPE.value:
        if tape.is_full(s):
            return Status.TAPE_FULL
        tape.record_pick(s, read_at)
    interpolate(s, read_at, s.columns, s.point)
    write_output(s, t, s.point)
    s.request.budget -= 1
    return Status.GOING


@native(inline=True)
def is_jumping(s: Run) -> bool:
    """Say whether a switch is thrown at `reached`, and algebraic states have yet to follow."""
    if MASS.value and WATCH.value:
        return s.mass.singular and s.switches.found and s.switches.root == s.reached
    return False


@native(inline=True)
def emit(s: Run) -> int:
    """Write the rows up to `reached`; a terminal event writes its own."""
    event = WATCH.value != 0 and s.stops.found
    if not s.request.n_times:
        return _emit_steps(s, event)
    last = s.reached
    if event:
        last += slack(s, last) if s.model.has_reset else -slack(s, last)
    while s.next_time < s.request.n_times and (s.times[s.next_time] - last) * s.direction <= 0.0:
        if s.times[s.next_time] == last and not event and is_jumping(s):
            break
        if s.request.budget <= 0:
            return Status.PAUSED
        status = _write_interpolated(s, s.times[s.next_time])
        if status:
            return status
        s.next_time += 1
    return Status.GOING


@native(inline=False)
def _emit_steps(s: Run, event: bool) -> int:
    """Write the end of the step, and enough rows before it for a smooth curve."""
    while s.emitted != s.reached:
        left = s.reached - s.emitted  # NaN just after a start, which gets one row.
        pieces = floor(abs(left) / s.request.spacing) + 1.0
        t = s.emitted + left / pieces
        if not pieces > 1.0 or t == s.emitted:
            t = s.reached
            if event and not s.model.has_reset:
                break
            if pieces == 1.0 and not (event or s.at_limit) and s.skipped + 1 < s.keep_every:
                s.emitted, s.skipped = t, s.skipped + 1
                break
        status = _write_interpolated(s, t)
        if status:
            return status
        s.emitted, s.skipped = t, 0
    return Status.GOING
