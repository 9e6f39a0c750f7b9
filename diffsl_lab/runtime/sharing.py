"""Which loops are split across threads."""

from __future__ import annotations

from typing import NamedTuple

from diffsl_lab.kernels.ir import Loop
from diffsl_lab.threads import available_cores

# Handing out a loop costs about a microsecond, and moving its data between cores costs more.
_NANOSECONDS_BY_DEFAULT = 15_000
_NANOSECONDS_WHEN_ASKED = 2_000
_MOST_THREADS_BY_DEFAULT = 8
_FEWEST_ROWS = 16


class Sharing(NamedTuple):
    threads: int
    least_cost: float

    @staticmethod
    def choose(threads: int | None) -> Sharing:
        if threads is None:
            return Sharing(
                min(available_cores(), _MOST_THREADS_BY_DEFAULT), _NANOSECONDS_BY_DEFAULT
            )
        return Sharing(threads, _NANOSECONDS_WHEN_ASKED)

    def splits(self, loop: Loop) -> bool:
        """Tell whether threads share `loop`. A sum is never split, so its bits never change."""
        if self.threads == 1 or not loop.nest.kept or loop.nest.extents[0] < _FEWEST_ROWS:
            return False
        return loop.cost() >= self.least_cost
