"""Check the data of a fit, and line it up with the model's quantities."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.analysis.support import FloatArray, IntArray
from diffsl_lab.core import Core
from diffsl_lab.plots.series import Series, output_captions, output_series
from diffsl_lab.tables import named_columns, numbers


@dataclass(frozen=True, eq=False)
class Column:
    """The observations of one series. Those that are missing, or have no weight, are left out."""

    header: str
    series: Series
    shape: tuple[int, ...]
    """As it was given: the rows of data are the last axis."""
    entries: IntArray
    rows: IntArray
    values: FloatArray
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class Observations:
    times: FloatArray
    """Of each row of data."""
    columns: list[Column]


def read_observations(core: Core, t: Any, observed: Any, weights: Any) -> Observations:
    given = named_columns(observed)
    if given is None:
        array = numbers(observed, "observed")
        given = [("out", array.T if hasattr(observed, "iloc") else array)]
    times, given = _split_times(t, observed, given)
    by_header = _weights_by_header(weights, [header for header, _ in given])
    columns = [
        _read_column(core, header, data, by_header.get(header, 1.0), len(times))
        for header, data in given
        if not _is_blank_column(header, data)
    ]
    columns = [column for column in columns if len(column.values)]
    if not columns:
        raise ValueError("there is nothing to fit: no observation has a value and a weight")
    for column in columns:
        if len(faults := column.rows[~np.isfinite(times[column.rows])]):
            row = faults[0]
            raise ValueError(f"row {row} has a value for {column.header!r}, but t is {times[row]}")
    return Observations(times, columns)


def _split_times(
    t: Any, observed: Any, given: list[tuple[Any, Any]]
) -> tuple[FloatArray, list[tuple[Any, Any]]]:
    """Return the times, and the columns other than theirs."""
    name, header = "t", getattr(t, "name", None)
    if isinstance(t, str):
        header, name = t.strip(), f"the column {t!r}"
        if hasattr(observed, "iloc") and observed.index.name == header:
            t = observed.index
        elif (t := dict(given).get(header)) is None:
            raise ValueError(arguments.unknown_name(header, "column", (str(h) for h, _ in given)))
    times = np.atleast_1d(numbers(t, name))
    if times.ndim != 1:
        raise ValueError(f"{name} must hold one time for each row, but has shape {times.shape}")
    own = {"t", header.strip() if isinstance(header, str) else "t"}
    for header, data in given:
        if header in own and not np.array_equal(numbers(data, repr(header)), times, True):
            raise ValueError(f"the column {header!r} of observed differs from the times given")
    return times, [(header, data) for header, data in given if header not in own]


def _weights_by_header(weights: Any, headers: list[Any]) -> dict[Any, Any]:
    if weights is None:
        return {}
    named = named_columns(weights) if getattr(weights, "ndim", 0) != 1 else None
    if named is None:
        return dict.fromkeys(headers, weights)
    for header, _ in named:
        if header not in headers:
            unknown = arguments.unknown_name(header, "observed column", map(str, headers))
            raise ValueError(f"in weights, {unknown}")
    return dict(named)


def _read_column(core: Core, header: Any, data: Any, weight: Any, length: int) -> Column:
    name = f"the column {header!r}"
    series = _find_series(core, header)
    values = np.atleast_1d(numbers(data, name))
    if values.shape[-1] != length or values.size != series.size * length:
        wanted = f"({series.size}, {length})" if series.size > 1 else f"({length},)"
        raise ValueError(f"{name} has shape {values.shape}, but {length} times call for {wanted}")
    if np.isinf(values).any():
        raise ValueError(f"{name} is infinite in row {np.argwhere(np.isinf(values))[0, -1]}")
    weights = numbers(weight, f"the weights of {header!r}")
    if weights.shape not in ((), (length,), values.shape):
        raise ValueError(
            f"the weights of {header!r} have shape {weights.shape}, but it has {values.shape}"
        )
    flat = values.reshape(series.size, length)
    weights = np.broadcast_to(weights, values.shape).reshape(flat.shape)
    if len(faults := np.argwhere(~np.isnan(flat) & ~((weights >= 0) & (weights < np.inf)))):
        entry, row = faults[0]
        raise ValueError(
            f"the weight of {header!r} in row {row} is {weights[entry, row]:g}, "
            "but must be finite and not negative"
        )
    used = np.nonzero(~np.isnan(flat) & (weights > 0))
    return Column(header, series, values.shape, used[0], used[1], flat[used], weights[used])


def _is_blank_column(header: Any, data: Any) -> bool:
    """Tell whether this is what pandas makes of a comma at the end of every line."""
    if not isinstance(header, str) or not (header == "" or header.startswith("Unnamed: ")):
        return False
    return bool(np.isnan(numbers(data, f"the column {header!r}")).all())


def _find_series(core: Core, header: Any) -> Series:
    """Return the output, state or tensor that a header names, or the output that it spells out."""
    captions = output_captions(core)
    if isinstance(header, str):
        if (rows := core.output_rows(header)) is not None:
            labels = tuple(captions[row] for row in rows.flat)
            return Series(header, rows.size, rows.ravel(), labels)
        if (entries := core.states.find(header)) is not None:
            return Series(header, entries.size)
        for series in output_series(core):
            if series.caption.replace(" ", "") == header.replace(" ", ""):
                return series
        if header in core.checked.symbols and core.inputs.find(header) is None:
            return Series(header, core.symbol(header).size)
    known = dict.fromkeys([*core.outputs.groups, *captions[:100], *core.states.groups])
    stem = str(header).replace("[", "(").split("(")[0].strip()
    advice = arguments.unknown_name(stem, "output", known).split(": ", 1)[-1]
    raise ValueError(
        f"the column {header!r} names no output of the model, so rename or drop it: {advice}"
    )
