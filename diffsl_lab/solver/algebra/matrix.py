"""A linear system, small or sparse: its memory, and solving with its factors."""

from typing import Annotated

from diffsl_lab.linalg import dense
from diffsl_lab.linalg.factors import Factors, SchemeTables
from diffsl_lab.native import (
    Address,
    Floats,
    Int32s,
    Ints,
    Record,
    address_of,
    copy_record,
    native,
    place,
)
from diffsl_lab.solver.settings import WIDTH
from diffsl_lab.solver.stepping.vectors import fill

# Two constants precede the values of M and of J, for a recipe to read like any other entry.
ZERO, DIAGONAL, CONSTANTS = range(3)


class Recipe(Record):
    """Entry e is `mass[mass_source[e]] - c * jacobian[jacobian_source[e]]`. Read-only."""

    n: int
    """How many of the unknowns are states."""
    size: int
    padded_size: int
    count: int
    mass_source: Int32s
    jacobian_source: Int32s
    pitch: int
    """That of a dense matrix. Any other has 0 here, and `factors`."""
    scheme: SchemeTables
    cost: float
    """Of a factorisation, in Newton iterations."""
    a_row: Ints
    b_row: Ints
    """For `constrain`: the row of `b` that each entry of its a and b goes to; -1 for none."""


class Matrix(Recipe):
    values: Annotated[Floats, "count"]
    c: float
    b: Annotated[Floats, "padded_size"]
    x: Annotated[Floats, "pitch"]
    """The solution, which only a dense matrix keeps apart from `b`."""
    pivots: Annotated[Ints, "pitch"]
    unit: Annotated[Floats, f"{2 * dense.LARGEST}"]
    factors: Factors
    epoch: int
    """That in which `factors` was last reset."""


class Algebra(Record):
    """The Jacobian, and the Newton matrix `M - c J` of an implicit method."""

    jacobian: Annotated[Floats, f"{CONSTANTS} + jacobian_entries"]
    newton: Matrix
    has_jacobian: bool
    has_factors: bool
    epoch: int
    """Changes when no pivot may be carried over."""
    wanting: Address
    """The matrix that needs memory."""


@native
def set_up_algebra(algebra: Algebra) -> None:
    algebra.jacobian[DIAGONAL] = -1.0


@native
def place_matrix(recipe: Recipe, memory: Address) -> Matrix:
    matrix = place(Matrix, recipe, memory)
    copy_record(matrix, recipe)
    matrix.unit[dense.LARGEST], matrix.epoch = 1.0, -1
    if not recipe.pitch:
        matrix.x = matrix.b
    return matrix


@native(inline=True)
def solve(matrix: Matrix) -> None:
    """Set `matrix.x` from `matrix.b`."""
    pitch = WIDTH.value or matrix.pitch
    if pitch:
        dense.multiply(matrix.values, pitch, matrix.b, matrix.x)
    else:
        matrix.factors.solve(address_of(matrix.factors), matrix.b)


@native(inline=True)
def solve_for_states(matrix: Matrix, stride: int) -> None:
    """Solve where only the states have a right-hand side, and leave zeros in their padding."""
    extended = not WIDTH.value and matrix.size > matrix.n
    if extended:
        fill(matrix.b[matrix.n :], 0.0, matrix.size - matrix.n)
    solve(matrix)
    if extended:
        fill(matrix.x[matrix.n :], 0.0, stride - matrix.n)


@native(inline=False)
def solve_transposed(matrix: Matrix, b: Floats) -> None:
    """Set `matrix.x` from `b`, which has only the states' part of the right-hand side."""
    fill(matrix.b, 0.0, matrix.size)
    for i in range(matrix.n):
        matrix.b[i] = b[i]
    if matrix.pitch:
        dense.multiply_transposed(matrix.values, matrix.pitch, matrix.b, matrix.x)
    else:
        matrix.factors.solve_transposed(address_of(matrix.factors), matrix.b)


@native(inline=False)
def constrain(matrix: Matrix, a: Floats, b: Floats, x: Floats) -> None:
    """Find the `x` for which `M x = b` and `J x + a` lies in the range of M."""
    fill(matrix.b, 0.0, matrix.size)
    for i in range(matrix.n):
        if matrix.a_row[i] >= 0:
            matrix.b[matrix.a_row[i]] = a[i]
        if matrix.b_row[i] >= 0:
            matrix.b[matrix.b_row[i]] = b[i]
    solve(matrix)
    for i in range(matrix.n):
        x[i] = matrix.x[i]


@native(inline=False)
def constrain_transposed(matrix: Matrix, x: Floats, a: Floats, b: Floats) -> None:
    """Carry a cotangent of the result of `constrain` back to its `a` and `b`."""
    solve_transposed(matrix, x)
    for i in range(matrix.n):
        a[i] = matrix.x[matrix.a_row[i]] if matrix.a_row[i] >= 0 else 0.0
        b[i] = matrix.x[matrix.b_row[i]] if matrix.b_row[i] >= 0 else 0.0
