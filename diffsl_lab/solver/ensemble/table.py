"""Which methods and models the small stepper takes, and the settings that build it for them."""

from __future__ import annotations

from typing import Any

from diffsl_lab.native import Binding
from diffsl_lab.native.definitions import Settings
from diffsl_lab.native.lockstep import in_lockstep
from diffsl_lab.solver.algebra.matrix import CONSTANTS
from diffsl_lab.solver.algebra.recipes import Matrices
from diffsl_lab.solver.ensemble import automatic, explicit, implicit, series
from diffsl_lab.solver.ensemble.course import SMALL_METHOD, SmallMethod
from diffsl_lab.solver.ensemble.job import MODEL, InlinedFunction, SmallModel
from diffsl_lab.solver.methods import erk, rosenbrock, switching, taylor
from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.system import Entry, Function, System

SMALL_METHODS: dict[object, SmallMethod] = {
    erk.step: SmallMethod(explicit.start, explicit.step),
    switching.step: SmallMethod(automatic.start, automatic.step),
    rosenbrock.step: SmallMethod(implicit.start, implicit.step),
    taylor.step: SmallMethod(series.start, series.step),
}
"""By the step of the full solver's method."""
MOST_VALUES = 64
"""States times columns."""
MOST_STIFF_STATES = 12
MOST_OPERATIONS = 3000
_MOST_STATES_THAT_PAY, _MOST_OPERATIONS_THAT_PAY = 20, 1500
"""On a CPU a larger model builds for long, and gains as much with its states in SIMD lanes."""

_LACKS: dict[Function, str] = {
    "mass": "a mass matrix",
    "stop": "events",
    "switch": "conditions on the time",
    "surface": "conditions on its states",
}


class UnsuitedError(ValueError):
    """The message completes "The small stepper cannot take it, since"."""


def small_settings(
    system: System,
    method: Method,
    columns: int,
    *,
    has_actions: bool,
    keep_states: bool = False,
    lanes: int = 1,
    must_pay: bool = False,
) -> Settings:
    """Return what to build `course.solve_runs` with, or raise `UnsuitedError`."""
    _check(system, method, columns)
    n, outputs, is_automatic = system.n_states, system.size("out"), method.step is switching.step
    has_rosenbrock = method.needs_time_derivative and not (is_automatic and n > switching.TINY)
    jacobian = _dense_jacobian(system) if has_rosenbrock else ()
    entries = _entries(system, method, columns, has_rosenbrock)
    written = system.write_out(entries)
    if written is None or written.length > MOST_OPERATIONS:
        raise UnsuitedError("the model is too long to write out, or is interpreted")
    if must_pay and (n > _MOST_STATES_THAT_PAY or written.length > _MOST_OPERATIONS_THAT_PAY):
        raise UnsuitedError("the full solver is as fast")
    code: dict[tuple[str, str], Any] = {entry: written.function(entry, lanes) for entry in entries}
    init, rhs, out = (
        InlinedFunction._make(code.get((function, each)) for each in InlinedFunction._fields)
        for function in ("init", "rhs", "out")
    )
    model = SmallModel(
        written.function(("setup", "value"), lanes),
        init,
        rhs,
        out,
        code.get(("pulse", "bounds"), rhs.value),
        n=n,
        columns=columns,
        params=system.n_params,
        outputs=outputs,
        pulses=system.size("pulse"),
        block=outputs + (n if keep_states or not outputs else 0),
        frame_size=written.frame_size,
        mode_slot=written.slots.mode,
        params_slot=written.slots.params,
        tangent_slot=written.slots.param_tangent,
        is_forced=system.depends_on("rhs", "time"),
        pulses_read_states=system.depends_on("pulse", "state"),
        has_kinks=system.has_kinks,
        has_cusps=system.has_cusps,
        has_exponentials=system.has_exponentials,
        is_automatic=is_automatic,
        has_actions=has_actions,
        has_series=method.needs_series,
        jacobian=jacobian,
    )
    own: dict[Binding[Any], Any] = {MODEL: model, SMALL_METHOD: SMALL_METHODS[method.step]}
    if is_automatic:
        first = taylor.step if method.needs_series else erk.step
        own[automatic.EXPLICIT_METHOD] = SMALL_METHODS[first]
        own[automatic.KEEPS_STIFF_RUNS] = has_rosenbrock
    return {**dict(method.bindings), **own, **in_lockstep(lanes)}


def _check(system: System, method: Method, columns: int) -> None:
    if method.step not in SMALL_METHODS:
        raise UnsuitedError(f'the method that would run is "{method.name}"')
    for function, feature in _LACKS.items():
        if system.size(function):
            raise UnsuitedError(f"the model has {feature}")
    if system.mode_error(0, resetting=False):
        raise UnsuitedError("an index of the model is out of range")
    if system.n_states * columns > MOST_VALUES:
        raise UnsuitedError(f"it has over {MOST_VALUES} states and sensitivities")


def _entries(
    system: System, method: Method, columns: int, has_rosenbrock: bool
) -> frozenset[Entry]:
    """Return which of the model's functions and derivatives the stepper calls."""
    functions: list[Function] = ["init", "rhs", "out"] if system.size("out") else ["init", "rhs"]
    entries: set[Entry] = {(function, "value") for function in functions}
    needs_rhs_by_time = has_rosenbrock and system.depends_on("rhs", "time")
    for function in functions:
        if columns > 1 or (function == "rhs" and needs_rhs_by_time):
            entries |= {(function, "linearize"), (function, "jvp")}
    if has_rosenbrock:
        entries.add(("rhs", "jacobian"))
    if method.needs_series:
        entries.add(("rhs", "series"))
    if system.size("pulse"):
        entries.add(("pulse", "bounds"))
    return frozenset(entries)


def _dense_jacobian(system: System) -> tuple[int, ...]:
    n = system.n_states
    if n > MOST_STIFF_STATES:
        raise UnsuitedError(f"a stiff method takes at most {MOST_STIFF_STATES} states")
    recipe = Matrices(system).newton.recipe
    if recipe.size != n or not recipe.pitch:
        raise UnsuitedError("the model's Jacobian is not kept as a dense matrix")
    sources = recipe.jacobian_source.numpy.reshape(recipe.pitch, -1)[:n, :n]
    return tuple((sources.ravel() - CONSTANTS).clip(-1).tolist())
