"""A model, its inputs, the times and the options: all that one solve needs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.analysis.support import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.request.options import check_options
from diffsl_lab.solver import Options

_MOST_REQUESTS_KEPT = 16
_MOST_TIMES_KEPT = 2000
_IMMUTABLE = frozenset({bytes, float, np.float64, int, bool, str, type(None)})


class Problem(NamedTuple):
    """Checked, so the solver may trust it. `pose` makes one."""

    core: Core
    times: FloatArray | float
    """The output times, or the final time."""
    params: FloatArray
    options: Options

    @property
    def end(self) -> float:
        return self.times if isinstance(self.times, float) else float(self.times.item(-1))

    def at(self, t: Any) -> Problem:
        """Return the same problem at other times."""
        moved = self._replace(times=arguments.output_times(t, self.options.t0))
        if self.options.schedule is not None and moved.end < self.options.t0:
            raise ValueError("doses and changes cannot be given to a solve that runs backwards")
        return moved._held()

    def with_options(self, **checked: Any) -> Problem:
        """Return the same problem with some fields of `options` replaced."""
        return self._replace(options=self.options._replace(**checked))._held()

    def _held(self) -> Problem:
        """Return it, unless its result would be too large to hold."""
        core, options = self.core, self.options
        has_both = options.keep_states and core.outputs is not core.states
        rows = core.outputs.count + (core.states.count if has_both else 0)
        entries = rows * np.size(self.times) * (1 + len(options.sensitivities))
        arguments.result_size(int(entries), "ask for fewer times or sensitivities")
        return self


def pose(
    core: Core, t: Any, params: Any, options: Mapping[str, Any], *, keep_states: bool = True
) -> Problem:
    """Check the arguments of a solve.

    The checks would take a fifth of a small solve's time, so recent results are kept. Types are
    part of their key, since `1 == True` though only one of them may be valid.
    """
    values = core.params(params)
    if type(t) is np.ndarray and t.size <= _MOST_TIMES_KEPT and t.dtype == arguments.DOUBLE:
        given, shape = (t.tobytes(), *options.values()), t.shape
    else:
        given, shape = (t, *options.values()), None
    types = tuple(map(type, given))
    if not _IMMUTABLE.issuperset(types):
        return _check(core, t, values, options, keep_states)
    key, recent = (given, types, shape, keep_states, *options), core.recent_requests
    if (known := recent.get(key)) is not None:
        return tuple.__new__(Problem, (core, known[0], values, known[1]))  # The quickest way.
    problem = _check(core, t, values, options, keep_states)
    if len(recent) >= _MOST_REQUESTS_KEPT:
        recent.clear()
    recent[key] = problem.times, problem.options
    return problem


def _check(
    core: Core, t: Any, values: FloatArray, options: Mapping[str, Any], keep_states: bool
) -> Problem:
    checked = check_options(core, options)._replace(keep_states=keep_states)
    return Problem(core, checked.t0, values, checked).at(t)
