"""The memory of `surfaces`, `sliding`, `blending`, `crowds` and `pulses`."""

from typing import Annotated

from diffsl_lab.native import Embedded, Floats, Ints, Record
from diffsl_lab.solver.algebra.low_rank import Short, Square, SurfaceGeometry

ADRIFT = 10.0
"""How many tolerances from a surface a state may be, and still count as on it."""
_Each = Annotated[Floats, "surfaces"]
_Vector = Annotated[Floats, "stride * has_surfaces"]


class Throws(Record):
    """How the conditions on states have been thrown."""

    is_free: bool
    """Whether `F` reads the conditions themselves, in place of their holds."""
    rounds: int
    """Of choosing sides, in this restart."""
    culprit: int
    """The condition that was thrown last."""
    rate: float
    """Its rate before that, if it came back within the tolerance; else 0."""
    is_fresh: Annotated[Ints, "surfaces"]
    """Which were thrown in this restart, and so are still on their surface."""
    last: _Each
    """When each was last thrown."""
    quivers: Annotated[Ints, "surfaces"]
    """How often in a row each came back before it had gone further than the tolerance, and
    changed its own rate."""
    count: Annotated[Ints, "surfaces"]
    since: _Each
    """When the present run of throws that `count` counts began."""


class Crowd(Record):
    is_loose: bool
    """Whether the conditions that are `MANY` are neither held nor watched."""
    is_all: bool
    """Whether that leaves none to watch."""
    # Since the present run of throws began, or since they were let go.
    since: float
    steps: int
    rejected: int
    throws: int
    jump: float
    """The largest, in tolerances per unit of time."""


class Sliding(Record):
    """The surfaces that the solution slides along. Several conditions may describe each one."""

    count: int
    has_slid: bool
    is_on: Annotated[Ints, "1"]
    """Whether calls of `rhs` go through `blending.call_sliding`."""
    group: _Each
    """For each condition, 1 more than the index of the first on its surface, or 0."""
    across: _Each
    """The hold that it has on the other side."""
    # These follow from `group`.
    first: Annotated[Ints, "most_sliding"]
    following: Annotated[Ints, "surfaces"]
    """The next condition on the same surface, or -1."""
    needs_mass: bool
    """Whether the factors of the mass matrix may be those of another mode."""
    throws: Embedded[Throws]
    crowd: Embedded[Crowd]


class SlidingPoint(SurfaceGeometry):
    """All that was worked out at the last point."""

    t: float
    x: _Vector
    f: _Vector
    shares: Short
    """θ"""
    inverse: Square
    """Of A."""
    diagonal: Short
    """Of A."""
    out_jumps: Annotated[Floats, "most_sliding * outputs"]
    """As B, for `out`."""
    speeds: Short
    """The derivative of each condition by time alone."""
    other_turns: Annotated[Floats, "most_sliding * (params + 1)"]
    """Ġ for the inputs, and last for time."""
    # Scratch.
    a: _Vector
    b: _Vector
    c: _Vector
    d: _Vector
    given: Short
    found: Short
    seed: _Each
    first_out: Annotated[Floats, "outputs * has_surfaces"]
    out: Annotated[Floats, "outputs * has_surfaces"]
    others: Annotated[Floats, "(params + 1) * has_surfaces"]
    jacobian: Annotated[Floats, "jacobian_entries * has_surfaces"]


class Pulses(Record):
    landmark: float
    """A time within a pulse, at which a step must end; or NaN."""
    calm_until: float
    """Terms in time alone hide nothing before this."""
    foresight: float
    """Over how many steps they are bounded at once."""
    retreated_to: float
    retreats: int
    """How many times in a row the solve went back to that time."""
    suspicion: Annotated[Floats, "pulses"]
    """The width of each term's bounds, if they call for a closer look; else 0."""
