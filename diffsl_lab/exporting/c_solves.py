"""The C functions that solve an exported model. `header.py` declares their two structs."""

import math
from collections.abc import Callable

from diffsl_lab.exporting import solves
from diffsl_lab.exporting.solves import SCHEDULED, Prepared
from diffsl_lab.native import (
    Address,
    Binding,
    Floats,
    Int32,
    Ints,
    Record,
    address_of,
    isfinite,
    isnan,
    native,
)
from diffsl_lab.solver.report.tables import ENTRY, ROW_FIELDS, is_full, last_row
from diffsl_lab.solver.request import Request
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.vectors import copy

OK, BAD_ARGUMENT = 0, 1
STATUSES = {"OK": OK, "BAD_ARGUMENT": BAD_ARGUMENT} | {
    status.name: int(status)
    for status in Status
    if status >= Status.NONFINITE_STATE or status is Status.NEEDS_RANK
}
"""What a solve may return."""
UNKNOWN = max(STATUSES.values()) + 1
"""The last place in the table of their names."""
_ENDLESS = 2**60

# Symbols among the library's constants.
PREPARED: Binding[Callable[[], None]] = Binding("prepared")
STATUS_NAMES: Binding[Callable[[], None]] = Binding("status_names")


class SolveOptions(Record):
    t0: float
    rtol: float
    atol: float
    max_step: float
    max_steps: int


class SolveResult(Record):
    rows: int
    t: float
    stop: int
    steps: int


@native(inline=True)
def _prepared() -> Prepared:
    return Prepared.at(address_of(PREPARED.value))


@native
def default_options(options: SolveOptions) -> None:
    usual = _prepared().request
    options.t0, options.rtol, options.atol = usual.t0, usual.rtol, usual.atol
    options.max_step, options.max_steps = usual.max_step, usual.max_steps


@native
def status_name(status: Int32) -> Address:
    names = Ints.at(address_of(STATUS_NAMES.value))
    return Address(names[status if 0 <= status < UNKNOWN else UNKNOWN])


@native
def solve_bytes(count: int) -> int:
    return solves.solve_bytes(_prepared(), max(count, 0) + 1)


@native
def solve(
    memory: Address,
    options: SolveOptions,
    p: Floats,
    u0: Floats,
    times: Floats,
    count: int,
    y: Floats,
    result: SolveResult,
) -> Int32:
    return solve_sens(memory, options, p, u0, times, count, y, Floats.at(Address(0)), result)


@native(rolled=True)
def solve_sens(
    memory: Address,
    options: SolveOptions,
    p: Floats,
    u0: Floats,
    times: Floats,
    count: int,
    y: Floats,
    sens: Floats,
    result: SolveResult,
) -> Int32:
    if not address_of(result):
        result = SolveResult()
    result.rows, result.t, result.stop, result.steps = 0, math.nan, -1, 0
    if not (memory and address_of(times) and address_of(y)) or count < 1:
        return BAD_ARGUMENT
    s = solves.begin(_prepared(), memory, count + 1)
    request = s.request
    request.times, request.n_times, request.t_end = times, count, times[count - 1]
    if address_of(options):
        request.t0, request.rtol, request.atol = options.t0, options.rtol, options.atol
        request.max_step, request.max_steps = options.max_step, options.max_steps
        request.has_atols &= options.atol == 0.0
    if address_of(p):
        copy(request.params, p, s.sizes.params)
    if address_of(u0):
        for i in range(s.sizes.n):
            if not isnan(u0[i]):
                request.u0[i], request.has_u0 = u0[i], True
    if not _is_sound(request, s.sizes.params):
        return BAD_ARGUMENT
    status = _run(s)
    _hand_over(s, count, y, sens, result)
    if status == Status.NEEDS_MODE_CHECK:
        return Status.BAD_MODE
    return OK if status == Status.DONE else status


@native(rolled=True)
def _is_sound(request: Request, params: int) -> bool:
    """Check what `Model.solve` would."""
    way = -1.0 if request.t_end < request.t0 else 1.0
    is_sound = isfinite(request.t_end - request.t0) and not (SCHEDULED.value != 0 and way < 0.0)
    is_sound &= 0.0 < request.rtol < math.inf and request.max_step > 0.0 and request.max_steps > 0
    is_sound &= request.has_atols or 0.0 < request.atol < math.inf
    for i in range(request.n_times):
        is_sound &= way * request.times[i] >= way * (request.times[i - 1] if i else request.t0)
    for i in range(params):
        is_sound &= not isnan(request.params[i])
    return is_sound


@native
def _run(s: Run) -> int:
    """Only the last event is ever read, so the others make room."""
    events = s.tables.events
    while True:
        status = solves.proceed(_prepared(), s, _ENDLESS)
        if status != Status.TABLE_FULL or not is_full(events):
            return status
        copy(events.data, last_row(events), events.width)
        events.count = 1


@native(rolled=True)
def _hand_over(s: Run, count: int, y: Floats, sens: Floats, result: SolveResult) -> None:
    output, block, varied = s.tables.output, s.sizes.block, s.sizes.columns - 1
    result.rows, result.t, result.steps = min(output.count, count), s.clock.t, s.counts.steps
    for row in range(result.rows):
        values = output.data[row * output.width + ROW_FIELDS :]
        copy(y[row * block :], values, block)
        if address_of(sens):
            copy(sens[row * varied * block :], values[block:], varied * block)
    if s.course.stopped:
        result.t, result.stop = last_row(output)[0], int(last_row(s.tables.events)[ENTRY])
