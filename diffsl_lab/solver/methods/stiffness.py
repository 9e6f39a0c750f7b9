"""What an explicit method does once stability, and not accuracy, sets the length of its steps."""

from diffsl_lab.native import Setting, isnan, native
from diffsl_lab.solver.run import Run
from diffsl_lab.solver.status import Status

NOTES_STIFFNESS = Setting("notes_stiffness", 1)
"""0 where another method takes over in its place."""
STIFF_STEPS = 15
"""After so many such steps, the model is called stiff."""
FAIR_TRY = 1000 * STIFF_STEPS
"""Stiffness may pass, or an event may end the solve: so it is not given up before so many."""


@native(inline=True)
def judge_stiffness(s: Run, held_steps: int) -> int:
    """Note stiffness, and fail if steps of this length cannot reach the end within `max_steps`."""
    if held_steps >= STIFF_STEPS and isnan(s.notes.stiff_at):
        s.notes.stiff_at, s.notes.noteworthy = s.clock.t, True
    left = s.request.max_steps - s.counts.steps
    hopeless = abs(s.request.t_end - s.clock.t) > s.clock.h * left
    return Status.STIFF if held_steps > FAIR_TRY and hopeless else Status.GOING
