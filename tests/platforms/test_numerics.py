"""One check of each kind of work against a closed form, for every processor and system."""

import math
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import expm_multiply

import diffsl_lab as dl

pytestmark = pytest.mark.slow

TIGHT = {"rtol": 1e-8, "atol": 1e-10}
DOSE = """
in_i { ka = 1.2, ke = 0.3 }
u_i { gut = 1, blood = 0 }
F_i { -ka * gut, ka * gut - ke * blood }
"""
RING = """
in { k = 0.5 }
L_ij {
    (0..{{n}}, 0..{{n}}): -2, (0..{{n-1}}, 1..{{n}}): 1, (1..{{n}}, 0..{{n-1}}): 1,
    (0, {{n-1}}): 1, ({{n-1}}, 0): 1,
}
u_i { c = {{start}} }
flow_i { L_ij * c_j }
F_i { k * flow_i - log(exp(c_i)) }
"""
TIMES = np.array([0.5, 1, 2, 4])


def blood(ka, ke):
    return ka / (ka - ke) * (np.exp(-ke * TIMES) - np.exp(-ka * TIMES))


def ring(n, threads=None):
    """Return a model that starts as its shortest wave, which decays at the rate 4 k + 1."""
    return dl.compile(RING, data={"n": n, "start": (-1.0) ** np.arange(n)}, threads=threads)


@pytest.fixture(scope="module")
def dose():
    return dl.compile(DOSE)


def test_a_sparse_model():
    model = ring(600)
    assert_allclose(model.solve([1], **TIGHT).y[:, 0], np.exp(-3) * model.y0(), rtol=1e-5)


def test_a_full_matrix_through_lapack():
    rates = np.random.default_rng(0).random((800, 800)) / 800 - np.eye(800)
    source = "A_ij { {{rates}} } u_i { (0:800): x = 1 } F_i { A_ij * u_j }"
    solution = dl.compile(source, data={"rates": rates}).solve([0.1], rtol=1e-5)
    expected = expm_multiply(0.1 * rates, np.ones(800))
    assert_allclose(solution.y[:, 0], expected, rtol=1e-4)


def test_a_threaded_solve_has_the_bits_of_a_serial_one(monkeypatch):
    monkeypatch.setattr("diffsl_lab.threads.team.available_cores", lambda: 3)
    serial, shared = (ring(40_000, threads).solve([0.1]).y[:, 0] for threads in (1, 3))
    assert any(thread.name == "diffsl-lab" for thread in threading.enumerate())
    assert_array_equal(shared, serial)
    assert_allclose(abs(shared), np.exp(-0.3), rtol=1e-4)


@pytest.mark.parametrize("method", ["bdf", "tsit5"])
def test_sensitivities_and_the_adjoint(dose, method):
    # A complex step differentiates the closed form to rounding error.
    expected = np.imag([blood(1.2 + 1e-20j, 0.3), blood(1.2, 0.3 + 1e-20j)]) * 1e20
    solution = dose.solve(TIMES, sensitivities=True, method=method, **TIGHT)
    assert_allclose(solution.sens[:, 1], expected, atol=1e-6)
    weights = np.outer([0, 1], np.ones(len(TIMES)))
    _, gradient = dose.gradient(TIMES, lambda y: (y[1].sum(), weights), method=method, **TIGHT)
    assert_allclose(gradient, expected.sum(axis=1), atol=1e-5)


def test_a_sweep(dose):
    rates = np.linspace(0.5, 3, 200)
    runs = dose.sweep(TIMES, {"ka": rates}, **TIGHT)
    assert_allclose(runs["blood"], blood(rates[:, None], 0.3), atol=1e-6)


def test_a_fit(dose):
    fit = dose.fit(TIMES, {"blood": blood(2, 0.5)}, **TIGHT)
    assert_allclose([fit.params["ka"], fit.params["ke"]], [2, 0.5], rtol=1e-4)


def test_the_functions_that_call_the_c_library():
    cases = {
        "sin(1e22 * x)": math.sin(0.5e22),
        "cos(1e22 * x)": math.cos(0.5e22),
        "tan(x)": math.tan(0.5),
        "arcsin(x)": math.asin(0.5),
        "arccos(x)": math.acos(0.5),
        "arctan(x)": math.atan(0.5),
        "erf(x)": math.erf(0.5),
        "exp(-1480 * x)": math.exp(-740),
        "log(1e-310 * x)": math.log(0.5e-310),
        "pow(x - 3, 6 * x)": -15.625,
        "floor(-5 * x)": -3,
    }
    model = dl.compile(f"u {{ x = 0.5 }} F {{ 0 }} y_i {{ {', '.join(cases)} }}")
    assert_allclose(model.tensor("y", 0, [0.5]), list(cases.values()), rtol=1e-15, atol=1e-323)
