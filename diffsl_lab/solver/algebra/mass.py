"""The mass matrix, and what follows from its rank."""

from enum import IntEnum
from typing import Annotated

from diffsl_lab.native import Floats, Ints, Record, address_of, copy_record, native
from diffsl_lab.solver.algebra.matrix import CONSTANTS, DIAGONAL, Matrix, MatrixRecipe
from diffsl_lab.solver.settings import MASS
from diffsl_lab.solver.sizes import Sizes
from diffsl_lab.solver.stepping.vectors import copy, fill


class Shape(IntEnum):
    IDENTITY = 0
    DIAGONAL = 1
    GENERAL = 2


class MassPattern(Record):
    shape: int
    count: int
    indptr: Ints
    indices: Ints
    has_time: bool
    has_params: bool


class RankAnalysis(Record):
    """What a host has found out about a mass matrix with these `values`. Read-only."""

    values: Floats
    by_pattern: bool
    """Whether it holds for all values that are zero in the same places."""
    singular: bool
    movable: Ints
    """1 for each state whose initial value is only a guess."""
    rates: MatrixRecipe
    has_mover: bool
    mover: MatrixRecipe


class Mass(MassPattern):
    sources: Annotated[Floats, f"{CONSTANTS} + mass_entries"]
    values: Floats
    diagonal: Annotated[Floats, "stride * has_mass"]
    is_analysed: bool
    rank: RankAnalysis
    singular: bool
    rates: Matrix
    """Gives the states' derivatives, by `constrain`."""
    mover: Matrix
    """Moves a state onto the constraints. It is `rates`, unless other states are held fixed."""
    is_factored: bool
    """Whether an explicit method may go on using `rates` as it is."""


class Consistency(Record):
    """The search for a state that meets the constraints."""

    guess: Annotated[Floats, "stride * has_mass"]
    displacement: Annotated[Floats, "stride * has_mass"]
    """The guess less the state that was found. Only derivatives need it."""
    iterations: int
    nudges: int


@native
def set_up_mass(mass: Mass, pattern: MassPattern) -> None:
    copy_record(mass, pattern)
    mass.sources[DIAGONAL], mass.values = 1.0, mass.sources[CONSTANTS:]


@native
def adopt_rank(mass: Mass, rank: RankAnalysis, rates: Matrix, mover: Matrix) -> None:
    mass.rank, mass.rates, mass.mover = rank, rates, mover
    mass.singular, mass.is_analysed = rank.singular, True


@native(inline=True)
def is_loaded(mass: Mass) -> bool:
    """Say whether `M v` has derivatives by anything but v."""
    return mass.has_params or mass.has_time


@native(inline=True)
def null_space_moves(mass: Mass) -> bool:
    """Say whether the directions in which `mover` moves a state depend on the inputs or time."""
    return is_loaded(mass) and address_of(mass.mover) == address_of(mass.rates)


@native(inline=True)
def inertia(mass: Mass, i: int) -> float:
    """Return the factor of the state's derivative in its equation, or 0 if it has none alone."""
    if mass.shape == Shape.DIAGONAL:
        return mass.diagonal[i]
    return 1.0 if mass.shape == Shape.IDENTITY else 0.0


@native
def multiply_transposed(mass: Mass, sizes: Sizes, x: Floats, y: Floats) -> None:
    if not MASS.value:
        copy(y, x, sizes.stride)
        return
    fill(y, 0.0, sizes.stride)
    for i in range(sizes.n):
        for entry in range(mass.indptr[i], mass.indptr[i + 1]):
            y[mass.indices[entry]] += mass.values[entry] * x[i]
