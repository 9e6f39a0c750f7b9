"""An equilibrium, however it was found, and the linear algebra of its neighbourhood."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.dynamics import algebra, spectrum
from diffsl_lab.dynamics.algebra import Matrix
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.dynamics.laws import Laws

_BESIDE = 1e-12
"""How far to each side a jump or a kink is looked for, as a share of each state."""


@dataclass(frozen=True, eq=False)
class Root:
    """A state `u` at which the `field` is zero, and the `laws` that hold all round it."""

    field: VectorField
    laws: Laws
    u: FloatArray
    sizes: FloatArray
    """A typical magnitude for each state."""
    is_multiple: bool = False
    """Whether it is known to be a multiple root, which rounding may hide."""
    known_eigenvalues: spectrum.Spectrum | None = None
    """Those that were found already, along a branch or before it was stored."""

    @cached_property
    def jacobian(self) -> Matrix:
        """That at `u`; or just beside it, if a state is zero and a slope is then enormous.

        The slope of sqrt(x) at 0 is taken as 0, which would hide that it rules all else.
        """
        jacobian = self.field.jacobian(self.u)
        if not self.u.all() and not self.field.pulls:
            beside = self.field.jacobian(np.where(self.u == 0, 1e-100 * self.sizes, self.u))
            if 1e10 * max(abs(jacobian).max(), 1) < abs(beside).max() < np.inf:
                return beside
        return jacobian

    @cached_property
    def zeros(self) -> int:
        """How many directions the laws leave open: on a curve of equilibria, or at a fold."""
        return max(self.open_directions(self.laws), self.is_multiple)

    @cached_property
    def neutral(self) -> Laws:
        """All that is conserved near here, to first order: the laws, and maybe more."""
        return Laws.spanning(self._null(self.jacobian), self.sizes) if self.zeros else self.laws

    @cached_property
    def eigenvalues(self) -> spectrum.Spectrum:
        if self.known_eigenvalues is not None:
            return self.known_eigenvalues
        return spectrum.eigenvalues(self.field, self.laws, self.jacobian, self.zeros)

    @cached_property
    def is_two_faced(self) -> bool:
        """Whether F jumps here, or has a kink with a stable side and an unstable one."""
        field, compiled = self.field, self.field.core.compiled
        if field.pulls or not (compiled.has_kinks or compiled.size("surface")):
            return False
        step = _BESIDE * np.where(self.u == 0, self.sizes, abs(self.u))
        step *= 1.5 + np.cos(np.arange(len(step)))
        with np.errstate(all="ignore"):
            sides = [field.jacobian(self.u + step), field.jacobian(self.u - step)]
            if not all(map(algebra.is_finite, sides)):
                return False
            change = abs(field.rate(self.u + step) - field.rate(self.u - step))
            if (change > 1e3 * (abs(sides[0]) + abs(sides[1])) @ step).any():
                return True
            if not (abs(sides[0] - sides[1]) @ step > 1e-6 * (abs(sides[0]) @ step)).any():
                return False
            spectra = [spectrum.eigenvalues(field, self.laws, side) for side in sides]
        return len({bool((each.real > 0).any()) for each in spectra}) > 1

    def open_directions(self, laws: Laws) -> int:
        """Count the directions that change neither F nor the totals of `laws`."""
        if not algebra.is_finite(self.jacobian):
            return 0
        return len(self._null(laws.matrix(self.field, self.jacobian)))

    def _null(self, matrix: Matrix) -> FloatArray:
        sized = algebra.scaled(matrix, None, self.sizes)
        return algebra.left_null_space([sized], scale_columns=False)


def typical_sizes(peaks: FloatArray) -> FloatArray:
    """Give the states that have only been zero the size of the others."""
    known = peaks[peaks > 0]
    return np.where(peaks > 0, peaks, np.exp(np.log(known).mean()) if len(known) else 1.0)
