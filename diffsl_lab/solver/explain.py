"""Putting a failed solve into words: when, why, and what to try."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from diffsl_lab.native import LANES
from diffsl_lab.solver.core.state import EPS, ROWS, Setback, Status
from diffsl_lab.solver.results import Failure, FloatArray
from diffsl_lab.solver.system import Function
from diffsl_lab.solver.workspace import Workspace

_MOST_NAMED = 3
_DOMAIN_HINT = (
    "If a state has dipped just below zero, guard its use, as in `pow(max(c, 0), 1.5)`; "
    "or end the solve before it gets there, with `stop`."
)
_INDEX_HINT = (
    "Each constraint must determine an algebraic state (index 1). If one involves only "
    "differential states, differentiate it until an algebraic state appears."
)


def explain_failure(ws: Workspace, status: int) -> Failure:
    t = float(ws.run.t)
    with np.errstate(all="ignore"):
        cause = _CAUSES[Status(status)](ws)
    return Failure(t, f"The solve failed at t = {t:.9g}: {cause}")


def _names(ws: Workspace, positions: list[int]) -> str:
    names = ws.system.state_names
    listed = ", ".join(f"`{names[position]}`" for position in positions[:_MOST_NAMED])
    extra = len(positions) - _MOST_NAMED
    return f"{listed} and {extra} more" if extra > 0 else listed


def _nonfinite_names(ws: Workspace, values: FloatArray) -> str:
    return _names(ws, np.flatnonzero(~np.isfinite(values[: ws.n])).tolist())


def _source(ws: Workspace, function: Function, t: float, x: FloatArray) -> str:
    """Return the expression that is not finite, on lines of its own, or nothing."""
    mode = int(ws.run.model.mode[0])
    found = ws.system.explain_nonfinite(function, float(t), x[: ws.n].copy(), ws.params, mode)
    return f"\n{found}" if found else ""


def _nonfinite_state(ws: Workspace) -> str:
    s = ws.run
    where = _source(ws, "init", s.t, s.zeros.numpy)
    return f"the initial value of {_nonfinite_names(ws, s.x.numpy)} is not finite.{where}"


def _nonfinite_rate(ws: Workspace) -> str:
    s = ws.run
    rates = s.v.numpy if np.isfinite(s.f.numpy[: ws.n]).all() else s.f.numpy
    where = _source(ws, "rhs", s.t, s.x.numpy)
    return (
        f"the derivative of {_nonfinite_names(ws, rates)} is not finite.{where}\n"
        "Check the inputs, and the values that the states start from."
    )


def _nonfinite_reset(ws: Workspace) -> str:
    s = ws.run
    where = _source(ws, "reset", s.t, s.x.numpy)
    return f"`reset` gives {_nonfinite_names(ws, s.point.numpy)} a value that is not finite.{where}"


def _nonfinite_mass(ws: Workspace) -> str:
    return f"the mass matrix is not finite.{_source(ws, 'mass', ws.run.t, np.ones(ws.n))}"


def _mass_offset(ws: Workspace) -> str:
    row = np.flatnonzero(ws.run.f.numpy[: ws.n])[0]
    return (
        f"`M[{row}]` is not zero when `dudt` is. `M` must be linear in `dudt`: "
        "move its other terms into `F`."
    )


def _singular(ws: Workspace) -> str:
    if where := _source(ws, "rhs", ws.run.t, ws.run.guess.numpy):
        return (
            f"the constraints are not finite at the guess for the algebraic states.{where}\n"
            "Give a better guess in `u`."
        )
    return f"the system is singular, or its index is higher than 1. {_INDEX_HINT}"


def _inconsistent(ws: Workspace) -> str:
    assert ws.constraints is not None
    rank = ws.constraints.rank
    residuals = np.where(rank.rows, -1.0, np.nan_to_num(abs(ws.run.f.numpy[: ws.n]), nan=np.inf))
    row = int(residuals.argmax())
    return (
        f"no consistent state was found. Equation {row + 1} (`F[{row}]`, in the place of "
        f"{_names(ws, [row])}) is the constraint that is furthest from being met. Check that it "
        "has a solution, and give the algebraic states a closer guess in `u`."
    )


def _last_accepted(ws: Workspace) -> tuple[FloatArray, FloatArray]:
    """Return the state and its derivative."""
    rows = ws.run.history.numpy[: ROWS * ws.run.stride].reshape(-1, ROWS, LANES)
    return rows[:, 0].ravel()[: ws.n], rows[:, 1].ravel()[: ws.n]


def _worst_states(ws: Workspace) -> str:
    """Name the states that dominate the error of the last attempt, or of its sensitivities."""
    s = ws.run
    length = ws.columns * s.stride
    errors = np.nan_to_num(abs(s.d.numpy[:length] * s.weights.numpy[:length]), nan=np.inf)
    errors = errors.reshape(ws.columns, -1).max(axis=0)[: ws.n]
    worst = np.argsort(-errors, kind="stable")[:_MOST_NAMED]
    return _names(ws, [int(i) for i in worst if errors[i] >= 0.1 * errors[worst[0]]])


def _collapsed(ws: Workspace) -> str:
    s = ws.run
    x, slope = _last_accepted(ws)
    where = ""
    if s.setback in (Setback.NONFINITE, Setback.SINGULAR):
        ahead = s.direction * max(4.0 * s.h, 16.0 * EPS * abs(s.t))
        points = ((s.t + ahead, x + ahead * slope), (s.t, x))
        where = next(filter(None, (_source(ws, "rhs", *point) for point in points)), "")
    if (position := _runaway(ws, x, slope)) is not None:
        return _singularity(ws, position, x[position], slope[position], where)
    if s.setback == Setback.NONFINITE and s.column and not where:
        return _nonfinite_sensitivity(ws)
    if s.setback == Setback.NONFINITE or where:
        return f"`F` is not finite, however short the step.{where}\n{_DOMAIN_HINT}"
    if s.setback == Setback.SINGULAR:
        return (
            "the Newton matrix is singular or not finite, however short the step. Look for a mass "
            f"matrix that loses rank here, or an infinite derivative of `F`. {_INDEX_HINT}"
        )
    if s.request.rtol < 1e-13:
        return _too_tight(ws)
    constraints = " a constraint that loses its solution," if s.mass.singular else ""
    return (
        f"the step shrank to nothing, mostly because of {_worst_states(ws)}. Look for a jump in "
        f"`F` that depends on a state (make it an event, with `stop` and `reset`),{constraints} "
        f"or an `atol` far below the rounding errors.{_coarse_time(ws)}"
    )


def _singularity(ws: Workspace, position: int, value: float, rate: float, where: str) -> str:
    name, hint = (
        _names(ws, [position]),
        "Look in `F` for a denominator that vanishes, or runaway growth",
    )
    if not abs(value) < 1e8:
        size = f"it has reached {value:.3g}" if abs(value) < 1e300 else "it overflows"
        return f"{name} blows up: {size}.{where}\nCheck the signs in `F`, or end the solve earlier."
    if ws.run.mass.singular and ws.run.mass.movable[position]:
        hint = "Its constraint may be singular here: it loses its solution, or has infinite slope"
    return (
        f"{name} meets a singularity: it is {value:.6g} and changes at a rate of {rate:.3g}."
        f"{where}\n{hint}; `stop` can end the solve before that.{_coarse_time(ws)}"
    )


def _coarse_time(ws: Workspace) -> str:
    t = ws.run.t
    if abs(t) <= 1e3 * abs(t - ws.request.t0):
        return ""
    return f" Time itself is only good to {EPS * abs(t):.1g} here: count it from the start instead."


def _nonfinite_sensitivity(ws: Workspace) -> str:
    s = ws.run
    forward = ws.program.derivatives == "forward"
    which = f"`{ws.system.param_names[s.seed_index[s.column - 1]]}`" if forward else "an input"
    return (
        f"the derivative by {which} is not finite, although the model is. Look for an input in "
        "the exponent of a negative number, or at the very edge of a function's domain."
    )


def _runaway(ws: Workspace, x: FloatArray, slope: FloatArray) -> int | None:
    """Find a state that is huge, or that changes a million times faster than the solve is long."""
    s = ws.run
    size = abs(x) + s.atol.numpy[: ws.n] / max(s.request.rtol, 1e-16)
    growth = np.nan_to_num(abs(slope * (s.t - s.request.t0)) / size)
    largest = int(abs(x).argmax())
    if growth[largest] > 1e6 or not abs(x[largest]) < 1e100:
        return largest
    return int(growth.argmax()) if growth.max() > 1e6 else None


def _too_many_steps(ws: Workspace) -> str:
    s = ws.run
    events = f" There were {ws.events.count} events." if ws.events.count else ""
    method = ' use method="bdf" if the model is stiff,' if s.explicit else ""
    return (
        f"too many steps (max_steps = {s.request.max_steps}). The step is now {s.h:.3g}, set "
        f"mostly by {_worst_states(ws)}.{events} Raise `max_steps`, loosen the tolerances,{method} "
        "or look for a switch in `F` that flips back and forth."
    )


def _too_tight(ws: Workspace) -> str:
    return (
        f"the tolerances are too tight for double precision (rtol = {ws.request.rtol:.3g}). "
        "Use an `rtol` of 1e-13 or more."
    )


def _pile_up(ws: Workspace) -> str:
    index = ws.last_event()
    return (
        f"events pile up: stop[{index}] fires again and again in next to no time, as "
        "when a bouncing ball comes to rest. End the solve before then, or switch to a mode for "
        "being at rest, with another entry of `stop` and `N`."
    )


def _stiff(ws: Workspace) -> str:
    return (
        f"the model is stiff, which holds the steps of tsit5 to about {ws.run.h:.3g}. "
        'Use method="bdf".'
    )


def _not_explicit(ws: Workspace) -> str:
    return 'the mass matrix is singular, and tsit5 cannot solve constraints. Use method="bdf".'


def _bad_mode(ws: Workspace) -> str:
    if ws.events.count:
        return ws.system.mode_error(ws.last_event(), resetting=True) or ""
    return ws.system.mode_error(0, resetting=False) or ""


_CAUSES: dict[Status, Callable[[Workspace], str]] = {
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
    Status.STIFF: _stiff,
    Status.NOT_EXPLICIT: _not_explicit,
    Status.BAD_MODE: _bad_mode,
    Status.NONFINITE_SENSITIVITY: _nonfinite_sensitivity,
}
