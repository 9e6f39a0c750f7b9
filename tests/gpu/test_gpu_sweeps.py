"""`device="cuda"`, behind a fake driver. `make gpu` gives the tests of `device` a real one."""

import os
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffsl_lab as dl
from diffsl_lab.gpu import cuda, kernel
from ptxas import ARCHITECTURES, assemble

IS_REAL = bool(os.environ.get("DIFFSL_LAB_REAL_GPU"))
if sys.platform == "darwin" or not (IS_REAL or os.environ.get("CI")):
    pytest.importorskip("cuda.bindings")
fake_cuda = import_module("fake_cuda")
RESULT = fake_cuda.RESULT

DECAY = "in_i { k = 1, a = 2 } u { x = a } F { -k * x }"
LORENZ = """in { rho = 28 } u_i { x = 1, y = 0, z = 0 }
F_i { 10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z }"""
ROBERTSON = """in { k = 0.04 } u_i { x = 1, y = 0, z = 0 }
F_i { 1e4 * y * z - k * x, k * x - 1e4 * y * z - 3e7 * y * y, 3e7 * y * y }"""
DRUG = """in_i { ka = 1.2, cl = 3, v = 20 } u_i { gut = 0, central = 0 }
F_i { -ka * gut, ka * gut - cl / v * central } out { conc = central / v }"""
FUNCTIONS = """in { k = 1 } X_i { 0, 1, 4 } Y_i { 1, 2, 0 } u { x = 0.5 }
F { k * (tan(x / 9) + erf(x) + arctan(x) - pow(x, k) + exp(-900 * k) + sin(1e9 * k) / 9) }
out_i { interp1d(X_k, Y_k, x), log(x) }"""
DUFFING = """in { w = 1.2 } u_i { x = 1, v = 0 }
F_i { v, x - x * x * x - 0.2 * v + 0.3 * cos(w * t) }"""
RATES = {"k": np.linspace(0.5, 2, 300)}
TIMES = np.linspace(0, 2, 5)


@pytest.fixture(scope="module")
def decay():
    return dl.compile(DECAY)


@pytest.fixture
def driver(monkeypatch):
    """A fake, which must be left with nothing allocated, loaded or running."""
    fake = fake_cuda.FakeDriver()
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", fake)
    monkeypatch.setattr("cuda.bindings.driver", fake)
    cuda.find_gpu.cache_clear()
    yield fake
    cuda.find_gpu.cache_clear()
    assert fake.is_clean


@pytest.fixture
def device(request):
    return None if IS_REAL else request.getfixturevalue("driver")


def sweep(model, table=RATES, t=TIMES, method="tsit5", **options):
    return model.sweep(t, table, device="cuda", method=method, **options)


def assert_as_on_the_cpu(model, table, t, **options):
    found, expected = sweep(model, table, t, **options), model.sweep(t, table, **options)
    assert found.notes == expected.notes and found.ok.all()
    assert_array_equal(found.y, expected.y)
    assert_array_equal(found.sens, expected.sens)


def test_on_a_device_runs_are_right_and_have_the_bits_of_single_solves(decay, device):
    starts = np.linspace(1, 3, 300)
    runs = sweep(decay, RATES | {"x": starts}, rtol=1e-9, atol=1e-12)
    assert runs.ok.all() and not runs.notes and not runs.reasons
    assert_allclose(runs["x"], starts[:, None] * np.exp(-np.outer(RATES["k"], TIMES)), rtol=1e-7)
    single = decay.solve(TIMES, {"k": 2}, u0={"x": 3}, method="tsit5", rtol=1e-9, atol=1e-12)
    assert_array_equal(runs.y[-1], single.y)
    assert_array_equal(pickle.loads(pickle.dumps(runs)).y, runs.y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "table", "end", "method"),
    [
        (LORENZ, {"rho": np.linspace(1, 40, 200)}, 20, "tsit5"),
        (LORENZ, {"rho": np.linspace(25, 40, 200)}, 20, "vern9"),
        (ROBERTSON, {"k": np.linspace(0.02, 0.08, 200)}, 1e5, "rodas5p"),
        (FUNCTIONS, RATES, 1, "tsit5"),
        (DUFFING, {"w": np.linspace(0.5, 2, 200)}, 50, "tsit5"),
    ],
    ids=["lorenz", "lorenz-vern9", "robertson", "functions", "forced"],
)
def test_on_a_device_each_method_gives_the_bits_of_the_cpu(text, table, end, method, device):
    model = dl.compile(text)
    assert_as_on_the_cpu(model, table, end, method=method)
    options = dl.solver.Options(method=method)
    ptx = kernel.kernel_for(model._core.solver, options, has_actions=False).ptx
    for architecture in ARCHITECTURES:
        assert "entry function 'sweep'" in assemble(ptx, architecture)


@pytest.mark.slow
@pytest.mark.parametrize(("text", "end"), [(LORENZ, 10), (ROBERTSON, 1e5)], ids=["mild", "stiff"])
def test_on_a_device_the_default_method_is_auto_whose_kernel_can_be_shown(text, end, device):
    model = dl.compile(text)
    table = np.outer(np.linspace(0.9, 1.1, 100), list(model.params.values()))
    runs = model.sweep(end, table, device="cuda")
    assert not runs.notes
    assert_array_equal(runs.y, model.sweep(end, table, method="auto").y)
    for architecture in ARCHITECTURES:
        assemble(model.ir("sweep", "asm"), architecture)
    assert "define ptx_kernel void @sweep(" in model.ir("sweep")


def test_the_listing_says_why_there_is_no_kernel():
    assert "since the model has events" in dl.compile(DECAY + " stop { x - 1 }").ir("sweep")
    with pytest.raises(ValueError, match="for nvptx64 alone"):
        dl.compile(DECAY).ir("sweep", "asm", "aarch64")


@pytest.mark.slow
def test_on_a_device_doses_and_sensitivities_follow(device):
    model, table = dl.compile(DRUG), {"cl": np.linspace(1, 5, 150)}
    shared = {"t": [0, 5], "to": "gut", "amount": [100, "v"], "duration": [0, 2]}
    own = [[{"t": run % 7, "to": "gut", "amount": 1 + run}] for run in range(150)]
    for doses in (shared, own):
        assert_as_on_the_cpu(model, table, 24, method="tsit5", doses=doses, sensitivities=True)


def test_on_a_device_the_cpu_takes_the_runs_that_are_handed_back_and_says_so(decay, device):
    table = {"k": np.where(np.arange(300) % 140 == 7, -1e4, 1.0)}
    runs, expected = sweep(decay, table), decay.sweep(TIMES, table, method="tsit5")
    assert_array_equal(runs.y, expected.y)
    assert_array_equal(runs.ok, expected.ok)
    assert runs.reasons == expected.reasons and list(runs.reasons) == [7, 147, 287]
    assert "The GPU handed back 3 of the 300 runs" in runs.notes[7][0]
    assert "handed back 3" in repr(runs)
    with pytest.warns(RuntimeWarning, match="handed back 300 of the 300"):
        assert not sweep(decay, max_steps=2).ok.any()


def test_launches_fill_the_device_and_fit_its_memory(decay, driver):
    expected = sweep(decay).y
    assert driver.launches == [128, 128, 44]
    assert driver.calls[-3:] == ["cuMemFreeHost", "cuModuleUnload", "cuCtxPopCurrent"]
    driver.launches, driver.capacity = [], 10_000
    assert_array_equal(sweep(decay).y, expected)
    assert sum(driver.launches) == 300 and max(driver.launches) < 100
    assert driver.calls.count("cuDevicePrimaryCtxRetain") == 1
    driver.capacity = 100
    with pytest.raises(MemoryError, match="the GPU has too little free memory"):
        sweep(decay)


def test_whichever_call_fails_its_name_is_given_and_nothing_is_left(decay, driver):
    sweep(decay, {"k": [1, 2]})
    driver.calls = []
    sweep(decay, {"k": [1, 2]})
    unchecked = "cuMemFree|cuModuleUnload|cuCtxPop|cuStream"
    made = [name for name in driver.calls if not re.match(unchecked, name)]
    for at, name in enumerate(made):
        turns = iter([None] * at + [RESULT.CUDA_ERROR_UNKNOWN])
        driver.before = lambda name, turns=turns: not re.match(unchecked, name) and next(turns)
        with pytest.raises(RuntimeError, match=f"{name} gave CUDA_ERROR_UNKNOWN"):
            sweep(decay, {"k": [1, 2]})
        assert driver.is_clean


def test_a_kernel_that_crashes_is_an_error(decay, driver):
    def crash(name):
        if name.startswith("cuStream"):
            driver._cuStreamSynchronize(0)
            return RESULT.CUDA_ERROR_ILLEGAL_ADDRESS
        return None

    driver.before = crash
    with pytest.raises(RuntimeError, match=r"the GPU failed: .* CUDA_ERROR_ILLEGAL_ADDRESS"):
        sweep(decay)


@pytest.mark.parametrize("during", ["cuMemAlloc", "cuStreamQuery", "cuMemcpyDtoH"])
def test_ctrl_c_returns_the_launches_that_have_ended(decay, driver, during):
    def interrupt(name):
        if name == during and len(driver.launches) == 2 - (during == "cuMemAlloc"):
            driver.before = lambda name: None
            raise KeyboardInterrupt

    driver.before = interrupt
    with pytest.warns(RuntimeWarning, match="interrupted: 128 of 300 runs had finished"):
        runs = sweep(decay)
    assert_array_equal(runs.ok, np.arange(300) < 128)
    assert np.isfinite(runs.y[:128]).all() and np.isnan(runs.y[128:]).all()
    assert list(runs.reasons) == list(range(128, 300))


def test_ctrl_c_ends_a_long_kernel(decay, driver):
    def interrupt(name):
        if name == "cuStreamQuery":
            raise KeyboardInterrupt
        if name == "cuMemFree":  # Only the threads that were under way had time to finish.
            finished.extend(b.view(np.int64).sum() for b in driver.memory.values() if len(b) == 800)

    driver.before, finished = interrupt, []
    with pytest.warns(RuntimeWarning, match="interrupted: 0 of 100"):
        sweep(decay, {"k": np.ones(100)}, max_step=2.5e-6, max_steps=10**6)
    assert finished[0] < 100


def test_under_a_watchdog_a_long_launch_is_stopped_and_made_smaller(decay, driver, monkeypatch):
    def stop_at_once(*arguments):
        next(iter(driver.pinned.values())).view(float)[:] = 1
        launch(*arguments)
        driver._cuStreamQuery = lambda _: (RESULT.CUDA_ERROR_NOT_READY,)

    launch, driver._cuLaunchKernel = driver._cuLaunchKernel, stop_at_once
    driver.attributes["KERNEL_EXEC_TIMEOUT"] = 1
    monkeypatch.setattr(cuda, "_SECONDS_UNDER_A_WATCHDOG", 0.001)
    table = {"k": np.ones(128)}
    with pytest.warns(RuntimeWarning, match="handed back 128"):
        runs = sweep(decay, table, max_step=2e-4)
    assert driver.launches == [128, 64, 64]
    assert_array_equal(runs.y, decay.sweep(TIMES, table, method="tsit5", max_step=2e-4).y)


def test_a_gpu_that_differs_from_the_cpu_is_refused_every_time(driver):
    def download_askew(target, source, size):
        if size == 128 * 8 * len(TIMES):
            driver.memory[source].view(float)[-1] *= 1 + 1e-6
        download(target, source, size)

    model = dl.compile(DECAY)
    download, driver._cuMemcpyDtoH = driver._cuMemcpyDtoH, download_askew
    for _ in range(2):
        with pytest.raises(RuntimeError, match="the Fake GPU and the CPU give different results"):
            sweep(model)
    assert driver.launches == [128, 128]


def test_what_is_missing_is_named(decay, driver, monkeypatch):
    driver.attributes["COMPUTE_CAPABILITY_MAJOR"] = 6
    with pytest.raises(RuntimeError, match=r"capability 7\.0, but the Fake GPU has 6\.0"):
        sweep(decay)
    driver._cuInit = lambda _: (RESULT.CUDA_ERROR_NO_DEVICE,)
    with pytest.raises(RuntimeError, match=r"needs an NVIDIA GPU, but .* CUDA_ERROR_NO_DEVICE"):
        sweep(decay)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(ImportError, match=r'pip install "diffsl-lab\[gpu\]"'):
        sweep(decay)


@pytest.mark.skipif(fake_cuda.has_real_driver(), reason="this machine has a driver")
def test_without_a_driver_one_sentence_says_so(decay):
    with pytest.raises(RuntimeError, match=r"needs an NVIDIA GPU and its driver, but found no"):
        sweep(decay)


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        (DECAY, {"method": "bdf"}, "bdf"),
        (DECAY + " stop { x - 1 }", {}, "events"),
        ("in { k = 1 } u_i { (0:5000): 1 } F_i { -k * u_i }", {}, "states"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_reason(text, options, reason, driver):
    with pytest.raises(ValueError, match=f"^this sweep cannot run on a GPU, since .*{reason}"):
        sweep(dl.compile(text), **options)
    assert not driver.calls


def test_the_device_is_checked(decay):
    with pytest.raises(ValueError, match="device"):
        decay.sweep(1, RATES, device="gpu")
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="executor"):
        sweep(decay, executor=pool)
    assert decay.sweep(1, RATES, device="cpu").ok.all()


@pytest.mark.slow
def test_a_sweep_may_vary_only_the_start_or_have_no_runs(decay, driver):
    assert len(sweep(decay, np.zeros((0, 2)))) == 0
    model = dl.compile("u { x = 1 } F { -x }")
    assert_allclose(sweep(model, {"x": [1, 2]}, [1.0]).y.ravel(), [1 / np.e, 2 / np.e], rtol=1e-5)
