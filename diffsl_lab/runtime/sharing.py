"""Which loops are split across threads."""

from __future__ import annotations

from typing import NamedTuple

from diffsl_lab.kernels.ir import Loop
from diffsl_lab.solver.system import FEWEST_STATES_SHARED
from diffsl_lab.threads import available_cores

# Handing out a loop costs about a microsecond, and moving its data between cores costs more. In a
# large model the solver shares its vectors too, so the data is spread already. In a smaller one,
# each row must be worth the move, unless threads were asked for.
_NANOSECONDS_TO_HAND_OUT = 2_000
_NANOSECONDS_TO_MOVE = 15_000
_NANOSECONDS_TO_MOVE_A_ROW = 8
_MOST_THREADS_BY_DEFAULT = 8
_FEWEST_ROWS = 16


class Sharing(NamedTuple):
    threads: int
    least_cost: float
    least_cost_of_a_row: float = 0

    @staticmethod
    def choose(threads: int | None, states: int) -> Sharing:
        team = threads or min(available_cores(), _MOST_THREADS_BY_DEFAULT)
        if threads or states >= FEWEST_STATES_SHARED:
            return Sharing(team, _NANOSECONDS_TO_HAND_OUT)
        return Sharing(team, _NANOSECONDS_TO_MOVE, _NANOSECONDS_TO_MOVE_A_ROW)

    def splits(self, loop: Loop) -> bool:
        """Tell whether threads share `loop`. A sum is never split, so its bits never change."""
        if self.threads == 1 or not loop.nest.kept or loop.nest.extents[0] < _FEWEST_ROWS:
            return False
        return loop.cost() >= max(self.least_cost, self.least_cost_of_a_row * loop.nest.rows)
