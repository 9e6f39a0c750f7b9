"""Which of a model's inputs a fit estimates: once for all experiments, or once for each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.fitting.designs import Arm, Design
from diffsl_lab.fitting.unknowns import Unknowns


class Choices(NamedTuple):
    """Arguments of `Model.fit`, as they were given."""

    free: Any
    each: Any
    bounds: Any
    log: Any
    own_params: dict[str, Mapping[Any, Any]]
    """Those of `params` that have a value for each experiment."""


def choose_unknowns(
    core: Core, design: Design, choices: Choices
) -> tuple[Unknowns, list[dict[int, int]]]:
    """Return the unknowns, and for each arm the unknown that sets each of its free inputs."""
    inputs, arms = core.inputs, design.arms
    free, each = _free_inputs(core, design, choices)
    names, positions, start = [], [], []
    sources: list[dict[int, int]] = [{} for _ in arms]
    for at in free:
        for number, arm in enumerate(arms):
            if at in each or not number:
                key = ", ".join(map(str, arm.key if isinstance(arm.key, tuple) else [arm.key]))
                names.append(inputs.names[at] + (f"[{key}]" if at in each else ""))
                positions.append(at)
                start.append(arm.params[at])
            sources[number][at] = len(names) - 1
    is_log = np.full(len(names), choices.log is True)
    if not isinstance(choices.log, bool | None):
        is_log = np.isin(positions, _select(core, choices.log, "log"))
    low, high = _read_bounds(core, {} if choices.bounds is None else choices.bounds)
    unknowns = Unknowns.make(names, np.array(start), low[positions], high[positions], is_log)
    _check_start(unknowns)
    return unknowns, sources


def _free_inputs(core: Core, design: Design, choices: Choices) -> tuple[list[int], list[int]]:
    """Return the positions of all that are estimated, and of those estimated for each arm."""
    inputs, arms = core.inputs, design.arms
    each = [] if choices.each is None else _select(core, choices.each, "each")
    if each and arms[0].key is None:
        raise ValueError("each needs experiments: name the column that tells them apart in `by=`")
    own = _set_own_params(core, arms, choices.own_params)
    free = [at for at in range(inputs.count) if at not in design.given and at not in own]
    if choices.free is not None:
        free = _select(core, choices.free, "free")
    free = list(dict.fromkeys(sorted(free + each) if choices.free is None else free + each))
    if not free:
        raise ValueError("there is nothing to fit: no input is free")
    for at in free:
        if at in design.given:
            raise ValueError(
                f"the column {design.given[at]!r} sets {inputs.names[at]!r}, so that cannot be "
                "estimated: drop the column, or leave the input out of `free` and `each`"
            )
        if at in own and at not in each:
            raise ValueError(f"{inputs.names[at]!r} has a start for each experiment: use `each=`")
    return free, each


def _select(core: Core, names: Any, argument: str) -> list[int]:
    if not isinstance(names, Iterable):
        raise TypeError(f"{argument} must be a list of inputs' names, not {names!r}")
    return core.inputs.select(names)


def _set_own_params(core: Core, arms: list[Arm], given: dict[str, Mapping[Any, Any]]) -> set[int]:
    by_key = {arm.key: arm for arm in arms}
    for name, values in given.items():
        for key, value in values.items():
            if key not in by_key:
                raise ValueError(
                    f"params[{name!r}] has a value for {key!r}, but no such experiment"
                )
            core.inputs.assign(by_key[key].params, name, value, "params")
    return set(core.inputs.select(given))


def _read_bounds(core: Core, bounds: Any) -> tuple[FloatArray, FloatArray]:
    if not hasattr(bounds, "items"):
        raise TypeError("bounds must map names to pairs, as in {'k': (0, 10)}")
    sides = np.full(core.inputs.count, -np.inf), np.full(core.inputs.count, np.inf)
    for name, pair in bounds.items():
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise ValueError(f"bounds[{name!r}] must be a pair (low, high), not {pair!r}")
        core.inputs.positions(name)
        for side, bound in zip(sides, pair, strict=True):
            if bound is not None:
                core.inputs.assign(side, name, bound, "bounds")
    return sides


def _check_start(unknowns: Unknowns) -> None:
    for at, name in enumerate(unknowns.names):
        start = arguments.number(unknowns.start[at], f"the start of {name!r}")
        low, high = unknowns.low[at], unknowns.high[at]
        if not low < high:
            raise ValueError(f"the bounds of {name!r}, {low:g} and {high:g}, leave no room")
        if not low <= start <= high:
            raise ValueError(
                f"{name!r} starts at {start:g}, outside its bounds {low:g} to {high:g}: "
                "give another start in `params`"
            )
        if unknowns.is_log[at] and start <= 0:
            raise ValueError(f"{name!r} starts at {start:g}, so it cannot have a log scale")
