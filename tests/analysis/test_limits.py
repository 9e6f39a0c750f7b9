"""Past a limit the refusal comes before any large allocation; below the limits things work."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl

ODE = " u { 1 } F { -u }"
SPARSE = "s_i { (0:500000): 1, (999999): 1 } "
TOO_LARGE = [
    "a_i { (0:99999999999): 1 }" + ODE,
    "A_ij { (0:1000000, 0:1000000): 1 }" + ODE,
    "u_i { (0:99999999999): 1 } F_i { -u_i }",
    "in_i { (0:99999999999): 0 }" + ODE,
    "in = [a] a_i { (0:99999999999): 0 }" + ODE,
    "a_i { (0:99999999999): 0 }" + ODE,
    "u { 1 } F { -u } out_i { (99999999999): u }",
    "a_i { (99999999999): 1 } b_i { a_i + 1 }" + ODE,
    "a_i { (99999999999): 1 } u { 1 } F { a_i + u }",
    "a_i { (99999999999): 1 } u { 1 } F { interp1d(a_i, a_i, u) }",
    "u_i { (0:1000000): 1 } A_ij { u_i * u_j } F_i { A_ij }",
    "u_i { (0:1000000): 1 } F_i { sin(u_i - u_j) }",
    SPARSE + "A_ij { s_i * s_j }" + ODE,
    SPARSE + "A_ij { s_i + s_j }" + ODE,
    "T_ijk { (999999999, 999999999, 999999999): 1 }" + ODE,
    "T_abcdefghijklmnopq { 1, 2 }" + ODE,
    "a_i { (0:90000000): 1, (0:90000000): 2 }" + ODE,
    " ".join(f"a{k}_i {{ (0:90000000): 1 }}" for k in range(100)) + ODE,
    "u { 1 } F { -u } g_i { 1, 2 } out { g[N] } stop_i { (0:100000): u }",
]
UNDER_A_CAP = """
import resource, sys
import diffsl_lab as dl
dl.compile("u { 1 } F { -u }")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 400 * 2**20,) * 2)
for text in sys.argv[1:]:
    try:
        dl.compile(text)
        print("accepted")
    except dl.CompileError as error:
        print(error.diagnostics[0].message)
    except MemoryError:
        print("ran out of memory")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc and setrlimit")
def test_a_model_past_a_limit_is_refused_under_a_memory_cap():
    command = [sys.executable, "-c", UNDER_A_CAP, *TOO_LARGE]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    for text, message in zip(TOO_LARGE, output.splitlines(), strict=True):
        assert any(word in message for word in ("too large", "limit", "at most")), (text, message)


def test_a_huge_shape_with_few_entries_is_cheap():
    model = dl.compile("A_ij { (999999999, 999999999): 3, (5, 5): 1 } u { 1 } F { A_ij * u }")
    assert model.rhs(0, [2]) == [8]


def test_a_sum_of_100_000_terms():
    model = dl.compile("u { 1 } F { " + " + ".join(f"{k % 50} * u" for k in range(100_000)) + " }")
    assert model.rhs(0, [0.5]) == [0.5 * 2000 * 1225]


def test_500_nested_brackets_and_calls():
    model = dl.compile("u { 1 } F { " + "(sin(" * 500 + "u" + "))" * 500 + " }")
    value, slope = 1.0, 1.0
    for _ in range(500):
        value, slope = np.sin(value), slope * np.cos(value)
    assert_allclose([model.rhs(0, [1]), model.jvp(0, [1], [1])], [[value], [slope]], rtol=1e-11)


def test_10_000_tensors():
    chain = "".join(f"a{k + 1} {{ a{k} + u }}\n" for k in range(10_000))
    assert dl.compile(f"u {{ 1 }} a0 {{ u }} {chain} F {{ a10000 }}").rhs(0, [2]) == [20_002]


def test_4_megabytes_of_text():
    values = np.random.default_rng(0).random(110_000)
    blocks = "".join(f"  ({k // 5},{k * 7 % 22_000}): {x:.20f},\n" for k, x in enumerate(values))
    text = f"A_ij {{\n{blocks}}} u_i {{ (0:22000): 1 }} F_i {{ A_ij * u_j }}"
    assert len(text) > 4e6
    assert_allclose(dl.compile(text).rhs(0, np.ones(22_000)), values.reshape(-1, 5).sum(axis=1))
