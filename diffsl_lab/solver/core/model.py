"""Calls of the model's functions and their derivatives."""

from collections.abc import Callable

from diffsl_lab.native import Address, Floats, function_at, native
from diffsl_lab.solver.core.state import CONSTANTS, Run, Shape
from diffsl_lab.solver.core.vectors import combine

# A function plus an operation is a position in `Model.entries`.
VALUE, JACOBIAN, LINEARIZE, JVP, VJP = range(0, 10, 2)
SETUP, INIT, RHS, MASS_TIMES, OUT, STOP, RESET, SWITCH = range(0, 80, 10)
ENTRY_WORDS = 80

Kernel = Callable[[Address, Floats, float, Floats, Floats], None]


@native(inline=True)
def call(s: Run, entry: int, t: float, x: Floats, y: Floats) -> None:
    model = s.model
    kernel = function_at(model.entries[entry], Kernel)
    kernel(Address(model.entries[entry + 1]), model.frame, t, x, y)


@native
def set_mode(s: Run, mode: float) -> None:
    s.model.mode[0] = mode
    call(s, SETUP, s.t, s.zeros, s.scratch)


@native(inline=True)
def read_jacobian(s: Run, t: float, x: Floats) -> None:
    call(s, RHS + JACOBIAN, t, x, s.jacobian[CONSTANTS:])


@native(inline=False)
def read_mass(s: Run, t: float) -> None:
    mass = s.mass
    call(s, MASS_TIMES + JACOBIAN, t, s.zeros, mass.values)
    if mass.shape == Shape.DIAGONAL:
        for entry in range(mass.count):
            mass.diagonal[mass.indices[entry]] = mass.values[entry]


@native(inline=True)
def push(s: Run, function: int, column: int, dt: float, dx: Floats, dy: Floats) -> None:
    """Apply a linearised function to `dt`, `dx` and the column's direction in the inputs."""
    if column != s.seeded:
        tangent = s.model.tangent
        for entry in range(s.seed_start[s.seeded], s.seed_start[s.seeded + 1]):
            tangent[s.seed_index[entry]] = 0.0
        for entry in range(s.seed_start[column], s.seed_start[column + 1]):
            tangent[s.seed_index[entry]] = s.seed_value[entry]
        s.seeded = column
    call(s, function + JVP, dt, dx, dy)


@native(inline=False)
def find_loads(s: Run, t: float, v: Floats) -> None:
    """Set `load` to how `M v` changes along each column's direction and shift."""
    call(s, MASS_TIMES + LINEARIZE, t, v, s.scratch)
    for column in range(1, s.columns):
        push(s, MASS_TIMES, column, s.shift[column], s.zeros, s.load[column * s.stride :])


@native(inline=True)
def is_loaded(s: Run) -> bool:
    return s.mass.has_params or s.mass.has_time


@native(inline=True)
def column_rate(s: Run, column: int, x: Floats, f: Floats) -> None:
    """Evaluate a sensitivity's right-hand side. Needs `find_loads`, then `rhs` linearised."""
    push(s, RHS, column, s.shift[column], x, f)
    if is_loaded(s):
        combine(f, f, -1.0, s.load[column * s.stride :], s.stride)


@native(inline=False)
def column_rates(s: Run, t: float, x: Floats, v: Floats, f: Floats) -> None:
    """Evaluate the right-hand side of every column, where the state has the derivative `v`."""
    if is_loaded(s):
        find_loads(s, t, v)
    call(s, RHS + LINEARIZE, t, x, f)
    s.rhs_calls += 1
    for column in range(1, s.columns):
        column_rate(s, column, x[column * s.stride :], f[column * s.stride :])
