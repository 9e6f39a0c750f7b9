"""Letting sensitivities across a kink of F.

There a sensitivity's rate jumps, and no step may be short enough to meet `atol`. So once steps are
near the shortest that can move `t`, it is held only to the tolerance of its state. At the very
shortest it is not held at all: what is left is the uncertainty of the kink's own time.
"""

from diffsl_lab.native import Floats, Lanes, Record, native, smaller
from diffsl_lab.solver.algebra.mass import Mass, Shape
from diffsl_lab.solver.safeguards import SENSITIVITY_JUMPS
from diffsl_lab.solver.settings import EPS
from diffsl_lab.solver.stepping.clock import Clock

_NEAR_SHORTEST, _SHORTEST = 1e3 * EPS, 32.0 * EPS


class SensitivityJumps(Record):
    is_near: bool
    """Whether steps are near the shortest."""
    is_there: bool
    """Whether they are the very shortest."""
    has_diagonal: bool
    mass_diagonal: Floats


@native
def set_up_jumps(jumps: SensitivityJumps, mass: Mass) -> None:
    jumps.has_diagonal, jumps.mass_diagonal = mass.shape == Shape.DIAGONAL, mass.diagonal


@native(inline=True)
def watch_for_jump(jumps: SensitivityJumps, clock: Clock) -> None:
    if SENSITIVITY_JUMPS.value:
        elapsed = abs(clock.t - clock.origin)
        jumps.is_near = clock.h <= _NEAR_SHORTEST * elapsed
        jumps.is_there = clock.h <= _SHORTEST * elapsed


@native(inline=True)
def relaxed_weight(jumps: SensitivityJumps, i: int, tolerance: Lanes) -> Lanes:
    """Return the weight of sensitivities near a jump.

    That of an algebraic state jumps itself. It has no memory, so its error goes uncounted.
    """
    if jumps.is_there:
        return 1e-30 / tolerance
    if jumps.has_diagonal:
        one_unless_algebraic = smaller(abs(jumps.mass_diagonal.load(i)) * 1e300, 1.0)
        return one_unless_algebraic / tolerance
    return 1.0 / tolerance
