"""Turn the dose records of a NONMEM data set into our own columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from diffsl_lab.arrays import FloatArray, Mask
from diffsl_lab.request.rows import Rows
from diffsl_lab.tables import is_missing

_DATES = ("DATE", "DAT1", "DAT2", "DAT3")
_DURATIONS = ("DUR", "TINF")  # As nlmixr and Monolix spell it.
_THEIRS = {"to": "CMT", "amount": "AMT", "duration": "DUR", "every": "II", "count": "ADDL"}


def is_nonmem(rows: Rows) -> bool:
    return "AMT" in _headers(rows)


def subjects(rows: Rows) -> list[Mask]:
    """Return which rows belong to each ID, in the order met. Without IDs all belong to one."""
    headers = _headers(rows)
    if not (rows.count and is_nonmem(rows) and "ID" in headers):
        return [np.ones(rows.count, bool)]
    order: dict[str, int] = {}
    cells = zip(rows.cells(headers["ID"]), _comments(rows, headers), strict=True)
    ids = np.array([-1 if out else order.setdefault(str(cell), len(order)) for cell, out in cells])
    return [ids == subject for subject in range(max(len(order), 1))]


def translate(rows: Rows, states: int) -> Mask:
    """Replace the columns by ours, and return which rows are doses. Covariates are left out."""
    headers = _headers(rows)
    _check_headers(rows, headers)
    _blank_comments(rows, headers)
    is_dose = _find_doses(rows)
    _refuse_what_we_lack(rows, is_dose)
    columns: dict[str, Any] = {
        "count": _counts(rows, is_dose),
        "every": _column(rows, "II"),
        "duration": _durations(rows, is_dose),
        "amount": _column(rows, "AMT", np.nan),
        "to": [
            _compartment(rows, row, cell, states) if is_dose[row] else None
            for row, cell in enumerate(rows.cells(headers.get("CMT")))
        ],
    }
    for name in ("lag", "fraction"):  # NONMEM has no columns for these, so ours may stand there.
        if name.upper() in headers:
            columns[name] = rows.cells(headers[name.upper()])
    rows.columns = {"t": _column(rows, "TIME" if "TIME" in headers else "T", np.nan), **columns}
    return is_dose


def _column(rows: Rows, name: str, default: float = 0.0) -> FloatArray:
    return rows.numbers(_headers(rows).get(name), default)


def _check_headers(rows: Rows, headers: dict[str, Any]) -> None:
    if "TIME" not in headers and "T" not in headers:
        raise ValueError(f"{rows.name} has a column AMT, as for NONMEM, but no column TIME")
    if dates := [name for name in _DATES if name in headers]:
        raise ValueError(f"{rows.name} has a column {dates[0]}: give elapsed times in TIME instead")
    if mixed := [header for header in _THEIRS if header in rows.columns]:
        raise ValueError(
            f"{rows.name} has a column AMT, so it is read as for NONMEM, which has "
            f"{_THEIRS[mixed[0]]} and no {mixed[0]!r}: use one set of columns"
        )


def _find_doses(rows: Rows) -> Mask:
    """A dose has an EVID of 1; or none, and an AMT."""
    has_amount, evid = _column(rows, "AMT") != 0, _column(rows, "EVID", np.nan)
    evid = np.where(np.isnan(evid), has_amount, evid)
    rows.require(~np.isin(evid, (3, 4)), "EVID 3 and 4, which reset the states, are not supported")
    rows.require(np.isin(evid, (0, 1, 2)), "EVID must be 0, 1 or 2")
    rows.require((evid == 1) | ~has_amount, "it has an AMT, but its EVID is not 1")
    return np.asarray(evid == 1)


def _refuse_what_we_lack(rows: Rows, is_dose: Mask) -> None:
    rows.require(
        _column(rows, "SS") == 0, "SS (steady state) is not supported: repeat the dose with ADDL"
    )
    rows.require(
        (_column(rows, "RATE") >= 0) | ~is_dose,
        "a RATE of -1 or -2 is not supported: name an input in the `duration` of our own columns",
    )
    if "CMT" not in _headers(rows):
        is_first = _column(rows, "ADM") <= 1
        rows.require(is_first | ~is_dose, "ADM is not supported: name the state in CMT")


def _counts(rows: Rows, is_dose: Mask) -> FloatArray:
    extra, interval = _column(rows, "ADDL"), _column(rows, "II")
    is_whole = (extra >= 0) & (extra == np.floor(extra))
    rows.require(is_whole | ~is_dose, "ADDL must be a whole number, 0 or more")
    rows.require((extra == 0) | (interval > 0) | ~is_dose, "ADDL needs a positive II")
    return extra + 1


def _durations(rows: Rows, is_dose: Mask) -> FloatArray:
    amount, rate = _column(rows, "AMT"), _column(rows, "RATE")
    rows.require((amount != 0) | (rate == 0), "it has a RATE, but no AMT")
    if "FRACTION" in _headers(rows):
        rows.require(rate <= 0, "a `fraction` beside a RATE could scale the rate or the duration")
    with np.errstate(all="ignore"):  # An amount or duration that is not finite is refused later.
        duration = np.where(rate > 0, amount / rate, 0)
    for name in _DURATIONS:
        given = _column(rows, name)
        # Data sets often hold both, rounded.
        agrees = (given == 0) | (duration == 0) | np.isclose(given, duration, rtol=0.02, atol=0)
        rows.require(agrees | ~is_dose, f"its {name} is not AMT / RATE")
        duration = np.where(given != 0, given, duration)
    return duration


def _headers(rows: Rows) -> dict[str, Any]:
    """Return each header as it is written, by its name in capitals."""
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
