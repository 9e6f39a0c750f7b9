"""Check the measurements of a fit, and find the model's quantity for each column."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.core import Core
from diffsl_lab.fitting.error_models import PARTS
from diffsl_lab.fitting.sheets import Sheet
from diffsl_lab.plots.series import Series, output_captions, output_series
from diffsl_lab.tables import FileColumn, numbers, row_name

_LIMIT = re.compile(r"\s*([<≤>≥])=?\s*(?=[-+−]?[\d.])")


class Column(NamedTuple):
    """The observations of one series. Those that are missing, or have no weight, are left out."""

    header: str
    series: Series
    shape: tuple[int, ...]
    """As it was given: the rows of data are the last axis."""
    error: str | None
    entries: IntArray
    rows: IntArray
    values: FloatArray
    weights: FloatArray
    sides: FloatArray
    """As in `Measurements`."""

    def only(self, kept: Mask) -> Column:
        by_observation = "entries", "rows", "values", "weights", "sides"
        return self._replace(**{name: getattr(self, name)[kept] for name in by_observation})

    def plain(self) -> dict[str, Any]:
        return self._asdict() | {"series": vars(self.series)}

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Column:
        return cls(**data)._replace(series=Series(**data["series"]))


def read_columns(core: Core, sheet: Sheet, error: Any, is_observation: Mask) -> list[Column]:
    """Read every column of `sheet`, in the rows that hold observations."""
    headers = [header for header, _ in sheet.columns]
    weights = dict.fromkeys(headers, sheet.weights)
    if isinstance(sheet.weights, dict):
        weights = dict.fromkeys(headers, 1.0) | _known(sheet.weights, headers, "weights")
    errors = _error_models(error, headers)
    columns = [
        _read_column(core, header, cells, weights[header], errors[header], is_observation)
        for header, cells in sheet.columns
    ]
    if not (columns := [column for column in columns if len(column.values)]):
        raise ValueError("there is nothing to fit: no observation has a value and a weight")
    if all(column.sides.all() for column in columns):
        raise ValueError("there is nothing to fit: every observation is only a limit")
    for column in columns:
        if len(faults := column.rows[~np.isfinite(sheet.times[column.rows])]):
            row, time = row_name(sheet.cells, faults[0]), sheet.times[faults[0]]
            raise ValueError(f"{row} has a value for {column.header!r}, but t is {time}")
    return columns


def _known(given: Mapping[Any, Any], headers: list[Any], argument: str) -> dict[Any, Any]:
    for header in given:
        if header not in headers:
            unknown = arguments.unknown_name(header, "observed column", map(str, headers))
            raise ValueError(f"in {argument}, {unknown}")
    return dict(given)


def _error_models(error: Any, headers: list[Any]) -> dict[Any, str | None]:
    if error is None:
        return dict.fromkeys(headers)
    if not isinstance(error, Mapping):
        arguments.choice(error, "error", tuple(PARTS))
        return dict.fromkeys(headers, error)
    for header, kind in error.items():
        arguments.choice(kind, f"error[{header!r}]", tuple(PARTS))
    return dict.fromkeys(headers, "additive") | _known(error, headers, "error")


def _read_column(
    core: Core, header: Any, cells: Any, weight: Any, error: str | None, is_observation: Mask
) -> Column:
    name, length = f"the column {header!r}", len(is_observation)
    series = find_series(core, header)
    if series is None:
        raise ValueError(_no_such_series(core, header))
    values, sides = _values_and_sides(cells, name)
    if values.shape[-1] != length or values.size != series.size * length:
        wanted = f"({series.size}, {length})" if series.size > 1 else f"({length},)"
        raise ValueError(f"{name} has shape {values.shape}, but {length} times call for {wanted}")
    weights = numbers(weight, f"the weights of {header!r}")
    if weights.shape not in ((), (length,), values.shape):
        raise ValueError(
            f"the weights of {header!r} have shape {weights.shape}, but it has {values.shape}"
        )
    flat, sides = values.reshape(series.size, length), sides.reshape(series.size, length)
    weights = np.broadcast_to(weights, values.shape).reshape(flat.shape)
    is_given = ~np.isnan(flat) & is_observation

    def first(faults: Mask) -> tuple[tuple[int, int], str] | None:
        found = np.argwhere(faults & is_given)
        return (tuple(found[0]), row_name(cells, found[0, 1])) if len(found) else None

    if fault := first(np.isinf(flat)):
        raise ValueError(f"{name} is infinite in {fault[1]}")
    if fault := first(~((weights >= 0) & (weights < np.inf))):
        raise ValueError(
            f"the weight of {header!r} in {fault[1]} is {weights[fault[0]]:g}, "
            "but must be finite and not negative"
        )
    if error is None and (fault := first(sides != 0)):
        limit = f"{'<' if sides[fault[0]] < 0 else '>'}{flat[fault[0]]:g}"
        raise ValueError(
            f"{name} has {limit!r} in {fault[1]}: such a limit needs a model of the noise, "
            'so give `error=`, such as "additive" or "combined"'
        )
    entries, rows = used = np.nonzero(is_given & (weights > 0))
    measured = flat[used], weights[used], sides[used]
    return Column(header, series, values.shape, error, entries, rows, *measured)


def _values_and_sides(cells: Any, name: str) -> tuple[FloatArray, FloatArray]:
    """Read `<0.5` as 0.5, on the side −1."""
    if getattr(cells, "ndim", 1) == 2 and hasattr(cells, "iloc"):
        cells = cells.to_numpy().T
    try:
        values = np.atleast_1d(numbers(cells, name))
        return values, np.zeros(values.shape)
    except ValueError:
        texts = np.array(cells, object, ndmin=1)
        sides = np.zeros(texts.shape)
        for place, cell in np.ndenumerate(texts):
            if isinstance(cell, str) and (limit := _LIMIT.match(cell)):
                texts[place], sides[place] = cell[limit.end() :], -1 if limit[1] in "<≤" else 1
    try:
        bare = FileColumn(texts, cells.places) if isinstance(cells, FileColumn) else texts
        return numbers(bare if sides.any() else cells, name), sides
    except ValueError as error:
        is_limit = re.search(r"has '(<|BL?[LQO]|LL?O[QD]|ND)", str(error), re.IGNORECASE)
        advice = "; write a value below a limit as `<0.5`, and give `error=`" if is_limit else ""
        raise ValueError(f"{error}{advice}") from None


def find_series(core: Core, header: Any) -> Series | None:
    """Return the output, state or tensor that a header names, or the output that it spells out."""
    if not isinstance(header, str):
        return None
    if (rows := core.output_rows(header)) is not None:
        captions = output_captions(core)
        return Series(header, rows.size, rows.ravel(), tuple(captions[row] for row in rows.flat))
    if (entries := core.states.find(header)) is not None:
        return Series(header, entries.size)
    for series in output_series(core):
        if series.caption.replace(" ", "") == header.replace(" ", ""):
            return series
    if header in core.checked.symbols and core.inputs.find(header) is None:
        return Series(header, core.symbol(header).size)
    if header.upper() == "DV" and core.outputs.count == 1:  # NONMEM's dependent variable.
        return Series(header, 1, np.zeros(1, np.int64), tuple(output_captions(core)))
    return None


def _no_such_series(core: Core, header: Any) -> str:
    outputs = [*core.outputs.groups, *output_captions(core)[:100], *core.states.groups]
    stem = str(header).replace("[", "(").split("(")[0].strip()
    known = dict.fromkeys([*outputs, *core.inputs.groups])
    advice = arguments.unknown_name(stem, "output", known).split(": ", 1)[-1]
    return (
        f"the column {header!r} names no output or input of the model, so rename or drop it, "
        f"or give it as `by=` if it tells experiments apart: {advice}"
    )
