"""Calling the model's functions. `system.py` has the contract."""

from collections.abc import Callable
from typing import Annotated

from diffsl_lab.native import (
    Address,
    Embedded,
    Floats,
    Ints,
    Record,
    copy_record,
    function_at,
    native,
)
from diffsl_lab.solver.settings import SURFACES

# These follow `system.Operation` and `system.Function`. Each entry takes two words, so a function
# plus an operation, such as RHS + JACOBIAN, is a position in `NativeModel.entries`.
VALUE, JACOBIAN, LINEARIZE, JVP, VJP, BOUND, SERIES = range(0, 14, 2)
SETUP, INIT, RHS, MASS_TIMES, OUT, STOP, RESET, SWITCH, SURFACE, PULSE, UNTIMED = range(0, 154, 14)
ENTRY_WORDS = 154

Kernel = Callable[[Address, Floats, float, Floats, Floats], None]


class Traits(Record):
    """What is known of a model before any solve."""

    can_start: bool
    """Whether all its indices are in range when `N` is 0."""
    has_reset: bool
    reset_reads_mode: bool
    has_kinks: bool
    has_exponentials: bool
    has_cusps: bool
    is_forced: bool
    """Whether `F` reads the time."""
    stops_read_time: bool
    stops_move: bool
    out_reads_surfaces: bool
    pulses_read_states: bool
    switches_move: bool
    """Whether the times of switches depend on the inputs."""
    n_bends: int
    stop_flags: Ints
    switch_flags: Ints
    surface_flags: Ints
    valid_modes: Ints
    """1 for each `N` at which all indices are known to be in range."""


class FrameSlots(Record):
    """`system.Slots`, for native code."""

    team: int
    mode: int
    params: int
    held: int
    param_tangent: int
    param_cotangent: int
    time_cotangent: int


class StandIns(Record):
    """Functions that are called in place of the model's own, with `run`."""

    infused: Callable[[Address, int, float, Floats, Floats], None]
    """For `rhs` during an infusion: see `events/schedule.py`."""
    sliding: Callable[[Address, int, float, Floats, Floats], None]
    """For `rhs` and `out`, while the solution slides."""
    run: Address


class NativeModel(Traits):
    """The model's code, and views of the slots of its frame."""

    entries: Ints
    """The pair (code, data) of each function and operation."""
    frame: Annotated[Floats, "frame"]
    params: Floats
    mode: Floats
    held: Floats
    tangent: Floats
    cotangent: Floats
    time_cotangent: Floats
    discard: Annotated[Floats, "longest_result"]
    """Takes the result of a call that is made only for its effect on the frame."""
    is_infusing: bool
    is_sliding: Ints
    """Its one entry says so."""
    stand_ins: Embedded[StandIns]


@native
def set_up_model(model: NativeModel, traits: Traits, slots: FrameSlots) -> None:
    copy_record(model, traits)
    frame = model.frame
    model.params, model.mode = frame[slots.params :], frame[slots.mode :]
    model.held, model.tangent = frame[slots.held :], frame[slots.param_tangent :]
    model.cotangent = frame[slots.param_cotangent :]
    model.time_cotangent = frame[slots.time_cotangent :]


@native(inline=True)
def call(model: NativeModel, entry: int, t: float, x: Floats, y: Floats) -> None:
    is_rhs = RHS <= entry < RHS + BOUND
    if (
        SURFACES.value
        and (is_rhs or (OUT <= entry < STOP and model.out_reads_surfaces))
        and model.is_sliding[0]
    ):
        model.stand_ins.sliding(model.stand_ins.run, entry, t, x, y)
    elif (entry == RHS or RHS + LINEARIZE <= entry <= RHS + JVP) and model.is_infusing:
        model.stand_ins.infused(model.stand_ins.run, entry, t, x, y)
    else:
        call_kernel(model, entry, t, x, y)


@native(inline=True)
def call_kernel(model: NativeModel, entry: int, t: float, x: Floats, y: Floats) -> None:
    kernel = function_at(model.entries[entry], Kernel)
    kernel(Address(model.entries[entry + 1]), model.frame, t, x, y)


@native
def set_mode(model: NativeModel, t: float, mode: float) -> None:
    model.mode[0] = mode
    call(model, SETUP, t, model.params, model.discard)
