"""Reaction networks against libRoadRunner: from the SBML file to a first solution, and solving.

Each contestant meets each model in a new process, with its libraries imported. Our cache holds
what solving a few unrelated models leaves there. Both work to the same tolerances.
"""

import argparse
import tempfile
import time
import zipfile
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.startup import new_process, prime
from benchmarks.workers import Failed

TIMES = np.linspace(0, 100, 101)
RTOL, ATOL = 1e-8, 1e-12
# Long enough for the optimising tier to have taken over.
_SOLVING_SECONDS = 2


def ours(path):
    model = import_module("diffsl_lab").load(path)
    return lambda: model.solve(TIMES, rtol=RTOL, atol=ATOL)


def peer(path):
    runner = import_module("roadrunner").RoadRunner(path)
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = RTOL, ATOL

    def solve():
        runner.reset()
        runner.simulate(TIMES[0], TIMES[-1], len(TIMES))

    return solve


def race(contestant, path, clock):
    """Return the seconds to the first solution, and those of the best later solve."""
    for library in ("diffsl_lab.importing.sbml", "roadrunner"):
        import_module(library)
    started = clock()
    solve = contestant(path)
    solve()
    first, laps = clock() - started, []
    while len(laps) < 5 or sum(laps) < _SOLVING_SECONDS:
        started = clock()
        solve()
        laps.append(clock() - started)
    return first, min(laps)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.networks", description=__doc__)
    parser.add_argument("models", type=Path, help="a folder or zip archive with SBML files")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the models' paths")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    with tempfile.TemporaryDirectory() as unpacked, tempfile.TemporaryDirectory() as primed:
        folder = options.models
        if not folder.is_dir():
            with zipfile.ZipFile(folder) as archive:
                archive.extractall(folder := Path(unpacked))
        prime(primed)
        paths = [p for p in sorted(folder.rglob("*.xml")) if any(o in str(p) for o in options.only)]
        report(paths, primed, clock)


def report(paths, primed, clock):
    print("| Model | First solution, ms | Peer | Ratio | Solve, ms | Peer | Ratio |")
    print("|---" * 7 + "|")
    ratios = []
    for path in paths:
        times = []
        try:
            for contestant in (ours, peer):
                with new_process(primed) as worker:
                    times.append(worker.call(race, contestant, str(path), clock))
        except Failed as failure:
            print(f"| {path.parent.name} | {contestant.__name__} failed: {failure} |")
            continue
        ratios.append([b / a for a, b in zip(*times, strict=True)])
        cells = (
            f"{1e3 * a:.4g} | {1e3 * b:.4g} | {b / a:.2f}" for a, b in zip(*times, strict=True)
        )
        print(f"| {path.parent.name} | {' | '.join(cells)} |", flush=True)
    for title, summary in (("Geometric mean", geometric_mean), ("Least", min)):
        cells = (f" | | {summary(column):.2f}" for column in zip(*ratios, strict=True))
        print(f"| {title} |{' |'.join(cells)} |")


if __name__ == "__main__":
    main()
