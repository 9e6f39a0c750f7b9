"""Run the lessons, and write them as a static site on which every workbench is live.

python -m tools.build_site FOLDER [NOTEBOOK ...]
"""

from __future__ import annotations

import html
import re
import sys
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter
from nbformat import NotebookNode

from tools.refresh_notebooks import LESSONS, execute

_STANDALONE = "get_ipython().config.DiffSL.show = 'standalone'"
_LINK = re.compile(r"(\]\([\w-]+)\.ipynb")
_INDEX = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>diffsl-lab: the course</title>
<body style="max-width: 40em; margin: 2em auto; padding: 0 1em; font: 17px/1.7 system-ui">
<h1>diffsl-lab: the course</h1>
<p>The sliders work: your browser solves each model.</p>
<p>{links}</p>
"""


def lesson_page(notebook: NotebookNode, title: str) -> str:
    notebook.cells.insert(0, nbformat.v4.new_code_cell(_STANDALONE))
    execute(notebook)
    del notebook.cells[0]
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _LINK.sub(r"\1.html", cell.source)
        elif cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            for data in (output.data for output in cell.outputs if "data" in output):
                data.pop("application/vnd.jupyter.widget-view+json", None)
    notebook.metadata.title = title
    return HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True).from_notebook_node(
        notebook
    )[0]


def main(folder: Path, paths: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    links = []
    for path in paths:
        print(path.name, flush=True)
        notebook, name = nbformat.read(path, as_version=4), path.with_suffix(".html").name
        title = notebook.cells[0].source.partition("\n")[0].lstrip("# ")
        (folder / name).write_text(lesson_page(notebook, title), encoding="utf-8")
        links.append(f'<a href="{name}">{html.escape(title)}</a>')
    (folder / "index.html").write_text(_INDEX.format(links="<br>\n".join(links)), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]] or LESSONS)
