"""A sweep through NVIDIA's own cuda-bindings, whose calls into C end in our fake driver."""

import os
import shutil
import subprocess
import sys

import pytest

# cuda-bindings asks the driver's library for each function by name.
LIBRARY = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, void *status) {
    *found = find(name);
    return 0;
}
"""
SCRIPT = r"""
import ctypes, sys
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p

library = ctypes.CDLL(sys.argv[1])
import numpy as np
from cuda.bindings import driver

import diffsl_lab as dl
from fake_cuda import FakeDriver

model = dl.compile("in { k = 1 } u { 1 } F { -k * u }")
fake = FakeDriver()
DEVICE = c_int, driver.CUdevice
UINT, SIZE, POINT = ((kind, lambda x: x or 0) for kind in (c_uint, c_size_t, c_void_p))
ARGUMENTS = POINTER(POINTER(ctypes.c_int64)), lambda p: ((p[0][0], p[1][0]), [c_void_p] * 2)
# From NVIDIA's reference: what each function returns through pointers, and then what it takes.
PROTOTYPES = {
    "cuInit": ([], [UINT]),
    "cuDeviceGet": ([c_int], [UINT]),
    "cuDeviceGetName": ([ctypes.c_char * 256], [UINT, DEVICE]),
    "cuDeviceGetAttribute": ([c_int], [(c_int, driver.CUdevice_attribute), DEVICE]),
    "cuDevicePrimaryCtxRetain": ([c_void_p], [DEVICE]),
    "cuCtxPushCurrent": ([], [POINT]),
    "cuCtxPopCurrent": ([c_void_p], []),
    "cuModuleLoadData": ([c_void_p], [(c_char_p, lambda text: text + b"\0")]),
    "cuModuleGetFunction": ([c_void_p], [POINT, (c_char_p, bytes)]),
    "cuModuleUnload": ([], [POINT]),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": ([c_int], [POINT, UINT, SIZE]),
    "cuMemGetInfo": ([c_size_t, c_size_t], []),
    "cuMemAlloc": ([c_void_p], [SIZE]),
    "cuMemFree": ([], [POINT]),
    "cuMemHostAlloc": ([c_void_p], [SIZE, UINT]),
    "cuMemHostGetDevicePointer": ([c_void_p], [POINT, UINT]),
    "cuMemFreeHost": ([], [POINT]),
    "cuMemcpyHtoD": ([], [POINT, POINT, SIZE]),
    "cuMemcpyDtoH": ([], [POINT, POINT, SIZE]),
    "cuLaunchKernel": ([], [POINT, *[UINT] * 7, POINT, ARGUMENTS, POINT]),
    "cuStreamQuery": ([], [POINT]),
    "cuStreamSynchronize": ([], [POINT]),
}


def in_c(name, returned, taken):
    def call(*given):
        arguments = (read(x) for (_, read), x in zip(taken, given[len(returned) :], strict=True))
        status, *results = getattr(fake, name)(*arguments)
        for place, result in zip(given[: len(returned)], results, strict=True):
            place.contents.value = result if isinstance(result, bytes) else int(result)
        return int(status)

    return ctypes.CFUNCTYPE(c_int, *map(POINTER, returned), *(kind for kind, _ in taken))(call)


functions = {name.encode(): in_c(name, *types) for name, types in PROTOTYPES.items()}
find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(lambda x: ctypes.cast(functions.get(x), c_void_p).value)
c_void_p.in_dll(library, "find").value = ctypes.cast(find, c_void_p).value

rates = np.linspace(0.5, 2, 300)
runs = model.sweep([1.0], {"k": rates}, device="cuda", method="tsit5")
np.testing.assert_allclose(runs.y.ravel(), np.exp(-rates), rtol=1e-5)
assert fake.is_clean and not runs.notes and set(fake.calls) == set(PROTOTYPES)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the library is Linux's")
def test_the_bindings_take_our_arguments_and_pass_them_on(tmp_path):
    if not os.environ.get("CI"):
        pytest.importorskip("cuda.bindings")
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
    library = tmp_path / "libcuda.so.1"
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", library]
    subprocess.run(build, input=LIBRARY, text=True, check=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-c", SCRIPT, library]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
