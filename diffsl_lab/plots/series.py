"""Split a model's outputs into the quantities that its author had in mind, with captions."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from diffsl_lab.analysis.checked import CheckedBlock
from diffsl_lab.analysis.names import block_entries
from diffsl_lab.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    from diffsl_lab.core import Core

# With no comment and no markup, such as the `$` of matplotlib's mathematics.
_SHORT_EXPRESSION = re.compile(r"(?!.*/[/*])[A-Za-z0-9 .,:%+\-*/()\[\]]{1,40}")
_INDICES = re.compile(r"_[A-Za-z]+")
_MOST_UNLABELLED = 12


class TimeCourse(Protocol):
    """The numbers that are drawn against time, named as in a `Solution`."""

    t: FloatArray
    y: FloatArray

    @property
    def sens(self) -> FloatArray | None: ...

    @property
    def sens_names(self) -> list[str]: ...

    @property
    def _sens_values(self) -> FloatArray: ...

    def __getitem__(self, name: str) -> FloatArray: ...

    def sensitivity(self, output: str, input: str) -> FloatArray: ...


@dataclass(frozen=True, eq=False)
class Series:
    """A scalar or a vector that varies in time."""

    caption: str
    size: int
    rows: IntArray | None = None
    """Its rows of `y`. None means that it is no output: `caption` is then its name."""
    labels: tuple[str, ...] = ()
    """The captions of its entries, where they have their own."""

    def label(self, entry: int) -> str:
        if self.labels:
            return self.labels[entry]
        if self.size == 1:
            return self.caption
        return f"{self.caption if self.caption.isalnum() else f'({self.caption})'}[{entry}]"

    def values(self, solution: TimeCourse) -> FloatArray:
        """Return `values[entry, time]`."""
        if self.rows is not None:
            return solution.y[self.rows]
        return solution[self.caption].reshape(self.size, len(solution.t))

    def derivatives(self, solution: TimeCourse, inputs: IntArray) -> FloatArray:
        """Return `derivatives[input, entry, time]`. `inputs` are positions in `sens_names`."""
        if self.rows is not None and solution.sens is not None:
            return np.asarray(solution.sens[inputs[:, None], self.rows])
        names = solution.sens_names
        found = [solution.sensitivity(self.caption, names[by]) for by in inputs]
        return np.reshape(found, (len(inputs), self.size, len(solution.t)))


def entry_labels(series: Iterable[Series]) -> list[str]:
    return [one.label(entry) for one in series for entry in range(one.size)]


def output_series(core: Core) -> list[Series]:
    """Return a series for each label or expression in `out`, or else in `u`."""
    out = core.checked.special("out")
    tensor = out or core.checked.special("u")
    if tensor is None:
        return []
    blocks = (tensor.initial or tensor).blocks
    # In `u` the text is an initial value, and very many expressions are one vector written out.
    by_text = out is not None and sum(not b.syntax.label for b in blocks) <= _MOST_UNLABELLED
    found, covered = [], np.zeros(core.outputs.count, bool)
    for block in blocks:
        label = block.syntax.label
        caption = label.name if label else _short_text(core, block) if by_text else ""
        if not caption:
            continue
        rows = block_entries(tensor, block)
        if len(rows := rows[rows >= 0]):
            found.append(Series(caption, len(rows), rows))
            covered[rows] = True
    if len(rest := np.flatnonzero(~covered)):
        labels = tuple(core.outputs.names[row] for row in rest)
        found.append(Series(labels[0] if len(rest) == 1 else tensor.name, len(rest), rest, labels))
    return sorted(found, key=lambda series: 0 if series.rows is None else series.rows[0])


def select_series(core: Core, names: str | Iterable[str] | None) -> list[Series]:
    """Return the series of any tensors, labels or entries; by default those of the outputs."""
    outputs = output_series(core)
    if names is None:
        return outputs
    return [series for name in names_to_plot(names) for series in _named(core, name, outputs)]


def names_to_plot(names: str | Iterable[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    if not listed:
        raise ValueError("there is nothing to plot: the list of names is empty")
    return listed


def output_captions(core: Core) -> list[str]:
    """Return a caption for each row of `y`."""
    captions = list(core.outputs.names)
    for series in output_series(core):
        for entry, row in enumerate(() if series.rows is None else series.rows.tolist()):
            captions[row] = series.label(entry)
    return captions


def _named(core: Core, name: str, outputs: list[Series]) -> list[Series]:
    """Return the series that `name` stands for: several, if it is made of labelled parts."""
    if (rows := core.output_rows(name)) is None:
        tensor = core.checked.special(name)
        parts = (
            [block.syntax.label for block in (tensor.initial or tensor).blocks] if tensor else []
        )
        if parts and all(parts):
            return [Series(part.name, core.symbol(part.name).size) for part in parts if part]
        entries = core.states.find(name)
        if entries is None:
            return [Series(name, core.symbol(name).size)]
        labels = tuple(core.states.names[at] for at in entries.flat)
        return [Series(name, entries.size, None, labels)]
    if rows.size == core.outputs.count:
        return outputs
    caption = output_captions(core)[int(rows)] if rows.ndim == 0 else name
    return [Series(caption, rows.size, rows.ravel())]


def _short_text(core: Core, block: CheckedBlock) -> str:
    """Return a block's expression without its indices, if that will do as a caption."""
    start, end = block.syntax.span
    if block.syntax.position:
        start = core.checked.module.source.text.index(":", block.syntax.position[-1].span.end) + 1
    text = " ".join(_INDICES.sub("", core.checked.module.source.text[start:end]).split())
    return text if _SHORT_EXPRESSION.fullmatch(text) else ""
