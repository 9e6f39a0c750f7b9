"""The linear systems of a model: which entries of M and J go where, and how to factorise them."""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from diffsl_lab import linalg
from diffsl_lab.linalg import dense
from diffsl_lab.native import LANES, Floats, Int32s, Ints
from diffsl_lab.solver.core.state import CONSTANTS, Constraint, Matrix, Shape
from diffsl_lab.solver.rank import Indices, Mask, Rank, find_rank
from diffsl_lab.solver.results import FloatArray
from diffsl_lab.solver.system import Sparsity, System

# The constants that precede the values of M and of J, for a recipe to read like any other entry.
_ZERO, _DIAGONAL = range(CONSTANTS)

_UNIT = np.zeros(2 * dense.LARGEST)
_UNIT[dense.LARGEST] = 1.0
_MOST_REMEMBERED = 16

SomeMatrix = TypeVar("SomeMatrix", bound=Matrix)


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


def entry_values(count: int, diagonal: float) -> Floats:
    """Allocate the values of M, with a `diagonal` of 1, or of J, with one of -1."""
    values = Floats.zeros(CONSTANTS + count)
    values[_DIAGONAL] = diagonal
    return values


class Entries(NamedTuple):
    """Places in a matrix, and where in an array of values each comes from."""

    rows: Indices
    columns: Indices
    sources: Indices

    @classmethod
    def of(cls, pattern: Sparsity) -> Entries:
        rows = np.repeat(np.arange(pattern.size), np.diff(pattern.indptr))
        return cls(rows, pattern.indices, CONSTANTS + np.arange(len(rows)))

    @classmethod
    def diagonal(cls, start: int, stop: int) -> Entries:
        return cls(np.arange(start, stop), np.arange(start, stop), np.full(stop - start, _DIAGONAL))

    def where(self, keep: Mask) -> Entries:
        return Entries(*(part[keep] for part in self))

    def joined(self, other: Entries) -> Entries:
        return Entries(*map(np.concatenate, zip(self, other, strict=True)))


class Recipe(NamedTuple):
    """The shared, read-only part of a `Matrix`."""

    size: int
    plan: linalg.Plan
    pitch: int
    mass_source: NDArray[np.int32]
    jacobian_source: NDArray[np.int32]
    a_row: Indices | None = None
    b_row: Indices | None = None

    @property
    def cost(self) -> float:
        """How many extra Newton iterations to put up with before factorising again."""
        return 0.5 + (0.02 * self.size**2 if self.pitch else 0.7 * self.plan.cost)

    def allocate(self, kind: type[SomeMatrix]) -> SomeMatrix:
        count, b = len(self.mass_source), Floats.zeros(padded(self.size))
        matrix = kind(size=self.size, count=count, values=np.zeros(count), b=b, x=b, epoch=-1)
        matrix.mass_source = Int32s(self.mass_source)
        matrix.jacobian_source = Int32s(self.jacobian_source)
        if isinstance(matrix, Constraint) and self.a_row is not None and self.b_row is not None:
            matrix.a_row, matrix.b_row = Ints(self.a_row), Ints(self.b_row)
        if self.pitch:
            matrix.pitch, matrix.unit = self.pitch, Floats(_UNIT)
            matrix.x, matrix.pivots = Floats.zeros(self.pitch), Ints.zeros(self.size)
        return matrix


class Constraints(NamedTuple):
    """The systems that a mass matrix of some rank calls for."""

    rank: Rank
    rates: Recipe
    mover: Recipe
    movable: Indices


class Matrices:
    """A model's recipes, each worked out when first needed."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._n = system.n_states
        self._constraints: dict[bytes, Constraints] = {}
        self.mass_pattern = system.sparsity("mass") if system.size("mass") else None
        if self.mass_pattern is None:
            self.mass_count, self.mass_shape = 0, Shape.IDENTITY
        else:
            self.mass_count = len(self.mass_pattern.indices)
            diagonal = np.array_equal(self._mass.rows, self._mass.columns)
            self.mass_shape = Shape.DIAGONAL if diagonal else Shape.GENERAL

    @functools.cached_property
    def jacobian_pattern(self) -> Sparsity:
        return self._system.sparsity("rhs")

    @property
    def _mass(self) -> Entries:
        if self.mass_pattern is None:
            return Entries.diagonal(0, self._n)
        return Entries.of(self.mass_pattern)

    @property
    def _jacobian(self) -> Entries:
        """The Jacobian, less the identity in the rows of its intermediates."""
        pattern = self.jacobian_pattern
        return Entries.of(pattern).joined(Entries.diagonal(self._n, pattern.size))

    @functools.cached_property
    def newton(self) -> Recipe:
        return self._recipe(self.jacobian_pattern.size, self._mass, self._jacobian)

    def constraints(self, values: FloatArray) -> Constraints:
        """Return the systems for a mass matrix with these values."""
        mass = self._mass
        rank = find_rank(self._n, mass.rows, mass.columns, values)
        key = np.packbits([rank.rows, rank.columns, rank.zero_rows, rank.zero_columns]).tobytes()
        known = self._constraints.get(key)
        if known is None:
            if len(self._constraints) >= _MOST_REMEMBERED:
                self._constraints.clear()
            known = self._constraints[key] = self._design(rank)
        return known._replace(rank=rank)

    def _design(self, rank: Rank) -> Constraints:
        if not (rank.rows | rank.zero_rows).all():
            rates = mover = self._with_multipliers(rank)
        else:
            rates = mover = self._by_rows(rank, self._mass)
            if rank.algebraic is rank.zero_rows:
                mover = self._by_rows(rank, Entries.diagonal(0, self._n))
        return Constraints(rank, rates, mover, rank.algebraic.astype(np.int64))

    def _by_rows(self, rank: Rank, mass: Entries) -> Recipe:
        """Take each row from M, or from J where that of M is zero."""
        size, jacobian, each = self._n, Entries.diagonal(0, 0), np.arange(self._n)
        if rank.zero_rows.any():
            size, jacobian = self.jacobian_pattern.size, self._jacobian
            wanted = np.concatenate([rank.zero_rows, np.ones(size - self._n, bool)])
            jacobian = jacobian.where(wanted[jacobian.rows])
        recipe = self._recipe(size, mass.where(rank.rows[mass.rows]), jacobian)
        return recipe._replace(
            a_row=np.where(rank.rows, -1, each), b_row=np.where(rank.rows, each, -1)
        )

    def _with_multipliers(self, rank: Rank) -> Recipe:
        """Solve `M w - J x = a` and `M x = b`, with only the independent columns and rows of M."""
        base, mass = self.jacobian_pattern.size, self._mass
        new_row, new_column = (base + np.cumsum(kept) - 1 for kept in (rank.rows, rank.columns))
        beside, below = mass.where(rank.columns[mass.columns]), mass.where(rank.rows[mass.rows])
        beside = beside._replace(columns=new_column[beside.columns])
        below = below._replace(rows=new_row[below.rows])
        recipe = self._recipe(base + int(rank.rows.sum()), beside.joined(below), self._jacobian)
        return recipe._replace(a_row=np.arange(self._n), b_row=np.where(rank.rows, new_row, -1))

    def _recipe(self, size: int, mass: Entries, jacobian: Entries) -> Recipe:
        parts = (mass, jacobian)
        keys = [part.rows * size + part.columns for part in parts]
        union = np.sort(np.concatenate(keys), kind="stable")  # Quick on sorted runs.
        union = union[np.diff(union, prepend=-1) != 0]
        plan = linalg.plan(size, np.searchsorted(union, np.arange(size + 1) * size), union % size)
        pitch = padded(size) if plan.kind == "dense" else 0
        sources = []
        for part, key in zip(parts, keys, strict=True):
            source = np.full(pitch * pitch or len(union), _ZERO, np.int32)
            places = part.columns * pitch + part.rows if pitch else np.searchsorted(union, key)
            source[places] = part.sources
            sources.append(source)
        return Recipe(size, plan, pitch, sources[0], sources[1])
