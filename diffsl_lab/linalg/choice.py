"""Choose a method from the pattern alone. The thresholds come from timing each against the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from diffsl_lab.linalg.copies import copies_solver, find_copies, schedule_copies
from diffsl_lab.linalg.factors import Factorizer
from diffsl_lab.linalg.fixed import Scheme
from diffsl_lab.linalg.grouping import group, singly
from diffsl_lab.linalg.guard import GuardedFactorizer, NativePattern
from diffsl_lab.linalg.lapack import lapack_solver
from diffsl_lab.linalg.layout import lay_out
from diffsl_lab.linalg.ordering import find_ordering
from diffsl_lab.linalg.pattern import Indices, Pattern, narrow, ranges
from diffsl_lab.linalg.pivoting import PivotingFactorizer, pivot_order
from diffsl_lab.linalg.plans import FactorSpace, Plan
from diffsl_lab.linalg.sparse import sparse_solver
from diffsl_lab.linalg.tree import EliminationTree, elimination_tree
from diffsl_lab.linalg.tridiagonal import find_band, tridiagonal_solver

_SMALLEST_FOR_LAPACK = 800
_SMALLEST_TO_PIVOT_WITH_LAPACK = 100
_MOST_WORK_UNOPTIMISED = 20_000  # Roughly, multiplications per factorisation.
_MOST_WORK_PER_COPY = 20_000  # Multiplications. Beyond this, supernodes use the cache better.


@dataclass(frozen=True, slots=True)
class _Plan:
    kind: str
    cost: float
    make_solver: Callable[[], Factorizer]
    threaded: bool = False
    least_level: int = 2
    scheme: Scheme | None = None

    def workspace(self, *, optimised: bool = True) -> FactorSpace:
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
    fixed: Callable[[], Factorizer],
    order: tuple[Indices, Indices, int],
    threaded: bool = False,
    fallback: Callable[[], Factorizer] | None = None,
    **tables: object,
) -> Plan:
    """`order` has the rows, columns and hubs for exchanging pivots, which is the usual fallback."""
    exchanging = fallback or partial(PivotingFactorizer, pattern, *order)
    level = 0 if cost * len(pattern.indices) <= _MOST_WORK_UNOPTIMISED else 2
    rows = NativePattern(size=pattern.size, indptr=pattern.indptr, indices=pattern.indices)
    scheme = Scheme(pattern=rows, order=pivot_order(pattern, *order), **tables)
    return _Plan(
        kind, cost, lambda: GuardedFactorizer(rows, fixed(), exchanging), threaded, level, scheme
    )


def _cost(tree: EliminationTree, per_multiplication: float) -> float:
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
    each = np.full(copies.pattern.size, copies.number)
    rows, columns = ranges(ordering.rows * each, each), ranges(ordering.columns * each, each)
    order = rows, columns, ordering.hubs * copies.number
    fixed = partial(copies_solver, schedule)
    cost = _cost(tree, 0.5)
    return _guarded("copies", cost, pattern, fixed, order, schedule.threaded, copies=schedule)


def _tridiagonal(pattern: Pattern) -> Plan | None:
    band = find_band(pattern)
    if band is None:
        return None
    order = np.arange(pattern.size), np.arange(pattern.size), 0
    fixed = partial(tridiagonal_solver, band)
    return _guarded("tridiagonal", 3.0, pattern, fixed, order, band=band)


def _general(pattern: Pattern) -> Plan:
    ordering = find_ordering(pattern)
    tree = elimination_tree(ordering.earlier)
    fullness = tree.work() / (pattern.size**3 / 3)
    if plan := _lapack(pattern, fullness):
        return plan
    is_full = pattern.size >= _SMALLEST_TO_PIVOT_WITH_LAPACK and fullness > 0.2
    fallback = partial(lapack_solver, pattern) if is_full else None
    order = ordering.rows, ordering.columns, ordering.hubs
    layout = lay_out(pattern, ordering, group(tree))
    fixed = partial(sparse_solver, layout)
    return _guarded(
        "sparse", _cost(tree, 0.23), pattern, fixed, order, fallback=fallback, sparse=layout
    )
