"""What differs between the runs of a sweep: inputs, initial states, doses and changes."""

from __future__ import annotations

from typing import Any

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.arrays import FloatArray
from diffsl_lab.core import Core
from diffsl_lab.entries import Entries
from diffsl_lab.request import OPTIONS, Problem
from diffsl_lab.request.changes import Changes, read_changes
from diffsl_lab.request.doses import Doses, is_list_of_tables, read_doses_by_run
from diffsl_lab.request.options import still_due
from diffsl_lab.request.schedule import Schedule
from diffsl_lab.study.executors import Chunk
from diffsl_lab.tables import named_columns, numbers

ByRun = tuple[list[Doses] | None, list[Changes] | None]


def split_tables(core: Core, options: dict[str, Any]) -> tuple[dict[str, Any], ByRun]:
    """Return the options that all runs share, and any tables of which each has its own."""
    shared = dict(options)
    given: Any = options.get("changes")
    doses = changes = None
    if options.get("doses") is not None:
        doses = read_doses_by_run(core, options["doses"])
    if doses is not None:
        start = OPTIONS["start"].check(core, options.get("start"))
        doses = [still_due(table, start) for table in doses]
    if is_list_of_tables(given):
        changes = [read_changes(core, each, f"changes[{run}]") for run, each in enumerate(given)]
    for name, tables in (("doses", doses), ("changes", changes)):
        if tables is not None:
            shared[name] = []
    return shared, (doses, changes)


def looks_like_one_each(doses: Any, runs: int) -> bool:
    """Tell if a table has a row for each run, all for the same time and state."""
    if not isinstance(doses, list | tuple) or not 1 < runs == len(doses):
        return False
    if is_list_of_tables(doses) or not all("t" in row for row in doses):
        return False
    return len({(str(row["t"]), str(row.get("to"))) for row in doses}) == 1


def read_runs(problem: Problem, table: Any, has_params: bool, by_run: ByRun) -> Chunk:
    core, columns, u0 = problem.core, named_columns(table), None
    if columns is None:
        rows = _read_array(core, table, has_params)
    elif not columns and any(by_run):
        rows = np.tile(problem.params, (len(by_run[0] or by_run[1] or ()), 1))
    else:
        rows, u0 = _read_columns(problem, columns)
    _refuse_nan(core.inputs, rows, np.True_)
    return Chunk(np.ascontiguousarray(rows), u0, _schedules(problem, len(rows), by_run))


def _read_array(core: Core, table: Any, has_params: bool) -> FloatArray:
    count, rows = core.inputs.count, numbers(table, "table")
    rows = rows[:, None] if rows.ndim == 1 and count == 1 else rows
    if rows.ndim != 2 or rows.shape[1] != count:
        raise ValueError(
            f"table has shape {rows.shape}, but needs a row for each run and a column for each "
            f"of the {count} inputs; to vary only some, give columns by name"
        )
    if has_params:
        raise ValueError("table gives every input, so `params` would be ignored")
    return rows


def _read_columns(
    problem: Problem, columns: list[tuple[Any, Any]]
) -> tuple[FloatArray, FloatArray | None]:
    """Return `[run, parameter]`, and `[run, state]` if any column names a state."""
    core, u0 = problem.core, problem.options.u0
    values = [(name, numbers(column, f"the column {name!r}")) for name, column in columns]
    lengths = {name: len(column) for name, column in values if column.ndim}
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise ValueError(f"table needs columns of one length, but {found or 'it has none'}")
    count = max(lengths.values())
    starts = [each for each in values if core.states.find(each[0]) is not None]
    inputs = [each for each in values if core.states.find(each[0]) is None]
    rows = _fill(core.inputs, inputs, problem.params, count)
    if not starts:
        return rows, None
    base = np.full(core.states.count, np.nan) if u0 is None else u0
    return rows, _fill(core.states, starts, base, count)


def _fill(
    entries: Entries, columns: list[tuple[Any, FloatArray]], base: FloatArray, count: int
) -> FloatArray:
    arguments.result_size(len(base) * count, "use fewer runs")
    rows, is_given = np.tile(base, (count, 1)), np.zeros(len(base), bool)
    for name, column in columns:
        positions = entries.positions(name)
        if column.shape[1:] not in ((), positions.shape, (positions.size,)):
            wanted = (count, *positions.shape)
            raise ValueError(f"the column {name!r} has shape {column.shape}, but needs {wanted}")
        if is_given[positions].any():
            kind = f"{'an' if entries.kind == 'input' else 'a'} {entries.kind}"
            raise ValueError(f"the column {name!r} repeats {kind} that another column gives")
        is_given[positions] = True
        width = positions.size if column.ndim > 1 else 1
        rows[:, positions.ravel()] = column.reshape(count, width) if column.ndim else column
    _refuse_nan(entries, rows, is_given)
    return rows


def _refuse_nan(entries: Entries, rows: FloatArray, is_given: Any) -> None:
    if (is_bad := np.isnan(rows) & is_given).any():
        run, at = np.argwhere(is_bad)[0]
        raise ValueError(f"table is NaN for the {entries.kind} {entries.names[at]!r} in run {run}")


def _schedules(problem: Problem, count: int, by_run: ByRun) -> list[Schedule] | None:
    shared, (doses, changes) = problem.options.schedule, by_run
    if not isinstance(shared, Schedule) or (doses is None and changes is None):
        return None
    for name, tables in (("doses", doses), ("changes", changes)):
        if tables is not None and len(tables) != count:
            raise ValueError(f"{name} has {len(tables)} tables, but there are {count} runs")
    return [
        shared.with_tables(doses[run] if doses else None, changes[run] if changes else None)
        for run in range(count)
    ]
