"""The native loop that calls a program's kernels in turn."""

from __future__ import annotations

from functools import cache

from diffsl_lab.codegen.layout import IMAGE_SLOT, TEAM_SLOT, TIME_SLOT, X_SLOT, Y_SLOT
from diffsl_lab.native import (
    Address,
    Compiled,
    Floats,
    Ints,
    address_of,
    build,
    function_at,
    native,
)
from diffsl_lab.threads import Task, run_parallel

# A plan is the number of steps and the image's address. Then, for each step: the addresses of its
# kernel and its arguments, the extent of its first dimension, and whether threads share that.
PLAN_HEADER = 2
STEP_SIZE = 4


@native
def run_plan(plan: Ints, frame: Floats, t: float, x: Floats, y: Floats) -> None:
    header = Ints.at(address_of(frame))
    header[IMAGE_SLOT] = plan[1]
    header[X_SLOT] = int(address_of(x))
    header[Y_SLOT] = int(address_of(y))
    frame[TIME_SLOT] = t
    for number in range(plan[0]):
        step = plan[PLAN_HEADER + STEP_SIZE * number :]
        kernel = function_at(Address(step[0]), Task)
        if step[3]:
            team = Address(header[TEAM_SLOT])
            run_parallel(team, kernel, Address(step[1]), address_of(frame), step[2])
        else:
            kernel(Address(step[1]), address_of(frame), 0, step[2])


@cache
def runner() -> Compiled[[Ints, Floats, float, Floats, Floats], None]:
    return build(run_plan, level=1)
