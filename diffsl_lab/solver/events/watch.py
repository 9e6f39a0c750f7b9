"""Functions whose roots are sought, and what is known of them so far.

Each entry has a *band* of values within which nothing happens, and a root is where it leaves that.
"""

import math
from typing import Annotated

from diffsl_lab.native import LANES, Embedded, Floats, Ints, Record, floor, isnan, native
from diffsl_lab.solver.model import STOP
from diffsl_lab.solver.settings import EPS
from diffsl_lab.solver.system import Flag

_Each = Annotated[Floats, "count"]
TINY = math.ulp(0.0)
_LARGEST_WHOLE = 2.0**51


class Watch(Record):
    """Over the entries of `stop`, the switches in time, or the surfaces."""

    function: int
    count: int
    flags: Ints
    longest: float
    pace: float
    """Another limit on the gap between samples, from the gaps between roots so far."""
    last_root: _Each
    side: _Each
    """Where each entry is. For `stop`, its sign, or 0 if it has none yet. For a condition, half
    way between two whole numbers: ±0.5 if only its sign counts. 0 leaves it free."""
    dead: _Each
    """How near the edge of its band an entry is taken to be on it, until it has once moved away."""
    low: _Each
    high: _Each
    # The latest sample, with its divided differences.
    t: float
    value: _Each
    slope: _Each
    curve: _Each
    known: int
    """How many samples, up to 3, those rest on."""
    gap: float
    """Since the sample before."""
    reach: float
    """The longest gap to the next."""
    ahead: _Each
    """The next sample, while it is judged; after a root, the one at that."""
    trial: _Each
    """Scratch."""
    is_bounded: bool
    """Whether any entry is curved, and so is also bounded between samples."""
    unbounded_probes: int
    """How many more samples go without that, after bounds have proved too wide to help."""
    # The root, once found.
    found: bool
    root: float
    before: float
    """The last time, a float or two earlier, at which nothing has crossed."""
    crossed: Annotated[Ints, "count"]
    due: Annotated[Ints, "count"]
    """Which have crossed, but await a restart of their own, as their time moves differently."""
    scale: _Each
    """Each entry's size near the root; 0 if it jumped across."""


class IntervalBox(Record):
    """The argument of a function's bounds, and room for two results."""

    given: Annotated[Floats, f"{LANES} + 5 * stride"]
    first: Annotated[Floats, "2 * longest_result"]
    second: Annotated[Floats, "2 * longest_result"]


class Timetable(Record):
    """The memory of `timetable`."""

    is_on: bool
    time: Annotated[Floats, "stops * has_timetable"]
    sign: Annotated[Floats, "stops * has_timetable"]
    order: Annotated[Ints, "stops * has_timetable"]
    """The `count` timed entries that may fire, by their `time`. Each is `sign * (t - time)`."""
    count: int
    first: int
    """The first of `order` that is still to come."""
    width: int
    """The most that fire together."""
    other: Annotated[Ints, "stops * has_timetable"]
    """The entries that are not timed."""
    others: int
    # For each place of the watch.
    entry: Annotated[Ints, "stops * has_timetable"]
    flags: Annotated[Ints, "stops * has_timetable"]


class Firings(Record):
    """When each entry of `stop` last fired, and how long after the time before."""

    time: Annotated[Floats, "stops"]
    gap: Annotated[Floats, "stops"]
    rebound: Annotated[Floats, "stops"]
    """The sign that an entry without one must get, if it has bounced off zero; else 0. For a
    comparison, -1 if it has."""
    residual: Annotated[Floats, "stops"]
    """How far from its root a comparison was just before its reset."""
    is_undone: Annotated[Ints, "stops"]
    """Whether a comparison was made false again by its own reset."""
    hasty: int
    """How many events of such comparisons have come in next to no time."""
    is_lost: bool
    """Whether one got the other sign: its bounce was too small to see."""
    is_put_off: bool
    """Whether an event waits to see if the surface at its root holds fast."""
    is_exact: bool
    """Whether any entry is a comparison, which fires at the very float where it becomes true."""
    cascade: int
    """How many events in a row were set off by the one before."""
    applied: int
    """How many resets the present event has had."""
    place: int
    """That in the watch of the entry whose turn it is."""
    timetable: Embedded[Timetable]


@native
def set_up_watch(w: Watch, function: int, count: int, flags: Ints) -> None:
    w.function, w.count, w.flags = function, count, flags
    w.is_bounded = has_flag(w, Flag.CURVED)


@native(rolled=True)
def has_flag(w: Watch, flag: int) -> bool:
    found = 0
    for i in range(w.count):
        found |= w.flags[i] & flag
    return found != 0


@native(inline=False, rolled=True)
def reset_watch(w: Watch, longest: float) -> None:
    w.found, w.pace, w.longest, w.unbounded_probes = False, math.inf, longest, 0
    for i in range(w.count):
        w.dead[i], w.crossed[i], w.due[i], w.last_root[i] = 0.0, 0, 0, math.inf
        put(w, i, 0.0)


@native(rolled=True)
def reset_firings(firings: Firings, count: int) -> None:
    firings.is_lost = firings.is_put_off = False
    firings.cascade = firings.hasty = 0
    for i in range(count):
        firings.time[i] = firings.gap[i] = math.inf
        firings.is_undone[i], firings.rebound[i] = 0, 0.0


@native
def put(w: Watch, i: int, side: float) -> None:
    """Put an entry on a side, and give it the band of that. Zero counts as above zero, except that
    a plain entry of `stop` fires on reaching it.
    """
    low, high, dead = -math.inf, math.inf, w.dead[i]
    if w.flags[i] & Flag.WHOLE and side != 0.0:
        low, high = side - 0.5, side + 0.5 - max(0.6 * EPS * abs(side + 0.5), TINY)
    elif side > 0.0:
        low = 0.0
    elif side < 0.0:
        high = -TINY
    if w.function == STOP and not w.flags[i] & Flag.DIRECTED:
        low, dead = low + TINY, 0.0
    w.side[i], w.low[i], w.high[i] = side, low - dead, high + dead


@native(inline=True)
def side_of(w: Watch, i: int, g: float) -> float:
    """Return the side that a condition is on when it has the value `g`."""
    if w.flags[i] & Flag.WHOLE:
        if isnan(g):
            return 0.5
        return floor(g) + 0.5 if abs(g) < _LARGEST_WHOLE else 0.0
    return 0.5 if g >= 0.0 else -0.5


@native(inline=True)
def has_crossed(w: Watch, i: int, g: float) -> bool:
    return g < w.low[i] or g > w.high[i]


@native(inline=True)
def nearest_edge(w: Watch, i: int, g: float) -> tuple[float, float]:
    """Return the edge of the band that is nearer to `g`, and +1 or -1 for the way in from there."""
    if g - w.low[i] < w.high[i] - g:
        return w.low[i], 1.0
    return w.high[i], -1.0


@native(inline=False)
def mark_crossed(w: Watch, g: Floats) -> bool:
    found = False
    for i in range(w.count):
        w.crossed[i] = has_crossed(w, i, g[i])
        found = found or w.crossed[i] != 0
    return found


@native(rolled=True)
def first_crossed(w: Watch) -> int:
    """Return the first entry that has crossed, or `count` if none has."""
    first = 0
    while first < w.count and not w.crossed[first]:
        first += 1
    return first
