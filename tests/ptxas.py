"""NVIDIA's assembler, which needs no GPU."""

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import pytest

ARCHITECTURES = ("sm_80", "sm_90")


def assemble(ptx, architecture="sm_80", *options):
    """Link `ptx` by itself, and return what ptxas says of its registers and memory."""
    wheel = Path(sysconfig.get_path("purelib"), "nvidia", "cuda_nvcc", "bin")
    program = shutil.which("ptxas", path=wheel) or shutil.which("ptxas")
    if not program and not os.environ.get("CI"):
        pytest.skip("needs ptxas: pip install nvidia-cuda-nvcc-cu12")
    assert ".extern" not in ptx
    # Without `.rn`, ptxas may join a product and a sum into an fma, which rounds otherwise.
    assert not re.search(r"\b(add|sub|mul)\.f64", ptx)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.ptx").write_text(ptx)
        command = [program, "-v", f"-arch={architecture}", *options, "m.ptx", "-o", "m.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stderr
