"""Sweeps: on threads, processes and a Dask cluster."""

import asyncio
import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffsl_lab as dl
from benchmarks import problems
from diffsl_lab import progress
from diffsl_lab.study import executors, sweep

TIMES = np.linspace(0, 3, 7)
# x = 1 / (1 - k t) blows up if k > 0, and otherwise falls towards `floor`.
FATES = "in_i { k = -1, floor = 0 } u_i { x = 1, y = k } F_i { k * x * x, 0 } stop { x - floor }"


@pytest.fixture(scope="module")
def predators():
    return dl.compile(problems.load("lotka_volterra").source)


@pytest.fixture(scope="module")
def fates():
    return dl.compile(FATES)


def around(runs):
    return [1.5, 1, 3, 1] * np.random.default_rng(1).lognormal(0, 0.2, (runs, 4))


@pytest.mark.parametrize("options", [{}, {"method": "tsit5", "t0": -1, "u0": [2, 1], "rtol": 1e-4}])
def test_each_run_has_the_bits_of_its_single_solve(predators, options):
    runs = predators.sweep(TIMES, table := around(203), **options)
    assert runs.ok.all() and not runs.reasons
    assert_array_equal(runs.y, [predators.solve(TIMES, row, **options).y for row in table])
    assert_array_equal(runs["predator"], runs.y[:, 1])


@pytest.mark.parametrize(
    "table",
    [
        {"gamma": [2, 4], "alpha": np.float32([1, 2])},
        {"gamma": [2, 4], "alpha": [1, 2], "beta": 0.5},
        pd.DataFrame({"alpha": [1, 2], " gamma": [2, 4]}, index=[7, 3]),
        [{"alpha": 1, "gamma": 2}, {"alpha": 2, "gamma": 4}],
        np.array([(1, 2), (2, 4)], [("alpha", int), ("gamma", float)]),
    ],
)
def test_named_columns_lie_over_params(predators, table):
    runs = predators.sweep(3, table, {"beta": 0.5, "gamma": 9})
    assert_array_equal(runs.table, [[1, 0.5, 2, 1], [2, 0.5, 4, 1]])
    assert (runs.t[0], runs.t[-1], runs.y.shape) == (0, 3, (2, 2, 101))


def test_a_vector_input_takes_rows_or_numbers():
    model = dl.compile("in_i { (0:2): c = 1 } u_i { c_i } F_i { -u_i }")
    assert_array_equal(model.sweep([0], {"c": [[1, 2], [3, 4]]}).y[..., 0], [[1, 2], [3, 4]])
    assert_array_equal(model.sweep([0], {"c": [5, 6, 7]}).y[:, 1, 0], [5, 6, 7])
    assert model.sweep([0], {"c": []}).y.shape == (0, 2, 1)


@pytest.mark.parametrize("options", [{}, {"sensitivities": ["k"]}, {"u0": {"x": 1}}])
def test_a_failure_is_marked_and_an_early_stop_padded(fates, options):
    runs = fates.sweep(TIMES, {"k": [-1, 0.8, -1, -2], "floor": [0, 0, 0.45, 0]}, **options)
    assert runs.ok.tolist() == [True, False, True, True]
    assert list(runs.reasons) == [1] and "t = 1.2" in runs.reasons[1]
    exact = 1 / (1 - np.outer([-1, 0.8, -1, -2], TIMES))
    exact[1:3, 3:] = np.nan
    assert_allclose(runs["x"], exact, rtol=1e-3)
    assert_array_equal(runs["y"][:, 0], [-1, 0.8, -1, -2])
    if runs.sens is not None:
        assert_allclose(runs.sens[:, 0, 0], TIMES * exact**2, rtol=1e-3)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.ones((5, 3)), r"shape \(5, 3\).*each of the 2 inputs"),
        ({"flor": [1]}, "did you mean 'floor'"),
        ({"k": [1, 2], "floor": [1]}, "'k' has 2, 'floor' has 1"),
        ({"k": [1, np.nan]}, "NaN for the input 'k' in run 1"),
        ({"k": [1, "two"]}, "'k' has 'two' in row 1"),
        ({"k": [1], "in[0]": [2]}, "repeats an input"),
        ({"k": [[1, 2]]}, r"shape \(1, 2\)"),
        ({}, "it has none"),
    ],
)
def test_a_bad_table_is_refused_by_name(fates, table, message):
    with pytest.raises(ValueError, match=message):
        fates.sweep(1, table)


def test_dataframe_and_pickle(fates):
    runs = pickle.loads(pickle.dumps(fates.sweep(TIMES, {"k": [-1, -2]})))
    table = runs.to_dataframe()
    assert (table.index.names, list(table)) == (["run", "t"], ["k", "x", "y"])
    assert table.loc[1, 2.0].tolist() == pytest.approx([-2, 0.2, -2], rel=1e-4)


def test_few_runs_are_curves_and_many_are_bands(predators, fates):
    few = fates.sweep(TIMES, {"k": [-1, 0.8, -2]}).plot("x")
    assert few.collections[0].get_array().tolist() == [-1, -2]
    assert few.get_title("right") == "2 runs, 1 that failed left out"
    runs = predators.sweep(TIMES, around(100))
    many = runs.plot()
    assert_allclose(many.get_lines()[0].get_ydata(), np.median(runs["prey"], axis=0))
    outer = many.collections[0].get_paths()[0].vertices[:, 1]
    assert outer.max() == pytest.approx(np.quantile(runs["prey"], 0.95, axis=0).max())


@pytest.mark.parametrize("options", [{}, {"sensitivities": True}])
def test_ctrl_c_keeps_the_finished_runs(monkeypatch, capsys, options):
    model = dl.compile("in { w = 1 } u_i { x = 1, v = 0 } F_i { w * v, -w * x }")
    options = {"max_steps": 1e15, **options}
    first = model.solve([1], [1], **options).y

    class Interrupter(progress.Progress):
        def __call__(self, fraction):
            super().__call__(fraction)
            if fraction == 0.5:
                signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(sweep, "Progress", Interrupter)
    with pytest.warns(RuntimeWarning, match="2 of 4 runs had finished"):
        runs = model.sweep([1], [1, 1, 1e11, 1e11], **options)
    assert runs.ok.tolist() == [True, True, False, False] and "interrupted" in runs.reasons[3]
    assert_array_equal(runs.y[:2], [first, first])
    assert np.isnan(runs.y[2:]).all()
    assert "sweeping" in capsys.readouterr().err
    for thread in threading.enumerate():
        if thread.name.startswith("diffsl-lab-sweep"):
            thread.join(30)
            assert not thread.is_alive()


def test_a_chunk_that_the_executor_loses_loses_no_other(predators):
    class Flaky(ThreadPoolExecutor):
        chunks = 0

        def submit(self, function, *args, **kwargs):
            self.chunks += 1
            if self.chunks == 2:
                function, self.lost = divmod, args[1]
            return super().submit(function, *args, **kwargs)

    with Flaky(2) as executor:
        runs = predators.sweep(TIMES, around(5), executor=executor)
    assert 0 < len(executor.lost) < 4 and np.array_equal(runs.table[~runs.ok], executor.lost)
    assert all("TypeError" in runs.reasons[run] for run in np.flatnonzero(~runs.ok))
    assert np.isnan(runs.y[~runs.ok]).all() and np.isfinite(runs.y[runs.ok]).all()


def _compilations():
    return executors._compile_in_worker.cache_info().misses


def test_a_worker_process_compiles_once(fates):
    table = {"k": np.linspace(-2, 1, 60)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        runs = fates.sweep(TIMES, table, executor=executor)
        assert executor.submit(_compilations).result() == 1
    local = fates.sweep(TIMES, table)
    assert_array_equal(runs.y, local.y)
    assert runs.reasons == local.reasons != {}


def test_a_dask_cluster_survives_losing_a_worker(predators, tmp_path):
    from distributed import Client, LocalCluster

    class Unlucky(Client):
        """Loses a worker at the worst time: its first result has come, but is not handed on."""

        victim = None

        async def _gather(self, futures, *args, **kwargs):
            results = await super()._gather(futures, *args, **kwargs)
            if self.victim is None:
                (holder,) = cluster.scheduler.tasks[futures[0].key].who_has
                self.victim = holder.address
                os.kill(pids[self.victim], getattr(signal, "SIGKILL", signal.SIGTERM))
                while futures[0].status == "finished":
                    await asyncio.sleep(0)
            return results

    times, table = TIMES, around(40)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **local) as cluster,
        Unlucky(cluster) as client,
    ):
        pids = client.run(os.getpid)
        runs = predators.sweep(times, table, executor=client)
        assert client.victim in pids.keys() - client.nthreads()
    assert runs.reasons == {}
    assert_array_equal(runs.y, predators.sweep(times, table).y)


def test_a_column_may_give_a_state_its_start():
    model = dl.compile("in { k = 1 } u_i { x = k, y = 2 * k } F_i { -k * x, -y }")
    runs = model.sweep([1], {"x": [3, 4], "k": [1, 2]}, sensitivities=True, rtol=1e-9)
    np.testing.assert_allclose(runs.y[..., 0], [[3, 2], [4 / np.e, 4]] / np.array(np.e), 1e-6)
    np.testing.assert_allclose(runs.sens[:, 0, 0, 0], -runs.y[:, 0, 0], 1e-6)
    assert list(runs.to_dataframe("y")) == ["k", "x(0)", "y"]
    with pytest.raises(ValueError, match="NaN for the state 'x' in run 1"):
        model.sweep([1], {"x": [3, np.nan]})


def test_the_notes_of_each_run_are_kept_and_shown():
    model = dl.compile("in { at = 1 } u { x = 0 } F { -x } stop { t - at } reset { x + 1 }")
    runs = model.sweep([2], {"at": [1, 0, 0]})
    assert list(runs.notes) == [1, 2] and runs.notes[1] == model.solve([2], {"at": 0}).notes
    assert "zero at the start" in repr(runs)
    with pytest.warns(dl.ModelWarning, match="Events fall between"):
        model.sweep(2, {"at": [0.123]})
