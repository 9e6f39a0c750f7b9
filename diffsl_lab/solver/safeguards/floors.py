"""Which states `positivity` watches."""

import math
from typing import Annotated

from diffsl_lab.native import Floats, Record, native, sqrt
from diffsl_lab.solver.algebra.mass import Mass, inertia
from diffsl_lab.solver.sizes import Sizes

NOISE = 5.0
"""How far below zero a state may stray, in what one step's error control would allow it."""


class Floors(Record):
    level: Annotated[Floats, "stride"]
    """The value below which each state's sign is checked; -inf if it is free to be negative."""
    held: Annotated[Floats, "stride"]
    """The last state that was checked, with zeros for the entries that cannot be negative."""
    overshot: int
    """One of those that fell below its floor."""


@native(inline=False, rolled=True)
def set_floors(
    floors: Floors, mass: Mass, sizes: Sizes, x: Floats, atol: Floats, is_first: bool
) -> None:
    """Watch the differential states that start from zero or above."""
    level, depth = floors.level, -NOISE * sqrt(float(sizes.n))
    for i in range(sizes.n):
        is_watched = not is_first and -math.inf < level[i] <= x[i]
        if (x[i] >= 0.0 or is_watched) and inertia(mass, i) != 0.0:
            level[i] = depth * atol[i]
        else:
            level[i] = -math.inf
