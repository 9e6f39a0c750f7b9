"""A solve as a JAX function."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from diffsl_lab.bridges.batches import BatchSolver
from diffsl_lab.bridges.packing import Arrays, pack

try:
    import jax
    import jax.numpy as jnp
except ImportError:
    raise ImportError('`to_jax` needs JAX: pip install "diffsl-lab[jax]"') from None


def _floats(given: Any) -> Any:
    array = jnp.asarray(given)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


_ARRAYS = Arrays(_floats, jnp.broadcast_to, jnp.concatenate)


def jax_function(batches: BatchSolver) -> Callable[..., Any]:
    def solve_packed(places: tuple[int, ...], values: Any) -> Any:
        at = np.array(places, np.int64)

        def outputs(values: Any) -> Any:
            shape = (*values.shape[:-1], *batches.shape)
            return _call_back(partial(batches.outputs, at), shape, values)

        def pull_back(values: Any, cotangent: Any) -> tuple[Any]:
            return (_call_back(partial(batches.gradients, at), values.shape, values, cotangent),)

        differentiable = jax.custom_vjp(outputs)
        differentiable.defvjp(lambda values: (differentiable(values), values), pull_back)
        return differentiable(values)

    # Compiled even when the caller is not, so that each shape of call is traced only once.
    compiled = jax.jit(solve_packed, static_argnums=0)

    def solve(params: Any = None, u0: Any = None) -> Any:
        values, places = pack(batches.core, params, u0, _ARRAYS)
        return compiled(tuple(places.tolist()), values)

    return solve


def _call_back(function: Callable[..., Any], shape: tuple[int, ...], *arrays: Any) -> Any:
    """`vmap` adds its axes in front of every argument, so a batch is still one call."""
    dtype = arrays[0].dtype

    def in_doubles(*given: Any) -> Any:
        with np.errstate(over="ignore"):
            return function(*(np.asarray(each, np.float64) for each in given)).astype(dtype)

    result = jax.ShapeDtypeStruct(shape, dtype)
    return jax.pure_callback(in_doubles, result, *arrays, vmap_method="broadcast_all")
