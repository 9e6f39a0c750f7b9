"""The machine code for one way of solving one model."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from diffsl_lab import native
from diffsl_lab.native import Compiled, Ints, Setting
from diffsl_lab.solver.core import adjoint, bdf, driver, state, tsit5
from diffsl_lab.solver.core.model import ENTRY_WORDS
from diffsl_lab.solver.matrices import Matrices, padded
from diffsl_lab.solver.results import Method
from diffsl_lab.solver.system import FEWEST_STATES_SHARED, Entry, Function, Operation, System

Derivatives = Literal["none", "forward", "adjoint"]

_WIDEST_UNROLLED = 8
# Optimising the solver takes about a second, once per machine. It is worth that to someone who
# solves a model again and again, or for long.
_SOLVES_BEFORE_OPTIMISING = 2
_SECONDS_BEFORE_OPTIMISING = 0.25


class _Part(NamedTuple):
    """A native function that is compiled on its own, and shared by all models that it suits."""

    function: Callable[..., Any]
    settings: tuple[tuple[Setting, int], ...]

    def compile(self, level: int) -> Compiled[..., int]:
        """Unoptimised code gains nothing from knowing the size, so all sizes share it."""
        settings = tuple(pair for pair in self.settings if level or pair[0] != state.WIDTH)
        return _compile(self._replace(settings=settings), level)

    def is_optimised(self) -> bool:
        return native.is_built(self.function, dict(self.settings), level=2)


@functools.cache
def _compile(part: _Part, level: int) -> Compiled[..., int]:
    """Code stays loaded for good, so that a solve may keep running what has been replaced."""
    return native.build(part.function, dict(part.settings), level=level)


class Code(NamedTuple):
    """Everything that a solve calls. Any version gives the same bits as any other."""

    entries: Ints
    advance: Compiled[..., int]
    step: Compiled[..., int]
    unwind: Compiled[..., int] | None = None


class Program:
    """Builds the code cheaply at first, and well once it has been used enough."""

    def __init__(
        self, system: System, matrices: Matrices, method: Method, derivatives: Derivatives
    ) -> None:
        self.explicit = method == "tsit5"
        self.derivatives = derivatives
        self._entries = frozenset(_needed_entries(system, self.explicit, derivatives))
        self.linked = system.link(self._entries)
        self._parts = _choose_parts(system, matrices, self.explicit, derivatives)
        self._levels = [2 if part.is_optimised() else 0 for part in self._parts]
        self.optimised = 0 not in self._levels
        self._solves, self._seconds = 0, 0.0
        self.code = self._gather()
        wants_team = system.n_states >= FEWEST_STATES_SHARED or self.linked.threads > 1
        if wants_team or (not self.explicit and matrices.newton.plan.threaded):
            self.threads = system.threads
        else:
            self.threads = 1

    def expect(self, solves: int) -> None:
        """Note that solves are about to start; `code` may then be faster."""
        self._solves += solves
        if self._solves > _SOLVES_BEFORE_OPTIMISING:
            self._optimise()

    def account(self, seconds: float) -> None:
        """Note time spent solving; `code` may then be faster."""
        self._seconds += seconds
        if self.linked.account(seconds):
            self.code = self._gather()
        if not self.optimised and self._seconds > _SECONDS_BEFORE_OPTIMISING:
            self._optimise()

    def _optimise(self) -> None:
        self._levels = [2] * len(self._parts)
        self.optimised, self.code = True, self._gather()

    def ir(self) -> str:
        """Return the LLVM IR of the stepper."""
        step = self._parts[1]
        return native.llvm_ir(step.function, dict(step.settings))

    def _gather(self) -> Code:
        table = np.zeros((len(get_args(Function)), len(get_args(Operation)), 2), np.int64)
        assert table.size == ENTRY_WORDS
        for entry in self._entries:
            place = get_args(Function).index(entry[0]), get_args(Operation).index(entry[1])
            table[place] = self.linked.pointers(entry)
        return Code(Ints(table), *map(_Part.compile, self._parts, self._levels))


def _needed_entries(system: System, explicit: bool, derivatives: Derivatives) -> list[Entry]:
    optional: tuple[Function, ...] = ("mass", "out", "stop", "reset", "switch")
    functions: list[Function] = ["init", "rhs", *filter(system.size, optional)]
    entries: list[Entry] = [("setup", "value"), *((name, "value") for name in functions)]
    if not explicit:
        entries.append(("rhs", "jacobian"))
    if "mass" in functions:
        entries.append(("mass", "jacobian"))
    for name in functions if derivatives != "none" else ():
        moves = system.depends_on(name, "params")
        if name == "switch" and not moves:
            continue
        if name == "mass" and not (moves or system.depends_on(name, "time")):
            continue
        entries += [(name, "linearize"), (name, "jvp")]
        if derivatives == "adjoint":
            entries.append((name, "vjp"))
    return entries


def _choose_parts(
    system: System, matrices: Matrices, explicit: bool, derivatives: Derivatives
) -> list[_Part]:
    n = system.n_states
    mass = (state.MASS, int(system.size("mass") > 0))
    sens = (state.SENS, int(derivatives != "none"))
    watch = (state.WATCH, int(system.size("stop") + system.size("switch") > 0))
    tape = (state.TAPE, int(derivatives == "adjoint"))
    if explicit:
        unrolled = n <= _WIDEST_UNROLLED
    else:
        unrolled = matrices.newton.pitch > 0 and matrices.newton.size == n
    size = (
        (state.WIDTH, padded(n) if unrolled else 0),
        (state.LARGE, int(n >= FEWEST_STATES_SHARED)),
    )
    parts = [
        _Part(driver.advance, (mass, sens, watch, tape)),
        _Part(tsit5.step, (*size, sens, mass)) if explicit else _Part(bdf.step, (*size, sens)),
    ]
    if derivatives == "adjoint":
        parts.append(_Part(adjoint.unwind, (mass,)))
    return parts
