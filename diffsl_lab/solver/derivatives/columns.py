"""The right-hand sides of the sensitivity equations."""

from diffsl_lab.native import Floats, native
from diffsl_lab.solver.algebra.mass import is_loaded
from diffsl_lab.solver.derivatives.directions import seed
from diffsl_lab.solver.model import JVP, LINEARIZE, MASS_TIMES, RHS, call
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.stepping.vectors import combine


@native(inline=True)
def push(s: Run, function: int, column: int, dt: float, dx: Floats, dy: Floats) -> None:
    """Apply a linearised function to `dt`, `dx` and the column's direction in the inputs."""
    seed(s.directions, s.model, column)
    call(s.model, function + JVP, dt, dx, dy)


@native(inline=False)
def find_loads(s: Run, t: float, v: Floats) -> None:
    """Set `load` to how `M v` changes along each column's direction and shift."""
    call(s.model, MASS_TIMES + LINEARIZE, t, v, s.model.discard)
    for column in range(1, s.sizes.columns):
        load = s.directions.load[column * s.sizes.stride :]
        push(s, MASS_TIMES, column, s.directions.shift[column], s.work.zeros, load)


@native(inline=True)
def column_rate(s: Run, column: int, x: Floats, f: Floats) -> None:
    """Evaluate a sensitivity's right-hand side. Needs `find_loads`, then `rhs` linearised."""
    push(s, RHS, column, s.directions.shift[column], x, f)
    if is_loaded(s.mass):
        combine(f, f, -1.0, s.directions.load[column * s.sizes.stride :], s.sizes.stride)


@native(inline=False)
def column_rates(s: Run, t: float, x: Floats, v: Floats, f: Floats) -> None:
    """Evaluate the right-hand side of every column, where the state has the derivative `v`."""
    if is_loaded(s.mass):
        find_loads(s, t, v)
    call(s.model, RHS + LINEARIZE, t, x, f)
    s.counts.rhs_calls += 1
    for column in range(1, s.sizes.columns):
        column_rate(s, column, x[column * s.sizes.stride :], f[column * s.sizes.stride :])
