"""A solve as the workbench wants it: with its steps, and with no exception if it ends early."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from diffsl_lab.arrays import FloatArray
from diffsl_lab.model import Model
from diffsl_lab.request import check_options, pose
from diffsl_lab.solution import Solution, attempt


class ShownRun(NamedTuple):
    """A solution as far as it got, and why it got no further."""

    solution: Solution
    failure: str | None
    interrupted: bool


def run(
    model: Model,
    t: Any,
    params: Any = None,
    *,
    progress: Callable[[float], None] | None = None,
    **options: Any,
) -> ShownRun:
    """Solve as `Model.solve` does. `progress` may raise `KeyboardInterrupt` to give up."""
    solution = attempt(pose(model._core, t, params, options).with_options(trace=True), progress)
    result = solution._result
    failure = result.failure.message if result.failure else None
    return ShownRun(solution, failure, result.interrupted)


def check_arguments(model: Model, t: Any, params: Any, **options: Any) -> tuple[FloatArray, float]:
    """Raise whatever `Model.solve` would about its arguments. Return the inputs, and t0."""
    if t is None:
        t = check_options(model._core, options).t0
    problem = pose(model._core, t, params, options)
    return problem.params.copy(), problem.options.t0


def sizes(model: Model) -> dict[str, int]:
    """Count the states, inputs and outputs, without making their names."""
    core = model._core
    return {"states": core.states.count, "inputs": core.inputs.count, "outputs": core.outputs.count}


def named_inputs(model: Model, values: FloatArray) -> dict[str, Any]:
    """Return a parameter vector in the form of `Model.params`."""
    return model._core.named_params(values)
