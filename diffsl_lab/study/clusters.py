"""Take somebody's executor, or a Dask client, as something that returns ordinary futures."""

from __future__ import annotations

from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import Any


def remote_executor(given: Any) -> tuple[Any, int]:
    """Return something with `submit`, and its number of workers if that can be told."""
    if hasattr(given, "get_executor"):
        return _DaskExecutor(given), sum(given.nthreads().values())
    if hasattr(given, "submit"):
        return given, getattr(given, "_max_workers", 0)
    kind = type(given).__name__
    raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, not {kind}")


class _DaskExecutor:
    """Dask's own `get_executor` loses a result whose worker dies just after sending it."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def submit(self, function: Callable[..., Any], *arguments: Any) -> futures.Future[Any]:
        task = self._client.submit(function, *arguments, pure=False)
        relayed: futures.Future[Any] = futures.Future()

        def relay(_: Any) -> None:
            with suppress(futures.InvalidStateError):  # It was cancelled meanwhile.
                try:
                    relayed.set_result(task.result())
                except Exception as error:
                    relayed.set_exception(error)

        def pass_on_cancel(_: Any) -> None:
            if relayed.cancelled():
                task.cancel()

        relayed.add_done_callback(pass_on_cancel)
        task.add_done_callback(relay)
        return relayed
