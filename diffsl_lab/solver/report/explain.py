"""Putting a failed solve into words: when, why, and what to try."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.native import LANES
from diffsl_lab.solver.model import RHS, call_kernel
from diffsl_lab.solver.report.scene import Scene
from diffsl_lab.solver.report.sentences import say
from diffsl_lab.solver.results import Failure
from diffsl_lab.solver.settings import EPS
from diffsl_lab.solver.status import Setback, Status
from diffsl_lab.solver.system import Function

_MOST_NAMED = 3
_BLUR = 1000
"""Within how many tolerances of a cusp or a jump the worst state counts as stuck there."""


def explain_failure(scene: Scene, status: int) -> Failure:
    t = float(scene.run.clock.t)
    with np.errstate(all="ignore"):
        cause = _CAUSES[Status(status)](scene)
    return Failure(t, say("failure", t=t, cause=cause))


def _names(scene: Scene, positions: list[int]) -> str:
    names = scene.system.state_names
    listed = ", ".join(f"`{names[position]}`" for position in positions[:_MOST_NAMED])
    extra = len(positions) - _MOST_NAMED
    return say("and_more", names=listed, count=extra) if extra > 0 else listed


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
    where = _source(scene, "init", scene.run.clock.t, scene.run.work.zeros.numpy)
    return say("nonfinite_state", names=_nonfinite_names(scene), where=where)


def _nonfinite_rate(scene: Scene) -> str:
    where = _source(scene, "rhs", scene.run.clock.t, scene.run.work.x.numpy)
    return say("nonfinite_rate", names=_nonfinite_names(scene), where=where)


def _nonfinite_reset(scene: Scene) -> str:
    where = _source(scene, "reset", scene.run.clock.t, scene.run.work.x.numpy)
    return say("nonfinite_reset", names=_nonfinite_names(scene), where=where)


def _nonfinite_mass(scene: Scene) -> str:
    return say("nonfinite_mass", where=_source(scene, "mass", scene.run.clock.t, np.ones(scene.n)))


def _singular(scene: Scene) -> str:
    where = _source(scene, "rhs", scene.run.clock.t, scene.run.consistency.guess.numpy)
    return say("bad_guess" if where else "singular", where=where)


def _inconsistent(scene: Scene) -> str:
    is_differential = scene.run.mass.mover.b_row.numpy >= 0
    residuals = np.where(is_differential, -1.0, np.nan_to_num(abs(_blamed(scene)), nan=np.inf))
    row = int(residuals.argmax())
    return say("inconsistent", number=row + 1, row=row, names=_names(scene, [row]))


def _last_accepted(scene: Scene) -> tuple[FloatArray, FloatArray]:
    """Return the state and its derivative."""
    history = scene.run.history
    first_column = history.rows.numpy[: history.depth * scene.run.sizes.stride]
    rows = first_column.reshape(-1, history.depth, LANES)
    return rows[:, 0].ravel()[: scene.n], rows[:, 1].ravel()[: scene.n]


def _worst_states(scene: Scene) -> str:
    return _names(scene, _worst(scene))


def _worst(scene: Scene) -> list[int]:
    """Return the states that dominate the error of the last attempt, or of its sensitivities."""
    s = scene.run
    errors = np.nan_to_num(abs(s.attempt.error.numpy * s.tolerances.weights.numpy), nan=np.inf)
    errors = errors.reshape(s.sizes.columns, -1).max(axis=0)[: scene.n]
    worst = np.argsort(-errors, kind="stable")[:_MOST_NAMED]
    return [int(i) for i in worst if errors[i] >= 0.1 * errors[worst[0]]]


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
        return say("out_of_domain", where=where)
    if s.attempt.setback == Setback.SINGULAR:
        return say("singular_newton")
    if s.request.rtol < 1e-13:
        return say("too_tight", rtol=s.request.rtol)
    return say(
        "collapsed",
        names=_worst_states(scene),
        constraints=say("lost_constraint") if s.mass.singular else "",
        coarse_time=_coarse_time(scene),
    )


def _singularity(scene: Scene, position: int, value: float, rate: float, where: str) -> str:
    names, mass = _names(scene, [position]), scene.run.mass
    if not abs(value) < 1e8:
        size = say("has_reached" if abs(value) < 1e300 else "overflows", value=value)
        return say("blow_up", names=names, size=size, where=where)
    hint = "singular_constraint" if mass.singular and mass.rank.movable[position] else "vanishing"
    advice = {"hint": say(hint), "coarse_time": _coarse_time(scene)}
    return say("singularity", names=names, value=value, rate=rate, where=where, **advice)


def _coarse_time(scene: Scene) -> str:
    t = scene.run.clock.t
    if abs(t) <= 1e3 * abs(t - scene.run.request.t0):
        return ""
    return say("coarse_time", gap=EPS * abs(t))


def _nonfinite_sensitivity(scene: Scene) -> str:
    s = scene.run
    which = "an input"
    if not scene.has_tape:
        which = f"`{scene.system.param_names[s.request.varied[s.fault.column - 1]]}`"
    return say("nonfinite_sensitivity", input=which)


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
    s, events = scene.run, scene.run.tables.events.count
    if cusp := _cusp(scene):
        return say("cusp", cusp=cusp, names=_worst_states(scene))
    if quivering := [i for i in _worst(scene) if _is_at_unresolved_jump(scene, i)]:
        return say("unresolved_jump", names=_names(scene, quivering))
    return say(
        "too_many_steps",
        max_steps=s.request.max_steps,
        h=s.clock.h,
        names=_worst_states(scene),
        events=say("events", count=events) if events else "",
        use_bdf="" if s.stepper.is_implicit else say("use_bdf"),
        last_flip=_last_thrown(scene),
    )


def _is_at_unresolved_jump(scene: Scene, i: int) -> bool:
    """Say whether the state's rate changes sign close by, and hardly changes further out."""
    s, x = scene.run, _last_accepted(scene)[0]
    tolerance = s.tolerances.atol[i] + s.tolerances.rtol * abs(x[i])

    def rate(tolerances_away: float) -> float:
        s.work.point.numpy[: scene.n] = x
        s.work.point[i] += tolerances_away * tolerance
        call_kernel(s.model, RHS, s.clock.t, s.work.point, s.work.change)
        return s.work.change[i]

    below, above = rate(-_BLUR / 10), rate(_BLUR / 10)
    return below * above < 0 and abs(rate(_BLUR) - rate(-_BLUR)) < 2 * abs(above - below)


def _cusp(scene: Scene) -> str | None:
    """Quote the length of a vector, if the worst states quiver round the point where it is zero."""
    s, worst = scene.run, _worst(scene)
    if not scene.system.has_cusps:
        return None
    x, blur = _last_accepted(scene)[0], np.zeros(scene.n)
    tolerance = s.tolerances.atol.numpy[: scene.n] + s.tolerances.rtol * abs(x)
    blur[worst] = _BLUR * tolerance[worst] / np.arange(1, len(worst) + 1)
    return scene.system.describe_cusp(s.clock.t, x, blur, scene.params, int(s.model.mode[0]))


def _last_thrown(scene: Scene) -> str:
    s = scene.run
    has_thrown = scene.has_surfaces and s.sliding.throws.culprit >= 0
    is_busy = 100 * s.counts.restarts > s.counts.steps
    return say("last_flip", culprit=_culprit(scene)) if has_thrown and is_busy else ""


def _culprit(scene: Scene) -> str:
    return scene.system.describe("surface", max(scene.run.sliding.throws.culprit, 0))


def _bad_mode(scene: Scene) -> str:
    if scene.run.tables.events.count:
        return scene.system.mode_error(scene.last_event(), resetting=True) or ""
    return scene.system.mode_error(0, resetting=False) or ""


_CAUSES: dict[Status, Callable[[Scene], str]] = {
    Status.NONFINITE_STATE: _nonfinite_state,
    Status.NONFINITE_RATE: _nonfinite_rate,
    Status.NONFINITE_RESET: _nonfinite_reset,
    Status.NONFINITE_MASS: _nonfinite_mass,
    Status.MASS_OFFSET: lambda scene: say("mass_offset", row=np.flatnonzero(_blamed(scene))[0]),
    Status.SINGULAR: _singular,
    Status.INCONSISTENT: _inconsistent,
    Status.COLLAPSED: _collapsed,
    Status.TOO_MANY_STEPS: _too_many_steps,
    Status.TOO_TIGHT: lambda scene: say("too_tight", rtol=scene.run.request.rtol),
    Status.PILE_UP: lambda scene: say("pile_up", index=scene.last_event()),
    Status.CASCADE: lambda scene: say("cascade", index=scene.last_event()),
    Status.CHATTER: lambda scene: say("chatter", culprit=_culprit(scene)),
    Status.AMBIGUOUS: lambda scene: say("ambiguous", culprit=_culprit(scene)),
    Status.UNDECIDED: lambda scene: say("undecided", culprit=_culprit(scene)),
    Status.CROWDED: lambda scene: say(
        "crowded", culprit=_culprit(scene), count=scene.run.sliding.count
    ),
    Status.STIFF: lambda scene: say("stiff", method=scene.method, h=scene.run.clock.h),
    Status.NOT_EXPLICIT: lambda scene: say("not_explicit", method=scene.method),
    Status.BAD_MODE: _bad_mode,
    Status.BAD_ACTION: lambda scene: scene.refusal,
    Status.NONFINITE_SENSITIVITY: _nonfinite_sensitivity,
}
