"""The polynomial that a method leaves behind, which outputs and events are read from.

It is in Newton's form. With divided differences D, `nodes[j]` the distance back to the j-th point,
and e the time elapsed since the step's end, it is D0 + (e + nodes[0]) (D1 + (e + nodes[1]) (D2 +
...)), up to `degree`. Points may repeat.

Dj is about the state over the j-th power of the step, and can overflow where no state or slope
does. So every factor but the first is divided by a `unit` of time, and each Dj beyond D1 is kept
in that unit. It is a power of two, and so changes no rounding.
"""

from typing import Annotated

from diffsl_lab.native import (
    LANES,
    Floats,
    Lanes,
    Record,
    bits_to_float,
    float_to_bits,
    fma,
    native,
    splat,
)
from diffsl_lab.solver.system import HIGHEST_ORDER

_MAX_DEPTH = HIGHEST_ORDER + 1


class History(Record):
    rows: Annotated[Floats, "depth * width"]
    """The `depth` differences of each SIMD vector of states lie together."""
    nodes: Annotated[Floats, "depth"]
    degree: int
    depth: int
    per_unit: float
    """The reciprocal of the unit of time. BDF and the Taylor method leave it at 1."""


@native(inline=True)
def choose_unit(history: History, h: float) -> None:
    """Take a power of two between a quarter and a half of the step, by negating its exponent."""
    history.per_unit = bits_to_float((2047 - (float_to_bits(abs(h)) >> 52)) << 52)


@native(inline=True)
def newton_factor(history: History, elapsed: float, j: int) -> float:
    """Return what multiplies all that follows Dj."""
    return (elapsed + history.nodes[j]) * (history.per_unit if j else 1.0)


@native(inline=True)
def differences(rows: Floats, depth: int, position: int) -> Floats:
    """Return the differences of the states at `position`; the j-th is at `j * LANES`."""
    return rows[position * depth :]


@native(inline=True)
def last_value(history: History, i: int) -> float:
    """Return one state at the end of the last step."""
    lane = i % LANES
    return differences(history.rows, history.depth, i - lane)[lane]


@native(inline=False)
def interpolate(history: History, elapsed: float, length: int, x: Floats) -> None:
    for i in range(0, length, LANES):
        rows = differences(history.rows, history.depth, i)
        value = rows.load(history.degree * LANES)
        for j in reversed(range(history.degree)):
            value = fma(newton_factor(history, elapsed, j), value, rows.load(j * LANES))
        x.store(i, value)


@native(inline=True, rolled=True)
def value_and_slope(rows: Floats, degree: int, offsets: Floats) -> tuple[Lanes, Lanes]:
    """Evaluate by Horner's rule, where `offsets` are the distances from the points."""
    value, slope = rows.load(degree * LANES), splat(0.0)
    for j in reversed(range(degree)):
        slope = fma(offsets[j], slope, value)
        value = fma(offsets[j], value, rows.load(j * LANES))
    return value, slope


@native
def differentiate(history: History, elapsed: float, length: int, v: Floats) -> None:
    """The polynomial is D0 + (e + nodes[0]) Q(e), so its slope is Q + (e + nodes[0]) Q'."""
    offsets = Floats.zeros(_MAX_DEPTH)
    for j in range(history.degree):
        offsets[j] = (elapsed + history.nodes[j]) * history.per_unit
    for i in range(0, length, LANES):
        rows = differences(history.rows, history.depth, i)
        q, slope_of_q = value_and_slope(rows[LANES:], history.degree - 1, offsets[1:])
        v.store(i, fma(offsets[0], slope_of_q, q))


@native(rolled=True)
def start_history(history: History, x: Floats, v: Floats, length: int) -> None:
    """Begin with the line through `x` that has the slope `v`."""
    for i in range(0, length, LANES):
        rows = differences(history.rows, history.depth, i)
        rows.store(0, x.load(i))
        rows.store(LANES, v.load(i))
        for j in range(2, history.depth):
            rows.store(j * LANES, splat(0.0))
    for j in range(history.depth):
        history.nodes[j] = 0.0
    history.degree, history.per_unit = 1, 1.0
