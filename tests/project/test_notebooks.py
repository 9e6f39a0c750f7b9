"""The lessons run, with their solutions; they are stored clean; and they can be copied out."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from diffsl_lab import cli
from tools.refresh_notebooks import LESSONS, METADATA, execute

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)

# What each lesson's prose rests on, in its own variables, as they stand before the exercises.
FINDINGS = {
    "01": "np.allclose(runs['prey'].mean(axis=1), [30, 40, 50, 60], atol=0.5)",
    "02": "0 < twists.count(0) < 100 and abs(runs['r'][-1].mean() - (2 / 3) ** 0.5) < 0.01",
    "03": "explicit.t[-1] < 1e4 and implicit.stats.steps < 1500 and steps[-1] < 30 * steps[0]",
    "04": "16 < current.max() / load < 18 and abs(current.mean() / load - 1) < 0.01",
    "05": "len(times) > 30 and abs(times[-1] - 9 * first) < 1e-4",
    "06": "np.array_equal(first.y, second.y) and np.ptp(first['a']) > 2",
    "07": "np.allclose([fit.rss, fit.params['ka']], [other.rss, other.params['ke']], rtol=1e-3)",
    "08": "min(history[-20:]) < 2 * 0.03**2 and np.allclose(adjoint, forward, atol=1e-4)",
    "09": "error(tubes.jvp(0, c, ones)) < 1e-14 < 1e-8 < min(differences) and not build.compiled",
    "10": "np.allclose(ours.y[0], theirs['Voltage [V]'](t), atol=1e-6) and rest.y[0, -1] > 3.6",
    "11": "np.allclose([point.value for point in branch.points], by_hand) and only.stable",
    "12": "np.isclose(rest['P'], by_hand) and list(profile.identifiable.values()) == [1, 0, 0]",
    "13": "abs(pooled.params['ka'] - 1.4907) < 1e-3 and own.sigma < 0.6 * pooled.sigma",
    "14": "not has_gcc or float(from_c(0.5)[1]) == wait",
}


def read(path):
    return nbformat.read(path, as_version=4)


def sources(notebook, kind):
    return [cell.source for cell in notebook.cells if cell.cell_type == kind]


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def solutions(notebook):
    prose = "\n".join(sources(notebook, "markdown"))
    folded = re.findall(r"<details>(.*?)</details>", prose, re.DOTALL)
    return [re.findall(r"```i?python\n(.*?)```", text, re.DOTALL) for text in folded]


def run_with_solutions(path):
    notebook = read(path)
    needs_pybamm = any("import pybamm" in code for code in sources(notebook, "code"))
    if needs_pybamm and not find_spec("pybamm") and not os.environ.get("CI"):
        pytest.skip("PyBaMM is not installed")
    answers = [code for solution in solutions(notebook) for code in solution]
    notebook.cells += map(new_code_cell, [f"assert {FINDINGS[path.name[:2]]}", *answers])
    execute(notebook)
    return notebook


@pytest.fixture(scope="module")
def runs(request):
    """Run the selected lessons two at a time."""
    test = test_a_lesson_and_its_solutions_run
    selected = [item for item in request.session.items if getattr(item, "function", None) is test]
    paths = [item.callspec.params["path"] for item in selected]
    pool = ThreadPoolExecutor(2)
    yield {path: pool.submit(run_with_solutions, path) for path in paths}
    pool.shutdown(cancel_futures=True)


def test_every_lesson_is_there():
    assert [path.name[:2] for path in LESSONS] == list(FINDINGS)


@each_lesson
def test_a_lesson_and_its_solutions_run(path, runs):
    for output in outputs(runs[path].result()):
        assert "Warning" not in output.get("text", "")
        assert "The solve failed" not in output.get("data", {}).get("text/plain", "")


@each_lesson
def test_a_lesson_is_stored_as_static_pictures_and_text(path):
    notebook, text = read(path), path.read_text(encoding="utf-8")
    nbformat.validate(notebook)
    assert notebook.metadata == METADATA
    assert not any(cell.metadata for cell in notebook.cells)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    kinds = {kind for output in outputs(notebook) for kind in output.get("data", {})}
    assert {"image/png"} <= kinds <= {"image/png", "text/html", "text/plain"}
    assert not any(output.output_type == "error" for output in outputs(notebook))
    assert not re.search(r"site-packages|ipykernel_| at 0x|[ \"']/(tmp|home|Users)/", text)
    assert len(text) < 200_000


@each_lesson
def test_a_lesson_has_solutions_good_links_and_no_private_imports(path):
    notebook = read(path)
    assert len(solutions(notebook)) >= 3 and all(solutions(notebook))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", "\n".join(sources(notebook, "markdown"))):
        assert path.with_name(link) in LESSONS  # Nothing else is copied with them.
    everything = "\n".join(cell.source for cell in notebook.cells)
    assert not re.search(r"diffsl_lab\.\w|kernel_magics|\w\._\w", everything)


def test_lessons_are_copied_to_a_new_folder(tmp_path):
    folder = tmp_path / "a" / "my course"
    assert cli.main(["lessons", str(folder)]) == 0
    copies = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert copies == {path.name: path.read_bytes() for path in LESSONS}


def test_copying_overwrites_nothing(tmp_path, capsys):
    mine = tmp_path / LESSONS[2].name
    mine.write_text("my own work")
    assert cli.main(["lessons", str(tmp_path)]) == 0
    assert mine.read_text() == "my own work"
    assert len(list(tmp_path.iterdir())) == len(LESSONS)
    assert f"kept {mine}" in capsys.readouterr().out

    assert cli.main(["lessons", str(mine)]) == 1
    assert "not a folder" in capsys.readouterr().err
    assert mine.read_text() == "my own work"
