"""Dense LU from the LAPACK that SciPy ships, for large matrices whose factors are nearly full.

SciPy's integers have 32 bits or 64, depending on how it was built. We pass 64-bit words, whose
first half holds the same number on the little-endian machines that llvmlite is built for, and leave
the pivots to LAPACK alone.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from diffsl_lab.linalg.factors import OK, SINGULAR, Factorizer, Factors
from diffsl_lab.linalg.pattern import Pattern
from diffsl_lab.native import Address, Floats, Int32s, Ints, isfinite, native

_AS_STORED, _TRANSPOSED = ord("N"), ord("T")


class _Lapack(Factors):
    size: int
    indptr: Int32s
    indices: Int32s
    matrix: Floats
    """By rows, so LAPACK sees the transpose, and judges each pivot against its own row."""
    pivots: Ints
    getrf: Callable[[Ints, Ints, Floats, Ints, Ints, Ints], None]
    getrs: Callable[[Ints, Ints, Ints, Floats, Ints, Ints, Floats, Ints, Ints], None]


def lapack_factorizer(pattern: Pattern) -> Factorizer:
    factors = _Lapack(
        size=pattern.size,
        indptr=pattern.indptr,
        indices=pattern.indices,
        matrix=Floats.zeros(pattern.size**2),
        pivots=Ints.zeros(pattern.size),
        getrf=_routine("dgetrf"),
        getrs=_routine("dgetrs"),
    )
    return Factorizer(factors, _reset, _factor, _solve, _solve_transposed)


def _routine(name: str) -> int:
    from scipy.linalg import cython_lapack

    capsule = vars(cython_lapack)["__pyx_capi__"][name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    label = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, label))


@native
def _reset(address: Address, team: Address) -> None:
    pass


@native(rolled=True)
def _factor(address: Address, values: Floats) -> int:
    job = _Lapack.at(address)
    size, finite = job.size, True
    for row in range(size):
        stored = job.matrix[row * size :]
        for column in range(size):
            stored[column] = 0.0
        for entry in range(job.indptr[row], job.indptr[row + 1]):
            stored[job.indices[entry]] = values[entry]
            finite &= isfinite(values[entry])
    if not finite:
        return SINGULAR
    n, info = Ints.zeros(1), Ints.zeros(1)
    n[0] = size
    job.getrf(n, n, job.matrix, n, job.pivots, info)
    for row in range(size):
        pivot = job.matrix[row * (size + 1)]
        if not isfinite(1.0 / pivot * pivot):  # It is 0, too small to invert, or not finite.
            return SINGULAR
    return OK


@native
def _solve(address: Address, b: Floats) -> None:
    _substitute(_Lapack.at(address), _TRANSPOSED, b)


@native
def _solve_transposed(address: Address, b: Floats) -> None:
    _substitute(_Lapack.at(address), _AS_STORED, b)


@native
def _substitute(job: _Lapack, letter: int, b: Floats) -> None:
    text, n, one, info = Ints.zeros(1), Ints.zeros(1), Ints.zeros(1), Ints.zeros(1)
    text[0], n[0], one[0] = letter, job.size, 1
    job.getrs(text, n, one, job.matrix, n, job.pivots, b, n, info)
