"""Decide which pivots go one at a time, and gather the rest into supernodes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from diffsl_lab.linalg.pattern import Indices, offsets, ranges
from diffsl_lab.linalg.tree import EliminationTree
from diffsl_lab.native import LANES

WIDEST_SUPERNODE = 64  # Keeps a panel in the cache while it updates others.
_WIDEST_SINGLE_BORDER = 12
_LEAST_SUPERNODE_WORK = 4000  # Multiplications that justify compiling the supernodal kernels.
_SOLVES_PER_FACTORISATION = 6


class Grouping(NamedTuple):
    sequence: Indices
    """All the pivots: the single ones, and then each supernode's."""
    singles: int
    widths: Indices
    """The number of pivots in each supernode."""


def singly(tree: EliminationTree) -> Grouping:
    """Take every pivot by itself."""
    pivots = np.arange(len(tree.parent))
    return Grouping(_by_height(tree, pivots), len(pivots), pivots[:0])


def group(tree: EliminationTree) -> Grouping:
    """Take the thin branches of the tree singly, and its trunk in supernodes."""
    in_trunk = tree.widest > _WIDEST_SINGLE_BORDER
    trunk = np.flatnonzero(in_trunk)
    if np.square(tree.border[trunk], dtype=float).sum() < _LEAST_SUPERNODE_WORK:
        return singly(tree)
    singles = _by_height(tree, np.flatnonzero(~in_trunk))
    grouped, widths = _supernodes(tree, trunk)
    return Grouping(np.concatenate([singles, grouped]), len(singles), _split(widths))


def _by_height(tree: EliminationTree, pivots: Indices) -> Indices:
    # Neighbours in this order rarely wait on each other, and their loops are equally long.
    return pivots[np.lexsort((tree.border[pivots], tree.height[pivots]))]


def _supernodes(tree: EliminationTree, trunk: Indices) -> tuple[Indices, Indices]:
    """Return the pivots of the trunk, supernode by supernode, and how many each of those has."""
    parent, border = tree.parent[trunk], tree.border[trunk]
    # A chain is a run of pivots that can share one pattern without storing any more zeros.
    continues = (parent[:-1] == trunk[1:]) & (border[:-1] == border[1:] + 1)
    last = np.flatnonzero(np.append(~continues, True))
    lengths = np.diff(last, prepend=-1)
    above = np.where(parent[last] < 0, len(last), np.searchsorted(trunk[last], parent[last]))
    supernodes = _merge_chains(above.tolist(), lengths.tolist(), border[last].tolist())
    chains = np.array([chain for members in supernodes for chain in members])
    firsts = offsets(np.array([len(members) for members in supernodes]))[:-1]
    pivots = trunk[ranges((last - lengths + 1)[chains], lengths[chains])]
    return pivots, np.add.reduceat(lengths[chains], firsts)


def _merge_chains(above: list[int], width: list[int], border: list[int]) -> list[list[int]]:
    """Merge children into parents where the zeros stored cost less than the overheads saved."""
    children: list[list[int]] = [[] for _ in range(len(above) + 1)]
    merged = [False] * len(above)
    for chain, parent in enumerate(above):
        for child in sorted(children[chain], key=border.__getitem__, reverse=True):
            apart = _cost(width[child], border[child]) + _cost(width[chain], border[chain])
            if _cost(width[child] + width[chain], border[chain]) < apart:
                merged[child] = True
                width[chain] += width[child]
        children[parent].append(chain)
    # Depth first from the roots, and reversed: each subtree is finished while it is in the cache.
    supernodes: list[list[int]] = []
    pending = children[-1]
    while pending:
        members = [pending.pop()]
        for member in members:
            for child in children[member]:
                (members if merged[child] else pending).append(child)
        supernodes.append(sorted(members))
    return supernodes[::-1]


def _cost(width: int, border: int) -> float:
    """Estimate the processor cycles that a supernode takes per factorisation, solves included."""
    across, down = -(-width // LANES), -(-border // LANES)
    tiles = across * (across + 1) / 2 + across * down
    products = across * (across * across / 3 + across * down + down * down)
    factorising = 200 + 10 * products + 30 * tiles + 1.5 * border * border
    solving = 120 + 4 * border + 60 * across + 14 * tiles
    return factorising + _SOLVES_PER_FACTORISATION * solving


def _split(widths: Indices) -> Indices:
    pieces = -(-widths // WIDEST_SUPERNODE)
    split = np.full(pieces.sum(), WIDEST_SUPERNODE)
    split[np.cumsum(pieces) - 1] = widths - (pieces - 1) * WIDEST_SUPERNODE
    return split
