"""The eigenvalues of an equilibrium: the λ for which J v = λ M v, and v keeps every total."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.sparse.linalg import ArpackError, ArpackNoConvergence, LinearOperator, eigs

from diffsl_lab.arrays import FloatArray
from diffsl_lab.dynamics import algebra
from diffsl_lab.dynamics.algebra import Matrix, ScaledLU, SingularError
from diffsl_lab.dynamics.field import VectorField
from diffsl_lab.dynamics.laws import Laws

Spectrum = NDArray[np.complex128]

_FEW = 6
"""How many eigenvalues a large model has, unless more are unstable."""
_NEAREST = 8
_ON_THE_AXIS = 1e-11
"""A real part that is this small beside the imaginary part is rounding."""
_SPLIT = 2e-7
"""Rounding splits a double eigenvalue, as of critical damping, into a pair about this far apart."""
_LARGEST_WHOLE = 2000
_RESTARTS_PER_POLE = 4


def eigenvalues(field: VectorField, laws: Laws, jacobian: Matrix, zeros: int = 0) -> Spectrum:
    """Return them, rightmost first: all for a small model, and a few for a large one.

    The `zeros` smallest are known to be zero. Those of laws and constraints are left out.
    """
    if not algebra.is_finite(jacobian):
        return np.full(1, np.nan, complex)
    found = None if field.is_small else _rightmost(field, laws, jacobian)
    is_complete = found is None
    if found is None:
        if field.size > _LARGEST_WHOLE:
            return np.full(1, np.nan, complex)
        found = _all(reduced_matrix(field, laws, algebra.dense(jacobian))[0])
    for pull in field.pulls:
        if is_complete or np.isclose(found, pull, rtol=1e-6).any():
            found = np.delete(found, abs(found - pull).argmin())
    found[np.argsort(abs(found))[:zeros]] = 0
    found.real[abs(found.real) < _ON_THE_AXIS * abs(found.imag)] = 0
    found.imag[abs(found.imag) < _SPLIT * abs(found.real)] = 0
    found = found[np.lexsort((-found.imag, -abs(found.imag), -found.real))]
    if field.is_small:
        return found
    count = max(_FEW, int((found.real >= 0).sum()) + 2)
    return found[: count + int(count < len(found) and found[count].imag < 0)]


def reduced_matrix(
    field: VectorField, laws: Laws, jacobian: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return A and Z, such that small motions are Z x with dx/dt = A x."""
    size, mass = field.size, algebra.dense(field.mass)
    held = laws.totals(field)
    if field.has_mass:
        held = np.vstack([held, algebra.left_null_space([mass]) @ jacobian])
    if not len(held) and not field.has_mass:
        return jacobian, mass
    if not abs(held).max(axis=1, initial=0).all():
        raise ValueError("a constraint depends on no state here, so there are no eigenvalues")
    held, bound = algebra.echelon(held, np.ones(size)) if field.has_mass else laws
    free = np.setdiff1d(np.arange(size), bound, assume_unique=True)
    basis = np.eye(size)[:, free]
    basis[bound] = -held[:, free]
    if not field.has_mass:
        return jacobian[free] @ basis, basis
    if not len(free):
        return np.zeros((0, 0)), basis
    weighed = mass @ basis
    rows = linalg.qr(weighed.T * algebra.reciprocal(algebra.largest(mass, 1)), pivoting=True)[-1]
    rows = rows[: len(free)]
    try:
        return ScaledLU(weighed[rows]).solve(jacobian[rows] @ basis), basis
    except SingularError:
        raise ValueError("the constraints do not determine the algebraic states here") from None


def _all(matrix: FloatArray) -> Spectrum:
    """Rounding blurs small eigenvalues beside large ones, so take those from the inverse."""
    found = np.linalg.eigvals(matrix).astype(complex)
    sizes = abs(found)
    if not len(found) or sizes.min() >= 1e-8 * sizes.max():
        return found
    try:
        inverse = np.linalg.eigvals(ScaledLU(matrix).solve(np.eye(len(matrix)))).astype(complex)
    except (SingularError, np.linalg.LinAlgError):
        return found
    middle = max(np.sqrt(sizes.max() / abs(inverse).max()), 1e-8 * sizes.max())
    small = 1 / inverse[abs(inverse) > max(1 / middle, 1e-8 * abs(inverse).max())]
    return np.append(small, found[np.argsort(sizes)[len(small) :]])


def _rightmost(field: VectorField, laws: Laws, jacobian: Matrix) -> Spectrum | None:
    """Find those nearest zero by shift and invert, and then any unstable ones further out.

    The Cayley transform (λ + σ) / (λ - σ) maps the right half plane outside the unit circle, and
    sets apart what lies about σ from zero. So σ climbs by decades, up to a bound on where an
    unstable eigenvalue can be.
    """
    per_mass = algebra.largest(field.mass, 1)
    per_mass = np.divide(1, per_mass, out=np.zeros(field.size), where=per_mass > 0)
    fastest = float((algebra.largest(jacobian, 1) * per_mass).max()) or 1.0
    found = _arnoldi(field, laws, jacobian, 1e-14 * fastest, is_cayley=False)
    if not len(found):
        return None
    bound = 4 * fastest if field.has_mass else _unstable_bound(jacobian)
    covered = abs(found).max()
    pole = max(covered, 1e-12 * fastest)
    while covered < bound and pole < 3 * bound:
        further = _arnoldi(field, laws, jacobian, pole, is_cayley=True)
        is_known = np.isclose(further[:, None], found, rtol=1e-6, atol=1e-9 * pole).any(axis=1)
        found, pole = np.append(found, further[~is_known]), 10 * pole
    return found


def _unstable_bound(jacobian: Matrix) -> float:
    """Bendixson's: the symmetric part bounds real parts, and the skew part imaginary ones."""
    transposed, diagonal, ones = jacobian.T.tocsr(), jacobian.diagonal(), np.ones(jacobian.shape[0])
    real = (abs(jacobian + transposed) @ ones / 2 - abs(diagonal) + diagonal).max()
    return float(np.hypot(max(real, 0), (abs(jacobian - transposed) @ ones).max() / 2))


def _arnoldi(
    field: VectorField, laws: Laws, jacobian: Matrix, pole: float, *, is_cayley: bool
) -> Spectrum:
    """Return the eigenvalues that ARPACK finds nearest the pole, or by its Cayley transform."""
    mass, size = field.mass, field.size
    try:
        factors = ScaledLU(laws.matrix(field, jacobian - pole * mass))
    except SingularError:
        return np.zeros(0, complex)

    def invert(v: FloatArray) -> FloatArray:
        b = mass @ v if field.has_mass else v.copy()
        b[laws.places] = 0
        return factors.solve(b)

    def apply(v: FloatArray) -> FloatArray:
        return v + 2 * pole * invert(v) if is_cayley else invert(v)

    operator = LinearOperator((size, size), apply, dtype=float)
    first = invert(invert(np.random.default_rng(0).standard_normal(size)))
    count, restarts = (_FEW, _RESTARTS_PER_POLE) if is_cayley else (_NEAREST, 50)
    images: Spectrum
    try:
        images = eigs(
            operator,
            count,
            v0=first,
            ncv=28,
            maxiter=restarts,
            tol=1e-10,
            return_eigenvectors=False,
        )
    except ArpackNoConvergence as partial:
        images = np.asarray(partial.eigenvalues, complex)
    except ArpackError:
        return np.zeros(0, complex)
    images = np.asarray((images - 1) / (2 * pole) if is_cayley else images, complex)
    # Laws and constraints have the image 0, which rounding blurs.
    least = 1e-4 / pole if is_cayley else algebra.NEGLIGIBLE * abs(images).max(initial=0)
    found = pole + 1 / images[abs(images) > least]
    lone = found[(found.imag != 0) & ~np.isin(found.conj(), found)]
    return np.asarray(np.append(found, lone.conj()), complex)


def classify(spectrum: Spectrum) -> str:
    """Name the flow near an equilibrium, by the eigenvalues nearest the imaginary axis."""
    if np.isnan(spectrum).any():
        return "unknown"
    if not len(spectrum):
        return "node"
    real = spectrum.real
    if real.max() > 0 > real.min():
        return "saddle"
    slowest = spectrum[abs(real).argmin()]
    if (spectrum == 0).any():
        return "degenerate"
    return "centre" if not slowest.real else "focus" if slowest.imag else "node"
