"""Functions whose roots are sought, and what is known of them so far."""

import math
from typing import Annotated

from diffsl_lab.native import Floats, Ints, Record, native
from diffsl_lab.solver.model import STOP

_Each = Annotated[Floats, "count"]


class Watch(Record):
    """Over the entries of `stop`, or the conditions of switches."""

    function: int
    count: int
    longest: float
    pace: float
    """Another limit on the gap between samples, from the gaps between roots so far."""
    last_root: _Each
    sign: _Each
    dead: _Each
    """How far from zero an entry without a sign must go to get one."""
    side: _Each
    """The sign that such an entry must get, if it has bounced off zero; else 0."""
    lost: bool
    """Whether one got the other sign: its bounce was too small to see."""
    # The latest sample, with its divided differences.
    t: float
    value: _Each
    slope: _Each
    curve: _Each
    known: int
    gap: float
    reach: float
    ahead: _Each
    trial: _Each
    # The root, once found.
    found: bool
    root: float
    before: float
    """The last time, a float or two earlier, at which nothing has crossed."""
    crossed: Annotated[Ints, "count"]
    scale: _Each
    """Each entry's size near the root; 0 if it jumped across."""


class Firings(Record):
    """When each entry of `stop` last fired, and how long after the time before."""

    time: Annotated[Floats, "stops"]
    gap: Annotated[Floats, "stops"]


@native(inline=False)
def reset_watch(w: Watch, longest: float) -> None:
    w.found, w.lost, w.pace, w.longest = False, False, math.inf, longest
    for i in range(w.count):
        w.sign[i], w.dead[i], w.crossed[i], w.last_root[i] = 1.0, 0.0, 0, math.inf


@native(rolled=True)
def reset_firings(firings: Firings, count: int) -> None:
    for i in range(count):
        firings.time[i] = firings.gap[i] = math.inf


@native(inline=True)
def has_crossed(w: Watch, i: int, g: float) -> bool:
    if w.function == STOP:
        return w.sign[i] != 0.0 and g * w.sign[i] <= 0.0
    return (g >= 0.0) != (w.sign[i] > 0.0)


@native(inline=False)
def mark_crossed(w: Watch, g: Floats) -> bool:
    found = False
    for i in range(w.count):
        w.crossed[i] = has_crossed(w, i, g[i])
        found = found or w.crossed[i] != 0
    return found


@native
def first_crossed(w: Watch) -> int:
    first = 0
    while not w.crossed[first]:
        first += 1
    return first
