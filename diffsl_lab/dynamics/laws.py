"""Conservation laws: the totals that the motion cannot change."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.dynamics import algebra
from diffsl_lab.dynamics.algebra import Matrix
from diffsl_lab.dynamics.field import VectorField

_SAMPLES = 3
_DENOMINATOR = 60
"""The common one of halves, thirds, quarters, fifths and sixths."""


class Laws(NamedTuple):
    """Rows w with w·F = 0, so that each total w·M·u is constant.

    Each makes one equation of F = 0 follow from the others. Its total takes that equation's place.
    """

    rows: FloatArray
    places: IntArray
    """The equation that each replaces: that of its largest state, so that small ones stay exact."""

    @classmethod
    def spanning(cls, rows: FloatArray, sizes: FloatArray) -> Laws:
        return cls(*algebra.echelon(rows, sizes))

    def totals(self, field: VectorField) -> FloatArray:
        """Return the matrix that gives the totals of a state."""
        return np.asarray(self.rows @ field.mass) if field.has_mass else self.rows

    def residual(self, field: VectorField, u: FloatArray, start: FloatArray) -> FloatArray:
        """Return what is zero at an equilibrium that has the totals of `start`.

        `u` may also be rows of states.
        """
        residual = field.rate(u)
        if len(self.places):
            residual[..., self.places] = (u - start) @ self.totals(field).T
        return residual

    def matrix(self, field: VectorField, jacobian: Matrix) -> Matrix:
        """Return the derivative of `residual`, given that of F."""
        return algebra.with_rows(jacobian, self.places, self.totals(field))


def find_laws(fields: Sequence[VectorField], u: FloatArray, sizes: FloatArray) -> Laws:
    """Return the linear laws that hold in all `fields`, at random states of about these `sizes`.

    A law is a left null vector of F and of its Jacobian everywhere. At any one state there may be
    others by accident, above all at an equilibrium or where a state is zero.
    """
    jacobians, rates = [], []
    signs = np.where(u < 0, -1.0, 1.0)
    for reach in (1.0, 1e-3, 0.0):  # F may be undefined so far from `u`.
        for number, shares in enumerate(_shares(len(u))):
            field = fields[number % len(fields)]
            sample = u + reach * (signs * shares * sizes - u)
            jacobian, rate = field.jacobian(sample), field.rate(sample)
            if algebra.is_finite(jacobian) and algebra.is_finite(rate):
                jacobians.append(algebra.scaled(jacobian, None, sizes))
                rates.append(rate)
        if len(rates) >= _SAMPLES:
            break
    if not rates:
        return Laws.spanning(np.zeros((0, len(u))), sizes)
    blocks = [*jacobians, np.array(rates).T]
    laws = Laws.spanning(algebra.left_null_space(blocks), sizes)
    return laws._replace(rows=_rounded(laws.rows, jacobians[0]))


def moved_laws(field: VectorField, laws: Laws, u: FloatArray, sizes: FloatArray) -> Laws:
    """Return what `laws` become at other inputs, as they do if volumes are their weights."""
    rows = find_laws([field], u, sizes).rows
    if len(rows) != len(laws.rows):
        return laws._replace(rows=np.full(laws.rows.shape, np.nan))
    return laws._replace(rows=np.asarray(np.linalg.solve(rows[:, laws.places], rows), float))


def law_slopes(
    field: VectorField, laws: Laws, u: FloatArray, sizes: FloatArray, position: int
) -> FloatArray:
    """Return the derivative of the laws' weights by an input: zero, or else by differences."""
    push = field.by_inputs("rhs", sizes * _shares(len(u))[0], [position])
    if algebra.vanishes(laws.rows, push).all():
        return np.zeros(laws.rows.shape)
    value = field.params[position]
    step = 1e-5 * (abs(value) or 1.0)
    above, below = (
        moved_laws(field.with_input(position, value + change), laws, u, sizes).rows
        for change in (step, -step)
    )
    return np.asarray((above - below) / (2 * step))


@cache
def _shares(size: int) -> FloatArray:
    return np.random.default_rng(0).uniform(0.3, 1.0, (_SAMPLES, size))


def _rounded(rows: FloatArray, jacobian: Matrix) -> FloatArray:
    """Stoichiometry is made of simple fractions, which very unequal rates blur: restore them."""
    simple = np.round(rows * _DENOMINATOR) / _DENOMINATOR
    holds = abs(simple @ jacobian) <= algebra.NEGLIGIBLE * (abs(simple) @ abs(jacobian))
    is_near = abs(simple - rows) < 1e-4
    return np.where((holds.all(axis=1) & is_near.all(axis=1))[:, None], simple, rows)
