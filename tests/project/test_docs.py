"""The examples in the README and the manual run, and their links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import diffsl_lab as dl
from diffsl_lab import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SLOW_PAGES = {"export.md", "sharing.md", "frameworks.md"}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DECAY = "in { k = 0.5 }\nu { x = 1 }\nF { -k * x }\n"
RUN_CELLS = """
import sys, warnings
from IPython.core.interactiveshell import InteractiveShell
from diffsl_lab import ModelWarning

warnings.simplefilter("error", ModelWarning)
shell = InteractiveShell.instance()
for cell in sys.argv[1:]:
    shell.run_cell(cell).raise_error()
"""


def blocks(page, *languages):
    found = FENCE.findall(page.read_text(encoding="utf-8"))
    return [code for language, code in found if language in languages]


def commands(page, program):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith(f"{program} ")]


def pages_with(find, *arguments):
    pages = [page for page in PAGES if find(page, *arguments)]
    assert pages
    marked = [
        pytest.param(page, marks=[pytest.mark.slow] if page.name in SLOW_PAGES else [])
        for page in pages
    ]
    return pytest.mark.parametrize("page", marked, ids=lambda page: page.name)


def require(is_present, name):
    if not is_present and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")


def run_python(page):
    namespace = {"__name__": "__main__"}
    for code in blocks(page, "python"):
        for name in re.findall(r"^import (pydiffsol|jax|torch)\b", code, re.MULTILINE):
            require(find_spec(name), name)
        # Blank lines in front give a traceback the line numbers of the page.
        above = page.read_text(encoding="utf-8").partition(code)[0].count("\n")
        exec(compile("\n" * above + code, page, "exec"), namespace)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Examples run in a folder of their own, where `decay.ds` stands for the reader's file."""
    monkeypatch.chdir(tmp_path)
    Path("decay.ds").write_text(DECAY)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_is_of_a_known_kind(page):
    kinds = {language for language, _ in FENCE.findall(page.read_text(encoding="utf-8"))}
    assert kinds <= {"python", "ipython", "diffsl", "c", "sh", "text"}


@pages_with(lambda page: blocks(page, "python") and not blocks(page, "ipython"))
def test_python_examples_run(page):
    run_python(page)


@pages_with(blocks, "ipython")
def test_cells_run_in_ipython(page, tmp_path):
    """A page's Python may use what its cells bind, so both run in the one shell."""
    environment = os.environ | {"MPLBACKEND": "agg", "IPYTHONDIR": str(tmp_path)}
    environment["PYTHONIOENCODING"] = "cp1252"  # That of a pipe on Windows.
    command = [sys.executable, "-c", RUN_CELLS, *blocks(page, "ipython", "python")]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=120)
    assert done.returncode == 0, (done.stdout + done.stderr).decode("cp1252")
    assert b"The solve failed" not in done.stdout


@pages_with(blocks, "diffsl")
def test_models_compile_and_solve(page):
    for source in blocks(page, "diffsl"):
        solution = dl.compile(source).solve(10)
        assert np.isfinite(solution.y).all(), source


@pages_with(commands, "diffsl-lab")
def test_command_lines_succeed(page, capsys):
    for words in commands(page, "diffsl-lab"):
        arguments = words[1 : words.index(">") if ">" in words else None]
        assert cli.main(arguments) == 0, capsys.readouterr().err


@pytest.mark.slow
def test_the_c_example_prints_the_solution_and_its_derivative():
    require(shutil.which("gcc"), "gcc")
    page = ROOT / "docs" / "export.md"
    run_python(page)
    (source,), (command,) = blocks(page, "c"), commands(page, "gcc")
    Path("main.c").write_text(source)
    subprocess.run([*command, "-o", "main"], check=True)
    assert subprocess.check_output(["./main"]).split() == [b"0.1353", b"-0.1353"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken
