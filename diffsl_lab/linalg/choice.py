"""Choose a method from the pattern alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from diffsl_lab.linalg import Plan, Workspace
from diffsl_lab.linalg.grouping import group
from diffsl_lab.linalg.guard import GuardedWorkspace
from diffsl_lab.linalg.lapack import lapack_method
from diffsl_lab.linalg.layout import lay_out
from diffsl_lab.linalg.method import Handle
from diffsl_lab.linalg.ordering import find_ordering
from diffsl_lab.linalg.pattern import Indices, Pattern, narrow
from diffsl_lab.linalg.pivoting import Preferences
from diffsl_lab.linalg.sparse import sparse_method
from diffsl_lab.linalg.tree import elimination_tree

_SMALLEST_FOR_LAPACK = 200


@dataclass(frozen=True, slots=True)
class _Plan:
    kind: str
    make_workspace: Callable[[], Workspace]
    threaded: bool = False

    def workspace(self) -> Workspace:
        return self.make_workspace()


def choose(size: int, indptr: Indices, indices: Indices) -> Plan:
    pattern = Pattern(size, narrow(indptr), narrow(indices))
    lapack = _Plan("lapack", lambda: Handle(lapack_method(pattern)))
    if size >= _SMALLEST_FOR_LAPACK and len(indices) > 0.6 * size**2:
        return lapack
    ordering = find_ordering(pattern)
    tree = elimination_tree(ordering.earlier)
    work = np.square(tree.border, dtype=float).sum()
    if size >= _SMALLEST_FOR_LAPACK and work > 0.6 * size**3 / 3:
        return lapack
    layout = lay_out(pattern, ordering, group(tree))
    preferences = Preferences(ordering.rows, ordering.columns, ordering.hubs)
    return _Plan("sparse", lambda: GuardedWorkspace(pattern, sparse_method(layout), preferences))
