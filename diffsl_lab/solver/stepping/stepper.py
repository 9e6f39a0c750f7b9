"""What the driver and a method know of each other."""

from collections.abc import Callable
from typing import Annotated

from diffsl_lab.native import Address, Floats, Record, native
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.clock import Clock, shorten


class MethodMemory(Record):
    """The base of each method's own record."""


class Stepper(Record):
    """A method's memory and code. `methods.method.Method` says what each function does."""

    own: MethodMemory
    is_implicit: bool
    start: Callable[[Address], float]
    step: Callable[[Address, float], int]
    record: Callable[[Address, float], None]
    transpose: Callable[[Address, Floats, Floats], int]


class Attempt(Record):
    """How the last attempt at a step went."""

    method: int
    """Which of the method's `members` made it, if it has any."""
    order: int
    setback: int
    """Why the last one to be rejected was."""
    failures: int
    """How many in a row were rejected."""
    error: Annotated[Floats, "width"]
    """The estimate of the local error, up to a factor."""


@native(inline=True)
def reject(attempt: Attempt, clock: Clock, setback: int, factor: float) -> int:
    attempt.setback = setback
    attempt.failures += 1
    shorten(clock, factor)
    return Status.REJECTED
