"""Assembling and solving linear systems, small or sparse."""

from diffsl_lab import linalg
from diffsl_lab.linalg import dense
from diffsl_lab.native import Address, Floats, address_of, fma, native
from diffsl_lab.solver.core.state import WIDTH, Constraint, Matrix, Run, Status
from diffsl_lab.solver.core.vectors import fill, run_pass


@native(inline=True)
def _assemble(run: Address, lo: int, hi: int, sums: Floats) -> None:
    s = Run.at(run)
    matrix = Matrix.at(s.matrix)
    mass, jacobian, c = s.mass.sources, s.jacobian, matrix.c
    for entry in range(lo, hi):
        matrix.values[entry] = fma(
            -c, jacobian[matrix.jacobian_source[entry]], mass[matrix.mass_source[entry]]
        )


@native(inline=False)
def factorize(s: Run, matrix: Matrix, c: float) -> int:
    """Factorise `M - c J` as last evaluated. Gives GOING, SINGULAR or NEEDS_MEMORY."""
    matrix.c, s.matrix = c, address_of(matrix)
    pitch = WIDTH.value or matrix.pitch
    run_pass(s, _assemble, WIDTH.value * WIDTH.value or matrix.count)
    if pitch:
        regular = dense.invert(matrix.values, matrix.size, pitch, matrix.pivots, matrix.unit)
    else:
        if matrix.epoch != s.epoch:
            matrix.reset(matrix.workspace, s.team)
            matrix.epoch = s.epoch
        outcome = matrix.factor(matrix.workspace, matrix.values)
        if outcome == linalg.NEEDS_MEMORY:
            return Status.NEEDS_MEMORY
        regular = outcome == linalg.OK
    s.factorizations += 1
    return Status.GOING if regular else Status.SINGULAR


@native(inline=True)
def solve(matrix: Matrix) -> None:
    """Set `matrix.x` from `matrix.b`."""
    pitch = WIDTH.value or matrix.pitch
    if pitch:
        dense.multiply(matrix.values, pitch, matrix.b, matrix.x)
    else:
        matrix.solve(matrix.workspace, matrix.b)


@native(inline=False)
def solve_transposed(s: Run, matrix: Matrix, b: Floats) -> None:
    """Set `matrix.x` from `b`, which has only the states' part of the right-hand side."""
    fill(matrix.b, 0.0, matrix.size)
    for i in range(s.n):
        matrix.b[i] = b[i]
    if matrix.pitch:
        dense.multiply_transposed(matrix.values, matrix.pitch, matrix.b, matrix.x)
    else:
        matrix.solve_transposed(matrix.workspace, matrix.b)


@native(inline=False)
def constrain(s: Run, matrix: Constraint, a: Floats, b: Floats, x: Floats) -> None:
    """Find the `x` for which `M x = b` and `J x + a` lies in the range of M."""
    fill(matrix.b, 0.0, matrix.size)
    for i in range(s.n):
        if matrix.a_row[i] >= 0:
            matrix.b[matrix.a_row[i]] = a[i]
        if matrix.b_row[i] >= 0:
            matrix.b[matrix.b_row[i]] = b[i]
    solve(matrix)
    for i in range(s.n):
        x[i] = matrix.x[i]


@native(inline=False)
def constrain_transposed(s: Run, matrix: Constraint, x: Floats, a: Floats, b: Floats) -> None:
    """Carry a cotangent of the result of `constrain` back to its `a` and `b`."""
    solve_transposed(s, matrix, x)
    for i in range(s.n):
        a[i] = matrix.x[matrix.a_row[i]] if matrix.a_row[i] >= 0 else 0.0
        b[i] = matrix.x[matrix.b_row[i]] if matrix.b_row[i] >= 0 else 0.0
