"""A solve with no host, as C or a browser runs it. `Solver.standalone` gives the `Kit`.

Build `memory_bytes`, `init` and `driver.advance` with the kit's settings. Then:

    run = init(plan, entries, memory)    # `memory_bytes(plan)` zeroed bytes, aligned to 64
    ...fill in run.request, with `is_new` set and a `budget`...
    while (status := advance(run)) == PAUSED: renew the budget

The rows are in `run.tables`. For another solve, fill in the request again. What a host would serve
is here a failure: TABLE_FULL if a table is too short, NEEDS_RANK if the rank of the mass matrix may
have changed, and NEEDS_MODE_CHECK for an index that is out of range at some `N`. Factors that
outgrow their room count as a singular matrix, which shortens the step.
"""

from diffsl_lab.linalg.fixed import factors_bytes, place_factors
from diffsl_lab.native import Address, Ints, address_of, footprint, native
from diffsl_lab.solver.algebra.mass import adopt_rank
from diffsl_lab.solver.algebra.matrix import Matrix, MatrixRecipe, place_matrix
from diffsl_lab.solver.blueprint import lay_out, run_bytes
from diffsl_lab.solver.kit import SolvePlan
from diffsl_lab.solver.methods.method import METHOD
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import MASS, SPARSE


@native
def memory_bytes(plan: SolvePlan) -> int:
    size = run_bytes(plan.blueprint)
    if METHOD.value.is_implicit:
        size += _factors_bytes(plan.blueprint.newton)
    if MASS.value:
        size += _matrix_bytes(plan.rank.rates)
        if plan.rank.has_mover:
            size += _matrix_bytes(plan.rank.mover)
    return size


@native
def init(plan: SolvePlan, entries: Ints, memory: Address) -> Run:
    """Lay out a solve. `entries` is the table of the model's code, for `NativeModel`."""
    s = lay_out(plan.blueprint, memory)
    s.model.entries = entries
    s.stepper.start, s.stepper.step = METHOD.value.start, METHOD.value.step
    free = memory + run_bytes(plan.blueprint)
    if METHOD.value.is_implicit:
        _place_factors(s.algebra.newton, Address(free))
        free += _factors_bytes(plan.blueprint.newton)
    if MASS.value:
        rates = mover = _place_whole(plan.rank.rates, Address(free))
        if plan.rank.has_mover:
            mover = _place_whole(plan.rank.mover, Address(free + _matrix_bytes(plan.rank.rates)))
        adopt_rank(s.mass, plan.rank, rates, mover)
    return s


@native
def _factors_bytes(recipe: MatrixRecipe) -> int:
    return factors_bytes(address_of(recipe.scheme)) if SPARSE.value and not recipe.pitch else 0


@native
def _matrix_bytes(recipe: MatrixRecipe) -> int:
    return footprint(Matrix, recipe) + _factors_bytes(recipe)


@native
def _place_factors(matrix: Matrix, memory: Address) -> None:
    if SPARSE.value and not matrix.pitch:
        matrix.factors = place_factors(address_of(matrix.scheme), memory)


@native
def _place_whole(recipe: MatrixRecipe, memory: Address) -> Matrix:
    matrix = place_matrix(recipe, memory)
    _place_factors(matrix, Address(memory + footprint(Matrix, recipe)))
    return matrix
