"""The options of a solve: what each means, and how it is checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.entries import is_by_name
from diffsl_lab.solver import Options
from diffsl_lab.solver.results import Method

METHODS: tuple[str, ...] = get_args(Method)
DEFAULTS = Options()
_VECTORS_PER_SENSITIVITY = 20


class Option(NamedTuple):
    """One keyword of `Model.solve`. Its default is that of `solver.Options`."""

    check: Callable[[Core, Any], Any]
    """Turns what was given into what the solver trusts, or raises."""
    meaning: str
    flag: Literal["number", "method"] | None = None
    """What its flag takes, if it has one."""


def _initial_state(core: Core, u0: Any) -> FloatArray | None:
    """Return it with NaN for the states that keep the model's own value."""
    if u0 is None:
        return None
    if not is_by_name(u0) and not hasattr(u0, "__len__"):
        u0 = getattr(u0, "u", u0)  # An equilibrium.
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
}


def check_options(core: Core, given: Mapping[str, Any]) -> Options:
    for name in given:
        if name not in OPTIONS:
            raise TypeError(arguments.unknown_name(name, "option", OPTIONS))
    return Options(**{name: OPTIONS[name].check(core, value) for name, value in given.items()})


def plain_options(options: Options) -> dict[str, Any]:
    """Return checked options as plain data, for a pickle."""
    return {name: getattr(options, name) for name in OPTIONS}


def options_from_plain(core: Core, data: dict[str, Any]) -> Options:
    return Options(**data)
