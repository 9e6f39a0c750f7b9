"""A Runge-Kutta step on the tape, and its transpose.

A step is an entry for each stage after the first, with its point and its slope, and then one for
the interpolant. Undoing that one gives each stage the cotangent of its slope. The stages then pass
theirs back through F, from the last to the first, and on to the earlier ones by the tableau.
"""

from diffsl_lab.native import LANES, Address, Floats, fma, native, splat
from diffsl_lab.solver.algebra.linear import evaluate_mass, factorize
from diffsl_lab.solver.algebra.matrix import constrain_transposed
from diffsl_lab.solver.derivatives.cotangents import Adjoint, pull_rates
from diffsl_lab.solver.derivatives.tape import FIRST, KIND, SECOND, TIME, Taped, push_entry
from diffsl_lab.solver.methods.method import DEPTH
from diffsl_lab.solver.methods.tableaux import CUBIC, TABLEAU, coupling
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.settings import MASS
from diffsl_lab.solver.status import Status
from diffsl_lab.solver.stepping.history import differences
from diffsl_lab.solver.stepping.vectors import copy


@native(inline=True)
def record_step(s: Run, began: float, points: Floats, slopes: Floats) -> None:
    h, stride = s.clock.taken, s.sizes.stride
    is_full = s.history.degree > CUBIC
    for stage in range(1, TABLEAU.value.stages if is_full else TABLEAU.value.last + 1):
        node = TABLEAU.value.nodes[stage]
        t = began + node * h if node < 1.0 else s.clock.t
        body, header = push_entry(s, Taped.STAGE, t, 2 * stride)
        header[FIRST], header[SECOND] = h, stage
        copy(body, points[stage * s.sizes.width :], stride)
        copy(body[stride:], slopes[stage * s.sizes.width :], stride)
    _, header = push_entry(s, Taped.INTERPOLANT, s.clock.t, 0)
    header[FIRST], header[SECOND] = h * s.history.per_unit, s.history.degree


@native
def transpose(adjoint: Address, header: Floats, body: Floats) -> int:
    bar = Adjoint.at(adjoint)
    if header[KIND] == Taped.STAGE:
        return _undo_stage(bar.run, bar, header, body)
    _undo_interpolant(bar, bar.run.sizes.stride, header[FIRST], int(header[SECOND]))
    return Status.GOING


@native
def _undo_interpolant(bar: Adjoint, stride: int, h: float, degree: int) -> None:
    """Transpose `erk._fit_interpolant`. The step `h` is in the history's unit of time."""
    last = TABLEAU.value.last
    for i in range(0, stride, LANES):
        rows = differences(bar.history, DEPTH.value, i)
        second, third = rows.load(2 * LANES) / h, rows.load(3 * LANES) / (h * h)
        mean = -second - 2.0 * third
        for stage in range(TABLEAU.value.stages):
            slope, power = splat(0.0), h * h
            for q in range(degree - CUBIC):
                power *= h
                share = TABLEAU.value.dense[q * TABLEAU.value.stages + stage]
                slope += rows.load((CUBIC + 1 + q) * LANES) / power * share
            if stage < last:
                slope += mean * coupling(last, stage)
            elif stage == last:
                slope += rows.load(LANES) + second + third
            bar.stages.store(stage * stride + i, slope if stage else slope + third)
        for j in range(1, TABLEAU.value.degree + 1):
            rows.store(j * LANES, splat(0.0))


@native
def _undo_stage(s: Run, bar: Adjoint, header: Floats, x: Floats) -> int:
    t, h, stage, stride = header[TIME], header[FIRST], int(header[SECOND]), s.sizes.stride
    seed = bar.stages[stage * stride :]
    if MASS.value:
        if s.mass.has_time or stage >= TABLEAU.value.last:
            evaluate_mass(s, t)
            status = factorize(s, s.mass.rates, 1.0)
            if status:
                return status
        constrain_transposed(s.mass.rates, seed, bar.a, seed)
    pull_rates(bar, t, x, x[stride:], seed, 1.0)
    for i in range(0, stride, LANES):
        rows, point = differences(bar.history, DEPTH.value, i), bar.pulled.load(i)
        rows.store(0, rows.load(0) + point)
        if stage == TABLEAU.value.last:
            point = rows.load(0)  # That stage's point is the new state.
        for earlier in range(stage):
            at, share = earlier * stride + i, coupling(stage, earlier)
            if earlier < TABLEAU.value.last < stage:  # Its point is taken as from the new state.
                share -= coupling(TABLEAU.value.last, earlier)
            if share != 0.0:
                bar.stages.store(at, fma(h * share, point, bar.stages.load(at)))
        if stage == 1:
            rows.store(LANES, bar.stages.load(i))
    return Status.GOING
