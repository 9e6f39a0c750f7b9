"""The sizes from which the length of every array of a solve follows.

A *column* is one vector of the states' length: column 0 is the state, and each other is one of its
sensitivities. Columns lie `stride` apart, padded with zeros to whole SIMD vectors.
"""

from diffsl_lab.native import LANES, Record, native
from diffsl_lab.solver.settings import SENS, STRIDE


class Sizes(Record):
    n: int
    """The number of states."""
    stride: int
    columns: int
    width: int
    """`columns * stride`."""
    params: int
    outputs: int
    """The length of `out`, or 0."""
    block: int
    """The length of one column's part of an output row."""
    stops: int
    has_timetable: bool
    switches: int
    surfaces: int
    has_surfaces: bool
    most_sliding: int
    """Along how many surfaces the solution may slide at once."""
    pulses: int
    longest_result: int
    """Of any of the model's functions."""
    frame: int
    has_mass: bool
    mass_entries: int
    jacobian_entries: int
    depth: int
    """How many coefficients the method's interpolant has."""
    stages: int
    longest_pass: int
    """The most entries that a vector pass covers."""
    # The tables' capacities at the start. A host may move a table to make it larger.
    output_rows: int
    event_rows: int
    trace_rows: int


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


@native(inline=True)
def stride_of(sizes: Sizes) -> int:
    return STRIDE.value or sizes.stride


@native(inline=True)
def columns_of(sizes: Sizes) -> int:
    return sizes.columns if SENS.value else 1


@native(inline=True)
def width_of(sizes: Sizes) -> int:
    return columns_of(sizes) * stride_of(sizes)


@native(inline=True)
def offset_of(sizes: Sizes, column: int) -> int:
    return column * stride_of(sizes) if SENS.value else 0
