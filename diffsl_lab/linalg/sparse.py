"""Sparse L D U with pivots fixed beforehand: single ones first, and then supernodes."""

from __future__ import annotations

from diffsl_lab.linalg import NEEDS_MEMORY
from diffsl_lab.linalg.layout import Layout
from diffsl_lab.linalg.method import (
    WORK_BETWEEN_PAUSES,
    Method,
    Solver,
    aligned_zeros,
    judge_pivots,
)
from diffsl_lab.linalg.singles import backward_singles, factor_singles, forward_singles
from diffsl_lab.linalg.supernodes import (
    backward_supernodes,
    factor_supernode,
    forward_supernodes,
    scratch_size,
)
from diffsl_lab.native import Address, Floats, Setting, native

_WITH_SUPERNODES = Setting("with_supernodes")


class _Sparse(Method):
    layout: Layout
    lower: Floats
    upper: Floats
    diagonal: Floats
    """That of the matrix, by slot."""
    x: Floats
    scratch: Floats
    resume_at: int
    """The supernode before which factorising paused, or 0."""


def sparse_solver(layout: Layout) -> Solver:
    settings = {_WITH_SUPERNODES: layout.nodes > layout.singles}
    factors = aligned_zeros(2 * layout.half, layout.panel_start[0])  # No tile straddles a line.
    method = _Sparse(
        layout=layout,
        lower=factors,
        upper=factors[layout.half :],
        diagonal=Floats.zeros(layout.slots),
        x=aligned_zeros(layout.slots + 1, layout.singles),
        scratch=aligned_zeros(scratch_size(layout)),
    )
    return Solver(method, _reset, _factor, _solve, _solve_transposed, settings=settings)


@native
def _reset(address: Address, team: Address) -> None:
    _Sparse.at(address).resume_at = 0


@native(rolled=True)
def _factor(address: Address, values: Floats) -> int:
    job = _Sparse.at(address)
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
def _assemble(layout: Layout, values: Floats, factors: Floats) -> None:
    for position in range(2 * layout.half):
        factors[position] = 0.0
    for entry in range(layout.entries):
        factors[layout.entry_position[entry]] = values[entry]
    if _WITH_SUPERNODES.value:
        for padding in range(layout.paddings):
            factors[layout.padding_position[padding]] = 1.0


@native
def _solve(address: Address, b: Floats) -> None:
    _substitute(_Sparse.at(address), b, False)


@native
def _solve_transposed(address: Address, b: Floats) -> None:
    _substitute(_Sparse.at(address), b, True)


@native(inline=False, rolled=True)
def _substitute(job: _Sparse, b: Floats, transposed: bool) -> None:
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
