"""The result of a sweep."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from diffsl_lab import arguments, migrations
from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.core import Core
from diffsl_lab.entries import entry_headers
from diffsl_lab.stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

INTERRUPTED = "The sweep was interrupted before this run finished."
_PLAIN_ATTRIBUTES = "t y ok reasons table sens sens_names".split()


class Runs(Stored):
    """What `Model.sweep` returns.

    Attributes
    ----------
    t
        The times.
    y
        The outputs, as `y[run, output, time]`: NaN from where a run stopped or failed.
    ok
        Whether each run reached the last time, or an event that ends it.
    reasons
        Why, for each run that is not `ok`.
    notes
        The notes of each run that has any, by its number, as in `Solution.notes`.
    table
        Each run's inputs, as `table[run, parameter]`.
    sens, sens_names
        `sens[run, parameter, output, time]`, in the order of `sens_names`; None unless asked for.
    """

    def __init__(
        self,
        core: Core,
        t: FloatArray,
        table: FloatArray,
        sensitivities: tuple[int, ...],
        u0: FloatArray | None,
    ) -> None:
        self._core, self.t, self.table = core, t, table
        shape = core.outputs.count, len(t)
        self.y: FloatArray = np.empty((len(table), *shape))
        self.ok: Mask = np.zeros(len(table), bool)
        self.reasons: dict[int, str] = {}
        self.notes: dict[int, tuple[str, ...]] = {}
        self._starts: dict[str, FloatArray] = {}
        """The initial values that differ between runs."""
        if u0 is not None:
            differ = np.flatnonzero(np.ptp(np.nan_to_num(u0), axis=0)) if len(u0) else ()
            self._starts = {f"{core.states.names[at]}(0)": u0[:, at] for at in differ}
        self.sens_names = [core.inputs.names[at] for at in sensitivities]
        self.sens: FloatArray | None = None
        if sensitivities:
            self.sens = np.empty((len(table), len(sensitivities), *shape))

    def _leave_unsolved(self, runs: Iterable[int], reason: str) -> None:
        """Mark runs that were never finished. Their results are uninitialised until then."""
        rows = list(runs)
        self.y[rows], self.ok[rows] = np.nan, False
        if self.sens is not None:
            self.sens[rows] = np.nan
        self.reasons.update(dict.fromkeys(rows, reason))

    def _plain(self) -> dict[str, Any]:
        notes = {run: tuple(map(str, notes)) for run, notes in self.notes.items()}
        arrays = {name: getattr(self, name) for name in _PLAIN_ATTRIBUTES}
        return {"model": self._core, "notes": notes, "starts": self._starts, **arrays}

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        runs = cls.__new__(cls)
        runs._core, runs.notes, runs._starts = data["model"], data["notes"], data["starts"]
        vars(runs).update({name: data[name] for name in _PLAIN_ATTRIBUTES})
        return runs

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self._from_plain(migrations.runs(state))))

    @property
    def output_names(self) -> list[str]:
        """The name of each output in `y`."""
        return list(self._core.outputs.names)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, name: str) -> FloatArray:
        """Return an output by name, with the run as its first axis and time as its last."""
        return self.y[:, self._rows(name)]

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.y.shape))
        head = f"<Runs: y is {shape}, ok: {self.ok.sum():,} of {len(self):,}>"
        lines = [head, *(f"run {run}: {why}" for run, why in islice(self.reasons.items(), 1))]
        for run, notes in islice(self.notes.items(), 1):
            others = len(self.notes) - 1
            more = f" (and {others:,} more runs have notes)" if others else ""
            lines += [f"note on run {run}{more}: {note}" for note in notes]
        return "\n".join(lines)

    def plot(
        self,
        names: str | Iterable[str] | None = None,
        *,
        kind: Literal["curves", "bands"] | None = None,
        ax: Axes | Figure | None = None,
        logx: bool | None = None,
        logy: bool = False,
    ) -> Axes:
        """Plot a curve for each run, or the median and quantile bands, and return the first axes.

        The default is curves for up to 50 runs. Runs that failed are left out.
        """
        from diffsl_lab.plots.series import names_to_plot, output_captions
        from diffsl_lab.plots.studies import Ensemble, plot_runs

        if kind is not None:
            arguments.choice(kind, "kind", ("curves", "bands"))
        if not self.ok.any():
            raise ValueError("there is nothing to plot: no run succeeded")
        listed = names_to_plot("out" if names is None else names)
        wanted = np.concatenate([self._rows(name).ravel() for name in listed])
        varied = {name: values[self.ok] for name, values in self._varied().items()}
        y = self.y if self.ok.all() else self.y[self.ok]
        runs = Ensemble(self.t, y, output_captions(self._core), varied, len(self) - len(y))
        return plot_runs(runs, wanted, names is not None, kind, ax, logx, logy)

    def to_dataframe(self, names: str | Iterable[str] | None = None) -> DataFrame:
        """Return what varies between runs and the outputs, indexed by `run` and the time `t`.

        `names` chooses among the outputs. The initial value of a state `x` is called `x(0)`.
        """
        import pandas as pd

        varied = self._varied()
        rows, headers = list(range(self.y.shape[1])), self.output_names
        if names is not None:
            found = {
                name: self._rows(name) for name in ([names] if isinstance(names, str) else names)
            }
            rows = [row for each in found.values() for row in each.ravel().tolist()]
            headers = [h for name, each in found.items() for h in entry_headers(name, each.shape)]
        columns = [column.repeat(len(self.t)) for column in varied.values()]
        outputs = self.y[:, rows].transpose(0, 2, 1).reshape(len(self) * len(self.t), len(rows))
        return pd.DataFrame(
            np.column_stack([*columns, outputs]),
            pd.MultiIndex.from_product([range(len(self)), self.t], names=["run", "t"]),
            [*varied, *headers],
        )

    def _varied(self) -> dict[str, FloatArray]:
        differ = np.flatnonzero((self.table != self.table[:1]).any(axis=0))
        return {self._core.inputs.names[at]: self.table[:, at] for at in differ} | self._starts

    def _rows(self, name: str) -> IntArray:
        if (rows := self._core.output_rows(name)) is not None:
            return rows
        if name in self._core.checked.symbols:
            raise KeyError(f"a sweep keeps only the outputs: add {name!r} to `out`")
        raise KeyError(arguments.unknown_name(name, "output", self._core.outputs.groups))
