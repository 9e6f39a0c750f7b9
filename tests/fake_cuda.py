"""A strict stand-in for NVIDIA's driver, which runs a kernel's own IR on the CPU.

Only the three intrinsics that number a thread are replaced. Its functions have the names, the
parameters and the types of cuda-bindings, and break the rules of NVIDIA's reference by assertion.
"""

import ctypes
import re
import threading

import numpy as np
from cuda.bindings import driver as real

from diffsl_lab import jit
from diffsl_lab.gpu.kernel import Launch, _kernels

RESULT = real.CUresult
GUARD, POISON = 256, 0xA5

_THREAD = """
@number = internal global [3 x i32] zeroinitializer
define void @KEY(ptr %launch, i64 %count, i32 %ctaid, i32 %ntid, i32 %tid) {
  store i32 %ctaid, ptr @number
  store i32 %ntid, ptr getelementptr (i32, ptr @number, i64 1)
  store i32 %tid, ptr getelementptr (i32, ptr @number, i64 2)
  call void @sweep(ptr %launch, i64 %count)
  ret void
}
"""


def on_the_cpu(ir):
    """Return one thread of the kernel as a function, and what keeps its code alive."""
    for at, name in enumerate(("ctaid", "ntid", "tid")):
        stand_in = f"load i32, ptr getelementptr (i32, ptr @number, i64 {at})"
        ir = ir.replace(f"call i32 @llvm.nvvm.read.ptx.sreg.{name}.x()", stand_in)
    ir = ir.replace("define ptx_kernel", "define internal") + _THREAD
    key = f"thread_{jit.digest(ir)}"
    found = jit.load([key], lambda _: ir.replace("@KEY", f"@{key}"), level=2)[key]
    types = ctypes.c_void_p, ctypes.c_int64, *[ctypes.c_int32] * 3
    return ctypes.CFUNCTYPE(None, *types)(found.address), found


class FakeDriver:
    CUresult, CUdevice_attribute = RESULT, real.CUdevice_attribute
    CU_MEMHOSTALLOC_DEVICEMAP = real.CU_MEMHOSTALLOC_DEVICEMAP

    def __init__(self):
        self.attributes = {
            "COMPUTE_CAPABILITY_MAJOR": 8,
            "COMPUTE_CAPABILITY_MINOR": 0,
            "MULTIPROCESSOR_COUNT": 1,
            "KERNEL_EXEC_TIMEOUT": 0,
        }
        self.capacity, self.blocks_at_once = 2**30, 2
        self.calls, self.launches, self.before = [], [], lambda name: None
        """`before` sees each call's name. It may raise, or return an error for the call to give."""
        self.memory, self.pinned, self.modules, self.contexts = {}, {}, {}, []
        self.has_started, self.running = False, None

    @property
    def is_clean(self):
        return not (self.memory or self.pinned or self.modules or self.contexts or self.running)

    def __getattr__(self, name):
        work = object.__getattribute__(self, f"_{name}")

        def call(*arguments):
            self.calls.append(name)
            assert self.has_started or name == "cuInit"
            assert self.contexts or re.match("cuInit|cuDevice|cuCtxPush", name), "no context"
            assert not self.running or name.startswith("cuStream"), f"{name} beside a kernel"
            if error := self.before(name):
                return error, None
            results = work(*arguments) or ()
            return (
                results if results[:1] and isinstance(results[0], RESULT) else (RESULT(0), *results)
            )

        return call

    def _cuInit(self, Flags):
        assert Flags == 0
        self.has_started = True

    def _cuDeviceGet(self, ordinal):
        return (real.CUdevice(ordinal),)

    def _cuDeviceGetName(self, length, dev):
        assert isinstance(dev, real.CUdevice)
        return (b"Fake GPU\0".ljust(length),)

    def _cuDeviceGetAttribute(self, attrib, dev):
        assert isinstance(dev, real.CUdevice)
        return (self.attributes[attrib.name.removeprefix("CU_DEVICE_ATTRIBUTE_")],)

    def _cuDevicePrimaryCtxRetain(self, dev):
        assert isinstance(dev, real.CUdevice)
        return (real.CUcontext(77),)

    def _cuCtxPushCurrent(self, ctx):
        assert int(ctx) == 77
        self.contexts.append(ctx)

    def _cuCtxPopCurrent(self):
        return (self.contexts.pop(),)

    def _cuModuleLoadData(self, image):
        ptx, ending, _ = image.partition(b"\0")
        assert ending, "PTX must end with a NUL"
        source = next(k.ir for k in _kernels.values() if vars(k).get("ptx") == ptx.decode())
        self.modules[handle := len(self.calls)] = ptx.decode(), *on_the_cpu(source)
        return (real.CUmodule(handle),)

    def _cuModuleGetFunction(self, hmod, name):
        entry = re.search(rf"\.entry {name.decode()}\((.*?)\)", self.modules[int(hmod)][0], re.S)
        assert re.findall(r"\.param \.[ub](\d+)", entry[1]) == ["64", "64"]
        return (real.CUfunction(int(hmod)),)

    def _cuModuleUnload(self, hmod):
        del self.modules[int(hmod)]

    def _cuOccupancyMaxActiveBlocksPerMultiprocessor(self, func, blockSize, dynamicSMemSize):
        assert int(func) in self.modules and blockSize % 32 == 0 and dynamicSMemSize == 0
        return (self.blocks_at_once,)

    def _cuMemGetInfo(self):
        return self.capacity - sum(map(len, self.memory.values())), self.capacity

    def _cuMemAlloc(self, bytesize):
        assert bytesize > 0
        if bytesize > self._cuMemGetInfo()[0]:
            return RESULT.CUDA_ERROR_OUT_OF_MEMORY, None
        block = np.full(bytesize + 2 * GUARD, POISON, np.uint8)[GUARD:-GUARD]
        self.memory[block.ctypes.data] = block
        return (real.CUdeviceptr(block.ctypes.data),)

    def _cuMemFree(self, dptr):
        whole = self.memory.pop(int(dptr)).base
        assert (whole[:GUARD] == POISON).all() and (whole[-GUARD:] == POISON).all()

    def _cuMemHostAlloc(self, bytesize, Flags):
        assert Flags == real.CU_MEMHOSTALLOC_DEVICEMAP
        block = np.full(bytesize, POISON, np.uint8)
        self.pinned[block.ctypes.data] = block
        return (block.ctypes.data,)

    def _cuMemHostGetDevicePointer(self, p, Flags):
        assert p in self.pinned and Flags == 0
        return (real.CUdeviceptr(p),)

    def _cuMemFreeHost(self, p):
        del self.pinned[p]

    def _cuMemcpyHtoD(self, dstDevice, srcHost, ByteCount):
        assert len(self.memory[dstDevice]) == ByteCount and srcHost not in self.memory
        ctypes.memmove(dstDevice, srcHost, ByteCount)

    def _cuMemcpyDtoH(self, dstHost, srcDevice, ByteCount):
        assert len(self.memory[srcDevice]) == ByteCount and dstHost not in self.memory
        ctypes.memmove(dstHost, srcDevice, ByteCount)

    def _cuLaunchKernel(
        self, f, gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ,
        sharedMemBytes, hStream, kernelParams, extra,
    ):  # fmt: skip
        assert (gridDimY, gridDimZ, blockDimY, blockDimZ) == (1, 1, 1, 1)
        assert (sharedMemBytes, int(hStream), extra) == (0, 0, 0)
        (address, count), types = kernelParams
        assert [ctypes.sizeof(each) for each in types] == [8, 8]
        assert (gridDimX - 1) * blockDimX < count <= gridDimX * blockDimX and blockDimX <= 1024
        launch = Launch.at(address)
        assert address in self.memory and launch.stop.address in self.pinned
        for name, field in launch.job._fields.items():  # A GPU cannot read the host's memory.
            if field.kind.name == "array" and (pointer := getattr(launch.job, name).address):
                assert pointer in self.memory, name
        thread = self.modules[int(f)][1]

        def grid():  # Backwards, since no order is promised.
            for number in reversed(range(gridDimX * blockDimX)):
                thread(address, count, number // blockDimX, blockDimX, number % blockDimX)

        self.launches.append(count)
        self.running = threading.Thread(target=grid, daemon=True)
        self.running.start()

    def _cuStreamQuery(self, hStream):
        if self.running and self.running.is_alive():
            return (RESULT.CUDA_ERROR_NOT_READY,)
        return self._cuStreamSynchronize(hStream)

    def _cuStreamSynchronize(self, hStream):
        assert int(hStream) == 0
        if self.running:
            self.running.join()
        self.running = None


def has_real_driver():
    try:
        real.cuDriverGetVersion()
    except RuntimeError:
        return False
    return True
