"""Solves that are not stiff, against heyoka's Taylor method, at the errors that heyoka gets.

python -m benchmarks.orbits [--method NAME] [PROBLEM...]

Both get the same equations, and are timed through their public API, without compiling. heyoka is
built in several ways, and the fastest counts. The time is that of a solve for the last state alone,
which suits heyoka best. The error is the largest at 101 times, from a solve with the same steps.
"""

import argparse
import itertools
import math
import time
from functools import partial
from typing import NamedTuple

import numpy as np

import diffsl_lab as dl
from benchmarks import curves, timing

TOLERANCES = (1e-5, 1e-10)
OUR_RTOLS = tuple(10.0**-digits for digits in range(3, 15))
BUILDS = ({}, {"fast_math": True}, {"fast_math": True, "slp_vectorize": True})


class Orbit(NamedTuple):
    """`states` has each one's start and rate. The formulas read alike in DiffSL and in Python."""

    states: dict[str, tuple[float, str]]
    end: float
    terms: dict[str, str] = {}  # noqa: RUF012

    @property
    def times(self):
        return np.linspace(0, self.end, 101)

    @property
    def start(self):
        return np.array([start for start, _ in self.states.values()], float)

    def source(self):
        starts = ", ".join(f"{name} = {start!r}" for name, (start, _) in self.states.items())
        terms = "".join(f"{name} {{ {formula} }}\n" for name, formula in self.terms.items())
        rates = ", ".join(rate for _, rate in self.states.values())
        return f"u_i {{ {starts} }}\n{terms}F_i {{ {rates} }}\n"

    def function(self, library, **inputs):
        """Return the rates as a function of the states, with the `sin` and so on of `library`."""
        terms = "".join(f"    {name} = {formula}\n" for name, formula in self.terms.items())
        rates = ", ".join(rate for _, rate in self.states.values())
        names = {name: getattr(library, name) for name in ("sin", "cos", "sqrt", "exp")} | inputs
        exec(f"def rates({', '.join(self.states)}):\n{terms}    return [{rates}]", names)
        return names["rates"]

    def for_heyoka(self, **inputs):
        import heyoka

        states = [heyoka.expression(name) for name in self.states]
        return list(zip(states, self.function(heyoka, **inputs)(*states), strict=True))

    def answer(self, **inputs):
        """Return y[state, time] by Gragg's extrapolated midpoint rule, in extended precision."""
        rates, rows = self.function(np, **inputs), [self.start.astype(np.longdouble)]
        for h in np.diff(self.times.astype(np.longdouble)):
            rows.append(_extrapolate(lambda y: np.array(rates(*y)), rows[-1], h))
        return np.array(rows, float).T


def _extrapolate(f, y, h):
    row = []
    for count in range(2, 18, 2):
        before, now = y, y + h / count * f(y)
        for _ in range(count - 1):
            before, now = now, before + 2 * h / count * f(now)
        above, row = row, [now]
        for j, old in enumerate(above, 1):
            ratio = np.longdouble(count) / (count - 2 * j)
            row.append(row[-1] + (row[-1] - old) / (ratio**2 - 1))
        if above and np.max(abs(row[-1] - row[-2]) / (1 + abs(y))) < 100 * np.finfo(y.dtype).eps:
            return row[-1]
    return _extrapolate(f, _extrapolate(f, y, h / 2), h / 2)


def _bodies(masses, places, speeds, end):
    """Return point masses in a plane, under their own gravity."""
    bodies, terms, states = range(len(masses)), {}, {}
    for i, j in itertools.combinations(bodies, 2):
        terms |= {f"{axis}{i}to{j}": f"{axis}{j} - {axis}{i}" for axis in "xy"}
        terms[f"pull{i}to{j}"] = f"(x{i}to{j}**2 + y{i}to{j}**2)**-1.5"
    for i, (k, axis) in itertools.product(bodies, enumerate("xy")):
        pairs = {j: f"{min(i, j)}to{max(i, j)}" for j in bodies if j != i}
        pulls = (f"{'+-'[j < i]} {masses[j]} * ({axis}{p} * pull{p})" for j, p in pairs.items())
        states[f"{axis}{i}"] = places[i][k], f"v{axis}{i}"
        states[f"v{axis}{i}"] = speeds[i][k], " ".join(pulls).removeprefix("+ ")
    return Orbit(states, end, terms)


LORENZ = {"x": (1, "10 * (y - x)"), "y": (1, "x * (rho - z) - y"), "z": (1, "x * y - 8 / 3 * z")}
ORBITS = {
    "kepler": Orbit(
        {"x": (0.5, "p"), "y": (0, "q"), "p": (0, "-x * pull"), "q": (3**0.5, "-y * pull")},
        20 * math.pi,
        {"pull": "(x**2 + y**2)**-1.5"},
    ),
    "lotka_volterra": Orbit({"x": (1, "1.5 * x - x * y"), "y": (1, "x * y - 3 * y")}, 100),
    "lorenz": Orbit(LORENZ, 20, {"rho": "28"}),
    "pendulum": Orbit({"a": (2, "w"), "w": (0, "-9.81 * sin(a)")}, 50),
    "henon_heiles": Orbit(
        {
            "x": (0, "p"),
            "y": (0.1, "q"),
            "p": (0.35, "-x - 2 * x * y"),
            "q": (0.1, "-y - x**2 + y**2"),
        },
        500,
    ),
    # The start and the period are from Hairer, Nørsett and Wanner, section II.0.
    "arenstorf": Orbit(
        {
            "x": (0.994, "p"),
            "y": (0, "q"),
            "p": (0, "x + 2 * q - (x + mu) * earth - (x + mu - 1) * moon"),
            "q": (-2.0015851063790825, "y - 2 * p - y * (earth + moon)"),
        },
        17.065216560157963,
        {
            "mu": "0.012277471",
            "earth": "(1 - mu) * ((x + mu)**2 + y**2)**-1.5",
            "moon": "mu * ((x + mu - 1)**2 + y**2)**-1.5",
        },
    ),
    "four_bodies": _bodies(
        masses=(1, 1e-3, 3e-4, 5e-5),
        places=((0, 0), (1, 0), (0, 1.9), (-3.7, 0)),
        speeds=((0, 0), (0, 1.05), (-0.7, 0), (0, -0.53)),
        end=100,
    ),
}


def error_of(y, answer):
    return float(np.max(np.abs(y - answer) / (1 + np.abs(answer))))


def race(ours, theirs, error, effort, clock):
    """Return heyoka's error at each of its tolerances, and both times to reach it.

    `ours(rtol)` does the work, as does each of `theirs[tolerance]`; `error` judges such a function.
    """
    runs = [("ours", rtol, partial(ours, rtol)) for rtol in OUR_RTOLS]
    runs += [(tolerance, tolerance, run) for tolerance in theirs for run in theirs[tolerance]]
    points = [{"rtol": rtol, "seconds": math.inf, "error": error(run)} for _, rtol, run in runs]
    for seconds in (effort.warm_up / len(runs), *[effort.sample] * effort.rounds):
        for point, (*_, run) in zip(points, runs, strict=True):
            point["seconds"] = min(point["seconds"], timing.least_time(run, seconds, clock))
    by_owner = {}
    for point, (owner, *_) in zip(points, runs, strict=True):
        by_owner.setdefault(owner, []).append(point)
    curve, found = by_owner.pop("ours"), {}
    for tolerance, tried in by_owner.items():
        best = min(tried, key=lambda point: point["seconds"])
        found[f"{tolerance:g}"] = {
            "error": best["error"],
            "theirs": best["seconds"],
            "ours": curves.seconds_at(curve, best["error"]),
        }
    return found


def measure(orbit, effort, method="auto", clock=time.perf_counter):
    import heyoka

    model, times, start = dl.compile(orbit.source()), orbit.times, orbit.start
    answer, last = orbit.answer(), times[-1:]

    def ours(rtol, t=last):
        return model.solve(t, method=method, rtol=rtol, atol=rtol).y

    def theirs(tolerance, build):
        integrator = heyoka.taylor_adaptive(orbit.for_heyoka(), start, tol=tolerance, **build)
        state = integrator.state

        def run(t=None, end=float(orbit.end)):
            integrator.time, state[:] = 0.0, start
            if t is None:
                return integrator.propagate_until(end)
            return integrator.propagate_grid(t)[-1].T

        return run

    peers = {each: [theirs(each, build) for build in BUILDS] for each in TOLERANCES}
    return race(ours, peers, lambda run: error_of(run(t=times), answer), effort, clock)


def show(name, found):
    for tolerance, at in found.items():
        times = f"heyoka {1e6 * at['theirs']:.1f} µs, ours {1e6 * at['ours']:.1f} µs"
        ratio = at["theirs"] / at["ours"]
        print(f"{name} at {tolerance}: error {at['error']:.0e}, {times}: {ratio:.2f}×", flush=True)


def ratios(races):
    return [at["theirs"] / at["ours"] for found in races for at in found.values()]


def parser_for(module, description):
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{module}", description=description)
    parser.add_argument("--method", default="auto", help="ours (default: auto)")
    timing.add_flags(parser)
    return parser


def main():
    parser = parser_for("orbits", __doc__)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=", ".join(ORBITS))
    options, races = parser.parse_args(), []
    for name in options.problems or ORBITS:
        races.append(measure(ORBITS[name], options.effort, options.method, options.clock))
        show(name, races[-1])
    print(f"geometric mean: {curves.mean_ratio(ratios(races)):.2f}×")


if __name__ == "__main__":
    main()
