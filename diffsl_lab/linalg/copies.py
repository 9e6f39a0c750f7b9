"""Factorise many uncoupled copies of one small pattern side by side, with SIMD and threads.

This is the shape of a model whose states are vectors that meet only element by element: unknown i
of copy c is at `i * copies + c`. Each scalar step of the small elimination becomes a vector step
over a *batch* of copies, which is few enough to stay in the cache.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.linalg.factors import DOUBTFUL, OK, Factorizer, Factors, judge_pivots
from diffsl_lab.linalg.layout import FactorLayout
from diffsl_lab.linalg.ordering import Ordering
from diffsl_lab.linalg.pattern import Pattern, inverse, narrow, offsets, ranges
from diffsl_lab.native import (
    LANES,
    Address,
    Floats,
    Int32s,
    MemoryBlock,
    Record,
    address_of,
    fma,
    footprint,
    native,
    place,
    smaller,
    splat,
    total,
)
from diffsl_lab.threads import run_parallel

_FEWEST_COPIES = 8
_BLOCK = 4 * LANES
_LARGEST_BATCH = 128
_BATCH_FLOATS = 1 << 15
_FLOATS_WORTH_THREADS = 200_000


class Copies(NamedTuple):
    number: int
    pattern: Pattern
    """That of one copy."""


def find_copies(pattern: Pattern) -> Copies | None:
    """Recognise a pattern that is the Kronecker product of a smaller one and an identity."""
    lengths = np.diff(pattern.indptr)
    shift = pattern.indices - pattern.rows()
    count = int(np.gcd.reduce(shift, initial=pattern.size))
    if count < _FEWEST_COPIES or np.ptp(lengths.reshape(-1, count), axis=1).any():
        return None
    starts = pattern.indptr[:-1:count]
    if (shift != shift[ranges(np.repeat(starts, count), lengths)]).any():
        return None
    columns = pattern.indices[ranges(starts, lengths[::count])] // count
    return Copies(count, Pattern(len(starts), narrow(offsets(lengths[::count])), columns))


class Batching(Record):
    """How the copies are cut into batches. All the workspaces of one plan share it."""

    layout: FactorLayout
    """That of one copy, with single pivots only. Each of its positions holds a batch's vector."""
    indptr: Int32s
    copies: int
    batch: int
    batches: int
    batch_floats: int
    threaded: bool
    unknown: Int32s
    """Where the vector for each slot starts within a solution."""
    exchanges: int
    exchanged: Int32s
    """Pairs of such starts. Swapping them in turn puts each equation where its pivot is."""


def batch_copies(copies: Copies, ordering: Ordering, layout: FactorLayout) -> Batching:
    vectors = 2 * layout.half
    batch = min(_LARGEST_BATCH, _BATCH_FLOATS // vectors + 1, copies.number)
    batch += -batch % _BLOCK
    exchanged = _exchanges(ordering.columns[inverse(ordering.rows)])
    return Batching(
        layout=layout,
        indptr=copies.pattern.indptr,
        copies=copies.number,
        batch=batch,
        batches=-(-copies.number // batch),
        batch_floats=vectors * batch,
        threaded=vectors * copies.number >= _FLOATS_WORTH_THREADS,
        unknown=inverse(layout.column_slot.numpy) * copies.number,
        exchanges=len(exchanged) // 2,
        exchanged=exchanged * copies.number,
    )


def _exchanges(destination: NDArray[np.int32]) -> NDArray[np.int32]:
    pending, pairs = destination.tolist(), []
    for here in range(len(pending)):
        while (there := pending[here]) != here:
            pairs += [here, there]
            pending[here], pending[there] = pending[there], there
    return np.array(pairs, np.int32)


class CopyFactors(Factors):
    batching: Batching
    team: Address
    factors: Annotated[Floats, "batches * batch_floats"]
    verdicts: Annotated[Int32s, "batches"]
    transposed: bool


def copies_factorizer(batching: Batching) -> Factorizer:
    block = MemoryBlock(footprint(CopyFactors, batching))
    factors = place_copies(batching, block.address)
    return Factorizer(factors, _reset, _factor, _solve, _solve_transposed, block=block)


@native
def place_copies(batching: Batching, memory: Address) -> Factors:
    job = place(CopyFactors, batching, memory)
    job.reset, job.factor = _reset, _factor
    job.solve, job.solve_transposed = _solve, _solve_transposed
    job.batching = batching
    return job


@native
def _reset(address: Address, team: Address) -> None:
    job = CopyFactors.at(address)
    job.team = team if job.batching.threaded else Address(0)


@native(rolled=True)
def _factor(address: Address, values: Floats) -> int:
    job = CopyFactors.at(address)
    run_parallel(job.team, _factor_batches, address, address_of(values), job.batching.batches)
    for batch in range(job.batching.batches):
        if job.verdicts[batch] != OK:
            return DOUBTFUL
    return OK


@native(inline=False, rolled=True)
def _factor_batches(address: Address, values: Address, begin: int, end: int) -> None:
    job = CopyFactors.at(address)
    cut = job.batching
    for batch in range(begin, end):
        factors = job.factors[batch * cut.batch_floats :]
        _assemble(cut, Floats.at(values), batch * cut.batch, factors)
        job.verdicts[batch] = _eliminate(cut.layout, cut.batch, factors)


@native(inline=False, rolled=True)
def _assemble(cut: Batching, values: Floats, first: int, factors: Floats) -> None:
    count = min(cut.batch, cut.copies - first)
    for position in range(cut.batch_floats):
        factors[position] = 0.0
    for row in range(cut.layout.size):
        start, length = cut.indptr[row], cut.indptr[row + 1] - cut.indptr[row]
        for entry in range(length):
            source = values[start * cut.copies + first * length + entry :]
            target = factors[cut.batch * cut.layout.entry_position[start + entry] :]
            for i in range(0, count - LANES + 1, LANES):
                for lane in range(LANES):
                    target[i + lane] = source[(i + lane) * length]
            # Spare places repeat the last copy.
            for i in range(count - count % LANES, cut.batch):
                target[i] = source[min(i, count - 1) * length]


@native(inline=False, rolled=True)
def _eliminate(layout: FactorLayout, batch: int, lower: Floats) -> int:
    starts, targets, upper = layout.front_start, layout.single_targets, lower[batch * layout.half :]
    for pivot in range(layout.size):  # U has no diagonal, which leaves room for the matrix's.
        for i in range(batch * starts[pivot], batch * (starts[pivot] + 1), LANES):
            upper.store(i, lower.load(i))
    least, sums, update = splat(1.0), splat(0.0), 0
    for pivot in range(layout.size):
        first = starts[pivot] + 1
        for i in range(batch * (first - 1), batch * first, LANES):
            lower.store(i, 1.0 / lower.load(i))
            ratio = abs(upper.load(i) * lower.load(i))
            least, sums = smaller(least, ratio), sums + ratio
        reciprocal = lower[batch * (first - 1) :]
        for a in range(first, starts[pivot + 1]):
            left, above = lower[batch * a :], upper[batch * a :]
            for b in range(first, a):
                target = batch * targets[update + b - first]
                _subtract(lower[target:], left, upper[batch * b :], batch)
                _subtract(upper[target:], above, lower[batch * b :], batch)
            update += a - first + 1
            _scale(above, reciprocal, batch)
            _subtract(lower[batch * targets[update - 1] :], left, above, batch)
            _scale(left, reciprocal, batch)
    return judge_pivots(min(min(least[0], least[1]), min(least[2], least[3])), total(sums))


@native(inline=False, rolled=True)
def _subtract(y: Floats, a: Floats, x: Floats, count: int) -> None:
    for block in range(0, count - _BLOCK + 1, _BLOCK):
        for i in range(block, block + _BLOCK, LANES):
            y.store(i, fma(-a.load(i), x.load(i), y.load(i)))
    for i in range(count & -_BLOCK, count):
        y[i] = fma(-a[i], x[i], y[i])


@native(inline=False, rolled=True)
def _scale(y: Floats, a: Floats, count: int) -> None:
    for block in range(0, count - _BLOCK + 1, _BLOCK):
        for i in range(block, block + _BLOCK, LANES):
            y.store(i, y.load(i) * a.load(i))
    for i in range(count & -_BLOCK, count):
        y[i] *= a[i]


@native
def _solve(address: Address, b: Floats) -> None:
    job = CopyFactors.at(address)
    job.transposed = False
    run_parallel(job.team, _solve_batches, address, address_of(b), job.batching.batches)


@native
def _solve_transposed(address: Address, b: Floats) -> None:
    job = CopyFactors.at(address)
    job.transposed = True
    run_parallel(job.team, _solve_batches, address, address_of(b), job.batching.batches)


@native(inline=False, rolled=True)
def _solve_batches(address: Address, b: Address, begin: int, end: int) -> None:
    job = CopyFactors.at(address)
    cut = job.batching
    for batch in range(begin, end):
        factors, x = job.factors[batch * cut.batch_floats :], Floats.at(b)[batch * cut.batch :]
        count = min(cut.batch, cut.copies - batch * cut.batch)
        if not job.transposed:
            for pair in range(cut.exchanges):
                _exchange(cut, pair, x, count)
        _substitute(cut, factors, x, count, job.transposed)
        if job.transposed:
            for pair in reversed(range(cut.exchanges)):
                _exchange(cut, pair, x, count)


@native(inline=False, rolled=True)
def _exchange(cut: Batching, pair: int, x: Floats, count: int) -> None:
    one, other = x[cut.exchanged[2 * pair] :], x[cut.exchanged[2 * pair + 1] :]
    for i in range(count):
        one[i], other[i] = other[i], one[i]


@native(inline=False, rolled=True)
def _substitute(cut: Batching, lower: Floats, x: Floats, count: int, transposed: bool) -> None:
    starts, fronts = cut.layout.front_start, cut.layout.fronts
    upper = lower[cut.batch * cut.layout.half :]
    first, second = (upper, lower) if transposed else (lower, upper)
    for pivot in range(cut.layout.size):
        own = x[cut.unknown[pivot] :]
        for entry in range(starts[pivot] + 1, starts[pivot + 1]):
            _subtract(x[cut.unknown[fronts[entry]] :], first[cut.batch * entry :], own, count)
        _scale(own, lower[cut.batch * starts[pivot] :], count)
    for pivot in reversed(range(cut.layout.size)):
        own = x[cut.unknown[pivot] :]
        for entry in range(starts[pivot] + 1, starts[pivot + 1]):
            _subtract(own, second[cut.batch * entry :], x[cut.unknown[fronts[entry]] :], count)
