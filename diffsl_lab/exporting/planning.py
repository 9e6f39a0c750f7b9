"""Doses and changes with no host: from their tables to the rows of `events/agenda.py`.

This does in native code what `request/schedule.py` and `host/agendas.py` do with NumPy, to the bit,
and `tests/exporting/test_c_solves.py` compares them. Neither can serve for the other. An exported
solve has no NumPy, yet must follow the inputs that its caller gives. A hosted one needs the doses
as arrays, for its notes, plots and adjoint, and for all the runs of a sweep at once.

A quantity is a value followed by its derivative along each sensitivity.
"""

from typing import Annotated

from diffsl_lab.native import (
    Address,
    Floats,
    Ints,
    Record,
    address_of,
    function_at,
    isfinite,
    native,
    place,
)
from diffsl_lab.solver.actions import ROUNDING, Action
from diffsl_lab.solver.events import schedule
from diffsl_lab.solver.events.agenda import IS_LAST, KIND, REFUSED, TARGET, TIME
from diffsl_lab.solver.events.timetable import sort_by_time
from diffsl_lab.solver.model import Kernel, set_mode
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.stepping.vectors import copy, fill

AMOUNT, DURATION, LAG, FRACTION, QUANTITIES = range(5)
"""In the order of `doses.QUANTITIES`, and then how many they are."""


class ExportedSchedule(Record):
    """The arrays of `Doses` and `Changes`. Read-only."""

    doses: int
    dose_t: Floats
    to: Ints
    numbers: Floats
    named: Ints
    changes: int
    change_t: Floats
    change_input: Ints
    change_value: Floats
    names: int
    position: Ints
    """Of each name: among the inputs, or else in the result of its `code`."""
    code: Ints
    """For each name that is no input, `linearize` and `jvp`, and then the model's constants."""
    longest_result: int
    columns: int
    params: int


_WIDTH = f"({TIME} + 2 * columns)"


class Planner(Record):
    rows: Annotated[Floats, f"(2 * doses + changes + 1) * {_WIDTH}"]
    slots: Annotated[Floats, f"(3 * doses + changes) * {_WIDTH}"]
    """A row for each change, then each start, each end and each bolus: the order at one time."""
    order: Annotated[Ints, "2 * doses + changes"]
    """The slots that are used."""
    values: Annotated[Floats, "names * columns"]
    """The quantity that each name stands for."""
    dose: Annotated[Floats, f"{QUANTITIES} * columns"]
    end: Annotated[Floats, "columns"]
    result: Annotated[Floats, "longest_result"]
    is_changed: Annotated[Ints, "params"]


@native(rolled=True)
def plan_actions(table: ExportedSchedule, s: Run, memory: Address) -> None:
    """Fill the agenda for the inputs of the request, in `footprint(Planner, table)` bytes."""
    planner, agenda = place(Planner, table, memory), s.agenda
    schedule.connect(address_of(s))
    agenda.rows, agenda.width, agenda.count = planner.rows, TIME + 2 * table.columns, 0
    fill(planner.dose, 0.0, QUANTITIES * table.columns)
    for change in range(table.changes):
        t, value = planner.dose, planner.dose[table.columns :]
        t[0], value[0] = table.change_t[change], table.change_value[change]
        _add(planner, s, change, Action.CHANGE, table.change_input[change], t, value)
    evaluated = -1
    for dose in range(table.doses):
        made, when = 0, table.dose_t[dose] + ROUNDING * abs(table.dose_t[dose])
        while table.names and made < table.changes and table.change_t[made] <= when:
            made += 1
        if made != evaluated:
            _evaluate_names(table, planner, s, made)
            evaluated = made
        if not _gather(table, planner, dose):
            agenda.count = REFUSED
            return
        _give(table, planner, s, dose)
    sort_by_time(planner.order, agenda.count, planner.slots[TIME:], agenda.width, 1.0)
    for action in range(agenda.count):
        slot = planner.slots[planner.order[action] * agenda.width :]
        copy(agenda.rows[action * agenda.width :], slot, agenda.width)
    _group(s)
    fill(s.model.frame, 0.0, s.sizes.frame)


@native(rolled=True)
def _evaluate_names(table: ExportedSchedule, planner: Planner, s: Run, changes_made: int) -> None:
    model, request, result = s.model, s.request, planner.result
    for i in range(table.params):
        model.params[i], planner.is_changed[i] = request.params[i], 0
    for change in range(changes_made):
        model.params[table.change_input[change]] = table.change_value[change]
        planner.is_changed[table.change_input[change]] = 1
    set_mode(model, request.t0, 0.0)
    constants = Address(table.code[2 * table.names])
    for name in range(table.names):
        value, at = planner.values[name * table.columns :], table.position[name]
        is_input = table.code[2 * name] == 0
        if not is_input:
            linearize = function_at(table.code[2 * name], Kernel)
            linearize(constants, model.frame, request.t0, s.work.zeros, result)
        value[0] = model.params[at] if is_input else result[at]
        for column in range(1, table.columns):
            varied = request.varied[column - 1]
            if not is_input:
                model.tangent[varied] = 1.0
                jvp = function_at(table.code[2 * name + 1], Kernel)
                jvp(constants, model.frame, 0.0, s.work.zeros, result)
                model.tangent[varied] = 0.0
            slope = float(varied == at) if is_input else result[at]
            value[column] = 0.0 if planner.is_changed[varied] else slope


@native(rolled=True)
def _gather(table: ExportedSchedule, planner: Planner, dose: int) -> bool:
    """Look up the quantities of a dose, and say whether they make sense."""
    columns, makes_sense = table.columns, True
    for which in range(QUANTITIES):
        quantity, name = planner.dose[which * columns :], table.named[which * table.doses + dose]
        for column in range(columns):
            quantity[column] = planner.values[name * columns + column] if name >= 0 else 0.0
        if name < 0:
            quantity[0] = table.numbers[which * table.doses + dose]
        makes_sense &= isfinite(quantity[0])
    return makes_sense and planner.dose[DURATION * columns] >= 0.0


@native(rolled=True)
def _give(table: ExportedSchedule, planner: Planner, s: Run, dose: int) -> None:
    """As `Schedule._timing_of`."""
    columns, t0, end, to = table.columns, s.request.t0, planner.end, table.to[dose]
    amount, fraction = planner.dose[AMOUNT * columns :], planner.dose[FRACTION * columns :]
    start, duration = planner.dose[LAG * columns :], planner.dose[DURATION * columns :]
    for k in range(1, columns):
        amount[k] = amount[k] * fraction[0] + amount[0] * fraction[k]
    amount[0] *= fraction[0]
    start[0] += table.dose_t[dose]
    for k in range(columns):
        end[k] = start[k] + duration[k]
    length, slot = end[0] - start[0], table.changes + dose
    is_late = start[0] < t0 - ROUNDING * abs(t0)
    if length <= ROUNDING * abs(end[0]):
        for k in range(1, columns):
            start[k] += duration[k] / 2.0
        if not is_late:
            _add(planner, s, slot + 2 * table.doses, Action.BOLUS, to, start, amount)
    elif end[0] > t0:
        amount[0] /= length
        for k in range(1, columns):
            amount[k] = amount[k] / length - amount[0] * duration[k] / length
            start[k] = 0.0 if is_late else start[k]
        _add(planner, s, slot, Action.START_INFUSION, to, start, amount)
        _add(planner, s, slot + table.doses, Action.END_INFUSION, to, end, amount)


@native(inline=False, rolled=True)
def _add(
    planner: Planner, s: Run, slot: int, kind: int, target: int, t: Floats, value: Floats
) -> None:
    agenda, columns, t0 = s.agenda, s.sizes.columns, s.request.t0
    row = planner.slots[slot * agenda.width :]
    fill(row, 1.0, TIME)
    copy(row[TIME:], t, columns)
    copy(row[TIME + columns :], value, columns)
    row[KIND], row[TARGET] = kind, target
    row[TIME] = t0 if t[0] <= t0 + ROUNDING * abs(t0) else t[0]
    planner.order[agenda.count] = slot
    agenda.count += 1


@native(rolled=True)
def _group(s: Run) -> None:
    """Mark the last action of each group, as `agendas.action_rows` does."""
    agenda = s.agenda
    for action in range(agenda.count - 1):
        row = agenda.rows[action * agenda.width :]
        following = row[agenda.width :]
        is_apart = following[TIME] - row[TIME] > ROUNDING * abs(following[TIME])
        for k in range(TIME + 1, TIME + s.sizes.columns):
            is_apart |= following[k] != row[k]
        row[IS_LAST] = is_apart
