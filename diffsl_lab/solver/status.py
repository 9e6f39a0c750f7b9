"""What native functions return, and the phases of a solve."""

from enum import IntEnum


class Status(IntEnum):
    GOING = 0
    REJECTED = 1
    DONE = 2
    # Requests to a host, after which the solve resumes. A function returns one before it has
    # changed anything that matters, and is called again. Unserved, all but PAUSED are failures.
    PAUSED = 3
    TABLE_FULL = 4
    TAPE_FULL = 5
    NEEDS_MEMORY = 6
    NEEDS_RANK = 7
    NEEDS_MODE_CHECK = 8
    # Only from a batch of solves.
    HAS_NOTES = 9
    NEEDS_ACTIONS = 10
    # From a method, in place of an attempt.
    WANTS_RESTART = 15
    # Failures.
    NONFINITE_STATE = 20
    NONFINITE_RATE = 21
    NONFINITE_RESET = 22
    MASS_OFFSET = 23
    NONFINITE_MASS = 24
    SINGULAR = 25
    INCONSISTENT = 26
    COLLAPSED = 27
    TOO_MANY_STEPS = 28
    TOO_TIGHT = 29
    PILE_UP = 30
    STIFF = 31
    NOT_EXPLICIT = 32
    BAD_MODE = 33
    NONFINITE_SENSITIVITY = 34
    BAD_ACTION = 35
    CASCADE = 40
    CHATTER = 41
    UNDECIDED = 42
    CROWDED = 43
    AMBIGUOUS = 44


DONE, PAUSED = int(Status.DONE), int(Status.PAUSED)
"""Plain numbers: looking a member up costs a noticeable part of the shortest solves."""


class Phase(IntEnum):
    EVALUATE_MASS = 0
    MAKE_CONSISTENT = 1
    LAUNCH = 2
    EMIT = 3
    STEP = 4
    CROSS = 5
    RESET = 6
    TAKE_SIDES = 7


class Start(IntEnum):
    """Why the integration starts or restarts."""

    FIRST = 0
    BEFORE_RESET = 1
    AFTER_RESET = 2
    BREAKPOINT = 3


class Setback(IntEnum):
    """Why an attempt at a step was rejected."""

    NONE = 0
    ERROR = 1
    DIVERGED = 2
    NONFINITE = 3
    SINGULAR = 4
    OVERSHOT = 5
