"""Cost against the number of doses, knots or timed events: `python -m benchmarks.restarts`."""

import sys
import timeit

import numpy as np

import diffsl_lab as dl

FEW, MANY = 1000, 10_000
MOST_GROWTH = 13
PK = "u_i { gut = 0, blood = 0 } F_i { INFLOW - 1.2 * gut, 1.2 * gut - 0.15 * blood }"


def doses(count):
    model = dl.compile(PK.replace("INFLOW", ""))
    table = {"t": np.arange(count), "to": "gut", "amount": 100}
    return lambda: model.solve([count], doses=table)


def knots(count):
    text = "X_k { {{X}} } Y_k { {{Y}} } " + PK.replace("INFLOW", "interp1d(X_k, Y_k, t)")
    model = dl.compile(text, data={"X": np.arange(count), "Y": np.arange(count) % 3})
    return lambda: model.solve([count])


def timed_events(count):
    events = "T_i { {{T}} } stop_i { t - T_i } reset_i { gut + 100, blood }"
    model = dl.compile(PK.replace("INFLOW", "") + events, data={"T": np.arange(count) + 0.5})
    return lambda: model.solve([count])


def main():
    worst = 0
    for kind in (doses, knots, timed_events):
        few, many = (min(timeit.repeat(kind(n), number=1, repeat=15)) for n in (FEW, MANY))
        print(f"{kind.__name__}: {1e3 * few:.1f} ms, and {many / few:.1f} times that for ten times")
        worst = max(worst, many / few)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
