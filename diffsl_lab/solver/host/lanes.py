"""The small stepper as a tier: built beside the solves, once they have taken long enough."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from time import perf_counter

from diffsl_lab import jit, native
from diffsl_lab.native import LANES, Compiled
from diffsl_lab.native.definitions import Settings
from diffsl_lab.solver.methods.bdf import BDF
from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.system import System

_SECONDS_BEFORE_LOOKING = 0.02
"""Even to find it in the cache, the model must be written out."""
_SECONDS_BEFORE_BUILDING = 0.15
# Sweeps that keep coming compete with the build for cores, so at last they make way for it once.
_SECONDS_BEFORE_WAITING = 0.6
_LONGEST_WAIT = 0.8
_MOST_STATES_ALONE = 6
"""Beyond that, a single solve gains more from having its states in SIMD lanes."""


class LaneTier:
    """For sweeps of one model, method and shape. `code` is None until it is ready, if ever."""

    def __init__(
        self, system: System, method: Method, columns: int, keep_states: bool, has_actions: bool
    ) -> None:
        self._system, self.method = system, method
        self._columns, self._keep_states, self._has_actions = columns, keep_states, has_actions
        self.code: Compiled[..., int] | None = None
        self.pace = 0.0
        """How many runs a thread did in a second, of late, with it or without."""
        self._seconds, self._deadline = 0.0, 0.0
        self._aside = jit.Aside(self.build)

    def settings(self, lanes: int, *, must_pay: bool = False) -> Settings:
        """Return what to build the stepper with, or raise `UnsuitedError`."""
        from diffsl_lab.solver.ensemble.table import small_settings

        return small_settings(
            self._system,
            self.method,
            self._columns,
            has_actions=self._has_actions,
            keep_states=self._keep_states,
            lanes=lanes,
            must_pay=must_pay,
        )

    @property
    def is_suited(self) -> bool:
        return self.method is not BDF and self._makings is not None

    def account(self, seconds: float) -> None:
        """Note time that the full solver has spent in its place."""
        before = self._seconds
        self._seconds = after = before + seconds
        if self.method is BDF or self.code is not None:
            return
        if before <= _SECONDS_BEFORE_LOOKING < after:
            self.build(only_if_cached=True)
        if before <= _SECONDS_BEFORE_WAITING < after:
            self._deadline = perf_counter() + _LONGEST_WAIT
        if after > _SECONDS_BEFORE_BUILDING and self.code is None and self._makings:
            self._aside.is_done(wait=self._deadline - perf_counter())

    def build(self, *, only_if_cached: bool = False) -> bool:
        """Make it ready now, and say whether that could be done."""
        if self._makings and (not only_if_cached or native.is_built(*self._makings)):
            self.code = native.build(*self._makings)
        return self.code is not None

    @cached_property
    def _makings(self) -> tuple[Callable[..., int], Settings] | None:
        from diffsl_lab.solver.ensemble.table import UnsuitedError

        try:
            return self._entry_and_settings()
        except UnsuitedError:
            return None

    def _entry_and_settings(self) -> tuple[Callable[..., int], Settings]:
        from diffsl_lab.solver.ensemble.course import solve_runs

        return solve_runs, self.settings(LANES, must_pay=True)


class SingleTier(LaneTier):
    """For single solves, none of which ever waits for it."""

    def account(self, seconds: float) -> None:
        self._seconds += seconds
        gains = self._system.n_states <= _MOST_STATES_ALONE and not self.method.needs_series
        if gains and self.method is not BDF and self._seconds > 2 * _SECONDS_BEFORE_BUILDING:
            self._aside.is_done()

    def _entry_and_settings(self) -> tuple[Callable[..., int], Settings]:
        from diffsl_lab.solver.ensemble.single import solve_whole

        return solve_whole, self.settings(1, must_pay=True)
