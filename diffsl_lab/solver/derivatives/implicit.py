"""The transpose of an implicit step's linear system, with old factors while they will do.

A step corrects a sensitivity by a d with `(M - c J) d = ...`, so its transpose solves
`(M - c J)' b = a`. A residual r that is left there changes the gradient by r·d, and d is the size
of the step's own error. So r need only be small beside a, in every entry, and one or two rounds of
iterative refinement get it there. The product that measures r also carries b back to the inputs.

That holds for the inputs, whose blend the steps were chosen for. A change of the initial state can
set off a fast transient that they pass over, with a large d, so its derivative takes exact solves.
"""

from diffsl_lab.native import LANES, Floats, fma, larger, native, splat, total
from diffsl_lab.solver.algebra.linear import evaluate_jacobian, evaluate_mass, factorize
from diffsl_lab.solver.algebra.mass import is_loaded, multiply_transposed
from diffsl_lab.solver.algebra.matrix import solve_transposed
from diffsl_lab.solver.derivatives.cotangents import Adjoint, add_to_sums, pull_rates
from diffsl_lab.solver.model import LINEARIZE, RHS, VJP, call_kernel
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import MASS, SURFACES
from diffsl_lab.solver.sizes import stride_of
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.vectors import combine, copy, fill

# The predictor of order 6 magnifies an error up to 127 times, so a larger residual could grow.
_MOST_RESIDUAL = 0.0075
_MOST_ROUNDS = 3
_MOST_CHANGE_OF_C = 0.3
_FADING = 0.5
"""An entry's size at the step before counts this much, for where it passes through zero."""
_TINY = 1e-300


@native(inline=True)
def pull_implicit(bar: Adjoint, t: float, c: float, x: Floats, v: Floats) -> int:
    """Solve for `bar.b` from `bar.a`, and carry `c b` back through the rates.

    Afterwards `bar.scratch` is `M' b`, and `bar.a` is what b solves for. Nothing else has changed
    if the status is not GOING.
    """
    s, reuse = bar.run, bar.reuse
    matrix = s.algebra.newton
    if MASS.value:
        evaluate_mass(s, t)
    is_close = abs(c - matrix.c) <= _MOST_CHANGE_OF_C * abs(matrix.c)
    is_due = reuse.epoch != s.algebra.epoch or reuse.waste > matrix.cost or reuse.rest > 0
    if is_close and not (is_due or bar.is_by_u0) and _is_plain(s) and _refine(bar, t, c, x):
        add_to_sums(bar, c)
        return Status.GOING
    reuse.epoch = 0
    evaluate_jacobian(s, t, x)
    status = factorize(s, matrix, c)
    if status:
        return status
    reuse.epoch, reuse.waste, reuse.fewest_rounds = s.algebra.epoch, 0, 0
    reuse.rest = max(reuse.rest - 1, 0)
    fill(reuse.defect, 0.0, stride_of(s.sizes))
    _solve(bar, bar.a)
    pull_rates(bar, t, x, v, bar.b, c)
    return Status.GOING


@native(inline=True)
def _is_plain(s: Run) -> bool:
    """Tell whether the rates are just the model's `F`."""
    is_sliding = SURFACES.value != 0 and s.sliding.count > 0
    return not (is_sliding or s.model.is_infusing or (MASS.value != 0 and is_loaded(s.mass)))


@native(inline=False)
def _solve(bar: Adjoint, given: Floats) -> None:
    s = bar.run
    solve_transposed(s.algebra.newton, given)
    copy(bar.b, s.algebra.newton.x, s.sizes.n)
    multiply_transposed(s.mass, s.sizes, bar.b, bar.scratch)


@native(inline=True)
def _refine(bar: Adjoint, t: float, c: float, x: Floats) -> bool:
    """Try to solve with the old factors. If that succeeds, the reverse sweep for b is done too."""
    s, reuse, stride = bar.run, bar.reuse, stride_of(bar.run.sizes)
    call_kernel(s.model, RHS + LINEARIZE, t, x, s.model.discard)
    for rounds in range(1, _MOST_ROUNDS + 1):
        combine(bar.b, bar.a, 1.0, reuse.defect, stride)
        _solve(bar, bar.b)
        call_kernel(s.model, RHS + VJP, t, bar.b, bar.pulled)
        squares = splat(0.0)
        for i in range(0, stride, LANES):
            a, by_mass = bar.a.load(i), bar.scratch.load(i)
            residual = fma(c, bar.pulled.load(i), a - by_mass)
            size = larger(abs(a) + abs(by_mass), reuse.sizes.load(i) * _FADING)
            reuse.defect.store(i, reuse.defect.load(i) + residual)
            reuse.sizes.store(i, size)
            residual /= size + _TINY
            squares = fma(residual, residual, squares)
        if total(squares) <= _MOST_RESIDUAL * _MOST_RESIDUAL:
            combine(bar.a, bar.scratch, -c, bar.pulled, stride)
            reuse.fewest_rounds = min(reuse.fewest_rounds or rounds, rounds)
            reuse.waste += rounds - reuse.fewest_rounds
            reuse.next_rest = 0
            return True
    if not reuse.fewest_rounds:  # Even the factors of the step before would not do.
        reuse.rest = reuse.next_rest = 2 * reuse.next_rest + 2
    return False
