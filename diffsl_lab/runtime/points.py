"""A model's functions, derivatives and tensors at one point, for any mode."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from diffsl_lab.analysis import analyse
from diffsl_lab.analysis.checked import Symbol
from diffsl_lab.analysis.support import check_entries
from diffsl_lab.arrays import FloatArray
from diffsl_lab.runtime.compiled import CompiledModel
from diffsl_lab.runtime.evaluation import Evaluator, Point, dense_jacobian, jacobian_matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array


__all__ = ["Point", "Points", "densify"]


class Points:
    """Evaluates a model at points. It takes arguments that have been checked."""

    def __init__(self, model: CompiledModel) -> None:
        self._model = model
        self._evaluators: dict[tuple[str, str], Evaluator] = {}
        self._other_modes = lru_cache(maxsize=8)(partial(_in_other_mode, model))

    def value(self, function: str, point: Point) -> FloatArray:
        return self._evaluator(function, "value", point.mode)(point)

    def jvp(
        self, function: str, point: Point, dx: FloatArray, dp: FloatArray | float = 0.0
    ) -> FloatArray:
        return self._evaluator(function, "jvp", point.mode)(point, dx, dp)

    def vjp(self, function: str, point: Point, w: FloatArray) -> FloatArray:
        return self._evaluator(function, "vjp", point.mode)(point, w)

    def jacobian(self, function: str, operation: str, point: Point) -> csr_array:
        entries = self._evaluator(function, operation, point.mode)(point)
        return jacobian_matrix(self._in_mode(point.mode)._model, function, operation, entries)

    def dense_jacobian(self, function: str, operation: str, point: Point) -> FloatArray:
        entries = self._evaluator(function, operation, point.mode)(point)
        return dense_jacobian(self._in_mode(point.mode)._model, function, operation, entries)

    def tensor(
        self, name: str, point: Point, tangent: tuple[FloatArray, FloatArray] | None = None
    ) -> FloatArray:
        """Return a tensor or label, dense; or its change along a `tangent` of states and inputs."""
        model, function = self._in_mode(point.mode)._model, f"tensor {name}"
        stored = self.jvp(function, point, *tangent) if tangent else self.value(function, point)
        return densify(stored, model.checked.symbols[name], model)

    def _in_mode(self, mode: int) -> Points:
        checked = self._model.checked
        is_other = checked.indexes_by_mode and mode not in checked.modes
        return self._other_modes(mode) if is_other else self

    def _evaluator(self, function: str, operation: str, mode: int) -> Evaluator:
        points, key = self._in_mode(mode), (function, operation)
        if key not in points._evaluators:
            if function == "rhs" and not self._model.checked.special("F"):
                raise ValueError("the model has no `F` yet")
            points._evaluators[key] = Evaluator(points._model, function, operation)
        return points._evaluators[key]


def _in_other_mode(model: CompiledModel, mode: int) -> Points:
    """Indices are worked out only for the modes that events give, so others need a new model."""
    checked = analyse(model.checked.module, mode=mode, complete=False, files=model.checked.files)
    backend = "llvm" if model.is_native else "interpreter"
    return Points(CompiledModel(checked, model.threads, backend))


def densify(values: FloatArray, symbol: Symbol, model: CompiledModel) -> FloatArray:
    """Return a tensor or label from the stored entries of its tensor, which are the first axis."""
    check_entries(symbol.size)
    stored, places = model.lowered.storage[symbol.tensor].box(symbol.start, symbol.shape)
    dense = np.zeros((symbol.size, *values.shape[1:]))
    dense[places] = values[stored]
    return dense.reshape(symbol.shape + values.shape[1:])
