"""What the Jacobian at a least-squares optimum says about the estimates.

The method is the usual linear approximation: with s² the residual variance, the covariance is
s² (JᵀJ)⁻¹.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from diffsl_lab.arrays import FloatArray, IntArray, Mask

_NO_EFFECT = 1e-11
_INVOLVED = 1e-3


class Geometry(NamedTuple):
    inverse: FloatArray
    """(JᵀJ)⁻¹, valid between the variables that are determined."""
    rank: int
    is_idle: Mask
    """Which variables have no effect."""
    tangled: list[IntArray]
    """Sets of variables in which a change of one can be made up for by the others."""
    basis: FloatArray
    """Orthonormal columns that span the changes of prediction within reach."""

    @property
    def is_determined(self) -> Mask:
        determined = ~self.is_idle
        for group in self.tangled:
            determined[group] = False
        return determined


def geometry(jacobian: FloatArray, size: float, noise: float) -> Geometry:
    """Analyse J, whose relative error is about `noise`, for data whose norm is `size`."""
    norms = np.linalg.norm(jacobian, axis=0)
    is_idle = norms <= _NO_EFFECT * min(size, norms.max(initial=0))
    # With unit columns the singular values do not depend on the inputs' units.
    norms = np.where(is_idle, np.inf, norms)
    left, singular, right = np.linalg.svd(jacobian / norms, full_matrices=False)
    rank = int((singular > noise * singular.max(initial=0)).sum())
    scaled = right[:rank] / singular[:rank, None] / norms
    null_projector = np.eye(len(norms)) - right[:rank].T @ right[:rank]
    is_tangled = ~is_idle & (null_projector.diagonal() > _INVOLVED**2)
    return Geometry(
        scaled.T @ scaled,
        rank,
        is_idle,
        clusters((np.abs(null_projector) > _INVOLVED**2) & is_tangled & is_tangled[:, None]),
        left[:, :rank],
    )


def anchored(jacobian: FloatArray, noise: float) -> FloatArray:
    """Return J without the directions lost in its noise, under rows that penalise steps in them."""
    norms = np.linalg.norm(jacobian, axis=0)
    norms[norms == 0] = 1
    left, singular, right = np.linalg.svd(jacobian / norms, full_matrices=False)
    is_lost = singular <= noise * singular[0]
    seen = (left * singular * ~is_lost) @ right
    return np.vstack([right * is_lost[:, None] * norms, seen * norms])


def clusters(is_linked: Mask) -> list[IntArray]:
    """Return the connected sets of a symmetric relation, without what is linked to nothing."""
    labels = connected_components(is_linked, directed=False)[1]
    return [np.flatnonzero(labels == label) for label in np.unique(labels[is_linked.any(axis=0)])]
