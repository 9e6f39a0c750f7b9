"""Compare three independent ways to differentiate a solve."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from diffsl_lab import solution
from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.errors import SolveError
from diffsl_lab.plots.choices import input_sizes, limits, log_time_start, magnitude, wants_log_time
from diffsl_lab.request import Problem, pose
from diffsl_lab.solver import Options
from diffsl_lab.stored import Stored
from diffsl_lab.study.report import Report, listed

_TOLERANCES: dict[str, Any] = {"rtol": 1e-9, "atol": 1e-12}
_MOST_INPUTS = 20
_RELATIVE_STEPS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
_LEAST_TOLERANCE = 1e-4
_NO_EFFECT = 1e-2
# Irrational shares of the span, so that no time falls on an event at a round number.
_SHARES = np.sort(np.arange(1, 13) * (5**0.5 - 1) / 2 % 1)
_ABOVE = "The outputs bend or jump at this value of {}: the derivative is that from above."
_BELOW = "The outputs bend or jump at this value of {}: the derivative is that from below."
_UNSETTLED = (
    "The differences by {} do not settle as their step shrinks, so they prove nothing. An output "
    "may jump at these inputs, or the solves nearby may fail."
)
_NOTHING_SEEN = "Every output is below `atol` at these times, so this proves little."
_DIFFERS = "If a smaller `rtol` and `atol` do not shrink the error for {}, do not trust it."


@dataclass(frozen=True, repr=False, eq=False)
class DerivativeCheck(Report, Stored):
    """What `Model.check_derivatives` returns: derivatives of a weighted sum of all outputs.

    Attributes
    ----------
    names
        The inputs that were checked, in the order of the arrays.
    forward, adjoint, differences
        The derivative by each method.
    errors
        The largest disagreement with `forward`, relative to the size of the sum's terms.
    ok
        Whether every error is within `tolerance`.
    notes
        Remarks, such as that an output bends at these inputs.
    """

    names: list[str]
    forward: FloatArray
    adjoint: FloatArray
    differences: FloatArray
    errors: FloatArray
    tolerance: float
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return bool((self.errors <= self.tolerance).all())

    def __bool__(self) -> bool:
        return self.ok

    def _plain(self) -> dict[str, Any]:
        return vars(self) | {"notes": tuple(map(str, self.notes))}

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        return cls(**data)

    def _table(self) -> tuple[str, Sequence[str], Sequence[Sequence[str]]]:
        verdict = "agree" if self.ok else "do NOT all agree"
        title = f"Derivatives of a weighted sum of the outputs {verdict} to {self.tolerance:.0e}"
        columns = self.names, self.forward, self.adjoint, self.differences, self.errors
        rows = [
            [
                name,
                *(f"{x:.7g}" for x in values),
                f"{error:.1e}",
                "ok" if error <= self.tolerance else "differs",
            ]
            for name, *values, error in zip(*columns, strict=True)
        ]
        return title, ["input", "forward", "adjoint", "differences", "error", ""], rows


def check_derivatives(
    core: Core, t: Any, params: Any, inputs: Any, given: dict[str, Any]
) -> DerivativeCheck:
    problem = pose(core, t, params, _TOLERANCES | given)
    chosen, notes = _choose_inputs(core, inputs, problem.options)
    problem = problem.with_options(sensitivities=())
    problem = problem.at(_choose_times(problem))
    options = problem.options
    solved = solution.solve(problem.with_options(sensitivities=chosen))
    assert solved.sens is not None
    weights = _weights(solved.y, float(np.max(options.atol)) / options.rtol)

    def total(y: FloatArray) -> tuple[float, FloatArray]:
        return float((weights * y).sum()), weights

    forward = (solved.sens * weights).sum(axis=(1, 2))
    adjoint = solution.gradient(problem, total)[1][list(chosen)]
    tolerance = max(_LEAST_TOLERANCE, 1000 * options.rtol)
    scale = _scales(solved, weights, tolerance)
    if (np.abs(solved.y) < np.min(options.atol)).all():
        notes.append(_NOTHING_SEEN)
    found = [
        _compare(
            cache(partial(_shifted_sum, problem, weights, at)), forward[row], tolerance * scale[row]
        )
        for row, at in enumerate(chosen)
    ]
    differences, names = np.array([slope for slope, _ in found]), solved.sens_names
    adjoint_errors = np.abs(adjoint - forward) / scale
    errors = np.maximum(adjoint_errors, np.abs(differences - forward) / scale)
    for remark in (_ABOVE, _BELOW, _UNSETTLED, _DIFFERS):
        if concerned := [name for name, (_, r) in zip(names, found, strict=True) if r == remark]:
            notes.append(remark.format(listed(concerned)))
    if not (adjoint_errors <= tolerance).all():
        notes.append(_DIFFERS.format("the adjoint"))
    return DerivativeCheck(
        names, forward, adjoint, differences, errors, tolerance, (*notes, *solved.notes)
    )


def _choose_inputs(core: Core, inputs: Any, options: Options) -> tuple[tuple[int, ...], list[str]]:
    count = core.inputs.count
    chosen = options.sensitivities if inputs is None else tuple(core.inputs.select(inputs))
    if chosen:
        return chosen, []
    if not count or inputs is not None:
        raise ValueError("there are no derivatives to check without inputs")
    if count <= _MOST_INPUTS:
        return tuple(range(count)), []
    spread = np.linspace(0, count - 1, _MOST_INPUTS).round().astype(int).tolist()
    return tuple(spread), [f"These are {_MOST_INPUTS} of {count:,} inputs: `inputs=` picks others."]


def _choose_times(problem: Problem) -> FloatArray:
    """Return times that the solve reaches, before any event that ends it."""
    times, reached = problem.times, solution.solve(problem)
    if isinstance(times, float):
        t0, span, y = reached.t[0], reached.t[-1] - reached.t[0], reached.y
        elapsed = np.abs(reached.t - t0)
        if wants_log_time(elapsed, y):
            return np.asarray(t0 + span * (log_time_start(elapsed, y) / abs(span)) ** _SHARES[::-1])
        return np.asarray(t0 + span * _SHARES)
    if reached._result.stopped and not len(times := times[: len(reached.t) - 1]):
        raise ValueError(
            f"an event ends the solve at t = {reached.t[-1]:g}, before any of the times"
        )
    return times


def _weights(y: FloatArray, negligible: float) -> FloatArray:
    """Return irregular weights, so that errors do not cancel, with each output at its own scale."""
    random = np.random.default_rng(0)
    signed = random.uniform(0.5, 1.5, y.shape) * random.choice([-1, 1], y.shape)
    return np.asarray(signed / np.maximum(limits(np.abs(y))[1], negligible)[:, None])


def _scales(solved: solution.Solution, weights: FloatArray, tolerance: float) -> FloatArray:
    """Return what the error of each derivative is relative to: the summed sizes of its terms.

    An input with next to no effect is measured against a share of the outputs instead. Where they
    have died away, an error below `atol` passes; but not where they were never much above that.
    """
    assert solved.sens is not None
    problem, total = solved._problem.with_options(sensitivities=()), np.abs(weights).sum()
    resolved = _NO_EFFECT * np.abs(weights * solved.y).sum()
    if (at_atol := total * np.min(problem.options.atol) / tolerance) > resolved:
        peak = magnitude(solution.solve(problem.at(problem.end)).y)
        resolved = max(resolved, min(at_atol, _NO_EFFECT * total * peak))
    terms = np.abs(solved.sens * weights).sum(axis=(1, 2))
    return np.asarray(np.maximum(terms, resolved / np.abs(input_sizes(solved))))


def _shifted_sum(problem: Problem, weights: FloatArray, at: int, shift: float) -> float:
    """Return the weighted sum with one input moved, or NaN. Both count in units of that input."""
    params = problem.params.copy()
    unit = abs(params[at]) or 1.0
    params[at] += shift * unit
    try:
        solved = solution.solve(problem._replace(params=params))
    except SolveError:
        return np.nan
    return np.nan if solved._result.stopped else float((weights * solved.y).sum() / unit)


def _compare(total: Callable[[float], float], claim: float, allowed: float) -> tuple[float, str]:
    """Return the slope of `total` at 0 by differences, and any remark on it."""
    central, change = _settled(lambda h: (total(h) - total(-h)) / (2 * h))
    if abs(central - claim) <= allowed:
        return central, ""

    def one_sided(sign: int, h: float) -> float:
        return sign * (4 * total(sign * h) - total(2 * sign * h) - 3 * total(0)) / (2 * h)

    for remark, sign in ((_ABOVE, 1), (_BELOW, -1)):
        slope, side_change = _settled(partial(one_sided, sign))
        if abs(slope - claim) <= allowed and side_change <= allowed:
            return slope, remark
    return central, _DIFFERS if change < allowed else _UNSETTLED


def _settled(difference: Callable[[float], float]) -> tuple[float, float]:
    """Return the difference that changes least with its step, and that change."""
    slopes = [difference(step) for step in _RELATIVE_STEPS]
    pairs = [(abs(a - b), b) for a, b in pairwise(slopes) if np.isfinite(a - b)]
    change, slope = min(pairs, default=(np.nan, np.nan))
    return slope, change
