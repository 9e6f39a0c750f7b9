"""From text to the first solution, each time in a new process."""

import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from os import environ

from benchmarks import contestants, problems
from benchmarks.contestants import OURS
from benchmarks.curves import REFERENCE_RTOL
from benchmarks.timing import timed
from benchmarks.workers import Worker

PROBLEMS = ("robertson", "battery_spme", "battery_dfn")
# Unrelated models whose solves put each kind of solver in the cache.
_PRIMERS = ("bouncing_ball", "transistor_amplifier", "heat1d(70)", "heat2d(20)")


def prime(cache):
    """Fill `cache` as a user's would be after earlier work on other models."""
    with Worker(cache) as worker:
        for name in _PRIMERS:
            worker.call(first_solution, OURS, problems.load(name))


@contextmanager
def new_process(primed=None):
    """Yield a new worker with a cache of its own: empty, or a copy of `primed`."""
    with tempfile.TemporaryDirectory() as cache:
        if primed:
            shutil.copytree(primed, cache, dirs_exist_ok=True)
        with Worker(cache) as worker:
            yield worker


def first_solution(contestant, problem):
    """Return the seconds to compile, and to compile and solve, after the import."""
    import_module("diffsl_lab" if contestant == OURS else contestant)
    compiling = contestants.enter(contestant, problem)
    return compiling, compiling + contestants.measure("solve", REFERENCE_RTOL, 0)[0]


def after_an_edit(problem, repeats):
    """Return the seconds to compile `problem` again, after the slowest of three kinds of edit."""
    import diffsl_lab

    first_solution(OURS, problem)
    head, header, rest = re.split(r"^(F_i \{)", problem.source, maxsplit=1, flags=re.MULTILINE)
    number = re.search(r"[0-9]\.[0-9]", head).end()
    seconds = []
    for digit, function in enumerate(("cos", "exp", "cosh")[:repeats], 1):
        edits = (
            f"{head[:number]}{digit}{head[number:]}{header}{rest}",
            f"{head}{header}{function}(0 * t) *{rest}",
            f"{head}added {{ {function}(t * t / 1e99) }}\n{header}added *{rest}",
        )
        seconds.append([timed(partial(diffsl_lab.compile, text))[0] for text in edits])
    return max(map(min, zip(*seconds, strict=True)))


def measure(problem, primed, repeats, with_peer, peer_compile=None):
    """Return the best times to a first solution. A slow `peer_compile`, once known, is reused."""
    samples = {"ours": [], "ours_empty": [], "peer": []}
    for _ in range(repeats):
        for key, cache in (("ours", primed), ("ours_empty", None)):
            with new_process(cache) as worker:
                samples[key].append(worker.call(first_solution, OURS, problem)[1])
        if with_peer and (peer_compile is None or peer_compile < 2):
            with new_process() as worker:
                peer_compile, total = worker.call(first_solution, "pydiffsol", problem)
            samples["peer"].append(total)
    # Where only its compile is known, the peer's solve is left out, which favours the peer.
    samples["peer"] = samples["peer"] or [peer_compile]
    with new_process(primed) as worker:
        samples["ours_edit"] = [worker.call(after_an_edit, problem, repeats)]
    return {key: min(found) for key, found in samples.items()} | {"peer_compile": peer_compile}


def from_import(repeats):
    """Return the best times of two whole processes: a first Robertson solve, and SciPy's import."""
    problem = problems.load("robertson")
    solve = f"solve({problem.t_eval.tolist()}, **{problem.tolerances(REFERENCE_RTOL)})"
    scripts = {
        "ours": f"import diffsl_lab; diffsl_lab.compile({problem.source!r}).{solve}",
        "scipy": "import scipy.integrate",
    }
    best = dict.fromkeys(scripts, float("inf"))
    for _ in range(repeats):
        for key, script in scripts.items():
            with tempfile.TemporaryDirectory() as cache:
                settings = {"env": environ | {"DIFFSL_LAB_CACHE": cache}, "check": True}
                run = partial(subprocess.run, [sys.executable, "-c", script], **settings)
                best[key] = min(best[key], timed(run)[0])
    return best
