"""Battery models, exported by PyBaMM and answered by its own solver.

PyBaMM runs in a subprocess, so that its copies of SUNDIALS and CasADi stay out of ours.
"""

import hashlib
import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.problems.problem import Problem

_ROOT = Path(__file__).resolve().parents[2]

VOLTAGE = "Voltage [V]"
_INPUTS = {
    "Current function [A]": 0.68,
    "Positive particle diffusivity [m2.s-1]": 1e-13,
    "Cation transference number": 0.4,
}
# PyBaMM's class, how many of the inputs the model has, and the tolerance of the answer.
MODELS = {
    "battery_spm": ("SPM", 2, 1e-12),
    "battery_spme": ("SPMe", 3, 1e-12),
    "battery_dfn": ("DFN", 3, 1e-10),
}
_TIMES = [0.0, 1.0, 10.0, 60.0, *np.arange(300.0, 3301.0, 300.0).tolist()]
_SENS_TOLERANCE = 1e-10


def load(name):
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
    path = _ROOT / "build" / "problems" / f"{name}-{version('pybamm')}-{recipe}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        code = f"import sys, {__name__} as b; b.record(*sys.argv[1:])"
        subprocess.run([sys.executable, "-c", code, name, str(path)], cwd=_ROOT, check=True)
    saved = json.loads(path.read_text(encoding="utf-8"))
    return Problem.from_record(name, saved["source"], saved)


def import_pybamm():
    os.environ["PYBAMM_DISABLE_TELEMETRY"] = "true"
    import pybamm

    return pybamm


def simulation(name):
    """Return PyBaMM's built simulation of a 1C discharge, and its inputs by name."""
    pybamm = import_pybamm()
    kind, count, _ = MODELS[name]
    inputs = dict(list(_INPUTS.items())[:count])
    values = pybamm.ParameterValues("Marquis2019")
    values.update(dict.fromkeys(inputs, "[input]"))
    built = pybamm.Simulation(getattr(pybamm.lithium_ion, kind)(), parameter_values=values)
    built.build()
    return built, inputs


def idaklu(name, tolerance, sensitivities=False):
    """Return a function that solves with IDAKLU and gives `(y, sens, integration seconds)`."""
    built, inputs = simulation(name)
    solver = import_pybamm().IDAKLUSolver(rtol=tolerance, atol=tolerance)

    def solve():
        solution = solver.solve(
            built.built_model,
            [0.0, _TIMES[-1]],
            inputs=inputs,
            t_interp=np.array(_TIMES),
            calculate_sensitivities=sensitivities,
        )
        voltage = solution[VOLTAGE]
        sens = None
        if sensitivities:
            sens = np.array([np.ravel(voltage.sensitivities[key]) for key in inputs])[:, None]
        return voltage.entries[None], sens, solution.integration_time.value

    return solve


def record(name, path):
    built, inputs = simulation(name)
    exporter = import_pybamm().DiffSLExport(built)
    saved = {
        "source": exporter.to_diffeq(outputs=[VOLTAGE]),
        "params": list(inputs.values()),
        "t_eval": _TIMES,
        "y": idaklu(name, MODELS[name][2])()[0].tolist(),
        "sens": idaklu(name, _SENS_TOLERANCE, sensitivities=True)()[1].tolist(),
        "atol_scale": 1.0,
        "digits": 9,
    }
    assert exporter.map_inputs(inputs, [VOLTAGE]).tolist() == saved["params"]
    partial = Path(f"{path}.{os.getpid()}")
    partial.write_text(json.dumps(saved), encoding="utf-8")
    partial.replace(path)
