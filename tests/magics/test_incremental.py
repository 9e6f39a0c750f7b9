"""Running an edited cell again costs only what changed, and leaves nothing behind."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import diffsl_lab as dl

# Shapes of expression that no other test compiles, as the cache is the whole run's.
PARTS = {
    "a": "erf(u_i) * arctan(k * u_i)",
    "b": "log1p(a_i * a_i) - tanh(u_i)",
    "c": "L_ij * sigmoid(u_j) / cosh(k)",
    "F": "arcsinh(b_i) - c_i * expm1(-u_i * u_i)",
}
FUNCTIONS = ("sin", "cos", "tanh", "arctan", "erf", "sigmoid", "abs", "arcsinh")
BITS = """
import json, sys
import numpy as np
import diffsl_lab as dl
for text in json.load(sys.stdin):
    model, u = dl.compile(text), np.linspace(-1, 1, 11)
    results = model.rhs(0.5, u), model.jvp(0.5, u, u), model.solve([0.3, 1]).y
    print(b"".join(each.tobytes() for each in results).hex())
"""
RERUNS = """
import gc, ipywidgets, psutil
from notebook_shell import notebook_shell, run
with notebook_shell() as shell:
    formatter = shell.display_formatter
    for turn in range(205):
        # Pictures take most of the time, so one run in ten makes one.
        formatter.active_types = formatter.format_types if turn % 10 == 0 else ["text/plain"]
        calls = "".join(("sin(", "erf(")[turn >> bit & 1] for bit in range(8))
        cell = f"%%diffsl --time 1\\nin {{ k = 1 }} u {{ x = 1 }} F {{ -{calls}k * x{')' * 8} }}"
        assert not run(shell, cell, "one cell").error
        assert shell.user_ns["model"].build.compiled
        if turn in (4, 204):
            gc.collect()
            live = sum(isinstance(each, ipywidgets.Widget) for each in gc.get_objects())
            print(live, psutil.Process().memory_info().rss)
"""


def source(parts):
    head = "in { k = 0.7 }\nu_i { (0:11): 0.3 }\nL_ij { (0..11, 0..11): -2, (0..10, 1..11): 1 }\n"
    return head + "".join(f"{name}_i {{ {expression} }}\n" for name, expression in parts.items())


def python(script, cache, given=None):
    paths = os.pathsep.join(map(str, (Path(__file__).parent, Path(__file__).parents[2])))
    environment = os.environ | {"DIFFSL_LAB_CACHE": str(cache), "PYTHONPATH": paths}
    options = {"env": environment, "input": json.dumps(given), "text": True, "timeout": 600}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.filterwarnings("ignore:.*the sum over `j` covers")  # As is meant, for `c`.
@pytest.mark.parametrize("name", PARTS)
def test_an_edit_rebuilds_only_its_own_tensor(name):
    dl.compile(source(PARTS))
    build = dl.compile(source(PARTS | {name: f"ceil(sinh({PARTS[name]}))"})).build
    assert build.compiled == (name,)
    assert set(PARTS) - {name} <= set(build.reused)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", " // a comment\n\n"),
        (" ", "   "),
        ("a_i", "alpha_i"),
        ("k", "rate"),
        ("_ij * sigmoid(u_j)", "_iq * sigmoid(u_q)"),
        ("0.7", "0.9"),
        ("in {", "unused { 4 }\nin {"),
    ],
)
def test_comments_spacing_names_and_defaults_rebuild_nothing(old, new):
    dl.compile(source(PARTS))
    assert old in source(PARTS)
    assert dl.compile(source(PARTS).replace(old, new)).build.compiled == ()


def test_an_incremental_build_gives_the_bits_of_a_clean_one(tmp_path):
    rng, parts, texts = random.Random(4), dict(PARTS), []
    for _ in range(24):
        name = rng.choice(list(parts))
        edits = (
            f"{rng.choice(FUNCTIONS)}({parts[name]})",
            f"{rng.uniform(0.1, 2):.3f} * ({parts[name]})",
            parts[name].replace(" * ", " * k * ", 1),
            parts[name].replace("u_i", "(u_i - t)", 1),
            PARTS[name],
        )
        parts[name] = rng.choice(edits)
        texts.append(source(parts))
    edited = python(BITS, tmp_path / "edited", texts)
    for last in (11, 23):
        assert python(BITS, tmp_path / str(last), [texts[last]]) == [edited[last]]
    assert len(set(edited)) > len(texts) // 2


def test_200_runs_of_a_cell_leave_no_widgets_and_under_50_mb(tmp_path):
    (first, before), (last, after) = (map(int, line.split()) for line in python(RERUNS, tmp_path))
    assert 0 < last == first
    assert after - before < 50e6
