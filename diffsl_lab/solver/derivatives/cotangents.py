"""The memory of a backward pass, and carrying a cotangent back through the model's functions."""

from typing import Annotated

from diffsl_lab.native import Embedded, Floats, Record, fma, native
from diffsl_lab.solver.algebra.mass import is_loaded, multiply_transposed
from diffsl_lab.solver.model import LINEARIZE, MASS_TIMES, OUT, RHS, VJP, call, call_kernel
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import MASS, SURFACES
from diffsl_lab.solver.stepping.vectors import combine

_Vector = Annotated[Floats, "stride"]


class FactorReuse(Record):
    """The memory of `derivatives.implicit`."""

    epoch: int
    """That in which the backward pass last factorised the Newton matrix."""
    defect: _Vector
    """What must be added to a right-hand side to make up for the factors' age."""
    sizes: _Vector
    fewest_rounds: int
    waste: int
    """The rounds beyond the fewest, since the factors were new."""
    rest: int
    """For how many more steps refinement is not tried."""
    next_rest: int


class Adjoint(Record):
    """The derivatives of the loss by things of the same names in the `Run`."""

    run: Run
    output: Floats
    """[time, output]"""
    params: Annotated[Floats, "params"]
    initial: _Vector
    """By the state that the solve began with, wherever that came from."""
    is_by_u0: bool
    """Whether anyone wants `initial`."""
    history: Annotated[Floats, "depth * stride"]
    stages: Annotated[Floats, "stages * stride"]
    x: _Vector
    v: _Vector
    shift: float
    last_shift: float
    rates: _Vector
    """By the rates of infusion, over all later times."""
    actions: Floats
    """By the time and the value of each action."""
    reuse: Embedded[FactorReuse]
    # These mean nothing once an entry of the tape has been undone.
    a: _Vector
    b: _Vector
    scratch: _Vector
    pulled: _Vector
    """What `pull` found for the function's `x`."""
    seed: Annotated[Floats, "longest_result"]


@native(inline=False)
def pull(bar: Adjoint, function: int, t: float, x: Floats, seed: Floats, factor: float) -> None:
    """Carry `seed` back through a function: into `pulled`, and times `factor` into the sums."""
    s = bar.run
    if s.model.is_infusing:
        is_blended = function == RHS or (function == OUT and s.model.out_reads_surfaces)
        if SURFACES.value and s.sliding.count and is_blended:
            _pull_kernel(bar, function, t, x, seed, 0.0)
            _pull_infusions(bar, t, s.sliding_point.c, factor)
        elif function == RHS:
            _pull_infusions(bar, t, seed, factor)
    _pull_kernel(bar, function, t, x, seed, factor)


@native(inline=False, rolled=True)
def _pull_infusions(bar: Adjoint, t: float, seed: Floats, factor: float) -> None:
    """Transpose the term `M r`."""
    s, mass = bar.run, bar.run.mass
    if not MASS.value:
        combine(bar.rates, bar.rates, factor, seed, s.sizes.stride)
        return
    if is_loaded(mass):
        _pull_kernel(bar, MASS_TIMES, t, s.agenda.rates, seed, factor)
    else:
        multiply_transposed(mass, s.sizes, seed, bar.pulled)
    combine(bar.rates, bar.rates, factor, bar.pulled, s.sizes.stride)


@native(inline=False)
def _pull_kernel(
    bar: Adjoint, function: int, t: float, x: Floats, seed: Floats, factor: float
) -> None:
    model = bar.run.model
    if SURFACES.value and bar.run.sliding.count:
        call(model, function + LINEARIZE, t, x, model.discard)
    else:
        call_kernel(model, function + LINEARIZE, t, x, model.discard)
    call(model, function + VJP, t, seed, bar.pulled)
    add_to_sums(bar, factor)


@native(inline=False)
def add_to_sums(bar: Adjoint, factor: float) -> None:
    """Add what the last reverse sweep found for the inputs and the time."""
    model = bar.run.model
    params, cotangent = bar.params, model.cotangent
    for i in range(bar.run.sizes.params):
        params[i] = fma(factor, cotangent[i], params[i])
    bar.shift = fma(factor, model.time_cotangent[0], bar.shift)


@native(inline=False)
def pull_rates(bar: Adjoint, t: float, x: Floats, v: Floats, seed: Floats, factor: float) -> None:
    """Transpose `column_rates`."""
    if MASS.value and is_loaded(bar.run.mass):
        pull(bar, MASS_TIMES, t, v, seed, -factor)
    pull(bar, RHS, t, x, seed, factor)
