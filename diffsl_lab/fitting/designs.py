"""Split a table into experiments, each with its own inputs, doses and changes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.core import Core
from diffsl_lab.fitting.observations import find_series
from diffsl_lab.fitting.sheets import Columns, Sheet, find_column
from diffsl_lab.request.rows import Rows
from diffsl_lab.tables import FileColumn, is_missing, numbers, row_name

_DOSE_HEADERS = {"to", "amount", "duration", "every", "count", "lag", "fraction"}
_NONMEM_HEADERS = {"AMT", "CMT", "RATE", "II", "ADDL", "EVID", "SS", "MDV", "DUR", "TINF"}


class Arm(NamedTuple):
    """The rows of one experiment, and what they and the arguments set for it."""

    key: Hashable
    label: str
    rows: IntArray
    params: FloatArray
    options: dict[str, Any]


class Design(NamedTuple):
    arms: list[Arm]
    sheet: Sheet
    """With only the columns of measurements."""
    is_observation: Mask
    given: dict[int, str]
    """The inputs that columns set, by position, with the header."""
    notes: list[str]


def is_known_header(core: Core, by: list[str], header: str) -> bool:
    is_input = core.inputs.find(header) is not None
    return is_input or header in by or find_series(core, header) is not None


def read_by(by: Any) -> list[str]:
    names = [] if by is None else [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError("by must be the name of a column, or a list of such names")
    return [name.strip() for name in names]


def read_design(
    core: Core, sheet: Sheet, by: list[str], params: FloatArray, options: dict[str, Any]
) -> Design:
    length = len(sheet.times)
    groups = _groups(sheet.columns, by, length, "observed")
    dosing = _dose_columns(core, sheet.columns, by)
    is_dose, is_observation = _kinds_of_row(dosing, length)
    _check_one_compartment(dosing, sheet, is_observation)
    settings = {
        header: _setting(core, header, cells, length)
        for header, cells in sheet.columns
        if core.inputs.find(header) is not None and core.output_rows(header) is None
    }
    tables = {n: _by_experiment(options.get(n), n, by, groups) for n in ("doses", "changes")}
    if is_dose.any() and options.get("doses") is not None:
        raise ValueError("observed has dose rows, and `doses=` is given too: keep one of them")
    arms = []
    for key, rows in groups.items():
        parts = zip(by, key if isinstance(key, tuple) else [key], strict=False)
        label = ", ".join(f"{name} = {value}" for name, value in parts)
        own = options | {name: table[key] for name, table in tables.items() if name in options}
        own_params, changes = _apply_settings(core, settings, sheet, rows, params, label)
        if changes:
            own["changes"] = _records(own.get("changes")) + changes
        if len(dosed := rows[is_dose[rows]]):
            places = [row_name(sheet.cells, row) for row in dosed]
            own["doses"] = _part({"t": sheet.times, **dosing}, dosed, places)
        arms.append(Arm(key, label, rows, own_params, own))
    taken = {*by, *dosing, *settings}
    measured = sheet._replace(columns=[each for each in sheet.columns if each[0] not in taken])
    given = {at: header for header in settings for at in core.inputs.select(header)}
    observed = [arm for arm in arms if is_observation[arm.rows].any()]
    return Design(arms, measured, is_observation, given, list(_unset(settings, observed)))


def _unset(settings: dict[str, FloatArray], arms: list[Arm]) -> Iterator[str]:
    """Name the experiments for which an input's column is empty, which may be an oversight."""
    for header, values in settings.items():
        if labels := [arm.label for arm in arms if np.isnan(values[arm.rows]).all()]:
            where = f" with {labels[0]}" if labels[0] else ""
            others = f", and in {len(labels) - 1} more" if len(labels) > 1 else ""
            yield (
                f"The column {header!r} is empty{where}{others}. The input keeps its value from "
                "`params`, or its default."
            )


def _groups(columns: Columns, by: list[str], length: int, table: str) -> dict[Hashable, IntArray]:
    """Return the rows of each experiment, in the order in which they first appear."""
    if not by:
        return {None: np.arange(length)}
    labels = [_labels(find_column(columns, name), name, length, table) for name in by]
    groups: dict[Hashable, list[int]] = {}
    for row, key in enumerate(labels[0] if len(by) == 1 else zip(*labels, strict=True)):
        groups.setdefault(key, []).append(row)
    return {key: np.array(rows) for key, rows in groups.items()}


def _labels(cells: Any, name: str, length: int, table: str) -> list[Hashable]:
    listed = np.array(cells, object)
    if listed.shape not in ((), (length,)):
        raise ValueError(f"the column {name!r} has shape {listed.shape}, but needs ({length},)")
    labels = [_label(cell) for cell in np.broadcast_to(listed, length)]
    for row, label in enumerate(labels):
        # A word such as "none" may well be the name of a treatment.
        if not (isinstance(label, str) and label.isalpha()) and is_missing(label):
            raise ValueError(
                f"in {table}, {row_name(cells, row)} has no {name!r}: give every row's experiment"
            )
    if isinstance(cells, FileColumn):
        spelt = {label: _label_in_text(str(label)) for label in labels}
        if not any(isinstance(each, str) for each in spelt.values()):
            first: dict[Hashable, Hashable] = {}
            for label, number in spelt.items():
                if first.setdefault(number, label) != label:
                    raise ValueError(
                        f"in {table}, {name!r} has both {first[number]!r} and {label!r}, which are "
                        "one number: spell them alike if they are one experiment, or rename one"
                    )
            return [spelt[label] for label in labels]
    return labels


def _label(cell: Any) -> Hashable:
    plain: Hashable = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(plain, float) and plain.is_integer():
        return int(plain)
    return plain.strip() if isinstance(plain, str) else plain


def _label_in_text(text: str) -> Hashable:
    try:
        return text if "_" in text else int(text) if text.isdecimal() else _label(float(text))
    except ValueError:
        return text


def _setting(core: Core, header: str, cells: Any, length: int) -> FloatArray:
    """Return `values[row, entry]` for the column of an input."""
    values, size = numbers(cells, f"the column {header!r}"), core.inputs.positions(header).size
    if values.shape not in ((), (length,), (length, size)):
        wanted = f"({length}, {size})" if size > 1 else f"({length},)"
        raise ValueError(f"the column {header!r} has shape {values.shape}, but needs {wanted}")
    return np.broadcast_to(values[:, None] if values.ndim == 1 else values, (length, size))


def _apply_settings(
    core: Core,
    settings: dict[str, FloatArray],
    sheet: Sheet,
    rows: IntArray,
    base: FloatArray,
    label: str,
) -> tuple[FloatArray, list[dict[str, Any]]]:
    """An input has its first value from the start, and each later one from that row's time."""
    params, changes, times = base.copy(), [], sheet.times
    rows = rows[np.argsort(times[rows], kind="stable")]
    for header, values in settings.items():
        for at, column in zip(core.inputs.select(header), values.T, strict=True):
            if not len(filled := rows[~np.isnan(column[rows])]):
                continue
            params[at] = column[filled[0]]
            for step in np.flatnonzero(column[filled[1:]] != column[filled[:-1]]):
                before, row = filled[step], filled[step + 1]
                if not times[row] > times[before]:
                    advice = f"with {label}" if label else "if those are two experiments, use `by=`"
                    raise ValueError(
                        f"the input {header!r} is both {column[before]:g} and {column[row]:g} at "
                        f"t = {times[row]:g} ({row_name(sheet.cells, row)}; {advice})"
                    )
                changes.append({"t": times[row], core.inputs.names[at]: column[row]})
    return params, changes


def _dose_columns(core: Core, columns: Columns, by: list[str]) -> dict[str, Any]:
    """Return the columns that describe doses, ours or NONMEM's. The model's own names win."""
    free = {h: c for h, c in columns if isinstance(h, str) and not is_known_header(core, by, h)}
    if "amount" in free:
        return {header: cells for header, cells in free.items() if header in _DOSE_HEADERS}
    return {header: cells for header, cells in free.items() if header.upper() in _NONMEM_HEADERS}


def _kinds_of_row(dosing: dict[str, Any], length: int) -> tuple[Mask, Mask]:
    """Return which rows give doses, and which hold observations."""

    def is_set(name: str) -> Mask:
        header = next((header for header in dosing if header.upper() == name), None)
        if header is None:
            return np.zeros(length, bool)
        cells = np.broadcast_to(np.array(dosing[header], object), length)
        return np.array([not is_missing(c) and _label_in_text(str(c)) != 0 for c in cells], bool)

    is_event = is_set("AMT") | is_set("EVID")
    return is_event | is_set("AMOUNT"), ~is_event & ~is_set("MDV")


def _check_one_compartment(dosing: dict[str, Any], sheet: Sheet, is_observation: Mask) -> None:
    """In NONMEM, CMT also says what DV measures."""
    if any(str(header).upper() == "DV" for header, _ in sheet.columns):
        for cells in (cells for header, cells in dosing.items() if header.upper() == "CMT"):
            own = np.broadcast_to(np.array(cells, object), len(is_observation))[is_observation]
            if len({_label_in_text(str(cell)) for cell in own if not is_missing(cell)}) > 1:
                raise ValueError(
                    "DV is observed in several CMT: give each its own column, named for an output"
                )


def _part(columns: Mapping[str, Any], rows: IntArray, places: list[str]) -> dict[str, Any]:
    """Return some rows of a table, which messages will still call by their old places."""

    def cells(column: Any) -> list[Any]:
        whole = np.array(column, object)
        return list(whole[rows]) if whole.ndim else [column] * len(rows)

    return {header: FileColumn(cells(column), places) for header, column in columns.items()}


def _by_experiment(
    table: Any, argument: str, by: list[str], groups: Iterable[Hashable]
) -> dict[Hashable, Any]:
    """Share out a table that has the columns `by`, or a mapping of a table for each experiment."""
    keys = dict.fromkeys(groups)
    if table is None or not by:
        return dict.fromkeys(keys, table)
    if isinstance(table, Mapping) and any(_label(key) in keys for key in table):
        shares = {_label(key): share for key, share in table.items()}
    else:
        is_indexed = hasattr(table, "iloc") and set(by) & set(table.index.names) - set(table.keys())
        rows = Rows(table.reset_index() if is_indexed else table, argument)
        if not (shared := [name for name in by if name in rows.columns]):
            return dict.fromkeys(keys, table)
        if len(shared) < len(by):
            raise ValueError(f"{argument} has the column {shared[0]!r}, so needs all of {by}")
        rest = {header: cells for header, cells in rows.columns.items() if header not in by}
        shares = {
            key: _part(rest, own, [row_name(rows.columns[by[0]], row) for row in own])
            for key, own in _groups(list(rows.columns.items()), by, rows.count, argument).items()
        }
    if strangers := [key for key in shares if key not in keys]:
        raise ValueError(f"{argument} has rows for {strangers[0]!r}, but observed has none")
    return keys | shares


def _records(changes: Any) -> list[dict[str, Any]]:
    rows = Rows([] if changes is None else changes, "changes")
    headers = ["t" if str(header).lower() == "time" else header for header in rows.columns]
    cells = zip(*map(rows.cells, rows.columns), strict=True)
    return [dict(zip(headers, row, strict=True)) for row in cells]
