"""Look inside a compiled model.

This is all that the notebook's magics and widget may use besides the public API. `dynamics`
is imported by its own name, and late: only its tab needs all that it loads.
"""

from diffsl_lab.errors import Span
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
from diffsl_lab.inspection.code import code_listing, code_passes, stand_ins, time_profile
from diffsl_lab.inspection.end_time import choose_end_time
from diffsl_lab.inspection.equations import equations
from diffsl_lab.inspection.excerpts import Excerpts
from diffsl_lab.inspection.outcomes import ShownRun, check_arguments, named_inputs, run, sizes
from diffsl_lab.inspection.pages import browser_code, csv_header, csv_rows, stored_series
from diffsl_lab.inspection.spy import matrix_spies, tensor_spy
from diffsl_lab.inspection.tree import Tree, shape_text
from diffsl_lab.inspection.values import label_layouts, tensor_values
from diffsl_lab.phrases import abridged, counted
from diffsl_lab.plots.choices import MOST_CURVES
from diffsl_lab.progress import Progress
from diffsl_lab.request import flags
from diffsl_lab.request.options import DEFAULTS, METHODS
from diffsl_lab.stages.changes import changes
from diffsl_lab.stages.listings import Listing
from diffsl_lab.stages.passes import Pass

__all__ = [
    "DEFAULTS",
    "METHODS",
    "MOST_CURVES",
    "Arrangement",
    "Excerpts",
    "Listing",
    "Pass",
    "Progress",
    "ShownRun",
    "Span",
    "Tree",
    "abridged",
    "browser_code",
    "changes",
    "check_arguments",
    "choose_end_time",
    "code_listing",
    "code_passes",
    "compile_cell",
    "counted",
    "csv_header",
    "csv_rows",
    "equations",
    "event_marks",
    "flags",
    "known_inputs",
    "known_names",
    "label_layouts",
    "matrix_spies",
    "missing_tensors",
    "named_inputs",
    "offered_series",
    "read_model",
    "run",
    "sensitivity_chart",
    "shape_text",
    "sizes",
    "stand_ins",
    "step_chart",
    "stored_series",
    "tensor_spy",
    "tensor_values",
    "time_axis",
    "time_profile",
]
