"""The gradient: the forward sensitivity algorithm transposed, entry by entry of the tape.

So it gives what forward sensitivities would on the same steps, through constraints and events
alike, and the backward pass has no steps of its own that could fail.
"""

from __future__ import annotations

from diffsl_lab.native import LANES, Address, Floats, Record, fma, isnan, native, splat
from diffsl_lab.solver.core import tsit5
from diffsl_lab.solver.core.consistent import factor_constraints, weigh
from diffsl_lab.solver.core.history import differences
from diffsl_lab.solver.core.launch import null_space_moves
from diffsl_lab.solver.core.linear import constrain_transposed, factorize, solve_transposed
from diffsl_lab.solver.core.model import (
    INIT,
    LINEARIZE,
    MASS_TIMES,
    OUT,
    RESET,
    RHS,
    VJP,
    call,
    is_loaded,
    read_jacobian,
    read_mass,
    set_mode,
)
from diffsl_lab.solver.core.state import MASS, ROWS, STAGES, STEP_COST, Run, Status
from diffsl_lab.solver.core.tape import (
    FIRST,
    HEADER,
    KIND,
    LENGTH,
    OFFSETS,
    SECOND,
    THIRD,
    TIME,
    Entry,
)
from diffsl_lab.solver.core.vectors import combine, copy, dot, fill


class Adjoint(Record):
    """The derivatives of the loss by things of the same names in the `Run`."""

    run: Run
    output: Floats
    """[time, output]"""
    params: Floats
    history: Floats
    stages: Floats
    x: Floats
    v: Floats
    shift: float
    last_shift: float
    # Scratch.
    a: Floats
    b: Floats
    c: Floats
    pulled: Floats
    seed: Floats


@native
def unwind(adjoint: Address) -> int:
    """Pop entries until the tape is empty. Each one factorises before it changes anything."""
    bar = Adjoint.at(adjoint)
    s = bar.run
    while s.tape.count:
        if s.request.budget <= 0:
            return Status.PAUSED
        s.request.budget -= STEP_COST
        header = s.tape.data[s.tape.count - HEADER :]
        start = s.tape.count - HEADER - int(header[LENGTH])
        status = _undo(s, bar, header, s.tape.data[start:])
        if status:
            return status
        s.tape.count = start
    return Status.DONE


@native
def _undo(s: Run, bar: Adjoint, header: Floats, body: Floats) -> int:
    kind, t = int(header[KIND]), header[TIME]
    if kind == Entry.BDF_STEP:
        return _undo_bdf_step(s, bar, header, body)
    if kind == Entry.STAGE:
        return _undo_stage(s, bar, header, body)
    if kind == Entry.LAUNCH:
        return _undo_launch(s, bar, header, body)
    if kind == Entry.INTERPOLANT:
        _undo_interpolant(s, bar, header[FIRST])
    elif kind == Entry.PICK:
        _undo_pick(s, bar, int(header[FIRST]), header[OFFSETS:])
    elif kind == Entry.SAMPLE:
        _undo_sample(s, bar, t, int(header[FIRST]), body)
    elif kind == Entry.CROSSING:
        _undo_crossing(s, bar, header, body)
    elif kind == Entry.SEQUEL:
        bar.last_shift = bar.shift + dot(body, bar.x, s.stride)
    elif kind == Entry.RESET:
        _pull(s, bar, RESET, t, body, bar.x, 1.0)
        copy(bar.x, bar.pulled, s.stride)
    elif kind == Entry.CONTEXT:
        copy(s.model.held, body, s.switches.count)
        set_mode(s, header[FIRST])
    else:
        for i in range(s.n if s.request.has_u0 else 0):
            bar.x[i] = bar.x[i] if isnan(s.u0[i]) else 0.0
        _pull(s, bar, INIT, t, s.zeros, bar.x, 1.0)
    return Status.GOING


@native(inline=False)
def _pull(
    s: Run, bar: Adjoint, function: int, t: float, x: Floats, seed: Floats, factor: float
) -> None:
    """Carry `seed` back through a function: into `pulled`, and times `factor` into the sums."""
    model = s.model
    call(s, function + LINEARIZE, t, x, s.scratch)
    call(s, function + VJP, t, seed, bar.pulled)
    params, cotangent = bar.params, model.cotangent
    for i in range(model.n_params):
        params[i] = fma(factor, cotangent[i], params[i])
    bar.shift = fma(factor, model.time_cotangent[0], bar.shift)


@native(inline=False)
def _pull_rates(
    s: Run, bar: Adjoint, t: float, x: Floats, v: Floats, seed: Floats, factor: float
) -> None:
    """Transpose `column_rates`."""
    if MASS.value and is_loaded(s):
        _pull(s, bar, MASS_TIMES, t, v, seed, -factor)
    _pull(s, bar, RHS, t, x, seed, factor)


@native
def _undo_sample(s: Run, bar: Adjoint, t: float, row: int, x: Floats) -> None:
    n_out = s.model.n_out
    bar.shift = 0.0
    if n_out:
        _pull(s, bar, OUT, t, x, bar.output[row * n_out :], 1.0)
        copy(bar.x, bar.pulled, s.stride)
    else:
        copy(bar.x, bar.output[row * s.n :], s.n)


@native
def _undo_pick(s: Run, bar: Adjoint, degree: int, offsets: Floats) -> None:
    for i in range(0, s.stride, LANES):
        rows, value = differences(bar.history, i), bar.x.load(i)
        for j in range(degree + 1):
            rows.store(j * LANES, rows.load(j * LANES) + value)
            value *= offsets[j]
        bar.x.store(i, splat(0.0))


@native
def _undo_crossing(s: Run, bar: Adjoint, header: Floats, body: Floats) -> None:
    index = int(header[SECOND])
    bar.seed[index] = -(bar.shift + dot(body[s.stride :], bar.x, s.stride)) / header[THIRD]
    _pull(s, bar, int(header[FIRST]), header[TIME], body, bar.seed, 1.0)
    bar.seed[index] = 0.0
    combine(bar.x, bar.x, 1.0, bar.pulled, s.stride)


@native
def _undo_bdf_step(s: Run, bar: Adjoint, header: Floats, x: Floats) -> int:
    t, c, k, psi = header[TIME], header[FIRST], int(header[SECOND]), header[OFFSETS:]
    if MASS.value:
        read_mass(s, t)
    read_jacobian(s, t, x)
    status = factorize(s, s.newton, c)
    if status:
        return status
    product = 1.0
    for j in range(k + 1):
        product *= psi[j]
    for i in range(0, s.stride, LANES):
        rows = differences(bar.history, i)
        for j in range(k + 1):
            above = (j + 1) * LANES
            rows.store(above, fma(psi[j], rows.load(j * LANES), rows.load(above)))
        bar.a.store(i, rows.load((k + 1) * LANES) / product)
        rows.store((k + 1) * LANES, splat(0.0))
    solve_transposed(s, s.newton, bar.a)
    copy(bar.b, s.newton.x, s.n)
    _pull_rates(s, bar, t, x, x[s.stride :], bar.b, c)
    _apply_mass_transposed(s, bar.b, bar.c)
    for i in range(0, s.stride, LANES):
        # c J' b is M' b - a, which is free of the large terms of a stiff J.
        rows = differences(bar.history, i)
        value, slope = bar.c.load(i) - bar.a.load(i), bar.c.load(i) * -c
        for j in range(k + 1):
            rows.store(j * LANES, rows.load(j * LANES) + value)
            value, slope = fma(psi[j], value, slope), slope * psi[j]
    return Status.GOING


@native
def _apply_mass_transposed(s: Run, x: Floats, y: Floats) -> None:
    if not MASS.value:
        copy(y, x, s.stride)
        return
    mass = s.mass
    fill(y, 0.0, s.stride)
    for i in range(s.n):
        for entry in range(mass.indptr[i], mass.indptr[i + 1]):
            y[mass.indices[entry]] += mass.values[entry] * x[i]


@native
def _undo_interpolant(s: Run, bar: Adjoint, h: float) -> None:
    for i in range(0, s.stride, LANES):
        rows = differences(bar.history, i)
        second, third = rows.load(2 * LANES) / h, rows.load(3 * LANES) / (h * h)
        fourth, mean = rows.load(4 * LANES) / (h * h * h), -second - 2.0 * third
        for stage in range(tsit5.LAST):
            slope = fourth * tsit5.QUARTIC[stage] + mean * tsit5.coefficient(tsit5.LAST, stage)
            bar.stages.store(stage * s.stride + i, slope if stage else slope + third)
        last = rows.load(LANES) + second + third + fourth * tsit5.QUARTIC[tsit5.LAST]
        bar.stages.store(tsit5.LAST * s.stride + i, last)
        for j in range(1, ROWS):
            rows.store(j * LANES, splat(0.0))


@native
def _undo_stage(s: Run, bar: Adjoint, header: Floats, x: Floats) -> int:
    t, h, stage = header[TIME], header[FIRST], int(header[SECOND])
    seed = bar.stages[stage * s.stride :]
    if MASS.value:
        if s.mass.has_time or stage == STAGES - 1:
            read_mass(s, t)
            status = factorize(s, s.mass.rates, 1.0)
            if status:
                return status
        constrain_transposed(s, s.mass.rates, seed, bar.a, seed)
    _pull_rates(s, bar, t, x, x[s.stride :], seed, 1.0)
    for i in range(0, s.stride, LANES):
        rows, point = differences(bar.history, i), bar.pulled.load(i)
        rows.store(0, rows.load(0) + point)
        if stage == tsit5.LAST:
            point = rows.load(0)  # That stage's point is the new state.
        for earlier in range(stage):
            at = earlier * s.stride + i
            share = h * tsit5.coefficient(stage, earlier)
            bar.stages.store(at, fma(share, point, bar.stages.load(at)))
        if stage == 1:
            rows.store(LANES, bar.stages.load(i))
    return Status.GOING


@native
def _undo_launch(s: Run, bar: Adjoint, header: Floats, x: Floats) -> int:
    t, v, size = header[TIME], x[s.stride :], s.stride
    if MASS.value:
        status = weigh(s, t) or factor_constraints(s, t, x)
        if status:
            return status
    for i in range(0, size, LANES):
        rows = differences(bar.history, i)
        bar.x.store(i, rows.load(0))
        bar.v.store(i, rows.load(LANES))
        rows.store(0, splat(0.0))
        rows.store(LANES, splat(0.0))
    if MASS.value:
        _undo_slopes(s, bar, t, header[FIRST], x)
    _pull_rates(s, bar, t, x, v, bar.v, 1.0)
    combine(bar.x, bar.x, 1.0, bar.pulled, size)
    bar.shift, bar.last_shift = bar.last_shift - dot(v, bar.x, size), 0.0
    if MASS.value and s.mass.singular:
        constrain_transposed(s, s.mass.mover, bar.x, bar.a, bar.b)
        if null_space_moves(s):
            _pull(s, bar, MASS_TIMES, t, x[2 * size :], bar.b, 1.0)
        _pull_rates(s, bar, t, x, v, bar.a, 1.0)
        combine(bar.x, bar.x, 1.0, bar.pulled, size)
    return Status.GOING


@native
def _undo_slopes(s: Run, bar: Adjoint, t: float, probe: float, x: Floats) -> None:
    """Turn `bar.v` from a derivative by the slopes into one by the right-hand side."""
    v, size = x[s.stride :], s.stride
    probed = s.mass.singular and probe != 0.0
    if probed:
        constrain_transposed(s, s.mass.rates, bar.v, bar.c, bar.b)
        combine(bar.a, x, probe, v, size)
        _pull_rates(s, bar, t + probe, bar.a, v, bar.c, 1.0 / probe)
        combine(bar.x, bar.x, 1.0 / probe, bar.pulled, size)
        combine(bar.v, bar.v, 1.0, bar.pulled, size)
    constrain_transposed(s, s.mass.rates, bar.v, bar.a, bar.v)
    if probed:
        combine(bar.v, bar.v, -1.0 / probe, bar.c, size)
