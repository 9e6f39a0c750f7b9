"""Conditions in time: held within a step, and thrown at a breakpoint between two."""

from diffsl_lab.native import native
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.events.crossing import arrive
from diffsl_lab.solver.events.roots import restart, sample
from diffsl_lab.solver.events.watch import first_crossed, has_crossed
from diffsl_lab.solver.model import LINEARIZE, SWITCH, call
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import SENS, TAPE


@native
def arm(s: Run) -> None:
    """Start watching at the current time."""
    w = s.switches
    if w.count:
        sample(s, w, s.clock.t, w.value)
        restart(w, s.clock)


@native(inline=False)
def hold_switches(s: Run) -> None:
    """Bring every hold up to date, except those marked `crossed`: they await their own turn."""
    w = s.switches
    for _ in range(w.count):  # Each round settles the conditions one level of nesting further out.
        sample(s, w, s.clock.t, w.value)
        changed = False
        for i in range(w.count):
            if not w.crossed[i] and has_crossed(w, i, w.value[i]):
                w.sign[i], changed = -w.sign[i], True
        if not changed:
            return


@native
def follow_jump(s: Run) -> None:
    """Bring the holds up to date after a reset, a dose or a change."""
    w = s.switches
    if not (w.found and w.root == s.clock.t):
        for i in range(w.count):
            w.crossed[i] = 0
    hold_switches(s)


@native
def hold_before_start(s: Run) -> None:
    """Leave unthrown a switch that comes on exactly at the start, if inputs can delay it."""
    w = s.switches
    call(s.model, SWITCH + LINEARIZE, s.clock.t, s.work.x, w.value)
    push(s, SWITCH, 0, s.clock.direction, s.work.zeros, w.ahead)
    for column in range(1, s.sizes.columns):
        push(s, SWITCH, column, 0.0, s.work.zeros, w.trial)
        for i in range(w.count):
            if w.value[i] == 0.0 and w.ahead[i] > 0.0 and w.trial[i] != 0.0:
                w.sign[i], w.crossed[i] = -1.0, 1
    hold_switches(s)


@native(inline=False)
def cross_breakpoint(s: Run) -> None:
    """Move to the root of a switch, and throw it."""
    w = s.switches
    first = first_crossed(w)
    arrive(s, w, first)
    if TAPE.value:
        tape.record_context(s)
    # Switches that merely happen to coincide move apart as the inputs change.
    last = first + 1 if SENS.value and s.model.switches_move else w.count
    for i in range(first, last):
        if w.crossed[i]:
            w.sign[i], w.crossed[i] = -w.sign[i], 0
    hold_switches(s)
