"""Look inside a compiled model.

This is all that the notebook's magics and widget may use besides the public API.
"""

from diffsl_lab.importing import read_model
from diffsl_lab.inspection.cells import compile_cell, known_inputs, known_names, missing_tensors
from diffsl_lab.inspection.charts import (
    Arrangement,
    event_marks,
    offered_series,
    sensitivity_chart,
    step_chart,
    time_axis,
)
from diffsl_lab.inspection.dynamics import Dynamics
from diffsl_lab.inspection.end_time import choose_end_time
from diffsl_lab.inspection.equations import equations
from diffsl_lab.inspection.excerpts import Excerpts
from diffsl_lab.inspection.outcomes import (
    Run,
    check_arguments,
    named_inputs,
    run,
    sizes,
)
from diffsl_lab.inspection.spy import jacobian_spy, tensor_spy
from diffsl_lab.inspection.tree import Tree, shape_text
from diffsl_lab.model import Model
from diffsl_lab.progress import Progress
from diffsl_lab.request import flags
from diffsl_lab.request.options import DEFAULTS, METHODS
from diffsl_lab.stages.listings import Listing, listing

DEFAULT_RTOL = DEFAULTS.rtol

__all__ = [
    "DEFAULT_RTOL",
    "METHODS",
    "Arrangement",
    "Dynamics",
    "Excerpts",
    "Listing",
    "Progress",
    "Run",
    "Tree",
    "check_arguments",
    "choose_end_time",
    "code_listing",
    "compile_cell",
    "equations",
    "event_marks",
    "flags",
    "jacobian_spy",
    "known_inputs",
    "known_names",
    "missing_tensors",
    "named_inputs",
    "offered_series",
    "read_model",
    "run",
    "sensitivity_chart",
    "shape_text",
    "sizes",
    "step_chart",
    "tensor_spy",
    "time_axis",
]


def code_listing(
    model: Model, name: str, stage: str, target: str | None, derivative: str | None, fused: bool
) -> Listing:
    """Return what `Model.ir` does, with the source of each line and a summary of each loop."""
    return listing(model._core, name, stage, target, derivative, fused)
