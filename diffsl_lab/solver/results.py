"""What a solve is asked for, and what it gives back."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from diffsl_lab.arrays import FloatArray, IntArray, Mask
from diffsl_lab.solver.actions import ActionSource

Loss = Callable[[FloatArray], tuple[float, FloatArray]]
"""Maps `y[output, time]` to a value and its derivative by `y`, a float64 array of that shape."""


class Options(NamedTuple):
    """How to solve. The solver trusts these values: check them first."""

    t0: float = 0.0
    u0: FloatArray | None = None
    """Initial values; NaN keeps the model's own."""
    rtol: float = 1e-6
    atol: float | FloatArray = 1e-9
    method: str = "bdf"
    sensitivities: tuple[int, ...] = ()
    """Positions in the parameter vector."""
    max_step: float = math.inf
    max_steps: int = 1_000_000
    progress: Callable[[float], None] | None = None
    """Called about twenty times a second, in a long solve, with the fraction that is done."""
    trace: bool = False
    keep_states: bool = True
    """Whether to record the states, and their sensitivities, of a model that has `out`."""
    u0_sens: FloatArray | None = None
    """[sensitivity, state]: the derivatives of the values that `u0` gives, if not 0."""
    schedule: ActionSource | None = None
    mode: int = 0
    """`N` at the start."""
    pending: tuple[int, ...] | None = None
    """To go on from an earlier solve: the entries of `stop` on which that ended, if any."""


@dataclass(slots=True)
class Event:
    """A root of entry `index` of `stop`. `dt_dp` has one entry per sensitivity, if any."""

    t: float
    index: int
    dt_dp: FloatArray | None = None


class _Work(NamedTuple):
    steps: int
    rejected: int
    rhs_calls: int
    jacobians: int
    factorizations: int


class Stats(_Work):
    """The work done, as five numbers. `rejected` counts the attempts that are not `steps`.

    `methods` says what ran: how many of the steps each method took.
    """

    methods: Mapping[str, int] = MappingProxyType({})

    def __repr__(self) -> str:
        numbers = super().__repr__()
        return f"{numbers[:-1]}, methods={self.methods})" if self.methods else numbers


class Failure(NamedTuple):
    """Why a solve ended early. `message` gives the time, the likely cause and what to try."""

    t: float
    message: str


class Trace(NamedTuple):
    """Every attempt at a step: where it began, its length, its order and its fate."""

    t: FloatArray
    step: FloatArray
    order: IntArray
    accepted: Mask
    method: IntArray
    """A position in `methods`."""
    methods: tuple[str, ...]


class Doubt(str):
    """A note about derivatives, which matters even to someone who sees no solution."""


class Trajectory:
    """The result of a solve, complete up to any `failure` or interruption."""

    t: FloatArray
    y: FloatArray
    """[output, time]"""
    states: FloatArray | None
    """[state, time]; None only if `keep_states` is off."""
    modes: FloatArray
    """`N` at each time."""
    sens: FloatArray | None
    """[parameter, output, time]"""
    state_sens: FloatArray | None
    """[parameter, state, time]"""
    events: tuple[Event, ...] = ()
    notes: tuple[str, ...] = ()
    stats: Stats
    stopped: bool = False
    """Whether the last column is that of a terminal event."""
    failure: Failure | None = None
    interrupted: bool = False
    """Whether Ctrl-C ended the solve. The caller should raise `KeyboardInterrupt` again."""
    trace: Trace | None = None
    is_pending: bool = False
    """Whether it ended on an event whose reset is still to come."""
    has_slid: bool = False
    """Whether it slid along a surface at any time."""

    def __new__(cls, *parts: Any, **named: Any) -> Self:
        """Pickles of the first release give the parts in their order."""
        made = super().__new__(cls)
        vars(made).update(zip(Trajectory.__annotations__, parts, strict=False), **named)
        return made

    def _replace(self, **parts: Any) -> Self:
        return type(self)(**vars(self) | parts)


class Gradient(NamedTuple):
    """A loss and its derivative by every input; both are NaN if `trajectory` has a failure."""

    value: float
    grad: FloatArray
    trajectory: Trajectory


class Cotangents(NamedTuple):
    """The derivatives of a loss; NaN if there is a `failure`."""

    params: FloatArray
    u0: FloatArray
    """By each initial value, given or not. Where it is the model's own, `params` counts it too."""
    notes: tuple[str, ...] = ()
    failure: Failure | None = None


class BatchResult(NamedTuple):
    """The results of a sweep."""

    y: FloatArray
    """[run, output, time]; NaN from where a run stopped or failed."""
    ok: Mask
    reasons: dict[int, str]
    """Why each failed run failed."""
    finished: int
    """How many runs were tried: all of them, unless Ctrl-C or `cancelled` ended the sweep."""
    sens: FloatArray | None
    """[run, sensitivity, output, time]"""
    notes: dict[int, tuple[str, ...]]
    """Of the runs that have any."""
    events: IntArray
    """How many each run had."""
