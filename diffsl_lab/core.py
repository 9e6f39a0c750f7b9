"""What stands behind a `Model`: its compiled code, its names and its solver."""

from __future__ import annotations

import gc
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.analysis import analyse, with_earlier_faults
from diffsl_lab.analysis.checked import Files, Symbol
from diffsl_lab.analysis.support import FloatArray, IntArray
from diffsl_lab.entries import Entries, is_by_name
from diffsl_lab.runtime import CompiledModel
from diffsl_lab.runtime.points import Point, Points
from diffsl_lab.solver import Options, Solver
from diffsl_lab.syntax import ParseError, parse

DEFAULT_RTOL = 1e-6
DEFAULT_ATOL = 1e-9
DEFAULT_MAX_STEPS = 1_000_000
_MOST_THREADS = 1024
_VECTORS_PER_SENSITIVITY = 20
_MOST_REQUESTS_KEPT = 16
_MOST_TIMES_KEPT = 2000
_IMMUTABLE = {bytes, float, np.float64, int, bool, str, type(None)}
_OPTIONS = "t0 u0 rtol atol method sensitivities max_step max_steps".split()

Request = tuple[FloatArray | float, Options]
"""The output times or the final time, and the options."""


@dataclass(frozen=True)
class Build:
    """What compiling did. Constant tensors, and those that nothing uses, need no code."""

    compiled: tuple[str, ...]
    """The tensors for which new machine code was made."""
    reused: tuple[str, ...]
    """The tensors whose machine code all came from the cache."""
    seconds: dict[str, float]
    """The time of each stage."""

    def __str__(self) -> str:
        stages = ", ".join(f"{stage} {1e3 * time:.1f}" for stage, time in self.seconds.items())
        names = ", ".join(self.compiled[:8]) + ", ..." * (len(self.compiled) > 8)
        return (
            f"compiled {len(self.compiled)}{f' ({names})' * bool(names)}, reused {len(self.reused)}"
            f" in {1e3 * sum(self.seconds.values()):.0f} ms ({stages})"
        )


@dataclass(frozen=True)
class Recipe:
    """All that it takes to compile a model again, in this process or another."""

    text: str
    filename: str = "<model>"
    data: Any = None
    threads: int | None = None
    backend: str = "llvm"
    files: Files | None = None
    complete: bool = True
    """Whether the model must have `u` and `F`."""


class Core:
    def __init__(self, recipe: Recipe) -> None:
        arguments.choice(recipe.backend, "backend", ("llvm", "interpreter"))
        threads = recipe.threads
        if threads is not None:
            threads = min(arguments.whole(threads, "threads", 1), _MOST_THREADS)
        seconds: dict[str, float] = {}
        with _stage(seconds, "parse"):
            try:
                module = parse(recipe.text, filename=recipe.filename, data=recipe.data)
            except ParseError as error:
                raise with_earlier_faults(error) from None
        with _stage(seconds, "analyse"):
            self.checked = checked = analyse(module, complete=recipe.complete, files=recipe.files)
        with _stage(seconds, "lower"):
            self.compiled = CompiledModel(checked, threads, recipe.backend)
        with _stage(seconds, "generate"):
            reused = self.compiled.compile_values() if self.compiled.is_native else {}
        self.build = Build(
            tuple(name for name in reused if not reused[name]),
            tuple(name for name in reused if reused[name]),
            seconds,
        )
        self.recipe = replace(recipe, data=module.data, files=checked.files)
        self.points = Points(self.compiled)
        states, outputs = checked.special("u"), checked.special("out")
        self.inputs = Entries(checked.inputs, "input")
        self.states = Entries([states] if states else [], "state")
        self.outputs = Entries([outputs], "output") if outputs else self.states
        self.defaults = self.compiled.lowered.defaults
        self.defaults.flags.writeable = False
        self._requests: dict[tuple[Any, ...], Request] = {}

    def __reduce__(self) -> tuple[type[Core], tuple[Recipe]]:
        return Core, (self.recipe,)

    @property
    def missing(self) -> list[str]:
        """Which of `u` and `F` the model still lacks."""
        return [name for name in ("u", "F") if not self.checked.special(name)]

    def check_whole(self, verb: str) -> None:
        if self.missing:
            raise ValueError(f"the model needs both `u` and `F` before it can be {verb}")

    @cached_property
    def solver(self) -> Solver:
        self.check_whole("solved")
        return Solver(self.compiled)

    def symbol(self, name: Any) -> Symbol:
        if not isinstance(name, str) or name not in self.checked.symbols:
            raise KeyError(arguments.unknown_name(name, "tensor or label", self.checked.symbols))
        return self.checked.symbols[name]

    def output_rows(self, name: Any) -> IntArray | None:
        """Return the rows of a solution's `y` that `name` stands for, if it stands for any."""
        rows = self.outputs.find(name)
        if rows is None and name == "out" and name not in self.checked.symbols:
            return np.arange(self.outputs.count)
        return rows

    def named_params(self, vector: FloatArray) -> dict[str, Any]:
        values = {name: vector[positions] for name, positions in self.inputs.groups.items()}
        return {name: value if value.ndim else float(value) for name, value in values.items()}

    def check_result_size(self, times: int, options: Options) -> None:
        rows = self.states.count + (self.outputs.count if self.outputs is not self.states else 0)
        entries = rows * times * (1 + len(options.sensitivities))
        arguments.result_size(entries, "ask for fewer times or sensitivities")

    def params(self, given: Any) -> FloatArray:
        return (
            self.defaults if given is None else self.inputs.vector(given, "params", self.defaults)
        )

    def point(self, t: Any, u: Any, params: Any, mode: Any) -> Point:
        state = arguments.vector(u, "u", self.states.count, "states", copy=False)
        return Point(
            arguments.number(t, "t"), state, self.params(params), arguments.whole(mode, "N", 0)
        )

    def initial_state(self, params: FloatArray, t0: float, mode: int = 0) -> FloatArray:
        if not self.states.count:
            return np.zeros(0)
        return self.points.value("init", Point(t0, np.zeros(0), params, mode))

    def request(self, t: Any, settings: tuple[Any, ...]) -> Request:
        """Check the times and the options of a solve, which come in the order of `_OPTIONS`.

        The checks would take a fifth of a small solve's time, so recent results are kept.
        """
        is_short = type(t) is np.ndarray and t.size <= _MOST_TIMES_KEPT and t.dtype.kind == "f"
        key = (t.tobytes(), t.dtype, t.shape, settings) if is_short else (t, settings)
        try:
            return self._requests[key]
        except KeyError:
            # Only what cannot have changed by the next call.
            can_keep = all(type(part) in _IMMUTABLE for part in (key[0], *settings))
        except TypeError:
            can_keep = False
        options = self.options(**dict(zip(_OPTIONS, settings, strict=True)))
        times = arguments.output_times(t, options.t0)
        self.check_result_size(1 if isinstance(times, float) else len(times), options)
        if can_keep:
            if len(self._requests) >= _MOST_REQUESTS_KEPT:
                self._requests = {}
            self._requests[key] = times, options
        return times, options

    def options(
        self,
        *,
        t0: Any = 0.0,
        u0: Any = None,
        rtol: Any = DEFAULT_RTOL,
        atol: Any = DEFAULT_ATOL,
        method: Any = "bdf",
        sensitivities: bool | str | Iterable[str] | None = False,
        max_step: Any = None,
        max_steps: Any = DEFAULT_MAX_STEPS,
        **unknown: Any,
    ) -> Options:
        """Check the options of `Model.solve`."""
        if unknown:
            raise TypeError(arguments.unknown_name(next(iter(unknown)), "option", _OPTIONS))
        t0 = arguments.number(t0, "t0")
        arguments.choice(method, "method", ("bdf", "tsit5"))
        varied = () if sensitivities is False else self._varied(sensitivities)
        if varied:
            needed = _VECTORS_PER_SENSITIVITY * self.states.count * len(varied)
            arguments.result_size(needed, "name fewer `sensitivities`, or use `gradient`")
        return Options(
            t0,
            None if u0 is None else self._start(u0),
            arguments.positive(rtol, "rtol"),
            self._atol(atol),
            method,
            varied,
            math.inf
            if max_step is None
            else arguments.positive(max_step, "max_step", finite=False),
            arguments.whole(max_steps, "max_steps", 1),
        )

    def _start(self, u0: Any) -> FloatArray:
        """Return the initial state, with NaN for the states that keep the model's own value."""
        given = self.states.vector(u0, "u0", np.zeros(self.states.count))
        if not is_by_name(u0):
            return given
        start, named = np.full(len(given), np.nan), self.states.select(dict(u0))
        start[named] = given[named]
        return start

    def _atol(self, given: Any) -> float | FloatArray:
        if type(given) is float or not (hasattr(given, "keys") or np.ndim(given)):
            return arguments.positive(given, "atol")
        atol = self.states.vector(given, "atol", np.full(self.states.count, DEFAULT_ATOL))
        if len(faults := np.flatnonzero((atol <= 0) | np.isinf(atol))):
            arguments.positive(atol[faults[0]], f"atol for {self.states.names[faults[0]]!r}")
        return atol

    def _varied(self, given: bool | str | Iterable[str] | None) -> tuple[int, ...]:
        if given is None or isinstance(given, bool | np.bool_):
            return tuple(range(self.inputs.count)) if given else ()
        if not isinstance(given, Iterable):
            raise TypeError(f"sensitivities must be True or a list of inputs' names, not {given!r}")
        return tuple(self.inputs.select(given))


@contextmanager
def _stage(seconds: dict[str, float], name: str) -> Iterator[None]:
    """Time a stage. It makes many objects and little garbage, so the collector is paused."""
    was_collecting, started = gc.isenabled(), perf_counter()
    gc.disable()
    try:
        yield
    finally:
        seconds[name] = perf_counter() - started
        if was_collecting:
            gc.enable()
