"""The direction in the inputs that each sensitivity follows."""

from typing import Annotated

from diffsl_lab.native import Floats, Ints, Record, native
from diffsl_lab.solver.model import NativeModel
from diffsl_lab.solver.request import Request
from diffsl_lab.solver.settings import TAPE
from diffsl_lab.solver.sizes import Sizes
from diffsl_lab.solver.stepping.vectors import fill


class Directions(Record):
    # Each column's direction, as a sparse vector.
    start: Annotated[Ints, "columns + 1"]
    index: Annotated[Ints, "columns + params"]
    value: Annotated[Floats, "columns + params"]
    seeded: int
    """The column whose direction is in the model's frame."""
    shift: Annotated[Floats, "columns"]
    """During a restart, the derivative of its time along each direction."""
    last_shift: Annotated[Floats, "columns"]
    load: Annotated[Floats, "width * has_mass"]
    """The derivative of `M v` along each direction."""


@native(inline=False, rolled=True)
def reset_directions(
    directions: Directions, request: Request, sizes: Sizes, model: NativeModel
) -> None:
    """Give each column one input; or with a tape, give its one column a blend of them all.

    The adjoint follows the steps of the solve. Those suit the state alone unless a sensitivity is
    under error control too, and a state at rest would allow steps of any length.
    """
    unseed(directions, model, sizes)
    fill(directions.shift, 0.0, sizes.columns)
    if TAPE.value:
        directions.start[2] = sizes.params  # Column 0 has none, so that of column 1 starts at 0.
        for i in range(sizes.params):
            directions.index[i], directions.value[i] = i, request.blend[i]
    else:
        for i in range(sizes.columns - 1):
            directions.start[i + 2] = i + 1
            directions.index[i], directions.value[i] = request.varied[i], 1.0


@native
def unseed(directions: Directions, model: NativeModel, sizes: Sizes) -> None:
    fill(model.tangent, 0.0, sizes.params)
    directions.seeded = 0


@native(inline=True)
def seed(directions: Directions, model: NativeModel, column: int) -> None:
    """Put a column's direction in the model's frame."""
    if column != directions.seeded:
        tangent, start = model.tangent, directions.start
        for entry in range(start[directions.seeded], start[directions.seeded + 1]):
            tangent[directions.index[entry]] = 0.0
        for entry in range(start[column], start[column + 1]):
            tangent[directions.index[entry]] = directions.value[entry]
        directions.seeded = column
