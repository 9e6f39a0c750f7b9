"""Writing rows of results.

A row holds the time, the mode, and a block for each reported column: the outputs, followed by the
states if they differ and are wanted.
"""

from diffsl_lab.native import Floats, floor, native
from diffsl_lab.solver.core import tape
from diffsl_lab.solver.core.history import interpolate
from diffsl_lab.solver.core.model import LINEARIZE, OUT, call, push
from diffsl_lab.solver.core.state import EPS, SENS, TAPE, WATCH, Run, Status, Table
from diffsl_lab.solver.core.vectors import copy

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
    for column in range(s.reported if SENS.value else 1):
        block, state = row[ROW_FIELDS + column * s.block :], x[column * s.stride :]
        if SENS.value and n_out and column:
            push(s, OUT, column, s.shift[column], state, block)
        elif n_out:
            call(s, OUT + LINEARIZE if SENS.value and s.reported > 1 else OUT, t, state, block)
        copy(block[n_out:], state, s.block - n_out)


@native(inline=False)
def _write_interpolated(s: Run, t: float) -> int:
    if s.output.count == s.output.capacity:
        return Status.TABLE_FULL
    if TAPE.value:
        if tape.is_full(s):
            return Status.TAPE_FULL
        tape.record_pick(s, t)
    interpolate(s, t, s.reported, s.point)
    write_output(s, t, s.point)
    s.request.budget -= 1
    return Status.GOING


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
