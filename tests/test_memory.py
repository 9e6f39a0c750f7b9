"""Storage grows with a model's pattern, not its shape. Each model gets a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("resource")

LIMIT = 10**9

PROBLEM = """
from benchmarks import problems
problem = problems.load({name!r})
solution = dl.compile(problem.source).solve(problem.t_eval, **problem.tolerances(1e-6))
error = problem.error(solution.y)
"""

# Every state decays at the rate of their total, so u(t) = u(0) / (1 + t sum u(0)).
DENSE_JACOBIAN = """
import numpy as np
model = dl.compile("u_i { (0:50000): 1e-5, (50000:100000): 3e-5 } s { u_i } F_i { -u_i * s }")
solution = model.solve([0, 1, 10], rtol=1e-6, atol=1e-12)
exact = model.y0()[:, None] / (1 + 2 * solution.t)
error = np.abs(solution.y / exact - 1).max()
"""

SCRIPTS = {
    "heat2d(100)": PROBLEM.format(name="heat2d(100)"),
    "robertson_groups(10000)": PROBLEM.format(name="robertson_groups(10000)"),
    "dense Jacobian": DENSE_JACOBIAN,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_large_model_compiles_and_solves_in_under_a_gigabyte(name):
    report = "from benchmarks.memory import peak_bytes\nprint(error, peak_bytes())"
    done = subprocess.run(
        [sys.executable, "-c", f"import diffsl_lab as dl\n{SCRIPTS[name]}\n{report}"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    error, peak = map(float, done.stdout.split())
    assert error < 1e-4
    assert peak < LIMIT
