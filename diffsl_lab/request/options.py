"""The options of a solve: what each means, and how it is checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

import numpy as np

from diffsl_lab import arguments, solver
from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.entries import is_by_name
from diffsl_lab.solver import Options

if TYPE_CHECKING:
    from diffsl_lab.request.changes import Changes
    from diffsl_lab.request.doses import Doses
    from diffsl_lab.request.schedule import Schedule

METHODS = tuple(solver.METHODS)
DEFAULTS = Options()
_VECTORS_PER_SENSITIVITY = 20


class Option(NamedTuple):
    """One keyword of `Model.solve`. Its default is that of `solver.Options`."""

    check: Callable[[Core, Any], Any]
    """Turns what was given into what the solver trusts, or raises."""
    meaning: str
    flag: Literal["number", "method", "table"] | None = None
    """What its flag takes, if it has one."""


class Ending(NamedTuple):
    """Where a solution ends, for another to go on from."""

    t: float
    state: FloatArray
    mode: int
    pending: tuple[int, ...]
    """The entries of `stop` that fired there, and whose reset is still to come."""
    stops: int
    """How many entries its model's `stop` has."""
    names: Sequence[str]
    """Those of its model's states."""
    given: Doses | None
    """The doses at that very time that `state` holds already."""


def _start(core: Core, given: Any) -> Ending | None:
    if given is None:
        return None
    if not hasattr(given, "_ending"):
        kind = type(given).__name__
        raise TypeError(f"start must be a solution, not {kind}; `u0` takes a state")
    ending: Ending = given._ending()
    sizes = core.states.count, core.compiled.size("stop")
    if (len(ending.state), ending.stops) != sizes:
        raise ValueError(
            f"start is a solution of a model with {len(ending.state)} states and {ending.stops} "
            f"entries of `stop`, but this one has {sizes[0]} and {sizes[1]}"
        )
    names = core.states.names
    if ending.names is names or set(ending.names) != set(names) or len(set(names)) < len(names):
        return ending
    place = {name: at for at, name in enumerate(ending.names)}
    return ending._replace(state=ending.state[[place[name] for name in names]])


def _initial_state(core: Core, u0: Any) -> FloatArray | None:
    """Return it with NaN for the states that keep the model's own value."""
    if u0 is None:
        return None
    if hasattr(u0, "_as_start"):  # An equilibrium.
        u0 = u0._as_start(core.states.names)
    given = core.states.vector(u0, "u0", np.zeros(core.states.count))
    if not is_by_name(u0):
        return given
    start, named = np.full(len(given), np.nan), core.states.select(dict(u0))
    start[named] = given[named]
    return start


def _atol(core: Core, given: Any) -> float | FloatArray:
    if type(given) is float or not (hasattr(given, "keys") or np.ndim(given)):
        return arguments.positive(given, "atol")
    atol = core.states.vector(given, "atol", np.full(core.states.count, DEFAULTS.atol))
    if len(faults := np.flatnonzero((atol <= 0) | np.isinf(atol))):
        arguments.positive(atol[faults[0]], f"atol for {core.states.names[faults[0]]!r}")
    return atol


def _method(_: Core, given: Any) -> Any:
    arguments.choice(given, "method", METHODS)
    return given


def _sensitivities(core: Core, given: Any) -> tuple[int, ...]:
    if given is None or isinstance(given, bool | np.bool_):
        varied = tuple(range(core.inputs.count)) if given else ()
    elif isinstance(given, Iterable):
        varied = tuple(core.inputs.select(given))
    else:
        raise TypeError(f"sensitivities must be True or a list of inputs' names, not {given!r}")
    needed = _VECTORS_PER_SENSITIVITY * core.states.count * len(varied)
    arguments.result_size(needed, "name fewer `sensitivities`, or use `gradient`")
    return varied


def _max_step(_: Core, given: Any) -> float:
    return math.inf if given is None else arguments.positive(given, "max_step", finite=False)


def _doses(core: Core, given: Any) -> Doses | None:
    if given is None:
        return None
    from diffsl_lab.request.doses import read_doses

    return read_doses(core, given)


def _changes(core: Core, given: Any) -> Changes | None:
    if given is None:
        return None
    from diffsl_lab.request.changes import read_changes

    return read_changes(core, given)


OPTIONS: dict[str, Option] = {
    "t0": Option(lambda _, x: arguments.number(x, "t0"), "the start time", "number"),
    "u0": Option(_initial_state, "the initial state"),
    "rtol": Option(lambda _, x: arguments.positive(x, "rtol"), "the relative tolerance", "number"),
    "atol": Option(_atol, "the absolute tolerance", "number"),
    "method": Option(_method, "the method of integration", "method"),
    "sensitivities": Option(_sensitivities, "the inputs to differentiate by"),
    "max_step": Option(_max_step, "the longest step", "number"),
    "max_steps": Option(
        lambda _, x: arguments.whole(x, "max_steps", 1), "the most steps", "number"
    ),
    "doses": Option(_doses, "doses to give", "table"),
    "changes": Option(_changes, "new values that inputs take", "table"),
    "start": Option(_start, "a solution to go on from"),
}


# What `Model.solve` passes for an option that was left out. None of these needs a check.
_UNSET = {name: getattr(DEFAULTS, name, None) for name in OPTIONS}
_UNSET |= {"sensitivities": False, "max_step": None}


def check_options(core: Core, given: Mapping[str, Any], keep_states: bool = True) -> Options:
    """Check keywords of `Model.solve`. Doses and changes become one `schedule`, and `start` becomes
    the time, state and mode to start from.
    """
    for name in given:
        if name not in OPTIONS:
            raise TypeError(arguments.unknown_name(name, "option", OPTIONS))
    checked = {
        name: OPTIONS[name].check(core, value)
        for name, value in given.items()
        if value is not _UNSET[name]
    }
    doses, changes = checked.pop("doses", None), checked.pop("changes", None)
    start = checked.pop("start", None)
    options = Options(keep_states=keep_states, **checked)
    if start is not None:
        options = _going_on(options, start)
    if doses is not None:
        doses = still_due(doses, start)
    if doses is None and changes is None:
        return options
    from diffsl_lab.request.schedule import Schedule

    return options._replace(schedule=Schedule(core, doses, changes, options.t0, start is not None))


def still_due(doses: Doses, start: Ending | None) -> Doses:
    """Leave out those that the earlier solve has given at its very end."""
    return doses if start is None or start.given is None else doses.without(start.given)


def _going_on(options: Options, start: Ending) -> Options:
    if options.t0 not in (DEFAULTS.t0, start.t):
        raise ValueError(f"t0 is {options.t0:g}, but start ends at t = {start.t:g}: leave t0 out")
    u0 = start.state
    if options.u0 is not None:
        u0 = np.where(np.isnan(options.u0), u0, options.u0)
    return options._replace(t0=start.t, u0=u0, mode=start.mode, pending=start.pending)


def plain_options(options: Options) -> dict[str, Any]:
    """Return checked options as plain data, for a pickle or another process."""
    plain = options._asdict()
    del plain["progress"], plain["trace"]
    return plain | {"schedule": options.schedule and cast("Schedule", options.schedule).plain()}


def options_from_plain(core: Core, data: dict[str, Any]) -> Options:
    from diffsl_lab.request.schedule import Schedule

    schedule = data.get("schedule")
    return Options(**data)._replace(schedule=schedule and Schedule.from_plain(core, schedule))
