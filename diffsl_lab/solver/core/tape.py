"""The record of a solve that the adjoint runs backwards over.

The tape is a stack. An entry is its vectors, each one column long, followed by a header of
`HEADER` numbers: its kind, its length, its time, and then what that kind needs.
"""

from enum import IntEnum

from diffsl_lab.native import Floats, native
from diffsl_lab.solver.core.bdf import state_slope
from diffsl_lab.solver.core.state import ROWS, STAGES, Run
from diffsl_lab.solver.core.tsit5 import NODES, stage_of
from diffsl_lab.solver.core.vectors import copy

KIND, LENGTH, TIME, FIRST, SECOND, THIRD, OFFSETS = range(7)
HEADER = OFFSETS + ROWS
_RESERVE = 2 * STAGES + 2
"""How many vectors and headers may be pushed between two checks for room."""


class Entry(IntEnum):
    INITIAL = 0
    LAUNCH = 1
    BDF_STEP = 2
    STAGE = 3
    INTERPOLANT = 4
    PICK = 5
    SAMPLE = 6
    CROSSING = 7
    RESET = 8
    CONTEXT = 9
    SEQUEL = 10


@native(inline=True)
def reserve(s: Run) -> int:
    return _RESERVE * (s.stride + HEADER) + s.switches.count


@native
def is_full(s: Run) -> bool:
    return s.tape.count + reserve(s) > s.tape.capacity


@native(inline=False)
def _push(s: Run, kind: int, t: float, length: int) -> tuple[Floats, Floats]:
    """Add an entry, and return its vectors and its header."""
    body = s.tape.data[s.tape.count :]
    header = body[length:]
    header[KIND], header[LENGTH], header[TIME] = kind, length, t
    s.tape.count += length + HEADER
    return body, header


@native
def record_initial(s: Run) -> None:
    _push(s, Entry.INITIAL, s.t, 0)


@native
def record_launch(s: Run, probe: float) -> None:
    body, header = _push(s, Entry.LAUNCH, s.t, 3 * s.stride)
    header[FIRST] = probe
    copy(body, s.x, s.stride)
    copy(body[s.stride :], s.v, s.stride)
    copy(body[2 * s.stride :], s.guess, s.stride)


@native
def record_step(s: Run, began: float) -> None:
    if s.explicit:
        _record_stages(s, began)
        return
    body, header = _push(s, Entry.BDF_STEP, s.t, 2 * s.stride)
    header[FIRST], header[SECOND] = s.c, s.taken_order
    copy(header[OFFSETS:], s.psi, ROWS)
    copy(body, s.x, s.stride)
    state_slope(s, body[s.stride :])


@native
def _record_stages(s: Run, began: float) -> None:
    for stage in range(1, STAGES):
        t = began + NODES[stage] * s.taken if NODES[stage] < 1.0 else s.t
        body, header = _push(s, Entry.STAGE, t, 2 * s.stride)
        header[FIRST], header[SECOND] = s.taken, stage
        copy(body, stage_of(s, s.stage_points, stage), s.stride)
        copy(body[s.stride :], stage_of(s, s.stages, stage), s.stride)
    _, header = _push(s, Entry.INTERPOLANT, s.t, 0)
    header[FIRST] = s.taken


@native
def record_pick(s: Run, t: float) -> None:
    """Note that the state was read from the history at `t`."""
    _, header = _push(s, Entry.PICK, t, 0)
    header[FIRST] = s.degree
    for j in range(s.degree):
        header[OFFSETS + j] = t - s.t + s.nodes[j]


@native
def record_sample(s: Run, t: float, x: Floats) -> None:
    body, header = _push(s, Entry.SAMPLE, t, s.stride)
    header[FIRST] = s.output.count
    copy(body, x, s.stride)


@native
def record_crossing(s: Run, t: float, function: int, index: int, speed: float) -> None:
    body, header = _push(s, Entry.CROSSING, t, 2 * s.stride)
    header[FIRST], header[SECOND], header[THIRD] = function, index, speed
    copy(body, s.x, s.stride)
    copy(body[s.stride :], s.v, s.stride)


@native
def record_sequel(s: Run) -> None:
    """Note a crossing whose time moves with that of the restart before it."""
    body, _ = _push(s, Entry.SEQUEL, s.t, s.stride)
    copy(body, s.v, s.stride)


@native
def record_reset(s: Run) -> None:
    body, _ = _push(s, Entry.RESET, s.t, s.stride)
    copy(body, s.x, s.stride)


@native
def record_context(s: Run) -> None:
    """Save the mode and the holds, which are about to change."""
    body, header = _push(s, Entry.CONTEXT, s.t, s.switches.count)
    header[FIRST] = s.model.mode[0]
    copy(body, s.model.held, s.switches.count)
