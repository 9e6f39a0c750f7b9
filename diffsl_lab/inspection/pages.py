"""What a saved page needs in order to solve a model with no Python, and the CSV of a solution."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from diffsl_lab.arrays import FloatArray
from diffsl_lab.model import Model
from diffsl_lab.plots.series import Series, entry_labels, output_captions
from diffsl_lab.request import check_options
from diffsl_lab.solution import Solution
from diffsl_lab.tables.writing import write_header, write_rows

Data = dict[str, Any]


def browser_code(
    model: Model,
    values: FloatArray,
    options: Mapping[str, Any],
    methods: Sequence[str],
    varied: int,
) -> Data:
    """Return a solver for each method, and another for derivatives by `varied` inputs, if any.

    Raises ValueError if the model needs Python.
    """
    from diffsl_lab.exporting.wasm import webassembly

    core, kinds = model._core, []
    for method in methods:
        checked = check_options(core, {**options, "method": method, "sensitivities": None})
        kinds.append(checked)
        if varied:
            kinds.append(checked._replace(sensitivities=tuple(range(varied)), keep_states=False))
    schedule = kinds[0].schedule
    notes = schedule.actions(values, ()).notes if schedule and schedule.is_fixed else ()
    return webassembly(core, values, kinds) | {"hasSchedule": bool(schedule), "notes": notes}


def stored_series(model: Model, series: Series) -> Data | None:
    """Say where a series lies among the outputs and the states, if it is in either."""
    core, rows = model._core, series.rows
    if rows is None:
        if (rows := core.states.find(series.caption)) is None:
            return None
        rows = np.ravel(rows) + (0 if core.outputs is core.states else core.outputs.count)
    is_named = series.labels or series.size == 1
    return {
        "caption": series.caption,
        "size": series.size,
        "output": series.rows is not None,
        "rows": rows.tolist(),
        "labels": entry_labels([series]) if is_named else None,
        "stem": series.label(0).removesuffix("[0]"),
    }


def csv_header(model: Model) -> str:
    """Name the columns as the charts do."""
    write_header(text := io.StringIO(), ["t", *output_captions(model._core)])
    return text.getvalue()


def csv_rows(solution: Solution) -> str:
    write_rows(text := io.StringIO(), np.vstack([solution.t, solution.y]).T.tolist())
    return text.getvalue()
