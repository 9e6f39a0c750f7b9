"""A result too large to hold is refused before any of it is allocated."""

import subprocess
import sys

import pytest

SCRIPT = """
import tracemalloc
import numpy as np
import diffsl_lab as dl

wide = dl.compile("in { k = 1 } u_i { (0:100000): x = 1 } F_i { -k * x_i }")
varied = dl.compile("in_i { (0:100000): k = 1 } u_i { (0:100000): x = 1 } F_i { -k_i * x_i }")
summed = dl.compile(
    "in_i { (0:100000): k = 1 } u_i { (0:100000): x = 1 } F_i { -k_i * x_i } out { x_i }"
)
matrix = dl.compile("u { x = 1 } A_ij { (0..1000000, 0..1000000): x } F { -x }")
vector = dl.compile("u { x = 1 } a_i { (0:1000000): x } F { -x }")
many = np.linspace(0, 1, 100_000)
short, long = wide.solve([1.0]), vector.solve(many)

try:
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30, 4 * 2**30))
except (ImportError, ValueError):
    pass
for call in CALLS:
    tracemalloc.stop()
    tracemalloc.start()
    try:
        eval(call)
        print("accepted")
    except Exception as error:
        peak = tracemalloc.get_traced_memory()[1]
        print(type(error).__name__, peak, " ".join(str(error).split()))
"""

CALLS = [
    "wide.solve(many)",
    "wide.solve(many[::12], sensitivities=True)",
    "varied.solve([1.0], sensitivities=True)",
    "summed.solve([1.0], sensitivities=True)",
    "summed.solve(1.0, sensitivities=True)",
    "wide.gradient(many, lambda y: (0.0, y))",
    "wide.sweep([0.5, 1.0], {'k': many})",
    "summed.sweep([1.0], {'k': many})",
    "summed.sweep([1.0], {'k': [1.0]}, sensitivities=True)",
    "short(many)",
    "long['a']",
    "matrix.tensor('A')",
]


@pytest.fixture(scope="module")
def outcomes():
    command = [sys.executable, "-c", f"CALLS = {CALLS!r}\n{SCRIPT}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return dict(zip(CALLS, done.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("call", CALLS)
def test_the_refusal_names_the_limit(outcomes, call):
    assert outcomes[call].startswith("ValueError")
    _, peak, message = outcomes[call].split(" ", 2)
    assert "limit" in message
    assert int(peak) < 2**27
