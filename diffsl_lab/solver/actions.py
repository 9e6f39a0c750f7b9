"""All that the solver knows of doses and changes: what is done to the model, and when."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

from diffsl_lab.arrays import FloatArray, IntArray

ROUNDING = 16 * sys.float_info.epsilon
"""An action's time that is this near another, relative to its size, counts as the same."""


class Action(IntEnum):
    """Actions at one time are done in this order."""

    CHANGE = 0
    """The input `target` takes the `value`, which depends on no input."""
    START_INFUSION = 1
    END_INFUSION = 2
    """The `value` is taken from the rate of the state `target` again."""
    BOLUS = 3
    """The `value` is added to the state `target`."""


class Actions(NamedTuple):
    """In the order of time, from the start of the solve on. Changes at the start come before it."""

    t: FloatArray
    kind: IntArray
    target: IntArray
    value: FloatArray
    inputs: IntArray
    slopes: FloatArray
    """`[action, 0, i]` is the derivative of its time by `inputs[i]`, and 1 that of its value."""
    notes: tuple[str, ...]


class BadAction(ValueError):
    """With these inputs a dose makes no sense, as when its duration is negative."""


class ActionSource(Protocol):
    @property
    def is_fixed(self) -> bool:
        """Whether the actions are the same for all inputs."""

    def actions(self, params: FloatArray, varied: Sequence[int]) -> Actions:
        """Return them with their derivatives by the inputs `varied`, or raise `BadAction`."""

    def of_runs(
        self, schedules: Sequence[ActionSource], table: FloatArray, varied: Sequence[int]
    ) -> tuple[Actions, IntArray, IntArray]:
        """Work out the actions of many runs like this one at once, each with its row of inputs.

        Return them run after run, the run of each, and the runs that have notes or a `BadAction`.
        """
