"""Outputs and gradients for batches of runs, in NumPy. A run that fails gives NaN and a warning."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.core import Core
from diffsl_lab.errors import ModelWarning
from diffsl_lab.request import pose
from diffsl_lab.solver import BatchResult, Options

_CHUNKS_PER_THREAD = 4
_MOST_SENSITIVITIES = 8
_NOT_A_NUMBER = "An input or an initial value is NaN."
_STOPPED = "An event ended the solve before the last time, so later outputs are NaN."
_AGAIN = "more solves have failed, and give NaN"

_Cancelled = Callable[[], bool]


class _Call(NamedTuple):
    """The runs of one call, and what there is to say of them so far."""

    params: FloatArray
    starts: FloatArray
    is_valid: Mask
    """Whether all that the run was given are numbers."""
    reasons: dict[int, str]
    notes: list[str]


class BatchSolver:
    """Methods take `values[*batch, entry]`, and each entry's place among inputs and then states."""

    def __init__(self, core: Core, t: Any, options: Mapping[str, Any]) -> None:
        if "sensitivities" in options:
            raise TypeError("`sensitivities` has no use here: the framework asks for derivatives")
        core.check_complete("solved")
        _, times, defaults, self._options = pose(core, t, None, dict(options), keep_states=False)
        self.core, self._times = core, np.atleast_1d(times)
        self.shape = core.outputs.count, len(self._times)
        own = np.full(core.states.count, np.nan) if self._options.u0 is None else self._options.u0
        self._defaults = np.concatenate([defaults, own])
        self._threads = core.most_threads
        self._has_failed = False

    def outputs(self, places: IntArray, values: FloatArray) -> FloatArray:
        """Return `y[*batch, output, time]`."""
        call = self._read(places, values)
        arguments.result_size(len(call.params) * math.prod(self.shape), "use a smaller batch")
        y = np.full((len(call.params), *self.shape), np.nan)
        call.reasons.update(dict.fromkeys(np.flatnonzero(~call.is_valid).tolist(), _NOT_A_NUMBER))

        def work(runs: IntArray, cancelled: _Cancelled) -> None:
            done = self._sweep(call, runs, self._options, cancelled)
            y[runs[done.ok]] = done.y[done.ok]
            if (done.ok & (done.events > 0) & np.isnan(done.y[..., -1]).all(axis=1)).any():
                call.notes.append(_STOPPED)

        self._share(work, np.flatnonzero(call.is_valid))
        self._warn(call)
        return y.reshape(*values.shape[:-1], *self.shape)

    def gradients(self, places: IntArray, values: FloatArray, by_output: FloatArray) -> FloatArray:
        """Turn derivatives by `y` into derivatives by `values`. Zeros give zeros."""
        call = self._read(places, values)
        by_output = by_output.reshape(len(call.params), *self.shape)
        matters = (by_output != 0).any(axis=(1, 2))
        gradients = np.zeros((len(call.params), len(places)))
        gradients[matters] = np.nan
        options = self._options._replace(sensitivities=tuple(places.tolist()))

        def by_adjoint(runs: IntArray, cancelled: _Cancelled) -> None:
            for run in runs.tolist():
                gradients[run] = self._pull_back(call, run, places, by_output[run], cancelled)

        def by_sensitivities(runs: IntArray, cancelled: _Cancelled) -> None:
            done, weights = self._sweep(call, runs, options, cancelled), by_output[runs, None]
            assert done.sens is not None
            # An output that does not count may have a derivative that is not finite.
            slopes = np.where(weights != 0, done.sens, 0.0)
            gradients[runs[done.ok]] = (slopes * weights).sum(axis=(2, 3))[done.ok]

        work = by_sensitivities if self._suits_lanes(options) else by_adjoint
        is_finite = np.isfinite(by_output).all(axis=(1, 2))
        self._share(work, np.flatnonzero(matters & call.is_valid & is_finite))
        self._warn(call)
        return gradients.reshape(values.shape)

    def _read(self, places: IntArray, values: FloatArray) -> _Call:
        given = values.reshape(math.prod(values.shape[:-1]), len(places))
        rows = np.tile(self._defaults, (len(given), 1))
        rows[:, places] = given
        count = self.core.inputs.count
        is_valid = np.asarray(~np.isnan(given).any(axis=1))
        return _Call(rows[:, :count], rows[:, count:], is_valid, {}, [])

    def _sweep(
        self, call: _Call, runs: IntArray, options: Options, cancelled: _Cancelled
    ) -> BatchResult:
        params, starts = call.params[runs], call.starts[runs]
        done = self.core.solver.sweep(self._times, params, options, cancelled, starts)
        if done.finished < len(runs):
            raise KeyboardInterrupt
        call.reasons.update((int(runs[at]), reason) for at, reason in done.reasons.items())
        call.notes.extend(note for at, own in done.notes.items() if done.ok[at] for note in own)
        return done

    def _pull_back(
        self, call: _Call, run: int, places: IntArray, by_output: FloatArray, cancelled: _Cancelled
    ) -> FloatArray | float:
        """Return the gradient of one run by the adjoint, or NaN."""
        options = self._options._replace(u0=call.starts[run])
        forward = self.core.solver.pullback(self._times, call.params[run], options)
        solved = forward.trajectory
        if solved.interrupted or cancelled():
            raise KeyboardInterrupt
        if solved.failure:
            call.reasons[run] = solved.failure.message
            return np.nan
        if (cotangent := self._as_solved(by_output, solved.t)) is None:
            return np.nan
        by = forward.pull(cotangent, by_u0=bool((places >= self.core.inputs.count).any()))
        call.notes.extend((*solved.notes, *by.notes))
        if by.failure:
            call.reasons[run] = by.failure.message
        return np.asarray(np.concatenate([by.params, by.u0])[places])

    def _suits_lanes(self, options: Options) -> bool:
        """Tell whether forward sensitivities in SIMD lanes beat one adjoint after another."""
        varied, has_actions = options.sensitivities, options.schedule is not None
        if not 0 < len(varied) <= _MOST_SENSITIVITIES or max(varied) >= self.core.inputs.count:
            return False
        return self.core.solver.lane_tier(options, has_actions=has_actions).is_suited

    def _as_solved(self, by_output: FloatArray, times: FloatArray) -> FloatArray | None:
        """Fit a cotangent to a solve that an event may have ended, unless it needs later times."""
        reached = np.isclose(times[: self.shape[1]], self._times[: len(times)], 1e-13, 0).sum()
        if by_output[:, reached:].any():
            return None
        return np.pad(by_output[:, :reached], [(0, 0), (0, len(times) - reached)])

    def _share(self, work: Callable[[IntArray, _Cancelled], None], runs: IntArray) -> None:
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

    def _warn(self, call: _Call) -> None:
        """A sampler may fail often, so only the first failure has a text of its own."""
        reasons, runs = call.reasons, len(call.params)
        if reasons:
            which = f"{len(reasons)} of {runs} solves failed, and give NaN. Run {min(reasons)}:"
            lead = which if runs > 1 else "a solve failed, and gives NaN."
            first = f"{lead} {reasons[min(reasons)]}"
            warnings.warn(_AGAIN if self._has_failed else first, RuntimeWarning, stacklevel=2)
            self._has_failed = True
        for note in dict.fromkeys(call.notes):
            warnings.warn(str(note), ModelWarning, stacklevel=2)
