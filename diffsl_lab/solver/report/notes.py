"""What a solve writes down for its host to put into words."""

import math
from typing import Annotated

from diffsl_lab.native import Floats, Ints, Record, native
from diffsl_lab.solver.settings import WATCH
from diffsl_lab.solver.sizes import Sizes

UNRESOLVED = 100.0
"""A `peak` below this means that the state was lost within its tolerance throughout."""


class Counts(Record):
    steps: int
    rejected: int
    rhs_calls: int
    jacobians: int
    factorizations: int
    restarts: int


class Notes(Record):
    """A time here is the first at which the thing happened, or NaN."""

    noteworthy: bool
    """Whether any of the rest is worth reading."""
    zero_at_start: Annotated[Ints, "stops"]
    carried_at: float
    """A reset that carried the entry `carried` of `stop` across zero."""
    carried: int
    blind_at: float
    """A restart that could not be differentiated."""
    nan_stop_at: float
    nan_out_at: float
    nan_out_mode: float
    nan_out_state: Annotated[Floats, "n"]
    lifted_at: float
    """A restart that put the state `lifted` back to zero."""
    lifted: int
    stiff_at: float
    peak: float
    """The largest squared length of the state, in tolerances."""


class Fault(Record):
    """What a failure wants reported."""

    values: Floats
    """The vector whose entries are to blame."""
    column: int
    """The column that was last found not to be finite."""


@native(rolled=True)
def reset_notes(notes: Notes, sizes: Sizes) -> None:
    notes.noteworthy, notes.peak = False, 0.0
    notes.blind_at = notes.nan_stop_at = notes.nan_out_at = math.nan
    notes.lifted_at = notes.carried_at = notes.stiff_at = math.nan
    for i in range(sizes.stops if WATCH.value else 0):
        notes.zero_at_start[i] = 0


@native(inline=True)
def fail(fault: Fault, status: int, values: Floats) -> int:
    fault.values = values
    return status
