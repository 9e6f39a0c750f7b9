"""Sparse LU that exchanges columns, for the matrices on which fixed pivots are unstable.

Rows are eliminated one at a time, as in Gilbert & Peierls (1988), "Sparse partial pivoting in time
proportional to arithmetic operations", SIAM J. Sci. Stat. Comput. 9(5), 862-874. Later matrices
follow the stored pattern, as in KLU, and search again from the first pivot that has degraded.
"""

from __future__ import annotations

from typing import Annotated

from diffsl_lab.linalg.factors import (
    NEEDS_MEMORY,
    OK,
    SINGULAR,
    WORK_BETWEEN_PAUSES,
    Factorizer,
    Factors,
)
from diffsl_lab.linalg.pattern import Indices, Pattern, narrow
from diffsl_lab.native import (
    Address,
    Embedded,
    Floats,
    Int32s,
    Ints,
    MemoryBlock,
    Record,
    copy_record,
    fma,
    footprint,
    isfinite,
    native,
    place,
)

# Fractions of the largest entry in the row. The gap between the two makes pivots last.
_TO_CHOOSE_PREFERRED = 0.25
_TO_KEEP = 0.02
# A pivot in a hub's column can fill all later rows, so entries there count for less.
_HUB_DISCOUNT = 1e-4
_MOST_FILL = 16
"""With no host to make more, the factors have room for so many times the matrix's entries."""


class PivotOrder(Record):
    """A pattern, and the pivots to try first. Read-only."""

    size: int
    indptr: Int32s
    indices: Int32s
    row_at: Int32s
    """The row of each step."""
    preferred: Int32s
    """The column of each step, unless it makes a poor pivot."""
    first_hub: int
    """From this step on, the rows and preferred columns are nearly dense."""
    capacity: int
    """How many entries the factors have room for."""


class Pivoted(Factors):
    order: Embedded[PivotOrder]
    column_at: Annotated[Int32s, "size"]
    step_of: Annotated[Int32s, "size"]
    # Step k has its row of L from start[k], and its row of U from middle[k]. U's diagonal is 1.
    start: Annotated[Ints, "size + 1"]
    middle: Annotated[Ints, "size + 1"]
    columns: Annotated[Int32s, "capacity"]
    entries: Annotated[Floats, "capacity"]
    reciprocal: Annotated[Floats, "size"]
    stored: int
    """How many steps have a pattern to follow."""
    resume_at: int
    row: Annotated[Floats, "size"]
    """The row being eliminated, by column. All zero between steps."""
    present: Annotated[Int32s, "size"]
    candidates: Annotated[Int32s, "size"]
    """The columns of that row that have no pivot yet."""
    candidate_count: int
    heap: Annotated[Int32s, "size"]
    """The steps that have yet to be subtracted from it, least first."""
    heap_size: int
    x: Annotated[Floats, "size"]


class PivotingFactorizer(Factorizer):
    """Its factors start small, and grow with their fill."""

    def __init__(self, order: PivotOrder) -> None:
        empty = PivotOrder()
        copy_record(empty, order)
        empty.capacity = 0
        block = MemoryBlock(footprint(Pivoted, empty))
        self._factors = place_pivoting(empty, block.address)
        self._enlarge(2 * order.indptr[order.size] + order.size)
        super().__init__(self._factors, _reset, _factor, _solve, _solve_transposed, block=block)

    def grow(self) -> None:
        f = self._factors
        if _lacks_room(f, f.resume_at):
            self._enlarge(2 * f.order.capacity)

    def _enlarge(self, capacity: int) -> None:
        f = self._factors
        columns, entries = Int32s.zeros(capacity), Floats.zeros(capacity)
        used = f.order.capacity
        columns.numpy[:used], entries.numpy[:used] = f.columns.numpy, f.entries.numpy
        f.columns, f.entries, f.order.capacity = columns, entries, capacity


def pivot_order(pattern: Pattern, rows: Indices, columns: Indices, hubs: int) -> PivotOrder:
    size = pattern.size
    return PivotOrder(
        size=size,
        indptr=pattern.indptr,
        indices=pattern.indices,
        row_at=narrow(rows),
        preferred=narrow(columns),
        first_hub=size - hubs,
        capacity=min(size * size, _MOST_FILL * len(pattern.indices)) + size,
    )


@native
def place_pivoting(order: PivotOrder, memory: Address) -> Pivoted:
    """Lay out the factors. With no host, a matrix that would outgrow them counts as singular."""
    f = place(Pivoted, order, memory)
    f.reset, f.factor = _reset, _factor_in_place
    f.solve, f.solve_transposed = _solve, _solve_transposed
    f.order = order
    return f


@native(inline=True)
def _lacks_room(f: Pivoted, step: int) -> bool:
    return f.start[step] + f.order.size > f.order.capacity


@native
def _factor_in_place(address: Address, values: Floats) -> int:
    f, status = Pivoted.at(address), _factor(address, values)
    while status == NEEDS_MEMORY:
        if _lacks_room(f, f.resume_at):
            f.stored = f.resume_at = 0
            return SINGULAR
        status = _factor(address, values)
    return status


@native
def _reset(address: Address, team: Address) -> None:
    f = Pivoted.at(address)
    f.stored, f.resume_at = 0, 0


@native(rolled=True)
def _factor(address: Address, values: Floats) -> int:
    f = Pivoted.at(address)
    first, work = f.resume_at, 0
    f.resume_at = 0
    if first == 0 and f.stored == 0:
        for step in range(f.order.size):
            f.column_at[step] = f.order.preferred[step]
            f.step_of[f.order.preferred[step]] = step
    for step in range(first, f.order.size):
        if work > WORK_BETWEEN_PAUSES or _lacks_room(f, step):
            f.resume_at = step
            return NEEDS_MEMORY
        if step >= f.stored or not _follow_pattern(f, step, values):
            f.stored = step
            _eliminate(f, step, values)
            if not _choose_pivot(f, step):
                return SINGULAR
            f.stored = step + 1
        work += (f.middle[step] - f.start[step]) * (f.start[step + 1] - f.start[step])
    return OK


@native(inline=False, rolled=True)
def _follow_pattern(f: Pivoted, step: int, values: Floats) -> bool:
    """Repeat a step with new values, and say whether its pivot will still do."""
    row, columns, entries = f.row, f.columns, f.entries
    span = f.order.indptr[f.order.row_at[step] :]
    for entry in range(span[0], span[1]):
        row[f.order.indices[entry]] = values[entry]
    for entry in range(f.start[step], f.middle[step]):
        column = columns[entry]
        entries[entry], row[column] = row[column], 0.0
        _subtract_row(f, f.step_of[column], entries[entry], row)
    return _finish_row(f, step) * _TO_KEEP <= 1.0


@native(rolled=True)
def _subtract_row(f: Pivoted, step: int, times: float, x: Floats) -> None:
    columns, entries = f.columns, f.entries
    for entry in range(f.middle[step], f.start[step + 1]):
        x[columns[entry]] = fma(-times, entries[entry], x[columns[entry]])


@native(inline=False, rolled=True)
def _finish_row(f: Pivoted, step: int) -> float:
    """Move the pivot and the row of U out of `row`. Return the largest multiplier, or NaN."""
    row, pivot = f.row, f.row[f.column_at[step]]
    row[f.column_at[step]] = 0.0
    reciprocal = 1.0 / pivot
    f.reciprocal[step] = reciprocal
    largest, check = 0.0, reciprocal * pivot  # 0 * x is NaN unless x is finite.
    for entry in range(f.start[step], f.middle[step]):
        check += 0.0 * f.entries[entry]
    for entry in range(f.middle[step], f.start[step + 1]):
        column = f.columns[entry]
        multiplier = row[column] * reciprocal
        f.entries[entry], row[column] = multiplier, 0.0
        largest = max(largest, _merit(f, step, column, multiplier))
        check += 0.0 * multiplier
    return largest + 0.0 * check


@native
def _merit(f: Pivoted, step: int, column: int, value: float) -> float:
    return abs(value) * (_HUB_DISCOUNT if step < f.order.first_hub <= f.step_of[column] else 1.0)


@native(inline=False, rolled=True)
def _eliminate(f: Pivoted, step: int, values: Floats) -> None:
    """Find and store a row of L, leaving the rest of the row in `row` and `candidates`."""
    f.candidate_count = 0
    _include(f, step, f.column_at[step])
    span = f.order.indptr[f.order.row_at[step] :]
    for entry in range(span[0], span[1]):
        _include(f, step, f.order.indices[entry])
        f.row[f.order.indices[entry]] = values[entry]
    end = f.start[step]
    while f.heap_size:
        earlier = _pop(f)
        column = f.column_at[earlier]
        f.columns[end], f.entries[end] = column, f.row[column]
        f.row[column], f.present[column] = 0.0, 0
        for entry in range(f.middle[earlier], f.start[earlier + 1]):
            _include(f, step, f.columns[entry])
        _subtract_row(f, earlier, f.entries[end], f.row)
        end += 1
    f.middle[step] = end


@native(inline=True)
def _include(f: Pivoted, step: int, column: int) -> None:
    if not f.present[column]:
        f.present[column] = 1
        if f.step_of[column] < step:
            _push(f, f.step_of[column])
        else:
            f.candidates[f.candidate_count] = column
            f.candidate_count += 1


@native(inline=False, rolled=True)
def _choose_pivot(f: Pivoted, step: int) -> bool:
    """Pick a pivot among the candidates and store the row of U. False means there is none."""
    preferred = f.column_at[step]
    chosen, best = preferred, abs(f.row[preferred]) / _TO_CHOOSE_PREFERRED
    for i in range(f.candidate_count):
        column = f.candidates[i]
        merit = _merit(f, step, column, f.row[column])
        if merit > best:
            chosen, best = column, merit
    other = f.step_of[chosen]
    f.column_at[step], f.column_at[other] = chosen, preferred
    f.step_of[preferred], f.step_of[chosen] = other, step
    end = f.middle[step]
    for i in range(f.candidate_count):
        column = f.candidates[i]
        f.present[column] = 0
        if column != chosen:
            f.columns[end] = column
            end += 1
    f.start[step + 1] = end
    return isfinite(_finish_row(f, step))


@native(inline=False)
def _push(f: Pivoted, step: int) -> None:
    heap, at = f.heap, f.heap_size
    f.heap_size += 1
    while at > 0 and heap[(at - 1) >> 1] > step:
        heap[at] = heap[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at] = step


@native
def _pop(f: Pivoted) -> int:
    f.heap_size -= 1
    heap, size = f.heap, f.heap_size
    least, moved, at = heap[0], heap[size], 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += int(heap[child + 1] < heap[child])
        if moved <= heap[child]:
            break
        heap[at] = heap[child]
        at = child
    heap[at] = moved
    return least


@native(rolled=True)
def _solve(address: Address, b: Floats) -> None:
    f = Pivoted.at(address)
    x, columns, entries = f.x, f.columns, f.entries
    for step in range(f.order.size):
        value = b[f.order.row_at[step]]
        for entry in range(f.start[step], f.middle[step]):
            value = fma(-entries[entry], x[columns[entry]], value)
        x[f.column_at[step]] = value * f.reciprocal[step]
    for step in reversed(range(f.order.size)):
        value = x[f.column_at[step]]
        for entry in range(f.middle[step], f.start[step + 1]):
            value = fma(-entries[entry], b[columns[entry]], value)
        b[f.column_at[step]] = value


@native(rolled=True)
def _solve_transposed(address: Address, b: Floats) -> None:
    f = Pivoted.at(address)
    x, columns, entries = f.x, f.columns, f.entries
    for step in range(f.order.size):
        x[f.column_at[step]] = b[f.column_at[step]]
        _subtract_row(f, step, b[f.column_at[step]], b)
    for step in reversed(range(f.order.size)):
        value = x[f.column_at[step]] * f.reciprocal[step]
        b[f.order.row_at[step]] = value
        for entry in range(f.start[step], f.middle[step]):
            x[columns[entry]] = fma(-entries[entry], value, x[columns[entry]])
