"""The linear systems of a model: which entries of M and J go where, and how to factorise them."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from diffsl_lab import linalg
from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.native import Ints
from diffsl_lab.solver.algebra.mass import MassPattern, RankAnalysis, Shape
from diffsl_lab.solver.algebra.matrix import CONSTANTS, DIAGONAL, ZERO, MatrixRecipe
from diffsl_lab.solver.algebra.rank import Rank, find_rank
from diffsl_lab.solver.sizes import padded
from diffsl_lab.solver.system import Sparsity, System

_MOST_REMEMBERED = 16


class MatrixEntries(NamedTuple):
    """Places in a matrix, and where in an array of values each comes from."""

    rows: IntArray
    columns: IntArray
    sources: IntArray

    @classmethod
    def of(cls, pattern: Sparsity) -> MatrixEntries:
        rows = np.repeat(np.arange(pattern.size), np.diff(pattern.indptr))
        return cls(rows, pattern.indices, CONSTANTS + np.arange(len(rows)))

    @classmethod
    def diagonal(cls, start: int, stop: int) -> MatrixEntries:
        return cls(np.arange(start, stop), np.arange(start, stop), np.full(stop - start, DIAGONAL))

    def where(self, keep: Mask) -> MatrixEntries:
        return MatrixEntries(*(part[keep] for part in self))

    def joined(self, other: MatrixEntries) -> MatrixEntries:
        return MatrixEntries(*map(np.concatenate, zip(self, other, strict=True)))


class MatrixDesign(NamedTuple):
    """What all matrices of one pattern share."""

    recipe: MatrixRecipe
    plan: linalg.Plan


class Constraints(NamedTuple):
    """The systems that a mass matrix of some rank calls for."""

    rates: MatrixDesign
    mover: MatrixDesign
    movable: IntArray
    rows_are_independent: bool
    """Leaving aside those that are zero."""


class Matrices:
    """A model's recipes, each worked out when first needed."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._n = system.n_states
        self._constraints: dict[bytes, Constraints] = {}
        self._mass_pattern = pattern = system.sparsity("mass") if system.size("mass") else None
        self.mass = MassPattern(shape=Shape.IDENTITY)
        if pattern is not None:
            diagonal = np.array_equal(self._mass.rows, self._mass.columns)
            self.mass = MassPattern(
                shape=Shape.DIAGONAL if diagonal else Shape.GENERAL,
                count=len(pattern.indices),
                indptr=pattern.indptr,
                indices=pattern.indices,
                has_time=system.depends_on("mass", "time"),
                has_params=system.depends_on("mass", "params"),
            )

    @functools.cached_property
    def jacobian_pattern(self) -> Sparsity:
        return self._system.sparsity("rhs")

    @property
    def _mass(self) -> MatrixEntries:
        if self._mass_pattern is None:
            return MatrixEntries.diagonal(0, self._n)
        return MatrixEntries.of(self._mass_pattern)

    @property
    def _jacobian(self) -> MatrixEntries:
        """The Jacobian, less the identity in the rows of its intermediates."""
        pattern = self.jacobian_pattern
        return MatrixEntries.of(pattern).joined(MatrixEntries.diagonal(self._n, pattern.size))

    @functools.cached_property
    def newton(self) -> MatrixDesign:
        return self._recipe(self.jacobian_pattern.size, self._mass, self._jacobian)

    def constraints(self, values: FloatArray) -> tuple[Constraints, RankAnalysis]:
        """Return the systems for a mass matrix with these values."""
        mass = self._mass
        rank = find_rank(self._n, mass.rows, mass.columns, values)
        key = np.packbits([rank.rows, rank.columns, rank.zero_rows, rank.zero_columns]).tobytes()
        known = self._constraints.get(key)
        if known is None:
            if len(self._constraints) >= _MOST_REMEMBERED:
                self._constraints.clear()
            known = self._constraints[key] = self._design(rank)
        return known, RankAnalysis(
            values=values.copy(),
            by_pattern=rank.by_pattern,
            singular=not rank.rows.all(),
            movable=known.movable,
            rates=known.rates.recipe,
            has_mover=known.mover is not known.rates,
            mover=known.mover.recipe,
        )

    def _design(self, rank: Rank) -> Constraints:
        independent = bool((rank.rows | rank.zero_rows).all())
        if not independent:
            rates = mover = self._with_multipliers(rank)
        else:
            rates = mover = self._by_rows(rank, self._mass)
            if rank.lacks_zero_columns:
                mover = self._by_rows(rank, MatrixEntries.diagonal(0, self._n))
        return Constraints(rates, mover, rank.algebraic.astype(np.int64), independent)

    def _by_rows(self, rank: Rank, mass: MatrixEntries) -> MatrixDesign:
        """Take each row from M, or from J where that of M is zero."""
        size, jacobian, each = self._n, MatrixEntries.diagonal(0, 0), np.arange(self._n)
        if rank.zero_rows.any():
            size, jacobian = self.jacobian_pattern.size, self._jacobian
            wanted = np.concatenate([rank.zero_rows, np.ones(size - self._n, bool)])
            jacobian = jacobian.where(wanted[jacobian.rows])
        design = self._recipe(size, mass.where(rank.rows[mass.rows]), jacobian)
        design.recipe.a_row = Ints(np.where(rank.rows, -1, each))
        design.recipe.b_row = Ints(np.where(rank.rows, each, -1))
        return design

    def _with_multipliers(self, rank: Rank) -> MatrixDesign:
        """Solve `M w - J x = a` and `M x = b`, with only the independent columns and rows of M."""
        base, mass = self.jacobian_pattern.size, self._mass
        new_row, new_column = (base + np.cumsum(kept) - 1 for kept in (rank.rows, rank.columns))
        beside, below = mass.where(rank.columns[mass.columns]), mass.where(rank.rows[mass.rows])
        beside = beside._replace(columns=new_column[beside.columns])
        below = below._replace(rows=new_row[below.rows])
        design = self._recipe(base + int(rank.rows.sum()), beside.joined(below), self._jacobian)
        design.recipe.a_row = Ints(np.arange(self._n))
        design.recipe.b_row = Ints(np.where(rank.rows, new_row, -1))
        return design

    def _recipe(self, size: int, mass: MatrixEntries, jacobian: MatrixEntries) -> MatrixDesign:
        parts = (mass, jacobian)
        keys = [part.rows * size + part.columns for part in parts]
        union = np.sort(np.concatenate(keys), kind="stable")  # Quick on sorted runs.
        union = union[np.diff(union, prepend=-1) != 0]
        plan = linalg.plan(size, np.searchsorted(union, np.arange(size + 1) * size), union % size)
        pitch = padded(size) if plan.kind == "dense" else 0
        sources = []
        for part, key in zip(parts, keys, strict=True):
            source = np.full(pitch * pitch or len(union), ZERO, np.int32)
            places = part.columns * pitch + part.rows if pitch else np.searchsorted(union, key)
            source[places] = part.sources
            sources.append(source)
        recipe = MatrixRecipe(
            n=self._n,
            size=size,
            padded_size=padded(size),
            count=len(sources[0]),
            mass_source=sources[0],
            jacobian_source=sources[1],
            pitch=pitch,
            cost=0.5 + (0.02 * size**2 if pitch else 0.7 * plan.cost),
        )
        if plan.scheme is not None:
            recipe.scheme = plan.scheme
        return MatrixDesign(recipe, plan)
