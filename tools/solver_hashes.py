"""Record hashes of the solver's results, statistics and messages, for tests to hold it to.

    python -m tools.solver_hashes [PATTERN...]

records anew the cases whose names match, such as 'relay/*', or else all. The solver gives the same
bits on every processor, and no case calls libm or LAPACK. But the libraries that write the larger
models may differ, so a case counts only where the hash of what it is given is the same.
"""

import fnmatch
import hashlib
import json
import re
import sys
from pathlib import Path

import numpy as np

from benchmarks import problems
from diffsl_lab.runtime import compile_system
from diffsl_lab.solver import Options, Solver

PATH = Path(__file__).parents[1] / "tests" / "solver" / "hashes.json"
_CALLS_LIBM = re.compile(r"\b(tan|erfc?|hypot|a(?:rc)?(?:sin|cos|tan2?))\(")
_INPUTS = "in_i { a = 0.9, b = 1.3 } "
_PAIR = "dudt_i { dx = 0, dz = 0 } u_i { x = a, z = 0 } "
# Each runs from 0 to 3.
MODELS = {
    "forced": "u_i { x = a, v = 0 } F_i { v, exp(-b * t) - a * x } out { x * v }",
    "events": "u_i { x = a, v = 0 } F_i { v, -9 * b } stop { x } reset_i { 0, -a * v }",
    "modes": "u { x = a } F { b * (1 - 2 * N) - x } stop_i { x - 0.2, x - 1 } reset { x }",
    "terminal": "u { x = a } F { -b * x } stop_i { x - 0.3, x - 0.3, x - a }",
    "switches": "u { x = a } F { heaviside(t - b) * heaviside(4 - t * t) - x }",
    "mass": _PAIR + "M_i { (b + t) * dx + dz, a * dz } F_i { -x * z - x, x - z }",
    "constraint": _PAIR + "M_i { b * dx, 0 } F_i { -z * x - 0.3, z * z * z + z - x }"
    "stop { x - 0.5 } reset_i { x + b / 3, z }",
    "dependent rows": _PAIR + "M_i { dx - dz, dz - dx } F_i { b - x, -a * z * z * z - z }",
    "limiter": "u { x = 0 } F { b * (2 - t) - 1e8 * max(x - a, 0) }",
    "runs out": "u_i { x = a, z = 0 } F_i { -b * x / (1e-9 + x), x - z }",
    "stiff": "u_i { x = a, z = 0 } F_i { -1e3 * b * (x - z), 1 - z }",
    "blows up": "u { x = a } F { b * x * x }",
    "leaves its domain": "u_i { x = a, z = 0 } F_i { -b, sqrt(x) }",
    "no consistent state": _PAIR + "M_i { dx, 0 } F_i { -x, z * z + b }",
    "piles up": "u_i { x = a, v = 0 } F_i { v, -9 * b } stop { x } reset_i { 0, -0.5 * v }",
    "starts with NaN": "u { x = log(a - b) } F { -x }",
}
NON_STIFF = ("lotka_volterra", "bouncing_ball", "pk_dosing", "neural_ode(16)")
CASES = [
    *(f"{name}/{method}" for name in MODELS for method in ("bdf", "tsit5")),
    *(f"{name}/bdf" for name in problems.ALL if name not in ("heat2d(100)", "neural_ode(64)")),
    *(f"{name}/tsit5" for name in NON_STIFF),
]
QUICK = {name for name in CASES if name.partition("/")[0] in MODELS}


def digest(*parts):
    hasher = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        # Processors disagree on the sign of a NaN.
        hasher.update(
            np.where(np.isnan(part), np.nan, part).tobytes() if is_array else repr(part).encode()
        )
    return hasher.hexdigest()[:12]


def _describe(result):
    events = [part for event in result.events for part in (event.t, event.index, event.dt_dp)]
    return {
        "results": digest(result.t, result.y, result.modes, result.sens, *events),
        "stats": " ".join(map(str, tuple(result.stats)[:5])),
        "messages": digest(*map(str, result.notes), result.failure and result.failure.message),
    }


def measure(case):
    name, _, method = case.partition("/")
    if name in MODELS:
        source, params, times = _INPUTS + MODELS[name], np.array([0.9, 1.3]), np.arange(13) / 4
        options = Options(method=method)
    else:
        problem = problems.load(name)
        source, params, times = problem.source, problem.params, problem.t_eval
        options = Options(method=method, **problem.tolerances(1e-6))
    assert not _CALLS_LIBM.search(source)
    solver = Solver(compile_system(source))
    runs = {
        "times": solver.solve(times, params, options),
        "steps": solver.solve(float(times[-1]), params, options),
    }
    found = {"given": digest(source, params, times)}
    if len(params):
        varied = options._replace(sensitivities=tuple(range(len(params)))[:2])
        runs["forward"] = solver.solve(times, params, varied)
        gradient = solver.gradient(times, lambda y: (0.0, y), params, options)
        runs["adjoint"], found["gradient"] = gradient.trajectory, digest(gradient.grad)
    return found | {key: " / ".join(_describe(run).values()) for key, run in runs.items()}


def main(patterns):
    recorded = json.loads(PATH.read_text(encoding="utf-8")) if PATH.exists() else {}
    for case in CASES:
        if any(fnmatch.fnmatchcase(case, pattern) for pattern in patterns or ["*"]):
            found = measure(case)
            if found != recorded.get(case):
                print(case)
            recorded[case] = found
    kept = {case: recorded[case] for case in CASES if case in recorded}
    PATH.write_text(json.dumps(kept, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
