"""Open pickles of format 1, which named internal classes and held their attributes.

Python hands such attributes to `__setstate__`. The functions here turn them into the plain data of
`stored`. Classes that those pickles name must stay importable, and take the same fields in the same
order; where one has gone, `Retired` stands in for it. tests/released holds them to that.
"""

from __future__ import annotations

from typing import Any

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


def solution(state: dict[str, Any]) -> dict[str, Any]:
    result, options = state["_result"], state["_options"]
    arrays = "t y states modes sens state_sens stopped interrupted".split()
    return {
        "model": state["_core"],
        "times": state["_end"],
        "params": state["_params"],
        "options": {name: getattr(options, name) for name in _OPTIONS},
        **{name: getattr(result, name) for name in arrays},
        "events": [(event.t, event.index, event.dt_dp) for event in result.events],
        # A note that the compiler gave, on derivatives, was kept apart from the solver's.
        "notes": [
            (str(note), type(note) is not str or note not in result.notes)
            for note in state["notes"]
        ],
        "stats": {name: getattr(result.stats, name) for name in _STATS},
        "failure": result.failure and tuple(result.failure),
    }


def runs(state: dict[str, Any]) -> dict[str, Any]:
    kept = "t y ok reasons table sens sens_names".split()
    return {"model": state["_core"], "notes": {}, "starts": {}} | {n: state[n] for n in kept}
