"""The machine code for one way of solving one model."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from time import perf_counter
from typing import Any, Literal, NamedTuple, get_args

from diffsl_lab import jit, native
from diffsl_lab.native import Binding, Compiled, Ints
from diffsl_lab.native.definitions import Settings
from diffsl_lab.solver import driver
from diffsl_lab.solver.algebra.recipes import Matrices
from diffsl_lab.solver.methods.method import Method
from diffsl_lab.solver.model import ENTRY_WORDS
from diffsl_lab.solver.settings import (
    BOUNDS,
    LARGE,
    MASS,
    SENS,
    STRIDE,
    SURFACES,
    TAPE,
    TIMETABLE,
    WATCH,
)
from diffsl_lab.solver.sizes import padded
from diffsl_lab.solver.system import (
    FEWEST_STATES_SHARED,
    Entry,
    Flag,
    Function,
    Linked,
    Operation,
    System,
    Watchable,
)

Derivatives = Literal["none", "forward", "adjoint"]

_WIDEST_UNROLLED = 8
# Optimising the solver takes about a second, once per machine. It is worth that to someone who
# solves a model again and again, or for long.
_SOLVES_BEFORE_OPTIMISING = 2
_SECONDS_BEFORE_OPTIMISING = 0.25
# Solves that keep coming compete with the build for cores, and timing them would mislead. So after
# this much of them, they make way for it once.
_SECONDS_BESIDE_A_BUILD = 0.25
_LONGEST_WAIT = 0.8


class _Part(NamedTuple):
    """Native functions that are compiled on their own, and shared by all models that they suit."""

    functions: tuple[Callable[..., Any], ...]
    settings: tuple[tuple[Binding[Any], Any], ...]

    def compile(self, level: int) -> list[Compiled[..., Any]]:
        """Unoptimised code gains nothing from knowing the size, so all sizes share it."""
        settings = tuple(pair for pair in self.settings if level or pair[0] != STRIDE)
        return _compile(self._replace(settings=settings), level)

    def is_optimised(self) -> bool:
        return native.is_built(self.functions[0], dict(self.settings), level=2)


@functools.cache
def _compile(part: _Part, level: int) -> list[Compiled[..., Any]]:
    """Code stays loaded for good, so that a solve may keep running what has been replaced."""
    return native.build_all(part.functions, dict(part.settings), level=level)


@functools.cache
def _build_aside(part: _Part) -> jit.Aside:
    return jit.Aside(functools.partial(part.compile, 2))


class Code(NamedTuple):
    """Everything that a solve calls. Any version gives the same bits as any other."""

    entries: Ints
    functions: dict[str, Compiled[..., Any]]
    """`advance`, `unwind` and the method's, by name."""


class Program:
    """Builds the code cheaply at first, and well once it has been used enough."""

    def __init__(
        self,
        system: System,
        matrices: Matrices,
        method: Method,
        derivatives: Derivatives,
        overrides: Settings,
    ) -> None:
        self.system, self.matrices = system, matrices
        self.method, self.derivatives = method, derivatives
        self.entries = frozenset(_needed_entries(system, method, derivatives))
        self.linked = system.link(self.entries)
        self.settings = _choose_settings(system, matrices, method, derivatives)
        self._parts = _choose_parts(method, self.settings, overrides)
        self._levels = [2 if part.is_optimised() else 0 for part in self._parts]
        self.optimised = 0 not in self._levels
        self._has_optimised_model = False
        self._solves, self._seconds = 0, 0.0
        self._seconds_beside_builds, self._deadline = 0.0, 0.0
        self._builds: list[jit.Aside] = []
        self.code = self._gather()
        wants_team = self.settings[LARGE] or self.linked.threads > 1
        has_threaded_factors = method.is_implicit and matrices.newton.plan.threaded
        self.threads = system.threads if wants_team or has_threaded_factors else 1

    def expect(self, solves: int) -> None:
        """Note that solves are about to start; `code` may then be faster."""
        self._solves += solves
        if self._solves > _SOLVES_BEFORE_OPTIMISING:
            self._optimise(0.0)

    def account(self, seconds: float) -> None:
        """Note time spent solving; `code` may then be faster. After infinity it is the fastest."""
        if not self.optimised:
            self._seconds += seconds
            if self._builds or self._seconds > _SECONDS_BEFORE_OPTIMISING:
                self._optimise(seconds)
        if self.linked.account(seconds) and not self._has_optimised_model:
            self._has_optimised_model, self.code = True, self._gather()

    def _optimise(self, seconds: float) -> None:
        """Have the better code built beside the solves, and take it up once it is all there."""
        if not self._builds:
            missing = (part for part in self._parts if not part.is_optimised())
            self._builds = [*map(_build_aside, missing), *self._factor_builds()]
        self._seconds_beside_builds += seconds
        if not self._deadline and self._seconds_beside_builds > _SECONDS_BESIDE_A_BUILD:
            self._deadline = perf_counter() + _LONGEST_WAIT
        deadline = math.inf if math.isinf(seconds) else self._deadline
        running = [build for build in self._builds if not build.is_done()]
        if all(build.is_done(wait=deadline - perf_counter()) for build in running):
            self._levels = [2] * len(self._parts)
            self.optimised, self.code = True, self._gather()

    def _factor_builds(self) -> list[jit.Aside]:
        """Making room for factors caches their code. A large matrix has the best from the start."""
        if not self.method.is_implicit or self.settings[LARGE]:
            return []
        plan = self.matrices.newton.plan
        return [] if plan.kind == "dense" else [jit.Aside(plan.workspace)]

    def ir(self) -> str:
        """Return the LLVM IR of the stepper."""
        return native.llvm_ir(self.method.step, dict(self._parts[1].settings))

    def _gather(self) -> Code:
        functions = {
            function.__name__: compiled
            for part, level in zip(self._parts, self._levels, strict=True)
            for function, compiled in zip(part.functions, part.compile(level), strict=True)
        }
        return Code(entry_table(self.linked, self.entries), functions)


def entry_position(entry: Entry) -> int:
    """Return where the pair (code, data) of an entry lies in `NativeModel.entries`."""
    operations = get_args(Operation)
    return 2 * (get_args(Function).index(entry[0]) * len(operations) + operations.index(entry[1]))


def entry_table(linked: Linked, entries: frozenset[Entry]) -> Ints:
    assert 2 * len(get_args(Function)) * len(get_args(Operation)) == ENTRY_WORDS
    table = Ints.zeros(ENTRY_WORDS)
    for entry in entries:
        position = entry_position(entry)
        table.numpy[position : position + 2] = linked.pointers(entry)
    return table


def _needed_entries(system: System, method: Method, derivatives: Derivatives) -> list[Entry]:
    optional: tuple[Function, ...] = ("mass", "out", "stop", "reset", "switch", "surface")
    functions: list[Function] = ["init", "rhs", *filter(system.size, optional)]
    entries: list[Entry] = [("setup", "value"), *((name, "value") for name in functions)]
    if method.is_implicit:
        entries.append(("rhs", "jacobian"))
    if method.needs_time_derivative and system.depends_on("rhs", "time"):
        entries += [("rhs", "linearize"), ("rhs", "jvp")]
    if method.needs_series:
        entries.append(("rhs", "series"))
    if "mass" in functions:
        entries.append(("mass", "jacobian"))
    if _has_timetable(system):
        entries.append(("untimed", "value"))
    entries += _derivative_entries(system, functions, derivatives)
    return [*entries, *((name, "bounds") for name in _bounded(system))]


def _derivative_entries(
    system: System, functions: list[Function], derivatives: Derivatives
) -> list[Entry]:
    entries: list[Entry] = []
    differentiated = functions if derivatives != "none" else []
    pulled = functions if derivatives == "adjoint" else []
    if "surface" in functions:  # Sliding takes gradients, and those of what turns F into rates.
        sliding: list[Function] = ["surface", "rhs", "mass"] if "mass" in functions else ["surface"]
        differentiated, pulled = [*differentiated, *sliding], [*pulled, *sliding]
    for name in functions:
        moves = system.depends_on(name, "params")
        if name == "switch" and not moves:
            continue
        if name == "mass" and not (moves or system.depends_on(name, "time")):
            continue
        if name in differentiated:
            entries += [(name, "linearize"), (name, "jvp")]
        if name in pulled:
            entries.append((name, "vjp"))
    return entries


def _has_timetable(system: System) -> bool:
    return bool((system.flags("stop") & Flag.TIMED).any())


def _bounded(system: System) -> list[Function]:
    curved = [name for name in get_args(Watchable) if (system.flags(name) & Flag.CURVED).any()]
    return [*curved, "pulse"] if system.size("pulse") else curved


def _choose_settings(
    system: System, matrices: Matrices, method: Method, derivatives: Derivatives
) -> Settings:
    n = system.n_states
    if method.is_implicit:
        unrolled = matrices.newton.recipe.pitch > 0 and matrices.newton.recipe.size == n
    else:
        unrolled = n <= _WIDEST_UNROLLED
    return {
        MASS: int(system.size("mass") > 0),
        SENS: int(derivatives != "none"),
        WATCH: int(any(map(system.size, get_args(Watchable)))),
        SURFACES: int(system.size("surface") > 0),
        TIMETABLE: int(_has_timetable(system)),
        BOUNDS: int(bool(_bounded(system))),
        TAPE: int(derivatives == "adjoint"),
        STRIDE: padded(n) if unrolled else 0,
        LARGE: int(n >= FEWEST_STATES_SHARED),
    }


def _choose_parts(method: Method, settings: Settings, overrides: Settings) -> list[_Part]:
    """Give each part only the settings that it reads, so that more models share it."""

    def chosen(*reads: Binding[Any]) -> tuple[tuple[Binding[Any], Any], ...]:
        return (*((setting, settings[setting]) for setting in reads), *overrides.items())

    of_driver = chosen(MASS, SENS, WATCH, SURFACES, BOUNDS, TIMETABLE, TAPE)
    of_method = chosen(STRIDE, LARGE, SENS, SURFACES, *method.reads) + method.bindings
    parts = [
        _Part((driver.advance,), of_driver),
        _Part((method.step, method.start), of_method),
    ]
    if settings[TAPE]:
        from diffsl_lab.solver.derivatives import adjoint

        # With a mass matrix it factorises matrices of other sizes too.
        of_adjoint = chosen(MASS, SURFACES) if settings[MASS] else chosen(STRIDE, MASS, SURFACES)
        functions = method.record, method.transpose, adjoint.unwind
        parts.append(_Part(functions, of_adjoint + method.bindings))
    return parts
