"""How every benchmark takes its times."""

import threading
import time
from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Effort:
    """Seconds of warm-up and of each sample; the most rounds, and the seconds to spend on them."""

    warm_up: float
    sample: float
    rounds: int
    budget: float
    timeout: float


FULL = Effort(warm_up=1.0, sample=0.02, rounds=5, budget=3.0, timeout=10)
QUICK = Effort(warm_up=0.5, sample=0.005, rounds=1, budget=0.0, timeout=5)


def add_flags(parser):
    """Add the flags that choose an `effort` and a `clock`."""
    add = partial(parser.add_argument, action="store_const")
    add("--quick", dest="effort", const=QUICK, default=FULL, help="a rough look")
    clocks = {"const": time.process_time, "default": time.perf_counter}
    add("--cpu-time", dest="clock", help="for a busy machine", **clocks)


def timed(function, clock=time.perf_counter):
    """Return how long `function()` takes, and its result."""
    start = clock()
    result = function()
    return clock() - start, result


def best_of(run, seconds):
    """Call `run()`, which gives `(seconds, result)`, for `seconds` and at least once.

    Returns the shortest time and the last result.
    """
    end = time.perf_counter() + seconds
    best, result = run()
    while time.perf_counter() < end:
        end += _wait_for_builds()
        taken, result = run()
        best = min(best, taken)
    return best, result


def least_time(function, seconds, clock=time.perf_counter):
    """Return the shortest time of `function()`, called for `seconds` and at least once."""
    return best_of(partial(timed, function, clock), seconds)[0]


def _wait_for_builds():
    """Return how long diffsl-lab took to finish the code that it builds beside its solves."""
    builders = [each for each in threading.enumerate() if each.name == "diffsl-lab-optimise"]
    return timed(lambda: [each.join() for each in builders])[0] if builders else 0.0
