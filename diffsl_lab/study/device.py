"""A sweep on a GPU, and then on the CPU for the runs that it hands back."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from diffsl_lab.gpu.kernel import DEFAULT_METHOD
from diffsl_lab.gpu.launches import solve_on_gpu
from diffsl_lab.progress import Progress
from diffsl_lab.request import Problem
from diffsl_lab.solver import BatchResult
from diffsl_lab.solver.host.batches import RunTable
from diffsl_lab.study.executors import Chunk
from diffsl_lab.study.runs import INTERRUPTED, Runs

_HANDED_BACK = (
    "The GPU handed back {:,} of the {:,} runs, and the CPU solved them instead. It does so with a "
    "run that fails, is unusual, needs BDF, or is too long for it."
)
_SHARE_WORTH_A_WARNING = 0.1


def options_on_gpu(options: dict[str, Any], executor: Any) -> dict[str, Any]:
    if executor is not None:
        raise ValueError('`device="cuda"` uses the GPU of this machine: leave `executor` out')
    return {"method": DEFAULT_METHOD, **options}


def sweep_on_gpu(
    problem: Problem, every: Chunk, runs: Runs, on_cpu: Callable[[Chunk, Runs], bool]
) -> bool:
    """Fill `runs`, and say, as `on_cpu` does, whether that was interrupted."""
    core, options = problem.core, problem.options

    def runs_in(start: int, stop: int) -> RunTable:
        table, u0, schedules = every.part(start, stop)
        return RunTable.of(runs.t, table, options, u0, schedules)

    result = BatchResult(runs.y, runs.ok, {}, 0, runs.sens, runs.notes, np.zeros(0, np.int64))
    try:
        with closing(Progress("sweeping", is_even=True)) as progress:
            solve_on_gpu(core.solver, runs_in, result, progress)
    except KeyboardInterrupt:
        runs._leave_unsolved(np.flatnonzero(~runs.ok).tolist(), INTERRUPTED)
        return bool(runs.reasons)
    left = np.flatnonzero(~runs.ok).tolist()
    if not left:
        return False
    note = _HANDED_BACK.format(len(left), len(runs))
    if len(left) > _SHARE_WORTH_A_WARNING * len(runs):
        warnings.warn(note, RuntimeWarning, stacklevel=4)
    rest = Chunk(
        every.table[left],
        None if every.u0 is None else every.u0[left],
        every.schedules and [every.schedules[run] for run in left],
    )
    redone = Runs(core, runs.t, rest.table, options.sensitivities, None)
    was_interrupted = on_cpu(rest, redone)
    runs.y[left], runs.ok[left] = redone.y, redone.ok
    if runs.sens is not None:
        runs.sens[left] = redone.sens
    runs.reasons = {left[run]: reason for run, reason in redone.reasons.items()}
    notes = runs.notes | {left[run]: said for run, said in redone.notes.items()}
    # It comes first, which is the note that `runs` shows.
    runs.notes = {left[0]: (note, *notes.pop(left[0], ()))} | dict(sorted(notes.items()))
    return was_interrupted
