"""A whole solve in the caller's memory: the native functions under both the C library and the page.

run = begin(prepared, memory, rows)     # in `solve_bytes(prepared, rows)` bytes, of any content
...change what you like in run.request...
while (status := proceed(prepared, run, budget)) == PAUSED: ...
"""

from collections.abc import Callable

from diffsl_lab.exporting.planning import ExportedSchedule, Planner, plan_actions
from diffsl_lab.native import (
    Address,
    Embedded,
    Floats,
    Int32,
    Ints,
    Record,
    Setting,
    address_of,
    c_function,
    copy_record,
    footprint,
    native,
)
from diffsl_lab.native.blocks import ALIGNMENT
from diffsl_lab.solver import driver, standalone
from diffsl_lab.solver.kit import SolvePlan
from diffsl_lab.solver.report.tables import ROW_FIELDS
from diffsl_lab.solver.request import Request
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.stepping.vectors import copy

SCHEDULED = Setting("scheduled")
"""Whether there are doses or changes."""
_memset = c_function("memset", Callable[[Address, Int32, Address], Address])
"""Its length is as wide as an address."""


class Prepared(Record):
    """One kind of solve of one model. Read-only."""

    plan: SolvePlan
    entries: Ints
    request: Embedded[Request]
    """What is asked unless the caller says otherwise."""
    schedule: ExportedSchedule


@native
def _own_bytes(prepared: Prepared) -> int:
    """Return the size of what comes first, and must be zeroed: the solver and the planner."""
    return _planner_bytes(prepared) + standalone.memory_bytes(prepared.plan)


@native
def _planner_bytes(prepared: Prepared) -> int:
    return footprint(Planner, prepared.schedule) if SCHEDULED.value else 0


@native
def solve_bytes(prepared: Prepared, rows: int) -> int:
    sizes = prepared.plan.blueprint.sizes
    return ALIGNMENT + _own_bytes(prepared) + 8 * rows * (ROW_FIELDS + sizes.columns * sizes.block)


@native
def begin(prepared: Prepared, memory: Address, rows: int) -> Run:
    """Lay out a solve with room for so many rows of output."""
    start, size = memory + -memory % ALIGNMENT, _own_bytes(prepared)
    _memset(Address(start), 0, Address(size))
    s = standalone.init(prepared.plan, prepared.entries, Address(start))
    s.tables.output.data, s.tables.output.capacity = Floats.at(Address(start + size)), rows
    # Of the usual request's arrays, those that a caller may write are copied, and the rest shared.
    own, usual, sizes = Request(), prepared.request, s.sizes
    copy_record(own, s.request)
    copy_record(s.request, usual)
    s.request.params, s.request.varied, s.request.u0 = own.params, own.varied, own.u0
    copy(own.params, usual.params, sizes.params)
    copy(own.u0, usual.u0, sizes.n)
    for column in range(sizes.columns - 1):
        own.varied[column] = usual.varied[column]
    if SCHEDULED.value:  # Until there are rows, this keeps the place of the planner.
        s.agenda.rows = Floats.at(Address(start + standalone.memory_bytes(prepared.plan)))
    return s


@native
def proceed(prepared: Prepared, s: Run, budget: int) -> int:
    """Start the solve or go on with it, and return its `Status`."""
    if SCHEDULED.value and not s.agenda.width:  # Only now are the inputs known.
        plan_actions(prepared.schedule, s, address_of(s.agenda.rows))
    s.request.budget = budget
    return driver.advance(address_of(s))
