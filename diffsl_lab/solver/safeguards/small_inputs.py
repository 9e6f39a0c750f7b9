"""Keeping a sensitivity under error control when its input just happens to be nearly zero.

Its `atol` is the state's over the size of the input, which suits a diffusivity of 1e-14, but not a
force of 1e-17 that rounding has left of zero. Only the solution tells them apart. So if a
sensitivity to a small input never outgrows its `atol`, the solve is done again, with an `atol` that
starts small and follows the sensitivity up.
"""

from diffsl_lab.native import native
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.safeguards import SMALL_INPUTS
from diffsl_lab.solver.stepping.tolerances import usual_rtol

SMALL = 0.01
_LEAST, _MOST = 1e-3, 0.1
"""What counts as outgrowing it, as shares of the size from which `rtol` counts for more."""
_TELLING = 1e6
"""A sensitivity this much larger than that size shows that its input is meant to be small."""


@native(inline=False, rolled=True)
def doubt_scales(s: Run) -> None:
    """Mark the columns of small inputs, or on the second try lower their `atol`."""
    tolerances, doubts, params = s.tolerances, s.tolerances.doubts, s.request.params
    doubts.is_second_try, doubts.asks_again, doubts.is_open = doubts.asks_again, False, False
    for column in range(1, s.sizes.columns):
        smallest = 1.0
        for entry in range(s.directions.start[column], s.directions.start[column + 1]):
            smallest = min(smallest, abs(params[s.directions.index[entry]]) or 1.0)
        is_small = SMALL_INPUTS.value != 0 and smallest < SMALL
        doubts.natural[column] = tolerances.atol_scale[column] if is_small else 0.0
        doubts.seen[column] = 0.0
        doubts.enough[column] = doubts.natural[column] * share_of_enough(smallest)
        doubts.is_open |= is_small
        if is_small and doubts.is_second_try:
            tolerances.atol_scale[column] *= smallest / SMALL


@native(inline=True)
def share_of_enough(size: float) -> float:
    return min(max(_TELLING * size, _LEAST), _MOST)


@native(inline=False, rolled=True)
def follow_scales(s: Run) -> None:
    """After a step, see how large the doubted columns have grown beside the state."""
    tolerances, doubts, x = s.tolerances, s.tolerances.doubts, s.work.x
    doubts.is_open, rtol = False, usual_rtol(tolerances)
    for column in range(1, s.sizes.columns):
        natural, seen = doubts.natural[column], doubts.seen[column]
        if natural == 0.0:
            continue
        own = x[column * s.sizes.stride :]
        for i in range(s.sizes.n):
            size = tolerances.atol[i] / rtol + (abs(x[i]) if doubts.is_second_try else 0.0)
            seen = max(seen, abs(own[i]) / size)
        if doubts.is_second_try:
            tolerances.atol_scale[column] = max(tolerances.atol_scale[column], min(seen, natural))
        elif seen > doubts.enough[column]:
            doubts.natural[column] = 0.0
        doubts.seen[column] = seen
        doubts.is_open |= doubts.natural[column] != 0.0


@native(inline=False, rolled=True)
def wants_second_try(s: Run) -> bool:
    doubts = s.tolerances.doubts
    if doubts.is_second_try:
        return False
    for column in range(1, s.sizes.columns):
        doubts.asks_again |= doubts.natural[column] != 0.0 and doubts.seen[column] != 0.0
    return doubts.asks_again
