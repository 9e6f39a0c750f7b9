"""All the memory of one solve. Each part is declared beside the code that owns it."""

from typing import Annotated

from diffsl_lab.native import Embed, Embedded, Floats, Record, native
from diffsl_lab.solver.algebra.mass import Consistency, Mass
from diffsl_lab.solver.algebra.matrix import Algebra
from diffsl_lab.solver.derivatives.directions import Directions
from diffsl_lab.solver.events.agenda import Agenda
from diffsl_lab.solver.events.contact import Pulses, Sliding, SlidingPoint
from diffsl_lab.solver.events.watch import Firings, IntervalBox, Watch
from diffsl_lab.solver.model import RHS, NativeModel, call
from diffsl_lab.solver.report.notes import Counts, Fault, Notes
from diffsl_lab.solver.report.tables import Cursor, Tables
from diffsl_lab.solver.request import Request
from diffsl_lab.solver.safeguards.floors import Floors
from diffsl_lab.solver.sizes import Sizes
from diffsl_lab.solver.stepping.clock import Clock
from diffsl_lab.solver.stepping.history import History, interpolate
from diffsl_lab.solver.stepping.passes import Passes
from diffsl_lab.solver.stepping.stepper import Attempt, Stepper
from diffsl_lab.solver.stepping.tolerances import Tolerances


class Course(Record):
    """Where the driver is."""

    phase: int
    start: int
    """Why the integration last started."""
    reached: float
    """How far the history is good: the end of the step, or a root within it."""
    at_limit: bool
    """Whether a switch, a surface or an action is due there."""
    stopped: bool
    """Whether a terminal event ended the solve."""
    is_pending: bool
    """Whether it ended on an event whose reset is still to come."""
    next_review: int
    """The count of steps at which to see whether it is worth going on."""
    reviewed_at: float


class Work(Record):
    """The vectors that the driver and the methods share."""

    x: Annotated[Floats, "width"]
    """The state and its sensitivities; during an attempt, a method may keep its iterate here."""
    f: Annotated[Floats, "width"]
    """Right-hand sides, as last evaluated."""
    v: Annotated[Floats, "width"]
    """The derivative of `x` by time, at a start or a root."""
    # Scratch: these mean nothing once the function that wrote them has returned.
    point: Annotated[Floats, "width"]
    change: Annotated[Floats, "width"]
    box: Embedded[IntervalBox]
    zeros: Annotated[Floats, "stride"]


class Run(Record):
    # A checkpoint is a copy of these members, with their arrays, and of the method's memory.
    course: Embedded[Course]
    clock: Embedded[Clock]
    history: Embedded[History]
    work: Embedded[Work]
    attempt: Embedded[Attempt]
    tolerances: Embedded[Tolerances]
    directions: Embedded[Directions]
    consistency: Embedded[Consistency]
    floors: Embedded[Floors]
    stops: Annotated[Watch, Embed(count="stops")]
    switches: Annotated[Watch, Embed(count="switches")]
    surfaces: Annotated[Watch, Embed(count="surfaces")]
    firings: Embedded[Firings]
    agenda: Embedded[Agenda]
    sliding: Embedded[Sliding]
    pulses: Embedded[Pulses]
    cursor: Embedded[Cursor]
    notes: Embedded[Notes]
    fault: Embedded[Fault]
    counts: Embedded[Counts]
    # From `model` on, they stay as they are throughout a solve, or can be worked out again.
    model: Embedded[NativeModel]
    sizes: Embedded[Sizes]
    request: Embedded[Request]
    mass: Embedded[Mass]
    algebra: Embedded[Algebra]
    stepper: Embedded[Stepper]
    passes: Embedded[Passes]
    tables: Embedded[Tables]
    sliding_point: Embedded[SlidingPoint]


@native(inline=True)
def evaluate_rhs(s: Run, t: float, x: Floats, f: Floats) -> None:
    call(s.model, RHS, t, x, f)
    s.counts.rhs_calls += 1


@native(inline=True)
def read_history(s: Run, t: float, columns: int, x: Floats) -> None:
    """Set the first `columns` of `x` to the solution at `t`."""
    interpolate(s.history, t - s.clock.t, columns * s.sizes.stride, x)
