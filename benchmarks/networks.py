"""Reaction networks against libRoadRunner: the first solution, solving, and a gradient.

For the time from the SBML file to a first solution, each contestant meets each model in a new
process, with its libraries imported. Our cache holds what solving a few unrelated models leaves
there: the solver, for plain and for forced models, but none of the network's own code.

Solves are compared at the error that the peer gets at rtol 1e-8 and atol 1e-12. A gradient, by all
inputs, is counted in our own solves at those tolerances. Last comes a large network as someone
would type it.
"""

import argparse
import tempfile
import time
import warnings
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import curves, timing
from benchmarks.archives import unpacked
from benchmarks.generated_networks import as_diffsl, as_sbml, generate
from benchmarks.markdown import duration, factor, table
from benchmarks.startup import new_process, prime
from benchmarks.timing import best_of, least_time, timed
from benchmarks.workers import Failed, Worker

TIMES = np.linspace(0, 100, 101)
RTOL = 1e-8
GENERATED_SIZES = (12, 30, 75, 200, 600)
TYPED_REACTIONS = 3000
_ATOL_PER_RTOL = 1e-4
_OUR_RTOLS, _PEERS_RTOLS, _FINEST_RTOL = np.logspace(-5, -10, 6), np.logspace(-7, -9, 3), 1e-12


class _Ours:
    def __init__(self, path):
        self.model = import_module("diffsl_lab").load(path)

    def solve(self, rtol=RTOL):
        return self.model.solve(TIMES, rtol=rtol, atol=rtol * _ATOL_PER_RTOL)

    def gradient(self, weights):
        tolerances = {"rtol": RTOL, "atol": RTOL * _ATOL_PER_RTOL}
        return self.model.gradient(TIMES, lambda y: (0.0, weights), **tolerances)


class _Peer:
    def __init__(self, path):
        self.runner, self._rtol = import_module("roadrunner").RoadRunner(path), None

    def solve(self, rtol=RTOL):
        runner = self.runner
        if rtol != self._rtol:
            integrator, self._rtol = runner.integrator, rtol
            integrator.relative_tolerance = rtol
            integrator.absolute_tolerance = rtol * _ATOL_PER_RTOL
        runner.reset()
        return runner.simulate(TIMES[0], TIMES[-1], len(TIMES))


def _solve_forced_models():
    """Each kind of forcing has a build of the solver, which a machine makes once."""
    for forcing in ("exp(-t)", "heaviside(t - 1)", "exp(-t) * heaviside(t - 1)"):
        import_module("diffsl_lab").compile(f"u {{ 1 }} F {{ {forcing} - u }}").solve(TIMES)


def first_solution(contestant, path, clock):
    for library in ("diffsl_lab.importing.sbml", "roadrunner"):
        import_module(library)
    return timed(lambda: contestant(path).solve(), clock)[0]


def solving(path, effort, clock):
    """Return both times at equal error, that error, and a gradient's cost in our solves."""
    warnings.simplefilter("ignore")
    ours, peer = _Ours(path), _Peer(path)
    runner, held = peer.runner, peer.runner.model
    species = {*held.getFloatingSpeciesIds(), *held.getBoundarySpeciesIds()}
    finest = ours.solve(_FINEST_RTOL)
    changing = dict.fromkeys([*held.getFloatingSpeciesIds(), *runner.getRateRuleIds()])
    names = [name for name in changing if np.isfinite(finest[name]).all()]
    runner.timeCourseSelections = [
        f"[{name}]" if name in species and not runner.getHasOnlySubstanceUnits(name) else name
        for name in names
    ]
    answer = np.array([finest[name] for name in names])
    scale = np.abs(answer).max(axis=1, keepdims=True) + _ATOL_PER_RTOL

    def curve(contestant, rtols, values):
        points = []
        for rtol in rtols.tolist():
            run = partial(timed, partial(contestant.solve, rtol), clock)
            seconds, result = best_of(run, effort.rounds * effort.sample)
            error = float((np.abs(values(result) - answer) / scale).max())
            points.append({"rtol": rtol, "seconds": seconds, "error": error})
        return points

    weights = np.isfinite(finest.y) * 1.0
    ours.gradient(weights)
    gradient = least_time(partial(ours.gradient, weights), 3 * effort.warm_up, clock)
    solve = least_time(ours.solve, 3 * effort.warm_up, clock)
    our_curve = curve(ours, _OUR_RTOLS, lambda solution: [solution[name] for name in names])
    their_curve = curve(peer, _PEERS_RTOLS, np.transpose)
    # The fit at the middle tolerance. The answer is no better than its own tolerance.
    error = geometric_mean(max(point["error"], 100 * _FINEST_RTOL) for point in their_curve)
    return {
        "error": error,
        "ours": curves.seconds_at(our_curve, error),
        "theirs": geometric_mean(point["seconds"] for point in their_curve),
        "gradient": gradient / solve,
    }


def typed(reactions, clock):
    """Return the seconds to compile, then to a first solution, then to a first gradient."""
    text, compile_text = as_diffsl(generate(reactions)), import_module("diffsl_lab").compile
    compiling, model = timed(lambda: compile_text(text), clock)
    solution, _ = timed(lambda: model.solve(TIMES), clock)
    gradient, _ = timed(lambda: model.gradient(TIMES, lambda y: (y.sum(), np.ones_like(y))), clock)
    return {"compile": compiling, "solution": solution, "gradient": gradient}


@contextmanager
def _files(models):
    """Yield the SBML files in a folder or archive by name, or else generated ones."""
    with tempfile.TemporaryDirectory() as generated, unpacked(models or Path(generated)) as folder:
        if models is None:
            for size in GENERATED_SIZES:
                (folder / f"generated({size}).xml").write_text(as_sbml(generate(size)))
        paths = sorted(folder.rglob("*.xml"))
        yield {p.stem if p.parent == folder else p.parent.name: str(p) for p in paths}


def measure(models, effort, only=("",), clock=time.perf_counter, progress=print):
    """Return plain data: the `models` that ran and those that `failed`, and the `typed` one."""
    found = {"models": {}, "failed": {}}
    with _files(models) as files, tempfile.TemporaryDirectory() as primed:
        prime(primed)
        with Worker(primed) as worker:
            worker.call(_solve_forced_models)
        with new_process(primed) as lasting:
            for name, path in files.items():
                if not any(part in name for part in only):
                    continue
                progress(f"networks {name}")
                try:
                    row = lasting.call(solving, path, effort, clock, timeout=900)
                    for key, contestant in (("ours_first", _Ours), ("theirs_first", _Peer)):
                        with new_process(primed) as worker:
                            row[key] = worker.call(first_solution, contestant, path, clock)
                    found["models"][name] = row
                except Failed as failure:
                    found["failed"][name] = str(failure)
        with new_process(primed) as worker:
            found["typed"] = worker.call(typed, TYPED_REACTIONS, clock)
    return found


def goals(found):
    """Return each measure with its value, and the least or the most that it should be."""
    rows = found["models"].values()
    first = [row["theirs_first"] / row["ours_first"] for row in rows]
    solves = [row["theirs"] / row["ours"] for row in rows]
    gradients = [row["gradient"] for row in rows]
    return [
        ("SBML to first solution against libRoadRunner, mean", geometric_mean(first), 1, None),
        ("Solving a network against libRoadRunner, mean", curves.mean_ratio(solves), 8, None),
        ("Solving a network against libRoadRunner, least", min(solves), 4, None),
        ("A network's gradient in our solves, mean", geometric_mean(gradients), None, 8),
        ("A network's gradient in our solves, most", max(gradients), None, 25),
    ]


def tables(found):
    """Return the title, the header and the rows of each table."""

    def race(ours, theirs):
        return [duration(ours), duration(theirs), factor(theirs / ours)]

    header = ["Model", "First solution", "libRoadRunner", "Ratio"]
    header += ["Solve", "libRoadRunner", "Ratio", "At error", "Gradient, in solves"]
    rows = [
        [
            name,
            *race(row["ours_first"], row["theirs_first"]),
            *race(row["ours"], row["theirs"]),
            f"{row['error']:.0e}",
            f"{row['gradient']:.1f}",
        ]
        for name, row in found["models"].items()
    ]
    rows += [[name, f"failed: {why}", *"-" * 7] for name, why in found["failed"].items()]
    return [
        ("Reaction networks", header, rows),
        (
            f"{TYPED_REACTIONS:,} reactions, typed as a tensor each",
            ["Compiling", "Then to the first solution", "Then to the first gradient"],
            [[duration(seconds) for seconds in found["typed"].values()]],
        ),
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.networks", description=__doc__)
    about = "a folder or zip archive with SBML files (default: generated networks)"
    parser.add_argument("models", type=Path, nargs="?", help=about)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the models' names")
    timing.add_flags(parser)
    options = parser.parse_args()
    found = measure(options.models, options.effort, options.only, options.clock)
    for title, header, rows in tables(found):
        print(f"\n{title}\n\n{table(header, rows)}")
    print()
    for title, value, *_ in goals(found):
        print(f"{title}: {value:.2f}×")


if __name__ == "__main__":
    main()
