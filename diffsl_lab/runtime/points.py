"""A model's functions, derivatives and tensors at one point, for any mode."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from diffsl_lab.analysis import analyse
from diffsl_lab.analysis.checked import Symbol
from diffsl_lab.analysis.support import FloatArray, check_entries
from diffsl_lab.runtime.compiled import CompiledModel
from diffsl_lab.runtime.evaluation import Evaluator, jacobian_matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Point(NamedTuple):
    t: float
    x: FloatArray
    params: FloatArray
    mode: int


class Points:
    """Takes arguments that have been checked."""

    def __init__(self, model: CompiledModel) -> None:
        self._model = model
        self._evaluators: dict[tuple[str, tuple[str, ...]], Evaluator] = {}
        self._other_modes = lru_cache(maxsize=8)(_compiler_for_modes(model))

    def value(self, function: str, point: Point) -> FloatArray:
        return self._run(function, "value", point)

    def jvp(
        self, function: str, point: Point, dx: FloatArray, dp: FloatArray | float = 0.0
    ) -> FloatArray:
        evaluator = self._evaluator(function, ("linearize", "jvp"), point.mode)
        with evaluator.at(point.params, point.mode) as frame:
            evaluator.run("linearize", frame, point.t, point.x)
            frame[evaluator.slots.param_tangent :][: len(point.params)] = dp
            return evaluator.run("jvp", frame, 0.0, dx)

    def vjp(self, function: str, point: Point, w: FloatArray) -> FloatArray:
        evaluator = self._evaluator(function, ("linearize", "vjp"), point.mode)
        with evaluator.at(point.params, point.mode) as frame:
            evaluator.run("linearize", frame, point.t, point.x)
            return evaluator.run("vjp", frame, 0.0, w)

    def jacobian(self, function: str, operation: str, point: Point) -> csr_array:
        entries = self._run(function, operation, point)
        return jacobian_matrix(self._in_mode(point.mode)._model, function, operation, entries)

    def tensor(
        self, name: str, point: Point, tangent: tuple[FloatArray, FloatArray] | None = None
    ) -> FloatArray:
        """Return a tensor or label, dense; or its change along a `tangent` of states and inputs."""
        model, function = self._in_mode(point.mode)._model, f"tensor {name}"
        stored = self.jvp(function, point, *tangent) if tangent else self.value(function, point)
        return _densify(stored, model.checked.symbols[name], model)

    def _run(self, function: str, operation: str, point: Point) -> FloatArray:
        evaluator = self._evaluator(function, (operation,), point.mode)
        with evaluator.at(point.params, point.mode) as frame:
            return evaluator.run(operation, frame, point.t, point.x)

    def _in_mode(self, mode: int) -> Points:
        checked = self._model.checked
        return (
            self._other_modes(mode)
            if checked.indexes_by_mode and mode not in checked.modes
            else self
        )

    def _evaluator(self, function: str, operations: tuple[str, ...], mode: int) -> Evaluator:
        points, key = self._in_mode(mode), (function, operations)
        if key not in points._evaluators:
            points._evaluators[key] = Evaluator(points._model, function, operations)
        return points._evaluators[key]


def _compiler_for_modes(model: CompiledModel) -> Callable[[int], Points]:
    """Indices are worked out only for the modes that events give, so others need a new model."""

    def compile_for(mode: int) -> Points:
        checked = analyse(
            model.checked.module, mode=mode, complete=False, files=model.checked.files
        )
        return Points(
            CompiledModel(checked, model.threads, "llvm" if model.is_native else "interpreter")
        )

    return compile_for


def _densify(values: FloatArray, symbol: Symbol, model: CompiledModel) -> FloatArray:
    check_entries(symbol.size)
    stored, places = model.lowered.storage[symbol.tensor].box(symbol.start, symbol.shape)
    dense = np.zeros(symbol.size)
    dense[places] = values[stored]
    return dense.reshape(symbol.shape)
