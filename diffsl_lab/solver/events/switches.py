"""Conditions in time: held within a step, and thrown at a breakpoint between two."""

import math

from diffsl_lab.native import native
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.events.crossing import arrive
from diffsl_lab.solver.events.roots import restart, sample
from diffsl_lab.solver.events.watch import first_crossed, has_crossed, put, side_of
from diffsl_lab.solver.model import LINEARIZE, SWITCH, call
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import TAPE


@native
def arm(s: Run) -> None:
    """Start watching at the current time."""
    w = s.switches
    if w.count:
        sample(s, w, s.clock.t, w.value)
        # The first samples cannot be judged, so they lie close. Affine conditions need no judging.
        restart(w, s.clock.t, math.inf if w.longest == math.inf else 1e-4 * s.clock.h)


@native(inline=False, rolled=True)
def hold_switches(s: Run) -> None:
    """Bring every hold up to date, except those that are `due`."""
    w = s.switches
    for _ in range(w.count):  # Each round settles the conditions one level of nesting further out.
        sample(s, w, s.clock.t, w.value)
        changed = False
        for i in range(w.count):
            g = w.value[i]
            if not w.due[i] and (has_crossed(w, i, g) or w.side[i] == 0.0):
                changed |= w.side[i] != side_of(w, i, g)
                put(w, i, side_of(w, i, g))
        if not changed:
            return


@native(rolled=True)
def follow_jump(s: Run) -> None:
    """Follow a reset, a dose or a change. A switch about to be thrown keeps its own turn."""
    w = s.switches
    if w.found and w.root == s.clock.t:
        for i in range(w.count):
            w.due[i] = w.crossed[i]
    hold_switches(s)


@native(rolled=True)
def hold_before_start(s: Run) -> None:
    """Leave unthrown a switch that comes on exactly at the start, if inputs can delay it."""
    w = s.switches
    call(s.model, SWITCH + LINEARIZE, s.clock.t, s.work.x, w.value)
    push(s, SWITCH, 0, s.clock.direction, s.work.zeros, w.ahead)
    for column in range(1, s.sizes.columns):
        push(s, SWITCH, column, 0.0, s.work.zeros, w.trial)
        for i in range(w.count):
            if w.value[i] == w.low[i] and w.ahead[i] > 0.0 and w.trial[i] != 0.0 and not w.due[i]:
                put(w, i, w.side[i] - 1.0)
                w.due[i] = 1
    hold_switches(s)


@native(inline=False)
def cross_breakpoint(s: Run) -> None:
    """Move to the root of a switch, and throw it."""
    arrive(s, s.switches, first_crossed(s.switches))
    if TAPE.value:
        tape.record_context(s)
    hold_switches(s)
