"""The methods with fixed pivots, and their fallback, placed in a caller's memory with no host."""

from __future__ import annotations

from diffsl_lab.linalg.copies import Batching, CopyFactors, place_copies
from diffsl_lab.linalg.factors import Factors, SchemeTables
from diffsl_lab.linalg.guard import Guard, NativePattern, place_guard
from diffsl_lab.linalg.layout import FactorLayout
from diffsl_lab.linalg.pivoting import Pivoted, PivotOrder, place_pivoting
from diffsl_lab.linalg.sparse import Sparse, place_sparse
from diffsl_lab.linalg.tridiagonal import Band, Tridiagonal, place_tridiagonal
from diffsl_lab.native import Address, Setting, address_of, footprint, native

WITH_BAND = Setting("with_band", 1)
WITH_COPIES = Setting("with_copies", 1)
WITH_SPARSE = Setting("with_sparse", 1)


class Scheme(SchemeTables):
    """A plan's read-only tables. One of the last three is set."""

    pattern: NativePattern
    order: PivotOrder
    band: Band
    copies: Batching
    sparse: FactorLayout


@native
def factors_bytes(address: Address) -> int:
    """Return how much memory `place_factors` takes for a `Scheme`."""
    scheme = Scheme.at(address)
    size = footprint(Guard, scheme.pattern) + footprint(Pivoted, scheme.order)
    if address_of(scheme.band):
        return size + footprint(Tridiagonal, scheme.band)
    if address_of(scheme.copies):
        return size + footprint(CopyFactors, scheme.copies)
    return size + footprint(Sparse, scheme.sparse)


@native
def place_factors(address: Address, memory: Address) -> Factors:
    """Lay out a `Scheme`'s factors in zeroed memory. A build may leave out kinds that it lacks."""
    scheme = Scheme.at(address)
    fallback = Address(memory + footprint(Guard, scheme.pattern))
    rest = Address(fallback + footprint(Pivoted, scheme.order))
    fixed = Factors.at(Address(0))
    if WITH_BAND.value and address_of(scheme.band):
        fixed = place_tridiagonal(scheme.band, rest)
    if WITH_COPIES.value and address_of(scheme.copies):
        fixed = place_copies(scheme.copies, rest)
    if WITH_SPARSE.value and address_of(scheme.sparse):
        fixed = place_sparse(scheme.sparse, rest)
    guard = place_guard(scheme.pattern, fixed, memory)
    guard.pivoting, guard.can_pivot = place_pivoting(scheme.order, fallback), True
    return guard
