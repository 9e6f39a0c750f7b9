"""What each safeguard of the solver is worth, in counts of work and in error.

    python -m benchmarks.safeguards [--docs docs/solver-notes.md] [NAME...]

Nothing is timed, so a busy machine will do. Work is calls of F plus factorisations. An error is the
largest of the outputs and sensitivities, in units of `rtol` times the largest true value.
"""

import argparse
import functools
import math
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from benchmarks import problems
from benchmarks.markdown import write_measured
from diffsl_lab.runtime import compile_system
from diffsl_lab.solver import Options, Solver
from diffsl_lab.solver.safeguards import SAFEGUARDS

_MOST_STEPS = 200_000
_PAIR = "u_i { x = 0, z = 0 } dudt_i { dx = 0, dz = 0 }"
_LIMITER_TIMES = np.array([1.0, 2, 4, 5.5, 7, 8.5])
_LIMITED = np.clip(3 * np.sin(_LIMITER_TIMES) + np.array([0, -2, -2, 2, 2, -2]), -1, 1)
_RECTIFIER = f"""
    in {{ a = 5 }} {_PAIR} M_i {{ 1e-4 * dx, 0 }} diode {{ 1e-9 * (exp((z - x) / 0.05) - 1) }}
    F_i {{ diode - x / 1000, (a * sin(314 * t) - z) / 10 - diode }}
"""


class Case(NamedTuple):
    """A model with one input, solved for each of its `values`."""

    title: str
    source: str
    times: object
    values: object
    exact: object = None
    """Maps the input to the outputs, and then any sensitivities. None takes a tight solve."""
    options: Options = Options()


def _at(rtol, **options):
    return Options(rtol=rtol, **{"atol": 1e-3 * rtol, **options})


def _rectifier(tolerance, options):
    title = f"a rectifier at a {tolerance} tolerance"
    return Case(title, _RECTIFIER, [0.06], np.linspace(3, 30, 28), options=options)


def _held_by_diode(tau):
    release = math.pi / 2 + math.atan(1 / tau)
    return math.sin(release) * math.exp((release - 5) / tau)


CASES = {
    "positivity": Case(
        "saturated elimination",
        "in { k = 1 } u { c = 1000 } F { -c / (k + c) }",
        [500, 2000],
        [1e-4, 1e-6],
        lambda k: [500 + k * math.log(2), 0],
    ),
    "stability_limit": Case(
        "a fast oscillation that dies",
        "in { w = 1 } u_i { x = 1, y = 1, z = 1 } out { z }"
        "F_i { w * y - 10 * x, -w * x - 10 * y, -0.1 * z }",
        [3, 200],
        [1000],
        lambda _: np.exp([-0.3, -20]),
    ),
    "stale_jacobian": Case(
        "stiffness that vanishes",
        "in { k = 1 } u_i { x = 0, s = 0, a = 1, b = 0 } out { x }"
        "F_i { 0.01 - k * max(1 - s, 0) * x, 1, b, -a }",
        [20],
        [1e9],
        lambda k: 0.19 + 0.01 * math.sqrt(math.pi / 2 / k),
    ),
    "huge_residual": Case(
        "a clamp by an exponential",
        "in { k = 1 } u { x = 0 } F { 3 * cos(t) - exp(min((x - 1) * k, 50)) }",
        [1, 2, 4],
        [3e4, 1e5, 3e5],
        lambda _: [1, 3 * math.sin(2) - 2, 3 * math.sin(4) - 2],
        _at(1e-4, atol=1e-9),
    ),
    "full_newton_at_kinks": Case(
        "an ideal diode",
        "in { tau = 1 } u { v = 0 } F { 1e8 * max(sin(t) - v, 0) - v / tau }",
        [5 + 4 * math.pi],
        np.linspace(5, 40, 50),
        _held_by_diode,
        _at(1e-6),
    ),
    "full_newton_after_divergence": Case(
        "a limiter among 200 coupled states",
        "in { gain = 1 } u_i { v = 0, (1:200): w = 1 } A_ij { (0:199, 0:199): 0.01 } out { v }"
        "mix_i { A_ij * w_j * w_i } F_i { 3 * cos(t) - gain * max(v - 1, 0)"
        "+ gain * max(-1 - v, 0), -mix_i }",
        _LIMITER_TIMES,
        [1e8, 1e10],
        lambda _: _LIMITED,
        _at(1e-5)._replace(max_steps=2_000),  # Ten times what it needs: its steps are costly.
    ),
    "curvature": _rectifier("loose", _at(1e-3, atol=1e-3)),
    "sensitivity_jumps": Case(
        "a sensitivity at a kink in a constraint",
        f"in {{ k = 1 }} {_PAIR} M_i {{ dx, 0 }} out {{ z }}F_i {{ z, min(z, 1) + z - 2 * k * t }}",
        [3],
        [0.7, 3.3],
        lambda k: [6 * k - 1, 6],
        Options(sensitivities=(0,)),
    ),
    "small_inputs": Case(
        "a force that is zero but for rounding",
        "in { push = 1 } u_i { x = 0, v = 0 } F_i { v, push - x } out { x }",
        [30],
        [5.6e-17],
        lambda _: [0, 1 - math.cos(30)],
        Options(sensitivities=(0,)),
    ),
    "subfloat_steps": Case(
        "a fast transient late in time",
        "in { k = 1 } u { x = 0 } F { k * (heaviside(t - 1e5) - x) }",
        [1e5 + 1],
        [1e9],
        lambda _: 1,
    ),
    "crowds": Case(
        "a quantiser with a million levels",
        "in { k = 1 } u { x = 1 } F { -floor(k * x) / k }",
        [0.1],
        [1e6],
        lambda _: math.exp(-0.1),
    ),
    "forcing": Case(
        "a tent of three rounded bends",
        "in { a = 1 } u { x = 0 } c_i { -3, 0, 3 } k_i { 1, -2, 1 }"
        "F { k_i * log1p(exp(5 * (t - a - c_i))) / 5 }",
        [100],
        [30, 50, 61.7],
        lambda _: 9,
    ),
    "edge_root": Case(
        "a tank that empties",
        "in { k = 1 } u { x = 1 } F { -k * sqrt(x) } stop { x } out { t }",
        [10],
        [0.7, 1, 1.3],
        lambda k: 2 / k,
        _at(1e-3),
    ),
    "constraint_restart": _rectifier("loose", _at(1e-2, atol=1e-2)),
    "constraint_noise": _rectifier("tight", _at(1e-8, atol=1e-10)),
}


class Outcome(NamedTuple):
    work: int
    error: float
    """Infinite if a solve failed."""


@functools.cache
def _system(source):
    return compile_system(source, 1)


def _solve(source, times, params, options, without):
    """Return the work and the numbers. A new solver each time is never worth optimising."""
    options = options._replace(max_steps=min(options.max_steps, _MOST_STEPS))
    result = Solver(_system(source), without).solve(np.array(times, float), params, options)
    parts = [result.y] if result.sens is None else [result.y, result.sens]
    numbers = None if result.failure else np.concatenate([part.ravel() for part in parts])
    return result.stats.rhs_calls + result.stats.factorizations, numbers


def measure(name, without=()):
    case, work, error = CASES[name], 0, 0.0
    for value in case.values:
        given = case.source, case.times, np.array([value], float)
        if case.exact:
            exact = np.ravel(case.exact(value))
        else:
            exact = _solve(*given, case.options._replace(rtol=1e-9, atol=1e-10), ())[1]
        cost, numbers = _solve(*given, case.options, without)
        miss = math.inf if numbers is None else abs(numbers - exact).max() / abs(exact).max()
        work, error = work + cost, max(error, miss / case.options.rtol)
    return Outcome(work, error)


@functools.cache
def usual_work(without=()):
    """Return the geometric mean over the small reference problems, at rtol 1e-6."""
    chosen = [problems.load(name) for name in problems.SMALL]
    return geometric_mean(
        _solve(p.source, p.t_eval, p.params, Options(**p.tolerances(1e-6)), without)[0]
        for p in chosen
    )


def row(name):
    cells = [f"`{name}`", CASES[name].title]
    for outcome in (measure(name), measure(name, (name,))):
        error = f"{outcome.error:,.0f}" if 10 <= outcome.error < 1e6 else f"{outcome.error:.2g}"
        cells += [f"{outcome.work:,}", "fails" if outcome.error == math.inf else error]
    cells.append(f"{usual_work((name,)) / usual_work() - 1:+.1%}")
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.safeguards")
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(SAFEGUARDS))
    parser.add_argument("--docs", type=Path, metavar="FILE", help="write the table there")
    arguments = parser.parse_args()
    lines = [
        "| Safeguard | Its case | Work | Error | Work without | Error without | Elsewhere |",
        "|---|---|---|---|---|---|---|",
    ]
    print(*lines, sep="\n")
    for name in arguments.names:
        lines.append(row(name))
        print(lines[-1], flush=True)
    if arguments.docs:
        write_measured(arguments.docs, "\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
