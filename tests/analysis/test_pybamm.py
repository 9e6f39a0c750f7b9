"""What PyBaMM's exporter writes beyond DiffSL."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffsl_lab as dl

# The shape of an exported experiment: a discharge and a rest, and a cut-off.
EXPERIMENT = """
constantStepTargetValue_i { 1, 0 }
gate_i { 1, 1, 0 }
u_i { charge = 0, steptime0 = 0 }
Fraw_i { constantStepTargetValue_i[N], 1 }
F_i { gate_i[N] * Fraw_i }
stop_i { piecewise(N == 1, 1 - steptime0, 1), piecewise(N == 0, 2 - steptime0, 1), 3 - charge }
reset_i { charge, 0 }
"""


def test_its_operators_and_the_extremes_of_a_vector():
    model = dl.compile("""
        u_i { (0:5): x = 0 }
        F_i { (x_i inner product (x_i - min(x_i))) + (3 hypot max(2 * x_j[0:3])) }""")
    x = np.array([1, 2, -1, 4, -3.0])
    assert_allclose(model.rhs(0, x), x * (x + 3) + 5)
    expected = np.diag(2 * x + 3) + np.outer(-x, [0, 0, 0, 0, 1]) + [0, 1.6, 0, 0, 0]
    assert_allclose(model.jacobian(0, x).toarray(), expected)


def test_an_experiment_says_when_it_repeats_and_why_it_ends():
    model = dl.compile(EXPERIMENT)
    assert not model.solve(2.9).notes
    (note,) = model.solve(3.5).notes
    assert "started again at t = 3:" in note
    with pytest.raises(dl.SolveError, match="where PyBaMM ends an experiment") as caught:
        model.solve(10.0)
    assert caught.value.t == pytest.approx(4)


EXPORT = """
import json, pybamm
options = {"thermal": "lumped", "SEI": "reaction limited", "SEI porosity change": "true"}
outputs = ["Voltage [V]", "X-averaged cell temperature [K]"]
outputs += ["Minimum negative particle concentration"]
solver = pybamm.IDAKLUSolver(rtol=1e-9, atol=1e-9)
simulation = pybamm.Simulation(pybamm.lithium_ion.SPMe(options), solver=solver)
text = pybamm.DiffSLExport(simulation).to_diffeq(outputs)
solution = simulation.solve([0, 3000])
print(json.dumps([text, [float(solution[name](3000)) for name in outputs]]))
"""


@pytest.mark.slow
def test_a_thermal_model_with_ageing_agrees_with_pybamm():
    if not find_spec("pybamm") and not os.environ.get("CI"):
        pytest.skip("PyBaMM is not installed")
    environment = os.environ | {"PYBAMM_DISABLE_TELEMETRY": "true"}
    printed = subprocess.check_output([sys.executable, "-c", EXPORT], env=environment)
    text, expected = json.loads(printed.splitlines()[-1])
    assert "inner product" in text
    solution = dl.compile(text).solve([3000.0], rtol=1e-9, atol=1e-9)
    assert_allclose(solution.y[:, 0], expected, rtol=1e-6)
