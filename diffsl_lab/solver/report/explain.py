"""Putting a failed solve into words: when, why, and what to try."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from diffsl_lab.native import LANES
from diffsl_lab.solver.report.scene import Scene
from diffsl_lab.solver.results import Failure, FloatArray
from diffsl_lab.solver.settings import EPS
from diffsl_lab.solver.status import Setback, Status
from diffsl_lab.solver.system import Function

_MOST_NAMED = 3
_DOMAIN_HINT = (
    "If a state has dipped just below zero, guard its use, as in `pow(max(c, 0), 1.5)`; "
    "or end the solve before it gets there, with `stop`."
)
_INDEX_HINT = (
    "Each constraint must determine an algebraic state (index 1). If one involves only "
    "differential states, differentiate it until an algebraic state appears. The solution then "
    "drifts from the original constraint g = 0, unless you ask for g' + k g = 0, or for "
    "g'' + 2 k g' + k² g = 0, where k is a little faster than the model (Baumgarte)."
)


def explain_failure(scene: Scene, status: int) -> Failure:
    t = float(scene.run.clock.t)
    with np.errstate(all="ignore"):
        cause = _CAUSES[Status(status)](scene)
    return Failure(t, f"The solve failed at t = {t:.9g}: {cause}")


def _names(scene: Scene, positions: list[int]) -> str:
    names = scene.system.state_names
    listed = ", ".join(f"`{names[position]}`" for position in positions[:_MOST_NAMED])
    extra = len(positions) - _MOST_NAMED
    return f"{listed} and {extra} more" if extra > 0 else listed


def _blamed(scene: Scene) -> FloatArray:
    return scene.run.fault.values.numpy[: scene.n]


def _nonfinite_names(scene: Scene) -> str:
    return _names(scene, np.flatnonzero(~np.isfinite(_blamed(scene))).tolist())


def _source(scene: Scene, function: Function, t: float, x: FloatArray) -> str:
    """Return the expression that is not finite, on lines of its own, or nothing."""
    mode = int(scene.run.model.mode[0])
    found = scene.system.explain_nonfinite(
        function, float(t), x[: scene.n].copy(), scene.params, mode
    )
    return f"\n{found}" if found else ""


def _nonfinite_state(scene: Scene) -> str:
    s = scene.run
    where = _source(scene, "init", s.clock.t, s.work.zeros.numpy)
    return f"the initial value of {_nonfinite_names(scene)} is not finite.{where}"


def _nonfinite_rate(scene: Scene) -> str:
    s = scene.run
    where = _source(scene, "rhs", s.clock.t, s.work.x.numpy)
    return (
        f"the derivative of {_nonfinite_names(scene)} is not finite.{where}\n"
        "Check the inputs, and the values that the states start from."
    )


def _nonfinite_reset(scene: Scene) -> str:
    s = scene.run
    where = _source(scene, "reset", s.clock.t, s.work.x.numpy)
    return f"`reset` gives {_nonfinite_names(scene)} a value that is not finite.{where}"


def _nonfinite_mass(scene: Scene) -> str:
    where = _source(scene, "mass", scene.run.clock.t, np.ones(scene.n))
    return f"the mass matrix is not finite.{where}"


def _mass_offset(scene: Scene) -> str:
    row = np.flatnonzero(_blamed(scene))[0]
    return (
        f"`M[{row}]` is not zero when `dudt` is. `M` must be linear in `dudt`: "
        "move its other terms into `F`."
    )


def _singular(scene: Scene) -> str:
    if where := _source(scene, "rhs", scene.run.clock.t, scene.run.consistency.guess.numpy):
        return (
            f"the constraints are not finite at the guess for the algebraic states.{where}\n"
            "Give a better guess in `u`."
        )
    return f"the system is singular, or its index is higher than 1. {_INDEX_HINT}"


def _inconsistent(scene: Scene) -> str:
    is_differential = scene.run.mass.mover.b_row.numpy >= 0
    residuals = np.where(is_differential, -1.0, np.nan_to_num(abs(_blamed(scene)), nan=np.inf))
    row = int(residuals.argmax())
    return (
        f"no consistent state was found. Equation {row + 1} (`F[{row}]`, in the place of "
        f"{_names(scene, [row])}) is the constraint that is furthest from being met. Check that it "
        "has a solution, and give the algebraic states a closer guess in `u`."
    )


def _last_accepted(scene: Scene) -> tuple[FloatArray, FloatArray]:
    """Return the state and its derivative."""
    history = scene.run.history
    rows = history.rows.numpy[: history.depth * scene.run.sizes.stride].reshape(
        -1, history.depth, LANES
    )
    return rows[:, 0].ravel()[: scene.n], rows[:, 1].ravel()[: scene.n]


def _worst_states(scene: Scene) -> str:
    """Name the states that dominate the error of the last attempt, or of its sensitivities."""
    s = scene.run
    errors = np.nan_to_num(abs(s.attempt.error.numpy * s.tolerances.weights.numpy), nan=np.inf)
    errors = errors.reshape(scene.columns, -1).max(axis=0)[: scene.n]
    worst = np.argsort(-errors, kind="stable")[:_MOST_NAMED]
    return _names(scene, [int(i) for i in worst if errors[i] >= 0.1 * errors[worst[0]]])


def _collapsed(scene: Scene) -> str:
    s = scene.run
    x, slope = _last_accepted(scene)
    where = ""
    if s.attempt.setback in (Setback.NONFINITE, Setback.SINGULAR):
        ahead = s.clock.direction * max(4.0 * s.clock.h, 16.0 * EPS * abs(s.clock.t))
        points = ((s.clock.t + ahead, x + ahead * slope), (s.clock.t, x))
        where = next(filter(None, (_source(scene, "rhs", *point) for point in points)), "")
    if (position := _runaway(scene, x, slope)) is not None:
        return _singularity(scene, position, x[position], slope[position], where)
    if s.attempt.setback == Setback.NONFINITE and s.fault.column and not where:
        return _nonfinite_sensitivity(scene)
    if s.attempt.setback == Setback.NONFINITE or where:
        return f"`F` is not finite, however short the step.{where}\n{_DOMAIN_HINT}"
    if s.attempt.setback == Setback.SINGULAR:
        return (
            "the Newton matrix is singular or not finite, however short the step. Look for a mass "
            f"matrix that loses rank here, or an infinite derivative of `F`. {_INDEX_HINT}"
        )
    if s.request.rtol < 1e-13:
        return _too_tight(scene)
    constraints = " a constraint that loses its solution," if s.mass.singular else ""
    return (
        f"the step shrank to nothing, mostly because of {_worst_states(scene)}. Look for a term in "
        f"`F` whose slope is infinite,{constraints} "
        f"or an `atol` far below the rounding errors.{_coarse_time(scene)}"
    )


def _singularity(scene: Scene, position: int, value: float, rate: float, where: str) -> str:
    name, hint = (
        _names(scene, [position]),
        "Look in `F` for a denominator that vanishes, or runaway growth",
    )
    if not abs(value) < 1e8:
        size = f"it has reached {value:.3g}" if abs(value) < 1e300 else "it overflows"
        return f"{name} blows up: {size}.{where}\nCheck the signs in `F`, or end the solve earlier."
    if scene.run.mass.singular and scene.run.mass.rank.movable[position]:
        hint = "Its constraint may be singular here: it loses its solution, or has infinite slope"
    return (
        f"{name} meets a singularity: it is {value:.6g} and changes at a rate of {rate:.3g}."
        f"{where}\n{hint}; `stop` can end the solve before that.{_coarse_time(scene)}"
    )


def _coarse_time(scene: Scene) -> str:
    t = scene.run.clock.t
    if abs(t) <= 1e3 * abs(t - scene.run.request.t0):
        return ""
    return f" Time itself is only good to {EPS * abs(t):.1g} here: count it from the start instead."


def _nonfinite_sensitivity(scene: Scene) -> str:
    s = scene.run
    which = "an input"
    if not scene.has_tape:
        which = f"`{scene.system.param_names[s.request.varied[s.fault.column - 1]]}`"
    return (
        f"the derivative by {which} is not finite, although the model is. Look for an input in "
        "the exponent of a negative number, or at the very edge of a function's domain."
    )


def _runaway(scene: Scene, x: FloatArray, slope: FloatArray) -> int | None:
    """Find a state that is huge, or that changes a million times faster than the solve is long."""
    s = scene.run
    size = abs(x) + s.tolerances.atol.numpy[: scene.n] / max(s.request.rtol, 1e-16)
    growth = np.nan_to_num(abs(slope * (s.clock.t - s.request.t0)) / size)
    largest = int(abs(x).argmax())
    if growth[largest] > 1e6 or not abs(x[largest]) < 1e100:
        return largest
    return int(growth.argmax()) if growth.max() > 1e6 else None


def _too_many_steps(scene: Scene) -> str:
    s = scene.run
    events = (
        f" There were {scene.run.tables.events.count} events."
        if scene.run.tables.events.count
        else ""
    )
    method = ' use method="bdf" if the model is stiff,' if not s.stepper.is_implicit else ""
    return (
        f"too many steps (max_steps = {s.request.max_steps}). The step is now {s.clock.h:.3g}, set "
        f"mostly by {_worst_states(scene)}.{events} Raise `max_steps`, loosen the "
        f"tolerances,{method} or look for a switch in `F` that flips back and forth."
        f"{_last_thrown(scene)}"
    )


def _last_thrown(scene: Scene) -> str:
    s, counts = scene.run, scene.run.counts
    is_busy = (
        s.sizes.surfaces and s.sliding.throws.culprit >= 0 and 100 * counts.restarts > counts.steps
    )
    return f" The last one to flip was {_culprit(scene)}." if is_busy else ""


def _culprit(scene: Scene) -> str:
    return scene.system.describe("surface", max(scene.run.sliding.throws.culprit, 0))


def _chatter(scene: Scene) -> str:
    return (
        f"{_culprit(scene)} flips back and forth too fast to follow, yet the solution cannot slide "
        "along it: the jump does not act on its own condition's rate. Give it a dead zone or "
        "hysteresis, smooth it with `tanh`, or end the solve before then."
    )


def _undecided(scene: Scene) -> str:
    return (
        f"neither side of {_culprit(scene)} holds: each moves the algebraic states to the other. "
        "Smooth it with `tanh`, or write the constraint with `min` or `max`."
    )


def _crowded(scene: Scene) -> str:
    return (
        f"the solution would slide along {_culprit(scene)} and {scene.run.sliding.count} other "
        "surfaces at once, which is too many. Smooth the jump with `tanh`."
    )


def _cascade(scene: Scene) -> str:
    return (
        f"events set each other off without end: each reset makes another comparison true, the "
        f"last being stop[{scene.last_event()}]."
    )


def _too_tight(scene: Scene) -> str:
    return (
        f"the tolerances are too tight for double precision (rtol = {scene.run.request.rtol:.3g}). "
        "Use an `rtol` of 1e-13 or more."
    )


def _pile_up(scene: Scene) -> str:
    index = scene.last_event()
    return (
        f"events pile up: stop[{index}] fires again and again in next to no time, as "
        "when a bouncing ball comes to rest. End the solve before then, or switch to a mode for "
        "being at rest, with another entry of `stop` and `N`."
    )


def _stiff(scene: Scene) -> str:
    return (
        f"the model is stiff, which holds the steps of {scene.method} to about "
        f'{scene.run.clock.h:.3g}. Use method="bdf".'
    )


def _not_explicit(scene: Scene) -> str:
    return (
        f"the mass matrix is singular, and {scene.method} cannot solve constraints. "
        'Use method="bdf".'
    )


def _bad_mode(scene: Scene) -> str:
    if scene.run.tables.events.count:
        return scene.system.mode_error(scene.last_event(), resetting=True) or ""
    return scene.system.mode_error(0, resetting=False) or ""


_CAUSES: dict[Status, Callable[[Scene], str]] = {
    Status.NONFINITE_STATE: _nonfinite_state,
    Status.NONFINITE_RATE: _nonfinite_rate,
    Status.NONFINITE_RESET: _nonfinite_reset,
    Status.NONFINITE_MASS: _nonfinite_mass,
    Status.MASS_OFFSET: _mass_offset,
    Status.SINGULAR: _singular,
    Status.INCONSISTENT: _inconsistent,
    Status.COLLAPSED: _collapsed,
    Status.TOO_MANY_STEPS: _too_many_steps,
    Status.TOO_TIGHT: _too_tight,
    Status.PILE_UP: _pile_up,
    Status.CASCADE: _cascade,
    Status.CHATTER: _chatter,
    Status.UNDECIDED: _undecided,
    Status.CROWDED: _crowded,
    Status.STIFF: _stiff,
    Status.NOT_EXPLICIT: _not_explicit,
    Status.BAD_MODE: _bad_mode,
    Status.BAD_ACTION: lambda scene: scene.refusal,
    Status.NONFINITE_SENSITIVITY: _nonfinite_sensitivity,
}
