"""One name means one thing."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
# IPython shows an error by the name of its class, so the magic's subclass keeps its parent's.
SHARED = {"CompileError"}


def test_no_two_classes_have_one_name():
    homes = defaultdict(list)
    for package in ("diffsl_lab", "kernel_magics"):
        for path in (ROOT / package).rglob("*.py"):
            for node in ast.parse(path.read_text(encoding="utf-8")).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    homes[node.name].append(str(path.relative_to(ROOT)))
    twice = {name: paths for name, paths in homes.items() if len(paths) > 1}
    assert twice.keys() == SHARED, twice
