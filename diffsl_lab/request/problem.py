"""A model, its inputs, the times and the options: all that one solve needs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.request.options import check_options
from diffsl_lab.solver import Options

_MOST_TIMES_KEPT = 2000
_IMMUTABLE = frozenset({float, np.float64, int, bool, str, type(None)})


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
        return self._replace(times=_check_times(self.core, t, self.options))

    def with_options(self, **checked: Any) -> Problem:
        """Return the same problem with some fields of `options` replaced."""
        options = self.options._replace(**checked)
        _check_size(self.core, self.times, options)
        return self._replace(options=options)


def pose(
    core: Core, t: Any, params: Any, options: dict[str, Any], *, keep_states: bool = True
) -> Problem:
    """Check the arguments of a solve.

    The checks would take as long as a small solve, so options and times that are the same as the
    last ones are not checked again. Types count, since `1 == True` though only one may be valid.
    Options that could be changed in place, such as arrays, are never remembered.
    """
    values = core.params(params)
    types = [keep_states, *map(type, options.values())]
    last_types, last_options, checked, last_t, times = core.last_request
    if types != last_types or options != last_options:
        checked, last_t = check_options(core, options, keep_states), None
        last_options = dict(options) if _IMMUTABLE.issuperset(types[1:]) else None
    is_plain = type(t) is np.ndarray and t.size <= _MOST_TIMES_KEPT and t.dtype == arguments.DOUBLE
    this_t = (t.tobytes(), t.ndim) if is_plain else None
    if this_t is None or this_t != last_t:
        times = _check_times(core, t, checked)
        if last_options is not None:
            core.last_request = types, last_options, checked, this_t, times
    return Problem(core, times, values, checked)


def _check_times(core: Core, t: Any, options: Options) -> FloatArray | float:
    times = arguments.output_times(t, options.t0)
    if options.schedule is not None and np.ravel(times)[-1] < options.t0:
        raise ValueError("doses and changes cannot be given to a solve that runs backwards")
    _check_size(core, times, options)
    return times


def _check_size(core: Core, times: FloatArray | float, options: Options) -> None:
    """Refuse a result that would be too large to hold."""
    has_both = options.keep_states and core.outputs is not core.states
    rows = core.outputs.count + (core.states.count if has_both else 0)
    count = 1 if isinstance(times, float) else len(times)
    entries = rows * count * (1 + len(options.sensitivities))
    arguments.result_size(entries, "ask for fewer times or sensitivities")
