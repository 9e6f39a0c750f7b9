"""Running a pass over a vector on one thread or many."""

from collections.abc import Callable
from typing import Annotated

from diffsl_lab.native import Address, Floats, Record, address_of, native
from diffsl_lab.solver.settings import LARGE
from diffsl_lab.threads import run_parallel

_BLOCK = 512

Pass = Callable[[Address, int, int, Floats], None]
"""Given the record of its arguments, works on the entries `lo` to `hi`, and may write two sums."""


class Passes(Record):
    team: Address
    partial_sums: Annotated[Floats, f"2 * (longest_pass // {_BLOCK} + 4)"]


class _Shared(Record):
    task: Pass
    arguments: Address
    extent: int
    partial_sums: Floats


@native(inline=True)
def run_pass(passes: Passes, task: Pass, arguments: Address, extent: int) -> tuple[float, float]:
    """Run a pass over `extent` entries and return its sums, which no thread count changes."""
    sums = Floats.zeros(2)
    if LARGE.value:
        _share(passes, task, arguments, extent, sums)
    else:
        task(arguments, 0, extent, sums)
    return sums[0], sums[1]


@native(inline=False)
def _share(passes: Passes, task: Pass, arguments: Address, extent: int, sums: Floats) -> None:
    blocks, partial = (extent + _BLOCK - 1) // _BLOCK, passes.partial_sums
    shared = _Shared(task=task, arguments=arguments, extent=extent, partial_sums=partial)
    run_parallel(passes.team, _run_blocks, address_of(shared), Address(0), blocks)
    for block in range(blocks):
        sums[0] += partial[2 * block]
        sums[1] += partial[2 * block + 1]


@native
def _run_blocks(address: Address, unused: Address, first: int, last: int) -> None:
    shared = _Shared.at(address)
    for block in range(first, last):
        lo, sums = block * _BLOCK, shared.partial_sums[2 * block :]
        shared.task(shared.arguments, lo, min(lo + _BLOCK, shared.extent), sums)
