"""Rest on a jump of F, as under a relay or dry friction, where F itself need not be zero.

There the motion follows Filippov's blend of the two sides, F₀ + B θ, with the shares θ that keep it
on the jump. A pull back towards the jump, at a fixed `stiffness`, makes that an ordinary field.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.dynamics import algebra
from diffsl_lab.dynamics.algebra import NEGLIGIBLE, Matrix, ScaledLU, SingularError
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.solver.system import Flag

_BESIDE = 1e-14
"""How far from the jump each side is read, as a share of each state's size."""
_MOST_JUMPS = 500
"""The solver slides along no more at once."""
_MOST_COUPLINGS = 5_000_000
"""A jump couples each rate that it changes to each state that its condition reads."""


class _Blend(NamedTuple):
    rate: FloatArray
    jacobian: Matrix
    sides: list[FloatArray]
    weights: FloatArray
    """That of each side in the rate."""
    along: Matrix
    """The projection that takes out of a rate what would lead off the jumps."""
    back: Matrix
    """The rate for a unit of each condition."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SlidingField(VectorField):
    """It is NaN where the two sides do not both point at the jump."""

    surfaces: tuple[int, ...]
    """The conditions that are zero here."""
    sizes: FloatArray
    stiffness: float

    def rate(self, u: FloatArray) -> FloatArray:
        if u.ndim > 1:
            return np.array([self.rate(row) for row in u])
        return self._blend(u).rate

    def jacobian(self, u: FloatArray) -> Matrix:
        if u.ndim > 1:
            return np.array([self.jacobian(row) for row in u])
        return self._blend(u).jacobian

    def by_inputs(self, function: str, x: FloatArray, positions: list[int]) -> FloatArray:
        if function != "rhs":
            return super().by_inputs(function, x, positions)
        blend, directions = self._blend(x), np.eye(len(self.params))[positions]
        each = [VectorField.by_inputs(self, "rhs", side, positions) for side in blend.sides]
        moves = [self.core.points.jvp("surface", self.point(x), 0 * x, dp) for dp in directions]
        shift = np.array(moves).T[list(self.surfaces)]
        return np.asarray(blend.along @ np.tensordot(blend.weights, each, 1) + blend.back @ shift)

    def _blend(self, u: FloatArray) -> _Blend:
        chosen = list(self.surfaces)
        gaps, gradients = _gaps(self, u)[chosen], _gradients(self, u)[chosen].toarray()
        sides = _sides(u, gaps, gradients, self.sizes)
        slopes = [VectorField.jacobian(self, side) for side in sides]
        first, *others = (
            VectorField.rate(self, side) + slope @ (u - side)
            for side, slope in zip(sides, slopes, strict=True)
        )
        changes = np.array(others) - first
        jumps = np.where(abs(changes) <= _smooth_change(slopes[0], self.sizes), 0.0, changes).T
        speeds = self._per_mass(gradients)
        try:
            inverse = np.linalg.inv(speeds @ jumps)
        except np.linalg.LinAlgError:
            inverse = np.full((len(gaps), len(gaps)), np.nan)
        shares = -inverse @ speeds @ first
        if not ((shares >= 0) & (shares <= 1) & (inverse.diagonal() < 0)).all():
            inverse = inverse * np.nan
        pushes = self.stored(jumps) @ self.stored(inverse)
        along = self.identity - pushes @ self.stored(speeds)
        rounding = np.where(abs(along.diagonal()) < NEGLIGIBLE, along.diagonal(), 0.0)
        along = along - algebra.scaled(self.identity, rounding)
        back, weights = -self.stiffness * pushes, np.append(1 - shares.sum(), shares)
        blended = sum(weight * slope for weight, slope in zip(weights, slopes, strict=True))
        jacobian = along @ blended + back @ self.stored(gradients)
        return _Blend(along @ first + back @ gaps, jacobian, sides, weights, along, back)

    def _per_mass(self, rows: FloatArray) -> FloatArray:
        """Multiply by the pseudo-inverse of M; NaN if M is large and its nonzero part singular."""
        if not self.has_mass:
            return rows
        if self.is_small:
            return np.asarray(rows @ np.linalg.pinv(self.mass))
        equations, states = (algebra.largest(self.mass, axis) > 0 for axis in (1, 0))
        result = np.where(equations, np.nan, np.zeros(rows.shape))
        if equations.sum() == states.sum():
            with suppress(SingularError):
                factors = ScaledLU(self.mass[equations][:, states])
                result[:, equations] = factors.solve_transposed(rows[:, states].T).T
        return result

    @property
    def pulls(self) -> tuple[float, ...]:
        return (-self.stiffness,) * len(self.surfaces)


def held_on_jumps(
    field: VectorField, u: FloatArray, reach: FloatArray, sizes: FloatArray
) -> SlidingField | None:
    """Return the field along the jumps that lie within `reach` of `u`, if they hold the motion."""
    if not field.core.compiled.size("surface"):
        return None
    surfaces = _jumps_within(field, u, reach, sizes)
    if not surfaces:
        return None
    stiffness = 10 * float(abs(field.jacobian(u).diagonal()).max()) + 1
    sliding = SlidingField(
        field.core,
        field.params,
        field.t,
        field.mode,
        surfaces=tuple(surfaces),
        sizes=sizes,
        stiffness=stiffness,
    )
    return sliding if np.isfinite(sliding.rate(u)).all() else None


def _jumps_within(
    field: VectorField, u: FloatArray, reach: FloatArray, sizes: FloatArray
) -> list[int]:
    """Return the independent conditions near `u` at which F jumps; none if that is too much."""
    gaps, every = _gaps(field, u), _gradients(field, u)
    near = np.flatnonzero((abs(gaps) <= abs(every) @ reach) & (algebra.largest(every, 1) > 0))
    if len(near) > _MOST_JUMPS:
        return []
    gradients = every[near].toarray()
    is_read, is_changed = gradients.any(axis=0), np.zeros(len(u), bool)
    surfaces, spanned = [], np.zeros((0, is_read.sum()))
    for at, gradient in zip(near.tolist(), gradients, strict=True):
        normal = (gradient * sizes)[is_read]
        normal /= abs(normal).max()
        normal -= spanned @ normal @ spanned
        if not (length := np.linalg.norm(normal)) > 1e-9:
            continue  # The same condition is often written twice.
        below, above = _sides(u, gaps[[at]], gradient[None], sizes)
        level = np.maximum(*(_smooth_change(field.jacobian(x), sizes) for x in (below, above)))
        if (has_jumped := abs(field.rate(above) - field.rate(below)) > level).any():
            surfaces.append(at)
            spanned, is_changed = np.vstack([spanned, normal / length]), is_changed | has_jumped
    return surfaces if is_changed.sum() * is_read.sum() <= _MOST_COUPLINGS else []


def _smooth_change(jacobian: Matrix, sizes: FloatArray) -> FloatArray:
    """Return more than a rate that does not jump can differ by, between the two sides."""
    return np.asarray(1e3 * _BESIDE * (abs(jacobian) @ sizes))


def _gaps(field: VectorField, u: FloatArray) -> FloatArray:
    values = field.core.points.value("surface", field.point(u))
    is_whole = field.core.compiled.flags("surface") & Flag.WHOLE  # As for `floor`.
    return np.asarray(values - np.where(is_whole, values.round(), 0))


def _gradients(field: VectorField, u: FloatArray) -> Matrix:
    """Return those of all conditions, sparse."""
    return field.core.points.jacobian("surface", "jacobian", field.point(u))


def _sides(
    u: FloatArray, gaps: FloatArray, gradients: FloatArray, sizes: FloatArray
) -> list[FloatArray]:
    """Return a state just below all the jumps near `u`, and then one just above each in turn."""
    margins = _BESIDE * (abs(gradients) @ np.maximum(sizes, abs(u)))
    sized, moves = np.nan_to_num(gradients) * sizes, np.zeros(gradients.T.shape)
    is_read = sized.any(axis=0)
    moves[is_read] = sizes[is_read, None] * np.linalg.pinv(sized[:, is_read])
    below = u - moves @ (gaps + margins)
    return [below, *(below + 2 * (moves * margins).T)]


def plain_field(field: VectorField) -> dict[str, Any]:
    """Return all of it but the model, for a pickle."""
    kept = ("params", "t", "mode", "surfaces", "sizes", "stiffness")
    return {name: getattr(field, name) for name in kept if hasattr(field, name)}


def field_from_plain(core: Core, data: dict[str, Any]) -> VectorField:
    return (SlidingField if "surfaces" in data else VectorField)(core, **data)
