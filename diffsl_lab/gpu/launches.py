"""Solving a table of runs on the GPU, as many at a launch as it can work on at once."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.gpu.cuda import THREADS_IN_A_BLOCK, Gpu, find_gpu
from diffsl_lab.gpu.kernel import NAME, Launch, kernel_for
from diffsl_lab.native import Address, Floats
from diffsl_lab.solver import Solver
from diffsl_lab.solver.ensemble.job import EnsembleJob
from diffsl_lab.solver.host.batches import RunTable
from diffsl_lab.solver.host.ensembles import make_job, read_notes
from diffsl_lab.solver.results import BatchResult

_MOST_BYTES = 2**30
"""Of one launch. Ctrl-C waits while its results are copied."""
_OTHER_BYTES_PER_RUN = 32
"""For `finished`, `stiff_at` and `action_spans`."""
_RUNS_CHECKED = 4
_AGREEMENT = 1e-9
"""Of an output's largest value. We expect the same bits."""

RunsIn = Callable[[int, int], RunTable]
"""Gives a sweep's runs from one number up to another."""


def solve_on_gpu(
    solver: Solver, runs_in: RunsIn, result: BatchResult, report: Callable[[float], None]
) -> None:
    """Fill `y`, `sens`, `ok` and `notes` for the runs that it finishes. The others get NaN."""
    first = runs_in(0, 1)
    kernel, gpu = kernel_for(solver, first.options, has_actions=first.has_actions), find_gpu()
    one_run = result.y[:1], None if result.sens is None else result.sens[:1], first.table, first.u0
    run_bytes = _OTHER_BYTES_PER_RUN + sum(each.nbytes for each in one_run if each is not None)
    start, total = 0, len(result.y)
    with gpu.loaded(kernel.ptx, NAME) as function, gpu.flag() as stop:
        room = min(gpu.free_bytes() // 2, _MOST_BYTES)
        size = max(1, min(gpu.threads_at_once(function), room // run_bytes))
        fewest = min(size, gpu.processors * THREADS_IN_A_BLOCK)
        while start < total:
            rows = slice(start, min(start + size, total))
            own = _share_of(result, rows)
            try:
                job, void = make_job(runs_in(start, rows.stop), own, kernel.states)
                job.budget = kernel.attempts_between_polls
                was_stopped = not _launch(gpu, function, job, stop)
                job.results.finished.numpy[void] = 0
                is_done = job.results.finished.numpy != 0
                if is_done.any() and not kernel.is_checked:
                    _check(solver, runs_in, result, start + np.flatnonzero(is_done), gpu.name)
                    kernel.is_checked = True
                if was_stopped and size > fewest and is_done.mean() < 0.5:
                    size = max(fewest, size // 4)  # Fewer threads have more arithmetic each.
                else:
                    own.ok[:], start = is_done, rows.stop
                    notes = read_notes(job, kernel.method_name)
                    result.notes.update({rows.start + at: said for at, said in notes.items()})
            finally:  # What a run has not written was copied back as it happened to be.
                for values in (own.y, own.sens):
                    if values is not None:
                        values[~own.ok] = np.nan
            report(start / total)


def _share_of(result: BatchResult, rows: slice) -> BatchResult:
    sens = None if result.sens is None else result.sens[rows]
    return result._replace(y=result.y[rows], ok=result.ok[rows], sens=sens)


def _launch(gpu: Gpu, function: Any, job: EnsembleJob, stop: tuple[ctypes.c_double, int]) -> bool:
    """Do a job on a copy of its arrays, and say whether it ended by itself."""
    flag, flag_address = stop
    launch = Launch(job=job, stop=Floats.at(Address(flag_address)))
    results = []
    with ExitStack() as memory:
        for own, there in ((job, launch.job), (job.results, launch.job.results)):
            for name, field in own._fields.items():
                if field.kind.name == "array" and (array := getattr(own, name)).address:
                    address = memory.enter_context(gpu.memory(array.numpy.nbytes or 8))
                    setattr(there, name, array.at(Address(address)))
                    if name not in ("y", "sens") and array.numpy.size:
                        gpu.upload(address, array.numpy)
                    if own is not job:
                        results.append((array.numpy, address))
        address = memory.enter_context(gpu.memory(launch.memory.nbytes))
        gpu.upload(address, np.asarray(launch.memory))
        ended = gpu.run(function, address, len(job.results.finished.numpy), flag)
        for values, source in results:
            gpu.download(values, source)
    return ended


def _check(
    solver: Solver, runs_in: RunsIn, found: BatchResult, done: NDArray[np.intp], device: str
) -> None:
    """Solve a few of the runs that are `done` again on the CPU, and raise if any differs."""
    for run in np.unique(done[np.linspace(0, len(done) - 1, _RUNS_CHECKED).astype(int)]).tolist():
        times, table, options, u0, schedules = runs_in(run, run + 1)
        own = solver.sweep(times, table, options, None, u0, schedules)
        if not own.finished:
            raise KeyboardInterrupt
        for expected, given in ((own.y, found.y), (own.sens, found.sens)):
            if expected is None or given is None:
                continue
            sizes = np.where(np.isfinite(expected), abs(expected), 0).max(axis=-1, keepdims=True)
            if not np.isclose(given[run], expected, 0, _AGREEMENT * sizes, equal_nan=True).all():
                raise RuntimeError(
                    f"the {device} and the CPU give different results for the inputs "
                    f"{table[0].tolist()}, so the sweep was given up: leave `device` out"
                )
