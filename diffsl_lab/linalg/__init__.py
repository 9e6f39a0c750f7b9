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

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.linalg.factors import NEEDS_MEMORY, OK, SINGULAR
from diffsl_lab.linalg.plans import FactorSpace, Plan

__all__ = ["NEEDS_MEMORY", "OK", "SINGULAR", "FactorSpace", "Plan", "plan"]

_LARGEST_SMALL = 24


@dataclass(frozen=True, slots=True)
class _Small:
    cost: float
    kind: str = "dense"
    threaded: bool = False
    scheme: None = None

    def workspace(self, *, optimised: bool = True) -> FactorSpace:
        raise TypeError("a plan of kind 'dense' has no workspace")


def plan(size: int, indptr: NDArray[np.int64], indices: NDArray[np.int64]) -> Plan:
    """Analyse a square pattern, given by rows (CSR) with sorted and distinct columns."""
    if size <= _LARGEST_SMALL:
        return _Small(cost=2.0 * size)
    from diffsl_lab.linalg.choice import choose

    return choose(size, indptr, indices)
