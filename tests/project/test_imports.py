"""Imports between the packages point one way."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Each inner package, and those that it may import besides what they may.
BELOW = {
    "errors": [],
    "limits": [],
    "syntax": ["errors", "limits"],
    "analysis": ["syntax"],
    "kernels": ["analysis"],
    "jit": [],
    "codegen": ["kernels", "jit"],
    "native": ["jit"],
    "threads": ["native"],
    "linalg": ["threads"],
    "solver": ["linalg", "limits"],
    "runtime": ["codegen", "solver"],
}


def reachable(package):
    return {package}.union(*map(reachable, BELOW[package]))


def imports(path):
    """Yield what a module imports, inside functions too, as dotted names."""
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


@pytest.mark.parametrize("package", BELOW)
def test_an_inner_package_imports_only_those_below_it(package):
    source = ROOT / "diffsl_lab"
    paths = [*source.glob(f"{package}.py"), *source.glob(f"{package}/**/*.py")]
    assert paths
    assert not {use for use in parts_used(paths) if use[1] not in reachable(package)}


def test_the_magics_use_only_the_public_api_and_inspection():
    import diffsl_lab

    allowed = {*diffsl_lab.__all__, "inspection"}
    used = parts_used((ROOT / "kernel_magics").glob("**/*.py"))
    assert not {use for use in used if use[1] not in allowed}


def test_only_the_two_doors_to_the_notebook_import_the_magics():
    paths = (ROOT / "diffsl_lab").glob("**/*.py")
    users = {path.name for path in paths if any("kernel_magics" in name for name in imports(path))}
    assert users == {"__init__.py", "model.py"}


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
