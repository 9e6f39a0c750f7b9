"""`events/schedule.py` for a member. Lanes differ in their targets, so each is tried in turn."""

import math

from diffsl_lab.native import Floats, fma, native
from diffsl_lab.solver.actions import ROUNDING, Action
from diffsl_lab.solver.ensemble.job import MODEL
from diffsl_lab.solver.ensemble.member import Member, width
from diffsl_lab.solver.ensemble.rows import read_history
from diffsl_lab.solver.events.agenda import IS_LAST, KIND, TARGET, TIME


@native
def _field(m: Member, field: int) -> float:
    """Read the next action, which is all NaN once there are no more."""
    at = m.dosing.action
    return m.job.actions[at + field] if at < m.dosing.end_of_actions else math.nan


@native
def _next_action(m: Member) -> None:
    m.dosing.action += TIME + 2 * MODEL.value.columns


@native(rolled=True)
def begin_actions(m: Member) -> None:
    spans = m.job.action_spans
    m.dosing.action, m.dosing.end_of_actions = spans[2 * m.run], spans[2 * m.run + 1]
    m.dosing.infusions = 0
    for i in range(width()):
        m.dosing.rates[i] = 0.0
    for i in range(MODEL.value.n):
        m.dosing.running[i] = 0
    while _field(m, KIND) == Action.CHANGE and _field(m, TIME) == m.job.t0:
        _change(m)
        _next_action(m)
    _find_due(m)


@native
def _find_due(m: Member) -> None:
    due, end = _field(m, TIME), m.job.t_end
    m.dosing.due = due if due < end - ROUNDING * abs(end) else end


@native(rolled=True)
def act(m: Member) -> None:
    n, slope, is_last = MODEL.value.n, Floats.zeros(width()), False
    read_history(m, m.dosing.due, m.x, slope)
    for column in range(1, MODEL.value.columns):
        m.dosing.shifts[column] = _field(m, TIME + column)
        for i in range(n):
            m.x[column * n + i] = fma(m.dosing.shifts[column], slope[i], m.x[column * n + i])
    m.clock.t = m.dosing.due
    while not is_last:
        kind = _field(m, KIND)
        if kind == Action.CHANGE:
            _change(m)
        else:
            _dose(m, kind)
        is_last = _field(m, IS_LAST) != 0.0
        _next_action(m)
    MODEL.value.setup(m.frame, m.clock.t, m.x, slope)
    _find_due(m)


@native(rolled=True)
def _change(m: Member) -> None:
    target, value = _field(m, TARGET), _field(m, TIME + MODEL.value.columns)
    for i in range(MODEL.value.params):
        if target == i:
            m.frame[MODEL.value.params_slot + i] = value
            for column in range(1, MODEL.value.columns):
                m.seeds[column * MODEL.value.params + i] = 0.0


@native(rolled=True)
def _dose(m: Member, kind: float) -> None:
    n, columns, target = MODEL.value.n, MODEL.value.columns, _field(m, TARGET)
    sign = 0 if kind == Action.BOLUS else 1 if kind == Action.START_INFUSION else -1
    values, rates, running = Floats.zeros(columns), m.dosing.rates, m.dosing.running
    for column in range(columns):
        values[column] = _field(m, TIME + columns + column)
    m.dosing.infusions += sign
    for i in range(n):
        if target == i:
            running[i] += sign
            for column in range(columns):
                at = column * n + i
                m.x[at] = m.x[at] + values[column] if sign == 0 else m.x[at]
                rate = rates[at] + values[column] * sign if running[i] != 0 else 0.0
                rates[at] = rates[at] if sign == 0 else rate
