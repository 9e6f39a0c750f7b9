"""Install the project in clean environments outside the checkout, and use it there.

`make package` runs this. It checks the wheel, and an install from git of what is committed.
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXTENSION = "kernel_magics/labextensions/diffsl-lab"
MODEL = "in { k = 0.5 } u { x = 1 } F { -k * x }"
IN_A_NOTEBOOK = f"""
import math, sys
import nbclient, nbformat
import diffsl_lab

assert diffsl_lab.__file__.startswith(sys.prefix), diffsl_lab.__file__
cells = ["%load_ext diffsl_lab", "%%diffsl decay --time 2\\n{MODEL}", "decay.solve([2]).y.item()"]
notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
nbclient.NotebookClient(notebook, timeout=120).execute()
shown = {{kind for output in notebook.cells[1].outputs for kind in output.get("data", ())}}
assert shown >= {{"application/vnd.jupyter.widget-view+json", "image/png", "text/plain"}}, shown
(widgets,) = notebook.metadata.widgets.values()
assert any(len(widget["state"].get("_esm", "")) > 1000 for widget in widgets["state"].values())
answer = float(notebook.cells[2].outputs[0].data["text/plain"])
assert math.isclose(answer, 1 / math.e, rel_tol=1e-4)
"""


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, text=True, stdout=subprocess.PIPE).stdout


def check(requirement, folder):
    venv.create(folder, with_pip=True)
    scripts = folder / ("Scripts" if sys.platform == "win32" else "bin")
    python, command = scripts / "python", scripts / "diffsl-lab"
    pip = (python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
    run(*pip, requirement, cwd=folder)
    (folder / "decay.ds").write_text(MODEL)
    last_row = run(command, "solve", "decay.ds", "--time", "2", cwd=folder).split()[-1]
    assert last_row.split(",")[1].startswith("0.3678"), last_row
    run(command, "lessons", "course", cwd=folder)
    lessons = [
        sorted(p.name for p in at.glob("*.ipynb")) for at in (folder / "course", ROOT / "notebooks")
    ]
    assert lessons[0] == lessons[1], lessons
    extensions = (folder / "share/jupyter/labextensions/diffsl-lab", ROOT / EXTENSION)
    installed, written = (sorted(path.name for path in at.iterdir()) for at in extensions)
    assert installed == written, installed
    run(*pip, "ipykernel", "nbclient", cwd=folder)
    run(python, "-c", IN_A_NOTEBOOK, cwd=folder)
    print(f"works: {requirement}")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # From a clone, so that nothing stale or untracked gets into the wheel.
        run("git", "clone", "--quiet", ROOT, "clone", cwd=folder)
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "./clone", cwd=folder)
        (wheel,) = folder.glob("*-py3-none-any.whl")
        check(str(wheel), folder / "from-wheel")
        check(f"git+{ROOT.as_uri()}", folder / "from-git")


if __name__ == "__main__":
    main()
