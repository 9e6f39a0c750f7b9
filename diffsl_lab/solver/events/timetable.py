"""Many entries of `stop` of the form `t - T`, at a cost that is linear in their number.

Their times are sorted once. The watch then has only the other entries and the next few of these,
and `entry` says which entry of `stop` each of its places stands for.
"""

import math

from diffsl_lab.native import Floats, Ints, isfinite, native
from diffsl_lab.solver.events.watch import TINY, put
from diffsl_lab.solver.model import STOP, UNTIMED, call
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import TIMETABLE
from diffsl_lab.solver.stepping.clock import slack
from diffsl_lab.solver.system import Flag

_LATE = 1e300


@native(inline=True)
def is_timed(s: Run) -> bool:
    return TIMETABLE.value != 0 and s.firings.timetable.is_on


@native(inline=True)
def entry_of(s: Run, i: int) -> int:
    return s.firings.timetable.entry[i] if is_timed(s) else i


@native(inline=False, rolled=True)
def draw_up(s: Run) -> None:
    """Sort the entries that may yet fire, unless a schedule may change their times."""
    w, table, flags, direction = s.stops, s.firings.timetable, s.model.stop_flags, s.clock.direction
    table.is_on = not (s.model.stops_move and s.agenda.count)
    w.flags, w.count, table.count = flags, s.sizes.stops, 0
    if not table.is_on:
        return
    call(s.model, STOP, 0.0, s.work.x, table.time)
    call(s.model, STOP, _LATE, s.work.x, table.sign)
    for i in range(s.sizes.stops):
        table.sign[i] = 1.0 if table.sign[i] > 0.0 else -1.0
        t = table.time[i] = -table.sign[i] * table.time[i]
        turns_false = flags[i] & Flag.DIRECTED != 0 and table.sign[i] * direction < 0.0
        is_ahead = isfinite(t) and ((t - s.clock.t) * direction >= 0.0 or _is_pending(s, i))
        if flags[i] & Flag.TIMED and is_ahead and not turns_false:
            table.order[table.count], table.count = i, table.count + 1
    sort_by_time(table.order, table.count, table.time, 1, direction)
    table.width, together = 1, 1
    for place in range(1, table.count):
        t, before = table.time[table.order[place]], table.time[table.order[place - 1]]
        together = together + 1 if abs(t - before) <= abs(slack(s.clock, t)) else 1
        table.width = max(table.width, together)
    table.first, table.others = 0, 0
    for i in range(s.sizes.stops):
        if not flags[i] & Flag.TIMED:
            table.other[table.others], table.others = i, table.others + 1
    w.flags, w.count = table.flags, 0
    _fill_window(s)


@native(rolled=True)
def sort_by_time(order: Ints, count: int, times: Floats, stride: int, direction: float) -> None:
    """Sort indices by `times[index * stride]`, and ties by themselves. This is Shell's method."""
    gap = count
    while gap > 1:
        gap = (5 * gap - 1) // 11 if gap > 4 else 1
        for last in range(gap, count):
            i, place = order[last], last
            while place >= gap:
                other = order[place - gap]
                lead = (times[i * stride] - times[other * stride]) * direction
                if lead > 0.0 or (lead == 0.0 and other < i):
                    break
                order[place], place = other, place - gap
            order[place] = i


@native(inline=True)
def _is_pending(s: Run, i: int) -> bool:
    return s.request.goes_on and s.request.pending[i] != 0


@native(inline=False, rolled=True)
def move_on(s: Run) -> None:
    """After a reset, drop the timed entries that have fired or are past, and take in the next."""
    w, table, done = s.stops, s.firings.timetable, 0
    for i in range(w.count):
        if w.due[i]:
            return
        is_past = (table.time[table.entry[i]] - s.clock.t) * s.clock.direction < 0.0
        done += w.flags[i] & Flag.TIMED != 0 and (w.crossed[i] != 0 or is_past)
    table.first += done
    if done:
        _fill_window(s)


@native(rolled=True)
def _fill_window(s: Run) -> None:
    """Put the other entries, as they are, and the next timed ones in the order of `stop`."""
    w, table, count = s.stops, s.firings.timetable, 0
    for i in range(w.count):
        if not w.flags[i] & Flag.TIMED:
            _swap(s, i, count)
            count += 1
    for i in range(count, table.others):
        _add(s, i, table.other[i])
    # Room for one group that is zero at the start, and so never fires, and for the one after it.
    timed = min(2 * table.width + 1, table.count - table.first)
    for k in range(timed):
        _add(s, table.others + k, table.order[table.first + k])
    w.count = table.others + timed
    for last in range(table.others, w.count):
        i = last
        while i and table.entry[i - 1] > table.entry[i]:
            _swap(s, i - 1, i)
            i -= 1


@native
def _add(s: Run, i: int, entry: int) -> None:
    w, firings = s.stops, s.firings
    firings.timetable.entry[i], w.flags[i] = entry, s.model.stop_flags[entry]
    w.dead[i], w.crossed[i], w.due[i], firings.rebound[i] = 0.0, 0, 0, 0.0
    w.last_root[i] = firings.time[i] = firings.gap[i] = math.inf
    put(w, i, 0.0)


@native(inline=False)
def _swap(s: Run, i: int, j: int) -> None:
    """Exchange two places of the watch, with all that outlasts a restart."""
    w, entry = s.stops, s.firings.timetable.entry
    _swap_ints(entry, i, j)
    _swap_ints(w.flags, i, j)
    _swap_ints(w.crossed, i, j)
    _swap_ints(s.firings.is_undone, i, j)
    _swap_floats(w.scale, i, j)
    _swap_floats(w.dead, i, j)
    _swap_floats(w.side, i, j)
    _swap_floats(w.low, i, j)
    _swap_floats(w.high, i, j)
    _swap_floats(w.last_root, i, j)
    _swap_floats(s.firings.time, i, j)
    _swap_floats(s.firings.gap, i, j)
    _swap_floats(s.firings.rebound, i, j)
    _swap_floats(s.firings.residual, i, j)


@native(inline=True)
def _swap_ints(values: Ints, i: int, j: int) -> None:
    values[i], values[j] = values[j], values[i]


@native(inline=True)
def _swap_floats(values: Floats, i: int, j: int) -> None:
    values[i], values[j] = values[j], values[i]


@native(inline=False, rolled=True)
def evaluate_timed(s: Run, t: float, x: Floats, g: Floats) -> None:
    table = s.firings.timetable
    if table.others:
        call(s.model, UNTIMED, t, x, s.model.discard)
    for i in range(s.stops.count):
        entry = table.entry[i]
        if s.stops.flags[i] & Flag.TIMED:
            g[i] = table.sign[entry] * (t - table.time[entry])
            if s.stops.flags[i] & Flag.STRICT:
                g[i] -= TINY
        else:
            g[i] = s.model.discard[entry]


@native(inline=False, rolled=True)
def gather(s: Run, values: Floats) -> None:
    """Turn a value for each entry of `stop` into one for each place of the watch."""
    for i in range(s.stops.count):
        values[i] = values[s.firings.timetable.entry[i]]
