"""A first solve imports, translates and compiles only what it uses. These are counts, not times."""

import json
import os
import re
import subprocess
import sys

import pytest

from diffsl_lab import native
from diffsl_lab.solver import driver
from diffsl_lab.solver.settings import WATCH

SCRIPT = """
import json, sys
import diffsl_lab as dl
from diffsl_lab.jit import loader

built, translate = [], loader.translate
loader.translate = lambda ir, stage, level, target: (
    built.append((level, len(ir.splitlines()))) or translate(ir, stage, level, target)
)
from diffsl_lab.runtime import linking
from diffsl_lab.solver.host import program
linking._PATIENCE = program._SECONDS_BEFORE_OPTIMISING = 1e9  # As on an idle machine.
dl.compile("in { k = 1 } u_i { x = 1, y = 0 } F_i { -k * x, k * x - y }").solve([0.5, 1.0])
print(json.dumps({"built": built, "modules": list(sys.modules)}))
"""
UNUSED = re.compile(
    r"(lark|subprocess|csv|tqdm|diffsl_lab\.("
    r"tables|study|fitting|dynamics|plots|stages|exporting|inspection|importing\.sbml"
    r"|syntax\.(mistakes|merging|placeholders|plain|unparsing)|kernels\.(bounds|series)"
    r"|request\.(doses|changes|schedule)|runtime\.(nonfinite|straight)|linalg\.choice"
    r"|native\.(lockstep|libraries)|jit\.child|solver\.(ensemble|standalone|kit|report\.explain"
    r"|methods\.(erk|rosenbrock|switching|taylor)|host\.(pullback|batches|lanes|sweeps)"
    r"|derivatives\.adjoint|events\.schedule)))(\..*)?"
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """What a new process does with an empty cache, and what the next one does."""
    env = os.environ | {"DIFFSL_LAB_CACHE": str(tmp_path_factory.mktemp("cache"))}
    command = [sys.executable, "-c", SCRIPT]
    return [json.loads(subprocess.check_output(command, env=env)) for _ in range(2)]


def test_a_plain_solve_imports_nothing_of_other_features(runs):
    assert [*filter(UNUSED.fullmatch, runs[0]["modules"])] == []


def test_with_an_empty_cache_little_is_compiled_and_nothing_optimised(runs):
    levels, lines = zip(*runs[0]["built"], strict=True)
    assert max(levels) < 2
    assert 0 < sum(lines) < 10_000


def test_the_next_process_needs_neither_llvm_nor_the_translator(runs):
    assert runs[1]["built"] == []
    assert "diffsl_lab.native.statements" not in runs[1]["modules"]


@pytest.mark.parametrize(
    ("settings", "unused"),
    [
        (
            {},
            "events.(stops|roots|timetable|surfaces|sliding|pulses)|derivatives|algebra.consistent",
        ),
        ({WATCH: 1}, "events.(timetable.(?!entry_of)|surfaces|sliding|pulses)|derivatives.tape"),
    ],
)
def test_a_build_leaves_out_what_its_models_lack(settings, unused):
    ir = native.llvm_ir(driver.advance, settings)
    assert re.findall(rf'define [^@]*@"diffsl_lab.solver.((?:{unused})[\w.]*)"', ir) == []
