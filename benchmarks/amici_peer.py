"""AMICI on one PEtab problem, for `benchmarks.petab_race`. It runs in AMICI's own environment.

    python amici_peer.py PROBLEM.yaml FOLDER [REPEATS]

The model is built in FOLDER, once, with a record of what that cost. The last line printed is JSON.
"""

import json
import os
import sys
import time
from pathlib import Path

import petab.v1 as petab
from amici.importers.petab.v1 import import_petab_problem
from amici.sim.sundials import SensitivityMethod, SensitivityOrder
from amici.sim.sundials.petab.v1 import simulate_petab


def cpu_seconds():
    """Count the compiler's processes too."""
    return sum(os.times()[:4])


def main(path, folder, repeats=0):
    problem, record = petab.Problem.from_yaml(path), Path(folder) / "import.json"
    if petab.measurement_table_has_timepoint_specific_mappings(
        problem.measurement_df, allow_scalar_numeric_noise_parameters=True
    ):
        petab.flatten_timepoint_specific_output_overrides(problem)
    started = cpu_seconds()
    model = import_petab_problem(
        problem, Path(folder), model_name=Path(path).stem, compile_=not record.exists(), verbose=0
    )
    if not record.exists():
        record.write_text(json.dumps({"import": cpu_seconds() - started}), encoding="utf-8")
    results = json.loads(record.read_text(encoding="utf-8"))
    for method in ("forward", "adjoint") if int(repeats) else ():
        solver = model.create_solver()
        solver.set_relative_tolerance(1e-8)
        solver.set_absolute_tolerance(1e-8)
        solver.set_max_steps(10**5)
        solver.set_sensitivity_order(SensitivityOrder.first)
        solver.set_sensitivity_method(getattr(SensitivityMethod, method))
        times, deadline = [], time.process_time() + 10
        while len(times) < int(repeats) and time.process_time() < deadline:
            found = simulate_petab(problem, amici_model=model, solver=solver)
            if found["sllh"] is None or any(each.status for each in found["rdatas"]):
                break
            times.append(sum(each.cpu_time_total for each in found["rdatas"]) / 1e3)
            results["nllh"] = -found["llh"]
        if times:
            results[method] = min(times)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
