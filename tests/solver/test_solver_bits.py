"""Results, statistics and messages keep their bits, unless a change means to alter them."""

import json
import os
from importlib.util import find_spec

import pytest

from tools import solver_hashes

RECORDED = json.loads(solver_hashes.PATH.read_text(encoding="utf-8"))


def marked(name):
    return pytest.param(name, marks=[] if name in solver_hashes.QUICK else pytest.mark.slow)


@pytest.mark.parametrize("name", [marked(name) for name in solver_hashes.CASES])
def test_the_bits_are_those_on_record(name):
    if "battery" in name and not find_spec("pybamm") and not os.environ.get("CI"):
        pytest.skip("PyBaMM is not installed")
    found = solver_hashes.measure(name)
    if found["given"] != RECORDED[name]["given"]:
        pytest.skip("this machine's libraries give the case another text or other numbers")
    assert found == RECORDED[name], f"if that is meant: python -m tools.solver_hashes '{name}'"
