"""Measure diffsl-lab against its peers, and print the tables."""

import argparse
import json
import platform
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from benchmarks import (
    methods,
    networks,
    orbit_sweeps,
    orbits,
    plots,
    problems,
    races,
    report,
    scaling,
    startup,
)
from benchmarks.contestants import OURS, PACKAGES
from benchmarks.markdown import write_measured
from benchmarks.timing import FULL, QUICK
from benchmarks.workers import Worker
from diffsl_lab.threads import available_cores

ROOT = Path(__file__).resolve().parents[1]
ROWS = (
    *report.TASKS,
    "methods",
    "orbits",
    "orbit_sweeps",
    "networks",
    "startup",
    "threads",
    "scaling",
)
ROW_PEERS = {"orbits": "heyoka", "orbit_sweeps": "heyoka", "networks": "libroadrunner"}
"""The rows that have a peer of their own, and its package."""
QUICK_PROBLEMS = ("robertson", "lotka_volterra", "hires", "pk_dosing", "heat1d(1000)")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS, help="what to measure (default: all)")
    add("--problems", nargs="+", metavar="NAME", help="such as hires 'heat1d(500)' (default: all)")
    add("--peers", nargs="*", choices=list(PACKAGES), default=list(PACKAGES))
    add("--networks", type=Path, metavar="PATH", help="SBML files (default: generated networks)")
    add("--quick", action="store_true", help="a rough look: fewer runs, problems and states")
    add("--json", type=Path, default=ROOT / "build" / "benchmarks.json", help="where results go")
    add("--update", action="store_true", help="keep the results in the JSON file not run again")
    add("--report-only", action="store_true", help="measure nothing: report on the JSON file")
    add("--docs", type=Path, metavar="FILE", help="write tables and plots: docs/performance.md")
    arguments = parser.parse_args()
    for peer in list(arguments.peers):
        if not find_spec(PACKAGES[peer]):
            progress(f"leaving out {peer}: {PACKAGES[peer]} is not installed")
            arguments.peers.remove(peer)
    missing = {row for row in arguments.rows if row in ROW_PEERS and not is_installed(row)}
    arguments.rows = [row for row in arguments.rows if row not in missing]
    if arguments.problems is None:
        chosen = QUICK_PROBLEMS if arguments.quick else problems.ALL
        arguments.problems = [
            n for n in chosen if n not in problems.BATTERIES or find_spec("pybamm")
        ]
    for name in arguments.problems:
        try:
            answer = problems.load(name).y
        except (KeyError, FileNotFoundError):
            answer = None
        if answer is None:
            parser.error(f"no problem `{name}` with an answer; try {', '.join(problems.ALL)}")
    return arguments


def is_installed(row):
    try:
        return bool(version(ROW_PEERS[row]))
    except PackageNotFoundError:
        progress(f"leaving out {row}: {ROW_PEERS[row]} is not installed")
        return False


_STARTED = time.perf_counter()


def progress(message):
    print(f"[{time.perf_counter() - _STARTED:4.0f} s] {message}", file=sys.stderr, flush=True)


def machine(peers):
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    packages = dict.fromkeys(["diffsl-lab", "llvmlite", *peers])
    return {
        "cpu": model[1] if model else platform.processor() or platform.machine(),
        "cores": available_cores(),
        "system": f"{platform.system()}, Python {platform.python_version()}",
        "versions": {package: version(package) for package in packages},
    }


def tasks_for(problem, rows):
    # Forward sensitivities are for few inputs; on the largest grid they would only add time.
    is_moderate = (
        problem.sens is not None and len(problem.params) < 1000 and len(problem.y) < 10_000
    )
    has_adjoint = problem.name.startswith("neural_ode") and "adjoint" in rows
    wanted = {
        "solve": "solve" in rows or has_adjoint,  # A gradient's cost is counted in solves.
        "sens": "sens" in rows and is_moderate,
        "adjoint": has_adjoint,
        "sweep": "sweep" in rows and problem.name in ("robertson", "lotka_volterra"),
    }
    return [task for task, is_wanted in wanted.items() if is_wanted]


def run_races(arguments, effort, results):
    """Fill in the work-precision results, and return pydiffsol's compile time for each problem."""
    compile_seconds = {}
    with tempfile.TemporaryDirectory() as cache, ExitStack() as stack:
        workers = {name: stack.enter_context(Worker(cache)) for name in (OURS, *arguments.peers)}
        for name in arguments.problems:
            race = races.Race(problems.load(name), workers, effort)
            for task in tasks_for(race.problem, arguments.rows):
                progress(f"{task} {name}")
                results.setdefault(task, {})[name] = found = race.run(task)
                for run, why in found["failures"].items():
                    progress(f"  {run} failed: {' '.join(why.split())}")
            compile_seconds[name] = race.compile_seconds.get("pydiffsol")
    return compile_seconds


def run_startup(arguments, primed, peer_compile, results):
    repeats, with_peer = 1 if arguments.quick else 3, "pydiffsol" in arguments.peers
    for name in startup.PROBLEMS:
        if name in arguments.problems:
            progress(f"startup {name}")
            given = problems.load(name), primed, repeats, with_peer, peer_compile.get(name)
            results.setdefault("startup", {})[name] = startup.measure(*given)
    results["import"] = startup.from_import(repeats)


def run_threads(arguments, effort, primed, results):
    found = results.setdefault("threads", {"two": {}, "default": {}})
    large = f"robertson_groups({3000 if arguments.quick else 30_000})"
    with startup.new_process(primed) as worker:
        progress("two threads")
        found["two"]["rhs of 100,000 states"] = worker.call(scaling.rhs_by_threads, 10**5, effort)
        found["two"][large] = worker.call(scaling.solve_by_threads, problems.load(large), 2, effort)
        for name in scaling.THREAD_PROBLEMS:
            if name in arguments.problems:
                progress(f"default threads {name}")
                given = problems.load(name), None, effort
                found["default"][name] = worker.call(scaling.solve_by_threads, *given)


def run_scaling(arguments, effort, primed, results):
    for family in scaling.FAMILIES:
        progress(f"scaling {family}")
        found = results.setdefault("scaling", {})[family] = []
        for states in (10**3, 10**4) if arguments.quick else (10**4, 10**5, 10**6):
            with startup.new_process(primed) as worker:
                found.append(worker.call(scaling.at_size, family, states, effort))


def measure(arguments, results):
    effort = QUICK if arguments.quick else FULL
    peers = [*map(PACKAGES.get, arguments.peers), *filter(None, map(ROW_PEERS.get, arguments.rows))]
    kept = results.get("machine", {}).get("versions", {})  # Of the rows that are not run again.
    results |= {"machine": machine(peers), "effort": asdict(effort)}
    results["machine"]["versions"] = kept | results["machine"]["versions"]
    peer_compile = run_races(arguments, effort, results)
    for name in arguments.problems if "methods" in arguments.rows else ():
        progress(f"methods {name}")
        results.setdefault("methods", {})[name] = methods.measure(problems.load(name), effort)
    for name, orbit in orbits.ORBITS.items() if "orbits" in arguments.rows else ():
        progress(f"orbits {name}")
        results.setdefault("orbits", {})[name] = orbits.measure(orbit, effort)
    if "orbit_sweeps" in arguments.rows:
        progress("orbit_sweeps")
        results["orbit_sweeps"] = {"lorenz": orbit_sweeps.measure(effort)}
    if "networks" in arguments.rows:
        results["networks"] = networks.measure(arguments.networks, effort, progress=progress)
    with tempfile.TemporaryDirectory() as primed:
        if set(arguments.rows) & {"startup", "threads", "scaling"}:
            startup.prime(primed)
        if "startup" in arguments.rows:
            run_startup(arguments, primed, peer_compile, results)
        if "threads" in arguments.rows:
            run_threads(arguments, effort, primed, results)
        if "scaling" in arguments.rows:
            run_scaling(arguments, effort, primed, results)
    progress("done")


def write_docs(results, page):
    """Put the tables in the page, and the plots in images/ beside it."""
    text = report.markdown(results)
    (page.parent / "images").mkdir(parents=True, exist_ok=True)
    for task in ("solve", "sens", "adjoint"):
        if task in results:
            image = f"images/work-precision-{task}.png"
            plots.work_precision(results[task], page.parent / image)
            title = report.TASKS[task]
            text += f"\n### Work and precision: {title.lower()}\n\n![{title}]({image})\n"
    write_measured(page, text)


def main():
    arguments, results = parse_arguments(), {}
    if arguments.report_only or (arguments.update and arguments.json.exists()):
        results = json.loads(arguments.json.read_text(encoding="utf-8"))
    if not arguments.report_only:
        try:
            measure(arguments, results)
        finally:  # What was measured before a failure or Ctrl-C is kept.
            arguments.json.parent.mkdir(parents=True, exist_ok=True)
            arguments.json.write_text(json.dumps(results, indent=1), encoding="utf-8")
    print(report.markdown(results))
    if arguments.docs:
        write_docs(results, arguments.docs)


if __name__ == "__main__":
    main()
