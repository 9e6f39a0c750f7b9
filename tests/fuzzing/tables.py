"""Random regimens in each form of table. A sound one must give its closed form."""

import functools
import random
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import diffsl_lab as dl

TIMES = np.linspace(0.13, 30.13, 11)
RATES = {"a": 0.3, "b": 0.7}
METHODS = ["bdf", "tsit5", "vern9", "rodas5p", "auto"]
JUNK = [
    *(None, True, 0, -1, 2.5, 1e-320, 1e308, -1e308, 10**30, np.nan, np.inf, 1j, [1], {}, b"1"),
    *("", ".", " ", "a", "dose", "k", "t", "u[9]", "u[-1]", "1,5", "12:30", "<1", "é", "\x00"),
    *(pd.NA, pd.NaT, pd.Timestamp(0), pd.Timedelta(1), np.float32(2), np.array([1, 2])),
]
HEADERS = "t to amount lag every count k dose AMT amt TIME RATE II ADDL EVID SS CMT ID C".split()


@functools.cache
def model():
    return dl.compile("in_i { k = 0.3, dose = 5 } u_i { a = 0, b = 0 } F_i { -k * a, -0.7 * b }")


def regimen(rng):
    return [
        {
            "t": rng.choice([0, 1, 2, 6, round(rng.uniform(0, 35), 1)]),
            "to": rng.choice("ab"),
            "amount": rng.choice([1, 5, 250.5]),
            "duration": rng.choice([0, 0, 1, 7.5]),
            "every": rng.choice([1, 6, 12]),
            "count": rng.choice([1, 1, 3]),
        }
        for _ in range(rng.randint(1, 5))
    ]


def exact(rows):
    y = {name: np.zeros(len(TIMES)) for name in RATES}
    for row in rows:
        k, duration = RATES[row["to"]], row["duration"]
        for repeat in range(row["count"]):
            age = np.maximum(TIMES - row["t"] - repeat * row["every"], 0)
            filling = np.minimum(age, duration)
            share = -np.expm1(-k * filling) / (k * duration) if duration else age > 0
            y[row["to"]] += row["amount"] * share * np.exp(-k * (age - filling))
    return list(y.values())


def as_nonmem(row):
    rate = row["amount"] / row["duration"] if row["duration"] else "."
    named = {"TIME": row["t"], "amt": row["amount"], "CMT": "ab".index(row["to"]) + 1}
    return named | {"Rate": rate, "II": row["every"], "ADDL": row["count"] - 1, "EVID": 1}


def damage(rng, rows):
    row = rng.choice(rows)
    header, how = rng.choice([*row, "t"]), rng.randrange(6)
    if how < 3:
        row[header] = rng.choice(JUNK)
    elif how == 3:
        row.pop(header, None)
    else:
        row[rng.choice([*HEADERS, 0, None])] = rng.choice([1, 2, *JUNK])


def as_file(rng, rows, path, is_damaged):
    text = pd.DataFrame(rows).to_csv(index=False, sep=rng.choice(",;\t"))
    data = bytearray(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
    for _ in range(rng.randrange(3) if is_damaged else 0):
        at = rng.randrange(len(data))
        data[at : at + rng.randrange(3)] = rng.choices(b',;"\n\r\t#.-e0\x00\xff', k=1)
    path.write_bytes(data)
    return path


def check(seed):
    rng = random.Random(seed)
    meant, kind = regimen(rng), "doses"
    rows = [as_nonmem(row) for row in meant] if rng.random() < 0.4 else [*map(dict, meant)]
    if is_damaged := rng.random() < 0.7:
        if rng.random() < 0.2:
            rows, kind = [{"t": row["t"], "k": row["amount"]} for row in meant], "changes"
        for _ in range(rng.choice([1, 1, 2])):
            damage(rng, rows)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", dl.ModelWarning)
        table = rng.choice(
            [
                lambda: rows,
                lambda: pd.DataFrame(rows, dtype=object if is_damaged else None),
                lambda: {header: [row.get(header) for row in rows] for header in rows[0]},
                lambda: as_file(rng, rows, Path(folder, f"{kind}.csv"), is_damaged),
            ]
        )()
        options = {kind: table, "method": rng.choice(METHODS), "rtol": 1e-9, "atol": 1e-9}
        try:
            y = model().solve(TIMES, **options).y
        except (ValueError, TypeError, dl.SolveError) as error:
            # Ours name the table, where one from inside NumPy or pandas would not.
            is_ours = kind in str(error) or isinstance(error, dl.SolveError)
            assert is_damaged and is_ours, f"seed {seed}: {rows}"
            return False
    assert np.isfinite(y).all(), f"seed {seed}: {rows}"
    if not is_damaged:
        np.testing.assert_allclose(y, exact(meant), rtol=1e-6, atol=1e-6, err_msg=f"seed {seed}")
    return True
