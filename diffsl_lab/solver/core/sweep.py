"""Solving for one row of inputs after another, without going back to Python between them."""

from __future__ import annotations

from collections.abc import Callable

from diffsl_lab.native import Address, Floats, Record, address_of, native
from diffsl_lab.solver.core.output import ROW_FIELDS, slack
from diffsl_lab.solver.core.state import Run, Status
from diffsl_lab.solver.core.vectors import copy


class Sweep(Record):
    run: Run
    advance: Callable[[Address], int]
    table: Floats
    y: Floats
    """[run, output, time]"""
    n_runs: int
    finished: int
    failed: bool
    """Set by Python to give up the run in progress."""


@native
def run_rows(address: Address) -> int:
    """Solve until every row is done, or a solve fails or needs Python."""
    sweep = Sweep.at(address)
    s = sweep.run
    n_params = s.model.n_params
    while sweep.finished < sweep.n_runs:
        if s.request.is_new:
            copy(s.params, sweep.table[sweep.finished * n_params :], n_params)
        status = Status.DONE if sweep.failed else sweep.advance(address_of(s))
        if status != Status.DONE:
            return status
        _keep_results(s, sweep.y[sweep.finished * s.block * s.request.n_times :])
        sweep.finished += 1
        sweep.failed, s.request.is_new = False, True
    return Status.DONE


@native
def _keep_results(s: Run, y: Floats) -> None:
    count = s.next_time
    if s.stopped and count < s.request.n_times:
        count += abs(s.times[count] - s.t) <= abs(slack(s, s.t))
    for time in range(count):
        row = s.output.data[time * s.output.width + ROW_FIELDS :]
        for output in range(s.block):
            y[output * s.request.n_times + time] = row[output]
