"""Evaluating J and M, and factorising the matrices that are made of them."""

from diffsl_lab import linalg
from diffsl_lab.linalg import dense
from diffsl_lab.native import Address, Floats, Record, address_of, fma, isfinite, native
from diffsl_lab.solver.algebra.mass import Shape
from diffsl_lab.solver.algebra.matrix import (
    CONSTANTS,
    Matrix,
    add_update,
    constrain,
    note_work,
    solve_for_states,
)
from diffsl_lab.solver.model import JACOBIAN, MASS_TIMES, RHS, call
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import MASS, STRIDE, SURFACES
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.passes import run_pass
from diffsl_lab.solver.stepping.vectors import copy, norm


@native(inline=True)
def evaluate_jacobian(s: Run, t: float, x: Floats) -> None:
    call(s.model, RHS + JACOBIAN, t, x, s.algebra.jacobian[CONSTANTS:])


@native(inline=False)
def evaluate_mass(s: Run, t: float) -> None:
    mass = s.mass
    call(s.model, MASS_TIMES + JACOBIAN, t, s.work.zeros, mass.values)
    if mass.shape == Shape.DIAGONAL:
        for entry in range(mass.count):
            mass.diagonal[mass.indices[entry]] = mass.values[entry]


@native(inline=False)
def check_rank(s: Run, t: float) -> int:
    """Evaluate the mass matrix, and ask for its rank unless the last analysis still holds."""
    mass = s.mass
    evaluate_mass(s, t)
    same = mass.is_analysed
    for entry in range(mass.count):
        value = mass.values[entry]
        if not isfinite(value):
            return Status.NONFINITE_MASS
        if same:
            analysed = mass.rank.values[entry]
            same = value == analysed or (mass.rank.by_pattern and value != 0.0 and analysed != 0.0)
    return Status.GOING if same else Status.NEEDS_RANK


@native(inline=True)
def forget_factors(s: Run) -> None:
    s.algebra.has_jacobian = s.algebra.has_factors = s.mass.is_factored = False
    s.sliding.needs_mass = True


class _Assembly(Record):
    matrix: Matrix
    mass: Floats
    jacobian: Floats


@native(inline=True)
def _assemble(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    job = _Assembly.at(arguments)
    matrix, mass, jacobian, c = job.matrix, job.mass, job.jacobian, job.matrix.c
    for entry in range(lo, hi):
        matrix.values[entry] = fma(
            -c, jacobian[matrix.jacobian_source[entry]], mass[matrix.mass_source[entry]]
        )


@native(inline=False)
def factorize(s: Run, matrix: Matrix, c: float) -> int:
    """Factorise `M - c J` as last evaluated. Gives GOING, SINGULAR or NEEDS_MEMORY."""
    note_work(matrix, 1)
    status = _factorize(s, matrix, c)
    note_work(matrix, 0)
    return status


@native(inline=True)
def _factorize(s: Run, matrix: Matrix, c: float) -> int:
    matrix.c, pitch = c, STRIDE.value or matrix.pitch
    job = _Assembly(matrix=matrix, mass=s.mass.sources, jacobian=s.algebra.jacobian)
    run_pass(s.passes, _assemble, address_of(job), STRIDE.value * STRIDE.value or matrix.count)
    if pitch:
        regular = dense.invert(matrix.values, matrix.size, pitch, matrix.pivots, matrix.unit)
    else:
        factors = matrix.factors
        if matrix.epoch != s.algebra.epoch:
            factors.reset(address_of(factors), s.passes.team)
            matrix.epoch = s.algebra.epoch
        outcome = factors.factor(address_of(factors), matrix.values)
        if outcome == linalg.NEEDS_MEMORY:
            s.algebra.wanting = address_of(matrix)
            return Status.NEEDS_MEMORY
        regular = outcome == linalg.OK
    s.counts.factorizations += 1
    if SURFACES.value:
        matrix.is_updated = False
        if regular and s.sliding.count and address_of(matrix) == address_of(s.algebra.newton):
            add_update(matrix, s.algebra.update, s.sliding.count, s.sizes.stride)
    return Status.GOING if regular else Status.SINGULAR


@native(inline=False)
def factor_constraints(s: Run, t: float, x: Floats) -> int:
    """Factorise `rates` and `mover` at a point."""
    mass = s.mass
    if mass.singular:
        evaluate_jacobian(s, t, x)
    before = s.counts.factorizations
    status = factorize(s, mass.rates, 1.0)
    if not status and address_of(mass.mover) != address_of(mass.rates):
        status = factorize(s, mass.mover, 1.0)
    if status == Status.NEEDS_MEMORY:
        s.counts.factorizations = before
    elif mass.singular:
        s.counts.jacobians += 1
    return status


@native(inline=False)
def measure_effect(s: Run, change: Floats, weights: Floats) -> tuple[float, float]:
    """Return how fast a change of F would move the state, in tolerances, and for about how long
    that holds. Stiff parts move less. `change` may be overwritten.
    """
    if s.stepper.is_implicit and s.algebra.has_factors:
        matrix = s.algebra.newton
        copy(matrix.b, change, s.sizes.stride)
        solve_for_states(matrix, s.sizes.stride)
        return norm(s.sizes, matrix.x, weights), abs(matrix.c)
    if MASS.value:
        constrain(s.mass.rates, s.work.zeros, change, change)
    return norm(s.sizes, change, weights), abs(s.clock.taken)
