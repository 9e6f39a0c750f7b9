"""The result of a sweep."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from diffsl_lab import arguments
from diffsl_lab.analysis.support import FloatArray, IntArray
from diffsl_lab.core import Core

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Runs:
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
    table
        Each run's inputs, as `table[run, parameter]`.
    sens
        `sens[run, parameter, output, time]`, in the order of `sens_names`; None unless asked for.
    """

    def __init__(
        self, core: Core, t: FloatArray, table: FloatArray, sensitivities: tuple[int, ...]
    ) -> None:
        self._core, self.t, self.table = core, t, table
        shape = core.outputs.count, len(t)
        self.y: FloatArray = np.full((len(table), *shape), np.nan)
        self.ok: NDArray[np.bool_] = np.zeros(len(table), bool)
        self.reasons: dict[int, str] = {}
        self.sens_names = [core.inputs.names[at] for at in sensitivities]
        self.sens: FloatArray | None = None
        if sensitivities:
            self.sens = np.full((len(table), len(sensitivities), *shape), np.nan)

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
        first = next(iter(self.reasons), None)
        return head if first is None else f"{head}\nrun {first}: {self.reasons[first]}"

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
        from diffsl_lab.plots.studies import plot_runs

        if kind is not None:
            arguments.choice(kind, "kind", ("curves", "bands"))
        return plot_runs(self, names, kind, ax, logx, logy)

    def to_dataframe(self) -> DataFrame:
        """Return the inputs that vary and the outputs, indexed by `run` and the time `t`."""
        import pandas as pd

        varied, inputs = self._varied(), self._core.inputs.names
        outputs = self.y.transpose(0, 2, 1).reshape(-1, self.y.shape[1])
        return pd.DataFrame(
            np.hstack([self.table[:, varied].repeat(len(self.t), axis=0), outputs]),
            pd.MultiIndex.from_product([range(len(self)), self.t], names=["run", "t"]),
            [*(inputs[at] for at in varied), *self.output_names],
        )

    def _varied(self) -> IntArray:
        return np.flatnonzero((self.table != self.table[:1]).any(axis=0))

    def _rows(self, name: str) -> IntArray:
        if (rows := self._core.output_rows(name)) is not None:
            return rows
        if name in self._core.checked.symbols:
            raise KeyError(f"a sweep keeps only the outputs: add {name!r} to `out`")
        raise KeyError(arguments.unknown_name(name, "output", self._core.outputs.groups))
