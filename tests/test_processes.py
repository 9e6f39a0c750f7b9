"""A solve gives the same bits in any thread, process and cache, and leaves nothing running."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl

# Sparse, with a narrow intermediate, a constraint, a switch, resets and library functions.
PRELUDE = '''
import hashlib
import numpy as np
import diffsl_lab as dl

SOURCE = """
in_i { a = 0.9, b = 1.3 }
L_ij { (0..{{n}}, 0..{{n}}): -2, (0..{{n-1}}, 1..{{n}}): 1, (1..{{n}}, 0..{{n-1}}): 1 }
u_i { c = {{start}}, z = 0 } dudt_i { (0:{{n}}): dc = 0, dz = 0 } M_i { b * dc_i, 0 }
mix_i { L_ij * c_j } mean { c_i / {{n}} }
F_i { mix_i - a * tanh(c_i) * exp(z) + 0.1 * heaviside(t - b), z + pow(z, 3) - mean }
stop { mean - 0.7 } reset_i { c_i + 0.4, z }
out_i { c_i[0:3], z }
"""

def build(n, threads=None):
    return dl.compile(SOURCE, data={"n": n, "start": 1 + np.sin(np.arange(n)) / 2}, threads=threads)

def bits(model, params=None):
    solution = model.solve([1, 2], params, sensitivities=True, rtol=1e-3, atol=1e-5)
    assert solution.events
    return hashlib.sha256(solution.y.tobytes() + solution.sens.tobytes()).hexdigest()
'''
SHARED = {}
exec(PRELUDE, SHARED)
build, bits = SHARED["build"], SHARED["bits"]
LARGE = 33_000


def run(script, **environment):
    """Return what a new process prints. It must end by itself, and without complaint."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + script]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=os.environ | environment
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.fixture(scope="module")
def large_bits():
    return bits(build(LARGE, threads=1))


def test_eight_threads_may_make_the_first_use_of_a_model_at_once():
    def use(model, k):
        params = [0.9 + k / 50, 1.3]
        gradient = model.gradient([1, 2], lambda y: (y.sum(), np.ones_like(y)), params)[1]
        jacobian = model.jacobian(0, model.y0(), params)
        return bits(model, params), gradient.tolist(), jacobian.data.tolist()

    shared, start = build(40), threading.Barrier(8)

    def race(k):
        start.wait()
        return [use(shared, k) for _ in range(3)]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(race, range(8)))
    alone = build(40)
    assert results == [[use(alone, k)] * 3 for k in range(8)]


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_the_number_of_threads_changes_no_bits(large_bits, threads):
    assert bits(build(LARGE, threads)) == large_bits


def test_neither_the_cache_nor_optimising_changes_any_bits(tmp_path):
    script = """
from diffsl_lab.solver.host.program import Program

model = build(40)
print(bits(model))
account = Program.account
Program.account = lambda program, seconds: account(program, 1e6)  # Optimises in mid-solve.
print(bits(model), bits(model))
"""
    cold = run(script, DIFFSL_LAB_CACHE=str(tmp_path))
    warm = run(script, DIFFSL_LAB_CACHE=str(tmp_path))
    assert cold == warm == [bits(build(40))] * 3


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs processor affinity")
def test_eight_threads_on_one_core(large_bits):
    script = f"""
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(bits(build({LARGE}, threads=8)))
"""
    assert run(script) == [large_bits]


def test_after_a_threaded_solve_workers_idle_and_fork_and_exit_are_clean(large_bits):
    script = f"""
import os, threading, time

model = build({LARGE}, threads=4)
first = bits(model)

def is_idle():
    before = time.process_time()
    time.sleep(0.1)
    return time.process_time() - before < 0.02

assert any(is_idle() for _ in range(100))

if hasattr(os, "fork"):
    if (child := os.fork()) == 0:
        os._exit(bits(model) != first or bits(build({LARGE}, threads=2)) != first)
    assert os.waitpid(child, 0)[1] == 0
print(bits(model))

def solve_for_ever():
    while True:
        bits(model)

threading.Thread(target=solve_for_ever, daemon=True).start()
time.sleep(0.1)
"""
    assert run(script) == [large_bits]


def test_pickles_need_neither_the_process_nor_the_files_that_made_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.tns").write_text("1 1 -1\n2 2 -2\n")
    model = dl.compile(
        "A_ij { (0:2, 0:2): read('a.tns') } u_i { {{start}} } F_i { A_ij * u_j } s { u_i }",
        data={"start": [1, 2]},
    )
    with pytest.raises(dl.SolveError) as failure:
        model.solve(100, max_steps=20)
    saved = pickle.dumps((model, model.solve([1, 2]), failure.value))
    (tmp_path / "a.tns").unlink()
    monkeypatch.undo()
    script = f"""
import pickle
model, solution, error = pickle.loads({saved!r})
assert (model.solve([1, 2]).y == solution.y).all()
print(solution["s"][0], solution(0.5)[0], error.solution.stats.steps)
"""
    assert_allclose(np.array(run(script), float), [1 / np.e + 2 / np.e**2, np.e**-0.5, 20], 1e-4)
    assert copy.deepcopy(model).rhs(0, [1, 1]).tolist() == [-1, -2]


def test_a_solution_outlives_its_model_and_then_both_are_freed():
    model = dl.compile("in { k = 2 } u { x = 1 } w { x * x * 1.5 } F { -k * x }")
    solution, core = model.solve([1], sensitivities=True), weakref.ref(model._core)
    del model
    gc.collect()
    assert_allclose(solution(0.5), np.exp(-1), 1e-4)
    assert_allclose(solution.sensitivity("w", "k"), -3 * np.exp(-4), 1e-4)
    y = solution.y
    del solution
    gc.collect()
    assert core() is None
    assert_allclose(y, np.exp(-2), 1e-4)


def test_a_later_solve_leaves_an_earlier_solution_alone():
    model = build(40)
    first = model.solve([1, 2], sensitivities=True)
    kept = copy.deepcopy((first.t, first.y, first.sens, first["c"], first.events[0].dt_dp))
    model.solve([0.5, 3], [2, 1], sensitivities=True)
    np.testing.assert_equal((first.t, first.y, first.sens, first["c"], first.events[0].dt_dp), kept)
