"""What the small stepper is built with, and what it is asked to do."""

from collections.abc import Callable
from typing import NamedTuple

from diffsl_lab.native import Binding, Embedded, Floats, Ints, Record
from diffsl_lab.solver.request import Request

Inlined = Callable[[Floats, float, Floats, Floats], None]
"""Takes the frame, t, x and y of `system.py`."""


class InlinedFunction(NamedTuple):
    value: Inlined
    linearize: Inlined
    jvp: Inlined
    jacobian: Inlined
    series: Inlined


class SmallModel(NamedTuple):
    """A model's code, and the sizes of a solve."""

    setup: Inlined
    init: InlinedFunction
    rhs: InlinedFunction
    out: InlinedFunction
    pulse_bounds: Inlined
    n: int
    columns: int
    params: int
    outputs: int
    pulses: int
    block: int
    """How many values each column has at an output time: `out`, and then any states."""
    frame_size: int
    mode_slot: int
    params_slot: int
    tangent_slot: int
    is_forced: bool
    pulses_read_states: bool
    has_kinks: bool
    has_cusps: bool
    has_exponentials: bool
    is_automatic: bool
    has_actions: bool
    has_series: bool
    jacobian: tuple[int, ...]
    """Which of the Jacobian's values each entry of the dense matrix is, by columns; -1 for none."""


MODEL: Binding[SmallModel] = Binding("model")


class RunResults(Record):
    y: Floats
    sens: Floats
    # The strides of those two.
    y_per_run: int
    sens_per_run: int
    per_column: int
    per_output: int
    per_time: int
    finished: Ints
    """Set to 1 for each run that is not handed back."""
    stiff_at: Floats
    """For each of those, as in `Notes`."""


class EnsembleJob(Request):
    """`params` has a row for each run, and `atols` is always given.

    Once it has made `budget` attempts, the stepper begins no more runs. Then, and after each
    further `budget`, it asks whether it is cancelled, and if so hands back the runs under way.
    """

    is_cancelled: Callable[[], bool]
    most_attempts: int
    """A run that needs more is handed back."""
    u0_per_run: int
    """How far apart the runs' rows of `u0` are: 0 if they share one."""
    actions: Floats
    """Rows as in `agenda.py`."""
    action_spans: Ints
    """Where in `actions` each run's begin and end."""
    results: Embedded[RunResults]
