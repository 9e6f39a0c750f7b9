"""Open pickles of format 1, which named internal classes and held their attributes.

Python hands such attributes to `__setstate__`. The functions here turn them into the plain data of
`stored`. Classes that those pickles name must stay importable, and take the same fields in the same
order; where one has gone, `Retired` stands in for it. tests/released holds them to that.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ClassVar

from diffsl_lab import stored
from diffsl_lab.analysis import checked

_OPTIONS = "t0 u0 rtol atol method sensitivities max_step max_steps".split()
_STATS = "steps rejected rhs_calls jacobians factorizations".split()


class Retired:
    """Stands in for a class that has gone, and keeps the `fields` or `state` that it is given."""

    fields: tuple[Any, ...]
    state: Any

    def __new__(cls, *fields: Any) -> Retired:
        made = super().__new__(cls)
        made.fields = fields
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _GoneModules:
    """Lets Python import the modules that have gone, each with the names that pickles ask of it."""

    _RETIRED: ClassVar = {
        "diffsl_lab.study.estimates": ("Optimum",),
        "diffsl_lab.study.observations": ("Observations", "Column"),
        "diffsl_lab.study.unknowns": ("Unknowns",),
    }

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._RETIRED else None  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(dict.fromkeys(self._RETIRED[module.__name__], Retired))
        if module.__name__.endswith("estimates"):
            vars(module)["Fit"] = stored.kind_named("Fit")


sys.meta_path.append(_GoneModules())
vars(checked).update(Block=Retired, Table=Retired)


def fit_options(options: Any, states: Sequence[str]) -> dict[str, Any]:
    """Return the checked options of a fit's solution as the arguments that they came from."""
    given = {name: getattr(options, name) for name in _OPTIONS}
    if options.u0 is not None:
        pairs = zip(states, options.u0, strict=True)
        given["u0"] = {name: value for name, value in pairs if not math.isnan(value)}
    return given


def solution(state: dict[str, Any]) -> dict[str, Any]:
    result, options = state["_result"], state["_options"]
    arrays = "t y states modes sens state_sens stopped interrupted".split()
    return {
        "model": state["_core"],
        "times": state["_end"],
        "params": state["_params"],
        "options": {name: getattr(options, name) for name in _OPTIONS},
        **{name: getattr(result, name) for name in arrays},
        "is_pending": bool(result.events) and _is_last(result.events[-1].t, result),
        "events": [(event.t, event.index, event.dt_dp) for event in result.events],
        # A note that the compiler gave, on derivatives, was kept apart from the solver's.
        "notes": [
            (str(note), type(note) is not str or note not in result.notes)
            for note in state["notes"]
        ],
        "stats": {name: getattr(result.stats, name) for name in _STATS},
        "failure": result.failure and tuple(result.failure),
    }


def _is_last(t: float, result: Any) -> bool:
    """Tell whether an event came at the very end, where its reset was left out."""
    return not result.stopped and math.isclose(t, result.t[-1], rel_tol=1e-13)


def runs(state: dict[str, Any]) -> dict[str, Any]:
    kept = "t y ok reasons table sens sens_names".split()
    return {"model": state["_core"], "notes": {}, "starts": {}} | {n: state[n] for n in kept}
