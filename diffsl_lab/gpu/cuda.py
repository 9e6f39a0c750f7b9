"""The little of NVIDIA's driver API that we use, through cuda-bindings."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numpy.typing import NDArray

THREADS_IN_A_BLOCK = 64
_LEAST_CAPABILITY = 7, 0
"""That of our PTX, in `jit.targets`."""
_SECONDS_UNDER_A_WATCHDOG = 1.0
"""A GPU that drives a display is reset if a kernel runs for long: on Windows, for 2 s."""
_LONGEST_SLEEP = 0.02
_STREAM = 0
_NEEDS = '`device="cuda"` needs'


@cache
def find_gpu() -> Gpu:
    """Return the first GPU that the process may use, or say in one sentence why there is none."""
    try:
        from cuda.bindings import driver
    except ImportError:
        raise ImportError(f'{_NEEDS} cuda-bindings: pip install "diffsl-lab[gpu]"') from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise RuntimeError(f"{_NEEDS} an NVIDIA GPU and its driver, but found no driver") from None
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{_NEEDS} an NVIDIA GPU, but the driver says {status.name}")
    return Gpu(driver)


class Gpu:
    """A device. Like CUDA's own runtime, we keep its primary context until the process ends."""

    def __init__(self, driver: Any) -> None:
        self._driver = driver
        (device,) = self._call("cuDeviceGet", 0)

        def attribute(name: str) -> int:
            key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(self._call("cuDeviceGetAttribute", key, device)[0])

        name: bytes = self._call("cuDeviceGetName", 256, device)[0]
        self.name = name.partition(b"\0")[0].decode(errors="replace")
        capability = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        if capability < _LEAST_CAPABILITY:
            least, own = ("{}.{}".format(*each) for each in (_LEAST_CAPABILITY, capability))
            raise RuntimeError(
                f"{_NEEDS} compute capability {least}, but the {self.name} has {own}"
            )
        self.processors = attribute("MULTIPROCESSOR_COUNT")
        self.patience = _SECONDS_UNDER_A_WATCHDOG if attribute("KERNEL_EXEC_TIMEOUT") else math.inf
        """After how many seconds a kernel is asked to stop."""
        (self._context,) = self._call("cuDevicePrimaryCtxRetain", device)

    @contextmanager
    def loaded(self, ptx: str, name: str) -> Iterator[Any]:
        """Provide a kernel. The methods below are for use meanwhile, on the same thread."""
        self._call("cuCtxPushCurrent", self._context)
        try:
            image = ptx.encode() + b"\0"
            with self._held("cuModuleLoadData", "cuModuleUnload", image) as module:
                yield self._call("cuModuleGetFunction", module, name.encode())[0]
        finally:
            self._driver.cuCtxPopCurrent()

    def threads_at_once(self, kernel: Any) -> int:
        query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        (blocks,) = self._call(query, kernel, THREADS_IN_A_BLOCK, 0)
        return max(1, int(blocks)) * THREADS_IN_A_BLOCK * self.processors

    def free_bytes(self) -> int:
        return int(self._call("cuMemGetInfo")[0])

    @contextmanager
    def memory(self, size: int) -> Iterator[int]:
        with self._held("cuMemAlloc", "cuMemFree", size) as pointer:
            yield int(pointer)

    @contextmanager
    def flag(self) -> Iterator[tuple[ctypes.c_double, int]]:
        """Provide a number of ours that a running kernel can read, and its address there."""
        mapped = self._driver.CU_MEMHOSTALLOC_DEVICEMAP
        with self._held("cuMemHostAlloc", "cuMemFreeHost", 8, mapped) as here:
            (there,) = self._call("cuMemHostGetDevicePointer", here, 0)
            yield ctypes.c_double.from_address(int(here)), int(there)

    def upload(self, target: int, array: NDArray[Any]) -> None:
        self._call("cuMemcpyHtoD", target, array.ctypes.data, array.nbytes)

    def download(self, array: NDArray[Any], source: int) -> None:
        self._call("cuMemcpyDtoH", array.ctypes.data, source, array.nbytes)

    def run(self, kernel: Any, address: int, threads: int, stop: ctypes.c_double) -> bool:
        """Run `kernel(address, threads)` to its end, and say whether that was within `patience`.

        If not, and on Ctrl-C, the `flag` `stop` is raised, at which it must end soon.
        """
        grid, block = (-(-threads // THREADS_IN_A_BLOCK), 1, 1), (THREADS_IN_A_BLOCK, 1, 1)
        arguments = (address, threads), (ctypes.c_void_p, ctypes.c_int64)
        busy, started = self._driver.CUresult.CUDA_ERROR_NOT_READY, time.perf_counter()
        try:
            stop.value = 0.0
            self._call("cuLaunchKernel", kernel, *grid, *block, 0, _STREAM, arguments, 0)
            while self._driver.cuStreamQuery(_STREAM)[0] == busy:
                if (elapsed := time.perf_counter() - started) > self.patience:
                    return False
                time.sleep(min(elapsed / 16, _LONGEST_SLEEP))
            return True
        finally:
            stop.value = 1.0
            self._call("cuStreamSynchronize", _STREAM)

    @contextmanager
    def _held(self, acquire: str, release: str, *arguments: Any) -> Iterator[Any]:
        (handle,) = self._call(acquire, *arguments)
        try:
            yield handle
        finally:
            # This fails only after something else has, whose error says more.
            getattr(self._driver, release)(handle)

    def _call(self, name: str, *arguments: Any) -> list[Any]:
        status, *results = getattr(self._driver, name)(*arguments)
        if status == self._driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError(f"the GPU has too little free memory for this sweep (in {name})")
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"the GPU failed: {name} gave {status.name}")
        return list(results)
