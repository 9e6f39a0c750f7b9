"""The small stepper as a tier: built beside the solves, once they have taken long enough."""

from __future__ import annotations

from functools import cached_property
from time import perf_counter

from diffsl_lab import jit, native
from diffsl_lab.native import Compiled
from diffsl_lab.native.definitions import Settings
from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.system import System

LANES_IN_A_SWEEP = 4
_SECONDS_BEFORE_LOOKING = 0.02
"""Even to find it in the cache, the model must be written out."""
_SECONDS_BEFORE_BUILDING = 0.15
# Solves that keep coming compete with the build for cores, so at last they make way for it once.
_SECONDS_BEFORE_WAITING = 0.6
_LONGEST_WAIT = 0.8


class LaneTier:
    """For one model, method and shape of result. `code` is None until it is ready, if ever."""

    def __init__(self, system: System, method: Method, columns: int, has_actions: bool) -> None:
        self._system, self._method = system, method
        self._columns, self._has_actions = columns, has_actions
        self.code: Compiled[..., int] | None = None
        self.pace = 0.0
        """How many runs a thread did in a second, of late, with it or without."""
        self._seconds, self._deadline = 0.0, 0.0
        self._aside = jit.Aside(self.build)

    def settings(self, lanes: int) -> Settings:
        """Return what to build `solve_runs` with, or raise `UnsuitedError`."""
        from diffsl_lab.solver.ensemble.table import small_settings

        shape = self._system, self._method, self._columns
        return small_settings(*shape, has_actions=self._has_actions, lanes=lanes)

    def account(self, seconds: float) -> None:
        """Note time that the full solver has spent in its place."""
        before = self._seconds
        self._seconds = after = before + seconds
        if before <= _SECONDS_BEFORE_LOOKING < after:
            self.build(only_if_cached=True)
        if before <= _SECONDS_BEFORE_WAITING < after:
            self._deadline = perf_counter() + _LONGEST_WAIT
        if after > _SECONDS_BEFORE_BUILDING and self.code is None and self._own_settings:
            self._aside.is_done(wait=self._deadline - perf_counter())

    def build(self, *, only_if_cached: bool = False) -> bool:
        """Make it ready now, and say whether that could be done."""
        from diffsl_lab.solver.ensemble.course import solve_runs

        settings = self._own_settings
        if settings and (not only_if_cached or native.is_built(solve_runs, settings)):
            self.code = native.build(solve_runs, settings)
        return self.code is not None

    @cached_property
    def _own_settings(self) -> Settings | None:
        from diffsl_lab.solver.ensemble.table import UnsuitedError

        try:
            return self.settings(LANES_IN_A_SWEEP)
        except UnsuitedError:
            return None
