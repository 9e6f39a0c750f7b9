"""How large an error each entry may have."""

from typing import Annotated

from diffsl_lab.native import (
    Embedded,
    Floats,
    Lanes,
    Number,
    Record,
    fma,
    larger,
    native,
    smaller,
)
from diffsl_lab.solver.request import Request
from diffsl_lab.solver.safeguards.sensitivity_jumps import SensitivityJumps, relaxed_weight
from diffsl_lab.solver.settings import EPS, SENS, TAPE
from diffsl_lab.solver.sizes import Sizes, columns_of
from diffsl_lab.solver.stepping.vectors import rough_exp2, rough_log2

LEAST_ATOL = 1e-100
_MOST_TIGHTENING = 0.01
_LOOSEST = 3e-3
"""The `rtol` beyond which an error in a state would be many e-folds of a diode's current."""


class ScaleDoubts(Record):
    """The memory of `safeguards.small_inputs`."""

    natural: Annotated[Floats, "columns"]
    """The `atol_scale` that each column's input suggests; 0 once that is not in doubt."""
    seen: Annotated[Floats, "columns"]
    """The largest that the column itself has suggested."""
    enough: Annotated[Floats, "columns"]
    """How large that must be to end the doubt."""
    is_open: bool
    """Whether any is in doubt."""
    asks_again: bool
    is_second_try: bool


class Tolerances(Record):
    rtol: float
    atol: Annotated[Floats, "stride"]
    atol_scale: Annotated[Floats, "columns"]
    """What turns the state's `atol` into each column's."""
    weights: Annotated[Floats, "width"]
    """The reciprocal of each entry's tolerance, as last worked out."""
    jumps: Embedded[SensitivityJumps]
    doubts: Embedded[ScaleDoubts]


@native(inline=False, rolled=True)
def reset_tolerances(
    tolerances: Tolerances, request: Request, sizes: Sizes, has_exponentials: bool
) -> None:
    tolerances.rtol, atol = rtol_in_force(request, has_exponentials), tolerances.atol
    for i in range(sizes.n):
        atol[i] = max(request.atols[i] if request.has_atols else request.atol, LEAST_ATOL)
    for i in range(sizes.n, sizes.stride):
        atol[i] = 1.0
    for column in range(1, columns_of(sizes)):
        # The direction that goes with a tape is already scaled to the inputs' sizes.
        size = 1.0 if TAPE.value else abs(request.params[request.varied[column - 1]])
        tolerances.atol_scale[column] = 1.0 / (size or 1.0)


@native(inline=True)
def rtol_in_force(request: Request, has_exponentials: bool) -> float:
    return min(request.rtol, _LOOSEST) if has_exponentials else request.rtol


@native(inline=True)
def usual_rtol(tolerances: Tolerances) -> float:
    """Return `rtol`, within the range over which rules of thumb hold."""
    return min(max(tolerances.rtol, 1e-14), 1e-2)


@native(inline=True)
def weight(tolerances: Tolerances, column: int, i: int, a: Lanes, b: Lanes, x: Floats) -> Lanes:
    """Return the reciprocal of the tolerance of entries that go from `a` to `b`, near state `x`."""
    rtol, size, atol = tolerances.rtol, larger(abs(a), abs(b)), tolerances.atol.load(i)
    if SENS.value and column:
        scale = tolerances.atol_scale[column]
        of_state = abs(x.load(i)) * scale
        size, atol = sensitivity_size(size, of_state, rtol), atol * scale
        if tolerances.jumps.is_near:
            return relaxed_weight(tolerances.jumps, i, fma(rtol, larger(size, of_state), atol))
    return 1.0 / fma(rtol, size, atol)


@native(inline=True)
def sensitivity_size(size: Number, of_state: Number, rtol: float) -> Number:
    """Return the size by which `rtol` is multiplied for a sensitivity.

    One that dwarfs its state is mostly a shift in time, which later cancels and leaves its error
    behind. So the state's size counts in its place, down to `_MOST_TIGHTENING` of its own.
    """
    return smaller(size, larger(of_state, size * max(_MOST_TIGHTENING, 100.0 * EPS / rtol)))


@native(inline=True)
def first_stretch(tolerances: Tolerances) -> float:
    """Return how many times longer than one of order 1 the first step of a one-step method is."""
    return rough_exp2(-0.25 * rough_log2(usual_rtol(tolerances)))
