"""The polynomial that a method leaves behind, which outputs and events are read from.

It is in Newton's form. With divided differences D, `nodes[j]` the distance back to the j-th point,
and e the time elapsed since the step's end, it is D0 + (e + nodes[0]) (D1 + (e + nodes[1]) (D2 +
...)), up to `degree`. Points may repeat.
"""

from typing import Annotated

from diffsl_lab.native import LANES, Floats, Lanes, Record, fma, native, splat
from diffsl_lab.solver.system import HIGHEST_ORDER

MAX_DEPTH = HIGHEST_ORDER + 1


class History(Record):
    rows: Annotated[Floats, "depth * width"]
    """The `depth` differences of each SIMD vector of states lie together."""
    nodes: Annotated[Floats, "depth"]
    degree: int
    depth: int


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
            value = fma(elapsed + history.nodes[j], value, rows.load(j * LANES))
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
    offsets = Floats.zeros(MAX_DEPTH)
    for j in range(history.degree):
        offsets[j] = elapsed + history.nodes[j]
    for i in range(0, length, LANES):
        rows = differences(history.rows, history.depth, i)
        _, slope = value_and_slope(rows, history.degree, offsets)
        v.store(i, slope)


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
    history.degree = 1
