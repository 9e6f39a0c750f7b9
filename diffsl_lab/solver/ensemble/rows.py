"""Reading a member's history, and writing its outputs."""

import math

from diffsl_lab.native import Floats, fma, isnan, native
from diffsl_lab.solver.actions import ROUNDING
from diffsl_lab.solver.ensemble.job import MODEL
from diffsl_lab.solver.ensemble.member import Member, all_finite, apply_jvp, copy, hand_back, width
from diffsl_lab.solver.methods.method import DEPTH
from diffsl_lab.solver.stepping.history import newton_factor


@native(rolled=True)
def read_history(m: Member, t: float, x: Floats, v: Floats) -> None:
    for i in range(width()):
        x[i], v[i] = _horner(m, t - m.clock.t, m.history.rows[i:])


@native
def state_at(m: Member, t: float, i: int) -> float:
    value, _ = _horner(m, t - m.clock.t, m.history.rows[i:])
    return value


@native
def _horner(m: Member, elapsed: float, rows: Floats) -> tuple[float, float]:
    value, slope = rows[(DEPTH.value - 1) * width()], 0.0
    for j in reversed(range(DEPTH.value - 1)):
        offset = (elapsed + m.history.nodes[j]) * m.history.per_unit
        row, is_used = rows[j * width()], j < m.history.degree
        slope = fma(offset, slope, value) if is_used else 0.0
        value = fma(newton_factor(m.history, elapsed, j), value, row) if is_used else row
    return value, slope


@native
def emit(m: Member) -> None:
    """Write the rows up to `reached`."""
    job, direction, end = m.job, m.clock.direction, m.reached
    last = end + direction * ROUNDING * abs(end) if end == m.dosing.due else end
    while (m.next_time - last) * direction <= 0.0:
        x, t = Floats.zeros(width()), m.next_time
        read_at = m.reached if (t - m.reached) * direction > 0.0 else t
        read_history(m, read_at, x, Floats.zeros(width()))
        if not all_finite(x, MODEL.value.n):
            hand_back(m)
        _write_row(m, t, x)
        m.row += 1
        m.y_at, m.sens_at = m.y_at + job.results.per_time, m.sens_at + job.results.per_time
        m.next_time = job.times[m.row] if m.row < job.n_times else math.nan


@native(rolled=True)
def _write_row(m: Member, t: float, x: Floats) -> None:
    job, outputs, block = m.job, MODEL.value.outputs, Floats.zeros(MODEL.value.block)
    if outputs and MODEL.value.columns > 1:
        MODEL.value.out.linearize(m.frame, t, x, block)
    elif outputs:
        MODEL.value.out.value(m.frame, t, x, block)
    for i in range(outputs):
        if isnan(block[i]):
            hand_back(m)
    _write_block(m, job.results.y, m.y_at, block, x)
    for column in range(1, MODEL.value.columns):
        own = x[column * MODEL.value.n :]
        if outputs:
            apply_jvp(m, MODEL.value.out.jvp, column, own, block)
        sens = job.results.sens[(column - 1) * job.results.per_column :]
        _write_block(m, sens, m.sens_at, block, own)


@native(rolled=True)
def _write_block(m: Member, target: Floats, at: int, block: Floats, x: Floats) -> None:
    copy(block[MODEL.value.outputs :], x, MODEL.value.block - MODEL.value.outputs)
    for i in range(MODEL.value.block):
        target[i * m.job.results.per_output :][at] = block[i]
