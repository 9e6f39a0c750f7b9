"""What differs between operating systems: linking, files, the console, signals and processes."""

import ctypes
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffsl_lab as dl
from diffsl_lab import jit
from diffsl_lab.jit import disk

pytestmark = pytest.mark.slow

DECAY = "// Größe, 速度\nin { k = 1 }\nu { x = 1 }\nF { -k * x }\n"
SPRING = "in { k = 1 } u_i { x = 1, v = 0 } F_i { v, -k * x }"
ENDLESS = {"rtol": 1e-9, "max_steps": 10**15}


def function(name, body, level):
    ir = f"declare double @sin(double) define double @{name}(double %x) {{ {body} }}"
    symbol = jit.load([name], lambda _: ir, level=level)[name]
    return lambda x: ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(symbol.address)(x)


@pytest.fixture
def folder(tmp_path):
    """A folder whose name has a space, and letters that no one code page holds."""
    path = tmp_path / "Zoë's 模型 folder"
    path.mkdir()
    return path


@pytest.mark.parametrize("level", [0, 2])
def test_a_large_stack_frame_in_a_new_thread(level):
    # Windows grows a stack one page at a time, so the function has to call `__chkstk`.
    body = """%frame = alloca [25000 x double]
        store volatile double %x, ptr %frame
        %y = load volatile double, ptr %frame
        ret double %y"""
    deep, results = function("deep_frame", body, level), []
    thread = threading.Thread(target=lambda: results.append(deep(2.5)))
    thread.start()
    thread.join()
    assert results == [2.5]


def test_the_c_library_is_pythons_own():
    if sys.platform == "win32":
        ctypes.CDLL("msvcrt")  # An older one, which many a package loads.
    body = "%y = ptrtoint ptr @sin to i64 %z = uitofp i64 %y to double ret double %z"
    assert function("where_is_sin", body, 0)(0) == jit.c_address("sin")


def test_the_cache_takes_a_batch_that_somebody_is_reading(folder, monkeypatch):
    monkeypatch.setenv("DIFFSL_LAB_CACHE", str(folder))
    batch = disk.ObjectCode(b"\r\n\x1a\n", 0, ["f"], {})
    disk.write(batch)
    (key,), (stored,) = disk.folder().glob("*.key"), disk.folder().glob("*.batch")
    key.unlink()
    with stored.open("rb"):
        disk.write(batch)
    assert disk.read("f", 0) == batch
    assert set(disk.folder().iterdir()) == {key, stored}


def test_files_may_have_any_name_and_line_ending(folder):
    table = folder.parent / "ü 表.tns"
    table.write_bytes(b"\xef\xbb\xbf1 1 -2\r\n")
    source = f"// 速度\nA_ij {{ (0:1, 0:1): read('{table}') }} u_i {{ 3 }} F_i {{ A_ij * u_j }}\n"
    (folder / "a.ds").write_text(source, encoding="utf-16", newline="\r\n")
    dl.load(folder / "a.ds").save(folder / "b.ds")
    assert "速度" in (folder / "b.ds").read_text(encoding="utf-8")
    assert dl.load(folder / "b.ds").rhs(0, [3]).tolist() == [-6]


def test_export_writes_this_systems_kind_of_object(folder):
    dl.compile(DECAY).export(folder / "decay.obj")
    marks = {"win32": b"\x64\x86", "darwin": b"\xcf\xfa\xed\xfe"}
    assert (folder / "decay.obj").read_bytes().startswith(marks.get(sys.platform, b"\x7fELF"))
    dl.compile(DECAY).export(folder / "arm.o", "aarch64")  # Through a pipe from a new process.
    assert (folder / "arm.o").read_bytes().startswith(b"\x7fELF")


def test_the_command_line_writes_utf8_whatever_the_code_page(folder):
    environment = os.environ | {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "LC_ALL": "C"}

    def run(*words, **options):
        command = [sys.executable, "-m", "diffsl_lab.cli", *words]
        return subprocess.run(command, capture_output=True, env=environment, timeout=120, **options)

    copied = run("lessons", folder)
    assert copied.returncode == 0 and folder.name in copied.stdout.decode()
    refused = run("check", "-", input="u { x = 1 } F { y } // 速度".encode())
    assert refused.returncode == 1 and "速度" in refused.stderr.decode()


def test_ctrl_c_from_another_thread_ends_a_solve():
    """That is how Windows delivers it, and it wakes no thread that is waiting."""
    model = dl.compile(SPRING)
    before = model.solve([1]).y
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.solve([1e12], **ENDLESS)
    assert_array_equal(model.solve([1]).y, before)


def test_a_sweep_on_processes_that_are_not_forked():
    # Not ProcessPoolExecutor, which hangs under Wine 8 whatever it is given to do.
    def submit(function, *arguments):
        future = Future()
        pool.apply_async(function, arguments, {}, future.set_result, future.set_exception)
        return future

    with multiprocessing.get_context("spawn").Pool(1) as pool:
        executor = SimpleNamespace(submit=submit)
        runs = dl.compile(DECAY).sweep([1], {"k": [1, 2]}, executor=executor)
    assert_allclose(runs.y.ravel(), np.exp([-1, -2]), rtol=1e-4)


def test_the_magic_takes_a_native_path(folder):
    (folder / "decay.ds").write_text(DECAY, encoding="utf-8")
    script = """
import sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
shell.run_line_magic("load_ext", "diffsl_lab")
shell.run_line_magic("diffsl_load", f'"{sys.argv[1]}" decay --time 1')
print(shell.user_ns["decay"].solve([1]).y.item())
"""
    command = [sys.executable, "-c", script, folder / "decay.ds"]
    environment = os.environ | {"IPYTHONDIR": str(folder), "PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(command, capture_output=True, env=environment, timeout=120)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) == pytest.approx(1 / math.e, rel=1e-4)
