"""Outputs and gradients for batches of runs, in NumPy. A run that fails gives NaN and a warning."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.analysis.support import FloatArray, IntArray
from diffsl_lab.core import Core
from diffsl_lab.errors import ModelWarning
from diffsl_lab.request import pose
from diffsl_lab.solver import Options
from diffsl_lab.threads import available_cores

_CHUNKS_PER_THREAD = 4
_MOST_SENSITIVITIES = 8
_NOT_A_NUMBER = "An input or an initial value is NaN."
_STOPPED = "An event ended the solve before the last time, so later outputs are NaN."
_AGAIN = "more solves have failed, and give NaN"


class BatchSolver:
    """Methods take `values[*batch, entry]`, and each entry's place among inputs and then states."""

    def __init__(self, core: Core, t: Any, options: Mapping[str, Any]) -> None:
        if "sensitivities" in options:
            raise TypeError("`sensitivities` has no use here: the framework asks for derivatives")
        core.check_whole("solved")
        _, times, defaults, self._options = pose(core, t, None, dict(options), keep_states=False)
        self.core, self._times = core, np.atleast_1d(times)
        self.shape = core.outputs.count, len(self._times)
        own = np.full(core.states.count, np.nan) if self._options.u0 is None else self._options.u0
        self._defaults = np.concatenate([defaults, own])
        self._threads = min(available_cores(), core.recipe.threads or math.inf)
        self._has_failed = False

    def outputs(self, places: IntArray, values: FloatArray) -> FloatArray:
        """Return `y[*batch, output, time]`."""
        params, starts, is_valid = self._rows(places, values)
        arguments.result_size(len(params) * math.prod(self.shape), "use a smaller batch")
        y = np.full((len(params), *self.shape), np.nan)
        reasons = dict.fromkeys(np.flatnonzero(~is_valid).tolist(), _NOT_A_NUMBER)
        notes: list[str] = []

        def sweep(runs: IntArray, cancelled: Callable[[], bool]) -> None:
            solver, options = self.core.solver, self._options
            done = solver.sweep(self._times, params[runs], options, cancelled, starts[runs])
            if done.finished < len(runs):
                raise KeyboardInterrupt
            y[runs[done.ok]] = done.y[done.ok]
            reasons.update((int(runs[at]), reason) for at, reason in done.reasons.items())
            notes.extend(note for at, own in done.notes.items() if done.ok[at] for note in own)
            if (done.ok & (done.events > 0) & np.isnan(done.y[..., -1]).all(axis=1)).any():
                notes.append(_STOPPED)

        self._share(sweep, np.flatnonzero(is_valid))
        self._warn(reasons, notes, len(y))
        return y.reshape(*values.shape[:-1], *self.shape)

    def gradients(self, places: IntArray, values: FloatArray, by_output: FloatArray) -> FloatArray:
        """Turn derivatives by `y` into derivatives by `values`. Zeros give zeros."""
        params, starts, is_valid = self._rows(places, values)
        by_output = by_output.reshape(len(params), *self.shape)
        counts = (by_output != 0).any(axis=(1, 2))
        gradients = np.zeros((len(params), len(places)))
        gradients[counts] = np.nan
        reasons: dict[int, str] = {}
        notes: list[str] = []
        by_u0 = bool((places >= params.shape[1]).any())

        def pull(runs: IntArray, cancelled: Callable[[], bool]) -> None:
            for run in runs.tolist():
                options = self._options._replace(u0=starts[run])
                forward = self.core.solver.pullback(self._times, params[run], options)
                solved = forward.trajectory
                if solved.interrupted or cancelled():
                    raise KeyboardInterrupt
                if solved.failure:
                    reasons[run] = solved.failure.message
                elif (cotangent := self._as_solved(by_output[run], solved.t)) is not None:
                    by = forward.pull(cotangent, by_u0=by_u0)
                    gradients[run] = np.concatenate([by.params, by.u0])[places]
                    notes.extend((*solved.notes, *by.notes))
                    if by.failure:
                        reasons[run] = by.failure.message

        def push(runs: IntArray, cancelled: Callable[[], bool]) -> None:
            done = self.core.solver.sweep(
                self._times, params[runs], forward_options, cancelled, starts[runs]
            )
            if done.finished < len(runs):
                raise KeyboardInterrupt
            assert done.sens is not None
            # An output that does not count may have a derivative that is not finite.
            slopes = np.where(by_output[runs, None] != 0, done.sens, 0.0)
            gradients[runs[done.ok]] = (slopes * by_output[runs, None]).sum(axis=(2, 3))[done.ok]
            reasons.update((int(runs[at]), reason) for at, reason in done.reasons.items())
            notes.extend(note for at, own in done.notes.items() if done.ok[at] for note in own)

        forward_options = self._options._replace(sensitivities=tuple(places.tolist()))
        is_finite = np.isfinite(by_output).all(axis=(1, 2))
        self._share(
            push if self._suits_lanes(forward_options) else pull,
            np.flatnonzero(counts & is_valid & is_finite),
        )
        self._warn(reasons, notes, len(params))
        return gradients.reshape(values.shape)

    def _suits_lanes(self, options: Options) -> bool:
        """Tell whether forward sensitivities in SIMD lanes beat one adjoint after another."""
        varied, has_actions = options.sensitivities, options.schedule is not None
        if not 0 < len(varied) <= _MOST_SENSITIVITIES or max(varied) >= self.core.inputs.count:
            return False
        return self.core.solver.lane_tier(options, has_actions=has_actions).is_suited

    def _rows(self, places: IntArray, values: FloatArray) -> tuple[FloatArray, FloatArray, Any]:
        """Return each run's inputs and initial state, and whether all that it gave are numbers."""
        given = values.reshape(math.prod(values.shape[:-1]), len(places))
        rows = np.tile(self._defaults, (len(given), 1))
        rows[:, places] = given
        count = self.core.inputs.count
        return rows[:, :count], rows[:, count:], ~np.isnan(given).any(axis=1)

    def _as_solved(self, by_output: FloatArray, times: FloatArray) -> FloatArray | None:
        """Fit a cotangent to a solve that an event may have ended, unless it needs later times."""
        reached = np.isclose(times[: self.shape[1]], self._times[: len(times)], 1e-13, 0).sum()
        if by_output[:, reached:].any():
            return None
        return np.pad(by_output[:, :reached], [(0, 0), (0, len(times) - reached)])

    def _share(self, work: Callable[[IntArray, Callable[[], bool]], None], runs: IntArray) -> None:
        threads, stop = int(min(self._threads, len(runs))), threading.Event()
        if threads <= 1:
            work(runs, stop.is_set)
            return
        chunks = np.array_split(runs, min(len(runs), _CHUNKS_PER_THREAD * threads))
        with ThreadPoolExecutor(threads, "diffsl-lab-batch") as pool:
            try:
                list(pool.map(lambda chunk: work(chunk, stop.is_set), chunks))
            finally:
                stop.set()

    def _warn(self, reasons: dict[int, str], notes: list[str], runs: int) -> None:
        """A sampler may fail often, so only the first failure has a text of its own."""
        if reasons:
            which = f"{len(reasons)} of {runs} solves failed, and give NaN. Run {min(reasons)}:"
            lead = which if runs > 1 else "a solve failed, and gives NaN."
            first = f"{lead} {reasons[min(reasons)]}"
            warnings.warn(_AGAIN if self._has_failed else first, RuntimeWarning, stacklevel=2)
            self._has_failed = True
        for note in dict.fromkeys(notes):
            warnings.warn(str(note), ModelWarning, stacklevel=2)
