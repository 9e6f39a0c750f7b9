"""The gradient: the forward sensitivity algorithm transposed, entry by entry of the tape.

So it gives what forward sensitivities would on the same steps, through constraints and events
alike, and the backward pass has no steps of its own that could fail. Each method transposes its
own steps.
"""

from diffsl_lab.native import LANES, Address, Floats, address_of, isnan, native, splat
from diffsl_lab.solver.algebra.linear import check_rank, factor_constraints
from diffsl_lab.solver.algebra.mass import null_space_moves
from diffsl_lab.solver.algebra.matrix import constrain_transposed
from diffsl_lab.solver.derivatives.cotangents import Adjoint, pull, pull_rates
from diffsl_lab.solver.derivatives.tape import (
    FIRST,
    KIND,
    LENGTH,
    OFFSETS,
    SECOND,
    THIRD,
    TIME,
    Taped,
    header_length,
    holds,
)
from diffsl_lab.solver.events.sliding import regroup
from diffsl_lab.solver.model import INIT, MASS_TIMES, OUT, RESET, set_mode
from diffsl_lab.solver.request import STEP_COST
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import MASS, SURFACES
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.history import differences
from diffsl_lab.solver.stepping.vectors import combine, copy, dot


@native
def unwind(adjoint: Address) -> int:
    """Pop entries until the tape is empty. Each one factorises before it changes anything."""
    bar = Adjoint.at(adjoint)
    s = bar.run
    tape = s.tables.tape
    while tape.count:
        if s.request.budget <= 0:
            return Status.PAUSED
        s.request.budget -= STEP_COST
        end = tape.count - header_length(s.sizes)
        start = end - int(tape.data[end + LENGTH])
        status = _undo(s, bar, tape.data[end:], tape.data[start:])
        if status:
            return status
        tape.count = start
    return Status.DONE


@native
def _undo(s: Run, bar: Adjoint, header: Floats, body: Floats) -> int:
    kind, t = int(header[KIND]), header[TIME]
    if kind >= Taped.STEP:
        return s.stepper.transpose(address_of(bar), header, body)
    if kind == Taped.LAUNCH:
        return _undo_launch(s, bar, header, body)
    if kind == Taped.PICK:
        _undo_pick(s, bar, int(header[FIRST]), header[OFFSETS:])
    elif kind == Taped.SAMPLE:
        _undo_sample(s, bar, t, int(header[FIRST]), body)
    elif kind == Taped.CROSSING:
        _undo_crossing(s, bar, header, body)
    elif kind == Taped.SEQUEL:
        bar.last_shift = bar.shift + dot(body, bar.x, s.sizes.stride)
    elif kind == Taped.RESET:
        pull(bar, RESET, t, body, bar.x, 1.0)
        copy(bar.x, bar.pulled, s.sizes.stride)
    elif kind == Taped.ACTIONS:
        s.agenda.undo(address_of(bar), header, body)
    elif kind == Taped.CONTEXT:
        _restore_context(s, t, header[FIRST], body)
    else:
        _undo_initial(s, bar, t)
    return Status.GOING


@native
def _restore_context(s: Run, t: float, mode: float, body: Floats) -> None:
    sizes = s.sizes
    copy(s.model.held, body, holds(sizes))
    set_mode(s.model, t, mode)
    if SURFACES.value:
        copy(s.sliding.group, body[holds(sizes) :], sizes.surfaces)
        copy(s.sliding.across, body[holds(sizes) + sizes.surfaces :], sizes.surfaces)
        regroup(s)


@native
def _undo_initial(s: Run, bar: Adjoint, t: float) -> None:
    copy(bar.initial, bar.x, s.sizes.stride)
    for i in range(s.sizes.n):
        if s.request.has_u0 and not isnan(s.request.u0[i]):  # A given value depends on no input.
            bar.x[i] = 0.0
    pull(bar, INIT, t, s.work.zeros, bar.x, 1.0)


@native
def _undo_sample(s: Run, bar: Adjoint, t: float, row: int, x: Floats) -> None:
    n_out = s.sizes.outputs
    bar.shift = 0.0
    if n_out:
        pull(bar, OUT, t, x, bar.output[row * n_out :], 1.0)
        copy(bar.x, bar.pulled, s.sizes.stride)
    else:
        copy(bar.x, bar.output[row * s.sizes.n :], s.sizes.n)


@native
def _undo_pick(s: Run, bar: Adjoint, degree: int, offsets: Floats) -> None:
    for i in range(0, s.sizes.stride, LANES):
        rows, value = differences(bar.history, s.sizes.depth, i), bar.x.load(i)
        for j in range(degree + 1):
            rows.store(j * LANES, rows.load(j * LANES) + value)
            value *= offsets[j]
        bar.x.store(i, splat(0.0))


@native
def _undo_crossing(s: Run, bar: Adjoint, header: Floats, body: Floats) -> None:
    """Transpose the derivative of a root's time, and its shift of the state along du/dt."""
    index, stride = int(header[SECOND]), s.sizes.stride
    bar.seed[index] = -(bar.shift + dot(body[stride:], bar.x, stride)) / header[THIRD]
    pull(bar, int(header[FIRST]), header[TIME], body, bar.seed, 1.0)
    bar.seed[index] = 0.0
    combine(bar.x, bar.x, 1.0, bar.pulled, stride)


@native
def _undo_launch(s: Run, bar: Adjoint, header: Floats, x: Floats) -> int:
    t, stride = header[TIME], s.sizes.stride
    v = x[stride:]
    if MASS.value:
        status = check_rank(s, t) or factor_constraints(s, t, x)
        if status:
            return status
    for i in range(0, stride, LANES):
        rows = differences(bar.history, s.sizes.depth, i)
        bar.x.store(i, rows.load(0))
        bar.v.store(i, rows.load(LANES))
        rows.store(0, splat(0.0))
        rows.store(LANES, splat(0.0))
    if MASS.value:
        _undo_slopes(s, bar, t, header[FIRST], x)
    pull_rates(bar, t, x, v, bar.v, 1.0)
    combine(bar.x, bar.x, 1.0, bar.pulled, stride)
    bar.shift, bar.last_shift = bar.last_shift - dot(v, bar.x, stride), 0.0
    if MASS.value and s.mass.singular:
        constrain_transposed(s.mass.mover, bar.x, bar.a, bar.b)
        if null_space_moves(s.mass):
            pull(bar, MASS_TIMES, t, x[2 * stride :], bar.b, 1.0)
        pull_rates(bar, t, x, v, bar.a, 1.0)
        combine(bar.x, bar.x, 1.0, bar.pulled, stride)
    return Status.GOING


@native
def _undo_slopes(s: Run, bar: Adjoint, t: float, probe: float, x: Floats) -> None:
    """Turn `bar.v` from a derivative by the slopes into one by the right-hand side."""
    stride = s.sizes.stride
    v, probed = x[stride:], s.mass.singular and probe != 0.0
    if probed:
        constrain_transposed(s.mass.rates, bar.v, bar.scratch, bar.b)
        combine(bar.a, x, probe, v, stride)
        pull_rates(bar, t + probe, bar.a, v, bar.scratch, 1.0 / probe)
        combine(bar.x, bar.x, 1.0 / probe, bar.pulled, stride)
        combine(bar.v, bar.v, 1.0, bar.pulled, stride)
    constrain_transposed(s.mass.rates, bar.v, bar.a, bar.v)
    if probed:
        combine(bar.v, bar.v, -1.0 / probe, bar.scratch, stride)
