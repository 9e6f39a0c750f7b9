"""Events and breakpoints: arming their watches, and carrying the solve across them."""

import math

from diffsl_lab.native import isnan, native
from diffsl_lab.solver.core import tape
from diffsl_lab.solver.core.history import differentiate, interpolate
from diffsl_lab.solver.core.model import LINEARIZE, RESET, STOP, SWITCH, call, push, set_mode
from diffsl_lab.solver.core.output import new_row, slack, write_output
from diffsl_lab.solver.core.roots import has_crossed, restart, sample
from diffsl_lab.solver.core.state import EPS, MASS, SENS, TAPE, Run, Start, Status, Watch
from diffsl_lab.solver.core.vectors import all_finite, columns_of, combine, copy

EVENT_FIELDS = 3
"""A row of `events` holds the time, the index, another that coincided or -1, and then dt/dp."""


@native
def clear(s: Run) -> None:
    _clear_watch(s.stops)
    _clear_watch(s.switches)
    for i in range(s.stops.count):
        s.fired_at[i], s.fired_gap[i], s.zero_at_start[i] = math.inf, math.inf, 0


@native(inline=False)
def _clear_watch(w: Watch) -> None:
    w.found, w.lost, w.pace = False, False, math.inf
    for i in range(w.count):
        w.sign[i], w.dead[i], w.crossed[i], w.last_root[i] = 1.0, 0.0, 0, math.inf


@native(inline=False)
def hold_switches(s: Run) -> None:
    """Bring every hold up to date, except those marked `crossed`: they await their own turn."""
    w = s.switches
    for _ in range(w.count):  # Each round settles the conditions one level of nesting further out.
        sample(s, w, s.t, w.value)
        changed = False
        for i in range(w.count):
            if not w.crossed[i] and has_crossed(w, i, w.value[i]):
                w.sign[i], changed = -w.sign[i], True
        if not changed:
            return


@native(inline=False)
def arm(s: Run) -> None:
    """Start both watches at the current time."""
    if s.stops.count:
        sample(s, s.stops, s.t, s.stops.value)
        if s.start != Start.BREAKPOINT:
            _take_signs(s, s.stops)
        restart(s, s.stops)
    if s.switches.count:
        sample(s, s.switches, s.t, s.switches.value)
        restart(s, s.switches)


@native
def _take_signs(s: Run, w: Watch) -> None:
    longest = s.h
    for i in range(w.count):
        g, came_from = w.value[i], w.sign[i] if w.crossed[i] else 0.0
        w.sign[i] = 1.0 if g > w.dead[i] else -1.0 if g < -w.dead[i] else 0.0
        w.dead[i], w.side[i] = 0.0 if isnan(g) else 2.0 * abs(g), 0.0
        if s.start == Start.FIRST and g == 0.0:
            s.zero_at_start[i], s.noteworthy = 1, True
        if w.sign[i] == 0.0 and came_from != 0.0:
            longest = min(longest, s.fired_gap[i])  # It may be back sooner than last time.
            if _heading(s, i) * came_from > 0.0:
                w.side[i] = came_from
    s.h = longest


@native
def _heading(s: Run, i: int) -> float:
    """Return how entry `i` of `stop` changes along the tangent, just far enough on to be sure."""
    w, ahead, before = s.stops, 1e-9 * s.direction * s.h, 0.0
    for _ in range(7):
        sample(s, w, s.t + ahead, w.trial)
        change = w.trial[i] - w.value[i]
        if abs(before) > w.dead[i]:
            return change if change * before > 0.0 else 0.0
        ahead, before = 1e3 * ahead, change
    return 0.0


@native
def hold_before_start(s: Run) -> None:
    """Leave unthrown a switch that comes on exactly at the start, if inputs can delay it."""
    w = s.switches
    call(s, SWITCH + LINEARIZE, s.t, s.x, w.value)
    push(s, SWITCH, 0, s.direction, s.zeros, w.ahead)
    for column in range(1, s.columns):
        push(s, SWITCH, column, 0.0, s.zeros, w.trial)
        for i in range(w.count):
            if w.value[i] == 0.0 and w.ahead[i] > 0.0 and w.trial[i] != 0.0:
                w.sign[i], w.crossed[i] = -1.0, 1
    hold_switches(s)


@native(inline=False)
def cross_event(s: Run) -> int:
    """Move to the root of `stop`, and record the event."""
    w = s.stops
    if s.events.count == s.events.capacity or s.output.count == s.output.capacity:
        return Status.TABLE_FULL
    index, other = _find_coincident(s)
    _arrive(s, w, index)
    row = new_row(s.events)
    row[0], row[1], row[2] = s.t, index, other
    s.noteworthy |= other >= 0
    for column in range(1, s.columns):
        row[EVENT_FIELDS + column - 1] = s.shift[column]
    if not s.model.has_reset:
        write_output(s, s.t, s.x)
        s.stopped = True
        return Status.DONE
    gap = abs(s.t - s.fired_at[index])
    dwindling = gap < s.fired_gap[index] and gap < 1e-10 * abs(s.t - s.request.t0)
    s.fired_at[index], s.fired_gap[index] = s.t, gap
    return Status.PILE_UP if dwindling or gap < 1e3 * EPS * abs(s.t) else Status.GOING


@native
def _find_coincident(s: Run) -> tuple[int, int]:
    """Mark the entries that cross within rounding of the root, and return the lowest two."""
    w = s.stops
    index = other = -1
    beyond = w.root + slack(s, w.root)
    interpolate(s, beyond if abs(beyond - w.root) < s.h else w.root, 1, s.point)
    call(s, STOP, beyond, s.point, w.trial)
    for i in reversed(range(w.count)):
        if w.crossed[i] or has_crossed(w, i, w.trial[i]):
            w.crossed[i] = 1
            index, other = i, index
    return index, other


@native(inline=False)
def _arrive(s: Run, w: Watch, index: int) -> None:
    """Set the state to that at the root, and sensitivities to derivatives along the moving root."""
    t = w.root
    interpolate(s, t, columns_of(s), s.x)
    if TAPE.value:
        tape.record_pick(s, t)
    if SENS.value and (w.function == STOP or s.model.switches_move):
        differentiate(s, t, s.v)
        _find_shifts(s, w, index)
        for column in range(1, s.columns):
            x = s.x[column * s.stride :]
            combine(x, x, s.shift[column], s.v, s.stride)
    s.t = t


@native
def _find_shifts(s: Run, w: Watch, index: int) -> None:
    t = w.root
    if w.function == STOP and t == s.started:  # The restart itself carried it across zero.
        copy(s.shift, s.last_shift, s.columns)
        if TAPE.value:
            tape.record_sequel(s)
        return
    switches = s.switches
    if w.scale[index] == 0.0 and s.model.switches_move and switches.found and switches.root == t:
        w, index = switches, _first_crossed(switches)  # It jumps because that is thrown.
    call(s, w.function + LINEARIZE, t, s.x, w.trial)
    push(s, w.function, 0, 1.0, s.v, w.trial)
    speed = w.trial[index]
    if w.scale[index] == 0.0 or not 0.0 < abs(speed) < math.inf:
        if isnan(s.blind_at):
            s.blind_at, s.noteworthy = t, True
        return
    for column in range(1, s.columns):
        push(s, w.function, column, 0.0, s.x[column * s.stride :], w.trial)
        s.shift[column] = -w.trial[index] / speed
    if TAPE.value:
        tape.record_crossing(s, t, w.function, index, speed)


@native
def _first_crossed(w: Watch) -> int:
    first = 0
    while not w.crossed[first]:
        first += 1
    return first


@native(inline=False)
def cross_breakpoint(s: Run) -> None:
    """Move to the root of a switch, and throw it."""
    w = s.switches
    first = _first_crossed(w)
    _arrive(s, w, first)
    if TAPE.value:
        tape.record_context(s)
    # Switches that merely happen to coincide move apart as the inputs change.
    last = first + 1 if SENS.value and s.model.switches_move else w.count
    for i in range(first, last):
        if w.crossed[i]:
            w.sign[i], w.crossed[i] = -w.sign[i], 0
    hold_switches(s)


@native(inline=False)
def apply_reset(s: Run) -> int:
    """Change the mode and then the state."""
    mode = s.events.data[(s.events.count - 1) * s.events.width + 1]
    if not s.model.valid_modes[int(mode)]:
        return Status.NEEDS_MODE_CHECK
    _note_residuals(s)
    if TAPE.value:
        tape.record_context(s)
        tape.record_reset(s)
    if mode != s.model.mode[0]:
        set_mode(s, mode)
    call(s, RESET + LINEARIZE if SENS.value else RESET, s.t, s.x, s.point)
    if not all_finite(s, s.point):
        return Status.NONFINITE_RESET
    if SENS.value:
        for column in range(1, s.columns):
            at = column * s.stride
            push(s, RESET, column, s.shift[column], s.x[at:], s.point[at:])
    copy(s.x, s.point, columns_of(s) * s.stride)
    w = s.switches
    if not (w.found and w.root == s.t):
        for i in range(w.count):
            w.crossed[i] = 0
    hold_switches(s)
    return Status.GOING


@native
def _note_residuals(s: Run) -> None:
    """Set `dead` to how near zero each entry of `stop` must be left to count as zero."""
    w = s.stops
    sample(s, w, s.t, w.trial)
    noise = 1e-9 if MASS.value and s.mass.singular else 1e-14
    for i in range(w.count):
        if w.crossed[i] and w.scale[i] != 0.0:
            w.dead[i] = 2.0 * abs(w.trial[i]) + noise * w.scale[i]
        elif w.sign[i] != 0.0:
            w.dead[i] = 0.0
