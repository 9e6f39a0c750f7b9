"""The same input gives the same bits, however the solve is built, sliced or shared out."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.problems import scalable
from diffsl_lab import native
from diffsl_lab.runtime import compile_system
from diffsl_lab.solver import METHODS, Options, Solver
from diffsl_lab.solver.host import program, workspace
from diffsl_lab.solver.run import Run

BUSY = """
in_i { a = 0.9, b = 1.3 }
u_i { x = a, z = 0 } dudt_i { dx = 0, dz = 0 } M_i { b * dx, 0 }
F_i { heaviside(t - b) - z * x - 0.3, z * z * z + z - x }
stop { x - 0.5 } reset_i { x + b / 3, z }
"""
BUSY_ODE = BUSY.replace("b * dx, 0", "b * dx, dz").replace("z * z * z + z - x", "x - z")
PARAMS = np.array([0.9, 1.3])
TIMES = np.linspace(0, 2, 5)


def assert_same(got, expected):
    assert got.failure is None
    assert got.stats == expected.stats
    assert_array_equal(got.y, expected.y)
    assert_array_equal(got.sens, expected.sens)


def test_both_optimisation_levels_agree(monkeypatch):
    options = Options(rtol=1e-3, atol=1e-4, sensitivities=(1,))
    results = []
    for level in (0, 2):
        monkeypatch.setattr(program._Part, "is_optimised", lambda _, level=level: level == 2)
        results.append(Solver(compile_system(BUSY)).solve(TIMES, PARAMS, options))
    assert results[0].events
    assert_same(*results)


class Interpreted:
    """Stands in for a compiled function."""

    def __init__(self, function, settings):
        def raw(*arguments):
            with native.using(settings), np.errstate(all="ignore"):
                return function(*arguments)

        self.raw, self.address = raw, native.address_of(function)

    def __call__(self, *arguments):
        return self.raw(*arguments)


@pytest.mark.parametrize(
    ("method", "forced"),
    [("bdf", True), ("tsit5", False), ("rodas5p", False)]
    + [pytest.param(method, True, marks=pytest.mark.slow) for method in METHODS if method != "bdf"],
)
def test_cpython_stays_in_bounds_and_gives_the_same_bits(monkeypatch, method, forced):
    source = BUSY if method in ("bdf", "rodas5p") else BUSY_ODE
    if not forced:  # A model that reads the time takes fifty steps at the least.
        source = source.replace("heaviside(t - b)", "0")
    options = Options(rtol=1e-2, atol=1e-3, sensitivities=(1,), method=method)

    def work():
        solver = Solver(compile_system(source))
        gradient = solver.gradient(TIMES, lambda y: (y.sum(), np.ones_like(y)), PARAMS, options)
        plain = solver.solve(TIMES, PARAMS, options._replace(sensitivities=()))
        return solver.solve(TIMES, PARAMS, options), plain, gradient.grad

    def interpret(part, level):
        return [Interpreted(function, dict(part.settings)) for function in part.functions]

    compiled = work()
    monkeypatch.setattr(program._Part, "compile", interpret)
    interpreted = work()
    assert compiled[0].events
    assert_same(interpreted[0], compiled[0])
    assert_same(interpreted[1], compiled[1])
    assert_array_equal(interpreted[2], compiled[2])


def test_cpython_notices_a_position_past_an_array_of_the_block():
    solver = Solver(compile_system(BUSY))
    solver.solve(TIMES, PARAMS, Options())
    ((ws,),) = solver._pool.idle.values()
    with pytest.raises(IndexError):
        Run.at(ws.run.address).work.x[ws.run.sizes.width]


@pytest.mark.parametrize("source", [BUSY, scalable.foodweb(6)], ids=["dense", "sparse"])
def test_slices_and_earlier_solves_change_nothing(monkeypatch, source):
    params = PARAMS if source is BUSY else np.array([50.0, 1000.0])
    solver, options = Solver(compile_system(source)), Options(sensitivities=(0, 1))
    whole = solver.solve(2.0, params, options)
    solver.solve(1.0, 1.1 * params, options)
    monkeypatch.setattr(workspace, "_SLICE_SECONDS", 0.0)
    monkeypatch.setattr(workspace, "_FIRST_SLICE_WORK", 0)
    done = []
    sliced = Solver(compile_system(source)).solve(
        2.0, params, options._replace(progress=done.append)
    )
    assert_same(sliced, whole)
    assert_same(solver.solve(2.0, params, options), whole)
    assert len(done) > whole.stats.steps
    assert 0 <= min(done) < 0.5 < max(done) <= 1


def test_an_interruption_keeps_the_rows_so_far():
    def interrupt(done):
        raise KeyboardInterrupt

    solver = Solver(compile_system("u_i { x = 1, y = 0 } F_i { y, -x }"))
    times, options = np.linspace(0, 1e7, 10**5), Options(rtol=1e-9, max_steps=10**12)
    result = solver.solve(times, np.zeros(0), options._replace(progress=interrupt))
    assert result.interrupted
    assert 1 < len(result.t) < len(times)
    assert_allclose(result.y[0], np.cos(result.t), atol=1e-2)
    assert_allclose(solver.solve(times[:2], np.zeros(0), options).y, result.y[:, :2], atol=1e-6)


def test_python_threads_share_a_solver():
    solver, options = Solver(compile_system(BUSY)), Options(sensitivities=(0, 1))
    rows = [PARAMS * (1 + k / 100) for k in range(32)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda row: solver.solve(TIMES, row, options), rows))
    for row, result in zip(rows, results, strict=True):
        assert_same(result, solver.solve(TIMES, row, options))


@pytest.mark.parametrize("method", METHODS)
def test_the_number_of_threads_changes_nothing(method):
    source = "u_i { (0:33001): x = 1 } F_i { -x_i * x_i }"
    options = Options(method=method, u0=np.linspace(1, 2, 33001))
    one, three = (
        Solver(compile_system(source, threads)).solve(TIMES, np.zeros(0), options)
        for threads in (1, 3)
    )
    assert_same(one, three)
    assert_allclose(one.y, 1 / (1 / options.u0[:, None] + TIMES), rtol=1e-4)


def test_each_run_of_a_sweep_is_the_single_solve_and_a_failure_loses_no_other():
    solver = Solver(compile_system("in { k = 1 } u { x = 1 } F { k * x * x } stop { x - 0.3 }"))
    table = np.array([[-0.5], [0.8], [-2.0], [0.1]])
    runs = solver.sweep(TIMES, table, Options())
    assert runs.ok.tolist() == [True, False, True, True]
    assert list(runs.reasons) == [1]
    assert "blows up" in runs.reasons[1]
    for row, y, reached in zip(table, runs.y, (5, 3, 3, 5), strict=True):
        assert_array_equal(y[:, :reached], solver.solve(TIMES, row, Options()).y[:, :reached])
        assert np.isnan(y[:, reached:]).all()


def test_a_sweep_keeps_a_stop_that_falls_on_an_output_time():
    solver = Solver(compile_system("in { q = 1 } u { x = 0 } F { 1 } stop { x - q }"))
    assert_allclose(
        solver.sweep(TIMES, np.ones((1, 1)), Options()).y, [[[0, 0.5, 1, np.nan, np.nan]]]
    )


def test_a_cancelled_sweep_keeps_the_finished_runs():
    solver, table = Solver(compile_system(BUSY)), np.tile(PARAMS, (5000, 1))
    runs = solver.sweep(TIMES, table, Options(), cancelled=lambda: True)
    assert 0 < runs.finished < len(table)
    assert runs.ok.sum() == runs.finished
    assert np.isfinite(runs.y[: runs.finished]).all()
    assert np.isnan(runs.y[runs.finished :]).all()


def test_a_sweep_carries_sensitivities_initial_states_notes_and_events():
    source = "in_i { k = 1, a = 1 } u_i { x = a, y = 1 } F_i { -k * x, -y } stop { x - 0.5 }"
    solver = Solver(compile_system(source + "reset_i { 2 * x, y }"))
    table, options = np.array([[1.0, 1], [2, 1], [1, 3]]), Options(sensitivities=(1, 0))
    u0 = np.array([[np.nan, 2], [0.5, np.nan], [np.nan, np.nan]])
    runs = solver.sweep(TIMES, table, options, u0=u0)
    for run, row in enumerate(table):
        single = solver.solve(TIMES, row, options._replace(u0=u0[run]))
        assert_array_equal(runs.y[run], single.y)
        assert_array_equal(runs.sens[run], single.sens)
        assert runs.notes.get(run, ()) == single.notes
    assert list(runs.notes) == [1]
    assert runs.events.tolist() == [2, 0, 1]


DECAY = "in_i { k = 1, a = 1 } u_i { x = a * a, y = 1 } F_i { -k * x, x }"


def test_given_initial_values_may_have_sensitivities():
    options = Options(u0=np.array([2, np.nan]), sensitivities=(0, 1), u0_sens=np.full((2, 2), 3.0))
    result = Solver(compile_system(DECAY)).solve(TIMES, np.ones(2), options)
    assert_allclose(result.sens[:, 0], [3 - 2 * TIMES, 3 + 0 * TIMES] * np.exp(-TIMES), atol=1e-4)
    assert result.sens[:, 1, 0].tolist() == [0, 0]


@pytest.mark.parametrize(("given", "by_a"), [(np.nan, 4.0), (4.0, 0.0)])
def test_a_pullback_gives_gradients_by_inputs_and_initial_state_again_and_again(given, by_a):
    options = Options(rtol=1e-8, u0=np.array([given, np.nan]))
    forward = Solver(compile_system(DECAY)).pullback(np.ones(1), np.array([1.0, 2]), options)
    left = np.exp(-1)
    assert_allclose(forward.trajectory.y[:, 0], [4 * left, 5 - 4 * left], rtol=1e-6)
    of_x, of_y = (forward.pull(seed[:, None]) for seed in np.eye(2))
    assert_allclose([*of_x.params, *of_x.u0], np.array([-4, by_a, 1, 0]) * left, atol=1e-6)
    expected = [4 * (2 * left - 1), by_a * (1 - left), 1 - left, 1]
    assert_allclose([*of_y.params, *of_y.u0], expected, atol=1e-6)


def test_the_pullback_of_a_failed_solve_is_nan_with_the_reason():
    solver = Solver(compile_system("in { k = 1 } u { x = 1 } F { k * x * x }"))
    forward = solver.pullback(np.array([0.5, 2]), np.ones(1), Options())
    by = forward.pull(np.ones_like(forward.trajectory.y))
    assert np.isnan([*by.params, *by.u0]).all()
    assert "blows up" in by.failure.message
