"""The entries of `stop`: arming them, recording their events, and applying `reset`.

A plain entry fires on reaching zero from either side. A comparison comes as a margin that is not
negative exactly where it is true, and fires whenever it becomes true, by a reset too.
"""

from diffsl_lab.native import isnan, native
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.events.crossing import arrive
from diffsl_lab.solver.events.resting import allow_for_rounding, rest_on_surfaces
from diffsl_lab.solver.events.roots import evaluate, restart, sample
from diffsl_lab.solver.events.switches import follow_jump
from diffsl_lab.solver.events.timetable import draw_up, entry_of, is_timed, move_on
from diffsl_lab.solver.events.watch import first_crossed, has_crossed, mark_crossed, put
from diffsl_lab.solver.model import LINEARIZE, RESET, call, set_mode
from diffsl_lab.solver.report.notes import fail
from diffsl_lab.solver.report.output import write_output
from diffsl_lab.solver.report.tables import (
    ENTRY,
    EVENT_FIELDS,
    OTHER_ENTRY,
    is_full,
    last_row,
    new_row,
)
from diffsl_lab.solver.run import Run, read_history
from diffsl_lab.solver.settings import EPS, MASS, SENS, SURFACES, TAPE, TIMETABLE
from diffsl_lab.solver.sizes import width_of
from diffsl_lab.solver.status import Start, Status
from diffsl_lab.solver.stepping.clock import slack
from diffsl_lab.solver.stepping.vectors import all_finite, copy
from diffsl_lab.solver.system import Flag

_LONGEST_CASCADE = 10_000
_MOST_HASTY = 1000
"""Resets that undo their trigger by less and less soon fail to, and then the pile-up is over."""


@native(inline=False, rolled=True)
def arm(s: Run) -> None:
    """Start watching at the current time."""
    w, start = s.stops, s.course.start
    s.firings.is_put_off = False
    if TIMETABLE.value and start == Start.FIRST:
        draw_up(s)
    elif is_timed(s) and start == Start.AFTER_RESET:
        move_on(s)
    if not w.count:
        w.found = False
        return
    sample(s, w, s.clock.t, w.value)
    if s.firings.is_exact:
        _judge_comparisons(s)
    if start != Start.BREAKPOINT:
        _take_signs(s)
    if SURFACES.value:
        allow_for_rounding(s)
        if s.sliding.count:
            rest_on_surfaces(s)
    # The first samples cannot be judged, so they lie close.
    restart(w, s.clock.t, 1e-4 * s.clock.h)
    if start == Start.FIRST and s.request.goes_on:
        _take_up_pending(s)


@native(rolled=True)
def _take_up_pending(s: Run) -> None:
    """Fire again the entries on which the earlier solve ended, so that their reset comes."""
    w = s.stops
    for i in range(w.count):
        if s.request.pending[entry_of(s, i)]:
            # Which side it came from is not known, but that it is at a true root is.
            w.found, w.crossed[i], w.scale[i] = True, 1, abs(w.value[i]) + 1e-300
            put(w, i, 0.0)


@native(rolled=True)
def _judge_comparisons(s: Run) -> None:
    """Arm those that are false. At the start, what counts is the instant before it."""
    w, t = s.stops, s.clock.t
    is_first = s.course.start == Start.FIRST and not s.request.goes_on
    if is_first:
        evaluate(s, w, t - s.clock.direction * max(EPS * abs(t), 1e-300), s.work.x, w.trial)
    for i in range(w.count):
        if not w.flags[i] & Flag.DIRECTED or w.due[i]:
            continue
        if w.crossed[i]:
            s.firings.is_undone[i] = w.value[i] < -w.dead[i]
        if not w.value[i] >= -w.dead[i] or (is_first and not w.trial[i] >= 0.0):
            w.dead[i], w.scale[i], w.due[i] = 0.0, 1.0, is_first and w.value[i] >= 0.0
            s.firings.rebound[i] = 0.0
            put(w, i, -1.0)
        elif w.side[i] >= 0.0:
            if w.crossed[i]:
                _expect_rebound(s, i)
            put(w, i, 1.0)
            s.notes.zero_at_start[entry_of(s, i)] |= is_first
            s.notes.noteworthy |= is_first


@native
def _expect_rebound(s: Run, i: int) -> None:
    """Keep rounding from arming a comparison that its reset left only just true. If it heads for
    false, it must get there.
    """
    w, residual = s.stops, s.firings.residual[i]
    s.firings.rebound[i] = 0.0
    if w.value[i] <= residual:
        w.dead[i] = max(w.dead[i], residual, 1e-9 * w.scale[i])
        if _heading(s, i) < 0.0:
            s.firings.rebound[i] = -1.0
            s.clock.h = min(s.clock.h, s.firings.gap[i] or s.clock.h)


@native(rolled=True)
def _take_signs(s: Run) -> None:
    """Arm the plain entries on the side where they are. One at zero gets its side on leaving."""
    w, notes, longest = s.stops, s.notes, s.clock.h
    for i in range(w.count):
        if w.flags[i] & Flag.DIRECTED or w.due[i]:
            continue
        g, before = w.value[i], w.side[i]
        sign = 1.0 if g > w.dead[i] else -1.0 if g < -w.dead[i] else 0.0
        w.dead[i] = 2.0 * abs(g) if sign == 0.0 and not isnan(g) else 0.0
        s.firings.rebound[i] = 0.0
        put(w, i, sign)
        if s.course.start == Start.FIRST and g == 0.0 and not s.request.goes_on:
            notes.zero_at_start[entry_of(s, i)], notes.noteworthy = 1, True
        if sign * before < 0.0 and not w.crossed[i] and isnan(notes.carried_at):
            notes.carried, notes.carried_at, notes.noteworthy = entry_of(s, i), s.clock.t, True
        if sign == 0.0 and before != 0.0 and w.crossed[i]:
            longest = min(longest, s.firings.gap[i])  # It may be back sooner than last time.
            if _heading(s, i) * before > 0.0:
                s.firings.rebound[i] = before
    s.clock.h = longest


@native(rolled=True)
def leave_to_surface(s: Run) -> bool:
    """Put off an event of `<` and `>` alone: if the surface at its root holds fast, it is none."""
    w, is_all = s.stops, True
    for i in range(w.count):
        is_all &= w.crossed[i] == 0 or w.flags[i] & (Flag.STRICT | Flag.TIMED) == Flag.STRICT
    if is_all:
        for i in range(w.count):
            w.found, w.crossed[i] = False, 0
    s.firings.is_put_off = is_all
    return is_all


@native(rolled=True)
def take_back_from_surface(s: Run) -> None:
    """Have the event that was put off happen after all, now that the surface has been crossed."""
    s.stops.found = mark_crossed(s.stops, s.stops.ahead)
    for i in range(s.surfaces.count):
        s.sliding.throws.is_fresh[i] = 0


@native(rolled=True)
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
    w, firings = s.stops, s.firings
    if is_full(s.tables.events) or is_full(s.tables.output):
        return Status.TABLE_FULL
    has_arrived, firings.is_put_off = firings.is_put_off, False
    if not has_arrived:
        _mark_coincident(s)
    one_by_one = s.model.reset_reads_mode
    index = _next_below(s, w.count) if one_by_one else first_crossed(w)
    firings.cascade = firings.cascade + 1 if w.root == s.clock.started else 0
    firings.applied = 0
    if not has_arrived:
        arrive(s, w, index)
    if SENS.value:
        _defer(s, one_by_one)
    status = _record(s, index)
    if not one_by_one:
        _note_others(s, index)
    if s.model.has_reset:
        return status
    write_output(s, s.clock.t, s.work.x)
    s.course.stopped = True
    return Status.DONE


@native(rolled=True)
def _mark_coincident(s: Run) -> None:
    """Mark also the plain entries that cross within rounding of the root."""
    w = s.stops
    beyond = w.root + slack(s.clock, w.root)
    read_history(s, beyond if abs(beyond - w.root) < s.clock.h else w.root, 1, s.work.point)
    evaluate(s, w, beyond, s.work.point, w.trial)
    for i in range(w.count):
        if has_crossed(w, i, w.trial[i]) and not w.flags[i] & Flag.DIRECTED:
            w.crossed[i] = 1


@native(rolled=True)
def _next_below(s: Run, index: int) -> int:
    """Return the highest entry below `index` that fires, or -1."""
    w, index = s.stops, index - 1
    while index >= 0 and not (w.crossed[index] or (s.course.is_pending and w.due[index])):
        index -= 1
    return index


@native(rolled=True)
def _defer(s: Run, one_by_one: bool) -> None:
    """Leave an entry whose time moves differently, and all that follow it, to the next restart."""
    w, is_deferred = s.stops, False
    for i in reversed(range(w.count)):
        is_deferred = one_by_one and (is_deferred or w.due[i] != 0)
        w.due[i] = is_deferred and w.crossed[i] != 0
        w.crossed[i] = w.crossed[i] != 0 and not is_deferred


@native(rolled=True)
def _note_others(s: Run, index: int) -> None:
    for i in reversed(range(index + 1, s.stops.count)):
        if s.stops.crossed[i]:
            last_row(s.tables.events)[OTHER_ENTRY], s.notes.noteworthy = entry_of(s, i), True


@native(inline=False, rolled=True)
def _record(s: Run, index: int) -> int:
    """Add a row to the events, and say whether they pile up."""
    t, row, firings = s.clock.t, new_row(s.tables.events), s.firings
    row[0], row[ENTRY], row[OTHER_ENTRY] = t, entry_of(s, index), -1.0
    firings.place = index
    for column in range(1, s.sizes.columns):
        row[EVENT_FIELDS + column - 1] = s.directions.shift[column]
    gap = abs(t - firings.time[index])
    if gap == 0.0 and s.stops.flags[index] & Flag.DIRECTED:
        return Status.CASCADE if firings.cascade > _LONGEST_CASCADE else Status.GOING
    dwindling = gap < firings.gap[index] and gap < 1e-10 * abs(t - s.request.t0)
    firings.time[index], firings.gap[index] = t, gap
    if not dwindling and gap >= 1.95 * abs(slack(s.clock, t)):
        return Status.GOING
    firings.hasty += 1
    may_end = firings.is_undone[index] != 0 and firings.hasty < _MOST_HASTY
    return Status.GOING if may_end else Status.PILE_UP


@native(inline=False, rolled=True)
def apply_reset(s: Run) -> int:
    """Change the mode and then the state. Gives DONE, or GOING if another entry has its turn."""
    t, x, new, model = s.clock.t, s.work.x, s.work.point, s.model
    mode = last_row(s.tables.events)[ENTRY]
    following = _next_below(s, s.firings.place) if model.reset_reads_mode else -1
    if not (model.valid_modes[int(mode)] or s.course.is_pending):
        return Status.NEEDS_MODE_CHECK
    if following >= 0 and is_full(s.tables.events):
        return Status.TABLE_FULL
    if s.course.is_pending:  # The solve ends here, and only tells of the events.
        return _record(s, following) if following >= 0 else Status.DONE
    if not s.firings.applied:
        _note_residuals(s)
    s.firings.applied += 1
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
    if following >= 0:
        return _record(s, following)
    follow_jump(s)
    return Status.DONE


@native(rolled=True)
def _note_residuals(s: Run) -> None:
    """Set `dead` to how near zero each entry of `stop` must be left to count as zero."""
    w = s.stops
    sample(s, w, s.clock.t, w.trial)
    noise = 1e-9 if MASS.value and s.mass.singular else 0.0  # Of the algebraic states.
    for i in range(w.count):
        g, has_jumped = w.trial[i], w.scale[i] == 0.0
        if w.crossed[i] and w.flags[i] & Flag.DIRECTED:
            s.firings.residual[i] = max(0.0 if has_jumped else 2.0 * abs(g - w.dead[i]), 1e-300)
            w.dead[i], w.side[i] = 2.0 * max(-g, 0.0) + noise * w.scale[i], 1.0
        elif w.crossed[i] and not has_jumped:
            w.dead[i] = 2.0 * abs(g) + max(noise, 1e-14) * w.scale[i]
