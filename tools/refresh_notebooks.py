"""Run the lessons, and store what they show in a form that reads without a kernel.

python tools/refresh_notebooks.py [NOTEBOOK ...]
"""

from __future__ import annotations

import base64
import io
import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode
from PIL import Image

LESSONS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
_COLOURS = 128
_ENVIRONMENT = {
    "PYBAMM_DISABLE_TELEMETRY": "true",
    "OPENBLAS_NUM_THREADS": "1",  # On a busy machine, its threads slow SciPy's optimisers.
}


def execute(notebook: NotebookNode) -> None:
    """Run every cell in a new kernel and an empty folder, and raise at the first that fails."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        client = NotebookClient(
            notebook,
            timeout=300,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
            resources={"metadata": {"path": folder}},
        )
        client.execute(env=os.environ | _ENVIRONMENT)


def make_static(notebook: NotebookNode) -> None:
    """Keep pictures and text, and drop what needs a kernel or describes this machine."""
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        cell.metadata = {}
        if cell.cell_type == "code":
            cell.outputs = [_static(output) for output in cell.outputs if not _is_noise(output)]


def _is_noise(output: NotebookNode) -> bool:
    """Standard error holds progress bars, and warnings that name the kernel's temporary files."""
    return output.get("name") == "stderr"


def _static(output: NotebookNode) -> NotebookNode:
    if data := output.get("data"):
        if "image/png" in data:
            data = {"text/plain": data["text/plain"], "image/png": _shrink(data["image/png"])}
        output.data = {kind: data[kind] for kind in data if not kind.startswith("application/")}
        output.metadata = {}
    return output


def _shrink(encoded: str) -> str:
    picture = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB")
    picture = picture.quantize(_COLOURS, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    picture.save(png := io.BytesIO(), "png", optimize=True)
    return base64.b64encode(png.getvalue()).decode()


def main(paths: list[Path]) -> None:
    for path in paths:
        print(path.name, flush=True)
        notebook = nbformat.read(path, as_version=4)
        execute(notebook)
        make_static(notebook)
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or LESSONS)
