"""Linear solvers for Newton matrices: many factorisations of one pattern, and solves with each.

`plan` chooses a method from the pattern alone. Its `workspace` has a record, `factors`, which
points at four native functions. They take that record's address, and last as long as the workspace.

    void    reset(void *address, void *team)
    int64_t factor(void *address, double *values)
    void    solve(void *address, double *b)
    void    solve_transposed(void *address, double *b)

Call `reset` before each run of factorisations: it forgets all earlier pivots, so that the same
input gives the same bits. `team` is a running thread team, or null. `factor` reads the entries in
the pattern's order, and is done with them once it returns `OK` or `SINGULAR`. It may first return
`NEEDS_MEMORY`, any number of times. The solves overwrite `b`, and may only follow an `OK`.
"""

from __future__ import annotations

from diffsl_lab.arrays import IntArray
from diffsl_lab.linalg.factors import NEEDS_MEMORY, OK, SINGULAR, Factorizer
from diffsl_lab.linalg.plans import Plan

__all__ = ["NEEDS_MEMORY", "OK", "SINGULAR", "Factorizer", "Plan", "plan"]

_LARGEST_SMALL = 24


def plan(size: int, indptr: IntArray, indices: IntArray) -> Plan:
    """Analyse a square pattern, given by rows (CSR) with sorted and distinct columns."""
    if size <= _LARGEST_SMALL:
        return Plan("dense", cost=2.0 * size)
    from diffsl_lab.linalg.choice import choose

    return choose(size, indptr, indices)
