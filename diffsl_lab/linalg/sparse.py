"""Sparse L D U with pivots fixed beforehand: single ones first, and then supernodes."""

from __future__ import annotations

from typing import Annotated

from diffsl_lab.linalg.factors import (
    NEEDS_MEMORY,
    WORK_BETWEEN_PAUSES,
    Factorizer,
    Factors,
    judge_pivots,
)
from diffsl_lab.linalg.layout import FactorLayout
from diffsl_lab.linalg.singles import backward_singles, factor_singles, forward_singles
from diffsl_lab.linalg.supernodes import (
    SCRATCH_LENGTH,
    backward_supernodes,
    factor_supernode,
    forward_supernodes,
)
from diffsl_lab.native import Address, Floats, MemoryBlock, Setting, footprint, native, place

_WITH_SUPERNODES = Setting("with_supernodes", 1)
_CACHE_LINE = 8  # Floats.


class Sparse(Factors):
    layout: FactorLayout
    lower: Annotated[Floats, f"2 * half + {_CACHE_LINE}"]
    upper: Floats
    diagonal: Annotated[Floats, "slots"]
    """That of the matrix, by slot."""
    x: Annotated[Floats, f"slots + 1 + {_CACHE_LINE}"]
    scratch: Annotated[Floats, SCRATCH_LENGTH]
    resume_at: int
    """The supernode before which factorising paused, or 0."""


def sparse_factorizer(layout: FactorLayout) -> Factorizer:
    settings = {_WITH_SUPERNODES: layout.nodes > layout.singles}
    block = MemoryBlock(footprint(Sparse, layout))
    factors = place_sparse(layout, block.address)
    return Factorizer(
        factors, _reset, _factor, _solve, _solve_transposed, settings=settings, block=block
    )


@native
def place_sparse(layout: FactorLayout, memory: Address) -> Factors:
    job = place(Sparse, layout, memory)
    job.reset, job.factor = _reset, _factor
    job.solve, job.solve_transposed = _solve, _solve_transposed
    job.lower = _aligned_at(job.lower, layout.panel_start[0])  # No tile straddles a line.
    job.upper, job.x = job.lower[layout.half :], _aligned_at(job.x, layout.singles)
    job.layout = layout
    return job


@native
def _aligned_at(array: Floats, position: int) -> Floats:
    """Skip less than a cache line of an aligned array, so that `position` starts one."""
    return array[-position % _CACHE_LINE :]


@native
def _reset(address: Address, team: Address) -> None:
    Sparse.at(address).resume_at = 0


@native(rolled=True)
def _factor(address: Address, values: Floats) -> int:
    job = Sparse.at(address)
    layout, first, work = job.layout, job.resume_at, 0
    job.resume_at = 0
    if first == 0:
        _assemble(layout, values, job.lower)
        for slot in range(layout.slots):
            job.diagonal[slot] = job.lower[layout.diagonal_position[slot]]
        factor_singles(layout, job.lower, job.upper)
    if _WITH_SUPERNODES.value:
        for supernode in range(first, layout.nodes - layout.singles):
            if work > WORK_BETWEEN_PAUSES:
                job.resume_at = supernode
                return NEEDS_MEMORY
            factor_supernode(layout, supernode, job.lower, job.upper, job.scratch)
            border = layout.border_start[supernode + 1] - layout.border_start[supernode]
            work += layout.width[supernode] * border * border
    least, total = 1.0, 0.0
    for slot in range(layout.slots):
        ratio = abs(job.diagonal[slot] * job.lower[layout.diagonal_position[slot]])
        least, total = min(least, ratio), total + ratio
    return judge_pivots(least, total)


@native(rolled=True)
def _assemble(layout: FactorLayout, values: Floats, factors: Floats) -> None:
    for position in range(2 * layout.half):
        factors[position] = 0.0
    for entry in range(layout.entries):
        factors[layout.entry_position[entry]] = values[entry]
    if _WITH_SUPERNODES.value:
        for padding in range(layout.paddings):
            factors[layout.padding_position[padding]] = 1.0


@native
def _solve(address: Address, b: Floats) -> None:
    _substitute(Sparse.at(address), b, False)


@native
def _solve_transposed(address: Address, b: Floats) -> None:
    _substitute(Sparse.at(address), b, True)


@native(inline=False, rolled=True)
def _substitute(job: Sparse, b: Floats, transposed: bool) -> None:
    layout, x = job.layout, job.x
    first, second = (job.upper, job.lower) if transposed else (job.lower, job.upper)
    source, target = layout.row_slot, layout.column_slot
    if transposed:
        source, target = target, source
    if _WITH_SUPERNODES.value:
        for slot in range(layout.singles, layout.slots + 1):
            x[slot] = 0.0  # An earlier NaN would otherwise live on in the padding.
    for i in range(layout.size):
        x[source[i]] = b[i]
    forward_singles(layout, first, job.lower, x)
    if _WITH_SUPERNODES.value:
        forward_supernodes(layout, first, job.lower, x, job.scratch)
        backward_supernodes(layout, second, x, job.scratch)
    backward_singles(layout, second, x)
    for i in range(layout.size):
        b[i] = x[target[i]]
