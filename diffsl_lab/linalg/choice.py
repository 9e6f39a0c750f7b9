"""Choose a method from the pattern alone. The thresholds come from timing each against the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from diffsl_lab.linalg import Plan, Workspace
from diffsl_lab.linalg.copies import copies_solver, find_copies, schedule_copies
from diffsl_lab.linalg.grouping import group, singly
from diffsl_lab.linalg.guard import GuardedSolver
from diffsl_lab.linalg.lapack import lapack_solver
from diffsl_lab.linalg.layout import lay_out
from diffsl_lab.linalg.method import Solver
from diffsl_lab.linalg.ordering import find_ordering
from diffsl_lab.linalg.pattern import Indices, Pattern, narrow, ranges
from diffsl_lab.linalg.pivoting import PivotingSolver
from diffsl_lab.linalg.sparse import sparse_solver
from diffsl_lab.linalg.tree import Tree, elimination_tree
from diffsl_lab.linalg.tridiagonal import tridiagonal_positions, tridiagonal_solver

_SMALLEST_FOR_LAPACK = 800
_SMALLEST_TO_PIVOT_WITH_LAPACK = 100
_MOST_WORK_UNOPTIMISED = 20_000  # Roughly, multiplications per factorisation.
_MOST_WORK_PER_COPY = 20_000  # Multiplications. Beyond this, supernodes use the cache better.


@dataclass(frozen=True, slots=True)
class _Plan:
    kind: str
    cost: float
    make_solver: Callable[[], Solver]
    threaded: bool = False
    least_level: int = 2

    def workspace(self, *, optimised: bool = True) -> Workspace:
        solver = self.make_solver()
        solver.compile(2 if optimised else self.least_level)
        return solver


def choose(size: int, indptr: Indices, indices: Indices) -> Plan:
    pattern = Pattern(size, narrow(indptr), narrow(indices))
    special = _lapack(pattern, len(indices) / size**2) or _copies(pattern) or _tridiagonal(pattern)
    return special or _general(pattern)


def _guarded(
    kind: str,
    cost: float,
    pattern: Pattern,
    fixed: Callable[[], Solver],
    fallback: Callable[[], Solver],
    threaded: bool = False,
) -> Plan:
    level = 0 if cost * len(pattern.indices) <= _MOST_WORK_UNOPTIMISED else 2
    return _Plan(kind, cost, lambda: GuardedSolver(pattern, fixed(), fallback), threaded, level)


def _cost(tree: Tree, per_multiplication: float) -> float:
    return 2.5 + per_multiplication * tree.work() / float(tree.border.sum() + len(tree.border))


def _lapack(pattern: Pattern, fullness: float) -> Plan | None:
    if pattern.size < _SMALLEST_FOR_LAPACK or fullness < 0.6:
        return None
    return _Plan("lapack", pattern.size / 8, partial(lapack_solver, pattern))


def _copies(pattern: Pattern) -> Plan | None:
    copies = find_copies(pattern)
    if copies is None:
        return None
    ordering = find_ordering(copies.pattern)
    tree = elimination_tree(ordering.earlier)
    if tree.work() > _MOST_WORK_PER_COPY + 50 * copies.pattern.size:
        return None
    schedule = schedule_copies(copies, ordering, lay_out(copies.pattern, ordering, singly(tree)))

    def fallback() -> Solver:
        each = np.full(copies.pattern.size, copies.number)
        rows, columns = ranges(ordering.rows * each, each), ranges(ordering.columns * each, each)
        return PivotingSolver(pattern, rows, columns, ordering.hubs * copies.number)

    fixed = partial(copies_solver, schedule)
    return _guarded("copies", _cost(tree, 0.5), pattern, fixed, fallback, schedule.threaded)


def _tridiagonal(pattern: Pattern) -> Plan | None:
    positions = tridiagonal_positions(pattern)
    if positions is None:
        return None

    def fallback() -> Solver:
        return PivotingSolver(pattern, np.arange(pattern.size), np.arange(pattern.size), hubs=0)

    fixed = partial(tridiagonal_solver, pattern.size, positions)
    return _guarded("tridiagonal", 3.0, pattern, fixed, fallback)


def _general(pattern: Pattern) -> Plan:
    ordering = find_ordering(pattern)
    tree = elimination_tree(ordering.earlier)
    fullness = tree.work() / (pattern.size**3 / 3)
    if plan := _lapack(pattern, fullness):
        return plan
    fallback: Callable[[], Solver]
    if pattern.size >= _SMALLEST_TO_PIVOT_WITH_LAPACK and fullness > 0.2:
        fallback = partial(lapack_solver, pattern)
    else:
        fallback = partial(PivotingSolver, pattern, ordering.rows, ordering.columns, ordering.hubs)
    fixed = partial(sparse_solver, lay_out(pattern, ordering, group(tree)))
    return _guarded("sparse", _cost(tree, 0.23), pattern, fixed, fallback)
