"""Imports point one way: between the packages, and between the modules of each."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "diffsl_lab"
# Each part of diffsl_lab, and those that it may import besides what they may.
BELOW = {
    "arrays": [],
    "errors": [],
    "limits": [],
    "simd": [],
    "phrases": [],
    "stored": [],
    "migrations": ["stored", "analysis"],
    "version": [],
    "progress": [],
    "lessons": [],
    "syntax": ["arrays", "errors", "limits", "phrases"],
    "analysis": ["syntax"],
    "kernels": ["analysis", "simd"],
    "jit": ["arrays", "version"],
    "codegen": ["kernels", "jit"],
    "native": ["jit", "simd"],
    "threads": ["native"],
    "linalg": ["threads"],
    "solver": ["linalg", "limits"],
    "gpu": ["solver"],
    "runtime": ["codegen", "solver"],
    "arguments": ["analysis"],
    "entries": ["arguments"],
    "tables": ["analysis"],
    "faults": ["runtime"],
    "importing": ["syntax"],
    "core": ["faults", "entries", "stored"],
    "request": ["core", "tables"],
    "plots": ["core"],
    "stages": ["core", "gpu"],
    "exporting": ["request"],
    "readout": ["request"],
    "solution": ["readout", "plots", "progress", "migrations"],
    "study": ["solution", "gpu"],
    "dynamics": ["study"],
    "fitting": ["dynamics", "importing"],
    "bridges": ["request"],
    "profiling": ["study", "stages"],
    "model": ["profiling", "fitting", "bridges", "stages", "exporting"],
    "inspection": ["model"],
    "cli": ["model", "lessons"],
}
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("diffsl_lab", "kernel_magics")
    for path in sorted((ROOT / package).glob("**/*.py"))
}


def reachable(part):
    return {part}.union(*map(reachable, BELOW.get(part, ())))


def imports(path):
    """Yield what a module imports, inside functions and for types too, as dotted names."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def parts_used(paths):
    return {
        (path.name, name.split(".")[1])
        for path in paths
        for name in imports(path)
        if name.startswith("diffsl_lab.")
    }


def test_every_part_has_its_place():
    parts = {name.split(".")[1] for name in PATHS if name.startswith("diffsl_lab.")}
    assert parts == set(BELOW)
    TopologicalSorter(BELOW).prepare()


@pytest.mark.parametrize("part", BELOW)
def test_a_part_imports_only_those_below_it(part):
    paths = [*SOURCE.glob(f"{part}.py"), *SOURCE.glob(f"{part}/**/*.py")]
    assert not {use for use in parts_used(paths) if use[1] not in reachable(part)}


@pytest.mark.parametrize("package", ["diffsl_lab", "kernel_magics"])
def test_no_modules_import_each_other(package):
    own = {name: path for name, path in PATHS.items() if name.startswith(package)}
    graph = {
        module: {name if name in own else name.rpartition(".")[0] for name in imports(path)}
        for module, path in own.items()
    }
    TopologicalSorter(
        {module: (used & set(own)) - {module} for module, used in graph.items()}
    ).prepare()


def test_the_magics_use_only_the_public_api_and_inspection():
    import diffsl_lab

    allowed = {*diffsl_lab.__all__, "inspection"}
    paths = list((ROOT / "kernel_magics").glob("**/*.py"))
    assert not {use for use in parts_used(paths) if use[1] not in allowed}
    assert not [path for path in paths if "._core" in path.read_text(encoding="utf-8")]


def test_only_the_doors_to_the_notebook_import_the_magics():
    paths = SOURCE.glob("**/*.py")
    users = {path.name for path in paths if any("kernel_magics" in name for name in imports(path))}
    assert users == {"__init__.py", "model.py", "cli.py"}


def test_solving_a_small_model_imports_no_heavy_library():
    script = """
import sys
import diffsl_lab as dl
dl.compile("u { 1 } F { -u }").solve(1.0)
print(*{"IPython", "ipywidgets", "matplotlib", "pandas", "scipy"} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == []
