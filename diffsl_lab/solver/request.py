"""What the caller asks of one solve. It is written before the first `advance`."""

from typing import Annotated

from diffsl_lab.native import Floats, Ints, Record, native

STEP_COST = 16
"""Of the budget, in which writing a row or taking a sample costs 1."""


class Request(Record):
    t_end: float
    n_times: int
    """0 asks for a row at each of the solver's own steps."""
    spacing: float
    """Without output times, the longest gap between rows; 0 for the usual."""
    budget: int
    """How much more work to do before pausing."""
    is_new: bool
    """Whether the solve has yet to begin."""
    t0: float
    rtol: float
    atol: float
    max_step: float
    max_steps: int
    mode: int
    """`N` at the start."""
    goes_on: bool
    """Whether an earlier solve ended here, with the resets of `pending` still to come."""
    has_u0: bool
    has_u0_sens: bool
    has_atols: bool
    """Whether `atols` counts in place of `atol`."""
    tracing: bool
    times: Floats
    params: Annotated[Floats, "params"]
    varied: Annotated[Ints, "columns - 1"]
    """The input of each sensitivity."""
    blend: Annotated[Floats, "params"]
    """With a tape, the direction in the inputs of its one sensitivity."""
    u0: Annotated[Floats, "n"]
    """NaN keeps the model's own value."""
    u0_sens: Annotated[Floats, "(columns - 1) * n"]
    """The sensitivities of the values that `u0` gives; otherwise they are 0."""
    atols: Annotated[Floats, "n"]
    pending: Annotated[Ints, "stops"]


@native(inline=True)
def span_of(request: Request) -> float:
    return abs(request.t_end - request.t0)
