"""Turn the dose records of a NONMEM data set into our own columns."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffsl_lab.request.rows import Rows
from diffsl_lab.tables import is_missing

_DATES = ("DATE", "DAT1", "DAT2", "DAT3")
_DURATIONS = ("DUR", "TINF")  # As nlmixr and Monolix spell it.
_THEIRS = {"to": "CMT", "amount": "AMT", "duration": "DUR", "every": "II", "count": "ADDL"}


def is_nonmem(rows: Rows) -> bool:
    return "AMT" in _headers(rows)


def subjects(rows: Rows) -> list[NDArray[np.bool_]]:
    """Return which rows belong to each ID, in the order met. Without IDs all belong to one."""
    if not rows.count or not is_nonmem(rows) or (header := _headers(rows).get("ID")) is None:
        return [np.ones(rows.count, bool)]
    order: dict[str, int] = {}
    cells = zip(rows.cells(header), _comments(rows, _headers(rows)), strict=True)
    ids = np.array([-1 if out else order.setdefault(str(cell), len(order)) for cell, out in cells])
    return [ids == subject for subject in range(max(len(order), 1))]


def translate(rows: Rows, states: int) -> NDArray[np.bool_]:
    """Replace the columns by ours, and return which rows are doses. Covariates are left out."""
    headers = _headers(rows)

    def column(name: str, default: float = 0.0) -> Any:
        return rows.numbers(headers.get(name), default)

    if (time := headers.get("TIME", headers.get("T"))) is None:
        raise ValueError(f"{rows.name} has a column AMT, as for NONMEM, but no column TIME")
    if dates := [name for name in _DATES if name in headers]:
        raise ValueError(f"{rows.name} has a column {dates[0]}: give elapsed times in TIME instead")
    if mixed := [header for header in _THEIRS if header in rows.columns]:
        raise ValueError(
            f"{rows.name} has a column AMT, so it is read as for NONMEM, which has "
            f"{_THEIRS[mixed[0]]} and no {mixed[0]!r}: use one set of columns"
        )
    _blank_comments(rows, headers)
    amount, rate, extra = column("AMT", np.nan), column("RATE"), column("ADDL")
    has_amount = np.nan_to_num(amount) != 0
    kind = column("EVID", np.nan)
    kind = np.where(np.isnan(kind), has_amount, kind)
    is_dose = kind == 1
    rows.require(
        (kind != 3) & (kind != 4), "EVID 3 and 4, which reset the states, are not supported"
    )
    rows.require(np.isin(kind, (0, 1, 2)), "EVID must be 0, 1 or 2")
    rows.require(is_dose | ~has_amount, "it has an AMT, but its EVID is not 1")
    rows.require(column("SS") == 0, "SS (steady state) is not supported: repeat the dose with ADDL")
    rows.require(
        (rate >= 0) | ~is_dose,
        "a RATE of -1 or -2 is not supported: name an input in the `duration` of our own columns",
    )
    rows.require(has_amount | (rate == 0), "it has a RATE, but no AMT")
    is_whole = (extra >= 0) & (extra == np.floor(extra))
    rows.require(is_whole | ~is_dose, "ADDL must be a whole number, 0 or more")
    rows.require((extra == 0) | (column("II") > 0) | ~is_dose, "ADDL needs a positive II")
    if "CMT" not in headers:
        rows.require((column("ADM") <= 1) | ~is_dose, "ADM is not supported: name the state in CMT")
    with np.errstate(all="ignore"):  # A duration that is not finite is refused later.
        duration = np.where(rate > 0, np.nan_to_num(amount) / rate, 0)
    for name in _DURATIONS:
        given = column(name)
        # Data sets often hold both, rounded.
        agrees = (given == 0) | (duration == 0) | np.isclose(given, duration, rtol=0.02, atol=0)
        rows.require(agrees | ~is_dose, f"its {name} is not AMT / RATE")
        duration = np.where(given != 0, given, duration)
    ours = {
        name: rows.cells(headers[name.upper()])
        for name in ("lag", "fraction")
        if name.upper() in headers
    }
    if "fraction" in ours:
        rows.require(rate <= 0, "a `fraction` beside a RATE could scale the rate or the duration")
    to = [
        _compartment(rows, row, cell, states) if is_dose[row] else None
        for row, cell in enumerate(rows.cells(headers.get("CMT")))
    ]
    rows.columns = {
        "t": rows.numbers(time),
        "to": to,
        "amount": amount,
        "duration": duration,
        "every": column("II"),
        "count": extra + 1,
        **ours,
    }
    return np.asarray(is_dose)


def _headers(rows: Rows) -> dict[str, Any]:
    return {str(header).upper().lstrip("#@"): header for header in rows.columns}


def _comments(rows: Rows, headers: dict[str, Any]) -> list[bool]:
    """Tell which rows a `C` in the column of that name takes out, as `IGNORE=C` does."""
    return [str(cell).strip().upper() == "C" for cell in rows.cells(headers.get("C"))]


def _blank_comments(rows: Rows, headers: dict[str, Any]) -> None:
    if any(is_comment := _comments(rows, headers)):
        for header in rows.columns.keys() - {headers["C"]}:
            cells = zip(rows.cells(header), is_comment, strict=True)
            rows.columns[header] = [None if out else cell for cell, out in cells]


def _compartment(rows: Rows, row: int, cell: Any, states: int) -> Any:
    """CMT names a state, or counts them from 1. Without one, a dose goes to the first."""
    if is_missing(cell):
        return 0
    try:
        number = float(cell)
    except (TypeError, ValueError):
        return cell
    if not (0 <= number <= states and number.is_integer()):
        rows.refuse(row, f"CMT is {number:g}, but the states count from 1 to {states}")
    return max(int(number) - 1, 0)
