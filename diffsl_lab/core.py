"""What stands behind a `Model`: its compiled code, its names and its solver."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any, Self

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.analysis import analyse, pybamm, with_earlier_faults
from diffsl_lab.analysis.checked import Files, Symbol, Tensor
from diffsl_lab.analysis.names import block_entries
from diffsl_lab.arrays import FloatArray, IntArray
from diffsl_lab.entries import Entries
from diffsl_lab.errors import CompileError
from diffsl_lab.faults import with_faults_of_tables
from diffsl_lab.phrases import abridged
from diffsl_lab.runtime import CompiledModel
from diffsl_lab.runtime.points import Point, Points
from diffsl_lab.solver import Options, Solver
from diffsl_lab.stored import Stored
from diffsl_lab.syntax import ParseError, ast, parse
from diffsl_lab.threads import available_cores

_MOST_THREADS = 1024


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
        names = f" ({abridged(self.compiled[:8], len(self.compiled))})" if self.compiled else ""
        return (
            f"compiled {len(self.compiled)}{names}, reused {len(self.reused)}"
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


class Core(Stored):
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
                raise with_faults_of_tables(error.head, with_earlier_faults(error)) from None
        with _stage(seconds, "analyse"):
            try:
                checked = analyse(module, complete=recipe.complete, files=recipe.files)
            except CompileError as error:
                raise with_faults_of_tables(module, error) from None
            self.checked = checked
        with _stage(seconds, "lower"):
            self.compiled = CompiledModel(checked, threads, recipe.backend)
        with _stage(seconds, "generate"):
            reused = self.compiled.compile_values() if self.compiled.is_native else {}
        self.build = Build(
            tuple(name for name in reused if not reused[name]),
            tuple(name for name in reused if reused[name]),
            seconds,
        )
        self.recipe = replace(recipe, threads=threads, data=module.data, files=checked.files)
        self.points = Points(self.compiled)
        states, outputs = checked.special("u"), checked.special("out")
        self.inputs = Entries(checked.inputs, "input")
        self.states = Entries([states] if states else [], "state")
        self.outputs = Entries([outputs], "output") if outputs else self.states
        self.defaults = self.compiled.lowered.defaults
        self.defaults.flags.writeable = False
        self._showing: dict[Tensor, Solver] = {}
        self.is_experiment = pybamm.is_experiment(checked.defined)
        self.last_request: tuple[Any, Any, Options, Any, Any] = None, None, Options(), None, None
        """What `request.pose` was last given, and what it made of that."""

    def _plain(self) -> dict[str, Any]:
        return dict(vars(self.recipe))

    @classmethod
    def _from_plain(cls, data: dict[str, Any]) -> Self:
        return cls(Recipe(**data))

    @property
    def missing(self) -> list[str]:
        """Which of `u` and `F` the model still lacks."""
        return [name for name in ("u", "F") if not self.checked.special(name)]

    @property
    def most_threads(self) -> int:
        """How many solves a sweep, a fit or a batch may run at once."""
        cores = available_cores()
        return min(cores, self.recipe.threads or cores)

    def check_complete(self, verb: str) -> None:
        if self.missing:
            raise ValueError(f"the model needs both `u` and `F` before it can be {verb}")

    @cached_property
    def solver(self) -> Solver:
        self.check_complete("solved")
        return Solver(self.compiled)

    def solver_showing(self, tensor: Tensor) -> Solver:
        """Return a solver that takes the same steps, but whose outputs are a tensor's entries."""
        if tensor not in self._showing:
            self._showing[tensor] = Solver(self.compiled.with_output(tensor))
        return self._showing[tensor]

    def symbol(self, name: Any) -> Symbol:
        if not isinstance(name, str) or name not in self.checked.symbols:
            raise KeyError(arguments.unknown_name(name, "tensor or label", self.checked.symbols))
        return self.checked.symbols[name]

    def check_name(self, name: Any) -> None:
        """Raise `KeyError` unless a solution has something of this name."""
        if self.output_rows(name) is None and self.states.find(name) is None:
            self.symbol(name)

    def output_rows(self, name: Any) -> IntArray | None:
        """Return the rows of a solution's `y` that `name` stands for, if it stands for any."""
        rows = self.outputs.find(name)
        if rows is None and name == "out" and name not in self.checked.symbols:
            return np.arange(self.outputs.count)
        if rows is None and isinstance(name, str):
            return self._bare_outputs.get(name)
        return rows

    @cached_property
    def _bare_outputs(self) -> dict[str, IntArray]:
        """The rows of each name that `out` lists whole, as in `out_i { gut, blood }`."""
        out, found = self.checked.special("out"), dict[str, IntArray]()
        if out is None or len(out.shape) > 1:
            return found
        for block in out.blocks:
            value = block.syntax.value
            if not isinstance(value, ast.Reference) or value.start or value.stop:
                continue
            symbol, rows = self.checked.symbols.get(value.name), block_entries(out, block)
            if symbol and symbol.size == block.size == len(rows) and (rows >= 0).all():
                found[value.name] = rows.reshape(()) if len(rows) == 1 else rows
        return found

    def named_params(self, vector: FloatArray) -> dict[str, Any]:
        values = {name: vector[positions] for name, positions in self.inputs.groups.items()}
        return {name: value if value.ndim else float(value) for name, value in values.items()}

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
