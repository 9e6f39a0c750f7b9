"""Work out, for given inputs, what the doses and changes of a solve do and when.

`exporting/planning.py` does the same in native code, to the bit, so a change is made in both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.core import Core
from diffsl_lab.request.changes import Changes
from diffsl_lab.request.doses import DURATION, QUANTITIES, Doses
from diffsl_lab.runtime.points import Point
from diffsl_lab.solver.actions import ROUNDING, Action, Actions, BadAction

_NO_INDICES, _NO_NUMBERS = np.zeros(0, np.int64), np.zeros(0)
_NO_CHANGES = Changes(_NO_NUMBERS, _NO_INDICES, _NO_NUMBERS)
_NO_QUANTITIES = np.zeros((len(QUANTITIES), 0))
_NO_DOSES = Doses(
    _NO_NUMBERS, _NO_INDICES, _NO_INDICES, _NO_QUANTITIES, _NO_QUANTITIES.astype(np.int64), ()
)


class _Timing(NamedTuple):
    """Each row is a dose's value, followed by its derivatives by `inputs`."""

    inputs: IntArray
    start: FloatArray
    end: FloatArray
    amount: FloatArray
    """Of an infusion, its rate."""
    is_bolus: Mask
    is_late: Mask
    """Whether it starts before `t0`."""
    is_given: Mask
    """Whether any of it is."""


class Schedule:
    """The doses and changes of a solve from `t0`, as the solver's `ActionSource`.

    If the solve `goes_on` from an earlier one, doses before `t0` get no note: that one gave them.
    """

    def __init__(
        self, core: Core, doses: Doses | None, changes: Changes | None, t0: float, goes_on: bool
    ) -> None:
        self._core, self._t0, self._goes_on = core, t0, goes_on
        self.doses, self.changes = doses or _NO_DOSES, changes or _NO_CHANGES

    @property
    def is_fixed(self) -> bool:
        return not self.doses.names

    def actions(self, params: FloatArray, varied: Sequence[int]) -> Actions:
        return self._fixed_actions if self.is_fixed else self._work_out(params, varied)

    def of_runs(
        self, schedules: Sequence[Any], table: FloatArray, varied: Sequence[int]
    ) -> tuple[Actions, IntArray, IntArray]:
        tables, changes = [each.doses for each in schedules], [each.changes for each in schedules]
        *columns, _ = zip(*tables, strict=True)
        doses = Doses._make([*(np.concatenate(column, axis=-1) for column in columns), ()])
        joint = self.with_tables(doses, Changes(*map(np.concatenate, zip(*changes, strict=True))))
        dose_runs, change_runs = (
            np.repeat(np.arange(len(table)), [len(each.t) for each in own])
            for own in (tables, changes)
        )
        inputs = np.array(varied, np.int64)
        quantities = joint._quantities_of_runs(schedules, dose_runs, table, inputs)
        is_bad = _is_bad(quantities[..., 0]).any(axis=0)
        quantities[:, is_bad] = 0
        timing = joint._timing_of(inputs, quantities)
        is_void = is_bad | (timing.is_late & (not self._goes_on))
        return *joint._arrange(timing, dose_runs, change_runs), np.unique(dose_runs[is_void])

    def _quantities_of_runs(
        self, schedules: Sequence[Schedule], runs: IntArray, table: FloatArray, inputs: IntArray
    ) -> FloatArray:
        """Read all names at once where they are inputs that never change, and else run by run."""
        doses, find = self.doses, self._core.inputs.find
        quantities = np.zeros((*doses.numbers.shape, 1 + len(inputs)))
        quantities[..., 0] = np.where(doses.named < 0, doses.numbers, 0)
        alike = defaultdict[tuple[tuple[str, ...], bool], list[int]](list)
        for run, each in enumerate(schedules):
            alike[each.doses.names, len(each.changes.t) > 0].append(run)
        for (names, has_changes), members in alike.items():
            positions = [found.item() for name in names if (found := find(name)) is not None]
            if not has_changes and len(positions) == len(names):
                quantity, dose = np.nonzero((doses.named >= 0) & np.isin(runs, members))
                read = np.array(positions, np.int64)[doses.named[quantity, dose]]
                values = table[runs[dose], read] + 0.0  # As in `_quantities`, -0.0 becomes 0.0.
                quantities[quantity, dose] = np.column_stack([values, read[:, None] == inputs])
                continue
            for run in members if names else ():
                own = quantities[:, slice(*np.searchsorted(runs, [run, run + 1]))]
                try:
                    matter, known = schedules[run]._quantities(table[run], inputs.tolist())
                    own[..., np.append(True, np.isin(inputs, matter))] = known
                except BadAction:
                    own[...] = np.nan
        return quantities

    def spans(self, params: FloatArray) -> list[tuple[float, float]]:
        """Return when each dose begins and how long it lasts, leaving out what precedes `t0`."""
        timing = self._timing(params, ())
        start, end = (
            np.maximum(t[timing.is_given, 0], self._t0) for t in (timing.start, timing.end)
        )
        return sorted(zip(start.tolist(), (end - start).tolist(), strict=True))

    def boluses_at(self, params: FloatArray, t: float) -> tuple[Doses, FloatArray]:
        """Return the boluses that are due at `t`, and what they add to each state."""
        timing = self._timing(params, ())
        at = timing.is_bolus & (np.abs(timing.start[:, 0] - t) <= ROUNDING * abs(t))
        added = np.bincount(self.doses.to[at], timing.amount[at, 0], self._core.states.count)
        return self.doses.select(at), np.asarray(added, float)

    def params_over(
        self, params: FloatArray, t: FloatArray, is_after: Mask
    ) -> list[tuple[FloatArray, Mask]]:
        """Return the inputs in force at each of some sorted times, and which have not changed.

        At the very time of a change they are the old ones, unless `is_after` says otherwise.
        """
        margin = ROUNDING * np.abs(t) * np.where(is_after | (t == self._t0), 1, -1)
        made = np.searchsorted(self.changes.t, t + margin, "right")
        counts, at = np.unique(made, return_inverse=True)
        found = self._params_after(params, counts)
        return [found[each] for each in at]

    def with_tables(self, doses: Doses | None, changes: Changes | None) -> Schedule:
        """Return one with other tables, where those are given."""
        tables = doses or self.doses, changes or self.changes
        return Schedule(self._core, *tables, self._t0, self._goes_on)

    def plain(self) -> dict[str, Any]:
        tables = {"doses": self.doses._asdict(), "changes": self.changes._asdict()}
        return {"t0": self._t0, "goes_on": self._goes_on, **tables}

    @classmethod
    def from_plain(cls, core: Core, data: dict[str, Any]) -> Self:
        doses, changes = Doses(**data["doses"]), Changes(**data["changes"])
        return cls(core, doses, changes, data["t0"], data["goes_on"])

    @cached_property
    def _fixed_actions(self) -> Actions:
        return self._work_out(self._core.defaults, ())

    def _params_after(self, params: FloatArray, counts: IntArray) -> list[tuple[FloatArray, Mask]]:
        """Return the inputs, and which are still the given ones, after so many changes each."""
        found, is_given, done = [], np.ones(len(params), bool), 0
        for count in counts:
            if count > done:
                params, is_given = params.copy(), is_given.copy()
                self.changes.apply(params, done, count)
                is_given[self.changes.input[done:count]], done = False, count
            found.append((params, is_given))
        return found

    def _timing(self, params: FloatArray, varied: Sequence[int]) -> _Timing:
        return self._timing_of(*self._quantities(params, varied))

    @np.errstate(all="ignore")  # An amount that overflows fails the solve, if that gets so far.
    def _timing_of(self, inputs: IntArray, quantities: FloatArray) -> _Timing:
        t0, (amount, duration, lag, fraction) = self._t0, quantities
        amount = _product(amount, fraction)
        start = lag.copy()
        start[:, 0] += self.doses.t
        end = start + duration
        duration[:, 0] = end[:, 0] - start[:, 0]  # As rounded, so that the whole amount is given.
        is_bolus = np.asarray(duration[:, 0] <= ROUNDING * np.abs(end[:, 0]))
        start[is_bolus, 1:] += duration[is_bolus, 1:] / 2  # As it grows, its middle moves.
        amount[~is_bolus] = _quotient(amount[~is_bolus], duration[~is_bolus])
        is_late = np.asarray(start[:, 0] < t0 - ROUNDING * abs(t0))
        start[is_late, 1:] = 0
        is_given = np.where(is_bolus, ~is_late, end[:, 0] > t0) & np.isfinite(start[:, 0])
        return _Timing(inputs, start, end, amount, is_bolus, is_late, is_given)

    def _work_out(self, params: FloatArray, varied: Sequence[int]) -> Actions:
        alone = (np.zeros(len(each.t), np.int64) for each in (self.doses, self.changes))
        return self._arrange(self._timing(params, varied), *alone)[0]

    def _arrange(
        self, timing: _Timing, dose_runs: IntArray, change_runs: IntArray
    ) -> tuple[Actions, IntArray]:
        """Return the actions by run, then by time and then by kind, with the run of each."""
        doses, changes, t0 = self.doses, self.changes, self._t0
        inputs, start, end, amount, is_bolus, is_late, is_given = timing
        given, running = is_given & is_bolus, is_given & ~is_bolus
        rate = amount[running]
        fixed = np.zeros((2, len(changes.t), 1 + len(inputs)))
        fixed[..., 0] = changes.t, changes.value
        parts = [
            (Action.CHANGE, fixed[0], changes.input, fixed[1]),
            (Action.START_INFUSION, start[running], doses.to[running], rate),
            (Action.END_INFUSION, end[running], doses.to[running], rate),
            (Action.BOLUS, start[given], doses.to[given], amount[given]),
        ]
        kinds, times, targets, values = zip(*parts, strict=True)
        kind = np.repeat(kinds, list(map(len, times)))
        t, target, value = map(np.concatenate, (times, targets, values))
        t[:, 0] = np.where(t[:, 0] <= t0 + ROUNDING * abs(t0), t0, t[:, 0])
        runs = np.concatenate([change_runs, *(dose_runs[at] for at in (running, running, given))])
        order = np.lexsort((t[:, 0], runs))
        slopes = np.stack([t[order, 1:], value[order, 1:]], axis=1)
        columns = t[order, 0], kind[order], target[order], value[order, 0]
        return Actions(*columns, inputs, slopes, self._notes(is_late)), runs[order]

    def _notes(self, is_late: Mask) -> tuple[str, ...]:
        if self._goes_on or not is_late.any():
            return ()
        count, first = is_late.sum(), self.doses.row[is_late.argmax()]
        which = "1 dose starts" if count == 1 else f"{count:,} doses start"
        return (
            f"{which} before t0 = {self._t0:g} (see row {first} of doses). "
            "What was due before then was not given.",
        )

    def _quantities(self, params: FloatArray, varied: Sequence[int]) -> tuple[IntArray, FloatArray]:
        """Return the inputs that matter, and `[quantity, dose]` with its derivatives by those.

        A name has the value that is in force at its row's time.
        """
        doses = self.doses
        if not doses.names:
            return _NO_INDICES, doses.numbers[..., None].copy()
        inputs = np.array(varied, np.int64)
        made = np.searchsorted(self.changes.t, doses.t + ROUNDING * np.abs(doses.t), "right")
        counts, period = np.unique(made, return_inverse=True)
        table = np.zeros((len(counts), len(doses.names) + 1, 1 + len(inputs)))
        for row, (current, is_given) in zip(table, self._params_after(params, counts), strict=True):
            for at, name in enumerate(doses.names):
                row[at] = self._evaluate(name, current, inputs)
            row[:, 1:] *= is_given[inputs]
        matters = np.asarray(table.any(axis=(0, 1)))
        matters[0] = True
        values = table[..., matters][period, doses.named]  # -1 picks the last row, of zeros.
        values[..., 0] += np.where(doses.named < 0, doses.numbers, 0)
        self._check(values[..., 0])
        return inputs[matters[1:]], values

    def _evaluate(self, name: str, params: FloatArray, inputs: IntArray) -> FloatArray:
        core = self._core
        if (position := core.inputs.find(name)) is not None:
            return np.append(params[position], inputs == position)
        still = np.zeros(core.states.count)
        point, found = Point(self._t0, still, params, 0), np.empty(1 + len(inputs))
        found[0] = core.points.tensor(name, point).item()
        for at, varied in enumerate(inputs, 1):
            direction = np.zeros(len(params))
            direction[varied] = 1
            found[at] = core.points.tensor(name, point, (still, direction)).item()
        return found

    def _check(self, values: FloatArray) -> None:
        if (is_bad := _is_bad(values)).any():
            quantity, dose = np.argwhere(is_bad)[0]
            name = self.doses.names[self.doses.named[quantity, dose]]
            raise BadAction(
                f"the {list(QUANTITIES)[quantity]} in row {self.doses.row[dose]} of doses is "
                f"`{name}`, which is {values[quantity, dose]:g}."
            )


def _is_bad(values: FloatArray) -> Mask:
    is_bad = np.asarray(~np.isfinite(values))
    is_bad[DURATION] |= values[DURATION] < 0
    return is_bad


def _product(a: FloatArray, b: FloatArray) -> FloatArray:
    """Multiply rows of a value and its derivatives."""
    product = a * b[:, :1]
    product[:, 1:] += a[:, :1] * b[:, 1:]
    return product


def _quotient(a: FloatArray, b: FloatArray) -> FloatArray:
    quotient = a / b[:, :1]
    quotient[:, 1:] -= quotient[:, :1] * b[:, 1:] / b[:, :1]
    return quotient
