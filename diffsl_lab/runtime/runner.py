"""The native loop that calls a program's kernels in turn."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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

_HEADER, _CALL = 2, 4


class KernelCall(NamedTuple):
    kernel: int
    arguments: int
    """Both are addresses."""
    extent: int
    """Of the loop's first dimension."""
    is_shared: bool
    """Whether threads share that dimension."""


def make_plan(calls: Sequence[KernelCall], image: int) -> NDArray[np.uint64]:
    """Return what `run_plan` takes: the number of calls, the image's address, and the calls."""
    return np.array([len(calls), image, *(word for call in calls for word in call)], np.uint64)


@native
def run_plan(plan: Ints, frame: Floats, t: float, x: Floats, y: Floats) -> None:
    header = Ints.at(address_of(frame))
    header[IMAGE_SLOT] = plan[1]
    header[X_SLOT] = int(address_of(x))
    header[Y_SLOT] = int(address_of(y))
    frame[TIME_SLOT] = t
    for number in range(plan[0]):
        call = plan[_HEADER + _CALL * number :]
        kernel = function_at(Address(call[0]), Task)
        if call[3]:
            team = Address(header[TEAM_SLOT])
            run_parallel(team, kernel, Address(call[1]), address_of(frame), call[2])
        else:
            kernel(Address(call[1]), address_of(frame), 0, call[2])


@cache
def runner() -> Compiled[[Ints, Floats, float, Floats, Floats], None]:
    return build(run_plan, level=1)
