"""Rest on a jump of F, as under a relay or dry friction, where F itself need not be zero.

There the motion follows Filippov's blend of the two sides, F₀ + B θ, with the shares θ that keep it
on the jump. A pull back towards the jump, at a fixed `stiffness`, makes that an ordinary field.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.dynamics.algebra import NEGLIGIBLE
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.solver.system import Flag

_BESIDE = 1e-14
"""How far from the jump each side is read, as a share of each state's size."""


class _Blend(NamedTuple):
    rate: FloatArray
    jacobian: FloatArray
    sides: list[FloatArray]
    weights: FloatArray
    """That of each side in the rate."""
    along: FloatArray
    """The projection that takes out of a rate what would lead off the jumps."""
    back: FloatArray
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

    def jacobian(self, u: FloatArray) -> FloatArray:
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
        gaps, gradients = _gaps(self, u)[list(self.surfaces)], _gradients(self, u, self.surfaces)
        sides = _sides(u, gaps, gradients, self.sizes)
        slopes = np.array([VectorField.jacobian(self, side) for side in sides])
        first, *others = (
            VectorField.rate(self, side) + slope @ (u - side)
            for side, slope in zip(sides, slopes, strict=True)
        )
        jumps, speeds = (np.array(others) - first).T, gradients @ np.linalg.pinv(self.mass)
        try:
            inverse = np.linalg.inv(speeds @ jumps)
        except np.linalg.LinAlgError:
            inverse = np.full((len(gaps), len(gaps)), np.nan)
        shares = -inverse @ speeds @ first
        if not ((shares >= 0) & (shares <= 1) & (inverse.diagonal() < 0)).all():
            inverse = inverse * np.nan
        along, back = np.eye(len(u)) - jumps @ inverse @ speeds, -self.stiffness * jumps @ inverse
        along[abs(along) < NEGLIGIBLE * np.eye(len(u))] = 0
        weights = np.append(1 - shares.sum(), shares)
        jacobian = along @ np.tensordot(weights, slopes, 1) + back @ gradients
        return _Blend(along @ first + back @ gaps, jacobian, sides, weights, along, back)

    @property
    def pulls(self) -> tuple[float, ...]:
        return (-self.stiffness,) * len(self.surfaces)


def held_on_jumps(
    field: VectorField, u: FloatArray, reach: FloatArray, sizes: FloatArray
) -> SlidingField | None:
    """Return the field along the jumps that lie within `reach` of `u`, if they hold the motion."""
    if not field.core.compiled.size("surface") or not field.is_small:
        return None
    gaps = _gaps(field, u)
    gradients = _gradients(field, u, tuple(range(len(gaps))))
    surfaces: list[int] = []
    for at in np.flatnonzero(abs(gaps) <= abs(gradients) @ reach).tolist():
        rows = gradients[[*surfaces, at]] * sizes
        if not rows[-1].any() or np.linalg.matrix_rank(
            rows / abs(rows).max(1)[:, None], 1e-9
        ) < len(rows):
            continue  # The same condition is often written twice.
        below, above = _sides(u, gaps[[at]], gradients[[at]], sizes)
        slope = np.maximum(abs(field.jacobian(below)), abs(field.jacobian(above)))
        if (abs(field.rate(above) - field.rate(below)) > 1e3 * _BESIDE * (slope @ sizes)).any():
            surfaces.append(at)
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


def _gaps(field: VectorField, u: FloatArray) -> FloatArray:
    values = field.core.points.value("surface", field.point(u))
    is_whole = field.core.compiled.flags("surface") & Flag.WHOLE  # As for `floor`.
    return np.asarray(values - np.where(is_whole, values.round(), 0))


def _gradients(field: VectorField, u: FloatArray, surfaces: tuple[int, ...]) -> FloatArray:
    seeds = np.eye(field.core.compiled.size("surface"))[list(surfaces)]
    return np.array([field.core.points.vjp("surface", field.point(u), seed) for seed in seeds])


def _sides(
    u: FloatArray, gaps: FloatArray, gradients: FloatArray, sizes: FloatArray
) -> list[FloatArray]:
    """Return a state just below all the jumps near `u`, and then one just above each in turn."""
    margins = _BESIDE * (abs(gradients) @ np.maximum(sizes, abs(u)))
    moves = sizes[:, None] * np.linalg.pinv(np.nan_to_num(gradients) * sizes)
    below = u - moves @ (gaps + margins)
    return [below, *(below + 2 * (moves * margins).T)]


def plain_field(field: VectorField) -> dict[str, Any]:
    """Return all of it but the model, for a pickle."""
    kept = ("params", "t", "mode", "surfaces", "sizes", "stiffness")
    return {name: getattr(field, name) for name in kept if hasattr(field, name)}


def field_from_plain(core: Core, data: dict[str, Any]) -> VectorField:
    return (SlidingField if "surfaces" in data else VectorField)(core, **data)
