"""The record of a solve that the adjoint runs backwards over.

The tape is a stack. An entry is its vectors, each one column long, followed by a header: its kind,
its length, its time, three numbers that the kind defines, and one offset for each row of history.
"""

from enum import IntEnum

from diffsl_lab.native import Floats, native
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import MASS
from diffsl_lab.solver.sizes import Sizes
from diffsl_lab.solver.stepping.history import newton_factor
from diffsl_lab.solver.stepping.vectors import copy

KIND, LENGTH, TIME, FIRST, SECOND, THIRD, OFFSETS = range(7)
_LEAST_RESERVE = 16


class Taped(IntEnum):
    INITIAL = 0
    LAUNCH = 1
    PICK = 2
    SAMPLE = 3
    CROSSING = 4
    RESET = 5
    CONTEXT = 6
    SEQUEL = 7
    ACTIONS = 8
    # The kinds from here on belong to the method.
    STEP = 100
    STAGE = 101
    INTERPOLANT = 102


@native(inline=True)
def header_length(sizes: Sizes) -> int:
    return OFFSETS + sizes.depth


@native(inline=True)
def holds(sizes: Sizes) -> int:
    """Return the length of `model.held`."""
    return sizes.switches + sizes.surfaces


@native(inline=True)
def _context_length(sizes: Sizes) -> int:
    return holds(sizes) + 2 * sizes.surfaces


@native(inline=True)
def reserve(sizes: Sizes) -> int:
    """Return how much may be pushed between two checks for room."""
    vectors = max(2 * sizes.stages + 2, _LEAST_RESERVE)
    return vectors * (sizes.stride + header_length(sizes)) + 4 * _context_length(sizes)


@native
def is_full(s: Run) -> bool:
    return s.tables.tape.count + reserve(s.sizes) > s.tables.tape.capacity


@native(inline=False)
def push_entry(s: Run, kind: int, t: float, length: int) -> tuple[Floats, Floats]:
    """Add an entry, and return its vectors and its header."""
    tape = s.tables.tape
    body = tape.data[tape.count :]
    header = body[length:]
    header[KIND], header[LENGTH], header[TIME] = kind, length, t
    tape.count += length + header_length(s.sizes)
    return body, header


@native
def record_initial(s: Run) -> None:
    push_entry(s, Taped.INITIAL, s.clock.t, 0)


@native
def record_launch(s: Run, probe: float) -> None:
    stride = s.sizes.stride
    body, header = push_entry(s, Taped.LAUNCH, s.clock.t, 3 * stride)
    header[FIRST] = probe
    copy(body, s.work.x, stride)
    copy(body[stride:], s.work.v, stride)
    if MASS.value:
        copy(body[2 * stride :], s.consistency.displacement, stride)


@native
def record_pick(s: Run, t: float) -> None:
    """Note that the state was read from the history at `t`."""
    _, header = push_entry(s, Taped.PICK, t, 0)
    header[FIRST] = s.history.degree
    for j in range(s.history.degree):
        header[OFFSETS + j] = newton_factor(s.history, t - s.clock.t, j)


@native
def record_sample(s: Run, t: float, x: Floats) -> None:
    body, header = push_entry(s, Taped.SAMPLE, t, s.sizes.stride)
    header[FIRST] = s.tables.output.count
    copy(body, x, s.sizes.stride)


@native
def record_crossing(s: Run, t: float, function: int, index: int, speed: float) -> None:
    stride = s.sizes.stride
    body, header = push_entry(s, Taped.CROSSING, t, 2 * stride)
    header[FIRST], header[SECOND], header[THIRD] = function, index, speed
    copy(body, s.work.x, stride)
    copy(body[stride:], s.work.v, stride)


@native
def record_sequel(s: Run) -> None:
    """Note a crossing whose time moves with that of the restart before it."""
    body, _ = push_entry(s, Taped.SEQUEL, s.clock.t, s.sizes.stride)
    copy(body, s.work.v, s.sizes.stride)


@native
def record_reset(s: Run) -> None:
    body, _ = push_entry(s, Taped.RESET, s.clock.t, s.sizes.stride)
    copy(body, s.work.x, s.sizes.stride)


@native
def record_context(s: Run) -> None:
    """Save the mode, the holds and the surfaces slid along, which are about to change."""
    sizes = s.sizes
    body, header = push_entry(s, Taped.CONTEXT, s.clock.t, _context_length(sizes))
    header[FIRST] = s.model.mode[0]
    copy(body, s.model.held, holds(sizes))
    copy(body[holds(sizes) :], s.sliding.group, sizes.surfaces)
    copy(body[holds(sizes) + sizes.surfaces :], s.sliding.across, sizes.surfaces)
