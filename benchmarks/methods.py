"""Each method against the others at equal error, and how near `"auto"` comes to the best.

python -m benchmarks.methods [PROBLEM...]
"""

import math
import sys
import time
from functools import partial

import diffsl_lab as dl
from benchmarks import curves, problems
from benchmarks.races import OUR_RTOLS
from benchmarks.timing import FULL, least_time
from diffsl_lab.solver import METHODS

_TIGHT = 1e-7
_ROUNDING = 1e-11
_HOPELESS = 8
"""A method that needs this many times the calls of F that BDF does gets no curve."""


def measure(problem, effort):
    """Return each method's work-precision curve. The runs are interleaved."""
    model = dl.compile(problem.source)

    def solve(method, rtol, **options):
        options |= problem.tolerances(rtol)
        return model.solve(problem.t_eval, problem.params, method=method, **options)

    calls, points = solve("bdf", curves.REFERENCE_RTOL).stats.rhs_calls, {}
    for method in METHODS:
        try:
            solve(method, curves.REFERENCE_RTOL, max_steps=_HOPELESS * calls // 6)
        except dl.SolveError:
            continue
        for rtol in (curves.REFERENCE_RTOL, _TIGHT):  # "auto" runs other code for each.
            for _ in range(3):
                solve(method, rtol)
            least_time(partial(solve, method, rtol), effort.warm_up / 2)
        for rtol in OUR_RTOLS:
            error = problem.error(solve(method, rtol).y)
            points[method, rtol] = {"rtol": rtol, "seconds": math.inf, "error": error}
    start = time.perf_counter()
    for _ in range(effort.rounds):
        for (method, rtol), point in sorted(points.items(), key=lambda item: -item[0][1]):
            taken = least_time(partial(solve, method, rtol), effort.sample)
            point["seconds"] = min(point["seconds"], taken)
        if time.perf_counter() - start > 2 * effort.budget:
            break
    found = {}
    for (method, _), point in points.items():
        found.setdefault(method, []).append(point)
    return found


def compare(found):
    """Return BDF's usual error, each method's time to reach it, and auto's over the best."""
    error = max(curves.usual_error(found["bdf"]), _ROUNDING)
    seconds = {method: curves.seconds_at(curve, error) for method, curve in found.items()}
    best = min(taken for method, taken in seconds.items() if method != "auto")
    return error, seconds, seconds.get("auto", math.inf) / best


def main(names):
    for name in names or problems.ALL:
        error, seconds, ratio = compare(measure(problems.load(name), FULL))
        times = ", ".join(f"{method} {1e6 * taken:.0f}" for method, taken in seconds.items())
        print(f"{name}: auto {ratio:.2f} times the best at {error:.0e}; µs: {times}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
