"""The backward differentiation formulas of orders 1 to 6.

The predictor of order k is the polynomial through the last k + 1 points, wherever they lie, so a
change of step costs nothing. With `psi[j]` the distance from the new time back to point j, the
correction d is the product of `psi[0..k]` and the next divided difference, and so measures the
error (Brenan, Campbell & Petzold 1996, "Numerical Solution of Initial-Value Problems in
Differential-Algebraic Equations", chapter 5).

Sensitivities are corrected after the state, with its matrix (Feehery, Tolsma & Barton 1997,
"Efficient sensitivity analysis of large-scale differential-algebraic systems").
"""

from diffsl_lab.native import (
    LANES,
    Address,
    Embedded,
    Floats,
    Record,
    address_of,
    fma,
    native,
    splat,
    total,
)
from diffsl_lab.solver.algebra.linear import evaluate_mass
from diffsl_lab.solver.algebra.mass import is_loaded
from diffsl_lab.solver.derivatives.columns import find_loads
from diffsl_lab.solver.derivatives.cotangents import Adjoint
from diffsl_lab.solver.derivatives.implicit import pull_implicit
from diffsl_lab.solver.derivatives.tape import FIRST, OFFSETS, SECOND, TIME, Taped, push_entry
from diffsl_lab.solver.methods.corrector import (
    Corrector,
    age_corrector,
    correct,
    correct_fully,
    renew_matrix,
    start_corrector,
)
from diffsl_lab.solver.methods.method import DEPTH, Method
from diffsl_lab.solver.methods.order import (
    MAX_ORDER,
    POINTS,
    Formula,
    OrderControl,
    choose_order,
    growth_for,
    next_length,
    set_formula,
    set_order,
)
from diffsl_lab.solver.model import LINEARIZE, RHS, call
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.safeguards.curvature import curvature_rate
from diffsl_lab.solver.safeguards.full_newton import count_divergence, wants_full_newton
from diffsl_lab.solver.safeguards.positivity import overshoots
from diffsl_lab.solver.settings import SENS, STRIDE
from diffsl_lab.solver.sizes import columns_of, offset_of, stride_of
from diffsl_lab.solver.status import Setback, Start, Status
from diffsl_lab.solver.stepping.clock import aim, shorten, tick
from diffsl_lab.solver.stepping.history import differences, value_and_slope
from diffsl_lab.solver.stepping.passes import run_pass
from diffsl_lab.solver.stepping.stepper import MethodMemory
from diffsl_lab.solver.stepping.tolerances import weight
from diffsl_lab.solver.stepping.vectors import combine, copy, rough_exp2


class Bdf(MethodMemory):
    formula: Embedded[Formula]
    control: Embedded[OrderControl]
    corrector: Embedded[Corrector]


class _Column(Record):
    """The arguments of a pass."""

    run: Run
    bdf: Bdf
    column: int


@native(inline=True)
def _memory(s: Run) -> Bdf:
    return Bdf.at(address_of(s.stepper.own))


@native
def start(run: Address) -> float:
    s = Run.at(run)
    bdf = _memory(s)
    bdf.control = OrderControl(order=1, is_starting=True)
    start_corrector(bdf.corrector, s.sizes.n, s.course.start == Start.FIRST)
    return 1.0


@native
def step(run: Address, limit: float) -> int:
    s = Run.at(run)
    if not aim(s.clock, limit):
        return Status.COLLAPSED
    bdf = _memory(s)
    corrector, s.attempt.order = bdf.corrector, bdf.control.order
    corrector.c, constant = set_formula(bdf.formula, s.history, s.clock.taken, bdf.control.order)
    if not corrector.resume_at:
        _predict_columns(s, bdf)
    if s.mass.has_time:
        evaluate_mass(s, s.clock.t_new)
    status = renew_matrix(s, corrector)
    if status == Status.NEEDS_MEMORY:
        return status
    if status == Status.SINGULAR:
        return _reject(s, bdf, Setback.SINGULAR, 0.0)
    error = 0.0
    for column in range(columns_of(s.sizes)):
        if SENS.value and column == 1:
            _linearize(s, corrector)
        if wants_full_newton(corrector.full) and not column:
            setback, squares = correct_fully(s, corrector)
            if corrector.resume_at:
                return Status.NEEDS_MEMORY
        else:
            setback, squares = correct(s, corrector, column)
        error = max(squares * (constant * constant / s.sizes.n), error)
        if setback or not error <= 1.0:
            s.fault.column = column
            return _reject(s, bdf, setback or Setback.ERROR, error)
    if overshoots(s, s.work.x):
        return _reject(s, bdf, Setback.OVERSHOT, error)
    _accept(s, bdf, error)
    return Status.GOING


@native(inline=True)
def _predict_columns(s: Run, bdf: Bdf) -> None:
    job = _Column(run=s, bdf=bdf, column=0)
    state, _ = run_pass(s.passes, _predict, address_of(job), stride_of(s.sizes))
    s.notes.peak = max(s.notes.peak, state)
    if SENS.value:
        for column in range(1, s.sizes.columns):
            job.column = column
            run_pass(s.passes, _predict, address_of(job), stride_of(s.sizes))
        bdf.corrector.checked_column = 1 + s.counts.steps % (s.sizes.columns - 1)
    bdf.corrector.curvature = curvature_rate(state, s.sizes.n)


@native(inline=True)
def _predict(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    """Set a column's predictor, its slope times c, and its weights; sum its weighted squares."""
    job = _Column.at(arguments)
    order = job.bdf.control.order
    if order == MAX_ORDER:  # Most steps are of this order, and as a constant it unrolls loops.
        sums[0] = _predict_at(job, MAX_ORDER, lo, hi)
    elif order == MAX_ORDER - 1:
        sums[0] = _predict_at(job, MAX_ORDER - 1, lo, hi)
    else:
        sums[0] = _predict_at(job, order, lo, hi)


@native(inline=True)
def _psi_for_loop(formula: Formula, local: Floats) -> Floats:
    """Return `psi`; for a long loop, a copy that LLVM can see no store touches."""
    if STRIDE.value:
        return formula.psi
    for j in range(MAX_ORDER + 1):
        local[j] = formula.psi[j]
    return local


@native(inline=True)
def _predict_at(job: _Column, k: int, lo: int, hi: int) -> float:
    s, corrector, x = job.run, job.bdf.corrector, job.run.work.x
    at, squares = offset_of(s.sizes, job.column), splat(0.0)
    psi = _psi_for_loop(job.bdf.formula, Floats.zeros(POINTS))
    for i in range(lo, hi, LANES):
        rows = differences(s.history.rows, DEPTH.value, at + i)
        value, slope = value_and_slope(rows, k, psi)
        weights = weight(s.tolerances, job.column, i, rows.load(0), value, x)
        squares = fma(value * weights, value * weights, squares)
        s.tolerances.weights.store(at + i, weights)
        corrector.v.store(at + i, slope * corrector.c)
        x.store(at + i, value)
    return total(squares)


@native(inline=True)
def _linearize(s: Run, corrector: Corrector) -> None:
    """Make ready for the sensitivities, once the state is corrected."""
    if is_loaded(s.mass):
        _state_slope(s, corrector, s.work.point)
        find_loads(s, s.clock.t_new, s.work.point)
    call(s.model, RHS + LINEARIZE, s.clock.t_new, s.work.x, s.work.f)
    s.counts.rhs_calls += 1


@native
def _state_slope(s: Run, corrector: Corrector, slope: Floats) -> None:
    """Write the du/dt that the corrected state has."""
    combine(slope, corrector.v, 1.0, s.attempt.error, s.sizes.stride)
    combine(slope, s.work.zeros, 1.0 / corrector.c, slope, s.sizes.stride)


@native(inline=True)
def _extend(arguments: Address, lo: int, hi: int, sums: Floats) -> None:
    """Add the new point to the history, and size up the corrections of orders k - 1 and k + 1."""
    job = _Column.at(arguments)
    order = job.bdf.control.order
    if order == MAX_ORDER:
        _extend_at(job, MAX_ORDER, lo, hi, sums)
    elif order == MAX_ORDER - 1:
        _extend_at(job, MAX_ORDER - 1, lo, hi, sums)
    else:
        _extend_at(job, order, lo, hi, sums)


@native(inline=True, rolled=True)
def _extend_at(job: _Column, k: int, lo: int, hi: int, sums: Floats) -> None:
    s, product = job.run, job.bdf.formula.product
    at, psi = offset_of(s.sizes, job.column), _psi_for_loop(job.bdf.formula, Floats.zeros(POINTS))
    reciprocal, lower_product = 1.0 / product, product / psi[k]
    lower = higher = splat(0.0)
    for i in range(lo, hi, LANES):
        rows, d = differences(s.history.rows, DEPTH.value, at + i), s.attempt.error.load(at + i)
        weights = s.tolerances.weights.load(at + i)
        below = fma(rows.load(k * LANES), lower_product, d) * weights
        above = fma(rows.load((k + 1) * LANES), -product, d) * weights
        lower, higher = fma(below, below, lower), fma(above, above, higher)
        value = d * reciprocal
        rows.store((k + 1) * LANES, value)
        for j in reversed(range(k + 1)):
            value = fma(psi[j], value, rows.load(j * LANES))
            rows.store(j * LANES, value)
        s.work.x.store(at + i, value)
    sums[0], sums[1] = total(lower), total(higher)


@native(inline=True)
def _accept(s: Run, bdf: Bdf, error: float) -> None:
    control, n = bdf.control, s.sizes.n
    lower = higher = 0.0
    for column in range(columns_of(s.sizes)):
        job = _Column(run=s, bdf=bdf, column=column)
        below, above = run_pass(s.passes, _extend, address_of(job), stride_of(s.sizes))
        lower, higher = max(lower, below), max(higher, above)
    for j in range(1, POINTS):
        s.history.nodes[j] = bdf.formula.psi[j - 1]
    s.history.degree = control.order + 1
    tick(s.clock)
    control.steps_at_order += 1
    order, growth = choose_order(control, bdf.formula, lower / n, error, higher / n)
    set_order(control, order)
    s.clock.h = next_length(control, abs(s.clock.taken), growth, not s.attempt.failures)
    age_corrector(s, bdf.corrector)
    s.attempt.failures = 0


@native(inline=False)
def _reject(s: Run, bdf: Bdf, setback: int, error: float) -> int:
    """Choose the length and the order of the next attempt. With no better idea, take a quarter."""
    attempt, control, corrector = s.attempt, bdf.control, bdf.corrector
    attempt.setback, corrector.resume_at = setback, 0
    attempt.failures += 1
    factor = 0.25
    if setback == Setback.OVERSHOT:
        control.is_starting = False
    elif setback != Setback.ERROR:
        if setback == Setback.DIVERGED:
            count_divergence(corrector.full)
            if corrector.age > 0 or s.algebra.newton.c != corrector.c:
                factor = 1.0  # A fresh matrix may be all that is needed.
        s.algebra.has_jacobian = False
    elif s.history.degree == 1:  # The first step was a guess, and may be far too long.
        factor = rough_exp2(max(growth_for(1, error) - 0.5, -10.0))
    else:
        control.is_starting = False
        if attempt.failures < 3:
            factor = rough_exp2(max(1.25 * growth_for(control.order, error), -2.0))
    if attempt.failures > 1 and control.order > 1 and factor < 1.0:
        set_order(control, control.order - 1)
    shorten(s.clock, factor)
    return Status.REJECTED


@native
def record(run: Address, began: float) -> None:
    s = Run.at(run)
    bdf, stride = _memory(s), s.sizes.stride
    body, header = push_entry(s, Taped.STEP, s.clock.t, 2 * stride)
    header[FIRST], header[SECOND] = bdf.corrector.c, s.attempt.order
    copy(header[OFFSETS:], bdf.formula.psi, POINTS)
    copy(body, s.work.x, stride)
    _state_slope(s, bdf.corrector, body[stride:])


@native
def transpose(adjoint: Address, header: Floats, x: Floats) -> int:
    """Undo `_extend`, the corrector and `_predict`, in that order."""
    bar = Adjoint.at(adjoint)
    s = bar.run
    t, c, k, psi = header[TIME], header[FIRST], int(header[SECOND]), header[OFFSETS:]
    stride, product = stride_of(s.sizes), 1.0
    for j in range(k + 1):
        product *= psi[j]
    for i in range(0, stride, LANES):
        rows = differences(bar.history, DEPTH.value, i)
        above = rows.load(0)
        for j in range(k + 1):
            above = fma(psi[j], above, rows.load((j + 1) * LANES))
        bar.a.store(i, above / product)
    status = pull_implicit(bar, t, c, x, x[stride:])
    if status:
        return status
    for i in range(0, stride, LANES):
        # c J' b is M' b - a, which is free of the large terms of a stiff J.
        by_mass = bar.scratch.load(i)
        rows = differences(bar.history, DEPTH.value, i)
        value, slope = by_mass - bar.a.load(i), by_mass * -c
        above = rows.load(0)
        for j in range(k + 1):
            rows.store(j * LANES, above + value)
            above = fma(psi[j], above, rows.load((j + 1) * LANES))
            value, slope = fma(psi[j], value, slope), slope * psi[j]
        rows.store((k + 1) * LANES, splat(0.0))
    return Status.GOING


BDF = Method(
    "bdf",
    Bdf,
    start,
    step,
    record=record,
    transpose=transpose,
    degree=POINTS - 1,
    stages=0,
    is_implicit=True,
    bindings=((DEPTH, POINTS),),
)
