"""Choose a method from the pattern alone. The thresholds come from timing each against the next."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from diffsl_lab.linalg.copies import batch_copies, copies_factorizer, find_copies
from diffsl_lab.linalg.factors import Factorizer
from diffsl_lab.linalg.fixed import Scheme
from diffsl_lab.linalg.grouping import group, singly
from diffsl_lab.linalg.guard import GuardedFactorizer, NativePattern
from diffsl_lab.linalg.lapack import lapack_factorizer
from diffsl_lab.linalg.layout import lay_out
from diffsl_lab.linalg.ordering import find_ordering
from diffsl_lab.linalg.pattern import Indices, Pattern, narrow, ranges
from diffsl_lab.linalg.pivoting import PivotingFactorizer, PivotOrder, pivot_order
from diffsl_lab.linalg.plans import Plan
from diffsl_lab.linalg.sparse import sparse_factorizer
from diffsl_lab.linalg.tree import EliminationTree, elimination_tree
from diffsl_lab.linalg.tridiagonal import find_band, tridiagonal_factorizer

_SMALLEST_FOR_LAPACK = 800
_SMALLEST_TO_PIVOT_WITH_LAPACK = 100
_MOST_WORK_UNOPTIMISED = 20_000  # Roughly, multiplications per factorisation.
_MOST_WORK_PER_COPY = 20_000  # Multiplications. Beyond this, supernodes use the cache better.


def choose(size: int, indptr: Indices, indices: Indices) -> Plan:
    pattern = Pattern(size, narrow(indptr), narrow(indices))
    special = _lapack(pattern, len(indices) / size**2) or _copies(pattern) or _tridiagonal(pattern)
    return special or _general(pattern)


def _guarded(
    kind: str,
    cost: float,
    pattern: Pattern,
    fixed: Callable[[], Factorizer],
    order: PivotOrder,
    threaded: bool = False,
    fallback: Callable[[], Factorizer] | None = None,
    **tables: object,
) -> Plan:
    """Plan fixed pivots, with their `tables`. Where those fail, the default is to exchange them."""
    exchanging = fallback or partial(PivotingFactorizer, order)
    level = 0 if cost * len(pattern.indices) <= _MOST_WORK_UNOPTIMISED else 2
    rows = NativePattern(size=pattern.size, indptr=pattern.indptr, indices=pattern.indices)
    scheme = Scheme(pattern=rows, order=order, **tables)
    return Plan(
        kind, cost, lambda: GuardedFactorizer(rows, fixed(), exchanging), threaded, level, scheme
    )


def _cost(tree: EliminationTree, per_multiplication: float) -> float:
    return 2.5 + per_multiplication * tree.work() / float(tree.border.sum() + len(tree.border))


def _lapack(pattern: Pattern, fullness: float) -> Plan | None:
    if pattern.size < _SMALLEST_FOR_LAPACK or fullness < 0.6:
        return None
    return Plan("lapack", pattern.size / 8, partial(lapack_factorizer, pattern))


def _copies(pattern: Pattern) -> Plan | None:
    copies = find_copies(pattern)
    if copies is None:
        return None
    ordering = find_ordering(copies.pattern)
    tree = elimination_tree(ordering.earlier)
    if tree.work() > _MOST_WORK_PER_COPY + 50 * copies.pattern.size:
        return None
    batching = batch_copies(copies, ordering, lay_out(copies.pattern, ordering, singly(tree)))
    each = np.full(copies.pattern.size, copies.number)
    rows, columns = ranges(ordering.rows * each, each), ranges(ordering.columns * each, each)
    order = pivot_order(pattern, rows, columns, ordering.hubs * copies.number)
    fixed = partial(copies_factorizer, batching)
    cost = _cost(tree, 0.5)
    return _guarded("copies", cost, pattern, fixed, order, batching.threaded, copies=batching)


def _tridiagonal(pattern: Pattern) -> Plan | None:
    band = find_band(pattern)
    if band is None:
        return None
    order = pivot_order(pattern, np.arange(pattern.size), np.arange(pattern.size), hubs=0)
    fixed = partial(tridiagonal_factorizer, band)
    return _guarded("tridiagonal", 3.0, pattern, fixed, order, band=band)


def _general(pattern: Pattern) -> Plan:
    ordering = find_ordering(pattern)
    tree = elimination_tree(ordering.earlier)
    fullness = tree.work() / (pattern.size**3 / 3)
    if plan := _lapack(pattern, fullness):
        return plan
    is_full = pattern.size >= _SMALLEST_TO_PIVOT_WITH_LAPACK and fullness > 0.2
    fallback = partial(lapack_factorizer, pattern) if is_full else None
    order = pivot_order(pattern, ordering.rows, ordering.columns, ordering.hubs)
    layout = lay_out(pattern, ordering, group(tree))
    fixed = partial(sparse_factorizer, layout)
    return _guarded(
        "sparse", _cost(tree, 0.23), pattern, fixed, order, fallback=fallback, sparse=layout
    )
