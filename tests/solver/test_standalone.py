"""Solves from `init` to their end through native entry points alone, as C or a browser would."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks import problems
from benchmarks.problems import scalable
from diffsl_lab import native
from diffsl_lab.runtime import compile_system
from diffsl_lab.solver import Options, Solver, driver, standalone
from diffsl_lab.solver.host.program import entry_table
from diffsl_lab.solver.report.tables import ROW_FIELDS, rows_of
from diffsl_lab.solver.status import Status

BUSY = """
in_i { a = 0.9, b = 1.3 }
u_i { x = a, z = 0 } dudt_i { dx = 0, dz = 0 } M_i { b * dx, 0 }
F_i { heaviside(t - b) - z * x - 0.3, z * z * z + z - x }
stop { x - 0.5 } reset_i { x + b / 3, z }
"""
AMPLIFIER = problems.load("transistor_amplifier")
TIMES = np.linspace(0, 2, 5)


def run_alone(source, times, params, options, *, prepared_at=None, events=20):
    """Return the status and the rows. Python only passes addresses, and writes the request."""
    system = compile_system(source)
    at = params if prepared_at is None else prepared_at
    kit = Solver(system).standalone(at, options, rows=len(times) + 1, events=events)
    functions = [standalone.memory_bytes, standalone.init, driver.advance]
    memory_bytes, init, advance = native.build_all(functions, kit.settings, level=0)
    linked = system.link(kit.entries)
    entries, size = entry_table(linked, kit.entries), memory_bytes(kit.plan)
    block = native.MemoryBlock(size + 64)
    block.bytes[size:] = 0xFF
    run = init(kit.plan, entries, block.address)
    request = run.request
    request.t_end, request.rtol, request.atol = times[-1], options.rtol, options.atol
    request.max_step, request.max_steps = options.max_step, options.max_steps
    request.times, request.n_times, request.is_new = times, len(times), True
    request.params.numpy[: len(params)] = params
    request.varied.numpy[: len(options.sensitivities)] = options.sensitivities
    status = Status.PAUSED
    while status == Status.PAUSED:
        request.budget = 1000
        status = advance.raw(run.address)
    assert (block.bytes[size:] == 0xFF).all()
    return status, rows_of(run.tables.output).T.copy()


CASES = {
    "events, a switch and a constraint": (BUSY, TIMES, [0.9, 1.3], Options(sensitivities=(1, 0))),
    "explicit": (BUSY.replace("dx, 0", "dx, dz").replace("z * z * z + z - x", "x - z"),
                 TIMES, [0.9, 1.3], Options(method="tsit5")),
    "automatic": (BUSY, TIMES, [0.9, 1.3], Options(method="auto")),
    "dependent rows": (AMPLIFIER.source, AMPLIFIER.t_eval, [], Options()),
    "tridiagonal": (problems.load("heat1d(50)").source, TIMES, problems.load("heat1d(50)").params,
                    Options()),
    "copies": ("u_i { (0:20): x = 1, (20:40): y = 0 } F_i { -x_i * x_i, x_i - y_i }", TIMES, [],
               Options()),
    "sparse, with constraints": (scalable.foodweb(6), TIMES, [50.0, 1000.0], Options()),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_a_solve_with_no_host_gives_the_same_bits(name):
    source, times, params, options = CASES[name]
    params = np.array(params, float)
    hosted = Solver(compile_system(source)).solve(times, params, options)
    status, rows = run_alone(source, times, params, options)
    assert status == Status.DONE
    assert_array_equal(rows[ROW_FIELDS : ROW_FIELDS + len(hosted.y)], hosted.y)
    if options.sensitivities:
        assert_array_equal(rows[ROW_FIELDS + 2 :].reshape(hosted.sens.shape), hosted.sens)


def test_a_full_table_is_a_clean_failure():
    status, rows = run_alone(
        BUSY, TIMES, np.array([0.9, 1.3]), CASES[next(iter(CASES))][3], events=0
    )
    assert status == Status.TABLE_FULL
    assert np.isfinite(rows).all()


def test_the_mass_matrix_may_change_its_values_but_not_its_rank():
    source = BUSY.replace("b * dx, 0", "b * dx + a * dz, 0")
    options, usual = Options(sensitivities=(1, 0)), np.array([0.9, 1.3])
    hosted = Solver(compile_system(source)).solve(TIMES, 1.1 * usual, options)
    status, rows = run_alone(source, TIMES, 1.1 * usual, options, prepared_at=usual)
    assert status == Status.DONE
    assert_array_equal(rows[ROW_FIELDS : ROW_FIELDS + 2], hosted.y)
    assert run_alone(source, TIMES, 0 * usual, options, prepared_at=usual)[0] == Status.NEEDS_RANK
