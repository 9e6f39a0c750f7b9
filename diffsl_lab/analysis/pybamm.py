"""What to tell the user of an experiment that PyBaMM exported.

Its exporter makes each step a mode. Entry 0 of `stop` ends the last step, and so starts the first
again; the entries after those of the steps are the cell's limits, such as the voltage cut-offs.
"""

from __future__ import annotations

from collections.abc import Container

CUT_OFF_HINT = (
    "the cell has reached one of its limits, such as a voltage cut-off, where PyBaMM ends an "
    "experiment. Its exporter gives the tables of the steps no entry for that. The solution up to "
    "here is sound, and is the error's `solution`"
)


def is_experiment(names: Container[str]) -> bool:
    return "steptime0" in names and "Fraw" in names


def repeat_note(t: float) -> str:
    return (
        f"The experiment started again at t = {t:.6g}: PyBaMM exports the shortest cycle of its "
        "steps, without their number, so it repeats for as long as the solve lasts."
    )
