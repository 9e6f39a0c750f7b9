"""Ctrl-C ends any long piece of work, keeps what was computed, and leaves the model usable."""

import gc
import itertools
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import diffsl_lab as dl

HANG_SECONDS = 60

SETUP = """
import gc, sys, warnings
import numpy as np
import diffsl_lab as dl
from diffsl_lab import progress

model = dl.compile("in { k = 1 } u_i { x = 1, v = 0 } F_i { v, -k * x }")
before = model.solve([1.0], rtol=1e-9).y
endless = {"rtol": 1e-9, "max_steps": 10**15}
times = np.append(np.arange(100.0), 1e12)
"""


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, interrupt_on=None, delay=0.0):
        """Return the name of the cell's error, and its text. Interrupt once it shows some text."""
        request, error, text = self.client.execute(code, stop_on_error=False), None, ""
        deadline = time.monotonic() + HANG_SECONDS
        while True:
            message = self.client.get_iopub_msg(timeout=HANG_SECONDS)
            assert time.monotonic() < deadline
            if message["parent_header"].get("msg_id") != request:
                continue
            content = message["content"]
            text += content.get("text", "") + content.get("evalue", "")
            error = content.get("ename", error)
            if interrupt_on and interrupt_on in text:
                time.sleep(delay)
                self.manager.interrupt_kernel()
                interrupt_on = None
            if content.get("execution_state") == "idle":
                return error, text

    def check(self, code):
        error, text = self.run(code)
        assert error is None, text

    def check_model(self):
        self.check("assert (model.solve([1.0], rtol=1e-9).y == before).all()")


@pytest.fixture(scope="module")
def kernel():
    managers = pytest.importorskip("jupyter_client.manager")
    manager, client = managers.start_new_kernel(startup_timeout=HANG_SECONDS)
    try:
        kernel = Kernel(manager, client)
        kernel.check(SETUP + "progress._QUIET_SECONDS = 0.3")
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_long_solve_shows_progress_and_keeps_its_rows(kernel):
    error, _ = kernel.run("model.solve(times, **endless)", interrupt_on="solving")
    assert error == "KeyboardInterrupt"
    kernel.check("kept = sys.last_value.solution; assert len(kept.t) == 100")
    kernel.check("assert abs(kept['x'] - np.cos(kept.t)).max() < 1e-5")
    kernel.check_model()


def test_a_long_gradient(kernel):
    code = "model.gradient(times, lambda y: (y.sum(), np.ones_like(y)), **endless)"
    assert kernel.run(code, interrupt_on="differentiating")[0] == "KeyboardInterrupt"
    kernel.check("assert len(sys.last_value.solution.t) > 0")
    kernel.check_model()


def test_a_long_sweep_keeps_its_finished_runs(kernel):
    code = "runs = model.sweep([1e12], {'k': [0, 1, 1, 1]}, **endless)"
    error, text = kernel.run(code, interrupt_on="sweeping")
    assert error is None
    assert "interrupted: 1 of 4" in text
    kernel.check("assert runs.ok.tolist() == [True, False, False, False]")
    kernel.check("assert runs.y[0, 0, 0] == 1 and np.isnan(runs.y[1:]).all()")
    kernel.check_model()


def test_a_long_compile(kernel):
    code = """
text = "u { a0 = 1 } " + " ".join(f"a{i + 1} {{ sin(a{i}) + {i} }}" for i in range(200_000))
print("compiling", flush=True)
dl.compile(text + " F { a200000 }")
"""
    assert kernel.run(code, interrupt_on="compiling", delay=0.2)[0] == "KeyboardInterrupt"
    kernel.check("assert gc.isenabled()")
    kernel.check("assert dl.compile('u { x = 2 } F { x * x * x }').rhs(0, [2]) == 8")
    kernel.check_model()


SOURCE = """
in_i { a = 0.9, b = 1.3 }
u_i { x = a, z = 0 } dudt_i { dx = 0, dz = 0 } M_i { b * dx, 0 }
F_i { heaviside(t - b) - z * x - 0.3, z * z * z + z - x }
stop { x - 0.5 } reset_i { x + b / 3, z }
"""

WORK = {
    "solve": lambda model: model.solve([1, 2], sensitivities=True).sens,
    "gradient": lambda model: model.gradient([1, 2], lambda y: (y.sum(), np.ones_like(y)))[1],
}


def interrupt_call(position, work, *arguments):
    """Raise KeyboardInterrupt on entry to one of the package's functions. Count those entries."""
    calls = itertools.count()

    def trace(frame, event, argument):
        is_ours = frame.f_globals.get("__name__", "").startswith("diffsl_lab")
        is_cleanup = frame.f_code.co_name in ("__del__", "__exit__", "<genexpr>")
        if is_ours and not is_cleanup and next(calls) == position:
            raise KeyboardInterrupt

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        work(*arguments)
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(previous)
    return next(calls)


@pytest.mark.parametrize("name", WORK)
def test_a_first_use_may_be_interrupted_anywhere(name):
    """A model builds its derivatives and its solver on first use, and must keep no half of them."""
    work = WORK[name]
    expected = work(dl.compile(SOURCE))
    count = interrupt_call(None, work, dl.compile(SOURCE))
    for position in np.linspace(0, count, 40, endpoint=False, dtype=int):
        model = dl.compile(SOURCE)
        interrupt_call(position, work, model)
        assert_array_equal(work(model), expected, err_msg=f"call {position} of {count}")
    assert gc.isenabled()
