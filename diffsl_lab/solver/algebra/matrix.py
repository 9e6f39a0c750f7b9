"""A linear system, small or sparse: its memory, and solving with its factors."""

from collections.abc import Callable
from typing import Annotated

from diffsl_lab.linalg import dense
from diffsl_lab.linalg.factors import Factors, SchemeTables
from diffsl_lab.native import (
    Address,
    Embedded,
    Floats,
    Int32s,
    Ints,
    Record,
    address_of,
    copy_record,
    native,
    place,
)
from diffsl_lab.solver.algebra.low_rank import LowRank, add_dots, add_rows, invert, multiply
from diffsl_lab.solver.settings import OBSERVED, STRIDE, SURFACES
from diffsl_lab.solver.stepping.vectors import combine, copy, fill

# Two constants precede the values of M and of J, for a recipe to read like any other entry.
ZERO, DIAGONAL, CONSTANTS = range(3)


class MatrixRecipe(Record):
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


class Matrix(MatrixRecipe):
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
    is_updated: bool
    """Whether the matrix also has the part `update`, which the factors lack."""
    update: LowRank
    observe: Callable[[Address, int], None]
    observer: Address


class Algebra(Record):
    """The Jacobian, and the Newton matrix `M - c J` of an implicit method."""

    jacobian: Annotated[Floats, f"{CONSTANTS} + jacobian_entries"]
    newton: Matrix
    update: Embedded[LowRank]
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
def place_matrix(recipe: MatrixRecipe, memory: Address) -> Matrix:
    matrix = place(Matrix, recipe, memory)
    copy_record(matrix, recipe)
    matrix.unit[dense.LARGEST], matrix.epoch = 1.0, -1
    if not recipe.pitch:
        matrix.x = matrix.b
    return matrix


@native(inline=True)
def note_work(matrix: Matrix, is_working: int) -> None:
    if OBSERVED.value:
        matrix.observe(matrix.observer, is_working)


@native(inline=True)
def solve(matrix: Matrix) -> None:
    """Set `matrix.x` from `matrix.b`."""
    note_work(matrix, 1)
    if SURFACES.value and matrix.is_updated:
        _solve_updated(matrix)
    else:
        _solve_factored(matrix)
    note_work(matrix, 0)


@native(inline=False, rolled=True)
def add_update(matrix: Matrix, update: LowRank, count: int, stride: int) -> None:
    """Work out what solving needs of a low-rank part, once the rest is factorised."""
    matrix.is_updated, matrix.update, update.count, update.stride = True, update, count, stride
    for k in range(count):
        at = k * stride
        fill(matrix.b, 0.0, matrix.padded_size)
        copy(matrix.b, update.jumps[at:], matrix.n)
        _solve_factored(matrix)
        copy(update.solved[at:], matrix.x, matrix.n)
        combine(update.tilted[at:], update.normals[at:], matrix.c, update.turns[at:], stride)
    fill(update.inverse, 0.0, count * count)
    for k in range(count):
        row = update.inverse[k * count :]
        add_dots(update.solved, count, stride, 1.0, update.tilted[k * stride :], row)
    invert(update.inverse, count, update.given)


@native(inline=False)
def _solve_updated(matrix: Matrix) -> None:
    update = matrix.update
    count, stride = update.count, update.stride
    fill(update.given, 0.0, count)
    add_dots(update.gauges, count, stride, -1.0, matrix.b, update.given)
    _solve_factored(matrix)
    add_dots(update.tilted, count, stride, 1.0, matrix.x, update.given)
    multiply(update.inverse, count, False, update.given, update.found)
    add_rows(update.solved, count, stride, -1.0, update.found, matrix.x)


@native(inline=True)
def _solve_factored(matrix: Matrix) -> None:
    pitch = STRIDE.value or matrix.pitch
    if pitch:
        dense.multiply(matrix.values, pitch, matrix.b, matrix.x)
    else:
        matrix.factors.solve(address_of(matrix.factors), matrix.b)


@native(inline=True)
def solve_for_states(matrix: Matrix, stride: int) -> None:
    """Solve where only the states have a right-hand side, and leave zeros in their padding."""
    extended = not STRIDE.value and matrix.size > matrix.n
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
    if SURFACES.value and matrix.is_updated:
        update = matrix.update
        fill(update.given, 0.0, update.count)
        add_dots(update.solved, update.count, update.stride, 1.0, b, update.given)
        multiply(update.inverse, update.count, True, update.given, update.found)
        add_rows(update.tilted, update.count, update.stride, -1.0, update.found, matrix.b)
    if matrix.pitch:
        dense.multiply_transposed(matrix.values, matrix.pitch, matrix.b, matrix.x)
    else:
        matrix.factors.solve_transposed(address_of(matrix.factors), matrix.b)
    if SURFACES.value and matrix.is_updated:
        add_rows(update.gauges, update.count, update.stride, 1.0, update.found, matrix.x)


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
