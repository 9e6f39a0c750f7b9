"""Moving the solve to a root, whose time may itself move with the inputs."""

import math

from diffsl_lab.native import isnan, native
from diffsl_lab.solver.derivatives import tape
from diffsl_lab.solver.derivatives.columns import push
from diffsl_lab.solver.events.watch import Watch, first_crossed
from diffsl_lab.solver.model import LINEARIZE, STOP, call
from diffsl_lab.solver.run import Run, read_history
from diffsl_lab.solver.settings import SENS, TAPE
from diffsl_lab.solver.sizes import columns_of
from diffsl_lab.solver.stepping.history import differentiate
from diffsl_lab.solver.stepping.vectors import combine, copy


@native(inline=False)
def arrive(s: Run, w: Watch, index: int) -> None:
    """Set the state to that at the root, and sensitivities to derivatives along the moving root."""
    t, work, stride = w.root, s.work, s.sizes.stride
    read_history(s, t, columns_of(s.sizes), work.x)
    if TAPE.value:
        tape.record_pick(s, t)
    if SENS.value and (w.function == STOP or s.model.switches_move):
        differentiate(s.history, t - s.clock.t, stride, work.v)
        _find_shifts(s, w, index)
        for column in range(1, s.sizes.columns):
            x = work.x[column * stride :]
            combine(x, x, s.directions.shift[column], work.v, stride)
    s.clock.t = t


@native
def _find_shifts(s: Run, w: Watch, index: int) -> None:
    t, x, directions = w.root, s.work.x, s.directions
    if w.function == STOP and t == s.clock.started:  # The restart itself carried it across zero.
        copy(directions.shift, directions.last_shift, s.sizes.columns)
        if TAPE.value:
            tape.record_sequel(s)
        return
    switches = s.switches
    if w.scale[index] == 0.0 and s.model.switches_move and switches.found and switches.root == t:
        w, index = switches, first_crossed(switches)  # It jumps because that is thrown.
    call(s.model, w.function + LINEARIZE, t, x, w.trial)
    push(s, w.function, 0, 1.0, s.work.v, w.trial)
    speed = w.trial[index]
    if w.scale[index] == 0.0 or not 0.0 < abs(speed) < math.inf:
        if isnan(s.notes.blind_at):
            s.notes.blind_at, s.notes.noteworthy = t, True
        return
    for column in range(1, s.sizes.columns):
        push(s, w.function, column, 0.0, x[column * s.sizes.stride :], w.trial)
        directions.shift[column] = -w.trial[index] / speed
    if TAPE.value:
        tape.record_crossing(s, t, w.function, index, speed)
