"""The memory of a schedule: its actions, how far they have been done, and the infusions running."""

from collections.abc import Callable
from typing import Annotated

from diffsl_lab.native import Address, Floats, Ints, Record

KIND, TARGET, IS_LAST, OLD_VALUE, OLD_DIRECTION, TIME = range(6)
"""A row has these, then the time's derivative along each column, then the value and its own.

Actions whose times are the same, and move alike, make a group that is done at one restart.
"""
REFUSED = -1
"""The count of actions, when they make no sense with these inputs."""


class Agenda(Record):
    rows: Floats
    width: int
    count: int
    has_notes: bool
    # `schedule.py` is compiled only for a solve that has a schedule, and is called through these.
    begin: Callable[[Address], None]
    act: Callable[[Address], int]
    undo: Callable[[Address, Floats, Floats], None]

    done: int
    due: float
    """The time of the next action, or else the end of the solve."""
    running: Annotated[Ints, "n"]
    """How many infusions each state is getting."""
    infusions: int
    rates: Annotated[Floats, "width"]
    """What they add to du/dt, and its derivative along each column."""
    source: Annotated[Floats, "width * has_mass"]
    """Likewise what they add to F."""
    drift: Annotated[Floats, "stride * has_mass"]
    """The derivative of `source` by time."""
