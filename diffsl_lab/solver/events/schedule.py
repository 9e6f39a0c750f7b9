"""Doses and changes. Their times are known, so a step ends on each and no root is sought.

An infusion at the rates r turns the model into `M du/dt = F + M r`. `model.call` comes here for F
while one runs, so no method need know of it.
"""

from diffsl_lab.native import Address, Floats, native
from diffsl_lab.solver.actions import ROUNDING, Action
from diffsl_lab.solver.algebra.mass import is_loaded
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.derivatives.cotangents import Adjoint
from diffsl_lab.solver.derivatives.directions import unseed
from diffsl_lab.solver.events import switches
from diffsl_lab.solver.events.agenda import IS_LAST, KIND, OLD_DIRECTION, OLD_VALUE, TARGET, TIME
from diffsl_lab.solver.events.crossing import follow_shifts, go_to
from diffsl_lab.solver.model import JVP, LINEARIZE, MASS_TIMES, RHS, call_kernel, set_mode
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import MASS, SENS, TAPE, WATCH
from diffsl_lab.solver.sizes import columns_of, width_of
from diffsl_lab.solver.status import Start
from diffsl_lab.solver.stepping.history import differentiate
from diffsl_lab.solver.stepping.vectors import combine, copy, dot, fill


@native
def connect(run: Address) -> None:
    """Let the driver and the model find this code."""
    s = Run.at(run)
    s.agenda.begin, s.agenda.act = _begin, _act
    s.model.stand_ins.infused, s.model.stand_ins.run = _infused, run
    if TAPE.value:
        s.agenda.undo = _undo


@native(rolled=True)
def _begin(run: Address) -> None:
    """Make the changes that are in force from the start. The host puts those first."""
    s = Run.at(run)
    agenda = s.agenda
    agenda.done = agenda.infusions = 0
    fill(agenda.rates, 0.0, width_of(s.sizes))
    for i in range(s.sizes.n):
        agenda.running[i] = 0
    while agenda.done < agenda.count:
        row = _row(s, agenda.done)
        if row[KIND] != Action.CHANGE or row[TIME] != s.request.t0:
            break
        _change(s, row)
        agenda.done += 1
    if TAPE.value:
        _record(s, 0, s.work.zeros)
    _find_due(s)


@native(inline=True)
def _row(s: Run, action: int) -> Floats:
    return s.agenda.rows[action * s.agenda.width :]


@native(inline=True)
def _values(s: Run, row: Floats) -> Floats:
    return row[TIME + s.sizes.columns :]


@native
def _find_due(s: Run) -> None:
    """What is due at the very end is left for a solve that goes on from there."""
    agenda, end = s.agenda, s.request.t_end
    due = _row(s, agenda.done)[TIME] if agenda.done < agenda.count else end
    agenda.due = due if due < end - ROUNDING * abs(end) else end


@native(rolled=True)
def _act(run: Address) -> int:
    """Do the group of actions that is due, and return how to start again."""
    s = Run.at(run)
    agenda, first, start = s.agenda, s.agenda.done, Start.BREAKPOINT
    _arrive(s, _row(s, first)[TIME:])
    if TAPE.value:
        tape.record_context(s)
    is_changed = is_last = False
    while not is_last:
        row = _row(s, agenda.done)
        if row[KIND] == Action.CHANGE:
            _change(s, row)
            is_changed = True
        elif row[KIND] == Action.BOLUS:
            _add(s, s.work.x, row, 1.0)
            start = Start.AFTER_RESET
        else:
            _infuse(s, row, 1 if row[KIND] == Action.START_INFUSION else -1)
        agenda.done, is_last = agenda.done + 1, row[IS_LAST] != 0.0
    if TAPE.value:
        _record(s, first, s.work.v)
    if is_changed:
        set_mode(s.model, s.clock.t, s.model.mode[0])
    if WATCH.value:
        switches.follow_jump(s)
    _find_due(s)
    return start


@native(rolled=True)
def _arrive(s: Run, times: Floats) -> None:
    """Set the state to that at `times[0]`, and sensitivities to derivatives along that time."""
    t, work, stride = times[0], s.work, s.sizes.stride
    go_to(s, t)
    if SENS.value:
        differentiate(s.history, t - s.clock.t, stride, work.v)
        copy(s.directions.shift[1:], times[1:], s.sizes.columns - 1)
        follow_shifts(s)
    s.clock.t = t


@native(rolled=True)
def _change(s: Run, row: Floats) -> None:
    """From here on the input is a number, on which no given input has any effect."""
    target, directions = int(row[TARGET]), s.directions
    row[OLD_VALUE], s.model.params[target] = s.model.params[target], _values(s, row)[0]
    if SENS.value:
        unseed(directions, s.model, s.sizes)
        for entry in range(directions.start[s.sizes.columns]):
            if directions.index[entry] == target:
                row[OLD_DIRECTION], directions.value[entry] = directions.value[entry], 0.0


@native(rolled=True)
def _add(s: Run, vectors: Floats, row: Floats, sign: float) -> None:
    for column in range(columns_of(s.sizes)):
        vectors[column * s.sizes.stride + int(row[TARGET])] += sign * _values(s, row)[column]


@native(rolled=True)
def _infuse(s: Run, row: Floats, sign: int) -> None:
    agenda, target = s.agenda, int(row[TARGET])
    _add(s, agenda.rates, row, float(sign))
    agenda.running[target] += sign
    agenda.infusions += sign
    s.model.is_infusing = agenda.infusions > 0
    if not agenda.running[target]:  # Rounding must leave no trickle.
        for column in range(columns_of(s.sizes)):
            agenda.rates[column * s.sizes.stride + target] = 0.0


@native
def _infused(run: Address, entry: int, t: float, x: Floats, y: Floats) -> None:
    """Give the value or the `jvp` of F with the infusions. A `jvp` takes `t` as its tangent."""
    s = Run.at(run)
    agenda, stride = s.agenda, s.sizes.stride
    source = agenda.source if MASS.value else agenda.rates
    if MASS.value and entry != RHS + JVP:
        _find_source(s, t, entry == RHS + LINEARIZE)
    call_kernel(s.model, entry, t, x, y)
    if entry != RHS + JVP:
        combine(y, y, 1.0, source, stride)
    elif SENS.value:
        if s.directions.seeded:
            combine(y, y, 1.0, source[s.directions.seeded * stride :], stride)
        if MASS.value and s.mass.has_time:
            combine(y, y, t, agenda.drift, stride)


@native(rolled=True)
def _find_source(s: Run, t: float, with_columns: bool) -> None:
    agenda, stride = s.agenda, s.sizes.stride
    if SENS.value and with_columns and is_loaded(s.mass):
        call_kernel(s.model, MASS_TIMES + LINEARIZE, t, agenda.rates, agenda.source)
        for at in range(stride, s.sizes.width, stride):
            push(s, MASS_TIMES, at // stride, 0.0, agenda.rates[at:], agenda.source[at:])
        push(s, MASS_TIMES, 0, 1.0, s.work.zeros, agenda.drift)
    else:
        for at in range(0, s.sizes.width if with_columns else stride, stride):
            call_kernel(s.model, MASS_TIMES, t, agenda.rates[at:], agenda.source[at:])


@native
def _record(s: Run, first: int, slope: Floats) -> None:
    body, header = tape.push_entry(s, tape.Taped.ACTIONS, s.clock.t, s.sizes.stride)
    header[tape.FIRST], header[tape.SECOND] = first, s.agenda.done
    copy(body, slope, s.sizes.stride)


@native(rolled=True)
def _undo(adjoint: Address, header: Floats, slope: Floats) -> None:
    """Take back a group of actions, and find the loss's derivatives by their times and values."""
    bar = Adjoint.at(adjoint)
    s, first, last = bar.run, int(header[tape.FIRST]), int(header[tape.SECOND])
    for action in reversed(range(first, last)):
        row = _row(s, action)
        target = int(row[TARGET])
        if row[KIND] == Action.CHANGE:
            s.model.params[target], s.directions.value[target] = row[OLD_VALUE], row[OLD_DIRECTION]
            bar.params[target] = 0.0  # All of it so far belongs to the later value.
        elif row[KIND] == Action.BOLUS:
            bar.actions[2 * action + 1] = bar.x[target]
        else:
            sign = 1 if row[KIND] == Action.START_INFUSION else -1
            bar.actions[2 * action + 1] = sign * bar.rates[target]
            _infuse(s, row, -sign)
    if first < last:
        bar.actions[2 * first] = bar.shift + dot(slope, bar.x, s.sizes.stride)
