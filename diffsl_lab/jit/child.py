"""Running LLVM in a child process, where it can neither hold us up nor end us."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import llvmlite.binding as llvm

from diffsl_lab.jit import disk
from diffsl_lab.jit.aside import waiting_for_a_child
from diffsl_lab.jit.pipeline import translate
from diffsl_lab.jit.targets import find_target, host

# An empty stand-in for the top package spares the child from importing the compiler and NumPy.
_SCRIPT = """
import sys, types
sys.modules["diffsl_lab"] = top = types.ModuleType("diffsl_lab")
top.__path__ = [sys.argv[1]]
from diffsl_lab.jit import child
getattr(child, sys.argv[2])(*sys.argv[3:])
"""


def translate_in_child(
    ir: str, stage: str, level: int, triple: str, *options: str
) -> subprocess.CompletedProcess[bytes]:
    """Translate for another target, or with LLVM's `options`. A fatal error is a `RuntimeError`."""
    child = subprocess.run(
        _command(_translate, stage, str(level), triple, *options),
        env=_environment(),
        input=ir.encode(),
        capture_output=True,
        check=False,
    )
    if child.returncode != 0:
        reason = child.stderr.decode(errors="replace").strip()
        reason = reason[max(0, reason.find("LLVM ERROR")) :][:2000]
        raise RuntimeError(f"LLVM could not build this code for {triple}: {reason}")
    return child


def compile_in_child(ir: str, batch: disk.ObjectCode) -> bytes | None:
    """Return the code that `batch` lacks, which is then cached; or None if no child can help."""
    if hasattr(sys, "frozen") or not Path(sys.executable or "").name.lower().startswith("python"):
        return None  # We are part of an application, which this would start again.
    with (
        suppress(OSError, EOFError, pickle.UnpicklingError),
        subprocess.Popen(
            _command(_compile, disk.toolchain()),
            env=_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Out of the reach of Ctrl-C.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        ) as child,
    ):
        assert child.stdin and child.stdout
        # Pickles say where they end. An end of file might never come, since a fork of ours would
        # keep the pipes open.
        pickle.dump((ir, batch), child.stdin)
        child.stdin.flush()
        with waiting_for_a_child():
            code: bytes = pickle.load(child.stdout)
        return code
    return None


def _command(work: Callable[..., None], *arguments: str) -> list[str]:
    """With -P and -S the child has just our own path, and no start-up hook prints in its answer."""
    package = str(Path(__file__).parents[1])
    return [sys.executable, "-P", "-S", "-c", _SCRIPT, package, work.__name__, *arguments]


def _environment() -> dict[str, str]:
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def _translate(stage: str, level: str, triple: str, *options: str) -> None:
    for option in options:
        llvm.set_option("diffsl-lab", option)
    ir = sys.stdin.buffer.read().decode()
    try:
        output = translate(ir, stage, int(level), find_target(triple or None))
    except RuntimeError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(output)


def _compile(toolchain: str) -> None:
    ir, batch = pickle.load(sys.stdin.buffer)
    if toolchain == disk.toolchain():  # It is not after an upgrade, or under an emulator.
        code = translate(ir, "object", batch.level, host())
        if disk.folder().is_dir():  # A temporary one may have gone with our parent.
            disk.write(replace(batch, code=code))
        pickle.dump(code, sys.stdout.buffer)
