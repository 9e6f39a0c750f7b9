"""The tables that a solve fills.

A row of `output` holds the time, the mode, and a block for each column: the outputs, followed by
the states if they differ and are wanted. A row of `events` holds the time, the entry of `stop`,
another that coincided or -1, and then dt/dp. A row of `trace` is one of `results.Trace`.
"""

from typing import Annotated

from diffsl_lab.arrays import FloatArray
from diffsl_lab.native import Embed, Floats, Record, native
from diffsl_lab.solver.request import Request, span_of
from diffsl_lab.solver.sizes import Sizes

ROW_FIELDS = 2
ENTRY, OTHER_ENTRY, EVENT_FIELDS = 1, 2, 3
TRACE_FIELDS = 5
SMOOTH_ROWS = 256
"""Without output times, rows lie no further apart than the whole span over this."""


class Table(Record):
    data: Annotated[Floats, "length"]
    width: int
    count: int
    capacity: int


class Tables(Record):
    output: Annotated[Table, Embed(length=f"output_rows * ({ROW_FIELDS} + columns * block)")]
    events: Annotated[Table, Embed(length=f"event_rows * ({EVENT_FIELDS} + columns - 1)")]
    trace: Annotated[Table, Embed(length=f"trace_rows * {TRACE_FIELDS}")]
    tape: Annotated[Table, Embed(length="0")]


class Cursor(Record):
    """How far the output has come."""

    next_time: int
    # The rest is for a solve without output times.
    spacing: float
    emitted: float
    """The time of the last row, or NaN just after a start."""
    keep_every: int
    skipped: int


@native
def set_up_tables(tables: Tables, sizes: Sizes) -> None:
    output, events, trace = tables.output, tables.events, tables.trace
    output.width, output.capacity = ROW_FIELDS + sizes.columns * sizes.block, sizes.output_rows
    events.width, events.capacity = EVENT_FIELDS + sizes.columns - 1, sizes.event_rows
    trace.width, trace.capacity = TRACE_FIELDS, sizes.trace_rows


@native(inline=True)
def reset_tables(tables: Tables, cursor: Cursor, request: Request) -> None:
    tables.output.count = tables.events.count = tables.trace.count = tables.tape.count = 0
    cursor.next_time, cursor.keep_every, cursor.skipped = 0, 1, 0
    cursor.spacing = request.spacing or span_of(request) / SMOOTH_ROWS


@native(inline=True)
def is_full(table: Table) -> bool:
    return table.count == table.capacity


@native(inline=True)
def last_row(table: Table) -> Floats:
    return table.data[(table.count - 1) * table.width :]


@native(inline=True)
def new_row(table: Table) -> Floats:
    table.count += 1
    return last_row(table)


def rows_of(table: Table) -> FloatArray:
    width = table.width
    return table.data.numpy[: table.count * width].reshape(-1, width)
