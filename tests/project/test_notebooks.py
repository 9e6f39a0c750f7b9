"""The lessons run, with their solutions, and again; they are stored clean; they can be copied."""

import dis
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from types import CodeType

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from diffsl_lab import cli
from tools.refresh_notebooks import LESSONS, METADATA, execute

LOADS = ("LOAD_NAME", "LOAD_GLOBAL")
each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
MARKS = {"14": pytest.mark.slow}  # It compiles the solver for C and for WebAssembly, twice each.

# What each lesson's prose rests on, in its own variables, as they stand before the exercises.
FINDINGS = {
    "01": "np.allclose(runs['prey'].mean(axis=1), [30, 40, 50, 60], atol=0.5)",
    "02": "0 < twists.count(0) < 100 and abs(runs['r'][-1].mean() - (2 / 3) ** 0.5) < 0.01",
    "03": "explicit.t[-1] < 1e4 and implicit.stats.steps < 1500 and steps[-1] < 30 * steps[0]"
    " and next(iter(flame_workbench.solution.stats.methods)) == 'taylor'"
    " and flame_workbench.solution.stats.steps < 1000",
    "04": "16 < current.max() / load < 18 and abs(current.mean() / load - 1) < 0.01",
    "05": "len(times) > 30 and abs(times[-1] - 9 * first) < 1e-4"
    " and np.allclose(relay.solve([50]).y.T, [300, 300 * np.log(2) / 24])",
    "06": "np.array_equal(first.y, second.y) and np.ptp(first['a']) > 2",
    "07": "np.allclose([fit.rss, fit.params['ka']], [other.rss, other.params['ke']], rtol=1e-3)",
    "08": "min(history[-20:]) < 2 * 0.03**2 and np.allclose(adjoint, forward, atol=1e-4)",
    "09": "error(tubes.jvp(0, c, ones)) < 1e-14 < 1e-8 < min(differences) and not build.compiled",
    "10": "disagreement < 1e-6 and rest['voltage'][-1] > 3.6",
    "11": "np.allclose([point.value for point in branch.points], by_hand) and only.stable",
    "12": "np.isclose(rest['P'], by_hand) and list(profile.identifiable.values()) == [1, 0, 0]",
    "13": "abs(pooled.params['ka'] - 1.4907) < 1e-3 and own.sigma < 0.6 * pooled.sigma",
    "14": "not has_gcc or float(from_c(0.5)[1]) == wait",
}
# What the prose of the solutions rests on, after they have all run.
ANSWERS = {
    "01": "round(quota.solve(100).t[-1]) == 51",
    "02": "all(abs(np.exp(1j * theta).mean()) > 0.999 for theta in finals)",
    "03": "np.allclose(sol['A'], robertson.solve(t, atol=1e-14)['A'], rtol=1e-4, atol=0)",
    "04": "np.isclose(np.abs(resistive.solve(t)['current'] - np.cos(t)).max(), 1e-3, rtol=0.01)",
    "05": "[bool(pump.solve(2000, {'flow': f}).events) for f in (8.66, 8.665)] == [False, True]"
    " and len(resting.solve(5).events) == 29",
    "06": "np.allclose(np.diff(total)[::2], [1.92, 1.99], atol=0.01) and np.ptp(T.sum(0)) < 1e-10",
    "07": "0.045 < scatter < 0.09",
    "08": "max(forces) < 0 and np.allclose(result.params['c'], [-1, 0], atol=0.03)",
    "09": "not model.tensor('lost').any()",
    "10": "left.min() < 0.01 and 0.15 < np.abs(gap).max() < 0.25",
    "11": "np.allclose(folds, [-0.0332, 0.0188], atol=1e-4) and quiet.stable"
    " and sol['v'][sol.t > 800].max() > 0.6"
    " and neuron.solve(200, {'I': 0}, u0=held)['v'].max() > 0.9",
    "12": "abs(seeing.params['total'] - 10) < 0.3 and np.isclose(shares['koff'], -0.6)"
    " and np.isclose(np.log(late[0] / late[1]), 2, atol=0.01)",
    "13": "0.3 < by_dose['within'].max() < min(0.4, oftener['within'])"
    " and 0.8 < fitted['within'] < 0.9 and np.allclose(held, 10, rtol=1e-4)",
    "14": "'#define MILKY_SENSITIVITIES 1' in Path('milky.h').read_text() and (not has_gcc"
    " or from_c('nan')[0] == 'BAD_ARGUMENT' and from_c(1.4) == ['OK', '60'])",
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


def answers(notebook):
    return [code for solution in solutions(notebook) for code in solution]


def run_with_solutions(path, then=()):
    notebook, number = read(path), path.name[:2]
    needs_pybamm = any("import pybamm" in code for code in sources(notebook, "code"))
    if needs_pybamm and not find_spec("pybamm") and not os.environ.get("CI"):
        pytest.skip("PyBaMM is not installed")
    added = [f"assert {FINDINGS[number]}", *answers(notebook), f"assert {ANSWERS[number]}", *then]
    notebook.cells += map(new_code_cell, added)
    execute(notebook)
    return notebook


def shown(cell):
    """Return its text and pictures, without the progress bars of standard error."""
    kept = [output for output in cell.outputs if output.get("name") != "stderr"]
    bundles = [output.get("data") or {"text/plain": output.text} for output in kept]
    return [(bundle["text/plain"], bundle.get("image/png")) for bundle in bundles]


def names_of(cell):
    """Return the names that a cell takes from the notebook, and those that it binds."""
    words = cell.partition("\n")[0].split()
    if words[0] in ("%%diffsl", "%diffsl_load"):
        model = words[1] if words[0] == "%%diffsl" else words[2]
        taken = re.findall(r"[A-Za-z]\w*", " ".join(re.findall(r"{{.*?}}|--doses \w+", cell)))
        return ({*taken, model}, set()) if "--extend" in words else (set(taken), {model})
    taken, bound = set(), set()

    def walk(code, runs_later):
        for instruction in dis.get_instructions(code):
            found = instruction.argval
            if isinstance(found, CodeType):  # A named function may be called from a later cell.
                walk(found, runs_later or found.co_name.isidentifier())
            elif instruction.opname in ("STORE_NAME", "STORE_GLOBAL"):
                bound.add(found)
            elif instruction.opname in LOADS and (runs_later or found not in bound):
                taken.add(found)

    walk(compile(re.sub(r"(?m)^%.*", "", cell), "<cell>", "exec"), runs_later=False)
    return taken, bound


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
    assert [path.name[:2] for path in LESSONS] == list(FINDINGS) == list(ANSWERS)


@pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=MARKS.get(path.name[:2], ())) for path in LESSONS],
    ids=lambda path: path.stem,
)
def test_a_lesson_and_its_solutions_run(path, runs):
    for output in outputs(runs[path].result()):
        assert "Warning" not in output.get("text", "")
        assert "The solve failed" not in output.get("data", {}).get("text/plain", "")


@each_lesson
def test_no_cell_overwrites_a_name_that_another_needs(path):
    notebook = read(path)
    cells = [names_of(cell) for cell in sources(notebook, "code") + answers(notebook)]
    bindings = Counter(name for _, bound in cells for name in bound)
    assert not {name for taken, _ in cells for name in taken if bindings[name] > 1}


@pytest.mark.slow
@each_lesson
def test_each_cell_shows_the_same_when_it_is_run_again(path):
    """They run from the last to the first, so that none has its names restored by those above."""
    again = sources(read(path), "code")[::-1]
    cells = [cell for cell in run_with_solutions(path, again).cells if cell.cell_type == "code"]
    for first, second in zip(cells[: len(again)], cells[: -len(again) - 1 : -1], strict=True):
        # IPython remarks on a second `%load_ext`, and the cache is meant to spare a second build.
        if not re.search(r"%load_ext|build\.compiled", first.source):
            assert shown(first) == shown(second), first.source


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
