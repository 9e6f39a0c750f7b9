"""A greedy elimination order that keeps the factors sparse.

The graph is kept in quotient form: an eliminated vertex becomes a *clique*, which lists the
vertices that it has joined together. Degrees are bounded as in Amestoy, Davis & Duff (1996), "An
approximate minimum degree ordering algorithm", SIAM J. Matrix Anal. Appl. 17(4), 886-905. The next
vertex has the least fill for its weight, after Rothberg & Eisenstat (1998), "Node selection
strategies for bottom-up sparse matrix ordering", SIAM J. Matrix Anal. Appl. 19(3), 682-695.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.linalg.pattern import Pattern
from diffsl_lab.native import Int32s, Record, build, native, sqrt

_VERTEX, _CLIQUE, _GONE = 0, 1, 2


class _Graph(Record):
    size: int
    state: Int32s
    # A vertex lists its neighbours and cliques, and that list never grows. The cliques' lists
    # follow those of the vertices, from `pool` to `used`, in the order of their making.
    lists: Int32s
    start: Int32s
    length: Int32s
    pool: int
    used: int
    capacity: int
    # Vertices with the same list are merged: a ring of members, which the first one stands for.
    weight: Int32s
    next_member: Int32s
    degree: Int32s  # The total weight of a vertex's neighbours, or of a clique's vertices.
    outside: Int32s  # How much of that lies outside the newest clique.
    # Rings of vertices with equal scores. That of score s passes through position size + s.
    before: Int32s
    after: Int32s
    lowest: int
    seen_by: Int32s  # The last pivot to have reached each vertex or clique.
    marked: Int32s
    checksum: Int32s
    first_alike: Int32s
    next_alike: Int32s
    order: Int32s
    ordered: int


def minimum_fill_order(graph: Pattern) -> NDArray[np.int32]:
    """Order a symmetric pattern that has no diagonal."""
    size, entries = graph.size, len(graph.indices)
    order = np.empty(size, np.int32)
    # Live cliques never list more than the graph had entries; the rest makes compacting rare.
    lists = np.empty(2 * entries + 2 * size, np.int32)
    lists[:entries] = graph.indices
    scratch = ("state", "outside", "marked", "checksum", "next_alike")
    unset = ("seen_by", "first_alike")
    quotient = _Graph(
        size=size,
        lists=lists,
        start=graph.indptr.copy(),
        length=np.diff(graph.indptr),
        pool=entries,
        used=entries,
        capacity=len(lists),
        weight=np.ones(size, np.int32),
        next_member=np.arange(size, dtype=np.int32),
        degree=np.diff(graph.indptr),
        before=np.arange(2 * size + 1, dtype=np.int32),
        after=np.arange(2 * size + 1, dtype=np.int32),
        order=order,
        **{name: Int32s.zeros(size) for name in scratch},
        **{name: np.full(size, -1, np.int32) for name in unset},
    )
    build(_eliminate_all, level=graph.compile_level())(quotient)
    return order


@native(rolled=True)
def _eliminate_all(g: _Graph) -> None:
    for vertex in range(g.size):
        _enqueue(g, vertex, 0)
    while g.ordered < g.size:
        while g.after[g.size + g.lowest] >= g.size:
            g.lowest += 1
        _eliminate(g, g.after[g.size + g.lowest])


@native(rolled=True)
def _eliminate(g: _Graph, pivot: int) -> None:
    if g.used + g.size > g.capacity:
        _compact(g)
    _dequeue(g, pivot)
    _form_clique(g, pivot)
    _emit(g, pivot)
    members, count = g.lists[g.start[pivot] :], g.length[pivot]
    for i in range(count):
        _measure_cliques(g, members[i], pivot)
    for i in range(count):
        _prune(g, members[i], pivot)
    for i in range(count):
        _merge_alike(g, g.checksum[members[i]])
    for i in range(count):
        vertex = members[i]
        if g.state[vertex] == _VERTEX:
            joined = g.degree[pivot] - g.weight[vertex]
            others = g.size - g.ordered - g.weight[vertex]
            g.degree[vertex] = min(g.degree[vertex] + joined, others)
            _enqueue(g, vertex, joined)


@native
def _enqueue(g: _Graph, vertex: int, joined: int) -> None:
    """Queue a vertex, `joined` of whose neighbours are known to be adjacent to each other."""
    degree = g.degree[vertex]
    fill = degree * (degree - 1) - joined * (joined - 1)
    score = min(int(4.0 * sqrt(fill / sqrt(g.weight[vertex]))), g.size)
    g.lowest = min(g.lowest, score)
    # First come, first served: a chain then goes from both ends, as two independent recurrences.
    left, right = g.before[g.size + score], g.size + score
    g.before[vertex], g.after[vertex] = left, right
    g.after[left], g.before[right] = vertex, vertex


@native
def _dequeue(g: _Graph, vertex: int) -> None:
    left, right = g.before[vertex], g.after[vertex]
    g.after[left], g.before[right] = right, left


@native(rolled=True)
def _emit(g: _Graph, vertex: int) -> None:
    member = vertex
    for _ in range(g.weight[vertex]):
        g.order[g.ordered] = member
        g.ordered += 1
        member = g.next_member[member]


@native(rolled=True)
def _form_clique(g: _Graph, pivot: int) -> None:
    """Turn the pivot into the clique of all its neighbours, absorbing the cliques it was in."""
    first = g.used
    g.state[pivot], g.degree[pivot] = _CLIQUE, 0
    for i in range(g.start[pivot], g.start[pivot] + g.length[pivot]):
        item = g.lists[i]
        begin, end = i, i + 1
        if g.state[item] == _CLIQUE:
            g.state[item] = _GONE
            begin, end = g.start[item], g.start[item] + g.length[item]
        for j in range(begin, end):
            vertex = g.lists[j]
            if g.state[vertex] == _VERTEX and g.seen_by[vertex] != pivot:
                g.seen_by[vertex] = pivot
                g.degree[pivot] += g.weight[vertex]
                g.lists[g.used] = vertex
                g.used += 1
                _dequeue(g, vertex)
    g.start[pivot], g.length[pivot] = first, g.used - first


@native(rolled=True)
def _measure_cliques(g: _Graph, vertex: int, pivot: int) -> None:
    for i in range(g.start[vertex], g.start[vertex] + g.length[vertex]):
        clique = g.lists[i]
        if g.state[clique] == _CLIQUE:
            if g.seen_by[clique] != pivot:
                g.seen_by[clique], g.outside[clique] = pivot, g.degree[clique]
            g.outside[clique] -= g.weight[vertex]


@native(rolled=True)
def _prune(g: _Graph, vertex: int, pivot: int) -> None:
    """Replace what the pivot's clique covers in a vertex's list with that clique."""
    items = g.lists[g.start[vertex] :]
    kept, degree, checksum = 0, 0, 0
    for i in range(g.length[vertex]):
        item = items[i]
        adds = 0
        if g.state[item] == _VERTEX:
            adds = g.weight[item] if g.seen_by[item] != pivot else 0
        elif g.state[item] == _CLIQUE and item != pivot:
            adds = g.outside[item]
            if adds == 0:
                g.state[item] = _GONE
        if adds > 0:
            items[kept] = item
            kept, degree, checksum = kept + 1, degree + adds, checksum + item
    if kept == 0:  # It has no neighbour outside the clique, so it goes now with no further fill.
        g.state[vertex] = _GONE
        g.degree[pivot] -= g.weight[vertex]
        _emit(g, vertex)
        return
    items[kept] = pivot
    g.length[vertex], g.degree[vertex] = kept + 1, min(g.degree[vertex], degree)
    checksum %= g.size
    g.checksum[vertex], g.next_alike[vertex] = checksum, g.first_alike[checksum]
    g.first_alike[checksum] = vertex


@native
def _merge_alike(g: _Graph, checksum: int) -> None:
    vertex = g.first_alike[checksum]
    g.first_alike[checksum] = -1
    while vertex >= 0:
        other = g.next_alike[vertex]
        if other >= 0 and g.state[vertex] == _VERTEX:
            _mark_list(g, vertex, 1)
            while other >= 0:
                if g.state[other] == _VERTEX and _same_list(g, vertex, other):
                    g.state[other] = _GONE
                    g.weight[vertex] += g.weight[other]
                    ours, theirs = g.next_member[vertex], g.next_member[other]
                    g.next_member[vertex], g.next_member[other] = theirs, ours
                other = g.next_alike[other]
            _mark_list(g, vertex, 0)
        vertex = g.next_alike[vertex]


@native(rolled=True)
def _mark_list(g: _Graph, vertex: int, mark: int) -> None:
    for i in range(g.start[vertex], g.start[vertex] + g.length[vertex]):
        g.marked[g.lists[i]] = mark


@native(rolled=True)
def _same_list(g: _Graph, marked: int, other: int) -> bool:
    if g.length[other] != g.length[marked]:
        return False
    for i in range(g.start[other], g.start[other] + g.length[other]):
        if not g.marked[g.lists[i]]:
            return False
    return True


@native(rolled=True)
def _compact(g: _Graph) -> None:
    g.used = g.pool
    for step in range(g.ordered):
        clique = g.order[step]
        if g.state[clique] == _CLIQUE:
            for i in range(g.length[clique]):
                g.lists[g.used + i] = g.lists[g.start[clique] + i]
            g.start[clique] = g.used
            g.used += g.length[clique]
