"""Read a table of doses, in our own columns or in NONMEM's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.analysis.dependencies import Depends
from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.core import Core
from diffsl_lab.limits import MAX_DOSES
from diffsl_lab.request import nonmem
from diffsl_lab.request.rows import Rows
from diffsl_lab.tables import is_missing, numbers

QUANTITIES = {"amount": np.nan, "duration": 0.0, "lag": 0.0, "fraction": 1.0}
"""The columns that may hold names, with their defaults."""
DURATION = list(QUANTITIES).index("duration")
_COLUMNS = ("t", "to", *QUANTITIES, "every", "count")
_KEYS = set(_COLUMNS)


class Doses(NamedTuple):
    """Each dose, with repeats written out."""

    t: FloatArray
    to: IntArray
    row: IntArray
    """Its row in the table."""
    numbers: FloatArray
    """[quantity, dose], in the order of `QUANTITIES`."""
    named: IntArray
    """Likewise: which of `names` stands in place of the number, or -1."""
    names: tuple[str, ...]

    def select(self, at: slice | Mask) -> Doses:
        t, to, row, values, named, names = self
        return Doses(t[at], to[at], row[at], values[:, at], named[:, at], names)

    def without(self, given: Doses) -> Doses:
        """Return the doses that are left once those `given` are struck off, one for one."""
        unmatched, is_left = Counter(given._keys()), np.ones(len(self.t), bool)
        for at, key in enumerate(self._keys()):
            if unmatched[key]:
                unmatched[key] -= 1
                is_left[at] = False
        return self.select(is_left)

    def _keys(self) -> Iterator[tuple[Any, ...]]:
        names = np.array([*self.names, ""])[self.named]  # -1 picks the last.
        return zip(self.t, self.to, *self.numbers, *names, strict=True)


def read_doses(core: Core, table: Any) -> Doses:
    return _read_one_subject(core, Rows(table, "doses"))


def _read_one_subject(core: Core, rows: Rows) -> Doses:
    if len(subjects := nonmem.subjects(rows)) > 1:
        raise ValueError(
            f"{rows.name} has {len(subjects)} subjects in its column ID: give one subject's rows, "
            "or give them all to a `sweep` with a run for each"
        )
    return _read(core, rows, subjects[0])


def read_doses_by_run(core: Core, given: Any) -> list[Doses] | None:
    """Return a table for each run of a sweep; or None if `given` is one table for all."""
    if is_list_of_tables(given):
        with suppress(ValueError):  # One by one, they say where the fault is.
            if all(map(_is_plain_list, given)):
                return _read_as_one(core, given)
        tables = (Rows(table, f"doses[{run}]") for run, table in enumerate(given))
        return [_read_one_subject(core, rows) for rows in tables]
    subjects = nonmem.subjects(rows := Rows(given, "doses"))
    if len(subjects) == 1:
        return None
    every = _read(core, rows, np.ones(rows.count, bool))
    return [every.select(own[every.row]) for own in subjects]


def _is_plain_list(table: Any) -> bool:
    return type(table) is list and all(type(row) is dict and row.keys() <= _KEYS for row in table)


def _read_as_one(core: Core, tables: Sequence[list[dict[str, Any]]]) -> list[Doses]:
    """Reading a small table takes far longer than solving a run with it."""
    doses = read_doses(core, [row for table in tables for row in table])
    first_rows = np.cumsum([0, *map(len, tables)])
    first_doses = np.searchsorted(doses.row, first_rows).tolist()
    table_of_each = np.searchsorted(first_rows, doses.row, "right") - 1
    doses = doses._replace(row=doses.row - first_rows[table_of_each])
    return [doses.select(slice(first, end)) for first, end in pairwise(first_doses)]


def is_list_of_tables(given: Any) -> bool:
    """Tell a list of tables from a list of rows, which are mappings of single values."""

    def is_row(item: Any) -> bool:
        return isinstance(item, Mapping) and bool(item) and not any(map(np.ndim, item.values()))

    return isinstance(given, list | tuple) and not all(map(is_row, given))


def _read(core: Core, rows: Rows, is_dose: Mask) -> Doses:
    if nonmem.is_nonmem(rows):
        is_dose = is_dose & nonmem.translate(rows, core.states.count)
    for header in rows.columns:
        if header not in _COLUMNS:
            raise ValueError(
                f"in {rows.name}, {arguments.unknown_name(header, 'column', _COLUMNS)}"
            )
    needed = ("t", "amount") if core.states.count == 1 else ("t", "to", "amount")
    if rows.count and (lacking := [header for header in needed if header not in rows.columns]):
        raise ValueError(f"{rows.name} needs a column {lacking[0]!r}")
    t = rows.numbers("t")
    rows.require(np.isfinite(t) | ~is_dose, "a dose needs a finite time")
    to, names = _targets(core, rows, is_dose), dict[str, int]()
    values = np.empty((len(QUANTITIES), rows.count))
    named = np.empty(values.shape, np.int64)
    for at, header in enumerate(QUANTITIES):
        values[at], named[at] = _quantity(core, rows, header, is_dose, names)
    rows.require((values[DURATION] >= 0) | ~is_dose, "the duration must not be negative")
    every, count = _repeats(rows, is_dose)
    with np.errstate(over="ignore", invalid="ignore"):
        last = t + np.maximum(count - 1, 0) * every
    rows.require(np.isfinite(last) | ~is_dose, "its last repeat needs a finite time")
    row = np.repeat(np.arange(rows.count), count)
    repeat = np.arange(len(row)) - (np.cumsum(count) - count)[row]
    times = t[row] + repeat * every[row]
    return Doses(times, to[row], row, values[:, row], named[:, row], tuple(names))


def _repeats(rows: Rows, is_dose: Mask) -> tuple[FloatArray, IntArray]:
    every, count = rows.numbers("every", 0.0), np.where(is_dose, rows.numbers("count"), 0)
    rows.require(~np.isnan(count) | (every == 0), "`every` needs a `count` of doses beside it")
    count = np.nan_to_num(count, nan=1.0)
    rows.require((count >= 0) & (count == np.floor(count)), "`count` must be a whole number")
    is_spaced = (every > 0) & np.isfinite(every)
    rows.require(is_spaced | (count <= 1), "a repeated dose needs a positive time in `every`")
    so_far = np.cumsum(np.minimum(count, MAX_DOSES + 1))
    rows.require(so_far <= MAX_DOSES, f"that makes more than {MAX_DOSES:,} doses")
    return np.where(is_spaced, every, 0), count.astype(np.int64)


def _targets(core: Core, rows: Rows, is_dose: Mask) -> IntArray:
    to, known = np.zeros(rows.count, np.int64), dict[str, int]()
    for row, cell in enumerate(rows.cells("to")):
        if is_dose[row]:
            if (text := str(cell).strip()) not in known:
                try:
                    known[text] = _state(core, text)
                except ValueError as error:
                    rows.refuse(row, str(error))
            to[row] = known[text]
    return to


def _state(core: Core, name: str) -> int:
    """Return the position of the state that a cell of `to` names, or counts from 0."""
    states = core.states
    found = states.find(name)
    if found is None and is_missing(name):
        if states.count > 1:
            raise ValueError("`to` must name a state")
        found = np.array(0)
    if found is None and (digits := name.removesuffix(".0")).isdecimal():
        if int(digits) >= states.count:
            raise ValueError(f"there is no state {digits}: there are {states.count}, from 0")
        found = np.array(int(digits))
    if (found := states.positions(name) if found is None else found).size != 1:
        first = states.names[found.flat[0]]
        raise ValueError(f"{name!r} has {found.size} entries: name one, such as {first!r}")
    if core.compiled.size("mass") and found.item() not in core.compiled.sparsity("mass").indices:
        raise ValueError(f"{name!r} is algebraic, so its constraint would undo a dose")
    return int(found.item())


def _quantity(
    core: Core, rows: Rows, header: str, is_dose: Mask, names: dict[str, int]
) -> tuple[FloatArray, IntArray]:
    """Return a column's numbers, and for each name in it a position in `names`, which grows."""
    default, named = QUANTITIES[header], np.full(rows.count, -1)
    try:
        values = rows.numbers(header, default)
    except ValueError:  # Some cells hold names.
        values = np.zeros(rows.count)
        for row, cell in enumerate(rows.cells(header)):
            if not is_dose[row]:
                continue
            if (name := str(cell).strip()) not in names:
                with suppress(ValueError, TypeError):
                    number = numbers(cell, header)
                    values[row] = default if np.isnan(number) else number
                    continue
                if fault := _why_no_quantity(core, name):
                    rows.refuse(row, f"the {header} {fault}")
            named[row] = names.setdefault(name, len(names))
    rows.require(np.isfinite(values) | ~is_dose, f"a dose needs a finite {header}")
    return values, named


def _why_no_quantity(core: Core, name: str) -> str | None:
    if (positions := core.inputs.find(name)) is not None:
        size, depends = positions.size, Depends.PARAMS
    elif (symbol := core.checked.symbols.get(name)) is not None:
        size, depends = symbol.size, symbol.tensor.depends
    else:
        unknown = arguments.unknown_name(name[:40], "input", core.inputs.groups)
        return f"is no number, and {unknown}"
    if size != 1:
        return f"{name!r} has {size} entries, but must be one number"
    if depends & (Depends.VARYING | Depends.MODE):
        return f"{name!r} changes during a solve, but may depend only on inputs"
    return None
