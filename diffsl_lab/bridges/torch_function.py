"""A solve as a PyTorch function."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from diffsl_lab.bridges.batches import BatchSolver
from diffsl_lab.bridges.packing import Arrays, pack

try:
    import torch
except ImportError:
    raise ImportError('`to_torch` needs PyTorch: pip install "diffsl-lab[torch]"') from None

_LISTS = list, tuple, torch.nn.ParameterList


def torch_function(batches: BatchSolver) -> Callable[..., Any]:
    def solve(params: Any = None, u0: Any = None) -> Any:
        given = _tensors_in([params, u0])
        device = given[0].device if given else None
        dtypes = [each.dtype for each in given if each.is_floating_point()] or [torch.float64]
        arrays = Arrays(partial(_doubles, device=device), torch.broadcast_to, torch.cat)
        values, places = pack(batches.core, params, u0, arrays)
        outputs, gradients = partial(batches.outputs, places), partial(batches.gradients, places)
        y = _OnHost.apply(outputs, gradients, values)
        return y.to(reduce(torch.promote_types, dtypes))

    return solve


def _tensors_in(given: Any) -> list[Any]:
    if hasattr(given, "items"):
        given = [value for _, value in given.items()]
    if isinstance(given, _LISTS):
        return [tensor for item in given for tensor in _tensors_in(item)]
    return [given] if torch.is_tensor(given) else []


def _doubles(given: Any, device: Any) -> Any:
    if isinstance(given, _LISTS) and _tensors_in(given):  # `as_tensor` would detach them.
        return torch.stack([_doubles(item, device) for item in given])
    return torch.as_tensor(given, dtype=torch.float64, device=device)


class _OnHost(torch.autograd.Function):  # type: ignore[misc]
    """Calls a NumPy `function` that takes batches. `pull_back` is its derivative, if it has one."""

    @staticmethod
    def forward(function: Any, pull_back: Any, *tensors: Any) -> Any:
        result = function(*(each.detach().cpu().numpy() for each in tensors))
        return torch.from_numpy(result).to(tensors[0].device)

    @staticmethod
    def setup_context(context: Any, arguments: tuple[Any, ...], output: Any) -> None:
        _, context.pull_back, *tensors = arguments
        context.save_for_backward(*tensors)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        if context.pull_back is None:
            raise NotImplementedError("a solve has first derivatives only")
        tensors = (*context.saved_tensors, *cotangents)
        return None, None, _OnHost.apply(context.pull_back, None, *tensors)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, int]:
        function, pull_back, *tensors = arguments
        batched = (
            each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
            for each, axis in zip(tensors, axes[2:], strict=True)
        )
        return _OnHost.apply(function, pull_back, *batched), 0
