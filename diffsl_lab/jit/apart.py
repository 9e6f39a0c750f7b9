"""Running LLVM in a process of its own."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from diffsl_lab.jit import disk
from diffsl_lab.jit.aside import waiting_for_a_child
from diffsl_lab.jit.pipeline import translate
from diffsl_lab.jit.targets import find_target, host

# An empty stand-in for the top package spares the child from importing the compiler and NumPy.
_CHILD = """
import sys, types
sys.modules["diffsl_lab"] = top = types.ModuleType("diffsl_lab")
top.__path__ = [sys.argv[1]]
from diffsl_lab.jit import apart
getattr(apart, sys.argv[2])(*sys.argv[3:])
"""


def translate_apart(
    ir: str, stage: str, level: int, triple: str, *options: str
) -> subprocess.CompletedProcess[bytes]:
    """Translate for another target: LLVM ends the process over anything that one lacks."""
    command = _command(_translate, stage, str(level), triple, *options)
    child = subprocess.run(**command, input=ir.encode(), capture_output=True, check=False)
    if child.returncode != 0:
        reason = child.stderr.decode(errors="replace").strip()
        reason = reason[max(0, reason.find("LLVM ERROR")) :][:2000]
        raise RuntimeError(f"LLVM could not build this code for {triple}: {reason}")
    return child


def compile_apart(ir: str, batch: disk.ObjectCode) -> bytes | None:
    """Return the code that `batch` lacks, which is then cached; or None if no process can help."""
    if not sys.executable or hasattr(sys, "frozen"):
        return None
    with (
        suppress(OSError, EOFError, pickle.UnpicklingError),
        subprocess.Popen(
            **_command(_compile, disk.toolchain()),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Out of the reach of Ctrl-C.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        ) as child,
    ):
        assert child.stdin and child.stdout
        # A pickle needs no end of file, which a fork of ours could hold off.
        pickle.dump((ir, batch), child.stdin)
        child.stdin.flush()
        with waiting_for_a_child():
            code: bytes = pickle.load(child.stdout)
        return code
    return None


def _command(work: Callable[..., None], *arguments: str) -> dict[str, Any]:
    package = str(Path(__file__).parents[1])
    return {
        "args": [sys.executable, "-P", "-c", _CHILD, package, work.__name__, *arguments],
        "env": os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    }


def _translate(stage: str, level: str, triple: str, *options: str) -> None:
    for option in options:
        llvm.set_option("diffsl-lab", option)
    try:
        output = translate(
            sys.stdin.buffer.read().decode(), stage, int(level), find_target(triple or None)
        )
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
