"""A likelihood with its gradient, and the time to the first of them, against AMICI.

    python -m benchmarks.petab_race PROBLEMS --amici PYTHON --models FOLDER

PROBLEMS is the PEtab Benchmark Collection, as a folder or a zip archive. PYTHON belongs to an
environment with `amici[petab]` and SciPy. AMICI's models are built in FOLDER once, and their import
times are kept with them.

All times are of the processor, summed over threads, at rtol = atol = 1e-8. AMICI's is that of its
solver alone, by its faster method; ours is that of the whole call. Neither import time counts
Python's loading of the libraries. Our first gradient is timed with an empty cache, by the clock.
"""

import argparse
import json
import subprocess
import time
import warnings
from pathlib import Path
from statistics import geometric_mean

from benchmarks.archives import unpacked
from benchmarks.startup import new_process

PROBLEMS = "Boehm Zheng Fiedler Sneyd Brannmark Fujita Bachmann Isensee".split()
TOLERANCES = {"rtol": 1e-8, "atol": 1e-8}
REPEATS = 20
WARM_UP_SECONDS = 8


def ours(path):
    import diffsl_lab as dl
    import diffsl_lab.fitting.petab.problem

    warnings.simplefilter("ignore", dl.ModelWarning)
    started = time.perf_counter()
    problem = dl.load_petab(path)
    nllh, _ = problem.objective(**TOLERANCES)
    first, times = time.perf_counter() - started, []
    deadline = time.process_time() + WARM_UP_SECONDS  # Long enough for optimised code to arrive.
    while time.process_time() < deadline or len(times) < REPEATS:
        started = time.process_time()
        problem.objective(**TOLERANCES)
        times.append(time.process_time() - started)
    return {"nllh": nllh, "first": first, "gradient": min(times)}


def amici(python, path, folder):
    script = Path(__file__).with_name("amici_peer.py")
    command = [python, script, path, folder / path.stem, str(REPEATS)]
    done = subprocess.run(command, capture_output=True, text=True, encoding="utf-8")
    if done.returncode:
        raise SystemExit(f"AMICI failed on {path.name}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def race(collection, options):
    print("| Problem | Gradient, ms | AMICI | Ratio | First, s | AMICI's import | Ratio |")
    print("|---|---|---|---|---|---|---|")
    ratios = []
    for name in options.only:
        path = next(
            path for path in collection.rglob(f"{name}*.yaml") if path.stem == path.parent.name
        )
        with new_process() as worker:
            we = worker.call(ours, path, timeout=1200)
        they = amici(options.amici, path, options.models)
        if abs(we["nllh"] - they["nllh"]) > 1e-3 * abs(they["nllh"]) + 0.01:
            raise SystemExit(f"{name}: the likelihoods differ, {we['nllh']} and {they['nllh']}")
        fastest = min(they[method] for method in ("forward", "adjoint") if method in they)
        ratios.append((fastest / we["gradient"], they["import"] / we["first"]))
        print(
            f"| {name} | {1e3 * we['gradient']:.3g} | {1e3 * fastest:.4g} | {ratios[-1][0]:.1f} "
            f"| {we['first']:.2f} | {they['import']:.0f} | {ratios[-1][1]:.1f} |",
            flush=True,
        )
    gradient, first = map(geometric_mean, zip(*ratios, strict=True))
    print(f"| Geometric mean | | | {gradient:.1f} | | | {first:.1f} |")


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.petab_race",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("problems", type=Path)
    parser.add_argument("--amici", required=True, metavar="PYTHON")
    parser.add_argument("--models", type=Path, default=Path("build/amici"), metavar="FOLDER")
    parser.add_argument("--only", nargs="+", default=PROBLEMS, metavar="NAME")
    options = parser.parse_args()
    with unpacked(options.problems) as collection:
        race(collection, options)


if __name__ == "__main__":
    main()
