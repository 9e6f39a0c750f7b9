"""Linear solvers for Newton matrices: many factorisations of one pattern, and solves with each.

`plan` chooses a method from the pattern alone. A workspace then offers native functions, which
take its `address` first. All these addresses are good while the workspace lives.

    void    reset(void *address, void *team)
    int64_t factor(void *address, double *values)
    void    solve(void *address, double *b)
    void    solve_transposed(void *address, double *b)

Call `reset` before each run of factorisations: it forgets all earlier pivots, so that the same
input gives the same bits. `team` is a running thread team, or null. `factor` reads the entries in
the pattern's order, and is done with them once it returns `OK` or `SINGULAR`. The solves overwrite
`b`, and may only follow a `factor` that gave `OK`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.linalg.factors import NEEDS_MEMORY, OK, SINGULAR, Factors, SchemeTables

__all__ = ["NEEDS_MEMORY", "OK", "SINGULAR", "Plan", "Workspace", "plan"]

_LARGEST_SMALL = 24


class Workspace(Protocol):
    """The memory of one solve at a time, and the addresses of the functions that use it."""

    @property
    def factors(self) -> Factors:
        """The record at `address`, which always points at the latest functions."""

    @property
    def address(self) -> int: ...

    @property
    def reset(self) -> int: ...

    @property
    def factor(self) -> int: ...

    @property
    def solve(self) -> int: ...

    @property
    def solve_transposed(self) -> int: ...

    def optimise(self) -> None:
        """Switch to the fastest code, at any time between calls; then read the addresses again.

        The factors are kept, and the results stay the same to the bit.
        """

    def grow(self) -> None:
        """Supply what `factor` lacked when it returned `NEEDS_MEMORY`."""


class Plan(Protocol):
    """How to factorise matrices of one pattern. Immutable, and shared between threads."""

    @property
    def kind(self) -> str:
        """The method. With "dense" there is no workspace: inline `linalg.dense` instead."""

    @property
    def threaded(self) -> bool:
        """Whether a thread team would be used."""

    @property
    def cost(self) -> float:
        """About how many solves take as long as one factorisation."""

    @property
    def scheme(self) -> SchemeTables | None:
        """With fixed pivots, the tables from which `fixed.place_factors` makes a workspace."""

    def workspace(self, *, optimised: bool = True) -> Workspace:
        """Allocate one. Unless `optimised`, a small system may get code that compiles sooner."""


@dataclass(frozen=True, slots=True)
class _Small:
    cost: float
    kind: str = "dense"
    threaded: bool = False
    scheme: None = None

    def workspace(self, *, optimised: bool = True) -> Workspace:
        raise TypeError("a plan of kind 'dense' has no workspace")


def plan(size: int, indptr: NDArray[np.int64], indices: NDArray[np.int64]) -> Plan:
    """Analyse a square pattern, given by rows (CSR) with sorted and distinct columns."""
    if size <= _LARGEST_SMALL:
        return _Small(cost=2.0 * size)
    from diffsl_lab.linalg.choice import choose

    return choose(size, indptr, indices)
