"""Work-precision curves of every contestant on one problem, with their runs interleaved."""

import time

from benchmarks import contestants
from benchmarks.contestants import OURS
from benchmarks.curves import REFERENCE_RTOL, WRONG
from benchmarks.workers import Failed

RTOLS = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
# Ours must span the peers' errors, which differ a hundredfold at one tolerance.
OUR_RTOLS = (1e-3, *RTOLS, 1e-9)
# A peer this many times slower than pydiffsol gets no whole curve.
_OUT_OF_THE_RACE = 2.5
_SETUP_TIMEOUT = 180
_LONG_SOLVE = 2e-3


class Race:
    """One problem. `compile_seconds` has each contestant's time to set it up."""

    def __init__(self, problem, workers, effort):
        self.problem, self.workers, self.effort = problem, workers, effort
        self.compile_seconds = {}

    def run(self, task):
        """Return each contestant's curve, and why any run failed."""
        self._points, self._failures = {}, {}
        able = [n for n in self.workers if contestants.CONTESTANTS[n].can_do(self.problem, task)]
        for name in able:
            self._sample(name, task, REFERENCE_RTOL, 5 * self.effort.sample)
        finalists = self._finalists(able)
        for name in finalists:
            self._sample(name, task, REFERENCE_RTOL, self.effort.warm_up)
        # A large model is optimised later, and may get only one round in which to show it.
        if any(point["seconds"] > _LONG_SOLVE for point in self._curve(OURS)):
            self._sample(OURS, task, REFERENCE_RTOL, self.effort.warm_up)

        start = time.perf_counter()
        for _ in range(self.effort.rounds):
            for rtol in OUR_RTOLS:
                for name in finalists:
                    if name == OURS or rtol in RTOLS:
                        self._sample(name, task, rtol, self.effort.sample)
            if time.perf_counter() - start > self.effort.budget:
                break
        return {
            "curves": {name: self._curve(name) for name in able},
            "failures": {
                f"{name} at {rtol:g}": why for (name, rtol), why in self._failures.items()
            },
        }

    def _curve(self, name):
        points = (point for (owner, _), point in self._points.items() if owner == name)
        return sorted(points, key=lambda point: -point["rtol"])

    def _finalists(self, able):
        """Return us, pydiffsol, and the fastest other peer if its first run was close enough."""
        first = {name: point for (name, _), point in self._points.items() if name != OURS}
        rival = first.pop("pydiffsol", None)
        bar = rival["seconds"] if rival and rival["error"] <= WRONG else float("inf")
        hopeful = [
            name
            for name, point in first.items()
            if point["error"] <= 100 * WRONG and point["seconds"] <= _OUT_OF_THE_RACE * bar
        ]
        fastest = min(hopeful, key=lambda name: first[name]["seconds"], default=None)
        return [name for name in able if name in (OURS, "pydiffsol", fastest)]

    def _sample(self, name, task, rtol, seconds):
        if (name, rtol) in self._failures:
            return
        worker = self.workers[name]
        try:
            if name not in self.compile_seconds or not worker.is_running:
                entering = contestants.enter, name, self.problem
                self.compile_seconds[name] = worker.call(*entering, timeout=_SETUP_TIMEOUT)
            patience = self.effort.timeout * (6 if name in (OURS, "pydiffsol") else 1)
            taken, error = worker.call(contestants.measure, task, rtol, seconds, timeout=patience)
            if error == float("inf"):
                raise Failed("it stopped early, or gave NaN")
        except Failed as failure:
            self._failures[name, rtol] = str(failure)
            return
        point = self._points.setdefault((name, rtol), {"rtol": rtol, "seconds": taken})
        point.update(seconds=min(point["seconds"], taken), error=error)
